"""Import a cache that Scrapy's FilesystemCacheStorage wrote."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from scrapy import Request
from scrapy.http import Response

from ...pages import is_storable, new_entry, save_pages
from ...store.saving import Save
from ...store.store import Store
from ..heads import head_of
from ..identity import Identity, depends_on_cookies
from .folder import BrokenEntry, Cached, decoded, read_index, spider_folder
from .owners import Owners

__all__ = ["Import", "import_httpcache", "spider_folder"]

BATCH_PAGES, BATCH_BYTES = 200, 16 * 2**20


@dataclass
class Import:
    """What an import did with each entry of Scrapy's cache."""

    policy: str
    imported: int = 0
    already_there: int = 0  # the policy's copy is as new, or newer
    error_status: int = 0
    broken: int = 0
    unknown_user: int = 0  # it may be from behind a login that the cache doesn't show


def import_httpcache(
    store: Store,
    folder: Path,
    ignored_headers: frozenset[bytes] = frozenset(),
    progress: Callable[[int, int], None] | None = None,
) -> Import:
    """`folder` is one spider's."""
    index, broken = read_index(folder)
    result = Import(store.location.name, broken=broken)
    owners = Owners(index, ignored_headers)
    for batch in _batches(_saves(store, _watched(index, progress), owners, result)):
        wanted = [save for candidate in batch if (save := _if_newer(store, *candidate))]
        save_pages(store, wanted)
        result.imported += len(wanted)
        result.already_there += len(batch) - len(wanted)
    return result


Candidate = tuple[Save, tuple[bytes, bytes]]  # with the keys that a crawl looks it up by


def _watched(index: list[Cached], progress: Callable[[int, int], None] | None) -> Iterator[Cached]:
    for done, cached in enumerate(index, 1):
        yield cached
        if progress:
            progress(done, len(index))


def _saves(store: Store, index: Iterable[Cached], owners: Owners, result: Import) -> Iterator[Candidate]:
    for cached in index:
        try:
            request, response = cached.request(), cached.response()
            whole = decoded(cached, request, response)
            # Even a page that is skipped may have set cookies.
            identity = owners.identify(cached, request, whole or response)
            if not is_storable(response.status):
                result.error_status += 1
            elif whole is None:
                result.broken += 1
            elif identity is None:
                result.unknown_user += 1
            else:
                yield _candidate(store, cached, request, whole, identity)
        except BrokenEntry:
            result.broken += 1


def _candidate(store: Store, cached: Cached, request: Request, response: Response, identity: Identity) -> Candidate:
    keys = store.key(identity.private), store.key(identity.shared)
    head = head_of(request, response, identity.source.cached_login)
    key = keys[0] if depends_on_cookies(response) else keys[1]
    entry = new_entry(key, request.url, head, response.body, min(cached.timestamp, store.now()))
    return Save(entry, response.body, downloaded=True), keys


def _if_newer(store: Store, save: Save, keys: tuple[bytes, bytes]) -> Save | None:
    stored = store.find(*keys)
    if stored and stored.key == keys[0]:  # it is looked up first, and would hide a page under the other key
        save.entry.key = stored.key
    return save if stored is None or stored.fetched < save.entry.fetched else None


def _batches(candidates: Iterable[Candidate]) -> Iterator[list[Candidate]]:
    batch: list[Candidate] = []
    size = 0
    for candidate in candidates:
        batch.append(candidate)
        size += len(candidate[0].body)
        if len(batch) >= BATCH_PAGES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
