"""An open policy: reading from it, and the lock that every writer takes."""

import hashlib
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa
import zstandard

from ..errors import BCacheError, NewerFormat, NoSuchPolicy, StoreError
from . import schema
from .database import SQLite, open_database
from .files import make_private_folder, open_files
from .ledger import Ledger
from .location import Location
from .models import Entry, Use
from .packing import unpack
from .schema import entries, policies, uses

T = TypeVar("T")
BATCH = 500

FAILURES = (sa.exc.SQLAlchemyError, sqlite3.Error, OSError, zstandard.ZstdError)

_FIND = sa.select(entries).where(
    entries.c.policy == sa.bindparam("policy"),
    entries.c.key.in_([sa.bindparam("first"), sa.bindparam("second")]),
)
_USES = sa.select(uses).where(uses.c.entry == sa.bindparam("entry"))


class Store:
    def __init__(self, location: Location, create: bool = False) -> None:
        self.location = location
        self.database = open_database(location)
        self.files = open_files(location)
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
        while (row := self._policy_row()) is None:
            with self.database.lock("create") as held:
                if held and self._policy_row() is None:
                    with self.database.engine.begin() as connection:
                        self.database.create(connection)
                        new = {"name": self.database.policy_name, "salt": secrets.token_bytes(16)}
                        connection.execute(
                            sa.insert(policies).values(**new, format=schema.FORMAT, total=0, clock=0, sweeps=0)
                        )
            if not held:
                time.sleep(0.02)
        return row

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> BCacheError:
        cause = " ".join(str(getattr(error, "orig", None) or error).split())
        return StoreError(f"{self.database.label}: {cause}")

    def now(self) -> float:
        """The time by a clock that all the policy's users share."""
        return time.time() + self._clock_offset

    def key(self, identity: bytes) -> bytes:
        """Identities hold credentials, so only a salted hash of them is stored."""
        return hashlib.blake2b(identity, digest_size=16, key=self.salt).digest()

    def rows(self, statement: Any, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        with self.failures(), self.database.engine.connect() as connection:
            return connection.execute(statement, parameters).all()

    def find(self, *keys: bytes) -> Entry | None:
        """The entry of the first of one or two keys that has one."""
        with self.failures():
            rows = self.database.quick_rows(_FIND, {"policy": self.id, "first": keys[0], "second": keys[-1]})
            return min(map(Entry.from_row, rows), key=lambda entry: entry.key != keys[0], default=None)

    def uses_of(self, entry: Entry) -> list[Use]:
        with self.failures():
            return list(map(Use.from_row, self.database.quick_rows(_USES, {"entry": entry.id})))

    def read(self, name: bytes) -> bytes | None:
        """A body, or None if its file is missing or damaged."""
        with self.failures():
            data = self.files.read(name.hex())
        return None if data is None else unpack(data, name)

    def total(self) -> int:
        return int(self.rows(sa.select(policies.c.total).where(policies.c.id == self.id))[0].total)

    def all_entries(self) -> Iterator[Entry]:
        with self.failures():
            yield from map(Entry.from_row, self.scan(entries, [entries.c.id]))

    def all_pages(self) -> Iterator[tuple[Entry, list[Use]]]:
        for batch in batched(self.all_entries(), BATCH):
            found = self.uses_by_entry([entry.id for entry in batch])
            yield from ((entry, found[entry.id]) for entry in batch)

    def uses_by_entry(self, entry_ids: Collection[int]) -> dict[int, list[Use]]:
        found: dict[int, list[Use]] = {entry_id: [] for entry_id in entry_ids}
        with self.failures():
            for batch in batched(entry_ids, BATCH):
                for row in self.rows(sa.select(uses).where(uses.c.entry.in_(batch)).order_by(uses.c.ts)):
                    found[row.entry].append(Use.from_row(row))
        return found

    def scan(self, table: sa.Table, order: list[Any], *conditions: Any, columns: Any = None) -> Iterator[Any]:
        """This policy's rows, a batch at a time, so that neither memory nor a transaction grows."""
        # With nothing else to narrow it down, an index on the policy would be sorted anew for every batch.
        policy = table.c.policy + 0 if order[0].name == "id" and not conditions else table.c.policy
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
    def writing(self, written: Mapping[bytes, bytes] | None = None) -> Iterator[Ledger]:
        """Write files, then run one transaction under the policy's lock, then delete the files that it let go."""
        with self.failures():
            sweeps = self.sweeps
            packed = {name.hex(): data for name, data in (written or {}).items()}
            self.files.write(packed)
            with self._locked() as ledger:
                if ledger.sweeps != sweeps:  # somebody may have taken these for orphans
                    self.files.write({name: packed[name] for name in self.files.missing(packed)})
                ledger.offer(written or {})
                yield ledger
            self.sweep(ledger.unused)

    def sweep(self, names: Collection[bytes], strays: Collection[str] = ()) -> None:
        """Delete those of the files that no entry refers to, and stray files whose names are no checksum."""
        if names or strays:
            with self.failures(), self._locked() as ledger:
                known = ledger.file_rows(names)
                self.files.delete([*strays, *(name.hex() for name in names if name not in known)])
                ledger.sweeps += 1

    @contextmanager
    def _locked(self) -> Iterator[Ledger]:
        with self.database.engine.begin() as connection:
            ledger = Ledger(connection, self.id, self.files, self.now())
            yield ledger
            ledger.settle()
        self.sweeps = ledger.sweeps


def batched(things: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(things)
    while batch := list(islice(iterator, size)):
        yield batch
