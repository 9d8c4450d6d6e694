"""How each of a policy's spiders stands: its last crawl, its broken checks, and the verdict that follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from humanfriendly.text import concatenate, pluralize

from ...store.store import Store
from ...store.writing import WriteTransaction
from ..storage import checks as stored_checks
from ..storage import crawls
from ..storage.crawls import UNNAMED_SPIDER, CrawlRecord
from ..words import Verdict
from . import checks, judging
from .checks import Check, Score
from .verdicts import has_too_many_failures, verdict_on, worst


@dataclass(frozen=True)
class SpiderHealth:
    """A spider's row in the table of `scrapy bcache health`."""

    spider: str
    last_crawl: float  # when it started, in seconds since 1970
    items: int | None  # None while it runs, or if it was killed
    usual_items: int | None  # None until an earlier crawl has finished
    verdict: str


@dataclass(frozen=True)
class SpiderState:
    """What a policy knows of one spider."""

    name: str
    crawl: CrawlRecord  # its last, unless that has left a worse one standing; see `_standing`
    is_last: bool
    broken: list[Check]  # as of now, for a replay or `--accept` may have cleared some since that crawl

    @property
    def verdict(self) -> Verdict:
        return verdict_on(self.crawl, has_broken_checks=bool(self.broken))

    def summary(self) -> SpiderHealth:
        items = self.crawl.counts.items if self.crawl.counts else None
        return SpiderHealth(self.name, self.crawl.started, items, self.crawl.usual_items, self.verdict.value)


def spider_states(store: Store, spider: str | None = None) -> list[SpiderState]:
    """Return the state of each spider that has asked the server about pages, or of one, in the order of their names."""
    by_spider: dict[str, list[CrawlRecord]] = {}
    for crawl in crawls.all_crawls(store):
        by_spider.setdefault(crawl.spider, []).append(crawl)
    if len(by_spider) > 1:
        by_spider.pop(UNNAMED_SPIDER, None)
    states = []
    for name, own in sorted(by_spider.items()):
        if spider in (None, name):
            broken = checks.first_causes(checks.load(store, name).values()) if name else []
            standing = [
                SpiderState(name or store.location.name, crawl, crawl is own[-1], broken) for crawl in _standing(own)
            ]
            verdict = worst(state.verdict for state in standing)
            states.append(next(state for state in standing if state.verdict is verdict))
    return states


def _standing(own: Sequence[CrawlRecord]) -> list[CrawlRecord]:
    """Return those of a spider's crawls that no later one has taken the place of, the latest first.

    A trial with `-a category=toys` says nothing about last night's full crawl. But `-a day=monday` never comes again,
    so an earlier crawl stands only if its arguments had been used before.
    """
    last_by_arguments = {crawl.arguments: crawl for crawl in own}
    *earlier, last = sorted(last_by_arguments.values(), key=lambda crawl: crawl.number)
    return [last, *(crawl for crawl in reversed(earlier) if crawl.usual_items and not crawl.is_dismissed)]


def accept(store: Store, spider: str | None = None) -> str:
    """Take what is broken or failing now as usual. Return what that was, such as "1 selector", or "" for nothing."""
    states = spider_states(store, spider)
    failing_pages = 0
    earlier_crawls = [state.crawl for state in states if not state.is_last]
    with store.writing() as write:
        for state in states:
            _accept_checks(write, state.crawl.spider)
            if state.is_last:
                failing_pages += _accept_failures(write, state.crawl)
        for crawl in earlier_crawls:
            crawls.put(write, replace(crawl, is_dismissed=True))

    broken = [check for state in states for check in state.broken]
    accepted = [checks.counted(broken)] if broken else []
    if failing_pages:
        accepted.append(pluralize(failing_pages, "failing page"))
    if earlier_crawls:
        accepted.append(pluralize(len(earlier_crawls), "earlier crawl"))
    return str(concatenate(accepted))


def _accept_checks(write: WriteTransaction, spider: str) -> None:
    broken = [check for check in checks.load(write, spider).values() if check.is_broken]
    checks.save(write, spider, map(judging.accepted, broken))
    stored_checks.forget_failing_pages(write, [check.id for check in broken])


def _accept_failures(write: WriteTransaction, crawl: CrawlRecord) -> int:
    """Expect as large a share of pages to fail as in this crawl, and return their number.

    That is for a site where some links always give a 403.
    """
    counts = crawl.counts
    if counts is None or not crawl.is_finished or not has_too_many_failures(crawl):
        return 0
    if counts.failed_known >= counts.checked:  # Whoever accepts a selector after a blocked night doesn't mean this.
        return 0
    rate = counts.failed / (counts.checked + counts.failed)
    crawls.put(write, replace(crawl, accepted_failure_rate=rate, usual_items=counts.items))
    total = replace(Check.of_total(crawl.spider, crawl.arguments), now=Score(found=counts.items), until=crawl.started)
    checks.save(write, crawl.spider, [judging.accepted(total)])
    return counts.failed
