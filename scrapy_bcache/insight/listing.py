"""A policy's pages, their contents, their records and their changes, as plain values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..changes import CHANGED, NEW, REMOVED
from ..errors import StoreError
from ..pages import document_of
from ..store import evicting, history
from ..store.models import Entry, Kind, Use
from ..store.store import BATCH, Store, batched
from ..tracking.trace import Trace
from .matching import NoSuchPage, at_url, no_such_page

SORTED_AT_ONCE = 10_000
STATUS_ORDER = [CHANGED, REMOVED, NEW]


@dataclass(frozen=True)
class PageInfo:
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
    info: PageInfo
    body: bytes
    text: str | None  # None unless it is text
    entries: list[int]  # all that its URL has


@dataclass(frozen=True)
class Read:
    entry: int
    url: str
    id: str
    ts: float  # seconds since 1970


@dataclass(frozen=True)
class PageChange:
    url: str
    status: str
    details: list[dict[str, Any]]  # each with query, id, old and new


def describe_pages(store: Store, found: Iterable[Entry]) -> Iterator[PageInfo]:
    for batch in batched(found, BATCH):
        files = evicting.file_facts(store, {name for entry in batch for name in entry.files})
        for entry in batch:
            yield PageInfo(
                entry=entry.id,
                url=entry.url,
                status=entry.head.status,
                type=entry.head.kind,
                trimmed=entry.layout is not None,
                original_bytes=entry.size,
                stored_bytes=sum(files[name].size for name in entry.files if name in files),
                fetched=entry.fetched,
            )


def stored_page(store: Store, url: str, entry_id: int | None) -> StoredPage:
    """Of several entries, the latest that isn't a redirect."""
    found = _entries_at(store, url, entry_id)
    entry = max(found, key=lambda entry: (entry.head.status // 100 != 3, entry.fetched))
    body = store.read(entry.file)
    if body is None:
        raise StoreError(f"the file of {entry.url} is missing or damaged; run `scrapy bcache check --fix`")
    text = None if entry.head.kind == "binary" else document_of(entry, body).text
    return StoredPage(next(describe_pages(store, [entry])), body, text, [other.id for other in found])


def reads(store: Store, url: str, entry_id: int | None) -> list[Read]:
    return [
        Read(entry.id, entry.url, record, ts / 1e6)
        for entry in _entries_at(store, url, entry_id)
        for record, ts in sorted(_latest(store.uses_of(entry)).items(), key=lambda pair: pair[1])
    ]


def changes(store: Store) -> Iterator[PageChange]:
    for batch in batched(history.all_changes(store), SORTED_AT_ONCE):
        batch.sort(key=lambda change: (STATUS_ORDER.index(change.status), change.url))
        yield from (PageChange(change.url, change.status, change.details) for change in batch)


def _entries_at(store: Store, url: str, entry_id: int | None) -> list[Entry]:
    found = at_url(store, url)
    if not found:
        raise no_such_page(store, url)
    chosen = [entry for entry in found if entry_id in (None, entry.id)]
    if not chosen:
        known = ", ".join(str(entry.id) for entry in found)
        raise NoSuchPage(f"{found[0].url} has no entry {entry_id}, only {known}")
    return chosen


def _latest(uses: list[Use]) -> dict[str, int]:
    oldest_first = sorted(uses, key=lambda use: use.ts)
    return {record: use.ts for use in oldest_first for record in _record_ids(use)}


def _record_ids(use: Use) -> list[str]:
    if use.kind == Kind.READS:
        return Trace.decode(use.trace).record_ids()
    return [""] if use.kind == Kind.ROOT else []
