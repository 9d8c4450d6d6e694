"""Policies as a crawl uses them: writes go to a thread of their own, and a failure costs hits, never items."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import LRUCache
from scrapy.utils.asyncio import run_in_thread

from ..compaction.settings import load_settings
from ..errors import NoSuchPolicy, StoreError
from ..model.notes import Notes
from ..store.batching import Batch, BatchWriter, Job, in_chunks, is_full
from ..store.cache import Cache
from ..store.entry import Entry, Save
from ..store.location import Location
from ..store.opening import is_write_protected
from .options import Options
from .read_ahead import Query, ReadAhead
from .waiting import wait_while

if TYPE_CHECKING:  # a replay starts sooner without it
    from ..compaction.compact import Compaction

logger = logging.getLogger("scrapy_bcache")

T = TypeVar("T")

RETRY_SECONDS = 2.0  # how long storage that is out of reach is left alone
FLUSH_SECONDS = 0.5  # how long a write waits for others to join it
MAX_WAITING_BATCHES = 2  # with more, lookups wait for the writer, so that memory doesn't grow
# Each open policy takes several file descriptors, of which a process may have as few as 256.
MAX_CONNECTED = 16

# Shares of the budget. With the share that compaction leaves, they keep a policy under twice its budget.
MAKE_ROOM_ABOVE = 1.2
MAKE_ROOM_AGAIN_AFTER = 0.1  # of growth, as the pages that are in use may keep it above that
SAVED_AT_ONCE = 0.2


class Writer:
    """The thread that writes to all the policies of one crawl, in batches."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # around the batches, and all else that both threads change
        self.is_closed = False
        self._may_compact = False
        self._caches: list[CrawlCache] = []
        self._waiting: dict[CrawlCache, Batch] = {}
        self._connected: LRUCache[CrawlCache, None] = LRUCache(MAX_CONNECTED)
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="bcache-writer", daemon=True)

    def add(self, cache: "CrawlCache") -> None:
        """Take charge of a policy that has been opened."""
        with self.lock:
            self._caches.append(cache)
            if len(self._caches) == 1:
                self._thread.start()

    def note_use(self, cache: "CrawlCache") -> None:
        """Note that a policy is in use, and disconnect from another if too many are. That one connects again itself."""
        if len(self._caches) <= MAX_CONNECTED:
            return
        idle = None
        with self.lock:
            if cache not in self._connected and len(self._connected) == MAX_CONNECTED:
                idle, _ = self._connected.popitem()
            self._connected[cache] = None
        if idle is not None:
            idle.disconnect()

    def batch_of(self, cache: "CrawlCache") -> Batch:
        """Return the batch that waits for a policy. The caller holds the lock."""
        if cache not in self._waiting:
            self._waiting[cache] = Batch()
        return self._waiting[cache]

    def take_batch(self, cache: "CrawlCache") -> Batch | None:
        """Return the batch that waits for a policy, if there is one, for the caller to write."""
        with self.lock:
            return self._waiting.pop(cache, None)

    def has_batches(self, count: int) -> bool:
        """Return whether this many full batches are waiting, for all the policies together."""
        with self.lock:
            return is_full(self._waiting.values(), times=count)

    def wake(self) -> None:
        """Write now, without waiting for more."""
        self._wake.set()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def begin_closing(self, may_compact: bool) -> None:
        """Write what is waiting, compact where there is a budget, and close. `is_running` says when that is done."""
        self._may_compact = may_compact
        self.is_closed = True
        self.wake()

    def _run(self) -> None:
        is_last_round = False
        while not is_last_round:
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()
            is_last_round = self.is_closed  # asked first, so that what came before the closing is written below
            for cache in list(self._caches):
                cache.write()
        for cache in self._caches:
            cache.close(self._may_compact)


class CrawlCache:
    """One policy, for the length of one crawl.

    Reads happen at once, through `read`. Writes are queued for the `Writer`, which also compacts on the way. If the
    storage fails, reads return None and writes are lost, so the crawl goes on as if it had no cache.
    """

    def __init__(self, location: Location, options: Options, writer: Writer) -> None:
        self.cache: Cache | None = None
        self.is_ready = False  # it is open, and nothing has to be waited for before a lookup
        self.began = 0.0  # when the crawl opened it, by the policy's clock
        self.errors = 0
        self.replayed = 0  # the pages that callbacks have got without the server being asked
        self.compactions: list[Compaction] = []

        self._location = location
        self._options = options
        self._writer = writer
        self._settings = load_settings(location.folder, options.overrides)
        # Offline, a folder that can't be written to is a way of keeping the cache as it is.
        self._is_read_only = options.read_only or (options.offline and is_write_protected(location))
        self.compacts = options.compact_on_close and not options.offline and self._settings.max_bytes is not None

        self._is_remote = False
        self._opening = threading.Lock()
        self._writing = threading.Lock()
        self._retry_at = 0.0  # by `time.monotonic`
        self._last_batch_failed = False
        self._bytes_after_making_room = 0
        self._in_use: Counter[bytes] = Counter()  # the keys that compaction must leave alone
        self._forgotten: set[bytes] = set()
        self._read_ahead = ReadAhead()

    # Reading

    def check(self) -> None:
        """Raise now for what no retry will mend, such as a malformed URL or a newer format."""
        if self._location.database_url:  # connecting would block the reactor
            Cache.check_urls(self._location)
            return
        with suppress(NoSuchPolicy, StoreError):
            self._connect(create=False)

    async def open(self) -> Cache | None:
        """Return the cache, or None while it is out of reach. It waits if the writer has fallen behind."""
        if self._is_left_alone():
            return None
        if self.cache is None:
            await run_in_thread(self._open)
        await wait_while(lambda: self._writer.has_batches(MAX_WAITING_BATCHES) and self._writer.is_running)
        self.is_ready = self.cache is not None
        return self.cache

    def _open(self) -> None:
        with self._opening:
            if self.cache is not None or self._is_left_alone():  # another request has tried meanwhile
                return
            try:
                self._connect(create=not self._options.offline)
            except NoSuchPolicy:
                pass  # every request is a miss
            except StoreError as error:
                self._note_failure(error)
                self._leave_alone()

    def _connect(self, create: bool) -> None:
        cache = Cache.at(self._location, create=create, read_only=self._is_read_only)
        self.began = cache.now()
        self._is_remote = cache.is_remote
        self.cache = cache
        self._writer.add(self)
        self._writer.note_use(self)

    async def read(self, read: Callable[..., T], *arguments: Any) -> T | None:
        """Call `read` with the open cache and these arguments. Return None if the storage fails."""
        self._writer.note_use(self)
        try:
            if self._is_remote:
                return await run_in_thread(read, self.cache, *arguments)
            # A local read takes less time than a hop to a thread and back.
            return read(self.cache, *arguments)
        except StoreError as error:
            self._note_failure(error)
            if self._is_remote:
                self._leave_alone()
            return None

    async def find(self, key: bytes, query: Query) -> list[Entry]:
        """Return the entries that a request with this key asks for. There are none while the storage fails."""
        if self._is_remote:  # the wait for the server is the larger part of a lookup, and others go on meanwhile
            return await self.read(Cache.find, query(key)) or []
        return await self.read(self._read_ahead.find, key, query) or []

    def now(self) -> float:
        """Return the time by the open policy's clock."""
        assert self.cache is not None
        return self.cache.now()

    def may_have_trimmed_pages(self) -> bool:
        """Return False if the crawl is sure to meet no trimmed page. A server isn't asked, as that would block."""
        if self.compacts or self._location.database_url:
            return True
        try:
            return self.cache is not None and self.cache.has_trimmed_pages()
        except StoreError:
            return False

    async def recall(self, name: str) -> Any:
        """Return what an earlier crawl gave to `remember` under this name, or None."""
        return await self.read(Cache.recall, name)

    # Queueing writes

    def remember(self, name: str, value: Any) -> None:
        """Keep a small JSON value with the policy."""
        self.submit(lambda cache: cache.remember(name, value))

    def amend(self, key: bytes, change: Callable[[Notes], Notes]) -> None:
        """Change an entry's notes, after the saves that are waiting."""
        self.submit(lambda cache: cache.amend(key, change))

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete some entries, after the saves that are waiting."""
        if keys and not self._options.offline:
            self._forgotten.update(keys)
            self.submit(lambda cache: cache.forget(keys))

    def hold(self, key: bytes, change: int = 1) -> None:
        """Keep this crawl's compactions off a page, until this is called again with -1."""
        if not self.compacts:
            return
        with self._writer.lock:
            self._in_use[key] += change
            if self._in_use[key] <= 0:
                del self._in_use[key]

    def save(self, save: Save) -> None:
        """Store an entry and its traces.

        Even a plain hit, which only moves its traces' timestamps, takes its page along. If a compaction has trimmed or
        deleted that meanwhile, the writer puts it back.
        """
        key = save.entry.key
        if save.downloaded:
            self._forgotten.discard(key)
        if key not in self._forgotten:  # saving its reads would put it back
            self.hold(key)
            self.submit(save)

    def submit(self, job: Job) -> None:
        """Have the writer do a job, after those that were submitted before it."""
        if self._is_read_only:
            return
        with self._writer.lock:
            self._writer.batch_of(self).add(job)
        if self._writer.is_closed:
            self._write_late()
        elif self._writer.has_batches(1):
            self.is_ready = False  # so that the next lookup goes through `open`, which may make it wait
            self._writer.wake()

    def submit_early(self, write: BatchWriter, job: object) -> None:
        """Have the writer call `write` once with a batch of such jobs, before that batch's saves."""
        if self._is_read_only:
            return
        with self._writer.lock:
            self._writer.batch_of(self).add_early(write, job)
        if self._writer.is_closed:
            self._write_late()

    def _write_late(self) -> None:
        """Write at once what comes after the crawl's end, such as a read of a response that the spider has kept."""
        self.write()
        self.disconnect()

    # Writing, on the writer's thread

    def write(self) -> None:
        """Do the jobs that are waiting."""
        with self._writing:
            batch = self._writer.take_batch(self)
            if batch and self.cache is not None:
                self._writer.note_use(self)
                self._write_batch(self.cache, batch)
                self._read_ahead.forget()  # what it had may have changed

    def _write_batch(self, cache: Cache, batch: Batch) -> None:
        held = Counter(job.entry.key for job in batch.jobs if isinstance(job, Save))

        def write_saves(cache: Cache, saves: list[Save]) -> None:
            for chunk in in_chunks(saves, SAVED_AT_ONCE * self._budget):
                total = cache.save(chunk)
                for save in chunk:
                    held[save.entry.key] -= 1
                    self.hold(save.entry.key, -1)
                self._make_room_if_due(cache, total)

        self._last_batch_failed = True
        try:
            batch.write(cache, write_saves)
            self._last_batch_failed = False
        except StoreError as error:
            self._note_failure(error)
        except Exception:  # a thread has no caller to raise it to
            logger.exception("Writing to the policy %r failed", cache.name)
        for key in held.elements():  # those that a failure has left unwritten
            self.hold(key, -1)

    @property
    def _budget(self) -> float:
        """The bytes that this crawl keeps the policy to."""
        if self.compacts and self._settings.max_bytes is not None:
            return self._settings.max_bytes
        return float("inf")

    def _make_room_if_due(self, cache: Cache, total: int) -> None:
        is_over = total > MAKE_ROOM_ABOVE * self._budget
        has_grown = total > self._bytes_after_making_room + MAKE_ROOM_AGAIN_AFTER * self._budget
        if is_over and has_grown:
            from ..compaction.compact import make_room

            done = make_room(cache.store, self._settings, since=int(self.began * 1e6), in_use=self._in_use)
            self._bytes_after_making_room = min(done.bytes_after, total)
            self._note_compaction(done)

    def close(self, may_compact: bool) -> None:
        """Compact if there is a budget, and disconnect."""
        assert self.cache is not None
        # After a failure, don't wait for a lock once more.
        can_write = not self._is_read_only and not self._last_batch_failed
        if may_compact and self.compacts and can_write:
            from ..compaction.compact import compact

            try:
                self._note_compaction(compact(self.cache.store, self._settings, in_use=self._in_use))
            except StoreError as error:
                self._note_failure(error)
        self.disconnect()

    def disconnect(self) -> None:
        """Give back the policy's file descriptors, until it is used again."""
        if self.cache is not None:
            self.cache.close()

    def _note_compaction(self, done: "Compaction") -> None:
        if done.pages_trimmed or done.pages_deleted:
            self.compactions.append(done)

    # Failures

    def _note_failure(self, error: StoreError) -> None:
        self.errors += 1
        if self.errors == 1:
            logger.warning("The cache has failed, and the crawl goes on without it where it must: %s", error)

    def _leave_alone(self) -> None:
        """Stop asking the storage for a while, as each request would otherwise wait for it to fail."""
        self._retry_at = time.monotonic() + RETRY_SECONDS
        self.is_ready = False

    def _is_left_alone(self) -> bool:
        return time.monotonic() < self._retry_at
