"""A crawl's side of browser fetching: which requests are rendered, and by what."""

import logging
import threading
import time
import weakref
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.asyncio import run_in_thread

from ..browser.browser import Browser
from ..browser.errors import NoDriver, RenderFailed
from ..browser.job import Rendered, RenderJob, visit_key
from ..browser.loan import DETACHED, Loan
from ..browser.pool import Pool
from ..errors import ConfigError
from ..tracking.page import Page
from ..tracking.trace import Trace, merge
from ..waiting import result_of
from .auto import Auto, stamp_of
from .drivers import Drivers
from .jobs import job_for, redirect_rule
from .memory import Memory
from .selenium_requests import actions_of, is_selenium_request, prepare_for_queue
from .settings import AUTO, RenderSettings

if TYPE_CHECKING:
    from ..policy import Callback, Entry, Policy

logger = logging.getLogger(__name__)

HANDLERS = {
    "http": "scrapy_bcache.rendering.handler.HttpHandler",
    "https": "scrapy_bcache.rendering.handler.HttpsHandler",
}
WRAPPED = "BCACHE_WRAPPED_HANDLERS"
OLD_MIDDLEWARE = ("scrapy_selenium.SeleniumMiddleware", "scrapy_selenium.middlewares.SeleniumMiddleware")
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
    """The one object through which the cache and the download handlers use a crawl's browsers.

    For each request, the cache calls `key` and `cacheable`, then `looked_up`, and `on_hit` if it serves a stored
    page. When the callback has ended it calls `finished` and `release`.
    """

    @classmethod
    def of(cls, crawler: Crawler) -> "Rendering":
        """Return the crawler's own, which is made at the first call."""
        if "_bcache_rendering" not in vars(crawler):
            vars(crawler)["_bcache_rendering"] = cls(crawler)
        rendering: Rendering = vars(crawler)["_bcache_rendering"]
        return rendering

    def __init__(self, crawler: Crawler) -> None:
        self.offline = False  # the cache sets this, so that no driver opens a page
        self._is_closed = False
        self._crawler = crawler
        self._settings = RenderSettings.parse(crawler.settings)
        self._pool = Pool(self._settings.browser, self._settings.pool_size)
        # A callback blocks the crawl while its driver opens, so it can't wait for the pool, which waits for callbacks.
        self._spare = Browser(self._settings.browser)
        self._pace = Pace()
        self._keys: weakref.WeakKeyDictionary[Request, str] = weakref.WeakKeyDictionary()
        self._memory = Memory()
        self._drivers = Drivers(crawler, self._memory, self._open_page, lambda: self._pool.has_queue)
        self.auto = Auto(crawler, self._memory, self._settings.pool_size, self._render_aside)
        crawler.signals.connect(self._on_scheduled, signals.request_scheduled)

    def renders(self, request: Request) -> bool:
        """Whether the request goes to a browser, or may do so under "auto"."""
        return bool(self._wish(request)) and request.method == "GET" and request.url.startswith(("http:", "https:"))

    def is_auto(self, request: Request) -> bool:
        return self._wish(request) == AUTO and self.renders(request) and not request.meta.get("bcache_driver")

    def _wish(self, request: Request) -> object:
        wish = is_selenium_request(request) or request.meta.get("bcache_render")
        if wish is None and self._settings.render:
            is_page = request.callback is not NO_CALLBACK and not request.url.endswith("/robots.txt")
            return is_page and self._settings.render
        return wish

    def key(self, request: Request) -> str:
        """Return how the request is rendered, for the cache key. It is empty for a plain download."""
        if not self.renders(request):
            return ""
        # A condition may change what it refers to while it runs, so it is described once.
        if request not in self._keys:
            self._check_handler(request.url.partition(":")[0])
            key = visit_key(request.url, actions_of(request), self._settings.blocked)
            self._keys[request] = f"{AUTO} {key}" if self.is_auto(request) else key
        return self._keys[request]

    def cacheable(self, request: Request) -> bool:
        return not (request.meta.get("bcache_driver") and self.renders(request))

    async def looked_up(
        self, request: Request, callback: "Callback | None", policy: "Policy", entry: "Entry | None"
    ) -> bool:
        """Recall what is known of the request's callback, and say whether `entry`, if any, may be served to it."""
        if callback is None:
            return not self.is_auto(request) or not (entry and stamp_of(entry))
        await self._drivers.recall(request, policy)
        is_fit = not self.is_auto(request) or await self.auto.looked_up(request, callback, policy, entry)
        # A driver shows today's page, so its response must too.
        return is_fit and not self._drivers.is_wanted(request)

    def on_hit(self, request: Request, screenshot: bytes | None) -> None:
        self.fill_meta(request, screenshot)

    def finished(self, request: Request, page: Page | None, traces: list[Trace]) -> None:
        """Learn from a callback that has ended."""
        if self.renders(request):
            used_driver = self._drivers.finished(request)
            if page and self.is_auto(request) and not self.offline:
                self.auto.finished(request, page, merge(traces), used_driver)

    def release(self, request: Request) -> None:
        """Give back the live driver of a request, if it has one."""
        self._drivers.release(request)

    async def save(self) -> None:
        """Write what the crawl has learnt, while its policies are still open."""
        await self.auto.finish()
        await self._memory.flush()
        for warning in self.auto.warnings():
            logger.warning(warning)

    def summary(self) -> list[str]:
        """Return the lines of the crawl's summary that say what "auto" decided."""
        return [] if self.offline else self.auto.summary()

    async def render(self, request: Request) -> Rendered:
        """Load a request's page in the pool."""
        self.release(request)
        self._drivers.drop(request)
        self.fill_meta(request)
        follows, keeps_driver = await redirect_rule(request, self._crawler), partial(self._drivers.is_wanted, request)
        job = replace(self._job(request), follows=follows, keeps_driver=keeps_driver)
        try:
            rendered = await result_of(self._pool.submit(job))
        except RenderFailed as error:
            self.fill_meta(request, error.page.screenshot if error.page else None)
            raise
        self.fill_meta(request, rendered.screenshot, rendered.loan)
        return rendered

    def fill_meta(self, request: Request, screenshot: bytes | None = None, loan: Loan | None = None) -> None:
        """Set the keys that scrapy-selenium sets, unless the spider uses them for data of its own."""
        meta = request.meta
        self._drivers.give(request, loan)
        if screenshot:
            meta["screenshot"] = screenshot
        elif isinstance(meta.get("screenshot"), bytes) and meta["screenshot"].startswith(PNG):
            del meta["screenshot"]

    def take_turn(self, request: Request) -> float:
        """Return the seconds until the download delay lets this request reach its server."""
        assert self._crawler.engine
        downloader = self._crawler.engine.downloader
        name = downloader.get_slot_key(request)
        slot = downloader.slots.get(name)
        # A crawl of hits has no slots, although a driver may open their pages.
        delay = slot.download_delay() if slot else self._crawler.settings.getfloat("DOWNLOAD_DELAY")
        return self._pace.reserve(name, delay) if delay else 0

    async def close(self) -> None:
        """End the browsers."""
        self._is_closed = True
        if self._pool.has_browsers:
            await run_in_thread(self._pool.close)
        self._spare.close()

    def _job(self, request: Request) -> RenderJob:
        return job_for(request, self._crawler, self._settings, partial(self.take_turn, request))

    def _render_aside(self, request: Request) -> "Future[Rendered]":
        return self._pool.submit(self._job(request))

    def _open_page(self, request: Request) -> Loan:
        if self.offline:
            raise NoDriver('meta["driver"] would have to load its page, and the crawl is offline')
        if self._is_closed:
            raise NoDriver(DETACHED)
        return self._spare.lend(self._job(request))

    def _check_handler(self, scheme: str) -> None:
        handler = self._crawler.settings["DOWNLOAD_HANDLERS"].get(scheme)
        if handler is not None and _path(handler) != HANDLERS[scheme]:
            raise ConfigError(
                f"{_path(handler)} has replaced the {scheme} handler that renders pages; "
                "give scrapy_bcache.Addon the highest number in ADDONS"
            )

    def _on_scheduled(self, request: Request) -> None:
        if "driver" in request.meta:
            self._drivers.drop(request)
        if is_selenium_request(request):
            prepare_for_queue(request)


class Pace:
    """Keeps download delays at the moment that a browser really asks.

    Scrapy spaces requests as it hands them over. Those that then wait for a browser would leave in a burst.
    """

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
