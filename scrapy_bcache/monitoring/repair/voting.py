"""Choose the selector to suggest. A few pages propose candidates, and then every page that broke votes on those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice

from parsel import css2xpath

from ...tracking.document import Document
from ...tracking.trace import Chain
from ...tracking.views import SOUP, parser_of
from ..json_data import MIN_AGREEMENT, PAGE_AGREES, agreement_needed
from .candidates import Candidate, candidates
from .hosts import ALL_TEXT, ITSELF, OWN_TEXT, Host, hosts_in, unlikeness
from .lost import Lost, string_function_of
from .pages import BrokenPage

SAMPLE_PAGES = 6  # only these are in memory at once
PROPOSING_PAGES = 2
MAX_HOSTS = 6  # on each of those
MAX_TRIES = 400  # for each host
KEPT_FOR_A_HOST = 3
MAX_COST = 19
MIN_COVERAGE = 0.9  # a suggestion must find something on this share of the pages
MAX_INEXACT = 0.25  # it may find too much, or miss a value that is still there, on at most this share
MIN_EVIDENCE = 4  # old values with fewer characters than this, all together, could stand anywhere by chance

_ENDINGS_IN_CSS = {ITSELF: "", OWN_TEXT: "::text", ALL_TEXT: " ::text"}


class Dialect(Enum):
    """How a suggestion is to be written, so that it can take the broken query's place."""

    CSS = auto()
    XPATH = auto()
    SOUP_SIEVE = auto()  # the CSS of Beautiful Soup's `select`

    @classmethod
    def of(cls, query: str) -> "Dialect":
        if parser_of(query) == SOUP:
            return cls.SOUP_SIEVE
        return cls.CSS if query.startswith("css ") else cls.XPATH


@dataclass(frozen=True)
class Suggestion:
    """A selector, and on how many of the pages that were checked it gives the old values."""

    selector: str
    agreeing: int
    checked: int


@dataclass
class _Contender:
    """A selector that might be suggested, with the votes that it has had."""

    selector: str  # as the user would write it
    expression: str  # in XPath
    cost: float
    agreement: float = 0  # the sum of the pages' shares of old values
    agreeing: int = 0
    covered: int = 0
    inexact: int = 0

    def try_on(self, page: BrokenPage) -> None:
        matches = page.select(self.expression)
        share = page.share_in(matches)
        self.agreement += share
        if share >= PAGE_AGREES:
            self.agreeing += 1
        if matches:
            self.covered += 1
        if share < 1 and page.blames_selector(matches):
            self.inexact += 1

    def is_good(self, pages: int) -> bool:
        """Return whether it has done well enough, on this many pages, to be suggested."""
        if self.agreement < agreement_needed(pages) or self.covered < MIN_COVERAGE * pages:
            return False
        return self._inexact_on(pages) <= MAX_INEXACT * pages

    def rank(self, pages: int) -> tuple[int, int, float, str]:
        """Return a key by which the best contender sorts first."""
        return -self.agreeing, self._inexact_on(pages), self.cost, self.selector

    def _inexact_on(self, pages: int) -> int:
        # With a single page, one match too many may just be a new product.
        return self.inexact if pages > 1 else 0


def suggestion_for(queries: Chain, pages: Iterable[tuple[Lost, Document]]) -> Suggestion | None:
    """Return a selector for the last of some queries that gives the old values on these new pages, if any does."""
    query = queries[-1]
    dialect = Dialect.of(query)
    broken_pages = (BrokenPage.of(lost, document, queries) for lost, document in pages)
    found = _vote((page for page in broken_pages if page.lost.values and page.contexts), dialect)
    if found and dialect is Dialect.XPATH and (function := string_function_of(query)):
        return replace(found, selector=f"{function}({found.selector})")
    return found


def _vote(pages: Iterator[BrokenPage], dialect: Dialect) -> Suggestion | None:
    sample = list(islice(pages, SAMPLE_PAGES))
    contenders = [] if _is_ambiguous(sample) else _shortlist(sample, dialect)
    if not contenders:
        return None

    checked = 0
    for page in chain(sample, pages):
        checked += 1
        for contender in contenders:
            contender.try_on(page)
    good = [contender for contender in contenders if contender.is_good(checked)]
    if not good:
        return None
    best = min(good, key=lambda contender: contender.rank(checked))
    return Suggestion(best.selector, best.agreeing, checked)


def _is_ambiguous(sample: Sequence[BrokenPage]) -> bool:
    """Return whether the old values are too short to tell their places apart, as a "1" that stands in several is."""
    distinct = {value for page in sample for values in page.lost.values for value in values}
    if sum(map(len, distinct)) >= MIN_EVIDENCE:
        return False
    return any(len(list(hosts_in(page))) > 1 for page in sample)


def _shortlist(sample: Sequence[BrokenPage], dialect: Dialect) -> list[_Contender]:
    """Return the best few selectors for each of the likeliest places of an old value."""
    scores: dict[str, float] = {}
    shortlist: dict[str, _Contender] = {}
    # A page whose price has changed too has nothing to propose.
    with_old_values = (page for page in sample if any(hosts_in(page)))
    for page in islice(with_old_values, PROPOSING_PAGES):
        likeliest = sorted(hosts_in(page), key=lambda host: unlikeness(host, page.lost))[:MAX_HOSTS]
        for host in likeliest:
            contenders = _contenders(host, unlikeness(host, page.lost), dialect)
            for contender in _best_few(contenders, page, sample, scores):
                shortlist.setdefault(contender.selector, contender)
    return list(shortlist.values())


def _best_few(
    contenders: Iterable[_Contender], proposer: BrokenPage, sample: Sequence[BrokenPage], scores: dict[str, float]
) -> list[_Contender]:
    """Return the contenders that do best on the sample. `scores` remembers how each did, as hosts share many."""
    passed = []
    perfect = 0
    for contender in contenders:
        if contender.selector not in scores:
            scores[contender.selector] = _score(contender.expression, proposer, sample)
        score = scores[contender.selector]
        if score:
            passed.append(contender)
        if score == len(sample):
            perfect += 1
            if perfect == KEPT_FOR_A_HOST:  # They come cheapest first, so none of the rest can beat these.
                break
    # Scores that are nearly equal count as equal, and then the cheaper stays first.
    passed.sort(key=lambda contender: -round(scores[contender.selector], 1))
    return passed[:KEPT_FOR_A_HOST]


def _score(expression: str, proposer: BrokenPage, sample: Sequence[BrokenPage]) -> float:
    """Return how many pages' worth of old values a selector gives, or 0 if it fails on the page that proposed it."""
    if proposer.share_given_by(expression) < MIN_AGREEMENT:
        return 0
    return sum(page.share_given_by(expression) for page in sample)


def _contenders(host: Host, extra_cost: float, dialect: Dialect) -> Iterator[_Contender]:
    for candidate in candidates(host.element, host.context)[:MAX_TRIES]:
        cost = candidate.cost + extra_cost
        if cost <= MAX_COST:
            yield _written(candidate, host, dialect, cost)


def _written(candidate: Candidate, host: Host, dialect: Dialect, cost: float) -> _Contender:
    if dialect is Dialect.XPATH:
        is_asked_of_root = host.context.getparent() is None
        expression = ("" if is_asked_of_root else ".") + candidate.xpath() + host.ending
        return _Contender(expression, expression, cost)

    css = candidate.css() + _ENDINGS_IN_CSS.get(host.ending, f"::attr({host.ending.removeprefix('/@')})")
    if dialect is Dialect.SOUP_SIEVE:
        return _Contender(css.replace(":contains(", ":-soup-contains("), css2xpath(css), cost)
    return _Contender(css, css2xpath(css), cost)
