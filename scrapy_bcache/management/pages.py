"""Describe a policy's pages, for `list` and `show`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..errors import StoreError
from ..model.head import Head
from ..store import index, traces
from ..store.database import BATCH, batched
from ..store.entry import Entry, load, stored_description, stored_head
from ..store.models import BlobRow, EntryRow, Kind, Stored
from ..store.store import Store
from .matching import NoSuchPage, at_url, no_such_page

ROOT_RECORD_ID = ""


@dataclass(frozen=True)
class PageInfo:
    """An entry, without its body."""

    entry: int  # tells apart the entries of one URL
    url: str
    status: int
    type: str  # html, xml, json, text or binary
    trimmed: bool
    original_bytes: int
    stored_bytes: int
    fetched: float  # seconds since 1970
    method: str
    callbacks: list[str]  # the names of those that have read it


@dataclass(frozen=True)
class StoredPage:
    """An entry with its body, as it is stored."""

    info: PageInfo
    body: bytes
    text: str | None  # None unless it is text
    entries: list[int]  # all that its URL has


@dataclass(frozen=True)
class Read:
    """A record: when a node of a page was last read."""

    entry: int
    url: str
    id: str
    ts: float  # seconds since 1970


def describe_pages(store: Store, rows: Iterable[EntryRow]) -> Iterator[PageInfo]:
    """Yield a description of each entry, without reading any body."""
    for batch in batched(index.with_traces(store, rows), BATCH):
        blobs = store.blob_rows({name for page in batch for name in page.row.blobs})
        terms = store.terms_of(trace for page in batch for trace in page.traces)
        for page in batch:
            yield _describe(page, blobs, terms)


def _describe(page: Stored, blobs: Mapping[bytes, BlobRow], terms: Mapping[bytes, bytes]) -> PageInfo:
    row = page.row
    head = _head(row)
    bytes_in_row = len(row.data or b"")
    bytes_in_blobs = sum(blobs[name].size for name in row.blobs if name in blobs)
    callbacks = [traces.callback_of(trace, terms) for trace in page.traces]
    return PageInfo(
        entry=row.id,
        url=row.url,
        status=head.status,
        type=head.kind,
        trimmed=row.layout is not None,
        original_bytes=row.size,
        stored_bytes=bytes_in_row + bytes_in_blobs,
        fetched=row.fetched,
        method=head.method,
        callbacks=sorted({callback.name for callback in callbacks if callback}),
    )


def heads(store: Store) -> Iterator[tuple[str, Head]]:
    """Yield the URL and the head of every entry, without reading any body."""
    for row in store.entry_rows():
        yield row.url, _head(row)


def stored_page(store: Store, url: str, entry_id: int | None) -> StoredPage:
    """Return what is stored for a URL. Of several entries that is the latest, but redirects and suspects come last."""
    rows = _entries_at(store, url, entry_id)
    latest = max(rows, key=_merit)
    entry = _entry(store, Stored(latest, []))
    return StoredPage(
        info=next(describe_pages(store, [latest])),
        body=entry.body,
        text=None if entry.head.kind == "binary" else entry.document().text,
        entries=[row.id for row in rows],
    )


def _merit(row: EntryRow) -> tuple[bool, bool, float]:
    is_redirect = 300 <= _head(row).status < 400
    return not is_redirect, not _is_suspect(row), row.fetched


def has_good_copy_beside_it(store: Store, entry: Entry) -> bool:
    """Return whether an entry is a suspect, such as a block page, whose request has a good copy too.

    An offline crawl gets that copy, and so should whoever asks for the policy's pages.
    """
    if entry.notes.suspicion is None:
        return False
    shared_part = entry.key[:-1]  # the last byte tells a request's copies apart
    copies = store.find([(shared_part + b"\x00", shared_part + b"\xff")])
    return not all(_is_suspect(copy.row) for copy, _blob in copies)


def _is_suspect(row: EntryRow) -> bool:
    description = stored_description(row)
    return description is not None and description.notes.suspicion is not None


def reads(store: Store, url: str, entry_id: int | None) -> list[Read]:
    """Return the records of a URL's entries, or of one of them. Those of each entry come oldest first."""
    found = []
    for page in index.with_traces(store, _entries_at(store, url, entry_id)):
        timestamps = _latest_timestamps(store, page)
        own = [Read(page.row.id, page.row.url, record_id, ts / 1e6) for record_id, ts in timestamps.items()]
        found += sorted(own, key=lambda read: read.ts)
    return found


def _entries_at(store: Store, url: str, entry_id: int | None) -> list[EntryRow]:
    rows = at_url(store, url)
    if not rows:
        raise no_such_page(store, url)
    if entry_id is None:
        return rows
    chosen = [row for row in rows if row.id == entry_id]
    if not chosen:
        known = ", ".join(str(row.id) for row in rows)
        raise NoSuchPage(f"{rows[0].url} has no entry {entry_id}, only {known}")
    return chosen


def _latest_timestamps(store: Store, page: Stored) -> dict[str, int]:
    """Return the timestamp of each of a page's records, by its id."""
    timestamps = {ROOT_RECORD_ID: page.row.root} if page.row.root else {}
    for row, trace in _entry(store, page).decoded:  # oldest first, so that the latest read of an id stands
        if row.kind == Kind.READS:
            timestamps.update(dict.fromkeys(trace.record_ids(), row.ts))
    return timestamps


def _entry(store: Store, page: Stored) -> Entry:
    entry = load(store, page)
    if entry is None:
        raise _damaged(page.row)
    return entry


def _head(row: EntryRow) -> Head:
    head = stored_head(row)
    if head is None:
        raise _damaged(row)
    return head


def _damaged(row: EntryRow) -> StoreError:
    return StoreError(f"what is stored of {row.url} is missing or damaged; run `scrapy bcache check --fix`")
