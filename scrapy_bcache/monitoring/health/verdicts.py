"""Say whether a crawl can be trusted. `health`, `stats`, the report and the crawl's own stats all ask here."""

from collections.abc import Iterable, Sequence

from ..storage.crawls import Counts, CrawlRecord
from ..words import Verdict
from .checks import FEW, NEARLY_ALWAYS, OFTEN, ROUNDING


def verdict_on(crawl: CrawlRecord, has_broken_checks: bool) -> Verdict:
    """Return the verdict on a crawl, given whether any of its spider's checks is broken."""
    counts = crawl.counts or Counts()
    if has_too_many_failures(crawl):
        return _cause_of_failures(counts)
    # A captcha that passes for a page breaks the selectors, or leaves no items. It is no use to mend those.
    if (has_broken_checks or not counts.items) and _is_cut_off_by_barren_pages(crawl, counts):
        return Verdict.BLOCKED
    if not crawl.is_finished or has_too_many_faults(counts):
        return Verdict.UNFINISHED
    return Verdict.BROKEN if has_broken_checks else Verdict.SOUND


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the verdict that leaves the least to be trusted."""
    return max(verdicts, key=list(Verdict).index, default=Verdict.SOUND)


def has_too_many_failures(crawl: CrawlRecord) -> bool:
    """Return whether the pages that couldn't be checked are more than the stray ones that any large crawl has."""
    counts = crawl.counts
    if counts is None or not counts.failed:
        return False
    if counts.failed_listings and is_short_of_items(crawl, counts):
        return True  # One 403 on the second of fifty listings costs nearly all the items.
    asked = counts.checked + counts.failed
    # Hits are good pages too, beside which a few dead links are no alarm. But they can't make up for pages that used
    # to answer, as when every listing is down and its products are replayed below a stale copy.
    if _are_many(counts.failed_known, asked, crawl.accepted_failure_rate):
        return True
    return _are_many(counts.failed, asked + counts.replayed, crawl.accepted_failure_rate)


def has_too_many_faults(counts: Counts) -> bool:
    """Return whether the monitor itself has failed so often that the lack of an alarm means nothing."""
    return counts.faults > 0 and _are_many(counts.faults, counts.checked + counts.replayed, accepted_rate=0)


def _is_cut_off_by_barren_pages(crawl: CrawlRecord, counts: Counts) -> bool:
    if counts.barren_listings and is_short_of_items(crawl, counts):
        return True
    return counts.barren > 0 and 2 * counts.barren >= counts.parsed


def is_short_of_items(crawl: CrawlRecord, counts: Counts) -> bool:
    """Return whether a quarter of the usual items is missing. That alone is no alarm, as a broken total is."""
    if not crawl.usual_items or not crawl.is_finished or crawl.is_partial or counts.skipped:
        return False
    return counts.items <= (1 - OFTEN) * crawl.usual_items


def may_have_lost_pages(crawl: CrawlRecord, earlier: Sequence[CrawlRecord]) -> bool:
    """Return False only if a crawl has reached as many pages as the last one that finished with the same arguments."""
    alike = [other for other in earlier if other.arguments == crawl.arguments and other.is_finished]
    if not alike or crawl.is_partial:
        return True
    return _pages_reached(crawl) < _pages_reached(alike[-1])


def _pages_reached(crawl: CrawlRecord) -> int:
    counts = crawl.counts or Counts()
    return counts.checked + counts.replayed + counts.failed


def _are_many(failed: int, pages: int, accepted_rate: float) -> bool:
    unexpected = failed - accepted_rate * pages
    if unexpected >= OFTEN * pages:
        return True
    return unexpected >= FEW and unexpected >= (1 - NEARLY_ALWAYS) * pages - ROUNDING


def _cause_of_failures(counts: Counts) -> Verdict:
    if counts.unanswered > counts.refused:
        return Verdict.DOWN
    if counts.refused:
        return Verdict.BLOCKED
    return Verdict.BROKEN  # An API has answered in its usual form, but with nothing in it.
