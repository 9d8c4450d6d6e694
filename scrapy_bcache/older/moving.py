"""What moving the pages of formats 1 and 2 into today's tables has in common."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa
from tqdm import tqdm

from ..store.models import FORMAT, EntryRow, Stored, root_among
from ..store.packing import decompress
from ..store.store import Store
from ..store.templates import with_head
from ..store.writing import WriteTransaction
from .heads import description_of

PAGES_AT_ONCE = 200
QUIET_SECONDS = 2  # a migration that takes longer shows its progress
SHARED_COLUMNS = "id key url head fetched origin size layout screenshot shape"  # of both formats' entries


class OldTables(NamedTuple):
    """Where an earlier format kept its pages."""

    entries: sa.TableClause
    traces: sa.TableClause


class OldPage(NamedTuple):
    """The old row of an entry, and those of its traces, oldest first."""

    row: Any
    traces: list[Any]


def old_table(name: str, columns: str) -> sa.TableClause:
    """Describe a table that has a column `policy` and these others, which are separated by spaces."""
    return sa.table(name, *map(sa.column, ["policy", *columns.split()]))


def batches_of_pages(store: Store, tables: OldTables) -> Iterator[list[OldPage]]:
    """Yield the pages that are still in some old tables, and show the progress if that takes long."""
    entries = tables.entries
    if not store.database.has_table(entries.name):
        return
    ((count,),) = store.rows(sa.select(sa.func.count()).where(entries.c.policy == store.id))
    # With `+ 0`, the database goes by the ids, and doesn't sort the whole policy anew for each batch.
    select = sa.select(entries).where(entries.c.policy + 0 == store.id).order_by(entries.c.id).limit(PAGES_AT_ONCE)
    last_id = 0
    with _progress_bar(store, count) as bar:
        while rows := store.rows(select.where(entries.c.id > last_id)):
            yield _with_traces(store, rows, tables.traces)
            last_id = rows[-1].id
            bar.update(len(rows))


def _with_traces(store: Store, rows: Any, traces: sa.TableClause) -> list[OldPage]:
    pages = {row.id: OldPage(row, []) for row in rows}
    for trace in store.select(sa.select(traces).order_by(traces.c.ts), traces.c.entry, pages):
        pages[trace.entry].traces.append(trace)
    return list(pages.values())


def _progress_bar(store: Store, count: int) -> Any:
    seconds_between_updates = 0.1 if sys.stderr.isatty() else 10  # in a log, each update is a line
    return tqdm(
        desc=f"Moving {store.location.name!r} to storage format {FORMAT}",
        total=count,
        unit=" pages",
        delay=QUIET_SECONDS,
        mininterval=seconds_between_updates,
        disable=count == 0,
    )


def entry_row(store: Store, old: Any, **other_columns: Any) -> EntryRow:
    """Make an entry's row from the columns that both old formats have, and these others."""
    row = EntryRow(
        key=old.key,
        url=old.url,
        head=b"",
        fetched=old.fetched,
        checksum=old.origin,
        size=old.size,
        screenshot=old.screenshot,
        shape=old.shape,
        **other_columns,
    )
    return with_head(store, row, description_of(decompress(old.head)))


def replace_pages(write: WriteTransaction, tables: OldTables, old: list[OldPage], new: list[Stored]) -> None:
    """Insert pages, and delete their rows from the old tables."""
    # Only a worker of the old version that was left running can have stored a key again.
    already_moved = write.entries_by_key([page.row.key for page in new])
    new = [page for page in new if page.row.key not in already_moved]
    entry_ids = write.add_entries([page.row._replace(root=root_among(page.traces)) for page in new])
    write.add_traces([(entry_ids[page.row.key], trace) for page in new for trace in page.traces])

    old_ids = [page.row.id for page in old]
    write.change(sa.delete(tables.entries), tables.entries.c.id, old_ids)
    write.change(sa.delete(tables.traces), tables.traces.c.entry, old_ids)
