"""Open a store, and move one of format 1 into today's tables.

The policy is marked as format 2 first, so that older versions keep off. Then its pages are moved a batch at a time,
each in one transaction that also deletes their old rows. If it is killed, the next to open it goes on from there.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ..tracking import causes
from ..tracking.html.layout import Layout
from ..tracking.trace import Trace, WholeReason
from . import disk, history, schema, traces
from .blobs import Packed
from .database import BATCH
from .location import Location
from .models import BLOCK_BYTES, ROOT_RECORD, BlobRow, EntryRow, Kind, TraceRow, decode_head, encode_head
from .packing import DAMAGE, compress, decompress, unpack
from .schema import policies
from .store import Store
from .writing import WriteTransaction

PAGES_AT_ONCE = 200
QUIET_SECONDS = 2  # a migration that takes longer shows its progress


def _table(name: str, columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, ["policy", *columns.split()]))


old_entries = _table(
    "bcache_entries", "id key url head fetched origin size file layout screenshot shape wanted check_failed"
)
old_uses = _table("bcache_uses", "entry kind ts trace")
old_files = _table("bcache_files", "name size")
OLD_TABLES = [old_uses, old_files, old_entries]


def open_store(location: Location, create: bool = False) -> Store:
    """Open the policy at a location, in today's format."""
    store = Store(location, create)
    try:
        with store.failures():
            if store.format < schema.FORMAT or _unfinished(store):
                _migrate(store)
    except BaseException:
        store.close()
        raise
    return store


def _unfinished(store: Store) -> bool:
    with store.database.engine.connect() as connection:
        names = sa.inspect(connection).get_table_names()
        there = [table for table in OLD_TABLES if table.name in names]
        if not store.database.policy_name:  # its own file, from which the old tables go at the very end
            return bool(there)
        firsts = (sa.select(table.c.policy).where(table.c.policy == store.id).limit(1) for table in there)
        return any(connection.execute(select).first() for select in firsts)


def _migrate(store: Store) -> None:
    with store.exclusively("create"), store.database.engine.begin() as connection:
        store.database.create(connection)
        for table in schema.metadata.sorted_tables:
            for index in table.indexes:  # MySQL makes them in steps of their own, between which a kill may come
                index.create(connection, checkfirst=True)
        is_old = (policies.c.id == store.id) & (policies.c.format < schema.FORMAT)
        if connection.execute(sa.update(policies).where(is_old).values(format=schema.FORMAT, total=0)).rowcount:
            history.migrate(connection, store.id, store.now())
    with store.exclusively(f"migrate {store.id}", pause=0.2):
        if not _unfinished(store):
            return
        _move_pages(store)
        _delete_small_files(store)
        if not store.database.policy_name:
            with store.database.engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                for name in {"bcache_changes", *(old.name for old in OLD_TABLES)} - schema.metadata.tables.keys():
                    connection.exec_driver_sql(f"DROP TABLE {name}")
        disk.release(store)


def _move_pages(store: Store) -> None:
    ((count,),) = store.rows(sa.select(sa.func.count()).where(old_entries.c.policy == store.id))
    select = sa.select(old_entries).where(old_entries.c.policy + 0 == store.id).order_by(old_entries.c.id)
    last = 0
    with _progress(store, count) as bar:
        while rows := store.rows(select.where(old_entries.c.id > last).limit(PAGES_AT_ONCE)):
            _move(store, rows)
            last = rows[-1].id
            bar.update(len(rows))
    with store.writing() as write:
        write.connection.execute(sa.delete(old_uses).where(old_uses.c.policy == store.id))


@contextmanager
def _progress(store: Store, pages: int) -> Iterator[Any]:
    from tqdm import tqdm

    pace = 0.1 if sys.stderr.isatty() else 10  # each step is a line in a log
    title = f"Moving {store.location.name!r} to storage format {schema.FORMAT}"
    with tqdm(desc=title, total=pages, unit=" pages", delay=QUIET_SECONDS, mininterval=pace) as bar:
        yield bar


def _move(store: Store, rows: Sequence[Any]) -> None:
    row_ids = [row.id for row in rows]
    uses: dict[int, list[Any]] = {row_id: [] for row_id in row_ids}
    for use in store.select(sa.select(old_uses).order_by(old_uses.c.ts), old_uses.c.entry, row_ids):
        uses[use.entry].append(use)
    blobs = _blobs(store, {bytes(name) for row in rows for name in (row.file, row.screenshot) if name})
    terms: dict[bytes, bytes] = {}
    pages = []
    for row in rows:
        try:
            entry = _entry(row)
            trimmed_body = blobs[entry.body].content if entry.layout else b""
            pages.append((entry, _traces(uses[row.id], trimmed_body, terms)))
        except DAMAGE:
            continue  # it was a miss before, too
    with store.writing() as write:
        write.counts.look_up(blobs)
        for blob in blobs.values():
            write.counts.offer(blob.row)
        write.offer_terms(terms)
        _insert(write, pages)
        write.change(sa.delete(old_uses), old_uses.c.entry, row_ids)
        write.change(sa.delete(old_entries), old_entries.c.id, row_ids)


def _insert(write: WriteTransaction, pages: list[tuple[EntryRow, list[TraceRow]]]) -> None:
    # Only a worker of the old version that was left running can have stored a key again.
    there = write.entries_by_key([entry.key for entry, _ in pages])
    new = [(entry, made) for entry, made in pages if entry.key not in there]
    entry_ids = write.add_entries([entry for entry, _ in new])
    write.add_traces([(entry_ids[entry.key], row) for entry, made in new for row in made])


def _blobs(store: Store, names: set[bytes]) -> dict[bytes, Packed]:
    """Make blobs of old files. Small ones move into rows; large or unreadable ones stay as they are."""
    listed = store.select(sa.select(old_files).where(old_files.c.policy == store.id), old_files.c.name, names)
    sizes = {bytes(row.name): row.size for row in listed}
    blobs = {}
    for name in names:
        size = sizes.get(name) or 1  # an empty file is a file too
        data = store.files.read(name.hex()) if size <= BLOCK_BYTES else None
        content = None if data is None else unpack(name, data)
        small = None if content is None else Packed.of(name, bytes(content))
        blobs[name] = small if small and not small.row.file else Packed(BlobRow(name, None, size, size, b""), b"", b"")
    return blobs


def _entry(row: Any) -> EntryRow:
    head = decode_head(bytes(row.head))
    return EntryRow(
        key=bytes(row.key),
        url=row.url,
        head=encode_head(head),
        fetched=row.fetched,
        checksum=bytes(row.origin),
        size=row.size,
        body=bytes(row.file),
        screenshot=row.screenshot and bytes(row.screenshot),
        # Decoding stamps it with the versions of the parsers that are installed.
        layout=row.layout and compress(Layout.decode(decompress(bytes(row.layout))).encode()),
        shape=row.shape,
        must_refetch=bool(row.wanted),
        obstacle=causes.code_of(causes.CHECK_FAILED) if row.check_failed else "",
    )


def _traces(uses: list[Any], trimmed_body: bytes, terms: dict[bytes, bytes]) -> list[TraceRow]:
    """Make the rows of an entry's old traces. Equal ones of different spiders become one, with the later time."""
    rows = {}
    for use in uses:
        row = ROOT_RECORD
        if use.kind != Kind.ROOT:
            answers, reads, whole = json.loads(decompress(bytes(use.trace)))
            reads = {view: dict.fromkeys(nodes) for view, nodes in reads.items()}
            row, own = traces.encode(Trace(answers, reads, whole and WholeReason(*whole)), use.kind, None, trimmed_body)
            terms.update(own)
        rows[row.digest] = row._replace(ts=use.ts)
    return list(rows.values())


def _delete_small_files(store: Store) -> None:
    """Delete the files whose bodies are in rows now. The old list of files says which are still to be looked at."""
    mine = old_files.c.policy == store.id
    while rows := store.rows(sa.select(old_files.c.name).where(mine).limit(BATCH)):
        names = [bytes(row.name) for row in rows]
        store.sweep([name.hex() for name in names])
        with store.writing() as write:
            write.change(sa.delete(old_files).where(mine), old_files.c.name, names)
