"""Find and repair what is wrong with a policy, while crawls go on using it.

Whatever looks wrong is looked at again, since a crawl at work passes through states that resemble faults.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ..errors import ConfigError, NoSuchPolicy, StoreError
from ..tracking.html.layout import Layout
from . import index, traces
from .blobs import BlobReader
from .database import BATCH, SQLite, batched
from .files import DRAFT_SUFFIX, Folder
from .location import DATABASE_FILE, Location
from .models import BlobRow, Kind, Stored, file_name
from .opening import open_store
from .packing import DAMAGE, decompress
from .queries import Queries
from .schema import blobs, entries, memos, policies
from .schema import traces as trace_table
from .store import BLOB_FILE, MARKS, Store, blob_names
from .writing import WriteTransaction

# The kinds of problem. The first four make a page a miss.
BAD_FILE = "bad file"
MISSING_FILE = "missing file"
BAD_BASE = "bad base"
BAD_ROW = "bad row"
BAD_MEMO = "bad memo"
ORPHAN = "orphan file"  # named like a blob's, but no blob has it
STRAY = "stray file"  # any other
WRONG_COUNT = "wrong reference count"
WRONG_TOTAL = "wrong byte total"

PAUSE_SECONDS = 0.5  # how long a writer gets to add the row for a file that it has written
DRAFT_SECONDS = 600  # a half-written file that has lain for longer has lost its writer


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a policy."""

    kind: str
    file: str | None = None  # its name in data/ or, for a wrong count, the name of the blob
    url: str | None = None
    entry: int | None = None  # set for a damaged page
    detail: str = ""


@dataclass(frozen=True)
class Check:
    """What a check found."""

    policy: str
    pages: int
    problems: list[Problem]
    fixed: bool


def check(store: Store, fix: bool = False) -> Check:
    """Read back every page and memo, and recount what they cost. With `fix`, damaged pages become misses."""
    with advice_on_damage(), store.failures():
        _check_database(store)
        pages = 0
        problems = []
        reader = _fresh_reader(store)
        for page in index.with_traces(store, store.entry_rows()):
            pages += 1
            if _problem_of(store, reader, page):
                problems += _present_problems(store, reader, [page.row.id])
        problems += [Problem(BAD_MEMO, detail=f"the memo {name.hex()}") for name in _damaged_memos(store)]
        problems += _wrong_counts(store)
        problems += _unused_files(store)

        fixes = fix and bool(problems)
        if fixes:
            _refuse_wrong_place(store, problems)
            _repair(store, problems)
    return Check(store.location.name, pages, problems, fixed=fixes)


@contextmanager
def advice_on_damage() -> Iterator[None]:
    """Say what to do about a damaged SQLite file."""
    try:
        yield
    except StoreError as error:
        cause = getattr(error.__cause__, "orig", error.__cause__)  # SQLAlchemy wraps the driver's error
        if type(cause) is not sqlite3.DatabaseError:  # its subclasses are for locks, full disks and so on
            raise
        raise StoreError(
            f"{error}; the database is damaged beyond repair, so restore it from a backup, or delete it and crawl again"
        ) from cause


def _check_database(store: Store) -> None:
    if isinstance(store.database, SQLite):
        ((verdict,),) = store.rows(sa.text("PRAGMA integrity_check(1)"))
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)


# Pages


def _fresh_reader(store: Store) -> BlobReader:
    """Return a reader that remembers nothing. The store's own may have a base from before it was damaged."""
    return BlobReader(store.blob_rows, store.files)


def _present_problems(store: Store, reader: BlobReader, entry_ids: list[int]) -> list[Problem]:
    """Look at some entries as they are now."""
    pages = index.with_traces(store, index.by_id(store, entry_ids))
    return [problem for page in pages if (problem := _problem_of(store, reader, page))]


def _problem_of(store: Store, reader: BlobReader, page: Stored) -> Problem | None:
    row = page.row
    blob_rows = store.blob_rows(row.blobs)
    body_blob = row.inline_body or blob_rows.get(row.body)
    body = reader.content(body_blob) if body_blob else None
    if body is None:
        return _problem_with_blob(store, reader, page, body_blob)

    if row.screenshot:
        screenshot_blob = blob_rows.get(row.screenshot)
        if screenshot_blob is None or reader.content(screenshot_blob) is None:
            return _problem_with_blob(store, reader, page, screenshot_blob)

    trimmed_body = body if row.layout else b""
    if not _rows_decode(reader, page, trimmed_body):
        return Problem(BAD_ROW, url=row.url, entry=row.id)
    return None


def _problem_with_blob(store: Store, reader: BlobReader, page: Stored, blob: BlobRow | None) -> Problem:
    """Say why a blob of a page can't be read."""
    file = blob.file if blob else None
    if file and store.files.missing([file]):
        kind = MISSING_FILE
    elif blob and blob.base and reader.shared(blob.base) is None:
        kind = BAD_BASE
    elif file:
        kind = BAD_FILE
    else:
        kind = BAD_ROW
    return Problem(kind, file, page.row.url, page.row.id)


def _rows_decode(reader: BlobReader, page: Stored, trimmed_body: bytes) -> bool:
    try:
        page.row.describe()
        if page.row.layout:
            Layout.decode(decompress(page.row.layout))
    except DAMAGE:
        return False

    terms = {}
    for name in set(page.references) - set(page.row.blobs):
        term = reader.shared(name)
        if term is None:
            return False
        terms[name] = term
    trace_rows = [row for row in page.traces if row.kind != Kind.ROOT]
    return all(traces.decode(row, terms, trimmed_body) is not None for row in trace_rows)


# Memos


def _damaged_memos(store: Store) -> list[bytes]:
    """Return the names of the memos whose values don't decompress. Crawls take those for missing."""
    damaged = []
    for memo in store.scan(memos, [memos.c.name]):
        if memo.name in MARKS:
            continue
        try:
            decompress(memo.value)
        except DAMAGE:
            damaged.append(memo.name)
    return damaged


# Counts. Each question is one statement, and so sees one moment.


def _wrong_counts(store: Store) -> Iterator[Problem]:
    for blob in _miscounted_blobs(store, store.id):
        on_record = blob.refs + blob.dependents
        in_fact = blob.true_refs + blob.true_dependents
        yield Problem(WRONG_COUNT, blob.name.hex(), detail=f"{on_record} on record, {in_fact} in fact")

    select = sa.select(policies.c.total, _sum_of_costs(store.id)).where(policies.c.id == store.id)
    ((total, true_total),) = store.rows(select)
    if total != true_total:
        yield Problem(WRONG_TOTAL, detail=f"{total} on record, {true_total} in fact")


def _miscounted_blobs(source: Queries, policy: int) -> Sequence[Any]:
    """Find the blobs whose counts differ from the rows that name them, and those that nothing names.

    Every mention of a name becomes a row of numbers, and these are summed by name. A blob with two pages gives:

        name  refs  dependents  true_refs  true_dependents  is_stored
        ab12  2     0           0          0                1          from its own row
        ab12  0     0           1          0                0          from each page's

    A name that has no blob is left out, since that is a problem of its page.
    """
    zero = sa.literal_column("0", sa.Integer)
    one = sa.literal_column("1", sa.Integer)
    counts = ("refs", "dependents", "true_refs", "true_dependents", "is_stored")

    def mentions(name: Any, condition: Any, **numbers: Any) -> Any:
        values = [numbers.get(count, zero).label(count) for count in counts]
        return sa.select(name.label("name"), *values).where(name.table.c.policy == policy, condition)

    referring = (entries.c.screenshot, entries.c.template, trace_table.c.callback, trace_table.c.queries)
    every_mention = sa.union_all(
        mentions(blobs.c.name, sa.true(), refs=blobs.c.refs, dependents=blobs.c.dependents, is_stored=one),
        mentions(entries.c.body, entries.c.data.is_(None), true_refs=one),
        *(mentions(column, column.is_not(None), true_refs=one) for column in referring),
        *(mentions(column, column.is_not(None), true_dependents=one) for column in (entries.c.base, blobs.c.base)),
    ).subquery()
    totals = [sa.func.sum(every_mention.c[count]).label(count) for count in counts]
    sums = sa.select(every_mention.c.name, *totals).group_by(every_mention.c.name).subquery()
    is_wrong = sa.or_(
        sums.c.true_refs != sums.c.refs,
        sums.c.true_dependents != sums.c.dependents,
        sums.c.true_refs + sums.c.true_dependents == 0,
    )
    return source.rows(sa.select(sums).where(sums.c.is_stored > 0, is_wrong))


def _sum_of_costs(policy: int) -> Any:
    def costs_in(table: sa.Table) -> Any:
        total = sa.func.coalesce(sa.func.sum(table.c.cost), 0)
        return sa.select(total).where(table.c.policy == policy).scalar_subquery()

    return costs_in(entries) + costs_in(trace_table) + costs_in(blobs)


# Files


def _unused_files(store: Store) -> list[Problem]:
    files = store.files
    unused = [name for batch in batched(files.names(), BATCH) for name in _without_blobs(store, batch)]
    if isinstance(files, Folder):
        unused = [name for name in unused if not name.endswith(DRAFT_SUFFIX) or files.age(name) > DRAFT_SECONDS]
    unused = without_files_of_local_policy(store, unused)
    if not unused:
        return []

    time.sleep(PAUSE_SECONDS)
    unused = _without_blobs(store, unused)
    still_there = set(unused) - set(files.missing(unused))
    return [Problem(ORPHAN if BLOB_FILE.fullmatch(name) else STRAY, name) for name in sorted(still_there)]


def without_files_of_local_policy(store: Store, files: list[str]) -> list[str]:
    """Return those of a policy's files that no local policy in the same folder needs.

    A project that sets only BCACHE_DATABASE_URL gets a new policy, whose `data/` is still that of its old one.
    """
    location = store.location
    shares_the_folder = bool(store.database.policy_name) and not location.data_url
    if not files or not shares_the_folder or not (location.folder / DATABASE_FILE).is_file():
        return files
    try:
        local = open_store(Location(location.folder), read_only=True)
    except NoSuchPolicy:  # an empty file, as `sqlite3.connect` leaves
        return files
    with local:
        return _without_blobs(local, files)


def _without_blobs(store: Store, files: list[str]) -> list[str]:
    in_use = {row.file for row in store.blob_rows(blob_names(files)).values()}
    return [name for name in files if name not in in_use]


# Repairs


def _refuse_wrong_place(store: Store, problems: list[Problem]) -> None:
    """Raise ConfigError if the data URL seems wrong, as repairing would throw away a sound policy."""
    location = store.location
    is_plainly_local = not location.database_url and not location.data_url and (location.folder / "data").is_dir()
    lacks_files = any(problem.kind in (MISSING_FILE, BAD_BASE) for problem in problems)
    if lacks_files and not is_plainly_local and _lacks_every_file(store):
        raise ConfigError(
            f"not one file of {location.name} is where it was looked for, so nothing was changed; give the "
            "right --data-url or, if the files are gone for good, use `scrapy bcache delete` with '*'"
        )


def _lacks_every_file(store: Store) -> bool:
    rows = store.scan(blobs, [blobs.c.id], blobs.c.filed > 0, columns=[blobs.c.id, blobs.c.name, blobs.c.base])
    should_have_files = False
    for files in batched((file_name(row.name, row.base) for row in rows), BATCH):
        if len(store.files.missing(files)) < len(files):
            return False
        should_have_files = True
    return should_have_files


def _repair(store: Store, problems: list[Problem]) -> None:
    # The counts come first, since deleting entries and sweeping both rely on them.
    with store.writing() as write:
        has_entry = sa.exists().where(entries.c.id == trace_table.c.entry)
        write.connection.execute(sa.delete(trace_table).where(trace_table.c.policy == store.id, ~has_entry))
        _correct_counts(write)

    for entry_ids in batched((problem.entry for problem in problems if problem.entry), BATCH):
        with store.writing() as write:
            # A crawl may have fetched some of them again meanwhile.
            still_damaged = _present_problems(store, _fresh_reader(store), entry_ids)
            write.delete_entries(index.by_id(store, [problem.entry for problem in still_damaged if problem.entry]))

    with store.writing() as write:
        write.change(sa.delete(memos).where(memos.c.policy == store.id), memos.c.name, _damaged_memos(store))
        write.total = int(write.connection.scalar(sa.select(_sum_of_costs(store.id))) or 0)

    unused = (problem.file for problem in problems if problem.file and problem.kind in (ORPHAN, STRAY))
    for files in batched(unused, BATCH):
        store.sweep(files)


def _correct_counts(write: WriteTransaction) -> None:
    """Write the true counts, plus a reference that the transaction takes away again, deleting what nothing needs."""
    wrong = _miscounted_blobs(write, write.policy)
    corrected = [
        {"name": blob.name, "refs": int(blob.true_refs) + 1, "dependents": int(blob.true_dependents)} for blob in wrong
    ]
    write.update(blobs, corrected, by="name")
    write.counts.refer([blob.name for blob in wrong], -1)
