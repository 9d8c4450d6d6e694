"""The driver: the whole way of a request through the cache, from top to bottom.

1. Some code makes the request, and it gets a route.
2. It enters the downloader, and passes the project's middlewares.
3. It is looked up.
4. It is served from the cache, or
5. it goes to the server.
6. The response passes the middlewares again, and leaves the downloader.
7. The spider reads it. If the page is trimmed and can't answer, it is fetched again.
8. The request ends, and its page is saved with what was read of it.

A download is saved only then, so a page that the spider rejects replaces no good one.

The driver keeps what is known of each request in a `_Trip`, which no other module sees. It tells the others by an
`Outcome`, and they answer with values. None of the core's other packages knows the driver.
"""

import atexit
import inspect
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from enum import IntEnum, auto
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, ref

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import arg_to_iter
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from .. import signals, upstream
from ..errors import BCacheError, OfflineMiss, TrimmedPageMiss
from ..integrations import extractors
from ..model.head import HTML, Head
from ..model.http import header_pairs, is_for_robots, is_guess_outdated, is_server_error, updated, validators
from ..model.keys import ignored_pairs
from ..model.route import NO_ROUTE, ROUTE_META, Role, Route, sent_again
from ..runtime.context import Crawl
from ..runtime.decide import Objection, Situation, decide
from ..runtime.handler import Handler
from ..runtime.lookup import Lookup
from ..runtime.outcome import FROM_CACHE, Decision, Found, Outcome, Source, Watcher
from ..runtime.response import STATUS_META, BCacheResponse, CompressedResponse, replay, with_searches
from ..runtime.scheduling import watch_scheduled
from ..runtime.waiting import wait_while
from ..runtime.writer import CrawlCache
from ..sessions.linking import Branch
from ..sessions.links import Link
from ..sessions.member import Member
from ..sessions.queue import Wait
from ..sessions.sessions import Later, Sessions
from ..store.cache import Cache
from ..store.entry import Entry, Save
from ..tracking import causes
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace, Transaction, WholeReason
from . import downloads, leftovers, routes
from .addon import check_components, start_monitor
from .disguise import Disguise
from .handlers import Handlers
from .late_reads import LateReads
from .savings import FEWER_COLLECTIONS
from .turns import Turns, is_one_at_a_time

if TYPE_CHECKING:  # a plain replay needs none of these, and starts sooner without them
    from ..integrations.commands import Commands
    from ..older.pages.finder import OlderPages, Trail
    from ..refetch.refetching import Refetching
    from ..refetch.runner import Runner
    from ..suspects.output import Sample
    from ..suspects.suspects import Suspects

T = TypeVar("T")
Traces = Sequence[tuple[Transaction | None, Trace]]

CACHED_SCHEMES = ("http", "https")
UNTESTED_SCRAPY = "a version of Scrapy that is newer than this package"
MAX_SAMPLED_ITEMS = 5  # of a download, by which it is judged
MAX_REDIRECTS = 20
NO_MORE = object()


class _Phase(IntEnum):
    """How far a request has got."""

    ASKING = auto()  # it is in the downloader middlewares, or at the server
    ANSWERED = auto()  # its response is on the way back through those middlewares
    ARRIVED = auto()  # its response has left the downloader
    CALLED = auto()  # the callback has been given it


class _Linked(NamedTuple):
    """A route before and after it was given its link in a session."""

    route: Route
    link: Link
    route_with_link: Route


class _Packed(NamedTuple):
    """A route, and the same as it travels."""

    route: Route
    for_meta: dict[str, Any]


class Sender:
    """Code that is making requests: the spider's `start()`, or a callback or the pipelines at work on one page."""

    is_over = False
    is_yielding = False  # the outer guard is drawing out its output
    is_superseded = False  # its request will be sent again, so nothing of this try may come out
    failure: BCacheError | None = None  # a miss on a trimmed page that couldn't be mended

    # For the driver alone. Most pages make no request, and never set these.
    _has_waited = False  # `start()` has let the crawl go on before it made a request
    _usual_route: Route | None = None
    _last_linked: _Linked | None = None
    _last_packed: _Packed | None = None
    _made: Counter[bytes] | None = None  # how often it has made each request

    def __init__(self, role: Role, trip: "_Trip | None" = None) -> None:
        self.role = role
        self._trip = trip  # of its page, if it has one

    def end(self) -> None:
        """Note that the code has ended. A task that it has started may live on, and no longer speaks for it."""
        self.is_over = True
        self._trip = None


# The sender on whose behalf this task is running. A task that it starts inherits it.
SENDER: ContextVar[Sender | None] = ContextVar("bcache_sender", default=None)


class _Trip:
    """One request on its way. Its fields are those of `Outcome`, which explains them, and the driver's own.

    If a trimmed page can't answer its callback, a second trip downloads that page while the first waits. The second
    has the first as its `original`, and the first has the second as `refetched`. If the miss comes before the callback,
    nothing can wait. Then the trip ends, and `resend` is the copy of its request that the engine gets.
    """

    # Known after the lookup.
    handlers: Sequence[Handler] = ()
    variant = ""
    store: CrawlCache | None = None
    lookup: Lookup | None = None
    callback: Callback | None = None
    member: Member | None = None  # None if it has nothing to do with sessions
    trail: "Trail | None" = None  # None unless an earlier release has stored its page
    found: Found | None = None
    old: Entry | None = None
    objections: Sequence[Objection] = ()
    decision: Decision | None = None
    watchers: Sequence[Watcher] = ()

    # While it is at the server.
    disguise: Disguise | None = None
    near_miss: Entry | None = None  # what the policy has at its URL for another request
    is_conditional = False  # the cache has asked for a 304
    compressed: Response | None = None  # the answer, until a middleware has decompressed it

    # Known once there is an answer.
    source: Source | None = None
    status = 0
    problem: str | None = None
    entry: Entry | None = None
    stored_cookies: list[bytes] | None = None  # a hit's Set-Cookie headers, while the jar is given others
    live_cookies: Sequence[bytes] = ()  # those of them that a 304 has just given
    download: Response | None = None  # as the server gave it, if the request is the cache's own
    is_falling_back = False  # the server has failed, and the request is back for the stored page
    is_final = False
    is_redirect = False

    # Known as the spider works on it.
    branch: Branch | None = None
    item_count = 0
    request_count = 0
    sampled_items: "Sequence[Sample]" = ()
    error: Exception | None = None
    resend: Request | None = None  # takes its place, after a miss that came before the callback
    refetched: "_Trip | None" = None  # the download that has taken the place of its trimmed page
    has_lost_output = False  # to a miss on its trimmed page
    is_abandoned = False  # its callback has stopped waiting for its page to be fetched again
    traces: Sequence[Trace] = ()
    is_rejected = False
    is_over = False
    _page: "ref[Page] | None" = None

    def __init__(
        self, driver: "Driver", request: Request, route: Route, caller: Sender | None, original: "_Trip | None"
    ) -> None:
        """`caller` is the code that awaits the download. With an `original`, it fetches that one's page again."""
        self.driver = driver
        self.route = route
        self.caller = caller
        self._awaited_by = caller  # unlike `caller`, this outlasts the trip
        self.original = original
        self.phase = _Phase.ASKING
        self.sender = Sender(Role.DOWNLOADER, self)
        self.transaction = Transaction()
        # Only a callback can wait for a trimmed page to be fetched again.
        self.has_callback = original is not None or (route.is_scheduled and request.callback is not NO_CALLBACK)
        # Scrapy pauses while too many responses are alive. So once a trip is over, it keeps neither request nor page.
        self._request = ref(request)
        self._kept_alive: list[object] = [request]

    @property
    def request(self) -> Request:
        request = self._request()
        assert request is not None
        return request

    @property
    def page(self) -> Page | None:
        return self._page() if self._page else None

    def keep_page(self, page: Page) -> None:
        self._page = ref(page)
        self._kept_alive.append(page)

    def is_spider_done(self) -> bool:
        """Return whether the code that gets the answer has ended: the callback, or else the code that awaits it."""
        return self.is_over and (self._awaited_by is None or self._awaited_by.is_over)

    def let_go(self) -> None:
        """Drop whatever would keep the request and the response alive."""
        self._kept_alive.clear()
        self.caller = self.lookup = self.error = self.resend = self.original = None
        if self.sender.failure is not None:
            self.sender.failure.__traceback__ = self.sender.failure.__context__ = None

    def outcome(self) -> Outcome:
        """Return what is known of the request now."""
        return Outcome(
            self.request,
            self.route,
            self.has_callback,
            self.decision,
            self.store,
            self.callback,
            self.variant,
            self.found,
            self.old,
            self.original is not None,
            self.source,
            self.status,
            self.problem,
            self.entry,
            self.page,
            self.is_final,
            self.phase is _Phase.CALLED,
            self.traces,
            self.item_count,
            self.request_count,
            self.error,
            self.is_rejected,
            self.refetched is not None,
        )


_TRIPS: "WeakKeyDictionary[Request, _Trip]" = WeakKeyDictionary()


def _trip_of(message: object) -> _Trip | None:
    """Return the trip that a response, a failure or a request belongs to."""
    request = message if isinstance(message, Request) else getattr(message, "request", None)
    return None if request is None else _TRIPS.get(request)


def discard(response: Response) -> None:
    """Throw this page out of the cache, such as a captcha that came with status 200."""
    if trip := _trip_of(response):
        trip.driver._reject(trip)


class Driver:
    """Takes the requests of one crawl through the cache. The add-on's components get to it with `Driver.of`."""

    @classmethod
    def of(cls, crawler: Crawler) -> "Driver":
        """Return the crawler's own, which is made at the first call and goes when the crawler does."""
        if "_bcache_driver" not in vars(crawler):
            vars(crawler)["_bcache_driver"] = cls(crawler)
        driver: Driver = vars(crawler)["_bcache_driver"]
        return driver

    def __init__(self, crawler: Crawler) -> None:
        check_components(crawler.settings)
        self.crawl = crawl = Crawl(crawler)
        self.runner: Runner | None = None  # there is none until the crawl may meet a trimmed page
        self._handlers = Handlers(crawl)
        self._sessions = Sessions(crawl, self._send)
        self._older: OlderPages | None = None  # there is none unless a policy has such pages
        self._late_reads = LateReads(crawl.writer)
        self._pass_through_middlewares: upstream.Fetch | None = None
        self._open_stores: set[CrawlCache] = set()
        self._unfinished: set[_Trip] = set()
        self._originals: dict[Request, _Trip] = {}  # by the requests that are about to fetch their pages again
        self._item_sources: dict[int, list[_Trip]] = {}  # by the id() of each item on its way to the pipelines
        self._start_branch: Branch | None = None
        self._has_downloads = False
        self._turns = Turns(self._slot_of, self._is_code_held) if is_one_at_a_time(crawler.settings) else None
        self._max_size = upstream.max_size_of(crawler)

        if not crawl.tracks:
            upstream.warn_of_untested(scrapy.__version__)
        if not crawl.options.enabled:
            return
        if crawler.spider is not None:
            crawl.cache(None).check()
        if crawl.tracks:
            extractors.install()
        self._monitor = start_monitor(crawler)
        watch_scheduled(crawler, self._request_scheduled)
        crawler.signals.connect(self._spider_error, scrapy.signals.spider_error)
        crawler.signals.connect(self._take_item_back, scrapy.signals.item_dropped)
        crawler.signals.connect(self._take_item_back, scrapy.signals.item_error)
        crawler.signals.connect(self._close, scrapy.signals.spider_closed)

    def open(self) -> None:
        """Start to follow the crawl's requests. This needs its engine, which is made after the components."""
        crawl = self.crawl
        if not crawl.options.enabled:
            return
        crawl.note_arguments()
        self._pass_through_middlewares = upstream.wrap_fetch(crawl.engine, self._enter_downloader)
        atexit.register(self._save_at_exit)
        FEWER_COLLECTIONS.begin()
        # Code that is already running when the first trimmed page comes couldn't be held back for it any more.
        if crawl.tracks and crawl.cache(None).may_have_trimmed_pages():
            self.let_code_wait()

    async def _open_store(self, store: CrawlCache) -> bool:
        """Make a policy ready for a lookup. Return False while it is out of reach."""
        if await store.open() is None:
            return False
        if store not in self._open_stores:
            await self._sessions.open(store)
            if await store.read(Cache.has_older_pages) or await store.read(Cache.has_pages_of_format_3):
                await self._older_pages().open(store)
            await self.crawl.announce(signals.policy_opened, store=store)
            self._open_stores.add(store)
        return True

    # The parts that only some crawls need

    def _older_pages(self) -> "OlderPages":
        from ..older.pages.finder import OlderPages

        self._older = self._older or OlderPages(self.crawl, self._sessions)
        return self._older

    @cached_property
    def _commands(self) -> "Commands":
        from ..integrations.commands import Commands

        return Commands(self.crawl)

    @cached_property
    def _suspects(self) -> "Suspects":
        from ..suspects.suspects import Suspects

        return Suspects(self.crawl)

    @cached_property
    def _refetching(self) -> "Refetching":
        from ..refetch.refetching import Refetching

        refetching = Refetching(self.crawl)
        self.runner = refetching.runner
        return refetching

    def let_code_wait(self) -> "Runner":
        """From now on, run the spider's code so that it can wait for a download in the middle of a call."""
        return self._refetching.runner

    def _slot_of(self, request: Request) -> str:
        return self.crawl.engine.downloader.get_slot_key(request)

    def _is_code_held(self) -> bool:
        return self.runner is not None and self.runner.is_holding

    def able_to_wait(self, awaitable: Awaitable[T]) -> Awaitable[T]:
        """Return some of the spider's code to await, such that it can wait for a trimmed page if there are any."""
        return self.runner.drive(awaitable) if self.runner else awaitable

    # 1. Some code makes a request, and it gets a route

    async def pass_on_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Yield what the spider's `start()` yields, with a route for each request."""
        crawl, sender = self.crawl, Sender(Role.START)
        if crawl.options.enabled:
            own_store = crawl.cache(None)
            if own_store.cache is not None:
                await self._open_store(own_store)
            self._start_branch = await self._sessions.branch_of_start()
        if self._turns is not None:
            self._turns.note_code(is_done=lambda: sender.is_over)
        while True:
            SENDER.set(sender)
            arrivals = crawl.arrivals
            output = await self.able_to_wait(_next_output(start))
            if output is NO_MORE:
                break
            if self._turns is not None:
                self._turns.note_output()
            if crawl.arrivals > arrivals:  # perhaps for a login
                sender._has_waited = True
            has_route = crawl.options.enabled and isinstance(output, Request)
            if not has_route or await self._send_off(sender, output):
                yield output
        sender.end()

    async def _send_off(self, sender: Sender, request: Request) -> bool:
        """Give its route to a request that the spider has yielded. Return False if it is held back for now."""
        route = self._route_for(sender, request, is_scheduled=True)
        last = sender._last_packed  # most links on a page have the same
        if last is None or last.route != route:
            last = sender._last_packed = _Packed(route, route.pack())
        request.meta[ROUTE_META] = last.for_meta

        wait = await self._race(sender, request, route) if self._sessions.is_awake else None
        if wait is not None:
            self._sessions.hold(request, wait)
        return wait is None

    def _request_scheduled(self, request: Request) -> None:
        if ROUTE_META not in request.meta:  # it comes straight from `engine.crawl`
            request.meta[ROUTE_META] = self._route_for(SENDER.get(), request, is_scheduled=True).pack()

    def _route_for(self, sender: Sender | None, request: Request, is_scheduled: bool) -> Route:
        """Return the route of a new request.

        If a callback is retrying its own request, that keeps its route, and the page that it has turned down goes.
        """
        crawl = self.crawl
        if sender is None or sender.is_over:
            sender = Sender(Role.NOBODY)
        page_trip = sender._trip if sender.role is Role.CALLBACK else None
        is_filtered = is_scheduled and routes.has_to_pass_filter(request)
        if page_trip and not is_filtered and routes.is_retry_by_callback(page_trip.outcome(), request):
            self._reject(page_trip)
            return routes.again(page_trip.outcome())._replace(is_scheduled=is_scheduled)

        if page_trip and sender._usual_route is None:
            sender._usual_route = routes.below(page_trip.outcome())
        route = sender._usual_route or NO_ROUTE
        is_only_one = is_filtered and crawl.has_stock_filter
        if not (page_trip and is_only_one):
            if page_trip and sender._made is None:
                sender._made = Counter()
            route = route._replace(
                is_scheduled=is_scheduled,
                is_filtered=is_filtered,
                is_from_spider=routes.is_from_spider(crawl, sender.role, request, is_scheduled),
                number=0 if is_only_one else routes.count_equals(crawl, request, sender._made),
            )

        has_member = sender._trip is not None and sender._trip.member is not None
        if has_member or self._sessions.concerns_link(request):
            route = self._with_link(sender, request, route)
        if self._older is not None:
            route = self._older.link(self._trail_of(sender), sender.role, request, route, sender._has_waited)
        return route

    def _with_link(self, sender: Sender, request: Request, route: Route) -> Route:
        """Return a route with what it inherits of a session, if anything before it is in one."""
        trip = sender._trip
        if trip is not None and trip.is_over and trip.member is None:  # a pipeline at work on an anonymous page's item
            return route
        link = self._sessions.link(self._branch_of(sender), sender.role, request, sender._has_waited)
        if link is None:
            return route
        last = sender._last_linked  # most links on a page have the same
        if last is None or last.route is not route or last.link is not link:
            last = sender._last_linked = _Linked(route, link, route._replace(link=tuple(link)))
        return last.route_with_link

    def _branch_of(self, sender: Sender) -> Branch | None:
        """Return a sender's page, or `start()`, as sessions see it."""
        trip = sender._trip
        if sender.role is Role.START:
            return self._start_branch
        if trip is None or sender.role is Role.DOWNLOADER:
            return None
        if trip.branch is None:
            outcome = trip.outcome()._replace(page=None) if trip.is_over else trip.outcome()
            trip.branch = self._sessions.branch_of(self._member_of(trip), outcome)
        return trip.branch

    def _trail_of(self, sender: Sender) -> "Trail | None":
        """Return a sender's page, or `start()`, as an earlier release saw it."""
        if sender.role is Role.START and self._older is not None:
            return self._older.trail_of_start
        return sender._trip.trail if sender._trip else None

    def _member_of(self, trip: _Trip) -> Member:
        """Return a request as a member of its session. It may join late, as when its answer sets a cookie."""
        if trip.member is None:
            acts_in_browser = any(handler.is_step(trip.request) for handler in trip.handlers)
            caller = trip.caller.role if trip.caller else None
            trip.member = self._sessions.join(trip.request, trip.route, caller, acts_in_browser)
            if trip.source in (*FROM_CACHE, Source.REVALIDATED):
                self._sessions.note_hit(trip.member, trip.outcome(), trip.live_cookies)
        return trip.member

    async def _race(self, sender: Sender, request: Request, route: Route) -> Wait | None:
        """Return what a link is to wait for, if another link to its page got past the dupe filter last time."""
        branch = self._branch_of(sender) if route.is_filtered else None
        if branch is None:
            return None
        has_lost = bool(route.older) and await self._older_pages().has_lost(self._trail_of(sender), request, route)
        return self._sessions.race(branch, request, route, has_lost)

    # 2. It enters the downloader

    def _enter_downloader(self, request: Request) -> "Deferred[Response | Request]":
        """Begin a trip. The engine calls this in the place of its downloader's `fetch`."""
        crawl, caller = self.crawl, SENDER.get()
        packed = request.meta.pop(ROUTE_META, None)
        if crawl.command is None:
            command = upstream.command_behind(crawl.engine, request)
            if command or packed is not None:  # an extension's own download says nothing about the crawl
                crawl.command = command
        if crawl.command:
            self._commands.adapt(request)

        if packed is None:
            route = self._route_for(caller, request, is_scheduled=False)
        else:
            route = Route.unpack(packed) or self._older_pages().unpack_route(packed)
        if route.dont_filter is not None:
            request.dont_filter = route.dont_filter
        if route.is_scheduled or route.is_internal or (caller is not None and caller.is_over):
            caller = None

        trip = _TRIPS[request] = _Trip(self, request, route, caller, self._originals.pop(request, None))
        self._unfinished.add(trip)
        return self._pass_middlewares(trip)

    def _pass_middlewares(self, trip: _Trip) -> "Deferred[Any]":
        assert self._pass_through_middlewares is not None
        outer = SENDER.set(trip.sender)  # for what middlewares download on the way, such as robots.txt
        try:
            return self._pass_through_middlewares(trip.request).addBoth(self._leave_downloader, trip)
        finally:
            SENDER.reset(outer)

    async def _send(
        self, request: Request, route: Route = NO_ROUTE, original: _Trip | None = None
    ) -> Response | Request:
        """Download for the cache's own ends, past the scheduler and Scrapy's count of pages, but with its retries.

        The response isn't stored, unless it is the page of an `original`. A redirect to another URL is returned.
        """
        request.meta.pop("retry_times", None)
        request.meta[ROUTE_META] = route._replace(is_internal=True, dont_filter=None).pack()
        while True:
            if original is not None:
                self._originals[request] = original
            result = await maybe_deferred_to_future(self._enter_downloader(request))
            if isinstance(result, Response) or result.url != request.url:
                return result
            request = result

    # 3. It is looked up

    async def look_up(self, request: Request) -> Response | Request | None:
        """Return the stored response, or None once the request is ready for the server, or a request to try later."""
        crawl, trip = self.crawl, _TRIPS.get(request)
        if trip is None or trip.is_over:  # it is from before the spider was opened
            if crawl.options.offline:
                raise OfflineMiss(f"BCACHE_OFFLINE is on, and the cache can't serve {crawl.shown(request.url)}")
            return None
        if trip.is_falling_back:
            return self._serve(trip, request, Source.STALE)
        if self._turns is None or not self._takes_turns(trip):
            return await self._look_up(trip, request, turns=None)
        # It keeps its place whatever the lookup waits for: the storage, a probe, a step, or its session to be reopened.
        async with self._turns.line_for(request):
            result = await self._look_up(trip, request, self._turns)
            if result is None:
                self._turns.note_download(request)
            return result

    @staticmethod
    def _takes_turns(trip: _Trip) -> bool:
        """Return whether a request stands in line, in a crawl of one page at a time. These do:

        - one from the scheduler;
        - one that is awaited by code at work on a hit outside any session, such as a callback or a pipeline.

        Any other could keep the line waiting for itself. A lookup may wait for the callback of a download, to see
        whether an edit needs whole pages, and in a session for the steps that come before it.
        """
        if trip.route.is_internal:  # such as a refetch, which has a copy of its page's route
            return False
        if trip.route.is_scheduled:
            return True
        awaiting = trip.caller._trip if trip.caller else None
        return awaiting is not None and awaiting.source is Source.HIT and awaiting.member is None

    async def _look_up(self, trip: _Trip, request: Request, turns: Turns | None) -> Response | Request | None:
        crawl = self.crawl
        request.meta.pop(STATUS_META, None)  # from the response whose meta was copied
        request.meta.pop("cache_timestamp", None)
        trip.handlers = self._handlers.for_request(request)
        if trip.route.is_internal and trip.original is None:
            trip.decision = Decision.BYPASS
            self._use_fresh_tokens(trip)
            return None

        is_cacheable = self._may_cache(trip, request)
        store = crawl.cache(request.meta.get("bcache_policy")) if is_cacheable else None
        is_open = store is not None and (
            (store.is_ready and store in self._open_stores) or await self._open_store(store)
        )
        if trip.handlers:
            trip.variant = "".join(handler.variant(request) for handler in trip.handlers)
        if trip.original is not None:
            trip.member = trip.original.member
        elif trip.handlers or self._sessions.concerns(request, trip.route):
            self._member_of(trip)

        now = 0.0
        if store is not None and is_open:
            if later := await self._find(trip, request, store):
                return self._postpone(trip, later)
            await self._hear_objections(trip)
            now = store.now()

        trip.decision = self._decide(trip, request, is_cacheable, now)
        if trip.decision is not Decision.HIT:
            await self._prepare_download(trip, request)
            return None
        assert trip.old is not None
        if turns is not None:
            await turns.wait(request, trip.is_spider_done)
        if crawl.is_heard(signals.request_looked_up):
            await self._announce_lookup(trip)
        crawl.summary.served(age=now - trip.old.fetched)
        return self._serve(trip, request, Source.HIT)

    @staticmethod
    def _may_cache(trip: _Trip, request: Request) -> bool:
        # The body of a `body_file` goes to a file of the spider's, and never comes to us.
        if request.meta.get("dont_cache") or request.meta.get("body_file"):
            return False
        if urlparse_cached(request).scheme not in CACHED_SCHEMES:
            return False
        return not trip.handlers or all(handler.may_cache(request) for handler in trip.handlers)

    async def _find(self, trip: _Trip, request: Request, store: CrawlCache) -> Later | None:
        """Find what an open policy has for a request, or return the word that its turn hasn't come."""
        crawl = self.crawl
        trip.store = store
        trip.lookup = lookup = Lookup(crawl, store, request, trip.route, trip.variant)
        if trip.has_callback:
            trip.callback = crawl.callback_of(request, store, lookup.cache)

        found: Found | Later | None = trip.original.found if trip.original else None
        if found is None and trip.member is None:
            found = await lookup.find_plain()  # the short way, which most hits take
        if found is None:
            found = await self._sessions.find(self._member_of(trip), lookup)
        if self._older is not None and isinstance(found, Found) and trip.original is None:
            found, trip.trail = await self._older.find(lookup, trip.member, found)
        if isinstance(found, Later):
            return found
        if crawl.command and trip.original is None:
            found = await self._commands.find(lookup, found)

        trip.found = found
        trip.old = trip.original.entry if trip.original else found.to_decide_about(crawl.options.offline)
        store.hold(found.key)
        return None

    def _postpone(self, trip: _Trip, later: Later) -> Request:
        """Return a request to take the place of a trip's, which will wait on its way to the scheduler."""
        request = sent_again(trip.request, routes.again(trip.outcome()))
        self._sessions.queue.catch(request, later.wait)
        return request

    async def _hear_objections(self, trip: _Trip) -> None:
        """Ask everybody what speaks against serving the page that was found."""
        old, found = trip.old, trip.found
        if trip.original is not None or found is None:
            return
        objections: list[Objection | None] = []
        if old is not None:
            trip.handlers = self._handlers.with_those_for_entry(trip.handlers, old)
            was_just_rejected = bool(trip.route.rejected) and old.checksum.hex() == trip.route.rejected
            if was_just_rejected or (found.is_superseded and old is found.good):
                objections.append(Objection.UNUSABLE)
            max_size = trip.request.meta.get("download_maxsize", self._max_size)
            if max_size and old.size > max_size:  # Scrapy would cancel its download
                objections.append(Objection.UNUSABLE)
            if is_guess_outdated(old.notes):
                objections.append(Objection.UNFIT)
            if old.notes.older:
                objections.append(self._older_pages().check(old))
            if old.is_trimmed and self.crawl.tracks:
                objections.append(await self._refetching.check(trip.outcome(), bool(self._reason_for_whole(trip))))
        for handler in trip.handlers:
            objections.append(await handler.check(trip.outcome()))
        trip.objections = [objection for objection in objections if objection is not None]

    def _decide(self, trip: _Trip, request: Request, is_cacheable: bool, now: float) -> Decision:
        if trip.original is not None:
            return Decision.REFETCH
        needs_whole_page = trip.old is not None and self._lacks_content(trip, trip.old)
        crawl_started = trip.store.began if trip.store else 0
        situation = Situation(is_cacheable, trip.route.is_from_spider, needs_whole_page, crawl_started, trip.objections)
        return decide(request, trip.old, self.crawl.options, now, situation)

    def _lacks_content(self, trip: _Trip, entry: Entry) -> bool:
        return entry.is_trimmed and bool(self._reason_for_whole(trip))

    def _reason_for_whole(self, trip: _Trip) -> str:
        """Return why a trimmed page won't do for a request, or "" if it may."""
        request = trip.request
        # Since 2.20, Scrapy reads its rules from a robots.txt that the spider asks for, while other requests wait.
        if not trip.has_callback or is_for_robots(request):
            return causes.NO_CALLBACK
        if request.meta.get("bcache_whole"):
            return "bcache_whole"
        return trip.route.question if self.crawl.tracks else UNTESTED_SCRAPY

    async def _announce_lookup(self, trip: _Trip) -> None:
        watchers = await self.crawl.announce(signals.request_looked_up, outcome=trip.outcome())
        trip.watchers = [watcher for watcher in watchers if watcher is not None]

    # 4. It is served from the cache

    def _serve(self, trip: _Trip, request: Request, source: Source) -> Response:
        """Make the response from the stored page."""
        crawl, entry = self.crawl, trip.entry or trip.old
        assert entry is not None
        page = self._open_page(trip, entry, source, request.url)
        if page is not None and page.is_trimmed and trip.callback is not None:
            page.on_miss = partial(self._meet_page_miss, trip, request)
        ignored_params = crawl.options.ignored_params
        response = replay(request, entry, page, ignored_pairs(request.url, ignored_params) if ignored_params else ())
        request.meta["cache_timestamp"] = entry.fetched
        request.meta["download_latency"] = entry.head.latency
        trip.phase = _Phase.ANSWERED

        if trip.member is not None:
            self._sessions.note_hit(trip.member, trip.outcome(), trip.live_cookies)
        if dict.__contains__(response.headers, b"Set-Cookie"):
            self._replay_cookies(trip, entry, response)
        if crawl.command:
            self._commands.note_hit(trip.outcome())
        for handler in trip.handlers:
            response = handler.unpack(request, entry, response)
        return response

    def _replay_cookies(self, trip: _Trip, entry: Entry, response: Response) -> None:
        """Let the cookies middleware see only those of a stored page's cookies that may go into its jar."""
        stored = response.headers.getlist("Set-Cookie")
        if self._sessions.concerns_answer(stored):
            self._member_of(trip)
        if trip.live_cookies:
            self._sessions.note_cookies(trip.member, trip.request, trip.live_cookies)
        replayed = [header for header in stored if header not in trip.live_cookies]
        for_jar = [*self._sessions.jars.replayable(trip.request, entry, replayed), *trip.live_cookies]
        if for_jar != stored:
            response.headers["Set-Cookie"] = for_jar
            trip.stored_cookies = stored

    def _open_page(self, trip: _Trip, entry: Entry, source: Source, url: str) -> Page | None:
        """Note what a response is made of, and return its HTML as a page that records what is read from it."""
        trip.entry, trip.source = entry, source
        page = entry.page(url) if self.crawl.tracks else None
        if page is None:
            return None
        trip.keep_page(page)
        if not trip.route.question and (reason := self._reason_for_whole(trip)):
            page.use_whole(WholeReason(reason))
        return page

    # 5. It goes to the server

    async def _prepare_download(self, trip: _Trip, request: Request) -> None:
        crawl, decision = self.crawl, trip.decision
        assert decision is not None
        if decision is Decision.MISS and trip.old is None:
            await self._explain_cache_miss(trip)
        # A refetch is counted when its cause is known, and an offline miss as such.
        if decision is Decision.BYPASS or not (crawl.options.offline or decision is Decision.REFETCH):
            crawl.summary.count(decision.value)
        if crawl.options.offline:
            raise self._offline_miss(trip)

        if not self._has_downloads:
            self._has_downloads = True
            await crawl.announce(signals.downloads_began)
        await self._announce_lookup(trip)
        if trip.store is not None:
            await self._suspects.open(trip.store)
        if trip.member is not None:
            await self._sessions.prepare_download(trip.member, trip.outcome())
        self._use_fresh_tokens(trip)
        if trip.old is not None and decision is Decision.REVALIDATE and self._is_304_enough(trip, trip.old):
            for name, value in validators(request, trip.old.head).items():
                trip.disguise = trip.disguise or Disguise()
                trip.disguise.set_header(request, name, [value])
                trip.is_conditional = True

    async def _explain_cache_miss(self, trip: _Trip) -> None:
        """Tell the summary why a request has missed, if the policy has a page at its URL."""
        summary, lookup, found = self.crawl.summary, trip.lookup, trip.found
        if lookup is None or found is None:
            return
        near_miss = await lookup.near_miss(found)
        if near_miss is None:
            return
        if not near_miss.differences and await lookup.has_damaged_copy(found):
            summary.missed_damaged_page()
            return
        summary.missed_known_url(near_miss.differences)
        if summary.advice.wants_example(near_miss.differences):
            trip.near_miss = await lookup.entry_with(near_miss.notes)
        if not near_miss.differences:
            self._sessions.advise(trip.member, near_miss.notes)

    def _offline_miss(self, trip: _Trip) -> OfflineMiss:
        crawl = self.crawl
        url = crawl.shown(trip.request.url)
        crawl.summary.missed_offline(url)
        message = f"BCACHE_OFFLINE is on, and the cache can't serve {url}"
        if trip.decision is Decision.REFETCH and not trip.route.question:
            message += f": its copy is trimmed, and {self._reason_for_whole(trip)} needs the whole page"
        if crawl.command == "shell":
            crawl.summary.say_now(message)  # the shell hides the error, and closes no spider
        return OfflineMiss(message)

    def _use_fresh_tokens(self, trip: _Trip) -> None:
        """If a session has been reopened, send its new tokens in the place of those that replayed pages handed out."""
        edits = self._sessions.renewed(trip.request)
        if edits is None:
            return
        trip.disguise = Disguise()
        for name, values in edits.headers.items():
            trip.disguise.set_header(trip.request, name, values)
        if edits.body is not None:
            trip.disguise.set_body(trip.request, edits.body)

    def _is_304_enough(self, trip: _Trip, old: Entry) -> bool:
        """Return whether a stored page will do if the server says that it hasn't changed."""
        if self._lacks_content(trip, old) or Objection.TOO_TRIMMED in trip.objections:
            return False
        if old.notes.older and self._older_pages().is_bound_to_route(old):
            return False
        # A rendered page may show other data although its HTML is the same.
        return not (old.notes.suspicion or old.notes.ask_again or trip.variant)

    def note_exception(self, request: Request) -> None:
        """Take our own headers off a request whose download has failed, as it may be retried."""
        if trip := _TRIPS.get(request):
            self._take_off_disguise(trip)
            self._note_slot_free(trip)

    def _note_slot_free(self, trip: _Trip) -> None:
        """Let the requests behind a download go on. A middleware may hold its answer back until they have come."""
        if self._turns is not None:
            self._turns.note_answer(trip.request, trip.is_spider_done)

    @staticmethod
    def _take_off_disguise(trip: _Trip) -> None:
        if trip.disguise is not None:
            trip.disguise.take_off(trip.request)
            trip.disguise = None

    async def receive(self, request: Request, response: Response) -> Response | Request:
        """Take in the server's answer, and return what to pass on. After a 304, that is the stored page."""
        trip = _TRIPS.get(request)
        if trip is not None and not trip.is_over and trip.phase is not _Phase.ASKING:  # it is ours, from the cache
            return response
        if trip is None or trip.is_over or trip.decision is None:
            return (
                CompressedResponse.of(response, with_searches)
                if self._is_compressed(response)
                else with_searches(response)
            )

        self._take_off_disguise(trip)
        self._note_slot_free(trip)
        if trip.member is not None and trip.original is None and self._sessions.must_try_again(trip.member, response):
            return sent_again(request, routes.again(trip.outcome())._replace(must_reopen=True))
        if trip.old is not None and trip.old.is_trimmed and self.crawl.tracks:
            response = await self._receive_refetch(trip, response)
        trip.phase, trip.status = _Phase.ANSWERED, response.status
        if response.status == 304 and trip.is_conditional:
            return self._serve_confirmed(trip, request, response)

        trip.source = Source.DOWNLOAD
        await self._tell_sessions(trip, response)
        is_redirect = 300 <= response.status < 400
        if self._is_compressed(response) and not is_redirect:
            trip.compressed = response.replace()  # the decompressor changes the headers of the one that it gets
            return CompressedResponse.of(response, partial(self._take_download, trip))
        return self._take_download(trip, response)

    def _is_compressed(self, response: Response) -> bool:
        return type(response) is Response and b"Content-Encoding" in response.headers and self.crawl.tracks

    async def _receive_refetch(self, trip: _Trip, response: Response) -> Response:
        """Return the answer to go on with for a trimmed page, whose address from a redirect may have expired."""
        first_request = self._refetching.request_to_try_instead(trip.outcome(), response.status)
        if first_request is None:
            return response
        result: Request | Response = first_request
        for _ in range(MAX_REDIRECTS):
            if isinstance(result, Request):
                result = await self._send(result)
        last_trip = _trip_of(result) if isinstance(result, Response) and result.status < 300 else None
        if last_trip is None or last_trip.download is None:
            return response
        return last_trip.download.replace(url=trip.request.url, request=None)

    def _serve_confirmed(self, trip: _Trip, request: Request, not_modified: Response) -> Response:
        assert trip.old is not None and trip.store is not None
        self.crawl.summary.count("not_modified")
        head = downloads.without_secrets(self.crawl, request.url, updated(trip.old.head, not_modified))
        trip.live_cookies = not_modified.headers.getlist("Set-Cookie")
        trip.entry = trip.old.revalidated(head, trip.store.now())
        return self._serve(trip, request, Source.REVALIDATED)

    async def _tell_sessions(self, trip: _Trip, response: Response) -> None:
        """Show sessions the head of a download, which may set cookies, or show that its request was a step."""
        set_cookie = response.headers.getlist("Set-Cookie")
        is_spiders = not trip.route.is_internal
        if is_spiders and (trip.member is not None or self._sessions.concerns_answer(set_cookie)):
            head = Head(response.status, header_pairs(response), kind="")
            await self._sessions.note_answer(self._member_of(trip), trip.outcome(), head)
        if set_cookie:
            self._sessions.note_cookies(trip.member, trip.request, set_cookie)

    def _take_download(self, trip: _Trip, response: Response) -> Response:
        """Make an entry of a download if it is to be stored, and return the response that records what is read."""
        trip.compressed = None
        if trip.route.is_internal:
            trip.download = response
        entry = self._entry_for(trip, response)
        page = self._open_page(trip, entry, Source.DOWNLOAD, response.url) if entry else None
        response = with_searches(response, page)
        response.request = trip.request
        if entry is not None and page is not None and not isinstance(response, BCacheResponse):
            page.use_whole(WholeReason(entry.notes.never_trim))
        return response

    def _entry_for(self, trip: _Trip, response: Response) -> Entry | None:
        """Return what a download is to be stored as, or None if it isn't to be stored."""
        request, found, member = trip.request, trip.found, trip.member
        if found is None or trip.lookup is None:
            return None
        entry = downloads.entry_of(self.crawl, trip.lookup, found, response)
        trip.problem = downloads.problem_with(trip.outcome(), entry)
        trip.handlers = self._handlers.with_those_for_response(trip.handlers, response)
        is_allowed = trip.problem is None and all(handler.may_store(request, response) for handler in trip.handlers)
        if not is_allowed or (member is not None and not self._sessions.may_store(member)):
            self.crawl.summary.count("uncacheable")
            return None

        if member is not None:
            entry.notes = self._sessions.describe(member, entry.head, entry.notes)
        for handler in trip.handlers:
            entry = handler.pack(request, response, entry)
        if trip.decision is Decision.REFETCH and trip.old is not None and trip.old is found.good:
            entry = downloads.in_place_of(entry, trip.old)
        return entry

    # 6. It leaves the downloader

    def _leave_downloader(self, result: Response | Request | Failure, trip: _Trip) -> Any:
        """Follow a request out of the downloader middlewares, and return what the engine gets. That is one of:

        - the request again, if a middleware has gone by a trimmed page that couldn't answer it;
        - another request, which is a redirect's target or a retry;
        - the stored page after all, for which the request passes the middlewares once more;
        - the response, or the failure.
        """
        # What its sender makes from now on is the spider's doing, and no middleware's.
        trip.sender.role = Role.CALLBACK
        self._note_slot_free(trip)  # It may have been cancelled, which no middleware hears of.
        error = result.value if isinstance(result, Failure) else None
        if error is not None:
            self._note_error_in_downloader(trip, error)
        elif trip.compressed is not None:  # nobody has decompressed it, so it is stored as it came
            self._take_download(trip, trip.compressed)

        if resend := trip.resend:
            self._finish(trip)
            return resend
        if isinstance(result, Request):
            return upstream.as_part_of_download(self.crawl.engine, trip.request, self._follow(trip, result))
        if trip.problem and (good := self._copy_to_fall_back_on(trip, is_dropped=isinstance(error, IgnoreRequest))):
            return self._fall_back(trip, good)
        if trip.route.question and trip.original is None and (trip.problem or trip.is_rejected):
            result = _failure(self._refetching.report_failure(trip.outcome(), trip.route.question))
        if isinstance(result, Response) and trip.watchers and trip.source not in FROM_CACHE:
            return upstream.as_part_of_download(self.crawl.engine, trip.request, self._arrive_checked(trip, result))
        return self._arrive(trip, result)

    def _note_error_in_downloader(self, trip: _Trip, error: BaseException) -> None:
        if trip.phase is _Phase.ASKING or trip.compressed is not None:
            trip.problem = f"{type(error).__name__}: {error}" if trip.decision else None
        elif trip.entry is not None and trip.entry.head.status < 300 and trip.resend is None:
            self._reject(trip)  # a middleware has turned the page down
        trip.compressed = None

    def _copy_to_fall_back_on(self, trip: _Trip, is_dropped: bool) -> Entry | None:
        """Return the stored page that is to be served after all, as the server has failed, if there is one.

        `is_dropped` says that a middleware has turned the request down.
        """
        good = trip.found.good if trip.found and not trip.found.is_superseded else None
        if good is None or trip.is_falling_back or trip.original is not None or self._lacks_content(trip, good):
            return None
        if trip.decision is Decision.REFETCH:  # the trimmed page may do after all
            return good
        if trip.decision is Decision.REVALIDATE and self._may_serve_stale(trip) and not is_dropped:
            return good
        return None

    def _fall_back(self, trip: _Trip, good: Entry) -> "Deferred[Any]":
        """Send a request through the middlewares once more. This time `look_up` serves the stored page."""
        self.crawl.summary.count("hit" if trip.decision is Decision.REFETCH else "stale")
        if good.is_trimmed and self.crawl.tracks:
            self._refetching.note_download_ended(trip.outcome())
        trip.old = good
        trip.phase = _Phase.ASKING
        trip.is_falling_back = True
        trip.handlers = self._handlers.with_those_for_entry(trip.handlers, good)
        return self._pass_middlewares(trip)

    def _may_serve_stale(self, trip: _Trip) -> bool:
        is_allowed = self.crawl.options.stale_if_error and Objection.MUST_REVALIDATE not in trip.objections
        has_no_answer = trip.status == 0
        return is_allowed and (has_no_answer or is_server_error(trip.status))

    async def _follow(self, trip: _Trip, request: Request) -> Request:
        """End a trip in whose place a middleware has put another request: a redirect's target, or a retry."""
        trip.is_redirect = trip.phase is not _Phase.ASKING and routes.is_redirect(trip.outcome(), request)
        if not trip.is_redirect:
            self._reject(trip)
        await self._show_watchers(trip)
        if trip.is_redirect and trip.original is not None:
            trip.entry = None  # where the redirect leads is unknown, so nothing is replaced yet
        if ROUTE_META not in request.meta:
            route = await self._route_of_target(trip, request) if trip.is_redirect else routes.again(trip.outcome())
            request.meta[ROUTE_META] = route.pack()
        self._finish(trip)
        return request

    async def _route_of_target(self, trip: _Trip, target: Request) -> Route:
        if trip.route.is_internal:
            return trip.route
        self._count(trip, target)
        is_new = False
        if trip.entry is not None and trip.source is Source.DOWNLOAD:
            trip.entry.notes = trip.entry.notes._replace(has_links=True)
            trip.entry, is_new = self._suspects.judge_redirect(trip.outcome(), target.url)
        route = self._route_for(trip.sender, target, trip.route.is_scheduled)
        route = routes.redirected(trip.outcome(), route, is_new)
        if self._sessions.is_awake and (wait := await self._race(trip.sender, target, route)):
            self._sessions.queue.catch(target, wait)
        return route

    async def _show_watchers(self, trip: _Trip) -> None:
        """Show the watchers a page that the server has given or confirmed."""
        if trip.entry is not None and trip.source not in FROM_CACHE and not trip.is_rejected:
            for watcher in trip.watchers:
                await watcher.page_checked(trip.outcome())

    async def _arrive_checked(self, trip: _Trip, response: Response) -> Response | Failure:
        await self._show_watchers(trip)
        return self._arrive(trip, response)

    def _arrive(self, trip: _Trip, result: Response | Failure) -> Response | Failure:
        """Note that the spider will get a response or a failure, and end the trip if none of its code will run."""
        self.crawl.arrivals += 1
        trip.is_final = True
        request = trip.request
        if isinstance(result, Failure):
            if trip.has_callback and request.errback and trip.original is None:
                request.errback = partial(self._call_errback, trip, request, request.errback)
            else:
                self._end(trip)
            return result

        trip.phase = _Phase.ARRIVED
        if trip.stored_cookies is not None:
            result.headers["Set-Cookie"] = trip.stored_cookies
        if result.request is not None and result.request is not request:
            _TRIPS[result.request] = trip
        if not trip.has_callback:
            self._end(trip)
        return result

    # 7. The spider reads the response

    def sender_of(self, response: Response | None) -> Sender | None:
        """Return the code that works on a response, or None if the cache isn't following that any longer."""
        trip = _trip_of(response)
        return None if trip is None or trip.is_over else trip.sender

    def enter_callback(self, sender: Sender) -> None:
        """Note that a callback is about to run."""
        if sender._trip is not None:
            sender._trip.phase = _Phase.CALLED

    def note_error(self, sender: Sender, error: Exception) -> None:
        """Note that a callback has raised, unless it was a middleware before it."""
        trip = sender._trip
        if trip is not None and trip.phase is _Phase.CALLED and trip.error is None:
            trip.error = error

    def call(self, function: Callable[[], Any]) -> Any:
        """Call a callback or an errback, such that it can wait for a trimmed page if there are any."""
        return self.runner.call(function) if self.runner else function()

    def _call_errback(self, trip: _Trip, request: Request, errback: Callable[[Failure], Any], failure: Failure) -> Any:
        """Stand in for the errback of a failed download, since spider middlewares aren't told whose output that is."""
        request.errback = errback
        SENDER.set(trip.sender)
        has_output = False
        try:
            result = self.call(partial(errback, failure))
            has_output = result is not None and not isinstance(result, Failure)
            return self._pass_on_and_end(trip, result) if has_output else result
        finally:
            if not has_output:
                self._end(trip)

    async def _pass_on_and_end(self, trip: _Trip, result: Any) -> AsyncIterator[Any]:
        try:
            async for output in self.pass_on(trip.sender, await _as_outputs(result)):
                yield output
        finally:
            self._end(trip)

    async def pass_on_errback(self, sender: Sender, request: Request, error: BCacheError) -> AsyncIterator[Any]:
        """Yield what a request's errback makes of the error that has cost its callback its output."""
        errback_sender = Sender(Role.CALLBACK, sender._trip)
        SENDER.set(errback_sender)
        failure = _failure(error)
        vars(failure)["request"] = request
        assert request.errback is not None
        result = self.call(partial(request.errback, failure))
        outputs = await _as_outputs(None if isinstance(result, Failure) else result)
        async for output in self.pass_on(errback_sender, outputs):
            yield output
        errback_sender.end()

    async def pass_on(self, sender: Sender, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Yield what some code makes of a response, until one of its misses can't be mended."""
        trip = sender._trip
        assert trip is not None
        while True:
            SENDER.set(sender)
            try:
                output = await (self.runner.drive(_next_output(outputs)) if self.runner else _next_output(outputs))
            except Exception as error:
                if error is sender.failure:
                    return
                raise
            if output is NO_MORE or sender.failure or sender.is_superseded:
                return
            if output is None:
                continue
            self._count(trip, output)
            if self._turns is not None:
                self._turns.note_output()
            if not isinstance(output, Request) or await self._send_off(sender, output):
                yield output

    def _count(self, trip: _Trip, output: Any) -> None:
        """Note an item or a request that has come of a response."""
        if isinstance(output, Request):
            trip.request_count += 1
            for watcher in trip.watchers:
                watcher.note_request(output)
            return
        trip.item_count += 1
        if trip.source is Source.DOWNLOAD and trip.entry is not None and trip.item_count <= MAX_SAMPLED_ITEMS:
            trip.sampled_items = [*trip.sampled_items, self._suspects.sample(output, trip.request)]
        for watcher in trip.watchers:
            watcher.note_item(output)
        self._item_sources.setdefault(id(output), []).append(trip)

    def sender_for_pipelines(self, item: Any) -> Sender:
        """Return the sender of whatever the pipelines download for an item."""
        sources = self._item_sources.get(id(item))
        return Sender(Role.PIPELINE, sources[0] if sources else None)

    async def admit(self, item: Any, cleaned_item: Any) -> None:
        """Let the watchers see an item that enters the pipelines, as those will get it. They may raise DropItem."""
        sources = self._item_sources.pop(id(item), None)
        if not sources:
            return
        trip, *others = sources
        if others:  # the spider has yielded one object several times
            self._item_sources[id(item)] = others
        for watcher in trip.watchers:
            await watcher.admit(cleaned_item, trip.outcome())

    def _take_item_back(self, item: Any, response: object) -> None:
        if trip := _trip_of(response):
            for watcher in trip.watchers:
                watcher.take_back(item)

    # A trimmed page can't answer

    def _meet_page_miss(self, trip: _Trip, request: Request, miss: TrimmedPageMiss) -> None:
        """Return once a trimmed page can answer after all, or raise. It may be long after its trip has ended.

        The spider's own code can wait, and the page is fetched in place. A downloader middleware can't, but no callback
        has run yet, so the request is sent again. Any other code that can't wait, such as a thread, loses its output.
        """
        refetching = self._refetching
        refetching.note_miss(trip.outcome(), miss)
        can_wait = refetching.runner.can_wait
        is_before_callback = trip.phase < _Phase.CALLED and not trip.is_over
        if is_before_callback and not can_wait:  # a downloader middleware or a signal handler is reading it
            if trip.resend is None:
                trip.resend = sent_again(request, routes.again(trip.outcome())._replace(question=miss.question))
                trip.sender.is_superseded = True
            request.errback = None  # the spider is to hear nothing of this try
            raise refetching.quietly(miss)

        failure = trip.sender.failure if trip.has_lost_output else None
        if failure is None:
            failure = self._fetch_in_place(trip, miss) if can_wait else refetching.give_up(trip.outcome(), miss)
        if failure is None:
            return
        trip.has_lost_output = True
        for sender in trip.sender, SENDER.get() if can_wait else None:  # another page's callback may be reading it
            if sender is not None and sender.failure is None:
                sender.failure = failure
        raise failure

    def _fetch_in_place(self, trip: _Trip, miss: TrimmedPageMiss) -> BCacheError | None:
        """Download a page while the calling code waits, and switch to it. Return the error if that can't be done."""
        refetching, outcome = self._refetching, trip.outcome()
        route = routes.again(outcome)._replace(question=miss.question)
        result = refetching.wait_for(partial(self._send, trip.request.replace(), route, trip), outcome, miss)
        if isinstance(result, BCacheError):
            trip.is_abandoned = True
            return result

        fresh = _trip_of(result) if isinstance(result, Response) else None
        if fresh is None:  # the next crawl is to follow the redirect
            self._save(trip, [], must_refetch=True)
            return refetching.report_change(outcome, miss)
        switch = refetching.switch(outcome, fresh.outcome(), miss)
        if not switch.may_store:
            fresh.entry = None
        if switch.failure is None:
            trip.refetched = fresh
        if switch.failure is not None or trip.is_over:
            self._end(fresh)
        return switch.failure

    def has_replayed_session(self, request: Request) -> bool:
        """Return whether a request's session has pages that the server hasn't seen in this crawl."""
        trip = _TRIPS.get(request)
        return trip is not None and trip.member is not None and self._sessions.is_replayed(trip.member)

    async def reopen_session(self, request: Request) -> None:
        """Send again the replayed requests that a hit's page needs, if somebody is to load that page after all."""
        await self._sessions.reopen(self._member_of(_TRIPS[request]), request)

    # 8. It ends

    def end(self, sender: Sender) -> None:
        """End the trip of a response or a failure, now that the spider is done with it."""
        if sender._trip is not None:
            self._end(sender._trip)

    def _spider_error(self, response: object) -> None:
        """End the trip if a middleware has raised from `process_spider_exception`, which passes no guard."""
        trip = _trip_of(response)
        if trip is not None and not trip.is_over and not trip.sender.is_yielding:
            self._end(trip)

    def _end(self, trip: _Trip) -> None:
        """Finish a trip, and go on recording its page for as long as anybody holds on to it."""
        page, resend = trip.page, trip.resend
        self._finish(trip)
        if page is not None:
            page.on_activity = partial(self._note_late_read, trip)
        if resend is not None:
            self.crawl.schedule(resend)

    def _note_late_read(self, trip: _Trip, page: Page) -> None:
        sender = SENDER.get()
        is_in_callback = sender is not None and sender.role is Role.CALLBACK and not sender.is_over
        self._late_reads.note(page, partial(self._save, trip), is_in_callback)

    def _reject(self, trip: _Trip) -> None:
        """Don't store a download, or take out a hit, since a middleware or the spider has turned it down."""
        if trip.entry is None or trip.is_rejected or self.crawl.options.offline:
            return
        trip.is_rejected = True
        if trip.refetched is not None:
            self._reject(trip.refetched)
        elif trip.store is not None:
            self.crawl.summary.count("discarded")
            trip.store.save(Save(trip.entry, rejected=True))
            self.crawl.forget([*trip.route.redirects, *trip.route.replayed_redirects])

    def _finish(self, trip: _Trip, more_traces: Traces = ()) -> None:
        """Tell everybody what has come of a request, and save its page with what was read of it.

        If that page was fetched again in place, this finishes the trip that fetched it too, and gives it the traces.
        """
        self._unfinished.discard(trip)
        if trip.is_over:
            return
        crawl = self.crawl
        traces = [*self._traces_of(trip), *more_traces]
        trip.traces = [trace for _, trace in traces]
        if trip.original is not None and trip.original.is_abandoned:
            # No callback has read it. Compaction would trim it as before, and it would pass for a mended page.
            trip.entry = None

        if trip.source is Source.DOWNLOAD and trip.found is not None and trip.original is None:
            self._judge_download(trip)
        caller = trip.caller if self._is_awaited_by_spider(trip) else None
        if trip.member is not None and not trip.route.is_internal:
            self._finish_in_session(trip, trip.member, caller)
        if trip.trail is not None:
            self._older_pages().finish(trip.trail, self._trail_of(caller) if caller else None)
        if trip.old is not None and trip.old.is_trimmed and crawl.tracks:
            self._refetching.finish(trip.outcome(), self._reason_for_whole(trip))
        for handler in trip.handlers:
            handler.finish(trip.outcome())
        trip.is_over = True
        trip.sender.end()
        for watcher in trip.watchers:
            watcher.finish(trip.outcome())
        if crawl.is_heard(signals.exchange_finished):
            crawl.send(signals.exchange_finished, exchange=trip.outcome())

        self._save_at_end(trip, traces)
        if trip.store is not None and trip.found is not None:
            trip.store.hold(trip.found.key, -1)
        trip.let_go()

    @staticmethod
    def _traces_of(trip: _Trip) -> Traces:
        """Return what has been read of a trip's page."""
        if trip.entry is None or trip.resend is not None or trip.has_lost_output:
            return []
        page = trip.page
        if page is not None:
            return [(transaction, trace) for transaction, trace in page.drain() if trace or trip.original is None]
        if trip.entry.head.kind == HTML:
            return [(None, Trace(whole=WholeReason(UNTESTED_SCRAPY)))]
        was_delivered = trip.phase >= _Phase.ARRIVED
        return [(None, Trace(whole=WholeReason(causes.NOT_HTML) if was_delivered else None))]

    def _judge_download(self, trip: _Trip) -> None:
        """Note what the callback has made of a download, and have it stored as the good copy or beside that."""
        was_called = trip.phase is _Phase.CALLED
        if was_called and routes.has_run_out_of_retries(trip.outcome(), self.crawl.retry_times):
            self._reject(trip)
        if trip.is_rejected or trip.is_redirect:
            return
        if trip.entry is None:
            self._suspects.note_failure(trip.outcome())
            return
        if was_called and trip.near_miss is not None:
            self.crawl.summary.advice.compare(trip.near_miss, trip.entry, trip.traces)
        if was_called:
            notes = trip.entry.notes._replace(has_links=trip.request_count > 0, has_raised=trip.error is not None)
            trip.entry = replace(trip.entry, notes=notes)
        is_step = trip.member is not None and self._sessions.may_be_step(trip.member, trip.outcome())
        trip.entry = self._suspects.judge_page(trip.outcome(), trip.sampled_items, is_step)

    @staticmethod
    def _is_awaited_by_spider(trip: _Trip) -> bool:
        """Return whether a callback or `start()` is waiting for a trip's answer, and may go on in its session."""
        caller = trip.caller
        if caller is None or caller.is_over or caller.role not in (Role.START, Role.CALLBACK):
            return False
        return trip.is_final or trip.is_redirect

    def _finish_in_session(self, trip: _Trip, member: Member, caller: Sender | None) -> None:
        sessions = self._sessions
        if caller is not None and sessions.is_in_session(member):
            own_branch, callers_branch = self._branch_of(trip.sender), self._branch_of(caller)
            if own_branch is not None and callers_branch is not None:
                callers_branch.note_awaited(own_branch)

        notes = sessions.finish(member, trip.branch, trip.outcome())
        if notes is None or trip.entry is None or trip.store is None:
            return
        if trip.source in FROM_CACHE:
            sessions.amend_races(trip.store, trip.entry.key, notes)
        else:
            trip.entry = replace(trip.entry, notes=notes)

    def _save_at_end(self, trip: _Trip, traces: Traces) -> None:
        store, entry = trip.store, trip.entry
        if store is None:
            return
        is_answered = (trip.is_final or trip.is_redirect) and trip.original is None
        if trip.callback is not None and is_answered and "redirect_times" not in trip.request.meta:
            self.crawl.note_page(store, trip.callback)
        if trip.has_callback and trip.source in FROM_CACHE:
            store.replayed += 1

        if trip.refetched is not None:
            self._finish(trip.refetched, traces)
        elif entry is None or trip.is_rejected:
            return
        elif trip.source is Source.DOWNLOAD:
            self._sessions.note_stored(store, entry.notes)
            self._save(trip, traces, downloaded=True)
            self.crawl.summary.count("store")
        elif trip.source is Source.REVALIDATED:
            self._save(trip, traces, revalidated=True)
        elif traces:
            self._save(trip, traces)

    @staticmethod
    def _save(trip: _Trip, traces: Traces, **flags: bool) -> None:
        """Save a trip's entry with some traces, which may be from after its end. The flags are those of `Save`."""
        source = trip.refetched or trip
        if source.store is None or source.entry is None or trip.is_rejected:
            return
        stamped = [(transaction or trip.transaction, trace) for transaction, trace in traces]
        source.store.save(Save(source.entry, stamped, trip.callback, **flags))

    # The crawl ends

    def stop(self) -> None:
        """Note that the spider takes no more requests. The scheduler is still open."""
        self._sessions.stop()
        self.crawl.send(signals.spider_stopping)

    async def _close(self, reason: str) -> None:
        crawl = self.crawl
        self._finish_all()
        lines = [line for handler in self._handlers for line in await handler.close()]
        if self._has_downloads:
            lines += self._suspects.close(is_finished=reason == "finished")
        if self.runner is not None:
            self.runner.close()
        self._begin_closing(reason)
        await wait_while(lambda: crawl.writer.is_running)
        crawl.sum_up(lines)
        crawl.send(signals.cache_closed)

    def _save_at_exit(self) -> None:
        """Save all that is left after `scrapy shell` or a second Ctrl-C, which close no spider."""
        self._finish_all()
        self._begin_closing(None)
        while self.crawl.writer.is_running:
            time.sleep(0.01)

    def _finish_all(self) -> None:
        atexit.unregister(self._save_at_exit)
        if self._pass_through_middlewares is not None:  # it has been opened
            FEWER_COLLECTIONS.end()
        # A page that was fetched in place is saved with the traces of its original, so the originals go first.
        for trip in sorted(self._unfinished, key=lambda trip: trip.original is not None):
            is_unread = trip.has_callback and trip.original is None and trip.phase is not _Phase.CALLED
            if is_unread and trip.source is Source.DOWNLOAD:  # it may be a block page, which only its callback shows
                trip.entry = None
            self._finish(trip)
        self._late_reads.save()

    def _begin_closing(self, reason: str | None) -> None:
        """Have all that is left written. `reason` is None if no spider has been closed."""
        crawl = self.crawl
        self._sessions.close()
        crawl.send(signals.cache_closing, reason=reason)
        crawl.scratch.close(is_finished=reason == "finished")
        crawl.writer.begin_closing(may_compact=reason is not None)


async def _next_output(outputs: AsyncIterator[Any]) -> Any:
    """Return the next output. The tags and selectors left in an item are read now, as part of the callback's work."""
    try:
        output = await anext(outputs)
    except StopAsyncIteration:
        return NO_MORE
    if not isinstance(output, Request):
        leftovers.read(output)
    return output


async def _as_outputs(result: Any) -> AsyncIterator[Any]:
    """Return whatever an errback has returned as an asynchronous iterator."""
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, Failure):
        result.raiseException()
    return result if isinstance(result, AsyncIterator) else as_async_generator(arg_to_iter(result))


def _failure(error: Exception) -> Failure:
    return Failure(error)  # type: ignore[no-untyped-call]
