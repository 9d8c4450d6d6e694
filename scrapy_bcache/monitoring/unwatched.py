"""Put a crawl into the history although the monitor has failed before it could. Or the last verdict would stand.

This needs nothing of the `Observer` or its `Recorder`, since either may be what has failed.
"""

from ..store.cache import Cache
from .storage import change_lists, crawls
from .storage.crawls import KEPT_CRAWLS, CrawlRecord

REASON = "the monitor failed, as the crawl's log explains"


def record_unwatched_crawl(cache: Cache, spider: str, started: float) -> None:
    """Add the record of an unfinished crawl, of which nothing else is known."""
    with cache.store.writing() as write:
        earlier = crawls.all_crawls(write)
        own = [crawl for crawl in earlier if crawl.spider == spider]
        crawl = CrawlRecord(
            number=crawls.next_number(earlier),
            since=crawls.first_unreported(earlier, spider),
            spider=spider,
            started=started,
            accepted_failure_rate=own[-1].accepted_failure_rate if own else 0,
            ended=cache.now(),
            reason=REASON,
        )
        crawls.put(write, crawl)
        change_lists.drop_crawls(write, [*own, crawl][:-KEPT_CRAWLS])
