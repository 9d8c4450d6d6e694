"""A browser that starts when needed, is replaced when it breaks, and tries a page again."""

import atexit
import logging
import threading
from typing import TYPE_CHECKING, Any

from scrapy_bcache.browser.config import BrowserConfig
from scrapy_bcache.browser.errors import BrowserUnavailable, RenderFailed, RenderRefused
from scrapy_bcache.browser.visit import Rendered, Visit

if TYPE_CHECKING:
    from scrapy_bcache.browser.session import Session

logger = logging.getLogger(__name__)

RETRY_PAUSE = 0.25


class Browser:
    """One thread at a time may fetch, and any may close."""

    def __init__(self, config: BrowserConfig) -> None:
        self._config = config
        self._session: Session | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()

    @property
    def driver(self) -> Any:
        return self._session and self._session.driver

    def fetch(self, visit: Visit) -> Rendered:
        """Load a page and stay on it until `tidy` or the next fetch."""
        tries = 0
        while True:
            tries += 1
            try:
                return self._running(visit).load(visit, self._closed.wait)
            except RenderRefused as error:
                raise RenderRefused(f"{visit.url} can't be rendered: {error}") from error.__cause__
            except RenderFailed as error:
                if tries > visit.retries:
                    count = "1 try" if tries == 1 else f"{tries} tries"
                    raise RenderFailed(f"{visit.url} wasn't rendered in {count}: {error}") from None
                logger.debug("Rendering %s again (failed %d times): %s", visit.url, tries, error)
            self.tidy()
            self._closed.wait(RETRY_PAUSE)

    def tidy(self) -> None:
        if self._session:
            self._session.tidy()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        if self._session:
            self._session.kill()
        atexit.unregister(self.close)

    def _running(self, visit: Visit) -> "Session":
        if self._session and self._session.can_serve(visit):
            return self._session
        session = self._replace_session()
        try:
            session.start()
        except BaseException:
            session.kill()
            raise
        return session

    def _replace_session(self) -> "Session":
        from scrapy_bcache.browser.session import Session

        self._config.check()
        with self._lock:
            if self._closed.is_set():
                raise BrowserUnavailable("the browser has been closed")
            if self._session:
                self._session.kill()
            else:
                atexit.register(self.close)
            self._session = Session(self._config)
            return self._session
