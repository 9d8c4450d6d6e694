"""Apply what saving and compaction have planned.

Plans are made without the policy's lock, as they may parse and compress pages. Under the lock, a plan is called
off if its entry is no longer as the planner saw it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..tracking.trace import Transaction
from .blobs import Packed
from .database import BATCH, batched
from .models import EntryRow, Kind, Shape, Stored, TraceRow, root_among
from .store import Store
from .traces import anonymous
from .writing import WriteTransaction

FEW_TRACES = 100


@dataclass
class Update:
    """What saving makes of one key."""

    before: EntryRow | None
    after: EntryRow | None  # None deletes the entry, and a row without an id takes its place
    # Each is stamped with its transaction's time or, without one, keeps its own. They replace earlier repeats.
    traces: list[tuple[Transaction | None, TraceRow]] = field(default_factory=list)
    seen: list[TraceRow] | None = None  # the traces of `before`, if the plan depends on them
    contents: dict[bytes, bytes] = field(default_factory=dict)  # of the blobs that `after` names
    terms: dict[bytes, bytes] = field(default_factory=dict)  # and of those that the traces name

    @property
    def key(self) -> bytes:
        row = self.after or self.before
        assert row is not None
        return row.key


@dataclass
class Rewrite:
    """What compaction makes of one entry."""

    before: Stored
    after: Stored | None  # None deletes it
    body: Packed | None = None  # if it gets a new one
    terms: dict[bytes, bytes] = field(default_factory=dict)


def update(store: Store, updates: Sequence[Update], bodies: Sequence[Packed]) -> set[bytes]:
    """Apply updates of different keys. Return the keys that have to be planned again."""
    with store.writing(bodies) as write:
        current = write.entries_by_key([each.key for each in updates])
        watched = {each.before.id: each.seen for each in updates if each.before and each.seen is not None}
        overtaken = _overtaken(write, watched)
        due = [u for u in updates if current.get(u.key) == u.before and not (u.before and u.before.id in overtaken)]
        write.supply({name: content for each in due for name, content in each.contents.items()})
        write.offer_terms({name: term for each in due for name, term in each.terms.items()})
        _apply(write, [(each, _stamped(store, write, each.traces)) for each in due])
    return {each.key for each in updates} - {each.key for each in due}


def _apply(write: WriteTransaction, updates: list[tuple[Update, list[TraceRow]]]) -> None:
    write.delete_entries([u.before for u, _ in updates if u.before and not (u.after and u.after.id)])
    kept = [(u.before, u.after, rows) for u, rows in updates if u.before and u.after and u.after.id]
    repeated = _delete_repeats(write, {after.id: rows for _, after, rows in kept})
    pairs = []
    for before, after, rows in kept:
        news = [row for row in rows if row.kind == Kind.ROOT or (after.id, anonymous(row.digest)) not in repeated]
        pairs.append((before, after._replace(shape=_shape(before.shape, news), root=root_among(rows) or before.root)))
    write.update_entries(pairs)
    added = [(u.after, rows) for u, rows in updates if u.after and not u.after.id]
    entry_ids = write.add_entries(
        [after._replace(shape=_shape(None, rows), root=root_among(rows)) for after, rows in added]
    )
    write.add_traces([(u.after.id or entry_ids[u.key], row) for u, rows in updates if u.after for row in rows])


def _delete_repeats(write: WriteTransaction, new: Mapping[int, list[TraceRow]]) -> set[tuple[int, bytes]]:
    """Delete the stored traces that new ones repeat, and return their entries and anonymous digests."""
    wanted = {(entry, d) for entry, rows in new.items() for row in rows for d in (row.digest, anonymous(row.digest))}
    digests = {digest for _, digest in wanted}
    # A script saves read by read, and has many traces on a page.
    stubs = write.trace_stubs(new, digests if len(digests) < FEW_TRACES else None)
    repeats = [stub for stub in stubs if (stub.entry, stub.digest) in wanted]
    write.delete_traces(repeats)
    return {(stub.entry, anonymous(stub.digest)) for stub in repeats}


def _stamped(store: Store, write: WriteTransaction, made: list[tuple[Transaction | None, TraceRow]]) -> list[TraceRow]:
    """Give rows their timestamps, and keep only the latest of those that repeat each other."""
    rows = [row if t is None else row._replace(ts=_stamp(store, write, t)) for t, row in made]
    latest = {row.digest: row for row in sorted(rows, key=lambda row: row.ts)}
    adopted = {anonymous(digest) for digest in latest if anonymous(digest) != digest}
    return [row for digest, row in latest.items() if digest not in adopted]


def _stamp(store: Store, write: WriteTransaction, transaction: Transaction) -> int:
    if store.salt not in transaction.stamps:
        transaction.stamps[store.salt] = write.stamp()
    return transaction.stamps[store.salt]


def _shape(before: int | None, added: list[TraceRow]) -> int:
    kinds = {row.kind for row in added}
    if Kind.ROOT in kinds or before in (Shape.ROOTED, Shape.UNREAD):
        return Shape.ROOTED if Kind.READS in kinds or before not in (None, Shape.UNREAD) else Shape.UNREAD
    return Shape.LOOSE if before is None or Kind.READS in kinds else before


def _overtaken(write: WriteTransaction, seen: Mapping[int, list[TraceRow]], stubs: list[Any] | None = None) -> set[int]:
    """Return the entries that have been used since their traces were looked at."""
    now = {(stub.entry, stub.digest, stub.ts) for stub in (write.trace_stubs(seen) if stubs is None else stubs)}
    then = {(entry, row.digest, row.ts) for entry, rows in seen.items() for row in rows if row.kind != Kind.ROOT}
    return {entry for entry, *_ in now ^ then}


def rewrite(store: Store, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
    """Apply rewrites, and return those that took effect."""
    if not rewrites:
        return []
    with store.writing([each.body for each in rewrites if each.body]) as write:
        current = write.entries_by_key([each.before.row.key for each in rewrites])
        seen = {each.before.row.id: each.before.traces for each in rewrites}
        stubs = write.trace_stubs(seen)
        overtaken = _overtaken(write, seen, stubs)
        unchanged = (each for each in rewrites if current.get(each.before.row.key) == each.before.row)
        done = [each for each in unchanged if each.before.row.id not in overtaken]
        kept = [(each.before, each.after) for each in done if each.after]
        gone = {(old.row.id, row.digest) for old, new in kept for row in set(old.traces) - set(new.traces)}
        write.offer_terms({name: term for each in done for name, term in each.terms.items()})
        write.delete_traces([stub for stub in stubs if (stub.entry, stub.digest) in gone])
        write.add_traces([(new.row.id, row) for old, new in kept for row in _without(new.traces, set(old.traces))])
        write.update_entries([(old.row, new.row._replace(root=root_among(new.traces))) for old, new in kept])
        write.delete_entries([each.before.row for each in done if not each.after])
    return done


def _without(rows: list[TraceRow], others: set[TraceRow]) -> list[TraceRow]:
    return [row for row in rows if row not in others]


def delete(store: Store, keys: Collection[bytes]) -> list[EntryRow]:
    """Delete the entries with these keys, and return them."""
    deleted: list[EntryRow] = []
    for part in batched(keys, BATCH):
        with store.writing() as write:
            found = list(write.entries_by_key(part).values())
            write.delete_entries(found)
        deleted += found
    return deleted
