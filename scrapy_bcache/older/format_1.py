"""Move the pages of format 1, which kept every body in a file and every trace as plain JSON."""

import json
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ..store import traces
from ..store.blobs import Packed
from ..store.database import BATCH
from ..store.models import BLOCK_BYTES, ROOT_RECORD, BlobRow, Kind, Stored, TraceRow
from ..store.packing import DAMAGE, compress, decompress, unpack
from ..store.store import Store
from ..tracking import causes
from ..tracking.html.layout import Layout
from ..tracking.trace import Trace, WholeReason
from .moving import SHARED_COLUMNS, OldPage, OldTables, batches_of_pages, entry_row, old_table, replace_pages

TABLES = OldTables(
    entries=old_table("bcache_entries", f"{SHARED_COLUMNS} file wanted check_failed"),
    traces=old_table("bcache_uses", "entry kind ts trace"),
)
FILES = old_table("bcache_files", "name size")
TABLE_NAMES = [TABLES.entries.name, TABLES.traces.name, FILES.name, "bcache_changes"]


def move_pages(store: Store) -> None:
    """Move a batch at a time, each in one transaction that also deletes its old rows."""
    for pages in batches_of_pages(store, TABLES):
        _move_batch(store, pages)
    if store.database.has_table(FILES.name):
        _delete_small_files(store)


def _move_batch(store: Store, pages: list[OldPage]) -> None:
    names = {page.row.file for page in pages}
    names.update(page.row.screenshot for page in pages if page.row.screenshot)
    blobs = _blobs_of_files(store, names)

    terms: dict[bytes, bytes] = {}
    moved = []
    for page in pages:
        with suppress(*DAMAGE):  # it was a miss before, too
            moved.append(_in_todays_rows(store, page, blobs[page.row.file], terms))

    with store.writing() as write:
        write.counts.look_up(blobs)
        for blob in blobs.values():
            write.counts.offer(blob.row)
        write.offer_terms(terms)
        replace_pages(write, TABLES, pages, moved)


def _in_todays_rows(store: Store, page: OldPage, body: Packed, terms: dict[bytes, bytes]) -> Stored:
    """Convert a page, and add the terms that its traces name to `terms`."""
    old = page.row
    layout = None
    trimmed_body = b""
    if old.layout:
        # Decoding stamps a layout with the versions of the parsers that are installed.
        layout = compress(Layout.decode(decompress(old.layout)).encode())
        trimmed_body = body.content
    obstacle = causes.code_of(causes.CHECK_FAILED) if old.check_failed else ""
    row = entry_row(store, old, body=old.file, layout=layout, must_refetch=bool(old.wanted), obstacle=obstacle)

    # Equal traces of different spiders become one, with the later time.
    by_digest: dict[bytes, TraceRow] = {}
    for use in page.traces:
        trace_row = ROOT_RECORD
        if use.kind != Kind.ROOT:
            encoded = traces.encode(_trace_of(use), use.kind, None, trimmed_body)
            terms.update(encoded.terms)
            trace_row = encoded.row
        by_digest[trace_row.digest] = trace_row._replace(ts=use.ts)
    return Stored(row, list(by_digest.values()))


def _trace_of(use: Any) -> Trace:
    answers, nodes_by_view, whole = json.loads(decompress(use.trace))
    reads = {view: dict.fromkeys(nodes) for view, nodes in nodes_by_view.items()}  # format 1 kept no values
    return Trace(answers, reads, WholeReason(*whole) if whole else None)


def _blobs_of_files(store: Store, names: set[bytes]) -> dict[bytes, Packed]:
    listed = store.select(sa.select(FILES).where(FILES.c.policy == store.id), FILES.c.name, names)
    sizes = {row.name: row.size for row in listed}
    # A blob with no bytes on file would have no file, but an empty file is a file too.
    return {name: _blob_of_file(store, name, sizes.get(name) or 1) for name in names}


def _blob_of_file(store: Store, name: bytes, size: int) -> Packed:
    """Make a blob of a file. A small one moves into the blob's row; a large or unreadable one stays as it is."""
    as_it_is = Packed(BlobRow(name, base=None, size=size, filed=size, data=b""), file_data=b"", content=b"")
    if size > BLOCK_BYTES:
        return as_it_is
    data = store.files.read(name.hex())
    content = None if data is None else unpack(name, data)
    if content is None:
        return as_it_is
    packed = Packed.of(name, bytes(content))
    return as_it_is if packed.row.file else packed


def _delete_small_files(store: Store) -> None:
    """Delete the files whose bodies are in rows now. The list of files says which are still to be looked at."""
    mine = FILES.c.policy == store.id
    while rows := store.rows(sa.select(FILES.c.name).where(mine).limit(BATCH)):
        names = [row.name for row in rows]
        store.sweep([name.hex() for name in names])
        with store.writing() as write:
            write.change(sa.delete(FILES).where(mine), FILES.c.name, names)
