"""Follow a crawl's pages and items, and warn at its end of pages that failed and of what has broken."""

import hashlib
import logging
import time
import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import scrapy
from humanfriendly.text import pluralize
from itemadapter import is_item

from .. import signals
from ..model.http import GONE_CODES
from ..model.keys import Identity
from ..model.secrets import one_line
from ..runtime import callbacks
from ..runtime.context import Crawl
from ..runtime.outcome import Decision, Outcome, Source
from ..runtime.response import STATUS_META
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..tracking.trace import Callback, merge
from . import health, status
from .delivery import ItemGate, PageItems
from .diff import Readings
from .health import Alarm, Record
from .memos import hits_are_quiet_memo
from .output import Output
from .recorder import SHARED_QUEUE, CrawlOwner, PageSeen, Recorder, Round
from .status import Comparison
from .storage.crawls import FINISHED
from .storage.last_seen import CHANGED, GONE, NEW, UNCHANGED
from .survey import Result

logger = logging.getLogger("scrapy_bcache")

# A spider that waits for more work has ended a crawl when it has had none for this long.
QUIET_SECONDS = 2.0
MAX_ALARMS_NAMED = 5
JOB_NOTE = b"job"
STATS = {
    "broken_selectors": (health.SELECTOR,),
    "broken_fields": (health.FIELD, health.TYPE),
    "broken_callbacks": (health.ITEMS, health.REQUESTS, health.RAISES),
    "too_few_items": (health.TOTAL,),
    "broken": (health.SELECTOR, *health.OUTPUT_KINDS),
}


class _Watcher:
    def __init__(self, observer: "Observer", output: Output | None) -> None:
        self.observer, self.output = observer, output
        self.comparison: Comparison | None = None
        self.items = PageItems()

    async def page_checked(self, outcome: Outcome) -> None:
        self.comparison = await self.observer._checked(outcome)

    def note_item(self, item: Any) -> None:
        if self.output and (type(item) is dict or is_item(item)):
            self.output.add_item(item)

    def note_request(self, request: scrapy.Request) -> None:
        if self.output:
            self.output.add_request(request, self.observer._crawl.shown(request.url))

    def finish(self, outcome: Outcome) -> None:
        self.observer._gate.finish(self.items, outcome)
        self.observer._finished(outcome, self.comparison, self.output)
        self.comparison = self.output = None

    async def admit(self, item: Any, outcome: Outcome) -> None:
        observer = self.observer
        if outcome.store in observer._recorders and outcome.entry and not observer._crawl.command:
            name = partial(observer._name_of, outcome)
            await observer._gate.admit(item, outcome, self.items, observer._recorders[outcome.store], name)

    def take_back(self, item: Any) -> None:
        self.observer._gate.take_back(item, self.items)


class Observer:
    """Observes a crawl's exchanges and items, and hands what it finds to a `Recorder` for each policy.

    It is loaded at a crawl's first download, so a plain replay runs nothing of it.
    """

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self.crawler = crawler = crawl.crawler
        self._recorders: dict[CrawlCache, Recorder] = {}
        self._places: dict[str, tuple[str, int]] = {}  # the file and line of each callback
        self._gate = ItemGate(crawl)
        self._job_folder = crawl.options.job_folder
        self._is_resumed = self._job_folder is not None and Path(self._job_folder, "spider.state").exists()
        self._errors = 0
        self._started = time.time()
        self._last_exchange: float | None = None
        self._idle_since: float | None = None  # equal to that while the spider has no work
        connect = crawler.signals.connect
        connect(self._looked_up, signals.request_looked_up)
        connect(self.stop, signals.spider_stopping)
        connect(self._closing, signals.cache_closing)
        connect(self._closed, signals.cache_closed)
        connect(self._idle, scrapy.signals.spider_idle)
        connect(self._callback_failed, scrapy.signals.spider_error)

    @cached_property
    def _who(self) -> CrawlOwner:
        name, scratch = str(self._crawl.spider.name), self._crawl.scratch
        arguments = hashlib.blake2b(ascii(sorted(self._crawl.arguments.items())).encode(), digest_size=3).digest()
        if self._has_shared_queue:
            return CrawlOwner(name, arguments, SHARED_QUEUE + name, is_partial=True)
        if self._job_folder and not scratch.get(JOB_NOTE):
            scratch.put(JOB_NOTE, self._crawl.id)
        return CrawlOwner(name, arguments, scratch.get(JOB_NOTE) or "", self._is_resumed)

    @cached_property
    def _has_shared_queue(self) -> bool:
        return self._gate.is_endless or "scrapy_redis" in str(self._crawl.crawler.settings["SCHEDULER"])

    # One page

    async def _looked_up(self, outcome: Outcome) -> _Watcher:
        """Read what a policy remembers at the first sight of it, and ask to see the output of a page that counts."""
        exchange = outcome
        if (store := exchange.store) is None:
            return _Watcher(self, None)
        if store not in self._recorders:
            recorder = Recorder(self._who, self._started, store)
            await store.read(recorder.load)
            self._recorders.setdefault(store, recorder)
        if exchange.callback and not exchange.is_fetched_in_place and not self._crawl.command:
            is_watched = exchange.callback.name in self._recorders[store].round.survey.watched
            if is_watched or exchange.decision is not Decision.HIT:
                return _Watcher(self, Output(self._crawl.options.ignored_fields))
        return _Watcher(self, None)

    async def _checked(self, exchange: Outcome) -> Comparison | None:
        """Give a page its status, before its callback runs."""
        new, store, page, place = exchange.entry, exchange.store, exchange.page, exchange.found
        if new is None or store is None or place is None or (exchange.old is None and not exchange.has_callback):
            return None
        recorder = self._recorders[store]
        recorder.round.is_kept |= not self._is_incidental(exchange)
        if status.is_self_redirect(new):
            return None
        # The history has taken in a suspect, unless that was nothing like the page.
        old = place.good if exchange.old and status.is_unchecked(exchange.old) else exchange.old
        is_refetch = exchange.decision is Decision.REFETCH
        found = Comparison(await self._name_of(exchange), self._who.spider, new, old, is_refetch)
        await store.read(found.load)
        if exchange.has_callback or found.seen:  # The shell may replace a spider's page, but robots.txt is nobody's.
            found.begin(page.document if page else None)
            exchange.request.meta[STATUS_META] = recorder.status_of(found)
            if found.status == CHANGED and old and old.head.has_links:
                recorder.round.changed_parents.add(place.id)
            return found
        return None

    def _finished(self, exchange: Outcome, found: Comparison | None, output: Output | None) -> None:
        """Take in what the callback has read and yielded, or that the page has failed."""
        entry, place, page = exchange.entry, exchange.found, exchange.page
        recorder = self._recorders.get(exchange.store) if exchange.store else None
        self._last_exchange = time.monotonic()
        if recorder is None or place is None or not (found or exchange.has_callback):
            self._errors += exchange.has_callback and exchange.problem is not None
            return
        recorder.round.counts["items"] += exchange.item_count
        suspicion = entry and entry.head.suspicion
        problem = exchange.problem or (suspicion.cause if suspicion and suspicion.is_unchecked else "")
        is_sound = not (problem or exchange.is_rejected)
        readings = Readings(merge(exchange.traces), page.document) if page and (found or output) else None
        if found and entry:
            found.new = entry  # a suspect has been given a key of its own
        if not is_sound and exchange.decision in (Decision.MISS, Decision.REVALIDATE):
            self._failed(exchange, recorder, problem or "its answer was rejected")
        elif is_sound and found:
            self._record(exchange, recorder, found, found.conclude(readings, output))
        # A block page says nothing about the spider's health, but an API's own empty answer does.
        if (is_sound and (found or output)) or (found and not exchange.is_rejected and found.has_same_envelope()):
            self._survey(exchange, recorder, found, readings, output)

    def _record(self, exchange: Outcome, recorder: Recorder, found: Comparison, digests: bytes) -> None:
        assert exchange.found is not None
        is_incidental, reported = self._is_incidental(exchange), recorder.status_of(found)
        url, key = found.new.url, found.new.key
        recorder.round.succeed(exchange.found.name)
        recorder.submit(PageSeen(found.name, url, key, digests, found.status, found.details(), is_incidental))
        counts = recorder.round.counts
        counts["checked"] += not is_incidental
        counts["rechecked"] += found.status != NEW
        counts["differing"] += reported in (CHANGED, GONE) or found.status == CHANGED
        counts["skipped"] += found.was_skipped
        for stat in [reported, *["unused"] * found.is_unused] if exchange.has_callback else ():
            self._crawl.summary.count(stat)

    def _survey(
        self,
        exchange: Outcome,
        recorder: Recorder,
        found: Comparison | None,
        read: Readings | None,
        out: Output | None,
    ) -> None:
        callback, entry, cache = exchange.callback, exchange.entry, recorder.store.cache
        is_unread = out is not None and not exchange.was_called  # as when it has a meta refresh
        if callback and cache and entry and entry.head.status < 300 and not (self._crawl.command or is_unread):
            code = callback.name, self._place_of(exchange, callback.name), partial(_names, cache, callback)
            result = Result(*code, entry, read, None if exchange.was_fetched_again else out, exchange.error, found)
            result.is_same = bool(found and found.status == UNCHANGED and recorder.status_of(found) != CHANGED)
            result.is_below_change = exchange.route.parent in recorder.round.changed_parents
            for failing in recorder.round.survey.count(result):
                recorder.submit(failing)

    def _place_of(self, exchange: Outcome, name: str) -> tuple[str, int]:
        if name not in self._places:
            code = callbacks.implementation_of(callbacks.functions_of(exchange.request, self._crawl.spider)[0])
            file, line = getattr(code, "co_filename", ""), getattr(code, "co_firstlineno", 0)
            self._places[name] = ("", 0) if Path(file).parts[-3:-1] == ("scrapy", "spiders") else (file, line)
        return self._places[name]

    def _failed(self, exchange: Outcome, recorder: Recorder, cause: str) -> None:
        is_stale = exchange.source is Source.STALE
        if (
            (exchange.is_final or is_stale or exchange.is_rejected)
            and exchange.found
            and not self._crawl.options.offline
        ):
            recorder.round.fail(exchange.found.name, self._crawl.shown(exchange.request.url), cause)
            recorder.round.counts["stale"] += is_stale
            recorder.round.is_kept |= exchange.decision is Decision.REVALIDATE

    def _callback_failed(self) -> None:
        self._errors += 1

    def _is_incidental(self, exchange: Outcome) -> bool:
        """Return whether a page was fetched for some other end than to see how it is now, as by `scrapy fetch`."""
        return bool(self._crawl.command) or not exchange.has_callback or exchange.decision is Decision.REFETCH

    async def _name_of(self, exchange: Outcome) -> bytes:
        """Return the name of an exchange's page. It leaves out what a redirect has added, such as a session's id."""
        request, store, place = exchange.request, exchange.store, exchange.found
        assert store is not None and store.cache is not None and place is not None
        earlier = request.meta.get("redirect_urls")
        if not earlier or status.bare(request.url) == request.url:
            return place.name
        plain = next((url for url in earlier if status.extends(request.url, url)), None)
        stand_in = request.replace(url=plain or earlier[0])
        digest = Identity(stand_in, self._crawl.key_rules, place.identity.headers, exchange.variant).digest
        alias = store.cache.key(digest if plain else digest + status.bare(request.url).encode())
        return await store.read(self._recorders[store].first_known, [alias, place.name]) or alias

    # The end of the crawl

    def _idle(self) -> None:
        was_idle, self._idle_since = self._idle_since == self._last_exchange, self._last_exchange
        if self._gate.is_endless and self._last_exchange is not None:
            if not was_idle:
                self._gate.confirm(self._recorders.values(), is_closing=False)
            if time.monotonic() - self._last_exchange >= QUIET_SECONDS:
                self._end(FINISHED, goes_on=True)

    def stop(self) -> None:
        """Set the stats before `spider_closed` is sent, on which Spidermon and the like look at them."""
        if self._last_exchange is not None and not self._crawl.command:
            reason = FINISHED if self._last_exchange == self._idle_since else "unknown"
            expected = (one.verdicts(self._completed(one, reason), one.records) for one in self._recorders.values())
            self._set_stats([alarm for records in expected for alarm in health.first_causes(records.values())])

    def _closing(self, reason: str | None) -> None:
        """Queue the last writes. `reason` is None if the process ends with no spider closed."""
        if self._crawl.command or reason is None:
            return
        if reason == FINISHED or self._job_folder or self._has_shared_queue:
            self._gate.confirm(self._recorders.values(), is_closing=True)
        if self._last_exchange is not None:
            self._end(FINISHED if self._gate.is_endless and self._last_exchange == self._idle_since else reason)

    def _completed(self, recorder: Recorder, reason: str) -> Round:
        """Return a policy's round, with what is known only of the crawl as a whole."""
        assert self.crawler.stats is not None
        refused, round_, store = "httperror/response_ignored_status_count/", recorder.round, recorder.store
        stats = self.crawler.stats.get_stats() if not self._has_shared_queue else {}
        errors = sum(name.startswith(refused) and int(name[-3:]) not in GONE_CODES for name in stats)
        round_.counts["errors"], round_.counts["replayed"] = errors + self._errors + store.errors, store.replayed
        round_.counts["keyed"] = bool(self._gate.key_fields)
        round_.reason, round_.has_callback = reason, partial(hasattr, self._crawl.spider)
        # A replay asks again for the errors that were never stored, and is still a replay.
        round_.is_kept |= bool(round_.counts["failed"] and not store.replayed)
        return round_

    def _end(self, reason: str, goes_on: bool = False) -> None:
        """Warn of what couldn't be checked, and have the writer complete the history."""
        for store, recorder in self._recorders.items():
            ended = self._completed(recorder, reason)
            recorder.round, store.replayed = recorder.new_round(), 0
            self._warn_of_failures(ended)
            store.submit(partial(recorder.end, ended=ended))
            store.submit(partial(self._note_if_quiet, recorder))
            if goes_on:
                store.submit(lambda _: self._warn_of_alarms())
        self._errors, self._last_exchange = 0, None

    def _note_if_quiet(self, recorder: Recorder, cache: Cache) -> None:
        """Tell the next crawl whether every check is sound, so that its hits needn't be watched."""
        cache.remember(hits_are_quiet_memo(self._who.spider), not recorder.round.survey.watched)

    def _closed(self) -> None:
        self._gate.warn_of_keyless_items()
        if not self._crawl.command:
            self._warn_of_alarms()

    def _warn_of_failures(self, ended: Round) -> None:
        failed, stale = ended.counts["failed"], ended.counts["stale"]
        if failed and ended.is_kept:
            self._crawl.summary.count("unchecked", failed)
            first = "".join(f", such as {url} ({cause})" for url, cause in ended.first_failures()[:1])
            logger.warning("%s couldn't be checked%s.", pluralize(failed, "page"), first)
        if stale:
            pages = pluralize(stale, "stale page was", "stale pages were")
            logger.warning("%s served from the cache, as the server failed.", pages)

    def _warn_of_alarms(self) -> None:
        broken = {store: health.first_causes(one.records.values()) for store, one in self._recorders.items()}
        self._set_stats([record for records in broken.values() for record in records])
        for store, records in broken.items():
            if records and store.cache:
                lines = "".join(f"\n  {_in_short(Alarm.of(record))}" for record in records[:MAX_ALARMS_NAMED])
                count = health.counted([record.kind for record in records]) + (" are" if records[1:] else " is")
                logger.warning("%s broken. For a fix, run: scrapy bcache health %s%s", count, store.cache.name, lines)

    def _set_stats(self, broken: Sequence[Record]) -> None:
        assert self.crawler.stats is not None
        for name, kinds in STATS.items():
            if (count := sum(record.kind in kinds for record in broken)) or self.crawler.stats.get_value(
                "bcache/" + name
            ):
                self.crawler.stats.set_value("bcache/" + name, count)


def _names(cache: Cache, callback: Callback, field: str) -> bool:
    """Return whether a field's name is among the strings in a callback's code."""
    return zlib.crc32(cache.key(field.rpartition(".")[2].encode(errors="replace"))) in callback.strings


def _in_short(alarm: Alarm) -> str:
    place = f"{Path(alarm.file).name}:{alarm.line}  " if alarm.file else ""
    return one_line(f"{place}{alarm.subject}: {alarm.problem}")
