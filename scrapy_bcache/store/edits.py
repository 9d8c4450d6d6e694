"""Apply what saving and compaction have planned.

Plans are made without the policy's lock, as they may parse and compress pages. Under the lock, a plan is called
off if it has been *overtaken*: if its entry is no longer as the planner saw it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..tracking.trace import Transaction
from .blobs import Packed
from .database import BATCH, batched
from .models import EntryRow, Kind, Shape, Stored, TraceRow, root_among
from .store import Store
from .traces import anonymous
from .writing import TraceStub, WriteTransaction

FEW_DIGESTS = 100  # few enough to name them all in a statement


class NewTrace(NamedTuple):
    """A row to be added to an entry. It gets its transaction's timestamp or, if it has none, keeps its own."""

    transaction: Transaction | None
    row: TraceRow

    @property
    def is_inherited(self) -> bool:
        """Whether it is an old trace, which the entry takes over from the one that it replaces."""
        return self.transaction is None


@dataclass
class Update:
    """What saving makes of one key."""

    before: EntryRow | None
    after: EntryRow | None  # None deletes the entry, and a row without an id takes its place
    traces: list[NewTrace] = field(default_factory=list)  # they replace the stored ones that they repeat
    superseded: set[bytes] = field(default_factory=set)  # the digests of other stored traces that are to go
    seen: list[TraceRow] | None = None  # the traces of `before`, if the plan depends on them
    contents: dict[bytes, bytes] = field(default_factory=dict)  # of the blobs that `after` names
    terms: dict[bytes, bytes] = field(default_factory=dict)  # and of those that the traces name

    @property
    def key(self) -> bytes:
        row = self.after or self.before
        assert row is not None
        return row.key

    @property
    def keeps_entry(self) -> bool:
        """Whether the stored entry stays, with its id and its traces."""
        return self.after is not None and self.after.id != 0


@dataclass
class Rewrite:
    """What compaction makes of one entry."""

    before: Stored
    after: Stored | None  # None deletes it
    body: Packed | None = None  # if it gets a new one
    terms: dict[bytes, bytes] = field(default_factory=dict)


class _Stamped(NamedTuple):
    """An update that is going ahead, with the row of its entry, and its traces with their timestamps."""

    update: Update
    after: EntryRow
    traces: list[TraceRow]


def update(store: Store, updates: Sequence[Update], bodies: Sequence[Packed]) -> set[bytes]:
    """Apply updates of different keys. Return the keys that have to be planned again."""
    with store.writing(bodies) as write:
        due = _still_valid(write, updates)
        write.supply({name: content for each in due for name, content in each.contents.items()})
        write.offer_terms({name: term for each in due for name, term in each.terms.items()})
        write.delete_entries([each.before for each in due if each.before and not each.keeps_entry])

        stamped = [_Stamped(each, each.after, _with_timestamps(write, each.traces)) for each in due if each.after]
        _change_entries(write, [each for each in stamped if each.update.keeps_entry])
        _add_entries(write, [each for each in stamped if not each.update.keeps_entry])
    return {each.key for each in updates} - {each.key for each in due}


def _still_valid(write: WriteTransaction, updates: Sequence[Update]) -> list[Update]:
    current = write.entries_by_key([each.key for each in updates])
    seen = {each.before.id: each.seen for each in updates if each.before and each.seen is not None}
    used_since = _used_since(seen, write.trace_stubs(seen))
    valid = []
    for each in updates:
        has_same_row = current.get(each.key) == each.before
        has_other_traces = each.before is not None and each.before.id in used_since
        if has_same_row and not has_other_traces:
            valid.append(each)
    return valid


def _used_since(seen: Mapping[int, list[TraceRow]], stubs: Iterable[TraceStub]) -> set[int]:
    """Return the entries whose traces are no longer those that a planner saw. `seen` has these by entry."""
    now = {(stub.entry, stub.digest, stub.ts) for stub in stubs}
    then = {(entry, row.digest, row.ts) for entry, rows in seen.items() for row in rows if row.kind != Kind.ROOT}
    return {entry for entry, _digest, _ts in now ^ then}


def _with_timestamps(write: WriteTransaction, new: list[NewTrace]) -> list[TraceRow]:
    """Give rows their timestamps, and keep only the latest of those that repeat each other."""
    rows = [row if transaction is None else row._replace(ts=write.stamp(transaction)) for transaction, row in new]
    latest = {row.digest: row for row in sorted(rows, key=lambda row: row.ts)}
    for digest in list(latest):
        if anonymous(digest) != digest:  # the same trace without a callback is a repeat too
            latest.pop(anonymous(digest), None)
    return list(latest.values())


def _add_entries(write: WriteTransaction, new: list[_Stamped]) -> None:
    rows = [each.after._replace(shape=_shape(None, each.traces), root=root_among(each.traces)) for each in new]
    entry_ids = write.add_entries(rows)
    write.add_traces([(entry_ids[each.after.key], trace) for each in new for trace in each.traces])


def _change_entries(write: WriteTransaction, changed: list[_Stamped]) -> None:
    replaced = _delete_replaced_traces(write, changed)
    pairs = []
    for each in changed:
        before = each.update.before
        assert before is not None
        # A repeat reads nothing new, and so gives compaction no reason to look at the page again.
        unrepeated = [trace for trace in each.traces if (before.id, anonymous(trace.digest)) not in replaced]
        root = root_among(each.traces) or before.root
        pairs.append((before, each.after._replace(shape=_shape(before.shape, unrepeated), root=root)))
    write.update_entries(pairs)
    write.add_traces([(each.after.id, trace) for each in changed for trace in each.traces])


def _delete_replaced_traces(write: WriteTransaction, changed: list[_Stamped]) -> set[tuple[int, bytes]]:
    """Delete the stored traces that new ones repeat or supersede. Return their entries and anonymous digests."""
    doomed: dict[int, set[bytes]] = {}  # digests, by entry
    for each in changed:
        repeats = {trace.digest for trace in each.traces}
        doomed[each.after.id] = repeats | set(map(anonymous, repeats)) | each.update.superseded

    # A script saves read by read and has thousands of traces on a page, which mustn't all be fetched for each read.
    digests: set[bytes] = set().union(*doomed.values())
    stubs = write.trace_stubs(doomed, digests if len(digests) < FEW_DIGESTS else None)
    replaced = [stub for stub in stubs if stub.digest in doomed[stub.entry]]
    write.delete_traces(replaced)
    return {(stub.entry, anonymous(stub.digest)) for stub in replaced}


def _shape(before: int | None, added: list[TraceRow]) -> int:
    """Return the shape of an entry that gains some traces. `before` is None for a new entry."""
    gains_root = any(row.kind == Kind.ROOT for row in added)
    gains_reads = any(row.kind == Kind.READS for row in added)
    has_root = gains_root or before in (Shape.ROOTED, Shape.UNREAD)
    had_reads = before is not None and before != Shape.UNREAD
    if has_root:
        return Shape.ROOTED if gains_reads or had_reads else Shape.UNREAD
    if before is None or gains_reads:
        return Shape.LOOSE
    return before


def rewrite(store: Store, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
    """Apply rewrites, and return those that took effect."""
    if not rewrites:
        return []
    with store.writing([each.body for each in rewrites if each.body]) as write:
        current = write.entries_by_key([each.before.row.key for each in rewrites])
        seen = {each.before.row.id: each.before.traces for each in rewrites}
        stubs = write.trace_stubs(seen)
        used_since = _used_since(seen, stubs)
        done = [
            each
            for each in rewrites
            if current.get(each.before.row.key) == each.before.row and each.before.row.id not in used_since
        ]
        _apply_rewrites(write, done, stubs)
    return done


def _apply_rewrites(write: WriteTransaction, rewrites: list[Rewrite], stubs: list[TraceStub]) -> None:
    deleted_entries = []
    changed_entries = []
    deleted_traces: set[tuple[int, bytes]] = set()
    new_traces = []
    for each in rewrites:
        before = each.before
        after = each.after
        if after is None:
            deleted_entries.append(before.row)
            continue
        changed_entries.append((before.row, after.row._replace(root=root_among(after.traces))))
        old_traces = set(before.traces)
        deleted_traces.update((before.row.id, trace.digest) for trace in old_traces - set(after.traces))
        new_traces += [(before.row.id, trace) for trace in after.traces if trace not in old_traces]

    write.offer_terms({name: term for each in rewrites for name, term in each.terms.items()})
    write.delete_traces([stub for stub in stubs if (stub.entry, stub.digest) in deleted_traces])
    write.add_traces(new_traces)
    write.update_entries(changed_entries)
    write.delete_entries(deleted_entries)


def delete(store: Store, keys: Collection[bytes]) -> list[EntryRow]:
    """Delete the entries with these keys, and return them."""
    deleted: list[EntryRow] = []
    for part in batched(keys, BATCH):
        with store.writing() as write:
            found = list(write.entries_by_key(part).values())
            write.delete_entries(found)
        deleted += found
    return deleted
