"""The queries that saving, compaction and commands need to find entries and their traces."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from .database import BATCH, batched
from .models import EntryRow, Kind, Shape, Stored, TraceRow, url_hash
from .schema import ENTRY, TRACE, entries, memos, traces
from .store import Store

MEMO_BYTES = 50  # what a memo's row takes beside its value
ID_LIMIT = 2**64  # every row's id is below this


class Record(NamedTuple):
    """What one transaction has on one entry, which compaction gives up as a whole."""

    ts: int
    entry: int  # its id


def at_url(store: Store, url: str) -> list[EntryRow]:
    """Return the entries at exactly this URL, oldest first."""
    return list(store.entry_rows(entries.c.url_hash == url_hash(url), entries.c.url == url))


def by_id(store: Store, entry_ids: Iterable[int]) -> list[EntryRow]:
    """Return those of the entries with these ids that exist, oldest first."""
    # Ids are unique across policies, and naming the policy would make SQLite scan all of it.
    rows = store.select(sa.select(*ENTRY).order_by(entries.c.id), entries.c.id, entry_ids)
    return list(map(store.entry_row, rows))


def with_traces(store: Store, rows: Iterable[EntryRow]) -> Iterator[Stored]:
    """Fetch the traces of entries, a batch at a time."""
    select = sa.select(traces.c.entry, *TRACE).order_by(traces.c.id)
    for batch in batched(rows, BATCH):
        found: dict[int, list[TraceRow]] = {row.id: [] for row in batch}
        for entry_id, *columns in store.select(select, traces.c.entry, found):
            found[entry_id].append(TraceRow._make(columns))
        yield from (Stored.of(row, found[row.id]) for row in batch)


def oldest(store: Store, kind: Kind, since: int = 0) -> Iterator[Record]:
    """Yield the root records or those of reads from a timestamp on, oldest first.

    They are sorted here, since an index by age would have to be stored, and changed by every hit.
    """
    records = _root_records(store, since) if kind == Kind.ROOT else _trace_records(store, kind, since)
    # One number takes a third of the memory of a pair.
    for number in sorted(record.ts * ID_LIMIT + record.entry for record in records):
        ts, entry = divmod(number, ID_LIMIT)
        yield Record(ts, entry)


def _root_records(store: Store, since: int) -> Iterator[Record]:
    for shape in (Shape.ROOTED, Shape.UNREAD):
        conditions = (entries.c.shape == int(shape), entries.c.root >= since)
        for row in store.scan(entries, [entries.c.id], *conditions, columns=[entries.c.root, entries.c.id]):
            yield Record(row.root, row.id)


def _trace_records(store: Store, kind: Kind, since: int) -> Iterator[Record]:
    conditions = (traces.c.kind == int(kind), traces.c.ts >= since)
    for row in store.scan(traces, [traces.c.id], *conditions, columns=[traces.c.ts, traces.c.entry, traces.c.id]):
        yield Record(row.ts, row.entry)


def shaped(store: Store, shapes: Collection[Shape]) -> Iterator[int]:
    """Yield the ids of the entries that have one of these shapes."""
    for shape in shapes:
        rows = store.scan(entries, [entries.c.id], entries.c.shape == int(shape), columns=[entries.c.id])
        yield from (row.id for row in rows)


def count_shaped(store: Store, shapes: Collection[Shape]) -> int:
    """Return how many entries have one of these shapes."""
    wanted = entries.c.policy == store.id, entries.c.shape.in_([int(shape) for shape in shapes])
    ((count,),) = store.rows(sa.select(sa.func.count()).where(*wanted))
    return int(count)


def memo_bytes(store: Store) -> int:
    """Return about how much disk the memos take."""
    select = sa.select(sa.func.sum(sa.func.length(memos.c.value) + MEMO_BYTES)).where(memos.c.policy == store.id)
    ((size,),) = store.rows(select)
    return int(size or 0)
