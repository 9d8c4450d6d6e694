"""The monitor's door. Every crawl imports this module, so it loads the rest only when there is something to watch."""

import logging
from functools import partial
from typing import TYPE_CHECKING

from scrapy.crawler import Crawler

from .. import signals
from ..runtime.context import Crawl
from ..runtime.writer import CrawlCache
from .memos import hits_are_quiet_memo

if TYPE_CHECKING:
    from .observer import Observer

logger = logging.getLogger("scrapy_bcache")


class Monitor:
    """A Scrapy extension that starts the `Observer` at a crawl's first download, or sooner if its hits matter.

    A plain replay has neither, and so runs nothing of the monitor for its requests.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._observer: Observer | None = None
        self._has_failed_to_start = False
        self._has_downloads = False
        self._stores: set[CrawlCache] = set()
        crawler.signals.connect(self._policy_opened, signals.policy_opened)
        crawler.signals.connect(self._downloads_began, signals.downloads_began)
        crawler.signals.connect(self._stopping, signals.spider_stopping)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Monitor":
        return cls(crawler)

    async def _policy_opened(self, store: CrawlCache) -> None:
        self._stores.add(store)
        if self._observer is None and await self._do_hits_matter(store):
            self._start_observing()

    async def _do_hits_matter(self, store: CrawlCache) -> bool:
        """Return whether the monitor has work to do even if every page comes from the cache.

        BCACHE_ONLY_CHANGED filters the items of hits, and a run with a JOBDIR may be the one that ends a paused crawl.
        While a selector is broken, a replay with the mended spider is what clears the alarm.
        """
        crawl = Crawl.of(self._crawler)
        if crawl.options.only_changed or crawl.options.job_folder:
            return True
        return not await store.recall(hits_are_quiet_memo(str(crawl.spider.name)))

    def _downloads_began(self) -> None:
        self._has_downloads = True
        self._start_observing()

    def _start_observing(self) -> None:
        if self._observer is not None or self._has_failed_to_start:
            return
        try:
            from .observer import Observer

            self._observer = Observer(Crawl.of(self._crawler))
        except Exception:  # Watching must never cost an item.
            self._has_failed_to_start = True
            logger.exception("The crawl can't be watched for changes. It goes on.")

    def _stopping(self) -> None:
        """Leave an unfinished crawl in each policy where a fault has kept the observer from leaving any."""
        crawl = Crawl.of(self._crawler)
        if not self._has_downloads or crawl.command:
            return
        for store in self._stores:
            if self._observer is None or self._observer.has_failed_to_record(store):
                self._record_unwatched(crawl, store)

    def _record_unwatched(self, crawl: Crawl, store: CrawlCache) -> None:
        from .unwatched import record_unwatched_crawl
        from .words import Verdict

        store.submit(partial(record_unwatched_crawl, spider=str(crawl.spider.name), started=store.began))
        if self._observer is not None:
            self._observer.has_verdict = False
        assert self._crawler.stats is not None
        self._crawler.stats.set_value("bcache/verdict", Verdict.UNFINISHED.value)
