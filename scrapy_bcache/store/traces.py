"""Turn traces into rows, and back.

The callback, and the queries with the lines that ask them, are the same from page to page. They go into blobs of their
own, which are called terms. What is left for the row's `data` is this JSON, compressed:

    [[parents, steps, answers, reads], values, numbered]

- Nodes are numbered as they come up, with 0 for the document. `steps` has the last step of each node's id, joined by
  slashes, and `parents` says how far back its parent is.
- `answers` has for each query of the term a pair: the nodes that were asked, and what each of them answered.
- `reads` has the nodes that were read in each view, and `values` what they held.
- `numbered` is there only for a `NumberedTrace`.

A list of nodes is stored as the differences between their numbers, which compress better.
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
from ..tracking.trace import Answer, Callback, Trace, WholeReason
from .models import Kind, TraceRow, term_name
from .packing import DAMAGE, MAGIC, compress, decompress

TRACE_DIGEST_BYTES = 10
CALLBACK_DIGEST_BYTES = 4
TERMS_REMEMBERED = 256

_NO_PAGE = partial(Document, "about:blank", b"", "utf-8")
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Encoded(NamedTuple):
    """A trace's row, and the contents of the blobs that it names."""

    row: TraceRow
    terms: dict[bytes, bytes]


class _Term(NamedTuple):
    """A term, and the part of a row's digest that depends on it."""

    name: bytes
    content: bytes
    digest: bytes


class _Queries(NamedTuple):
    """What the term of a trace's queries holds."""

    versions: str
    queries: list[str]
    asked_at: dict[str, tuple[str, int]]
    whole: WholeReason | None


def encode(trace: Trace, kind: int, callback: Callback | None, trimmed_body: bytes = b"") -> Encoded:
    """Make a trace's row. Its values take next to no room if it is given the trimmed body that has them too."""
    named = trace.named
    numbers = _Numbers()
    answers = [
        [numbers.of(by_context), [numbers.of_answer(answer) for answer in by_context.values()]]
        for by_context in named.answers.values()
    ]
    reads = {view: numbers.of(nodes) for view, nodes in named.reads.items()}
    numbered = [_flatten(trace.numbered, list(named.answers))] if isinstance(trace, NumberedTrace) else []

    records = trace.record_tree() if kind == Kind.READS else "{}"
    data = b""
    if numbers.steps or answers:
        # Joined, the steps are what the records have too, and so take next to no room.
        nodes = [numbers.parents, "/".join(numbers.steps), answers, reads]
        values = [list(by_node.values()) for by_node in named.reads.values()]
        data = compress(_to_json([nodes, values, *numbered]).encode(), trimmed_body + records.encode())

    # A repeat may have other lines, versions and strings, and it may keep more values. So those aren't in the digest.
    places = tuple((query, named.asked_at.get(query)) for query in named.answers)
    queries = _queries_term(kind, named.versions, places, named.whole)
    outline = ",".join([_to_json([numbers.parents, numbers.steps, answers, reads]), *map(_to_json, numbered)])
    digest = _hash(queries.digest + outline.encode(), TRACE_DIGEST_BYTES)

    terms = {queries.name: queries.content}
    callback_name = b""
    if callback is not None:
        made_by = _callback_term(callback)
        terms[made_by.name] = made_by.content
        callback_name = made_by.name
        digest += made_by.digest
    return Encoded(TraceRow(kind, digest, callback_name, queries.name, records, data), terms)


def decode(
    row: TraceRow, terms: Mapping[bytes, bytes], trimmed_body: bytes = b"", document: Callable[[], Document] = _NO_PAGE
) -> Trace | None:
    """Return the trace in a row, or None if it is damaged. A numbered one gets its ids from `document`."""
    try:
        term = _queries_in(terms[row.queries])
        callback = callback_of(row, terms)
        trace = Trace(whole=term.whole, asked_at=term.asked_at, versions=term.versions, callback=callback)
        if not row.data and not term.queries:  # such as that of a JSON answer
            return trace

        nodes, values, *numbered = json.loads(_data(row, trimmed_body).decode())
        parents, steps, answers, reads = nodes
        node_ids = _node_ids(parents, steps)
        for query, (contexts, found) in zip(term.queries, answers, strict=True):
            matches = [each if isinstance(each, dict) else _ids_of(each, node_ids) for each in found]
            trace.answers[query] = dict(zip(_ids_of(contexts, node_ids), matches, strict=True))
        for (view, read), kept in zip(reads.items(), values, strict=True):
            trace.reads[view] = dict(zip(_ids_of(read, node_ids), kept, strict=True))
        if numbered:
            return NumberedTrace(trace, _unflatten(term.queries, *numbered[0]), document)
        return trace
    except DAMAGE:
        return None


def repacked(row: TraceRow, old_body: bytes, new_body: bytes) -> TraceRow:
    """Return a row for an entry whose trimmed body changes. Either body is empty for a whole page."""
    if not row.data:
        return row
    return row._replace(data=compress(_data(row, old_body), new_body + row.records.encode()))


def _data(row: TraceRow, trimmed_body: bytes) -> bytes:
    is_from_format_2 = row.data.startswith(MAGIC)  # which didn't compress against the records
    records = b"" if is_from_format_2 else row.records.encode()
    return decompress(row.data, trimmed_body + records)


def callback_of(row: TraceRow, terms: Mapping[bytes, bytes]) -> Callback | None:
    """Return the callback that made a trace, if that is known, without decoding the rest."""
    return _callback_in(terms[row.callback]) if row.callback in terms else None


def whole_reason(row: TraceRow, terms: Mapping[bytes, bytes]) -> WholeReason | None:
    """Return why a trace counts as reading the whole page, if it does, without decoding the rest."""
    return _queries_in(terms[row.queries]).whole if row.queries in terms else None


def anonymous(digest: bytes) -> bytes:
    """Return the digest that the same trace has without a callback, as those of scripts and of format 1 do."""
    return digest[:TRACE_DIGEST_BYTES]


def _hash(data: bytes, size: int) -> bytes:
    return hashlib.blake2b(data, digest_size=size).digest()


# Nodes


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

    def of_answer(self, answer: Answer) -> list[int] | dict[str, Any]:
        """Like `of`, but a computed result stays as it is."""
        return answer if isinstance(answer, dict) else self.of(answer)

    def _add(self, node: str) -> int:
        known = self._known
        parent, _, step = node.rpartition("/")
        parents_number = known[parent] if parent in known else self._add(parent)
        number = len(known)
        known[node] = number
        self.parents.append(number - parents_number)
        self.steps.append(step)
        return number


def _node_ids(parents: list[int], steps: str | list[str]) -> list[str]:
    """Undo `_Numbers`, and return the ids by their numbers. Format 2 didn't join the steps."""
    if isinstance(steps, str):
        steps = steps.split("/")
    nodes = [ids.DOCUMENT]
    for distance, step in zip(parents, steps, strict=False):
        nodes.append(f"{nodes[-distance]}/{step}")
    return nodes


def _ids_of(differences: list[int], node_ids: list[str]) -> list[str]:
    """Undo `_Numbers.of`."""
    return [node_ids[number] for number in accumulate(differences)]


def _differences(numbers: Collection[int]) -> list[int]:
    """Turn [3, 4, 9] into [3, 1, 5]. `itertools.accumulate` undoes that."""
    return list(map(sub, numbers, [0, *numbers]))


def _flatten(numbered: Numbered, queries: list[str]) -> list[Any]:
    """Return the numbered part of a trace as JSON. Matches are numbered in order, so their count is enough."""
    positions = {query: position for position, query in enumerate(queries)}
    askings = [
        [context, positions[query], result if isinstance(result, dict) else len(result)]
        for (context, query), result in numbered.askings.items()
    ]
    reads = [[view, step, _differences(numbers)] for (view, step), numbers in numbered.reads.items()]
    return [askings, reads]


def _unflatten(queries: list[str], askings: list[Any], reads: list[Any]) -> Numbered:
    numbered = Numbered()
    next_number = 0
    for context, position, result in askings:
        if not isinstance(result, dict):
            result = range(next_number, next_number + result)
            next_number = result.stop
        numbered.askings[context, queries[position]] = result
    for view, step, differences in reads:
        numbered.reads[view, step] = dict.fromkeys(accumulate(differences))
    return numbered


# Terms. Page after page has the same ones, so they are remembered in both directions.


@lru_cache(maxsize=TERMS_REMEMBERED)
def _queries_term(
    kind: int, versions: str, places: tuple[tuple[str, tuple[str, int] | None], ...], whole: WholeReason | None
) -> _Term:
    """`places` has each query with the file and line that asked it, if those are known."""
    cause = causes.code_of(whole.cause) if whole else None
    reason = [cause, whole.file, whole.line] if whole else None
    asked = [[query, *(place or ())] for query, place in places]
    content = _to_json([versions, asked, reason]).encode()
    for_digest = _to_json([kind, [query for query, _ in places], cause]).encode()
    return _Term(term_name(content), content, for_digest)


@lru_cache(maxsize=TERMS_REMEMBERED)
def _queries_in(term: bytes) -> _Queries:
    versions, asked, reason = json.loads(term)
    whole = None
    if reason:
        code, file, line = reason
        whole = WholeReason(causes.cause_of(code), file, line)
    queries = [query for query, *_ in asked]
    asked_at = {query: tuple(place) for query, *place in asked if place}
    return _Queries(versions, queries, asked_at, whole)


@lru_cache(maxsize=TERMS_REMEMBERED)
def _callback_term(callback: Callback) -> _Term:
    content = _to_json([callback.spider, callback.name, sorted(callback.strings)]).encode()
    digest = _hash(_to_json([callback.spider, callback.name]).encode(), CALLBACK_DIGEST_BYTES)
    return _Term(term_name(content), content, digest)


@lru_cache(maxsize=TERMS_REMEMBERED)
def _callback_in(term: bytes) -> Callback:
    spider, name, strings = json.loads(term)
    return Callback(spider, name, frozenset(strings))
