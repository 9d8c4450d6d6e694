"""Move the pages of format 2, whose blobs and traces are good as they are."""

from contextlib import suppress

from ..store.models import BlobRow, Stored, TraceRow
from ..store.packing import DAMAGE
from ..store.store import Store
from ..store.writing import WriteTransaction
from .moving import SHARED_COLUMNS, OldPage, OldTables, batches_of_pages, entry_row, old_table, replace_pages

TRACE_COLUMNS = ("kind", "digest", "callback", "queries", "records", "data", "ts")
TABLES = OldTables(
    entries=old_table("bcache_responses", f"{SHARED_COLUMNS} body must_refetch obstacle cost"),
    traces=old_table("bcache_traces", f"entry cost {' '.join(TRACE_COLUMNS)}"),
)
TABLE_NAMES = [TABLES.entries.name, TABLES.traces.name]


def move_pages(store: Store) -> None:
    """Move a batch at a time, each in one transaction that also deletes its old rows."""
    for pages in batches_of_pages(store, TABLES):
        blobs = store.blob_rows({page.row.body for page in pages})
        moved = []
        for page in pages:
            with suppress(*DAMAGE):  # it was a miss before, too
                moved.append(_in_todays_rows(store, page, blobs.get(page.row.body)))
        with store.writing() as write:
            for page in pages:
                _take_off_the_books(write, page)
            replace_pages(write, TABLES, pages, moved)


def _in_todays_rows(store: Store, page: OldPage, body: BlobRow | None) -> Stored:
    old = page.row
    row = entry_row(
        store, old, body=old.body, layout=old.layout, must_refetch=bool(old.must_refetch), obstacle=old.obstacle
    )
    if body is not None and _belongs_in_the_row(body):
        row = row._replace(data=body.data, base=body.base)
    traces = [TraceRow(*(getattr(trace, column) for column in TRACE_COLUMNS)) for trace in page.traces]
    return Stored(row, traces)


def _belongs_in_the_row(body: BlobRow) -> bool:
    """Return whether a body is small, is nobody's base, and is only one entry's."""
    return not body.filed and not body.source and body.refs <= 1


def _take_off_the_books(write: WriteTransaction, page: OldPage) -> None:
    """Subtract what a page's old rows cost, and their references to blobs. The new rows add their own."""
    write.total -= page.row.cost
    names = [page.row.body, page.row.screenshot]
    for trace in page.traces:
        write.total -= trace.cost
        names += [trace.callback, trace.queries]
    write.counts.refer(filter(None, names), -1)
