"""The history's tables. A `data` column holds compressed JSON, of which SQL needs to know nothing."""

import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from ...store.packing import compress, decompress
from ...store.schema import Blob, Digest
from ...store.store import Store
from ...store.writing import WriteTransaction

metadata = sa.MetaData()


def _table(
    name: str, key: dict[str, Any], other: dict[str, Any], *indexes: sa.Index, has_large_rows: bool = False
) -> sa.Table:
    """Define a table whose rows each belong to a policy. SQLite keeps small rows best inside their key's index."""
    columns: list[sa.Column[Any]] = []
    for column, type_ in {"policy": sa.Integer, **key}.items():
        columns.append(sa.Column(column, type_, primary_key=True, autoincrement=False))
    for column, type_ in other.items():
        columns.append(sa.Column(column, type_, nullable=False))
    return sa.Table(name, metadata, *columns, *indexes, sqlite_with_rowid=has_large_rows)


# One row for each of the last crawls that asked the server about pages.
crawls = _table("bcache_crawls", {"number": sa.Integer}, {"data": Blob}, has_large_rows=True)

# One row for each part of a list of changes. `length` is its number of changes.
change_lists = _table(
    "bcache_change_lists",
    {"crawl": sa.Integer, "subject": sa.String(8), "status": sa.String(8), "part": sa.Integer},
    {"length": sa.Integer, "data": Blob},
    has_large_rows=True,
)

# A few bytes for every page that a spider has ever checked, so that it is still known when its entry has gone.
last_seen = _table(
    "bcache_sightings",
    {"name": Digest},
    {"key": Digest, "digests": Digest, "status": sa.SmallInteger, "crawl": sa.Integer},
)

# The digests of the items that were delivered, by their page's name or their own key.
deliveries = _table(
    "bcache_deliveries",
    {"key": Digest, "spider": Digest},
    {"delivered": Blob, "pending": Blob, "run": sa.BigInteger},
)

# The fields of every item that has a key.
items = _table(
    "bcache_items",
    {"key": Digest, "spider": Digest},
    {"arguments": Digest, "crawl": sa.Integer, "data": Blob},
)

# How often each check, such as a query or a field of a callback, passes. `query` is the check's id.
checks = _table("bcache_query_health", {"spider": Digest, "query": Digest}, {"data": Blob}, has_large_rows=True)

# The pages on which a check that usually passes has failed, each with the evidence for a suggestion.
failing_pages = _table(
    "bcache_gaps",
    {"query": Digest, "key": Digest},
    {"data": Blob},
    sa.Index("bcache_gaps_key", "policy", "key"),
    has_large_rows=True,
)

ALL = (crawls, change_lists, last_seen, deliveries, items, checks, failing_pages)


def to_data(value: Any) -> bytes:
    """Turn a JSON value into the bytes of a `data` column."""
    return compress(json.dumps(value, separators=(",", ":")).encode())


def from_data(data: bytes) -> Any:
    """Return the JSON value in a `data` column."""
    return json.loads(decompress(data))


def data_in(source: Store | WriteTransaction, table: sa.Table, *conditions: Any) -> list[Any]:
    """Return the data of a policy's rows, in the order of their keys. Inside a write, the source is its transaction."""
    select = sa.select(table).where(*conditions).order_by(*table.primary_key)
    if isinstance(source, WriteTransaction):
        rows = source.connection.execute(select.where(table.c.policy == source.policy))
        return [from_data(row.data) for row in rows]
    with source.failures():  # damaged data is a failure of the storage too
        return [from_data(row.data) for row in source.rows(select.where(table.c.policy == source.id))]


def select_where_in(write: WriteTransaction, column: Any, values: Iterable[Any], *conditions: Any) -> list[Any]:
    """Return the policy's rows that have one of these values in a column."""
    table = column.table
    return write.select(sa.select(table).where(table.c.policy == write.policy, *conditions), column, values)


def delete_where_in(write: WriteTransaction, column: Any, values: Iterable[Any], *conditions: Any) -> None:
    """Delete the policy's rows that have one of these values in a column."""
    table = column.table
    write.change(sa.delete(table).where(table.c.policy == write.policy, *conditions), column, values)
