"""A trace: what one transaction asked of one page and what it was told, as plain data.

After `response.css("h1::text").get()`, it has:

    answers = {"css h1::text": {"/html:0": ["/html:0/body:0/h1:0/#text:0"]}}
    reads = {"lxml": {"/html:0/body:0/h1:0/#text:0": "Green tea"}}

The answers let a replay do without parsing, and the reads say what trimming must keep.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import ids, records, views

# The ids of the nodes that a query matched, or {"value": ...} for a computed result.
Answer = list[str] | dict[str, Any]
# By query, then by the id of the node that was asked.
Answers = dict[str, dict[str, Answer]]
# What `Document.value` gave for a node, or None if that wasn't kept.
Value = Any
# A query, after the queries whose matches it was asked of. `row.css("b")` is ("css tr", "css b").
Chain = tuple[str, ...]
# A query with its answer.
Asking = tuple[str, Answer]

MAX_CHAIN = 6  # or a loop from each sibling to the next would make a chain for every row


class Transaction:
    """Reads that share one timestamp, so that compaction deletes them together.

    Pass it as `t=` to `find`, `find_all` and the like. Tags found that way pass it on.
    """

    __slots__ = ("stamps",)

    def __init__(self) -> None:
        # A policy stamps a transaction when it first writes it. The key is the policy's salt.
        self.stamps: dict[bytes, int] = {}


@dataclass(frozen=True)
class WholeReason:
    """Why a use counts as reading the whole page."""

    cause: str
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Callback:
    """The code that made a trace. `strings` are salted 32-bit hashes of the strings in it."""

    spider: str
    name: str
    strings: frozenset[int] = frozenset()


@dataclass
class Trace:
    """The queries that were run on a page, with their matches, and the nodes that were read, with their values."""

    answers: Answers = field(default_factory=dict)
    reads: dict[str, dict[str, Value]] = field(default_factory=dict)  # by view, then by node
    whole: WholeReason | None = None
    asked_at: dict[str, tuple[str, int]] = field(default_factory=dict)  # the file and line that asked each query
    versions: str = field(default_factory=ids.parser_versions)  # of the parsers whose trees the ids are from
    callback: Callback | None = field(default=None, compare=False)  # known once the trace has been stored

    def __bool__(self) -> bool:
        return bool(self.answers or self.has_reads)

    @property
    def has_reads(self) -> bool:
        return bool(self.reads or self.whole)

    @property
    def named(self) -> "Trace":
        """The part that was recorded with ids, which is all of it unless this is a `numbered.NumberedTrace`."""
        return self

    def with_ids(self) -> "Trace":
        """Return it with an id for every node."""
        return self

    def fits(self, versions: str) -> bool:
        """Return whether its ids are right for the trees that these versions of the parsers build."""
        if versions == self.versions:
            return True
        named = self.named
        parsers = {views.parser_of(query_or_view) for query_or_view in [*named.answers, *named.reads]}
        if not parsers:  # it has no ids
            return True
        return ids.versions_agree(versions, self.versions, with_soup=views.SOUP in parsers)

    def value(self, view: str, node: str) -> str | None:
        """Return what a read saw as text, or None if that wasn't kept or the attribute is absent."""
        return views.as_text(self.reads.get(view, {}).get(node), node, view)

    def by_context(self) -> dict[str, list[Asking]]:
        """Return the queries and answers of each node that was asked."""
        asked: dict[str, list[Asking]] = {}
        for query, answers in self.answers.items():
            for context, answer in answers.items():
                asked.setdefault(context, []).append((query, answer))
        return asked

    def chains(self) -> dict[Chain, list[Answer]]:
        """Return every answer that each chain of queries gave, outer queries first."""
        return chains_in(self.by_context())

    def found(self) -> Mapping[Chain, float]:
        """Return for each chain of queries the share of its askings in which it found something.

        Text that was read and is only white space doesn't count, as a value that has moved into a new tag leaves
        that behind. This needs neither the page nor, for a long trace, its nodes' ids.
        """
        return shares_found(self.chains(), self.is_something)

    def is_something(self, answer: Answer) -> bool:
        """Return whether one of its answers counts as having found something; see `found`."""
        if isinstance(answer, dict):
            return _is_a_result(answer["value"])
        has_blank_text = False
        for node in answer:
            if ids.TEXT not in ids.step_of(node):
                return True
            for view, nodes in self.reads.items():
                if node in nodes:
                    text = self.value(view, node)
                    if text is None or text.strip():
                        return True
                    has_blank_text = True
        # Texts that were only counted may be anything.
        return bool(answer) and not has_blank_text

    def summary(self, value_of: Callable[[str, str], Value]) -> object:
        """Return plain data that is equal for two versions of a page if they gave the same answers.

        `value_of` is the page's `Document.value`, for the values that weren't kept. Like `found`, it derives no ids.
        """
        sizes = [list(map(_size_or_result, answers)) for answers in self.chains().values()]
        values = []
        for view, nodes in self.reads.items():
            values += [value_of(node, view) if kept is None else kept for node, kept in nodes.items()]
        return sizes, values

    def nodes_read(self) -> dict[str, None]:
        """Return the ids of the nodes that were read in any view, each once and in order."""
        return {node: None for nodes in self.reads.values() for node in nodes}

    def record_ids(self) -> list[str]:
        """Return the ids of its records, as `show --reads` lists them."""
        record_ids = [ids.record_id(node) for node in self.nodes_read()]
        if self.whole:
            return [ids.WHOLE_RECORD, *record_ids]
        return record_ids or [ids.EMPTY_RECORD]

    def record_tree(self, has_more: bool = False) -> str:
        """Return the same ids in the form in which they are stored. `has_more` adds a mark for those not yet known."""
        marks = []
        if self.whole:
            marks.append(ids.WHOLE_RECORD)
        if has_more:
            marks.append(ids.MORE_RECORDS)
        return records.record_tree(self.nodes_read(), marks)


def _is_a_result(value: str | float) -> bool:
    """Return False for what XPath computes of a part that the page lacks: no text, a count of 0, or NaN."""
    if isinstance(value, str):
        return bool(value.strip())
    if isinstance(value, bool):  # False is as much of an answer as True
        return True
    return abs(value) > 0


def _size_or_result(answer: Answer) -> int | dict[str, Any]:
    return len(answer) if isinstance(answer, list) else answer


def shares_found(chains: Mapping[Chain, list[Any]], is_something: Callable[[Any], bool]) -> dict[Chain, float]:
    """Return for each chain the share of its answers that are something."""
    shares = {}
    for chain, answers in chains.items():
        successes = [answer for answer in answers if is_something(answer)]
        shares[chain] = len(successes) / len(answers)
    return shares


def chains_in(by_context: dict[Any, list[tuple[str, Any]]]) -> dict[Chain, list[Any]]:
    """Sort answers by their chains of queries, given what `Trace.by_context` gives.

    It goes down from the top of the page. A node that two queries have matched belongs to the first one's chain.
    """
    unvisited = dict(by_context)
    chains: dict[Chain, list[Any]] = {}
    queue: list[tuple[Any, Chain]] = [(top, ()) for top in ids.TOPS]
    for context, outer_chain in queue:
        for query, answer in unvisited.pop(context, ()):
            chain = (*outer_chain, query)
            chains.setdefault(chain, []).append(answer)
            has_matches = not isinstance(answer, dict)
            if unvisited and has_matches and len(chain) < MAX_CHAIN:
                queue += [(node, chain) for node in answer if node in unvisited]
    return chains


def merge(traces: Iterable[Trace]) -> Trace:
    """Join traces of one page. The result may be one of them, so it must not be changed."""
    parts = [trace for trace in traces if trace]
    if len(parts) == 1:
        return parts[0]
    merged = Trace()
    for trace in parts:
        for query, answers in trace.answers.items():
            merged.answers.setdefault(query, {}).update(answers)
        for view, values in trace.reads.items():
            _add_reads(merged.reads.setdefault(view, {}), values)
        merged.whole = merged.whole or trace.whole
        merged.versions = trace.versions
        merged.asked_at.update(trace.asked_at)
    return merged


def _add_reads(known: dict[str, Value], more: dict[str, Value]) -> None:
    """Add reads to others. One whose value wasn't kept doesn't take away the value that another has kept."""
    for node, value in more.items():
        if value is not None or node not in known:
            known[node] = value
