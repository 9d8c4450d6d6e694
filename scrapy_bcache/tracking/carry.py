"""Carry traces over to another version of their page, so that trimming it keeps what their spiders will read."""

from collections import Counter

from . import ids
from .document import Document
from .html.tree import Untrackable
from .trace import Answer, Answers, Trace, WholeReason

# Bounds the work when queries that used to meet in one node now scatter.
MAX_COUNTERPARTS = 4


class Carrier:
    """Asks the new page every old query, and pairs the old matches with the new ones by position."""

    def __init__(self, new: Document, trace: Trace) -> None:
        self._new, self._trace = new, trace
        self._answers: Answers = {}
        self._followers: dict[str, dict[str, None]] = {}  # the new nodes that are treated as each old one was
        self._claims: Counter[str] = Counter()
        self._untrackable: WholeReason | None = None
        self._run()

    def _run(self) -> None:
        asked = self._trace.by_context()
        self._todo: list[tuple[str, str]] = []
        for top in ids.TOPS:
            self._pair(top, top)
        for old_context, new_context in self._todo:
            for query, old in asked.get(old_context, ()):
                new = self._ask(new_context, query)
                if isinstance(old, list) and isinstance(new, list) and old:
                    for index, node in enumerate(new):
                        # One more row is likely to be read like the last one.
                        self._pair(old[min(index, len(old) - 1)], node)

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

    def _pair(self, old: str, new: str) -> None:
        followers = self._followers.setdefault(old, {})
        if new not in followers and self._claims[new] < MAX_COUNTERPARTS:
            self._claims[new] += 1
            followers[new] = None
            self._todo.append((old, new))

    def _counterparts(self, node: str) -> list[str]:
        found = list(self._followers.get(node, ()))
        parent, _, step = node.rpartition("/")
        if step.startswith("@"):  # an attribute can be read off its element, with no query
            found += [f"{new}/{step}" for new in self._followers.get(parent, ()) if ids.element_of(new) == new]
        return found

    def carry(self, trace: Trace) -> Trace:
        """Return one of the old traces as it would have been recorded on the new page."""
        carried = Trace(whole=trace.whole or self._untrackable, callback=trace.callback)
        for query, answers in trace.answers.items():
            replayed = self._answers.get(query, {})
            contexts = (new for old in answers for new in self._followers.get(old, ()))
            if new_answers := {context: replayed[context] for context in contexts if context in replayed}:
                carried.answers[query] = new_answers
        for view, nodes in trace.reads.items():
            found = (new for node in nodes for new in self._counterparts(node))
            if new_nodes := dict.fromkeys(new for new in found if not ids.needs_whole_page(new)):
                carried.reads[view] = new_nodes
        carried.asked_at = {query: place for query, place in trace.asked_at.items() if query in carried.answers}
        return carried
