"""One try at one page."""

import contextlib
import json
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from selenium.common import (
    JavascriptException,
    NoSuchFrameException,
    NoSuchWindowException,
    StaleElementReferenceException,
    TimeoutException,
    WebDriverException,
)
from selenium.webdriver.support.wait import WebDriverWait

from .bidi import CommandFailed, Message
from .cookies import changes
from .driver import TabDriver
from .errors import BrowserError, NotAPage, RenderFailed, RenderRefused, gist_of
from .job import Rendered, RenderJob, origin
from .network import BODILESS, HTML_TYPES, NetworkEvents, ResponseHead
from .tab import SNAPSHOT, Snapshot, Tab

POLL_SECONDS = 0.05
COPY_SECONDS = 2  # for copying a page whose time is up
# Until its server answers, a frame holds a blank page that claims to be complete.
FRAME_SNAPSHOT = f"""
if (window === top) return null;
const awaitsServer = location.href === "about:blank" && frameElement?.src.startsWith("http");
return awaitsServer || document.readyState !== "complete" ? "loading" : {SNAPSHOT};
"""
ERROR_PAGES = ("chrome-error:", "about:")
# These describe the bytes on the wire, which the browser has decoded, or are replaced by ours.
OUTDATED_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "content-md5", "set-cookie")


class PageLoad:
    """Takes a tab to a job's page, carries out the job's actions there, and copies the page."""

    def __init__(self, driver: TabDriver, tab: Tab, job: RenderJob) -> None:
        self._driver = driver
        self._tab = tab
        self._job = job
        self._network = NetworkEvents(tab.bidi, tab.id, job, tab.kind.is_old_firefox)
        self._screenshot: bytes | None = None
        self._keeps_driver = False
        tab.prepare(driver, job)
        self._cookies_before = tab.cookies() if job.cookies else []

    def run(self, meanwhile: Callable[[], None]) -> Rendered:
        """Load the page. `meanwhile` is called as soon as the request is on its way."""
        started = time.monotonic()
        self._tab.listen(self._network)
        navigation = self._tab.bidi.send(
            "browsingContext.navigate", context=self._tab.id, url=self._job.url, wait="none"
        )
        navigation.add_done_callback(self._on_navigated)
        meanwhile()
        self._network.settle(self._tab.seconds_left)
        if not self._has_no_page:
            self._act()
        rendered = self._result(self._page())
        rendered.seconds = time.monotonic() - started
        if self._keeps_driver and rendered.body:
            rendered.driver = self._driver
        return rendered

    def can_be_wiped(self, rendered: Rendered) -> bool:
        """Return whether all that the job may have stored is within reach of `Tab.wipe`."""
        has_login = "@" in urlsplit(self._job.url).netloc  # which the browser remembers
        if self._keeps_driver or self._network.opened_window or has_login:
            return False
        # Wiping is done by a script in the page, which reaches only the storage of that page's origin.
        stayed_in_origin = self._network.navigations == 1 and origin(rendered.url) == origin(self._job.url)
        return bool(rendered.body) and stayed_in_origin

    @property
    def _has_no_page(self) -> bool:
        return self._network.stopped or bool(self._network.error)

    def _on_navigated(self, reply: "Future[Message]") -> None:
        # A URL that the browser refuses outright causes no network event.
        if reply.exception() and not self._network.navigations:
            self._network.fail(gist_of(reply.exception()))

    def _act(self) -> None:
        """Wait, take the screenshot and run the script, in that order."""
        actions = self._job.actions
        self._tab.deadline += actions.wait_time or 0
        self._keeps_driver = self._job.keeps_driver()
        uses_selenium = actions.wait_until or actions.screenshot or actions.script or self._keeps_driver
        if uses_selenium:
            self._tab.hand_to(self._driver, self._job)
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
                return self._has_no_page or condition(driver)
            except WebDriverException:
                raise
            except Exception as error:
                if self._tab.bidi.closed:  # then it isn't the condition's fault
                    raise
                raise RenderRefused(f"wait_until raised {type(error).__name__}: {gist_of(error)}") from error

        wait = WebDriverWait(self._driver, seconds, POLL_SECONDS, ignored_exceptions=[StaleElementReferenceException])
        try:
            wait.until(met)
        except TimeoutException:
            raise RenderFailed(f"wait_until wasn't met within {seconds:.3g} seconds", self._as_it_stands()) from None

    def _as_it_stands(self) -> Rendered | None:
        """Copy the page after a wait has run out, if the browser still can."""
        self._tab.deadline = time.monotonic() + COPY_SECONDS
        with contextlib.suppress(BrowserError, WebDriverException):
            if self._job.actions.screenshot:
                self._screenshot = self._driver.get_screenshot_as_png()
            return self._result(self._page())
        return None

    def _run_script(self, script: str) -> None:
        try:
            self._driver.execute_script(script)
        except JavascriptException as error:
            raise RenderRefused(f"the script failed: {gist_of(error)}") from None
        # A click or a submit starts its navigation a moment after the script has returned.
        time.sleep(2 * POLL_SECONDS)

    def _page(self) -> Snapshot | None:
        """Copy the document once it stands still, since a page can send the browser on at any moment."""
        network = self._network
        while True:
            network.settle(self._tab.seconds_left)
            if self._has_no_page:
                return None
            navigations = network.navigations
            try:
                page = self._tab.snapshot()
            except CommandFailed:  # which is harmless if the page has gone because another is on its way
                time.sleep(POLL_SECONDS)
                if network.navigations == navigations:
                    raise
                continue
            has_stood_still = network.navigations == navigations and network.settled
            if has_stood_still:
                return page._replace(html=self._frame() or page.html)

    def _frame(self) -> str | None:
        """Return the HTML of the frame that the wait switched to, if any, once that has loaded."""
        while self._driver.has_moved:
            try:
                frame = self._driver.execute_script(FRAME_SNAPSHOT)
            except (NoSuchFrameException, NoSuchWindowException):
                return None  # the script has taken the browser to another page
            if not frame:  # the driver is back at the top
                return None
            if frame != "loading":
                return Snapshot(**json.loads(frame)).html
            if self._tab.seconds_left < 0:
                raise RenderFailed("the frame didn't finish loading in time")
            time.sleep(POLL_SECONDS)
        return None

    def _result(self, page: Snapshot | None) -> Rendered:
        head = self._network.head
        if head and self._network.stopped:
            return self._without_page(head)
        if head and page and not page.uri.startswith(ERROR_PAGES):
            return self._with_page(head, page)
        # Browsers put their own page in the place of an empty error page.
        if head and head.status >= 400 and head.get("content-length") in ("", "0"):
            return Rendered(head.url, head.status, self._headers(head), b"")
        raise RenderFailed(self._network.error or "the browser showed its own error page")

    def _with_page(self, head: ResponseHead, page: Snapshot) -> Rendered:
        if page.type not in HTML_TYPES:
            raise NotAPage(head.url, self._set_cookies())
        headers = self._headers(head, without="content-type")
        headers.append(("Content-Type", "text/html; charset=utf-8"))
        body = page.html.encode(errors="replace")
        return Rendered(page.url, head.status, headers, body, self._screenshot)

    def _without_page(self, head: ResponseHead) -> Rendered:
        if head.location:
            headers = self._headers(head, without="location")
            headers.append(("Location", head.location.encode().decode("latin-1")))
            return Rendered(head.url, head.status, headers, b"")
        if head.status in BODILESS:
            return Rendered(head.url, head.status, self._headers(head), b"")
        raise NotAPage(head.url, self._set_cookies())

    def _headers(self, head: ResponseHead, without: str = "") -> list[tuple[str, str]]:
        """Return the headers that still hold for the page as the browser has it."""
        left_out = (*OUTDATED_HEADERS, without)
        kept = [(name, value) for name, value in head.headers if name.lower() not in left_out]
        return kept + self._set_cookies()

    def _set_cookies(self) -> list[tuple[str, str]]:
        # A jar files cookies under the host that was asked, so those of other hosts must stay out.
        host = urlsplit(self._job.url).hostname or ""
        changed = changes(self._cookies_before, self._tab.cookies())
        return [("Set-Cookie", cookie.header()) for cookie in changed if cookie.goes_to(host)]
