"""What the driver asks about trimmed pages: whether one will do, and what to do when it can't answer."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

from scrapy import Request
from scrapy.exceptions import StopDownload
from scrapy.http import Response

from .. import signals, upstream
from ..errors import BCacheError, PageChanged, RefetchFailed, TrimmedPageMiss
from ..runtime.context import Crawl
from ..runtime.decide import Objection
from ..runtime.outcome import Decision, Outcome, Source
from ..runtime.response import STATUS_META
from ..runtime.writer import CrawlCache
from ..store.entry import Entry
from ..tracking.trace import Callback
from ..tracking.walk import lost_queries
from .addresses import TemporaryAddresses
from .prefetch import Lesson, Prefetch
from .runner import Runner, Stalled

logger = logging.getLogger("scrapy_bcache")

Download = Callable[[], Coroutine[Any, Any, Response | Request]]


class Switch(NamedTuple):
    """What has come of putting a fresh page in the place of a trimmed one, under a callback that is waiting."""

    failure: BCacheError | None = None
    may_store: bool = True  # the fresh page


class _QuietMiss(TrimmedPageMiss, StopDownload):
    """A miss in a signal handler, which will be mended. Scrapy logs any exception there but this kind."""

    def __init__(self, miss: TrimmedPageMiss) -> None:
        Exception.__init__(self, *miss.args)
        vars(self).update(vars(miss), fail=False)


class Refetching:
    """Sees to it that a callback gets right answers from a trimmed page, or else the whole page."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self.runner = Runner()
        self._addresses = TemporaryAddresses(crawl)
        self._prefetches: dict[tuple[CrawlCache | None, Callback | None], Prefetch] = {}
        self._prefetched: WeakSet[Request] = WeakSet()

    def _prefetch_for(self, outcome: Outcome) -> Prefetch:
        assert outcome.callback is not None
        if (outcome.store, outcome.callback) not in self._prefetches:  # its page has stood in for a suspect
            self._prefetches[outcome.store, outcome.callback] = Prefetch(outcome.callback, lost_at=0)
        return self._prefetches[outcome.store, outcome.callback]

    # Before the callback

    async def check(self, outcome: Outcome, needs_whole_page: bool) -> Objection | None:
        """Say whether a trimmed page had better be downloaded before its callback starts."""
        if outcome.route.replayed_redirects:
            await self._addresses.look_at(outcome)
        entry, callback, store = outcome.old, outcome.callback, outcome.store
        if entry is None or callback is None or store is None:
            return None
        if (store, callback) not in self._prefetches:
            lost_at = await store.recall(_loss_memo(callback))
            self._prefetches.setdefault((store, callback), Prefetch(callback, lost_at or 0.0))
        if self._crawl.options.offline or needs_whole_page:
            return None
        prefetch = self._prefetch_for(outcome)
        if prefetch.rules_out(entry):
            return Objection.TOO_TRIMMED
        if await prefetch.is_needed(entry, outcome.request):
            self._prefetched.add(outcome.request)
            return Objection.TOO_TRIMMED
        return None

    def request_to_try_instead(self, outcome: Outcome, status: int) -> Request | None:
        """See the server's answer for a page that is stored trimmed. Return a request to try in its place, if any."""
        self.note_download_ended(outcome)
        return self._addresses.request_for_link(outcome, status)

    def note_download_ended(self, outcome: Outcome) -> None:
        """Note that a download has come back or has failed. If it is a probe, its callback now has a limited time."""
        if outcome.request in self._prefetched:
            self._prefetch_for(outcome).probe.start_clock(outcome.request)

    # A miss

    def note_miss(self, outcome: Outcome, miss: TrimmedPageMiss) -> None:
        """Note that a trimmed page couldn't answer, which casts doubt on its callback's other pages."""
        self._prefetch_for(outcome).has_missed = True
        self._crawl.send(signals.page_missed, request=outcome.request, question=miss.question)

    @staticmethod
    def quietly(miss: TrimmedPageMiss) -> TrimmedPageMiss:
        """Return the error for a miss that will be mended by sending its request again, such that nobody logs it."""
        return _QuietMiss(miss) if upstream.is_in_signal_handler() else miss

    def wait_for(self, download: Download, outcome: Outcome, miss: TrimmedPageMiss) -> Response | Request | BCacheError:
        """Suspend the calling code while its page is downloaded. Return the download, or the error for the spider."""
        prefetch = self._prefetch_for(outcome)
        if outcome.source is Source.STALE:  # the download has just been tried
            return self.report_failure(outcome, miss.question)
        if prefetch.has_stalled:
            return self.report_failure(outcome, miss.question, "the last such download never came back")
        try:
            return self.runner.wait(download(), self._crawl.patience(outcome.request))
        except (Exception, asyncio.CancelledError) as error:  # a second Ctrl-C cancels every download
            if isinstance(error, Stalled):  # a downloader middleware may be waiting for the code that waits here
                prefetch.has_stalled = True
                self._note_loss(outcome)
            error.__traceback__ = None  # Twisted keeps the error in a cycle, which would keep the response alive
            return self.report_failure(outcome, miss.question, f"{type(error).__name__}: {error}")

    def switch(self, outcome: Outcome, fresh: Outcome, miss: TrimmedPageMiss) -> Switch:
        """Put a download's page in the place of a trimmed one, if it gives the same answers to what has been asked."""
        page, old = outcome.page, outcome.entry
        assert page is not None and old is not None
        if fresh.entry is None:
            cause = fresh.problem or "the cache couldn't take the page"
            return Switch(self.report_failure(outcome, miss.question, cause))
        self._crawl.summary.refetched(fresh.entry.url, miss, _has_changed(fresh))
        if fresh.page is None:  # it isn't HTML any more
            return Switch(self.report_change(outcome, miss), may_store=False)

        # It may be a block page, which no callback has had the chance to show.
        is_like_the_page = not lost_queries(old.traces, fresh.page.document)
        if fresh.entry.head.status == old.head.status:
            with suppress(PageChanged):
                page.switch_to(fresh.page)
                return Switch(may_store=is_like_the_page)
        return Switch(self.report_change(outcome, miss), may_store=is_like_the_page)

    def report_failure(self, outcome: Outcome, question: str, cause: str | None = None) -> RefetchFailed:
        """Log that a page couldn't be fetched again, and return the error for the spider."""
        url = self._crawl.shown(outcome.request.url)
        cause = cause or outcome.problem or "a middleware dropped it"
        error = RefetchFailed(
            f"The trimmed copy of {url} can't answer {question}, and fetching it again failed ({cause})"
        )
        self._crawl.summary.count("refetch_failed")
        logger.error("%s", error)
        return error

    def report_change(self, outcome: Outcome, miss: TrimmedPageMiss) -> PageChanged:
        """Log that a page is no longer the one that a callback began with, and return the error for the spider."""
        self._note_loss(outcome)
        error = PageChanged(
            f"The trimmed copy of {self._crawl.shown(outcome.request.url)} can't answer {miss.question}, and the page "
            "has changed in what was read of it before. The rest of that callback's output is dropped, and the next "
            "crawl will get the new page."
        )
        self._crawl.summary.count("page_changed")
        logger.error("%s", error)
        return error

    def give_up(self, outcome: Outcome, miss: TrimmedPageMiss) -> TrimmedPageMiss:
        """Log a miss in code that can't wait for a download, and return the error for that code."""
        self._note_loss(outcome)
        self._crawl.summary.count("refetch_failed")
        logger.error(
            "In code that can't wait for a download, such as a signal handler or a task or thread of its own, %s. "
            "The next crawl will fetch that callback's pages first.",
            miss,
        )
        return miss

    def _note_loss(self, outcome: Outcome) -> None:
        """Have this crawl and the next ones fetch the callback's trimmed pages first, as a miss couldn't be mended."""
        prefetch, store = self._prefetch_for(outcome), outcome.store
        if store is not None and not prefetch.has_noted_loss:
            prefetch.has_noted_loss = True
            prefetch.lost_at = store.now()
            store.remember(_loss_memo(prefetch.callback), prefetch.lost_at)

    # After the callback

    def finish(self, outcome: Outcome, reason_for_whole: str) -> None:
        """If a page was fetched for more of its content, learn whether its trimmed copy would have been enough."""
        old, request = outcome.old, outcome.request
        was_prefetched = request in self._prefetched
        is_refetch = outcome.decision is Decision.REFETCH
        if old is None or outcome.is_fetched_in_place or not (was_prefetched or is_refetch):
            return
        was_downloaded = outcome.source is Source.DOWNLOAD and outcome.entry is not None and not outcome.is_rejected
        trimmed_page = old.page(request.url) if was_downloaded and outcome.was_called else None
        miss = trimmed_page.first_miss(outcome.traces) if trimmed_page else None

        if was_prefetched:
            prefetch = self._prefetch_for(outcome)
            if outcome.source is Source.STALE:
                prefetch.learn(request, Lesson.FAILED)
            elif trimmed_page is None:
                prefetch.learn(request, Lesson.NOTHING)
            elif miss is not None:
                prefetch.learn(request, Lesson.NEEDED)
            else:
                example = outcome.traces if _has_new_query(outcome, old) else ()
                prefetch.learn(request, Lesson.NEEDLESS, example)

        if was_downloaded and is_refetch:
            check = f"a check of whether {outcome.callback_name}() can do with trimmed pages"
            cause = miss or reason_for_whole or check
            self._crawl.summary.refetched(self._crawl.shown(request.url), cause, _has_changed(outcome))


def _has_new_query(outcome: Outcome, old: Entry) -> bool:
    known_queries = {query for trace in old.traces for query in trace.answers}
    return any(query not in known_queries for trace in outcome.traces for query in trace.answers)


def _has_changed(outcome: Outcome) -> bool:
    """Return whether the monitor has found a download to differ from its stored copy."""
    return outcome.request.meta.get(STATUS_META) == "changed"


def _loss_memo(callback: Callback) -> str:
    """Return the name under which a policy remembers when a miss last cost a callback its output."""
    return f"loss in {callback.spider!r} {callback.name}"
