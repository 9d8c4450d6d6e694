"""Fetch a script's pages, with a browser or without."""

from functools import cached_property
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.http.headers import Headers
from scrapy.responsetypes import responsetypes

from ..browser import NotAPage, WebDriver
from ..entry import without_userinfo
from ..errors import FetchFailed

TIMEOUT_SECONDS = 180


class Fetcher:
    """Starts a browser, or an HTTP session, when the first page needs it."""

    def __init__(self, driver: WebDriver | None) -> None:
        self._driver = driver

    @cached_property
    def _http(self) -> Any:
        import requests

        return requests.Session()

    def fetch(self, url: str, render: bool) -> Response:
        if not render:
            # Redirects are cached hop by hop, as in a crawl.
            return self._download(url, follow=False)
        self._driver = self._driver or WebDriver()
        try:
            page = self._driver.fetch(url)
        except NotAPage as other:
            return self._download(other.url, follow=True)
        return HtmlResponse(page.url, page.status, _headers(page.headers), page.body, encoding="utf-8")

    def _download(self, url: str, follow: bool) -> Response:
        try:
            got = self._http.get(url, allow_redirects=follow, timeout=TIMEOUT_SECONDS)
        except OSError as error:
            raise FetchFailed(f"fetching {without_userinfo(url)} failed: {error}") from error
        # requests has decoded the body.
        headers = _headers((n, v) for n, v in got.raw.headers.items() if n.lower() != "content-encoding")
        final_url = Request(got.url).url if got.history else url
        cls = responsetypes.from_args(headers=headers, url=final_url, body=got.content)
        return cls(final_url, got.status_code, headers, got.content)

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()
        if "_http" in vars(self):
            self._http.close()


def _headers(pairs: Any) -> Headers:
    headers = Headers()
    for name, value in pairs:
        headers.appendlist(name, value.encode("latin-1" if max(value, default=" ") <= "\xff" else "utf-8"))
    return headers
