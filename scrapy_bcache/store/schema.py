"""The tables. docs/storage.md describes them; a change here needs a new FORMAT and a migration."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

FORMAT = 1


class Digest(sa.LargeBinary):
    """Short bytes that can be indexed."""


class Blob(sa.LargeBinary):
    """Bytes of any length."""


class LongText(sa.Text):
    """Text of any length and script, compared exactly."""


# with_variant() would do the same, but importing MySQL's types slows every start.
@compiles(Digest, "mysql", "mariadb")
def _digest(*_: Any, **__: Any) -> str:
    return "VARBINARY(128)"


@compiles(Blob, "mysql", "mariadb")
def _blob(*_: Any, **__: Any) -> str:
    return "LONGBLOB"


@compiles(LongText, "mysql", "mariadb")
def _long_text(*_: Any, **__: Any) -> str:
    return "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"


def _column(name: str, kind: Any, **options: Any) -> "sa.Column[Any]":
    return sa.Column(name, kind, **{"nullable": False, **options})


def _row_id() -> "sa.Column[Any]":
    return _column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _policy(**options: Any) -> "sa.Column[Any]":
    return _column("policy", sa.Integer, autoincrement=False, **options)


metadata = sa.MetaData()

policies = sa.Table(
    "bcache_policies",
    metadata,
    _column("id", sa.Integer, primary_key=True),
    _column("name", Digest, unique=True),
    _column("format", sa.Integer),
    _column("salt", Digest),
    _column("total", sa.BigInteger),  # bytes in data/
    _column("clock", sa.BigInteger),  # the last timestamp given out, in microseconds
    _column("sweeps", sa.BigInteger),  # how often files have been deleted
)

entries = sa.Table(
    "bcache_entries",
    metadata,
    _row_id(),  # never reused, and new for each new body, so that uses can't meet the wrong one
    _policy(),
    _column("key", Digest),
    _column("url", LongText),
    _column("head", Blob),
    _column("fetched", sa.Double),
    _column("origin", Digest),
    _column("size", sa.BigInteger),
    _column("file", Digest),
    _column("layout", Blob, nullable=True),
    _column("screenshot", Digest, nullable=True),
    _column("shape", sa.SmallInteger),
    _column("wanted", sa.Boolean),
    _column("check_failed", sa.Boolean),
    sa.Index("bcache_entries_key", "policy", "key", unique=True),
    sa.Index("bcache_entries_shape", "policy", "shape", "id"),
    sqlite_autoincrement=True,
)

uses = sa.Table(
    "bcache_uses",
    metadata,
    _row_id(),
    _policy(),
    _column("entry", sa.BigInteger),
    _column("digest", Digest),
    _column("kind", sa.SmallInteger),
    _column("ts", sa.BigInteger),
    _column("author", Digest),
    _column("records", LongText),
    _column("trace", Blob),
    sa.Index("bcache_uses_entry", "entry", "digest", unique=True),
    sa.Index("bcache_uses_age", "policy", "kind", "ts", "id"),
)

files = sa.Table(
    "bcache_files",
    metadata,
    _policy(primary_key=True),
    _column("name", Digest, primary_key=True),
    _column("size", sa.BigInteger),
    _column("refs", sa.BigInteger),
    sqlite_with_rowid=False,
)

changes = sa.Table(
    "bcache_changes",
    metadata,
    _policy(primary_key=True),
    _column("key", Digest, primary_key=True),
    _column("url", LongText),
    _column("status", sa.String(16)),
    _column("details", Blob),
    _column("reported", sa.Boolean),  # a crawl has run to its end since
    sqlite_with_rowid=False,
)

deliveries = sa.Table(
    "bcache_deliveries",
    metadata,
    _policy(primary_key=True),
    _column("key", Digest, primary_key=True),
    _column("spider", Digest, primary_key=True),
    _column("delivered", Blob),
    _column("pending", Blob),
    _column("run", sa.BigInteger),  # the crawl that `pending` is from, or 0
    sqlite_with_rowid=False,
)

# For people with an SQLite shell. It unfolds the JSON of Trace.record_tree().
REQUESTS_VIEW = """
CREATE VIEW IF NOT EXISTS requests AS
WITH RECURSIVE walk(entry, ts, path, below) AS (
    SELECT entry, ts, NULL, records FROM bcache_uses
  UNION ALL
    SELECT walk.entry, walk.ts,
        CASE
            WHEN step.key = '' THEN coalesce(walk.path, '')
            WHEN sibling.value IS NULL THEN coalesce(walk.path || '/', '') || step.key
            ELSE coalesce(walk.path || '/', '')
                || substr(step.key, 1, instr(step.key, '/[') - 1) || ':' || sibling.value
        END,
        step.value
    FROM walk, json_each(walk.below) AS step, json_each(
        CASE WHEN instr(step.key, '/[') THEN substr(step.key, instr(step.key, '/[') + 1) ELSE '[null]' END
    ) AS sibling
    WHERE walk.below IS NOT 1
)
SELECT bcache_entries.url AS url, walk.path AS id, max(walk.ts) / 1e6 AS ts
FROM walk JOIN bcache_entries ON bcache_entries.id = walk.entry
WHERE walk.below IS 1
GROUP BY walk.entry, walk.path
ORDER BY 3
"""
