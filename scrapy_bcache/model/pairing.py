"""Pair the members of an old and a new list, so that one inserted member doesn't make all those after it differ.

The members may be a page's products, the elements of a JSON array, or a callback's items. Each is given by its
*marks*: what is known of it, such as its name, its link and its price.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

Marks = tuple[Hashable, ...]  # None stands for a mark that a member lacks


class Pair(NamedTuple):
    """The positions of one member in both lists. `old` is None if it was added, and `new` if it was removed."""

    old: int | None
    new: int | None


def are_alike(old: Marks, new: Marks) -> bool:
    """Return whether at least half of a member's marks are still there.

    If fewer are, another product has taken this one's place. With a single mark there is no telling.
    """
    known = set(old) - {None}
    if len(known) <= 1:
        return True
    kept = known & set(new)
    return 2 * len(kept) >= len(known)


def pair_up(
    old: Sequence[Marks], new: Sequence[Marks], may_pair_by_place: Callable[[Marks, Marks], bool] = are_alike
) -> list[Pair]:
    """Return a pair for each old member, in their order, and then one for each member that was added.

    Equal members are paired first, and then those that share marks which no other member has. The rest are paired by
    their place, if `may_pair_by_place` agrees. The time taken grows in step with the lists.
    """
    pairing = _Pairing(old, new)
    pairing.pair_equal_ends()
    pairing.pair_equals()
    if pairing.has_both_left():
        pairing.pair_relatives()
        pairing.pair_neighbours(may_pair_by_place)
    return pairing.pairs()


def is_reordered(pairs: Sequence[Pair]) -> bool:
    """Return whether the members that are in both lists stand in another order."""
    new_positions = [pair.new for pair in pairs if pair.old is not None and pair.new is not None]
    return any(first > second for first, second in pairwise(new_positions))


class _Pairing:
    def __init__(self, old: Sequence[Marks], new: Sequence[Marks]) -> None:
        self._old = old
        self._new = new
        self._partners: dict[int, int] = {}  # the new position of each old one
        self._taken: set[int] = set()  # the new positions that have a partner

    def pairs(self) -> list[Pair]:
        kept_or_removed = [Pair(position, self._partners.get(position)) for position in range(len(self._old))]
        added = [Pair(None, position) for position in self._new_left()]
        return kept_or_removed + added

    def has_both_left(self) -> bool:
        return len(self._partners) < min(len(self._old), len(self._new))

    def pair_equal_ends(self) -> None:
        """Pair what the lists start and end with. Among many equal members, that finds the one that was inserted."""
        for position in range(min(len(self._old), len(self._new))):
            if not self._pair_if_equal(position, position):
                break
        for before, after in zip(reversed(range(len(self._old))), reversed(range(len(self._new))), strict=False):
            if not self._pair_if_equal(before, after):
                break

    def pair_equals(self) -> None:
        if len(self._old) == len(self._new):  # Of several equal members, the one that stayed in place is likeliest.
            for position in self._old_left():
                self._pair_if_equal(position, position)

        waiting: dict[Marks, deque[int]] = defaultdict(deque)
        for after in self._new_left():
            waiting[self._new[after]].append(after)
        for before in self._old_left():
            if twins := waiting.get(self._old[before]):
                self._pair(before, twins.popleft())

    def pair_relatives(self) -> None:
        """Pair members by marks that only they have, such as a link. Those that share the most go first."""
        new_owners = _sole_owners(self._new)
        shared_marks: Counter[tuple[int, int]] = Counter()
        for mark, before in _sole_owners(self._old).items():
            if mark in new_owners:
                shared_marks[before, new_owners[mark]] += 1
        for (before, after), _ in shared_marks.most_common():
            if self._are_free(before, after):
                self._pair(before, after)

    def pair_neighbours(self, may_pair: Callable[[Marks, Marks], bool]) -> None:
        """Pair each remaining member with the one that follows the partner of the member before it."""
        after = 0
        for before, marks in enumerate(self._old):
            if after < len(self._new) and self._are_free(before, after) and may_pair(marks, self._new[after]):
                self._pair(before, after)
            if before in self._partners:
                after = self._partners[before] + 1

    def _pair_if_equal(self, before: int, after: int) -> bool:
        if not self._are_free(before, after) or self._old[before] != self._new[after]:
            return False
        self._pair(before, after)
        return True

    def _pair(self, before: int, after: int) -> None:
        self._partners[before] = after
        self._taken.add(after)

    def _are_free(self, before: int, after: int) -> bool:
        return before not in self._partners and after not in self._taken

    def _old_left(self) -> list[int]:
        return [position for position in range(len(self._old)) if position not in self._partners]

    def _new_left(self) -> list[int]:
        return [position for position in range(len(self._new)) if position not in self._taken]


def _sole_owners(members: Sequence[Marks]) -> dict[Hashable, int]:
    """Return the marks that occur only once, each with the position of its member."""
    counts = Counter(mark for marks in members for mark in marks)
    owners = {}
    for position, marks in enumerate(members):
        for mark in marks:
            if mark is not None and counts[mark] == 1:
                owners[mark] = position
    return owners
