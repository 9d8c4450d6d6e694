"""Follow a trace from one copy of a page to another, on which its nodes may have moved.

A callback that misses on a trimmed page goes on with a fresh download. It already holds selectors and values from
the trimmed copy, so that is exact only if the download gives every one of those answers too.
"""

from . import ids
from .document import Document
from .html.tree import LayoutMismatch, Untrackable
from .trace import Answer, Trace
from .walk import Walk

# Starts the handle of a node that was first given out after the move, as its id may be an older handle's.
_LATER = "~"


class Contradiction(Exception):
    """The other copy would have given another answer."""


class Moves:
    """Where each node of a trace is on another copy of its page.

    Selectors and tags hold the id that their node had when they were made. That is their *handle*, and it stays the
    same when the node moves. A trimmed page gives no numbers, so here a handle is always an id.
    """

    def __init__(self, trace: Trace, old: Document, new: Document) -> None:
        """Raise Contradiction unless every answer and value in the trace, made on `old`, holds on `new`."""
        self._nodes: dict[str, str] = {}  # on the new copy, by handle
        try:
            self._follow_answers(trace, new)
            self._compare_values(trace, old, new)
        except (KeyError, LayoutMismatch, Untrackable) as error:
            raise Contradiction from error
        self._handles = {node: handle for handle, node in self._nodes.items()}

    def _follow_answers(self, trace: Trace, new: Document) -> None:
        walk = Walk(trace)
        for place in walk:
            is_in_two_places = place.node in self._nodes
            has_another_name = ids.kind_of(place.node) != ids.kind_of(place.twin)  # `tag.name` is an answer too
            if is_in_two_places or has_another_name:
                raise Contradiction
            self._nodes[place.node] = place.twin

            for query, before in walk.askings_at(place):
                after = new.evaluate(place.twin, query)
                if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
                    walk.follow(place, query, zip(before, after, strict=True))
                elif repr(before) != repr(after):  # an XPath number may be NaN, which isn't equal to itself
                    raise Contradiction

    def _compare_values(self, trace: Trace, old: Document, new: Document) -> None:
        for view, values in trace.reads.items():
            for handle, kept in values.items():
                before = old.value(handle, view) if kept is None else kept
                if before != new.value(self.node(handle), view):
                    raise Contradiction

    def node(self, handle: str) -> str:
        """Return the id on the new copy for a handle, or for an attribute of one."""
        if handle.startswith(_LATER):
            return handle.removeprefix(_LATER)
        if handle in self._nodes:
            return self._nodes[handle]
        element = ids.parent_of(handle)
        if ids.is_attribute(handle) and element in self._nodes:
            return f"{self._nodes[element]}/{ids.step_of(handle)}"
        return handle

    def handles(self, answer: Answer) -> Answer:
        """Turn an answer of the new copy into handles."""
        if isinstance(answer, dict):
            return answer
        return [self._handles.get(node, _LATER + node) for node in answer]

    def translate(self, trace: Trace) -> Trace:
        """Return a trace of the old copy as it would have been recorded on the new one."""
        moved = Trace(whole=trace.whole, asked_at=trace.asked_at)
        for query, answers in trace.answers.items():
            moved.answers[query] = {self.node(context): self._moved(answer) for context, answer in answers.items()}
        for view, values in trace.reads.items():
            moved.reads[view] = {self.node(handle): value for handle, value in values.items()}
        return moved

    def _moved(self, answer: Answer) -> Answer:
        if isinstance(answer, dict):
            return answer
        return [self.node(handle) for handle in answer]
