"""Look into a policy's folder as a user would, with no help from the package."""

import sqlite3
import sys
from contextlib import closing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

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


def blob(policy, name):
    ((base, filed, data),) = query(policy, "SELECT base, filed, data FROM bcache_blobs WHERE name = ?", name)
    packed = file_of(policy, name).read_bytes() + data if filed else data
    prefix = base and zstd.ZstdDict(blob(policy, base), is_raw=True).as_prefix
    return zstd.ZstdDecompressor(prefix).decompress(packed) if packed.startswith(MAGIC) else packed


def bodies(policy):
    """The distinct bodies and screenshots of the entries."""
    names = {name for row in query(policy, "SELECT body, screenshot FROM bcache_responses") for name in row if name}
    return sorted(blob(policy, name) for name in names)


def everything(policy):
    """Every file of the policy as it is, and every blob and compressed value unpacked, in one string of bytes."""
    from scrapy_bcache.store.packing import decompress

    parts = [*contents(policy).values()]
    parts += [blob(policy, name) for (name,) in query(policy, "SELECT name FROM bcache_blobs")]
    parts += [decompress(value) for (value,) in query(policy, "SELECT value FROM bcache_memos")]
    for entry, head, layout, body in query(policy, "SELECT id, head, layout, body FROM bcache_responses"):
        traces = query(policy, "SELECT data FROM bcache_traces WHERE entry = ? AND length(data)", entry)
        parts += [decompress(head), *(decompress(data, blob(policy, body) if layout else b"") for (data,) in traces)]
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
