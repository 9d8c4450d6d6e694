"""Find and repair what is wrong with a policy, while crawls go on using it.

Whatever looks wrong is looked at again, since a crawl at work passes through states that resemble faults.
"""

import os
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
import zstandard

from ..errors import ConfigError, StoreError
from . import evicting
from .database import SQLite
from .ledger import Ledger
from .models import Entry, Head, Use
from .packing import unpack
from .schema import entries, files, policies, uses
from .store import BATCH, Store, batched

BAD_FILE, MISSING_FILE, BAD_ROW = "bad file", "missing file", "bad row"
ORPHAN, STRAY = "orphan file", "stray file"
WRONG_SIZE, WRONG_COUNT, WRONG_TOTAL = "wrong size", "wrong reference count", "wrong byte total"

# How long a writer gets to finish with a file. On a shared folder, its process can't be seen.
PAUSE_SECONDS, SHARED_DRAFT_PAUSE_SECONDS = 0.5, 10.0
CHECKSUM = re.compile("[0-9a-f]{64}")

Query = Callable[[Any], Sequence[Any]]


@dataclass(frozen=True)
class Problem:
    kind: str
    file: str | None = None  # its name in data/
    url: str | None = None
    entry: int | None = None
    detail: str = ""


@dataclass(frozen=True)
class Check:
    policy: str
    pages: int
    problems: list[Problem]
    fixed: bool


def check(store: Store, fix: bool = False) -> Check:
    with advice_on_damage(), store.failures():
        _check_database(store)
        pages, problems = 0, []
        for rows in batched(store.scan(entries, [entries.c.id]), BATCH):
            pages += len(rows)
            problems += _page_problems(store, rows)
        problems += [*_wrong_books(store), *_unused_files(store)]
        if fix and problems:
            _refuse_wrong_place(store, pages, problems)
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


def _page_problems(store: Store, rows: list[Any]) -> list[Problem]:
    unreadable = _unreadable(store, rows)
    found = [Problem(BAD_ROW, None, row.url, row.id) for row in rows if row.id in unreadable]
    owners = [(name, row) for row in rows for name in (row.file, row.screenshot) if name]
    known = evicting.file_facts(store, {name for name, _ in owners})
    for name, row in owners:
        size = known[name].size if name in known else None
        if _fault(store, name, size) and _refers(store, row.id, name) and (kind := _fault(store, name, size)):
            found.append(Problem(kind, name.hex(), row.url, row.id))
    return found


def _unreadable(store: Store, rows: list[Any]) -> set[int]:
    use_rows = store.rows(sa.select(uses).where(uses.c.entry.in_([row.id for row in rows])))
    bad_entries = {row.id for row in rows if not _decodes(Entry.from_row, row)}
    return bad_entries | {row.entry for row in use_rows if not _decodes(Use.from_row, row)}


def _decodes(decode: Callable[[Any], object], row: Any) -> bool:
    try:
        decode(row)
    except (zstandard.ZstdError, ValueError, TypeError, MemoryError):
        return False
    return True


def _fault(store: Store, name: bytes, size: int | None = None) -> str | None:
    data = store.files.read(name.hex())
    if data is None:
        return MISSING_FILE
    if unpack(data, name) is None:
        return BAD_FILE
    return None if size in (None, len(data)) else WRONG_SIZE


def _refers(store: Store, entry_id: int, name: bytes) -> bool:
    rows = store.rows(sa.select(entries.c.file, entries.c.screenshot).where(entries.c.id == entry_id))
    return any(name in tuple(row) for row in rows)


def _wrong_books(store: Store) -> Iterator[Problem]:
    """Each question is one statement, which sees the database at one moment."""
    for row in _miscounted(store.rows, store.id):
        yield Problem(WRONG_COUNT, row.name.hex(), detail=f"{row.listed} on record, {row.used} in fact")
    select = sa.select(policies.c.total, _sum_of_sizes(store.id).scalar_subquery())
    ((total, actual),) = store.rows(select.where(policies.c.id == store.id))
    if total != actual:
        yield Problem(WRONG_TOTAL, detail=f"{total} on record, {actual} in fact")


def _miscounted(query: Query, policy: int) -> Sequence[Any]:
    one, zero = sa.literal_column("1", sa.Integer), sa.literal_column("0", sa.Integer)
    references = [
        sa.select(column, one, zero).where(entries.c.policy == policy, column.is_not(None))
        for column in (entries.c.file, entries.c.screenshot)
    ]
    on_record = sa.select(files.c.name, zero.label("used"), files.c.refs).where(files.c.policy == policy)
    both = sa.union_all(on_record, *references).subquery()
    used, listed = sa.func.sum(both.c.used), sa.func.sum(both.c.refs)
    select = sa.select(both.c.name, used.label("used"), listed.label("listed")).group_by(both.c.name)
    return query(select.having((used != listed) | (used == 0)))


def _sum_of_sizes(policy: int) -> Any:
    return sa.select(sa.func.coalesce(sa.func.sum(files.c.size), 0)).where(files.c.policy == policy)


def _unused_files(store: Store) -> list[Problem]:
    suspects = [name for batch in batched(store.files.names(), BATCH) for name in _unlisted(store, batch)]
    if not suspects:
        return []
    has_drafts = any(name.endswith(".tmp") for name in suspects)
    time.sleep(SHARED_DRAFT_PAUSE_SECONDS if has_drafts and store.location.data_url else PAUSE_SECONDS)
    innocent = _open_file_names() if has_drafts else set()
    innocent |= {row.name.hex() for row in _miscounted(store.rows, store.id)}
    suspects = _unlisted(store, suspects)
    innocent.update(store.files.missing(suspects))
    return [Problem(ORPHAN if CHECKSUM.fullmatch(name) else STRAY, name) for name in sorted(set(suspects) - innocent)]


def _unlisted(store: Store, names: list[str]) -> list[str]:
    checksums = [bytes.fromhex(name) for name in names if CHECKSUM.fullmatch(name)]
    listed = {name.hex() for name in evicting.file_facts(store, checksums)}
    return [name for name in names if name not in listed]


def _open_file_names() -> set[str]:
    """A draft's name is random, so its folder doesn't matter."""
    import psutil

    names: set[str] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            names.update(os.path.basename(file.path) for file in process.open_files())
    return names


def _refuse_wrong_place(store: Store, pages: int, problems: list[Problem]) -> None:
    """With a wrong or forgotten data URL, repairing would throw away a sound policy."""
    location = store.location
    is_plainly_local = not (location.database_url or location.data_url) and (location.folder / "data").is_dir()
    missing = {problem.entry for problem in problems if problem.kind == MISSING_FILE}
    if pages and len(missing) == pages and not is_plainly_local:
        raise ConfigError(
            f"not one file of {location.name} is where it was looked for, so nothing was changed; give the "
            "right --data-url or, if the files are gone for good, use `scrapy bcache delete` with '*'"
        )


def _repair(store: Store, problems: list[Problem]) -> None:
    # The books come first, since deleting entries and sweeping both rely on them.
    with store.writing() as ledger:
        _correct_books(store, ledger, _checksums(problems, WRONG_SIZE))
    for batch in batched((p for p in problems if p.kind in (BAD_FILE, MISSING_FILE, BAD_ROW)), BATCH):
        with store.writing() as ledger:
            _delete_damaged(store, ledger, batch)
    for batch in batched(problems, BATCH):
        strays = [problem.file for problem in batch if problem.kind == STRAY and problem.file]
        store.sweep(_checksums(batch, ORPHAN), strays)


def _checksums(problems: list[Problem], *kinds: str) -> set[bytes]:
    return {bytes.fromhex(problem.file) for problem in problems if problem.file and problem.kind in kinds}


def _correct_books(store: Store, ledger: Ledger, missized: Collection[bytes]) -> None:
    def size_of(name: bytes) -> int:
        return len(store.files.read(name.hex()) or b"")

    wrong = _miscounted(lambda select: ledger.connection.execute(select).all(), store.id)
    ledger.change(sa.delete(files).where(files.c.policy == store.id), files.c.name, [r.name for r in wrong])
    ledger.insert(files, [{"name": r.name, "size": size_of(r.name), "refs": int(r.used)} for r in wrong if r.used])
    ledger.unused.update(row.name for row in wrong if not row.used)
    ledger.update(files, [{"name": name, "size": size_of(name)} for name in missized], "name")
    ledger.total = int(ledger.connection.scalar(_sum_of_sizes(store.id)))


def _delete_damaged(store: Store, ledger: Ledger, problems: list[Problem]) -> None:
    """Spare the pages that a crawl has fetched again meanwhile."""
    still_bad = {name for name in _checksums(problems, BAD_FILE, MISSING_FILE) if _fault(store, name)}
    bad_rows = {problem.entry for problem in problems if problem.kind == BAD_ROW}
    rows = ledger.select(sa.select(entries), entries.c.id, {problem.entry for problem in problems})
    ledger.delete_entries([_husk(row) for row in rows if row.id in bad_rows or still_bad & {row.file, row.screenshot}])


def _husk(row: Any) -> Entry:
    """As much of an entry as deleting it takes, even from a row that doesn't decode."""
    return Entry(row.key, row.url, Head(0, [], ""), 0, b"", 0, row.file, screenshot=row.screenshot, id=row.id)
