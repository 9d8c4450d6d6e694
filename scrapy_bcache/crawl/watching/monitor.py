"""Tell the monitor about a crawl's pages, and warn at its end of pages that failed and selectors that broke."""

import hashlib
import logging
import os
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from humanfriendly.text import pluralize
from scrapy import Request, signals
from scrapy.utils.asyncio import call_later

from ...entry import GONE_CODES, without_userinfo
from ...keys.request import Identity
from ...monitoring import statuses
from ...monitoring.readings import written
from ...monitoring.recording import SHARED_QUEUE, Ending, WhoCrawls
from ...monitoring.statuses import Checkup
from ...monitoring.verdicts import QueryRecord
from ...monitoring.watch import Watch, last_seen
from ...policy import Policy
from ...store.history.crawls import FINISHED
from ...tracking.trace import Trace
from ..cache import Cache
from ..context import Crawl
from ..response import STATUS_META
from ..visit import Need, Source, Visit
from .gate import ItemGate

logger = logging.getLogger("scrapy_bcache")

# A spider that waits for more work has ended a crawl when it has had none for this long.
QUIET_SECONDS = 2.0
MAX_SELECTORS_NAMED = 5


class Monitor:
    """Observes a crawl's visits and items, with a `Watch` for each policy."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._watches: dict[Cache, Watch] = {}
        self._checks: WeakKeyDictionary[Visit, Checkup] = WeakKeyDictionary()
        self._gate = ItemGate(crawl)
        self._job_folder = crawl.options.job_folder
        self._is_resumed = self._job_folder is not None and Path(self._job_folder, "spider.state").exists()
        self._is_tool = "SCRAPY_CHECK" in os.environ
        self._has_scheduled = False
        self._arguments = b""
        self._errors = 0
        self._started = time.time()
        self._last_visit: float | None = None
        self._idle_since: float | None = None  # equal to that while an endless spider has no work
        crawl.crawler.signals.connect(self._opened, signals.spider_opened)
        crawl.crawler.signals.connect(self._first_scheduled, signals.request_scheduled)
        crawl.crawler.signals.connect(self._idle, signals.spider_idle)
        crawl.crawler.signals.connect(self._callback_failed, signals.spider_error)

    async def opened(self, cache: Cache) -> None:
        """Read what a policy remembers of earlier crawls, before the first page is looked up in it."""
        if cache not in self._watches:
            watch = Watch(self._who, self._started, cache.submit_early)
            await cache.read(watch.load)
            self._watches.setdefault(cache, watch)

    async def answered(self, visit: Visit) -> None:
        """Give a page its status, before its callback runs."""
        new, cache, page = visit.entry, visit.cache, visit.page
        if new is None or cache is None or (visit.old is None and not visit.is_guarded):
            return
        watch = self._watches[cache]
        watch.is_kept |= not self._is_incidental(visit)
        if statuses.is_self_redirect(new):
            return
        name = await self._name_of(visit, watch)
        sighting, old = await cache.read(partial(last_seen, name=name, old=visit.old)) or (None, visit.old)
        if visit.is_guarded or sighting:  # The shell may replace a spider's page, but robots.txt is nobody's.
            found = self._checks[visit] = statuses.check_up(name, old, new, page.document if page else None, sighting)
            visit.request.meta[STATUS_META] = visit.status = watch.status_of(found)

    def finished(self, visit: Visit, traces: list[Trace]) -> None:
        """Take in what the callback has read, or that the page has failed."""
        found, cache, page = self._checks.pop(visit, None), visit.cache, visit.page
        self._last_visit = time.monotonic()
        if cache is None or not (found or visit.is_guarded):
            self._errors += visit.is_guarded and visit.problem is not None
            return
        watch = self._watches[cache]
        callback = visit.callback.name if visit.callback and not self._is_tool else ""
        if visit.need in (Need.MISSING, Need.EXPIRED) and (visit.problem or visit.is_rejected):
            self._failed(visit, watch)
        elif found and not visit.is_rejected:
            watch.succeed(visit.page_key)
            watch.record(found, callback, traces, page.document if page else None, self._is_incidental(visit))
            if visit.is_guarded:
                self._crawl.summary.count(watch.status_of(found))
        elif visit.entry is not None and visit.source is not Source.DOWNLOAD:
            watch.counts["replayed"] += 1
            if page is not None and watch.survey.is_watching(callback) and visit.entry.head.status < 300:
                watch.record_hit(visit.entry, callback, traces, page.document)

    async def item_entered(self, item: Any, visit: Visit | None) -> None:
        """File an item as delivered, and raise DropItem if only changed ones are wanted and it isn't one."""
        if visit is None or visit.cache is None or visit.entry is None or self._is_tool:
            return
        watch = self._watches[visit.cache]
        if self._gate.counts(visit):
            await self._gate.admit(item, visit, watch, await self._name_of(visit, watch))
        else:
            watch.counts["replayed"] += 1

    def closing(self, reason: str | None) -> None:
        """Queue the last writes. `reason` is None if the process ends with no spider closed."""
        if self._is_tool or reason is None:
            return
        if reason == FINISHED or self._job_folder or self._has_shared_queue:
            self._gate.confirm(self._watches, is_closing=True)
        if self._last_visit is not None:
            self._end(FINISHED if self._last_visit == self._idle_since else reason)

    def closed(self) -> None:
        """Warn of the broken selectors, now that they have been judged."""
        self._gate.warn_of_keyless_items()
        for cache, watch in self._watches.items():
            if cache.policy is not None and not self._is_tool:
                self._warn_of_selectors(watch, cache.policy)

    @cached_property
    def _who(self) -> WhoCrawls:
        name = str(self._crawl.spider.name)
        if self._has_shared_queue:
            return WhoCrawls(name, self._arguments, SHARED_QUEUE + name, is_partial=True)
        return WhoCrawls(name, self._arguments, self._crawl.repeats.mark if self._job_folder else "", self._is_resumed)

    @cached_property
    def _has_shared_queue(self) -> bool:
        return self._gate.is_endless or "scrapy_redis" in str(self._crawl.crawler.settings["SCHEDULER"])

    def _is_incidental(self, visit: Visit) -> bool:
        """Return whether a page was fetched for some other end than to see how it is now."""
        return self._is_tool or not visit.is_guarded or visit.need is Need.CONTENT

    async def _name_of(self, visit: Visit, watch: Watch) -> bytes:
        """Return the name of a visit's page, which leaves out what a redirect has added, such as a session's id."""
        request, crawl = visit.request, self._crawl
        earlier = request.meta.get("redirect_urls")
        if not earlier or statuses.bare(request.url) == request.url or visit.cache is None:
            return visit.page_key
        plain = next((url for url in earlier if statuses.extends(request.url, url)), None)
        stand_in = request.replace(url=plain or earlier[0])
        identity = Identity(stand_in, crawl.key_rules, crawl.variant_of(request), visit.chosen).chosen
        alias = visit.policy.key(identity if plain else identity + statuses.bare(request.url).encode())
        return await visit.cache.read(partial(watch.first_known, names=[alias, visit.page_key])) or alias

    def _failed(self, visit: Visit, watch: Watch) -> None:
        is_stale = visit.source is Source.STALE
        if (visit.is_final or is_stale or visit.is_rejected) and not self._crawl.options.offline:
            watch.fail(visit.page_key, without_userinfo(visit.request.url), visit.problem or "its answer was rejected")
            watch.counts["stale"] += is_stale
            watch.is_kept |= visit.need is Need.EXPIRED

    def _end(self, reason: str, goes_on: bool = False) -> None:
        """Warn of what couldn't be checked, and have the writers complete the history."""
        assert self._crawl.crawler.stats is not None
        refused = "httperror/response_ignored_status_count/"
        stats = self._crawl.crawler.stats.get_stats() if not self._has_shared_queue else {}
        errors = self._errors + sum(name.startswith(refused) and int(name[-3:]) not in GONE_CODES for name in stats)
        for cache, watch in self._watches.items():
            watch.counts.update(errors=errors + cache.errors, keyed=bool(self._gate.key_fields))
            ending = watch.ending(reason, partial(hasattr, self._crawl.spider))
            self._warn_of_failures(ending)
            cache.submit(partial(watch.end, ending=ending))
            if goes_on:
                cache.submit(partial(self._warn_of_selectors, watch))
        self._errors, self._last_visit = 0, None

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

    def _warn_of_selectors(self, watch: Watch, policy: Policy) -> None:
        if broken := watch.recorder.judge.broken():
            self._crawl.summary.count("broken_selectors", len(broken))
            named = "".join(f"\n  {_in_short(record)}" for record in broken[:MAX_SELECTORS_NAMED])
            count = pluralize(len(broken), "selector is", "selectors are")
            logger.warning("%s broken. For a fix, run: scrapy bcache health %s%s", count, policy.name, named)

    def _opened(self) -> None:
        # Arguments from the command line are strings. Scrapyd gives each run a `_job` of its own.
        given = vars(self._crawl.spider).items()
        arguments = sorted((name, value) for name, value in given if isinstance(value, str) and name[0] != "_")
        self._arguments = hashlib.blake2b(ascii(arguments).encode(), digest_size=3).digest()

    def _first_scheduled(self, request: Request) -> None:
        if self._has_scheduled:
            return
        self._has_scheduled = True
        # `scrapy fetch` and `scrapy parse` put callbacks of their own in the place of the spider's.
        module = getattr(request.callback, "__globals__", {}).get("__name__", "")
        self._is_tool |= module.startswith("scrapy.commands.")
        # To disconnect while the signal is being sent would make it skip its next receiver.
        call_later(0, self._crawl.crawler.signals.disconnect, self._first_scheduled, signals.request_scheduled)

    def _idle(self) -> None:
        if self._gate.is_endless and self._last_visit is not None:
            if self._idle_since != self._last_visit:
                self._idle_since = self._last_visit
                self._gate.confirm(self._watches, is_closing=False)
            if time.monotonic() - self._last_visit >= QUIET_SECONDS:
                self._end(FINISHED, goes_on=True)

    def _callback_failed(self) -> None:
        self._errors += 1


def _in_short(record: QueryRecord) -> str:
    place = f"{Path(record.file).name}:{record.line}" if record.file else f"{record.callback}()"
    counts = f"{record.now.lacking:.0f} of {pluralize(round(record.now.pages), 'page')}"
    return f"{place}  {written(record.chain)} finds nothing on {counts}"
