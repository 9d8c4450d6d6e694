"""Write what a crawl finds to its policy's history."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.writing import WriteTransaction
from .changes.items import ItemSeen, list_gone_items, why_none_is_gone, write_items
from .changes.pages import Backlog, PageSeen, write_pages
from .health import checks
from .health.alarms import in_one_phrase
from .health.checks import Check, Checks, Kind, State
from .health.judging import has_been_lowered, judge_total
from .health.spiders import spider_states
from .health.survey import MAX_CHECKS, Survey
from .health.verdicts import has_too_many_failures, may_have_lost_pages, verdict_on, worst
from .memos import hits_are_quiet_memo
from .storage import change_lists, crawls, last_seen
from .storage import checks as stored_checks
from .storage.checks import FailingPage, PassingPage
from .storage.crawls import FINISHED, KEPT_CRAWLS, Counts, CrawlRecord
from .storage.deliveries import NO_RUN, Deliveries, Delivery
from .tally import MAX_FAILURES_KEPT, Ending, Tally
from .words import Verdict

MAX_STORED_CHECKS = 2 * MAX_CHECKS
MAX_LOWERED_KEPT = 5


class CrawlOwner(NamedTuple):
    """What tells one spider's crawls from those of others in the history."""

    spider: str
    arguments: str  # a hash of the spider's arguments, in hexadecimal
    job: str  # equal for the runs of one JOBDIR, and for the workers on one shared queue
    is_partial: bool  # it can't have seen every page, unless it continues the record of its job
    has_shared_queue: bool = False


class CrawlBegun:
    """Has the crawl's record written before any page has answered, so that a kill leaves it behind as unfinished."""


Finding = CrawlBegun | PageSeen | ItemSeen | Delivery | FailingPage | PassingPage


class Conclusion(NamedTuple):
    """How a crawl and its spider's checks stand at its end."""

    crawl: CrawlRecord
    checks: Checks
    broken: list[Check]  # the first causes
    verdict: Verdict  # A replay says nothing of the site, so it has the one on the spider's last crawl.
    is_replay: bool
    may_be_notices: bool  # each broken check is of a callback whose pages mostly seem to be gone


class Recorder:
    """Turns one spider's findings in one policy into rows.

    The crawl's thread counts in the `tally`, and hands findings to `submit`. `_write` and `end` run on the writer's.
    """

    def __init__(self, owner: CrawlOwner, started: float, store: CrawlCache) -> None:
        self.owner = owner
        self.store = store
        self.deliveries = Deliveries(crawls.spider_id(owner.spider))
        self.backlog = Backlog()
        self.total = Check.of_total(owner.spider, owner.arguments)  # as it was when the crawl began
        self.conclusion: Conclusion | None = None  # of the last crawl that has ended
        self._checks: Checks = {}
        self._earlier: list[CrawlRecord] = []
        self._mended: set[bytes] = set()  # the checks that have passed on a page where they didn't
        self._crawl: CrawlRecord | None = None
        self._started: float | None = started
        self.has_record = threading.Event()  # set once any crawl's record has been written
        self.tally = self.new_tally()

    def new_tally(self) -> Tally:
        return Tally(Survey(self.owner.spider, self._checks.values()))

    # Reading

    def load(self, cache: Cache) -> None:
        """Read what the policy remembers of earlier crawls."""
        self._earlier = crawls.all_crawls(cache.store)
        self.backlog = Backlog.after(self._earlier, self.owner.spider)
        self._checks = checks.load(cache.store, self.owner.spider)
        self.total = self._checks.get(self.total.id, self.total)
        self.tally.survey.know(self._checks.values())

    def first_known(self, cache: Cache, names: Sequence[bytes]) -> bytes:
        """Return the first of a page's possible names under which anything is remembered, or else the first."""
        for name in names:
            if last_seen.by_spider(cache.store, name) or self.delivered(cache, name, NO_RUN):
                return name
        return names[0]

    def delivered(self, cache: Cache, key: bytes, run: int) -> set[bytes] | None:
        return self.deliveries.earlier(cache.store, key, run)

    # Writing

    def submit(self, finding: Finding) -> None:
        """Have the writer's thread write a finding, before it saves the pages that it came with."""
        self.store.submit_early(self._write, finding)

    def keep_crawl(self) -> None:
        """Note that the crawl is out to see how the site is now, and so belongs in the history whatever comes of it."""
        if not self.tally.is_kept:
            self.tally.is_kept = True
            self.submit(CrawlBegun())

    def current_verdict(self, cache: Cache) -> Verdict:
        """Return what `health` would say of the spider now."""
        return worst(state.verdict for state in spider_states(cache.store, self.owner.spider))

    def _write(self, cache: Cache, findings: Sequence[object]) -> None:
        """Write a batch of findings in one transaction."""
        pages = [finding for finding in findings if isinstance(finding, PageSeen)]
        items = [finding for finding in findings if isinstance(finding, ItemSeen)]
        deliveries = [finding for finding in findings if isinstance(finding, Delivery)]
        failing = [finding for finding in findings if isinstance(finding, FailingPage)]
        passing = [finding for finding in findings if isinstance(finding, PassingPage)]
        has_begun = any(isinstance(finding, CrawlBegun) for finding in findings)
        is_in_crawl = has_begun or bool(items) or not all(page.is_incidental for page in pages)

        crawl = self._crawl
        with cache.store.writing() as write:
            if crawl is None and is_in_crawl:
                crawl = self._begin(write, cache.now())
            if pages:
                # What is found outside a crawl is filed under the number of the next one.
                number = crawl.number if crawl else crawls.next_number(crawls.all_crawls(write))
                write_pages(write, self.owner.spider, number, self.backlog, pages)
            if items and crawl:
                write_items(write, crawl, items)
            if deliveries:
                self.deliveries.file(write, deliveries)
            stored_checks.add_failing_pages(write, failing)
            self._mended.update(stored_checks.remove_passing_pages(write, passing))
        self._crawl = crawl  # only now that its record is sure to be stored
        if crawl is not None:
            self.has_record.set()

    def _begin(self, write: WriteTransaction, now: float) -> CrawlRecord:
        earlier = crawls.all_crawls(write)
        crawl = self._record_after(earlier, now)
        self.backlog = replace(self.backlog, since=crawl.since)
        crawls.put(write, crawl)
        own = [other for other in crawls.all_crawls(write) if other.spider == crawl.spider]
        change_lists.drop_crawls(write, own[:-KEPT_CRAWLS])
        return crawl

    def _record_after(self, earlier: Sequence[CrawlRecord], now: float) -> CrawlRecord:
        """Return this crawl's record: a new one, or that of its job if that has yet to finish."""
        owner = self.owner
        of_job = [crawl for crawl in earlier if owner.job and crawl.job == owner.job]
        if of_job and not of_job[-1].is_finished:
            resumed = of_job[-1]
            # With no reason, another run of this job is at work or was killed, and what that has counted is missing.
            is_partial = resumed.is_partial or resumed.reason is None
            return replace(resumed, arguments=owner.arguments, is_partial=is_partial, reason=None)

        own = [crawl for crawl in earlier if crawl.spider == owner.spider]
        return CrawlRecord(
            number=crawls.next_number(earlier),
            since=crawls.first_unreported(earlier, owner.spider),
            spider=owner.spider,
            started=self._started or now,
            job=owner.job,
            arguments=owner.arguments,
            is_partial=owner.is_partial,
            usual_items=self.total.usual_items,
            accepted_failure_rate=own[-1].accepted_failure_rate if own else 0,
        )

    # The end of a crawl

    def foresee(self, ending: Ending) -> Conclusion:
        """Conclude by what was read when the crawl began, and write nothing. If `end` can't write, this stands."""
        now = time.time()
        crawl = self._crawl or self._record_after(self._earlier, now)
        self.conclusion = self._conclude(crawl, self._checks, ending, now)
        return self.conclusion

    def end(self, cache: Cache, ending: Ending) -> None:
        """Judge the checks, complete the crawl's record, and list the items that have gone."""
        survey = ending.tally.survey
        if ending.is_kept or survey.called or survey.watched:
            with cache.store.writing() as write:
                conclusion = self._write_conclusion(write, ending, cache.now())
            self.conclusion = conclusion
            if ending.is_kept and ending.has_item_key and not conclusion.crawl.note:
                list_gone_items(cache, conclusion.crawl, self.deliveries)
            self.load(cache)
        # While every check is sound, the next crawl's hits needn't be watched.
        cache.remember(hits_are_quiet_memo(self.owner.spider), not self.tally.survey.watched)
        self._crawl = None
        self._started = None
        self._mended = set()

    def _write_conclusion(self, write: WriteTransaction, ending: Ending, now: float) -> Conclusion:
        crawl = self._crawl
        if crawl is None:
            crawl = self._begin(write, now) if ending.is_kept else self._record_after(self._earlier, now)
        # Other workers on a shared queue may have added to the record and to the checks, so both are read again.
        own = {other.number: other for other in crawls.all_crawls(write) if other.spider == crawl.spider}
        old_checks = checks.load(write, crawl.spider)
        if ending.is_kept:
            crawl = own.pop(crawl.number, crawl)

        conclusion = self._conclude(crawl, old_checks, ending, now)
        self._write_checks(write, old_checks, conclusion.checks, ending)
        if ending.is_kept:
            conclusion.crawl.note = why_none_is_gone(conclusion.crawl, list(own.values()))
            crawls.put(write, conclusion.crawl)
        return conclusion

    def _write_checks(self, write: WriteTransaction, old: Checks, new: Checks, ending: Ending) -> None:
        most_telling_first = sorted(new.values(), key=lambda check: (check.is_broken, check.until), reverse=True)
        kept = most_telling_first[:MAX_STORED_CHECKS]
        dropped = [check.id for check in most_telling_first[MAX_STORED_CHECKS:]]
        checks.save(write, self.owner.spider, [check for check in kept if check != old.get(check.id)])
        stored_checks.delete(write, crawls.spider_id(self.owner.spider), dropped)

        is_whole = self._is_whole(ending)
        cleared = [check.id for check in kept if ending.tally.survey.has_cleared(check, is_whole)]
        stored_checks.forget_failing_pages(write, [*cleared, *dropped])

    def _conclude(self, crawl: CrawlRecord, old: Checks, ending: Ending, now: float) -> Conclusion:
        crawl = _with_run(crawl, ending, now)
        before = old
        total = old.get(self.total.id, self.total)
        if self._counts_for_total(crawl, total, ending):
            counts = crawl.counts or Counts()
            has_cause = bool(counts.differing or counts.failed or counts.errors or counts.forbidden)
            total = judge_total(total, counts.items, has_cause, now)
            old = {**old, total.id: total}

        survey = ending.tally.survey
        is_whole = self._is_whole(ending)

        def has_seen_all_of(callback: str) -> bool:
            has_run_through = callback in survey.called and callback not in survey.cut_short
            return (is_whole and has_run_through) or not ending.has_callback(callback)

        own = [earlier for earlier in self._earlier if earlier.spider == crawl.spider]
        new = survey.judge(old, now, self._mended, has_seen_all_of, total.is_broken, may_have_lost_pages(crawl, own))
        crawl.lowered = [*crawl.lowered, *_lowered_in_words(before, new)][:MAX_LOWERED_KEPT]
        broken = checks.first_causes(new.values())
        crawl.broken = len(broken)
        crawl.broken_selectors = len([check for check in broken if check.kind is Kind.SELECTOR])
        judged = own[-1] if own and not ending.is_kept else crawl
        verdict = verdict_on(judged, has_broken_checks=bool(broken))
        may_be_notices = all(survey.is_mostly_gone(check.callback) for check in broken if check.callback)
        return Conclusion(crawl, new, broken, verdict, is_replay=not ending.is_kept, may_be_notices=may_be_notices)

    def _counts_for_total(self, crawl: CrawlRecord, total: Check, ending: Ending) -> bool:
        """Return whether a crawl's number of items can be held against the usual one, and may become that."""
        counts = crawl.counts or Counts()
        if not crawl.is_finished or crawl.is_partial or counts.skipped or has_too_many_failures(crawl):
            return False
        if total.is_broken:  # A replay with the mended spider may clear the alarm.
            return counts.items > total.now.found or counts.rechecked > 0
        if not ending.is_kept:
            return False
        # A crawl that has checked none of the old pages again may be over another part of the site.
        return counts.rechecked > 0 if total.totals else counts.items > 0

    def _is_whole(self, ending: Ending) -> bool:
        """Return whether this run has been through every page that the spider leads to.

        The last run of a job hasn't, and a listing that has raised may have left links unfollowed.
        """
        counts = ending.counts
        return ending.reason == FINISHED and not (counts.failed or counts.errors or self.owner.is_partial)


def _lowered_in_words(old: Checks, new: Checks) -> list[str]:
    """Describe the failures that were taken for an edit of the spider. They are no alarm, but may be a mistake."""
    lowered = [check for check in old.values() if has_been_lowered(check, new[check.id])]
    as_alarms = [replace(check, state=State.BROKEN, now=new[check.id].last_good) for check in lowered]
    return [in_one_phrase(check) for check in checks.first_causes(as_alarms)]


def _with_run(crawl: CrawlRecord, ending: Ending, now: float) -> CrawlRecord:
    """Return a crawl's record with one more of its runs ended. Of workers on one queue, any that finishes ends it."""
    counts = (crawl.counts or Counts()) + ending.counts
    has_no_failure_left = ending.reason == FINISHED and not counts.failed and not counts.replayed
    return replace(
        crawl,
        ended=now,
        reason=FINISHED if crawl.is_finished else ending.reason,
        counts=counts,
        failures=[*crawl.failures, *ending.tally.first_failures()][:MAX_FAILURES_KEPT],
        noisy_paths=sorted({*crawl.noisy_paths, *ending.tally.noise.noisy_paths()}),
        has_item_key=crawl.has_item_key or ending.has_item_key,
        accepted_failure_rate=0 if has_no_failure_left else crawl.accepted_failure_rate,
    )
