"""Make a policy, or move one of format 1 or 2 into today's tables.

The policy is first marked with today's format, so that older versions keep off, and as migrating. Then its pages are
moved a batch at a time, each in one transaction that also deletes their old rows. If the process is killed, the next
to open the policy goes on from there.
"""

import json
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import sqlalchemy as sa
from tqdm import tqdm

from ..model.head import Head
from ..tracking import causes
from ..tracking.html.layout import Layout
from ..tracking.trace import Trace, WholeReason
from . import disk, history, schema, traces
from .bases import with_head
from .blobs import Packed
from .database import BATCH, SQLite, exclusively, open_database
from .location import Location, make_private_folder
from .models import BLOCK_BYTES, FORMAT, ROOT_RECORD, BlobRow, EntryRow, Kind, Stored, TraceRow, root_among
from .packing import DAMAGE, compress, decompress, unpack
from .schema import memos, policies
from .store import MIGRATING, OLDER_PAGES, Failures, Store, policy_row
from .writing import WriteTransaction

PAGES_AT_ONCE = 200
QUIET_SECONDS = 2  # a migration that takes longer shows its progress


def _table(name: str, columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, ["policy", *columns.split()]))


_BOTH = "id key url head fetched origin size layout screenshot shape"
entries_1 = _table("bcache_entries", f"{_BOTH} file wanted check_failed")
traces_1 = _table("bcache_uses", "entry kind ts trace")
files_1 = _table("bcache_files", "name size")
entries_2 = _table("bcache_responses", f"{_BOTH} body must_refetch obstacle cost")
traces_2 = _table("bcache_traces", f"entry cost {' '.join(TraceRow._fields)}")
OLD_TABLES = ["bcache_changes", *(table.name for table in (entries_1, traces_1, files_1, entries_2, traces_2))]

Page = tuple[Any, list[Any]]  # an old row of an entry, and those of its traces


def create_policy(location: Location) -> None:
    """Make an empty policy, unless somebody else just has."""
    with closing(open_database(location)) as database, Failures(database):
        if isinstance(database, SQLite) or not location.data_url:
            make_private_folder(location.folder)
        if not location.data_url:
            make_private_folder(location.folder / "data")
        with exclusively(database, "create"):
            if policy_row(database) is None:
                new = {"name": database.policy_name, "salt": secrets.token_bytes(16), "format": FORMAT}
                with database.engine.begin() as connection:
                    database.create(connection)
                    history.create_tables(connection)
                    connection.execute(sa.insert(policies).values(**new, total=0, clock=0, sweeps=0))


def migrate(store: Store) -> None:
    """Bring an open policy to today's format, or wait for another process that is doing so."""
    with store.failures():
        _begin(store)
        with exclusively(store.database, f"migrate {store.id}", pause=0.2):
            if store.needs_migration():
                # A policy of format 2 may have been killed on its own way from format 1.
                _move_pages(store, entries_2, traces_2, _move_from_2)
                _move_pages(store, entries_1, traces_1, _move_from_1)
                _delete_small_files(store)
                store.remember(OLDER_PAGES, b"1")
                _end(store)
                disk.release(store)


def _begin(store: Store) -> None:
    with exclusively(store.database, "create"), store.database.engine.begin() as connection:
        store.database.create(connection)
        history.create_tables(connection)
        for table in schema.metadata.sorted_tables:
            for index in table.indexes:  # MySQL makes them in steps of their own, between which a kill may come
                index.create(connection, checkfirst=True)
        mine = sa.update(policies).where(policies.c.id == store.id, policies.c.format < FORMAT)
        # Format 1 counted costs in another way.
        if connection.execute(mine.values(format=FORMAT, **({"total": 0} if store.format == 1 else {}))).rowcount:
            connection.execute(sa.insert(memos).values(policy=store.id, name=MIGRATING, value=b""))
            if store.format == 1:
                history.migrate(connection, store.id, store.now())
    store.format = FORMAT


def _end(store: Store) -> None:
    with store.writing() as write:
        write.change(sa.delete(memos).where(memos.c.policy == store.id), memos.c.name, [MIGRATING])
        if not store.database.policy_name:  # otherwise its neighbours may still need them
            for name in OLD_TABLES:
                write.connection.exec_driver_sql(f"DROP TABLE IF EXISTS {name}")


def _move_pages(
    store: Store, entries: sa.TableClause, traces: sa.TableClause, move: Callable[[Store, list[Page]], None]
) -> None:
    if not store.database.has_table(entries.name):
        return
    ((count,),) = store.rows(sa.select(sa.func.count()).where(entries.c.policy == store.id))
    select = sa.select(entries).where(entries.c.policy + 0 == store.id).order_by(entries.c.id).limit(PAGES_AT_ONCE)
    pace = 0.1 if sys.stderr.isatty() else 10  # each step is a line in a log
    title, last = f"Moving {store.location.name!r} to storage format {FORMAT}", 0
    with tqdm(desc=title, total=count, unit=" pages", delay=QUIET_SECONDS, mininterval=pace, disable=not count) as bar:
        while rows := store.rows(select.where(entries.c.id > last)):
            pages: dict[int, Page] = {row.id: (row, []) for row in rows}
            for trace in store.select(sa.select(traces).order_by(traces.c.ts), traces.c.entry, pages):
                pages[trace.entry][1].append(trace)
            move(store, list(pages.values()))
            last = rows[-1].id
            bar.update(len(rows))


def _entry(store: Store, row: Any, **others: Any) -> EntryRow:
    """Make an entry's row from the columns that both old formats have, and these others."""
    entry = EntryRow(row.key, row.url, b"", row.fetched, row.origin, row.size, screenshot=row.screenshot, **others)
    return with_head(store, entry._replace(shape=row.shape), Head.from_json(decompress(row.head)))


def _replace(write: WriteTransaction, old: list[Page], new: list[Stored], tables: Sequence[sa.TableClause]) -> None:
    """Insert pages, and delete their rows from the old tables of entries and traces."""
    # Only a worker of the old version that was left running can have stored a key again.
    there = write.entries_by_key([page.row.key for page in new])
    new = [page for page in new if page.row.key not in there]
    entry_ids = write.add_entries([page.row._replace(root=root_among(page.traces)) for page in new])
    write.add_traces([(entry_ids[page.row.key], row) for page in new for row in page.traces])
    for table, column in zip(tables, ("id", "entry"), strict=True):
        write.change(sa.delete(table), table.c[column], [row.id for row, _ in old])


def _move_from_2(store: Store, pages: list[Page]) -> None:
    """Its blobs and traces are good as they are. Small bodies that are nobody's base move into their entries' rows."""
    blobs = store.blob_rows({row.body for row, _ in pages})
    new = []
    for row, old_traces in pages:
        with suppress(*DAMAGE):  # it was a miss before, too
            state = {"layout": row.layout, "must_refetch": bool(row.must_refetch), "obstacle": row.obstacle}
            entry, blob = _entry(store, row, body=row.body, **state), blobs.get(row.body)
            if blob and not (blob.filed or blob.source or blob.refs > 1):
                entry = entry._replace(data=blob.data, base=blob.base)
            new.append(Stored(entry, [TraceRow._make(trace[-len(TraceRow._fields) :]) for trace in old_traces]))
    with store.writing() as write:
        for row, old_traces in pages:
            write.total -= row.cost + sum(trace.cost for trace in old_traces)
            terms = [name for trace in old_traces for name in (trace.callback, trace.queries)]
            write.counts.refer(filter(None, [row.body, row.screenshot, *terms]), -1)
        _replace(write, pages, new, [entries_2, traces_2])


def _move_from_1(store: Store, pages: list[Page]) -> None:
    blobs = _blobs(store, {name for row, _ in pages for name in (row.file, row.screenshot) if name})
    terms: dict[bytes, bytes] = {}
    new = []
    for row, uses in pages:
        with suppress(*DAMAGE):
            # Decoding stamps a layout with the versions of the parsers that are installed.
            layout = row.layout and compress(Layout.decode(decompress(row.layout)).encode())
            obstacle = causes.code_of(causes.CHECK_FAILED) if row.check_failed else ""
            entry = _entry(store, row, body=row.file, layout=layout, must_refetch=bool(row.wanted), obstacle=obstacle)
            new.append(Stored(entry, _traces(uses, blobs[row.file].content if layout else b"", terms)))
    with store.writing() as write:
        write.counts.look_up(blobs)
        for blob in blobs.values():
            write.counts.offer(blob.row)
        write.offer_terms(terms)
        _replace(write, pages, new, [entries_1, traces_1])


def _blobs(store: Store, names: set[bytes]) -> dict[bytes, Packed]:
    """Make blobs of format 1's files. Small ones move into rows; large or unreadable ones stay as they are."""
    listed = store.select(sa.select(files_1).where(files_1.c.policy == store.id), files_1.c.name, names)
    sizes = {row.name: row.size for row in listed}
    blobs = {}
    for name in names:
        size = sizes.get(name) or 1  # an empty file is a file too
        data = store.files.read(name.hex()) if size <= BLOCK_BYTES else None
        content = None if data is None else unpack(name, data)
        small = None if content is None else Packed.of(name, bytes(content))
        blobs[name] = small if small and not small.row.file else Packed(BlobRow(name, None, size, size, b""), b"", b"")
    return blobs


def _traces(uses: list[Any], trimmed_body: bytes, terms: dict[bytes, bytes]) -> list[TraceRow]:
    """Make the rows of format 1's traces. Equal ones of different spiders become one, with the later time."""
    rows = {}
    for use in uses:
        row = ROOT_RECORD
        if use.kind != Kind.ROOT:
            answers, reads, whole = json.loads(decompress(use.trace))
            reads = {view: dict.fromkeys(nodes) for view, nodes in reads.items()}
            row, own = traces.encode(Trace(answers, reads, whole and WholeReason(*whole)), use.kind, None, trimmed_body)
            terms.update(own)
        rows[row.digest] = row._replace(ts=use.ts)
    return list(rows.values())


def _delete_small_files(store: Store) -> None:
    """Delete format 1's files whose bodies are in rows now. Its list of files says which are still to be looked at."""
    mine = files_1.c.policy == store.id
    select = sa.select(files_1.c.name).where(mine).limit(BATCH)
    while store.database.has_table(files_1.name) and (names := [row.name for row in store.rows(select)]):
        store.sweep([name.hex() for name in names])
        with store.writing() as write:
            write.change(sa.delete(files_1).where(mine), files_1.c.name, names)
