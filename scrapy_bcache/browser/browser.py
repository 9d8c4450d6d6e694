"""A browser that starts when needed, is replaced when it breaks, and tries a page again."""

import atexit
import logging
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from .config import FULL_FIREFOX, BrowserConfig
from .errors import BrowserUnavailable, NotAPage, RenderFailed, RenderRefused
from .job import Proxy, Rendered, RenderJob
from .lease import Lease

if TYPE_CHECKING:
    from .running import RunningBrowser

logger = logging.getLogger(__name__)

RETRY_PAUSE = 0.25


class Browser:
    """Renders one job after another. One thread at a time may fetch, and any may close."""

    def __init__(self, config: BrowserConfig) -> None:
        self._config = config
        self._running: RunningBrowser | None = None
        self._unavailable: str | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def fetch(self, job: RenderJob) -> Rendered:
        """Load a page and stay on it until `leave_pages` or the next fetch."""
        tries = 0
        while True:
            tries += 1
            try:
                return self._ready_for(job).load(job, self._closed.wait)
            except BrowserUnavailable as error:
                self._unavailable = str(error)  # another start would end the same way
                raise
            except RenderRefused as error:
                raise RenderRefused(f"{job.url} can't be rendered: {error}") from error.__cause__
            except RenderFailed as error:
                if tries > job.retries:
                    count = "1 try" if tries == 1 else f"{tries} tries"
                    raise RenderFailed(f"{job.url} wasn't rendered in {count}: {error}", error.page) from None
                logger.debug("Rendering %s again (failed %d times): %s", job.url, tries, error)
            self.leave_pages()
            self._closed.wait(RETRY_PAUSE)

    def lease(self, job: RenderJob) -> Lease:
        """Load a page, and keep it open until the lease ends. Other pages may be leased meanwhile."""
        rendered = self.fetch(replace(job, keeps_driver=lambda: True))
        if rendered.driver is None:
            raise NotAPage(rendered.url)
        assert self._running
        return Lease(rendered.driver, self._running.keep_open())

    def leave_pages(self) -> None:
        """Leave the last page, so that it stops running."""
        if self._running:
            self._running.leave_pages()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        if self._running:
            self._running.kill()
        atexit.unregister(self.close)

    def _ready_for(self, job: RenderJob) -> "RunningBrowser":
        """Return a browser that can serve a job: the one that is running, or else a new one."""
        if self._unavailable:
            raise BrowserUnavailable(self._unavailable)
        running = self._running
        if running is not None and running.can_serve(job):
            return running

        # Most browsers take a proxy for each tab. An old Firefox has one for all, and needs it at its start. Which
        # kind this is shows only once it runs, so it may have to be started twice.
        is_known_to_have_one_proxy = running is not None and running.has_one_proxy
        if not is_known_to_have_one_proxy:
            running = self._start(proxy=None)
            if not running.has_one_proxy or running.can_serve(job):
                return running
        if job.proxy and self._config.factory:
            raise RenderRefused(f"a driver factory's Firefox must be {FULL_FIREFOX} or later to use a proxy")
        return self._start(job.proxy)

    def _start(self, proxy: Proxy | None) -> "RunningBrowser":
        running = self._replace(proxy)
        try:
            running.start()
        except BaseException:
            running.kill()
            raise
        return running

    def _replace(self, proxy: Proxy | None) -> "RunningBrowser":
        from .running import RunningBrowser

        self._config.check()
        with self._lock:
            if self._closed.is_set():
                raise BrowserUnavailable("the browser has been closed")
            if self._running:
                self._running.kill()
            else:
                atexit.register(self.close)
            self._running = RunningBrowser(self._config, proxy)
            return self._running
