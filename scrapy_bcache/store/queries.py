"""The queries that are asked both outside a write, to plan it, and inside, to see whether the plan still holds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

from .database import MAX_PARAMETERS, batched
from .models import ENTRY_COLUMNS, BlobRow, EntryRow

# SQLite looks each named parameter up among those before it, so long lists get slow.
MAX_NAMED_PARAMETERS = 200


def columns(table: str, names: Iterable[str]) -> str:
    """Return a list of columns for plain SQL. With its table, even `key` needs no quotes, which differ in MySQL."""
    return ", ".join(f"{table}.{name}" for name in names)


_BLOBS = f"SELECT {columns('b', BlobRow._fields)} FROM bcache_blobs b WHERE b.policy = :policy AND b.name IN"
_ENTRIES = f"SELECT {columns('e', ENTRY_COLUMNS)} FROM bcache_pages e WHERE e.policy = :policy AND e.key IN"


class Queries(ABC):
    """What `Store` and `WriteTransaction` can both be asked. Each says how it runs a statement."""

    @abstractmethod
    def quick_rows(self, statement: str, **parameters: Any) -> Sequence[Any]:
        """Run a query in plain SQL, which may use `:policy` for the policy's id. It doesn't import SQLAlchemy."""

    @abstractmethod
    def rows(self, statement: Any) -> Sequence[Any]:
        """Run a query that SQLAlchemy has built."""

    @abstractmethod
    def entry_row(self, values: Sequence[Any]) -> EntryRow:
        """Make an entry's row from the values of its columns."""

    def select(self, statement: Any, column: Any, values: Iterable[Any]) -> list[Any]:
        """Run a query of SQLAlchemy's for the rows in which a column has one of these values."""
        found: list[Any] = []
        for part in batched(values, MAX_PARAMETERS):
            found += self.rows(statement.where(column.in_(part)))
        return found

    def quick_select(self, statement: str, values: Iterable[Any]) -> list[Any]:
        """Like `select`, for plain SQL that ends in `IN`."""
        found: list[Any] = []
        for part in batched(values, MAX_NAMED_PARAMETERS):
            parameters = {f"v{number}": value for number, value in enumerate(part)}
            found += self.quick_rows(f"{statement} ({_placeholders(len(part))})", **parameters)
        return found

    def blob_rows(self, names: Collection[bytes]) -> dict[bytes, BlobRow]:
        """Return those of these blobs that exist, by name."""
        rows = map(BlobRow._make, self.quick_select(_BLOBS, names))
        return {row.name: row for row in rows}

    def entries_by_key(self, keys: Iterable[bytes]) -> dict[bytes, EntryRow]:
        """Return those of these keys' entries that exist, by key."""
        rows = map(self.entry_row, self.quick_select(_ENTRIES, keys))
        return {row.key: row for row in rows}


@lru_cache(maxsize=MAX_NAMED_PARAMETERS)
def _placeholders(count: int) -> str:
    return ", ".join(f":v{number}" for number in range(count))
