"""A trace as the monitor sees it: which query was asked of whose matches, what it found, and what was read."""

from collections.abc import Mapping
from functools import cached_property

from ..tracking import ids
from ..tracking.document import Document, describe
from ..tracking.html.tree import LayoutMismatch, Untrackable
from ..tracking.trace import Answer, Trace
from ..tracking.trace import Chain as Chain

# One way in which a node was read: the view, and "" for the node itself or a step such as "/@href".
Look = tuple[str, str]


class Readings:
    """What one trace asked and read of one version of a page."""

    def __init__(self, trace: Trace, document: Document) -> None:
        self.trace, self.document = trace, document

    @cached_property
    def answers_of(self) -> dict[str, dict[str, Answer]]:
        """By the node that was asked, then by query."""
        return {context: dict(asked) for context, asked in self.trace.by_context().items()}

    @cached_property
    def reads_of(self) -> dict[str, list[Look]]:
        """How each node was read. An attribute that no query matched counts as a read of its element."""
        matched = {node for asked in self.answers_of.values() for answer in asked.values() for node in answer}
        reads: dict[str, list[Look]] = {}
        for view, nodes in self.trace.reads.items():
            for node in nodes:
                element, _, step = node.rpartition("/")
                is_taken_off = step.startswith("@") and node not in matched
                reads.setdefault(element if is_taken_off else node, []).append((view, f"/{step}" * is_taken_off))
        return reads

    @cached_property
    def chains(self) -> dict[Chain, list[Answer]]:
        """Every answer that each query gave, outer queries first."""
        return self.trace.chains()

    def value(self, node: str, read: Look) -> str | None:
        """Return what a read saw, as text."""
        kept = self.trace.value(read[0], node + read[1])
        return show(self.document, node, read) if kept is None else kept

    def shares(self) -> Mapping[Chain, float]:
        """Return for each query the share of its askings on this page in which it found something."""
        return self.trace.found()

    def in_short(self) -> object:
        """Return plain data that is equal for two versions of a page if they gave the same answers."""
        return self.trace.summary(self.document.value)


def evaluate(document: Document, context: str, query: str) -> Answer:
    """Ask a page a query that was made for another version of it."""
    try:
        return document.evaluate(context, query)
    except (AttributeError, TypeError, ValueError, Untrackable):
        return []  # The node in this place is of another kind now, such as text where a tag was.


def show(document: Document, node: str, read: Look) -> str | None:
    """Return what a read sees on a page, or None if the page doesn't hold that."""
    view, step = read
    if step and ids.element_of(node) != node:
        return None
    try:
        return document.show(node + step, view) if document.holds(node + step, view) else None
    except (LayoutMismatch, KeyError):  # The spider may have changed the tree.
        return None


def written(chain: Chain) -> str:
    """Return the last query of a chain as it stands in the spider, such as `css("p.price::text")`."""
    return describe(chain[-1])
