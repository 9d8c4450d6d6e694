"""The records of a shared policy, on a MySQL, MariaDB or PostgreSQL server."""

import functools
import hashlib
import math
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ..errors import ConfigError
from . import hanging, schema
from .locking import Run

LOCK_WAIT_SECONDS = 15
MAX_SECONDS = 2_000_000  # 23 days, about the most that every server takes as a timeout
# A lock's session is idle for as long as the lock is held, and a server that ended it would free the lock unnoticed.
POSTGRES_STAY = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
MYSQL_STAY = f"SET SESSION wait_timeout = {MAX_SECONDS}"
DRIVERS = {
    "mariadb": "mariadb+pymysql",
    "mysql": "mysql+pymysql",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
}


class Server:
    """A database that a fleet shares. No call waits for it longer than the URL's `read_timeout`, in seconds."""

    def __init__(self, url: sa.URL, policy: str) -> None:
        self.errors: tuple[type[Exception], ...] = (sa.exc.SQLAlchemyError,)
        self._is_postgres = url.get_backend_name() == "postgresql"
        self.policy_name = policy.encode()
        self.label = f"{policy} at {url.set(query={}).render_as_string(hide_password=True)}"
        self._timeout = _read_timeout(url)
        url = url.difference_update_query(["read_timeout"])
        if self._is_postgres:
            timeouts = {"tcp_user_timeout": self._timeout * 1000}
        else:
            timeouts = {"read_timeout": self._timeout, "write_timeout": self._timeout}
        options = {"connect_timeout": 5, **timeouts}
        self.engine = sa.create_engine(
            url,
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_size=8,
            max_overflow=-1,
            hide_parameters=True,
            connect_args={name: value for name, value in options.items() if name not in url.query},
        )
        # A timeout makes the pool drop all its connections, so that guarding the new ones guards every call.
        self._breaker: hanging.Breaker | None = None
        sa.event.listen(self.engine, "do_connect", self._connect)

    def _connect(self, dialect: sa.Dialect, _: object, args: Any, options: Any) -> Any:
        """Open a connection for the pool. Only SQLAlchemy knows its arguments, so the breaker's probe is made here."""
        connect = functools.partial(dialect.connect, *args, **options)
        self._breaker = self._breaker or hanging.Breaker(self.label, lambda: connect().close())
        with self._breaker.guard():
            connection: Any = connect()
            if dialect.driver == "psycopg":
                _limit_silence(connection, self._timeout)
            # Otherwise a writer would wait behind a frozen worker until it took the server for hung.
            if self._is_postgres:
                connection.cursor().execute(f"SET lock_timeout = {int(LOCK_WAIT_SECONDS * 1000)}")
            else:
                connection.cursor().execute(f"SET innodb_lock_wait_timeout = {math.ceil(LOCK_WAIT_SECONDS)}")
            connection.commit()
        return connection

    def quick_rows(self, statement: Any, parameters: Mapping[str, Any]) -> Sequence[Any]:
        if isinstance(statement, str):
            statement = sa.text(statement)
        with self.engine.connect() as connection:
            return connection.execute(statement, parameters).all()

    @contextmanager
    def quick_transaction(self) -> Iterator[Run]:
        with self.engine.begin() as connection:
            yield self.run_on(connection)

    def run_on(self, connection: sa.Connection) -> Run:
        return lambda sql, parameters: connection.execute(sa.text(sql), parameters)

    def insert(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        connection.execute(sa.insert(table), rows)

    def after_commit(self) -> None:
        """Do nothing, as servers look after their own logs."""

    def has_table(self, name: str) -> bool:
        with self.engine.connect() as connection:
            return sa.inspect(connection).has_table(name)

    def close(self) -> None:
        self.engine.dispose()

    def exists(self) -> bool:
        return True

    def create(self, connection: sa.Connection) -> None:
        schema.metadata.create_all(connection)

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        # MySQL's locks are the whole server's, so the database is part of the name.
        digest = hashlib.sha256(f"bcache {self.engine.url.database} {name}".encode()).digest()
        if self._is_postgres:
            attempt = sa.func.pg_try_advisory_lock(int.from_bytes(digest[:7], "big"))
        else:
            attempt = sa.func.get_lock(digest[:16].hex(), 0)
        with self.engine.connect() as connection:
            connection.detach()  # so that leaving ends the session, and with it the lock
            connection.exec_driver_sql(POSTGRES_STAY if self._is_postgres else MYSQL_STAY)
            held = bool(connection.scalar(sa.select(attempt)))
            connection.commit()
            yield held

    def clock_offset(self) -> float:
        now = "extract(epoch FROM clock_timestamp())" if self._is_postgres else "unix_timestamp(now(6))"
        with self.engine.connect() as connection:
            return float(connection.exec_driver_sql(f"SELECT {now}").scalar_one()) - time.time()

    def release_space(self) -> None:
        """Do nothing, as servers reuse freed space on their own."""

    def size(self) -> int | None:
        return None


def _read_timeout(url: sa.URL) -> int:
    given = str(url.query.get("read_timeout", hanging.TIMEOUT_SECONDS))
    if not given.isdecimal() or not 0 < int(given) <= MAX_SECONDS:
        raise ConfigError(f"the database URL's read_timeout must be a number of seconds from 1 to {MAX_SECONDS}")
    return int(given)


def _limit_silence(connection: Any, seconds: float) -> None:
    """Give a psycopg connection the read timeout that libpq lacks.

    Its `wait` drives each exchange as a generator, and sends it a false value whenever the socket had nothing.
    """
    wait = connection.wait

    def with_timeout(exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        last_heard = time.monotonic()
        ready = None
        while time.monotonic() - last_heard < seconds:
            try:
                ready = yield exchange.send(ready)
            except StopIteration as done:
                return done.value
            if ready:
                last_heard = time.monotonic()
        connection.close()
        raise connection.OperationalError(f"no answer within the read_timeout of {seconds} seconds")

    connection.wait = lambda exchange, *args, **kwargs: wait(with_timeout(exchange), *args, **kwargs)


def open_server(url: sa.URL, policy: str) -> Server:
    """Return the server that a URL names, with the driver that our extras install. Nothing connects yet."""
    backend = url.get_backend_name()
    if backend not in DRIVERS:
        raise ConfigError("the database URL must start with mysql://, mariadb://, postgresql:// or sqlite:///FILE")
    if "@" in f"{url.host}{url.database}":  # the rest of a password, which a message would show
        raise ConfigError("the database URL has more than one @; write that in the password as %40")
    try:
        return Server(url.set(drivername=DRIVERS.get(url.drivername, url.drivername)), policy)
    except (ImportError, sa.exc.NoSuchModuleError):
        extra = "postgresql" if backend.startswith("postgres") else "mysql"
        raise ConfigError(f"the database's driver is missing: install scrapy-bcache[{extra}]") from None
