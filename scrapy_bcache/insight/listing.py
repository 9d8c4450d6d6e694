"""A policy's pages, their contents, their records and their changes, as plain values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..entry import load, stored_head
from ..errors import StoreError
from ..head import Head
from ..store import index
from ..store.database import BATCH, batched
from ..store.models import EntryRow, Kind, Stored
from ..store.store import Store
from .matching import NoSuchPage, at_url, no_such_page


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


def describe_pages(store: Store, found: Iterable[EntryRow]) -> Iterator[PageInfo]:
    """Yield a description of each entry, without reading any body."""
    for batch in batched(found, BATCH):
        blobs = store.blob_rows({name for row in batch for name in row.blobs})
        for row in batch:
            head = _head(row)
            yield PageInfo(
                entry=row.id,
                url=row.url,
                status=head.status,
                type=head.kind,
                trimmed=row.layout is not None,
                original_bytes=row.size,
                stored_bytes=sum(blobs[name].size for name in row.blobs if name in blobs),
                fetched=row.fetched,
            )


def heads(store: Store) -> Iterator[tuple[str, Head]]:
    """Yield the URL and the head of every entry, without reading any body."""
    return ((row.url, _head(row)) for row in store.entry_rows())


def stored_page(store: Store, url: str, entry_id: int | None) -> StoredPage:
    """Return what is stored for a URL. Of several entries, that is the latest that isn't a redirect."""
    found = _entries_at(store, url, entry_id)
    row = max(found, key=lambda row: (_head(row).status // 100 != 3, row.fetched))
    entry = load(store, Stored(row, []))
    if entry is None:
        raise _damaged(row)
    text = None if entry.head.kind == "binary" else entry.document().text
    return StoredPage(next(describe_pages(store, [row])), entry.body, text, [other.id for other in found])


def reads(store: Store, url: str, entry_id: int | None) -> list[Read]:
    """Return the records of a URL's entries, or of one of them, oldest first."""
    return [
        Read(page.row.id, page.row.url, record, ts / 1e6)
        for page in index.with_traces(store, _entries_at(store, url, entry_id))
        for record, ts in sorted(_records(store, page).items(), key=lambda pair: pair[1])
    ]


def _entries_at(store: Store, url: str, entry_id: int | None) -> list[EntryRow]:
    found = at_url(store, url)
    if not found:
        raise no_such_page(store, url)
    chosen = [entry for entry in found if entry_id in (None, entry.id)]
    if not chosen:
        known = ", ".join(str(entry.id) for entry in found)
        raise NoSuchPage(f"{found[0].url} has no entry {entry_id}, only {known}")
    return chosen


def _records(store: Store, page: Stored) -> dict[str, int]:
    """Return the latest timestamp of each record's id."""
    entry = load(store, page)
    if entry is None:
        raise _damaged(page.row)
    made = {record: row.ts for row, trace in entry.decoded if row.kind == Kind.READS for record in trace.record_ids()}
    return dict([("", row.ts) for row in page.traces if row.kind == Kind.ROOT], **made)


def _head(row: EntryRow) -> Head:
    head = stored_head(row)
    if head is None:
        raise _damaged(row)
    return head


def _damaged(row: EntryRow) -> StoreError:
    return StoreError(f"what is stored of {row.url} is missing or damaged; run `scrapy bcache check --fix`")
