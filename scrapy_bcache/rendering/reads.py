"""What a callback reads, compared between two versions of a page, and looked for on a page that it hasn't seen.

A trace names nodes by their places, which differ from page to page. Here a node is named by its chain: the
queries that led to it from the top of the page. A chain may end in a read of the nodes that it found.
"""

from collections.abc import Iterable
from typing import Any

from w3lib.html import remove_tags

from ..tracking import ids
from ..tracking.document import Document, describe
from ..tracking.html.tree import Untrackable
from ..tracking.trace import Trace
from .decisions import Fact, QueryChain, Sample

READ_STEP = "read "  # starts a step that is a read, and goes on with its view, "|" and the attribute if any
SOME, EACH = "some", "each"
# A callback may ask one node what would take quadratic time to ask of all.
MAX_NODES = 1000
# A query or read fails like this on a node of another kind, such as text where a tag was.
MISFITS = (AttributeError, LookupError, TypeError, ValueError, Untrackable)


class Comparison:
    """Replays a trace, made on `page`, on its `twin`, pairing the matches of each query by position.

    `chains` are those that the trace took. `difference` names the first query that gave something else, if any.
    """

    def __init__(self, trace: Trace, page: Document, twin: Document) -> None:
        self.chains: set[QueryChain] = set()
        self.difference: str | None = None
        self._page, self._twin = page, twin
        self._asked = trace.by_context()
        self._read: dict[str, list[tuple[str, str]]] = {}
        for view, nodes in trace.reads.items():
            for node in nodes:
                self._read.setdefault(node, []).append((view, ""))
                element, _, step = node.rpartition("/")
                if step.startswith("@"):  # an attribute can be read off its element, with no query
                    self._read.setdefault(element, []).append((view, f"/{step}"))
        self._walk()

    def _walk(self) -> None:
        found: list[tuple[str, str | None, QueryChain]] = [(top, top, (top,)) for top in ids.TOPS]
        seen = set()
        for node, other, chain in found:
            if (node, other) in seen:
                continue
            seen.add((node, other))
            for view, attribute in self._read.get(node, ()):
                self.chains.add((*chain, f"{READ_STEP}{view}|{attribute}"))
                if other is not None and (
                    _show(self._page, node + attribute, view) != _show(self._twin, other + attribute, view)
                ):
                    self._differ(chain)
            for query, answer in self._asked.get(node, ()):
                longer = (*chain, query)
                self.chains.add(longer)
                twins = self._twins(answer, other, longer)
                if isinstance(answer, list):
                    found += [(match, twin, longer) for match, twin in zip(answer, twins, strict=True)]

    def _twins(self, answer: Any, other: str | None, chain: QueryChain) -> list[str | None]:
        theirs: Any = None if other is None else _evaluate(self._twin, other, chain[-1])
        if isinstance(answer, list) and isinstance(theirs, list) and len(answer) == len(theirs):
            return theirs
        if theirs != answer:
            self._differ(chain)
        return [None] * len(answer)

    def _differ(self, chain: QueryChain) -> None:
        self.difference = self.difference or name_of(chain)


def sample_of(trace: Trace, rendered: Document, plain: Document, check: frozenset[Fact] | None) -> Sample:
    """Compare a page's two versions, given the trace made on the rendered one and the check that is in force."""
    comparison = Comparison(trace, rendered, plain)
    chains = comparison.chains | {chain for chain, _ in check or ()}
    return Sample(facts_of(rendered, comparison.chains), facts_of(plain, chains), comparison.difference)


def facts_of(page: Document, chains: Iterable[QueryChain]) -> frozenset[Fact]:
    """Say of each chain's last step whether it finds something in some, and in each, of the nodes before it."""
    nodes: dict[QueryChain, list[str]] = {(top,): [top] for top in ids.TOPS}
    facts: set[Fact] = set()
    # Sorting puts each chain after those that it starts with.
    for chain in sorted({whole[:length] for whole in chains for length in range(2, len(whole) + 1)}):
        found = [_take_step(page, node, chain[-1]) for node in nodes[chain[:-1]]]
        nodes[chain] = list(dict.fromkeys(node for matches in found for node in matches if node))[:MAX_NODES]
        if any(found):
            facts.update([(chain, SOME), (chain, EACH)] if all(found) else [(chain, SOME)])
    return frozenset(facts)


def first_lack(page: Document, expected: frozenset[Fact]) -> str | None:
    """Name the outermost query that finds nothing, or nothing but blanks, where something is expected."""
    lacking = expected - facts_of(page, (chain for chain, _ in expected))
    return name_of(min(lacking)[0]) if lacking else None


def name_of(chain: QueryChain) -> str:
    """Spell a chain as the callback did, such as `css(".row").css("b::text")`."""
    return ".".join(describe(step) for step in chain[1:] if not step.startswith(READ_STEP)) or "the page"


def _take_step(page: Document, node: str, step: str) -> list[str]:
    """Return the nodes that a step finds. A value that isn't blank counts as one node with no id."""
    if step.startswith(READ_STEP):
        view, _, attribute = step.removeprefix(READ_STEP).partition("|")
        value = remove_tags(_show(page, node + attribute, view) or "")
    else:
        answer = _evaluate(page, node, step)
        if isinstance(answer, list):
            return answer
        value = str(answer["value"] or "") if answer else ""
    return [""] if value.strip() else []


def _evaluate(page: Document, node: str, query: str) -> Any:
    try:
        return page.evaluate(node, query)
    except MISFITS:
        return None


def _show(page: Document, node: str, view: str) -> str | None:
    try:
        return page.show(node, view)
    except MISFITS:
        return None
