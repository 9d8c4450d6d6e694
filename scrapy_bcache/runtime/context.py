"""What all the parts of one crawl share."""

import inspect
import secrets
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from scrapy import Request, Spider
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object
from twisted.python.failure import Failure

from .. import upstream
from ..model.keys import KeyRules, ignored_pairs, swap_pairs, without_userinfo
from ..model.route import Reference
from ..store.cache import Cache
from ..tracking.trace import Callback
from . import callbacks
from .options import Options
from .scratch import Scratch
from .summary import Summary
from .writer import CrawlCache, Writer


class Crawl:
    """The settings, policies and counts of one crawl. The driver makes it, and others get it with `Crawl.of`."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats is not None
        self.crawler = crawler
        self.options = Options.from_settings(crawler.settings)
        self.id = secrets.token_hex(4)  # tells this run from those before a pause, and from other workers
        self.tracks = upstream.is_tested()  # under a Scrapy that is too new, no reads are recorded
        self.command: str | None = None  # "shell", "fetch", "parse", "check" or, for a real crawl, ""
        self.arguments: dict[str, str] = {}  # the spider's, as it was opened
        self.arrivals = 0  # how many responses and failures have left the downloader
        self.retry_times = crawler.settings.getint("RETRY_TIMES")
        self.summary = Summary(crawler.stats, self.options)
        self.scratch = Scratch(self.options.job_folder)
        self.writer = Writer()
        self.caches: dict[str, CrawlCache] = {}
        self.page_counts: Counter[tuple[CrawlCache, str]] = Counter()  # by the callback's name, hits included
        self._callbacks: dict[tuple[CrawlCache, object], Callback] = {}
        vars(crawler)["_bcache_crawl"] = self

    @staticmethod
    def of(crawler: Crawler) -> "Crawl":
        """Return the crawler's own, which goes when the crawler does."""
        crawl: Crawl = vars(crawler)["_bcache_crawl"]
        return crawl

    @property
    def spider(self) -> Spider:
        assert self.crawler.spider is not None
        return self.crawler.spider

    @property
    def engine(self) -> ExecutionEngine:
        assert self.crawler.engine is not None
        return self.crawler.engine

    @cached_property
    def key_rules(self) -> KeyRules:
        assert self.crawler.request_fingerprinter is not None
        options, fingerprint = self.options, self.crawler.request_fingerprinter.fingerprint
        return KeyRules(fingerprint, options.ignored_headers, options.ignored_params, options.key_meta)

    @cached_property
    def has_stock_filter(self) -> bool:
        """Whether the dupe filter is known to drop every request whose fingerprint it has seen."""
        name = self.crawler.settings["DUPEFILTER_CLASS"]
        return load_object(name) is RFPDupeFilter or str(name).startswith("scrapy_redis.")

    def note_arguments(self) -> None:
        """Note the spider's arguments, which are strings. Scrapyd gives each run a `_job` of its own."""
        attributes = vars(self.spider).items()
        self.arguments = {name: value for name, value in attributes if isinstance(value, str) and name[0] != "_"}

    def note_page(self, store: CrawlCache, callback: Callback) -> None:
        """Count a request of a callback's, whether it was a hit or a download."""
        self.page_counts[store, callback.name] += 1

    def patience(self, request: Request) -> float:
        """Return how many seconds the spider's code may be held up for one download."""
        seconds = request.meta.get("download_timeout") or self.crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        return float(seconds or default_settings.DOWNLOAD_TIMEOUT)

    def shown(self, url: str) -> str:
        """Return a URL as it may be stored or logged: without a password or the values of ignored parameters."""
        return swap_pairs(without_userinfo(url), ignored_pairs(url, self.options.ignored_params), hide=True)

    def cache(self, policy: str | None) -> CrawlCache:
        """Return a policy by its name, or the spider's own for None. It may not be open yet."""
        name = (self.options.policy or self.spider.name) if policy is None else policy
        if name not in self.caches:
            self.caches[name] = CrawlCache(self.options.location(name), self.options, self.writer)
        return self.caches[name]

    def forget(self, references: Iterable[Reference]) -> None:
        """Delete the entries that a route names."""
        for policy, key, *_ in references:  # a route of 0.3.0 in a JOBDIR has more
            self.cache(policy).forget([bytes.fromhex(key)])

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

    def schedule(self, request: Request) -> None:
        """Give a request to the scheduler, even if the spider is closing, so that a paused crawl keeps it."""
        try:
            self.engine.crawl(request)
        except RuntimeError:
            upstream.enqueue_while_closing(self.engine, request)

    def sum_up(self, more_lines: Sequence[str]) -> None:
        """Log what the cache has done, once everything is written."""
        for name, store in self.caches.items():
            if store.errors:
                self.summary.count("error", store.errors)
            if store.compactions:
                self.summary.compacted(name, store.compactions)
        self.summary.log(more_lines)

    def is_heard(self, signal: object) -> bool:
        """Return whether anything listens to one of our signals, so that its arguments are worth making."""
        return upstream.has_listeners(self.crawler, signal)

    def send(self, signal: object, **arguments: Any) -> list[Any]:
        """Send one of `scrapy_bcache.signals`, and return what its handlers have returned."""
        if not self.is_heard(signal):
            return []
        results = self.crawler.signals.send_catch_log(signal, **arguments)
        return [result for _, result in results if not isinstance(result, Failure)]

    async def announce(self, signal: object, **arguments: Any) -> list[Any]:
        """Like `send`, and await the coroutines that the handlers return."""
        return [await result if inspect.iscoroutine(result) else result for result in self.send(signal, **arguments)]
