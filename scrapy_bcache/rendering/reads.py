"""What a callback reads, compared between two versions of a page, and looked for on a page that it hasn't seen.

A trace names nodes by their places, which differ from page to page. Here a node is named by its chain: the
queries that led to it from the top of the page. A chain may end in a read of the nodes that it found.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from w3lib.html import remove_tags

from ..tracking import ids
from ..tracking.document import Document, describe
from ..tracking.trace import Answer, Trace
from ..tracking.walk import NO_TWIN, Place, Read, Walk, ask, show
from .decisions import EACH, SOME, Fact, QueryChain, Sample

READ_STEP = "read "  # starts a step that is a read, and goes on with its view, "|" and the attribute if any
# A callback may ask one node what would take quadratic time to ask of all.
MAX_NODES = 1000


class Comparison:
    """Asks the `other` version of a page all that a trace has asked of `page`, pairing the matches by position.

    `chains` are those that the trace took. `difference` names the first query that gave something else, if any.
    """

    def __init__(self, trace: Trace, page: Document, other: Document) -> None:
        self.chains: set[QueryChain] = set()
        self.difference: str | None = None
        self._page = page
        self._other = other
        self._walk = Walk(trace)
        self._chain_to: dict[Place, QueryChain] = {}
        self._reads = _reads_by_node(trace)

        for place in self._walk:
            chain = self._chain_to[place] = self._chain_of(place)
            for read in self._reads.get(place.node, ()):
                self._compare_read(place, chain, read)
            for query, answer in self._walk.askings_at(place):
                self._compare_answer(place, (*chain, query), answer)

    def _chain_of(self, place: Place) -> QueryChain:
        if place.asked_of is None:
            return (place.node,)
        return (*self._chain_to[place.asked_of], place.found_by)

    def _compare_read(self, place: Place, chain: QueryChain, read: Read) -> None:
        self.chains.add((*chain, f"{READ_STEP}{read.view}|{read.step}"))
        if place.twin != NO_TWIN and show(self._page, place.node, read) != show(self._other, place.twin, read):
            self._note_difference(chain)

    def _compare_answer(self, place: Place, chain: QueryChain, answer: Answer) -> None:
        self.chains.add(chain)
        query = chain[-1]
        others = ask(self._other, place.twin, query)
        if not isinstance(answer, list):
            if repr(answer) != repr(others):  # an XPath number may be NaN, which isn't equal to itself
                self._note_difference(chain)
        elif isinstance(others, list) and len(others) == len(answer):
            self._walk.follow(place, query, zip(answer, others, strict=True))
        else:
            self._note_difference(chain)
            # The chains below these nodes are wanted all the same.
            self._walk.follow(place, query, [(node, NO_TWIN) for node in answer])

    def _note_difference(self, chain: QueryChain) -> None:
        self.difference = self.difference or name_of(chain)


def sample_of(trace: Trace, rendered: Document, plain: Document, check: frozenset[Fact] | None) -> Sample:
    """Compare a page's two versions, given the trace made on the rendered one and the check that is in force."""
    comparison = Comparison(trace, rendered, plain)
    checked_chains = {fact.chain for fact in check or ()}
    return Sample(
        rendered=facts_of(rendered, comparison.chains),
        plain=facts_of(plain, comparison.chains | checked_chains),
        difference=comparison.difference,
    )


def facts_of(page: Document, chains: Iterable[QueryChain]) -> frozenset[Fact]:
    """Say of each chain's last step whether it finds something in some, and in each, of the nodes before it."""
    nodes_of: dict[QueryChain, list[str]] = {(top,): [top] for top in ids.TOPS}
    with_their_starts = {chain[:length] for chain in chains for length in range(2, len(chain) + 1)}
    facts = set()
    for chain in sorted(with_their_starts):  # which puts each after those that it starts with
        outer_chain, step = chain[:-1], chain[-1]
        findings = [_take_step(page, node, step) for node in nodes_of[outer_chain]]
        nodes = dict.fromkeys(node for finding in findings for node in finding.nodes if node != ids.DOCUMENT)
        nodes_of[chain] = list(nodes)[:MAX_NODES]

        successes = [finding for finding in findings if finding.is_something]
        if successes:
            facts.add(Fact(chain, SOME))
            if len(successes) == len(findings):
                facts.add(Fact(chain, EACH))
    return frozenset(facts)


def first_lack(page: Document, expected: frozenset[Fact]) -> str | None:
    """Name the outermost query that finds nothing, or nothing but blanks, where something is expected."""
    lacking = expected - facts_of(page, (fact.chain for fact in expected))
    return name_of(min(lacking).chain) if lacking else None


def name_of(chain: QueryChain) -> str:
    """Spell a chain as the callback did, such as `css(".row").css("b::text")`."""
    return ".".join(describe(step) for step in chain[1:] if not step.startswith(READ_STEP)) or "the page"


class _Finding(NamedTuple):
    """What a step gives at one node: other nodes, or a value, which is something unless it is blank."""

    is_something: bool
    nodes: Sequence[str] = ()


def _take_step(page: Document, node: str, step: str) -> _Finding:
    if step.startswith(READ_STEP):
        view, _, attribute = step.removeprefix(READ_STEP).partition("|")
        text = remove_tags(show(page, node, Read(view, attribute)) or "")
        return _Finding(bool(text.strip()))

    answer = ask(page, node, step)
    if answer is None:
        return _Finding(False)
    if isinstance(answer, list):
        return _Finding(bool(answer), answer)
    computed = str(answer["value"] or "")
    return _Finding(bool(computed.strip()))


def _reads_by_node(trace: Trace) -> dict[str, list[Read]]:
    """Return how each node was read. An attribute is listed under its element too, as it can be read off that."""
    reads: dict[str, list[Read]] = {}
    for view, nodes in trace.reads.items():
        for node in nodes:
            reads.setdefault(node, []).append(Read(view, ""))
            if ids.is_attribute(node):
                reads.setdefault(ids.parent_of(node), []).append(Read(view, "/" + ids.step_of(node)))
    return reads
