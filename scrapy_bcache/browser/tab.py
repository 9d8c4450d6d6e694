"""A tab in a private session of its own, with its own cookies, storage and proxy."""

import json
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from scrapy_bcache.browser.bidi import Bidi, CommandFailed, Message
from scrapy_bcache.browser.cookies import Cookie
from scrapy_bcache.browser.errors import RenderRefused
from scrapy_bcache.browser.visit import Proxy, Visit, origin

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
    def __init__(self, bidi: Bidi, visit: Visit, is_firefox: bool) -> None:
        self.bidi = bidi
        self.identity = identity(visit)
        self.deadline = time.monotonic() + SETUP_SECONDS
        options = {"proxy": _proxy_options(visit.proxy, is_firefox)} if visit.proxy else {}
        self._session: str = self.call("browser.createUserContext", **options)["userContext"]
        self._partition = {"type": "storageKey", "userContext": self._session}
        self.id: str = self.call("browsingContext.create", type="tab", userContext=self._session)["context"]
        self.call(
            "browser.setDownloadBehavior", downloadBehavior={"type": "denied"}, userContexts=[self._session]
        )
        if visit.user_agent:
            self.call(
                "emulation.setUserAgentOverride", userAgent=visit.user_agent, userContexts=[self._session]
            )
        phases = ["beforeRequestSent", "responseStarted", "authRequired"]
        self._intercept = self.call("network.addIntercept", phases=phases, contexts=[self.id])["intercept"]

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def call(self, method: str, **params: Any) -> Message:
        return self.bidi.call(method, self.seconds_left, **params)

    def cookies(self) -> list[Cookie]:
        found = self.call("storage.getCookies", partition=self._partition)["cookies"]
        return [Cookie.from_bidi(cookie) for cookie in found]

    def set_cookie(self, cookie: Cookie) -> None:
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

    def snapshot(self) -> dict[str, str]:
        page: dict[str, str] = json.loads(self.evaluate(SNAPSHOT))
        return page

    def wipe(self) -> bool:
        """Leave the page and forget what it stored. False if only closing the tab can do that."""
        self.deadline = time.monotonic() + CLOSE_SECONDS
        try:
            if not (self._leave() and self.evaluate(WIPE)):
                return False
            self.call("storage.deleteCookies", partition=self._partition)
        except CommandFailed:
            return False
        return True

    def _leave(self) -> bool:
        left = threading.Event()

        def listen(event: str, data: Message) -> None:
            if data.get("isBlocked"):
                self.bidi.send("network.failRequest", request=data["request"]["request"])
            elif event == "browsingContext.load" and (data["context"], data["url"]) == (
                self.id,
                "about:blank",
            ):
                left.set()

        self.bidi.listener = listen
        self.bidi.send("script.evaluate", expression=LEAVE, target={"context": self.id}, awaitPromise=False)
        return left.wait(LEAVE_SECONDS)

    def close(self) -> None:
        self.bidi.call("browser.removeUserContext", CLOSE_SECONDS, userContext=self._session)
        self.bidi.call("network.removeIntercept", CLOSE_SECONDS, intercept=self._intercept)


def identity(visit: Visit) -> object:
    """Only visits that agree in this may use a tab after one another."""
    return visit.owner, visit.proxy, visit.user_agent, origin(visit.url)


def _proxy_options(proxy: Proxy, is_firefox: bool) -> Message:
    parts = urlsplit(proxy.url)
    if parts.scheme != "http":
        raise RenderRefused(f"a browser can't use a {parts.scheme}:// proxy; use an http:// one")
    address = parts.netloc if parts.port else f"{parts.netloc}:80"
    # Unless told otherwise, Chromium goes around the proxy for this machine's own addresses.
    exceptions = {} if is_firefox else {"noProxy": ["<-loopback>"]}
    return {"proxyType": "manual", "httpProxy": address, "sslProxy": address, **exceptions}
