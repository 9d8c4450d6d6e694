"""The rows that the store holds, and what each costs of the budget."""

import zlib
from enum import IntEnum
from typing import Any, NamedTuple

from ..head import Head
from .packing import compress, decompress

BLOCK_BYTES = 4096  # a file takes a whole number of these
# What a row or a file takes beyond its long values: fixed columns, indexes and its name in the folder.
ENTRY_BYTES, TRACE_BYTES, BLOB_BYTES, FILE_NAME_BYTES = 190, 80, 50, 130
SLACK = 1.1  # a database's pages are never quite full


class Shape(IntEnum):
    """How far compaction has got with an entry, so that it needn't look at settled ones again."""

    ROOTED = 0  # its root record and others stand
    LOOSE = 1  # no root record, and it may shrink
    FAT = 2
    THIN = 3
    UNREAD = 4  # only its root record stands


class Kind(IntEnum):
    """What a row of the traces table stands for."""

    ROOT = 0  # the download itself, which keeps the page whole
    READS = 1
    QUERIES = 2  # a script's queries: they make no record, and go when the entry does


def encode_head(head: Head) -> bytes:
    """Return a head as its entry's row holds it."""
    return compress(head.to_json())


def decode_head(data: bytes) -> Head:
    """Undo `encode_head`. Damaged data raises one of the errors in `packing.DAMAGE`."""
    return Head.from_json(decompress(data))


class EntryRow(NamedTuple):
    """An entry as it is stored."""

    key: bytes
    url: str
    head: bytes
    fetched: float
    checksum: bytes  # of the body as it was downloaded
    size: int  # and its length
    body: bytes  # the name of a blob
    screenshot: bytes | None = None  # likewise
    layout: bytes | None = None  # set if the body is trimmed
    shape: int = Shape.UNREAD
    must_refetch: bool = False
    obstacle: str = ""  # the code of what kept the last compaction from trimming it
    id: int = 0

    @property
    def blobs(self) -> list[bytes]:
        return [self.body, self.screenshot] if self.screenshot else [self.body]

    @property
    def cost(self) -> int:
        return _row_cost(ENTRY_BYTES, self.url.encode(errors="replace"), self.head, self.layout, self.screenshot)

    def values(self) -> dict[str, Any]:
        """Return the columns to write, which are all but the id."""
        values = {**self._asdict(), "shape": int(self.shape), "url_hash": url_hash(self.url), "cost": self.cost}
        del values["id"]
        return values


class TraceRow(NamedTuple):
    """One transaction's trace on one entry as it is stored, or the entry's root record."""

    kind: int
    digest: bytes  # equal for repeats of one trace by one callback
    callback: bytes  # the name of a blob, or empty
    queries: bytes  # likewise
    records: str  # for the `requests` view
    data: bytes
    ts: int = 0

    @property
    def blobs(self) -> list[bytes]:
        return [name for name in (self.callback, self.queries) if name]

    @property
    def cost(self) -> int:
        return _row_cost(TRACE_BYTES, self.digest, self.digest, self.callback, self.queries, self.records, self.data)

    def values(self, entry_id: int) -> dict[str, Any]:
        """Return the columns to write, for the entry with this id."""
        return {**self._asdict(), "kind": int(self.kind), "entry": entry_id, "cost": self.cost}


ROOT_RECORD = TraceRow(Kind.ROOT, b"", b"", b"", '{"":1}', b"")


class Stored(NamedTuple):
    """An entry's row with those of its traces, oldest first."""

    row: EntryRow
    traces: list[TraceRow]

    @property
    def blobs(self) -> list[bytes]:
        return self.row.blobs + [name for trace in self.traces for name in trace.blobs]

    @property
    def cost(self) -> int:
        """Of the rows alone, without the blobs that they name."""
        return self.row.cost + sum(trace.cost for trace in self.traces)


class BlobRow(NamedTuple):
    """Packed bytes that are stored once, however many rows name them: a body, a screenshot, queries or a callback."""

    name: bytes  # the checksum of the unpacked bytes, or its start
    base: bytes | None  # the blob that it was compressed against
    size: int  # packed
    filed: int  # how many of those bytes are in a file
    data: bytes  # the rest
    refs: int = 0  # the entries and traces that name it
    dependents: int = 0  # the blobs that have it as their base
    serves: bytes | None = None  # the group of pages for which it is the base to take
    source: str | None = None  # the URL of a page that is or was a base, so that deleting the page can find it

    @property
    def file(self) -> str | None:
        """Its name in `data/`. It includes the base, as two writers may pack one body in different ways."""
        if not self.filed:
            return None
        return self.name.hex() + (f"-{self.base[:8].hex()}" if self.base else "")

    @property
    def cost(self) -> int:
        file = -(-self.filed // BLOCK_BYTES) * BLOCK_BYTES + FILE_NAME_BYTES if self.filed else 0
        return file + _row_cost(BLOB_BYTES + self.size - self.filed, self.name, self.name, self.base)

    @property
    def is_needed(self) -> bool:
        return self.refs > 0 or self.dependents > 0

    def values(self) -> dict[str, Any]:
        """Return the columns to write."""
        return {**self._asdict(), "cost": self.cost}


def url_hash(url: str) -> int:
    """Return a small number to index a URL by, since URLs may be of any length."""
    return zlib.crc32(url.encode(errors="replace")) >> 1


def _row_cost(fixed: int, *values: bytes | str | None) -> int:
    return int((fixed + sum(len(value) for value in values if value)) * SLACK)
