"""One running browser."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from selenium.common import WebDriverException

from ..errors import BCacheError
from .bidi import Bidi
from .config import BrowserConfig
from .errors import BrowserUnavailable, RenderFailed, one_line
from .job import Proxy, Rendered, RenderJob
from .launch import Launch
from .loading import Loading
from .tab import SETUP_SECONDS, Tab, identity
from .traffic import EVENTS

START_SECONDS = 120
GRACE_SECONDS = 2
CLEAN_TABS = 2
# A service worker could answer a later job in the server's place.
NO_SERVICE_WORKERS = "() => { delete Navigator.prototype.serviceWorker; }"


class RunningBrowser:
    def __init__(self, config: BrowserConfig) -> None:
        self.driver: Any = None
        self._launch = Launch(config)
        self._bidi: Bidi | None = None
        self._used: list[Tab] = []
        self._clean: list[Tab] = []
        self._proxies: dict[str, Proxy] = {}
        self._killed = False

    @property
    def alive(self) -> bool:
        return self._bidi is not None and not self._bidi.closed and not self._killed

    def can_serve(self, job: RenderJob) -> bool:
        """Firefox keeps one login per proxy, across private sessions. Another takes a new browser."""
        if not (self.alive and job.proxy and self._is_firefox):
            return self.alive
        return self._proxies.get(job.proxy.url, job.proxy) == job.proxy

    @property
    def _is_firefox(self) -> bool:
        return bool(self.driver.capabilities.get("browserName") == "firefox")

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

    def load(self, job: RenderJob, hold_back: Callable[[float], object]) -> Rendered:
        """Load a page and stay on it, until `tidy` or the next load."""
        with self._limit(START_SECONDS):
            tab = self._tab_for(job)
            self._used.append(tab)
            loading = Loading(self.driver, tab, job)
        if pause := job.pause():
            hold_back(pause)
        tab.deadline = time.monotonic() + job.timeout
        with self._limit(job.timeout + (job.actions.wait_time or 0) + GRACE_SECONDS):
            # The last page is cleared away while this one's server thinks.
            rendered = loading.run(meanwhile=lambda: self.tidy(keep=1))
        tab.reusable = loading.stayed_home(rendered)
        return rendered

    def tidy(self, keep: int = 0) -> None:
        """Leave all but the last `keep` pages, so that they stop running. A browser that can't is killed."""
        try:
            while len(self._used) > keep:
                self._recycle(self._used.pop(0))
        except RenderFailed:
            self.kill()

    def _recycle(self, tab: Tab) -> None:
        # A new tab costs several times as much as a light page does.
        if tab.reusable and tab.wipe():
            self._clean.append(tab)
        else:
            tab.close()
        if len(self._clean) > CLEAN_TABS:
            self._clean.pop(0).close()

    def _tab_for(self, job: RenderJob) -> Tab:
        assert self._bidi
        if job.proxy:
            self._proxies[job.proxy.url] = job.proxy
        for tab in self._clean:
            if tab.identity == identity(job):
                self._clean.remove(tab)
                tab.reusable, tab.deadline = False, time.monotonic() + SETUP_SECONDS
                return tab
        return Tab(self._bidi, job, self._is_firefox)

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
            if not isinstance(error, WebDriverException):
                self.kill()
            raise RenderFailed(prefix + reason) from None
        finally:
            timer.cancel()
