"""A browser that starts when needed, is replaced when it breaks, and tries a page again."""

import atexit
import logging
import threading
from typing import TYPE_CHECKING, Any

from .config import BrowserConfig
from .errors import BrowserUnavailable, RenderFailed, RenderRefused
from .job import Rendered, RenderJob

if TYPE_CHECKING:
    from .running import RunningBrowser

logger = logging.getLogger(__name__)

RETRY_PAUSE = 0.25


class Browser:
    """One thread at a time may fetch, and any may close."""

    def __init__(self, config: BrowserConfig) -> None:
        self._config = config
        self._running: RunningBrowser | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()

    @property
    def driver(self) -> Any:
        return self._running and self._running.driver

    def fetch(self, job: RenderJob) -> Rendered:
        """Load a page and stay on it until `tidy` or the next fetch."""
        tries = 0
        while True:
            tries += 1
            try:
                return self._ready_for(job).load(job, self._closed.wait)
            except RenderRefused as error:
                raise RenderRefused(f"{job.url} can't be rendered: {error}") from error.__cause__
            except RenderFailed as error:
                if tries > job.retries:
                    count = "1 try" if tries == 1 else f"{tries} tries"
                    raise RenderFailed(f"{job.url} wasn't rendered in {count}: {error}") from None
                logger.debug("Rendering %s again (failed %d times): %s", job.url, tries, error)
            self.tidy()
            self._closed.wait(RETRY_PAUSE)

    def tidy(self) -> None:
        if self._running:
            self._running.tidy()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        if self._running:
            self._running.kill()
        atexit.unregister(self.close)

    def _ready_for(self, job: RenderJob) -> "RunningBrowser":
        if self._running and self._running.can_serve(job):
            return self._running
        running = self._replace()
        try:
            running.start()
        except BaseException:
            running.kill()
            raise
        return running

    def _replace(self) -> "RunningBrowser":
        from .running import RunningBrowser

        self._config.check()
        with self._lock:
            if self._closed.is_set():
                raise BrowserUnavailable("the browser has been closed")
            if self._running:
                self._running.kill()
            else:
                atexit.register(self.close)
            self._running = RunningBrowser(self._config)
            return self._running
