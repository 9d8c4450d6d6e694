"""The database of a policy, and SQLite's side of it. `server` has that of MySQL and PostgreSQL.

Importing SQLAlchemy takes as long as replaying some hundred pages. So what a replay needs is written in plain SQL
that all three understand, with parameters as `:name`, and SQLite gets its SQLAlchemy engine only on demand.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from urllib.parse import quote

from ..errors import ConfigError
from .location import DATABASE_FILE, Location
from .locking import Run

if TYPE_CHECKING:
    import sqlalchemy as sa

T = TypeVar("T")

BATCH = 500  # rows at a time
MAX_PARAMETERS = 900
LOCK_WAIT_SECONDS = 15
# A page that has no room for one more row stays part empty, and most rows here have some hundred bytes.
PAGE_BYTES = 512
MAX_LOG_BYTES = 4 * 2**20


class Database(Protocol):
    """The database that holds a policy's rows, perhaps beside those of other policies."""

    label: str  # safe to show
    policy_name: bytes
    errors: tuple[type[Exception], ...]  # what it raises when it fails

    @property
    def engine(self) -> "sa.Engine": ...

    def exists(self) -> bool:
        """Return False if there is surely nothing to connect to."""

    def has_table(self, name: str) -> bool: ...

    def create(self, connection: "sa.Connection") -> None:
        """Make the tables that aren't there yet."""

    def lock(self, name: str) -> AbstractContextManager[bool]:
        """Try for a lock that frees itself if its holder dies, as for a migration or a compaction.

        It isn't the policy's lock, which every write takes. SQLite has one for all names.
        """

    def clock_offset(self) -> float:
        """Return what to add to this machine's time to get the database's."""

    def quick_rows(self, statement: Any, parameters: Mapping[str, Any]) -> Sequence[Any]:
        """Run a query that is needed for every page, in plain SQL or SQLAlchemy's, and return plain tuples."""

    def quick_transaction(self) -> AbstractContextManager[Run]:
        """Begin a transaction for plain SQL."""

    def run_on(self, connection: "sa.Connection") -> Run:
        """Return a way to run plain SQL in a transaction that SQLAlchemy has begun."""

    def insert(self, connection: "sa.Connection", table: "sa.Table", rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert one or more rows, which all have the same columns, and values that need no conversion."""

    def after_commit(self) -> None:
        """Do the upkeep that writing calls for."""

    def close(self) -> None: ...

    def release_space(self) -> None:
        """Give the room of deleted rows back to the file system."""

    def size(self) -> int | None:
        """Return the disk that it takes, or None if that can't be known."""


class SQLite:
    """A database file. `policy_name` is empty if it is a policy's own `requests.db`."""

    def __init__(self, path: Path, label: str, policy_name: bytes = b"") -> None:
        self._path = path.absolute()
        self._log = f"{self._path}-wal"
        self.label = label
        self.policy_name = policy_name
        self.errors: tuple[type[Exception], ...] = (sqlite3.Error,)
        self._reader: sqlite3.Connection | None = None
        self._reading = threading.Lock()
        self._compiled: dict[Any, str] = {}

    @cached_property
    def engine(self) -> "sa.Engine":
        import sqlalchemy as sa

        self.errors = sqlite3.Error, sa.exc.SQLAlchemyError
        return sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1, hide_parameters=True
        )

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._uri(), uri=True, timeout=LOCK_WAIT_SECONDS, check_same_thread=False)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 0")  # see `_checkpoint`
        connection.execute("PRAGMA journal_size_limit = 0")
        connection.execute("PRAGMA secure_delete = ON")  # small pages live in their rows
        return connection

    def _uri(self) -> str:
        path = self._path.as_posix()  # not `as_uri`, as SQLite refuses the host that it makes of a UNC path's server
        if not path.startswith("/"):  # it starts with a drive
            path = "/" + path
        uri = "file://" + quote(os.fsencode(path))
        # Even reading a write-ahead-log database makes files beside it, unless SQLite is told that it can't change.
        can_change = os.access(self._path.parent, os.W_OK) or os.path.exists(self._log)
        return uri if can_change else uri + "?immutable=1"

    def quick_rows(self, statement: Any, parameters: Mapping[str, Any]) -> Sequence[Any]:
        # SQLAlchemy's pool and result objects take several times as long as the query.
        sql = statement if isinstance(statement, str) else self._as_plain_sql(statement)
        with self._reading:
            if self._reader is None:
                self._reader = self._connect()
            return self._reader.execute(sql, parameters).fetchall()

    def _as_plain_sql(self, statement: Any) -> str:
        if statement not in self._compiled:
            dialect: Any = type(self.engine.dialect)
            self._compiled[statement] = str(statement.compile(dialect=dialect(paramstyle="named")))
        return self._compiled[statement]

    @contextmanager
    def quick_transaction(self) -> Iterator[Run]:
        with closing(self._connect()) as connection, connection:

            def run(sql: str, parameters: Any) -> Any:
                if isinstance(parameters, list):
                    return connection.executemany(sql, parameters)
                return connection.execute(sql, parameters)

            yield run

    def run_on(self, connection: "sa.Connection") -> Run:
        return connection.exec_driver_sql  # sqlite3 understands `:name` itself

    def insert(self, connection: "sa.Connection", table: "sa.Table", rows: Sequence[Mapping[str, Any]]) -> None:
        """Put many rows into each statement.

        `executemany` would hand the GIL to the crawl's thread and back for every row. And SQLAlchemy would take longer
        over each row's values than SQLite takes to insert it.
        """
        names = list(rows[0])
        columns = ", ".join(f'"{name}"' for name in names)
        one_row = "({})".format(", ".join(["?"] * len(names)))
        for part in batched(rows, MAX_PARAMETERS // len(names)):
            placeholders = ", ".join([one_row] * len(part))
            values = tuple([row[name] for row in part for name in names])
            connection.exec_driver_sql(f"INSERT INTO {table.name} ({columns}) VALUES {placeholders}", values)

    def after_commit(self) -> None:
        with suppress(FileNotFoundError, sqlite3.OperationalError):  # if it is busy, the next writer will try
            if os.stat(self._log).st_size > MAX_LOG_BYTES:
                self._checkpoint()

    def _checkpoint(self) -> None:
        """Move the log into the database, and start a new one unless somebody is reading the old.

        SQLite before 3.51.3 can corrupt a database if one connection starts a new log while another checkpoints, so
        this holds the writers' lock meanwhile. No mode of `wal_checkpoint` does: each goes on without it if it is busy.
        """
        with closing(self._connect()) as holder, closing(self._connect()) as worker:
            holder.execute("BEGIN IMMEDIATE")
            worker.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            holder.rollback()
            (number,) = holder.execute("PRAGMA user_version").fetchone()
            holder.execute(f"PRAGMA user_version = {number}")  # the first write after a checkpoint cuts the log short

    def close(self) -> None:
        with self._reading:
            if self._reader is not None:
                self._reader.close()
            self._reader = None
        if "engine" in vars(self):  # asking for it would make one
            self.engine.dispose()

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def has_table(self, name: str) -> bool:
        return bool(self.quick_rows("SELECT 1 FROM sqlite_master WHERE name = :name", {"name": name}))

    def create(self, connection: "sa.Connection") -> None:
        from . import schema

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
            connection.executescript(statement)
        self._checkpoint()

    def size(self) -> int:
        size = 0
        for path in (self._path, self._log):
            with suppress(FileNotFoundError):
                size += os.stat(path).st_size
        return size


def open_database(location: Location) -> Database:
    """Return the database of a location. Nothing connects yet."""
    if not location.database_url:
        return SQLite(location.folder / DATABASE_FILE, str(location.folder))
    import sqlalchemy as sa

    from .server import open_server

    try:
        url = sa.make_url(location.database_url)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError("the database URL is malformed; write it as postgresql://USER:PASSWORD@HOST/NAME") from None
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        path = Path(url.database)
        is_its_own_file = path.resolve() == (location.folder / DATABASE_FILE).resolve()
        policy_name = b"" if is_its_own_file else location.name.encode()
        return SQLite(path, f"{location.name} in {path}", policy_name)
    return open_server(url, location.name)


def sqlite_url(path: Path) -> str:
    """Return the database URL of an SQLite file."""
    import sqlalchemy as sa

    return sa.URL.create("sqlite", database=str(path)).render_as_string()


@contextmanager
def exclusively(database: Database, name: str, pause: float = 0.02) -> Iterator[None]:
    """Wait for a lock that frees itself if its holder dies."""
    while True:
        with database.lock(name) as held:
            if held:
                yield
                return
        time.sleep(pause)


def batched(things: Iterable[T], size: int) -> Iterator[list[T]]:
    """Split things into lists of at most this size, so that neither memory nor a statement grows with them."""
    iterator = iter(things)
    while batch := list(islice(iterator, size)):
        yield batch
