"""The tables. docs/storage.md describes them; a change here needs a new FORMAT and a migration."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from .models import ENTRY_COLUMNS, BlobRow, TraceRow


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
    _column("total", sa.BigInteger),  # the sum of the costs of its entries, traces and blobs
    _column("clock", sa.BigInteger),  # the last timestamp given out, in microseconds
    _column("sweeps", sa.BigInteger),  # how often files have been deleted
)

# A database may hold policies of earlier formats too, so a table that changes gets a new name.
entries = sa.Table(
    "bcache_pages",
    metadata,
    _row_id(),  # never reused, and new for each new body, so that traces can't meet the wrong one
    _policy(),
    _column("key", Digest),
    _column("url_hash", sa.Integer),
    _column("fetched", sa.Double),
    _column("checksum", Digest),
    _column("size", sa.BigInteger),
    _column("body", Digest),  # empty for a whole page that is in `data`
    _column("base", Digest, nullable=True),
    _column("template", Digest, nullable=True),
    _column("root", sa.BigInteger),
    _column("screenshot", Digest, nullable=True),
    _column("shape", sa.SmallInteger),
    _column("must_refetch", sa.Boolean),
    _column("obstacle", sa.String(32)),
    _column("cost", sa.BigInteger),
    _column("url", LongText),
    _column("head", Blob),
    _column("layout", Blob, nullable=True),
    _column("data", Blob, nullable=True),
    sa.Index("bcache_pages_key", "policy", "key", unique=True),
    sa.Index("bcache_pages_url", "policy", "url_hash", "id"),
    sa.Index("bcache_pages_shape", "policy", "shape", "id"),
    sqlite_autoincrement=True,
)

traces = sa.Table(
    "bcache_page_traces",
    metadata,
    _row_id(),
    _policy(),
    _column("entry", sa.BigInteger),
    _column("digest", Digest),
    _column("kind", sa.SmallInteger),
    _column("ts", sa.BigInteger),
    _column("callback", Digest),
    _column("queries", Digest),
    _column("cost", sa.BigInteger),
    _column("records", LongText),
    _column("data", Blob),
    sa.Index("bcache_page_traces_entry", "entry", "digest", unique=True),
)

blobs = sa.Table(
    "bcache_blobs",
    metadata,
    _row_id(),
    _policy(),
    _column("name", Digest),
    _column("base", Digest, nullable=True),
    _column("size", sa.BigInteger),
    _column("filed", sa.BigInteger),
    _column("refs", sa.BigInteger),
    _column("dependents", sa.BigInteger),
    _column("serves", Digest, nullable=True),
    _column("cost", sa.BigInteger),
    _column("source", LongText, nullable=True),
    _column("data", Blob),
    sa.Index("bcache_blobs_name", "policy", "name", unique=True),
    sa.Index("bcache_blobs_serves", "serves", sqlite_where=sa.text("serves IS NOT NULL")),
)

memos = sa.Table(
    "bcache_memos",
    metadata,
    _policy(primary_key=True),
    _column("name", Digest, primary_key=True),
    _column("value", Blob),
    sqlite_with_rowid=False,
)

# The columns in the order of the fields of the rows in models.py.
ENTRY = [entries.c[name] for name in ENTRY_COLUMNS]
TRACE = [traces.c[name] for name in TraceRow._fields]
BLOB = [blobs.c[name] for name in BlobRow._fields]

# For people with an SQLite shell. It unfolds the JSON of Trace.record_tree().
REQUESTS_VIEW = """
CREATE VIEW requests AS
WITH RECURSIVE walk(entry, ts, path, below) AS (
    SELECT id, root, '', 1 FROM bcache_pages WHERE root
  UNION ALL
    SELECT entry, ts, NULL, records FROM bcache_page_traces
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
SELECT bcache_pages.url AS url, walk.path AS id, max(walk.ts) / 1e6 AS ts
FROM walk JOIN bcache_pages ON bcache_pages.id = walk.entry
WHERE walk.below IS 1
GROUP BY walk.entry, walk.path
ORDER BY 3
"""
