"""One running browser."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from selenium.common import WebDriverException

from ..errors import BCacheError
from .bidi import Bidi, UnknownCommand
from .config import OLDEST_CHROMIUM, OLDEST_FIREFOX, BrowserConfig
from .driver import SharedDriver, TabDriver
from .errors import BrowserUnavailable, RenderFailed, gist_of
from .job import Proxy, Rendered, RenderJob
from .loading import COPY_SECONDS, PageLoad
from .network import DOWNLOAD_EVENTS, EVENTS, OLD_FIREFOX_EVENTS
from .service import DriverService
from .tab import SETUP_SECONDS, BrowserKind, Tab, proxy_options, reuse_key

START_SECONDS = 120
GRACE_SECONDS = COPY_SECONDS + 1
CLEAN_TABS = 2
# A service worker could answer a later job in the server's place.
NO_SERVICE_WORKERS = "() => { delete Navigator.prototype.serviceWorker; }"


class RunningBrowser:
    """A browser from its start to its end, with its tabs. `Browser` replaces it when it can't go on.

    An old Firefox has one proxy for all its tabs, which must be given here.
    """

    def __init__(self, config: BrowserConfig, proxy: Proxy | None = None) -> None:
        whole_browsers_proxy = proxy_options(proxy, is_firefox=True) if proxy else None
        self._service = DriverService(config, whole_browsers_proxy)
        self._only_proxy = proxy
        self._kind = BrowserKind()  # known once it has started
        self._shared = SharedDriver(None)
        self._bidi: Bidi | None = None
        self._used: list[Tab] = []  # still on their pages, oldest first
        self._clean: list[Tab] = []  # wiped, for later jobs
        self._proxies: dict[str, Proxy] = {}  # those that it has used, by their URLs
        self._killed = False

    @property
    def has_one_proxy(self) -> bool:
        return self._kind.is_old_firefox

    def can_serve(self, job: RenderJob) -> bool:
        """Return whether the browser is alive, and able to use the job's proxy."""
        if self._bidi is None or self._bidi.closed or self._killed:
            return False
        if self.has_one_proxy:
            return job.proxy == self._only_proxy
        if self._kind.is_firefox and job.proxy and job.proxy.url in self._proxies:
            # Firefox keeps one login for each proxy, across private sessions.
            return self._proxies[job.proxy.url] == job.proxy
        return True

    def start(self) -> None:
        """Start the browser, connect to it over BiDi, and switch off its own cache and service workers."""
        with self._limit(START_SECONDS, "the browser didn't start: "):
            self._shared.driver = self._service.start()
            capabilities = self._shared.driver.capabilities
            if capabilities.get("browserName") == "firefox":
                major_version, _, _ = capabilities["browserVersion"].partition(".")
                if int(major_version) < OLDEST_FIREFOX:
                    raise self._too_old()
                self._kind = BrowserKind(firefox_version=int(major_version))
            url = capabilities.get("webSocketUrl")
            if not isinstance(url, str):
                raise BrowserUnavailable(
                    "the driver doesn't offer WebDriver BiDi; "
                    "set options.enable_bidi = True in a driver factory, or use a newer browser or Grid"
                )
            self._bidi = Bidi(url)
            events = EVENTS + (OLD_FIREFOX_EVENTS if self._kind.is_old_firefox else DOWNLOAD_EVENTS)
            self._bidi.call("session.subscribe", START_SECONDS, events=events)
            self._bidi.call("network.setCacheBehavior", START_SECONDS, cacheBehavior="bypass")
            self._bidi.call("script.addPreloadScript", START_SECONDS, functionDeclaration=NO_SERVICE_WORKERS)

    def _too_old(self) -> BrowserUnavailable:
        capabilities = self._shared.driver.capabilities
        return BrowserUnavailable(
            f"{capabilities.get('browserName')} {capabilities.get('browserVersion')} is too old; "
            f"use Firefox {OLDEST_FIREFOX} or later, or Chromium or Chrome {OLDEST_CHROMIUM} or later"
        )

    def load(self, job: RenderJob, hold_back: Callable[[float], object]) -> Rendered:
        """Load a page and stay on it until `leave_pages` or the next load. `hold_back` waits out the delay."""
        with self._limit(START_SECONDS):
            tab = self._tab_for(job)
            self._used.append(tab)
            driver = TabDriver(self._shared, tab.id, tab.windows)
            loading = PageLoad(driver, tab, job)
        if pause := job.pause():
            hold_back(pause)
        tab.deadline = time.monotonic() + job.timeout
        wait_seconds = job.actions.wait_time or 0
        with self._limit(job.timeout + wait_seconds + GRACE_SECONDS):
            # The last page is cleared away while this one's server thinks.
            rendered = loading.run(meanwhile=lambda: self.leave_pages(keep=1))
        tab.reusable = loading.can_be_wiped(rendered)
        return rendered

    def keep_open(self) -> Callable[[], None]:
        """Keep the page that was just loaded open through later loads. Return the function that closes it."""
        tab = self._used.pop()

        def close() -> None:
            with contextlib.suppress(RenderFailed):
                tab.close()

        return close

    def leave_pages(self, keep: int = 0) -> None:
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
            if tab.reuse_key == reuse_key(job):
                self._clean.remove(tab)
                tab.reusable = False
                tab.deadline = time.monotonic() + SETUP_SECONDS
                return tab
        return Tab(self._bidi, job, self._kind)

    def kill(self) -> None:
        """End the browser at once. Any thread may call this, and a load that is under way then fails."""
        self._killed = True
        if self._bidi:
            self._bidi.close()
        self._service.stop()

    @contextlib.contextmanager
    def _limit(self, seconds: float, prefix: str = "") -> Iterator[None]:
        """Kill a browser that hangs, which ends the blocked call, and translate Selenium's errors."""
        timer = threading.Timer(seconds, self.kill)
        timer.daemon = True
        timer.start()
        try:
            yield
        except UnknownCommand:
            raise self._too_old() from None
        except BCacheError:
            raise
        except Exception as error:
            reason = "the browser stopped answering" if self._killed else gist_of(error)
            if not isinstance(error, WebDriverException):  # such as a broken connection to the driver
                self.kill()
            raise RenderFailed(prefix + reason) from None
        finally:
            timer.cancel()
