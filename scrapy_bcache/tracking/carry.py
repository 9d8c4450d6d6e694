"""Replay old traces on a new version of a page, to carry them over and to see what changed."""

from collections import Counter
from dataclasses import dataclass

from . import ids
from .document import LAID_OUT, SOUP_LAID_OUT, Document, describe
from .trace import Answer, Answers, Trace, WholeReason
from .tree import LayoutMismatch, Untrackable

# Bounds the work when queries that used to meet in one node now scatter.
MAX_COUNTERPARTS = 4


@dataclass(frozen=True)
class Difference:
    query: str
    id: str
    old: str | None
    new: str | None


class Replay:
    """Asks the new page every old query, and pairs the old matches with the new ones by position."""

    def __init__(self, new: Document, trace: Trace) -> None:
        self._new, self._trace = new, trace
        self._answers: Answers = {}
        self._pairs: dict[tuple[str, str], str] = {}  # (old node, new node): the query that found them
        self._followers: dict[str, list[str]] = {}  # the new nodes that are treated as each old one was
        self._claims: Counter[str] = Counter()
        self._untrackable: WholeReason | None = None
        self._differences: list[Difference] = []
        self._run()

    def _run(self) -> None:
        asked = self._trace.by_context()
        self._todo: list[tuple[str, str, bool]] = []
        for top in (ids.DOCUMENT, ids.ROOT):
            self._pair(top, top, "", True)
        for old_context, new_context, compare in self._todo:
            for query, old in asked.get(old_context, ()):
                new = self._ask(new_context, query)
                if compare and _summary(old) != _summary(new):
                    where = _label(old_context)
                    self._differences.append(Difference(describe(query), where, _summary(old), _summary(new)))
                if isinstance(old, list) and isinstance(new, list) and old:
                    for index, node in enumerate(new):
                        # One more row is likely to be read like the last one.
                        self._pair(old[min(index, len(old) - 1)], node, query, compare and index < len(old))

    def _ask(self, context: str, query: str) -> Answer | None:
        answers = self._answers.setdefault(query, {})
        if context not in answers:
            try:
                answers[context] = self._new.evaluate(context, query)
            except Untrackable as error:
                self._untrackable = WholeReason(str(error))
            except (AttributeError, TypeError, ValueError):
                pass  # the node in this place is of another kind now, such as text where a tag was
        return answers.get(context)

    def _pair(self, old: str, new: str, query: str, compare: bool) -> None:
        if (old, new) in self._pairs or self._claims[new] >= MAX_COUNTERPARTS:
            return
        self._claims[new] += 1
        self._followers.setdefault(old, []).append(new)
        self._todo.append((old, new, compare))
        if compare:
            self._pairs[old, new] = query

    def _counterparts(self, node: str) -> list[tuple[str, str | None]]:
        """The new nodes for an old one, each with its query if the two are to be compared."""
        found = [(new, self._pairs.get((node, new))) for new in self._followers.get(node, ())]
        parent, _, step = node.rpartition("/")
        if step.startswith("@"):  # an attribute can be read off its element, with no query
            elements = (new for new in self._followers.get(parent, ()) if ids.owner_of(new) == new)
            found += [(f"{new}/{step}", self._pairs.get((parent, new))) for new in elements]
        return list(dict(found).items())

    def carry(self, trace: Trace) -> Trace:
        """One of the traces that were replayed, as it would have been recorded on the new page."""
        carried = Trace(whole=trace.whole or self._untrackable, callback=trace.callback)
        for query, answers in trace.answers.items():
            replayed = self._answers.get(query, {})
            contexts = (new for old in answers for new in self._followers.get(old, ()))
            if new_answers := {context: replayed[context] for context in contexts if context in replayed}:
                carried.answers[query] = new_answers
        for view, nodes in trace.reads.items():
            found = (new for node in nodes for new, _ in self._counterparts(node))
            if new_nodes := dict.fromkeys(new for new in found if not ids.needs_whole_page(new)):
                carried.reads[view] = new_nodes
        carried.places = {query: place for query, place in trace.places.items() if query in carried.answers}
        return carried

    def differences(self, old: Document) -> list[Difference]:
        """Every query that matches differently, and every value that was read and differs."""
        differences = list(self._differences)
        for view, nodes in self._trace.reads.items():
            for node in nodes:
                compared = [(new, query) for new, query in self._counterparts(node) if query is not None]
                before = _show(old, node, view) if compared else None
                for new, query in compared:
                    if before != (after := self._new.show(new, view)):
                        asked = "plain_text()" if view in (LAID_OUT, SOUP_LAID_OUT) else query and describe(query)
                        differences.append(Difference(asked, _label(node), before, after))
        return list(dict.fromkeys(differences))

    @property
    def moved(self) -> bool:
        """Whether any old match has another id now."""
        return any(old != new for old, new in self._pairs)


def _summary(answer: Answer | None) -> str | None:
    if isinstance(answer, list):
        return f"{len(answer)} match" + "es" * (len(answer) != 1)
    return None if answer is None else str(answer["value"])


def _label(node: str) -> str:
    return "" if node in (ids.DOCUMENT, ids.ROOT) else ids.record_id(node)


def _show(document: Document, node: str, view: str) -> str | None:
    try:
        return document.show(node, view) if document.holds(node, view) else None
    except LayoutMismatch:
        return None
