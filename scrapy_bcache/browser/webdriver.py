"""The browser of plain scripts."""

import threading
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

from .browser import Browser
from .config import BrowserConfig
from .errors import RenderRefused
from .job import Rendered, RenderJob


class WebDriver:
    """One blocking browser. It starts at the first fetch, and closes at exit if not before.

    `browser` is "firefox", "chromium" or "chrome", by default the first one installed. `remote` is the URL of
    a Selenium server, and `factory` a function that returns a Selenium driver. `timeout` is seconds per try.
    """

    def __init__(
        self,
        browser: str | None = None,
        *,
        remote: str | None = None,
        factory: Callable[[], Any] | None = None,
        timeout: float = 60,
        arguments: Iterable[str] = (),
        driver_path: str | None = None,
        browser_path: str | None = None,
        headless: bool = True,
        verify_certificates: bool = True,
    ) -> None:
        self._config = BrowserConfig(
            name=browser,
            driver_path=driver_path,
            browser_path=browser_path,
            arguments=tuple(arguments),
            remote=remote,
            factory=factory,
            headless=headless,
            verify_certificates=verify_certificates,
        )
        self._config.check()
        self._timeout = timeout
        self._browser = Browser(self._config)
        self._lock = threading.Lock()

    def fetch(self, url: str) -> Rendered:
        """Render `url`, following redirects. Raises `NotAPage` for what isn't HTML."""
        if urlsplit(url).scheme not in ("http", "https"):
            raise RenderRefused(f"{url!r} can't be rendered: use an http:// or https:// URL")
        with self._lock:
            browser = self._browser
            try:
                return browser.fetch(RenderJob(url, timeout=self._timeout))
            finally:
                browser.leave_pages()

    def close(self) -> None:
        """End the browser. A later fetch starts a new one."""
        browser = self._browser
        self._browser = Browser(self._config)
        browser.close()

    def __enter__(self) -> "WebDriver":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
