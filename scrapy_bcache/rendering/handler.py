"""The download handlers. As handlers, browser fetches obey Scrapy's delays, slots and AutoThrottle."""

import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, cast

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import DownloadCancelledError, NotConfigured
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler, load_object

from ..browser.errors import NotAPage, RenderFailed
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
        if self._rendering.is_auto(request):
            return await self._rendering.auto.download(request, self._download_unrendered, self._render)
        return await (self._render if self._rendering.renders(request) else self._download)(request)

    async def _render(self, request: Request) -> Response:
        try:
            return self._response(request, await self._rendering.render(request))
        except RenderFailed as error:
            error.response = _html_response(request, error.page) if error.page else None
            raise
        except NotAPage as other:
            if not same_document(other.url, request.url):
                return Response(request.url, 302, _headers([*other.headers, ("Location", other.url)]))
        await sleep(self._rendering.take_turn(request))
        return await self._download(request)

    async def _download_unrendered(self, request: Request) -> Response:
        """Download a page that "auto" will look into, which it must do before Scrapy would decompress it."""
        self._rendering.fill_meta(request)
        if pause := self._rendering.take_turn(request):
            await sleep(pause)
        response = await self._download(request)
        if decoder := self._crawler.get_downloader_middleware(HttpCompressionMiddleware):
            return cast(Response, HttpCompressionMiddleware.process_response(decoder, request, response))
        return response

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
        return _html_response(request, page)


class HttpHandler(RenderingHandler):
    """The handler for http:// URLs."""

    scheme = "http"


class HttpsHandler(RenderingHandler):
    """The handler for https:// URLs."""

    scheme = "https"


def _html_response(request: Request, page: Rendered) -> HtmlResponse:
    return HtmlResponse(page.url, page.status, _headers(page.headers), page.body, encoding="utf-8", request=request)


def _headers(pairs: Iterable[tuple[str, str]]) -> Headers:
    headers = Headers()
    for name, value in pairs:
        headers.appendlist(name, value.encode("latin-1", errors="replace"))
    return headers
