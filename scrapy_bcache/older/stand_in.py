"""Read a policy of an earlier format without changing it.

`scrapy bcache diff` on one branch must not take the cache away from a colleague, or a branch, that still has the
earlier release. Format 3 is read as it is. The rows of formats 1 and 2 are copied to a temporary database, and that
*stand-in* is migrated in the policy's place. Bodies are read from the policy's own files.
"""

import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import StoreError
from ..store.database import BATCH, SQLite
from ..store.files import Files
from ..store.location import DATABASE_FILE
from ..store.store import Store

if TYPE_CHECKING:  # format 3 is read without it
    import sqlalchemy as sa

# The columns by which the migration finds the rows of old tables.
SEARCHED_COLUMNS = ("id", "entry", "key", "name")


def readable(store: Store) -> Store:
    """Return a read-only store with the pages of one that needs a migration. It may be the same one."""
    if store.format == 3 and not store.is_half_migrated():
        store.is_read_only = True
        return store
    with store, store.failures():
        return _stand_in_for(store)


def _stand_in_for(store: Store) -> Store:
    from .migration import migrate

    folder = Path(tempfile.mkdtemp(prefix="bcache-"))
    database = SQLite(folder / DATABASE_FILE, store.database.label)
    # Not at `close`, after which a store may be used again.
    weakref.finalize(database, shutil.rmtree, folder, ignore_errors=True)

    with store.database.engine.connect() as source, database.engine.begin() as target:
        database.create(target)
        _copy_policy(store.id, source, target)
    stand_in = Store(store.location, database, _UnchangedFiles(store.files))
    migrate(stand_in)
    stand_in.is_read_only = True
    return stand_in


def _copy_policy(policy: int, source: "sa.Connection", target: "sa.Connection") -> None:
    """Copy one policy's rows of every table of ours, whichever release made the table."""
    import sqlalchemy as sa

    inspector = sa.inspect(source)
    for name in inspector.get_table_names():
        if not name.startswith("bcache_"):
            continue
        columns = [column["name"] for column in inspector.get_columns(name)]
        table = sa.table(name, *map(sa.column, columns))
        owner = table.c.get("id" if name == "bcache_policies" else "policy")
        if owner is None:  # somebody else's table with a name like ours
            continue
        if not sa.inspect(target).has_table(name):
            _create_untyped(target, name, columns)
        rows = source.execute(sa.select(table).where(owner == policy).execution_options(yield_per=BATCH))
        for batch in rows.mappings().partitions():
            target.execute(sa.insert(table), [dict(row) for row in batch])

    # In the stand-in the policy is alone, and such a policy has no name.
    target.exec_driver_sql("UPDATE bcache_policies SET name = x''")


def _create_untyped(target: "sa.Connection", name: str, columns: list[str]) -> None:
    """Make a table in SQLite, which needs no types."""
    quote = target.dialect.identifier_preparer.quote
    target.exec_driver_sql(f"CREATE TABLE {quote(name)} ({', '.join(map(quote, columns))})")
    for column in SEARCHED_COLUMNS:
        if column in columns:
            target.exec_driver_sql(f"CREATE INDEX {quote(f'{name}_by_{column}')} ON {quote(name)} ({quote(column)})")


class _UnchangedFiles:
    """A policy's files, of which a migration deletes those that it has moved into rows. Here they stay."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.label = files.label

    def read(self, name: str) -> bytes | None:
        return self._files.read(name)

    def missing(self, names: Collection[str]) -> list[str]:
        return self._files.missing(names)

    def names(self) -> Iterator[str]:
        return self._files.names()

    def write(self, files: Mapping[str, bytes]) -> None:
        if files:
            raise StoreError(f"{self.label} is open only for reading")

    def delete(self, names: Collection[str]) -> None:
        """Leave the files, which the policy itself still needs."""
