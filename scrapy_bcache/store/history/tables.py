"""The history's tables. A `data` column holds compressed JSON, of which SQL needs to know nothing."""

import json
from typing import Any

import sqlalchemy as sa

from ..packing import compress, decompress
from ..schema import Blob, Digest, metadata
from ..schema import deliveries as deliveries


def to_data(value: Any) -> bytes:
    """Turn a JSON value into the bytes of a `data` column."""
    return compress(json.dumps(value, separators=(",", ":")).encode())


def from_data(data: bytes) -> Any:
    """Return the JSON value in a `data` column."""
    return json.loads(decompress(data))


def _table(name: str, key: dict[str, Any], other: dict[str, Any], *indexes: sa.Index, small: bool = True) -> sa.Table:
    """Define a table whose rows each belong to a policy. SQLite keeps small rows best inside their key's index."""
    columns = [sa.Column(n, t, primary_key=True, autoincrement=False) for n, t in {"policy": sa.Integer, **key}.items()]
    columns += [sa.Column(n, t, nullable=False) for n, t in other.items()]
    return sa.Table(name, metadata, *columns, *indexes, sqlite_with_rowid=not small)


# One row for each of the last crawls that asked the server about pages.
crawls = _table("bcache_crawls", {"number": sa.Integer}, {"data": Blob}, small=False)

# A crawl's changes of one subject (page or item) and status, many to a row because URLs compress well together.
change_lists = _table(
    "bcache_change_lists",
    {"crawl": sa.Integer, "subject": sa.String(8), "status": sa.String(8), "part": sa.Integer},
    {"length": sa.Integer, "data": Blob},
    small=False,
)

# A few bytes for every page that was ever checked, so that it is still known when its entry has gone.
sightings = _table(
    "bcache_sightings",
    {"name": Digest},
    {"key": Digest, "digests": Digest, "status": sa.SmallInteger, "crawl": sa.Integer},
)

# The fields of every item that has a key.
items = _table(
    "bcache_items", {"key": Digest, "spider": Digest}, {"arguments": Digest, "crawl": sa.Integer, "data": Blob}
)

# How often each query of each callback finds something.
queries = _table("bcache_query_health", {"spider": Digest, "query": Digest}, {"data": Blob}, small=False)

# The pages on which a query that usually matches has found nothing, each with the values that it used to give.
gaps = _table(
    "bcache_gaps",
    {"query": Digest, "key": Digest},
    {"data": Blob},
    sa.Index("bcache_gaps_key", "policy", "key"),
    small=False,
)

ALL = (crawls, change_lists, sightings, deliveries, items, queries, gaps)
