"""Import a cache that Scrapy's FilesystemCacheStorage wrote.

`folder` reads its entries, and `placing` works out the key of each and what it may be served after.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..model.http import describe, is_cacheable, with_pairs
from ..model.keys import KeyRules, ignored_pairs, swap_pairs, without_userinfo
from ..older.heads import BEFORE_ROUTES
from ..store.batching import in_chunks
from ..store.cache import Cache
from ..store.entry import Entry, Save
from ..store.store import OLDER_PAGES
from .folder import BrokenEntry, Cached, decoded, read_index, spider_folder
from .placing import Placer

__all__ = ["Import", "import_httpcache", "spider_folder"]

BYTES_AT_ONCE = 4 * 2**20


@dataclass
class Import:
    """What an import did with each entry of Scrapy's cache."""

    policy: str
    imported: int = 0
    already_there: int = 0  # the policy's copy is as new, or newer
    error_status: int = 0
    broken: int = 0


def import_httpcache(
    policy: Cache,
    folder: Path,
    ignore_headers: Iterable[str] = (),
    ignore_params: Iterable[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> Import:
    """Import the folder of one spider's cache, with the project's BCACHE_IGNORE_HEADERS and BCACHE_IGNORE_PARAMS."""
    index = read_index(folder)
    result = Import(policy.name, broken=index.broken)
    headers = frozenset(name.strip().lower().encode() for name in ignore_headers)
    rules = KeyRules(ignored_headers=headers, ignored_params=frozenset(ignore_params))
    placer = Placer(policy, index.entries, rules)
    policy.store.remember(OLDER_PAGES, b"1")
    entries = _new_entries(policy, _with_progress(index.entries, progress), placer, result)
    every_save = (Save(entry, downloaded=True) for entry in entries)
    for saves in in_chunks(every_save, BYTES_AT_ONCE):
        policy.save(saves)
        result.imported += len(saves)
    return result


def _with_progress(index: list[Cached], progress: Callable[[int, int], None] | None) -> Iterator[Cached]:
    for done, cached in enumerate(index, 1):
        yield cached
        if progress:
            progress(done, len(index))


def _new_entries(policy: Cache, index: Iterable[Cached], placer: Placer, result: Import) -> Iterator[Entry]:
    """Yield the entries that are to be stored, and count the others in the result."""
    for cached in index:
        try:
            request = cached.request()
            as_sent = cached.response()
            as_decoded = decoded(cached, request, as_sent)
            is_broken = as_decoded is None
            response = as_sent if as_decoded is None else as_decoded
            head, notes = describe(request, response)
            # Even a page that is skipped is placed, as it may have set cookies.
            key, notes = placer.place(cached, request, response, notes)
        except BrokenEntry:
            result.broken += 1
            continue

        fetched = min(cached.timestamp, policy.now())  # one from a clock that ran ahead would never expire
        if not is_cacheable(head, request.method, response.body):
            result.error_status += 1
        elif is_broken:
            result.broken += 1
        elif _has_better_copy(policy, key, fetched):
            result.already_there += 1
        else:
            ignored = ignored_pairs(request.url, placer.rules.ignored_params)
            url = swap_pairs(without_userinfo(request.url), ignored, hide=True)
            head = with_pairs(head, ignored, hide=True)
            yield Entry.new(key, url, head, notes, response.body, fetched)


def _has_better_copy(policy: Cache, key: bytes, fetched: float) -> bool:
    """Return whether the policy has a copy that is as new, or one from a crawl, which knows the page's route."""
    old = policy.look_up(key)
    if old is None:
        return False
    return old.fetched >= fetched or BEFORE_ROUTES not in old.notes.older
