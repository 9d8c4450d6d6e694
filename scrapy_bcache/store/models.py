"""What the store holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from .packing import compress, decompress


class Shape(IntEnum):
    """How far compaction has got with an entry, so that it needn't look at settled ones again."""

    ROOTED = 0  # its root record and others stand
    LOOSE = 1  # no root record, and it may shrink
    FAT = 2
    THIN = 3
    UNREAD = 4  # only its root record stands


class Kind(IntEnum):
    ROOT = 0
    READS = 1
    QUERIES = 2  # a script's queries: they make no record, and go when the entry does


@dataclass
class Head:
    """A response without its body."""

    status: int
    headers: list[tuple[str, str]]  # as Latin-1
    kind: str  # html, xml, json, text or binary
    encoding: str | None = None
    final_url: str | None = None  # where a browser ended up, if not at the entry's URL
    never_trim: str = ""  # the reason, if any
    flags: list[str] = field(default_factory=list)
    protocol: str | None = None
    ip_address: str | None = None
    private: bool = False  # it is one user's, so no other page is compressed against it
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that the store keeps for the crawl

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name), None)

    def encode(self) -> bytes:
        return compress(json.dumps(list(vars(self).values()), separators=(",", ":")).encode())

    @classmethod
    def decode(cls, data: bytes) -> "Head":
        return cls(*json.loads(decompress(data)))


@dataclass
class Entry:
    key: bytes
    url: str
    head: Head
    fetched: float
    origin: bytes  # the checksum of the body as it was downloaded
    size: int  # and its length
    file: bytes
    layout: bytes | None = None  # set if the file is trimmed
    screenshot: bytes | None = None  # the name of its file
    shape: int = Shape.UNREAD
    wanted: bool = False  # the next crawl must fetch it whole
    check_failed: bool = False
    id: int = 0

    @property
    def files(self) -> list[bytes]:
        return [self.file, self.screenshot] if self.screenshot else [self.file]

    def to_row(self) -> dict[str, Any]:
        row = {**vars(self), "head": self.head.encode(), "layout": self.layout and compress(self.layout)}
        row["shape"] = int(self.shape)
        del row["id"]
        return row

    @classmethod
    def from_row(cls, row: Any) -> "Entry":
        row_id, _, key, url, head, fetched, origin, size, file, layout, screenshot, shape, wanted, failed = row
        layout = layout and decompress(layout)
        state = screenshot, shape, bool(wanted), bool(failed), row_id
        return cls(key, url, Head.decode(head), fetched, origin, size, file, layout, *state)


@dataclass
class Use:
    """The records of one transaction on one entry, with the trace that made them."""

    kind: int
    digest: bytes  # equal for repeats of one trace
    author: bytes  # identifies the code and arguments that last made it
    records: str | Callable[[], str]  # a function puts off the work, which a repeat never needs
    trace: bytes
    ts: int = 0
    id: int = 0

    def to_row(self) -> dict[str, Any]:
        row = {**vars(self), "kind": int(self.kind), "trace": self.trace and compress(self.trace)}
        row["records"] = self.records if isinstance(self.records, str) else self.records()
        del row["id"]
        return row

    @classmethod
    def from_row(cls, row: Any) -> "Use":
        row_id, _, _, digest, kind, ts, author, records, trace = row
        return cls(kind, digest, author, records, trace and decompress(trace), ts, row_id)


def root_use() -> Use:
    return Use(Kind.ROOT, b"", b"", '{"":1}', b"")
