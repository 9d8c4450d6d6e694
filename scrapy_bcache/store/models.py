"""The rows that the store holds, and what each costs of the budget."""

import zlib
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

from ..model.head import Head
from .packing import checksum, decompress, is_dictionary

FORMAT = 4
BLOCK_BYTES = 4096  # a file takes a whole number of these
TERM_NAME_BYTES = 10
# What a row or a file takes beyond its long values: fixed columns, indexes and its name in the folder.
ENTRY_BYTES, TRACE_BYTES, BLOB_BYTES, FILE_NAME_BYTES = 180, 100, 50, 130
SLACK = 1.1  # a database's pages are never quite full


class Shape(IntEnum):
    """How far compaction has got with an entry, so that it needn't look at settled ones again."""

    ROOTED = 0  # its root record and others stand
    LOOSE = 1  # no root record, and it may shrink
    FAT = 2
    THIN = 3
    UNREAD = 4  # only its root record stands


class Kind(IntEnum):
    """What a `TraceRow` stands for."""

    ROOT = 0  # the download itself, which keeps the page whole
    READS = 1
    QUERIES = 2  # a script's queries: they make no record, and go when the entry does


class EntryRow(NamedTuple):
    """An entry as it is stored. A small body is in the row itself, and a large one in the blob that it names."""

    key: bytes
    url: str
    head: bytes  # compressed against its template
    fetched: float
    checksum: bytes  # of the body as it was downloaded
    size: int  # and its length
    body: bytes  # the name of the stored body, which for a whole page is its checksum
    screenshot: bytes | None = None  # the name of a blob
    layout: bytes | None = None  # set if the body is trimmed
    shape: int = Shape.UNREAD
    must_refetch: bool = False
    obstacle: str = ""  # the code of what kept the last compaction from trimming it
    id: int = 0
    root: int = 0  # the timestamp of its root record, or 0 if that has been given up
    data: bytes | None = None  # the packed body, if it is in the row
    base: bytes | None = None  # the blob that `data` was compressed against
    template: bytes | None = None  # the term that `head` was compressed against
    template_text: bytes = b""  # its content, or nothing if that is damaged; this is no column

    @property
    def blobs(self) -> list[bytes]:
        """The blobs that hold its body and its screenshot."""
        return [name for name in (self.body if self.data is None else None, self.screenshot) if name]

    @property
    def references(self) -> list[bytes]:
        """All the blobs that it names, but for its base."""
        return [*self.blobs, self.template] if self.template else self.blobs

    @property
    def cost(self) -> int:
        values = self.url.encode(errors="replace"), self.head, self.layout, self.screenshot, self.data, self.base
        return _row_cost(ENTRY_BYTES, *values, self._written_body)

    @property
    def _written_body(self) -> bytes:
        return b"" if self.data is not None and self.body == self.checksum else self.body

    def decode_head(self) -> Head:
        """Return its head. A damaged one raises one of the errors in `packing.DAMAGE`."""
        return Head.from_json(decompress(self.head, self.template_text))

    def values(self) -> dict[str, Any]:
        """Return the columns to write, which are all but the id."""
        values = {**self._asdict(), "shape": int(self.shape), "url_hash": url_hash(self.url), "cost": self.cost}
        del values["id"], values["template_text"]
        return {**values, "body": self._written_body}


ENTRY_COLUMNS = EntryRow._fields[:-1]


class TraceRow(NamedTuple):
    """One transaction's trace on one entry as it is stored.

    The entry's root record is passed around as one too, although it is only a timestamp in the entry's own row.
    """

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
        if self.kind == Kind.ROOT:
            return 0
        return _row_cost(TRACE_BYTES, self.digest, self.digest, self.callback, self.queries, self.records, self.data)

    def values(self, entry_id: int) -> dict[str, Any]:
        """Return the columns to write, for the entry with this id."""
        return {**self._asdict(), "kind": int(self.kind), "entry": entry_id, "cost": self.cost}


ROOT_RECORD = TraceRow(Kind.ROOT, b"", b"", b"", "", b"")
_BY_AGE = attrgetter("ts")


class Stored(NamedTuple):
    """An entry's row with those of its traces, oldest first."""

    row: EntryRow
    traces: list[TraceRow]

    @classmethod
    def of(cls, row: EntryRow, traces: list[TraceRow]) -> "Stored":
        """Put together an entry's row and the rows of its traces, which come in any order."""
        if row.root:
            traces.append(TraceRow(*ROOT_RECORD[:-1], row.root))  # type: ignore[call-arg, unused-ignore]
        traces.sort(key=_BY_AGE)
        return cls(row, traces)

    @property
    def terms(self) -> set[bytes]:
        """The names of the queries and callbacks of its traces."""
        return {name for trace in self.traces for name in trace.blobs}

    @property
    def references(self) -> list[bytes]:
        """The blobs that its rows name, each as often as they do."""
        return self.row.references + [name for trace in self.traces for name in trace.blobs]

    @property
    def cost(self) -> int:
        """Of the rows alone, without the blobs that they name."""
        return self.row.cost + sum(trace.cost for trace in self.traces)


class BlobRow(NamedTuple):
    """Packed bytes that are stored once, however many rows name them.

    A blob is a large body, a screenshot, a base, a dictionary or a *term*: a small text that many pages share, such
    as a list of queries, a callback or a template for heads.
    """

    name: bytes  # the checksum of the unpacked bytes, or its start
    base: bytes | None  # the blob that it was compressed against
    size: int  # packed
    filed: int  # how many of those bytes are in a file
    data: bytes  # the rest
    refs: int = 0  # the entries and traces that name it
    dependents: int = 0  # the blobs and entries that have it as their base
    serves: bytes | None = None  # the group of pages for which it is the base to take
    source: str | None = None  # of a base, the URLs of the pages whose text it holds, one to a line

    @property
    def file(self) -> str | None:
        """Its name in `data/`. It includes the base, as two writers may pack one body in different ways."""
        if not self.filed:
            return None
        return self.name.hex() + (f"-{self.base[:8].hex()}" if self.base else "")

    @property
    def cost(self) -> int:
        file = -(-self.filed // BLOCK_BYTES) * BLOCK_BYTES + FILE_NAME_BYTES if self.filed else 0
        sources = self.source if is_dictionary(self.name) else None
        return file + _row_cost(BLOB_BYTES + self.size - self.filed, self.name, self.name, self.base, sources)

    @property
    def is_needed(self) -> bool:
        return self.refs > 0 or self.dependents > 0

    def values(self) -> dict[str, Any]:
        """Return the columns to write."""
        return {**self._asdict(), "cost": self.cost}


def root_among(traces: list[TraceRow]) -> int:
    """Return the timestamp of the root record among some traces, or 0."""
    return next((row.ts for row in traces if row.kind == Kind.ROOT), 0)


def term_name(term: bytes) -> bytes:
    """Return the name of the blob that holds a term, or nothing for an empty one."""
    return term and checksum(term)[:TERM_NAME_BYTES]


def url_hash(url: str) -> int:
    """Return a small number to index a URL by, since URLs may be of any length."""
    return zlib.crc32(url.encode(errors="replace")) >> 1


def _row_cost(fixed: int, *values: bytes | str | None) -> int:
    return int((fixed + sum(len(value) for value in values if value)) * SLACK)
