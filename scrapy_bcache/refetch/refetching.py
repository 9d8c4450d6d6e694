"""What the driver asks about trimmed pages: whether one will do, and what to do when it can't answer."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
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
from .prefetch import Prefetch
from .runner import Runner, Stalled

logger = logging.getLogger("scrapy_bcache")

TEMPORARY_REDIRECTS = {302, 303, 307}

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
        """See the server's answer for a page that is stored trimmed. Return a request to try in its place, if any.

        A download link may redirect to a signed address that works for an hour. If that fails now, the link itself
        will lead to a new one.
        """
        request, route = outcome.request, outcome.route
        if request in self._prefetched:
            self._prefetch_for(outcome).probe.start_clock(request)

        is_refetch = outcome.decision is Decision.REFETCH
        has_failed = is_refetch and outcome.old is not None and status >= 300 and status != outcome.old.head.status
        reasons = request.meta.get("redirect_reasons", ())
        has_temporary_address = bool(route.replayed_redirects) and not TEMPORARY_REDIRECTS.isdisjoint(reasons)
        is_safe = request.method == "GET" and route.first_method == "GET"
        if not (has_failed and has_temporary_address and is_safe):
            return None
        meta = {key: value for key, value in request.meta.items() if not str(key).startswith("redirect_")}
        return request.replace(url=request.meta["redirect_urls"][0], meta=meta)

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
            return Switch(
                self.report_failure(outcome, miss.question, fresh.problem or "the cache couldn't take the page")
            )
        self._crawl.summary.refetched(fresh.entry.url, miss, _has_changed(fresh))
        # It may be a block page, which no callback has had the chance to show.
        is_like_the_page = fresh.page is not None and not lost_queries(old.traces, fresh.page.document)
        try:
            if fresh.page is not None and fresh.entry.head.status == old.head.status:
                page.switch_to(fresh.page)
                return Switch(may_store=is_like_the_page)
        except PageChanged:
            pass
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
        if store is not None and not prefetch.is_lost:
            prefetch.is_lost = True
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
            was_enough = trimmed_page is not None and miss is None
            self._prefetch_for(outcome).learn(
                request,
                was_needed=None if trimmed_page is None else miss is not None,
                has_failed=outcome.source is Source.STALE,
                example=outcome.traces if was_enough and _has_new_query(outcome, old) else (),
            )
        if was_downloaded and is_refetch:
            cause = (
                miss or reason_for_whole or f"a check of whether {outcome.callback_name}() can do with trimmed pages"
            )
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
