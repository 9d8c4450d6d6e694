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

    def fits(self, versions: str) -> bool:
        """Tell whether its ids are right for the trees that these versions of the parsers build."""
        if versions == self.versions or not (self.answers or self.reads):
            return True
        with_soup = views.SOUP in map(views.parser_of, [*self.answers, *self.reads])
        return ids.versions_agree(versions, self.versions, with_soup)

    def value(self, view: str, node: str) -> str | None:
        """Return what a read saw as text, or None if that wasn't kept or the attribute is absent."""
        return views.as_text(self.reads.get(view, {}).get(node), node, view)

    def by_context(self) -> dict[str, list[tuple[str, Answer]]]:
        """Return the queries and answers of each node that was asked."""
        asked: dict[str, list[tuple[str, Answer]]] = {}
        for query, answers in self.answers.items():
            for context, answer in answers.items():
                asked.setdefault(context, []).append((query, answer))
        return asked

    def chains(self) -> dict[Chain, list[Answer]]:
        """Return every answer that each chain of queries gave, outer queries first."""
        chains: dict[Chain, list[Answer]] = {}
        waiting = self.by_context()
        todo: list[tuple[str, Chain]] = [(top, ()) for top in ids.TOPS]
        for context, outer in todo:
            for query, answer in waiting.pop(context, ()):
                chain = (*outer, query)
                chains.setdefault(chain, []).append(answer)
                if waiting and isinstance(answer, list) and len(chain) < MAX_CHAIN:
                    todo += [(node, chain) for node in answer if node in waiting]
        return chains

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

    def record_tree(self) -> str:
        """Return the record ids as nested JSON objects of steps, which is small and which SQL can unfold.

        An id ends at a value 1 or a key "". Siblings with the same ids below them share a key: `td/[0,2]`.
        """
        outside = ids.nest(self.nodes_read(), END)
        tree = outside.pop(ids.ROOT[1:], {})
        if outside:
            tree[".."] = outside
        if self.whole:
            tree[ids.WHOLE_RECORD] = _LEAF
        return _fold(tree or {ids.EMPTY_RECORD: _LEAF})


def _fold(tree: dict[str, Any]) -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for step, below in tree.items():
        folded = "1" if step == END or below == _LEAF else _fold(below)
        name = step if step.startswith("@") else step.rpartition(":")[0] or step
        groups.setdefault((name, folded), []).append(step)
    members = []
    for (name, folded), steps in groups.items():
        key = f"{name}/[{','.join([step[len(name) + 1 :] for step in steps])}]" if steps[1:] else steps[0]
        members.append(f"{encode_basestring_ascii(key)}:{folded}")
    return "{" + ",".join(members) + "}"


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
