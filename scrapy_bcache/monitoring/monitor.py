"""Tell the monitor about a crawl's pages, and warn at its end of pages that failed and selectors that broke."""

import hashlib
import logging
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import scrapy
from humanfriendly.text import pluralize
from scrapy.crawler import Crawler

from .. import signals
from ..cache import Cache
from ..crawl.context import HITS_ARE_QUIET
from ..crawl.coordinator import Coordinator
from ..crawl.decide import Decision
from ..crawl.exchange import Exchange, Source
from ..crawl.plugin import Plugin
from ..crawl.response import STATUS_META
from ..crawl.writer import CrawlCache
from ..entry import GONE_CODES
from ..keys import Identity
from ..store.history.crawls import FINISHED
from . import statuses
from .gate import ItemGate
from .readings import written
from .recording import SHARED_QUEUE, Ending, WhoCrawls
from .statuses import Checkup
from .verdicts import QueryRecord
from .watch import Watch, last_seen

logger = logging.getLogger("scrapy_bcache")

# A spider that waits for more work has ended a crawl when it has had none for this long.
QUIET_SECONDS = 2.0
MAX_SELECTORS_NAMED = 5
JOB_NOTE = b"job"


class Monitor(Plugin[Exchange]):
    """Observes a crawl's exchanges and items through the cache's signals, with a `Watch` for each policy."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawl = crawl = Coordinator.of(crawler).crawl
        self._watches: dict[CrawlCache, Watch] = {}
        self._checks: WeakKeyDictionary[Exchange, Checkup] = WeakKeyDictionary()
        self._gate = ItemGate(crawl)
        self._job_folder = crawl.options.job_folder
        self._is_resumed = self._job_folder is not None and Path(self._job_folder, "spider.state").exists()
        self._errors = 0
        self._started = time.time()
        self._last_exchange: float | None = None
        self._idle_since: float | None = None  # equal to that while an endless spider has no work
        connect = crawler.signals.connect
        connect(self._looked_up, signals.request_looked_up)
        connect(self._checked, signals.page_checked)
        connect(self._finished, signals.exchange_finished)
        connect(self._item_entering, signals.item_entering)
        connect(self._closing, signals.cache_closing)
        connect(self._closed, signals.cache_closed)
        connect(self._idle, scrapy.signals.spider_idle)
        connect(self._callback_failed, scrapy.signals.spider_error)

    @property
    def _is_tool(self) -> bool:
        """Whether a command such as `scrapy fetch` is running, with callbacks of its own."""
        return bool(self._crawl.command)

    async def _looked_up(self, exchange: Exchange) -> None:
        """Read what a policy remembers of earlier crawls, at the first sight of it."""
        store = exchange.store
        if store is not None and store not in self._watches:
            watch = Watch(self._who, self._started, store.submit_early)
            await store.read(watch.load)
            self._watches.setdefault(store, watch)

    async def _checked(self, exchange: Exchange) -> None:
        """Give a page its status, before its callback runs."""
        new, store, page, place = exchange.entry, exchange.store, exchange.page, exchange.place
        if new is None or store is None or place is None or (exchange.old is None and not exchange.has_callback):
            return
        watch = self._watches[store]
        watch.is_kept |= not self._is_incidental(exchange)
        if statuses.is_self_redirect(new):
            return
        name = await self._name_of(exchange, watch)
        # The history has taken in a suspect, unless that was nothing like the page.
        suspicion = exchange.old and exchange.old.head.suspicion
        old = place.good if suspicion and suspicion.is_unchecked else exchange.old
        sighting, old = await store.read(partial(last_seen, name=name, old=old)) or (None, old)
        if exchange.has_callback or sighting:  # The shell may replace a spider's page, but robots.txt is nobody's.
            found = statuses.check_up(name, old, new, page.document if page else None, sighting)
            self._checks[exchange], exchange.request.meta[STATUS_META] = found, watch.status_of(found)

    def _finished(self, exchange: Exchange) -> None:
        """Take in what the callback has read, or that the page has failed."""
        found, entry, page, place = self._checks.pop(exchange, None), exchange.entry, exchange.page, exchange.place
        watch = self._watches.get(exchange.store) if exchange.store else None
        self._last_exchange = time.monotonic()
        if watch is None or place is None or not (found or exchange.has_callback):
            self._errors += exchange.has_callback and exchange.problem is not None
            return
        callback = exchange.callback.name if exchange.callback and not self._is_tool else ""
        suspicion, traces = entry and entry.head.suspicion, list(exchange.traces)
        problem = exchange.problem or (suspicion.cause if suspicion and suspicion.is_unchecked else "")
        is_sound_hit = entry and exchange.source is not Source.DOWNLOAD and entry.head.status < 300 and not problem
        if exchange.decision in (Decision.MISS, Decision.REVALIDATE) and (problem or exchange.is_rejected):
            self._failed(exchange, watch, place.name, problem or "its answer was rejected")
        elif found and not (exchange.is_rejected or problem):
            found.new = entry or found.new  # a suspect has been given a key of its own
            watch.succeed(place.name)
            watch.record(found, callback, traces, page.document if page else None, self._is_incidental(exchange))
            if exchange.has_callback:
                self._crawl.summary.count(watch.status_of(found))
        elif page and entry and is_sound_hit and watch.survey.is_watching(callback):
            watch.record_hit(entry, callback, traces, page.document)

    async def _item_entering(self, item: Any, exchange: Exchange) -> None:
        """File an item as delivered, and raise DropItem if only changed ones are wanted and it isn't one."""
        watch = self._watches.get(exchange.store) if exchange.store else None
        if watch is not None and exchange.entry is not None and not self._is_tool and self._gate.counts(exchange):
            await self._gate.admit(item, exchange, watch, await self._name_of(exchange, watch))

    def _closing(self, reason: str | None) -> None:
        """Queue the last writes. `reason` is None if the process ends with no spider closed."""
        if self._is_tool or reason is None:
            return
        if reason == FINISHED or self._job_folder or self._has_shared_queue:
            self._gate.confirm(self._watches, is_closing=True)
        if self._last_exchange is not None:
            self._end(FINISHED if self._last_exchange == self._idle_since else reason)

    def _closed(self) -> None:
        """Warn of the broken selectors, now that they have been judged."""
        self._gate.warn_of_keyless_items()
        for cache, watch in self._watches.items():
            if cache.cache is not None and not self._is_tool:
                self._warn_of_selectors(watch, cache.cache)

    @cached_property
    def _who(self) -> WhoCrawls:
        name, scratch = str(self._crawl.spider.name), self._crawl.scratch
        arguments = hashlib.blake2b(ascii(sorted(self._crawl.arguments.items())).encode(), digest_size=3).digest()
        if self._has_shared_queue:
            return WhoCrawls(name, arguments, SHARED_QUEUE + name, is_partial=True)
        if self._job_folder and not scratch.get(JOB_NOTE):
            scratch.put(JOB_NOTE, self._crawl.id)
        return WhoCrawls(name, arguments, scratch.get(JOB_NOTE) or "", self._is_resumed)

    @cached_property
    def _has_shared_queue(self) -> bool:
        return self._gate.is_endless or "scrapy_redis" in str(self._crawl.crawler.settings["SCHEDULER"])

    def _is_incidental(self, exchange: Exchange) -> bool:
        """Return whether a page was fetched for some other end than to see how it is now."""
        return self._is_tool or not exchange.has_callback or exchange.decision is Decision.REFETCH

    async def _name_of(self, exchange: Exchange, watch: Watch) -> bytes:
        """Return the name of an exchange's page. It leaves out what a redirect has added, such as a session's id."""
        request, store, place = exchange.request, exchange.store, exchange.place
        assert store is not None and store.cache is not None and place is not None
        earlier = request.meta.get("redirect_urls")
        if not earlier or statuses.bare(request.url) == request.url:
            return place.name
        plain = next((url for url in earlier if statuses.extends(request.url, url)), None)
        stand_in = request.replace(url=plain or earlier[0])
        digest = Identity(stand_in, self._crawl.key_rules, place.identity.headers, exchange.variant()).digest
        alias = store.cache.key(digest if plain else digest + statuses.bare(request.url).encode())
        return await store.read(partial(watch.first_known, names=[alias, place.name])) or alias

    def _failed(self, exchange: Exchange, watch: Watch, name: bytes, cause: str) -> None:
        is_stale = exchange.source is Source.STALE
        if (exchange.is_final or is_stale or exchange.is_rejected) and not self._crawl.options.offline:
            watch.fail(name, self._crawl.shown(exchange.request.url), cause)
            watch.counts["stale"] += is_stale
            watch.is_kept |= exchange.decision is Decision.REVALIDATE

    def _end(self, reason: str, goes_on: bool = False) -> None:
        """Warn of what couldn't be checked, and have the writers complete the history."""
        assert self._crawl.crawler.stats is not None
        refused = "httperror/response_ignored_status_count/"
        stats = self._crawl.crawler.stats.get_stats() if not self._has_shared_queue else {}
        errors = self._errors + sum(name.startswith(refused) and int(name[-3:]) not in GONE_CODES for name in stats)
        for cache, watch in self._watches.items():
            watch.counts.update(errors=errors + cache.errors, keyed=bool(self._gate.key_fields))
            watch.counts["replayed"], cache.replayed = cache.replayed, 0
            ending = watch.ending(reason, partial(hasattr, self._crawl.spider))
            self._warn_of_failures(ending)
            cache.submit(partial(watch.end, ending=ending))
            cache.submit(partial(self._note_if_quiet, watch))
            if goes_on:
                cache.submit(partial(self._warn_of_selectors, watch))
        self._errors, self._last_exchange = 0, None

    def _note_if_quiet(self, watch: Watch, cache: Cache) -> None:
        """Tell the next crawl whether any selector is in doubt. If none is, its hits needn't be watched."""
        cache.remember(HITS_ARE_QUIET + watch.recorder.who.spider, not watch.survey.is_watching_any)

    def _warn_of_failures(self, ending: Ending) -> None:
        failed, stale = ending.counts["failed"], ending.counts["stale"]
        if failed and ending.is_kept:
            self._crawl.summary.count("unchecked", failed)
            first = "".join(f", such as {url} ({cause})" for url, cause in ending.failures[:1])
            logger.warning("%s couldn't be checked%s.", pluralize(failed, "page"), first)
        if stale:
            logger.warning(
                "%s served from the cache, as the server failed.",
                pluralize(stale, "stale page was", "stale pages were"),
            )

    def _warn_of_selectors(self, watch: Watch, policy: Cache) -> None:
        if broken := watch.recorder.judge.broken():
            self._crawl.summary.count("broken_selectors", len(broken))
            named = "".join(f"\n  {_in_short(record)}" for record in broken[:MAX_SELECTORS_NAMED])
            count = pluralize(len(broken), "selector is", "selectors are")
            logger.warning("%s broken. For a fix, run: scrapy bcache health %s%s", count, policy.name, named)

    def _idle(self) -> None:
        if self._gate.is_endless and self._last_exchange is not None:
            if self._idle_since != self._last_exchange:
                self._idle_since = self._last_exchange
                self._gate.confirm(self._watches, is_closing=False)
            if time.monotonic() - self._last_exchange >= QUIET_SECONDS:
                self._end(FINISHED, goes_on=True)

    def _callback_failed(self) -> None:
        self._errors += 1


def _in_short(record: QueryRecord) -> str:
    place = f"{Path(record.file).name}:{record.line}" if record.file else f"{record.callback}()"
    counts = f"{record.now.lacking:.0f} of {pluralize(round(record.now.pages), 'page')}"
    return f"{place}  {written(record.chain)} finds nothing on {counts}"
