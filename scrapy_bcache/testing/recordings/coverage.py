"""Choose few pages that between them have every feature of a whole crawl."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import NamedTuple

from ..changes import load_item
from ..replay.results import START, Results
from .features import Aspect, Feature, Features, features_of_output

# Page 500 of a listing can be reached only through the 499 before it, which is more than any feature is worth.
MAX_NEW_ANCESTORS = 25
# A spider that makes its selectors or its fields' names from each page would otherwise get every page.
MAX_PICKS = 40
PAGE_BYTES = 800  # about what a page takes beside its body and its output

PAGES = """
SELECT number, parent, callback, (SELECT coalesce(sum(length(request)), 0) FROM links WHERE page = number) FROM pages
WHERE number NOT IN (SELECT page FROM unanswered) ORDER BY rowid
"""


class Search(NamedTuple):
    """One search for pages that add features of some aspects."""

    aspects: Collection[Aspect]
    budget: float = inf  # in bytes


SEARCHES = (
    Search({Aspect.FLOW, Aspect.BRANCH, Aspect.SELECTOR, Aspect.FIELD}),
    Search({Aspect.FLOW, Aspect.BRANCH}),  # in case endless selectors have used up the first one's picks
    Search({Aspect.SPACING}, budget=10_000),
    Search({Aspect.SPACING, Aspect.VARIETY}, budget=20_000),
)


class Exercised(NamedTuple):
    """A feature in one callback."""

    callback: str
    feature: Feature


class Covered(NamedTuple):
    """How many features of one kind some pages have, and how many the whole crawl has."""

    some: int
    every: int


@dataclass(frozen=True)
class Candidate:
    """A page of the whole crawl that a recording could hold."""

    parent: int | None
    size: int
    has_items: bool
    exercises: frozenset[Exercised]


class Coverage:
    """The features of a whole crawl's pages."""

    def __init__(self, crawl: Results) -> None:
        self.pages: dict[int, Candidate] = {}  # in the order of the crawl
        shared: dict[frozenset[Exercised], frozenset[Exercised]] = {}  # Most pages have the same ones.
        for number, parent, callback, link_bytes in crawl.rows(PAGES):
            features = crawl.finding_if_any(Features, number)
            if features is None or not (parent in (None, START) or parent in self.pages):
                continue
            texts = [text for (text,) in crawl.rows("SELECT data FROM items WHERE page = ?", number)]
            found = features.found | features_of_output([load_item(text, ()) for text in texts], bool(link_bytes))
            # A download that some callback has awaited is recorded for that callback, if at all.
            is_awaited = callback == "NO_CALLBACK" or (parent is None and not link_bytes and not texts)
            exercises = frozenset(() if is_awaited else (Exercised(callback, feature) for feature in found))
            item_bytes = sum(map(len, texts))
            size = 2 * (features.size + link_bytes) + item_bytes + PAGE_BYTES
            self.pages[number] = Candidate(parent, size, bool(texts), shared.setdefault(exercises, exercises))

    def with_ancestors(self, numbers: Collection[int]) -> set[int]:
        """Return some pages and all their ancestors."""
        found: set[int] = set()
        for number in numbers:
            found.update(self._way_up(number, found))
        return found

    def _way_up(self, number: int | None, known: Collection[int]) -> Iterator[int]:
        """Yield a page and its ancestors, up to the first that is `known`."""
        while number is not None and number != START and number not in known:
            yield number
            number = self.pages[number].parent

    def choose(self, wanted: Collection[int], avoided: Collection[int]) -> set[int]:
        """Return the `wanted` pages, and those that add the most features for their size until none adds any."""
        chosen = self.with_ancestors(wanted)
        for aspects, budget in SEARCHES:
            for _ in range(MAX_PICKS):
                added = self._best_offer(aspects, chosen, avoided, budget)
                if not added:
                    break
                chosen.update(added)
                budget -= self._size_of(added)
        return chosen

    def _best_offer(
        self, aspects: Collection[Aspect], chosen: set[int], avoided: Collection[int], budget: float
    ) -> list[int]:
        """Return the page that adds features of these aspects at the least cost, with the ancestors that it needs."""
        covered = self.exercised_by(chosen.difference(avoided))
        gains = {
            exercises: len([one for one in exercises - covered if one.feature.aspect in aspects])
            for exercises in {page.exercises for page in self.pages.values()}
        }
        best: list[int] = []
        least_cost = inf
        for number, page in self.pages.items():
            if not gains[page.exercises] or number in avoided:
                continue
            added = list(islice(self._way_up(number, chosen), MAX_NEW_ANCESTORS + 1))
            size = self._size_of(added)
            cost = size / gains[page.exercises]
            if len(added) <= MAX_NEW_ANCESTORS and size <= budget and cost < least_cost:
                best = added
                least_cost = cost
        return best

    def _size_of(self, numbers: Collection[int]) -> int:
        return sum(self.pages[number].size for number in numbers)

    def exercised_by(self, numbers: Collection[int]) -> set[Exercised]:
        return set().union(*{self.pages[number].exercises for number in numbers})

    def summary(self, numbers: Collection[int]) -> dict[str, Covered]:
        """Return how many of the whole crawl's callbacks, selectors, fields and branches these pages have."""
        some = self.exercised_by(numbers)
        every = self.exercised_by(self.pages)
        covered = {"callback": Covered(len({one.callback for one in some}), len({one.callback for one in every}))}
        for aspect in Aspect.SELECTOR, Aspect.FIELD, Aspect.BRANCH:
            covered[aspect.name.lower()] = Covered(_count(some, aspect), _count(every, aspect))
        return covered


def _count(exercised: set[Exercised], aspect: Aspect) -> int:
    return len([one for one in exercised if one.feature.aspect is aspect])
