"""What the components of one crawl share."""

import atexit
import hashlib
import logging
import secrets
import time
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, Spider, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.asyncio import create_looping_call

from ..store.history import Run
from ..tracking.page import Page
from .addon import check_components
from .author import author_of
from .cache import Cache
from .options import Options
from .recorder import Recorder
from .rendering import Rendering
from .visit import SCHEDULED, Recovery, Visit, visit_of
from .waiting import wait_while

logger = logging.getLogger("scrapy_bcache")

TICK_SECONDS = 0.5
OFFLINE_EXAMPLES = 5

_SESSIONS: "WeakKeyDictionary[Crawler, Session]" = WeakKeyDictionary()


class Session:
    @classmethod
    def of(cls, crawler: Crawler) -> "Session":
        if crawler not in _SESSIONS:
            _SESSIONS[crawler] = cls(crawler)
        return _SESSIONS[crawler]

    def __init__(self, crawler: Crawler) -> None:
        check_components(crawler.settings)
        assert crawler.stats is not None
        self.crawler, self.stats = crawler, crawler.stats
        self.options = Options.from_settings(crawler.settings)
        self.rendering = Rendering.of(crawler)
        self._started = time.time()
        self._run_id = secrets.randbits(62) + 1
        self.guarded: WeakSet[Request] = WeakSet()  # those whose response will pass the guard
        self.visits: dict[Visit, Request] = {}
        self.read_late: dict[Page, Recorder] = {}
        self.items: dict[int, list[Visit]] = {}  # by id(), on their way to the pipeline
        self.is_converting = False
        self._downloading: set[Visit] = set()
        self._caches: dict[str, Cache] = {}
        self._offline_misses: list[str] = []
        self._ticker = create_looping_call(self._tick)
        if self.options.enabled and crawler.spider is not None:
            self.cache(None).check()
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._scheduled, signals.request_scheduled)
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._closed, signals.spider_closed)

    @property
    def spider(self) -> Spider:
        assert self.crawler.spider is not None
        return self.crawler.spider

    @property
    def engine(self) -> ExecutionEngine:
        assert self.crawler.engine is not None
        return self.crawler.engine

    @cached_property
    def run(self) -> Run:
        return Run(self._run_id, hashlib.blake2b(str(self.spider.name).encode(), digest_size=4).digest())

    @cached_property
    def author(self) -> bytes:
        return author_of(self.spider)

    def cache(self, policy: str | None) -> Cache:
        name = (self.options.policy or self.spider.name) if policy is None else policy
        if name not in self._caches:
            self._caches[name] = Cache(self.options.location(name), self.options, self.run)
        return self._caches[name]

    def running_time(self) -> float:
        return time.time() - self._started

    def count(self, outcome: str, times: int = 1) -> None:
        self.stats.inc_value("bcache/" + outcome, times)

    def retries_given_up(self) -> int:
        return int(self.stats.get_value("retry/max_reached", 0))

    def missed_offline(self, url: str) -> None:
        self.count("offline_miss")
        if len(self._offline_misses) < OFFLINE_EXAMPLES:
            self._offline_misses.append(url)

    def begin(self, visit: Visit, request: Request) -> None:
        self.visits[visit] = request
        self._downloading.add(visit)

    def arrive(self, visit: Visit) -> None:
        visit.arrived = True
        self._downloading.discard(visit)

    def settle(self, next_request: Request | None = None) -> None:
        """End the visits that a downloader middleware has cut short, perhaps with `next_request`."""
        if not self._downloading:
            return
        active = self.engine.downloader.active
        for visit in [
            v for v in self._downloading if v.is_over or v.request not in active or v.request is next_request
        ]:
            self._downloading.discard(visit)
            if visit.is_over:
                continue
            if visit.miss:
                visit.refetch(visit.miss.question)
                continue
            visit.is_redirect |= visit.page is not None and visit.page.document.refreshes
            if next_request is not None:
                visit.notice(next_request, is_own=True)
            if visit.entry.head.status < 300 and not visit.is_redirect:
                visit.recorder.reject()
            visit.finish()

    def _opened(self) -> None:
        _ = self.author  # before any callback changes the spider
        self._ticker.start(TICK_SECONDS, now=False)
        atexit.register(self._save_at_exit)

    def _scheduled(self, request: Request) -> None:
        if isinstance(request.errback, Recovery):
            # A middleware made this of a page that couldn't answer it.
            request.errback()
            raise IgnoreRequest
        self.settle(request)
        if request.dont_filter and "retry_times" in request.meta:
            for visit in list(self.visits):
                if visit.arrived:
                    visit.notice(request, is_own=False)
        request.meta[SCHEDULED] = True

    def _spider_error(self, response: Any) -> None:
        """What a middleware raises from `process_spider_exception` passes no guard."""
        visit = visit_of(response)
        if visit is not None and not visit.passes:
            if visit.miss:
                visit.refetch(visit.miss.question)
            visit.finish()

    def _tick(self) -> None:
        self.settle()
        self._save_late_reads()

    def _save_late_reads(self) -> None:
        pages, self.read_late = self.read_late, {}
        for page, recorder in pages.items():
            recorder.save([(t, trace) for t, trace in page.drain() if trace])

    def _stop(self, finished: bool, may_compact: bool) -> None:
        atexit.unregister(self._save_at_exit)
        for visit in list(self.visits):
            visit.finish(record=not visit.miss)
        self._save_late_reads()
        for cache in self._caches.values():
            cache.begin_closing(finished, may_compact)

    def _save_at_exit(self) -> None:
        """For `scrapy shell` and a second Ctrl-C, which close no spider."""
        self._stop(finished=False, may_compact=False)
        while any(cache.is_closing for cache in self._caches.values()):
            time.sleep(0.01)

    async def _closed(self, reason: str) -> None:
        _SESSIONS.pop(self.crawler, None)
        if self._ticker.running:
            self._ticker.stop()
        self.settle()
        self._stop(finished=reason == "finished", may_compact=True)
        await wait_while(lambda: any(cache.is_closing for cache in self._caches.values()))
        for name, cache in self._caches.items():
            self._report(name, cache)
        if self._offline_misses:
            count = self.stats.get_value("bcache/offline_miss")
            logger.error("Offline, %d requests missed the cache. The first: %s", count, " ".join(self._offline_misses))

    def _report(self, name: str, cache: Cache) -> None:
        totals: dict[str, Any] = {
            "error": cache.errors,
            "pages_trimmed": sum(done.pages_trimmed for done in cache.compactions),
            "pages_deleted": sum(done.pages_deleted for done in cache.compactions),
        }
        for outcome, times in totals.items():
            if times:
                self.count(outcome, times)
        if cache.compactions:
            logger.info(
                "Compacted policy %(name)r: %(pages_trimmed)d pages trimmed, %(pages_deleted)d deleted, %(size)d B left",
                {**totals, "name": name, "size": cache.compactions[-1].bytes_after},
            )
