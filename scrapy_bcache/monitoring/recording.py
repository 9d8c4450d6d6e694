"""Write what a crawl finds to its policy's history. All of this runs on the crawl's writer thread."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..cache import Cache
from ..store.database import BATCH, batched
from ..store.history import crawls, deliveries, sightings
from ..store.history.crawls import FINISHED, ITEM, PAGE, CrawlRecord
from ..store.history.deliveries import ItemRecord
from ..store.history.sightings import GONE, NEW, UNCHANGED, Sighting
from ..store.store import Store
from ..store.writing import WriteTransaction
from . import items
from .delivering import Deliveries, Delivery
from .items import ItemSeen
from .judging import Judge
from .survey import Gap, Survey

MAX_FAILURES_KEPT = 100
SHRUNK = 0.2
SHARED_QUEUE = "queue of "

# Why a crawl can call no item gone, by the count that says so.
DOUBTS = {
    "failed": "some pages couldn't be checked",
    "errors": "a callback or a request failed",
    "replayed": "some pages came from the cache",
    "broken": "a selector is broken",
    "partial": "it had only a part of the queue",
    "shrunk": "it reached far fewer pages than the crawl before",
}


@dataclass(frozen=True)
class WhoCrawls:
    """Who is crawling."""

    spider: str
    arguments: bytes = b""  # a hash of the spider's arguments
    job: str = ""  # equal for the runs of one JOBDIR, and for the workers on one shared queue
    is_partial: bool = False  # it can't have seen every page, unless it continues the record of its job

    @property
    def spider_id(self) -> bytes:
        return hashlib.blake2b(self.spider.encode(), digest_size=4).digest()


@dataclass(frozen=True)
class PageSeen:
    """A page that the server was asked about."""

    name: bytes
    url: str
    key: bytes
    digests: bytes
    status: str
    details: list[dict[str, Any]]
    is_incidental: bool  # it was fetched by `scrapy fetch` or the like, or only because its copy was trimmed


@dataclass
class Ending:
    """The end of a crawl, or of one round of a spider that waits for more work."""

    reason: str
    is_kept: bool  # the crawl belongs in the history
    survey: Survey
    has_callback: Callable[[str], bool]
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[list[str]] = field(default_factory=list)


class Recorder:
    """Turns one crawl's findings into rows."""

    def __init__(self, who: WhoCrawls, started: float) -> None:
        self.who = who
        self.deliveries = Deliveries(who.spider_id)
        self.judge = Judge(who.spider, who.spider_id)
        self.since = 1  # changes from this number on have been reported by no finished crawl
        self._crawl: CrawlRecord | None = None
        self._started: float | None = started

    def load(self, store: Store) -> None:
        """Read what the crawl must know before its first page."""
        self.since = crawls.next_numbers(crawls.all_crawls(store))[1]
        self.judge.load(store)

    def write(self, store: Store, jobs: Sequence[object]) -> None:
        """Write a batch of findings in one transaction."""
        of_kind: dict[type, list[Any]] = defaultdict(list)
        for job in jobs:
            of_kind[type(job)].append(job)
        with store.writing() as write:
            crawl = self._crawl
            if of_kind[ItemSeen] or not all(page.is_incidental for page in of_kind[PageSeen]):
                crawl = crawl or self._begin(write, store.now())
            if of_kind[PageSeen]:
                self._write_pages(write, of_kind[PageSeen], crawl)
            if of_kind[ItemSeen] and crawl:
                self._write_items(write, of_kind[ItemSeen], crawl.number)
            if of_kind[Delivery]:
                self.deliveries.file(write, of_kind[Delivery])
            self.judge.write_gaps(write, of_kind[Gap])
        self._crawl = crawl

    def _begin(self, write: WriteTransaction, now: float) -> CrawlRecord:
        earlier, job = crawls.locked_crawls(write), self.who.job
        crawl = next((crawl for crawl in reversed(earlier) if job and crawl.job == job), None)
        if crawl is None or crawl.reason == FINISHED:
            crawl = CrawlRecord(*crawls.next_numbers(earlier), self.who.spider, self._started or now, job)
            crawl.counts["partial"] = int(self.who.is_partial)
        elif crawl.reason is None:  # Another run of this job is at work, or was killed.
            crawl.counts["partial"] = 1
        crawl.reason = None
        crawls.put_crawl(write, crawl)
        return crawl

    def _write_pages(self, write: WriteTransaction, pages: list[PageSeen], crawl: CrawlRecord | None) -> None:
        # What is found outside a crawl is filed under the number of the next one.
        number, since = (crawl.number, crawl.since) if crawl else crawls.next_numbers(crawls.locked_crawls(write))
        known = sightings.locked_sightings(write, [page.name for page in pages])
        stored, lists = dict(known), defaultdict(list)
        for page in pages:
            old = known.get(page.name)
            status, listed_in = (old.status, old.crawl) if old else (UNCHANGED, 0)
            is_still_new = status == NEW and page.status != GONE and (listed_in >= since or not listed_in)
            found = (UNCHANGED if listed_in else NEW) if is_still_new else page.status
            if page.is_incidental and (found == NEW or (found == GONE and old is None)):
                status, listed_in = found, 0  # It is news only to a crawl that comes across it.
            elif found != UNCHANGED:
                status, listed_in = found, number
                lists[found].append([page.url, page.details if found == page.status else []])
            known[page.name] = Sighting(page.key, page.digests, status, listed_in)
        sightings.put_sightings(write, {name: seen for name, seen in known.items() if seen != stored.get(name)})
        _add_to_lists(write, number, PAGE, lists)

    def _write_items(self, write: WriteTransaction, seen: list[ItemSeen], number: int) -> None:
        spider, lists = self.who.spider_id, defaultdict(list)
        records = deliveries.locked_items(write, spider, {item.key for item in seen})
        for item in seen:
            records[item.key], status, change = items.next_record(records.get(item.key), item, number)
            if status:
                lists[status].append(change)
        deliveries.put_items(write, spider, self.who.arguments, records)
        _add_to_lists(write, number, ITEM, lists)

    def end(self, cache: Cache, ending: Ending) -> None:
        """Judge the selectors, complete the crawl's record, and list the items that have gone."""
        store, counts = cache.store, ending.counts
        is_whole = ending.reason == FINISHED and not counts["failed"] and not self.who.job.startswith(SHARED_QUEUE)
        self.judge.judge(store, ending.survey, is_whole, ending.has_callback)
        if ending.is_kept:
            with store.writing() as write:
                crawl = self._complete(write, ending, store.now())
            if crawl.reason == FINISHED and counts["keyed"]:
                self._look_for_gone_items(cache, crawl)
            self.since = crawls.next_numbers(crawls.all_crawls(store))[1]
        self._crawl = self._started = None

    def _complete(self, write: WriteTransaction, ending: Ending, now: float) -> CrawlRecord:
        mine = self._crawl or self._begin(write, now)
        theirs = [crawl for crawl in crawls.locked_crawls(write) if crawl.spider == mine.spider]
        crawl = next((crawl for crawl in theirs if crawl.number == mine.number), mine)
        crawl.counts = {"checked": 0, **(Counter(crawl.counts) + ending.counts), "broken": len(self.judge.broken())}
        # A notice in the place of the first page loses all the others. If the next crawl agrees, they have gone.
        full = [other for other in theirs if other.reason == FINISHED and other.note in ("", DOUBTS["shrunk"])]
        usual = full[-1].counts.get("checked", 0) if full else 0
        crawl.counts["shrunk"] = int(crawl.counts.get("checked", 0) < SHRUNK * usual)
        crawl.failures = (crawl.failures + ending.failures)[:MAX_FAILURES_KEPT]
        crawl.ended, crawl.reason = now, FINISHED if crawl.reason == FINISHED else ending.reason
        doubts = [doubt for name, doubt in DOUBTS.items() if crawl.counts.get(name)]
        crawl.note = "it didn't finish" if crawl.reason != FINISHED else doubts[0] if doubts else ""
        crawls.put_crawl(write, crawl)
        return crawl

    def _look_for_gone_items(self, cache: Cache, crawl: CrawlRecord) -> None:
        store, spider = cache.store, self.who.spider_id
        missed = () if crawl.note else deliveries.items_missed_by(store, spider, crawl.number)
        for batch in batched(missed, BATCH):
            mine = {key: record for key, arguments, record in batch if arguments == self.who.arguments}
            gone = {key: record for key, record in mine.items() if not _was_skipped(cache, record, crawl)}
            with store.writing() as write:
                deliveries.delete_items(write, spider, gone)
                self.deliveries.withdraw(write, list(gone))
                _add_to_lists(write, crawl.number, ITEM, {GONE: list(map(items.as_gone, gone.values()))})
                if len(mine) < len(batch):
                    crawl.note = "the items that it didn't find were scraped with other spider arguments"
                    crawls.put_crawl(write, crawl)


def _was_skipped(cache: Cache, item: ItemRecord, crawl: CrawlRecord) -> bool:
    """Return whether an item's page was checked and is as it was, as when a spider passes over unchanged pages."""
    page = sightings.sighting_of(cache.store, bytes.fromhex(item.page))
    entry = cache.look_up(page.key) if page and page.crawl <= item.crawl else None
    return entry is not None and entry.fetched >= crawl.started


def _add_to_lists(write: WriteTransaction, number: int, subject: str, lists: dict[str, list[list[Any]]]) -> None:
    for status, changes in lists.items():
        if changes:
            where = {"policy": write.policy, "crawl": number, "subject": subject, "status": status}
            crawls.add_changes(write.connection, where, changes)
