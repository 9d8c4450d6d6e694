"""A policy as a crawl uses it: writes go to a thread of their own, and a failure costs hits, never items."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, TypeVar

from scrapy.utils.asyncio import run_in_thread

from ..compaction.compact import Compaction
from ..compaction.settings import load_settings
from ..errors import NoSuchPolicy, StoreError
from ..policy import Policy, Save
from ..store.location import Location
from ..waiting import wait_while
from .options import Options

logger = logging.getLogger("scrapy_bcache")

T = TypeVar("T")
Task = Callable[[Policy], object]
BatchWriter = Callable[[Policy, list[Any]], object]

RETRY_SECONDS = 2.0
FLUSH_SECONDS = 0.5
BATCH_JOBS, BATCH_BYTES = 1000, 16 * 2**20
# Shares of the budget: a crawl makes room above the first, whenever the policy has grown by the second, and saves
# at most the third at once. With the share that compaction leaves, that stays under twice the budget.
OVERSHOOT, GROWTH, CHUNK = 1.2, 0.1, 0.2
ROW_BYTES = 1000  # about what an entry and its traces cost beside the body


class Cache:
    """One policy, for the length of one crawl.

    Reads happen at once, through `read`. Writes are queued, and a thread does them in batches and compacts on the way.
    If the storage fails, reads return None and writes are lost, so the crawl goes on as if it had no cache.
    """

    def __init__(self, location: Location, options: Options) -> None:
        self.policy: Policy | None = None
        self.version: int | None = None  # the policy's, when it was last asked for
        self.errors = 0
        self.compactions: list[Compaction] = []
        self._settings = load_settings(location.folder, options.overrides)
        self._location, self._offline, self._read_only = location, options.offline, options.read_only
        self._compacts = options.compact_on_close and not options.offline and self._settings.max_bytes is not None
        self._retry_at = self._began = self._room_made_at = 0.0
        self._opening = threading.Lock()
        self._lock = threading.Lock()
        self._in_use: Counter[bytes] = Counter()
        self._forgotten: set[bytes] = set()
        self._jobs: list[Save | Task] = []
        self._early_jobs: dict[BatchWriter, list[Any]] = {}
        self._bytes = 0
        self._may_compact_at_close: bool | None = None  # None until the crawl ends
        self._wake = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, name="bcache-writer", daemon=True)

    def check(self) -> None:
        """Raise now for what no retry will mend, such as a malformed URL or a newer format."""
        if self._location.database_url:  # connecting would block the reactor
            Policy.check_urls(self._location)
        else:
            with suppress(NoSuchPolicy, StoreError):
                self.policy = Policy.at(self._location)

    async def open(self) -> Policy | None:
        """Return the policy, or None while it is out of reach. It waits if the writer has fallen behind."""
        if self._retry_at and time.monotonic() < self._retry_at:
            return None
        if self.policy is None:
            await run_in_thread(self._open)
        if self.policy is not None and self._writer.ident is None:
            self._began = self.policy.now()
            self._writer.start()
        if self._has_batches(2):
            await wait_while(lambda: self._has_batches(2) and self._writer.is_alive())
        return self.policy

    async def read(self, read: Callable[[Policy], T]) -> T | None:
        """Call `read` with the open policy. Return None if the storage fails."""
        policy = self.policy
        assert policy is not None
        try:
            # A local read takes less time than a hop to a thread and back.
            return await run_in_thread(read, policy) if policy.is_remote else read(policy)
        except StoreError as error:
            self._note(error, pause=policy.is_remote)
            return None

    async def recall(self, name: str) -> Any:
        """Return what an earlier crawl gave to `remember` under this name, or None."""
        return await self.read(lambda policy: policy.recall(name))

    def remember(self, name: str, value: Any) -> None:
        """Have the writer keep a small JSON value with the policy."""
        self.submit(lambda policy: policy.remember(name, value))

    def hold(self, key: bytes) -> None:
        """Keep this crawl's compactions off a page until `release`."""
        with self._lock:
            self._in_use[key] += 1

    def release(self, key: bytes) -> None:
        """Undo one `hold`."""
        with self._lock:
            self._in_use[key] -= 1
            if self._in_use[key] <= 0:
                del self._in_use[key]

    def is_held(self, key: bytes) -> bool:
        """Return whether a page is in use, or has yet to be written."""
        return key in self._in_use

    def save(self, save: Save, found_at: int | None = None) -> None:
        """Have the writer store an entry and its traces. `found_at` is what `version` was before its lookup."""
        key = save.entry.key
        if save.downloaded:
            self._forgotten.discard(key)
        # Pages that waited for the writer would keep the garbage collector busy for a tenth of a replay. But if the
        # policy has been written to, a compaction may have taken this one, and then the writer must put it back.
        if (restamps := save.restamps()) and self._is_still_at(found_at):
            for restamp in restamps:
                self.submit_early(Policy.restamp, restamp)
        elif key not in self._forgotten:  # saving its reads would put it back
            self.hold(key)
            self.submit(save, len(save.entry.content))

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete some entries, after the saves that are waiting."""
        if keys and not self._offline:
            self._forgotten.update(keys)
            self.submit(lambda policy: policy.forget(keys))

    def submit(self, job: Save | Task, size: int = 0) -> None:
        """Have the writer do a job, after those that were submitted before it."""
        with self._lock:
            self._jobs.append(job)
            self._bytes += size
        if self._has_batches(1):
            self._wake.set()

    def submit_early(self, write: BatchWriter, job: object) -> None:
        """Have the writer call `write` once with a batch of such jobs, before that batch's saves."""
        with self._lock:
            self._early_jobs.setdefault(write, []).append(job)

    def begin_closing(self, may_compact: bool) -> None:
        """Write what is waiting, compact if there is a budget, and close. `is_closing` says when that is done."""
        self._may_compact_at_close = may_compact
        self._wake.set()
        if self._writer.ident is None and self.policy is not None:
            self.policy.close()

    @property
    def is_closing(self) -> bool:
        return self._writer.is_alive()

    def _is_still_at(self, version: int | None) -> bool:
        assert self.policy is not None
        try:
            self.version = self.policy.version()
        except StoreError:  # the writer will report it
            self.version = None
        return version is not None and version == self.version

    def _open(self) -> None:
        with self._opening, suppress(NoSuchPolicy), self._tolerating(pause=True):
            if self.policy is None and time.monotonic() >= self._retry_at:
                self.policy = Policy.at(self._location, create=not self._offline)

    def _has_batches(self, count: int) -> bool:
        return len(self._jobs) >= count * BATCH_JOBS or self._bytes >= count * BATCH_BYTES

    def _keep_writing(self) -> None:
        assert self.policy is not None
        may_compact, has_written = None, True
        with self._tolerating(), self.policy as policy:
            while may_compact is None:
                self._wake.wait(FLUSH_SECONDS)
                self._wake.clear()
                may_compact = self._may_compact_at_close
                if (self._jobs or self._early_jobs) and not self._read_only:
                    has_written = self._write_batch(policy)
            if has_written and may_compact and self._compacts:  # after a failure, don't wait for a lock once more
                self._note_compaction(policy.fit_budget(self._settings, self._in_use))

    def _write_batch(self, policy: Policy) -> bool:
        """Do the jobs that are waiting, and return whether the storage took them all."""
        with self._lock:
            jobs, early_jobs, self._jobs, self._early_jobs, self._bytes = self._jobs, self._early_jobs, [], {}, 0
        unwritten = [job for job in reversed(jobs) if isinstance(job, Save)]
        try:
            for write, batch in early_jobs.items():
                write(policy, batch)
            for are_saves, run in groupby(jobs, lambda job: isinstance(job, Save)):
                if are_saves:
                    self._write_saves(policy, [job for job in run if isinstance(job, Save)], unwritten)
                    continue
                for task in run:
                    assert not isinstance(task, Save)
                    task(policy)
        except StoreError as error:
            self._note(error)
            return False
        except Exception:  # a thread has no caller to raise it to
            logger.exception("Writing to the policy %r failed", policy.name)
            return False
        finally:
            for save in unwritten:
                self.release(save.entry.key)
        return True

    def _write_saves(self, policy: Policy, saves: list[Save], unwritten: list[Save]) -> None:
        budget = (self._settings.max_bytes or 0) if self._compacts else float("inf")
        for chunk in _chunks(saves, CHUNK * budget):
            total = policy.save(chunk)
            for _ in chunk:
                self.release(unwritten.pop().entry.key)
            if total > max(OVERSHOOT * budget, self._room_made_at + GROWTH * budget):
                done = policy.make_room(self._settings, self._began, self._in_use)
                self._room_made_at = min(done.bytes_after, total)
                self._note_compaction(done)

    def _note_compaction(self, done: Compaction) -> None:
        if done.pages_trimmed or done.pages_deleted:
            self.compactions.append(done)

    @contextmanager
    def _tolerating(self, pause: bool = False) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._note(error, pause)

    def _note(self, error: StoreError, pause: bool = False) -> None:
        """Count a failure of the storage. With `pause`, leave the storage alone for a while."""
        if pause:
            self._retry_at = time.monotonic() + RETRY_SECONDS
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
