"""One write transaction, which keeps the references to blobs and the total cost in step with the rows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from .blobs import Packed, ReferenceCounts
from .database import MAX_PARAMETERS, Database, batched
from .files import Files
from .locking import Locked
from .models import BlobRow, EntryRow, Kind, TraceRow
from .packing import pack
from .queries import Queries
from .schema import blobs, entries, traces

_ENTRY_IDS = "SELECT e.key, e.id FROM bcache_pages e WHERE e.policy = :policy AND e.key IN"


class TraceStub(NamedTuple):
    """As much of a trace's row as it takes to recognise it and to delete it."""

    id: int
    entry: int
    digest: bytes
    ts: int
    cost: int
    callback: bytes
    queries: bytes


class WriteTransaction(Locked, Queries):
    """The changes made under the policy's lock, in one transaction.

    `Store.writing` gives one out. Rows go in and out through it, so that two counts stay right: what the policy costs
    in all, and how many rows name each blob.

    A blob is never inserted or deleted by hand. It is *offered*, and `settle` keeps it if some row names it by then.
    """

    def __init__(
        self,
        database: Database,
        connection: sa.Connection,
        policy: int,
        now: float,
        files: Files,
        entry_row: Callable[[Sequence[Any]], EntryRow],
    ) -> None:
        super().__init__(database.run_on(connection), policy, now)
        self.connection = connection
        self.counts = ReferenceCounts(self.blob_rows)
        self.unused_files: set[str] = set()  # complete after `settle`
        self._database = database
        self._files = files
        self._entry_row = entry_row
        self._inline: dict[bytes, Packed] = {}  # the offered bodies that go into their entries' rows, by name

    # Any table

    def quick_rows(self, statement: str, **parameters: Any) -> Sequence[Any]:
        rows: Sequence[Any] = self.run(statement, {"policy": self.policy, **parameters}).fetchall()
        return rows

    def rows(self, statement: Any) -> Sequence[Any]:
        return self.connection.execute(statement).all()

    def entry_row(self, values: Sequence[Any]) -> EntryRow:
        return self._entry_row(values)

    def change(self, statement: Any, column: Any, values: Iterable[Any]) -> None:
        """Run an update or a delete on the rows in which a column has one of these values."""
        for part in batched(values, MAX_PARAMETERS):
            self.connection.execute(statement.where(column.in_(part)))

    def insert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert rows for this policy. Entries and traces have methods of their own, which keep the counts."""
        if not rows:
            return
        self._database.insert(self.connection, table, [{"policy": self.policy, **row} for row in rows])

    def update(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], by: str) -> None:
        """Set the columns in each of these rows, finding it by its value in the column `by`."""
        if not rows:
            return
        quote = self.connection.dialect.identifier_preparer.quote
        assignments = ", ".join(f"{quote(name)} = :{name}" for name in rows[0] if name != by)
        statement = f"UPDATE {table.name} SET {assignments} WHERE policy = :policy AND {quote(by)} = :{by}"
        self.run(statement, [{"policy": self.policy, **row} for row in rows])

    # Entries

    def add_entries(self, new: Sequence[EntryRow]) -> dict[bytes, int]:
        """Insert entries, and return their ids by key."""
        new = self._supply_parts(new)
        self.insert(entries, [row.values() for row in new])
        for row in new:
            self._count(row, +1)
        return dict(map(tuple, self.quick_select(_ENTRY_IDS, [row.key for row in new])))

    def update_entries(self, pairs: Sequence[tuple[EntryRow, EntryRow]]) -> None:
        """Replace the first row of each pair with the second."""
        olds = [old for old, _ in pairs]
        news = self._supply_parts([new for _, new in pairs])
        changes = []
        for old, new in zip(olds, news, strict=True):
            if old != new:
                changes.append({**new.values(), "id": old.id})
                self._count(old, -1)
                self._count(new, +1)
        self.update(entries, changes, by="id")

    def delete_entries(self, old: Sequence[EntryRow]) -> None:
        """Delete entries with their traces."""
        entry_ids = [row.id for row in old]
        self.delete_traces(self.trace_stubs(entry_ids))
        self.change(sa.delete(entries), entries.c.id, entry_ids)
        for row in old:
            self._count(row, -1)

    def _supply_parts(self, rows: Sequence[EntryRow]) -> list[EntryRow]:
        """Put the bodies that were offered inline into the rows that name them, and offer the rows' templates."""
        self.offer_terms({row.template: row.template_text for row in rows if row.template and row.template_text})
        return [self._inline[row.body].put_in(row) if row.body in self._inline else row for row in rows]

    def _count(self, row: EntryRow, change: int) -> None:
        self.total += change * row.cost
        self.counts.refer(row.references, change, row.base)

    # Traces

    def trace_stubs(self, entry_ids: Iterable[int], digests: Collection[bytes] | None = None) -> list[TraceStub]:
        """Return the traces of these entries, or only those that have one of these digests."""
        select = sa.select(*(traces.c[name] for name in TraceStub._fields))
        if digests is not None:
            select = select.where(traces.c.digest.in_(digests))
        return [TraceStub._make(row) for row in self.select(select, traces.c.entry, entry_ids)]

    def add_traces(self, new: Sequence[tuple[int, TraceRow]]) -> None:
        """Insert traces, each with the id of its entry."""
        values = []
        for entry_id, row in new:
            if row.kind != Kind.ROOT:  # that is only a timestamp in the entry's own row
                values.append(row.values(entry_id))
                self.total += row.cost
                self.counts.refer(row.blobs, +1)
        self.insert(traces, values)

    def delete_traces(self, stubs: Sequence[TraceStub]) -> None:
        """Delete the traces that `trace_stubs` has found."""
        self.change(sa.delete(traces), traces.c.id, [stub.id for stub in stubs])
        for stub in stubs:
            self.total -= stub.cost
            self.counts.refer(filter(None, (stub.callback, stub.queries)), -1)

    # Blobs

    def offer(self, offers: Sequence[Packed]) -> None:
        """Make blobs available whose files are in place.

        They were packed without the lock, so what they were made from may have gone since.
        """
        names = [offer.row.name for offer in offers]
        bases = [offer.row.base for offer in offers if offer.row.base]
        self.counts.look_up(names + bases)
        for offer in offers:
            if offer.row.file:
                self.unused_files.add(offer.row.file)
            if offer.sampled and len(self.entries_by_key(offer.sampled)) < len(offer.sampled):
                continue  # this dictionary would keep the text of a page that has just been deleted
            if self._has_lost_base(offer.row):
                self.supply({offer.row.name: offer.content}, offer.replaces)
            elif offer.inline:
                self._inline[offer.row.name] = offer
            else:
                self.counts.offer(offer.row, offer.replaces)

    def _has_lost_base(self, row: BlobRow) -> bool:
        """Return whether, since a blob was packed, its base has been retired or it has become a base itself."""
        if row.base is None:
            return False
        base = self.counts.after.get(row.base)
        if base is None or base.serves is None:
            return True
        stored = self.counts.after.get(row.name)
        return stored is not None and stored.dependents > 0

    def supply(self, contents: Mapping[bytes, bytes], replaces: bool = False) -> None:
        """Pack and offer those of these blobs that aren't there. It is slow for work under the lock, but rare."""
        self.counts.look_up(contents)
        for name, content in contents.items():
            is_there = name in self.counts.after or name in self._inline
            if is_there and not replaces:
                continue
            offer = Packed.of(name, content)
            if file := offer.row.file:
                self._files.write({file: offer.file_data})
                self.unused_files.add(file)
            self.counts.offer(offer.row, replaces)

    def offer_terms(self, terms: Mapping[bytes, bytes]) -> None:
        """Offer terms. They always live in their rows, and mend damaged ones."""
        self.counts.look_up(terms)
        for name, term in terms.items():
            packed = pack(name, term)
            self.counts.offer(BlobRow(name, base=None, size=len(packed), filed=0, data=packed), replaces=True)

    def settle(self) -> None:
        """Write the blobs' rows and the policy's counters, and work out which files nothing needs any more."""
        self.total += self.counts.settle()
        before = self.counts.before
        after = {name: row for name, row in self.counts.after.items() if row.is_needed}

        gone = before.keys() - after.keys()
        new = [row for name, row in after.items() if name not in before]
        changed = [row for name, row in after.items() if name in before and before[name] != row]
        self.change(sa.delete(blobs).where(blobs.c.policy == self.policy), blobs.c.name, gone)
        self.insert(blobs, [row.values() for row in new])
        self.update(blobs, [row.values() for row in changed], by="name")

        self.unused_files.update(row.file for row in before.values() if row.file)
        self.unused_files.difference_update(row.file for row in after.values())
        super().settle()
