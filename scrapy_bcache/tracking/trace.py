"""A trace: what one transaction asked of one page, as plain data."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from . import ids

# The ids of the nodes that a query matched, or {"value": ...} for a computed result.
Answer = list[str] | dict[str, Any]
# By query, then by the id of the node that was asked.
Answers = dict[str, dict[str, Answer]]

END = ""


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
        """The record ids as nested JSON objects, which share prefixes and which SQL can unfold."""
        outside = ids.nest(self.nodes_read(), END)
        tree = outside.pop(ids.ROOT[1:], {})
        if outside:
            tree[".."] = outside
        if self.whole:
            tree[ids.WHOLE_RECORD] = {END: 1}
        text = json.dumps(tree or {ids.EMPTY_RECORD: {END: 1}}, separators=(",", ":"), check_circular=False)
        return text.replace(':{"":1}', ":1")


def merge(traces: Iterable[Trace]) -> Trace:
    merged = Trace()
    for trace in traces:
        for query, answers in trace.answers.items():
            merged.answers.setdefault(query, {}).update(answers)
        for view, nodes in trace.reads.items():
            merged.reads.setdefault(view, {}).update(nodes)
        merged.whole = merged.whole or trace.whole
    return merged
