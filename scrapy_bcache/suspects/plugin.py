"""Store suspects beside the good copies, and ask about them again in the next crawl."""

import logging
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from humanfriendly.text import pluralize
from itemadapter import ItemAdapter, is_item
from scrapy.crawler import Crawler
from scrapy.http import Response

from .. import signals
from ..crawl.coordinator import Coordinator
from ..crawl.decide import Decision, Objection, Situation, decide
from ..crawl.exchange import Exchange, Phase, Source
from ..crawl.plugin import Plugin
from ..model.head import Head, Suspicion
from ..model.keys import free_copy
from ..model.route import Reference, Route
from ..runtime.waiting import Probe
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry
from ..tracking.causes import SUSPECT
from . import pages
from .judging import OUTPUT, Download, Usual, judge, query_findings, wall_candidate

logger = logging.getLogger("scrapy_bcache")

WALL_URLS = 3
MAX_GROUPS = 10_000
MAX_ITEMS_SAMPLED = 20
MAX_UNMARKED = 20
MAX_DEAD_LINKS = 200
PERMANENT_REDIRECTS = (301, 308)
BUSY_CODES = (408, 429, 502, 503, 504)  # these say nothing about the request
ANY_OUTPUT = OUTPUT + "of any kind"


class Outcome(Enum):
    """What a crawl has found by asking about one of a group of suspects."""

    RECOVERED = auto()  # so it asks about them all
    STILL_SUSPECT = auto()  # so the rest are replayed
    CONFIRMED = auto()  # that is how the pages are now, so the rest are replayed and become the good copies


class Group:
    """Suspects that failed alike, as one crawl sees them."""

    def __init__(self) -> None:
        self.outcome: Outcome | None = None
        self.probe = Probe(on_impatience=partial(self.conclude, outcome=Outcome.RECOVERED))
        self.urls: list[str] = []  # the first few that have shown its text
        self.count = 0  # of the pages in its wall
        self.is_wall = False
        self.unmarked: list[tuple[CrawlCache, bytes, Suspicion | None]] = []  # stored before it was known to be one

    def add(self, url: str) -> bool:
        """Note that a URL has shown the group's text, and return whether that is a wall."""
        if url not in self.urls and len(self.urls) < WALL_URLS:
            self.urls.append(url)
        return self.is_wall or len(self.urls) == WALL_URLS

    def conclude(self, exchange: object, outcome: Outcome | None) -> None:
        """Take in what a download has shown, if that was the probe."""
        if self.probe.release(exchange):
            self.outcome = outcome


class Suspects(Plugin[Exchange]):
    """Judges each download when its callback has ended, and looks after the suspects of earlier crawls."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawl = Coordinator.of(crawler).crawl
        self._usual: dict[CrawlCache, dict[str, Usual]] = {}
        self._groups: OrderedDict[str, Group] = OrderedDict()
        self._fields: WeakKeyDictionary[Exchange, dict[str, bool]] = WeakKeyDictionary()
        self._redirects: WeakSet[Exchange] = WeakSet()
        self._moved: list[Reference] = []  # suspect redirects that have led to a good page
        self._causes: Counter[str] = Counter()
        self._doubted: list[str] = []  # the URLs that have failed below pages from the cache
        crawler.signals.connect(self._warn, signals.cache_closed)

    def _group(self, name: str) -> Group:
        if name not in self._groups:
            self._groups[name] = Group()
            if len(self._groups) > MAX_GROUPS:
                self._groups.popitem(last=False)
        self._groups.move_to_end(name)
        return self._groups[name]

    # Suspects of earlier crawls

    async def check(self, exchange: Exchange, entry: Entry | None) -> Objection | None:
        store, options = exchange.store, self._crawl.options
        if entry is None or entry.head.suspicion is None or options.offline or store is None or store.cache is None:
            return None
        situation = Situation(crawl_started=store.began)
        if decide(exchange.request, entry, options, store.cache.now(), situation) is not Decision.HIT:
            return None  # it is asked about anyway
        group = self._group(entry.head.suspicion.group)
        while group.outcome is None:
            if await group.probe.take_or_wait(exchange):
                return Objection.STALE
        return Objection.STALE if group.outcome is Outcome.RECOVERED else None

    def _finish_replay(self, exchange: Exchange, entry: Entry, suspicion: Suspicion) -> None:
        group, store, place = self._group(suspicion.group), exchange.store, exchange.place
        assert store is not None and place is not None
        if group.outcome is not Outcome.CONFIRMED:
            self._count(entry.url, suspicion)
        elif exchange.error:  # what the probe has shown doesn't hold for this one
            group.outcome = Outcome.RECOVERED
            store.amend(entry.key, partial(replace, ask_again=True))
        else:
            store.amend(entry.key, partial(_with_suspicion, suspicion=None))
            store.forget([place.good.key] if place.good else [])

    # Downloads

    async def before_download(self, exchange: Exchange) -> None:
        store = exchange.store
        if store is not None and store not in self._usual:
            remembered = await store.recall(self._memo_name()) or {}
            self._usual.setdefault(store, {callback: Usual(counts) for callback, counts in remembered.items()})

    async def after_download(self, exchange: Exchange, response: Response) -> Response:
        if exchange.old is not None and exchange.old.head.suspicion:
            self._group(exchange.old.head.suspicion.group).probe.start_clock(exchange)
        return response

    def note_item(self, exchange: Exchange, item: Any) -> None:
        if exchange.source is Source.DOWNLOAD and exchange.item_count <= MAX_ITEMS_SAMPLED and is_item(item):
            fields = self._fields.setdefault(exchange, {})
            for name, value in (item if type(item) is dict else ItemAdapter(item)).items():
                is_empty = value is None or (isinstance(value, str | list | dict) and len(value) == 0)
                fields[f"{OUTPUT}{name}"] = fields.get(f"{OUTPUT}{name}", False) or not is_empty

    def finish(self, exchange: Exchange) -> None:
        entry, place, store = exchange.entry, exchange.place, exchange.store
        if place is None or store is None or exchange.original:
            return
        earlier = place.suspect and place.suspect.head.suspicion
        outcome: Outcome | None = Outcome.RECOVERED
        if exchange.source is not Source.DOWNLOAD:
            if entry is not None and entry.head.suspicion:
                self._finish_replay(exchange, entry, entry.head.suspicion)
        elif exchange in self._redirects:
            outcome = None
        elif entry is not None and not exchange.is_rejected:
            outcome = self._finish_download(exchange, entry, store)
        if earlier:
            self._group(earlier.group).conclude(exchange, outcome)
        if exchange.is_final:
            self._settle_redirects(exchange)
            self._doubt_ancestors(exchange)

    def _finish_download(self, exchange: Exchange, entry: Entry, store: CrawlCache) -> Outcome:
        place, was_called = exchange.place, exchange.phase is Phase.CALLED
        assert place is not None
        if was_called and _is_given_up(exchange, entry):
            exchange.reject()
            return Outcome.STILL_SUSPECT
        name = exchange.callback.name if exchange.callback else ""
        usual = self._usual.setdefault(store, {}).setdefault(name, Usual())
        findings = self._findings(exchange) if was_called and entry.head.status < 300 else {}
        good = None if exchange.decision is Decision.MISS and not place.is_superseded else place.good
        download = Download(
            entry, good, name, findings, exchange.error, exchange.route.is_below_hit and not place.suspect
        )
        suspicion = judge(download, usual)

        earlier = place.suspect and place.suspect.head.suspicion
        is_same = place.suspect is not None and pages.is_same_answer(entry, place.suspect, exchange.traces)
        if earlier and is_same and earlier.is_wall and not all(findings.values()):
            suspicion = earlier
        elif suspicion and is_same and self._may_be_confirmed(exchange, suspicion):
            suspicion = None

        is_new = download.good is None and not is_same
        may_be_wall = not suspicion.is_unchecked if suspicion else is_new
        candidate = wall_candidate(download, usual) if may_be_wall else None
        if candidate and self._group(candidate).add(entry.url):
            suspicion = _as_wall(Suspicion(candidate, ""))
        elif candidate:
            usual.failures[frozenset(name for name, is_found in findings.items() if not is_found)] -= 1
        is_repeat = candidate is not None and len(self._group(candidate).urls) > 1
        if suspicion is None and findings and not is_repeat:
            usual.learn(findings)
            usual.sample = entry.body if all(findings.values()) or not (usual.sample or candidate) else usual.sample
        return self._keep(exchange, entry, suspicion, is_same, candidate)

    def _findings(self, exchange: Exchange) -> dict[str, bool]:
        findings = query_findings(exchange.traces) | self._fields.pop(exchange, {})
        # A spider may pass over a page that it is told hasn't changed.
        if exchange.request.meta.get("bcache_status") != "unchanged":
            findings[ANY_OUTPUT] = bool(exchange.item_count or exchange.request_count)
        return findings

    def _may_be_confirmed(self, exchange: Exchange, suspicion: Suspicion) -> bool:
        """Return whether a suspect that has come twice is how the page is now."""
        good = exchange.place.good if exchange.place else None
        # Where a crawl starts from one URL, a wall shows on that alone, by cutting off all the others.
        is_dead_end = suspicion.is_unchecked and good is not None and good.head.has_links and not exchange.request_count
        return not (exchange.error or is_dead_end or suspicion.group == "retry" or self._group(suspicion.group).is_wall)

    def _keep(
        self, exchange: Exchange, entry: Entry, suspicion: Suspicion | None, is_same: bool, candidate: str | None = None
    ) -> Outcome:
        """Have a download stored as the good copy or beside it, and return what it shows of the page's last suspect.

        `candidate` names the wall that the page will be part of, if that turns out to be one.
        """
        place, store, key = exchange.place, exchange.store, entry.key
        assert place is not None and store is not None
        if place.suspect and (suspicion or is_same):
            key = place.suspect.key
        elif suspicion and place.good and place.good.key == key:
            key = free_copy(key, [key, *(copy.key for copy in place.copies)])
        if suspicion is None:
            store.forget([old.key for old in (place.good, place.suspect) if old and old.key != key])
        elif suspicion.group.startswith("same ") and (self._group(suspicion.group).add(entry.url) or suspicion.is_wall):
            suspicion = _as_wall(suspicion)
        if wall := candidate or (suspicion and suspicion.group.startswith("same ") and suspicion.group):
            self._note_wall_page(wall, store, key, suspicion)
        if suspicion is not None:
            self._count(entry.url, suspicion)
        if suspicion is not None or key != entry.key:
            exchange.store_as(replace(entry, key=key, head=_with_suspicion(entry.head, suspicion)))
        return Outcome.STILL_SUSPECT if suspicion else Outcome.CONFIRMED if is_same else Outcome.RECOVERED

    def _note_wall_page(self, wall: str, store: CrawlCache, key: bytes, suspicion: Suspicion | None) -> None:
        """Remember a page that may be part of a wall. Once that is known to be one, mark the pages before it."""
        group = self._group(wall)
        if not (suspicion and suspicion.is_wall):
            group.unmarked += [(store, key, suspicion)] * (len(group.unmarked) < MAX_UNMARKED)
            return
        for other, other_key, earlier in group.unmarked:
            other.amend(other_key, partial(_with_suspicion, suspicion=suspicion))
            self._causes[earlier.cause if earlier else ""] -= 1
        group.count += len(group.unmarked)
        group.unmarked = []

    def _count(self, url: str, suspicion: Suspicion) -> None:
        """Count a suspect for the crawl's summary."""
        if suspicion.is_wall:
            group = self._group(suspicion.group)
            group.add(url)
            group.is_wall, group.count = True, group.count + 1
        else:
            self._causes[suspicion.cause] += 1

    # Redirects, which share the fate of their target

    def judge_redirect(self, exchange: Exchange, route: Route) -> Route:
        """Judge a redirect that has been downloaded, and have the route of its target name it if it is new."""
        entry, place = exchange.entry, exchange.place
        if entry is None or place is None:
            return route
        self._redirects.add(exchange)
        good, earlier = place.good, place.suspect and place.suspect.head.suspicion
        is_same = place.suspect is not None and pages.is_same_answer(entry, place.suspect, ())
        is_as_before = good is not None and _leads_to(good) == _leads_to(entry)
        suspicion = None
        if good is not None and not is_as_before:
            is_permanent, target = entry.head.status in PERMANENT_REDIRECTS, pages.target_of(entry)
            group = f"{'moved' if is_permanent else 'same'} to {target}"
            suspicion = Suspicion(group, "it redirects now", is_unchecked=entry.head.status == 307)
            if earlier and is_same:
                suspicion = earlier if earlier.is_wall or entry.head.status == 307 else None
        outcome = self._keep(exchange, entry, suspicion, is_same)
        # A redirect that had only its target's fault shows nothing by coming again.
        if earlier and (good is not None or not is_same):
            self._group(earlier.group).conclude(exchange, outcome)
        if is_as_before or (good is not None and suspicion is None):
            return route
        replaces = (good.key.hex(), suspicion.group) if good and suspicion and entry.head.status != 307 else ()
        return route._replace(redirects=[*route.redirects, (*exchange.reference(), good is None, *replaces)])

    def forget_redirects(self, exchange: Exchange) -> None:
        """Take out the redirects that have led to a page that the spider has rejected."""
        for policy, key, *_ in *exchange.route.redirects, *exchange.route.replayed_redirects:
            self._crawl.cache(policy).forget([bytes.fromhex(key)])

    def _settle_redirects(self, exchange: Exchange) -> None:
        entry = exchange.entry
        for reference in exchange.route.redirects if not exchange.is_rejected else ():
            policy, key, is_new, *replaces = reference
            if entry is None and exchange.problem and exchange.status:
                self._crawl.cache(policy).forget([bytes.fromhex(key)])
            elif entry is not None and entry.head.suspicion and is_new:
                change = partial(_with_suspicion, suspicion=entry.head.suspicion)
                self._crawl.cache(policy).amend(bytes.fromhex(key), change)
            elif entry is not None and not entry.head.suspicion and replaces:
                self._moved.append(reference)

    # Downloads below pages from the cache

    def _doubt_ancestors(self, exchange: Exchange) -> None:
        """If a download has failed below pages from the cache, have the next crawl ask for those afresh.

        They may have handed out something stale, such as a build id or a cursor. A link that fails even right after its
        page was downloaded is just dead, and the page remembers that.
        """
        route, entry, place = exchange.route, exchange.entry, exchange.place
        if exchange.source is not Source.DOWNLOAD or place is None or place.suspect is not None:
            return
        is_refused = entry is None and exchange.status >= 400 and exchange.status not in BUSY_CODES
        is_suspect = entry is not None and entry.head.suspicion is not None
        parents = [*route.ancestors, *route.replayed_redirects]
        if not (parents and (is_refused or is_suspect)) or exchange.decision is Decision.REFETCH:
            return
        policy, parent, *_ = route.ancestors[-1] if route.ancestors else parents[-1]
        store, link = self._crawl.cache(policy), place.id[:6]
        if route.is_below_hit:
            keys = [bytes.fromhex(key) for name, key in parents if name == policy]
            url = self._crawl.shown(exchange.request.url)
            store.submit(partial(self._ask_again, bytes.fromhex(parent), link, keys, url))
        elif is_refused:
            store.amend(bytes.fromhex(parent), partial(_with_dead_link, link=link))

    def _ask_again(self, parent: bytes, link: str, keys: Sequence[bytes], url: str, cache: Cache) -> None:
        entry = cache.look_up(parent)
        if entry is not None and link not in entry.head.dead_links and len(entry.head.dead_links) < MAX_DEAD_LINKS:
            self._doubted.append(url)
            for key in keys:
                cache.amend(key, partial(replace, ask_again=True))

    # The end of the crawl

    def _memo_name(self) -> str:
        return f"usual findings of {self._crawl.spider.name}"

    async def close(self) -> Iterable[str]:
        for store, usual in self._usual.items():
            if counts := {callback: one.counts for callback, one in usual.items() if one.counts}:
                store.remember(self._memo_name(), counts)
        for policy, key, _, good, group in self._moved:
            if not self._group(group).is_wall:
                self._causes["it redirects now"] -= 1
                self._crawl.cache(policy).amend(bytes.fromhex(key), partial(_with_suspicion, suspicion=None))
                self._crawl.cache(policy).forget([bytes.fromhex(good)])
        walls = [group for group in self._groups.values() if group.is_wall]
        if total := (+self._causes).total() + sum(wall.count for wall in walls):
            self._crawl.summary.count("suspect", total)
        return [f"{count} to be asked for again, as {cause}" for cause, count in (+self._causes).most_common(5)]

    def _warn(self) -> None:
        for wall in sorted((group for group in self._groups.values() if group.is_wall), key=lambda g: -g.count)[:3]:
            logger.warning(
                "%s gave the same page, such as %s, and the spider found little on it. That looks like a block page, "
                "so the good copies are kept, and the next crawl asks again.",
                pluralize(wall.count, "URL"),
                wall.urls[0],
            )
        if self._doubted:
            logger.warning(
                "%s failed below pages from the cache, such as %s. Those may have handed out something stale, so the "
                "next crawl asks for them afresh.",
                pluralize(len(self._doubted), "download"),
                self._doubted[0],
            )


def _is_given_up(exchange: Exchange, entry: Entry) -> bool:
    """Return whether a page would have been retried like the one before it, if there had been any retry left."""
    meta, rejected = exchange.request.meta, exchange.route.rejected
    is_last = meta.get("retry_times", 0) >= meta.get(
        "max_retry_times", exchange.crawl.crawler.settings.getint("RETRY_TIMES")
    )
    has_output = exchange.item_count or exchange.request_count
    return bool(rejected and is_last and (entry.checksum.hex() == rejected or not has_output))


def _leads_to(entry: Entry) -> tuple[bool, str, bool]:
    """Return what must be the same for a download to lead where a copy did. A 200 leads on by a meta refresh."""
    return 300 <= entry.head.status < 400, pages.target_of(entry), entry.head.status < 300 and entry.head.is_unsteered


def _as_wall(suspicion: Suspicion) -> Suspicion:
    return suspicion._replace(cause="other URLs gave the same page", is_unchecked=True, is_wall=True)


def _with_suspicion(head: Head, suspicion: Suspicion | None) -> Head:
    """Return a head with a suspicion, or with none. A suspect stays whole, for a mended callback to try."""
    never_trim = (head.never_trim or SUSPECT) if suspicion else head.never_trim.replace(SUSPECT, "")
    return replace(head, suspicion=suspicion, never_trim=never_trim)


def _with_dead_link(head: Head, link: str) -> Head:
    return replace(head, dead_links=list(dict.fromkeys([*head.dead_links, link]))[:MAX_DEAD_LINKS])
