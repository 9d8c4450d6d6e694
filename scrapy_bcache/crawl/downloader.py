"""The two downloader middlewares. One stands next to the network, and one outside all the others."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ..errors import OfflineMiss
from ..runtime.response import CompressedResponse, with_searches
from .coordinator import Coordinator
from .exchange import Phase, exchange_of

LOCAL_SCHEMES = ("file", "data")


class CacheMiddleware:
    """Serves hits and keeps downloads. It sees each hop of a redirect, with the headers that are really sent."""

    def __init__(self, crawler: Crawler) -> None:
        self._coordinator = Coordinator.of(crawler)
        self._crawl = self._coordinator.crawl

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "CacheMiddleware":
        return cls(crawler)

    async def process_request(self, request: Request) -> Response | Request | None:
        """Return the stored response, or get the request and its session ready for the server."""
        if not self._crawl.options.enabled or urlparse_cached(request).scheme in LOCAL_SCHEMES:
            return None
        exchange = exchange_of(request)
        if exchange is not None and not exchange.is_over:
            return await exchange.look_up(self._coordinator.rotation)
        if self._crawl.options.offline:  # it is from before the spider was opened
            raise OfflineMiss(f"BCACHE_OFFLINE is on, and the cache can't serve {self._crawl.shown(request.url)}")
        return None

    async def process_response(self, request: Request, response: Response) -> Response:
        """Take in the server's answer. After a 304, return the stored page instead."""
        exchange = exchange_of(request)
        if exchange is not None and not exchange.is_over:
            if exchange.phase is not Phase.ASKING:  # it is ours, from the cache
                return response
            if exchange.decision is not None:
                return await exchange.receive(response)
        if self._crawl.tracks and b"Content-Encoding" in response.headers and type(response) is Response:
            return CompressedResponse.of(response, with_searches)
        return with_searches(response)

    def process_exception(self, request: Request, exception: Exception) -> None:
        """Take our own headers off a request that has failed, as it may be retried."""
        if exchange := exchange_of(request):
            exchange.undo_changes()


class EntranceMiddleware:
    """Gives Beautiful Soup's searches to an HTML response that another downloader middleware has made."""

    def process_response(self, request: Request, response: Response) -> Response:
        """Return the response as the spider is to get it."""
        return with_searches(response)
