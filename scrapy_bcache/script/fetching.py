"""Fetch a script's pages, with a browser or over plain HTTP."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.responsetypes import responsetypes

from ..errors import FetchFailed
from ..model.http import headers_of
from ..model.keys import digest_of, without_userinfo

if TYPE_CHECKING:
    from ..browser import WebDriver
    from .client import Client


@dataclass
class Redirects:
    """The redirects that lead to one page. It starts with no cookies, so no page depends on those opened before it.

    A redirect is a *step* if later hops may depend on it. `/currency?EUR` sets a cookie and leads to `/`, which is then
    another page than a plain `/`. So the steps before a hop are in its key.
    """

    steps: list[str] = field(default_factory=list)  # their URLs
    fetched: set[str] = field(default_factory=set)  # the URLs that the server has been asked for
    client: "Client | None" = None  # holds the cookies

    def digest(self) -> str:
        """Return a short hash of the steps so far, or nothing if there are none."""
        if not self.steps:
            return ""
        return digest_of(*map(str.encode, self.steps))[:12].hex()


class Fetcher:
    """Starts a browser, or a pool of connections, when the first page needs it."""

    def __init__(self, driver: "WebDriver | None") -> None:
        self._driver = driver

    @cached_property
    def _connections(self) -> Any:
        from requests.adapters import HTTPAdapter

        return HTTPAdapter()

    def fetch(self, url: str, render: bool, chain: Redirects) -> Response:
        """Fetch one hop of a chain. A browser follows the redirects itself."""
        if render:
            return self._render(url, chain)
        # The redirects that came from the cache have given this chain no cookies, so they are asked again.
        for step in chain.steps:
            if step not in chain.fetched:
                self._download(step, chain, follow=False)
        return self._download(url, chain, follow=False)

    def _render(self, url: str, chain: Redirects) -> Response:
        from ..browser import NotAPage, WebDriver

        if self._driver is None:
            self._driver = WebDriver()
        try:
            page = self._driver.fetch(url)
        except NotAPage as other:
            return self._download(other.url, chain, follow=True)
        return HtmlResponse(page.url, page.status, headers_of(page.headers), page.body, encoding="utf-8")

    def _download(self, url: str, chain: Redirects, follow: bool) -> Response:
        from .client import Client

        if chain.client is None:
            chain.client = Client(self._connections)
        chain.fetched.add(url)
        try:
            got = chain.client.download(url, follow)
        except (OSError, ValueError) as error:  # the second is for a malformed URL
            raise FetchFailed(f"fetching {without_userinfo(url)} failed: {error}") from error
        # requests has decoded the body.
        headers = Headers(headers_of(got.raw.headers.items()))
        headers.pop("Content-Encoding", None)
        final_url = Request(got.url).url if got.history else url
        cls = responsetypes.from_args(headers=headers, url=final_url, body=got.content)
        return cls(final_url, got.status_code, headers, got.content)

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()
        if "_connections" in vars(self):
            self._connections.close()
