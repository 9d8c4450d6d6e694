"""Turn traces into rows, and back.

The callback, and the queries with the lines that ask them, are the same from page to page. They go into blobs of their
own, which are called terms. In the row, nodes are numbers, and lists of numbers are differences, which compress better.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, partial
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

from ..tracking import causes, ids
from ..tracking.document import Document
from ..tracking.numbered import Numbered, NumberedTrace
from ..tracking.trace import Callback, Trace, WholeReason
from .models import Kind, TraceRow, term_name
from .packing import DAMAGE, MAGIC, compress, decompress

SHAPE_DIGEST_BYTES, CALLBACK_DIGEST_BYTES = 10, 4

_NO_PAGE = partial(Document, "about:blank", b"", "utf-8")
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Encoded(NamedTuple):
    """A trace's row, and the contents of the blobs that it names."""

    row: TraceRow
    terms: dict[bytes, bytes]


def encode(trace: Trace, kind: int, callback: Callback | None, trimmed_body: bytes = b"") -> Encoded:
    """Make a trace's row. Its values take next to no room if it is given the trimmed body that has them too."""
    records = trace.record_tree() if kind == Kind.READS else "{}"
    rest = (
        "," + _to_json(_flatten(trace.numbered, list(trace.named.answers))) if isinstance(trace, NumberedTrace) else ""
    )
    trace, numbers = trace.named, _Numbers()
    answers = [
        [numbers.of(answers), [found if isinstance(found, dict) else numbers.of(found) for found in answers.values()]]
        for answers in trace.answers.values()
    ]
    reads = {view: numbers.of(nodes) for view, nodes in trace.reads.items()}
    parents, links = _to_json(numbers.parents), _to_json([answers, reads])[1:]
    values = _to_json([list(values.values()) for values in trace.reads.values()])
    whole = trace.whole and [causes.code_of(trace.whole.cause), trace.whole.file, trace.whole.line]
    asked = [[query, *trace.asked_at.get(query, ())] for query in trace.answers]
    queries = _to_json([trace.versions, asked, whole]).encode()
    made_by = _callback_term(callback) if callback else b""
    # A repeat may have other lines, versions and strings, and it may keep more values.
    shape = f"[{parents},{_to_json(numbers.steps)},{links}{rest}"
    digest = _hash(_to_json([kind, list(trace.answers), whole and whole[0]]) + shape, SHAPE_DIGEST_BYTES)
    if callback:
        digest += _hash(_to_json([callback.spider, callback.name]), CALLBACK_DIGEST_BYTES)
    # Joined, the steps are what the records have too, and take next to no room.
    text = f"[[{parents},{_to_json('/'.join(numbers.steps))},{links},{values}{rest}]"
    data = compress(text.encode(), trimmed_body + records.encode()) if numbers.steps or answers else b""
    row = TraceRow(kind, digest, term_name(made_by), term_name(queries), records, data)
    return Encoded(row, {term_name(term): term for term in (made_by, queries) if term})


def decode(
    row: TraceRow, terms: Mapping[bytes, bytes], trimmed_body: bytes = b"", document: Callable[[], Document] = _NO_PAGE
) -> Trace | None:
    """Return the trace in a row, or None if it is damaged. A numbered one gets its ids from `document`."""
    try:
        versions, queries, asked_at, whole = _queries(terms[row.queries])
        trace = Trace({}, {}, whole, asked_at, versions, callback_of(row, terms))
        if not row.data and not queries:  # such as that of a JSON answer
            return trace
        (parents, steps, answers, reads), values, *rest = json.loads(_data(row, trimmed_body).decode())
        nodes = [ids.DOCUMENT]
        for parent, step in zip(parents, steps.split("/") if isinstance(steps, str) else steps, strict=False):
            nodes.append(f"{nodes[-parent]}/{step}")
        node = nodes.__getitem__
        for query, (contexts, found) in zip(queries, answers, strict=True):
            matches = [each if isinstance(each, dict) else list(map(node, accumulate(each))) for each in found]
            trace.answers[query] = dict(zip(map(node, accumulate(contexts)), matches, strict=True))
        for (view, read), kept in zip(reads.items(), values, strict=True):
            trace.reads[view] = dict(zip(map(node, accumulate(read)), kept, strict=True))
        return NumberedTrace(trace, _unflatten(queries, *rest[0]), document) if rest else trace
    except DAMAGE:
        return None


def _flatten(numbered: Numbered, queries: list[str]) -> list[Any]:
    places = {query: place for place, query in enumerate(queries)}
    askings = [
        [context, places[query], result if isinstance(result, dict) else len(result)]
        for (context, query), result in numbered.askings.items()
    ]
    return [askings, [[*way, _differences(read)] for way, read in numbered.reads.items()]]


def _unflatten(queries: list[str], askings: list[Any], reads: list[Any]) -> Numbered:
    numbered, count = Numbered(), 0
    for context, place, result in askings:
        numbered.askings[context, queries[place]] = (
            result if isinstance(result, dict) else range(count, count := count + result)
        )
    numbered.reads = {(view, step): dict.fromkeys(accumulate(read)) for view, step, read in reads}
    return numbered


def _differences(numbers: Collection[int]) -> list[int]:
    return list(map(sub, numbers, [0, *numbers]))


def repacked(row: TraceRow, old_body: bytes, new_body: bytes) -> TraceRow:
    """Return a row for an entry whose trimmed body changes. Either body is empty for a whole page."""
    return row._replace(data=row.data and compress(_data(row, old_body), new_body + row.records.encode()))


def _data(row: TraceRow, trimmed_body: bytes) -> bytes:
    records = b"" if row.data.startswith(MAGIC) else row.records.encode()  # format 2 didn't quote from them
    return decompress(row.data, trimmed_body + records)


def callback_of(row: TraceRow, terms: Mapping[bytes, bytes]) -> Callback | None:
    """Return the callback that made a trace, if that is known, without decoding the rest."""
    return _callback(terms[row.callback]) if row.callback in terms else None


def whole_reason(row: TraceRow, terms: Mapping[bytes, bytes]) -> WholeReason | None:
    """Return why a trace counts as reading the whole page, if it does, without decoding the rest."""
    return _queries(terms[row.queries])[3] if row.queries in terms else None


def anonymous(digest: bytes) -> bytes:
    """Return the digest that the same trace has without a callback, as those of format 1 do."""
    return digest[:SHAPE_DIGEST_BYTES]


class _Numbers:
    """Numbers nodes as they come up. Each is its last step and the distance back to its parent."""

    def __init__(self) -> None:
        self.parents: list[int] = []
        self.steps: list[str] = []
        self._known = {ids.DOCUMENT: 0}

    def of(self, nodes: Iterable[str]) -> list[int]:
        """Return the numbers of some nodes, each as its difference from the one before."""
        known = self._known
        return _differences([known[node] if node in known else self._add(node) for node in nodes])

    def _add(self, node: str) -> int:
        known = self._known
        parent, _, step = node.rpartition("/")
        above = known[parent] if parent in known else self._add(parent)
        number = known[node] = len(known)
        self.parents.append(number - above)
        self.steps.append(step)
        return number


@lru_cache(maxsize=256)
def _queries(term: bytes) -> tuple[str, list[str], dict[str, Any], WholeReason | None]:
    versions, asked, whole = json.loads(term)
    asked_at = {query: tuple(where) for query, *where in asked if where}
    return (
        versions,
        [query for query, *_ in asked],
        asked_at,
        whole and WholeReason(causes.cause_of(whole[0]), *whole[1:]),
    )


@lru_cache(maxsize=256)
def _callback(term: bytes) -> Callback:
    spider, name, strings = json.loads(term)
    return Callback(spider, name, frozenset(strings))


@lru_cache(maxsize=256)
def _callback_term(callback: Callback) -> bytes:
    return _to_json([callback.spider, callback.name, sorted(callback.strings)]).encode()


def _hash(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()
