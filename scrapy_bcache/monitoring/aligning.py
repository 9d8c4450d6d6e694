"""Pair the members of an old list with those of a new one, so that one insertion is one difference."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from itertools import pairwise

# What is known of a member, such as a product's name, link and price. None stands for nothing.
Marks = tuple[Hashable, ...]
Pair = tuple[int | None, int | None]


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


def _left_over(members: Sequence[Marks], taken: dict[int, int] | set[int]) -> list[int]:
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
