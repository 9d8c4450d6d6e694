"""The queries that find entries and their traces."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from .database import BATCH, batched
from .models import BlobRow, EntryRow, Kind, Shape, Stored, TraceRow, url_hash
from .packing import compress, decompress
from .schema import BLOB, ENTRY, TRACE, blobs, entries, memos, traces
from .store import Store

MAX_KEYS = 4
MEMO_BYTES = 50  # what a memo's row takes beside its value

_OWN_BLOB = (blobs.c.policy == entries.c.policy) & (blobs.c.name == entries.c.body)
_MINE = entries.c.policy == sa.bindparam("policy")
_KEYS = [f"key{number}" for number in range(MAX_KEYS)]
_PAGES = (
    sa.select(*ENTRY, *BLOB, *TRACE)
    .join_from(entries, blobs, _OWN_BLOB)
    .outerjoin(traces, traces.c.entry == entries.c.id)
)
_IN_RANGE = entries.c.key.between(sa.bindparam("low"), sa.bindparam("high"))
_BY_KEY = _PAGES.where(_MINE, entries.c.key.in_([sa.bindparam(name) for name in _KEYS]))
_BY_PREFIX = _PAGES.where(_MINE, _IN_RANGE)
_KEYS_BY_PREFIX = sa.select(entries.c.key).where(_MINE, _IN_RANGE)
_LAST_SUFFIX = b"\xff" * 32
_BY_AGE = attrgetter("ts")
_BLOB_AT, _TRACE_AT = len(ENTRY), len(ENTRY) + len(BLOB)
_HEADS = (
    sa.select(entries.c.head)
    .where(_MINE, entries.c.url_hash == sa.bindparam("hash"), entries.c.url == sa.bindparam("url"))
    .order_by(entries.c.id.desc())
    .limit(sa.bindparam("limit"))
    .offset(sa.bindparam("offset"))
)
_TRACES = sa.select(*TRACE).where(traces.c.entry == sa.bindparam("entry"))


class Record(NamedTuple):
    """What one transaction has on one entry, which compaction gives up as a whole."""

    ts: int
    entry: int


def find(store: Store, keys: Sequence[bytes]) -> list[tuple[Stored, BlobRow]]:
    """Return the entries of some keys in their order, each with the blob of its body. It takes one statement."""
    given = dict(zip(_KEYS, [*keys, *[keys[0]] * (MAX_KEYS - len(keys))], strict=True))
    found = _pages(store, _BY_KEY, given)
    return [found[key] for key in keys if key in found]


def find_by_prefix(store: Store, prefix: bytes) -> list[tuple[Stored, BlobRow]]:
    """Like `find`, for the keys that start with a prefix."""
    found = _pages(store, _BY_PREFIX, {"low": prefix, "high": prefix + _LAST_SUFFIX})
    return [found[key] for key in sorted(found)]


def keys_by_prefix(store: Store, prefix: bytes) -> list[bytes]:
    """Return the keys that start with a prefix."""
    given = {"policy": store.id, "low": prefix, "high": prefix + _LAST_SUFFIX}
    return [key for (key,) in store.database.quick_rows(_KEYS_BY_PREFIX, given)]


def has_trimmed_pages(store: Store) -> bool:
    """Return False if no entry has lost its root record, as it must before it is trimmed."""
    shapes = [int(shape) for shape in (Shape.LOOSE, Shape.FAT, Shape.THIN)]
    return bool(
        store.rows(sa.select(entries.c.id).where(entries.c.policy == store.id, entries.c.shape.in_(shapes)).limit(1))
    )


def _pages(store: Store, statement: Any, given: dict[str, bytes]) -> dict[bytes, tuple[Stored, BlobRow]]:
    found: dict[bytes, tuple[Stored, BlobRow]] = {}
    for row in store.database.quick_rows(statement, {"policy": store.id, **given}):
        key = row[0]
        if key not in found:
            found[key] = Stored(EntryRow._make(row[:_BLOB_AT]), []), BlobRow._make(row[_BLOB_AT:_TRACE_AT])
        if row[_TRACE_AT] is not None:
            found[key][0].traces.append(TraceRow._make(row[_TRACE_AT:]))
    for stored, _ in found.values():
        stored.traces.sort(key=_BY_AGE)
    return found


def traces_of(store: Store, row: EntryRow) -> list[TraceRow]:
    """Return the traces of an entry, oldest first."""
    found = map(TraceRow._make, store.database.quick_rows(_TRACES, {"entry": row.id}))
    return sorted(found, key=_BY_AGE)


def heads_at(store: Store, url: str, limit: int) -> list[bytes]:
    """Return the heads of a URL's newest entries."""
    given = {"policy": store.id, "hash": url_hash(url), "url": url, "limit": limit, "offset": 0}
    return [head for (head,) in store.database.quick_rows(_HEADS, given)]


def at_url(store: Store, url: str) -> list[EntryRow]:
    """Return the entries at exactly this URL, oldest first."""
    return list(store.entry_rows(entries.c.url_hash == url_hash(url), entries.c.url == url))


def by_key(store: Store, keys: Iterable[bytes]) -> dict[bytes, EntryRow]:
    """Return those of these keys' entries that exist, by key."""
    rows = store.select(sa.select(*ENTRY).where(entries.c.policy == store.id), entries.c.key, keys)
    return {row.key: EntryRow._make(row) for row in rows}


def by_id(store: Store, entry_ids: Iterable[int]) -> list[EntryRow]:
    """Return those of the entries with these ids that exist, oldest first."""
    # Ids are unique across policies, and naming the policy would make SQLite scan all of it.
    rows = store.select(sa.select(*ENTRY).order_by(entries.c.id), entries.c.id, entry_ids)
    return list(map(EntryRow._make, rows))


def with_traces(store: Store, rows: Iterable[EntryRow]) -> Iterator[Stored]:
    """Fetch the traces of entries, a batch at a time."""
    select = sa.select(traces.c.entry, *TRACE).order_by(traces.c.ts, traces.c.id)
    for batch in batched(rows, BATCH):
        found = {row.id: Stored(row, []) for row in batch}
        for entry_id, *columns in store.select(select, traces.c.entry, found):
            found[entry_id].traces.append(TraceRow._make(columns))
        yield from found.values()


def terms_of(store: Store, rows: Iterable[TraceRow]) -> dict[bytes, bytes]:
    """Return the queries and callbacks that some traces name, leaving out damaged ones."""
    names = {name for row in rows for name in (row.callback, row.queries) if name}
    return {name: term for name in names if (term := store.blobs.shared(name)) is not None}


def oldest(store: Store, kind: Kind, since: int = 0) -> Iterator[Record]:
    """Yield the records of one kind from a timestamp on, oldest first."""
    columns = [traces.c.ts, traces.c.id, traces.c.entry]
    rows = store.scan(traces, columns[:2], traces.c.kind == int(kind), traces.c.ts >= since, columns=columns)
    return (Record(row.ts, row.entry) for row in rows)


def shaped(store: Store, shapes: Collection[Shape]) -> Iterator[int]:
    """Yield the ids of the entries that have one of these shapes."""
    for shape in shapes:
        rows = store.scan(entries, [entries.c.id], entries.c.shape == int(shape), columns=[entries.c.id])
        yield from (row.id for row in rows)


def count_shaped(store: Store, shapes: Collection[Shape]) -> int:
    """Return how many entries have one of these shapes."""
    wanted = entries.c.policy == store.id, entries.c.shape.in_([int(shape) for shape in shapes])
    return int(store.rows(sa.select(sa.func.count()).where(*wanted))[0][0])


def recall(store: Store, name: str) -> Any:
    """Return a memo's value, or None."""
    mine = memos.c.policy == store.id, memos.c.name == store.key(name.encode())
    rows = store.rows(sa.select(memos.c.value).where(*mine))
    with store.failures():
        return json.loads(decompress(rows[0].value)) if rows else None


def remember(store: Store, name: str, value: Any) -> None:
    """Keep a JSON value under a name. None forgets it."""
    key = store.key(name.encode())
    with store.writing() as write:
        write.change(sa.delete(memos).where(memos.c.policy == store.id), memos.c.name, [key])
        if value is not None:
            write.insert(memos, [{"name": key, "value": compress(json.dumps(value).encode())}])


def memo_bytes(store: Store) -> int:
    """Return about how much disk the memos take."""
    select = sa.select(sa.func.sum(sa.func.length(memos.c.value) + MEMO_BYTES)).where(memos.c.policy == store.id)
    return int(store.rows(select)[0][0] or 0)
