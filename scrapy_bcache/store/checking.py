"""Find and repair what is wrong with a policy, while crawls go on using it.

Whatever looks wrong is looked at again, since a crawl at work passes through states that resemble faults.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ..errors import ConfigError, StoreError
from ..tracking.html.layout import Layout
from . import index, traces
from .blobs import BlobReader
from .database import BATCH, SQLite, batched
from .files import Folder
from .models import BlobRow, Kind, Stored
from .packing import DAMAGE, decompress
from .schema import blobs, entries, policies
from .schema import traces as trace_table
from .store import BLOB_FILE, Store, blob_names
from .writing import WriteTransaction

BAD_FILE, MISSING_FILE, BAD_BASE, BAD_ROW = "bad file", "missing file", "bad base", "bad row"
ORPHAN, STRAY = "orphan file", "stray file"
WRONG_COUNT, WRONG_TOTAL = "wrong reference count", "wrong byte total"
DAMAGED_PAGE = (BAD_FILE, MISSING_FILE, BAD_BASE, BAD_ROW)

PAUSE_SECONDS = 0.5  # how long a writer gets to add the row for a file that it has written
DRAFT_SECONDS = 600  # a half-written file that has lain for longer has lost its writer

Query = Callable[[Any], Sequence[Any]]


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a policy."""

    kind: str
    file: str | None = None  # its name in data/
    url: str | None = None
    entry: int | None = None
    detail: str = ""


@dataclass(frozen=True)
class Check:
    """What a check found."""

    policy: str
    pages: int
    problems: list[Problem]
    fixed: bool


def check(store: Store, fix: bool = False) -> Check:
    """Read back every page and recount what they cost. With `fix`, damaged pages become misses."""
    with advice_on_damage(), store.failures():
        _check_database(store)
        pages, problems = 0, []
        reader = BlobReader(store.blob_rows, store.files)  # the store's own may remember a base from before its damage
        for page in index.with_traces(store, store.entry_rows()):
            pages += 1
            if _problem(store, reader, page):
                problems += _present_problems(store, reader, [page.row.id])
        problems += [*_wrong_counts(store), *_unused_files(store)]
        if fix and problems:
            _refuse_wrong_place(store, problems)
            _repair(store, problems)
    return Check(store.location.name, pages, problems, fix and bool(problems))


@contextmanager
def advice_on_damage() -> Iterator[None]:
    """Say what to do about a damaged SQLite file."""
    try:
        yield
    except StoreError as error:
        cause = getattr(error.__cause__, "orig", error.__cause__)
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


def _present_problems(store: Store, reader: BlobReader, entry_ids: list[int]) -> list[Problem]:
    pages = index.with_traces(store, index.by_id(store, entry_ids))
    return [problem for page in pages if (problem := _problem(store, reader, page))]


def _problem(store: Store, reader: BlobReader, page: Stored) -> Problem | None:
    row = page.row
    blob_rows = store.blob_rows(row.blobs)
    in_row = None if row.data is None else BlobRow(row.body, row.base, 0, 0, row.data)
    contents = []
    for blob in [in_row or blob_rows.get(row.body), *([blob_rows.get(row.screenshot)] if row.screenshot else [])]:
        content = None if blob is None else reader.content(blob)
        if content is None:
            return Problem(_fault(store, reader, blob), blob.file if blob else None, row.url, row.id)
        contents.append(content)
    is_sound = _decodes(reader, page, contents[0] if row.layout else b"")
    return None if is_sound else Problem(BAD_ROW, None, row.url, row.id)


def _fault(store: Store, reader: BlobReader, blob: BlobRow | None) -> str:
    if blob and blob.file and store.files.missing([blob.file]):
        return MISSING_FILE
    if blob and blob.base and reader.shared(blob.base) is None:
        return BAD_BASE
    return BAD_FILE if blob and blob.file else BAD_ROW


def _decodes(reader: BlobReader, page: Stored, trimmed_body: bytes) -> bool:
    try:
        page.row.decode_head()
        if page.row.layout:
            Layout.decode(decompress(page.row.layout))
    except DAMAGE:
        return False
    names = set(page.references) - set(page.row.blobs)
    terms = {name: term for name in names if (term := reader.shared(name)) is not None}
    made = (row for row in page.traces if row.kind != Kind.ROOT)
    return len(terms) == len(names) and all(traces.decode(row, terms, trimmed_body) is not None for row in made)


def _wrong_counts(store: Store) -> Iterator[Problem]:
    """Yield the wrong counts and totals. Each question is one statement, and so sees one moment."""
    for row in _miscounted(store.rows, store.id):
        detail = f"{row.refs + row.dependents} on record, {row.used + row.based} in fact"
        yield Problem(WRONG_COUNT, row.name.hex(), detail=detail)
    select = sa.select(policies.c.total, _sum_of_costs(store.id))
    ((total, actual),) = store.rows(select.where(policies.c.id == store.id))
    if total != actual:
        yield Problem(WRONG_TOTAL, detail=f"{total} on record, {actual} in fact")


def _miscounted(query: Query, policy: int) -> Sequence[Any]:
    """Find the blobs whose counts differ from the rows that name them. Those with no row are their pages' problem."""
    one, zero = sa.literal_column("1", sa.Integer), sa.literal_column("0", sa.Integer)
    namers = entries.c.body, entries.c.screenshot, entries.c.template, trace_table.c.callback, trace_table.c.queries
    references = [
        sa.select(column, *((zero, one) if column.name == "base" else (one, zero)), zero, zero, zero).where(
            column.table.c.policy == policy, entries.c.data.is_(None) if column.name == "body" else column.is_not(None)
        )
        for column in (*namers, entries.c.base, blobs.c.base)
    ]
    counts = zero.label("used"), zero.label("based"), blobs.c.refs, blobs.c.dependents, one.label("listed")
    both = sa.union_all(sa.select(blobs.c.name, *counts).where(blobs.c.policy == policy), *references).subquery()
    used, based, refs, dependents, listed = (sa.func.sum(column).label(column.name) for column in list(both.c)[1:])
    sums = sa.select(both.c.name, used, based, refs, dependents, listed).group_by(both.c.name).subquery()
    differs = (sums.c.used != sums.c.refs) | (sums.c.based != sums.c.dependents) | (sums.c.used + sums.c.based == 0)
    return query(sa.select(sums).where(sums.c.listed > 0, differs))


def _sum_of_costs(policy: int) -> Any:
    first, second, third = (
        sa.select(sa.func.coalesce(sa.func.sum(table.c.cost), 0)).where(table.c.policy == policy).scalar_subquery()
        for table in (entries, trace_table, blobs)
    )
    return first + second + third


def _unused_files(store: Store) -> list[Problem]:
    files = store.files
    suspects = [name for batch in batched(files.names(), BATCH) for name in _unlisted(store, batch)]
    if isinstance(files, Folder):
        suspects = [name for name in suspects if not name.endswith(".tmp") or files.age(name) > DRAFT_SECONDS]
    if not suspects:
        return []
    time.sleep(PAUSE_SECONDS)
    suspects = _unlisted(store, suspects)
    left = sorted(set(suspects) - set(files.missing(suspects)))
    return [Problem(ORPHAN if BLOB_FILE.fullmatch(name) else STRAY, name) for name in left]


def _unlisted(store: Store, names: list[str]) -> list[str]:
    listed = {row.file for row in store.blob_rows(blob_names(names)).values()}
    return [name for name in names if name not in listed]


def _refuse_wrong_place(store: Store, problems: list[Problem]) -> None:
    """Raise ConfigError if the data URL seems wrong, as repairing would throw away a sound policy."""
    location = store.location
    is_plainly_local = not (location.database_url or location.data_url) and (location.folder / "data").is_dir()
    if is_plainly_local or not any(problem.kind in (MISSING_FILE, BAD_BASE) for problem in problems):
        return
    columns = [blobs.c.id, blobs.c.name, blobs.c.base]
    rows = store.scan(blobs, columns[:1], blobs.c.filed > 0, columns=columns)
    files = batched((BlobRow(row.name, row.base, 1, 1, b"").file or "" for row in rows), BATCH)
    missing = [len(store.files.missing(batch)) == len(batch) for batch in files]
    if missing and all(missing):
        raise ConfigError(
            f"not one file of {location.name} is where it was looked for, so nothing was changed; give the "
            "right --data-url or, if the files are gone for good, use `scrapy bcache delete` with '*'"
        )


def _repair(store: Store, problems: list[Problem]) -> None:
    # The counts come first, since deleting entries and sweeping both rely on them.
    with store.writing() as write:
        has_entry = sa.exists().where(entries.c.id == trace_table.c.entry)
        write.connection.execute(sa.delete(trace_table).where(trace_table.c.policy == store.id, ~has_entry))
        _correct_counts(write)
    for batch in batched((p.entry for p in problems if p.entry and p.kind in DAMAGED_PAGE), BATCH):
        with store.writing() as write:
            # A crawl may have fetched some of them again meanwhile.
            still_bad = _present_problems(store, BlobReader(store.blob_rows, store.files), batch)
            write.delete_entries(index.by_id(store, [problem.entry or 0 for problem in still_bad]))
    with store.writing() as write:
        write.total = int(write.connection.scalar(sa.select(_sum_of_costs(store.id))) or 0)
    for files in batched((p.file for p in problems if p.file and p.kind in (ORPHAN, STRAY)), BATCH):
        store.sweep(files)


def _correct_counts(write: WriteTransaction) -> None:
    """Write the true counts, plus a reference that the transaction takes away again, deleting what nothing needs."""
    wrong = _miscounted(lambda select: write.connection.execute(select).all(), write.policy)
    true = [{"name": row.name, "refs": int(row.used) + 1, "dependents": int(row.based)} for row in wrong]
    write.update(blobs, true, "name")
    write.counts.refer([row.name for row in wrong], -1)
