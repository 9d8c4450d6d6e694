"""Suggest a selector in place of a broken one, by finding its old values in the new pages.

A few pages propose selectors, and every page then votes on them. Nothing here knows about the cache.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

from lxml import etree
from parsel import css2xpath

from .candidates import Candidate, candidates

# What a query's matches were. An attribute is "@" and its name. A holder is an element that was only looked into.
TEXT_NODE, ELEMENT, HOLDER = "text", "element", "holder"
# How the suggestion is to be written.
CSS, XPATH, SOUP_SIEVE = "css", "xpath", "soup"

MAX_MATCHES, MAX_VALUE_LENGTH = 60, 200
SAMPLE_PAGES, PROPOSING_PAGES, MAX_HOSTS, MAX_TRIES, KEPT_A_HOST = 6, 2, 6, 400, 3
# A suggestion must give this share of the old values, and must find something on this share of the pages.
MIN_AGREEMENT, MIN_COVERAGE = 0.65, 0.9
# It may find too much, or miss a value that is still there, on at most this share.
MAX_INEXACT = 0.25
# A page counts as giving its old values if this share of them comes back, since a list may have gained a member.
PAGE_AGREES = 0.75
MAX_COST = 19
# Old values that are shorter than this, all together, could stand anywhere by chance.
MIN_EVIDENCE = 4


@dataclass(frozen=True)
class Lost:
    """What a query gave on the old version of a page."""

    kind: str
    values: list[list[str]]  # of each match that was read, after `squeeze`; only a holder has several
    count: int  # of the matches
    first_only: bool = False  # the spider took the first match and ignored the rest
    path: list[str] = field(default_factory=list)  # the tags down to the first match
    # The XPath expressions that found something in a holder, and whether each found several things.
    inner: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """A page on which the query now finds nothing."""

    lost: Lost
    contexts: Sequence[Any]  # the lxml elements of the new page that the query is asked of

    @cached_property
    def standing(self) -> set[str]:
        """Every text of the new page or, if the old values were attributes, every attribute."""
        everything = _compiled(".//@*" if self.lost.kind.startswith("@") else ".//text()")
        return {squeeze(text) for context in self.contexts for text in everything(context)}


@dataclass(frozen=True)
class Suggestion:
    """A selector, and on how many of the pages that were checked it gives the old values."""

    selector: str
    agreeing: int
    checked: int


@dataclass
class _Contender:
    """A selector that might be suggested, with the votes that it has had."""

    selector: str
    expression: str
    cost: float
    agreement: float = 0
    agreeing: int = 0
    covered: int = 0
    inexact: int = 0

    def vote(self, case: Case) -> None:
        """Try the selector on one page, and count how it did."""
        found = _run(self.expression, case)
        share = _share(found, case.lost)
        self.agreement += share
        self.agreeing += share >= PAGE_AGREES
        self.covered += bool(found)
        self.inexact += share < 1 and _is_inexact(found, case)

    def is_good(self, pages: int) -> bool:
        """Return whether it has done well enough, on this many pages, to be suggested."""
        needed = min(MIN_AGREEMENT * pages, max(pages - 1, MIN_AGREEMENT))  # Any one value may have changed.
        is_exact = pages == 1 or self.inexact <= MAX_INEXACT * pages
        return self.agreement >= needed and self.covered >= MIN_COVERAGE * pages and is_exact


def squeeze(text: str) -> str:
    """Return a value as it is compared: without its white space, which a redesign changes, and cut short."""
    return "".join(text.split())[:MAX_VALUE_LENGTH]


def suggest(cases: Iterable[Case], dialect: str = CSS) -> Suggestion | None:
    """Return the least brittle of the selectors that give most old values, or None if none is good enough.

    Only the first few cases are in memory at once.
    """
    remaining = (case for case in cases if case.lost.values and case.contexts)
    sample = list(islice(remaining, SAMPLE_PAGES))
    evidence = sum(map(len, {value for case in sample for values in case.lost.values for value in values}))
    if evidence < MIN_EVIDENCE and any(len(list(_hosts(case))) > 1 for case in sample):
        return None
    contenders, checked = _shortlist(sample, dialect), 0
    for case in chain(sample, remaining) if contenders else ():
        checked += 1
        for contender in contenders:
            contender.vote(case)
    good = [contender for contender in contenders if contender.is_good(checked)]
    best = min(
        good,
        key=lambda contender: (
            -contender.agreeing,
            contender.inexact * (checked > 1),
            contender.cost,
            contender.selector,
        ),
        default=None,
    )
    return Suggestion(best.selector, best.agreeing, checked) if best else None


def _shortlist(sample: list[Case], dialect: str) -> list[_Contender]:
    """Return the best few selectors for each place at which an old value stands."""
    scores: dict[str, float] = {}
    shortlist: dict[str, _Contender] = {}
    for case in islice((case for case in sample if any(_hosts(case))), PROPOSING_PAGES):
        for contenders in _proposals(case, dialect):
            passed, perfect = [], 0
            for contender in contenders:
                if contender.selector not in scores:
                    fits = _share(_run(contender.expression, case), case.lost) >= MIN_AGREEMENT
                    shares = (_share(_run(contender.expression, other), other.lost) for other in sample)
                    scores[contender.selector] = sum(shares) if fits else 0
                if scores[contender.selector]:
                    passed.append(contender)
                    perfect += scores[contender.selector] == len(sample)
                if perfect == KEPT_A_HOST:
                    break
            passed.sort(key=lambda contender: -round(scores[contender.selector], 1))
            for contender in passed[:KEPT_A_HOST]:
                shortlist.setdefault(contender.selector, contender)
    return list(shortlist.values())


def _proposals(case: Case, dialect: str) -> list[Iterator[_Contender]]:
    """Return the selectors to try for each of the likeliest places of an old value."""
    hosts = [(_unlikeness(host, ending, case.lost), host, ending, context) for host, ending, context in _hosts(case)]
    return [_contenders(*found, dialect) for found in sorted(hosts, key=lambda found: found[0])[:MAX_HOSTS]]


def _contenders(extra_cost: float, host: Any, ending: str, context: Any, dialect: str) -> Iterator[_Contender]:
    for way in candidates(host, context)[:MAX_TRIES]:
        if way.cost + extra_cost <= MAX_COST:
            yield _Contender(*_write(way, ending, dialect, context.getparent() is not None), way.cost + extra_cost)


def _write(way: Candidate, ending: str, dialect: str, is_nested: bool) -> tuple[str, str]:
    """Return a selector as the user would write it, and the XPath expression that it stands for."""
    if dialect == XPATH:
        expression = "." * is_nested + way.xpath() + ending
        return expression, expression
    endings = {"": "", "/text()": "::text", "//text()": " ::text"}
    selector = way.css() + endings.get(ending, f"::attr({ending[2:]})")
    return selector.replace(":contains(", ":-soup-contains(") if dialect == SOUP_SIEVE else selector, css2xpath(
        selector
    )


def _hosts(case: Case) -> Iterator[tuple[Any, str, Any]]:
    """Yield each element that holds an old value, the XPath step from it to the value, and its context."""
    lost, seen = case.lost, set()
    # The longest values are the least likely to stand anywhere else. If one has gone, the next will do.
    for values in sorted(lost.values, key=lambda values: -sum(map(len, values)))[:3]:
        for context in case.contexts[: 2 * MAX_MATCHES]:
            for host, ending in islice(_places(context, values, lost), 4 * MAX_HOSTS):
                if host is not context and host.tag != "body" and (host, ending) not in seen:
                    seen.add((host, ending))
                    yield host, ending, context
        if seen:
            return


def _places(context: Any, values: list[str], lost: Lost) -> Iterator[tuple[Any, str]]:
    if lost.kind == ELEMENT:
        yield from ((element, "") for element in context.iter("*") if _text_of(element) == values[0])
    elif lost.kind == HOLDER:
        for value in sorted(values, key=len, reverse=True)[:2]:
            for element, _ in _standing(context, value, whole_elements=True):
                line = [element, *element.iterancestors()]
                held = [_held(values, _contents(above)) for above in line[:8]]
                lowest = held.index(max(held))
                yield from ((above, "") for above in line[lowest : lowest + 4] if context in above.iterancestors())
    else:
        for element, ending in _standing(context, values[0]):
            yield element, ending
            if ending == "/text()" and lost.count > 1:
                line = [element, *islice(element.iterancestors(), 3)]
                yield from ((above, "//text()") for above in line if context in above.iterancestors())


def _standing(context: Any, value: str, whole_elements: bool = False) -> Iterator[tuple[Any, str]]:
    """Yield the elements that have this value as a text or an attribute."""
    for element in context.iter("*"):
        texts = (element.text, *(child.tail for child in element))
        if any(text and squeeze(text) == value for text in texts) or (whole_elements and _text_of(element) == value):
            yield element, "/text()"
        for name, text in element.items():
            if squeeze(text) == value and re.fullmatch(r"(?!class$)[a-z][\w-]*", name, re.ASCII):
                yield element, f"/@{name}"


def _unlikeness(host: Any, ending: str, lost: Lost) -> float:
    """Return a cost that favours, among places with the same value, the one most like the old."""
    path = [element.tag for element in (host, *host.iterancestors())][::-1]
    cost = 6 * (1 - SequenceMatcher(None, lost.path, path).ratio()) + 1.5 * (lost.path[-1:] != path[-1:])
    if lost.kind not in (ELEMENT, HOLDER):
        cost += 6 * ((ending[1:] if "@" in ending else TEXT_NODE) != lost.kind) + (ending == "//text()")
    for expression, found_several in lost.inner.items():
        found = _compiled(expression)(host)
        cost += (8 if not found else 4 * (isinstance(found, list) and (len(found) > 1) != found_several)) / len(
            lost.inner
        )
    return cost


def _run(expression: str, case: Case) -> list[Any]:
    select, limit = _compiled(expression), 1 if case.lost.first_only else None
    found = [match for context in case.contexts for match in select(context)[:limit]]
    return [match for match in found if not isinstance(match, str) or match.strip()]


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Any:
    return etree.XPath(expression, smart_strings=False)


def _share(found: list[Any], lost: Lost) -> float:
    """Return how much of what was lost these matches give back, from 0 to 1. Extra matches count against them."""
    fit = min(len(found), lost.count) / max(len(found), lost.count)
    if fit < 0.5:
        return 0
    if lost.kind == HOLDER:
        contents = list(map(_contents, found[: 2 * MAX_MATCHES]))
        return fit * sum(max(_held(values, held) for held in contents) for values in lost.values) / len(lost.values)
    new = Counter(_text_of(match) if lost.kind == ELEMENT else squeeze(match) for match in found)
    return fit * (new & Counter(values[0] for values in lost.values)).total() / len(lost.values)


def _is_inexact(found: list[Any], case: Case) -> bool:
    """Return whether the selector, and not a change of values, is the likely reason for a disagreement."""
    lost = case.lost
    if lost.kind in (ELEMENT, HOLDER) or len(found) > lost.count:
        return len(found) != lost.count
    return bool(({values[0] for values in lost.values} - set(map(squeeze, found))) & case.standing)


def _text_of(element: Any) -> str:
    return squeeze(_compiled("string()")(element))


def _contents(element: Any) -> str:
    return "".join("\0".join([_compiled("string()")(element), *_compiled(".//@*")(element)]).split())


def _held(values: list[str], contents: str) -> float:
    return sum(value in contents for value in values) / len(values)
