"""A tab in a private session of its own, with its own cookies, storage and proxy."""

import json
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from .bidi import Bidi, CommandFailed, Listener, Message
from .config import FULL_FIREFOX
from .cookies import BrowserCookie
from .devtools import DevTools, devtools_url
from .errors import RenderRefused
from .job import Proxy, RenderJob, headers_for, origin

PHASES = ["beforeRequestSent", "responseStarted"]
SETUP_SECONDS = 20
LEAVE_SECONDS = 2
CLOSE_SECONDS = 5
# The page is stored as UTF-8, so what it says of its own encoding must agree.
SNAPSHOT = """(() => {
  for (const meta of document.querySelectorAll("meta[charset]"))
    if (!/^utf-?8$/i.test(meta.getAttribute("charset"))) meta.setAttribute("charset", "utf-8");
  for (const meta of document.querySelectorAll("meta[http-equiv='content-type' i]"))
    if (!/utf-?8/i.test(meta.content)) meta.content = "text/html; charset=utf-8";
  const get = name => Reflect.get(Document.prototype, name, document);
  const doctype = get("doctype") ? new XMLSerializer().serializeToString(get("doctype")) : "";
  return JSON.stringify({
    url: location.href, uri: get("documentURI"), type: get("contentType"),
    html: doctype + (get("documentElement")?.outerHTML ?? ""),
  });
})()"""
SET_USER_AGENT = '() => { Object.defineProperty(Navigator.prototype, "userAgent", {get: () => %s}); }'
# A blank page that the page opens itself keeps its process, which is slow to start, and its origin.
LEAVE = 'location.replace("about:blank")'
# What can't be wiped at once makes the answer false.
WIPE = """(async () => {
  localStorage.clear(); sessionStorage.clear(); window.name = "";
  const lasting = [indexedDB.databases(), window.caches?.keys()];
  for (const found of lasting) if ((await found)?.length) return false;
  return location.href === "about:blank";
})()"""


class Tab:
    """One tab. Its commands fail once `deadline` has passed, and a wiped tab can serve a similar job.

    `firefox` is Firefox's major version, or 0 for another browser.
    """

    def __init__(self, bidi: Bidi, job: RenderJob, firefox: int) -> None:
        self.bidi = bidi
        self.reuse_key = reuse_key(job)
        self.reusable = False
        self.is_old_firefox = is_old_firefox(firefox)
        self._is_firefox = bool(firefox)
        # Chromium's BiDi doesn't tell a proxy's demand for a password from a site's, or a font from a stylesheet.
        self._needs_devtools = bool(not firefox and (job.blocked or (job.proxy and job.proxy.credentials)))
        self.deadline = time.monotonic() + SETUP_SECONDS
        options = {"proxy": proxy_options(job.proxy, self._is_firefox)} if job.proxy and not self.is_old_firefox else {}
        self._user_context: str = self.call("browser.createUserContext", **options)["userContext"]
        self._partition = {"type": "storageKey", "userContext": self._user_context}
        # In a window of its own it counts as visible. Pages in background tabs are slowed down.
        self.id: str = self.call("browsingContext.create", type="window", userContext=self._user_context)["context"]
        self._configure(job.user_agent)
        self._devtools: DevTools | None = None
        self._intercept_id: str | None = None
        self._intercept_ids: set[str] = set()  # a request can be reported after its intercept has gone
        self._intercept()

    def _configure(self, user_agent: str | None) -> None:
        ours = {"userContexts": [self._user_context]}
        if not self.is_old_firefox:
            self.call("browser.setDownloadBehavior", downloadBehavior={"type": "denied"}, **ours)
            if user_agent:
                self.call("emulation.setUserAgentOverride", userAgent=user_agent, **ours)
        elif user_agent:
            # This is for the page's scripts. `NetworkEvents` sends the header, and refuses downloads.
            self.call("script.addPreloadScript", functionDeclaration=SET_USER_AGENT % json.dumps(user_agent), **ours)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def call(self, method: str, **params: Any) -> Message:
        """Send a BiDi command, and wait for its result until the tab's deadline."""
        return self.bidi.call(method, self.seconds_left, **params)

    def listen(self, listener: Listener) -> None:
        """Have `listener`, in the place of the last one, hear events. It must answer blocked requests."""

        def on_event(event: str, data: Message) -> None:
            is_foreign = data.get("isBlocked") and not self._intercept_ids.intersection(data["intercepts"])
            if not is_foreign and (data.get("userContext") or self._user_context) == self._user_context:
                listener(event, data)

        self.bidi.listeners[self.id] = on_event

    def cookies(self) -> list[BrowserCookie]:
        """Return the cookies of the tab's private session."""
        found = self.call("storage.getCookies", partition=self._partition)["cookies"]
        return [BrowserCookie.from_bidi(cookie) for cookie in found]

    def _set_cookie(self, cookie: BrowserCookie) -> None:
        try:
            self.call("storage.setCookie", cookie=cookie.to_bidi(), partition=self._partition)
        except CommandFailed:
            # The browser's message can quote the value.
            raise RenderRefused(f"the browser doesn't accept the cookie {cookie.name!r}") from None

    def evaluate(self, expression: str) -> Any:
        """Run our own JavaScript, out of reach of the page's."""
        target = {"context": self.id, "sandbox": "bcache"}
        reply = self.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        if reply["type"] != "success":
            raise CommandFailed("the page couldn't be read")
        return reply["result"].get("value")

    def windows(self) -> list[str]:
        """Return the handles of this tab and of the windows that it has opened, in that order."""
        found = self.bidi.call("browsingContext.getTree", SETUP_SECONDS, maxDepth=0)["contexts"]
        ours = [each["context"] for each in found if each["userContext"] == self._user_context]
        return sorted(ours, key=lambda handle: handle != self.id)

    def snapshot(self) -> dict[str, str]:
        """Return the document's `url`, `uri`, content `type` and `html`."""
        page: dict[str, str] = json.loads(self.evaluate(SNAPSHOT))
        return page

    def wipe(self) -> bool:
        """Leave the page and forget what it stored. False if only closing the tab can do that."""
        self.deadline = time.monotonic() + CLOSE_SECONDS
        try:
            if not (self._leave() and self.evaluate(WIPE)):
                return False
            self.call("storage.deleteCookies", partition=self._partition)
            self._intercept()
        except CommandFailed:
            return False
        return True

    def _leave(self) -> bool:
        left = threading.Event()

        def on_event(event: str, data: Message) -> None:
            if data.get("isBlocked"):
                self.bidi.send("network.failRequest", request=data["request"]["request"])
            elif event == "browsingContext.load" and (data["context"], data["url"]) == (
                self.id,
                "about:blank",
            ):
                left.set()

        self.listen(on_event)
        self.bidi.send("script.evaluate", expression=LEAVE, target={"context": self.id}, awaitPromise=False)
        return left.wait(LEAVE_SECONDS)

    def close(self) -> None:
        self.deadline = time.monotonic() + CLOSE_SECONDS
        self._close_devtools()
        self.call("browser.removeUserContext", userContext=self._user_context)
        self._stop_intercepting()
        self.bidi.listeners.pop(self.id, None)

    def prepare(self, driver: Any, job: RenderJob) -> None:
        """Give the tab what it needs before the job's first request."""
        if self._needs_devtools:
            self._open_devtools(driver, job)
        for cookie in job.cookies:
            self._set_cookie(cookie)

    def hand_to(self, driver: Any, job: RenderJob) -> None:
        """Get ready for Selenium's commands. The `devtools` module says why Chromium needs this."""
        if not self._is_firefox:
            self._open_devtools(driver, job)
            self._stop_intercepting()

    def _open_devtools(self, driver: Any, job: RenderJob) -> None:
        if self._devtools:
            return
        if url := devtools_url(driver.capabilities):
            self._devtools = DevTools(url, self.id, job)
        elif _needs_interception(job):
            raise RenderRefused(
                "this server offers no DevTools connection, which Chromium needs for a proxy password, "
                "for blocking resources, and for headers during a wait or script; use Selenium Grid or Firefox"
            )

    def _intercept(self) -> None:
        self._close_devtools()
        if self._intercept_id is None:
            phases = PHASES if self._needs_devtools else [*PHASES, "authRequired"]
            added: str = self.call("network.addIntercept", phases=phases, contexts=[self.id])["intercept"]
            self._intercept_id = added
            self._intercept_ids.add(added)

    def _stop_intercepting(self) -> None:
        intercept, self._intercept_id = self._intercept_id, None
        if intercept:
            self.call("network.removeIntercept", intercept=intercept)

    def _close_devtools(self) -> None:
        if self._devtools:
            self._devtools.close()
            self._devtools = None


def is_old_firefox(version: int) -> bool:
    """Return whether this Firefox may lack a proxy, user agent or download rule for each private session."""
    return 0 < version < FULL_FIREFOX


def _needs_interception(job: RenderJob) -> bool:
    names = {name.lower() for name, _ in headers_for(job, job.url, (), is_first=False)}
    return bool(names - {"accept-language"} or job.blocked or (job.proxy and job.proxy.credentials))


def reuse_key(job: RenderJob) -> object:
    """Return what two jobs must have in common to use a tab after one another."""
    return job.owner, job.proxy, job.user_agent, origin(job.url)


def proxy_options(proxy: Proxy, is_firefox: bool) -> Message:
    """Put a proxy in WebDriver's form."""
    if not proxy.url:
        return {"proxyType": "direct"}
    parts = urlsplit(proxy.url)
    if parts.scheme != "http":
        raise RenderRefused(f"a browser can't use a {parts.scheme}:// proxy; use an http:// one")
    address = parts.netloc if parts.port else f"{parts.netloc}:80"
    # Unless told otherwise, Chromium goes around the proxy for this machine's own addresses.
    exceptions = {} if is_firefox else {"noProxy": ["<-loopback>"]}
    return {"proxyType": "manual", "httpProxy": address, "sslProxy": address, **exceptions}
