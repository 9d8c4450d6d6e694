"""The innermost downloader middleware, which serves hits and keeps downloads."""

from functools import cached_property
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ..pages import without_userinfo
from .errors import OfflineMiss
from .exchange import Exchange
from .heads import with_searches
from .identity import Identities, Identity
from .response import STATUS_META
from .session import Session
from .visit import VISITS

CACHED_SCHEMES = ("http", "https")
LOCAL_SCHEMES = ("file", "data")


class CacheMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._session = Session.of(crawler)
        self._exchanges: WeakKeyDictionary[Request, Exchange] = WeakKeyDictionary()
        self._uncached: WeakKeyDictionary[Request, Identity] = WeakKeyDictionary()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "CacheMiddleware":
        return cls(crawler)

    @cached_property
    def _identities(self) -> Identities:
        assert self._crawler.request_fingerprinter is not None
        has_jars = self._crawler.get_downloader_middleware(CookiesMiddleware) is not None
        fingerprint = self._crawler.request_fingerprinter.fingerprint
        return Identities(fingerprint, self._session.options.ignored_headers, has_jars)

    async def process_request(self, request: Request) -> Response | None:
        session, scheme = self._session, urlparse_cached(request).scheme
        if not session.options.enabled or scheme in LOCAL_SCHEMES:
            return None
        request.meta.pop(STATUS_META, None)
        rendering = session.rendering.key(request)
        identity = self._identities.of(request, rendering)
        exchange = await self._look_up(request, identity) if scheme in CACHED_SCHEMES else None
        if exchange is not None and exchange.is_hit:
            session.count("hit")
            return self._serve(request, exchange)
        if session.options.offline:
            session.missed_offline(without_userinfo(request.url))
            raise OfflineMiss(f"BCACHE_OFFLINE is on, and the cache can't serve {without_userinfo(request.url)}")
        if exchange is None:
            self._uncached[request] = identity
            return None
        if not exchange.is_refetch:
            session.count("revalidate" if exchange.can_serve else "miss")
        if not rendering:  # a page's scripts may show other data although its HTML is the same
            exchange.add_conditions(request)
        self._exchanges[request] = exchange
        return None

    async def _look_up(self, request: Request, identity: Identity) -> Exchange | None:
        session = self._session
        if request.meta.get("dont_cache") or not session.rendering.cacheable(request):
            session.count("uncacheable")
            return None
        cache = session.cache(request.meta.get("bcache_policy"))
        store = await cache.open()
        if store is None:
            session.count("miss")
            return None
        exchange = Exchange(session, cache, store, request, identity)
        await exchange.look_up(request)
        return exchange

    def _serve(self, request: Request, exchange: Exchange) -> Response:
        response = exchange.serve(request, self._identities.live_cookies(request, exchange.identity))
        return self._replayed(request, exchange, response)

    def _replayed(self, request: Request, exchange: Exchange, response: Response) -> Response:
        if exchange.old and self._session.rendering.key(request):
            self._session.rendering.on_hit(request, exchange.old.screenshot)
        return self._hand_on(request, exchange, response)

    def _hand_on(self, request: Request, exchange: Exchange, response: Response) -> Response:
        self._identities.observe(request, exchange.identity, response, cached=True)
        return response

    async def process_response(self, request: Request, response: Response) -> Response:
        exchange = self._exchanges.pop(request, None)
        if exchange is None:
            if identity := self._uncached.pop(request, None):
                self._identities.observe(request, identity, response, cached=False)
            return response if request in VISITS else with_searches(self._decoded(request, response))
        if exchange.remove_conditions(request) and response.status == 304:
            self._session.count("not_modified")
            live_cookies = self._identities.live_cookies(request, exchange.identity)
            return self._replayed(request, exchange, await exchange.renew(request, response, live_cookies))
        if exchange.can_serve and _is_outage(response.status) and not self._will_retry(request, response):
            self._session.count("stale")
            return self._serve(request, exchange)
        response = self._decoded(request, response)
        if exchange.may_keep(response):
            response = await exchange.keep(request, response)
        else:
            self._session.count("uncacheable")
        return self._hand_on(request, exchange, with_searches(response))

    def process_exception(self, request: Request, exception: Exception) -> None:
        if exchange := self._exchanges.get(request):
            exchange.remove_conditions(request)

    def serve_stale(self, request: Request, exception: Exception) -> Response | None:
        exchange = self._exchanges.pop(request, None)
        if exchange is None or not exchange.can_serve or isinstance(exception, IgnoreRequest):
            return None
        self._session.count("stale")
        return self._serve(request, exchange)

    def _will_retry(self, request: Request, response: Response) -> bool:
        retry, meta = self._crawler.get_downloader_middleware(RetryMiddleware), request.meta
        if retry is None or meta.get("dont_retry") or response.status not in retry.retry_http_codes:
            return False
        return bool(meta.get("retry_times", 0) < meta.get("max_retry_times", retry.max_retry_times))

    def _decoded(self, request: Request, response: Response) -> Response:
        """Pages are tracked and stored decoded, so this can't wait for the turn of Scrapy's middleware."""
        if b"Content-Encoding" not in response.headers or 300 <= response.status < 400:
            return response
        decoder = self._crawler.get_downloader_middleware(HttpCompressionMiddleware)
        decoded = decoder.process_response(request, response) if decoder else response
        assert isinstance(decoded, Response)
        return decoded


def _is_outage(status: int) -> bool:
    return status >= 500 or status in (408, 429)
