"""Begin an exchange for each request of a crawl, follow it out of the downloader, and close the crawl."""

import atexit
import time
from functools import partial
from importlib.util import find_spec
from typing import Any

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from .. import signals, upstream
from ..errors import StoreError
from ..model.route import ROUTE_META, SENDER, Role, Route
from ..runtime.waiting import wait_while
from ..tracking.causes import HANDED_ON
from ..tracking.page import Page
from . import plugin
from .addon import check_components
from .context import Crawl
from .exchange import Exchange, Source, exchange_of
from .linking import Linker
from .negotiation import Rotation

LATE_READS_SECONDS = 0.5


class Coordinator:
    """The exchanges of one crawl. Each of the add-on's components gets to it with `Coordinator.of(crawler)`."""

    @classmethod
    def of(cls, crawler: Crawler) -> "Coordinator":
        """Return the crawler's own, which is made at the first call and goes when the crawler does."""
        if "_bcache" not in vars(crawler):
            vars(crawler)["_bcache"] = coordinator = cls(crawler)
            coordinator._connect()
        return vars(crawler)["_bcache"]  # type: ignore[no-any-return]

    def __init__(self, crawler: Crawler) -> None:
        check_components(crawler.settings)
        self.crawl = Crawl(crawler)
        self.linker = Linker(self.crawl)
        self.rotation = Rotation(self.crawl)
        self.items: dict[int, list[Exchange]] = {}  # where the items on their way to the pipelines are from, by id()
        self.arrivals = 0
        self._fetch: upstream.Fetch | None = None
        self._unfinished: set[Exchange] = set()
        self._originals: dict[Request, Exchange] = {}  # those whose pages these requests fetch again
        self._read_late: dict[Page, Exchange] = {}

    def _connect(self) -> None:
        crawl, connect = self.crawl, self.crawl.crawler.signals.connect
        if not crawl.tracks:
            upstream.warn_of_untested(scrapy.__version__)
        if crawl.options.enabled:
            crawl.prepare()
            if find_spec("scrapy_bcache.monitoring"):
                self._monitor = load_object("scrapy_bcache.monitoring.extension.Monitor").from_crawler(crawl.crawler)
            connect(self._take_back, scrapy.signals.item_dropped)
            connect(self._take_back, scrapy.signals.item_error)
            connect(self._scheduled, scrapy.signals.request_scheduled)
            connect(self._spider_error, scrapy.signals.spider_error)
            connect(self._closed, scrapy.signals.spider_closed)

    def open(self) -> None:
        """Start to follow the crawl's requests. This needs its engine, which is made after the components."""
        crawl = self.crawl
        if not crawl.options.enabled:
            return
        # Arguments from the command line are strings. Scrapyd gives each run a `_job` of its own.
        crawl.arguments = {
            n: value for n, value in vars(crawl.spider).items() if isinstance(value, str) and n[0] != "_"
        }
        self._fetch = upstream.wrap_fetch(crawl.engine, self.fetch)
        atexit.register(self._save_at_exit)
        own = crawl.cache(None)
        try:
            # Code that is already running when the first trimmed page comes couldn't be held back for it any more.
            may_be_trimmed = own.cache.has_trimmed_pages() if own.cache else bool(crawl.options.database_url)
        except StoreError:
            may_be_trimmed = False
        if crawl.tracks and (may_be_trimmed or own.compacts):
            crawl.plugins.load(plugin.REFETCH)

    def _take_back(self, item: Any, response: Any) -> None:
        if exchange := exchange_of(response):
            for watcher in exchange.watchers:
                watcher.take_back(item)

    def _scheduled(self, request: Request) -> None:
        meta = request.meta
        if ROUTE_META not in meta:  # it comes straight from `engine.crawl`
            meta[ROUTE_META] = self.linker.link(SENDER.get(), request, is_scheduled=True).pack()

    # Through the downloader

    def fetch(self, request: Request) -> "Deferred[Response | Request]":
        """Take a request through the downloader middlewares. The engine calls this in the place of its downloader."""
        crawl, packed, caller = self.crawl, request.meta.pop(ROUTE_META, None), SENDER.get()
        if crawl.command is None:
            self._find_command(request, packed is not None)
        if crawl.command:
            crawl.plugins.load(plugin.COMMANDS).adapt(request)
        route = self.linker.link(caller, request, is_scheduled=False) if packed is None else Route.unpack(packed)
        if route.dont_filter is not None:
            request.dont_filter = route.dont_filter
        is_awaited = not (route.is_scheduled or route.is_internal or caller is None or caller.is_over)
        exchange = Exchange(crawl, request, route, caller if is_awaited else None, self._originals.pop(request, None))
        self._unfinished.add(exchange)
        return self._pass_middlewares(exchange)

    def _find_command(self, request: Request, is_scheduled: bool) -> None:
        command = upstream.command_behind(self.crawl.engine, request)
        if command or is_scheduled:
            self.crawl.command = command

    def _pass_middlewares(self, exchange: Exchange) -> "Deferred[Any]":
        assert self._fetch is not None
        outer = SENDER.set(exchange.sender)  # for what middlewares download on the way, such as robots.txt
        try:
            return self._fetch(exchange.request).addBoth(self._leave_downloader, exchange)
        finally:
            SENDER.reset(outer)

    def _leave_downloader(self, result: Response | Request | Failure, exchange: Exchange) -> Any:
        """Follow an exchange out of the downloader middlewares, and return what the engine gets."""
        error = result.value if isinstance(result, Failure) else None
        exchange.leave_downloader(error)
        if resend := exchange.resend:  # a middleware has gone by a trimmed page that couldn't answer it
            self._finish(exchange)
            return resend
        if not isinstance(result, Request):
            if exchange.problem and exchange.fall_back(is_dropped=isinstance(error, IgnoreRequest)):
                return self._pass_middlewares(exchange)
            if exchange.entry is None or exchange.is_rejected:
                refusal = next(filter(None, [one.refuse(exchange) for one in exchange.plugins]), None)
                result = Failure(refusal) if refusal else result  # type: ignore[no-untyped-call]
            if isinstance(result, Failure) or exchange.source in (None, Source.HIT, Source.STALE):
                return self._arrive(result, exchange)
        return deferred_from_coro(self._pass_on(result, exchange))

    async def _pass_on(self, result: Response | Request, exchange: Exchange) -> Any:
        """Go on with what takes time: a page that the server was asked about, or a request in a response's place."""
        is_retry = isinstance(result, Request) and not self.linker.is_redirect(exchange, result)
        if is_retry and exchange.entry is not None:
            exchange.reject()
        if exchange.entry and exchange.source in (Source.DOWNLOAD, Source.REVALIDATED) and not exchange.is_rejected:
            for watcher in exchange.watchers:
                await watcher.page_checked(exchange.outcome())
        if isinstance(result, Response):
            return self._arrive(result, exchange)
        if exchange.original and not is_retry:
            exchange.store_as(None)  # where the redirect leads is unknown, so nothing is replaced yet
        if ROUTE_META not in result.meta:
            route = exchange.route_again() if is_retry else await self.linker.redirect(exchange, result)
            result.meta[ROUTE_META] = route.pack()
        self._finish(exchange)
        return result

    def _arrive(self, result: Response | Failure, exchange: Exchange) -> Response | Failure:
        self.arrivals += 1
        is_failure = isinstance(result, Failure)
        exchange.arrive(None if isinstance(result, Failure) else result)
        if exchange.original and not is_failure:
            return result  # it ends with the exchange whose page it has fetched
        if is_failure and exchange.has_callback and exchange.request.errback and not exchange.original:
            exchange.request.errback = self.wrap_errback(exchange)
        elif is_failure or not exchange.has_callback:
            self.end(exchange)
        return result

    # The guard sets this, to have the errback of a failed download run like a callback.
    wrap_errback: Any

    async def send(self, request: Request, route: Route, original: Exchange | None = None) -> Response | Request:
        """Download for the cache's own ends, past the scheduler and Scrapy's count of pages, but with its retries.

        The response isn't stored, unless it is the page of an `original`. A redirect to another URL is returned.
        """
        request.meta.pop("retry_times", None)
        request.meta[ROUTE_META] = route._replace(is_internal=True, dont_filter=None).pack()
        while True:
            if original is not None:
                self._originals[request] = original
            result = await maybe_deferred_to_future(self.fetch(request))
            if isinstance(result, Response) or result.url != request.url:
                return result
            request = result

    # Ending

    def end(self, exchange: Exchange) -> None:
        """End an exchange, and go on recording its page for as long as anybody holds on to it."""
        page, resend = exchange.page, exchange.resend
        self._finish(exchange)
        if page is not None:
            page.on_activity = partial(self._late_activity, exchange)
        if resend is not None:
            try:
                self.crawl.engine.crawl(resend)
            except RuntimeError:  # the spider is closing
                upstream.enqueue_while_closing(self.crawl.engine, resend)

    def _finish(self, exchange: Exchange) -> None:
        self._unfinished.discard(exchange)
        self._unfinished.discard(exchange.refetched)
        exchange.finish()

    def _late_activity(self, exchange: Exchange, page: Page) -> None:
        sender, is_closed = SENDER.get(), self.crawl.writer.is_closed
        is_elsewhere = is_closed or (sender and sender.role is Role.CALLBACK and sender.exchange is not None)
        if is_elsewhere and not (page.is_trimmed or page.read_whole):
            # An edit of that other code couldn't be met by fetching this page ahead.
            page.use_whole(HANDED_ON)
        if not (self._read_late or is_closed):
            call_later(LATE_READS_SECONDS, self._save_late_reads)
        self._read_late[page] = exchange
        if is_closed:
            self._save_late_reads()

    def _save_late_reads(self) -> None:
        pages, self._read_late = self._read_late, {}
        for page, exchange in pages.items():
            exchange.save([(transaction, trace) for transaction, trace in page.drain() if trace])

    def _spider_error(self, response: Any) -> None:
        """End the exchange if a middleware has raised from `process_spider_exception`, which passes no guard."""
        exchange = exchange_of(response)
        if exchange is not None and not exchange.is_over and not exchange.sender.is_yielding:
            self.end(exchange)

    def _finish_all(self) -> None:
        atexit.unregister(self._save_at_exit)
        for exchange in list(self._unfinished):
            self._finish(exchange)
        self._save_late_reads()

    def _begin_closing(self, reason: str | None) -> None:
        """Have all that is left written. `reason` is None if no spider has been closed."""
        crawl = self.crawl
        crawl.send(signals.cache_closing, reason=reason)
        crawl.scratch.close(is_finished=reason == "finished")
        crawl.writer.begin_closing(may_compact=reason is not None)

    def _save_at_exit(self) -> None:
        """Save all that is left after `scrapy shell` or a second Ctrl-C, which close no spider."""
        self._finish_all()
        self._begin_closing(None)
        while self.crawl.writer.is_running:
            time.sleep(0.01)

    async def _closed(self, reason: str) -> None:
        crawl, options = self.crawl, self.crawl.options
        self._finish_all()
        lines = [line for one in list(crawl.plugins.values()) for line in await one.close()]
        self._begin_closing(reason)
        await wait_while(lambda: crawl.writer.is_running)
        for name, store in crawl.caches.items():
            if store.errors:
                crawl.summary.count("error", store.errors)
            if store.compactions:
                crawl.summary.compacted(name, store.compactions)
        crawl.summary.log(lines, expects_old_pages=options.has_chosen_expiry or options.offline)
        crawl.send(signals.cache_closed)
