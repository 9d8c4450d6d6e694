"""One write transaction, which keeps the policy's clock, the references to blobs and the total cost."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from .blobs import Packed, ReferenceCounts
from .database import MAX_PARAMETERS, batched
from .files import Files
from .models import BlobRow, EntryRow, Kind, TraceRow
from .packing import pack
from .schema import BLOB, ENTRY, blobs, entries, policies, traces

# As much of a trace's row as deleting it takes.
TRACE_STUB = sa.select(*(traces.c[name] for name in ("id", "entry", "digest", "ts", "cost", "callback", "queries")))


class WriteTransaction:
    """The changes made under the policy's lock, in one transaction.

    `Store.writing` gives one out. Rows go in and out through it, so that two counts stay right: what the policy costs
    in all, and how many rows name each blob.
    """

    def __init__(
        self, connection: sa.Connection, policy: int, files: Files, now: float, entry_row: Callable[[Any], EntryRow]
    ) -> None:
        self.connection, self.policy = connection, policy
        self._files, self._entry_row = files, entry_row
        self._inline: dict[bytes, Packed] = {}
        mine = policies.c.id == policy
        # A write, even one that changes nothing, takes the lock in every database.
        connection.execute(sa.update(policies).where(mine).values(clock=policies.c.clock))
        row = connection.execute(sa.select(policies).where(mine)).one()
        self.total: int = row.total
        self.sweeps: int = row.sweeps
        self.clock: int = max(row.clock, int(now * 1e6))
        self.unused_files: set[str] = set()
        self.counts = ReferenceCounts(self.blob_rows)

    def stamp(self) -> int:
        """Return a timestamp later than every other in the policy, whatever the writers' clocks say."""
        self.clock += 1
        return self.clock

    def select(self, statement: Any, column: Any, values: Iterable[Any]) -> list[Any]:
        """Run a query for the rows in which a column has one of these values."""
        return [
            row
            for part in batched(values, MAX_PARAMETERS)
            for row in self.connection.execute(statement.where(column.in_(part)))
        ]

    def change(self, statement: Any, column: Any, values: Iterable[Any]) -> None:
        """Run an update or a delete on the rows in which a column has one of these values."""
        for part in batched(values, MAX_PARAMETERS):
            self.connection.execute(statement.where(column.in_(part)))

    def insert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert rows for this policy. Entries and traces have methods of their own, which keep the counts."""
        if rows:
            self.connection.execute(sa.insert(table), [{"policy": self.policy, **row} for row in rows])

    def update(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], *by: str) -> int:
        """Set the columns in each row, finding it by those named in `by`. Return how many were found."""
        if not rows:
            return 0
        found = (table.c[name] == sa.bindparam("by_" + name) for name in by)
        names = {name: "by_" * (name in by) + name for name in rows[0]}
        renamed = [{names[name]: value for name, value in row.items()} for row in rows]
        return self.connection.execute(sa.update(table).where(table.c.policy == self.policy, *found), renamed).rowcount

    def entries_by_key(self, keys: Iterable[bytes]) -> dict[bytes, EntryRow]:
        """Return those of these keys' entries that exist, by key."""
        rows = self.select(sa.select(*ENTRY).where(entries.c.policy == self.policy), entries.c.key, keys)
        return {row.key: self._entry_row(row) for row in rows}

    def add_entries(self, new: Sequence[EntryRow]) -> dict[bytes, int]:
        """Insert entries, and return their ids by key."""
        new = self._completed(new)
        self.insert(entries, [row.values() for row in new])
        self._count(new, 1)
        select = sa.select(entries.c.key, entries.c.id).where(entries.c.policy == self.policy)
        return {row.key: row.id for row in self.select(select, entries.c.key, [row.key for row in new])}

    def update_entries(self, pairs: Sequence[tuple[EntryRow, EntryRow]]) -> None:
        """Replace the first row of each pair with the second."""
        news = self._completed([new for _, new in pairs])
        changed = [(old, new) for (old, _), new in zip(pairs, news, strict=True) if old != new]
        self.update(entries, [{**new.values(), "id": old.id} for old, new in changed], "id")
        self._count([old for old, _ in changed], -1)
        self._count([new for _, new in changed], 1)

    def _completed(self, rows: Sequence[EntryRow]) -> list[EntryRow]:
        """Put the bodies that were offered inline into the rows that name them, and offer the rows' templates."""
        self.offer_terms({row.template: row.template_text for row in rows if row.template and row.template_text})
        return [self._inline[row.body].put_in(row) if row.body in self._inline else row for row in rows]

    def delete_entries(self, old: Sequence[EntryRow]) -> None:
        """Delete entries with their traces."""
        row_ids = [row.id for row in old]
        self.delete_traces(self.trace_stubs(row_ids))
        self.change(sa.delete(entries), entries.c.id, row_ids)
        self._count(old, -1)

    def trace_stubs(self, entry_ids: Iterable[int], digests: Collection[bytes] | None = None) -> list[Any]:
        """Return what `delete_traces` needs of the traces of these entries."""
        select = TRACE_STUB if digests is None else TRACE_STUB.where(traces.c.digest.in_(digests))
        return self.select(select, traces.c.entry, entry_ids)

    def add_traces(self, new: Sequence[tuple[int, TraceRow]]) -> None:
        """Insert traces, each with the id of its entry."""
        new = [(entry_id, row) for entry_id, row in new if row.kind != Kind.ROOT]  # that is in the entry's own row
        self.insert(traces, [row.values(entry_id) for entry_id, row in new])
        for _, row in new:
            self.total += row.cost
            self.counts.refer(row.blobs, 1)

    def delete_traces(self, stubs: Sequence[Any]) -> None:
        """Delete the traces that `trace_stubs` has found."""
        self.change(sa.delete(traces), traces.c.id, [stub.id for stub in stubs])
        for stub in stubs:
            self.total -= stub.cost
            self.counts.refer(filter(None, (stub.callback, stub.queries)), -1)

    def _count(self, rows: Iterable[EntryRow], sign: int) -> None:
        for row in rows:
            self.total += sign * row.cost
            self.counts.refer(row.references, sign, row.base)

    def blob_rows(self, names: Collection[bytes]) -> dict[bytes, BlobRow]:
        """Return those of these blobs that exist, by name."""
        rows = self.select(sa.select(*BLOB).where(blobs.c.policy == self.policy), blobs.c.name, names)
        return {row.name: BlobRow._make(row) for row in rows}

    def offer(self, offers: Sequence[Packed]) -> None:
        """Make blobs available whose files are in place. Those that no row comes to name are deleted again."""
        counts = self.counts
        counts.look_up(name for offer in offers for name in (offer.row.name, offer.row.base) if name)
        for offer in offers:
            self.unused_files.update(filter(None, [offer.row.file]))
            if len(self.entries_by_key(offer.sampled)) < len(offer.sampled):
                continue  # a page in this dictionary has been deleted since it was trained
            if self._has_lost_base(offer.row):
                self.supply({offer.row.name: offer.content}, offer.replaces)
            elif offer.inline:
                self._inline[offer.row.name] = offer
            else:
                counts.offer(offer.row, offer.replaces)

    def _has_lost_base(self, row: BlobRow) -> bool:
        """Tell whether, since a blob was packed, its base has been retired or it has become a base itself."""
        if row.base is None:
            return False
        base, stored = self.counts.after.get(row.base), self.counts.after.get(row.name)
        return base is None or base.serves is None or (stored is not None and stored.dependents > 0)

    def supply(self, contents: Mapping[bytes, bytes], replaces: bool = False) -> None:
        """Pack and offer those of these blobs that aren't there. It is slow for work under the lock, but rare."""
        self.counts.look_up(contents)
        for name, content in contents.items():
            if replaces or not (name in self.counts.after or name in self._inline):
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
            self.counts.offer(BlobRow(name, None, len(packed), 0, packed), replaces=True)

    def settle(self) -> None:
        """Write the blobs' rows and the policy's counters."""
        self.total += self.counts.settle()
        before, after = self.counts.before, {name: row for name, row in self.counts.after.items() if row.is_needed}
        self.change(sa.delete(blobs).where(blobs.c.policy == self.policy), blobs.c.name, before.keys() - after.keys())
        self.insert(blobs, [row.values() for name, row in after.items() if name not in before])
        self.update(blobs, [row.values() for name, row in after.items() if before.get(name, row) != row], "name")
        self.unused_files.update(row.file for row in before.values() if row.file)
        self.unused_files.difference_update(row.file for row in after.values())
        counters = {"total": self.total, "clock": self.clock, "sweeps": self.sweeps}
        self.connection.execute(sa.update(policies).where(policies.c.id == self.policy), counters)
