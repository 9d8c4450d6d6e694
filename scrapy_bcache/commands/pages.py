"""Find, describe and delete a policy's pages. `Policy` and the actions `list`, `show` and `delete` are built on this.

Pages are named by a URL as people type it, or by a pattern in which only `*` is special.
"""

import fnmatch
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations, islice
from urllib.parse import unquote

import sqlalchemy as sa

from ..errors import ConfigError, NoSuchPolicy, StoreError
from ..model.head import HTML, Head
from ..model.secrets import REDACTED, redact
from ..store import bases, disk, edits, history, index, schema, traces
from ..store.database import BATCH, batched
from ..store.edits import Rewrite
from ..store.entry import load, stored_head
from ..store.location import DATABASE_FILE, OWN_NAMES, Location
from ..store.models import EntryRow, Kind, Shape, Stored
from ..store.opening import open_store
from ..store.store import BLOB_FILE, Store

MAX_SPELLINGS = 256
USERINFO = re.compile(r"(?<=://)[^/?#]*@")


class NoSuchPage(ConfigError):
    """The policy has no page at this URL, or none that matches this pattern."""


def matching(store: Store, pattern: str | None) -> Iterator[EntryRow]:
    """Yield the entries that match. A URL that is in the policy matches only itself, even if it has a `*`."""
    if pattern is None:
        return store.entry_rows()
    found = at_url(store, pattern)
    if found or "*" not in pattern:
        return iter(found)
    matches = matcher(pattern)
    return (row for row in store.entry_rows() if matches(row.url))


def at_least_one(store: Store, pattern: str) -> Iterator[EntryRow]:
    """Like `matching`, but raise NoSuchPage if nothing matches."""
    found = matching(store, pattern)
    first = next(found, None)
    if first is None:
        raise no_such_page(store, pattern)
    return chain([first], found)


def at_url(store: Store, url: str) -> list[EntryRow]:
    """Return the entries at a URL, under the first of its spellings that has any."""
    for spelling in _spellings(url):
        if rows := index.at_url(store, spelling):
            return rows
    if f"={REDACTED}" in url:  # as `list` shows a URL that an earlier release stored with its real values
        matches = matcher(url, literal=True)
        return [row for row in store.entry_rows() if matches(row.url)]
    return []


def no_such_page(store: Store, pattern: str) -> NoSuchPage:
    """Return the error for a pattern that matches nothing. It shows no password."""
    shown = USERINFO.sub("", pattern, count=1)
    return NoSuchPage(f'{store.location.name} has no page "{shown}"; `scrapy bcache list` shows its URLs')


def matcher(pattern: str, literal: bool = False) -> Callable[[str], bool]:
    """Return a test for the URLs that a pattern means. If it is `literal`, a `*` is just a character."""
    globs = (re.sub(r"[\[?*]" if literal else r"[\[?]", r"[\g<0>]", spelling) for spelling in _spellings(pattern))
    test = re.compile("|".join(map(fnmatch.translate, globs))).match
    hidden = re.findall(rf"[?&]([^=&]+)={REDACTED}", pattern)
    return lambda url: any(map(test, {url, unquote(url), redact(url, hidden)}))


def _spellings(typed: str) -> list[str]:
    """Return a URL as typed, as Scrapy would escape it, and with or without the slash after a bare host.

    A URL is stored without the values of its ignored parameters. Which those are may be a setting of one spider's,
    so each choice of a few parameters is a spelling too.
    """
    from w3lib.url import safe_url_string

    # No database takes a NUL or half a character.
    url = re.sub("[\0\ud800-\udfff]", "\ufffd", USERINFO.sub("", typed.strip(), count=1))
    spellings = [url]
    with suppress(ValueError):
        spellings.append(safe_url_string(url))
    if host := re.fullmatch(r"(\w+://[^/?#*]+)/?", spellings[-1]):
        spellings += [host[1], host[1] + "/"]
    names = dict.fromkeys(re.findall(r"[?&]([^=&*]+)=", spellings[-1]))
    choices = (chosen for count in range(1, len(names) + 1) for chosen in combinations(names, count))
    spellings += [redact(spellings[-1], chosen) for chosen in islice(choices, MAX_SPELLINGS)]
    return list(dict.fromkeys(spellings))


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


def describe_pages(store: Store, found: Iterable[EntryRow]) -> Iterator[PageInfo]:
    """Yield a description of each entry, without reading any body."""
    for batch in batched(index.with_traces(store, found), BATCH):
        blobs = store.blob_rows({name for page in batch for name in page.row.blobs})
        terms = index.terms_of(store, (trace for page in batch for trace in page.traces))
        for row, its_traces in batch:
            head = _head(row)
            callbacks = filter(None, (traces.callback_of(trace, terms) for trace in its_traces))
            yield PageInfo(
                entry=row.id,
                url=row.url,
                status=head.status,
                type=head.kind,
                trimmed=row.layout is not None,
                original_bytes=row.size,
                stored_bytes=len(row.data or b"") + sum(blobs[name].size for name in row.blobs if name in blobs),
                fetched=row.fetched,
                method=head.method,
                callbacks=sorted({callback.name for callback in callbacks}),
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


def delete_pages(store: Store, pattern: str) -> int:
    """Delete the pages that match, with their history, and return their number."""
    matches = matcher(pattern, literal=bool(at_url(store, pattern)))
    earlier_versions = {name for name, urls in bases.sources(store).items() if any(map(matches, urls))}
    count = _delete(store, matching(store, pattern), earlier_versions)
    if not count and not earlier_versions:
        raise no_such_page(store, pattern)
    return count


def delete_unused(store: Store, seconds: float, pattern: str | None) -> int:
    """Delete the pages that no crawl or script has fetched or read for so long, and return their number."""
    since = store.now() - seconds
    old = index.with_traces(store, (row for row in matching(store, pattern) if row.fetched < since))
    return _delete(store, (page.row for page in old if all(trace.ts < since * 1e6 for trace in page.traces)), set())


def _delete(store: Store, found: Iterable[EntryRow], doomed: set[bytes]) -> int:
    """Delete entries. Pages that are compressed against one of them, or against a `doomed` body, are packed anew.

    Otherwise the deleted text would live on.
    """
    sources = bases.sources(store)
    keys, urls = set(), set()
    for batch in batched(found, BATCH):
        for row in edits.delete(store, [row.key for row in batch]):
            keys.add(row.key)
            urls.add(row.url)
            doomed.update({row.checksum} & sources.keys())
    doomed.update(name for name, held in sources.items() if not urls.isdisjoint(held))
    if keys or doomed:
        history.forget(store, keys, urls)
        if doomed:
            bases.dissolve(store, doomed)
        disk.release(store)
    return len(keys)


def delete_policy(location: Location) -> None:
    """Remove a policy, even a damaged one. Files in its folder that aren't the policy's are left."""
    if location.database_url or location.data_url:
        with open_store(location) as store, store.failures():
            store.files.delete([name for name in store.files.names() if BLOB_FILE.fullmatch(name)])
            with store.database.engine.begin() as connection:
                history.delete_all(connection, store.id)
                for table in schema.metadata.tables.values():
                    owner = table.c.id if table is schema.policies else table.c.policy
                    connection.execute(sa.delete(table).where(owner == store.id))
        if location.database_url:  # the folder may hold a local policy of the same name
            return
    elif not (location.folder / DATABASE_FILE).is_file():
        raise NoSuchPolicy(f"there is no policy {location.folder}")
    try:
        for name in (*OWN_NAMES, f"{DATABASE_FILE}-wal", f"{DATABASE_FILE}-shm"):
            path = location.folder / name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if not any(location.folder.iterdir()):
            location.folder.resolve().rmdir()
    except OSError as error:
        raise StoreError(f"{location.folder} can't be removed: {error}") from None


def forget_raw_reads(store: Store, found: Iterable[EntryRow]) -> int:
    """Return how many pages lost theirs. One that a crawl uses meanwhile keeps them."""
    count = 0
    html = (row for row in found if (head := stored_head(row)) and head.kind == HTML)
    for pages in batched(index.with_traces(store, html), BATCH):
        terms = index.terms_of(store, (row for page in pages for row in page.traces))
        count += len(edits.rewrite(store, [plan for page in pages if (plan := _without_raw_reads(page, terms))]))
    return count


def _without_raw_reads(page: Stored, terms: Mapping[bytes, bytes]) -> Rewrite | None:
    left = [row for row in page.traces if not traces.whole_reason(row, terms)]
    kinds = {row.kind for row in left}
    if left == page.traces or Kind.READS not in kinds:
        return None
    return Rewrite(page, Stored(page.row._replace(shape=Shape.ROOTED if Kind.ROOT in kinds else Shape.LOOSE), left))
