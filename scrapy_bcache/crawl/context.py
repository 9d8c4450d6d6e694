"""What the exchanges of one crawl share."""

import inspect
import zlib
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Protocol, TypeVar

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from .. import signals, upstream
from ..model.keys import Headers, lowered
from ..runtime import callbacks, context
from ..runtime.options import HTTPCACHE_RULES
from ..runtime.writer import CrawlCache, Writer
from ..store.cache import Cache
from ..tracking.trace import Callback
from .plugin import HTTPCACHE, SESSIONS, Plugin, Plugins

T = TypeVar("T")

# What a policy remembers, to tell a crawl which plugins even its hits need.
HAS_SESSIONS = "has sessions"


class Runner(Protocol):
    """Runs the spider's code so that it can wait for a trimmed page to be fetched again. See `refetch.runner`."""

    def call(self, function: Callable[[], Any]) -> Any: ...
    def drive(self, awaitable: Awaitable[T]) -> Awaitable[T]: ...


class Crawl(context.Crawl):
    """The settings, policies and plugins of one crawl."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        settings = crawler.settings
        self.tracks = upstream.is_tested()
        self.has_downloads = False
        self.writer = Writer()
        self.caches: dict[str, CrawlCache] = {}
        self.plugins = Plugins(crawler)
        self.runner: Runner | None = None  # there is none until the crawl may meet a trimmed page
        self.usual_plugins: list[Plugin[Any]] = []  # those that concern every request
        self.has_zyte_sessions = settings.getbool("ZYTE_API_SESSION_ENABLED")
        self._opened: set[CrawlCache] = set()
        self._callbacks: dict[tuple[CrawlCache, object], Callback] = {}

    @property
    def engine(self) -> ExecutionEngine:
        assert self.crawler.engine is not None
        return self.crawler.engine

    @cached_property
    def default_headers(self) -> Headers:
        """The headers that the settings give to a request that has none of its own."""
        settings = self.crawler.settings
        agent = getattr(self.spider, "user_agent", settings["USER_AGENT"])
        given = {"User-Agent": agent, **settings.getdict("DEFAULT_REQUEST_HEADERS")}
        return lowered(Request("data:,", headers={name: value for name, value in given.items() if value}))

    @cached_property
    def has_stock_filter(self) -> bool:
        """Whether the dupe filter is known to drop every request whose fingerprint it has seen."""
        name = self.crawler.settings["DUPEFILTER_CLASS"]
        return load_object(name) is RFPDupeFilter or str(name).startswith("scrapy_redis.")

    def patience(self, request: Request) -> float:
        """Return how many seconds the spider's code may be held up for one download."""
        seconds = request.meta.get("download_timeout") or self.crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        return float(seconds or default_settings.DOWNLOAD_TIMEOUT)

    def prepare(self) -> None:
        """Do what has to be done before the crawl starts, and raise for a policy that it can't use."""
        if self.crawler.spider is not None:
            self.cache(None).check()
        if self.tracks:
            load_object("scrapy_bcache.integrations.extractors.install")()
        # Scrapy's defaults for its own cache narrow nothing.
        if any(self.crawler.settings[name] != getattr(default_settings, name) for name in HTTPCACHE_RULES):
            self.usual_plugins.append(self.plugins.load(HTTPCACHE))

    def cache(self, policy: str | None) -> CrawlCache:
        """Return a policy by its name, or the spider's own for None. It may not be open yet."""
        name = (self.options.policy or self.spider.name) if policy is None else policy
        if name not in self.caches:
            self.caches[name] = CrawlCache(self.options.location(name), self.options, self.writer)
        return self.caches[name]

    async def open(self, store: CrawlCache) -> bool:
        """Make a policy ready for a lookup. Return False while it is out of reach."""
        if await store.open() is None:
            return False
        if store not in self._opened:
            has_sessions = await store.recall(HAS_SESSIONS)
            store.has_older_pages = bool(await store.read(Cache.has_older_pages))
            if has_sessions:
                self.plugins.load(SESSIONS)
            await self.announce(signals.policy_opened, store=store)
            self._opened.add(store)
        return True

    def callback_of(self, request: Request, store: CrawlCache, cache: Cache) -> Callback:
        """Return what a trace notes of the callback that will get a request's response."""
        functions = callbacks.functions_of(request, self.spider)
        known_by = store, callbacks.implementation_of(functions[0])
        if known_by not in self._callbacks:
            # The hashes are salted, because a password may be among the strings.
            strings = (text.encode(errors="replace") for text in callbacks.strings_of(functions, self.spider))
            hashes = frozenset(map(zlib.crc32, map(cache.key, strings)))
            self._callbacks[known_by] = Callback(str(self.spider.name), callbacks.name_of(functions[0]), hashes)
        return self._callbacks[known_by]

    def send(self, signal: object, **arguments: Any) -> list[tuple[Any, Any]]:
        """Send one of our signals, and return its handlers with what each has returned."""
        is_heard = upstream.has_listeners(self.crawler, signal)
        return self.crawler.signals.send_catch_log(signal, **arguments) if is_heard else []

    async def announce(self, signal: object, **arguments: Any) -> list[Any]:
        """Send one of our signals, await the coroutines that its handlers return, and return their results."""
        return [await one if inspect.iscoroutine(one) else one for _, one in self.send(signal, **arguments)]
