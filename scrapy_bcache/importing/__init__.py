"""Import a cache that Scrapy's FilesystemCacheStorage wrote."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..entry import Entry
from ..heads import head_of, is_lasting
from ..keys.request import KeyRules
from ..lookup import Keeper
from ..saving import Save
from .folder import BrokenEntry, Cached, decoded, read_index, spider_folder
from .owners import Owners

__all__ = ["Import", "import_httpcache", "spider_folder"]

BATCH_PAGES, BATCH_BYTES = 200, 16 * 2**20


class Destination(Keeper, Protocol):
    """The part of a policy that an import needs."""

    @property
    def name(self) -> str: ...

    def now(self) -> float: ...

    def save(self, saves: Sequence[Save]) -> int: ...


@dataclass
class Import:
    """What an import did with each entry of Scrapy's cache."""

    policy: str
    imported: int = 0
    already_there: int = 0  # the policy's copy is as new, or newer
    error_status: int = 0
    broken: int = 0
    unknown_user: int = 0  # the cache doesn't show which steps came before it


def import_httpcache(
    policy: Destination,
    folder: Path,
    ignore_headers: Iterable[str] = (),
    ignore_params: Iterable[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> Import:
    """Import the folder of one spider's cache, with the project's BCACHE_IGNORE_HEADERS and BCACHE_IGNORE_PARAMS."""
    index, broken = read_index(folder)
    result = Import(policy.name, broken=broken)
    headers = frozenset(name.strip().lower().encode() for name in ignore_headers)
    owners = Owners(policy, index, KeyRules(ignored_headers=headers, ignored_params=frozenset(ignore_params)))
    for batch in _batches(_new_entries(policy, _watched(index, progress), owners, result)):
        policy.save([Save(entry, downloaded=True) for entry in batch])
        result.imported += len(batch)
    return result


def _watched(index: list[Cached], progress: Callable[[int, int], None] | None) -> Iterator[Cached]:
    for done, cached in enumerate(index, 1):
        yield cached
        if progress:
            progress(done, len(index))


def _new_entries(policy: Destination, index: Iterable[Cached], owners: Owners, result: Import) -> Iterator[Entry]:
    for cached in index:
        try:
            request, response = cached.request(), cached.response()
            whole = decoded(cached, request, response)
            response = whole or response
            head = head_of(request, response)
            # Even a page that is skipped may have set cookies.
            slot = owners.place(cached, request, response, head)
        except BrokenEntry:
            result.broken += 1
            continue
        fetched = min(cached.timestamp, policy.now())
        if not is_lasting(head, request.method, response.body):
            result.error_status += 1
        elif whole is None:
            result.broken += 1
        elif slot is None:
            result.unknown_user += 1
        elif slot.entry is not None and slot.entry.fetched >= fetched:
            result.already_there += 1
        else:
            yield Entry.new(slot.key, request.url, head, response.body, fetched)


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += entry.size
        if len(batch) >= BATCH_PAGES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
