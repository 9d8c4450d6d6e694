"""How large a policy is, and why its pages stay whole."""

import shlex
from collections import Counter
from dataclasses import dataclass

from ..store.models import Entry, Shape, Use
from ..store.store import Store
from ..tracking.trace import Trace, WholeReason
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
    cause: str
    file: str | None
    line: int | None
    pages: int
    cure: str


@dataclass(frozen=True)
class Stats:
    policy: str
    pages: int
    whole: int
    trimmed: int
    original_bytes: int  # of the bodies as they were downloaded
    data_bytes: int
    database_bytes: int | None  # None on a database server
    saved_bytes: int  # by trimming, compression and storing equal bodies once
    reasons: list[Reason]  # most pages first; a page with two raw reads counts for both


def stats(store: Store, called: str | None = None) -> Stats:
    """`called` is how the commands in cures name the policy."""
    pages = trimmed = original = 0
    counts: Counter[WholeReason] = Counter()
    for entry, uses in store.all_pages():
        pages, original = pages + 1, original + entry.size
        if entry.layout is None:
            counts.update(why_whole(entry, uses))
        else:
            trimmed += 1
    name, data = store.location.name, store.total()
    argument = shlex.quote(called or name)
    reasons = [
        Reason(why.cause, why.file or None, why.line or None, count, cures.cure_for(why.cause, argument))
        for why, count in counts.most_common()
    ]
    with store.failures():
        database = store.database.size()
    return Stats(name, pages, pages - trimmed, trimmed, original, data, database, original - data, reasons)


def why_whole(entry: Entry, uses: list[Use]) -> list[WholeReason]:
    if entry.head.never_trim:
        return [WholeReason(entry.head.never_trim)]
    raw = dict.fromkeys(filter(None, map(raw_read, uses)))
    return list(raw) or [WholeReason(cures.CHECK_FAILED if entry.check_failed else _BY_SHAPE[entry.shape])]


def raw_read(use: Use) -> WholeReason | None:
    """Why this use read the whole page, if it did."""
    return Trace.decode(use.trace).whole if use.trace else None
