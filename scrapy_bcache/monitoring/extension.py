"""The monitor's door. Every crawl imports this module, so it loads the rest only when there is something to watch."""

from typing import TYPE_CHECKING

from scrapy.crawler import Crawler

from .. import signals
from ..runtime.context import Crawl
from ..runtime.writer import CrawlCache
from .memos import hits_are_quiet_memo

if TYPE_CHECKING:
    from .observer import Observer


class Monitor:
    """A Scrapy extension that starts the `Observer` at a crawl's first download, or sooner if its hits matter.

    A plain replay has neither, and so runs nothing of the monitor for its requests.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._observer: Observer | None = None
        crawler.signals.connect(self._policy_opened, signals.policy_opened)
        crawler.signals.connect(self._start_observing, signals.downloads_began)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Monitor":
        return cls(crawler)

    async def _policy_opened(self, store: CrawlCache) -> None:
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

    def _start_observing(self) -> None:
        if self._observer is None:
            from .observer import Observer

            self._observer = Observer(Crawl.of(self._crawler))
