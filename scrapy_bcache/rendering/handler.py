"""The download handlers. As handlers, browser fetches obey Scrapy's delays, slots and AutoThrottle."""

import inspect
from typing import Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, NotConfigured
from scrapy.http import HtmlResponse, Response
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler, load_object

from ..browser.errors import NotAPage, RenderFailed
from ..browser.job import Rendered, same_document
from ..errors import ConfigError
from ..heads import decoded, headers_of
from ..waiting import sleep
from .drivers import drop_driver
from .renderer import Rendering
from .selenium_requests import is_selenium_request, prepare_for_queue
from .settings import RenderSettings

HANDLERS = {"http": f"{__name__}.HttpHandler", "https": f"{__name__}.HttpsHandler"}
WRAPPED = "BCACHE_WRAPPED_HANDLERS"
OLD_MIDDLEWARE = ("scrapy_selenium.SeleniumMiddleware", "scrapy_selenium.middlewares.SeleniumMiddleware")


def install(settings: BaseSettings) -> None:
    """Put our download handlers in front of the project's, in the place of scrapy-selenium's middleware."""
    handlers = settings["DOWNLOAD_HANDLERS"]
    wrapped = settings.getdict(WRAPPED)
    for scheme, ours in HANDLERS.items():
        if scheme in handlers and handlers[scheme] in (None, ours):
            continue
        if scheme in handlers:
            wrapped[scheme] = handlers[scheme]
        # Without a reactor, Scrapy puts in its own handlers later, at the project's priority.
        handlers.set(scheme, ours, max(handlers.getpriority(scheme) or 0, SETTINGS_PRIORITIES["project"]))
    if wrapped:
        settings.set(WRAPPED, wrapped, "addon")
    middlewares = settings["DOWNLOADER_MIDDLEWARES"]
    for entry in list(middlewares):
        if _path(entry) in OLD_MIDDLEWARE:
            middlewares.set(entry, None, middlewares.getpriority(entry))


def check_installed(settings: BaseSettings, scheme: str) -> None:
    """Raise ConfigError unless our handler is in place, as a plain page would be stored as a rendered one."""
    handlers = settings["DOWNLOAD_HANDLERS"]
    if scheme not in handlers:
        raise ConfigError(f'to render pages, add "{scheme}": "{HANDLERS[scheme]}" to DOWNLOAD_HANDLERS')
    if handlers[scheme] is not None and _path(handlers[scheme]) != HANDLERS[scheme]:
        raise ConfigError(
            f"{_path(handlers[scheme])} has replaced the {scheme} handler that renders pages; "
            "give scrapy_bcache.Addon the highest number in ADDONS"
        )


def on_scheduled(request: Request) -> None:
    """Make a request fit for a queue, which can hold neither a driver nor a SeleniumRequest's own options."""
    if "driver" in request.meta:
        drop_driver(request)
    if is_selenium_request(request):
        prepare_for_queue(request)


def _path(component: Any) -> str:
    return f"{component.__module__}.{component.__name__}" if isinstance(component, type) else str(component)


class RenderingHandler:
    """Renders the requests that ask for it, and passes the others to the handler that it replaced."""

    scheme: ClassVar[str]
    lazy = False

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        settings = crawler.settings
        self._settings = RenderSettings.parse(settings)
        crawler.signals.connect(on_scheduled, signals.request_scheduled)  # once, however many handlers do it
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
        """Fetch a request with a browser, under "auto", or with the handler that this replaced."""
        if not self._settings.renders(request):
            return await self._download(request)
        if self._settings.is_auto(request):
            return await self._rendering.auto.download(request, self._download_unrendered, self._render)
        return await self._render(request)

    @property
    def _rendering(self) -> Rendering:
        return Rendering.of(self._crawler)

    async def _render(self, request: Request) -> Response:
        try:
            return self._response(request, await self._rendering.render(request))
        except RenderFailed as error:
            error.response = _html_response(request, error.page) if error.page else None
            raise
        except NotAPage as other:
            if not same_document(other.url, request.url):
                return Response(request.url, 302, headers_of([*other.headers, ("Location", other.url)]))
        await sleep(self._rendering.take_turn(request))
        return await self._download(request)

    async def _download_unrendered(self, request: Request) -> Response:
        """Download a page that "auto" will look into, which it must do before Scrapy would decompress it."""
        self._rendering.fill_meta(request)
        if pause := self._rendering.take_turn(request):
            await sleep(pause)
        response = await self._download(request)
        return await decoded(self._crawler, request, response)

    async def close(self) -> None:
        if rendering := Rendering.in_use(self._crawler):
            await rendering.close()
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
    return HtmlResponse(page.url, page.status, headers_of(page.headers), page.body, encoding="utf-8", request=request)
