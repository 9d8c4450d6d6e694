"""Look pages up before they are asked for, a block at a time.

A replay tends to ask for pages in the order in which they were stored. Between two hits, Scrapy's own work pushes the
code of a lookup out of the processor's caches, so lookups in a row take about half as long as lookups apart.

Nothing is served on a guess. What a request asks for depends on its route as well as its key, and the routes of the
pages to come aren't known. So they are asked for as if they had the route of this one. Each answer is filed under the
exact prefixes that were asked, and a request that turns out to ask for others goes to the storage.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from ..errors import StoreError
from ..model.head import HTML
from ..store.cache import Cache
from ..store.entry import Entry

BLOCK_PAGES = 64
# With so many answers that nobody has asked for, the crawl isn't going in the stored order. It reads no more of them
# until those have expired, so that costs it a few milliseconds a second.
MAX_UNUSED = 2 * BLOCK_PAGES
MAX_PAGE_BYTES = 2**18  # a larger page takes too much memory, and its lookup is the least of its costs
# Another process's write is seen this much later at most. It has waited as long in that process's own queue.
MAX_AGE_SECONDS = 0.5

Prefixes = tuple[bytes, ...]
# Returns what a request asks a policy for, given its key.
Query = Callable[[bytes], Prefixes]


class ReadAhead:
    """The answers of one local policy that have been read ahead since some moment."""

    def __init__(self) -> None:
        self._expires_at = time.monotonic() + MAX_AGE_SECONDS
        self._answers: dict[Prefixes, list[Entry]] = {}
        self._blocks_read: set[int] = set()

    @property
    def has_expired(self) -> bool:
        return time.monotonic() > self._expires_at

    def find(self, cache: Cache, key: bytes, query: Query) -> list[Entry]:
        """Return what `cache.find(query(key))` does. If that has to be read, ask the same for the pages beside it."""
        prefixes = query(key)
        entries = self._answers.pop(prefixes, None)
        if entries is not None:
            return entries

        entries = cache.find(prefixes)
        stored = entries[0].stored if entries else None
        if stored is not None:
            with suppress(StoreError):  # another page's fault mustn't cost this one; it shows when that is asked for
                self._read_block(cache, stored.row.id // BLOCK_PAGES, query, but_for=stored.row.key)
        return entries

    def _read_block(self, cache: Cache, block: int, query: Query, but_for: bytes) -> None:
        if block in self._blocks_read or len(self._answers) >= MAX_UNUSED:
            return
        self._blocks_read.add(block)
        ids = range(block * BLOCK_PAGES, (block + 1) * BLOCK_PAGES)
        queries = [query(key) for key in cache.store.keys_by_id(ids, MAX_PAGE_BYTES) if key != but_for]
        answers = {prefixes: cache.find(prefixes) for prefixes in queries}
        for entries in answers.values():
            for entry in entries:
                _decode(entry)
        self._answers.update(answers)


def _decode(entry: Entry) -> None:
    """Ask an entry for what a hit will need, so that it decodes that now and keeps it."""
    _ = entry.decoded
    if entry.head.kind != HTML:  # HTML may never be decompressed, as its traces answer for it
        _ = entry.body
