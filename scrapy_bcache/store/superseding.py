"""Keep edits to a callback from piling up traces on every page.

After `h1::text` becomes `.product h1::text`, the next crawl gives each page a new trace, which is nearly the old one.
The old can't just go: on a trimmed page, only it can answer the old query, as `diff` or another branch will ask it.

So the traces of a callback's earlier versions become one *remainder*, which holds only what the new trace lacks. A
page has one row for that however often the callback is edited, and none if the edits have only added to it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..tracking.numbered import NumberedTrace
from ..tracking.trace import Callback, Trace, merge
from . import traces
from .models import Kind, TraceRow


class Superseded(NamedTuple):
    """The rows that are to go, and the one that takes their place unless the new traces have it all."""

    rows: list[TraceRow]
    remainder: traces.Encoded | None


NOTHING = Superseded([], None)


def supersede(
    old_rows: Sequence[TraceRow],
    new_rows: Sequence[TraceRow],
    callback: Callback,
    terms: Mapping[bytes, bytes],
    trimmed_body: bytes,
) -> Superseded:
    """Work out what becomes of an entry's rows when a callback adds new ones."""
    candidates = [row for row in old_rows if _is_other_version(traces.callback_of(row, terms), callback)]
    if not candidates:
        return NOTHING
    decoded = [traces.decode(row, terms, trimmed_body) for row in new_rows]
    new = merge(trace.named for trace in decoded if trace is not None)

    earlier: dict[TraceRow, Trace] = {}
    for row in candidates:
        trace = traces.decode(row, terms, trimmed_body)
        if trace is not None and _can_be_joined(trace, new):
            earlier[row] = trace
    if not earlier:
        return NOTHING

    remainder = _without(merge(earlier.values()), new)
    if not remainder:
        return Superseded(list(earlier), None)
    remainder.whole = new.whole  # `_can_be_joined` has seen to it that all of them read the whole page, or none

    # These strings tell a crawl which selectors the page has been asked before.
    strings = frozenset().union(*(trace.callback.strings for trace in earlier.values() if trace.callback))
    kind = Kind.READS if remainder.has_reads else Kind.QUERIES
    row, own_terms = traces.encode(remainder, kind, Callback(callback.spider, callback.name, strings), trimmed_body)
    # It is older than the new trace, so that a budget gives up first what only earlier versions have read.
    latest = max(old.ts for old in earlier)
    return Superseded(list(earlier), traces.Encoded(row._replace(ts=latest), own_terms))


def _is_other_version(old: Callback | None, new: Callback) -> bool:
    """Return whether a callback has been edited. One version may well make several traces, as its arguments differ."""
    if old is None:
        return False
    return old.spider == new.spider and old.name == new.name and old.strings != new.strings


def _can_be_joined(old: Trace, new: Trace) -> bool:
    if isinstance(old, NumberedTrace):  # its numbers depend on the order of all its queries
        return False
    if old.versions != new.versions:  # the same id may name another node
        return False
    # `delete --raw-reads` removes the rows that read the whole page, and must leave the others.
    return (old.whole is None) == (new.whole is None)


def _without(old: Trace, new: Trace) -> Trace:
    """Return the answers and the reads of one trace that another doesn't have."""
    rest = Trace(versions=new.versions)
    for query, answers in old.answers.items():
        known = new.answers.get(query, {})
        if others := {context: answer for context, answer in answers.items() if context not in known}:
            rest.answers[query] = others
            if query in old.asked_at:
                rest.asked_at[query] = old.asked_at[query]
    for view, values in old.reads.items():
        read_again = new.reads.get(view, {})
        if other_values := {node: value for node, value in values.items() if node not in read_again}:
            rest.reads[view] = other_values
    return rest
