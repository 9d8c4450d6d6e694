"""A crawl's browsers, with the drivers that they lease out and what "auto" has learnt."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import run_in_thread

from .. import signals
from ..browser.browser import Browser
from ..browser.errors import NoDriver, RenderFailed
from ..browser.job import Rendered, RenderJob, rendering_key
from ..browser.lease import DETACHED, Lease
from ..browser.pool import Pool
from ..runtime.waiting import result_of
from ..store.entry import Entry
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace, merge
from .auto import Auto, stamp_of
from .drivers import Drivers, Memory, drop_driver
from .in_use import BROWSERS_ATTRIBUTE
from .jobs import job_for, redirect_rule
from .selenium_requests import actions_of
from .settings import AUTO, RenderSettings

PNG = b"\x89PNG"


class Rendering:
    """A crawl's browsers, as the cache and the download handlers use them. It is made for the first rendered request.

    The cache calls `key`, then `looked_up`, and `fill_meta` if it serves a stored page. When the callback has ended
    it calls `finished`.
    """

    @classmethod
    def of(cls, crawler: Crawler) -> "Rendering":
        """Return the crawler's own, which is made at the first call."""
        rendering = cls.in_use(crawler)
        if rendering is None:
            rendering = vars(crawler)[BROWSERS_ATTRIBUTE] = cls(crawler)
        return rendering

    @staticmethod
    def in_use(crawler: Crawler) -> "Rendering | None":
        """Return the crawler's own, or None if it hasn't needed one."""
        return vars(crawler).get(BROWSERS_ATTRIBUTE)

    def __init__(self, crawler: Crawler) -> None:
        # The cache sets this. It is called before a driver loads a page that was a hit, and may raise NoDriver.
        self.before_opening: Callable[[Request], None] = lambda request: None
        self._is_closed = False
        self._crawler = crawler
        self._settings = RenderSettings.parse(crawler.settings)
        self._pool = Pool(self._settings.browser, self._settings.pool_size)
        # A callback blocks the crawl while its driver opens, so it can't wait for the pool, which waits for callbacks.
        self._spare = Browser(self._settings.browser)
        self._delays = DownloadDelays()
        self._keys: weakref.WeakKeyDictionary[Request, str] = weakref.WeakKeyDictionary()
        self._drivers = Drivers(crawler, self._open_page, lambda: self._pool.has_queue)
        self.auto = Auto(crawler, self._settings.pool_size, self._render_in_background)
        crawler.signals.connect(self.release, signals.callback_ended)

    def key(self, request: Request) -> str:
        """Return how a request is rendered, for the cache key."""
        # A condition may change what it refers to while it runs, so it is described once.
        if request not in self._keys:
            key = rendering_key(request.url, actions_of(request), self._settings.blocked)
            self._keys[request] = f"{AUTO} {key}" if self._settings.is_auto(request) else key
        return self._keys[request]

    async def looked_up(self, request: Request, callback: Callback | None, memory: Memory, entry: Entry | None) -> bool:
        """Recall what is known of the request's callback, and say whether `entry`, if any, may be served to it."""
        is_auto = self._settings.is_auto(request)
        if callback is None:  # there is no check by which to trust a plain page
            is_plain_page = is_auto and entry is not None and stamp_of(entry) is not None
            return not is_plain_page
        await self._drivers.recall(request, memory)
        if is_auto and not await self.auto.looked_up(request, callback, memory, entry):
            return False
        # A driver shows today's page, so its response must too.
        return not self._drivers.is_wanted(request)

    def finished(self, request: Request, page: Page | None, traces: list[Trace]) -> None:
        """Learn from a callback that has ended."""
        used_driver = self._drivers.finished(request)
        if page and self._settings.is_auto(request):
            self.auto.finished(request, page, merge(traces), used_driver)

    def release(self, request: Request) -> None:
        """Give back the live driver of a request, if it has one."""
        self._drivers.release(request)

    async def render(self, request: Request) -> Rendered:
        """Load a request's page in the pool."""
        self.release(request)
        drop_driver(request)
        self.fill_meta(request)
        follows = await redirect_rule(request, self._crawler)
        keeps_driver = partial(self._drivers.is_wanted, request)
        job = replace(self._job(request), follows=follows, keeps_driver=keeps_driver)
        try:
            rendered = await result_of(self._pool.submit(job))
        except RenderFailed as error:
            self.fill_meta(request, error.page.screenshot if error.page else None)
            raise
        self.fill_meta(request, rendered.screenshot, rendered.lease)
        return rendered

    def fill_meta(self, request: Request, screenshot: bytes | None = None, lease: Lease | None = None) -> None:
        """Set the keys that scrapy-selenium sets, unless the spider uses them for data of its own."""
        meta = request.meta
        self._drivers.give(request, lease)
        if screenshot:
            meta["screenshot"] = screenshot
        elif isinstance(meta.get("screenshot"), bytes) and meta["screenshot"].startswith(PNG):
            del meta["screenshot"]  # it is another page's, and has come along in copied meta

    def reserve_delay(self, request: Request) -> float:
        """Return the seconds until the download delay lets this request reach its server."""
        assert self._crawler.engine
        downloader = self._crawler.engine.downloader
        name = downloader.get_slot_key(request)
        slot = downloader.slots.get(name)
        # A crawl of hits has no slots, although a driver may open their pages.
        delay = slot.download_delay() if slot else self._crawler.settings.getfloat("DOWNLOAD_DELAY")
        return self._delays.reserve(name, delay) if delay else 0

    async def close(self) -> None:
        """End the browsers, once they have rendered what "auto" still has to compare."""
        await self.auto.wait_for_background()
        self._is_closed = True
        if self._pool.has_browsers:
            await run_in_thread(self._pool.close)
        self._spare.close()

    def _job(self, request: Request) -> RenderJob:
        return job_for(request, self._crawler, self._settings, partial(self.reserve_delay, request))

    def _render_in_background(self, request: Request) -> "Future[Rendered]":
        return self._pool.submit(self._job(request))

    def _open_page(self, request: Request) -> Lease:
        if self._is_closed:
            raise NoDriver(DETACHED)
        self.before_opening(request)
        return self._spare.lease(self._job(request))


class DownloadDelays:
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
