"""How large a policy is, and why its pages stay whole."""

import shlex
from collections import Counter
from dataclasses import dataclass

from ..entry import stored_head
from ..store import disk, history, index, traces
from ..store.database import BATCH, batched
from ..store.models import Shape, Stored
from ..store.store import Store
from ..tracking import causes
from ..tracking.trace import WholeReason
from . import cures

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


def stats(store: Store, called: str | None = None) -> Stats:
    """Count and measure a policy's pages. `called` is how the commands in cures name the policy."""
    pages = trimmed = original = 0
    counts: Counter[WholeReason] = Counter()
    for batch in batched(store.entry_rows(), BATCH):
        whole = [row for row in batch if row.layout is None]
        pages, trimmed = pages + len(batch), trimmed + len(batch) - len(whole)
        original += sum(row.size for row in batch)
        spared = history.spared(store, [row.key for row in whole])
        for page in index.with_traces(store, whole):
            counts.update(_why_whole(store, page, page.row.key in spared))
    name, counted = store.location.name, store.total() + disk.kept_for_good(store)
    argument = shlex.quote(called or name)
    reasons = [
        Reason(why.cause, why.file or None, why.line or None, count, cures.cure_for(why.cause, argument))
        for why, count in counts.most_common()
    ]
    sizes = original, *disk.measure(store), counted, original - counted
    return Stats(name, pages, pages - trimmed, trimmed, *sizes, reasons)


def _why_whole(store: Store, page: Stored, is_spared: bool) -> list[WholeReason]:
    head = stored_head(page.row)
    if head and head.never_trim:
        return [WholeReason(head.never_trim)]
    with store.failures():
        terms = index.terms_of(store, page.traces)
    raw = dict.fromkeys(filter(None, (traces.whole_reason(row, terms) for row in page.traces)))
    otherwise = cures.SPARED if is_spared else causes.cause_of(page.row.obstacle) or _BY_SHAPE[page.row.shape]
    return list(raw) or [WholeReason(otherwise)]
