"""Mend a miss on a trimmed page: fetch it in place if the code that missed can wait, or send the request again."""

import asyncio
import logging

from scrapy.exceptions import StopDownload
from scrapy.http import Response

from .. import signals, upstream
from ..crawl.coordinator import Coordinator
from ..crawl.exchange import Exchange, Phase, Source, exchange_of
from ..errors import BCacheError, PageChanged, RefetchFailed, TrimmedPageMiss
from ..model.route import SENDER, sent_again
from ..runtime.response import STATUS_META
from ..suspects.pages import lost_queries
from .prefetch import Prefetch
from .runner import Runner, Stalled

logger = logging.getLogger("scrapy_bcache")


class _QuietMiss(TrimmedPageMiss, StopDownload):
    """A miss in a signal handler, which will be mended. Scrapy logs any exception there but this kind."""

    def __init__(self, miss: TrimmedPageMiss) -> None:
        Exception.__init__(self, *miss.args)
        vars(self).update(vars(miss), fail=False)


class Misses:
    """Meets the misses on one exchange's trimmed page, for as long as anybody holds on to that page."""

    def __init__(self, coordinator: Coordinator, runner: Runner, exchange: Exchange, prefetch: Prefetch) -> None:
        self._coordinator, self._runner, self._exchange, self._prefetch = coordinator, runner, exchange, prefetch
        self._request, self._crawl = exchange.request, exchange.crawl

    def __call__(self, miss: TrimmedPageMiss) -> None:
        """Return once the page can answer after all, or raise."""
        exchange, request, can_wait = self._exchange, self._request, self._runner.can_wait
        self._prefetch.has_missed = True
        self._crawl.crawler.signals.send_catch_log(signals.page_missed, request=request, question=miss.question)
        if not (can_wait or exchange.is_over) and exchange.phase < Phase.CALLED:
            if exchange.resend is None:
                exchange.replace_with(sent_again(request, exchange.route_again()._replace(question=miss.question)))
            request.errback = None  # the spider is to hear nothing of this try
            raise _QuietMiss(miss) if upstream.is_in_signal_handler() else miss

        failure = exchange.failure or (self._fetch_in_place(miss) if can_wait else self._give_up(miss))
        if failure is not None:
            exchange.fail(failure)
            if can_wait and (sender := SENDER.get()):
                sender.failure = sender.failure or failure
            raise failure

    def _fetch_in_place(self, miss: TrimmedPageMiss) -> BCacheError | None:
        """Download the page while the calling code waits, and switch to it. Return the error if that can't be done."""
        exchange, request = self._exchange, self._request
        if exchange.source is Source.STALE:  # the download has just been tried
            return report_failure(exchange, miss.question, exchange.problem or "")
        if self._prefetch.has_stalled:
            return report_failure(exchange, miss.question, "the last such download never came back")
        route = exchange.route_again()._replace(question=miss.question)
        try:
            result = self._runner.wait(
                self._coordinator.send(request.replace(), route, exchange), self._crawl.patience(request)
            )
        except (Exception, asyncio.CancelledError) as error:  # a second Ctrl-C cancels every download
            if isinstance(error, Stalled):  # a downloader middleware may be waiting for the code that waits here
                self._prefetch.has_stalled = True
                self._note_loss()
            error.__traceback__ = None  # Twisted keeps the error in a cycle, which would keep the response alive
            return report_failure(exchange, miss.question, f"{type(error).__name__}: {error}")

        fresh = exchange_of(result) if isinstance(result, Response) else None
        if fresh is None:  # the next crawl is to follow the redirect
            exchange.save([], must_refetch=True)
            return self._report_change(miss)
        failure = self._switch(fresh, miss)
        if failure is None:
            exchange.replace_with(refetched=fresh)
        if failure is not None or exchange.is_over:
            self._coordinator.end(fresh)
        return failure

    def _switch(self, fresh: Exchange, miss: TrimmedPageMiss) -> BCacheError | None:
        page, old = self._exchange.page, self._exchange.entry
        assert page is not None and old is not None
        if fresh.entry is None:
            return report_failure(self._exchange, miss.question, fresh.problem or "the cache couldn't take the page")
        self._crawl.summary.refetched(fresh.entry.url, miss, fresh.request.meta.get(STATUS_META) == "changed")
        try:
            if fresh.page is not None and fresh.entry.head.status == old.head.status:
                page.switch_to(fresh.page)
                return None
        except PageChanged:
            pass
        if fresh.page is None or lost_queries(old.traces, fresh.page.document):
            fresh.store_as(None)  # it may be a block page, which no callback has had the chance to show
        return self._report_change(miss)

    def _report_change(self, miss: TrimmedPageMiss) -> PageChanged:
        self._note_loss()
        error = PageChanged(
            f"The trimmed copy of {self._crawl.shown(self._request.url)} can't answer {miss.question}, and the page "
            "has changed in what was read of it before. The rest of that callback's output is dropped, and the next "
            "crawl will get the new page."
        )
        self._crawl.summary.count("page_changed")
        logger.error("%s", error)
        return error

    def _give_up(self, miss: TrimmedPageMiss) -> TrimmedPageMiss:
        self._note_loss()
        self._crawl.summary.count("refetch_failed")
        logger.error(
            "In code that can't wait for a download, such as a signal handler or a task or thread of its own, %s. "
            "The next crawl will fetch that callback's pages first.",
            miss,
        )
        return miss

    def _note_loss(self) -> None:
        """Have this crawl and the next ones fetch the callback's trimmed pages first, as a miss couldn't be mended."""
        prefetch, store = self._prefetch, self._exchange.store
        assert store is not None and store.cache is not None
        if not prefetch.is_lost:
            prefetch.is_lost, prefetch.lost_at = True, store.cache.now()
            store.remember(loss_memo(prefetch.callback.spider, prefetch.callback.name), prefetch.lost_at)


def loss_memo(spider: str, callback: str) -> str:
    """Return the name under which a policy remembers when a miss last cost a callback its output."""
    return f"loss in {spider!r} {callback}"


def report_failure(exchange: Exchange, question: str, cause: str) -> RefetchFailed:
    """Log that a page couldn't be fetched again, and return the error for the spider."""
    url = exchange.crawl.shown(exchange.request.url)
    error = RefetchFailed(f"The trimmed copy of {url} can't answer {question}, and fetching it again failed ({cause})")
    exchange.crawl.summary.count("refetch_failed")
    logger.error("%s", error)
    return error
