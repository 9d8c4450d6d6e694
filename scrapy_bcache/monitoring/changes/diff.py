"""List what differs between two versions of an HTML page, in the answers to a spider's queries."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from humanfriendly.text import pluralize

from ...model.pairing import Marks, is_reordered, pair_up
from ...tracking import ids
from ...tracking.document import Document, describe
from ...tracking.trace import Answer, Chain, Trace
from ...tracking.views import LAID_OUT, MARKUP, SOUP, SOUP_LAID_OUT, parser_of
from ...tracking.walk import MAX_COUNTERPARTS, Place, Read, Walk, ask, reads_by_node, show

MAX_PROBES = 6
PROBED_MEMBERS = 20
PROBE_DEPTH = 3
# The old and the new value of a list whose members have only changed places.
SAME_MEMBERS = "the same members"
IN_ANOTHER_ORDER = "in another order"


@dataclass(frozen=True)
class Difference:
    """One answer that differs. `id` says where on the old page, and None stands for no value."""

    query: str
    id: str
    old: str | None
    new: str | None

    @property
    def is_in_json(self) -> bool:
        """Whether `query` is a path such as `$.books[2].price`."""
        return self.query.startswith("$")


class Readings:
    """What was asked and read of each node of one version of a page."""

    def __init__(self, trace: Trace, document: Document) -> None:
        self.trace = trace
        self.document = document

    @cached_property
    def answers_of(self) -> dict[str, dict[str, Answer]]:
        """By the node that was asked, then by query."""
        return {context: dict(asked) for context, asked in self.trace.by_context().items()}

    @cached_property
    def reads_of(self) -> dict[str, list[Read]]:
        """How each node was read."""
        return reads_by_node(self.trace)

    @cached_property
    def chains(self) -> dict[Chain, list[Answer]]:
        """Every answer that each query gave, outer queries first."""
        return self.trace.chains()

    def is_used(self, node: str) -> bool:
        """Return whether the spider did anything with a match."""
        return node in self.reads_of or node in self.answers_of

    def value(self, node: str, read: Read) -> str | None:
        """Return what a read saw, as text."""
        kept = self.trace.value(read.view, node + read.step)
        return show(self.document, node, read) if kept is None else kept


def evaluate(document: Document, context: str, query: str) -> Answer:
    """Ask a page a query that was made for another version of it. One that doesn't fit finds nothing."""
    answer = ask(document, context, query)
    return [] if answer is None else answer


def page_differences(old: Readings, new: Document) -> list[Difference]:
    """Return every value that was read and differs, and every member that a list has gained or lost."""
    return list(dict.fromkeys(_PageDiff(old, new).differences()))


class _Probe(NamedTuple):
    """One way in which the spider got a value out of a list's member, such as `row.css("b::text").get()`."""

    queries: Chain  # to follow from the member, by their first matches
    read: Read | None  # None if the last query gives a value by itself, as `string(.)` does


class _PageDiff:
    """A walk through both pages, from each pair of nodes to the pairs of their queries' matches."""

    def __init__(self, old: Readings, new: Document) -> None:
        self._old = old
        self._new = new
        self._walk = Walk(old.trace, MAX_COUNTERPARTS)
        # Several queries may match a member that a list has lost or gained, and only the first is to list it.
        self._lost: set[str] = set()
        self._gained: set[str] = set()

    def differences(self) -> Iterator[Difference]:
        """Yield the differences, outer queries first."""
        for place in self._walk:
            for read in self._old.reads_of.get(place.node, ()):
                before = self._old.value(place.node, read)
                after = show(self._new, place.twin, read)
                if before != after:
                    yield Difference(_asked_by(place, read), _label(place.node + read.step), before, after)
            for query, answer in self._walk.askings_at(place):
                yield from self._compare_answers(place, query, answer, evaluate(self._new, place.twin, query))

    def _compare_answers(self, place: Place, query: str, old: Answer, new: Answer) -> Iterator[Difference]:
        if isinstance(old, list) and isinstance(new, list):
            probes = self._probes(old) if self._is_gone_through(old, new) else []
            if probes:
                yield from self._compare_lists(place, query, old, new, probes)
                return
            self._walk.follow(place, query, zip(old, new, strict=False))
            has_gained_one_value = not old and len(new) == 1 and ids.is_value(new[0])
            if has_gained_one_value and parser_of(query) != SOUP:
                # The value says more than "0 matches" and "1 match" would.
                yield Difference(describe(query), _label(place.node), None, show(self._new, new[0], Read(MARKUP, "")))
                return
        if _summary(old) != _summary(new):
            yield Difference(describe(query), _label(place.node), _summary(old), _summary(new))

    def _is_gone_through(self, old: list[str], new: list[str]) -> bool:
        """Return whether the spider went through the matches, and didn't just pick one by its position."""
        if len(old) == len(new) == 1:
            return False
        if len(old) > 1 and not new:  # "20 matches, now 0" is one difference, and not twenty.
            return False
        used = [node for node in old if self._old.is_used(node)]
        return len(used) == len(old) or len(used) >= max(2, len(old) / 2)

    def _compare_lists(
        self, place: Place, query: str, old: list[str], new: list[str], probes: Sequence[_Probe]
    ) -> Iterator[Difference]:
        """Pair the members by what the spider gets out of them, so that one more product is one difference."""
        old_marks = [tuple(self._old_mark(node, probe) for probe in probes) for node in old]
        new_marks = [tuple(self._new_mark(node, probe) for probe in probes) for node in new]
        pairs = pair_up(old_marks, new_marks)
        for before, after in pairs:
            if before is not None and after is not None:
                self._walk.follow(place, query, [(old[before], new[after])])
            elif before is not None and old[before] not in self._lost:
                self._lost.add(old[before])
                yield Difference(describe(query), _label(old[before]), _in_short(old_marks[before]), None)
            elif after is not None and new[after] not in self._gained:
                self._gained.add(new[after])
                yield Difference(describe(query), _label(place.node), None, _in_short(new_marks[after]))
        if is_reordered(pairs):
            yield Difference(describe(query), _label(place.node), SAME_MEMBERS, IN_ANOTHER_ORDER)

    def _probes(self, members: list[str]) -> list[_Probe]:
        """Return the commonest ways in which the spider got values out of these matches."""
        counts: Counter[_Probe] = Counter()
        for member in members[:PROBED_MEMBERS]:
            counts.update(islice(self._probes_of(member, ()), 4 * MAX_PROBES))
        return [probe for probe, _ in counts.most_common(MAX_PROBES)]

    def _probes_of(self, node: str, queries: Chain) -> Iterator[_Probe]:
        for read in self._old.reads_of.get(node, ()):
            yield _Probe(queries, read)
        if len(queries) == PROBE_DEPTH:
            return
        for query, answer in self._old.answers_of.get(node, {}).items():
            if isinstance(answer, dict):
                yield _Probe((*queries, query), None)
            elif answer:
                yield from self._probes_of(answer[0], (*queries, query))

    def _old_mark(self, node: str, probe: _Probe) -> str | None:
        """Return what a probe gave on the old page. Only the trace is asked, as the page may be trimmed."""
        for query in probe.queries:
            answer = self._old.answers_of.get(node, {}).get(query)
            if not answer:
                return None
            if isinstance(answer, dict):
                return _summary(answer)
            node = answer[0]
        if probe.read is None or probe.read not in self._old.reads_of.get(node, ()):
            return None
        return self._old.value(node, probe.read)

    def _new_mark(self, node: str, probe: _Probe) -> str | None:
        for query in probe.queries:
            answer = evaluate(self._new, node, query)
            if not answer:
                return None
            if isinstance(answer, dict):
                return _summary(answer)
            node = answer[0]
        return show(self._new, node, probe.read) if probe.read else None


def _asked_by(place: Place, read: Read) -> str:
    """Return the call in the spider that got a value."""
    if read.view in (LAID_OUT, SOUP_LAID_OUT):
        return "plain_text()"
    return describe(place.found_by) if place.found_by else ""


def _summary(answer: Answer) -> str:
    if isinstance(answer, list):
        return str(pluralize(len(answer), "match", "matches"))
    return str(answer["value"])


def _in_short(marks: Marks) -> str:
    """Describe a list's member by its values, such as "/book/12 | Emma | £7.49"."""
    values = [str(mark).strip() for mark in dict.fromkeys(marks) if mark is not None]
    return " | ".join(values) or "1 match"


def _label(node: str) -> str:
    return "" if node in ids.TOPS else ids.record_id(node)
