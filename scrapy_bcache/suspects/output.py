"""Say whether a callback has succeeded on a page, given what it usually finds. This reads no page and no storage."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from ..model.items import is_filled, named_values

NEARLY_ALWAYS = 0.9
MIN_PAGES = 3  # before which no query is usual, as one callback may get the home page and then the listings
MEMORY = 200  # after so many pages, the earlier ones count for half
MAX_NAMES = 300  # a spider may build a query of its own for each page
MAX_VALUES = 200  # of one item that are looked at


class Filling(Enum):
    """What one field of an item holds."""

    EMPTY = auto()
    GIVEN = auto()  # something that the callback had without the page, such as its URL
    FOUND = auto()


Fields = Mapping[str, Filling]  # by their dotted names


class Sample(NamedTuple):
    """What is kept of an item until its page is judged. A pipeline may change the item itself meanwhile."""

    fields: Fields
    strings: Sequence[str]  # that it has found


class Output(Enum):
    """What a callback has made of a page."""

    FULL = auto()  # all that it usually finds
    PARTIAL = auto()  # an item with an empty field, but with most of the usual ones, or before any are usual
    THIN = auto()  # something, but it lacks half of what it usually finds
    NONE = auto()  # nothing but empty values, or it has raised


class Result(NamedTuple):
    """What one callback has done on one page."""

    items: Sequence[Fields] = ()  # the first few
    queries: Mapping[str, bool] = {}  # whether each found something; noted only if there are no items
    has_requests: bool = False
    has_raised: bool = False


def sample_of(item: Any, given: Collection[str]) -> Sample:
    """Say what each field of an item holds. `given` are the strings that its callback had without the page."""
    fields: dict[str, Filling] = {}
    strings = []
    for name, value in islice(named_values(item), MAX_VALUES):
        if fields.get(name) is Filling.FOUND:  # a list of offers has one name for all their prices
            continue
        fields[name] = filling = _filling_of(value, given)
        if filling is Filling.FOUND and type(value) is str:
            strings.append(value)
    # `{"data": {"name": None}}` has found nothing, although `data` isn't empty.
    for container in [name.rpartition(".")[0] for name in fields if "." in name]:
        fields.pop(container, None)
    return Sample(fields, strings)


def _filling_of(value: Any, given: Collection[str]) -> Filling:
    if not is_filled(value):
        return Filling.EMPTY
    if type(value) is not str:
        return Filling.FOUND
    if value.isspace():
        return Filling.EMPTY
    return Filling.GIVEN if value in given else Filling.FOUND


@dataclass
class Tally:
    """On how many of some pages each field was filled, or each query found something."""

    pages: float = 0
    counts: dict[str, float] = field(default_factory=dict)

    def add(self, names: Iterable[str]) -> None:
        """Count one page."""
        if self.pages >= MEMORY:
            self.pages /= 2
            self.counts = {name: count / 2 for name, count in self.counts.items() if count >= 2}
        self.pages += 1
        for name in names:
            if name in self.counts or len(self.counts) < MAX_NAMES:
                self.counts[name] = self.counts.get(name, 0) + 1

    def usual(self, min_pages: int = 1) -> set[str]:
        """Return the names that nearly every page has had."""
        if self.pages < min_pages:
            return set()
        return {name for name, count in self.counts.items() if count >= NEARLY_ALWAYS * self.pages}


@dataclass
class Usual:
    """What one callback has found on its good pages, in this crawl and in earlier ones."""

    fields: Tally = field(default_factory=Tally)  # of the pages that gave items
    queries: Tally = field(default_factory=Tally)  # of the pages that gave none
    kinds: Tally = field(default_factory=Tally)  # of all pages: whether they gave "items" and "requests"

    def rate(self, result: Result) -> Output:
        """Say what has come of a page."""
        if result.has_raised:
            return Output.NONE
        if result.items:
            return self._rate_items(result)
        usual_queries = self.queries.usual(MIN_PAGES)
        lacks_usual_query = any(name in usual_queries and not found for name, found in result.queries.items())
        if result.has_requests:
            return Output.THIN if lacks_usual_query or "items" in self.kinds.usual(MIN_PAGES) else Output.FULL
        # A callback may only count things, or keep them in the spider.
        never_yields = not self.kinds.counts
        has_found_everything = bool(result.queries) and all(result.queries.values())
        return Output.FULL if never_yields and has_found_everything else Output.NONE

    def _rate_items(self, result: Result) -> Output:
        """Rate a page by its best item. The first of a listing may be an advert."""
        usual_fields = self.fields.usual()
        ratings = {_rate_item(item, usual_fields) for item in result.items}
        best = next(output for output in Output if output in ratings)
        return Output.THIN if best is Output.NONE and result.has_requests else best

    def learn(self, result: Result) -> None:
        """Count a page that is no suspect, and on which the callback has found something."""
        has_kind = {"items": bool(result.items), "requests": result.has_requests}
        self.kinds.add(kind for kind, has_it in has_kind.items() if has_it)
        if result.items:
            filled_fields = [[name for name in item if item[name] is not Filling.EMPTY] for item in result.items]
            fullest = max(filled_fields, key=len)
            self.fields.add(fullest)
        else:
            self.queries.add(name for name, found in result.queries.items() if found)


def _rate_item(item: Fields, usual_fields: set[str]) -> Output:
    found = {name for name, filling in item.items() if filling is Filling.FOUND}
    empty = {name for name, filling in item.items() if filling is Filling.EMPTY}
    left_out = usual_fields - item.keys()  # an item loader leaves out a field that has no value
    # A callback may yield several kinds of items. Nothing is usual for one that has fields of its own instead.
    is_other_kind = not usual_fields or (bool(left_out) and not found <= usual_fields)
    missing = empty if is_other_kind else left_out | (empty & usual_fields)
    if not missing:
        return Output.FULL
    if not found:
        return Output.NONE
    return Output.PARTIAL if is_other_kind or len(found) > len(missing) else Output.THIN
