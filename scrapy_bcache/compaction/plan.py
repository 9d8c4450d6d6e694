"""Decide which records to give up, and what becomes of their pages. Nothing here touches a database or a file."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ..store import traces
from ..store.blobs import Packed
from ..store.edits import Rewrite
from ..store.entry import Entry, stored_description
from ..store.index import Record
from ..store.models import Kind, Shape, Stored, TraceRow
from ..store.packing import checksum, compress
from ..tracking import causes
from ..tracking.carry import Carrier
from ..tracking.document import Document
from ..tracking.html.trim import trim
from ..tracking.trace import Trace, merge

logger = logging.getLogger("scrapy_bcache")

SHAPES = {"all": Shape.LOOSE, "fat": Shape.FAT, "thin": Shape.THIN}
TRIMMED_NAME_BYTES = 16
TINY_BYTES = 256  # a smaller page costs about the same either way, so it is trimmed as its strategy says


class Contents(NamedTuple):
    """What trimming needs of a page beside its rows."""

    body: bytes
    terms: Mapping[bytes, bytes]
    body_cost: int  # beyond its rows: its body's blob, and its share of a base that goes with the last whole page


def transactions(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Group records, which are oldest first, into transactions. Compaction gives up each as a whole."""
    return (list(group) for _, group in groupby(records, key=lambda record: record.ts))


def surely_needed(transactions: Sequence[list[Record]], costs: Mapping[int, int], excess: int) -> int:
    """Return how many transactions must go before `excess` bytes can have been freed, given each entry's cost.

    They can all be handled at once without overshooting the budget.
    """
    touched: set[int] = set()
    for count, records in enumerate(transactions, 1):
        for entry in {record.entry for record in records} - touched:
            touched.add(entry)
            excess -= costs.get(entry, 0)
        if excess <= 0:
            return count
    return len(transactions)


def without_records(page: Stored, dropped: Collection[int], strategy: str) -> Rewrite:
    """Plan a page without the records that have these timestamps. With no record left, it is deleted."""
    left = [row for row in page.traces if row.ts not in dropped or row.kind == Kind.QUERIES]
    kinds = {row.kind for row in left} - {Kind.QUERIES}
    if not kinds:
        return Rewrite(page, None)
    rooted = Shape.ROOTED if Kind.READS in kinds else Shape.UNREAD
    shape = rooted if Kind.ROOT in kinds else SHAPES[strategy]
    return Rewrite(page, Stored(page.row._replace(shape=shape, obstacle=""), left))


def may_shrink(rewrite: Rewrite, terms: Mapping[bytes, bytes]) -> bool:
    """Tell whether `shrink` has anything to try, which it needs the body for."""
    after = rewrite.after
    if after is None or after.row.shape not in (Shape.FAT, Shape.THIN):
        return False
    description = stored_description(after.row)
    if description is None or description.notes.never_trim:
        return False
    return not any(traces.whole_reason(row, terms) for row in after.traces)


def shrink(rewrite: Rewrite, contents: Contents) -> Rewrite:
    """Cut a planned page down to what its traces read, if it then costs less than it did."""
    before, after = rewrite.before, rewrite.after
    entry = after and Entry.unpack(after, contents.body, contents.terms)
    if after is None or entry is None:
        return rewrite
    document = entry.document()
    is_native = [trace.fits(document.versions) for row, trace in entry.decoded if row.kind == Kind.READS]
    if not any(is_native) or (entry.layout and entry.layout.usable_parsers != entry.layout.parsers):
        return _held_up(rewrite, after, causes.OTHER_PARSERS, Shape.LOOSE)
    try:
        uses = _in_terms_of(document, entry.decoded)
        trimmed = trim(document, merge(trace for _, trace in uses), after.row.shape == Shape.FAT)
    except Exception:  # CheckFailed, or a page that breaks a parser: neither may hold up the rest
        logger.debug("%s can't be trimmed", entry.url, exc_info=True)
        return _held_up(rewrite, after, causes.CHECK_FAILED, after.row.shape)
    if trimmed is None or trimmed.layout is None or len(trimmed.body) >= len(entry.body):
        return rewrite
    body = Packed.of(checksum(trimmed.body)[:TRIMMED_NAME_BYTES], trimmed.body).inlined()
    rows, terms = _rows_for(entry, uses, trimmed.body)
    smaller = Stored(body.put_in(after.row)._replace(layout=compress(trimmed.layout.encode())), rows)
    is_cheaper = smaller.cost + (0 if body.inline else body.row.cost) < before.cost + contents.body_cost
    return Rewrite(before, smaller, body, terms) if is_cheaper or entry.size < TINY_BYTES else rewrite


def _held_up(rewrite: Rewrite, after: Stored, cause: str, shape: int) -> Rewrite:
    return Rewrite(
        rewrite.before, Stored(after.row._replace(obstacle=causes.code_of(cause), shape=shape), after.traces)
    )


def _in_terms_of(document: Document, uses: Iterable[tuple[TraceRow, Trace]]) -> list[tuple[TraceRow, Trace]]:
    """Ask the queries of other parsers' traces again, since their ids may name other nodes here."""
    return [
        (row, trace.with_ids() if trace.fits(document.versions) else Carrier(document, trace).carry(trace))
        for row, trace in uses
        if trace.fits(document.versions) or document.layout is None
    ]


def _rows_for(
    entry: Entry, uses: list[tuple[TraceRow, Trace]], body: bytes
) -> tuple[list[TraceRow], dict[bytes, bytes]]:
    """Return the rows of the traces, compressed against the new body, and the terms of those that are new."""
    unchanged = {id(trace) for trace in entry.traces}
    rows: dict[bytes, TraceRow] = {}
    terms: dict[bytes, bytes] = {}
    for old, trace in uses:
        if id(trace) in unchanged:
            row = traces.repacked(old, entry.trimmed_body, body)
        else:
            row, own = traces.encode(trace, old.kind, trace.callback, body)
            terms.update(own)
        rows[row.digest] = row._replace(ts=old.ts)
    return list(rows.values()), terms
