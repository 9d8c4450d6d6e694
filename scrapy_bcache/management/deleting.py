"""Delete pages, their raw reads, or a whole policy."""

import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import sqlalchemy as sa

from ..errors import NoSuchPolicy, StoreError
from ..model.head import HTML
from ..store import disk, dissolving, edits, history, index, schema, traces
from ..store.checking import without_files_of_local_policy
from ..store.database import BATCH, batched
from ..store.edits import Rewrite
from ..store.entry import stored_head
from ..store.location import DATABASE_FILE, OWN_NAMES, Location
from ..store.models import EntryRow, Kind, Shape, Stored
from ..store.opening import open_store
from ..store.store import BLOB_FILE, Store
from .matching import at_least_one, at_url, matcher, matching, no_such_page


def delete_pages(store: Store, pattern: str) -> int:
    """Delete the pages that match, with their history, and return their number.

    An earlier version of such a page may live on as the base of others, even after its entry has gone. That goes too.
    """
    is_a_stored_url = bool(at_url(store, pattern))
    matches = matcher(pattern, literal=is_a_stored_url)
    earlier_versions = {name for name, urls in dissolving.sources(store).items() if any(map(matches, urls))}
    count = _delete(store, matching(store, pattern), earlier_versions)
    if count == 0 and not earlier_versions:
        raise no_such_page(store, pattern)
    return count


def delete_unused(store: Store, seconds: float, pattern: str | None) -> int:
    """Delete the pages that no crawl or script has fetched or read for so long, and return their number."""
    since = store.now() - seconds

    def is_unread(page: Stored) -> bool:
        return all(trace.ts < since * 1e6 for trace in page.traces)

    fetched_before = (row for row in matching(store, pattern) if row.fetched < since)
    unused = (page.row for page in index.with_traces(store, fetched_before) if is_unread(page))
    return _delete(store, unused)


def _delete(store: Store, rows: Iterable[EntryRow], other_bases: Collection[bytes] = ()) -> int:
    """Delete entries, and return their number.

    Pages that are compressed against one of them, or against one of `other_bases`, are packed anew. Otherwise the
    deleted text would live on.
    """
    urls_in_bases = dissolving.sources(store)  # by the name of the base, which is its checksum if it is a page
    doomed_bases = set(other_bases)
    deleted_keys = set()
    deleted_urls = set()
    for batch in batched(rows, BATCH):
        for row in edits.delete(store, [row.key for row in batch]):
            deleted_keys.add(row.key)
            deleted_urls.add(row.url)
            if row.checksum in urls_in_bases:  # the same body may have become a base under another URL
                doomed_bases.add(row.checksum)
    for name, urls in urls_in_bases.items():
        if not deleted_urls.isdisjoint(urls):
            doomed_bases.add(name)

    if not deleted_keys and not doomed_bases:
        return 0
    history.forget(store, deleted_keys, deleted_urls)
    if doomed_bases:
        dissolving.dissolve(store, doomed_bases)
    disk.release(store)
    return len(deleted_keys)


def forget_raw_reads(store: Store, pattern: str | None) -> int:
    """Forget the reads of whole pages, and return how many pages lost theirs.

    A page that has no other read keeps them, as it would be trimmed to nothing. So does one that a crawl uses
    meanwhile.
    """
    rows = store.entry_rows() if pattern is None else at_least_one(store, pattern)
    count = 0
    for pages in batched(index.with_traces(store, filter(_is_html, rows)), BATCH):
        terms = store.terms_of(trace for page in pages for trace in page.traces)
        rewrites = [_without_raw_reads(page, terms) for page in pages]
        count += len(edits.rewrite(store, [rewrite for rewrite in rewrites if rewrite]))
    return count


def _is_html(row: EntryRow) -> bool:
    head = stored_head(row)
    return head is not None and head.kind == HTML


def _without_raw_reads(page: Stored, terms: Mapping[bytes, bytes]) -> Rewrite | None:
    left = [trace for trace in page.traces if not traces.whole_reason(trace, terms)]
    kinds_left = {trace.kind for trace in left}
    if left == page.traces or Kind.READS not in kinds_left:
        return None
    shape = Shape.ROOTED if Kind.ROOT in kinds_left else Shape.LOOSE
    return Rewrite(page, Stored(page.row._replace(shape=shape), left))


def delete_policy(location: Location) -> None:
    """Remove a policy. A local one may be damaged, as it isn't opened."""
    is_partly_elsewhere = bool(location.database_url or location.data_url)
    if is_partly_elsewhere:
        _delete_rows_and_files(location)
    elif not (location.folder / DATABASE_FILE).is_file():
        raise NoSuchPolicy(f"there is no policy {location.folder}")
    if not location.database_url:  # otherwise the folder may hold a local policy of the same name
        _delete_folder(location.folder)


def _delete_rows_and_files(location: Location) -> None:
    with open_store(location) as store, store.failures():
        files = [name for name in store.files.names() if BLOB_FILE.fullmatch(name)]
        store.files.delete(without_files_of_local_policy(store, files))
        with store.database.engine.begin() as connection:
            history.delete_all(connection, store.id)
            for table in schema.metadata.tables.values():
                owner = table.c.id if table is schema.policies else table.c.policy
                connection.execute(sa.delete(table).where(owner == store.id))


def _delete_folder(folder: Path) -> None:
    """Delete what is the policy's own in its folder, and the folder too if that leaves it empty."""
    try:
        for name in (*OWN_NAMES, f"{DATABASE_FILE}-wal", f"{DATABASE_FILE}-shm"):
            path = folder / name
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        if not any(folder.iterdir()):
            folder.resolve().rmdir()
    except OSError as error:
        raise StoreError(f"{folder} can't be removed: {error}") from None
