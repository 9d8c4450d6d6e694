"""Follow a crawl as a whole: give each request a watcher, and at the end set the stats and warn of what went wrong."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import scrapy
from humanfriendly.text import pluralize
from scrapy.statscollectors import StatsCollector

from .. import signals
from ..model.http import GONE_CODES
from ..model.secrets import one_line
from ..runtime.context import Crawl
from ..runtime.outcome import Decision, Outcome, Watcher
from ..runtime.writer import CrawlCache
from .health.alarms import failures_in_words, in_one_phrase
from .health.checks import CALLBACK_KINDS, FIELD_KINDS, Check, Kind, counted
from .health.verdicts import worst
from .output import Output
from .recorder import Conclusion, CrawlOwner, Recorder
from .storage.crawls import FINISHED, FailedPage
from .tally import Ending, Failure, FailureKind
from .watcher import PageWatcher, UncachedWatcher, Watch, mentions
from .words import Verdict

logger = logging.getLogger("scrapy_bcache")

# A spider that waits for more work has ended a crawl when it has had none for this long.
QUIET_SECONDS = 2.0
MAX_ALARMS_NAMED = 5
JOB_NOTE = b"job"
IGNORED_STATUS_STAT = "httperror/response_ignored_status_count/"
KINDS_BY_STAT: dict[str, Sequence[Kind]] = {
    "bcache/broken_selectors": [Kind.SELECTOR],
    "bcache/broken_fields": FIELD_KINDS,
    "bcache/broken_callbacks": CALLBACK_KINDS,
    "bcache/too_few_items": [Kind.TOTAL],
    "bcache/broken": list(Kind),
}


class Observer:
    """Observes a crawl, and hands what it finds to a `Recorder` for each policy.

    `extension.Monitor` loads it at a crawl's first download, or at the start if even its hits matter.
    """

    def __init__(self, crawl: Crawl) -> None:
        assert crawl.crawler.stats is not None
        self._crawl = crawl
        self._stats: StatsCollector = crawl.crawler.stats
        self._watch = Watch(crawl)
        self._recorders: dict[CrawlCache, Recorder] = {}
        self._started = time.time()
        self.has_verdict = True  # False once the crawl has been recorded as unwatched
        job_folder = crawl.options.job_folder
        self._is_resumed = job_folder is not None and Path(job_folder, "spider.state").exists()

        connect = crawl.crawler.signals.connect
        connect(self._looked_up, signals.request_looked_up)
        connect(self._stopping, signals.spider_stopping)
        connect(self._closing, signals.cache_closing)
        connect(self._closed, signals.cache_closed)
        connect(self._pipeline_failed, signals.pipeline_failed_to_close)
        connect(self._idle, scrapy.signals.spider_idle)
        connect(self._callback_failed, scrapy.signals.spider_error)

    @cached_property
    def _owner(self) -> CrawlOwner:
        crawl = self._crawl
        name = str(crawl.spider.name)
        arguments = hashlib.blake2b(ascii(sorted(crawl.arguments.items())).encode(), digest_size=3).hexdigest()
        if self._has_shared_queue:
            return CrawlOwner(name, arguments, f"queue of {name}", is_partial=True, has_shared_queue=True)
        if crawl.options.job_folder and not crawl.scratch.get(JOB_NOTE):
            crawl.scratch.put(JOB_NOTE, crawl.id)
        return CrawlOwner(name, arguments, crawl.scratch.get(JOB_NOTE) or "", is_partial=self._is_resumed)

    @cached_property
    def _has_shared_queue(self) -> bool:
        return self._watch.gate.is_endless or "scrapy_redis" in str(self._crawl.crawler.settings["SCHEDULER"])

    # Each request

    async def _looked_up(self, outcome: Outcome) -> Watcher:
        with self._watch.shield:
            return await self._watcher_for(outcome)
        return UncachedWatcher(self._watch)

    async def _watcher_for(self, outcome: Outcome) -> Watcher:
        if outcome.store is None:
            return UncachedWatcher(self._watch)
        recorder = self._recorders.get(outcome.store) or await self._add_recorder(outcome.store)
        if outcome.callback is None or outcome.is_fetched_in_place or self._crawl.command:
            return PageWatcher(self._watch, recorder, None)

        options = self._crawl.options
        asks_anew = outcome.decision is Decision.REVALIDATE or (options.refresh and outcome.decision is Decision.MISS)
        if asks_anew and outcome.has_callback and not options.offline:
            self._watch.keep_crawl(recorder)
        is_watched = outcome.decision is not Decision.HIT or outcome.callback.name in recorder.tally.survey.watched
        if not is_watched or outcome.store.cache is None:
            return PageWatcher(self._watch, recorder, None)
        is_in_code = partial(mentions, outcome.store.cache, outcome.callback)
        return PageWatcher(self._watch, recorder, Output(options.ignored_fields, is_in_code))

    async def _add_recorder(self, store: CrawlCache) -> Recorder:
        recorder = Recorder(self._owner, self._started, store)
        await store.read(recorder.load)
        return self._recorders.setdefault(store, recorder)  # Another request may have been quicker.

    def has_failed_to_record(self, store: CrawlCache) -> bool:
        """Return whether a fault may have kept this crawl out of a policy's history."""
        recorder = self._recorders.get(store)
        return self._watch.shield.faults > 0 and (recorder is None or not recorder.tally.is_kept)

    def _callback_failed(self) -> None:
        self._watch.errors += 1

    def _pipeline_failed(self) -> None:
        self._watch.gate.note_loss("a pipeline has raised in close_spider, and may have held some of them")

    # The end of the crawl

    @property
    def _has_seen_requests(self) -> bool:
        return self._watch.last_request_ended is not None

    def _idle(self) -> None:
        """Let a spider that waits for more work, as a RedisSpider does, end a crawl whenever it has none."""
        was_idle = self._watch.is_idle
        self._watch.is_idle = True
        idle_since = self._watch.last_request_ended
        if not self._watch.gate.is_endless or idle_since is None:
            return
        if not was_idle:
            self._watch.gate.confirm(self._recorders.values(), is_closing=False)
        if time.monotonic() - idle_since >= QUIET_SECONDS:
            self._end(FINISHED)
            for store in self._recorders:
                store.submit(lambda _: self._report())

    def _stopping(self) -> None:
        """Set the stats before `spider_closed` is sent, on which Spidermon and the like look at them."""
        if self._has_seen_requests and not self._crawl.command:
            reason = FINISHED if self._watch.is_idle else "unknown"  # Scrapy tells its reason only with that signal.
            self._set_stats([recorder.foresee(self._ending(recorder, reason)) for recorder in self._recorders.values()])

    def _closing(self, reason: str | None) -> None:
        """Queue the last writes. `reason` is None if the process ends with no spider closed."""
        if self._crawl.command or reason is None:
            return
        if self._has_seen_requests:
            has_run_out_of_work = self._watch.gate.is_endless and self._watch.is_idle
            self._end(FINISHED if has_run_out_of_work else reason)
        if reason == FINISHED and not self._has_shared_queue:
            self._watch.gate.confirm(self._recorders.values(), is_closing=True, must_be_sound=True)
        elif self._crawl.options.job_folder or self._has_shared_queue:
            # A paused crawl won't come to its pages again, so their items must count as delivered now.
            self._watch.gate.confirm(self._recorders.values(), is_closing=True)

    def _closed(self) -> None:
        self._watch.gate.warn_of_keyless_items()
        if not self._crawl.command:
            self._report()

    def _end(self, reason: str) -> None:
        """Warn of what couldn't be checked, and have the writer complete the history."""
        for store, recorder in self._recorders.items():
            ending = self._ending(recorder, reason)
            recorder.tally = recorder.new_tally()
            store.replayed = 0
            self._warn_of_failures(ending)
            store.submit(partial(recorder.end, ending=ending))
        self._watch.errors = 0
        self._watch.shield.faults = 0
        self._watch.last_request_ended = None

    def _ending(self, recorder: Recorder, reason: str) -> Ending:
        tally, store = recorder.tally, recorder.store
        if self._is_shut_out_by_robots(recorder):
            tally.fail(b"", Failure(FailedPage("the start requests", "robots.txt forbids them"), FailureKind.REFUSED))
        faults = self._watch.shield.faults
        counts = replace(
            tally.counts,
            items=self._items(recorder),
            errors=self._watch.errors + faults + store.errors + self._ignored_statuses(),
            faults=faults,
            forbidden=self._stats.get_value("robotstxt/forbidden", 0),
            replayed=store.replayed,
        )
        # A replay asks again for the errors that were never stored, and is still a replay.
        has_only_failed = counts.failed > 0 and not counts.replayed
        return Ending(
            tally=tally,
            counts=counts,
            reason=reason,
            is_kept=tally.is_kept or has_only_failed,
            has_item_key=bool(self._watch.gate.key_fields),
            has_callback=partial(hasattr, self._crawl.spider),
        )

    def _is_shut_out_by_robots(self, recorder: Recorder) -> bool:
        """Return whether robots.txt has forbidden every request. Those never reach the cache, so none has failed."""
        if len(self._recorders) > 1 or recorder.tally.is_kept or recorder.store.replayed:
            return False
        return not self._crawl.options.offline and self._stats.get_value("robotstxt/forbidden", 0) > 0

    def _items(self, recorder: Recorder) -> int:
        """Return the number of a crawl's items. Hits may have given some before the monitor was loaded."""
        counted_here = recorder.tally.counts.items
        if len(self._recorders) > 1 or self._has_shared_queue:
            return counted_here
        by_scrapy = self._stats.get_value("item_scraped_count", 0) + self._stats.get_value("item_dropped_count", 0)
        return int(max(counted_here, by_scrapy))

    def _ignored_statuses(self) -> int:
        """Return how many kinds of errors Scrapy has kept from the spider. A 404 is an answer like any other."""
        if self._has_shared_queue:  # The stats may be shared too, and never start from zero.
            return 0
        names = [name for name in self._stats.get_stats() if name.startswith(IGNORED_STATUS_STAT)]
        statuses = {int(name.removeprefix(IGNORED_STATUS_STAT)) for name in names}
        return len(statuses.difference(GONE_CODES))

    # Warnings and stats

    def _warn_of_failures(self, ending: Ending) -> None:
        counts = ending.counts
        if counts.failed and ending.is_kept:
            self._crawl.summary.count("unchecked", counts.failed)
        if counts.failed_known and ending.is_kept:  # A link that has always given a 403, as `/admin` does, is no news.
            logger.warning("%s.", failures_in_words(counts.failed, ending.tally.first_failures()))
        if counts.stale:
            pages = pluralize(counts.stale, "stale page was", "stale pages were")
            logger.warning("%s served from the cache, as the server failed.", pages)

    def _report(self) -> None:
        """Set the stats by what has been written, and warn of what is broken."""
        conclusions = []
        for store, recorder in self._recorders.items():
            if recorder.conclusion is None or store.cache is None:
                continue
            conclusions.append(recorder.conclusion)
            _warn_of_checks(recorder.conclusion, store.cache.name)
        if conclusions:
            self._set_stats(conclusions)

    def _set_stats(self, conclusions: Sequence[Conclusion]) -> None:
        broken = [check for conclusion in conclusions for check in conclusion.broken]
        for stat, kinds in KINDS_BY_STAT.items():
            count = len([check for check in broken if check.kind in kinds])
            if count or self._stats.get_value(stat):
                self._stats.set_value(stat, count)
        # A replay with nothing broken has no verdict, but one that an earlier round has set must be kept true.
        verdicts = [conclusion.verdict for conclusion in conclusions if conclusion.broken or not conclusion.is_replay]
        if not verdicts and self._stats.get_value("bcache/verdict"):
            verdicts = [conclusion.verdict for conclusion in conclusions]
        if verdicts and self.has_verdict:
            self._stats.set_value("bcache/verdict", worst(verdicts).value)


def _warn_of_checks(conclusion: Conclusion, policy: str) -> None:
    for phrase in conclusion.crawl.lowered:
        logger.info("Taken for an edit of the spider, as the pages are the same: %s", one_line(phrase))
    broken = conclusion.broken
    if not broken:
        return
    if conclusion.verdict is Verdict.BLOCKED and not conclusion.is_replay:  # No selector finds a price in a captcha.
        logger.warning("The crawl seems to have been blocked. For details, run: scrapy bcache health %s", policy)
        return
    lines = "".join(f"\n  {_in_short(check)}" for check in broken[:MAX_ALARMS_NAMED])
    logger.warning("%s. For a fix, run: scrapy bcache health %s%s", _headline(conclusion), policy, lines)


def _headline(conclusion: Conclusion) -> str:
    of_callbacks = [check for check in conclusion.broken if check.kind is not Kind.TOTAL]
    if not of_callbacks:
        return "There are far fewer items than usual"
    verb = "is" if len(of_callbacks) == 1 else "are"
    doubt = ", unless the site has sent notices in the place of its pages" if conclusion.may_be_notices else ""
    return f"{counted(of_callbacks)} {verb} broken{doubt}"


def _in_short(check: Check) -> str:
    place = f"{Path(check.file).name}:{check.line}  " if check.file else ""
    return one_line(place + in_one_phrase(check))
