"""Download a request in a browser, or in whichever way "auto" chooses."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import DownloadCancelledError
from scrapy.http import HtmlResponse, Response

from .. import upstream
from ..browser.errors import NotAPage, RenderFailed
from ..browser.job import Rendered, same_document
from ..model.http import headers_of
from ..runtime.waiting import sleep
from .auto import Fetch
from .renderer import Rendering
from .settings import RenderSettings


class Downloads:
    """The work of a download handler for the requests that may be rendered. `plain` fetches without a browser."""

    def __init__(self, crawler: Crawler, plain: Fetch) -> None:
        self._crawler = crawler
        self._plain = plain
        self._settings = RenderSettings.parse(crawler.settings)

    @property
    def _rendering(self) -> Rendering:
        return Rendering.of(self._crawler)

    async def download(self, request: Request) -> Response:
        """Fetch a request in the way that it and the settings ask for."""
        if not self._settings.renders(request):
            return await self._plain(request)
        if self._settings.is_auto(request):
            return await self._rendering.auto.download(request, self._download_unrendered, self._render)
        return await self._render(request)

    async def _render(self, request: Request) -> Response:
        try:
            page = await self._rendering.render(request)
        except RenderFailed as error:
            error.response = _html_response(request, error.page) if error.page else None
            raise
        except NotAPage as file:
            if not same_document(file.url, request.url):  # the browser was redirected to it, so Scrapy is too
                return Response(request.url, 302, headers_of([*file.headers, ("Location", file.url)]))
        else:
            return self._response(request, page)

        # The URL is that of a file, such as a PDF, whose bytes a browser doesn't hand over.
        await sleep(self._rendering.reserve_delay(request))
        return await self._plain(request)

    async def _download_unrendered(self, request: Request) -> Response:
        """Download a page that "auto" will look into, which it must do before Scrapy would decompress it."""
        self._rendering.fill_meta(request)
        if pause := self._rendering.reserve_delay(request):
            await sleep(pause)
        response = await self._plain(request)
        decompressor = self._crawler.get_downloader_middleware(HttpCompressionMiddleware)
        if decompressor is None or b"Location" in response.headers or b"Content-Encoding" not in response.headers:
            return response
        return await upstream.decompress(decompressor, request, response)

    def _response(self, request: Request, page: Rendered) -> Response:
        request.meta["download_latency"] = page.seconds
        limit = request.meta.get("download_maxsize", upstream.max_size_of(self._crawler))
        if limit and len(page.body) > limit:
            self._rendering.release(request)
            raise DownloadCancelledError(f"{request.url} is larger than DOWNLOAD_MAXSIZE ({limit} bytes)")
        return _html_response(request, page)


def _html_response(request: Request, page: Rendered) -> HtmlResponse:
    return HtmlResponse(page.url, page.status, headers_of(page.headers), page.body, encoding="utf-8", request=request)
