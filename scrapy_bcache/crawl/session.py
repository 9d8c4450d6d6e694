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

from ..pages import without_userinfo
from ..rendering.renderer import Rendering
from ..store.history import Run
from ..tracking.page import Page
from ..waiting import wait_while
from .addon import check_components
from .author import author_of
from .cache import Cache
from .errors import RefetchFailed
from .options import Options
from .recorder import Recorder
from .visit import REFETCH, SCHEDULED, Recovery, Visit, visit_of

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
        ended = [v for v in self._downloading if v.is_over or v.request not in active or v.request is next_request]
        self._downloading.difference_update(ended)
        for visit in ended:
            if not visit.is_over:
                visit.cut_short(next_request)

    def refetch_failed(self, request: Request, cause: str) -> RefetchFailed:
        """Report it, and return the error for the errback."""
        refetch = request.meta.pop(REFETCH)
        error = RefetchFailed(
            f"The trimmed copy of {without_userinfo(refetch['url'])} can't answer {refetch['question']}, "
            f"and fetching the page again failed ({cause})"
        )
        self.count("refetch_failed")
        logger.error("%s", error)
        return error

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
        if cache.errors:
            self.count("error", cache.errors)
        if done := cache.compactions:
            trimmed, deleted = sum(run.pages_trimmed for run in done), sum(run.pages_deleted for run in done)
            self.count("pages_trimmed", trimmed)
            self.count("pages_deleted", deleted)
            hint = "; priority root-first would have kept more" * any(run.root_first_keeps_more for run in done)
            message = "Compacted policy %r: %d pages trimmed, %d deleted, %d bytes left%s"
            logger.info(message, name, trimmed, deleted, done[-1].bytes_after, hint)
