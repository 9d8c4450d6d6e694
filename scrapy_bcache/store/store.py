"""An open policy: reading from it, and the lock that every writer takes."""

import hashlib
import re
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ..errors import NewerFormat, NoSuchPolicy, StoreError
from . import schema
from .blobs import BlobReader, Packed
from .database import BATCH, SQLite, batched, open_database
from .files import open_files
from .location import Location, make_private_folder
from .models import BlobRow, EntryRow
from .packing import ZstdError
from .schema import BLOB, ENTRY, blobs, entries, policies
from .writing import MAX_PARAMETERS, WriteTransaction

BLOB_FILE = re.compile("([0-9a-f]{64}|[0-9a-f]{32})(-[0-9a-f]{16})?")

FAILURES = (sa.exc.SQLAlchemyError, sqlite3.Error, OSError, ZstdError)

_ONE_BLOB = sa.select(*BLOB).where(blobs.c.policy == sa.bindparam("policy"), blobs.c.name == sa.bindparam("name"))


class Store:
    """The database and the files of one policy. `migration.open_store` opens it in today's format."""

    def __init__(self, location: Location, create: bool = False) -> None:
        self.location = location
        self.database = open_database(location)
        self.files = open_files(location)
        self.blobs = BlobReader(self.blob_rows, self.files)
        self.is_remote = bool(location.data_url) or not isinstance(self.database, SQLite)
        try:
            with self.failures():
                row = self._policy_row() or (self._create() if create else None)
                if row is None:
                    raise NoSuchPolicy(f"there is no policy {self.database.label}")
                self._clock_offset = self.database.clock_offset()
        except BaseException:
            self.close()
            raise
        self.id: int = row.id
        self.format: int = row.format
        self.salt: bytes = row.salt
        self.sweeps: int = row.sweeps

    def _policy_row(self) -> Any:
        if not self.database.exists():
            return None
        mine = policies.c.name == self.database.policy_name
        with self.database.engine.connect() as connection:
            if not sa.inspect(connection).has_table(policies.name):
                return None
            found = connection.scalar(sa.select(policies.c.format).where(mine))
            if found is not None and found > schema.FORMAT:
                raise NewerFormat(
                    f"{self.database.label} has storage format {found}, and this version of scrapy-bcache "
                    f"reads up to {schema.FORMAT}; upgrade it"
                )
            return connection.execute(sa.select(policies).where(mine)).first()

    def _create(self) -> Any:
        if isinstance(self.database, SQLite) or not self.location.data_url:
            make_private_folder(self.location.folder)
        if not self.location.data_url:
            make_private_folder(self.location.folder / "data")
        with self.exclusively("create"):
            if self._policy_row() is None:
                new = {"name": self.database.policy_name, "salt": secrets.token_bytes(16), "format": schema.FORMAT}
                with self.database.engine.begin() as connection:
                    self.database.create(connection)
                    connection.execute(sa.insert(policies).values(**new, total=0, clock=0, sweeps=0))
        return self._policy_row()

    @contextmanager
    def exclusively(self, name: str, pause: float = 0.02) -> Iterator[None]:
        """Wait for a lock that frees itself if its holder dies."""
        while True:
            with self.database.lock(name) as held:
                if held:
                    yield
                    return
            time.sleep(pause)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def failures(self) -> "_Failures":
        """Return a context that turns the errors of databases and file systems into StoreError."""
        return _Failures(self.database.label)

    def now(self) -> float:
        """Return the time by a clock that all the policy's users share."""
        return time.time() + self._clock_offset

    def key(self, identity: bytes) -> bytes:
        """Return a salted hash of an identity, which may hold credentials and so can't be stored itself."""
        return hashlib.blake2b(identity, digest_size=16, key=self.salt).digest()

    def rows(self, statement: Any, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        """Run a query outside any write, and return all its rows."""
        with self.failures(), self.database.engine.connect() as connection:
            return connection.execute(statement, parameters).all()

    def select(self, statement: Any, column: Any, values: Iterable[Any]) -> list[Any]:
        """Run a query for the rows in which a column has one of these values."""
        return [row for part in batched(values, MAX_PARAMETERS) for row in self.rows(statement.where(column.in_(part)))]

    def blob_rows(self, names: Collection[bytes]) -> dict[bytes, BlobRow]:
        """Return those of these blobs that exist, by name."""
        if len(names) == 1:
            with self.failures():
                rows = self.database.quick_rows(_ONE_BLOB, {"policy": self.id, "name": next(iter(names))})
        else:
            rows = self.select(sa.select(*BLOB).where(blobs.c.policy == self.id), blobs.c.name, names)
        return {row[0]: BlobRow._make(row) for row in rows}

    def read(self, name: bytes) -> bytes | None:
        """Return a blob's content, or None if it is missing or damaged."""
        with self.failures():
            return self.blobs.read(name)

    def total(self) -> int:
        """Return what the entries, traces and blobs cost."""
        return int(self.rows(sa.select(policies.c.total).where(policies.c.id == self.id))[0].total)

    def entry_rows(self, *conditions: Any) -> Iterator[EntryRow]:
        """Yield the entries, or those that meet some conditions, oldest first."""
        return map(EntryRow._make, self.scan(entries, [entries.c.id], *conditions, columns=ENTRY))

    def scan(self, table: sa.Table, order: list[Any], *conditions: Any, columns: Any = None) -> Iterator[Any]:
        """Yield this policy's rows of a table, a batch at a time, so that neither memory nor a transaction grows."""
        # With nothing else to narrow it down, an index on the policy would be sorted anew for every batch.
        is_unindexed = order[0].name == "id" and not (conditions and table is entries)
        policy = table.c.policy + 0 if is_unindexed else table.c.policy
        select = sa.select(*(columns or [table])).where(policy == self.id, *conditions)
        select = select.order_by(*order).limit(BATCH)
        rows = self.rows(select)
        while True:
            yield from rows
            if len(rows) < BATCH:
                return
            last = [rows[-1]._mapping[column] for column in order]
            rows = self.rows(select.where(order[0] >= last[0], sa.tuple_(*order) > tuple(last)))

    @contextmanager
    def writing(self, offers: Sequence[Packed] = ()) -> Iterator[WriteTransaction]:
        """Write files, then run one transaction under the policy's lock, then delete the files that it let go."""
        with self.failures():
            sweeps = self.sweeps
            written = {file: offer.file_data for offer in offers if (file := offer.row.file)}
            self.files.write(written)
            with self._locked() as write:
                if write.sweeps != sweeps:  # somebody may have taken these for orphans
                    self.files.write({name: written[name] for name in self.files.missing(written)})
                write.offer(offers)
                yield write
            self.sweep(write.unused_files)

    def sweep(self, files: Collection[str]) -> None:
        """Delete those of these files that no blob has."""
        if files:
            with self.failures(), self._locked() as write:
                needed = {row.file for row in write.blob_rows(blob_names(files)).values()}
                self.files.delete([file for file in files if file not in needed])
                write.sweeps += 1

    @contextmanager
    def _locked(self) -> Iterator[WriteTransaction]:
        with self.database.engine.begin() as connection:
            write = WriteTransaction(connection, self.id, self.files, self.now())
            yield write
            write.settle()
        self.sweeps = write.sweeps


class _Failures:
    """This is a class because a generator would take several times as long to enter, twice in every lookup."""

    def __init__(self, label: str) -> None:
        self._label = label

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FAILURES):
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            raise StoreError(f"{self._label}: {cause}") from error


def blob_names(files: Iterable[str]) -> set[bytes]:
    """Return the names of the blobs that these files would belong to."""
    return {bytes.fromhex(found[1]) for file in files if (found := BLOB_FILE.fullmatch(file))}
