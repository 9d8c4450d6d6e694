"""Walk a trace over another page: ask it the trace's queries, and pair their matches with the trace's.

A trace names nodes by their places, and on another version of the page they may be elsewhere. What stays the same is
the way to them. If the spider asked `css("tr")` and then `css("b")` of the second row, the *twin* of that `b` is
what the same two steps find on the other page.

`Walk` keeps the order and the pairs. Its user decides which matches are twins, and what a difference means:

    walk = Walk(trace)
    for place in walk:
        for query, answer in walk.askings_at(place):
            theirs = ask(other_page, place.twin, query)
            if isinstance(answer, list) and isinstance(theirs, list):
                walk.follow(place, query, zip(answer, theirs))
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from . import ids
from .document import Document
from .html.tree import LayoutMismatch, Untrackable
from .trace import Answer, Asking, Chain, Trace, merge
from .views import SOUP, parser_of

# Bounds the work where queries that used to meet in one node now scatter.
MAX_COUNTERPARTS = 4
# The twin of a node that has none, for a walk that is to visit the node all the same.
NO_TWIN = "?"
# A query or a read fails like this on a node of another kind, such as text where a tag was.
MISFITS = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(eq=False, slots=True)
class Place:
    """A node of the trace, with its twin on the other page."""

    node: str
    twin: str
    found_by: str = ""  # the query that matched both, or nothing at the top of the page
    asked_of: "Place | None" = None  # where that query was asked

    @property
    def chain(self) -> Chain:
        """The queries that led here from the top of the page."""
        queries = []
        place = self
        while place.asked_of is not None:
            queries.append(place.found_by)
            place = place.asked_of
        return tuple(reversed(queries))


class Read(NamedTuple):
    """One way in which a node was read."""

    view: str
    step: str  # nothing for the node itself, or a step such as "/@href" for an attribute that was taken off it


class Walk:
    """The places of a trace, outer ones first. It starts at the top of the page, and grows with each `follow`."""

    def __init__(self, trace: Trace, max_counterparts: int | None = None) -> None:
        """With `max_counterparts`, a node of the other page is the twin of at most so many nodes."""
        self._trace = trace
        self._max_counterparts = max_counterparts
        self._askings = trace.by_context()
        self._places: list[Place] = []
        self._by_node: dict[str, dict[str, Place]] = {}  # and then by twin
        self._counterparts: Counter[str] = Counter()  # by twin
        for top in ids.TOPS:
            self._add(Place(top, top))

    def __iter__(self) -> Iterator[Place]:
        return iter(self._places)

    def askings_at(self, place: Place) -> Sequence[Asking]:
        """Return the queries that the trace asked of a place's node, each with its answer."""
        return self._askings.get(place.node, ())

    def reads_at(self, place: Place) -> Sequence[Read]:
        """Return how the trace read a place's node."""
        return self._reads.get(place.node, ())

    def follow(self, place: Place, query: str, pairs: Iterable[tuple[str, str]]) -> None:
        """Go on to some matches of a query, each given with its twin. No pair is visited twice."""
        for node, twin in pairs:
            if twin not in self._by_node.get(node, ()) and self._has_room(twin):
                self._add(Place(node, twin, query, place))

    def places_of(self, node: str) -> list[Place]:
        """Return the places that a node has been given so far, of which there is one for each of its twins."""
        return list(self._by_node.get(node, {}).values())

    def _has_room(self, twin: str) -> bool:
        if self._max_counterparts is None or twin == NO_TWIN:
            return True
        return self._counterparts[twin] < self._max_counterparts

    def _add(self, place: Place) -> None:
        self._places.append(place)
        self._by_node.setdefault(place.node, {})[place.twin] = place
        self._counterparts[place.twin] += 1

    @cached_property
    def _reads(self) -> dict[str, list[Read]]:
        return reads_by_node(self._trace)


def reads_by_node(trace: Trace) -> dict[str, list[Read]]:
    """Return how each node of a trace was read.

    `link.attrib["href"]` reads an attribute that no query has matched, so that no walk would come to it. Such a read
    is listed under its element.
    """
    matched = {node for answers in trace.answers.values() for answer in answers.values() for node in answer}
    reads: dict[str, list[Read]] = {}
    for view, nodes in trace.reads.items():
        for node in nodes:
            if ids.is_attribute(node) and node not in matched:
                reads.setdefault(ids.parent_of(node), []).append(Read(view, "/" + ids.step_of(node)))
            else:
                reads.setdefault(node, []).append(Read(view, ""))
    return reads


def ask(page: Document, context: str, query: str) -> Answer | None:
    """Ask a page a query that was made for another one. Return None if it can't be asked of that node."""
    if context == NO_TWIN:
        return None
    try:
        return page.evaluate(context, query)
    except (Untrackable, *MISFITS):
        return None


def show(page: Document, node: str, read: Read) -> str | None:
    """Return what a read sees at a node, as text, or None if the page doesn't hold that."""
    if node == NO_TWIN or (read.step and not ids.is_element(node)):
        return None
    if not page.holds(node + read.step, read.view):
        return None
    try:
        return page.show(node + read.step, read.view)
    except (LayoutMismatch, Untrackable, *MISFITS):  # the spider may have changed the tree
        return None


def lost_queries(traces: Iterable[Trace], document: Document) -> list[str]:
    """Return the outermost queries that found something in some traces, and find nothing in another page.

    A captcha has no `h1.product`, so that query is lost on it.
    """
    lost = []
    for chain, share_found in merge(traces).found().items():
        is_outermost = len(chain) == 1
        if is_outermost and share_found > 0 and not _finds_something(document, chain[0]):
            lost.append(chain[0])
    return lost


def _finds_something(document: Document, query: str) -> bool:
    top = ids.DOCUMENT if parser_of(query) == SOUP else ids.ROOT
    try:
        answer = document.evaluate(top, query)
    except Untrackable:  # it has matches, to which we can give no ids
        return True
    # It is judged as the old answer was, for which blank text, a count of 0 and NaN were nothing.
    shares = Trace(answers={query: {top: answer}}).found()
    return shares[(query,)] > 0
