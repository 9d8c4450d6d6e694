"""Ask the new version of a page what the spiders asked of the old one, and list the answers that differ."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ..tracking import ids
from ..tracking.carry import MAX_COUNTERPARTS
from ..tracking.document import Document, describe
from ..tracking.trace import Answer
from ..tracking.views import LAID_OUT, MARKUP, SOUP_LAID_OUT
from .aligning import Marks, align, is_reordered
from .json_paths import REORDERED
from .readings import Chain, Look, Readings, evaluate, show

# One way to get a value out of a list's member: the queries to follow, by their first matches, and the read.
Probe = tuple[Chain, Look]

MAX_PROBES, PROBED_MEMBERS, PROBE_DEPTH = 6, 20, 3


@dataclass(frozen=True)
class Difference:
    """One answer that differs. `id` says where on the old page, and None stands for no value."""

    query: str
    id: str
    old: str | None
    new: str | None


def page_differences(old: Readings, new: Document) -> list[Difference]:
    """Return every value that was read and differs, and every member that a list has gained or lost."""
    return list(dict.fromkeys(_Pairing(old, new).run()))


class _Pairing:
    """A walk through both pages, from each pair of nodes to the pairs of their queries' matches."""

    def __init__(self, old: Readings, new: Document) -> None:
        self._old, self._new = old, new
        self._todo = [(top, top, "") for top in ids.TOPS]
        self._pairs: set[tuple[str | None, str | None]] = set()
        self._claims: Counter[str] = Counter()

    def run(self) -> Iterator[Difference]:
        """Yield the differences, outer queries first."""
        for old, new, found_by in self._todo:
            for read in self._old.reads_of.get(old, ()):
                before, after = self._old.value(old, read), show(self._new, new, read)
                if before != after:
                    asked = "plain_text()" if read[0] in (LAID_OUT, SOUP_LAID_OUT) else found_by and describe(found_by)
                    yield Difference(asked, _label(old + read[1]), before, after)
            for query, answer in self._old.answers_of.get(old, {}).items():
                yield from self._compare(old, query, answer, evaluate(self._new, new, query))

    def _compare(self, context: str, query: str, old: Answer, new: Answer) -> Iterator[Difference]:
        if isinstance(old, list) and isinstance(new, list):
            if self._is_a_list(old, new) and (probes := self._probes(old)):
                yield from self._compare_lists(context, query, old, new, probes)
                return
            for before, after in zip(old, new, strict=False):
                self._pair(before, after, query)
        if _summary(old) != _summary(new):
            is_one_new_value = not old and isinstance(new, list) and len(new) == 1 and ids.is_value(new[0])
            if is_one_new_value and isinstance(new, list) and not query.startswith("soup"):
                yield Difference(describe(query), _label(context), None, show(self._new, new[0], (MARKUP, "")))
            else:
                yield Difference(describe(query), _label(context), _summary(old), _summary(new))

    def _is_a_list(self, old: list[str], new: list[str]) -> bool:
        """Return whether the spider went through the matches, and didn't just pick one by its position."""
        if len(old) == len(new) == 1 or (len(old) > 1 and not new):
            return False
        used = sum(node in self._old.reads_of or node in self._old.answers_of for node in old)
        return used == len(old) or used >= max(2, len(old) / 2)

    def _compare_lists(
        self, context: str, query: str, old: list[str], new: list[str], probes: list[Probe]
    ) -> Iterator[Difference]:
        old_marks = [tuple(self._old_mark(node, probe) for probe in probes) for node in old]
        new_marks = [tuple(self._new_mark(node, probe) for probe in probes) for node in new]
        pairs = align(old_marks, new_marks)
        for before, after in pairs:
            if before is not None and after is not None:
                self._pair(old[before], new[after], query)
            elif before is not None and self._is_unlisted(old[before], None):
                yield Difference(describe(query), _label(old[before]), _in_short(old_marks[before]), None)
            elif after is not None and self._is_unlisted(None, new[after]):
                yield Difference(describe(query), _label(context), None, _in_short(new_marks[after]))
        if is_reordered(pairs):
            yield Difference(describe(query), _label(context), *REORDERED)

    def _is_unlisted(self, old: str | None, new: str | None) -> bool:
        """Return whether this is the first query to have lost or gained a node. Others may match it too."""
        is_first = (old, new) not in self._pairs
        self._pairs.add((old, new))
        return is_first

    def _pair(self, old: str, new: str, query: str) -> None:
        if (old, new) not in self._pairs and self._claims[new] < MAX_COUNTERPARTS:
            self._pairs.add((old, new))
            self._claims[new] += 1
            self._todo.append((old, new, query))

    def _probes(self, members: list[str]) -> list[Probe]:
        """Return the commonest ways in which the spider got values out of these matches."""
        found = (islice(self._probes_of(node, ()), 4 * MAX_PROBES) for node in members[:PROBED_MEMBERS])
        return [probe for probe, _ in Counter(probe for each in found for probe in each).most_common(MAX_PROBES)]

    def _probes_of(self, node: str, chain: Chain) -> Iterator[Probe]:
        yield from ((chain, read) for read in self._old.reads_of.get(node, ()))
        for query, answer in self._old.answers_of.get(node, {}).items() if len(chain) < PROBE_DEPTH else ():
            if isinstance(answer, dict):
                yield (*chain, query), ("", "")
            elif answer:
                yield from self._probes_of(answer[0], (*chain, query))

    def _old_mark(self, node: str, probe: Probe) -> str | None:
        for query in probe[0]:
            answer = self._old.answers_of.get(node, {}).get(query)
            if not answer or isinstance(answer, dict):
                return _summary(answer) if answer else None
            node = answer[0]
        return self._old.value(node, probe[1]) if probe[1] in self._old.reads_of.get(node, ()) else None

    def _new_mark(self, node: str, probe: Probe) -> str | None:
        for query in probe[0]:
            answer = evaluate(self._new, node, query)
            if not answer or isinstance(answer, dict):
                return _summary(answer) if answer else None
            node = answer[0]
        return show(self._new, node, probe[1])


def _summary(answer: Answer) -> str:
    if isinstance(answer, list):
        return f"{len(answer)} match" + "es" * (len(answer) != 1)
    return str(answer["value"])


def _in_short(marks: Marks) -> str:
    return " | ".join(str(mark).strip() for mark in dict.fromkeys(marks) if mark is not None) or "1 match"


def _label(node: str) -> str:
    return "" if node in ids.TOPS else ids.record_id(node)
