"""The download handlers. As handlers, browser fetches obey Scrapy's delays, slots and AutoThrottle."""

import inspect
from collections.abc import Iterable
from typing import Any, ClassVar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, NotConfigured
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler, load_object

from ..browser.errors import NotAPage
from ..browser.job import Rendered, same_document
from ..waiting import sleep
from .renderer import WRAPPED, Rendering


class RenderingHandler:
    """Renders the requests that ask for it, and passes the others to the handler that it replaced."""

    scheme: ClassVar[str]
    lazy = False

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._rendering = Rendering.of(crawler)
        settings = crawler.settings
        path = settings.getdict(WRAPPED).get(self.scheme) or settings["DOWNLOAD_HANDLERS_BASE"][self.scheme]
        if not path:
            raise NotConfigured(f"{self.scheme} is turned off in DOWNLOAD_HANDLERS_BASE")
        self._plain_class = load_object(path)
        self._plain: Any = None
        self._takes_spider = False
        if not getattr(self._plain_class, "lazy", True):
            self._build_plain()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RenderingHandler":
        return cls(crawler)

    async def download_request(self, request: Request) -> Response:
        if not self._rendering.renders(request):
            return await self._download(request)
        try:
            return self._response(request, await self._rendering.render(request))
        except NotAPage as other:
            if not same_document(other.url, request.url):
                return Response(request.url, 302, _headers([*other.headers, ("Location", other.url)]))
        await sleep(self._rendering.take_turn(request))
        return await self._download(request)

    async def close(self) -> None:
        await self._rendering.close()
        if hasattr(self._plain, "close"):
            await ensure_awaitable(self._plain.close())

    def _build_plain(self) -> None:
        self._plain = build_from_crawler(self._plain_class, self._crawler)
        self._takes_spider = not inspect.iscoroutinefunction(self._plain.download_request)

    async def _download(self, request: Request) -> Response:
        if self._plain is None:
            self._build_plain()
        if self._takes_spider:
            pending = ensure_awaitable(self._plain.download_request(request, self._crawler.spider))
        else:
            pending = self._plain.download_request(request)
        response: Response = await pending
        return response

    def _response(self, request: Request, page: Rendered) -> Response:
        request.meta["download_latency"] = page.seconds
        limit = request.meta.get("download_maxsize", self._crawler.settings.getint("DOWNLOAD_MAXSIZE"))
        if limit and len(page.body) > limit:
            self._rendering.release(request)
            raise DownloadCancelledError(f"{request.url} is larger than DOWNLOAD_MAXSIZE ({limit} bytes)")
        headers = _headers(page.headers)
        return HtmlResponse(page.url, status=page.status, headers=headers, body=page.body, encoding="utf-8")


class HttpHandler(RenderingHandler):
    scheme = "http"


class HttpsHandler(RenderingHandler):
    scheme = "https"


def _headers(pairs: Iterable[tuple[str, str]]) -> Headers:
    headers = Headers()
    for name, value in pairs:
        headers.appendlist(name, value.encode("latin-1", errors="replace"))
    return headers
