"""A check is something that one callback usually does. This is what a policy remembers of it."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from statistics import median_high
from typing import Any, NamedTuple

from humanfriendly.text import concatenate, pluralize

from ...model.items import MAX_NAME_PARTS
from ...store.store import Store
from ...store.writing import WriteTransaction
from ...tracking.trace import Chain
from ..storage import checks as stored_checks
from ..storage.crawls import spider_id
from ..words import Word

NEARLY_ALWAYS = 0.9
# The one share from which on failures are no longer stray: of a page's rows, of a check's pages, of a crawl's requests,
# and of its usual items.
OFTEN = 0.25
FEW = 3  # fewer pages, items or matches than this are too few to go by
ROUNDING = 1e-9


class Kind(Word):
    """What a check expects."""

    SELECTOR = "selector"  # a query finds something
    FIELD = "field"  # a field is filled
    TYPE = "type"  # a field has its usual type
    ITEMS = "items"  # a page gives items
    REQUESTS = "requests"  # a page gives requests
    RAISES = "raises"  # the callback raises nothing
    TOTAL = "total"  # a whole crawl gives its usual number of items


FIELD_KINDS = (Kind.FIELD, Kind.TYPE)
CALLBACK_KINDS = (Kind.ITEMS, Kind.REQUESTS, Kind.RAISES)
_KIND_BY_WORD = {kind.value: kind for kind in Kind}


class State(Word):
    SOUND = "sound"
    BROKEN = "broken"
    DORMANT = "dormant"  # it was broken when the spider stopped asking the query or yielding the field


class Origin(Word):
    """Where the failure of a check on the output has been traced to."""

    UNKNOWN = ""
    JSON = "json"  # the page's JSON has lost a path
    PARENT = "parent"  # the page is unchanged, but the one that led to it is not


class Score(NamedTuple):
    """How a check did on some pages. Old scores fade, so these aren't whole numbers."""

    pages: float = 0
    missed: float = 0  # in shares of pages: a selector that fails in one of a page's five rows has missed 0.2
    lacking: float = 0  # in whole pages: those of which it missed `OFTEN` or more
    found: float = 0  # in matches, or in items that passed
    empty: float = 0  # in items that didn't

    @classmethod
    def of_page(cls, share_passed: float, found: int = 0, empty: int = 0) -> "Score":
        is_lacking = share_passed <= 1 - OFTEN
        return cls(1, 1 - share_passed, 1 if is_lacking else 0, found, empty)

    @classmethod
    def of_items(cls, passed: int, failed: int) -> "Score":
        """Return the score of one page, for a check that is made of each of its items."""
        return cls.of_page(passed / (passed + failed), passed, failed)

    def plus(self, other: "Score") -> "Score":
        return Score(
            self.pages + other.pages,
            self.missed + other.missed,
            self.lacking + other.lacking,
            self.found + other.found,
            self.empty + other.empty,
        )

    def times(self, factor: float) -> "Score":
        return Score._make(count * factor for count in self)

    def inverted(self) -> "Score":
        """Return the score of the opposite check."""
        return Score(self.pages, self.pages - self.missed, self.pages - self.lacking, self.empty, self.found)

    @property
    def miss_rate(self) -> float:
        return self.missed / (self.pages or 1)

    @property
    def is_nearly_perfect(self) -> bool:
        return 1 - self.miss_rate >= NEARLY_ALWAYS - ROUNDING

    @property
    def is_reliable(self) -> bool:
        """Whether it nearly always passed. One success is no standard, but one page with many matches is."""
        has_enough_evidence = self.pages > 1 or self.found >= FEW
        return has_enough_evidence and self.is_nearly_perfect


NO_SCORE = Score()


@dataclass(frozen=True)
class Check:
    """One check of one callback.

    Its `chain` names it. For a selector that is its queries, such as `("css li", "css b::text")`. The other kinds are
    named in the same form, so that a check's chain starts with that of any check which it depends on.
    """

    spider: str
    callback: str  # empty for the total
    chain: Chain
    state: State = State.SOUND

    usual: Score = NO_SCORE
    last_good: Score = NO_SCORE
    until: float = 0  # when that was
    now: Score = NO_SCORE  # while it is broken or in decline
    doubtful: Score = NO_SCORE  # new pages may come a few at a time, so those that fail are added up over crawls
    totals: list[int] = field(default_factory=list)  # for the total: the numbers of items in the last good crawls

    file: str = ""
    line: int = 0
    holder: str = ""  # for a field inside another; see `Output.places`
    sources: list[str] = field(default_factory=list)  # the JMESPaths that a field seems to be taken from
    is_named: bool = False  # the field's name stands in the callback's code
    usual_type: str = ""
    instead: str = ""  # the other type that a field had, the error that was raised, or the `unfollowed_link`
    origin: Origin = Origin.UNKNOWN

    @classmethod
    def of_total(cls, spider: str, arguments: str) -> "Check":
        """Return a new check of a spider's number of items. `-a category=toys` has a usual number of its own."""
        return cls(spider, "", (f"{Kind.TOTAL} {arguments}",))

    @cached_property
    def id(self) -> bytes:
        """What it and its failing pages are filed under."""
        name = ascii((self.spider, (self.callback, self.chain)))
        return hashlib.blake2b(name.encode(), digest_size=8).digest()

    @cached_property
    def kind(self) -> Kind:
        first_word, _, _ = self.chain[-1].partition(" ")
        return _KIND_BY_WORD.get(first_word, Kind.SELECTOR)

    @cached_property
    def field_name(self) -> str | None:
        """The dotted name of the field that it is about, if it is about one."""
        if self.kind not in FIELD_KINDS:
            return None
        step = self.chain[-2] if self.kind is Kind.TYPE else self.chain[-1]
        return step.removeprefix(f"{Kind.FIELD} ")

    @property
    def usual_items(self) -> int | None:
        """For the total, the number of items in a middling one of the last good crawls."""
        return median_high(self.totals) if self.totals else None

    @property
    def unfollowed_link(self) -> str:
        """The link that a selector has stopped finding although its page still has it, if that is why it is broken."""
        return self.instead if self.kind is Kind.SELECTOR else ""

    @property
    def is_broken(self) -> bool:
        return self.state is State.BROKEN

    def to_json(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Check":
        values = {**data, "chain": tuple(data["chain"]), "state": State(data["state"])}
        values["origin"] = Origin(data.get("origin", ""))
        for name in ("usual", "last_good", "now", "doubtful"):
            is_older_format = isinstance(data[name], dict)
            values[name] = Score(**data[name]) if is_older_format else Score(*data[name])
        return cls(**values)


Checks = dict[bytes, Check]  # by id


def chain_of_callback(kind: Kind) -> Chain:
    """Return the chain of a check on what a callback does as a whole."""
    return (kind.value,)


def chain_of_field(name: str) -> Chain:
    """Return the chain of a field. `offer.price` comes below the type of `offer`, which may explain its loss."""
    own_step = f"{Kind.FIELD} {name}"
    outer, _, _ = name.rpartition(".")
    if outer and name.count(".") < MAX_NAME_PARTS:
        return (*chain_of_type(chain_of_field(outer)), own_step)
    return (own_step,)


def chain_of_type(field_chain: Chain) -> Chain:
    """Return the chain of the check on a field's type."""
    return (*field_chain, Kind.TYPE.value)


def load(source: Store | WriteTransaction, spider: str | None = None) -> Checks:
    """Return the checks of one spider, or of all."""
    states = stored_checks.states(source, spider_id(spider) if spider else None)
    return {check.id: check for check in map(Check.from_json, states)}


def save(write: WriteTransaction, spider: str, checks: Iterable[Check]) -> None:
    """Add or replace some of a spider's checks."""
    stored_checks.put(write, spider_id(spider), {check.id: check.to_json() for check in checks})


def first_causes(checks: Iterable[Check]) -> list[Check]:
    """Return the broken ones among a spider's checks, but for those that only follow from another."""
    broken = [check for check in checks if check.is_broken]
    causes = [check for check in broken if not any(_explains(other, check) for other in broken)]
    return sorted(causes, key=lambda check: (check.file, check.line, check.chain))


def _explains(cause: Check, effect: Check) -> bool:
    """Return whether mending one check is likely to mend another."""
    if effect.kind is Kind.TOTAL:
        return cause.kind in CALLBACK_KINDS
    if cause.callback != effect.callback:
        # A listing's selector may have fed this callback's field through `cb_kwargs`.
        return cause.kind is Kind.SELECTOR and effect.origin is Origin.PARENT
    if cause.kind is Kind.SELECTOR and effect.kind is not Kind.SELECTOR:
        fails_as_often = cause.now.lacking >= NEARLY_ALWAYS * effect.now.lacking
        return fails_as_often and effect.origin is not Origin.JSON
    if cause.kind is Kind.ITEMS and effect.kind is Kind.REQUESTS:
        # An API's empty answer has neither products nor a next page.
        return cause.now.lacking >= effect.now.lacking
    # A query that is asked of another's matches fails with that one, and so does a field inside another.
    return len(effect.chain) > len(cause.chain) and effect.chain[: len(cause.chain)] == cause.chain


def counted(checks: Iterable[Check]) -> str:
    """Count some checks in words, such as "2 selectors and 1 field"."""
    kinds = [check.kind for check in checks]
    nouns = Counter(_noun(kind) for kind in kinds if kind is not Kind.TOTAL)
    phrases = [pluralize(count, noun) for noun, count in nouns.items()]
    if Kind.TOTAL in kinds:
        phrases.append("the number of items")
    return str(concatenate(phrases))


def _noun(kind: Kind) -> str:
    if kind in FIELD_KINDS:
        return "field"
    if kind in CALLBACK_KINDS:
        return "callback"
    return "selector"
