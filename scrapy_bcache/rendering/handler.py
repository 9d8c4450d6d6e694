"""The download handlers. As handlers, browser fetches obey Scrapy's delays, slots and AutoThrottle."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler, load_object

from .. import upstream
from ..errors import ConfigError
from ..runtime.handler import is_selenium_request
from ..runtime.options import may_render
from ..runtime.scheduling import watch_scheduled
from .in_use import browsers_of

if TYPE_CHECKING:  # every crawl loads this module, and only one that renders needs the others
    from .downloads import Downloads

HANDLERS = {"http": f"{__name__}.HttpHandler", "https": f"{__name__}.HttpsHandler"}
BROWSER_SETTINGS = ("SELENIUM_", "BCACHE_BROWSERS", "BCACHE_BLOCK_RESOURCES", "BCACHE_DRIVER_FACTORY")
WRAPPED = "BCACHE_WRAPPED_HANDLERS"
OLD_MIDDLEWARE = ("scrapy_selenium.SeleniumMiddleware", "scrapy_selenium.middlewares.SeleniumMiddleware")


class BrowserAddon:
    """The browser's part of the add-on."""

    def update_settings(self, settings: BaseSettings) -> None:
        install(settings)


def install(settings: BaseSettings) -> None:
    """Put our download handlers in front of the project's, in the place of scrapy-selenium's middleware."""
    # A wrong setting must stop the crawl here, as Scrapy only logs what a handler raises when it is made.
    if may_render(settings) or any(str(name).startswith(BROWSER_SETTINGS) for name in settings):
        from .settings import RenderSettings

        RenderSettings.parse(settings)
    _wrap_handlers(settings)
    _switch_off_old_middleware(settings)


def _wrap_handlers(settings: BaseSettings) -> None:
    handlers = settings["DOWNLOAD_HANDLERS"]
    wrapped = settings.getdict(WRAPPED)
    for scheme, ours in HANDLERS.items():
        if scheme in handlers and handlers[scheme] in (None, ours):  # the scheme is switched off, or this has been done
            continue
        if scheme in handlers:
            wrapped[scheme] = handlers[scheme]
        # Without a reactor, Scrapy puts in its own handlers later, at the project's priority.
        priority = max(handlers.getpriority(scheme) or 0, SETTINGS_PRIORITIES["project"])
        handlers.set(scheme, ours, priority)
    if wrapped:
        settings.set(WRAPPED, wrapped, "addon")


def _switch_off_old_middleware(settings: BaseSettings) -> None:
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
        from .drivers import drop_driver

        drop_driver(request)
    if is_selenium_request(request):
        from .selenium_requests import prepare_for_queue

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
        watch_scheduled(crawler, on_scheduled)
        self._downloads: Downloads | None = None
        self._may_render = may_render(settings)
        path = settings.getdict(WRAPPED).get(self.scheme) or settings["DOWNLOAD_HANDLERS_BASE"][self.scheme]
        if not path:
            raise NotConfigured(f"{self.scheme} is turned off in DOWNLOAD_HANDLERS_BASE")
        self._plain_path = path
        self._plain: Any = None
        self._takes_spider = False
        # A replay needs no handler. But another package's may have to hear that the engine starts.
        if path != upstream.STOCK_HTTP_HANDLER and not getattr(load_object(path), "lazy", True):
            self._build_plain()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RenderingHandler":
        return cls(crawler)

    async def download_request(self, request: Request) -> Response:
        """Fetch a request with a browser, under "auto", or with the handler that this replaced."""
        if self._may_render or request.meta.get("bcache_render") or is_selenium_request(request):
            return await self._load_browsers().download(request)
        return await self._download(request)

    def _load_browsers(self) -> "Downloads":
        from .downloads import Downloads

        if self._downloads is None:
            self._downloads = Downloads(self._crawler, self._download)
        return self._downloads

    async def close(self) -> None:
        # A hit's driver may have opened a browser although nothing was downloaded.
        if browsers := browsers_of(self._crawler):
            await browsers.close()
        if hasattr(self._plain, "close"):
            await ensure_awaitable(self._plain.close())

    def _build_plain(self) -> None:
        self._plain = build_from_crawler(load_object(self._plain_path), self._crawler)
        # A handler of the older kind returns a Deferred, and takes the spider too.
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


class HttpHandler(RenderingHandler):
    """The handler for http:// URLs."""

    scheme = "http"


class HttpsHandler(RenderingHandler):
    """The handler for https:// URLs."""

    scheme = "https"
