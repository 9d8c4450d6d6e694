"""Decide which records to give up, and what becomes of their pages. Nothing here touches a database or a file."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ..store import traces
from ..store.blobs import Packed
from ..store.edits import Rewrite
from ..store.entry import Entry, StoredTrace, stored_description
from ..store.index import Record
from ..store.models import Kind, Shape, Stored, TraceRow
from ..store.packing import checksum, compress
from ..tracking import causes
from ..tracking.carry import Carrier
from ..tracking.document import Document
from ..tracking.html.trim import trim
from ..tracking.trace import merge
from .settings import Strategy

logger = logging.getLogger("scrapy_bcache")

# The shape of a page with no root record, once a strategy has done what it can.
SHAPE_WITHOUT_ROOT = {Strategy.ALL: Shape.LOOSE, Strategy.FAT: Shape.FAT, Strategy.THIN: Shape.THIN}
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


def without_records(page: Stored, dropped: Collection[int], strategy: Strategy) -> Rewrite:
    """Plan a page without the records that have these timestamps. With no record left, it is deleted."""
    left = [row for row in page.traces if row.ts not in dropped or row.kind == Kind.QUERIES]
    kinds = {row.kind for row in left} - {Kind.QUERIES}
    if not kinds:
        return Rewrite(page, None)
    if Kind.ROOT not in kinds:
        shape = SHAPE_WITHOUT_ROOT[strategy]
    elif Kind.READS in kinds:
        shape = Shape.ROOTED
    else:
        shape = Shape.UNREAD
    return Rewrite(page, Stored(page.row._replace(shape=shape, obstacle=""), left))


def may_shrink(rewrite: Rewrite, terms: Mapping[bytes, bytes]) -> bool:
    """Return whether `shrink` has anything to try, which it needs the body for."""
    after = rewrite.after
    if after is None or after.row.shape not in (Shape.FAT, Shape.THIN):
        return False
    description = stored_description(after.row)
    if description is None or description.notes.never_trim:
        return False
    return not any(traces.whole_reason(row, terms) for row in after.traces)


def shrink(rewrite: Rewrite, contents: Contents) -> Rewrite:
    """Cut a planned page down to what its traces read, if it then costs less than it did."""
    planned = rewrite.after
    assert planned is not None
    entry = Entry.unpack(planned, contents.body, contents.terms)
    if entry is None:
        return rewrite
    document = entry.document()
    if _needs_other_parsers(entry, document):
        # It stays loose, so that a compaction with the right versions will come back to it.
        return _held_up(rewrite, causes.OTHER_PARSERS, Shape.LOOSE)

    try:
        stored_traces = _in_terms_of(document, entry.decoded)
        all_that_was_read = merge(stored.trace for stored in stored_traces)
        trimmed = trim(document, all_that_was_read, fat=planned.row.shape == Shape.FAT)
    except Exception:  # CheckFailed, or a page that breaks a parser: neither may hold up the rest
        logger.debug("%s can't be trimmed", entry.url, exc_info=True)
        return _held_up(rewrite, causes.CHECK_FAILED, planned.row.shape)
    if trimmed is None or trimmed.layout is None or len(trimmed.body) >= len(entry.body):
        return rewrite

    name = checksum(trimmed.body)[:TRIMMED_NAME_BYTES]
    body = Packed.of(name, trimmed.body).inlined()
    row = body.put_in(planned.row)._replace(layout=compress(trimmed.layout.encode()))
    trace_rows, terms = _rows_for(entry, stored_traces, trimmed.body)
    smaller = Stored(row, trace_rows)

    # Beside a good base, a whole page may take less room than a trimmed one with its layout.
    old_cost = rewrite.before.cost + contents.body_cost
    new_cost = smaller.cost if body.inline else smaller.cost + body.row.cost
    if new_cost < old_cost or entry.size < TINY_BYTES:
        return Rewrite(rewrite.before, smaller, body, terms)
    return rewrite


def _needs_other_parsers(entry: Entry, document: Document) -> bool:
    """Return whether the page's readers have other versions of the parsers, for which we can't check a trimmed copy."""
    if entry.layout and entry.layout.usable_parsers != entry.layout.parsers:
        return True
    reads = [trace for row, trace in entry.decoded if row.kind == Kind.READS]
    return not any(trace.fits(document.versions) for trace in reads)


def _held_up(rewrite: Rewrite, cause: str, shape: int) -> Rewrite:
    """Return a plan that leaves the body as it is, and notes why for `scrapy bcache stats`."""
    assert rewrite.after is not None
    row = rewrite.after.row._replace(obstacle=causes.code_of(cause), shape=shape)
    return Rewrite(rewrite.before, Stored(row, rewrite.after.traces))


def _in_terms_of(document: Document, stored_traces: Iterable[StoredTrace]) -> list[StoredTrace]:
    """Return traces with the ids that their nodes have in this document.

    Those of other parsers are asked again, since their ids may name other nodes here. Only a whole page can do that.
    """
    translated = []
    for row, trace in stored_traces:
        if trace.fits(document.versions):
            translated.append(StoredTrace(row, trace.with_ids()))
        elif document.layout is None:
            translated.append(StoredTrace(row, Carrier(document, trace).carry(trace)))
    return translated


def _rows_for(entry: Entry, stored_traces: list[StoredTrace], body: bytes) -> tuple[list[TraceRow], dict[bytes, bytes]]:
    """Return the rows of the traces, compressed against the new body, and the terms of those that are new."""
    # A trace that needed no new ids is still the entry's own object, and needn't be encoded again.
    unchanged = {id(trace) for trace in entry.traces}
    by_digest: dict[bytes, TraceRow] = {}  # two traces of other parsers may have become equal
    terms: dict[bytes, bytes] = {}
    for old_row, trace in stored_traces:
        if id(trace) in unchanged:
            row = traces.repacked(old_row, entry.trimmed_body, body)
        else:
            row, own_terms = traces.encode(trace, old_row.kind, trace.callback, body)
            terms.update(own_terms)
        by_digest[row.digest] = row._replace(ts=old_row.ts)
    return list(by_digest.values()), terms
