"""Judge whether something is broken: it nearly always worked, and now often doesn't.

What is judged is a *check* of one callback. It is named by a chain: that of a selector's queries, or one of the kinds
below. `judge` is a pure function of a check's `Record` and of what one crawl has observed. `alarms` describes the
checks that are broken.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from heapq import nsmallest
from math import sqrt
from operator import add
from typing import Any, NamedTuple

from humanfriendly.text import concatenate, pluralize

from ..store.cache import Cache
from ..tracking.document import Document, describe
from ..tracking.trace import Chain
from . import json_data, repair
from .status import without_url_tokens
from .storage import checks
from .storage.crawls import spider_id

# A selector matches; a field is filled, and has its usual type; a page gives items, gives requests, and raises
# nothing; a whole crawl gives its usual number of items.
SELECTOR, FIELD, TYPE, ITEMS, REQUESTS, RAISES, TOTAL = [
    "selector",
    "field",
    "type",
    "items",
    "requests",
    "raises",
    "total",
]
OUTPUT_KINDS = (FIELD, TYPE, ITEMS, REQUESTS, RAISES, TOTAL)
# A check is sound, broken, or dormant: it was broken when the spider stopped asking the query or yielding the field.
SOUND, BROKEN, DORMANT = "sound", "broken", "dormant"
# Where an output's failure has been traced to: a path that the JSON has lost, or the page before an unchanged one.
IN_JSON, IN_PARENT = "json", "parent"

NEARLY_ALWAYS, OFTEN, FAR_FEWER = 0.9, 0.25, 0.5
MIN_LACKING = MIN_FOUND = EXAMPLES = 3
# What a check usually does is judged by this many times the pages of its last good crawl.
MEMORY, MIN_MEMORY = 5, 50


class Score(NamedTuple):
    """How a check did on some pages. One that is made of each row or item may miss a share of a page."""

    pages: float = 0
    missed: float = 0
    lacking: float = 0  # the pages on which it often failed
    found: float = 0  # matches, or items that passed
    empty: float = 0  # items that didn't

    @classmethod
    def of_page(cls, share_passed: float, found: int = 0, empty: int = 0) -> "Score":
        return cls(1, 1 - share_passed, share_passed <= 1 - OFTEN, found, empty)

    def plus(self, other: "Score") -> "Score":
        return Score._make(map(add, self, other))

    @property
    def miss_rate(self) -> float:
        return self.missed / (self.pages or 1)

    @property
    def is_reliable(self) -> bool:
        """Whether it nearly always passed. One success is no standard, but one page with many matches is."""
        return (self.pages > 1 or self.found >= MIN_FOUND) and 1 - self.miss_rate >= NEARLY_ALWAYS - 1e-9


NOTHING = Score()


@dataclass
class Observation:
    """What one crawl saw of a check."""

    record: "Record"  # as it was when the crawl began
    notes: dict[str, Any] = field(default_factory=dict)  # new values for the record's fields from `file` on
    now: Score = NOTHING
    on_new_pages: Score = NOTHING
    on_same_pages: Score = NOTHING  # those that haven't changed
    before: Score = NOTHING  # on the copies that this crawl replaced
    before_until: float = 0  # when the latest of those was fetched
    sources: Counter[str] = field(default_factory=Counter)  # on how many pages a field's values were at each path


@dataclass(frozen=True)
class Record:
    """What a policy remembers of one check."""

    spider: str
    callback: str
    chain: Chain
    state: str = SOUND
    usual: Score = NOTHING
    last_good: Score = NOTHING
    until: float = 0  # when that was
    now: Score = NOTHING  # while it is broken or in decline
    doubtful: Score = NOTHING  # new pages may come a few at a time, so those that fail are added up over crawls
    totals: list[int] = field(default_factory=list)  # the numbers of items in the last good crawls
    file: str = ""
    line: int = 0
    sources: list[str] = field(default_factory=list)  # the JMESPaths that a field seems to be taken from
    is_named: bool = False  # the field's name stands in the callback's code
    usual_type: str = ""
    instead: str = ""  # the other type that a field had, or the error that was raised
    origin: str = ""

    @classmethod
    def decode(cls, data: dict[str, Any]) -> "Record":
        """Make a record of what `vars` gave. Earlier formats have scores as objects."""
        scores = {name: data[name] for name in ("usual", "last_good", "now", "doubtful")}
        scores = {name: Score(**one) if isinstance(one, dict) else Score(*one) for name, one in scores.items()}
        return cls(**{**data, **scores, "chain": tuple(data["chain"])})

    @property
    def id(self) -> bytes:
        """What the record and its failing pages are filed under."""
        return hashlib.blake2b(ascii((self.spider, (self.callback, self.chain))).encode(), digest_size=8).digest()

    @property
    def kind(self) -> str:
        word = self.chain[-1].partition(" ")[0]
        return word if word in OUTPUT_KINDS else SELECTOR

    @property
    def field_name(self) -> str | None:
        return self.chain[-1 - (self.kind == TYPE)].partition(" ")[2] if self.kind in (FIELD, TYPE) else None


def judge(record: Record, seen: Observation, when: float, has_mended_pages: bool = False) -> Record:
    """Return a check's record after a crawl. `has_mended_pages` says that it has passed on a page where it didn't."""
    record, now, same = replace(record, **seen.notes), seen.now, seen.on_same_pages
    if not record.usual.pages and seen.before.pages:
        record = replace(record, usual=seen.before, last_good=seen.before, until=seen.before_until)
    if record.state != SOUND:
        is_large = 2 * now.pages >= record.now.pages
        if _has_recovered(record, now) and (is_large or has_mended_pages):
            return _after_a_good_crawl(record, seen, when)
        return replace(record, state=BROKEN, now=now if is_large else record.now)
    # If the very pages that set the standard fail now, it is the spider that has changed, as after a trial run.
    if record.usual.is_reliable and not record.now.pages and same.missed >= OFTEN * record.last_good.pages:
        return accepted(replace(record, now=now, until=when))
    doubtful = record.doubtful.plus(seen.on_new_pages)
    if _has_broken(record, now) and now.lacking > same.lacking:
        return replace(record, state=BROKEN, now=now, doubtful=NOTHING)
    if _has_broken(record, doubtful):
        return replace(record, state=BROKEN, now=now.plus(record.doubtful), doubtful=NOTHING)
    record = replace(record, doubtful=doubtful if is_in_doubt(record, doubtful) else NOTHING)
    # A decline must not become the usual, or a redesign that is rolled out slowly would never be noticed.
    is_declining = record.usual.is_reliable and now.miss_rate > 1 - NEARLY_ALWAYS + 1e-9
    return replace(record, now=now) if is_declining else _after_a_good_crawl(record, seen, when)


def judge_total(record: Record, items: int, has_changes: bool, when: float) -> Record:
    """Return the record of a spider's number of items, after a crawl that has checked every page."""
    least = min(record.totals, default=0)
    is_far_fewer = items <= min(FAR_FEWER * least, least - MIN_LACKING)
    if is_far_fewer and (has_changes or record.state == BROKEN):
        return replace(record, state=BROKEN, now=Score(found=items))
    totals = [items] if is_far_fewer else [*record.totals, items][-MEMORY:]
    return replace(record, state=SOUND, totals=totals, last_good=Score(found=items), until=when)


def accepted(record: Record) -> Record:
    """Return a record with what its check does now taken as the usual."""
    now, totals = record.now, [round(record.now.found)] * (record.kind == TOTAL)
    if record.kind == TYPE and now.miss_rate > 0.5:
        record = replace(record, usual_type=record.instead)
        now = Score(now.pages, now.pages - now.missed, now.pages - now.lacking, now.empty, now.found)
    return replace(record, state=SOUND, usual=now, last_good=now, now=NOTHING, totals=totals, origin="")


def is_in_doubt(record: Record, now: Score) -> bool:
    """Return whether a check would count as broken if more pages were like these."""
    return record.usual.is_reliable and now.miss_rate >= OFTEN


def _has_broken(record: Record, now: Score) -> bool:
    is_few_items = record.kind in (FIELD, TYPE) and now.empty < min(MIN_LACKING, record.last_good.found)
    if not is_in_doubt(record, now) or now.lacking < min(MIN_LACKING, record.last_good.pages) or is_few_items:
        return False
    chance = (record.usual.missed + 0.5) / (record.usual.pages + 1)
    by_chance = now.pages * chance + 4 * sqrt(now.pages * chance * (1 - chance))
    return now.missed > by_chance or now.lacking == now.pages


def _has_recovered(record: Record, now: Score) -> bool:
    expected, is_few = now.pages * record.usual.miss_rate, now.lacking < min(MIN_LACKING, record.now.lacking)
    return (is_few or now.missed <= expected + 2 * sqrt(expected) + 1e-9) and now.miss_rate < OFTEN


def _after_a_good_crawl(record: Record, seen: Observation, when: float) -> Record:
    last_good = seen.now if 2 * seen.now.pages >= record.last_good.pages else record.last_good
    usual = record.usual.plus(seen.now)
    fade = min(1, max(MEMORY * last_good.pages, MIN_MEMORY) / usual.pages)
    usual = Score._make(count * fade for count in usual)
    record = replace(
        record, state=SOUND, now=NOTHING, origin="", sources=json_data.likeliest(seen.sources) or record.sources
    )
    return replace(record, usual=usual, last_good=last_good, until=when)


def first_causes(records: Iterable[Record]) -> list[Record]:
    """Return the broken checks, but for those that only follow from another."""
    broken = [record for record in records if record.state == BROKEN]
    causes = [one for one in broken if not any(_explains(other, one) for other in broken if other.spider == one.spider)]
    return sorted(causes, key=lambda record: (record.file, record.line, record.chain))


def _explains(cause: Record, effect: Record) -> bool:
    if effect.kind == TOTAL:
        return cause.kind in (ITEMS, REQUESTS, RAISES)
    if cause.callback != effect.callback:
        return effect.origin == IN_PARENT and cause.kind == SELECTOR
    if cause.kind == SELECTOR and effect.kind != SELECTOR:
        return effect.origin != IN_JSON and cause.now.lacking >= NEARLY_ALWAYS * effect.now.lacking
    is_inside = cause.chain == effect.chain[: len(cause.chain)] != effect.chain
    return is_inside or ((cause.kind, effect.kind) == (ITEMS, REQUESTS) and cause.now.lacking >= effect.now.lacking)


def counted(kinds: list[str]) -> str:
    """Count some broken checks in words, such as "2 selectors and 1 field"."""
    nouns = Counter(
        {SELECTOR: SELECTOR, FIELD: FIELD, TYPE: FIELD, TOTAL: "item count"}.get(k, "callback") for k in kinds
    )
    return str(concatenate([pluralize(count, noun) for noun, count in nouns.items()]))


@dataclass(frozen=True)
class Alarm:
    """Something that is broken, as `Policy.health` and the command give it. docs/health.md explains the fields."""

    kind: str
    query: str | None
    field: str | None
    file: str
    line: int
    spider: str
    callback: str
    pages: int
    broken: int
    pages_before: int
    matched_before: int
    until: float
    problem: str
    examples: list[str]
    advice: str = ""
    old_path: str | None = None
    suggestion: str | None = None
    suggestion_checked: int = 0
    suggestion_agrees: int = 0

    @classmethod
    def of(cls, record: Record) -> "Alarm":
        """Describe a broken check, without examples or advice."""
        kind, before, now = record.kind, record.last_good, record.now
        query = describe(record.chain[-1]) if kind == SELECTOR else None
        place = record.file, record.line, record.spider, record.callback
        pages = round(now.pages), round(now.lacking), round(before.pages), round(before.pages - before.lacking)
        return cls(kind, query, record.field_name, *place, *pages, record.until, _problem(record), [])

    @property
    def subject(self) -> str:
        """What is broken, such as `css("h1")` or `parse, field price`."""
        return self.query or (
            f"{self.callback}, field {self.field}" if self.field else self.callback or "the whole crawl"
        )


def _problem(record: Record) -> str:
    before, now, until = record.last_good, record.now, date.fromtimestamp(record.until)
    if record.kind == TOTAL:
        return f"gave {pluralize(round(before.found), 'item')} until {until}; now {now.found:.0f}"
    if record.kind in (FIELD, TYPE):
        unit, counts = "item", [(one.found, one.found + one.empty) for one in (before, now)]
    else:
        unit, counts = "page", [(one.pages - one.lacking, one.pages) for one in (before, now)]
    (passed_before, of_before), (passed, of) = ((round(part), round(whole)) for part, whole in counts)
    verbs = {SELECTOR: "matched", FIELD: "filled", TYPE: record.usual_type, RAISES: "ran without an error"}
    did = f"{verbs.get(record.kind, 'gave ' + record.kind)} on {passed_before} of {pluralize(of_before, unit)}"
    instead = {TYPE: f", and otherwise {record.instead}", RAISES: f", and otherwise raises {record.instead}"}
    return f"{did} until {until}; now on {passed}{f' of {of}' * (of != of_before)}{instead.get(record.kind, '')}"


def alarms(cache: Cache, spider: str | None = None) -> list[Alarm]:
    """Return what is broken in a policy. Looking for selectors to suggest parses every page that one broke on."""
    return [_with_advice(cache, record) for record in first_causes(_records(cache, spider))]


def accept(cache: Cache, spider: str | None = None) -> list[Alarm]:
    """Take what the broken checks do now as usual for them, and return their alarms."""
    broken = [record for record in _records(cache, spider) if record.state == BROKEN]
    with cache.store.writing() as write:
        for record in broken:
            checks.put_records(write, spider_id(record.spider), {record.id: vars(accepted(record))})
        checks.forget_failing_pages(write, [record.id for record in broken])
    return list(map(Alarm.of, first_causes(broken)))


def _records(cache: Cache, spider: str | None) -> Iterator[Record]:
    return map(Record.decode, checks.records(cache.store, spider_id(spider) if spider else b"").values())


def _with_advice(cache: Cache, record: Record) -> Alarm:
    examples = nsmallest(
        EXAMPLES, (without_url_tokens(url) for _, url, _ in checks.failing_pages_of(cache.store, record.id))
    )
    alarm = replace(Alarm.of(record), examples=examples)
    if record.kind == SELECTOR:
        if (found := repair.suggestion_for(record.chain, _broken_pages(cache, record))) is None:
            return replace(alarm, advice="No selector was found that gives the old values.")
        selector, agrees, checked = found.selector, found.agreeing, found.checked
        known = " whose old value is known" * (checked != alarm.broken)
        advice = f"Try: {selector}  (gives the old value on {agrees} of the {checked}{known})"
        return replace(alarm, advice=advice, suggestion=selector, suggestion_checked=checked, suggestion_agrees=agrees)
    evidence = [evidence for _, _, evidence in checks.failing_pages_of(cache.store, record.id) if evidence]
    if (moved := json_data.suggest(one for one in evidence if not isinstance(one, str))) is None:
        return replace(alarm, advice=evidence[0] if evidence else "")
    was, path, checked, agrees = moved
    alarm = replace(alarm, old_path=was, suggestion=path, suggestion_checked=checked, suggestion_agrees=agrees)
    now = f"are now at {path}" if path else "no other path was found that gives them"
    return replace(alarm, advice=f"The old values were at {was}, and {now}")


def _broken_pages(cache: Cache, record: Record) -> Iterator[tuple[repair.Lost, Document]]:
    for key, url, lost in checks.failing_pages_of(cache.store, record.id):
        entry = cache.look_up(key) if lost else None
        if entry and not entry.is_trimmed and (page := entry.page(url)):
            yield repair.Lost(**lost), page.document
