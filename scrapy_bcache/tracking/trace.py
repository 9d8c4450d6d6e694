"""A trace: what one transaction asked of one page and what it was told, as plain data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii
from typing import Any

from . import ids, views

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

MAX_CHAIN = 6
END = ""
_LEAF = {END: 1}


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
        """Tell whether its ids are right for the trees that these versions of the parsers build."""
        if versions == self.versions or not ((named := self.named).answers or named.reads):
            return True
        with_soup = views.SOUP in map(views.parser_of, [*named.answers, *named.reads])
        return ids.versions_agree(versions, self.versions, with_soup)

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
        return {chain: sum(map(self._is_something, found)) / len(found) for chain, found in self.chains().items()}

    def _is_something(self, answer: Answer) -> bool:
        if isinstance(answer, dict):
            value = answer["value"]
            return bool(value.strip()) if isinstance(value, str) else value is False or abs(value) > 0
        is_blank = False
        for node in answer:
            if ids.TEXT not in ids.step_of(node):
                return True
            for view, nodes in self.reads.items():
                if node in nodes:
                    text = self.value(view, node)
                    if text is None or text.strip():
                        return True
                    is_blank = True
        return bool(answer) and not is_blank

    def summary(self, value_of: Callable[[str, str], Value]) -> object:
        """Return plain data that is equal for two versions of a page if they gave the same answers.

        `value_of` is the page's `Document.value`, for the values that weren't kept. Like `found`, it derives no ids.
        """
        sizes = [[len(each) if isinstance(each, list) else each for each in found] for found in self.chains().values()]
        reads = ((view, node, kept) for view, nodes in self.reads.items() for node, kept in nodes.items())
        return sizes, [value_of(node, view) if kept is None else kept for view, node, kept in reads]

    def nodes_read(self) -> dict[str, None]:
        """Return the ids of the nodes that were read in any view, each once and in order."""
        return {node: None for nodes in self.reads.values() for node in nodes}

    def record_ids(self) -> list[str]:
        """Return the ids of its records, as `show --reads` lists them."""
        whole = [ids.WHOLE_RECORD] if self.whole else []
        return [*whole, *map(ids.record_id, self.nodes_read())] or [ids.EMPTY_RECORD]

    def record_tree(self, has_more: bool = False) -> str:
        """Return the record ids as nested JSON objects of steps, which is small and which SQL can unfold.

        An id ends at a value 1 or a key "". Siblings with the same ids below them share a key, `td/[0,2]`,
        and so do steps that lead only to one another: `div:0/p:1`.
        """
        outside = ids.nest(self.nodes_read(), END)
        tree = outside.pop(ids.ROOT[1:], {})
        if outside:
            tree[".."] = outside
        if self.whole:
            tree[ids.WHOLE_RECORD] = _LEAF
        if has_more:
            tree[ids.MORE_RECORDS] = _LEAF
        return _as_object(_members(tree or {ids.EMPTY_RECORD: _LEAF}))


def chains_in(waiting: dict[Any, list[tuple[str, Any]]]) -> dict[Chain, list[Any]]:
    """Sort answers by their chains of queries, given what `Trace.by_context` gives, which this uses up."""
    chains: dict[Chain, list[Any]] = {}
    todo: list[tuple[Any, Chain]] = [(top, ()) for top in ids.TOPS]
    for context, outer in todo:
        for query, answer in waiting.pop(context, ()):
            chain = (*outer, query)
            chains.setdefault(chain, []).append(answer)
            if waiting and not isinstance(answer, dict) and len(chain) < MAX_CHAIN:
                todo += [(node, chain) for node in answer if node in waiting]
    return chains


_Members = tuple[tuple[str, str], ...]  # the keys of a JSON object, each with its value as JSON


def _members(tree: dict[str, Any]) -> _Members:
    groups: dict[tuple[str, _Members], list[str]] = {}
    for step, below in tree.items():
        name = step if step.startswith("@") else step.rpartition(":")[0] or step
        groups.setdefault((name, () if step == END or below == _LEAF else _members(below)), []).append(step)
    members = []
    for (name, below), steps in groups.items():
        if steps[1:]:
            members.append((f"{name}/[{','.join([step[len(name) + 1 :] for step in steps])}]", _as_object(below)))
        elif len(below) == 1:
            members.append((f"{steps[0]}/{below[0][0]}", below[0][1]))
        else:
            members.append((steps[0], _as_object(below)))
    return tuple(members)


def _as_object(members: _Members) -> str:
    return (
        "{" + ",".join([f"{encode_basestring_ascii(key)}:{value}" for key, value in members]) + "}" if members else "1"
    )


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
            known = merged.reads.setdefault(view, {})
            known.update({node: value for node, value in values.items() if value is not None or node not in known})
        merged.whole, merged.versions = merged.whole or trace.whole, trace.versions
        merged.asked_at.update(trace.asked_at)
    return merged
