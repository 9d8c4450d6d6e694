"""Follow one request: compare its page with the old copy, see what its callback yields, and count what came of it."""

import logging
import time
import zlib
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

from itemadapter import is_item
from scrapy import Request
from scrapy.exceptions import CloseSpider, DropItem
from scrapy.utils.misc import load_object

from ..model.http import GONE_CODES, is_server_error
from ..model.keys import Identity
from ..runtime import callbacks
from ..runtime.context import Crawl
from ..runtime.outcome import Decision, Found, Outcome, Source
from ..runtime.response import STATUS_META
from ..store.cache import Cache
from ..tracking.trace import Callback, merge
from . import notes
from .changes import urls
from .changes.comparison import PageComparison
from .changes.diff import Readings
from .changes.masking import without_tokens
from .changes.noise import most_telling_first
from .changes.pages import PageSeen
from .delivery import ItemGate, PageItems
from .health.block_pages import is_barren
from .health.survey import Code, ParsedPage
from .output import Output
from .recorder import Recorder
from .storage.checks import FailingPage
from .storage.crawls import FailedPage
from .storage.last_seen import Digests
from .tally import Failure, FailureKind
from .words import Status

logger = logging.getLogger("scrapy_bcache")

TOO_MANY_REQUESTS = 429
FIRST_PAGES = 20
RECORD_SECONDS = 0.25  # how long a crawl waits, at most, for its record to be written
# Code that passes over unchanged pages has to write one of these.
STATUS_STRINGS = {STATUS_META, Status.UNCHANGED.value, Status.CHANGED.value}


class Shield:
    """A context that keeps a fault of the monitor's from the spider. Watching must never cost an item."""

    def __init__(self) -> None:
        self.faults = 0
        self._has_logged = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or isinstance(error, DropItem):
            return False
        self.faults += 1
        if not self._has_logged:
            self._has_logged = True
            logger.error("A page or an item couldn't be watched for changes. The crawl goes on.", exc_info=error)
        return True


class Watch:
    """What the watchers of one crawl share."""

    def __init__(self, crawl: Crawl) -> None:
        self.crawl = crawl
        self.gate = ItemGate(crawl)
        self.shield = Shield()
        self.errors = 0  # of callbacks, and of requests that no policy knows of
        self.last_request_ended: float | None = None  # by the monotonic clock
        self.is_idle = False  # the spider has run out of work, and no request has ended since
        self._places: dict[str, tuple[str, int]] = {}  # the file and line of each callback
        self._status_readers: dict[str, bool] = {}  # by the callback's name

    def keep_crawl(self, recorder: Recorder) -> None:
        """Put the crawl into the history before it goes on, or a kill in its first moments would leave no trace.

        That takes a few milliseconds, once. The wait blocks, since to await would let later requests overtake this one.
        """
        if recorder.tally.is_kept:
            return
        recorder.keep_crawl()
        if not self.crawl.options.read_only:
            self.crawl.writer.wake()
            recorder.has_record.wait(RECORD_SECONDS)

    def note_end_of_request(self) -> None:
        self.last_request_ended = time.monotonic()
        self.is_idle = False

    def reads_status(self, request: Request, callback: Callback) -> bool:
        """Return whether a callback, the code that it calls or a spider middleware seems to look at `bcache_status`."""
        if callback.name not in self._status_readers:
            spider = self.crawl.spider
            priorities = self.crawl.crawler.settings.getdict("SPIDER_MIDDLEWARES")
            middlewares = [load_object(name) for name, priority in priorities.items() if priority is not None]
            strings = callbacks.strings_of([*callbacks.functions_of(request, spider), *middlewares], spider)
            self._status_readers[callback.name] = not STATUS_STRINGS.isdisjoint(strings)
        return self._status_readers[callback.name]

    def code_of(self, request: Request, callback: Callback, cache: Cache) -> Code:
        """Describe a request's callback."""
        if callback.name not in self._places:
            self._places[callback.name] = self._place_of(request)
        file, line = self._places[callback.name]
        return Code(callback.name, file, line, partial(mentions, cache, callback))

    def _place_of(self, request: Request) -> tuple[str, int]:
        function, *_ = callbacks.functions_of(request, self.crawl.spider)
        code = callbacks.implementation_of(function)
        file = getattr(code, "co_filename", "")
        # A CrawlSpider's own method is not the user's to mend.
        if Path(file).parent.parts[-2:] == ("scrapy", "spiders"):
            return "", 0
        return file, getattr(code, "co_firstlineno", 0)


class UncachedWatcher:
    """Follows a request that goes round the cache. Only its failure matters, after which no item can be called gone."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    async def page_checked(self, outcome: Outcome) -> None:
        pass

    def note_item(self, item: Any) -> None:
        pass

    def note_request(self, request: Request) -> None:
        pass

    def finish(self, outcome: Outcome) -> None:
        self._watch.note_end_of_request()
        if outcome.has_callback and outcome.problem is not None:
            self._watch.errors += 1

    async def admit(self, item: Any, outcome: Outcome) -> None:
        pass

    def take_back(self, item: Any) -> None:
        pass


class PageWatcher(UncachedWatcher):
    """Follows a request whose page a policy may have. `runtime.outcome.Watcher` says when each method is called."""

    def __init__(self, watch: Watch, recorder: Recorder, output: Output | None) -> None:
        """`output` is None if what the callback yields is of no interest, as that of a sound callback's hit is not."""
        super().__init__(watch)
        self._crawl = watch.crawl
        self._recorder = recorder
        self._output = output
        self._comparison: PageComparison | None = None
        self._items = PageItems(recorder)

    async def page_checked(self, outcome: Outcome) -> None:
        with self._watch.shield:
            self._comparison = await self._compare(outcome)

    def note_item(self, item: Any) -> None:
        if self._output is not None:
            with self._watch.shield:
                if type(item) is dict or is_item(item):
                    self._output.add_item(item)

    def note_request(self, request: Request) -> None:
        if self._output is not None:
            with self._watch.shield:
                self._output.add_request(request, self._crawl.shown(request.url))

    def finish(self, outcome: Outcome) -> None:
        self._watch.note_end_of_request()
        with self._watch.shield:
            self._watch.gate.finish(self._items, outcome)
            if outcome.found is None:
                super().finish(outcome)
            else:
                self._take_in(outcome, outcome.found)
        # These hold the page, and the watcher lives on until the last item has left the pipelines.
        self._comparison = None
        self._output = None

    async def admit(self, item: Any, outcome: Outcome) -> None:
        if outcome.entry is None or self._crawl.command:
            return
        with self._watch.shield:
            if self._watch.gate.counts_as_delivery(item, outcome):
                self._items.page = self._items.page or await self._name_of(outcome)
                await self._watch.gate.admit(item, outcome, self._items)

    def take_back(self, item: Any) -> None:
        with self._watch.shield:
            try:
                self._watch.gate.take_back(item, self._items)
            except Exception:
                self._watch.gate.note_loss("an item that wasn't delivered couldn't be noted")
                raise

    # Before the callback

    async def _compare(self, outcome: Outcome) -> PageComparison | None:
        """Give a page its status, and put that into the request's meta."""
        new, found, recorder = outcome.entry, outcome.found, self._recorder
        if new is None or found is None or (outcome.old is None and not outcome.has_callback):
            return None
        if not self._is_incidental(outcome):
            self._watch.keep_crawl(recorder)
        if urls.is_self_redirect(new):
            return None

        # The history has taken in a suspect, unless that was nothing like the page.
        old = found.good if outcome.old and notes.is_block_page(outcome.old) else outcome.old
        is_refetch = outcome.decision is Decision.REFETCH
        comparison = PageComparison(await self._name_of(outcome), recorder.owner.spider, new, old, is_refetch)
        await recorder.store.read(comparison.load)
        if not outcome.has_callback and comparison.seen is None:
            return None  # The shell may replace a spider's page, but robots.txt is nobody's.

        comparison.begin(outcome.page.document if outcome.page else None)
        outcome.request.meta[STATUS_META] = self._status_to_report(comparison).value
        if comparison.status is Status.UNCHANGED and outcome.callback:
            comparison.may_be_skipped = self._watch.reads_status(outcome.request, outcome.callback)
        if comparison.status is Status.CHANGED and old and notes.has_links(old):
            recorder.tally.changed_listings.add(found.id)
        if self._output is not None and any(difference.is_in_json for difference in comparison.differences):
            self._output.keeps_values = True
        return comparison

    async def _name_of(self, outcome: Outcome) -> bytes:
        """Return the name of a request's page. It leaves out what a redirect has added, such as a session's id."""
        request, found, store = outcome.request, outcome.found, self._recorder.store
        assert found is not None and store.cache is not None
        earlier_urls = request.meta.get("redirect_urls")
        if not earlier_urls or urls.bare(request.url) == request.url:
            return found.name

        # After `/page` -> `/page?sid=1` it is `/page`. After `/page` -> `/other?sid=1` it is "`/other` by `/page`".
        plain_urls = [url for url in earlier_urls if urls.extends(request.url, url)]
        stand_in = request.replace(url=(plain_urls or earlier_urls)[0])
        identity = Identity(stand_in, self._crawl.key_rules, found.identity.headers, outcome.variant).digest
        if not plain_urls:
            identity += urls.bare(request.url).encode()
        alias = store.cache.key(identity)
        return await store.read(self._recorder.first_known, [alias, found.name]) or alias

    def _status_to_report(self, comparison: PageComparison) -> Status:
        return self._recorder.backlog.status_to_report(comparison.status, comparison.seen)

    def _is_incidental(self, outcome: Outcome) -> bool:
        """Return whether a page was fetched for some other end than to see how it is now, as by `scrapy fetch`."""
        return bool(self._crawl.command) or not outcome.has_callback or outcome.decision is Decision.REFETCH

    # After the callback

    def _take_in(self, outcome: Outcome, found: Found) -> None:
        """Take in what the callback has read and yielded, or that the page has failed."""
        comparison = self._comparison
        if comparison is None and not outcome.has_callback:
            return
        self._recorder.tally.counts.items += outcome.item_count
        if comparison and outcome.entry:
            comparison.new = outcome.entry  # a suspect has been given a key of its own

        if cause := _why_unchecked(outcome):
            # A block page says nothing about the spider's health, but an API's own empty answer does.
            is_empty_answer = comparison is not None and not outcome.is_rejected and comparison.has_same_envelope()
            self._count_failure(outcome, found, cause, is_empty_answer)
            if is_empty_answer:
                self._survey(outcome, found, None)
        elif comparison or self._output:
            readings = Readings(merge(outcome.traces), outcome.page.document) if outcome.page else None
            if comparison:
                self._record(outcome, comparison, comparison.conclude(readings, self._output))
                self._recorder.tally.succeed(found.name)
            self._survey(outcome, found, readings)

    def _count_failure(self, outcome: Outcome, found: Found, cause: str, is_empty_answer: bool) -> None:
        is_stale = outcome.source is Source.STALE
        may_be_retried = not (outcome.is_final or is_stale or outcome.is_rejected)
        if (
            may_be_retried
            or outcome.decision not in (Decision.MISS, Decision.REVALIDATE)
            or self._crawl.options.offline
        ):
            return
        kind = FailureKind.EMPTY if is_empty_answer else _kind_of_failure(outcome)
        page = FailedPage(self._crawl.shown(outcome.request.url), cause)
        self._recorder.tally.fail(found.name, Failure(page, kind, found.good is not None, _is_listing(outcome, found)))
        if is_stale:
            self._recorder.tally.counts.stale += 1

    def _record(self, outcome: Outcome, comparison: PageComparison, digests: Digests) -> None:
        tally, new = self._recorder.tally, comparison.new
        item_values = self._output.values if self._output else set()
        differences = most_telling_first(comparison.differences, item_values)
        details = [asdict(without_tokens(difference, notes.is_personal(new))) for difference in differences]
        is_incidental = self._is_incidental(outcome)
        reported = self._status_to_report(comparison)
        self._recorder.submit(
            PageSeen(comparison.name, new.url, new.key, digests, comparison.status, details, is_incidental)
        )

        if not is_incidental:
            tally.counts.checked += 1
            if comparison.status is not Status.NEW:
                tally.counts.rechecked += 1
        if reported in (Status.CHANGED, Status.GONE) or comparison.status is Status.CHANGED:
            tally.counts.differing += 1
        if new.head.status in GONE_CODES:
            tally.counts.not_found += 1
        if comparison.was_skipped:
            tally.counts.skipped += 1
        if outcome.callback and outcome.was_called and comparison.old and comparison.status is not Status.GONE:
            tally.noise.count(outcome.callback.name, differences, item_values, comparison.is_unused)
        if outcome.has_callback:
            self._crawl.summary.count(reported.value)
            if comparison.is_unused:
                self._crawl.summary.count(Status.UNUSED.value)

    def _survey(self, outcome: Outcome, found: Found, readings: Readings | None) -> None:
        """Make the health checks on a page, if it is one that the callback was meant to get something out of."""
        recorder, comparison, entry = self._recorder, self._comparison, outcome.entry
        if outcome.callback is None or recorder.store.cache is None or entry is None or entry.head.status >= 300:
            return
        is_unread = self._output is not None and not outcome.was_called  # as when it has a meta refresh
        # A spider that has had enough raises this on each page that was still on its way. Its crawl is `unfinished`.
        has_closed_spider = isinstance(outcome.error, CloseSpider)
        if is_unread or has_closed_spider or self._crawl.command:
            return

        is_same = False
        if comparison is not None and comparison.status is Status.UNCHANGED:
            is_same = self._status_to_report(comparison) is not Status.CHANGED
        page = ParsedPage(
            code=self._watch.code_of(outcome.request, outcome.callback, recorder.store.cache),
            entry=entry,
            readings=readings,
            output=None if outcome.was_fetched_again else self._output,
            error=outcome.error,
            comparison=comparison,
            is_same=is_same,
            is_below_change=outcome.route.parent in recorder.tally.changed_listings,
        )
        findings = recorder.tally.survey.count(page)
        if comparison is not None and page.output is not None:
            is_dead_end = page.old is not None and notes.has_links(page.old) and not page.output.requests
            if is_dead_end and recorder.total.totals:
                # If the crawl comes out short, this is where to look.
                findings.append(FailingPage(recorder.total.id, entry.key, entry.url))
            has_failed = any(isinstance(finding, FailingPage) for finding in findings)
            self._count_parsed(outcome, found, page, has_failed)
        for finding in findings:
            recorder.submit(finding)

    def _count_parsed(self, outcome: Outcome, found: Found, page: ParsedPage, has_failed: bool) -> None:
        """Count a download that the callback has been through, and whether it looks like a block page.

        To read a page's text takes longer than to parse it. So that is done only for a page on which a check has
        failed, or at the start of a crawl that gives no items, and not for every page of a spider with sparse ones.
        """
        counts = self._recorder.tally.counts
        counts.parsed += 1
        may_be_blocked_from_start = not counts.items and counts.parsed - counts.barren <= FIRST_PAGES
        if (has_failed or may_be_blocked_from_start) and is_barren(page, found.good):
            counts.barren += 1
            if _is_listing(outcome, found):
                counts.barren_listings += 1


def _why_unchecked(outcome: Outcome) -> str:
    """Return why a request has told nothing about how its page is now, or "" if it has."""
    if outcome.problem:
        return outcome.problem
    if outcome.entry is not None and notes.is_block_page(outcome.entry):
        return notes.suspicion_cause(outcome.entry) or "it is a block page"
    return "its answer was rejected" if outcome.is_rejected else ""


def _is_listing(outcome: Outcome, found: Found) -> bool:
    """Return whether many pages may be lost with this one.

    That goes for a redirect's target too. Of a hundred redirects to `/blocked`, the dupe filter lets one through.
    """
    if "redirect_urls" in outcome.request.meta:
        return True
    return found.good is not None and notes.has_links(found.good)


def _kind_of_failure(outcome: Outcome) -> FailureKind:
    if not outcome.problem or outcome.status == TOO_MANY_REQUESTS:
        return FailureKind.REFUSED
    if not outcome.status or is_server_error(outcome.status):
        return FailureKind.UNANSWERED
    return FailureKind.REFUSED


def mentions(cache: Cache, callback: Callback, field: str) -> bool:
    """Return whether a field's own name, such as `price` of `offers.price`, is among a callback's strings."""
    _, _, name = field.rpartition(".")
    return zlib.crc32(cache.key(name.encode(errors="replace"))) in callback.strings
