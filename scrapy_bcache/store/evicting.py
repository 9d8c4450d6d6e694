"""What compaction and deletion need of the store."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from .models import Entry, Kind, Shape, Use
from .schema import changes, deliveries, entries, files, uses
from .store import BATCH, Store, batched


class Record(NamedTuple):
    ts: int
    use: int
    entry: int


class File(NamedTuple):
    size: int
    refs: int


@dataclass
class Rewrite:
    """What is to become of an entry. It is called off if anybody has used or replaced the entry since."""

    before: Entry
    uses: list[Use]
    dropped: set[int]
    after: Entry | None  # None deletes it
    packed: bytes | None = None  # its new file


def oldest(store: Store, kind: Kind) -> Iterator[Record]:
    columns = [uses.c.ts, uses.c.id, uses.c.entry]
    return map(Record._make, store.scan(uses, columns[:2], uses.c.kind == int(kind), columns=columns))


def entries_shaped(store: Store, shapes: Collection[Shape]) -> Iterator[int]:
    for shape in shapes:
        rows = store.scan(entries, [entries.c.id], entries.c.shape == int(shape), columns=[entries.c.id])
        yield from (row.id for row in rows)


def count_shaped(store: Store, shapes: Collection[Shape]) -> int:
    wanted = entries.c.policy == store.id, entries.c.shape.in_([int(shape) for shape in shapes])
    return int(store.rows(sa.select(sa.func.count()).where(*wanted))[0][0])


def load(store: Store, entry_ids: Collection[int]) -> list[tuple[Entry, list[Use]]]:
    select = sa.select(entries).order_by(entries.c.id)
    rows = [row for part in batched(entry_ids, BATCH) for row in store.rows(select.where(entries.c.id.in_(part)))]
    found = store.uses_by_entry([row.id for row in rows])
    with store.failures():
        return [(Entry.from_row(row), found[row.id]) for row in rows]


def bytes_held(store: Store, entry_ids: Collection[int]) -> dict[int, int]:
    """The most that deleting each of these entries could free."""
    select = sa.select(entries.c.id, entries.c.file, entries.c.screenshot)
    rows = [row for part in batched(entry_ids, BATCH) for row in store.rows(select.where(entries.c.id.in_(part)))]
    found = file_facts(store, {name for row in rows for name in row[1:] if name})
    return {row.id: sum(found[name].size for name in row[1:] if name in found) for row in rows}


def file_facts(store: Store, names: Collection[bytes]) -> dict[bytes, File]:
    select = sa.select(files).where(files.c.policy == store.id)
    rows = [row for part in batched(names, BATCH) for row in store.rows(select.where(files.c.name.in_(part)))]
    return {row.name: File(row.size, row.refs) for row in rows}


def apply(store: Store, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
    """Returns those that took effect."""
    written = {r.after.file: r.packed for r in rewrites if r.after and r.packed is not None}
    entry_ids = [rewrite.before.id for rewrite in rewrites]
    with store.writing(written) as ledger:
        current = {entry.id: entry for entry in ledger.entries_by(entries.c.id, entry_ids)}
        stamps: dict[int, set[tuple[int, int]]] = {entry_id: set() for entry_id in entry_ids}
        for row in ledger.select(sa.select(uses.c.entry, uses.c.id, uses.c.ts), uses.c.entry, entry_ids):
            stamps[row.entry].add((row.id, row.ts))
        done = [
            rewrite
            for rewrite in rewrites
            if current.get(rewrite.before.id) == rewrite.before
            and stamps[rewrite.before.id] == {(use.id, use.ts) for use in rewrite.uses}
        ]
        ledger.change(sa.delete(uses), uses.c.id, [use_id for rewrite in done for use_id in rewrite.dropped])
        ledger.update_entries([(rewrite.before, rewrite.after) for rewrite in done if rewrite.after])
        ledger.delete_entries([rewrite.before for rewrite in done if not rewrite.after])
    return done


def delete(store: Store, keys: Collection[bytes]) -> int:
    """Remove entries and all memory of them. Returns how many there were."""
    count = 0
    for part in batched(keys, BATCH):
        with store.writing() as ledger:
            found = ledger.entries_by(entries.c.key, part)
            ledger.delete_entries(found)
            for table in (changes, deliveries):
                ledger.change(sa.delete(table).where(table.c.policy == store.id), table.c.key, part)
        count += len(found)
    return count
