"""A tab in a private session of its own, with its own cookies, storage and proxy."""

import json
import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple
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


class Snapshot(NamedTuple):
    """What the script `SNAPSHOT` finds."""

    url: str
    uri: str  # unlike the URL, this shows a browser's own error page for what it is
    type: str  # as the browser has understood the content
    html: str


@dataclass(frozen=True)
class BrowserKind:
    """What kind of browser is running, as far as we have to tell them apart."""

    firefox_version: int | None = None  # its major version; None for Chromium and Chrome

    @property
    def is_firefox(self) -> bool:
        return self.firefox_version is not None

    @property
    def is_old_firefox(self) -> bool:
        """Whether it may lack a proxy, a user agent and a rule for downloads for each private session."""
        return self.firefox_version is not None and self.firefox_version < FULL_FIREFOX


class Tab:
    """One tab. Its commands fail once `deadline` has passed, and a wiped tab can serve a similar job."""

    def __init__(self, bidi: Bidi, job: RenderJob, kind: BrowserKind) -> None:
        self.bidi = bidi
        self.kind = kind
        self.reuse_key = reuse_key(job)
        self.reusable = False
        self.deadline = time.monotonic() + SETUP_SECONDS
        # Chromium's BiDi doesn't tell a proxy's demand for a password from a site's, or a font from a stylesheet.
        self._needs_devtools = not kind.is_firefox and bool(job.blocked or job.proxy_credentials)
        self._devtools: DevTools | None = None
        self._intercept_id: str | None = None
        self._intercept_ids: set[str] = set()  # a request can be reported after its intercept has gone

        self._user_context = self._create_session(job.proxy)
        self._partition = {"type": "storageKey", "userContext": self._user_context}
        # In a window of its own it counts as visible. Pages in background tabs are slowed down.
        window = self.call("browsingContext.create", type="window", userContext=self._user_context)
        self.id: str = window["context"]
        self._configure(job.user_agent)
        self._intercept()

    def _create_session(self, proxy: Proxy | None) -> str:
        """Make a private session, which BiDi calls a user context, and return its id."""
        options = {}
        if proxy and not self.kind.is_old_firefox:
            options["proxy"] = proxy_options(proxy, self.kind.is_firefox)
        created = self.call("browser.createUserContext", **options)
        return str(created["userContext"])

    def _configure(self, user_agent: str | None) -> None:
        ours = {"userContexts": [self._user_context]}
        if not self.kind.is_old_firefox:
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
            if not self._is_of_another_tab(data):
                listener(event, data)

        self.bidi.listeners[self.id] = on_event

    def _is_of_another_tab(self, event: Message) -> bool:
        if event.get("isBlocked") and self._intercept_ids.isdisjoint(event["intercepts"]):
            return True
        session = event.get("userContext")  # not every event names one
        return bool(session) and session != self._user_context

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

    def snapshot(self) -> Snapshot:
        """Copy the document as it is now."""
        return Snapshot(**json.loads(self.evaluate(SNAPSHOT)))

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
        """Go to a blank page, refusing whatever the old one sends as it unloads. Return False if that takes long."""
        left = threading.Event()

        def on_event(event: str, data: Message) -> None:
            if data.get("isBlocked"):
                self.bidi.send("network.failRequest", request=data["request"]["request"])
            elif event == "browsingContext.load" and data["context"] == self.id and data["url"] == "about:blank":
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
        if not self.kind.is_firefox:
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
        """Have BiDi, and not DevTools, pause the tab's requests."""
        self._close_devtools()
        if self._intercept_id is None:
            phases = PHASES if self._needs_devtools else [*PHASES, "authRequired"]
            added: str = self.call("network.addIntercept", phases=phases, contexts=[self.id])["intercept"]
            self._intercept_id = added
            self._intercept_ids.add(added)

    def _stop_intercepting(self) -> None:
        intercept = self._intercept_id
        self._intercept_id = None
        if intercept:
            self.call("network.removeIntercept", intercept=intercept)

    def _close_devtools(self) -> None:
        if self._devtools:
            self._devtools.close()
            self._devtools = None


def _needs_interception(job: RenderJob) -> bool:
    """Return whether the requests that a job's page makes would be wrong if nobody could change them."""
    if job.blocked or job.proxy_credentials:
        return True
    headers = headers_for(job, job.url, present=(), is_first=False)
    return any(name.lower() != "accept-language" for name, _ in headers)  # Scrapy gives every request that one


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
    options: Message = {"proxyType": "manual", "httpProxy": address, "sslProxy": address}
    if not is_firefox:  # unless told otherwise, Chromium goes around the proxy for this machine's own addresses
        options["noProxy"] = ["<-loopback>"]
    return options
