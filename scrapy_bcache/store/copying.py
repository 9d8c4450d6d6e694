"""Copy a policy between local and shared storage."""

import shutil
from dataclasses import replace

import sqlalchemy as sa

from ..errors import ConfigError
from .files import make_private_folder, open_files
from .location import Location
from .models import Entry, Use
from .packing import unpack
from .schema import changes, deliveries, entries, policies, uses
from .store import BATCH, Store, batched

PAGES_AT_ONCE = 100


def copy_policy(source: Store, target: Location) -> int:
    """Returns the number of pages copied. Those that the target has are skipped, so a copy can be resumed."""
    if open_files(target).label == source.files.label:
        # Each would take the other's files for orphans.
        raise ConfigError("the copy needs files of its own; give it another name or another data URL")
    with Store(target, create=True) as store:
        if store.database.label == source.database.label:
            raise ConfigError(f"{source.database.label} is both the source and the target")
        _adopt_salt(source, store)
        count = sum(_copy_pages(source, store, pages) for pages in batched(source.all_pages(), PAGES_AT_ONCE))
        _copy_history(source, store, changes, ["key"])
        _copy_history(source, store, deliveries, ["key", "spider"])
        old, new = source.location.folder / "settings.yaml", target.folder / "settings.yaml"
        with store.failures():
            if old.exists() and not new.exists():
                make_private_folder(target.folder)
                shutil.copyfile(old, new)
    return count


def _adopt_salt(source: Store, target: Store) -> None:
    """Keys are salted hashes, and can't be made again with another salt."""
    with target.writing() as ledger:
        any_entry = sa.select(entries.c.id).where(entries.c.policy == target.id).limit(1)
        if target.salt != source.salt and ledger.connection.scalar(any_entry) is not None:
            raise ConfigError(f"{target.database.label} already holds other pages; copy to a new policy")
        ledger.connection.execute(sa.update(policies).where(policies.c.id == target.id).values(salt=source.salt))


def _copy_pages(source: Store, target: Store, pages: list[tuple[Entry, list[Use]]]) -> int:
    with source.failures():
        read = {name: source.files.read(name.hex()) for entry, _ in pages for name in entry.files}
    sound = {name: data for name, data in read.items() if data is not None and unpack(data, name) is not None}
    with target.writing(sound) as ledger:
        there = {entry.key for entry in ledger.entries_by(entries.c.key, [entry.key for entry, _ in pages])}
        new = [
            (replace(entry), made)
            for entry, made in pages
            if made and entry.key not in there and all(name in sound for name in entry.files)
        ]
        ledger.add_entries([entry for entry, _ in new])
        rows = [{**use.to_row(), "entry": entry.id} for entry, made in new for use in made]
        ledger.insert(uses, rows)
        ledger.clock = max([ledger.clock, *(row["ts"] for row in rows)])
    return len(new)


def _copy_history(source: Store, target: Store, table: sa.Table, key: list[str]) -> None:
    columns = [table.c[name] for name in key]
    for rows in batched(source.scan(table, columns), BATCH):
        with target.writing() as ledger:
            known = sa.select(*columns).where(table.c.policy == target.id)
            there = set(map(tuple, ledger.select(known, table.c.key, {row.key for row in rows})))
            new = (row._asdict() for row in rows)
            ledger.insert(table, [{**row, "policy": target.id} for row in new if tuple(map(row.get, key)) not in there])
