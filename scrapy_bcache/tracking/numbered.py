"""Traces of pages on which thousands of nodes are read.

Working out a node's id takes several times as long as finding the node, and storing it takes more again. So once a
use of a whole page has named `MAX_NAMED` matches, the others only get numbers: the first match of the next query is 0,
and so on. Asking the same queries of the same page gives the same numbers, so the ids can be derived whenever
somebody needs them, as compaction does. A replay needs none, and parses the page again.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from . import causes, ids
from .document import Document
from .html.tree import Untrackable
from .trace import Answer, Answers, Chain, Trace, Value, WholeReason, chains_in, merge, shares_found
from .views import MARKUP

MAX_NAMED = 1000

# A node's id, or its number with the node itself. A plain pair, as a page may make 50,000 of them.
Handle = str | tuple[int, Any]


@dataclass
class Numbered:
    """The numbered part of a trace."""

    # In order, by the node that was asked and the query: the numbers of the matches, or a computed result.
    askings: dict[tuple[str | int, str], range | dict[str, Any]] = field(default_factory=dict)
    # By the view and by "" for the node itself or a step such as "/@href".
    reads: dict[tuple[str, str], dict[int, None]] = field(default_factory=dict)
    # The values aren't kept, only what the monitor asks of a new trace: which were white space, and a hash of them all.
    blank: set[int] = field(default_factory=set, compare=False)
    hasher: Any = field(default=None, compare=False)
    count: int = field(default=0, compare=False)  # of the numbers given out

    def add_asking(self, context: str | int, query: str, result: Any) -> range | dict[str, Any]:
        """Record a query's matches or its computed result, and return their numbers or that result."""
        if (context, query) not in self.askings:
            if isinstance(result, list):
                result = range(self.count, self.count + len(result))
                self.count = result.stop
            self.askings[context, query] = result
        return self.askings[context, query]

    def add_read(self, number: int, view: str, step: str, value: Value) -> None:
        """Record that a node was read or, with a step such as `/@href`, an attribute of it."""
        numbers = self.reads.get((view, step))
        if numbers is None:
            numbers = self.reads[view, step] = {}
            if self.hasher is None:
                self.hasher = hashlib.blake2b(digest_size=16)
        numbers[number] = None
        text = value if type(value) is str else repr(value)
        self.hasher.update(text.encode() + b"\0")
        if not step and (not text or text.isspace()):
            self.blank.add(number)


class NumberedTrace(Trace):
    """A trace with a numbered part. The first use of `answers` or `reads` parses the page, and derives the ids."""

    def __init__(self, named: Trace, numbered: Numbered, document: Callable[[], Document]) -> None:
        """`named` is the part that has ids, and `document` gives the page as it was before anybody changed its tree."""
        self._named = named
        self._document = document
        self.numbered = numbered
        self.whole = named.whole
        self.asked_at = named.asked_at
        self.versions = named.versions
        self.callback = named.callback

    @property
    def named(self) -> Trace:
        return replace(self._named, whole=self.whole, versions=self.versions, callback=self.callback)

    @property
    def answers(self) -> Answers:  # type: ignore[override]
        return self._with_ids.answers

    @property
    def reads(self) -> dict[str, dict[str, Value]]:  # type: ignore[override]
        return self._with_ids.reads

    def with_ids(self) -> Trace:
        return replace(self._with_ids, versions=self.versions, callback=self.callback)

    @cached_property
    def _with_ids(self) -> Trace:
        return merge([self.named, _derive_ids(self.numbered, self._document())])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NumberedTrace):
            return False
        return self.named == other.named and self.numbered == other.numbered

    def __repr__(self) -> str:
        return f"NumberedTrace({self.named}, {self.numbered})"

    def __bool__(self) -> bool:
        return True

    @property
    def has_reads(self) -> bool:
        return bool(self.numbered.reads) or self.named.has_reads

    def record_tree(self, has_more: bool = False) -> str:
        return self.named.record_tree(has_more=bool(self.numbered.reads))

    def _chains(self) -> dict[Chain, list[Any]]:
        asked: dict[Any, list[tuple[str, Any]]] = self._named.by_context()
        for (context, query), result in self.numbered.askings.items():
            asked.setdefault(context, []).append((query, result))
        return chains_in(asked)

    def found(self) -> Mapping[Chain, float]:
        has_been_stored = bool(self.numbered.reads) and self.numbered.hasher is None
        if has_been_stored:  # which forgets what was blank
            return self._with_ids.found()
        return shares_found(self._chains(), self._has_found_something)

    def _has_found_something(self, answer: Answer | range) -> bool:
        """Like `Trace`'s: a match that was read counts unless it is blank, and the others only if none was blank."""
        if not isinstance(answer, range):
            return self._named.is_something(answer)
        read = self.numbered.reads.get((MARKUP, ""), ())
        blank = self.numbered.blank
        if any(number in read and number not in blank for number in answer):
            return True
        return bool(answer) and blank.isdisjoint(answer)

    def summary(self, value_of: Callable[[str, str], Value]) -> object:
        sizes = [len(result) if isinstance(result, range) else result for result in self.numbered.askings.values()]
        hasher = self.numbered.hasher
        hash_of_values = None if hasher is None else hasher.digest()
        return self._named.summary(value_of), sizes, hash_of_values


def _derive_ids(numbered: Numbered, document: Document) -> Trace:
    """Ask the page the numbered queries again, in order, and return that part of a trace with ids."""
    trace = Trace()
    nodes: list[str | None] = []  # by number; None where other versions of the parsers find less
    for (asked, query), result in numbered.askings.items():
        context = nodes[asked] if isinstance(asked, int) else asked
        matches = [] if context is None else _ask_again(document, context, query, trace)
        if isinstance(result, range):  # the later numbers are right only if this takes as many as it did
            nodes += matches[: len(result)]
            nodes += [None] * (len(result) - len(matches))

    for (view, step), numbers in numbered.reads.items():
        for number in numbers:
            node = nodes[number]
            if not node:
                continue
            if ids.needs_whole_page(node + step):
                trace.whole = WholeReason(causes.ROOT_READ)
            else:
                trace.reads.setdefault(view, {})[node + step] = None
    return trace


def _ask_again(document: Document, context: str, query: str, trace: Trace) -> list[str]:
    """Add a query's answer to a trace, and return its matches."""
    try:
        answer = document.evaluate(context, query)
    except Untrackable as error:
        trace.whole = WholeReason(str(error))
        return []
    except (LookupError, TypeError):  # other versions of the parsers have no such node, or one of another kind
        return []
    trace.answers.setdefault(query, {})[context] = answer
    return answer if isinstance(answer, list) else []
