"""One running browser."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from scrapy_bcache.browser.bidi import Bidi
from scrapy_bcache.browser.config import BrowserConfig
from scrapy_bcache.browser.errors import BrowserUnavailable, RenderFailed, one_line
from scrapy_bcache.browser.launch import Launch
from scrapy_bcache.browser.loading import Loading
from scrapy_bcache.browser.tab import SETUP_SECONDS, Tab, identity
from scrapy_bcache.browser.traffic import EVENTS
from scrapy_bcache.browser.visit import Rendered, Visit
from scrapy_bcache.errors import BCacheError

START_SECONDS = 120
GRACE_SECONDS = 2
# A service worker could answer a later visit in the server's place.
NO_SERVICE_WORKERS = "() => { delete Navigator.prototype.serviceWorker; }"


class Session:
    def __init__(self, config: BrowserConfig) -> None:
        self.driver: Any = None
        self._launch = Launch(config)
        self._bidi: Bidi | None = None
        self._tab: Tab | None = None
        self._killed = False
        self._reusable = False

    @property
    def alive(self) -> bool:
        return self._bidi is not None and not self._bidi.closed and not self._killed

    def start(self) -> None:
        with self._limit(START_SECONDS, "the browser didn't start: "):
            self.driver = self._launch.start()
            url = self.driver.capabilities.get("webSocketUrl")
            if not isinstance(url, str):
                raise BrowserUnavailable(
                    "the driver doesn't offer WebDriver BiDi; "
                    "set options.enable_bidi = True in a driver factory, or use a newer browser or Grid"
                )
            self._bidi = Bidi(url)
            self._bidi.call("session.subscribe", START_SECONDS, events=EVENTS)
            self._bidi.call("network.setCacheBehavior", START_SECONDS, cacheBehavior="bypass")
            self._bidi.call("script.addPreloadScript", START_SECONDS, functionDeclaration=NO_SERVICE_WORKERS)

    def load(self, visit: Visit, hold_back: Callable[[], object]) -> Rendered:
        self._reusable = False
        with self._limit(START_SECONDS):
            tab = self._tab_for(visit)
            loading = Loading(self.driver, tab, visit)
        hold_back()
        tab.deadline = time.monotonic() + visit.timeout
        with self._limit(visit.timeout + (visit.actions.wait_time or 0) + GRACE_SECONDS):
            rendered = loading.run()
        self._reusable = loading.stayed_home(rendered)
        return rendered

    def tidy(self) -> None:
        """Leave the page, so that it stops running. A browser that can't is killed."""
        try:
            # A new tab costs several times as much as a light page does.
            if self._tab and not (self._reusable and self._tab.wipe()):
                self._close_tab()
        except RenderFailed:
            self.kill()

    def _tab_for(self, visit: Visit) -> Tab:
        assert self._bidi
        if self._tab and self._tab.identity != identity(visit):
            self._close_tab()
        if self._tab is None:
            self._tab = Tab(self._bidi, visit, self.driver.capabilities.get("browserName") == "firefox")
        self._tab.deadline = time.monotonic() + SETUP_SECONDS
        return self._tab

    def _close_tab(self) -> None:
        tab, self._tab = self._tab, None
        if tab:
            tab.close()

    def kill(self) -> None:
        self._killed = True
        if self._bidi:
            self._bidi.close()
        self._launch.stop()

    @contextlib.contextmanager
    def _limit(self, seconds: float, prefix: str = "") -> Iterator[None]:
        """Kill a browser that hangs, which ends the blocked call, and translate Selenium's errors."""
        timer = threading.Timer(seconds, self.kill)
        timer.daemon = True
        timer.start()
        try:
            yield
        except BCacheError:
            raise
        except Exception as error:
            reason = "the browser stopped answering" if self._killed else one_line(error)
            self.kill()
            raise RenderFailed(prefix + reason) from None
        finally:
            timer.cancel()
