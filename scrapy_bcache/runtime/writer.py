"""Policies as a crawl uses them: writes go to a thread of their own, and a failure costs hits, never items."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

from scrapy.utils.asyncio import run_in_thread

from ..compaction.settings import load_settings
from ..errors import NoSuchPolicy, StoreError
from ..model.head import Head
from ..store.cache import Cache
from ..store.entry import Save
from ..store.location import Location
from .options import Options
from .waiting import wait_while

if TYPE_CHECKING:  # a replay starts sooner without it
    from ..compaction.compact import Compaction

logger = logging.getLogger("scrapy_bcache")

T = TypeVar("T")
Task = Callable[[Cache], object]
BatchWriter = Callable[[Cache, list[Any]], object]

RETRY_SECONDS = 2.0
FLUSH_SECONDS = 0.5
BATCH_JOBS, BATCH_BYTES = 1000, 16 * 2**20
# Each open policy takes several file descriptors, of which a process may have as few as 256.
MAX_CONNECTED = 16
# Shares of the budget: a crawl makes room above the first, whenever the policy has grown by the second, and saves
# at most the third at once. With the share that compaction leaves, that stays under twice the budget.
OVERSHOOT, GROWTH, CHUNK = 1.2, 0.1, 0.2
ROW_BYTES = 1000  # about what an entry and its traces cost beside the body


class Writer:
    """The thread that writes to all the policies of one crawl, in batches."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs = self.bytes = 0  # that are waiting
        self.is_closed = False
        self._stores: list[CrawlCache] = []
        self._connected: dict[CrawlCache, None] = {}  # the most recently used come last
        self._may_compact: bool | None = None  # None until the crawl ends
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="bcache-writer", daemon=True)

    def add(self, store: "CrawlCache") -> None:
        """Take charge of a policy that has been opened."""
        with self.lock:
            self._stores.append(store)
            if len(self._stores) == 1:
                self._thread.start()

    def note_use(self, store: "CrawlCache") -> None:
        """Note that a policy is in use, and disconnect from another if too many are. That one connects again itself."""
        if len(self._stores) > MAX_CONNECTED:
            with self.lock:
                self._connected[store] = self._connected.pop(store, None)
                idle = list(self._connected)[:-MAX_CONNECTED]
                for other in idle:
                    del self._connected[other]
            for other in idle:
                other.disconnect()

    def has_batches(self, count: int) -> bool:
        """Return whether this many full batches are waiting."""
        return self.jobs >= count * BATCH_JOBS or self.bytes >= count * BATCH_BYTES

    def wake(self) -> None:
        """Write now, without waiting for more."""
        self._wake.set()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def begin_closing(self, may_compact: bool) -> None:
        """Write what is waiting, compact where there is a budget, and close. `is_running` says when that is done."""
        self._may_compact, self.is_closed = may_compact, True
        self.wake()

    def _run(self) -> None:
        may_compact = None
        while may_compact is None:
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()
            may_compact = self._may_compact
            for store in list(self._stores):
                store.write()
        for store in self._stores:
            store.close(may_compact)


class CrawlCache:
    """One policy, for the length of one crawl.

    Reads happen at once, through `read`. Writes are queued for the `Writer`, which also compacts on the way. If the
    storage fails, reads return None and writes are lost, so the crawl goes on as if it had no cache.
    """

    def __init__(self, location: Location, options: Options, writer: Writer) -> None:
        self.cache: Cache | None = None
        self.is_ready = False  # it is open, and nothing has to be waited for before a lookup
        self.began = 0.0  # when the crawl opened it, by the policy's clock
        self.version: int | None = None  # the policy's, when it was last asked for
        self.has_older_pages = False  # see `sessions.older`
        self.errors = 0
        self.replayed = 0  # the pages that callbacks have got without the server being asked
        self.compactions: list[Compaction] = []
        self._location, self._options, self._writer = location, options, writer
        self._settings = load_settings(location.folder, options.overrides)
        # Offline, a folder that can't be written to is a way of keeping the cache as it is.
        is_locked = not location.database_url and location.folder.is_dir() and not os.access(location.folder, os.W_OK)
        self._writes = not (options.read_only or (options.offline and is_locked))
        self.compacts = options.compact_on_close and not options.offline and self._settings.max_bytes is not None
        self._retry_at = self._room_made_at = 0.0
        self._has_failed = False  # in the last batch
        self._opening, self._writing = threading.Lock(), threading.Lock()
        self._in_use: Counter[bytes] = Counter()
        self._forgotten: set[bytes] = set()
        self._jobs: list[Save | Task] = []
        self._early_jobs: dict[BatchWriter, list[Any]] = {}
        self._bytes = 0

    # Reading

    def check(self) -> None:
        """Raise now for what no retry will mend, such as a malformed URL or a newer format."""
        if self._location.database_url:  # connecting would block the reactor
            Cache.check_urls(self._location)
        else:
            with suppress(NoSuchPolicy, StoreError):
                self._adopt(Cache.at(self._location, read_only=not self._writes))

    async def open(self) -> Cache | None:
        """Return the cache, or None while it is out of reach. It waits if the writer has fallen behind."""
        if time.monotonic() < self._retry_at:
            return None
        if self.cache is None:
            await run_in_thread(self._open)
        await wait_while(lambda: self._writer.has_batches(2) and self._writer.is_running)
        self.is_ready = self.cache is not None
        return self.cache

    def _open(self) -> None:
        with self._opening, suppress(NoSuchPolicy):
            if self.cache is None and time.monotonic() >= self._retry_at:
                try:
                    self._adopt(Cache.at(self._location, create=not self._options.offline, read_only=not self._writes))
                except StoreError as error:
                    self._note(error, pause=True)

    def _adopt(self, cache: Cache) -> None:
        self.began, self._is_remote, self.cache = cache.now(), cache.is_remote, cache
        self._writer.add(self)
        self._writer.note_use(self)

    async def read(self, read: Callable[..., T], *arguments: Any) -> T | None:
        """Call `read` with the open cache and these arguments. Return None if the storage fails."""
        self._writer.note_use(self)
        try:
            # A local read takes less time than a hop to a thread and back.
            return (
                await run_in_thread(read, self.cache, *arguments) if self._is_remote else read(self.cache, *arguments)
            )
        except StoreError as error:
            self._note(error, pause=self._is_remote)
            return None

    async def recall(self, name: str) -> Any:
        """Return what an earlier crawl gave to `remember` under this name, or None."""
        return await self.read(Cache.recall, name)

    # Queueing writes

    def remember(self, name: str, value: Any) -> None:
        """Keep a small JSON value with the policy."""
        self.submit(lambda cache: cache.remember(name, value))

    def amend(self, key: bytes, change: Callable[[Head], Head]) -> None:
        """Change an entry's head, after the saves that are waiting."""
        self.submit(lambda cache: cache.amend(key, change))

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete some entries, after the saves that are waiting."""
        if keys and not self._options.offline:
            self._forgotten.update(keys)
            self.submit(lambda cache: cache.forget(keys))

    def hold(self, key: bytes, change: int = 1) -> None:
        """Keep this crawl's compactions off a page, until this is called again with -1."""
        if self.compacts:
            with self._writer.lock:
                self._in_use[key] += change
                if self._in_use[key] <= 0:
                    del self._in_use[key]

    def save(self, save: Save, found_at: int | None = None) -> None:
        """Store an entry and its traces. `found_at` is what `version` was before its lookup."""
        key = save.entry.key
        if save.downloaded:
            self._forgotten.discard(key)
        # Pages that waited for the writer would keep the garbage collector busy for a tenth of a replay. But if the
        # policy has been written to, a compaction may have taken this one, and then the writer must put it back.
        if (touches := save.touches()) and self._is_still_at(found_at):
            for touch in touches:
                self.submit_early(Cache.touch, touch)
        elif key not in self._forgotten:  # saving its reads would put it back
            self.hold(key)
            self.submit(save, len(save.entry.content))

    def _is_still_at(self, version: int | None) -> bool:
        assert self.cache is not None
        try:
            self.version = self.cache.version()
        except StoreError:  # the writer will report it
            self.version = None
        return version is not None and version == self.version

    def submit(self, job: Save | Task, size: int = 0) -> None:
        """Have the writer do a job, after those that were submitted before it."""
        writer = self._writer
        if not self._writes:
            return
        with writer.lock:
            self._jobs.append(job)
            self._bytes += size
            writer.jobs, writer.bytes = writer.jobs + 1, writer.bytes + size
        if writer.is_closed:
            self._write_late()
        elif writer.has_batches(1):
            self.is_ready = False
            writer.wake()

    def submit_early(self, write: BatchWriter, job: object) -> None:
        """Have the writer call `write` once with a batch of such jobs, before that batch's saves."""
        if self._writes:
            with self._writer.lock:
                self._early_jobs.setdefault(write, []).append(job)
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
            with self._writer.lock:
                jobs, early_jobs, self._jobs, self._early_jobs = self._jobs, self._early_jobs, [], {}
                self._writer.jobs -= len(jobs)
                self._writer.bytes, self._bytes = self._writer.bytes - self._bytes, 0
            if self.cache is not None and (jobs or early_jobs):
                self._writer.note_use(self)
                self._has_failed = not self._write_batch(self.cache, jobs, early_jobs)

    def _write_batch(self, cache: Cache, jobs: list[Any], early_jobs: dict[BatchWriter, list[Any]]) -> bool:
        """Do some jobs, and return whether the storage took them all."""
        unwritten = [job for job in reversed(jobs) if isinstance(job, Save)]
        try:
            for write, batch in early_jobs.items():
                write(cache, batch)
            for are_saves, run in groupby(jobs, lambda job: isinstance(job, Save)):
                if are_saves:
                    self._write_saves(cache, list(run), unwritten)
                else:
                    for task in run:
                        task(cache)
        except StoreError as error:
            self._note(error)
            return False
        except Exception:  # a thread has no caller to raise it to
            logger.exception("Writing to the policy %r failed", cache.name)
            return False
        finally:
            for save in unwritten:
                self.hold(save.entry.key, -1)
        return True

    def _write_saves(self, cache: Cache, saves: list[Save], unwritten: list[Save]) -> None:
        budget = (self._settings.max_bytes or 0) if self.compacts else float("inf")
        for chunk in _chunks(saves, CHUNK * budget):
            total = cache.save(chunk)
            for _ in chunk:
                self.hold(unwritten.pop().entry.key, -1)
            if total > max(OVERSHOOT * budget, self._room_made_at + GROWTH * budget):
                done = cache.make_room(self._settings, self.began, self._in_use)
                self._room_made_at = min(done.bytes_after, total)
                self._note_compaction(done)

    def close(self, may_compact: bool) -> None:
        """Compact if there is a budget, and disconnect."""
        assert self.cache is not None
        # After a failure, don't wait for a lock once more.
        if may_compact and self.compacts and self._writes and not self._has_failed:
            try:
                self._note_compaction(self.cache.fit_budget(self._settings, self._in_use))
            except StoreError as error:
                self._note(error)
        self.disconnect()

    def disconnect(self) -> None:
        """Give back the policy's file descriptors, until it is used again."""
        self.version = None
        if self.cache is not None:
            self.cache.close()

    def _note_compaction(self, done: "Compaction") -> None:
        if done.pages_trimmed or done.pages_deleted:
            self.compactions.append(done)

    def _note(self, error: StoreError, pause: bool = False) -> None:
        """Count a failure of the storage. With `pause`, leave the storage alone for a while."""
        if pause:
            self._retry_at, self.is_ready = time.monotonic() + RETRY_SECONDS, False
        self.errors += 1
        if self.errors == 1:
            logger.warning("The cache has failed, and the crawl goes on without it where it must: %s", error)


def _chunks(saves: list[Save], limit: float) -> Iterator[list[Save]]:
    """Split saves so that no chunk adds more than `limit` bytes, unless a single page does."""
    chunk: list[Save] = []
    size = 0
    for save in saves:
        added = (save.entry.size + ROW_BYTES) * save.downloaded
        if chunk and size + added > limit:
            yield chunk
            chunk, size = [], 0
        chunk.append(save)
        size += added
    yield chunk
