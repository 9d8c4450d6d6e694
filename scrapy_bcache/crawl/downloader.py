"""The two downloader middlewares. One stands next to the network, and one outside all the others."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..runtime.response import with_searches
from .driver import Driver

LOCAL_SCHEMES = ("file:", "data:")


class CacheMiddleware:
    """Serves hits and keeps downloads. It sees each hop of a redirect, with the headers that are really sent."""

    def __init__(self, crawler: Crawler) -> None:
        self._driver = Driver.of(crawler)
        self._is_enabled = self._driver.crawl.options.enabled

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "CacheMiddleware":
        return cls(crawler)

    async def process_request(self, request: Request) -> Response | Request | None:
        """Return the stored response, or get the request and its session ready for the server."""
        if not self._is_enabled or request.url.startswith(LOCAL_SCHEMES):
            return None
        return await self._driver.look_up(request)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        """Take in the server's answer. After a 304, return the stored page instead."""
        return await self._driver.receive(request, response)

    def process_exception(self, request: Request, exception: Exception) -> None:
        """Take our own headers off a request that has failed, as it may be retried."""
        self._driver.note_exception(request)


class EntranceMiddleware:
    """Gives Beautiful Soup's searches to an HTML response that another downloader middleware has made."""

    def process_response(self, request: Request, response: Response) -> Response:
        """Return the response as the spider is to get it."""
        return with_searches(response)
