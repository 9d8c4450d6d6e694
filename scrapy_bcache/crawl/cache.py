"""A policy as a crawl uses it. Its failures cost hits, never items."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from scrapy.utils.asyncio import run_in_thread

from ..compaction.compact import Compaction, compact
from ..compaction.settings import load_settings
from ..errors import NewerFormat, NoSuchPolicy, StoreError
from ..pages import save_pages
from ..store import history
from ..store.database import open_database
from ..store.files import open_files
from ..store.history import Change, Delivery, Run
from ..store.location import Location
from ..store.models import Entry, Use
from ..store.saving import Save
from ..store.store import Store
from ..waiting import wait_while
from .background import Background
from .options import Options

logger = logging.getLogger("scrapy_bcache")

T = TypeVar("T")
Job = Save | Change | Delivery

RETRY_SECONDS = 2.0
THREADED_READ_BYTES = 2**20
# Compacting above the first share of the budget, and adding at most the second at once, stays under twice it.
OVERSHOOT, CHUNK = 1.2, 0.4


@dataclass
class Found:
    entry: Entry
    body: bytes
    screenshot: bytes | None = None
    uses: list[Use] = field(default_factory=list)


class Cache:
    def __init__(self, location: Location, options: Options, run: Run) -> None:
        self.settings = load_settings(location.folder, options.overrides)
        self.store: Store | None = None
        self.errors = 0
        self.compactions: list[Compaction] = []
        self.has_spider_pages = False
        self._location, self._run, self._offline = location, run, options.offline
        self._compacts = options.compact_on_close and not options.offline and self.settings.max_bytes is not None
        self._opening = threading.Lock()
        self._retry_at = 0.0
        self._begun = self._is_failing = False
        self._writer: Background[Job] | None = None
        # What lookups must see although it isn't written yet.
        self._unwritten: dict[bytes, Found] = {}
        self._rejected: dict[bytes, Save] = {}
        self._in_use: Counter[bytes] = Counter()
        self._counting = threading.Lock()

    @property
    def _opened(self) -> Store:
        assert self.store is not None
        return self.store

    def check(self) -> None:
        """Raise now for what no retry will mend."""
        if self._location.database_url:  # connecting would block the reactor
            open_database(self._location)
            open_files(self._location)
        else:
            with suppress(NoSuchPolicy, StoreError):
                self.store = Store(self._location)

    async def open(self) -> Store | None:
        """None while the policy is out of reach."""
        if time.monotonic() < self._retry_at:
            return None
        if self.store is None:
            await run_in_thread(self._open)
        if self.store is not None and self._writer is None:
            self._writer = Background(self._write, "bcache-writer")
        if self._writer is not None and self._writer.is_behind:
            writer = self._writer
            await wait_while(lambda: writer.is_behind)
        return self.store

    def _open(self) -> None:
        with self._opening, suppress(NoSuchPolicy):
            if self.store is None and time.monotonic() >= self._retry_at:
                with self.tolerating(pause=True):
                    self.store = Store(self._location, create=not self._offline)

    async def find(self, keys: tuple[bytes, bytes], wants_uses: Callable[[Entry], bool]) -> Found | None:
        store = self._opened
        if found := self._unwritten.get(keys[0]) or self._unwritten.get(keys[1]):
            return found
        rejected = [save.entry for key in keys if (save := self._rejected.get(key))]
        entry = await self._read(lambda: store.find(*keys))
        if entry is None or any((entry.key, entry.origin) == (bad.key, bad.origin) for bad in rejected):
            return None
        is_large = entry.layout is None and entry.size > THREADED_READ_BYTES
        return await self._read(lambda: _load(store, entry, wants_uses(entry)), is_large)

    def salted(self, secret: bytes) -> bytes:
        return self._opened.key(secret)[:8]

    async def unreported_status(self, key: bytes) -> str | None:
        return await self._read(lambda: history.unreported_status(self._opened, key))

    async def delivered(self, key: bytes) -> set[bytes]:
        return await self._read(lambda: history.delivered(self._opened, key, self._run.spider)) or set()

    async def _read(self, read: Callable[[], T], is_slow: bool = False) -> T | None:
        is_remote = self.store is not None and self.store.is_remote
        with self.tolerating(pause=is_remote):
            # A local read takes less time than a hop to a thread and back.
            return await run_in_thread(read) if is_remote or is_slow else read()
        return None

    def hold(self, found: Found, unwritten: bool) -> None:
        """Keep compaction off a page until `release`."""
        with self._counting:
            self._in_use[found.entry.key] += 1
            if unwritten:
                self._unwritten[found.entry.key] = found

    def save(self, save: Save) -> None:
        key = save.entry.key
        with self._counting:
            self._in_use[key] += 1
            if save.rejected:
                self._rejected[key] = save
                if key in self._unwritten and self._unwritten[key].entry.origin == save.entry.origin:
                    del self._unwritten[key]
        self.submit(save, len(save.body))

    def release(self, key: bytes) -> None:
        with self._counting:
            self._in_use[key] -= 1
            if self._in_use[key] <= 0:
                del self._in_use[key]
                self._unwritten.pop(key, None)
                self._rejected.pop(key, None)

    def submit(self, job: Job, size: int = 0) -> None:
        assert self._writer is not None
        self._writer.submit(job, size)

    def _write(self, jobs: list[Job]) -> None:
        store = self._opened
        saves = [job for job in jobs if isinstance(job, Save)]
        written, self._is_failing = 0, True
        with self.tolerating():
            self._write_history(store, jobs)
            for chunk in self._chunks(saves):
                total = save_pages(store, chunk)
                written += len(chunk)
                for save in chunk:
                    self.release(save.entry.key)
                if self._compacts and total > OVERSHOOT * (self.settings.max_bytes or 0):
                    self._compact(store, wait=False)
            self._is_failing = False
        for save in saves[written:]:
            self.release(save.entry.key)

    def _write_history(self, store: Store, jobs: list[Job]) -> None:
        """This goes first: a change must be on record before the page that it was measured against is replaced."""
        changes = [job for job in jobs if isinstance(job, Change)]
        deliveries = [job for job in jobs if isinstance(job, Delivery)]
        begins = self.has_spider_pages and not self._begun and not self._offline
        if begins or changes or deliveries:
            with store.writing() as ledger:
                if begins:
                    history.forget_reported(ledger)
                history.add_changes(ledger, changes)
                history.add_deliveries(ledger, self._run, deliveries)
            self._begun |= begins

    def _chunks(self, saves: list[Save]) -> Iterator[list[Save]]:
        limit = CHUNK * (self.settings.max_bytes or 0) if self._compacts else float("inf")
        chunk: list[Save] = []
        size = 0
        for save in saves:
            added = sum(map(len, save.packed.values()))
            if chunk and size + added > limit:
                yield chunk
                chunk, size = [], 0
            chunk.append(save)
            size += added
        if chunk:
            yield chunk

    def _compact(self, store: Store, wait: bool) -> None:
        done = compact(store, self.settings, wait=wait, in_flight=self._in_use)
        if done.pages_trimmed or done.pages_deleted:
            self.compactions.append(done)

    def begin_closing(self, finished: bool, may_compact: bool = True) -> None:
        def close() -> None:
            store = self.store
            if store is None:
                return
            with self.tolerating(), store:
                if self._is_failing:  # don't wait for a locked database once more
                    return
                if finished and self.has_spider_pages:
                    with store.writing() as ledger:
                        history.confirm_deliveries(ledger, self._run)
                        if not self._offline:
                            history.mark_reported(ledger)
                if self._compacts and may_compact:
                    self._compact(store, wait=True)

        if self._writer is not None:
            self._writer.stop(close)
        elif self.store is not None:
            self.store.close()

    @property
    def is_closing(self) -> bool:
        return self._writer is not None and self._writer.is_alive

    @contextmanager
    def tolerating(self, pause: bool = False) -> Iterator[None]:
        try:
            yield
        except (NewerFormat, NoSuchPolicy):
            raise
        except Exception as error:
            if pause:
                self._retry_at = time.monotonic() + RETRY_SECONDS
            self.errors += 1
            if self.errors == 1:
                logger.warning(
                    "The cache has failed, and the crawl goes on without it where it must: %s",
                    error,
                    exc_info=not isinstance(error, StoreError),
                )


def _load(store: Store, entry: Entry, with_uses: bool) -> Found | None:
    body = store.read(entry.file)
    screenshot = store.read(entry.screenshot) if entry.screenshot else None
    if body is None or (entry.screenshot and screenshot is None):
        return None
    return Found(entry, body, screenshot, store.uses_of(entry) if with_uses else [])
