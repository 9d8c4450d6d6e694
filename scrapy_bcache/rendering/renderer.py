"""A crawl's side of browser fetching: which requests are rendered, and by what."""

import threading
import time
import weakref
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.asyncio import call_later, run_in_thread

from ..browser.job import Rendered, visit_key
from ..browser.loan import DriverHandle, Loan
from ..browser.pool import Pool
from ..errors import ConfigError
from ..waiting import result_of
from .jobs import job_for
from .selenium_requests import actions_of, is_selenium_request, prepare_for_queue
from .settings import browser_config, pool_size

HANDLERS = {
    "http": "scrapy_bcache.rendering.handler.HttpHandler",
    "https": "scrapy_bcache.rendering.handler.HttpsHandler",
}
WRAPPED = "BCACHE_WRAPPED_HANDLERS"
OLD_MIDDLEWARE = ("scrapy_selenium.SeleniumMiddleware", "scrapy_selenium.middlewares.SeleniumMiddleware")
WATCH_SECONDS = 0.5
PNG = b"\x89PNG"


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


def _path(component: Any) -> str:
    return f"{component.__module__}.{component.__name__}" if isinstance(component, type) else str(component)


class Rendering:
    @classmethod
    def of(cls, crawler: Crawler) -> "Rendering":
        if "_bcache_rendering" not in vars(crawler):
            vars(crawler)["_bcache_rendering"] = cls(crawler)
        rendering: Rendering = vars(crawler)["_bcache_rendering"]
        return rendering

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._renders_all = settings.getbool("BCACHE_RENDER")
        self._config = browser_config(settings)
        self._size = pool_size(settings)
        self._pool: Pool | None = None
        self._pace = Pace()
        self._keys: weakref.WeakKeyDictionary[Request, str] = weakref.WeakKeyDictionary()
        self._loans: weakref.WeakKeyDictionary[Request, Loan] = weakref.WeakKeyDictionary()
        crawler.signals.connect(self._on_scheduled, signals.request_scheduled)
        crawler.signals.connect(self._on_response, signals.response_received)

    def renders(self, request: Request) -> bool:
        wanted = is_selenium_request(request) or request.meta.get("bcache_render")
        if wanted is None and self._renders_all:
            wanted = request.callback is not NO_CALLBACK and not request.url.endswith("/robots.txt")
        return bool(wanted) and request.method == "GET" and request.url.startswith(("http:", "https:"))

    def key(self, request: Request) -> str:
        """How the request is rendered, for the cache key. Empty for a plain download."""
        if not self.renders(request):
            return ""
        # A condition may change what it refers to while it runs, so it is described once.
        if request not in self._keys:
            self._check_handler(request.url.partition(":")[0])
            self._keys[request] = visit_key(request.url, actions_of(request))
        return self._keys[request]

    def cacheable(self, request: Request) -> bool:
        return not (request.meta.get("bcache_driver") and self.renders(request))

    def on_hit(self, request: Request, screenshot: bytes | None) -> None:
        _fill_meta(request, screenshot, None)

    def release(self, request: Request) -> None:
        """Give back the live driver of a request, if it has one."""
        if self._loans and (loan := self._loans.pop(request, None)):
            loan.end()

    async def render(self, request: Request) -> Rendered:
        self.release(request)
        _drop_driver(request)
        _fill_meta(request, None, None)
        job = await job_for(request, self._crawler, self._config, partial(self.take_turn, request))
        self._pool = self._pool or Pool(self._config, self._size)
        rendered = await result_of(self._pool.submit(job))
        _fill_meta(request, rendered.screenshot, rendered.loan)
        if rendered.loan:
            self._loans[request] = rendered.loan
            self._watch(request, rendered.loan)
        return rendered

    def take_turn(self, request: Request) -> float:
        """The seconds until the download delay lets this request reach its server."""
        assert self._crawler.engine
        name = request.meta.get("download_slot", "")
        slot = self._crawler.engine.downloader.slots.get(name)
        return self._pace.reserve(name, slot.download_delay()) if slot else 0

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await run_in_thread(pool.close)

    def _watch(self, request: Request, loan: Loan, was_idle: bool = False) -> None:
        """End a loan that no callback will end, as after IgnoreRequest, once others need the browser."""
        engine = self._crawler.engine
        if loan.ended.is_set() or not engine or not engine.scraper.slot or not self._pool:
            return
        in_hand = request in engine.downloader.active or request in engine.scraper.slot.active
        is_idle = not in_hand and time.monotonic() - loan.last_use > WATCH_SECONDS
        if is_idle and was_idle and self._pool.has_queue:
            loan.end()
        else:
            call_later(WATCH_SECONDS, self._watch, request, loan, is_idle)

    def _check_handler(self, scheme: str) -> None:
        handler = self._crawler.settings["DOWNLOAD_HANDLERS"].get(scheme)
        if handler is not None and _path(handler) != HANDLERS[scheme]:
            raise ConfigError(
                f"{_path(handler)} has replaced the {scheme} handler that renders pages; "
                "give scrapy_bcache.Addon the highest number in ADDONS"
            )

    def _on_scheduled(self, request: Request) -> None:
        if "driver" in request.meta:
            _drop_driver(request)
        if is_selenium_request(request):
            prepare_for_queue(request)

    def _on_response(self, request: Request) -> None:
        if self._loans and (loan := self._loans.get(request)):
            loan.delivered = True


def _drop_driver(request: Request) -> None:
    """Forget the driver in copied meta. If no callback got it, this is a retry or redirect, and none will."""
    handle = request.meta.get("driver")
    if isinstance(handle, DriverHandle):
        del request.meta["driver"]
        if handle.bcache_loan and not handle.bcache_loan.delivered:
            handle.bcache_loan.end()


def _fill_meta(request: Request, screenshot: bytes | None, loan: Loan | None) -> None:
    """Set the keys that scrapy-selenium sets, unless the spider uses them for data of its own."""
    meta = request.meta
    if loan or isinstance(meta.get("driver", DriverHandle()), DriverHandle):
        meta["driver"] = DriverHandle(loan)
    if screenshot:
        meta["screenshot"] = screenshot
    elif isinstance(meta.get("screenshot"), bytes) and meta["screenshot"].startswith(PNG):
        del meta["screenshot"]


class Pace:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at: dict[str, float] = {}

    def reserve(self, slot: str, delay: float) -> float:
        """Take the slot's next turn, and return the seconds until it comes."""
        now = time.monotonic()
        with self._lock:
            self._free_at = {name: moment for name, moment in self._free_at.items() if moment > now}
            turn = self._free_at.get(slot, now)
            self._free_at[slot] = turn + delay
        return turn - now
