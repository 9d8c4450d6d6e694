"""Begin a visit for each request of a crawl, end those that Scrapy drops without a word, and close the crawl."""

import atexit
import secrets
import time
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.asyncio import create_looping_call
from twisted.internet.defer import Deferred

from ..heads import is_for_robots
from ..keys.request import LoweredHeaders, is_negotiated
from ..keys.trail import Trail
from ..tracking.causes import HANDED_ON
from ..tracking.page import Page
from ..waiting import wait_while
from .adapters import extractors
from .addon import check_components
from .context import Crawl
from .misses import refetch
from .misses.turns import INHERITED_OWNER
from .users import lineage
from .users.ticket import SKIP_FILTER_META, TICKET, Aside, Sender, Ticket
from .visit import Phase, Role, Visit, visit_of
from .watching.monitor import Monitor

TICK_SECONDS = 0.5

_BY_CRAWLER: "WeakKeyDictionary[Crawler, Visits]" = WeakKeyDictionary()


class Visits:
    """The visits of one crawl. Each of the add-on's components gets to them with `Visits.of(crawler)`."""

    @classmethod
    def of(cls, crawler: Crawler) -> "Visits":
        """Return the crawler's own, which is made at the first call."""
        if crawler not in _BY_CRAWLER:
            _BY_CRAWLER[crawler] = cls(crawler)
        return _BY_CRAWLER[crawler]

    def __init__(self, crawler: Crawler) -> None:
        check_components(crawler.settings)
        self.crawl = crawl = Crawl(crawler)
        self.monitor = Monitor(crawl)
        self.items: dict[int, list[Visit]] = {}  # where the items on their way to the pipelines are from, by id()
        # Tickets may come from another process, whose numbers must mean nothing here.
        self._numbers = count(secrets.randbits(60))
        self._in_downloader: dict[int, Visit] = {}
        self._in_spider: set[Visit] = set()
        self._read_late: dict[Page, Visit] = {}
        self._ticker = create_looping_call(self._tick)
        if not crawl.options.enabled:
            return
        extractors.install()
        crawl.adapters.selenium.open_session = refetch.open_session_for_driver
        if crawler.spider is not None:
            crawl.cache(None).check()
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._scheduled, signals.request_scheduled)
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def begin(self, request: Request) -> None:
        """Begin the visit of a request that enters the downloader."""
        crawl, aside = self.crawl, self.crawl.asides.pop(request, None)
        maker = INHERITED_OWNER.get()
        INHERITED_OWNER.set(None)  # what middlewares download on the way, such as robots.txt, is nobody's
        ticket: Ticket = request.meta.get(TICKET, {})
        if earlier := self._predecessor(request):
            maker, ticket = earlier.maker, self._hand_on(earlier, request)
        if aside or ticket.get("is_scheduled") or maker is None or maker.is_over:
            maker = None
        ticket = ticket or self._ticket_from(maker, request)
        trail = Trail.unpack(ticket["trail"])
        if ticket.get("is_orphan"):
            trail = crawl.session_of(request).adopt(trail)
        if "dont_filter" in ticket:  # it was set only to pass the dupe filter, and would let a redirect go offsite
            request.dont_filter = ticket["dont_filter"]
        role = self._role(request, ticket, aside)
        chosen = self._chosen_headers(request, ticket)
        visit = Visit(crawl, self.monitor, request, ticket, trail, chosen, role=role, aside=aside, maker=maker)
        if aside:
            aside.visit = visit
        number = next(self._numbers)
        self._in_downloader[number] = visit
        request.meta[TICKET] = {**ticket, "visit": number}

    def _role(self, request: Request, ticket: Ticket, aside: Aside | None) -> Role:
        if aside:
            return Role.GUARDED if aside.refetch_of else Role.DIRECT
        if self.is_from_shell(request):
            return Role.SHELL
        return Role.GUARDED if ticket.get("is_scheduled") and request.callback is not NO_CALLBACK else Role.DIRECT

    def is_from_shell(self, request: Request) -> bool:
        """Return whether `scrapy shell` has made a request, and so will read its response outside any callback."""
        if isinstance(getattr(request.callback, "__self__", None), Deferred):
            return True
        # Since Scrapy 2.20, the shell downloads with an engine that it never starts.
        state = getattr(self.crawl.engine, "state", None)
        return state is not None and state.name == "SPIDER_OPEN" and not request.meta.get("dont_obey_robotstxt")

    def in_downloader(self, request: Request) -> Visit | None:
        """Return the visit of a request that is in the downloader middlewares or at the server."""
        ticket = request.meta.get(TICKET)
        return ticket and self._in_downloader.get(ticket.get("visit"))

    def leave_downloader(self, request: Request) -> Visit | None:
        """Take the ticket out of a request that is on its way to the spider, and return its visit."""
        ticket = request.meta.pop(TICKET, None)
        visit = ticket and self._in_downloader.pop(ticket.get("visit"), None)
        if not visit:
            return None
        visit.is_final = True
        if not visit.aside:
            self._in_spider.add(visit)
        return visit

    def end(self, visit: Visit) -> None:
        """End a visit, and go on recording its page for as long as anybody holds on to it."""
        self._in_spider.discard(visit)
        page = visit.page
        visit.finish()
        if page is not None:
            page.on_activity = partial(self._late_activity, visit)

    def ticket_of(self, owner: Visit | Sender, request: Request) -> Ticket:
        """Return the ticket of a request that a callback, `start()` or a pipeline has made."""
        if isinstance(owner, Visit):
            return lineage.ticket_for_child(owner, request)
        trail = owner.next_trail
        return {"trail": (self.crawl.session_of(request).adopt(trail) if trail.is_orphan else trail).pack()}

    def _ticket_from(self, owner: Visit | Sender | None, request: Request) -> Ticket:
        if owner is None:
            is_anybodys = is_for_robots(request)
            owner = Sender(self.crawl.new_trail()._replace(is_orphan=not is_anybodys))
        return self.ticket_of(owner, request)

    def _chosen_headers(self, request: Request, ticket: Ticket) -> LoweredHeaders:
        own = {name.lower(): values for name, values in dict.items(request.headers) if is_negotiated(name.lower())}
        for name, values in ticket.get("chosen", {}).items():
            own[name.encode("latin-1")] = [value.encode("latin-1") for value in values]
        if not own:
            return self.crawl.default_headers
        return {name: values for name, values in {**self.crawl.default_headers, **own}.items() if values}

    def _predecessor(self, request: Request) -> Visit | None:
        """Return the visit whose response a downloader middleware has replaced with this request, and forget it."""
        number = request.meta.get(TICKET, {}).get("visit")
        visit = self._in_downloader.get(number)
        if visit is None or (visit.request is not request and visit.request in self.crawl.engine.downloader.active):
            return None
        return self._in_downloader.pop(number)

    def _hand_on(self, earlier: Visit, request: Request) -> Ticket:
        if earlier.miss:  # the middleware went by a page that couldn't answer it
            refetch.resend(earlier)
            raise IgnoreRequest
        ticket = lineage.ticket_for_successor(earlier, request)
        earlier.finish()
        return ticket

    def _scheduled(self, request: Request) -> None:
        earlier = self._predecessor(request)
        if earlier is None and TICKET not in request.meta and self.crawl.turns.owner is None:
            earlier = self._settle(request)
        if earlier is not None:
            ticket = self._hand_on(earlier, request)
        else:
            ticket = request.meta.get(TICKET) or self._ticket_from(self.crawl.turns.owner, request)
        request.meta[TICKET] = ticket = {**ticket, "is_scheduled": True}
        if earlier is None and request.meta.get(SKIP_FILTER_META):
            ticket["skips_filter"] = True

    def _settle(self, made: Request | None = None) -> Visit | None:
        """End the visits whose response a downloader middleware has dropped.

        If the middleware has `made` a request for the same URL, with no copy of the meta, that visit is returned.
        """
        active, earlier = self.crawl.engine.downloader.active, None
        for number, visit in list(self._in_downloader.items()):
            if visit.is_over:
                del self._in_downloader[number]
            elif visit.request not in active:
                del self._in_downloader[number]
                if made is not None and (visit.miss or made.url == visit.request.url) and earlier is None:
                    earlier = visit
                else:
                    _cut_short(visit)
        return earlier

    def _late_activity(self, visit: Visit, page: Page) -> None:
        owner = self.crawl.turns.owner
        if isinstance(owner, Visit) and owner is not visit and not (page.is_trimmed or page.read_whole):
            # An edit of that other callback couldn't be met by fetching this page ahead.
            page.use_whole(HANDED_ON)
        self._read_late[page] = visit

    def _opened(self) -> None:
        self._ticker.start(TICK_SECONDS, now=False)
        atexit.register(self._save_at_exit)

    def _spider_error(self, response: Any) -> None:
        """End the visit if a middleware has raised from `process_spider_exception`, which passes no guard."""
        visit = visit_of(response)
        if visit is not None and not visit.passes:
            refetch.resend(visit)
            self.end(visit)

    def _tick(self) -> None:
        self._settle()
        self._save_late_reads()

    def _save_late_reads(self) -> None:
        pages, self._read_late = self._read_late, {}
        for page, visit in pages.items():
            visit.save_traces([(transaction, trace) for transaction, trace in page.drain() if trace])

    def _stop(self, reason: str | None) -> None:
        """Save all that is left. `reason` is None if no spider has been closed."""
        atexit.unregister(self._save_at_exit)
        crawl = self.crawl
        for visit in [*self._in_downloader.values(), *self._in_spider]:
            visit.finish()
        while crawl.undecided:
            crawl.undecided.popitem()[1]()
        self._save_late_reads()
        self.monitor.closing(reason)
        crawl.repeats.scratch.close(is_finished=reason == "finished")
        for cache in crawl.caches.values():
            cache.begin_closing(may_compact=reason is not None)

    def _is_closing(self) -> bool:
        return any(cache.is_closing for cache in self.crawl.caches.values())

    def _save_at_exit(self) -> None:
        """Save all that is left after `scrapy shell` or a second Ctrl-C, which close no spider."""
        self._stop(None)
        while self._is_closing():
            time.sleep(0.01)

    async def _closed(self, reason: str) -> None:
        crawl = self.crawl
        _BY_CRAWLER.pop(crawl.crawler, None)
        if self._ticker.running:
            self._ticker.stop()
        self._settle()
        rendering_lines = await crawl.adapters.selenium.close()
        self._stop(reason)
        crawl.turns.close()
        await wait_while(self._is_closing)
        for name, cache in crawl.caches.items():
            if cache.errors:
                crawl.summary.count("error", cache.errors)
            if cache.compactions:
                crawl.summary.compacted(name, cache.compactions)
        crawl.summary.log(rendering_lines)
        self.monitor.closed()


def _cut_short(visit: Visit) -> None:
    """End a visit whose response a downloader middleware has raised on."""
    if visit.miss:
        refetch.resend(visit)
        return
    visit.is_final = True
    if visit.phase is Phase.ANSWERED and visit.entry is not None and visit.entry.head.status < 300:
        visit.reject()
        if "question" in visit.ticket and not visit.aside:
            refetch.report_failure(visit, visit.ticket["question"], "a downloader middleware dropped it")
    visit.finish()
