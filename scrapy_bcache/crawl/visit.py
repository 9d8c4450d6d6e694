"""One request's way through the cache, from its lookup to its save."""

import logging
from collections.abc import Collection
from enum import Enum, IntEnum, auto
from functools import cached_property, partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary, ref

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ..entry import without_userinfo
from ..errors import BCacheError, OfflineMiss, TrimmedPageMiss
from ..heads import add_validators, head_of, is_for_robots, is_lasting, is_still_lasting, updated
from ..keys.request import LoweredHeaders
from ..keys.trail import Trail, follow
from ..policy import Callback, Entry, Policy, Save
from ..tracking import causes
from ..tracking.page import Page
from ..tracking.trace import Trace, Transaction, WholeReason
from .adapters.base import Adapter
from .cache import Cache
from .context import Crawl
from .misses.trust import Ahead, Trust
from .response import STATUS_META, BCacheResponse, replay, with_searches
from .users.asker import Asker
from .users.repeats import Place
from .users.ticket import Aside, Hop, Ticket

logger = logging.getLogger("scrapy_bcache")

Traces = list[tuple[Transaction | None, Trace]]

CACHED_SCHEMES = ("http", "https")

_VISITS: "WeakKeyDictionary[Request, Visit]" = WeakKeyDictionary()


class Phase(IntEnum):
    """How far a visit has got."""

    ASKING = auto()  # in the downloader middlewares, or at the server
    ANSWERED = auto()  # its response is on the way back through those middlewares
    ARRIVED = auto()  # its response has left the downloader
    CALLED = auto()  # the spider's code has been given it
    OVER = auto()


class Role(Enum):
    """Who will read a visit's response."""

    GUARDED = auto()  # a callback, whose misses can be mended, so it may be given a trimmed page
    DIRECT = auto()  # code that awaits the download, or Scrapy itself
    SHELL = auto()  # the user of `scrapy shell`


class Need(Enum):
    """Why the server is asked."""

    MISSING = auto()  # there is no entry
    EXPIRED = auto()  # the entry is too old
    CONTENT = auto()  # the entry is trimmed, and that may not do


class Source(Enum):
    """Where a visit's entry came from."""

    HIT = auto()
    STALE = auto()  # from the cache, since the server gave nothing better
    RENEWED = auto()  # from the cache, after a 304
    DOWNLOAD = auto()


class Observer(Protocol):
    """Is told what visits find."""

    async def opened(self, cache: Cache) -> None:
        """Note that a visit is about to look in this policy, which is open."""

    async def answered(self, visit: "Visit") -> None:
        """Note that the server has given or renewed `visit.entry`. The callback hasn't run yet."""

    def finished(self, visit: "Visit", traces: list[Trace]) -> None:
        """Note that the visit has ended. Its entry, if it has one and that wasn't rejected, is saved next."""


def discard(response: Response) -> None:
    """Throw this page out of the cache, such as a captcha that came with status 200."""
    visit = visit_of(response)
    if visit is not None:
        visit.reject()


def visit_of(response: Any) -> "Visit | None":
    """Return the visit that a response, or a failure, belongs to."""
    return visit_of_request(getattr(response, "request", None))


def visit_of_request(request: Request | None) -> "Visit | None":
    """Return the latest visit of a request."""
    return None if request is None else _VISITS.get(request)


class Visit:
    """One request with its response, from the lookup to the save.

    The downloader middleware calls `look_up`. That serves a hit, or lets the request go to the server, whose answer
    comes back through `take` or `renew`. The callback then reads the visit's `page`, and `finish` saves the entry with
    the traces of that reading. A download is saved only then, so a page that is rejected replaces no good one.
    """

    def __init__(
        self,
        crawl: Crawl,
        observer: Observer,
        request: Request,
        ticket: Ticket,
        trail: Trail,
        chosen: LoweredHeaders,
        *,
        role: Role,
        aside: Aside | None = None,
        maker: Any = None,
    ) -> None:
        """`maker` is the visit or sender whose code awaits this download, and whose later requests come after it."""
        self.crawl, self.ticket, self.aside, self.maker = crawl, ticket, aside, maker
        self.trail = self.next_trail = trail
        self.chosen = chosen
        self.is_guarded = role is Role.GUARDED
        self.phase = Phase.ASKING
        self.asker: Asker | None = None
        self.cache: Cache | None = None  # None if the request goes round the cache
        self.place: Place | None = None
        self.trust: Trust | None = None
        self.old: Entry | None = None  # what the lookup found
        self.need: Need | None = None  # None if the server isn't asked
        self.entry: Entry | None = None  # what the response was made of, or is stored as
        self.source: Source | None = None
        self.problem: str | None = None  # why the server's last word wasn't a lasting answer
        self.status: str | None = None  # new, changed, unchanged or gone; the observer sets it
        self.miss: TrimmedPageMiss | None = None  # one that came before the callback, and that a new request mends
        self.failure: BCacheError | None = None  # a miss in its callback that couldn't be mended
        self.is_final = False  # no retry or redirect has followed it
        self.is_rejected = False
        self.refetched: Visit | None = None  # the download that has taken the place of its trimmed page
        self.passes = 0  # how many runs of the outer guard are under way
        self._observer = observer
        self._is_shell = role is Role.SHELL
        self._adapters: list[Adapter] = []
        self._transaction = Transaction()
        self._found_at: int | None = None  # the policy's version before the lookup
        self._validators: list[str] = []
        self._stored_cookies: list[bytes] | None = None
        self._given_up_before: int | None = None
        self._ahead: Ahead | None = None
        # Once it is over, only the user's references keep the request and the page alive.
        self._request = ref(request)
        self._page: ref[Page] | None = None
        self._alive: list[object] = [request]
        _VISITS[request] = self

    @property
    def request(self) -> Request:
        request = self._request()
        assert request is not None
        return request

    @property
    def page(self) -> Page | None:
        return self._page() if self._page else None

    @property
    def callback(self) -> Callback | None:
        return self.trust.callback if self.trust else None

    @property
    def is_over(self) -> bool:
        return self.phase is Phase.OVER

    @property
    def policy(self) -> Policy:
        assert self.cache is not None and self.cache.policy is not None
        return self.cache.policy

    @cached_property
    def page_key(self) -> bytes:
        """Stands for the page, whichever way the crawl has reached it."""
        assert self.asker is not None
        return self.policy.key(self.asker.identity.chosen)

    @property
    def hop(self) -> Hop | None:
        if self.place is None:
            return None
        place, name = self.place, self.request.meta.get("bcache_policy")
        return Hop(name, place.first_key.hex(), place.own_key.hex(), place.slot.key.hex(), place.is_tied, not self.old)

    @property
    def can_fall_back(self) -> bool:
        """Whether the stored page will do if the server gives nothing better."""
        return self.old is not None and not (self.old.is_trimmed and self._reason_for_whole())

    # Looking up

    async def look_up(self) -> Response | None:
        """Return the stored response, or None after making the request ready for the server."""
        crawl, request = self.crawl, self.request
        request.meta.pop(STATUS_META, None)
        self._adapters = crawl.adapters.of(request)
        for adapter in self._adapters:
            adapter.prepare(request)
        if self.aside and not self.aside.refetch_of:
            return None
        await crawl.session_of(request).wait_until_steady(request)
        self.asker = asker = Asker(crawl, request, self.ticket, self.trail, self.chosen, self._adapters)
        if may_cache := self._may_cache(request):
            await self._find(asker)
        else:
            crawl.summary.count("uncacheable")
        self.need = await self._need()
        if self.need is None:
            crawl.summary.count("hit")
            return self.serve(Source.HIT)
        if crawl.options.offline:
            raise self._offline_miss()
        if may_cache and self.need is not Need.CONTENT:
            crawl.summary.count("miss" if self.need is Need.MISSING else "revalidate")
        # A page's scripts may show other data although its HTML is the same.
        if self.old and self.need is Need.EXPIRED and self.can_fall_back and not (asker.variant or self._ahead):
            self._validators = add_validators(request, self.old.head)
        return None

    def _may_cache(self, request: Request) -> bool:
        # The body of a `body_file` goes to a file of the spider's, and never comes to us.
        goes_round = request.meta.get("dont_cache") or request.meta.get("body_file")
        is_wanted = urlparse_cached(request).scheme in CACHED_SCHEMES and not goes_round
        return is_wanted and all(adapter.may_cache(request) for adapter in self._adapters)

    async def _find(self, asker: Asker) -> None:
        """Open the request's policy, and find its place there with the entry that it may be served."""
        crawl, request = self.crawl, self.request
        cache = crawl.cache(request.meta.get("bcache_policy"))
        if await cache.open() is None:
            return
        self.cache, self._found_at = cache, cache.version
        await self._observer.opened(cache)
        if self.is_guarded:
            self.trust = await crawl.trust_of(request, cache)
        if original := self.aside and self.aside.refetch_of:
            self.asker, self.place, self.old = original.asker, original.place, original.entry
            cache.hold(original.place.slot.key)
            return
        self.place = await asker.find(request, cache, is_shell=self._is_shell)
        cache.hold(self.place.slot.key)
        old = self.place.slot.entry
        self.old = old if old and self._may_replay(request, old) else None
        for adapter in self._adapters:
            if not (await adapter.suits(request, self.old, self.callback, cache) or crawl.options.offline):
                self.old = None

    def _may_replay(self, request: Request, entry: Entry) -> bool:
        return (
            entry.checksum.hex() != self.ticket.get("rejected")
            and is_still_lasting(entry, request.method)
            and all(adapter.may_replay(request, entry) for adapter in self._adapters)
        )

    def _is_fresh(self, entry: Entry) -> bool:
        request, now = self.request, self.policy.now()
        is_young = self.crawl.is_fresh(request, entry, now)
        return is_young and all(adapter.is_fresh(request, entry, now) for adapter in self._adapters)

    async def _need(self) -> Need | None:
        old, options = self.old, self.crawl.options
        if old is None:
            return Need.MISSING
        if self.aside:
            return Need.CONTENT
        is_fresh = options.offline or self._is_fresh(old)
        if old.is_trimmed and self._reason_for_whole():
            return Need.CONTENT if is_fresh else Need.EXPIRED
        if old.is_trimmed and self.trust and not options.offline:
            self._ahead = await self.trust.fetch_ahead(old)
        if is_fresh:
            return Need.CONTENT if self._ahead else None
        return Need.EXPIRED

    def _reason_for_whole(self) -> str:
        # Since 2.20, Scrapy reads its rules from a robots.txt that the spider asks for, while other requests wait.
        if not self.is_guarded or is_for_robots(self.request):
            return causes.NO_CALLBACK
        if self.request.meta.get("bcache_whole"):
            return "bcache_whole"
        return self.ticket.get("question", "")

    def _offline_miss(self) -> OfflineMiss:
        url = without_userinfo(self.request.url)
        self.crawl.summary.missed_offline(url)
        error = OfflineMiss(f"BCACHE_OFFLINE is on, and the cache can't serve {url}")
        if self.old is not None and not (self.aside or "question" in self.ticket):
            error = OfflineMiss(f"{error}: its copy is trimmed, and {self._reason_for_whole()} needs the whole page")
        if self._is_shell:
            logger.error("%s", error)  # the shell hides the error, and closes no spider
        return error

    async def revive_session(self) -> Request:
        """Open the request's session again if it was replayed. Return the request, or a copy with fresh tokens."""
        assert self.asker is not None
        crawl, request, place = self.crawl, self.request, self.place
        is_tied = self.asker.repeats_on_purpose(place)
        is_second = place is not None and is_tied and crawl.repeats.take_unseen(place, self.trail)
        return await self.asker.session.revive(
            request, self.trail, self.cache, crawl.send, is_tied=is_tied, is_second=is_second
        )

    def remove_validators(self) -> bool:
        """Remove the validators that we added, so that no retry or redirect sends them. Return True if we had."""
        names, self._validators = self._validators, []
        for name in names:
            self.request.headers.pop(name, None)
        return bool(names)

    # Answering

    def serve(self, source: Source, live_cookies: Collection[str] = ()) -> Response:
        """Make the response from the stored page."""
        request, entry = self.request, self.entry or self.old
        assert entry is not None
        response = replay(request, entry, self._open(entry, source, request.url))
        for adapter in self._adapters:
            response = adapter.restore(request, entry, response)
        self._hear(response, live_cookies)
        return response

    async def renew(self, not_modified: Response) -> Response:
        """Serve the stored page with the headers of the server's 304."""
        assert self.old is not None
        self.crawl.summary.count("not_modified")
        self.entry = self.old.renewed(updated(self.old.head, not_modified), self.policy.now())
        headers = not_modified.headers.getlist("Set-Cookie")
        response = self.serve(
            Source.RENEWED, {header.partition(b"=")[0].strip().decode("latin-1") for header in headers}
        )
        await self._observer.answered(self)
        return response

    async def take(self, response: Response) -> Response:
        """Pass on what the server has sent, and make an entry of it if it is to be stored."""
        request = self.request
        entry = self._entry_for(response)
        page = self._open(entry, Source.DOWNLOAD, response.url) if entry else None
        response = with_searches(response, page)
        response.request = request
        if entry is not None and page is not None and not isinstance(response, BCacheResponse):
            page.use_whole(WholeReason(entry.head.never_trim))
        self._hear(response, None)
        if "again" in self.ticket:
            self._given_up_before = self._retries_given_up()
        if entry is not None:
            await self._observer.answered(self)
        return response

    def _entry_for(self, response: Response) -> Entry | None:
        crawl, request, old = self.crawl, self.request, self.old
        if self.place is None or self.asker is None:
            return None
        head = head_of(request, response, self.trail.has_cached_step and bool(self.asker.sent))
        # A trimmed page that was fetched only for more of its content stays, for the spiders that it still serves.
        is_lost = self.need is Need.CONTENT and old is not None and 400 <= response.status != old.head.status
        if is_lost or not is_lasting(head, request.method, response.body):
            self.problem = f"status {response.status}"
        if self.problem or not all(adapter.may_store(request, response) for adapter in self._adapters):
            crawl.summary.count("uncacheable")
            return None
        self.asker.describe(head, self.policy, self.place)
        entry = Entry.new(self.place.slot.key, request.url, head, response.body, self.policy.now())
        for adapter in self._adapters:
            adapter.keep(request, response, entry)
        return entry

    def _open(self, entry: Entry, source: Source, url: str) -> Page | None:
        self.entry, self.source = entry, source
        page = entry.page(url)
        if page is not None:
            self._page = ref(page)
            self._alive.append(page)
            if (reason := self._reason_for_whole()) and "question" not in self.ticket:
                page.use_whole(WholeReason(reason))
        return page

    def _hear(self, response: Response, live_cookies: Collection[str] | None) -> None:
        """Work out the trail of the requests that this response leads to."""
        self.phase = Phase.ANSWERED
        if self.asker is None:
            return
        reply = self.asker.hear(self.request, response, self.entry, self.place, live_cookies, self.source is Source.HIT)
        if live_cookies is not None and reply.cookies:
            self._stored_cookies = response.headers.getlist("Set-Cookie")
        stored = (self.cache, self.entry) if self.cache and self.entry else None
        self.next_trail = self.asker.pass_on(self.request, response, reply, stored, live_cookies)
        if self.place and (original := self.aside and self.aside.refetch_of):
            self.asker.session.note_refetch(original.next_trail, self.place.slot.key)
        if reply.is_step and self.problem and 400 <= response.status < 500:
            self.asker.session.forget_openers(self.request, self.trail)
        if self.maker is not None:
            before = self.maker.next_trail
            after = follow(before, reply).with_parent_of(before)
            self.maker.next_trail = after._replace(form=self.next_trail.form or before.form)

    def arrive(self, response: Response) -> None:
        """Note that the downloader middlewares have let the response through."""
        self.phase = max(self.phase, Phase.ARRIVED)
        if self._stored_cookies is not None:  # the jar has had its version of them
            response.headers["Set-Cookie"] = self._stored_cookies

    def enter_spider(self) -> None:
        """Note that the callback or the errback is about to run."""
        self.phase = max(self.phase, Phase.CALLED)
        if self._ahead is not None:
            self._ahead.begin_callback()

    # Ending

    def reject(self) -> None:
        """Don't store this download, or take out this hit, and forget the redirects that led to it."""
        if self.is_rejected or self.crawl.options.offline:
            return
        self.is_rejected = True
        self.decide_redirects(are_good=False)
        if self.refetched is not None:
            self.refetched.reject()
        elif self.cache is not None and self.entry is not None:
            self.crawl.undecided.pop(self.entry.key, None)
            self.crawl.summary.count("discarded")
            self.cache.save(Save(self.entry, rejected=True))

    def decide_redirects(self, are_good: bool) -> None:
        """Save the redirects that led here and that waited for the outcome, or forget them.

        An error is no reason to forget a redirect that an earlier crawl has stored, or an outage would lose it.
        """
        for hop in map(Hop._make, self.ticket.get("hops", ())):
            store = self.crawl.undecided.pop(bytes.fromhex(hop.key), None)
            if are_good and store:
                store()
            elif not (are_good or store) and (hop.is_new or self.entry is not None):
                self.crawl.cache(hop.policy).forget([bytes.fromhex(hop.key)])

    def finish(self, traces: Traces | None = None) -> None:
        """End the visit, and save its page with what was read of it, or with `traces`."""
        if self.is_over:
            return
        if self._given_up_before is not None and self._given_up_before != self._retries_given_up():
            self.reject()
        if self.phase >= Phase.ARRIVED and not self.is_rejected:
            self.decide_redirects(are_good=self.entry is not None or self.problem is None)
        traces = self._own_traces() + (traces or [])
        plain = [trace for _, trace in traces]
        self._report_refetch(plain)
        for adapter in self._adapters if self.phase is Phase.CALLED else ():
            adapter.finished(self.request, self.page, plain)
        is_redirect = self.phase is Phase.ANSWERED and self.source is Source.DOWNLOAD and not self.is_rejected
        self.phase = Phase.OVER
        if self.refetched is not None:
            self.refetched.finish(traces)
        elif is_redirect and self.entry and self.old and _leads_to(self.old) != _leads_to(self.entry):
            self.crawl.undecided[self.entry.key] = partial(self._store, traces, self.request)
        else:
            self._store(traces, self.request)
        if self.cache is not None and self.place is not None:
            self.cache.release(self.place.slot.key)
        self._let_go()

    def _let_go(self) -> None:
        """Drop whatever would keep the request and the response alive, such as the frames in a traceback."""
        self._alive.clear()
        self.maker = None
        for error in self.miss, self.failure:
            if error is not None:
                error.__traceback__ = error.__context__ = None

    def save_traces(self, traces: Traces, **flags: bool) -> None:
        """Save the entry with some traces, which may be from after the visit's end."""
        source = self.refetched or self
        if source.cache is not None and source.entry is not None and not self.is_rejected:
            stamped = [(transaction or self._transaction, trace) for transaction, trace in traces]
            source.cache.save(Save(source.entry, stamped, self.callback, **flags), source._found_at)

    def _own_traces(self) -> Traces:
        if self.miss or self.failure or self.entry is None:
            return []
        if self.page is None:
            return [(None, Trace(whole=WholeReason(causes.NOT_HTML) if self.phase >= Phase.ARRIVED else None))]
        return [(transaction, trace) for transaction, trace in self.page.drain() if trace or not self.aside]

    def _store(self, traces: Traces, request: Request) -> None:
        """Hand the entry to the observer and the writer. `request` is only there to be kept alive until then."""
        self._observer.finished(self, [trace for _, trace in traces])
        if self.entry is None or self.is_rejected:
            return
        if self.source is Source.DOWNLOAD and self.place is not None:
            self.crawl.summary.count("store")
            if self.entry.head.notes.get("had_cookies") and self.crawl.repeats.is_tied(self.place):
                self.entry.head.notes["tied"] = 1
        if traces or self.source in (Source.DOWNLOAD, Source.RENEWED):
            self.save_traces(traces, downloaded=self.source is Source.DOWNLOAD, renewed=self.source is Source.RENEWED)

    def _report_refetch(self, traces: list[Trace]) -> None:
        """If the page was fetched for more of its content, say whether its trimmed copy would have been enough."""
        old, was_downloaded = self.old, self.source is Source.DOWNLOAD and not self.is_rejected
        if old is None or self.aside or not (self._ahead or self.need is Need.CONTENT):
            return
        trimmed = old.page(self.request.url) if was_downloaded and self.phase is Phase.CALLED else None
        miss = trimmed.first_miss(traces) if trimmed else None
        if self._ahead is not None:
            self._ahead.report(miss is not None if trimmed else None, self.source is Source.STALE, old, traces)
        if was_downloaded and self.need is Need.CONTENT:
            name = self.callback.name if self.callback else ""
            cause = miss or self._reason_for_whole() or f"a check of whether {name}() can do with trimmed pages"
            self.crawl.summary.refetched(without_userinfo(self.request.url), cause, self.status == "changed")

    def _retries_given_up(self) -> int:
        assert self.crawl.crawler.stats is not None
        return int(self.crawl.crawler.stats.get_value("retry/max_reached", 0))


def _leads_to(entry: Entry) -> tuple[int, str | None]:
    return entry.head.status, entry.head.header("location")
