"""An open policy: finding its entries, touching their traces, and the lock that every writer takes."""

import hashlib
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import NewerFormat, NoSuchPolicy, StoreError
from ..tracking.trace import Transaction
from .blobs import BlobReader, Packed
from .database import BATCH, MAX_PARAMETERS, Database, Run, SQLite, batched, open_database
from .files import Files, open_files
from .location import Location
from .models import ENTRY_COLUMNS, FORMAT, BlobRow, EntryRow, Stored, TraceRow, url_hash
from .packing import ZstdError, compress, decompress

if TYPE_CHECKING:
    import sqlalchemy as sa

    from .writing import WriteTransaction

BLOB_FILE = re.compile("([0-9a-f]{64}|[0-9a-f]{32})(-[0-9a-f]{16})?")
MIGRATING = b"migrating"  # the name of a memo that stands until all of an earlier format's rows have been moved
OLDER_PAGES = b"older pages"  # and of one that stands once a migration or an import has added pages
PAGES_OF_FORMAT_3 = b"pages of format 3"  # and of one that stands in a policy that was migrated from that format


def _columns(table: str, names: Iterable[str]) -> str:
    return ", ".join(f"{table}.{name}" for name in names)


_POLICY = "SELECT id, format, salt, sweeps FROM bcache_policies WHERE name = :name"
_MEMO = "SELECT value FROM bcache_memos WHERE policy = :policy AND name = :name"
_BLOB = f"SELECT {_columns('b', BlobRow._fields)} FROM bcache_blobs b WHERE b.policy = :policy AND b.name = :name"
_KEYS = "SELECT e.key FROM bcache_pages e WHERE e.policy = :policy AND e.key BETWEEN :low AND :high"
_AT_URL = f"""
SELECT {_columns("e", ENTRY_COLUMNS)} FROM bcache_pages e
WHERE e.policy = :policy AND e.url_hash = :hash AND e.url = :url ORDER BY e.id DESC LIMIT :most
"""
_ANY_TRIMMED = "SELECT id FROM bcache_pages WHERE policy = :policy AND shape IN (1, 2, 3) LIMIT 1"
# An entry comes once for each of its traces. Its blob has the columns that reading it takes.
_PAGES = f"""
SELECT {{0}}, {_columns("e", ENTRY_COLUMNS)}, b.name, b.base, b.size, b.filed, b.data, {_columns("t", TraceRow._fields)}
FROM bcache_pages e
LEFT JOIN bcache_blobs b ON e.data IS NULL AND b.policy = e.policy AND b.name = e.body
LEFT JOIN bcache_page_traces t ON t.entry = e.id
WHERE e.policy = :policy AND e.key BETWEEN :low{{0}} AND :high{{0}}
"""
_BLOB_AT = 1 + len(ENTRY_COLUMNS)
_TRACE_AT = _BLOB_AT + 5
_CHECKSUM, _BODY = ENTRY_COLUMNS.index("checksum"), ENTRY_COLUMNS.index("body")
_ADVANCE_CLOCK = """
UPDATE bcache_policies SET clock = CASE WHEN clock < :now THEN :now ELSE clock END + :count WHERE id = :policy
"""
_TOUCH = "UPDATE bcache_page_traces SET ts = :ts WHERE entry = :entry AND digest = :digest"


class Touch(NamedTuple):
    """A stored trace that a transaction has made again, and that therefore needs only a new timestamp."""

    entry: int
    digest: bytes
    transaction: Transaction


class Store:
    """The database and the files of one policy. `opening.open_store` opens it in today's format.

    Its methods raise StoreError if the storage fails. Code that calls the database or the files itself does so inside
    `with store.failures()`.
    """

    def __init__(self, location: Location, database: Database | None = None, files: Files | None = None) -> None:
        """`database` and `files` take the place of the location's own."""
        self.location = location
        self.database = database or open_database(location)
        self.files = files or open_files(location)
        self.is_read_only = False
        self.blobs = BlobReader(self.blob_rows, self.files)
        self.is_remote = bool(location.data_url) or not isinstance(self.database, SQLite)
        self.recent: dict[bytes, list[Any]] = {}  # what `bases` remembers of the pages that it has lately packed
        self._failures = Failures(self.database)
        try:
            with self._failures:
                row = policy_row(self.database)
                if row is None:
                    raise NoSuchPolicy(f"there is no policy {self.database.label}")
                self._clock_offset = self.database.clock_offset()
        except BaseException:
            self.close()
            raise
        self.id: int = row[0]
        self.format: int = row[1]
        self.salt: bytes = row[2]
        self.sweeps: int = row[3]

    def needs_migration(self) -> bool:
        """Return whether the policy was opened in an earlier format, or its migration has yet to end."""
        return self.format < FORMAT or self.is_half_migrated()

    def is_half_migrated(self) -> bool:
        """Return whether some of the pages are still in an earlier format's tables."""
        return self.has_memo(MIGRATING)

    def has_memo(self, name: bytes) -> bool:
        """Return whether there is a memo with this name, whatever its value."""
        return bool(self.quick_rows(_MEMO, name=name))

    def _refuse_if_read_only(self) -> None:
        if self.is_read_only:
            raise StoreError(f"{self.database.label} is open only for reading")

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def failures(self) -> "Failures":
        """Return a context that turns the errors of databases and file systems into StoreError."""
        return self._failures

    def now(self) -> float:
        """Return the time by a clock that all the policy's users share."""
        return time.time() + self._clock_offset

    def key(self, identity: bytes) -> bytes:
        """Return a salted hash of an identity, which may hold credentials and so can't be stored itself."""
        return hashlib.blake2b(identity, digest_size=16, key=self.salt).digest()

    # What a replay needs, in plain SQL.

    def quick_rows(self, statement: Any, **parameters: Any) -> Sequence[Any]:
        """Run a query in plain SQL, which may use `:policy` for this policy's id. It doesn't import SQLAlchemy."""
        parameters["policy"] = self.id
        with self._failures:
            return self.database.quick_rows(statement, parameters)

    def find(self, ranges: Sequence[tuple[bytes, bytes]]) -> list[tuple[Stored, BlobRow | None]]:
        """Return the entries in some ranges of keys, each with its body's blob if it has one. It takes one statement.

        They come in the order of the ranges, and then of their keys.
        """
        statement, names = _pages_in(len(ranges))
        bounds = dict(zip(names, [bound for each in ranges for bound in each], strict=True))
        found: dict[tuple[int, bytes], tuple[Any, list[TraceRow]]] = {}
        for row in self.quick_rows(statement, **bounds) if ranges else ():
            traces = found.setdefault(row[:2], (row, []))[1]
            if row[_TRACE_AT] is not None:
                traces.append(TraceRow._make(row[_TRACE_AT:]))
        pages = []
        for place in sorted(found):
            row, traces = found[place]
            blob = BlobRow(*row[_BLOB_AT:_TRACE_AT]) if row[_BLOB_AT] else None
            pages.append((Stored.of(self.entry_row(row[1:_BLOB_AT]), traces), blob))
        return pages

    def entry_row(self, columns: Sequence[Any]) -> EntryRow:
        """Make an entry's row from its columns, undoing what `EntryRow.values` did."""
        template = columns[-1]
        values = [*columns, (template and self.blobs.shared(template)) or b""]
        values[_BODY] = values[_BODY] or values[_CHECKSUM]
        return EntryRow._make(values)

    def newest_at(self, url: str, limit: int) -> list[EntryRow]:
        """Return the entries at exactly this URL, newest first."""
        with self._failures:
            return list(map(self.entry_row, self.quick_rows(_AT_URL, hash=url_hash(url), url=url, most=limit)))

    def keys(self, low: bytes, high: bytes) -> list[bytes]:
        """Return the keys in a range."""
        return [key for (key,) in self.quick_rows(_KEYS, low=low, high=high)]

    def has_trimmed_pages(self) -> bool:
        """Return False if no entry has lost its root record, as it must before it is trimmed."""
        return bool(self.quick_rows(_ANY_TRIMMED))

    def terms_of(self, rows: Iterable[TraceRow]) -> dict[bytes, bytes]:
        """Return the queries and callbacks that some traces name, leaving out damaged ones."""
        names = {name for row in rows for name in (row.callback, row.queries) if name}
        with self._failures:
            return {name: term for name in names if (term := self.blobs.shared(name)) is not None}

    def blob_rows(self, names: Collection[bytes]) -> dict[bytes, BlobRow]:
        """Return those of these blobs that exist, by name."""
        if len(names) <= 1:
            rows = [row for name in names for row in self.quick_rows(_BLOB, name=name)]
        else:
            from .schema import BLOB, blobs

            mine = blobs.select().with_only_columns(*BLOB).where(blobs.c.policy == self.id)
            rows = self.select(mine, blobs.c.name, names)
        return {row[0]: BlobRow._make(row) for row in rows}

    def read(self, row: EntryRow) -> bytes | None:
        """Return an entry's body, or None if it is missing or damaged."""
        with self._failures:
            content = self.blobs.body_of(row)
            return None if content is None else bytes(content)

    def total(self) -> int:
        """Return what the entries, traces and blobs cost."""
        return int(self.quick_rows("SELECT total FROM bcache_policies WHERE id = :policy")[0][0])

    def recall(self, name: bytes) -> bytes | None:
        """Return a memo's value."""
        with self._failures:
            return next((decompress(value) for (value,) in self.quick_rows(_MEMO, name=name)), None)

    def remember(self, name: bytes, value: bytes | None) -> None:
        """Keep a value under a name. None forgets it."""
        row = {"policy": self.id, "name": name, "value": value and compress(value)}
        with self._quickly_locked(0) as (run, _):
            run("DELETE FROM bcache_memos WHERE policy = :policy AND name = :name", row)
            if value is not None:
                run("INSERT INTO bcache_memos (policy, name, value) VALUES (:policy, :name, :value)", row)

    def touch(self, touches: Sequence[Touch]) -> bool:
        """Give stored traces their transactions' time. Return False if any of them has gone."""
        new = dict.fromkeys(each.transaction for each in touches if self.salt not in each.transaction.stamps)
        with self._quickly_locked(len(new)) as (run, stamps):
            for transaction, ts in zip(new, stamps, strict=True):
                transaction.stamps[self.salt] = ts
            rows = [{"entry": entry, "digest": digest, "ts": t.stamps[self.salt]} for entry, digest, t in touches]
            return not rows or bool(run(_TOUCH, rows).rowcount == len(rows))

    @contextmanager
    def _quickly_locked(self, stamps: int) -> Iterator[tuple[Run, range]]:
        """Begin a transaction for plain SQL under the policy's lock, and take some timestamps from its clock."""
        self._refuse_if_read_only()
        with self._failures:
            with self.database.quick_transaction() as run:
                run(_ADVANCE_CLOCK, {"policy": self.id, "now": int(self.now() * 1e6), "count": stamps})
                ((last,),) = run("SELECT clock FROM bcache_policies WHERE id = :policy", {"policy": self.id})
                yield run, range(last - stamps + 1, last + 1)
            self.database.after_commit()

    # The rest, with SQLAlchemy.

    def rows(self, statement: Any, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        """Run a query outside any write, and return all its rows."""
        with self._failures, self.database.engine.connect() as connection:
            return connection.execute(statement, parameters).all()

    def select(self, statement: Any, column: Any, values: Iterable[Any]) -> list[Any]:
        """Run a query for the rows in which a column has one of these values."""
        return [row for part in batched(values, MAX_PARAMETERS) for row in self.rows(statement.where(column.in_(part)))]

    def entry_rows(self, *conditions: Any) -> Iterator[EntryRow]:
        """Yield the entries, or those that meet some conditions, oldest first."""
        from .schema import ENTRY, entries

        return map(self.entry_row, self.scan(entries, [entries.c.id], *conditions, columns=ENTRY))

    def scan(self, table: "sa.Table", order: list[Any], *conditions: Any, columns: Any = None) -> Iterator[Any]:
        """Yield this policy's rows of a table, a batch at a time, so that neither memory nor a transaction grows."""
        import sqlalchemy as sa

        # With nothing else to narrow it down, an index on the policy would be sorted anew for every batch.
        is_unindexed = order[0].name == "id" and not (conditions and "shape" in table.c)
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
    def writing(self, offers: Sequence[Packed] = ()) -> Iterator["WriteTransaction"]:
        """Write files, then run one transaction under the policy's lock, then delete the files that it let go."""
        self._refuse_if_read_only()
        with self._failures:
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
            with self._failures, self._locked() as write:
                needed = {row.file for row in write.blob_rows(blob_names(files)).values()}
                self.files.delete([file for file in files if file not in needed])
                write.sweeps += 1

    @contextmanager
    def _locked(self) -> Iterator["WriteTransaction"]:
        from .writing import WriteTransaction

        self._refuse_if_read_only()
        with self.database.engine.begin() as connection:
            write = WriteTransaction(connection, self.id, self.files, self.now(), self.entry_row)
            yield write
            write.settle()
        self.sweeps = write.sweeps
        self.database.after_commit()


class Failures:
    """A context that turns the errors of a database and of file systems into StoreError."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, (OSError, ZstdError, *self._database.errors)):
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            raise StoreError(f"{self._database.label}: {cause}") from error


def policy_row(database: Database) -> Any:
    """Return the id, format, salt and sweeps of a database's policy, or None if it has yet to be made."""
    if not (database.exists() and database.has_table("bcache_policies")):
        return None
    mine = {"name": database.policy_name}
    for (found,) in database.quick_rows("SELECT format FROM bcache_policies WHERE name = :name", mine):
        if found > FORMAT:
            raise NewerFormat(
                f"{database.label} has storage format {found}, and this version of scrapy-bcache "
                f"reads up to {FORMAT}; upgrade it"
            )
    return next(iter(database.quick_rows(_POLICY, mine)), None)


@cache
def _pages_in(ranges: int) -> tuple[str, list[str]]:
    """Return the query for the entries in so many ranges of keys, and the names of its bounds."""
    names = [f"{bound}{number}" for number in range(ranges) for bound in ("low", "high")]
    return "UNION ALL".join(map(_PAGES.format, range(ranges))), names


def blob_names(files: Iterable[str]) -> set[bytes]:
    """Return the names of the blobs that these files would belong to."""
    return {bytes.fromhex(found[1]) for file in files if (found := BLOB_FILE.fullmatch(file))}
