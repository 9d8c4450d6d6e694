"""One request's way through the cache, from its lookup to its save."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum, auto
from typing import Any
from weakref import WeakKeyDictionary, ref

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached
from twisted.python.failure import Failure

from .. import signals, upstream
from ..errors import BCacheError, OfflineMiss
from ..model.head import HTML, Head
from ..model.http import (
    KINDS,
    head_of,
    is_cacheable,
    is_for_robots,
    is_guess_outdated,
    is_server_error,
    updated,
    validators,
    with_pairs,
)
from ..model.keys import ignored_pairs
from ..model.route import MAX_SET_UP, Role, Route, Sender
from ..runtime.outcome import Found, Outcome, Watcher
from ..runtime.outcome import Source as Source
from ..runtime.response import STATUS_META, BCacheResponse, CompressedResponse, replay, with_searches
from ..runtime.writer import CrawlCache
from ..store.entry import Entry, Save
from ..tracking import causes
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace, Transaction, WholeReason
from . import plugin
from .context import Crawl
from .decide import Decision, Objection, Situation, decide
from .lookup import Lookup, Place
from .negotiation import Negotiation, Rotation

Traces = list[tuple[Transaction | None, Trace]]

CACHED_SCHEMES = ("http", "https")
UNTESTED_SCRAPY = "a version of Scrapy that is newer than this package"
# What a page that is fetched again only for more of its content keeps of its trimmed copy's head.
KEPT_ON_REFETCH = ("private", "varies", "tokens", "uses", "session", "name", "older", "has_links", "dead_links")

_EXCHANGES: "WeakKeyDictionary[Request, Exchange]" = WeakKeyDictionary()


class Phase(IntEnum):
    """How far an exchange has got."""

    ASKING = auto()  # its request is in the downloader middlewares, or at the server
    ANSWERED = auto()  # its response is on the way back through those middlewares
    ARRIVED = auto()  # its response has left the downloader
    CALLED = auto()  # the callback has been given it


def exchange_of(response: Any) -> "Exchange | None":
    """Return the exchange that a response, a failure or a request belongs to."""
    request = response if isinstance(response, Request) else getattr(response, "request", None)
    return None if request is None else _EXCHANGES.get(request)


def discard(response: Response) -> None:
    """Throw this page out of the cache, such as a captcha that came with status 200."""
    if exchange := exchange_of(response):
        exchange.reject()


class Exchange:
    """One request with its response.

    `look_up` serves a hit, or lets the request go to the server, whose answer comes back through `receive`. The
    callback then reads the `page`, and `finish` saves the entry with the traces of that reading. A download is saved
    only then, so a page that the spider rejects replaces no good one. Anybody may read an exchange's fields, but only
    its own methods change them.
    """

    # What most exchanges never change.
    store: CrawlCache | None = None  # None if the request goes round the cache
    lookup: Lookup | None = None
    place: Place | None = None
    callback: Callback | None = None
    old: Entry | None = None  # what the lookup found
    decision: Decision | None = None
    source: Source | None = None
    entry: Entry | None = None  # what the response was made of, or is to be stored as
    problem: str | None = None  # why the server's last word can't be stored
    status = 0  # of that word, if there was any
    traces: Sequence[Trace] = ()  # once it has finished
    item_count = request_count = 0  # that came out of the spider
    error: Exception | None = None  # that the callback raised
    failure: BCacheError | None = None  # a miss on its trimmed page that couldn't be mended
    resend: Request | None = None  # takes its place, after a miss that came before the callback
    refetched: "Exchange | None" = None  # the download that has taken the place of its trimmed page
    download: Response | None = None  # as the server gave it, if the request is the cache's own
    is_final = False  # no retry or redirect has followed it
    is_rejected = is_over = False
    watchers: Sequence[Watcher] = ()
    _objections: Sequence[Objection] = ()
    _must_fall_back = False
    _compressed: Response | None = None
    _page: "ref[Page] | None" = None

    def __init__(
        self, crawl: Crawl, request: Request, route: Route, caller: Sender | None, original: "Exchange | None" = None
    ) -> None:
        """`caller` is the code that awaits the download. With an `original`, it fetches that one's page again."""
        self.crawl, self.route, self.caller, self.original = crawl, route, caller, original
        self.phase = Phase.ASKING
        self.sender = Sender(Role.DOWNLOADER, self)
        self.negotiation = Negotiation(crawl, request, route.added)
        self.plugins: list[plugin.Plugin[Any]] = crawl.usual_plugins.copy()
        # Only a callback can wait for a trimmed page to be fetched again.
        self.has_callback = original is not None or (route.is_scheduled and request.callback is not NO_CALLBACK)
        self._transaction = Transaction()
        self._found_at: int | None = None  # the policy's version before the lookup
        self._undo: list[tuple[str | None, Any]] = []
        # Once it is over, only the user's references keep the request and the page alive.
        self._request = ref(request)
        self._alive: list[object] = [request]
        _EXCHANGES[request] = self

    @property
    def request(self) -> Request:
        request = self._request()
        assert request is not None
        return request

    @property
    def page(self) -> Page | None:
        return self._page() if self._page else None

    def attach(self, path: str) -> Any:
        """Have a plugin asked about the rest of this exchange, and return it."""
        one = self.crawl.plugins.load(path)
        if one not in self.plugins:
            self.plugins.append(one)
        return one

    # Looking up

    async def look_up(self, rotation: Rotation) -> Response | Request | None:
        """Return the stored response, or None once the request is ready for the server, or a request to try later."""
        crawl, request = self.crawl, self.request
        if self._must_fall_back:
            return self._serve(request, Source.STALE)
        self._prepare(request)
        if self.route.is_internal and self.original is None:
            self.decision = Decision.BYPASS
            for one in self.plugins:
                await one.before_download(self)
            return None
        may_cache = self._may_cache(request)
        store = crawl.cache(request.meta.get("bcache_policy")) if may_cache else None
        if store and (store.is_ready or await crawl.open(store)):
            if later := await self._find(request, store, rotation):
                return later
            await self._check(request)

        now, began = (self.lookup.cache.now(), self.lookup.store.began) if self.lookup else (0, 0)
        needs_whole = self.old is not None and self._lacks_content(self.old)
        situation = Situation(may_cache, self.route.is_from_spider, needs_whole, began, self._objections)
        self.decision = Decision.REFETCH if self.original else decide(request, self.old, crawl.options, now, situation)
        if self.decision is not Decision.HIT:
            await self._prepare_download(request)
            return None
        assert self.old is not None
        await self._announce_lookup()
        crawl.summary.count("hit")
        crawl.summary.oldest_served = max(crawl.summary.oldest_served, now - self.old.fetched)
        return self._serve(request, Source.HIT)

    async def _announce_lookup(self) -> None:
        if upstream.has_listeners(self.crawl.crawler, signals.request_looked_up):
            results = await self.crawl.announce(signals.request_looked_up, outcome=self.outcome())
            self.watchers = [one for one in results if one is not None and not isinstance(one, Failure)]

    def outcome(self) -> Outcome:
        """Return what is known of the request now."""
        found = None
        if place := self.place:
            keys = [entry.key for entry in place.copies]
            found = Found(
                place.identity, place.name, place.id, place.key, keys, place.good, place.suspect, place.is_superseded
            )
        return Outcome(
            self.request,
            self.route,
            self.has_callback,
            self.decision,
            self.store,
            self.callback,
            self.variant(),
            found,
            self.old,
            self.original is not None,
            self.source,
            self.status,
            self.problem,
            self.entry,
            self.page,
            self.is_final,
            self.phase is Phase.CALLED,
            self.traces,
            self.item_count,
            self.request_count,
            self.error,
            self.is_rejected,
            self.refetched is not None,
        )

    def _prepare(self, request: Request) -> None:
        """Attach the plugins that the request itself calls for."""
        crawl, meta = self.crawl, request.meta
        for left_over in STATUS_META, "cache_timestamp":  # from the response whose meta was copied
            meta.pop(left_over, None)
        self.negotiation.compare(request)
        may_be_rendered = crawl.options.renders or meta.get("bcache_render") or plugin.is_selenium_request(request)
        if may_be_rendered and crawl.plugins.load(plugin.RENDERING).renders(request):
            self.attach(plugin.RENDERING)
        if meta.get("playwright"):
            self.attach(plugin.PLAYWRIGHT)
        if request.callback is NO_CALLBACK:
            self.attach(plugin.MEDIA)
        if meta.get("zyte_api_session_enabled", crawl.has_zyte_sessions) or meta.get("_is_session_init_request"):
            self.attach(plugin.ZYTE)
        has_state = self.route.session or request.method != "GET" or b"Cookie" in request.headers or request.cookies
        if has_state or plugin.SESSIONS in crawl.plugins or meta.get("playwright"):
            self.attach(plugin.SESSIONS)
        for one in self.plugins:
            one.prepare(self)

    def _may_cache(self, request: Request) -> bool:
        # The body of a `body_file` goes to a file of the spider's, and never comes to us.
        goes_round = request.meta.get("dont_cache") or request.meta.get("body_file")
        is_wanted = urlparse_cached(request).scheme in CACHED_SCHEMES and not goes_round
        return is_wanted and (not self.plugins or all(one.may_cache(request) for one in self.plugins))

    def variant(self) -> str:
        """Return the part of the request's key that says how it is fetched. It is empty for a plain download."""
        return "".join([one.variant(self.request) for one in self.plugins]) if self.plugins else ""

    async def _find(self, request: Request, store: CrawlCache, rotation: Rotation) -> Request | None:
        """Find the request's place in an open policy."""
        crawl = self.crawl
        self.store, self._found_at = store, store.version
        self.lookup = lookup = Lookup(crawl, store, request, self.route, self.negotiation, self.variant())
        if self.has_callback:
            self.callback = crawl.callback_of(request, store, lookup.cache)
        if self.original:
            self.place, self.old = self.original.place, self.original.entry
            return None
        if self.negotiation.changed:
            await rotation.watch(request, self.negotiation, store)
        if plugin.SESSIONS not in crawl.plugins:
            identity = lookup.identity()
            key, copies = await lookup.plain_key(identity)
            self.place = lookup.place(identity, key, copies, lookup.matching(identity, copies))
        # Each of these may have a better idea than those before it.
        later: Request | None = None
        if self.place is None or any(entry.head.session for entry in self.place.copies):
            later = await self.attach(plugin.SESSIONS).find(self)
        good = self.place.good if self.place else None
        if self.place and not later and (good.head.older is not None if good else store.has_older_pages):
            later = await self.attach(plugin.OLDER).find(self)
        if self.place and not later and crawl.command:
            await self.attach(plugin.COMMANDS).find(self)
        return later

    def take_place(self, place: Place) -> None:
        """Use the place that a plugin has found."""
        self.place = place

    async def _check(self, request: Request) -> None:
        """Choose the entry to decide about, and hear what there is against it."""
        place, is_offline = self.place, self.crawl.options.offline
        assert place is not None and self.store is not None
        self.store.hold(place.key)
        if self.original:
            return
        good = None if place.is_superseded and is_offline else place.good
        self.old = old = (good or place.suspect) if is_offline else (place.suspect or good)
        objections = self._objections = []
        if old is not None:
            head = old.head
            if (place.is_superseded and old is good) or old.checksum.hex() == self.route.rejected:
                objections.append(Objection.UNUSABLE)
            if head.guessed_by and is_guess_outdated(head):
                objections.append(Objection.UNFIT)
            if "class" in head.extras or head.never_trim == causes.CUSTOM_CLASS or "zyte-api" in head.flags:
                self.attach(plugin.RESPONSE_CLASSES)
            if head.suspicion:
                self.attach(plugin.SUSPECTS)
            if old.is_trimmed and self.crawl.tracks:
                self.attach(plugin.REFETCH)
        if self.route.question:
            self.attach(plugin.REFETCH)
        if self.route.redirects:
            self.attach(plugin.SUSPECTS)
        for one in self.plugins:
            if objection := await one.check(self, old):
                objections.append(objection)

    def reason_for_whole(self) -> str:
        """Return why a trimmed page won't do for this request, or "" if it may."""
        request = self.request
        # Since 2.20, Scrapy reads its rules from a robots.txt that the spider asks for, while other requests wait.
        if not self.has_callback or is_for_robots(request):
            return causes.NO_CALLBACK
        if request.meta.get("bcache_whole"):
            return "bcache_whole"
        return self.route.question if self.crawl.tracks else UNTESTED_SCRAPY

    async def _prepare_download(self, request: Request) -> None:
        crawl, decision, old = self.crawl, self.decision, self.old
        assert decision is not None
        is_unknown = decision is Decision.MISS and old is None
        if is_unknown and self.place and self.lookup and (names := await self.lookup.explain_miss(self.place.identity)):
            crawl.summary.missed_known_url(names)
        if crawl.options.offline:
            if decision is Decision.BYPASS:
                crawl.summary.count(decision.value)
            raise self._offline_miss(request)
        if decision is not Decision.REFETCH:
            crawl.summary.count(decision.value)
        if not crawl.has_downloads:
            crawl.has_downloads = True
            await crawl.announce(signals.downloads_began)
        await self._announce_lookup()
        if self.store is not None:
            self.attach(plugin.SUSPECTS)
        for one in self.plugins:
            await one.before_download(self)
        if old and decision is Decision.REVALIDATE and self._may_be_confirmed(old):
            for name, value in validators(request, old.head).items():
                self.send_with(name, [value])

    def _may_be_confirmed(self, entry: Entry) -> bool:
        """Return whether a 304 would be enough. A rendered page may show other data although its HTML is the same."""
        is_too_trimmed = self._lacks_content(entry) or Objection.TOO_TRIMMED in self._objections
        return not (is_too_trimmed or entry.head.suspicion or entry.head.ask_again or self.variant())

    def _lacks_content(self, entry: Entry) -> bool:
        return entry.is_trimmed and bool(self.reason_for_whole())

    def _offline_miss(self, request: Request) -> OfflineMiss:
        url = self.crawl.shown(request.url)
        self.crawl.summary.missed_offline(url)
        message = f"BCACHE_OFFLINE is on, and the cache can't serve {url}"
        if self.decision is Decision.REFETCH and not self.route.question:
            message += f": its copy is trimmed, and {self.reason_for_whole()} needs the whole page"
        if self.crawl.command == "shell":
            self.crawl.summary.say_now(message)  # the shell hides the error, and closes no spider
        return OfflineMiss(message)

    def send_with(self, header: str | None, value: Any) -> None:
        """Change a header of the request, or for None its body, for the server's eyes alone."""
        request = self.request
        if header is None:
            self._undo.append((None, request.body))
            upstream.set_body(request, value)
        else:
            self._undo.append((header, request.headers.getlist(header)))
            request.headers[header] = value

    def undo_changes(self) -> list[str | None]:
        """Undo `send_with`, so that no middleware, retry or redirect sees what it did. Return the headers' names."""
        changes, self._undo = self._undo, []
        for header, value in reversed(changes):
            if header is None:
                upstream.set_body(self.request, value)
            elif value:
                self.request.headers[header] = value
            else:
                self.request.headers.pop(header, None)
        return [header for header, _ in changes]

    # Answering

    def _serve(self, request: Request, source: Source) -> Response:
        """Make the response from the stored page."""
        entry = self.entry or self.old
        assert entry is not None
        ignored = self.crawl.options.ignored_params
        page = self._open(entry, source, request.url)
        response = replay(request, entry, page, ignored_pairs(request.url, ignored) if ignored else ())
        request.meta["cache_timestamp"], request.meta["download_latency"] = entry.fetched, entry.head.latency
        self.phase = Phase.ANSWERED
        if b"Set-Cookie" in response.headers:
            self.attach(plugin.SESSIONS)
        for one in self.plugins:
            response = one.restore(self, entry, response)
        return response

    def _open(self, entry: Entry, source: Source, url: str) -> Page | None:
        self.entry, self.source = entry, source
        page = entry.page(url) if self.crawl.tracks else None
        if page is not None:
            self._page = ref(page)
            self._alive.append(page)
            if not self.route.question and (reason := self.reason_for_whole()):
                page.use_whole(WholeReason(reason))
        return page

    async def receive(self, response: Response) -> Response:
        """Take in the server's answer, and return the response to pass on. After a 304, that is the stored page."""
        request, changed = self.request, self.undo_changes()
        if b"Set-Cookie" in response.headers:
            self.attach(plugin.SESSIONS)
        for one in self.plugins:
            response = await one.after_download(self, response)
        self.phase, self.status = Phase.ANSWERED, response.status
        if response.status == 304 and self.old and self.lookup and {"If-None-Match", "If-Modified-Since"} & {*changed}:
            self.crawl.summary.count("not_modified")
            head = self._without_secrets(updated(self.old.head, response))
            self.entry = self.old.revalidated(head, self.lookup.cache.now())
            return self._serve(request, Source.REVALIDATED)

        self.source = Source.DOWNLOAD
        is_compressed = b"Content-Encoding" in response.headers and type(response) is Response
        if is_compressed and self.crawl.tracks and not 300 <= response.status < 400:
            self._compressed = response.replace()  # the decompressor changes the headers of the one that it gets
            return CompressedResponse.of(response, self._take)
        return self._take(response)

    def _take(self, response: Response) -> Response:
        """Make an entry of a download if it is to be stored, and return the response that records what is read."""
        self._compressed = None
        if self.route.is_internal:
            self.download = response
        entry = self._entry_for(response)
        page = self._open(entry, Source.DOWNLOAD, response.url) if entry else None
        response = with_searches(response, page)
        response.request = self.request
        if entry is not None and page is not None and not isinstance(response, BCacheResponse):
            page.use_whole(WholeReason(entry.head.never_trim))
        return response

    def _entry_for(self, response: Response) -> Entry | None:
        request, place, old = self.request, self.place, self.old
        if place is None or self.lookup is None:
            return None
        head, is_refetch = self._without_secrets(head_of(request, response)), self.decision is Decision.REFETCH
        # A trimmed page that was fetched only for more of its content stays, for the spiders that it still serves.
        is_lost = is_refetch and old is not None and 400 <= head.status != old.head.status
        if is_lost or not is_cacheable(head, request.method, response.body):
            self.problem = f"status {head.status}"
        if type(response) not in KINDS.values():
            self.attach(plugin.RESPONSE_CLASSES)
        if self.problem or not all(one.may_store(request, response) for one in self.plugins):
            self.crawl.summary.count("uncacheable")
            return None

        self.lookup.describe(head, place.identity)
        head.name = place.name.hex() if place.name != self.lookup.cache.key(place.identity.digest) else ""
        head.latency = latency if isinstance(latency := request.meta.get("download_latency"), float) else 0
        entry = Entry.new(place.key, self.crawl.shown(request.url), head, response.body, self.lookup.cache.now())
        for one in self.plugins:
            one.keep(self, response, entry)
        if is_refetch and old is not None and old is place.good:
            entry = replace(
                entry, key=old.key, head=replace(head, **{n: getattr(old.head, n) for n in KEPT_ON_REFETCH})
            )
        return entry

    def _without_secrets(self, head: Head) -> Head:
        pairs = ignored_pairs(self.request.url, self.crawl.options.ignored_params)
        return with_pairs(head, pairs, hide=True) if pairs else head

    # Leaving the downloader

    def leave_downloader(self, error: BaseException | None = None) -> None:
        """Note that the downloader middlewares are done with the request, and have raised `error` if that is given."""
        self.sender.role = Role.CALLBACK
        if error is None:
            if self._compressed is not None:  # nobody has decompressed it, so it is stored as it came
                self._take(self._compressed)
        elif self.phase is Phase.ASKING or self._compressed is not None:
            self.problem = f"{type(error).__name__}: {error}" if self.decision else None
        elif self.entry is not None and self.entry.head.status < 300 and self.resend is None:
            self.reject()  # a middleware has turned the page down
        self._compressed = None

    def fall_back(self, is_dropped: bool) -> bool:
        """Return whether the stored page is to be served after all, as the server has failed. `look_up` then does so.

        `is_dropped` says that a middleware has turned the request down.
        """
        old = self.place.good if self.place else None
        if old is None or self._must_fall_back or self.problem is None or self.original or self._lacks_content(old):
            return False
        if self.decision is Decision.REVALIDATE:
            is_allowed = self.crawl.options.stale_if_error and Objection.MUST_REVALIDATE not in self._objections
            if not is_allowed or is_dropped or (self.status and not is_server_error(self.status)):
                return False
        elif self.decision is not Decision.REFETCH:
            return False
        self.crawl.summary.count("hit" if self.decision is Decision.REFETCH else "stale")
        self.old, self.phase, self._must_fall_back = old, Phase.ASKING, True
        return True

    def arrive(self, response: Response | None) -> None:
        """Note that the spider will get this response, or for None a failure."""
        self.is_final = True
        if response is not None:
            self.phase = Phase.ARRIVED
            for one in self.plugins:
                one.arrive(self, response)
            if response.request is not None and response.request is not self._request():
                _EXCHANGES[response.request] = self

    # In the spider

    def enter_callback(self) -> None:
        """Note that the callback is about to run."""
        self.phase = Phase.CALLED

    def count(self, output: Any) -> None:
        """Note an item or a request that has come out of the spider."""
        if isinstance(output, Request):
            self.request_count += 1
            for one in self.plugins:
                one.note_request(self, output)
            for watcher in self.watchers:
                watcher.note_request(output)
        else:
            self.item_count += 1
            for one in self.plugins:
                one.note_item(self, output)
            for watcher in self.watchers:
                watcher.note_item(output)

    def note_error(self, error: Exception) -> None:
        """Note that the callback has raised."""
        self.error = self.error or error

    def fail(self, failure: BCacheError) -> None:
        """Let nothing more come out of the callback, after a miss that couldn't be mended."""
        self.failure = self.sender.failure = self.failure or failure

    def replace_with(self, resend: Request | None = None, refetched: "Exchange | None" = None) -> None:
        """Mend a miss: have another request sent in the place of this one, or go on with the page of a refetch."""
        self.resend, self.refetched = self.resend or resend, refetched

    def route_below(self) -> Route:
        """Return what the requests that this response leads to inherit."""
        route, place, ancestors = self.route, self.place, self.route.ancestors[:MAX_SET_UP]
        if place is not None:
            ancestors = [*ancestors, self.reference()]
        is_renewed = self.old is not None and self.source is Source.DOWNLOAD and self.decision is not Decision.REFETCH
        return Route(
            is_scheduled=True,
            is_filtered=True,
            parent=place.id if place else route.parent,
            parent_name=place.name[:6].hex() if place else "",
            ancestors=ancestors,
            is_below_hit=self.source in (Source.HIT, Source.STALE),
            is_below_renewal=route.is_below_renewal or is_renewed,
            added=self.negotiation.added(),
        )

    def route_again(self) -> Route:
        """Return the route of a request that takes the place of this one, such as a retry."""
        route = self.route._replace(added={**self.route.added, **self.negotiation.added()}, dont_filter=None)
        if self.is_rejected and self.entry is not None:
            return route._replace(rejected=self.entry.checksum.hex(), redirects=(), replayed_redirects=())
        return route

    def reference(self) -> tuple[str | None, str]:
        """Return the policy and the key of its entry, as a route names them."""
        assert self.place is not None
        return self.request.meta.get("bcache_policy"), (self.entry.key if self.entry else self.place.key).hex()

    # Ending

    def reject(self) -> None:
        """Don't store this download, or take out this hit."""
        if self.is_rejected or self.crawl.options.offline:
            return
        self.is_rejected = True
        if self.refetched is not None:
            self.refetched.reject()
        elif self.store is not None and self.entry is not None:
            self.crawl.summary.count("discarded")
            self.store.save(Save(self.entry, rejected=True))
            self.attach(plugin.SUSPECTS).forget_redirects(self)

    def store_as(self, entry: Entry | None) -> None:
        """Have the download stored under another key or with another head, or for None not at all."""
        self.entry = entry

    def finish(self, traces: Traces | None = None) -> None:
        """End the exchange, and save its page with what was read of it, and with `traces`."""
        if self.is_over:
            return
        stamped = self._own_traces() + (traces or [])
        self.traces = [trace for _, trace in stamped]
        is_downloaded = self.source is Source.DOWNLOAD
        if is_downloaded and self.entry is not None and self.phase is Phase.CALLED:
            self.entry.head.has_links = self.request_count > 0
        for one in self.plugins:
            one.finish(self)
        self.is_over = self.sender.is_over = True
        for watcher in self.watchers:
            watcher.finish(self.outcome())
        self.crawl.send(signals.exchange_finished, exchange=self)

        if self.refetched is not None:
            self.refetched.finish(stamped)
        elif is_downloaded or self.source is Source.REVALIDATED:
            self.save(stamped, downloaded=is_downloaded, revalidated=not is_downloaded)
            if is_downloaded and self.entry is not None and not self.is_rejected:
                self.crawl.summary.count("store")
        elif stamped:
            self.save(stamped)
        if self.store is not None and self.has_callback and self.source in (Source.HIT, Source.STALE):
            self.store.replayed += 1
        if self.store is not None and self.place is not None:
            self.store.hold(self.place.key, -1)
        self._let_go()

    def _own_traces(self) -> Traces:
        if self.resend or self.failure or self.entry is None:
            return []
        if (page := self.page) is None:
            if self.entry.head.kind == HTML:
                return [(None, Trace(whole=WholeReason(UNTESTED_SCRAPY)))]
            return [(None, Trace(whole=WholeReason(causes.NOT_HTML) if self.phase >= Phase.ARRIVED else None))]
        return [(transaction, trace) for transaction, trace in page.drain() if trace or not self.original]

    def save(self, traces: Traces, **flags: bool) -> None:
        """Save the entry with some traces, which may be from after the exchange's end."""
        source = self.refetched or self
        if source.store is not None and source.entry is not None and not self.is_rejected:
            stamped = [(transaction or self._transaction, trace) for transaction, trace in traces]
            source.store.save(Save(source.entry, stamped, self.callback, **flags), source._found_at)

    def _let_go(self) -> None:
        """Drop whatever would keep the request and the response alive, since Scrapy pauses while too many are."""
        self._alive.clear()
        self.sender.exchange = self.caller = self.lookup = self.error = self.resend = self.original = None
        if self.failure is not None:
            self.failure.__traceback__ = self.failure.__context__ = None
