"""Follow a trace from one copy of a page to another, on which its nodes may have moved."""

from . import ids
from .document import Document
from .html.tree import LayoutMismatch, Untrackable
from .trace import Answer, Trace

# Starts the handle of a node that was first given out after the move, as its id may be an older handle's.
_LATER = "~"


class Contradiction(Exception):
    """The other copy would have given another answer."""


class Moves:
    """Where each node of a trace is on another copy of its page.

    Selectors and tags hold the id that their node had when they were made. Such an id is called a handle here.
    """

    def __init__(self, trace: Trace, old: Document, new: Document) -> None:
        """Raise Contradiction unless every answer and value in the trace, made on `old`, holds on `new`."""
        self._nodes = {ids.DOCUMENT: ids.DOCUMENT, ids.ROOT: ids.ROOT}
        try:
            self._follow_answers(trace, new)
            self._compare_values(trace, old, new)
        except (KeyError, LayoutMismatch, Untrackable) as error:
            raise Contradiction from error
        self._handles = {node: handle for handle, node in self._nodes.items()}

    def _follow_answers(self, trace: Trace, new: Document) -> None:
        asked = trace.by_context()
        contexts = list(self._nodes)
        for context in contexts:
            for query, before in asked.get(context, ()):
                after = new.evaluate(self._nodes[context], query)
                if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
                    contexts += [handle for handle, node in zip(before, after, strict=True) if self._pair(handle, node)]
                elif repr(before) != repr(after):  # an XPath number may be NaN, which isn't equal to itself
                    raise Contradiction

    def _pair(self, handle: str, node: str) -> bool:
        """Note where a node went, and return True if that is news. A tag's name is an answer too."""
        is_new = handle not in self._nodes
        if self._nodes.setdefault(handle, node) != node or ids.kind_of(handle) != ids.kind_of(node):
            raise Contradiction
        return is_new

    def _compare_values(self, trace: Trace, old: Document, new: Document) -> None:
        for view, values in trace.reads.items():
            for handle, kept in values.items():
                if (old.value(handle, view) if kept is None else kept) != new.value(self.node(handle), view):
                    raise Contradiction

    def node(self, handle: str) -> str:
        """Return the id on the new copy for a handle, or for an attribute of one."""
        if handle.startswith(_LATER):
            return handle[1:]
        if handle in self._nodes:
            return self._nodes[handle]
        owner, _, step = handle.rpartition("/")
        return f"{self._nodes[owner]}/{step}" if step.startswith("@") and owner in self._nodes else handle

    def handles(self, answer: Answer) -> Answer:
        """Turn an answer of the new copy into handles."""
        if isinstance(answer, dict):
            return answer
        return [self._handles.get(node, _LATER + node) for node in answer]

    def translate(self, trace: Trace) -> Trace:
        """Return a trace of the old copy as it would have been recorded on the new one."""
        moved = Trace(whole=trace.whole, asked_at=trace.asked_at)
        for query, answers in trace.answers.items():
            moved.answers[query] = {
                self.node(context): answer if isinstance(answer, dict) else list(map(self.node, answer))
                for context, answer in answers.items()
            }
        for view, values in trace.reads.items():
            moved.reads[view] = {self.node(handle): value for handle, value in values.items()}
        return moved
