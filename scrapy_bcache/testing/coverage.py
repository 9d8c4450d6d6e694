"""Choose few pages that between them exercise all that a whole crawl did.

Each page has *features*: short texts such as "this selector matched", "this field was empty" or "this line followed
that one". A recording should have a page for every feature of the crawl.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from types import FrameType
from typing import Any

from scrapy.http import Response

from ..tracking.callers import is_library_file
from ..tracking.document import describe
from .comparison import is_filled
from .runner import START, Results

# Page 500 of a listing can be reached only through the 499 before it, which is more than any feature is worth.
MAX_NEW_ANCESTORS = 25
# A spider that makes its selectors or its fields' names from each page would otherwise get every page.
MAX_PICKS = 40
# Variety is a feature too, such as a price with a comma in it. There is no end to it, so it gets only so many bytes.
# White space has some of those to itself, since it is what most clean-ups are for.
VARIETY, SPACING_BYTES, VARIETY_BYTES = "variety", 10_000, 20_000
PAGE_BYTES = 800  # about what a page takes beside its body and its output
SHORT_VALUE, SAMPLED = 40, 5  # characters, and how many of a list's values are looked at


class Branches:
    """Notes the branches of the project's code that each page takes."""

    def __init__(self, page_of: Callable[[Response], int | None]) -> None:
        self._page_of = page_of
        self._taken: defaultdict[int | None, set[str]] = defaultdict(set)

    def start(self) -> None:
        sys.settrace(self._called)

    def take(self, page: int) -> set[str]:
        """Return a page's features, and forget them."""
        return self._taken.pop(page, set())

    def _called(self, frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if is_library_file(file) or file.startswith("<"):
            return None
        taken, last = self._taken[self._page_at(frame)], frame.f_lineno

        def step(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last
            taken.add(f"branch {file} {last} {event} {frame.f_lineno}")
            last = frame.f_lineno
            return step

        return step

    def _page_at(self, frame: FrameType | None) -> int | None:
        """Return the page of the response that the nearest calling function was given."""
        while frame is not None:
            for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
                if isinstance(value := frame.f_locals.get(name), Response):
                    return self._page_of(value)
            frame = frame.f_back
        return None


def features_of(response: Response) -> Iterator[str]:
    """Yield the features of a response whose callback has ended."""
    yield f"status {response.status}"
    if (page := getattr(response, "page", None)) is None:
        return
    for chain, answers in page.trace.chains().items():
        query = ".".join(map(describe, chain))
        for answer in answers:
            yield f"selector {bool(answer if isinstance(answer, list) else answer['value'])} {query}"
            if isinstance(answer, list) and answer:
                yield f"{VARIETY} {query} {min(len(answer), 2)}"
                values = (page.trace.value(view, node) for view in page.trace.reads for node in answer[:SAMPLED])
                yield from (f"{VARIETY} {query} {shape}" for value in values for shape in _shapes(value))


def _shapes(value: Any) -> Iterator[str]:
    """Yield what a clean-up might treat differently in a value."""
    yield type(value).__name__
    if isinstance(value, dict):
        yield from (f"{name} {shape}" for name, part in list(value.items())[:20] for shape in _shapes(part))
    elif isinstance(value, list):
        yield f"list of {min(len(value), 2)}"
        yield from (f"each {shape}" for part in value[:SAMPLED] for shape in _shapes(part))
    elif isinstance(value, str):
        marks = {"padded": value != value.strip(), "lines": "\n" in value, "not ASCII": not value.isascii()}
        yield from (mark for mark, holds in marks.items() if holds)
        yield f"long {len(value).bit_length() // 3}"
        yield from re.findall(r"[^\w\s]|\xa0", value) if len(value) <= SHORT_VALUE else ()
    elif isinstance(value, int | float):
        yield f"{value > 0} {value == 0} {abs(value) >= 1000} {value % 1 == 0} {value is True}"


@dataclass
class Candidate:
    """A page of the whole crawl that a recording could hold."""

    parent: int | None
    callback: str
    size: int
    has_items: bool


class Coverage:
    """The features of a whole crawl's pages."""

    def __init__(self, crawl: Results) -> None:
        self.pages: dict[int, Candidate] = {}  # in the order of the crawl
        self._features: dict[int, frozenset[tuple[str, str]]] = {}
        alike: dict[Any, Any] = {}  # so that the many pages with equal features share one set
        rows = crawl.rows(
            "WITH sent AS (SELECT page, sum(length(request)) AS bytes FROM links GROUP BY page) "
            "SELECT number, parent, callback, size + coalesce(bytes, 0), bytes, features, "
            "(SELECT '[' || coalesce(group_concat(fields), '') || ']' FROM items WHERE items.page = number) "
            "FROM pages JOIN captures ON captures.page = number LEFT JOIN sent ON sent.page = number "
            "WHERE number NOT IN (SELECT page FROM unanswered WHERE page) ORDER BY pages.rowid"
        )
        for number, parent, callback, size, sent, features, items in rows:
            if parent in (None, START) or parent in self.pages:
                found = {*json.loads(features), *_item_features(json.loads(items)), f"requests {bool(sent)}"}
                is_tested = callback != "NO_CALLBACK" and (parent is not None or sent or items != "[]")
                own = frozenset((callback, feature) for feature in found if is_tested)
                self._features[number] = alike.setdefault(own, own)
                self.pages[number] = Candidate(parent, callback, 2 * size + len(items) + PAGE_BYTES, items != "[]")

    def with_ancestors(self, numbers: Collection[int]) -> set[int]:
        """Return some pages and all their ancestors."""
        found: set[int] = set()
        for number in numbers:
            found.update(self._line(number, found))
        return found

    def _line(self, number: int | None, known: Collection[int]) -> Iterator[int]:
        """Yield a page and its ancestors, up to the first that is `known`."""
        while number and number not in known:
            yield number
            number = self.pages[number].parent

    def choose(self, wanted: Collection[int], avoided: Collection[int]) -> set[int]:
        """Return the `wanted` pages, and those that add the most features for their size until none adds any."""
        chosen = self.with_ancestors(wanted)
        rounds = {
            "branch|status|requests|items|selector|field": inf,
            "branch|status|requests|items": inf,
            f"{VARIETY} .* (padded|lines)$": SPACING_BYTES,
            VARIETY: VARIETY_BYTES,
        }
        for kinds, budget in rounds.items():
            for _ in range(MAX_PICKS):
                added = self._best_offer(re.compile(kinds), chosen, avoided, budget)
                if not added:
                    break
                chosen.update(added)
                budget -= sum(self.pages[number].size for number in added)
        return chosen

    def _best_offer(
        self, kinds: re.Pattern[str], chosen: set[int], avoided: Collection[int], budget: float
    ) -> list[int]:
        """Return the page that adds features of these kinds at the least cost, with the ancestors that it needs."""
        covered = self.of(chosen.difference(avoided))
        gains = {
            features: sum(bool(kinds.match(feature)) for _, feature in features - covered)
            for features in set(self._features.values())
        }
        best: list[int] = []
        least_cost = inf
        for number, features in self._features.items():
            if gains[features] and number not in avoided:
                added = list(islice(self._line(number, chosen), MAX_NEW_ANCESTORS + 1))
                size = sum(self.pages[page].size for page in added)
                if len(added) <= MAX_NEW_ANCESTORS and size <= budget and size / gains[features] < least_cost:
                    best, least_cost = added, size / gains[features]
        return best

    def of(self, numbers: Collection[int]) -> set[tuple[str, str]]:
        """Return the features of some pages, each with the callback."""
        return {feature for features in {self._features[number] for number in numbers} for feature in features}

    def summary(self, numbers: Collection[int]) -> dict[str, tuple[int, int]]:
        """Return for each kind of feature how many of them these pages have, and how many the whole crawl has."""

        def count(features: set[tuple[str, str]], kind: str) -> int:
            if kind == "callback":
                return len({callback for callback, _ in features})
            return sum(feature.startswith(kind) for _, feature in features)

        some, every = self.of(numbers), self.of(self.pages)
        return {kind: (count(some, kind), count(every, kind)) for kind in ("callback", "selector", "field", "branch")}


def _item_features(items: list[dict[str, Any]]) -> Iterator[str]:
    yield f"items {min(len(items), 2)}"
    for item in items:
        yield f"{VARIETY} fields {sorted(item)}"
        for name, value in item.items():
            yield f"field {is_filled(value)} {name}"
            yield from (f"{VARIETY} {name} {shape}" for shape in _shapes(value))
