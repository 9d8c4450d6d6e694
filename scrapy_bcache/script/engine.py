"""What a script's pages share: the open policies, the batch of writes and a fetcher."""

import atexit
import logging
import os
import threading
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

from cachetools import FIFOCache

from ..errors import StoreError
from ..store.batching import Batch, is_full
from ..store.cache import Cache
from ..store.entry import Save
from ..store.location import Location
from ..store.opening import BEFORE_OPENING
from .fetching import Fetcher

if TYPE_CHECKING:
    from ..browser import WebDriver

logger = logging.getLogger("scrapy_bcache")

BATCH_SECONDS = 1.0  # how long a write waits for others to join it
MAX_UNREAD = 200  # the pages that wait in memory for their first read

ENGINES: "WeakSet[Engine]" = WeakSet()
_LOCK = threading.RLock()  # one for all engines, since opening a policy writes the batches of all of them


class _Unread(NamedTuple):
    """The save that gives an opened page the record `-`, in case it is never read."""

    policy: Cache
    save: Save


class Engine:
    """Keeps a script's policies open, fetches its misses, and writes its pages and reads in batches.

    `bc_engine_factory` makes one. Threads may share it, as they do the default one.
    """

    def __init__(
        self, database_url: str | None, driver: "WebDriver | None", lazy: bool, render: bool, data_url: str | None
    ) -> None:
        self.fetcher = Fetcher(driver)
        self.render = render
        self.database_url = database_url
        self.data_url = data_url
        self._lazy = lazy
        self._policies: dict[Path, Cache] = {}
        self._batches: dict[Cache, Batch] = {}
        self._timer: threading.Thread | None = None
        self._unread: FIFOCache[object, _Unread] = FIFOCache(MAX_UNREAD)
        self._has_warned = False
        ENGINES.add(self)
        atexit.register(self.close)

    def policy(self, path: str | PathLike[str]) -> Cache:
        """Return the policy in a folder, opening or making it at the first call."""
        folder = Path(path).expanduser().resolve()
        with _LOCK:
            policy = self._policies.get(folder)
            if policy is not None and not policy.exists():  # the folder has been deleted since
                self._abandon(policy)
                policy = None
            if policy is None:
                policy = Cache.at(Location(folder, self.database_url, self.data_url), create=True)
                self._policies[folder] = policy
            return policy

    def _abandon(self, policy: Cache) -> None:
        self._batches.pop(policy, None)
        for token, unread in list(self._unread.items()):
            if unread.policy is policy:
                del self._unread[token]
        policy.close()

    def shares(self, folder: Path) -> bool:
        """Return whether this engine has opened the policy in a folder, and keeps some of it elsewhere."""
        return folder in self._policies and bool(self.database_url or self.data_url)

    def save(self, policy: Cache, save: Save) -> None:
        """Write a save with the next batch or, unless the engine is lazy, now."""
        with _LOCK:
            self._add_to_batch(policy, save)
            if not self._lazy or is_full(self._batches.values()):
                self.write()
            elif self._timer is None or not self._timer.is_alive():
                self._timer = threading.Thread(target=self._write_soon, name="bcache-writer", daemon=False)
                self._timer.start()

    def _add_to_batch(self, policy: Cache, save: Save) -> None:
        if policy not in self._batches:
            self._batches[policy] = Batch()
        self._batches[policy].add(save)

    def _write_soon(self) -> None:
        # This also writes the last batch of a `multiprocessing` child, which ends without running `atexit`.
        threading.main_thread().join(BATCH_SECONDS)
        with _LOCK:
            self._timer = None
            self.write()

    def has_yet_to_write(self, key: bytes) -> bool:
        """Return whether the batch has a download with this key."""
        with _LOCK:
            return any(batch.has_download(key) for batch in self._batches.values())

    def expect_reads(self, token: object, policy: Cache, nothing_read: Save) -> None:
        """Keep the save that gives a page the record `-`, in case it is never read."""
        with _LOCK:
            if len(self._unread) == MAX_UNREAD:
                _, oldest = self._unread.popitem()
                self.save(oldest.policy, oldest.save)
            self._unread[token] = _Unread(policy, nothing_read)

    def forget_unread(self, token: object) -> None:
        """Undo `expect_reads`, since the page has now been read."""
        with _LOCK:
            self._unread.pop(token, None)

    def write(self) -> None:
        """Write the batch."""
        with _LOCK:
            batches, self._batches = self._batches, {}
            for policy, batch in batches.items():
                try:
                    if policy.exists():
                        batch.write(policy)
                except StoreError as error:
                    if not self._has_warned:
                        logger.warning("The cache can't be written, and the script goes on without saving: %s", error)
                    self._has_warned = True

    def flush(self) -> None:
        """Write all that is waiting, and give the pages that have yet to be read their record."""
        with _LOCK:
            while self._unread:
                _, oldest = self._unread.popitem()
                self._add_to_batch(oldest.policy, oldest.save)
            self.write()

    def close(self) -> None:
        """Save the reads and close the browser. It is called at exit, and the engine can be used again."""
        try:
            self.flush()
        finally:
            self.fetcher.close()
            for policy in self._policies.values():
                policy.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _write_all() -> None:
    for engine in list(ENGINES):
        engine.write()


BEFORE_OPENING.append(_write_all)
if hasattr(os, "register_at_fork"):  # or a child might start with the lock in the hands of a thread that it lacks
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)
