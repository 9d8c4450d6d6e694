"""A trace: what one transaction asked of one page, as plain data."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii
from typing import Any

from . import ids

# The ids of the nodes that a query matched, or {"value": ...} for a computed result.
Answer = list[str] | dict[str, Any]
# By query, then by the id of the node that was asked.
Answers = dict[str, dict[str, Answer]]

END = ""
_LEAF = {END: 1}


@dataclass(frozen=True)
class WholeReason:
    """Why a use counts as reading the whole page."""

    cause: str
    file: str = ""
    line: int = 0


@dataclass
class Trace:
    answers: Answers = field(default_factory=dict)
    # By view (see Document.show). The inner dicts are ordered sets, so equal runs encode equally.
    reads: dict[str, dict[str, None]] = field(default_factory=dict)
    whole: WholeReason | None = None

    def __bool__(self) -> bool:
        return bool(self.answers or self.has_reads)

    @property
    def has_reads(self) -> bool:
        return bool(self.reads or self.whole)

    def encode(self) -> bytes:
        whole = self.whole and [self.whole.cause, self.whole.file, self.whole.line]
        reads = {view: list(nodes) for view, nodes in self.reads.items()}
        return json.dumps([self.answers, reads, whole], separators=(",", ":"), check_circular=False).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Trace":
        answers, reads, whole = json.loads(data)
        reads = {view: dict.fromkeys(nodes) for view, nodes in reads.items()}
        return cls(answers, reads, whole and WholeReason(*whole))

    def nodes_read(self) -> dict[str, None]:
        return {node: None for nodes in self.reads.values() for node in nodes}

    def record_ids(self) -> list[str]:
        whole = [ids.WHOLE_RECORD] if self.whole else []
        return [*whole, *map(ids.record_id, self.nodes_read())] or [ids.EMPTY_RECORD]

    def record_tree(self) -> str:
        """The record ids as nested JSON objects of steps, which is small and which SQL can unfold.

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
    merged = Trace()
    for trace in traces:
        for query, answers in trace.answers.items():
            merged.answers.setdefault(query, {}).update(answers)
        for view, nodes in trace.reads.items():
            merged.reads.setdefault(view, {}).update(nodes)
        merged.whole = merged.whole or trace.whole
    return merged
