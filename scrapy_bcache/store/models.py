"""The rows that the store holds, and what each costs of the budget."""

import math
import zlib
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

from ..model.notes import Description
from .packing import checksum, decompress, is_dictionary

FORMAT = 4
BLOCK_BYTES = 4096  # a file takes a whole number of these
TERM_NAME_BYTES = 10
# What a row or a file takes beyond its long values: fixed columns, indexes and its name in the folder.
ENTRY_BYTES = 180
TRACE_BYTES = 100
BLOB_BYTES = 50
FILE_NAME_BYTES = 130
SLACK = 1.1  # a database's pages are never quite full


class Shape(IntEnum):
    """How far compaction has got with an entry, so that it needn't look at settled ones again."""

    ROOTED = 0  # its root record and others stand
    LOOSE = 1  # no root record, and it may shrink
    FAT = 2  # no root record, and the strategy `fat` has done what it can
    THIN = 3  # likewise for `thin`
    UNREAD = 4  # only its root record stands


class Kind(IntEnum):
    """What a `TraceRow` stands for."""

    ROOT = 0  # the download itself, which keeps the page whole
    READS = 1
    QUERIES = 2  # only queries, of a script or an earlier version of a callback: no record, so they go with the entry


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
    def inline_body(self) -> "BlobRow | None":
        """Its body, if that is in the row, in the form of a blob."""
        if self.data is None:
            return None
        return BlobRow(self.body, self.base, size=len(self.data), filed=0, data=self.data)

    @property
    def blobs(self) -> list[bytes]:
        """The blobs that hold its body and its screenshot."""
        names = [self.body] if self.data is None else []
        if self.screenshot:
            names.append(self.screenshot)
        return names

    @property
    def references(self) -> list[bytes]:
        """All the blobs that it names, but for its base."""
        return [*self.blobs, self.template] if self.template else self.blobs

    @property
    def cost(self) -> int:
        url = self.url.encode(errors="replace")
        body = self._body_column
        return _row_cost(ENTRY_BYTES, url, self.head, self.layout, self.screenshot, self.data, self.base, body)

    @property
    def _body_column(self) -> bytes:
        """The body's name as it is stored. A whole page that is in the row doesn't repeat its checksum."""
        is_implied = self.data is not None and self.body == self.checksum
        return b"" if is_implied else self.body

    def describe(self) -> Description:
        """Return its head and its notes. If they are damaged, this raises one of the errors in `packing.DAMAGE`."""
        return Description.from_json(decompress(self.head, self.template_text))

    def values(self) -> dict[str, Any]:
        """Return the columns to write, which are all but the id."""
        values = self._asdict()
        del values["id"], values["template_text"]
        values["body"] = self._body_column
        values["shape"] = int(self.shape)
        values["must_refetch"] = bool(self.must_refetch)  # SQLite gives a number, which PostgreSQL wouldn't take
        values["url_hash"] = url_hash(self.url)
        values["cost"] = self.cost
        return values


ENTRY_COLUMNS = tuple(name for name in EntryRow._fields if name != "template_text")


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
        # The digest is in the index too.
        return _row_cost(TRACE_BYTES, self.digest, self.digest, self.callback, self.queries, self.records, self.data)

    def values(self, entry_id: int) -> dict[str, Any]:
        """Return the columns to write, for the entry with this id."""
        return {**self._asdict(), "kind": int(self.kind), "entry": entry_id, "cost": self.cost}


ROOT_RECORD = TraceRow(Kind.ROOT, digest=b"", callback=b"", queries=b"", records="", data=b"")
_BY_AGE = attrgetter("ts")


class Stored(NamedTuple):
    """An entry's row with those of its traces, oldest first."""

    row: EntryRow
    traces: list[TraceRow]

    @classmethod
    def of(cls, row: EntryRow, traces: list[TraceRow]) -> "Stored":
        """Put together an entry's row and the rows of its traces, which come in any order."""
        if row.root:
            traces.append(ROOT_RECORD._replace(ts=row.root))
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
        """Its name in `data/`, if it has a file."""
        return file_name(self.name, self.base) if self.filed else None

    @property
    def cost(self) -> int:
        bytes_in_row = self.size - self.filed  # not `len(data)`, as a dry run keeps its blobs without their data
        sources = self.source if is_dictionary(self.name) else None  # only those are long
        # The name is in the index too.
        cost = _row_cost(BLOB_BYTES + bytes_in_row, self.name, self.name, self.base, sources)
        if self.filed:
            cost += math.ceil(self.filed / BLOCK_BYTES) * BLOCK_BYTES + FILE_NAME_BYTES
        return cost

    @property
    def is_needed(self) -> bool:
        return self.refs > 0 or self.dependents > 0

    def values(self) -> dict[str, Any]:
        """Return the columns to write."""
        return {**self._asdict(), "cost": self.cost}


def file_name(name: bytes, base: bytes | None) -> str:
    """Return the name of a blob's file. It includes the base, as two writers may pack one body in different ways."""
    return f"{name.hex()}-{base[:8].hex()}" if base else name.hex()


def root_among(traces: list[TraceRow]) -> int:
    """Return the timestamp of the root record among some traces, or 0."""
    return next((row.ts for row in traces if row.kind == Kind.ROOT), 0)


def term_name(term: bytes) -> bytes:
    """Return the name of the blob that holds a term, or nothing for an empty one."""
    return checksum(term)[:TERM_NAME_BYTES] if term else b""


def url_hash(url: str) -> int:
    """Return a small number to index a URL by, since URLs may be of any length."""
    return zlib.crc32(url.encode(errors="replace")) >> 1  # so that it fits a signed column of 32 bits


def _row_cost(fixed: int, *values: bytes | str | None) -> int:
    return int((fixed + sum(map(len, filter(None, values)))) * SLACK)
