"""Look into a policy's folder with SQL and zstd, as a user would."""

import sqlite3
import sys
from contextlib import closing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

from scrapy_bcache.store.packing import NO_BASE, decompress

MAGIC = b"\x28\xb5\x2f\xfd"


def query(policy, sql, *parameters):
    with closing(sqlite3.connect(policy / "requests.db")) as db, db:
        return db.execute(sql, parameters).fetchall()


def record_ids(policy, url=None):
    return sorted(id for found, id in query(policy, "SELECT url, id FROM requests") if url in (None, found))


def urls(policy):
    return sorted({url for (url,) in query(policy, "SELECT url FROM requests")})


def file_of(policy, name):
    """The file that a blob has, unless it lives in its row."""
    ((base,),) = query(policy, "SELECT base FROM bcache_blobs WHERE name = ?", name)
    return policy / "data" / (name.hex() + (f"-{base[:8].hex()}" if base else ""))


def _unpacked(policy, packed, base):
    if not packed.startswith(MAGIC):
        return packed
    if base and len(base) == 12:
        return zstd.ZstdDecompressor(zstd.ZstdDict(blob(policy, base))).decompress(packed)
    prefix = zstd.ZstdDict(blob(policy, base) if base else NO_BASE.content, is_raw=True).as_prefix
    return zstd.ZstdDecompressor(prefix).decompress(packed)


def blob(policy, name):
    ((base, filed, data),) = query(policy, "SELECT base, filed, data FROM bcache_blobs WHERE name = ?", name)
    return _unpacked(policy, file_of(policy, name).read_bytes() + data if filed else data, base)


def _body(policy, name, base, data):
    return blob(policy, name) if data is None else _unpacked(policy, data, base)


def bodies(policy):
    """The distinct bodies and screenshots of the entries."""
    found = {_body(policy, *row) for row in query(policy, "SELECT body, base, data FROM bcache_pages")}
    pictures = query(policy, "SELECT screenshot FROM bcache_pages WHERE screenshot NOT NULL")
    return sorted(found | {blob(policy, name) for (name,) in pictures})


def everything(policy):
    """Every file of the policy as it is, and every blob and compressed value unpacked, in one string of bytes."""
    parts = [*contents(policy).values(), *bodies(policy)]
    parts += [blob(policy, name) for (name,) in query(policy, "SELECT name FROM bcache_blobs")]
    parts += [decompress(value) for (value,) in query(policy, "SELECT value FROM bcache_memos")]
    columns = "id, head, template, layout, body, base, data"
    for entry, head, template, layout, *body in query(policy, f"SELECT {columns} FROM bcache_pages"):
        traces = query(policy, "SELECT records, data FROM bcache_page_traces WHERE entry = ? AND length(data)", entry)
        trimmed = _body(policy, *body) if layout else b""
        parts.append(decompress(head, blob(policy, template) if template else b""))
        parts += [decompress(data, trimmed + records.encode()) for records, data in traces]
    return b"\n".join(parts)


def counted(policy):
    """The bytes that the pages count against the budget, which leaves out the history."""
    return query(policy, "SELECT total FROM bcache_policies")[0][0]


def data_bytes(policy):
    return sum(file.stat().st_size for file in (policy / "data").iterdir())


def du(folder):
    return sum(path.stat().st_blocks for path in [folder, *folder.rglob("*")]) * 512


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
