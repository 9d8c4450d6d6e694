"""Connections, and the little that differs between SQLite, MySQL and PostgreSQL."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa

from ..errors import ConfigError
from . import schema
from .location import DATABASE_FILE, Location
from .server import open_server

T = TypeVar("T")

BATCH = 500  # rows at a time
LOCK_WAIT_SECONDS = 15
# Rows of a kilobyte or two would leave SQLite's usual pages of 4 kB a third empty.
PAGE_BYTES = 1024


class Database(Protocol):
    """The database that holds a policy's rows, perhaps beside those of other policies."""

    engine: sa.Engine
    label: str  # safe to show
    policy_name: bytes

    def exists(self) -> bool:
        """Return False if there is surely nothing to connect to."""

    def create(self, connection: sa.Connection) -> None:
        """Make the tables that aren't there yet."""

    def lock(self, name: str) -> AbstractContextManager[bool]:
        """Try for a lock that frees itself if its holder dies."""

    def clock_offset(self) -> float:
        """Return what to add to this machine's time to get the database's."""

    def quick_rows(self, statement: Any, parameters: Mapping[str, Any]) -> Sequence[Any]:
        """Run a statement that is needed for every page, and return plain tuples."""

    def version(self) -> int | None:
        """Return a number that changes with every write, or None if there is no quick way to tell."""

    def close(self) -> None: ...

    def release_space(self) -> None:
        """Give the room of deleted rows back to the file system."""

    def size(self) -> int | None:
        """Return the disk that it takes, or None if that can't be known."""


class SQLite:
    """A database file. `policy_name` is empty if it is a policy's own `requests.db`."""

    def __init__(self, path: Path, label: str, policy_name: bytes = b"") -> None:
        self._path = path.absolute()
        self.label, self.policy_name = label, policy_name
        self.engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1, hide_parameters=True
        )

        self._reader: sqlite3.Connection | None = None
        self._reading = threading.Lock()
        self._compiled: dict[Any, Any] = {}

    def quick_rows(self, statement: Any, parameters: Mapping[str, Any]) -> Sequence[Any]:
        # SQLAlchemy's pool and result objects take several times as long as the query.
        if statement not in self._compiled:
            self._compiled[statement] = statement.compile(self.engine)
        compiled = self._compiled[statement]
        with self._reading:
            self._reader = self._reader or self._connect()
            return self._reader.execute(compiled.string, [parameters[name] for name in compiled.positiontup]).fetchall()

    def version(self) -> int | None:
        with self._reading:
            return self._reader.execute("PRAGMA data_version").fetchone()[0] if self._reader else None

    def close(self) -> None:
        with self._reading:
            if self._reader is not None:
                self._reader.close()
            self._reader = None
        self.engine.dispose()

    def _connect(self) -> sqlite3.Connection:
        # Even reading a write-ahead-log database makes files beside it, unless nothing can change it.
        frozen = not os.access(self._path.parent, os.W_OK) and not Path(f"{self._path}-wal").exists()
        uri = self._path.as_uri() + "?immutable=1" * frozen
        connection = sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT_SECONDS, check_same_thread=False)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {2**22 // PAGE_BYTES}")
        connection.execute("PRAGMA secure_delete = ON")  # small pages live in their rows
        return connection

    def exists(self) -> bool:
        return self._path.exists()

    def create(self, connection: sa.Connection) -> None:
        self._path.chmod(0o600)
        connection.exec_driver_sql(f"PRAGMA page_size = {PAGE_BYTES}")
        connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        schema.metadata.create_all(connection)
        connection.exec_driver_sql("DROP VIEW IF EXISTS requests")
        connection.exec_driver_sql(schema.REQUESTS_VIEW)

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        import filelock

        lock = filelock.FileLock(self._path.with_name(".lock"), mode=0o600)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def clock_offset(self) -> float:
        return 0.0

    def release_space(self) -> None:
        self._tidy("PRAGMA incremental_vacuum")

    def rebuild(self) -> None:
        """Write the file anew, which also closes the gaps between rows. Writers wait meanwhile."""
        self._tidy("VACUUM")

    def _tidy(self, statement: str) -> None:
        with closing(self._connect()) as connection:
            # Emptying the log waits for readers, which isn't worth more than a moment.
            connection.executescript(f"{statement}; PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE);")

    def size(self) -> int:
        size = 0
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                size += os.stat(f"{self._path}{suffix}").st_size
        return size


def open_database(location: Location) -> Database:
    """Return the database of a location. Nothing connects yet."""
    if not location.database_url:
        return SQLite(location.folder / DATABASE_FILE, str(location.folder))
    try:
        url = sa.make_url(location.database_url)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError("the database URL is malformed; write it as postgresql://USER:PASSWORD@HOST/NAME") from None
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        path = Path(url.database)
        own = path.resolve() == (location.folder / DATABASE_FILE).resolve()
        return SQLite(path, f"{location.name} in {path}", b"" if own else location.name.encode())
    return open_server(url, location.name)


def sqlite_url(path: Path) -> str:
    """Return the database URL of an SQLite file."""
    return sa.URL.create("sqlite", database=str(path)).render_as_string()


def batched(things: Iterable[T], size: int) -> Iterator[list[T]]:
    """Split things into lists of at most this size, so that neither memory nor a statement grows with them."""
    iterator = iter(things)
    while batch := list(islice(iterator, size)):
        yield batch
