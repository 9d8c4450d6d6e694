"""List what differs between two versions of a page: the answers to a spider's queries, or the paths of its JSON."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

from ..tracking import ids
from ..tracking.document import Document, describe
from ..tracking.html.tree import LayoutMismatch, Untrackable
from ..tracking.trace import Answer, Chain, Trace
from ..tracking.views import LAID_OUT, MARKUP, SOUP_LAID_OUT
from ..tracking.walk import MAX_COUNTERPARTS

# One way in which a node was read: the view, and "" for the node itself or a step such as "/@href".
Look = tuple[str, str]
# One way to get a value out of a list's member: the queries to follow, by their first matches, and the read.
Probe = tuple[Chain, Look]
# What is known of a list's member, such as a product's name, link and price. None stands for nothing.
Marks = tuple[Hashable, ...]
Pair = tuple[int | None, int | None]

MAX_PROBES, PROBED_MEMBERS, PROBE_DEPTH = 6, 20, 3
REORDERED = ("the same members", "in another order")

_text = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


@dataclass(frozen=True)
class Difference:
    """One answer that differs. `id` says where on the old page, and None stands for no value."""

    query: str
    id: str
    old: str | None
    new: str | None


class Readings:
    """A trace as the monitor sees it: what was asked and read of each node of one version of a page."""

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


# Pages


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


# JSON


def json_differences(old: Any, new: Any, path: str = "$") -> Iterator[tuple[str, str | None, str | None]]:
    """Yield each path that differs, such as `$.items[2].price`, with its old and new value as JSON, or None.

    An index is a member's place in the new list, or in the old one if it was removed.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            below = f"{path}.{name}" if re.fullmatch(r"[^\W\d]\w*", name) else f"{path}[{_text(name)}]"
            if name in old and name in new:
                yield from json_differences(old[name], new[name], below)
            else:
                yield (below, _text(old[name]), None) if name in old else (below, None, _text(new[name]))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_differences(old, new, path) if old != new or _text(old) != _text(new) else ()
    elif _text(old) != _text(new):  # In Python 1 equals True, and NaN equals nothing.
        yield path, _text(old), _text(new)


def _list_differences(old: list[Any], new: list[Any], path: str) -> Iterator[tuple[str, str | None, str | None]]:
    old_marks, new_marks = list(map(_marks, old)), list(map(_marks, new))
    pairs = align(old_marks, new_marks)
    for before, after in pairs:
        if before is not None and after is not None:
            if old_marks[before] != new_marks[after]:
                yield from json_differences(old[before], new[after], f"{path}[{after}]")
        elif before is not None:
            yield f"{path}[{before}]", _text(old[before]), None
        elif after is not None:
            yield f"{path}[{after}]", None, _text(new[after])
    if is_reordered(pairs):
        yield path, *REORDERED


def _marks(member: Any) -> Marks:
    if isinstance(member, dict):
        return tuple((name, _text(member[name])) for name in sorted(member))
    return tuple(enumerate(map(_text, member))) or ("[]",) if isinstance(member, list) else (_text(member),)


# Lists


def align(old: Sequence[Marks], new: Sequence[Marks]) -> list[Pair]:
    """Return pairs of positions, with None on one side for a member that was removed or added.

    Equal members are paired first, then those that share a mark which no other member has, and then those
    that stand in the same place. The time taken grows in step with the lists.
    """
    partners = _equal_ends(old, new)
    _pair_equals(old, new, partners)
    _pair_relatives(old, new, partners)
    _pair_neighbours(old, new, partners)
    pairs: list[Pair] = [(at, partners.get(at)) for at in range(len(old))]
    return pairs + [(None, at) for at in _left_over(new, set(partners.values()))]


def is_reordered(pairs: Sequence[Pair]) -> bool:
    """Return whether the members that are in both lists stand in another order."""
    kept = [new for old, new in pairs if old is not None and new is not None]
    return any(first > second for first, second in pairwise(kept))


def _left_over(members: Sequence[Marks], taken: Container[int]) -> list[int]:
    return [at for at in range(len(members)) if at not in taken]


def _equal_ends(old: Sequence[Marks], new: Sequence[Marks]) -> dict[int, int]:
    shorter, start, end = min(len(old), len(new)), 0, 1
    while start < shorter and old[start] == new[start]:
        start += 1
    while start + end <= shorter and old[-end] == new[-end]:
        end += 1
    return {at: at for at in range(start)} | {len(old) - back: len(new) - back for back in range(1, end)}


def _pair_equals(old: Sequence[Marks], new: Sequence[Marks], partners: dict[int, int]) -> None:
    if len(old) == len(new):  # Of several equal members, the one that stayed in place is the likeliest.
        partners.update({at: at for at in range(len(old)) if old[at] == new[at]})
    waiting: dict[Marks, deque[int]] = defaultdict(deque)
    for at in _left_over(new, set(partners.values())):
        waiting[new[at]].append(at)
    for at in _left_over(old, partners):
        if waiting.get(old[at]):
            partners[at] = waiting[old[at]].popleft()


def _pair_relatives(old: Sequence[Marks], new: Sequence[Marks], partners: dict[int, int]) -> None:
    taken = set(partners.values())
    old_owners, new_owners = _sole_owners(old), _sole_owners(new)
    shared = Counter((at, new_owners[mark]) for mark, at in old_owners.items() if mark in new_owners)
    for (before, after), _ in shared.most_common():
        if before not in partners and after not in taken:
            partners[before] = after
            taken.add(after)


def _sole_owners(members: Sequence[Marks]) -> dict[Hashable, int]:
    counts = Counter(mark for marks in members for mark in marks)
    return {mark: at for at, marks in enumerate(members) for mark in marks if counts[mark] == 1 and mark is not None}


def _pair_neighbours(old: Sequence[Marks], new: Sequence[Marks], partners: dict[int, int]) -> None:
    taken, place = set(partners.values()), 0
    for at, marks in enumerate(old):
        if at not in partners and place < len(new) and place not in taken and not _are_strangers(marks, new[place]):
            partners[at] = place
            taken.add(place)
        if at in partners:
            place = partners[at] + 1


def _are_strangers(old: Marks, new: Marks) -> bool:
    """Return whether most of several marks differ, as when one product has taken another's place."""
    known = set(old) - {None}
    return len(known) > 1 and 2 * len(known & set(new)) < len(known)
