"""One try at one page."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from selenium.common import (
    JavascriptException,
    StaleElementReferenceException,
    TimeoutException,
    WebDriverException,
)
from selenium.webdriver.support.wait import WebDriverWait

from scrapy_bcache.browser.bidi import CommandFailed, Message
from scrapy_bcache.browser.cookies import changes
from scrapy_bcache.browser.errors import NotAPage, RenderFailed, RenderRefused, one_line
from scrapy_bcache.browser.tab import Tab
from scrapy_bcache.browser.traffic import BODILESS, HTML, Head, Traffic
from scrapy_bcache.browser.visit import Rendered, Visit, origin

POLL_SECONDS = 0.05
ERROR_PAGES = ("chrome-error:", "about:")
# These describe the bytes on the wire, which the browser has decoded, or are replaced by ours.
STALE = ("content-encoding", "content-length", "transfer-encoding", "content-md5", "set-cookie")


class Loading:
    def __init__(self, driver: Any, tab: Tab, visit: Visit) -> None:
        self._driver, self._tab, self._visit = driver, tab, visit
        self._traffic = Traffic(tab.bidi, tab.id, visit)
        self._screenshot: bytes | None = None
        tab.prepare(driver, visit)
        self._cookies = tab.cookies() if visit.cookies else []

    def run(self, meanwhile: Callable[[], None]) -> Rendered:
        started = time.monotonic()
        self._tab.listen(self._traffic)
        navigation = self._tab.bidi.send(
            "browsingContext.navigate", context=self._tab.id, url=self._visit.url, wait="none"
        )
        navigation.add_done_callback(self._on_navigated)
        meanwhile()
        self._traffic.settle(self._tab.seconds_left)
        if not self._traffic.stopped and not self._traffic.error:
            self._act()
        rendered = self._result(self._page())
        rendered.seconds = time.monotonic() - started
        return rendered

    def stayed_home(self, rendered: Rendered) -> bool:
        """Whether all that the visit may have stored is within reach of `Tab.wipe`."""
        traffic, visit = self._traffic, self._visit
        if visit.keep_driver or traffic.opened_window or "@" in urlsplit(visit.url).netloc:
            return False
        return bool(rendered.body) and traffic.navigations == 1 and origin(rendered.url) == origin(visit.url)

    def _on_navigated(self, reply: "Future[Message]") -> None:
        # A URL that the browser refuses outright causes no network event.
        if reply.exception() and not self._traffic.navigations:
            self._traffic.fail(one_line(reply.exception()))

    def _act(self) -> None:
        actions = self._visit.actions
        self._tab.deadline += actions.wait_time or 0
        if actions.wait_until or actions.screenshot or actions.script or self._visit.keep_driver:
            self._tab.hand_to(self._driver, self._visit)
        if actions.wait_until:
            self._wait(actions.wait_until, actions.wait_time or self._tab.seconds_left)
        elif actions.wait_time:
            time.sleep(actions.wait_time)
        if actions.screenshot:
            self._screenshot = self._driver.get_screenshot_as_png()
        if actions.script:
            self._run_script(actions.script)

    def _wait(self, condition: Any, seconds: float) -> None:
        def met(driver: Any) -> Any:
            try:
                return self._traffic.stopped or self._traffic.error or condition(driver)
            except WebDriverException:
                raise
            except Exception as error:
                if self._tab.bidi.closed:
                    raise
                raise RenderRefused(f"wait_until raised {type(error).__name__}: {one_line(error)}") from error

        try:
            WebDriverWait(self._driver, seconds, POLL_SECONDS, [StaleElementReferenceException]).until(met)
        except TimeoutException:
            raise RenderFailed(f"wait_until wasn't met within {seconds:.3g} seconds") from None

    def _run_script(self, script: str) -> None:
        try:
            self._driver.execute_script(script)
        except JavascriptException as error:
            raise RenderRefused(f"the script failed: {one_line(error)}") from None
        # A click or a submit starts its navigation a moment after the script has returned.
        time.sleep(2 * POLL_SECONDS)

    def _page(self) -> dict[str, str] | None:
        """The document, once it stands still: a page can send the browser on at any moment."""
        traffic = self._traffic
        while True:
            traffic.settle(self._tab.seconds_left)
            if traffic.stopped or traffic.error:
                return None
            navigations = traffic.navigations
            try:
                page = self._tab.snapshot()
            except CommandFailed:
                time.sleep(POLL_SECONDS)
                if traffic.navigations == navigations:
                    raise
                continue
            if traffic.navigations == navigations and traffic.settled:
                return page

    def _result(self, page: dict[str, str] | None) -> Rendered:
        head = self._traffic.head
        if head and self._traffic.stopped:
            return self._without_page(head)
        if head and page and not page["uri"].startswith(ERROR_PAGES):
            return self._with_page(head, page)
        # Browsers put their own page in the place of an empty error page.
        if head and head.status >= 400 and head.get("content-length") in ("", "0"):
            return Rendered(head.url, head.status, self._headers(head), b"")
        raise RenderFailed(self._traffic.error or "the browser showed its own error page")

    def _with_page(self, head: Head, page: dict[str, str]) -> Rendered:
        if page["type"] not in HTML:
            raise NotAPage(head.url, self._set_cookies())
        headers = [*self._headers(head, "content-type"), ("Content-Type", "text/html; charset=utf-8")]
        body = page["html"].encode(errors="replace")
        return Rendered(page["url"], head.status, headers, body, self._screenshot)

    def _without_page(self, head: Head) -> Rendered:
        if head.location:
            location = ("Location", head.location.encode().decode("latin-1"))
            return Rendered(head.url, head.status, [*self._headers(head, "location"), location], b"")
        if head.status in BODILESS:
            return Rendered(head.url, head.status, self._headers(head), b"")
        raise NotAPage(head.url, self._set_cookies())

    def _headers(self, head: Head, *without: str) -> list[tuple[str, str]]:
        kept = [(name, value) for name, value in head.headers if name.lower() not in STALE + without]
        return kept + self._set_cookies()

    def _set_cookies(self) -> list[tuple[str, str]]:
        # A jar files cookies under the host that was asked, so those of other hosts must stay out.
        host = urlsplit(self._visit.url).hostname or ""
        changed = changes(self._cookies, self._tab.cookies())
        return [("Set-Cookie", cookie.header()) for cookie in changed if cookie.goes_to(host)]
