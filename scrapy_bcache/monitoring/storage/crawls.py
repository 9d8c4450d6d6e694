"""The record of each of the last crawls."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from ...store.store import Store
from ...store.writing import WriteTransaction
from . import tables

KEPT_CRAWLS = 20  # of each spider
FINISHED = "finished"  # Scrapy's reason for closing a spider that has run out of requests
UNNAMED_SPIDER = ""  # storage format 1 didn't say whose a crawl was

_CAUSE_OF_AN_OUTAGE = re.compile(r"status (5\d\d|408)|\w+: ")


class FailedPage(NamedTuple):
    """A page that couldn't be checked."""

    url: str
    cause: str


@dataclass
class Counts:
    """What a crawl has counted. Those after the first group are numbers of pages."""

    items: int = 0  # that came out of the spider, before BCACHE_ONLY_CHANGED or a pipeline dropped any
    # Only whether it is 0 matters. It sums the exceptions of callbacks, the failures of requests that went round the
    # cache, those of the storage, `faults`, and the kinds of error status that Scrapy has kept from the spider.
    errors: int = 0
    faults: int = 0  # the pages and items on which the monitor itself has raised
    forbidden: int = 0  # the requests that robots.txt has kept from being made

    replayed: int = 0  # served without the server being asked
    checked: int = 0  # the server has said how they are now
    rechecked: int = 0  # those of them that the spider had seen before
    differing: int = 0  # changed or gone
    not_found: int = 0  # they gave a 404 or a 410
    skipped: int = 0  # they seem to have been passed over; see `PageComparison.was_skipped`

    parsed: int = 0  # those of the checked ones that were given to a callback, as a redirect is not
    barren: int = 0  # those of them that gave next to nothing, and look like block pages
    barren_listings: int = 0  # those of them through which other pages used to be reached

    failed: int = 0  # they couldn't be checked; the rest of the counts are of those
    refused: int = 0
    unanswered: int = 0
    failed_known: int = 0  # the cache has a good copy, so they aren't links that have always been dead
    failed_listings: int = 0  # other pages are reached through them
    stale: int = 0  # the spider got the stored copy instead

    def __add__(self, other: "Counts") -> "Counts":
        sums = {name: count + getattr(other, name) for name, count in vars(self).items()}
        return Counts(**sums)


@dataclass
class CrawlRecord:
    """One crawl. The runs of one JOBDIR, and the workers on one shared queue, add to the same record."""

    number: int
    # Its changes are those that its spider has listed under this number and later. It is lower than `number` if
    # unfinished crawls have handed theirs on.
    since: int
    spider: str
    started: float
    job: str = ""  # equal for the runs that add to this record
    arguments: str = ""  # a hash of the spider's arguments, in hexadecimal
    is_partial: bool = False  # these runs can't have seen every page
    usual_items: int | None = None  # as known when it started
    accepted_failure_rate: float = 0  # the share of pages that the user expects to fail; each crawl hands it on

    # Known once a run has ended.
    ended: float | None = None
    reason: str | None = None  # None while it runs, or if it was killed
    counts: Counts | None = None
    failures: list[FailedPage] = field(default_factory=list)  # the first few
    noisy_paths: list[str] = field(default_factory=list)  # see `changes.noise`
    has_item_key: bool = False
    broken: int = 0  # the number of alarms
    broken_selectors: int = 0
    lowered: list[str] = field(default_factory=list)  # in words, the first few failures that were taken for an edit
    is_dismissed: bool = False  # `--accept` has said that no other crawl with its arguments is to be waited for
    note: str = ""  # why it could call no item gone

    @property
    def is_finished(self) -> bool:
        return self.reason == FINISHED

    def may_be_of(self, spider: str) -> bool:
        return self.spider in (spider, UNNAMED_SPIDER)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "CrawlRecord":
        """Undo `asdict`, or read the record of an earlier storage format."""
        failures = [FailedPage(*failure) for failure in data["failures"]]
        if "is_partial" not in data:
            data = _upgraded(data, failures)
        counts = Counts(**data["counts"]) if data["counts"] else None
        return cls(**{**data, "counts": counts, "failures": failures})


def _upgraded(data: dict[str, Any], failures: Sequence[FailedPage]) -> dict[str, Any]:
    """Return a record of storage format 2 or 3 in today's form. Those kept their flags and alarms among the counts."""
    older = data["counts"]
    counts = None
    if "checked" in older:
        counts = {count.name: older.get(count.name, 0) for count in fields(Counts)}
        outages = [failure for failure in failures if _CAUSE_OF_AN_OUTAGE.match(failure.cause)]
        counts["unanswered"] = len(outages)
        counts["refused"] = len(failures) - len(outages)
    return {
        **data,
        "counts": counts,
        "is_partial": bool(older.get("partial")),
        "has_item_key": bool(older.get("keyed")),
        "broken": older.get("broken", 0),
        "broken_selectors": older.get("broken", 0) - older.get("broken_outputs", 0),
    }


def spider_id(spider: str) -> bytes:
    """Return the short hash under which the history files what is one spider's."""
    return hashlib.blake2b(spider.encode(), digest_size=4).digest()


def all_crawls(source: Store | WriteTransaction) -> list[CrawlRecord]:
    """Return the crawls that are kept, oldest first."""
    return [CrawlRecord.from_json(data) for data in tables.data_in(source, tables.crawls)]


def next_number(earlier: Sequence[CrawlRecord]) -> int:
    """Return the number of the crawl that comes after these."""
    return earlier[-1].number + 1 if earlier else 1


def first_unreported(earlier: Sequence[CrawlRecord], spider: str) -> int:
    """Return the number from which on no finished crawl has reported a spider's changes: its next crawl's `since`."""
    own = [crawl for crawl in earlier if crawl.may_be_of(spider)]
    if not own:
        return 1
    oldest, latest = own[0], own[-1]
    if latest.is_finished:
        return latest.number + 1
    # A spider that is always stopped by CLOSESPIDER_ITEMCOUNT must not hand on its changes for ever.
    if len(own) >= KEPT_CRAWLS:
        return max(latest.since, oldest.number)
    return latest.since


def put(write: WriteTransaction, crawl: CrawlRecord) -> None:
    """Add a crawl's record, or replace it."""
    delete(write, [crawl])
    write.insert(tables.crawls, [row_of(crawl)])


def row_of(crawl: CrawlRecord) -> dict[str, Any]:
    """Return a record's columns."""
    return {"number": crawl.number, "data": tables.to_data(asdict(crawl))}


def delete(write: WriteTransaction, old: Sequence[CrawlRecord]) -> None:
    """Delete some crawls' records, but not their lists of changes."""
    tables.delete_where_in(write, tables.crawls.c.number, [crawl.number for crawl in old])
