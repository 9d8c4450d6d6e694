"""What the monitor counts of one spider in one policy, during one crawl."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from .changes.noise import NoiseMeter
from .health.survey import Survey
from .storage.crawls import Counts, FailedPage

MAX_FAILURES_KEPT = 100
# A page that has failed may yet answer a later request. Past this many, failures are only counted.
MAX_OPEN_FAILURES = 10_000


class FailureKind(Enum):
    """Why a page couldn't be checked."""

    REFUSED = auto()  # a status such as 403 or 429, a block page, or an answer that a middleware has turned down
    UNANSWERED = auto()  # a timeout, a lost connection or a server error
    EMPTY = auto()  # an API's answer that has its usual form, and no data


class Failure(NamedTuple):
    """A request that has left its page unchecked."""

    page: FailedPage
    kind: FailureKind
    is_known: bool = False  # see `Counts.failed_known`
    is_listing: bool = False  # see `Counts.failed_listings`


@dataclass
class Tally:
    """The findings of one crawl. A spider that waits for more work gets a new one each time that it has had none."""

    survey: Survey
    counts: Counts = field(default_factory=Counts)
    noise: NoiseMeter = field(default_factory=NoiseMeter)
    changed_listings: set[str] = field(default_factory=set)  # the ids of the changed pages that have links
    is_kept: bool = False  # the crawl belongs in the history, as a replay doesn't
    _failures: dict[bytes, Failure] = field(default_factory=dict)  # by the page's name

    def fail(self, name: bytes, failure: Failure) -> None:
        """Note that a page couldn't be checked. Of several failures of one page, the last counts."""
        self.succeed(name)
        self._count(failure, 1)
        if len(self._failures) < MAX_OPEN_FAILURES:
            self._failures[name] = failure

    def succeed(self, name: bytes) -> None:
        """Note that a page has been checked, although an earlier request for it may have failed."""
        if earlier := self._failures.pop(name, None):
            self._count(earlier, -1)

    def first_failures(self) -> list[FailedPage]:
        return sorted(failure.page for failure in self._failures.values())[:MAX_FAILURES_KEPT]

    def _count(self, failure: Failure, change: int) -> None:
        self.counts.failed += change
        if failure.kind is FailureKind.REFUSED:
            self.counts.refused += change
        if failure.kind is FailureKind.UNANSWERED:
            self.counts.unanswered += change
        if failure.is_known:
            self.counts.failed_known += change
        if failure.is_listing:
            self.counts.failed_listings += change


class Ending(NamedTuple):
    """What is known only of a crawl as a whole, when it ends."""

    tally: Tally
    counts: Counts  # the tally's, with what Scrapy and the cache have counted
    reason: str
    is_kept: bool
    has_item_key: bool
    has_callback: Callable[[str], bool]  # says whether the spider still has a method of this name
