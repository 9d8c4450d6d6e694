"""What the components of one crawl share."""

import secrets
import zlib
from collections.abc import Callable
from functools import cached_property
from time import time
from typing import Any

from scrapy import Request, Spider
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.python import global_object_name

from ..keys.request import USER_AGENT, KeyRules, LoweredHeaders, is_negotiated, short_hash
from ..keys.trail import Trail
from ..policy import Callback, Entry
from .adapters import Adapters, variant_of
from .cache import Cache
from .misses import callbacks
from .misses.trust import Trust
from .misses.turns import Turns
from .options import Options
from .summary import Summary
from .users.repeats import Repeats
from .users.sessions import Session
from .users.ticket import Aside


class Crawl:
    """What all the visits of one crawl share: its settings, policies and sessions, and its trust in each callback."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats is not None
        self.crawler = crawler
        self.options = Options.from_settings(crawler.settings)
        self.summary = Summary(crawler.stats)
        self.adapters = Adapters(crawler, self.options.offline)
        self.turns = Turns()
        self.process = secrets.token_hex(4)  # tells this run from those before a pause, and from other workers
        self.caches: dict[str, Cache] = {}
        self.asides: dict[Request, Aside] = {}
        # Redirects that would replace a page, by key. They are saved once it is known that they led somewhere good.
        self.undecided: dict[bytes, Callable[[], None]] = {}
        self._started = time()
        self._sessions: dict[Any, Session] = {}
        self._trusts: dict[tuple[Cache, object], Trust] = {}
        self._rotated: dict[Cache, set[str]] = {}
        self._last_headers: dict[bytes, tuple[Any, Any]] = {}

    @property
    def spider(self) -> Spider:
        assert self.crawler.spider is not None
        return self.crawler.spider

    @property
    def engine(self) -> ExecutionEngine:
        assert self.crawler.engine is not None
        return self.crawler.engine

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats(self.options.job_folder)

    @cached_property
    def key_rules(self) -> KeyRules:
        assert self.crawler.request_fingerprinter is not None
        options, fingerprint = self.options, self.crawler.request_fingerprinter.fingerprint
        return KeyRules(fingerprint, options.ignored_headers, options.ignored_params, options.key_meta)

    @cached_property
    def default_headers(self) -> LoweredHeaders:
        """The User-Agent and Accept headers that the settings choose for a request that has none of its own."""
        settings = self.crawler.settings
        agent = getattr(self.spider, "user_agent", settings["USER_AGENT"])
        given = {"User-Agent": agent, **settings.getdict("DEFAULT_REQUEST_HEADERS")}
        headers = Request("data:,", headers={name: value for name, value in given.items() if value}).headers
        return {name.lower(): values for name, values in headers.items() if is_negotiated(name.lower())}

    def new_trail(self) -> Trail:
        """Return the trail of a request that has no ancestors."""
        return Trail(self.repeats.mark)

    def cache(self, policy: str | None) -> Cache:
        """Return the cache of a policy, or of the spider's own if `policy` is None."""
        name = (self.options.policy or self.spider.name) if policy is None else policy
        if name not in self.caches:
            self.caches[name] = Cache(self.options.location(name), self.options)
        return self.caches[name]

    def session_of(self, request: Request) -> Session:
        """Return the session of the cookie jar that a request uses."""
        has_jar = self._cookies is not None and not request.meta.get("dont_merge_cookies")
        name = request.meta.get("cookiejar")
        if (has_jar, name) not in self._sessions:
            self._sessions[has_jar, name] = Session(self._cookies if has_jar else None, name)
        return self._sessions[has_jar, name]

    def variant_of(self, request: Request) -> str:
        """Return the part of a request's key that says how it is fetched. It is empty for a plain download."""
        return variant_of(request, self.adapters.of(request))

    def is_fresh(self, request: Request, entry: Entry, now: float) -> bool:
        """Return whether the settings and the request's meta let an entry be served without asking the server."""
        refresh = request.meta.get("bcache_refresh")
        if refresh is None and self.options.refresh:
            refresh = now - entry.fetched > time() - self._started  # it is from before this crawl
        return not (refresh or self.has_expired(request, entry, now))

    def has_expired(self, request: Request, entry: Entry, now: float) -> bool:
        """Return whether an entry is older than the request or the settings allow."""
        seconds = float(request.meta.get("bcache_expiration_secs", self.options.expiration) or 0)
        return 0 < seconds < now - entry.fetched

    async def trust_of(self, request: Request, cache: Cache) -> Trust:
        """Return what this crawl knows of the request's callback. The cache must be open."""
        functions = callbacks.functions_of(request, self.spider)
        known_by = cache, callbacks.implementation_of(functions[0])
        if known_by not in self._trusts:
            assert cache.policy is not None
            # The hashes are salted, because a password may be among the strings.
            strings = (text.encode(errors="replace") for text in callbacks.strings_of(functions, self.spider))
            hashes = frozenset(map(zlib.crc32, map(cache.policy.key, strings)))
            callback = Callback(str(self.spider.name), callbacks.name_of(functions[0]), hashes)
            lost_at = await cache.recall(_loss_memory(callback))
            self._trusts.setdefault(known_by, Trust(callback, lost_at or 0.0))
        return self._trusts[known_by]

    def note_loss(self, trust: Trust, cache: Cache) -> None:
        """Have this crawl and the next ones fetch a callback's trimmed pages first, as a miss couldn't be mended."""
        assert cache.policy is not None
        if not trust.is_lost:
            trust.is_lost, trust.lost_at = True, cache.policy.now()
            cache.remember(_loss_memory(trust.callback), trust.lost_at)

    async def rotated_headers(self, cache: Cache, chosen: LoweredHeaders, sent: LoweredHeaders) -> set[str]:
        """Return the headers that this project's middlewares have been seen to rotate, this request included."""
        if cache not in self._rotated:
            remembered = await cache.recall(self._rotation_memory)
            self._rotated.setdefault(cache, set(remembered or ()))
        rotated = self._rotated[cache]
        for name in {USER_AGENT, *chosen, *sent}:
            now = chosen.get(name), sent.get(name)
            before = self._last_headers.get(name, now)
            self._last_headers[name] = now
            if before[0] == now[0] and before[1] != now[1] and name.decode("latin-1") not in rotated:
                rotated.add(name.decode("latin-1"))
                cache.remember(self._rotation_memory, sorted(rotated))
        return rotated

    async def download_aside(self, request: Request, aside: Aside) -> Response | Request:
        """Download through the middlewares, with Scrapy's retries. A redirect to another URL is returned."""
        request.meta.pop("retry_times", None)
        while True:
            self.asides[request] = aside
            result = await maybe_deferred_to_future(self.engine.downloader.fetch(request))
            if isinstance(result, Response) or result.url != request.url:
                return result
            request = result

    async def send(self, request: Request) -> Response:
        """Download one hop, and neither look it up nor store it."""
        request.meta["dont_redirect"] = True
        result = await self.download_aside(request, Aside())
        if isinstance(result, Request):
            raise ConnectionError("a downloader middleware turned away a request that opens the session")
        self.summary.count("session_request")
        return result

    @cached_property
    def _cookies(self) -> CookiesMiddleware | None:
        return self.crawler.get_downloader_middleware(CookiesMiddleware)

    @cached_property
    def _rotation_memory(self) -> str:
        """The name under which a policy keeps the rotated headers. Other middlewares must be found out anew."""
        middlewares = self.crawler.settings.getdict("DOWNLOADER_MIDDLEWARES").items()
        names = sorted(one if isinstance(one, str) else global_object_name(one) for one, order in middlewares if order)
        return "rotated headers " + short_hash(*(name.encode() for name in [str(self.spider.name), *names]))


def _loss_memory(callback: Callback) -> str:
    return f"loss in {callback.spider!r} {callback.name}"
