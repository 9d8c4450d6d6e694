"""One write transaction, which keeps the policy's clock, file references and byte total."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from .files import Files
from .models import Entry
from .packing import pack
from .schema import entries, files, policies, uses

MAX_PARAMETERS = 900


class Ledger:
    def __init__(self, connection: sa.Connection, policy: int, data: Files, now: float) -> None:
        self.connection, self.policy = connection, policy
        self._data = data
        mine = policies.c.id == policy
        # A write, even one that changes nothing, takes the lock in every database.
        connection.execute(sa.update(policies).where(mine).values(clock=policies.c.clock))
        row = connection.execute(sa.select(policies).where(mine)).one()
        self.total: int = row.total
        self.sweeps: int = row.sweeps
        self.clock: int = max(row.clock, int(now * 1e6))
        self.unused: set[bytes] = set()
        self._sizes: dict[bytes, int] = {}
        self._refs: Counter[bytes] = Counter()

    def stamp(self) -> int:
        """A timestamp later than every other in the policy, whatever the writers' clocks say."""
        self.clock += 1
        return self.clock

    def select(self, statement: Any, column: Any, values: Iterable[Any]) -> list[Any]:
        return [row for part in _parts(values) for row in self.connection.execute(statement.where(column.in_(part)))]

    def change(self, statement: Any, column: Any, values: Iterable[Any]) -> None:
        for part in _parts(values):
            self.connection.execute(statement.where(column.in_(part)))

    def insert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.connection.execute(sa.insert(table), [{"policy": self.policy, **row} for row in rows])

    def update(self, table: sa.Table, rows: Sequence[Mapping[str, Any]], *by: str) -> int:
        """Set the columns in each row, finding it by those named in `by`. Returns how many were found."""
        if not rows:
            return 0
        found = (table.c[name] == sa.bindparam("by_" + name) for name in by)
        names = {name: "by_" * (name in by) + name for name in rows[0]}
        renamed = [{names[name]: value for name, value in row.items()} for row in rows]
        return self.connection.execute(sa.update(table).where(table.c.policy == self.policy, *found), renamed).rowcount

    def entries_by(self, column: Any, values: Iterable[Any]) -> list[Entry]:
        # Ids are unique across policies, and naming the policy would make SQLite scan all of it.
        mine = [] if column is entries.c.id else [entries.c.policy == self.policy]
        rows = self.select(sa.select(entries).where(*mine), column, values)
        return [Entry.from_row(row) for row in rows]

    def add_entries(self, new: Sequence[Entry]) -> None:
        """Insert entries and set their ids."""
        self.insert(entries, [entry.to_row() for entry in new])
        select = sa.select(entries.c.key, entries.c.id).where(entries.c.policy == self.policy)
        row_ids = {row.key: row.id for row in self.select(select, entries.c.key, [entry.key for entry in new])}
        for entry in new:
            entry.id = row_ids[entry.key]
            self._refs.update(entry.files)

    def update_entries(self, pairs: Sequence[tuple[Entry, Entry]]) -> None:
        self.update(entries, [{**new.to_row(), "id": old.id} for old, new in pairs], "id")
        for old, new in pairs:
            self._refs.subtract(old.files)
            self._refs.update(new.files)

    def delete_entries(self, old: Sequence[Entry]) -> None:
        row_ids = [entry.id for entry in old]
        self.change(sa.delete(uses), uses.c.entry, row_ids)
        self.change(sa.delete(entries), entries.c.id, row_ids)
        for entry in old:
            self._refs.subtract(entry.files)

    def offer(self, written: Mapping[bytes, bytes]) -> None:
        """Make known files that are in place. Those that no entry takes up end as unused."""
        for name, data in written.items():
            self._sizes[name] = len(data)
            self._refs[name] += 0

    def put_back(self, bodies: Mapping[bytes, bytes]) -> None:
        packed = {name: pack(body) for name, body in bodies.items() if name not in self._sizes}
        self._data.write({name.hex(): data for name, data in packed.items()})
        self.offer(packed)

    def file_rows(self, names: Collection[bytes]) -> dict[bytes, Any]:
        rows = self.select(sa.select(files).where(files.c.policy == self.policy), files.c.name, names)
        return {row.name: row for row in rows}

    def settle(self) -> None:
        touched = {name: change for name, change in self._refs.items() if change or name in self._sizes}
        known = self.file_rows(touched)
        added: list[dict[str, Any]] = []
        changed: list[dict[str, Any]] = []
        for name, change in touched.items():
            old_size, old_refs = (known[name].size, known[name].refs) if name in known else (0, 0)
            size, refs = self._sizes.get(name, old_size), old_refs + change
            self.total += (size if refs > 0 else 0) - old_size
            if refs > 0:
                (changed if name in known else added).append({"name": name, "size": size, "refs": refs})
            else:
                self.unused.add(name)
        self.insert(files, added)
        self.update(files, changed, "name")
        self.change(sa.delete(files).where(files.c.policy == self.policy), files.c.name, self.unused)
        counters = {"total": self.total, "clock": self.clock, "sweeps": self.sweeps}
        self.connection.execute(sa.update(policies).where(policies.c.id == self.policy), counters)


def _parts(values: Iterable[Any]) -> list[list[Any]]:
    everything = list(values)
    return [everything[at : at + MAX_PARAMETERS] for at in range(0, len(everything), MAX_PARAMETERS)]
