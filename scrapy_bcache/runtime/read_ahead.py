"""Look pages up before they are asked for, a block at a time.

A replay tends to ask for pages in the order in which they were stored. Between two hits, Scrapy's own work pushes the
code of a lookup out of the processor's caches, so lookups in a row take about half as long as lookups apart.

Nothing is served on a guess. A request asks for the entries whose keys start with some *prefixes*, such as that of all
its copies, and that of its repeats below its parent. So the prefixes depend on its route as well as its key, and the
routes of the pages to come aren't known. They are asked for as if they had the route of this one. Each answer is filed
under the exact prefixes that were asked, and a request that turns out to ask for others goes to the storage.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from ..errors import StoreError
from ..model.head import HTML
from ..store.cache import Cache
from ..store.entry import Entry
from ..store.models import EntryRow

BLOCK_PAGES = 32
MAX_WAITING = 2 * BLOCK_PAGES  # answers that nobody has asked for yet
# A crawl that follows links may take quite another order than last time, and then most guesses are in vain. So each
# page that is read ahead costs one credit. A right guess earns that back and more, and any lookup earns a little, so
# that there is another try now and then.
CREDIT_FOR_RIGHT_GUESS = 1.5
CREDIT_FOR_LOOKUP = 1 / 50
MAX_CREDIT = 4 * BLOCK_PAGES
# Any credit above 0 buys a whole block, so this is enough for two. The first is often in vain, as the pages after a
# start page have other routes than it.
FIRST_CREDIT = BLOCK_PAGES + 1
MAX_PAGE_BYTES = 2**18  # a larger page takes too much memory, and its lookup is the least of its costs
# Another process's write is seen this much later at most. It has waited as long in that process's own queue.
MAX_AGE_SECONDS = 0.5

Prefixes = tuple[bytes, ...]
# Returns what a request asks a policy for, given its key.
Query = Callable[[bytes], Prefixes]


class _Answers:
    """What has been read ahead since some moment."""

    def __init__(self) -> None:
        self.expires_at = time.monotonic() + MAX_AGE_SECONDS
        self.by_prefixes: dict[Prefixes, list[Entry]] = {}
        self.last_id = 0  # of the entries that have been read


class ReadAhead:
    """Looks up the pages of one local policy."""

    def __init__(self) -> None:
        self._answers = _Answers()
        self._credit: float = FIRST_CREDIT

    def forget(self) -> None:
        """Drop what has been read. Another thread may call this, and a block that is being read then goes too."""
        self._answers = _Answers()

    def find(self, cache: Cache, key: bytes, query: Query) -> list[Entry]:
        """Return what `cache.find(query(key))` does. If that has to be read, ask the same for the pages after it."""
        if time.monotonic() > self._answers.expires_at:
            self.forget()
        answers = self._answers
        prefixes = query(key)
        entries = answers.by_prefixes.pop(prefixes, None)
        if entries is not None:
            self._earn(CREDIT_FOR_RIGHT_GUESS)
            return entries

        self._earn(CREDIT_FOR_LOOKUP)
        entries = cache.find(prefixes)
        stored = entries[0].stored if entries else None
        if stored is not None and self._credit > 0 and len(answers.by_prefixes) < MAX_WAITING:
            with suppress(StoreError):  # another page's fault mustn't cost this one; it shows when that is asked for
                self._read_block(cache, stored.row, query, answers)
        return entries

    def _earn(self, credit: float) -> None:
        self._credit = min(self._credit + credit, MAX_CREDIT)

    def _read_block(self, cache: Cache, found: EntryRow, query: Query, answers: _Answers) -> None:
        """Read the pages that were stored next after one that has been found."""
        if found.id <= answers.last_id:  # it has come late, and those after it have been read
            return
        answers.last_id = found.id + BLOCK_PAGES
        ids = range(found.id + 1, answers.last_id + 1)
        queries = [query(key) for key in cache.store.keys_by_id(ids, MAX_PAGE_BYTES)]
        self._credit -= len(queries)

        by_prefixes = {prefixes: cache.find(prefixes) for prefixes in queries}
        for entries in by_prefixes.values():
            for entry in entries:
                _decode(entry)
        answers.by_prefixes.update(by_prefixes)


def _decode(entry: Entry) -> None:
    """Ask an entry for what a hit will need, so that it decodes that now and keeps it."""
    _ = entry.decoded
    if entry.head.kind != HTML:  # HTML may never be decompressed, as its traces answer for it
        _ = entry.body
