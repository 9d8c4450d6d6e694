"""How large a policy is, and why its pages stay whole."""

import shlex
from collections import Counter
from dataclasses import dataclass

from ..store import disk, history, index, traces
from ..store.database import BATCH, batched
from ..store.entry import stored_description
from ..store.models import Shape, Stored
from ..store.store import Store
from ..tracking import causes
from ..tracking.trace import WholeReason
from . import cures

# Why a page is whole if nothing about the page itself keeps it so.
_BY_SHAPE: dict[int, str] = {
    Shape.UNREAD: cures.NOT_READ,
    Shape.ROOTED: cures.NOT_COMPACTED,
    Shape.LOOSE: cures.LEFT_LOOSE,
    Shape.FAT: cures.LEFT_FAT,
    Shape.THIN: cures.NOT_SMALLER,
}


@dataclass(frozen=True)
class Reason:
    """Why some pages stay whole, and what to do about it."""

    cause: str
    file: str | None
    line: int | None
    pages: int
    cure: str


@dataclass(frozen=True)
class Stats:
    """A policy's counts and sizes."""

    policy: str
    pages: int
    whole: int
    trimmed: int
    original_bytes: int  # of the bodies as they were downloaded
    data_bytes: int  # the disk that data/ takes
    database_bytes: int | None  # None on a database server
    counted_bytes: int  # what counts against the budget
    saved_bytes: int  # the original bytes less the counted ones
    reasons: list[Reason]  # most pages first; a page with two raw reads counts for both


@dataclass(frozen=True)
class Overview:
    """A policy in one row. The last four fields are of the last crawl that asked the server about pages."""

    policy: str
    pages: int
    disk_bytes: int
    last_crawl: float | None  # when it started, in seconds since 1970
    items: int | None
    broken: int  # selectors, fields and callbacks
    verdict: str | None  # as `health` gives it; of several spiders, the worst


def overview(store: Store) -> Overview:
    """Sum a policy up, without looking at each page."""
    pages = index.count_shaped(store, list(Shape))
    disk_bytes = disk.measure(store).total
    last = history.last_crawl(store)
    if last is None:
        return Overview(store.location.name, pages, disk_bytes, last_crawl=None, items=None, broken=0, verdict=None)
    return Overview(store.location.name, pages, disk_bytes, last.started, last.items, last.broken, last.verdict)


def stats(store: Store, called: str | None = None) -> Stats:
    """Count and measure a policy's pages. `called` is how the commands in cures name the policy."""
    pages = 0
    whole = 0
    original_bytes = 0
    pages_by_reason: Counter[WholeReason] = Counter()
    for rows in batched(store.entry_rows(), BATCH):
        whole_rows = [row for row in rows if row.layout is None]
        pages += len(rows)
        whole += len(whole_rows)
        original_bytes += sum(row.size for row in rows)
        spared = history.spared(store, [row.key for row in whole_rows])
        for page in index.with_traces(store, whole_rows):
            pages_by_reason.update(_why_whole(store, page, is_spared=page.row.key in spared))

    argument = shlex.quote(called or store.location.name)
    reasons = [
        Reason(why.cause, why.file or None, why.line or None, count, cures.cure_for(why.cause, argument))
        for why, count in pages_by_reason.most_common()
    ]
    on_disk = disk.measure(store)
    counted_bytes = store.total() + disk.kept_for_good(store)
    return Stats(
        policy=store.location.name,
        pages=pages,
        whole=whole,
        trimmed=pages - whole,
        original_bytes=original_bytes,
        data_bytes=on_disk.data,
        database_bytes=on_disk.database,
        counted_bytes=counted_bytes,
        saved_bytes=original_bytes - counted_bytes,
        reasons=reasons,
    )


def _why_whole(store: Store, page: Stored, is_spared: bool) -> list[WholeReason]:
    """Return the reasons that would have to be mended first. Each line that reads the whole page is one."""
    description = stored_description(page.row)
    if description and description.notes.never_trim:
        return [WholeReason(description.notes.never_trim)]

    terms = store.terms_of(page.traces)
    raw_reads = [reason for trace in page.traces if (reason := traces.whole_reason(trace, terms))]
    if raw_reads:
        return list(dict.fromkeys(raw_reads))
    if is_spared:
        return [WholeReason(cures.SPARED)]
    if page.row.obstacle:
        return [WholeReason(causes.cause_of(page.row.obstacle))]
    return [WholeReason(_BY_SHAPE[page.row.shape])]
