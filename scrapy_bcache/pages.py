"""Turn what the store holds into what tracking works on, and back."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from .store.models import Entry, Head, Kind, Use
from .store.packing import checksum
from .store.saving import Save, save_all
from .store.store import Store
from .tracking.carry import Replay
from .tracking.document import Document
from .tracking.layout import Layout
from .tracking.trace import Trace, merge

HTML = "html"
GONE = (404, 410)
_NEVER_STORED = (401, 403, 407, 408, 429)


def is_storable(status: int) -> bool:
    """Whether this status is about the page, and not about the moment or the credentials."""
    return 200 <= status < 500 and status not in _NEVER_STORED


def without_userinfo(url: str) -> str:
    if "@" not in url:
        return url
    netloc = urlsplit(url).netloc
    return url.replace(netloc, netloc.rpartition("@")[2], 1)


def new_entry(key: bytes, url: str, head: Head, body: bytes, now: float, screenshot: bytes | None = None) -> Entry:
    name = checksum(body)
    picture = checksum(screenshot) if screenshot else None
    return Entry(key, without_userinfo(url), head, now, name, len(body), name, screenshot=picture)


def document_of(entry: Entry, body: bytes, url: str | None = None) -> Document:
    layout = None if entry.layout is None else Layout.decode(entry.layout)
    return Document(entry.head.final_url or url or entry.url, body, entry.head.encoding or "utf-8", layout)


def trace_of(uses: Iterable[Use]) -> Trace:
    traces = [Trace.decode(use.trace) for use in uses if use.trace]
    return traces[0] if len(traces) == 1 else merge(traces)


def use_of(trace: Trace, spider: bytes = b"", author: bytes = b"", kind: int = Kind.READS) -> Use:
    """`spider` keeps apart equal traces of different spiders, each of which has its own author."""
    encoded = trace.encode()
    digest = spider + hashlib.blake2b(encoded, digest_size=12, salt=bytes([kind])).digest()
    return Use(kind, digest, author, partial(_records, encoded) if kind == Kind.READS else "{}", encoded)


def _records(encoded: bytes) -> str:
    return Trace.decode(encoded).record_tree()


def _rebase(entry: Entry, body: bytes, uses: list[Use]) -> list[Use]:
    """Uses of another version of a page, as they would have been on this one."""
    traces = [Trace.decode(use.trace) for use in uses]
    if entry.head.kind == HTML and uses:
        traces = list(map(Replay(document_of(entry, body), merge(traces)).carry, traces))
    else:
        traces = [Trace(whole=trace.whole) for trace in traces]
    return [
        replace(use_of(trace, use.digest[:-12], use.author, use.kind), ts=use.ts)
        for use, trace in zip(uses, traces, strict=True)
    ]


def _agree(first: Entry, first_body: bytes, uses: list[Use], second: Entry, second_body: bytes) -> bool:
    if (first.head.status, first.head.kind) != (second.head.status, second.head.kind):
        return False
    return not Replay(document_of(second, second_body), trace_of(uses)).differences(document_of(first, first_body))


def save_pages(store: Store, saves: Sequence[Save]) -> int:
    """Returns the bytes in `data/` afterwards."""
    return save_all(store, saves, _rebase, _agree)
