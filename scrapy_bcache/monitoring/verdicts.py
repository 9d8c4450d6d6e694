"""When a query counts as broken: it nearly always found something, and now often finds nothing.

These are pure functions of counts.
"""

from dataclasses import asdict, dataclass, field, replace
from math import sqrt
from typing import Any

from .readings import Chain

# A query is sound, broken, or dormant: it was broken when the spider stopped asking it.
SOUND, BROKEN, DORMANT = "sound", "broken", "dormant"

NEARLY_ALWAYS, OFTEN = 0.9, 0.25
MIN_LACKING = 3
# What a query usually does is judged by this many times the pages of its last good crawl.
MEMORY, MIN_MEMORY = 5, 50


@dataclass(frozen=True)
class Score:
    """How a query did on some pages. One that is asked of each row of a table may miss a share of a page."""

    pages: float = 0
    missed: float = 0
    lacking: float = 0  # the pages on which it often found nothing

    @classmethod
    def of_page(cls, share_found: float) -> "Score":
        """Return the score of one page, given the share of its askings in which the query found something."""
        return cls(1, 1 - share_found, is_lacking(share_found))

    def __add__(self, other: "Score") -> "Score":
        return Score(self.pages + other.pages, self.missed + other.missed, self.lacking + other.lacking)

    @property
    def miss_rate(self) -> float:
        return self.missed / (self.pages or 1)

    @property
    def is_reliable(self) -> bool:
        return self.pages > 0 and 1 - self.miss_rate >= NEARLY_ALWAYS - 1e-9


@dataclass
class Observation:
    """What one crawl saw of a query."""

    callback: str
    chain: Chain
    file: str = ""
    line: int = 0
    now: Score = Score()
    on_new_pages: Score = Score()
    before: Score = Score()  # on the copies that this crawl replaced
    before_until: float = 0  # when the latest of those was fetched


@dataclass(frozen=True)
class QueryRecord:
    """What a policy remembers of one query of one callback."""

    spider: str
    callback: str
    chain: Chain
    file: str = ""
    line: int = 0
    state: str = SOUND
    usual: Score = field(default_factory=Score)
    last_good: Score = field(default_factory=Score)
    until: float = 0  # when that was
    now: Score = field(default_factory=Score)  # while it is broken
    # New pages may come a few at a time, so the doubtful ones are added up over crawls.
    doubtful: Score = field(default_factory=Score)

    def encode(self) -> dict[str, Any]:
        """Return the record as JSON data."""
        return asdict(self)

    @classmethod
    def decode(cls, data: dict[str, Any]) -> "QueryRecord":
        """Undo `encode`."""
        tallies = {name: Score(**value) for name, value in data.items() if isinstance(value, dict)}
        return cls(**{**data, **tallies, "chain": tuple(data["chain"])})


def is_lacking(share_found: float) -> bool:
    """Return whether a page counts as one on which the query finds nothing."""
    return share_found <= 1 - OFTEN


def judge(record: QueryRecord, seen: Observation, when: float, has_closed_gaps: bool = False) -> QueryRecord:
    """Return a query's record after a crawl that asked it.

    `has_closed_gaps` says that it has matched again on some page where it didn't.
    """
    record = replace(record, file=seen.file or record.file, line=seen.line or record.line)
    if not record.usual.pages and seen.before.pages:
        record = replace(record, usual=seen.before, last_good=seen.before, until=seen.before_until)
    if record.state != SOUND:
        is_large = 2 * seen.now.pages >= record.now.pages
        if _has_recovered(record, seen.now) and (is_large or has_closed_gaps):
            return _after_a_good_crawl(replace(record, state=SOUND, now=Score()), seen.now, when)
        return replace(record, state=BROKEN, now=seen.now if is_large else record.now)
    doubtful = record.doubtful + seen.on_new_pages
    if _has_broken(record, seen.now):
        return replace(record, state=BROKEN, now=seen.now, doubtful=Score())
    if _has_broken(record, doubtful):
        return replace(record, state=BROKEN, now=seen.now + record.doubtful, doubtful=Score())
    record = replace(record, doubtful=doubtful if is_suspect(record, doubtful) else Score())
    # A decline must not become the usual, or a redesign that is rolled out slowly would never be noticed.
    is_declining = record.usual.is_reliable and not seen.now.is_reliable
    return record if is_declining else _after_a_good_crawl(record, seen.now, when)


def accepted(record: QueryRecord) -> QueryRecord:
    """Return a broken query's record with what it does now taken as the usual."""
    return replace(record, state=SOUND, usual=record.now, last_good=record.now, now=Score())


def is_suspect(record: QueryRecord, now: Score) -> bool:
    """Return whether a query would count as broken if more pages were like these."""
    return record.usual.is_reliable and now.miss_rate >= OFTEN


def _has_broken(record: QueryRecord, now: Score) -> bool:
    if not is_suspect(record, now) or now.lacking < min(MIN_LACKING, record.last_good.pages):
        return False
    chance = (record.usual.missed + 0.5) / (record.usual.pages + 1)
    by_chance = now.pages * chance + 4 * sqrt(now.pages * chance * (1 - chance))
    return now.missed > by_chance or now.lacking == now.pages


def _has_recovered(record: QueryRecord, now: Score) -> bool:
    expected = now.pages * record.usual.miss_rate
    is_as_usual = now.missed <= expected + 2 * sqrt(expected) + 1e-9 or now.lacking < min(
        MIN_LACKING, record.now.lacking
    )
    return is_as_usual and now.miss_rate < OFTEN


def _after_a_good_crawl(record: QueryRecord, now: Score, when: float) -> QueryRecord:
    last_good = now if 2 * now.pages >= record.last_good.pages else record.last_good
    usual = record.usual + now
    fade = min(1, max(MEMORY * last_good.pages, MIN_MEMORY) / usual.pages)
    usual = Score(usual.pages * fade, usual.missed * fade, usual.lacking * fade)
    return replace(record, usual=usual, last_good=last_good, until=when)
