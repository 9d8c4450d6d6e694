"""The parts that a script's pages share: the policies, the browser and the unwritten reads."""

import atexit
import logging
import os
import sqlite3
import threading
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ..browser import WebDriver
from ..cache import Cache
from ..entry import Save
from ..errors import ConfigError, StoreError
from ..store.database import sqlite_url
from ..store.location import Location
from ..store.opening import BEFORE_OPENING
from .fetching import Fetcher

logger = logging.getLogger("scrapy_bcache")

# A batch is written when it reaches one of these.
BATCH_SAVES, BATCH_BYTES, BATCH_SECONDS = 2000, 32 * 2**20, 1.0
MAX_UNREAD = 200

ENGINES: "WeakSet[Engine]" = WeakSet()
_LOCK = threading.RLock()  # one for all engines, since opening a policy writes the batches of all of them


class Engine:
    """Keeps a script's policies open, fetches its misses, and writes its pages and reads in batches.

    `bc_engine_factory` makes one. Threads may share it, as they do the default one.
    """

    def __init__(
        self, database_url: str | None, driver: WebDriver | None, lazy: bool, render: bool, data_url: str | None
    ) -> None:
        self.fetcher = Fetcher(driver)
        self.render = render
        self.database_url, self.data_url = database_url, data_url
        self._lazy = lazy
        self._policies: dict[Path, Cache] = {}
        self._batch: dict[Cache, list[Save]] = {}
        self._batched_keys: set[bytes] = set()
        self._batched_downloads: set[bytes] = set()
        self._batched_bytes = 0
        self._timer: threading.Thread | None = None
        self._unread: dict[object, tuple[Cache, Save]] = {}
        self._has_warned = False
        ENGINES.add(self)
        atexit.register(self.close)

    def policy(self, path: str | PathLike[str]) -> Cache:
        """Return the policy in a folder, opening or making it at the first call."""
        folder = Path(path).expanduser().resolve()
        with _LOCK:
            policy = self._policies.get(folder)
            if policy is not None and not policy.exists():  # the folder has been deleted since
                self._batch.pop(policy, None)
                self._unread = {token: unread for token, unread in self._unread.items() if unread[0] is not policy}
                policy.close()
                policy = None
            if policy is None:
                policy = self._policies[folder] = Cache.at(Location(folder, self.database_url, self.data_url), True)
            return policy

    def shares(self, folder: Path) -> bool:
        """Return whether this engine has opened the policy in a folder, and keeps some of it elsewhere."""
        return folder in self._policies and bool(self.database_url or self.data_url)

    def save(self, policy: Cache, save: Save) -> None:
        """Write a save with the next batch or, unless the engine is lazy, now."""
        entry = save.entry
        with _LOCK:
            batch = self._batch.setdefault(policy, [])
            batch.append(save)
            if save.downloaded:
                self._batched_downloads.add(entry.key)
            if entry.key not in self._batched_keys:
                self._batched_keys.add(entry.key)
                self._batched_bytes += len(entry.content)
            if not self._lazy or len(batch) >= BATCH_SAVES or self._batched_bytes >= BATCH_BYTES:
                self.write()
            elif self._timer is None or not self._timer.is_alive():
                self._timer = threading.Thread(target=self._write_soon, name="bcache-writer", daemon=False)
                self._timer.start()

    def _write_soon(self) -> None:
        # This also writes the last batch of a `multiprocessing` child, which ends without running `atexit`.
        threading.main_thread().join(BATCH_SECONDS)
        with _LOCK:
            self._timer = None
            self.write()

    def has_yet_to_write(self, key: bytes) -> bool:
        """Return whether the batch has a download with this key."""
        with _LOCK:
            return key in self._batched_downloads

    def expect_reads(self, token: object, policy: Cache, nothing_read: Save) -> None:
        """Keep the save that gives a page the record `-`, in case it is never read."""
        with _LOCK:
            self._unread[token] = policy, nothing_read
            if len(self._unread) > MAX_UNREAD:
                self.save(*self._unread.pop(next(iter(self._unread))))

    def forget_unread(self, token: object) -> None:
        """Undo `expect_reads`, since the page has now been read."""
        with _LOCK:
            self._unread.pop(token, None)

    def write(self) -> None:
        """Write the batch."""
        with _LOCK:
            batch, self._batch = self._batch, {}
            self._batched_keys, self._batched_downloads, self._batched_bytes = set(), set(), 0
            for policy, saves in batch.items():
                try:
                    if policy.exists():
                        policy.save(saves)
                except StoreError as error:
                    if not self._has_warned:
                        logger.warning("The cache can't be written, and the script goes on without saving: %s", error)
                    self._has_warned = True

    def flush(self) -> None:
        """Write all that is waiting, and give the pages that have yet to be read their record."""
        with _LOCK:
            for policy, save in self._unread.values():
                self._batch.setdefault(policy, []).append(save)
            self._unread = {}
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


def bc_engine_factory(
    db: sqlite3.Connection | str | None = None,
    driver: WebDriver | None = None,
    lazy: bool = True,
    *,
    render: bool = True,
    data_url: str | None = None,
) -> Engine:
    """Make an engine of your own parts.

    `db` is a connection to an SQLite file or a database URL, and defaults to each policy's requests.db.
    `lazy=False` writes each page and read at once, and `render=False` fetches without a browser.
    """
    return Engine(_database_url(db), driver, lazy, render, data_url)


def _database_url(db: Any) -> str | None:
    if db is None or isinstance(db, str):
        return db
    if not isinstance(db, sqlite3.Connection):
        raise ConfigError(f"db must be an sqlite3 connection or a database URL, not a {type(db).__name__}")
    # Only the file is taken, so that reads can still be saved at exit when the connection has been closed.
    path = db.execute("PRAGMA database_list").fetchone()[2]
    if not path:
        raise ConfigError("db is an in-memory database, which would lose track of the files; use POLICY/requests.db")
    return sqlite_url(Path(path))
