"""The parts that a script's pages share: the policies, the browser and the unwritten reads."""

import atexit
import logging
import sqlite3
import threading
from collections.abc import Callable
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakSet

from ..browser import WebDriver
from ..errors import ConfigError, StoreError
from ..policy import Policy, Save
from ..store.database import sqlite_url
from .fetching import Fetcher

logger = logging.getLogger("scrapy_bcache")

Method = TypeVar("Method", bound=Callable[..., Any])

LAZY_SAVES = 2000
LAZY_BYTES = 32 * 2**20
MAX_UNREAD = 200

ENGINES: "WeakSet[Engine]" = WeakSet()


def _locked(method: Method) -> Method:
    """Make a method take the engine's lock. Threads may share an engine, as they do the default one."""

    @wraps(method)
    def call(engine: "Engine", *args: Any) -> Any:
        with engine._lock:
            return method(engine, *args)

    return cast(Method, call)


class Engine:
    """Keeps a script's policies open, fetches its misses and writes its reads. `bc_engine_factory` makes one."""

    def __init__(
        self,
        database_url: str | None,
        driver: WebDriver | None,
        lazy: bool,
        render: bool,
        data_url: str | None,
    ) -> None:
        self.fetcher = Fetcher(driver)
        self.render = render
        self.database_url, self.data_url = database_url, data_url
        self._lazy = lazy
        self._policies: dict[Path, Policy] = {}
        self._waiting: dict[Policy, list[Save]] = {}
        self._held: dict[bytes, int] = {}
        self._unread: dict[object, tuple[Policy, Save]] = {}
        self._has_warned = False
        self._lock = threading.RLock()
        ENGINES.add(self)
        atexit.register(self.close)

    @_locked
    def policy(self, path: str | PathLike[str]) -> Policy:
        """Return the policy in a folder, opening or making it at the first call."""
        folder = Path(path).expanduser().resolve()
        policy = self._policies.get(folder)
        if policy is not None and not policy.exists():  # the folder has been deleted since
            self._waiting.pop(policy, None)
            self._unread = {token: unread for token, unread in self._unread.items() if unread[0] is not policy}
            policy.close()
            policy = None
        if policy is None:
            policy = self._policies[folder] = Policy.create(
                folder, database_url=self.database_url, data_url=self.data_url
            )
        return policy

    def uses(self, folder: Path) -> bool:
        """Return whether this engine has opened the policy in a folder."""
        return folder.resolve() in self._policies

    @_locked
    def save(self, policy: Policy, save: Save) -> None:
        """Write a save now or, if the engine is lazy, with the next batch."""
        waiting = self._waiting.setdefault(policy, [])
        waiting.append(save)
        self._held[save.entry.key] = len(save.entry.content)
        is_full = len(waiting) >= LAZY_SAVES or sum(self._held.values()) >= LAZY_BYTES
        if not self._lazy or is_full or save.downloaded:
            self._write()

    @_locked
    def expect_reads(self, token: object, policy: Policy, nothing_read: Save) -> None:
        """Keep the save that gives a page the record `-`, in case it is never read."""
        self._unread[token] = policy, nothing_read
        if len(self._unread) > MAX_UNREAD:
            self.save(*self._unread.pop(next(iter(self._unread))))

    @_locked
    def forget_unread(self, token: object) -> None:
        """Undo `expect_reads`, since the page has now been read."""
        self._unread.pop(token, None)

    @_locked
    def flush(self) -> None:
        """Write all that is waiting."""
        while self._unread:
            policy, save = self._unread.pop(next(iter(self._unread)))
            self._waiting.setdefault(policy, []).append(save)
        self._write()

    def _write(self) -> None:
        waiting, self._waiting, self._held = self._waiting, {}, {}
        for policy, saves in waiting.items():
            try:
                if policy.exists():
                    policy.save(saves)
            except StoreError as error:
                if not self._has_warned:
                    logger.warning("The cache can't be written, and the script goes on without saving: %s", error)
                self._has_warned = True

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


def bc_engine_factory(
    db: sqlite3.Connection | str | None = None,
    driver: WebDriver | None = None,
    lazy: bool = False,
    *,
    render: bool = True,
    data_url: str | None = None,
) -> Engine:
    """Make an engine of your own parts.

    `db` is a connection to an SQLite file or a database URL, and defaults to each policy's requests.db.
    `lazy` batches writes, and `render=False` fetches without a browser.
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
