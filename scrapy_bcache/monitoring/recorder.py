"""Write what a crawl finds to its policy's history."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.database import BATCH, batched
from ..store.writing import WriteTransaction
from . import health
from .health import BROKEN, Record
from .output import digest_of, text_of
from .status import Comparison
from .storage import checks, crawls, deliveries, last_seen
from .storage.crawls import FINISHED, ITEM, PAGE, UNUSED, CrawlRecord
from .storage.deliveries import Delivery, ItemRecord
from .storage.last_seen import CHANGED, EVERY_SPIDER, GONE, NEW, UNCHANGED, LastSeen
from .survey import MAX_CHECKS, FailingPage, Survey

MAX_FAILURES_KEPT = MAX_VERSIONS = 100
# A page that has failed may yet answer a later request. Past this many, failures are only counted.
MAX_OPEN_FAILURES = 10_000
MAX_UNUSED_DETAILS = 10
SHRUNK = 0.2
SHARED_QUEUE = "queue of "

# Why a crawl can call no item gone, by the count that says so.
DOUBTS = {
    "failed": "some pages couldn't be checked",
    "errors": "a callback or a request failed",
    "replayed": "some pages came from the cache",
    "partial": "it had only a part of the queue",
    "shrunk": "it reached far fewer pages than the crawl before",
    "broken": "something is broken; see `scrapy bcache health`",
}


class CrawlOwner(NamedTuple):
    """What tells one spider's crawls from those of others in the history."""

    spider: str
    arguments: bytes  # a hash of the spider's arguments
    job: str  # equal for the runs of one JOBDIR, and for the workers on one shared queue
    is_partial: bool  # it can't have seen every page, unless it continues the record of its job


class PageSeen(NamedTuple):
    """A page that the server was asked about."""

    name: bytes
    url: str
    key: bytes
    digests: bytes
    status: str
    details: list[dict[str, Any]]  # if it is unchanged, these are in unused parts
    is_incidental: bool  # it was fetched by `scrapy fetch` or the like, or only because its copy was trimmed


class ItemSeen(NamedTuple):
    """An item with a key, which a crawl has just scraped."""

    key: bytes
    key_fields: dict[str, Any]
    fields: dict[str, Any]  # as JSON holds them
    url: str
    page: bytes  # the name of its page


@dataclass
class Round:
    """What is counted during one crawl or, of a spider that waits for more work, until it has none."""

    survey: Survey
    counts: Counter[str] = field(default_factory=Counter)
    failures: dict[bytes, list[str]] = field(default_factory=dict)  # the URL and the cause, by page
    changed_parents: set[str] = field(default_factory=set)  # the ids of the changed pages that have links
    is_kept: bool = False  # it belongs in the history
    reason: str = ""
    has_callback: Callable[[str], bool] = bool

    def fail(self, page: bytes, url: str, cause: str) -> None:
        """Note that a page couldn't be checked."""
        self.counts["failed"] += page not in self.failures
        if len(self.failures) < MAX_OPEN_FAILURES:
            self.failures[page] = [url, cause]

    def succeed(self, page: bytes) -> None:
        """Note that a page has been checked, although an earlier request for it may have failed."""
        self.counts["failed"] -= bool(self.failures.pop(page, None))

    def first_failures(self) -> list[list[str]]:
        return sorted(self.failures.values())[:MAX_FAILURES_KEPT]


class Recorder:
    """Turns one spider's findings in one policy into rows.

    The crawl's thread counts in the `round`, and hands findings to `submit`. `write` and `end` run on the writer's.
    """

    def __init__(self, who: CrawlOwner, started: float, store: CrawlCache) -> None:
        self.who, self.store, self._id = who, store, crawls.spider_id(who.spider)
        self.deliveries = deliveries.Deliveries(self._id)
        self.submit = partial(store.submit_early, self.write)
        self.records: dict[bytes, Record] = {}
        self.round = self.new_round()
        self._since = 1  # changes from this number on have been reported by no finished crawl of the spider
        self._others: set[int] = set()  # the numbers of other spiders' crawls
        self._mended: set[bytes] = set()  # the checks that have passed on a page where they didn't
        self._crawl: CrawlRecord | None = None
        self._started: float | None = started

    def new_round(self) -> Round:
        return Round(Survey(self.who.spider, self.records.values()))

    def load(self, cache: Cache) -> None:
        """Read what the policy remembers of earlier crawls."""
        earlier = crawls.all_crawls(cache.store)
        self._since = crawls.next_numbers(earlier, self.who.spider)[1]
        self._others = {crawl.number for crawl in earlier if crawl.spider not in (self.who.spider, "")}
        self.records = {id_: Record.decode(data) for id_, data in checks.records(cache.store, self._id).items()}
        self.round.survey.know(self.records.values())

    def first_known(self, cache: Cache, names: Sequence[bytes]) -> bytes:
        """Return the first of a page's possible names under which anything is remembered, or else the first."""
        known = (n for n in names if last_seen.by_spider(cache.store, n) or self.delivered(cache, n, 0))
        return next(known, names[0])

    def delivered(self, cache: Cache, key: bytes, run: int) -> set[bytes] | None:
        return self.deliveries.earlier(cache.store, key, run)

    def confirm_deliveries(self, cache: Cache) -> None:
        self.deliveries.confirm(cache.store)

    def status_of(self, found: Comparison) -> str:
        """Return a page's status. One that no finished crawl has reported yet still stands."""
        seen = found.seen
        stands = seen and (found.status == UNCHANGED or (seen.status == NEW and found.status != GONE))
        return seen.status if seen and stands and self._is_unreported(seen) else found.status

    def _is_unreported(self, seen: LastSeen) -> bool:
        is_own = seen.spider != EVERY_SPIDER or seen.crawl not in self._others
        return (seen.crawl >= self._since and is_own) or (seen.status == NEW and not seen.crawl)

    # Writing

    def write(self, cache: Cache, jobs: Sequence[object]) -> None:
        """Write a batch of findings in one transaction."""
        of_kind: dict[type, list[Any]] = defaultdict(list)
        for job in jobs:
            of_kind[type(job)].append(job)
        failing_pages: dict[bytes, dict[bytes, Any]] = defaultdict(dict)
        for check, key, data in of_kind[FailingPage]:
            failing_pages[check][key] = data
        with cache.store.writing() as write:
            crawl = self._crawl
            if of_kind[ItemSeen] or not all(page.is_incidental for page in of_kind[PageSeen]):
                crawl = crawl or self._begin(write, cache.now())
            if of_kind[PageSeen]:
                # What is found outside a crawl is filed under the number of the next one.
                number = crawl.number if crawl else crawls.next_numbers(crawls.all_crawls(write), self.who.spider)[0]
                self._write_pages(write, of_kind[PageSeen], number)
            if of_kind[ItemSeen] and crawl:
                self._write_items(write, of_kind[ItemSeen], crawl.number)
            if of_kind[Delivery]:
                self.deliveries.file(write, of_kind[Delivery])
            self._mended.update(
                [check for check, pages in failing_pages.items() if checks.update_failing_pages(write, check, pages)]
            )
        self._crawl = crawl

    def _begin(self, write: WriteTransaction, now: float) -> CrawlRecord:
        earlier, (spider, _, job, is_partial) = crawls.all_crawls(write), self.who
        crawl = next((crawl for crawl in reversed(earlier) if job and crawl.job == job), None)
        if crawl is None or crawl.reason == FINISHED:
            crawl = CrawlRecord(*crawls.next_numbers(earlier, spider), spider, self._started or now, job)
            crawl.counts["partial"] = int(is_partial)
        elif crawl.reason is None:  # Another run of this job is at work, or was killed.
            crawl.counts["partial"] = 1
        crawl.reason, self._since = None, crawl.since
        crawls.put_crawl(write, crawl)
        return crawl

    def _write_pages(self, write: WriteTransaction, pages: list[PageSeen], number: int) -> None:
        known = last_seen.locked(write, self._id, [page.name for page in pages])
        stored, lists = dict(known), defaultdict(list)
        for page in pages:
            old = known.get(page.name)
            status, listed_in = (old.status, old.crawl) if old else (UNCHANGED, 0)
            is_unreported = old is not None and self._is_unreported(old)
            if old and not is_unreported and listed_in >= self._since:  # it was another spider's news
                status, listed_in = GONE if status == GONE else UNCHANGED, 0
            is_still_new = status == NEW and page.status != GONE and is_unreported
            found = (UNCHANGED if listed_in else NEW) if is_still_new else page.status
            if page.is_incidental and (found == NEW or (found == GONE and old is None)):
                status, listed_in = found, 0  # It is news only to a crawl that comes across it.
            elif found != UNCHANGED:
                status, listed_in = found, number
                lists[found].append([page.url, page.details if found == page.status else []])
            elif page.details and page.status == UNCHANGED:
                lists[UNUSED].append([page.url, page.details[:MAX_UNUSED_DETAILS]])
            known[page.name] = LastSeen(page.key, page.digests, status, listed_in, self._id)
        last_seen.put(write, {name: seen for name, seen in known.items() if seen != stored.get(name)})
        self._add_to_lists(write, number, PAGE, lists)

    def _write_items(self, write: WriteTransaction, seen: list[ItemSeen], number: int) -> None:
        records, lists = deliveries.locked_items(write, self._id, {item.key for item in seen}), defaultdict(list)
        for item in seen:
            old, version = records.get(item.key), digest_of(text_of(item.fields), item.key).hex()
            new = ItemRecord(item.url, item.page.hex(), item.key_fields, item.fields, [version], [], number)
            if old and old.crawl == number:
                new.versions = list(dict.fromkeys([*old.versions, version]))[:MAX_VERSIONS]
                new.earlier_versions, new.is_listed = old.earlier_versions, old.is_listed
            elif old:
                new.earlier_versions = old.versions
            is_known = new.is_listed or version in new.earlier_versions
            if differing := not is_known and _differing(old.fields if old else {}, item.fields):
                new.is_listed = True
                lists[CHANGED if old else NEW].append([item.url, item.key_fields, differing])
            elif old:
                new.fields = old.fields
            records[item.key] = new
        deliveries.put_items(write, self._id, self.who.arguments, records)
        self._add_to_lists(write, number, ITEM, lists)

    def _add_to_lists(self, write: WriteTransaction, number: int, kind: str, lists: Mapping[str, list[Any]]) -> None:
        where = {"policy": write.policy, "crawl": number, "subject": crawls.subject_of(self.who.spider, kind)}
        for status in filter(lists.get, lists):
            crawls.add_changes(write.connection, {**where, "status": status}, lists[status])

    # The end of a round

    def verdicts(self, ended: Round, old: Mapping[bytes, Record]) -> dict[bytes, Record]:
        """Return the records of the spider's checks as they are after a round. This writes nothing."""
        is_whole, now = self._is_whole(ended), time.time()

        def is_passed_over(callback: str) -> bool:
            return (is_whole and callback in ended.survey.callbacks) or not ended.has_callback(callback)

        new = ended.survey.verdicts(old, now, self._mended, is_passed_over)
        counts = Counter(self._crawl.counts if self._crawl else {}) + ended.counts  # with earlier runs of its JOBDIR
        total = Record(self.who.spider, "", (f"{health.TOTAL} {self.who.arguments.hex()}",))
        total = old.get(total.id, total)
        is_full = not any(counts[name] for name in ("failed", "errors", "replayed", "partial", "skipped"))
        is_comparable = counts["rechecked"] if total.totals else counts["items"]
        if is_whole and ((is_full and is_comparable) or total.state == BROKEN):
            judged = health.judge_total(total, counts["items"], bool(counts["differing"]), now)
            new[total.id] = judged if is_full or judged.state != BROKEN else total
        return new

    def _is_whole(self, ended: Round) -> bool:
        return ended.reason == FINISHED and not ended.counts["failed"] and not self.who.job.startswith(SHARED_QUEUE)

    def end(self, cache: Cache, ended: Round) -> None:
        """Judge the checks, complete the crawl's record, and list the items that have gone."""
        if ended.is_kept or ended.survey.callbacks or ended.survey.watched:
            with cache.store.writing() as write:
                self._judge(write, ended)
                crawl = self._complete(write, ended, cache.now()) if ended.is_kept else None
            if crawl and crawl.reason == FINISHED and ended.counts["keyed"] and not crawl.note:
                self._look_for_gone_items(cache, crawl)
            self.load(cache)
        self._crawl, self._started, self._mended = None, None, set()

    def _judge(self, write: WriteTransaction, ended: Round) -> None:
        old = {id_: Record.decode(data) for id_, data in checks.records(write, self._id).items()}
        new = self.records = self.verdicts(ended, old)
        by_age = sorted(new, key=lambda id_: (new[id_].state == BROKEN, new[id_].until), reverse=True)
        dropped = dict.fromkeys(by_age[2 * MAX_CHECKS :])
        checks.put_records(
            write, self._id, {id_: vars(one) for id_, one in new.items() if one != old.get(id_)} | dropped
        )
        cleared = [id_ for id_, record in new.items() if ended.survey.has_cleared(record, self._is_whole(ended))]
        checks.forget_failing_pages(write, [*cleared, *dropped])

    def _complete(self, write: WriteTransaction, ended: Round, now: float) -> CrawlRecord:
        mine = self._crawl or self._begin(write, now)
        theirs = [crawl for crawl in crawls.all_crawls(write) if crawl.spider == mine.spider]
        crawl = next((crawl for crawl in theirs if crawl.number == mine.number), mine)
        kinds = [record.kind for record in health.first_causes(self.records.values())]
        broken = {"broken": len(kinds), "broken_outputs": len(kinds) - kinds.count(health.SELECTOR)}
        crawl.counts = {"checked": 0, "items": 0, **(Counter(crawl.counts) + ended.counts), **broken}
        # A notice in the place of the first page loses all the others. If the next crawl agrees, they have gone.
        full = [other for other in theirs if other.reason == FINISHED and other.note in ("", DOUBTS["shrunk"])]
        crawl.counts["shrunk"] = int(
            crawl.counts["checked"] < SHRUNK * (full[-1].counts.get("checked", 0) if full else 0)
        )
        crawl.failures = (crawl.failures + ended.first_failures())[:MAX_FAILURES_KEPT]
        crawl.ended, crawl.reason = now, FINISHED if crawl.reason == FINISHED else ended.reason
        doubts = [doubt for name, doubt in DOUBTS.items() if crawl.counts.get(name)]
        crawl.note = "it didn't finish" if crawl.reason != FINISHED else doubts[0] if doubts else ""
        crawls.put_crawl(write, crawl)
        return crawl

    def _look_for_gone_items(self, cache: Cache, crawl: CrawlRecord) -> None:
        for batch in batched(deliveries.items_missed_by(cache.store, self._id, crawl.number), BATCH):
            mine = {key: record for key, arguments, record in batch if arguments == self.who.arguments}
            gone = {key: record for key, record in mine.items() if not self._was_skipped(cache, record, crawl)}
            changes = [[record.url, record.key, _differing(record.fields, {})] for record in gone.values()]
            with cache.store.writing() as write:
                deliveries.delete_items(write, self._id, gone)
                self.deliveries.withdraw(write, list(gone))
                self._add_to_lists(write, crawl.number, ITEM, {GONE: changes})
                if len(mine) < len(batch):
                    crawl.note = "the items that it didn't find were scraped with other spider arguments"
                    crawls.put_crawl(write, crawl)

    def _was_skipped(self, cache: Cache, item: ItemRecord, crawl: CrawlRecord) -> bool:
        """Return whether an item's page was checked and is as it was, as when a spider passes over unchanged pages."""
        page = last_seen.by_spider(cache.store, bytes.fromhex(item.page)).get(self._id)
        entry = cache.look_up(page.key) if page and page.crawl <= item.crawl else None
        return entry is not None and entry.fetched >= crawl.started


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[list[Any]]:
    both = ((name, old.get(name), new.get(name)) for name in {**old, **new})
    return [[name, before, after] for name, before, after in both if text_of(before) != text_of(after)]
