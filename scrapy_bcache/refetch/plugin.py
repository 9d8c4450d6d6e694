"""Attach prefetching and the mending of misses to the exchanges that have a trimmed page."""

from collections.abc import Iterable
from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..crawl.coordinator import Coordinator
from ..crawl.decide import Decision, Objection
from ..crawl.exchange import Exchange, Phase, Source, exchange_of
from ..crawl.plugin import Plugin
from ..model.http import REDIRECTS
from ..model.route import NO_ROUTE
from ..runtime.response import STATUS_META
from ..runtime.writer import CrawlCache
from ..store.entry import Entry
from ..tracking.trace import Callback
from .misses import Misses, loss_memo, report_failure
from .prefetch import Prefetch
from .runner import Runner

TEMPORARY_REDIRECTS = {302, 303, 307}
MAX_REDIRECTS = 20


class Refetching(Plugin[Exchange]):
    """Sees to it that a callback gets right answers from a trimmed page, or else the whole page."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._coordinator = Coordinator.of(crawler)
        self._coordinator.crawl.runner = self.runner = Runner()
        self._prefetches: dict[tuple[CrawlCache | None, Callback | None], Prefetch] = {}
        self._prefetched: WeakSet[Exchange] = WeakSet()

    async def check(self, exchange: Exchange, entry: Entry | None) -> Objection | None:
        callback, store = exchange.callback, exchange.store
        if entry is None or not entry.is_trimmed or callback is None or store is None:
            return None
        if (store, callback) not in self._prefetches:
            lost_at = await store.recall(loss_memo(callback.spider, callback.name))
            self._prefetches.setdefault((store, callback), Prefetch(callback, lost_at or 0.0))
        prefetch = self._prefetches[store, callback]
        if exchange.crawl.options.offline or exchange.reason_for_whole():
            return None
        if prefetch.rules_out(entry):
            return Objection.TOO_TRIMMED
        if await prefetch.is_needed(entry, exchange):
            self._prefetched.add(exchange)
            return Objection.TOO_TRIMMED
        return None

    def restore(self, exchange: Exchange, entry: Entry, response: Response) -> Response:
        page, prefetch = exchange.page, self._prefetches.get((exchange.store, exchange.callback))
        if page is not None and page.is_trimmed and prefetch is not None:
            page.on_miss = Misses(self._coordinator, self.runner, exchange, prefetch)
        return response

    async def after_download(self, exchange: Exchange, response: Response) -> Response:
        if exchange in self._prefetched:
            self._prefetches[exchange.store, exchange.callback].probe.start_clock(exchange)
        old, meta = exchange.old, exchange.request.meta
        has_failed = (
            exchange.decision is Decision.REFETCH and old is not None and 300 <= response.status != old.head.status
        )
        was_led_here = exchange.route.replayed_redirects and TEMPORARY_REDIRECTS & set(meta.get("redirect_reasons", ()))
        return await self._from_first_url(exchange) or response if has_failed and was_led_here else response

    async def _from_first_url(self, exchange: Exchange) -> Response | None:
        """Download a page by way of the URL that has led to it before. The address given then may have expired."""
        request = exchange.request
        meta = {key: value for key, value in request.meta.items() if not str(key).startswith("redirect_")}
        result: Request | Response = request.replace(url=request.meta["redirect_urls"][0], meta=meta)
        if request.method != "GET" or exchange.route.first_method != "GET":
            return None
        for _ in range(MAX_REDIRECTS):
            if isinstance(result, Request):
                result = await self._coordinator.send(result, NO_ROUTE)
        if isinstance(result, Request) or result.status in REDIRECTS or result.status >= 400:
            return None
        fetched = exchange_of(result)
        return fetched.download.replace(url=request.url, request=None) if fetched and fetched.download else None

    def refuse(self, exchange: Exchange) -> Exception | None:
        has_failed = exchange.problem or exchange.is_rejected
        if exchange.route.question and exchange.original is None and has_failed:
            return report_failure(exchange, exchange.route.question, exchange.problem or "a middleware dropped it")
        return None

    def finish(self, exchange: Exchange) -> None:
        """If the page was fetched for more of its content, say whether its trimmed copy would have been enough."""
        old, was_prefetched = exchange.old, exchange in self._prefetched
        if old is None or exchange.original or not (was_prefetched or exchange.decision is Decision.REFETCH):
            return
        was_downloaded = exchange.source is Source.DOWNLOAD and exchange.entry is not None and not exchange.is_rejected
        trimmed = old.page(exchange.request.url) if was_downloaded and exchange.phase is Phase.CALLED else None
        miss = trimmed.first_miss(exchange.traces) if trimmed else None
        if was_prefetched:
            known = {query for trace in old.traces for query in trace.answers} if trimmed and not miss else None
            has_news = known is not None and any(trace.answers.keys() - known for trace in exchange.traces)
            self._prefetches[exchange.store, exchange.callback].learn(
                exchange,
                was_needed=miss is not None if trimmed else None,
                has_failed=exchange.source is Source.STALE,
                example=exchange.traces if has_news else (),
            )
        if was_downloaded and exchange.decision is Decision.REFETCH:
            name = exchange.callback.name if exchange.callback else ""
            cause = miss or exchange.reason_for_whole() or f"a check of whether {name}() can do with trimmed pages"
            had_changed = exchange.request.meta.get(STATUS_META) == "changed"
            exchange.crawl.summary.refetched(exchange.crawl.shown(exchange.request.url), cause, had_changed)

    async def close(self) -> Iterable[str]:
        self.runner.close()
        return ()
