"""The history's tables. A `data` column holds compressed JSON, of which SQL needs to know nothing."""

import json
from typing import Any

import sqlalchemy as sa

from ...store.packing import compress, decompress
from ...store.schema import Blob, Digest
from ...store.store import Store
from ...store.writing import WriteTransaction

metadata = sa.MetaData()


def to_data(value: Any) -> bytes:
    """Turn a JSON value into the bytes of a `data` column."""
    return compress(json.dumps(value, separators=(",", ":")).encode())


def from_data(data: bytes) -> Any:
    """Return the JSON value in a `data` column."""
    return json.loads(decompress(data))


def rows_of(source: Store | WriteTransaction, table: sa.Table, *conditions: Any) -> list[tuple[Any, Any]]:
    """Return a policy's rows in the order of their keys, each with its data. It may be asked inside a write."""
    policy = source.id if isinstance(source, Store) else source.policy
    select = sa.select(table).where(table.c.policy == policy, *conditions).order_by(*table.primary_key)
    if isinstance(source, WriteTransaction):
        return [(row, from_data(row.data)) for row in source.connection.execute(select)]
    with source.failures():
        return [(row, from_data(row.data)) for row in source.rows(select)]


def _table(name: str, key: dict[str, Any], other: dict[str, Any], *indexes: sa.Index, small: bool = True) -> sa.Table:
    """Define a table whose rows each belong to a policy. SQLite keeps small rows best inside their key's index."""
    columns = [sa.Column(n, t, primary_key=True, autoincrement=False) for n, t in {"policy": sa.Integer, **key}.items()]
    columns += [sa.Column(n, t, nullable=False) for n, t in other.items()]
    return sa.Table(name, metadata, *columns, *indexes, sqlite_with_rowid=not small)


# One row for each of the last crawls that asked the server about pages.
crawls = _table("bcache_crawls", {"number": sa.Integer}, {"data": Blob}, small=False)

# A crawl's changes of one status and subject (see `subject_of`), many to a row as URLs compress well together.
change_lists = _table(
    "bcache_change_lists",
    {"crawl": sa.Integer, "subject": sa.String(8), "status": sa.String(8), "part": sa.Integer},
    {"length": sa.Integer, "data": Blob},
    small=False,
)

# A few bytes for every page that a spider has ever checked, so that it is still known when its entry has gone.
last_seen = _table(
    "bcache_sightings",
    {"name": Digest},
    {"key": Digest, "digests": Digest, "status": sa.SmallInteger, "crawl": sa.Integer},
)

# The digests of the items that were delivered, by their page's name or their own key. `run` is that of `pending`, or 0.
deliveries = _table(
    "bcache_deliveries", {"key": Digest, "spider": Digest}, {"delivered": Blob, "pending": Blob, "run": sa.BigInteger}
)

# The fields of every item that has a key.
items = _table(
    "bcache_items", {"key": Digest, "spider": Digest}, {"arguments": Digest, "crawl": sa.Integer, "data": Blob}
)

# How often each check, such as a query or a field of a callback, passes.
checks = _table("bcache_query_health", {"spider": Digest, "query": Digest}, {"data": Blob}, small=False)

# The pages on which a check that usually passes has failed, each with the evidence for a suggestion.
failing_pages = _table(
    "bcache_gaps",
    {"query": Digest, "key": Digest},
    {"data": Blob},
    sa.Index("bcache_gaps_key", "policy", "key"),
    small=False,
)

ALL = (crawls, change_lists, last_seen, deliveries, items, checks, failing_pages)
