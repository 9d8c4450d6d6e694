"""An open policy: finding its entries, touching their traces, its memos, and beginning a write."""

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
from .database import BATCH, Database, SQLite, open_database
from .files import Files, open_files
from .groups import RecentGroups
from .location import Location
from .locking import Locked
from .models import ENTRY_COLUMNS, FORMAT, BlobRow, EntryRow, Shape, Stored, TraceRow, url_hash
from .packing import DAMAGE, ZstdError, compress, decompress
from .queries import Queries, columns

if TYPE_CHECKING:
    import sqlalchemy as sa

    from .writing import WriteTransaction

BLOB_FILE = re.compile("([0-9a-f]{64}|[0-9a-f]{32})(-[0-9a-f]{16})?")

# Marks are memos that say something by being there. Their values are never read.
MIGRATING = b"migrating"  # some of the pages are still in the tables of format 1 or 2
OLDER_PAGES = b"older pages"  # a migration from those formats, or an import, has added pages
PAGES_OF_FORMAT_3 = b"pages of format 3"  # the policy was migrated from that format
MARKS = (MIGRATING, OLDER_PAGES, PAGES_OF_FORMAT_3)

_FORMAT = "SELECT format FROM bcache_policies WHERE name = :name"
_POLICY = "SELECT id, format, salt, sweeps FROM bcache_policies WHERE name = :name"
_TOTAL = "SELECT total FROM bcache_policies WHERE id = :policy"
_MEMO = "SELECT value FROM bcache_memos WHERE policy = :policy AND name = :name"
_DELETE_MEMO = "DELETE FROM bcache_memos WHERE policy = :policy AND name = :name"
_INSERT_MEMO = "INSERT INTO bcache_memos (policy, name, value) VALUES (:policy, :name, :value)"
_TOUCH = "UPDATE bcache_page_traces SET ts = :ts WHERE entry = :entry AND digest = :digest"
_KEYS = "SELECT e.key FROM bcache_pages e WHERE e.policy = :policy AND e.key BETWEEN :low AND :high"
# `+ 0` keeps the database from going through all the policy's entries by another index.
_KEYS_BY_ID = """
SELECT e.key FROM bcache_pages e WHERE e.policy + 0 = :policy AND e.id BETWEEN :low AND :high AND e.size <= :most
"""
_AT_URL = f"""
SELECT {columns("e", ENTRY_COLUMNS)} FROM bcache_pages e
WHERE e.policy = :policy AND e.url_hash = :hash AND e.url = :url ORDER BY e.id DESC LIMIT :most
"""
_ANY_WITHOUT_ROOT = f"""
SELECT id FROM bcache_pages WHERE policy = :policy AND shape IN ({Shape.LOOSE:d}, {Shape.FAT:d}, {Shape.THIN:d}) LIMIT 1
"""

# A lookup is one statement, in which an entry comes once for each of its traces. `{0}` is the number of a range of
# keys. The blob is the body's, and has only the columns that reading it takes.
_READABLE_BLOB_COLUMNS = ("name", "base", "size", "filed", "data")
_PAGES_IN_RANGE = f"""
SELECT {{0}}, {columns("e", ENTRY_COLUMNS)}, {columns("b", _READABLE_BLOB_COLUMNS)}, {columns("t", TraceRow._fields)}
FROM bcache_pages e
LEFT JOIN bcache_blobs b ON e.data IS NULL AND b.policy = e.policy AND b.name = e.body
LEFT JOIN bcache_page_traces t ON t.entry = e.id
WHERE e.policy = :policy AND e.key BETWEEN :low{{0}} AND :high{{0}}
"""
# Where each part is in a row of that statement.
_RANGE = 0
_ENTRY = slice(1, 1 + len(ENTRY_COLUMNS))
_BLOB = slice(_ENTRY.stop, _ENTRY.stop + len(_READABLE_BLOB_COLUMNS))
_TRACE = slice(_BLOB.stop, None)
# And where these are among an entry's columns.
_KEY = ENTRY_COLUMNS.index("key")
_CHECKSUM = ENTRY_COLUMNS.index("checksum")
_BODY = ENTRY_COLUMNS.index("body")
_TEMPLATE = ENTRY_COLUMNS.index("template")


class Touch(NamedTuple):
    """A stored trace that a transaction has made again, and that therefore needs only a new timestamp."""

    entry: int
    digest: bytes
    transaction: Transaction


class PolicyRow(NamedTuple):
    """What opening a policy reads of its row."""

    id: int
    format: int
    salt: bytes
    sweeps: int


class Store(Queries):
    """The database and the files of one policy. `opening.open_store` opens it, and migrates it if need be.

    Its methods raise StoreError if the storage fails. Code that calls the database or the files itself does so inside
    `with store.failures()`.
    """

    def __init__(self, location: Location, database: Database | None = None, files: Files | None = None) -> None:
        """`database` and `files` take the place of the location's own."""
        self.location = location
        self.database = database or open_database(location)
        self.files = files or open_files(location)
        self.blobs = BlobReader(self.blob_rows, self.files)
        self.is_read_only = False
        self.is_remote = bool(location.data_url) or not isinstance(self.database, SQLite)
        self.recent = RecentGroups()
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
        self.id = row.id
        self.format = row.format
        self.salt = row.salt
        self._known_sweeps = row.sweeps

    def needs_migration(self) -> bool:
        """Return whether the policy was opened in an earlier format, or its migration has yet to end."""
        return self.format < FORMAT or self.is_half_migrated()

    def is_half_migrated(self) -> bool:
        """Return whether some of the pages are still in an earlier format's tables."""
        return self.has_memo(MIGRATING)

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

    # Reading in plain SQL, which is all that a replay needs.

    def quick_rows(self, statement: str, **parameters: Any) -> Sequence[Any]:
        parameters["policy"] = self.id
        with self._failures:
            return self.database.quick_rows(statement, parameters)

    def find(self, ranges: Sequence[tuple[bytes, bytes]]) -> list[tuple[Stored, BlobRow | None]]:
        """Return the entries in some ranges of keys, each with its body's blob if it has one.

        They come in the order of the ranges, and then of their keys.
        """
        if not ranges:
            return []
        bounds = {}
        for number, (low, high) in enumerate(ranges):
            bounds[f"low{number}"] = low
            bounds[f"high{number}"] = high
        rows_by_entry: dict[tuple[int, bytes], list[Any]] = {}
        for row in self.quick_rows(_pages_in(len(ranges)), **bounds):
            range_and_key = row[_RANGE], row[_ENTRY.start + _KEY]
            rows_by_entry.setdefault(range_and_key, []).append(row)

        pages = []
        for range_and_key in sorted(rows_by_entry):
            rows = rows_by_entry[range_and_key]
            first = rows[0]
            # The columns of a blob or a trace that the entry doesn't have are NULL.
            blob = None if first[_BLOB.start] is None else BlobRow(*first[_BLOB])
            traces = [TraceRow._make(row[_TRACE]) for row in rows if row[_TRACE.start] is not None]
            pages.append((Stored.of(self.entry_row(first[_ENTRY]), traces), blob))
        return pages

    def entry_row(self, values: Sequence[Any]) -> EntryRow:
        """Make an entry's row from the values of its columns, undoing what `EntryRow.values` did."""
        template = values[_TEMPLATE]
        template_text = self.blobs.shared(template) if template else None
        fields = [*values, template_text or b""]
        if not fields[_BODY]:
            fields[_BODY] = fields[_CHECKSUM]
        return EntryRow._make(fields)

    def newest_at(self, url: str, limit: int) -> list[EntryRow]:
        """Return the entries at exactly this URL, newest first."""
        rows = self.quick_rows(_AT_URL, hash=url_hash(url), url=url, most=limit)
        return [self.entry_row(row) for row in rows]

    def keys(self, low: bytes, high: bytes) -> list[bytes]:
        """Return the keys in a range."""
        return [key for (key,) in self.quick_rows(_KEYS, low=low, high=high)]

    def keys_by_id(self, ids: range, max_bytes: int) -> list[bytes]:
        """Return the keys of the entries with some ids, leaving out those whose pages are larger than so many bytes."""
        return [key for (key,) in self.quick_rows(_KEYS_BY_ID, low=ids[0], high=ids[-1], most=max_bytes)]

    def has_trimmed_pages(self) -> bool:
        """Return False if no entry has lost its root record, as it must before it is trimmed."""
        return bool(self.quick_rows(_ANY_WITHOUT_ROOT))

    def terms_of(self, rows: Iterable[TraceRow]) -> dict[bytes, bytes]:
        """Return the queries and callbacks that some traces name, leaving out damaged ones."""
        terms = {}
        for row in rows:
            for name in (row.callback, row.queries):
                if name and (term := self.blobs.shared(name)) is not None:
                    terms[name] = term
        return terms

    def read(self, row: EntryRow) -> bytes | None:
        """Return an entry's body, or None if it is missing or damaged."""
        with self._failures:
            content = self.blobs.body_of(row)
            return None if content is None else bytes(content)

    def total(self) -> int:
        """Return what the entries, traces and blobs cost."""
        ((total,),) = self.quick_rows(_TOTAL)
        return int(total)

    def has_memo(self, name: bytes) -> bool:
        """Return whether there is a memo with this name, whatever its value."""
        return bool(self.quick_rows(_MEMO, name=name))

    def recall(self, name: bytes) -> bytes | None:
        """Return a memo's value. A damaged one counts as missing, and the next `remember` replaces it."""
        rows = self.quick_rows(_MEMO, name=name)
        if not rows:
            return None
        ((value,),) = rows
        try:
            return decompress(value)
        except DAMAGE:
            return None

    # Writing in plain SQL.

    def remember(self, name: bytes, value: bytes | None) -> None:
        """Keep a value under a name. None forgets it."""
        memo = {"policy": self.id, "name": name}
        with self._quickly_locked() as locked:
            locked.run(_DELETE_MEMO, memo)
            if value is not None:
                locked.run(_INSERT_MEMO, {**memo, "value": compress(value)})

    def touch(self, touches: Sequence[Touch]) -> bool:
        """Give stored traces their transactions' time. Return False if any of them has gone."""
        if not touches:
            return True
        with self._quickly_locked() as locked:
            rows = [
                {"entry": touch.entry, "digest": touch.digest, "ts": locked.stamp(touch.transaction)}
                for touch in touches
            ]
            touched: int = locked.run(_TOUCH, rows).rowcount
        return touched == len(touches)

    @contextmanager
    def _quickly_locked(self) -> Iterator[Locked]:
        self._refuse_if_read_only()
        with self._failures:
            with self.database.quick_transaction() as run:
                locked = Locked(run, self.id, self.now())
                yield locked
                locked.settle()
            self.database.after_commit()

    def _refuse_if_read_only(self) -> None:
        if self.is_read_only:
            raise StoreError(f"{self.database.label} is open only for reading")

    # The rest, with SQLAlchemy.

    def rows(self, statement: Any, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        """Run a query outside any write, and return all its rows."""
        with self._failures, self.database.engine.connect() as connection:
            return connection.execute(statement, parameters).all()

    def entry_rows(self, *conditions: Any) -> Iterator[EntryRow]:
        """Yield the entries, or those that meet some conditions, oldest first."""
        from .schema import ENTRY, entries

        return map(self.entry_row, self.scan(entries, [entries.c.id], *conditions, columns=ENTRY))

    def scan(self, table: "sa.Table", order: list[Any], *conditions: Any, columns: Any = None) -> Iterator[Any]:
        """Yield this policy's rows of a table, a batch at a time, so that neither memory nor a transaction grows.

        The columns in `order` must tell the rows apart, and be among those that are selected.
        """
        import sqlalchemy as sa

        # Only the entries have indexes that narrow a scan down and end in the id. With any other index on the policy,
        # the database would sort all its rows anew for every batch. `+ 0` keeps it from using one.
        is_some_of_the_entries = "shape" in table.c and bool(conditions)
        has_fitting_index = order[0].name != "id" or is_some_of_the_entries
        policy = table.c.policy if has_fitting_index else table.c.policy + 0
        select = sa.select(*(columns or [table])).where(policy == self.id, *conditions).order_by(*order).limit(BATCH)

        rows = self.rows(select)
        yield from rows
        while len(rows) == BATCH:
            last = tuple(rows[-1]._mapping[column] for column in order)
            # The first condition follows from the second, but not every database uses an index for a tuple.
            rows = self.rows(select.where(order[0] >= last[0], sa.tuple_(*order) > last))
            yield from rows

    @contextmanager
    def writing(self, offers: Sequence[Packed] = ()) -> Iterator["WriteTransaction"]:
        """Write files, then run one transaction under the policy's lock, then delete the files that it let go.

        In this order, a kill can leave a file too many, but never one too few. `offers` are blobs that the transaction
        may need. Each is kept only if a row comes to name it.
        """
        self._refuse_if_read_only()
        with self._failures:
            sweeps_before = self._known_sweeps
            files = {offer.row.file: offer.file_data for offer in offers if offer.row.file}
            self.files.write(files)
            with self._locked() as write:
                if write.sweeps != sweeps_before:  # somebody may have taken the new files for orphans
                    self.files.write({name: files[name] for name in self.files.missing(files)})
                write.offer(offers)
                yield write
            self.sweep(write.unused_files)

    def sweep(self, files: Collection[str]) -> None:
        """Delete those of these files that no blob has."""
        if not files:
            return
        with self._failures, self._locked() as write:
            needed = {row.file for row in write.blob_rows(blob_names(files)).values()}
            self.files.delete([file for file in files if file not in needed])
            write.sweeps += 1

    @contextmanager
    def _locked(self) -> Iterator["WriteTransaction"]:
        from .writing import WriteTransaction

        self._refuse_if_read_only()
        with self.database.engine.begin() as connection:
            write = WriteTransaction(self.database, connection, self.id, self.now(), self.files, self.entry_row)
            yield write
            write.settle()
        self._known_sweeps = write.sweeps
        self.database.after_commit()


class Failures:
    """A context that turns the errors of a database and of file systems into StoreError.

    It is a class, and no `contextmanager`, because every lookup enters it several times.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, (OSError, ZstdError, *self._database.errors)):
            drivers_error = getattr(error, "orig", None)  # SQLAlchemy's own message has the whole statement
            cause = " ".join(str(drivers_error or error).split())
            raise StoreError(f"{self._database.label}: {cause}") from error


def policy_row(database: Database) -> PolicyRow | None:
    """Return the row of a database's policy, or None if it has yet to be made."""
    if not database.exists() or not database.has_table("bcache_policies"):
        return None
    mine = {"name": database.policy_name}
    # The format is read by itself, since a later one may not have the other columns.
    for (found,) in database.quick_rows(_FORMAT, mine):
        if found > FORMAT:
            raise NewerFormat(
                f"{database.label} has storage format {found}, and this version of scrapy-bcache "
                f"reads up to {FORMAT}; upgrade it"
            )
    rows = database.quick_rows(_POLICY, mine)
    return PolicyRow(*rows[0]) if rows else None


@cache
def _pages_in(range_count: int) -> str:
    """Return the query for the entries in so many ranges of keys."""
    return "UNION ALL".join(_PAGES_IN_RANGE.format(number) for number in range(range_count))


def blob_names(files: Iterable[str]) -> set[bytes]:
    """Return the names of the blobs that these files would belong to."""
    return {bytes.fromhex(found[1]) for file in files if (found := BLOB_FILE.fullmatch(file))}
