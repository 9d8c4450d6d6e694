"""The records of a shared policy, on a MySQL, MariaDB or PostgreSQL server."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ..errors import ConfigError
from . import schema

LOCK_WAIT_SECONDS = 15
DRIVERS = {
    "mariadb": "mariadb+pymysql",
    "mysql": "mysql+pymysql",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
}


class Server:
    def __init__(self, url: sa.URL, policy: str) -> None:
        self._postgres = url.get_backend_name() == "postgresql"
        self.policy_name = policy.encode()
        self.label = f"{policy} at {url.set(query={}).render_as_string(hide_password=True)}"
        timeouts = {"tcp_user_timeout": 60_000} if self._postgres else {"read_timeout": 60, "write_timeout": 60}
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

        if self._postgres:
            sa.event.listen(self.engine, "connect", _limit_lock_waits)

    def quick_rows(self, statement: Any, parameters: Mapping[str, Any]) -> Sequence[Any]:
        with self.engine.connect() as connection:
            return connection.execute(statement, parameters).all()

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
        if self._postgres:
            attempt = sa.func.pg_try_advisory_lock(int.from_bytes(digest[:7], "big"))
        else:
            attempt = sa.func.get_lock(digest[:16].hex(), 0)
        with self.engine.connect() as connection:
            connection.detach()  # so that leaving ends the session, and with it the lock
            held = bool(connection.scalar(sa.select(attempt)))
            connection.commit()
            yield held

    def clock_offset(self) -> float:
        now = "extract(epoch FROM clock_timestamp())" if self._postgres else "unix_timestamp(now(6))"
        with self.engine.connect() as connection:
            return float(connection.exec_driver_sql(f"SELECT {now}").scalar_one()) - time.time()

    def release_space(self) -> None:
        """Servers reuse freed space on their own."""

    def size(self) -> int | None:
        return None


def _limit_lock_waits(connection: Any, _: Any) -> None:
    """PostgreSQL would wait for ever behind a frozen worker. MySQL has a limit of its own."""
    connection.cursor().execute(f"SET lock_timeout = {int(LOCK_WAIT_SECONDS * 1000)}")
    connection.commit()


def open_server(url: sa.URL, policy: str) -> Server:
    """Return the server that a URL names, with the driver that our extras install. Nothing connects yet."""
    backend = url.get_backend_name()
    if backend not in DRIVERS:
        raise ConfigError("the database URL must start with mysql://, mariadb://, postgresql:// or sqlite:///FILE")
    try:
        return Server(url.set(drivername=DRIVERS.get(url.drivername, url.drivername)), policy)
    except (ImportError, sa.exc.NoSuchModuleError):
        extra = "postgresql" if backend.startswith("postgres") else "mysql"
        raise ConfigError(f"the database's driver is missing: install scrapy-bcache[{extra}]") from None
