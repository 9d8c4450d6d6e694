"""Open a replayed session again before a download needs it.

A replayed login leaves cookies and tokens that the server may have forgotten. That does no harm while every page is a
hit. Before the first download below such pages, those that may have set its session up are sent again, once each and in
their order. The spider sees none of this.
"""

import logging
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from urllib.parse import urljoin

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .. import upstream
from ..crawl.coordinator import Coordinator
from ..errors import SessionExpired
from ..model.http import REDIRECTS, header_pairs
from ..model.route import MAX_SET_UP, NO_ROUTE
from ..runtime.waiting import Event
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry
from .cookies import Cookies, names_set_by
from .steps import SAFE_METHODS, Session
from .tokens import Renewals, Source, header_tokens

logger = logging.getLogger("scrapy_bcache")

# So many are remembered. A download below one that has been forgotten may fail, and then the next crawl is right.
MAX_ANCESTORS = 10_000


@dataclass(eq=False)
class Ancestor:
    """A page in a session, as the downloads below it see it."""

    number: int
    session: Session
    above: "Ancestor | None"  # the nearest of its own ancestors that may have to be sent again
    is_set_up: bool  # no ancestor of it has made several requests
    is_repeat: bool  # it passed no dupe filter, so it may be one of several that each turn a page
    depth: int = 0
    is_early: bool = False  # it is part of the set-up, or that has led to it
    is_step: bool = False
    is_wanted: bool = False  # it has handed out a token or a form, or has led to a repeat
    requests: int = 0
    items: int = 0
    is_over: bool = False
    # While the server has yet to see it:
    request: Request | None = None
    store: CrawlCache | None = None
    key: bytes = b""
    cookie_names: list[bytes] = field(default_factory=list)
    failure: SessionExpired | None = None

    @property
    def is_needed(self) -> bool:
        """Whether it may have changed the session. One that gave the spider nothing but the way on may have."""
        is_passage = self.requests == 1 and not self.items
        return self.is_step or self.is_set_up or self.is_repeat or self.is_wanted or is_passage


@dataclass
class Replayed:
    """What a session has replayed that its downloads need, whichever branch they are on."""

    steps: deque[Ancestor] = field(default_factory=lambda: deque(maxlen=MAX_ANCESTORS))
    first: Ancestor | None = None  # that gave it a cookie
    set_up: list[tuple[Ancestor, str, bool]] = field(default_factory=list)  # with its id, and whether it is a start


class Reopener:
    """Keeps the replayed requests of one crawl that may have to be sent again, and sends them."""

    def __init__(self, crawler: Crawler, cookies: Cookies) -> None:
        self._crawler, self._cookies = crawler, cookies
        self._coordinator = Coordinator.of(crawler)
        self.renewals = Renewals()
        self._numbers = count(1)
        self._ancestors: OrderedDict[int, Ancestor] = OrderedDict()
        self._replayed: dict[Session, Replayed] = {}
        self._givers: OrderedDict[bytes, Ancestor | None] = OrderedDict()  # by token
        self._posts: list[Ancestor] = []  # the crawl's first, one of which may have given a token to a middleware
        self._is_busy = False
        self._done = Event()

    def replayed(self, session: Session) -> Replayed:
        """Return what a session has replayed."""
        if session not in self._replayed:
            self._replayed[session] = Replayed()
        return self._replayed[session]

    def new_ancestor(self, session: Session, parent: int, skips_filter: bool) -> Ancestor:
        """Begin to follow a page, given the number of its parent, or 0 if that isn't in a session."""
        above = self._ancestors.get(parent)
        is_first = not parent or (above is not None and above.session is not session)
        is_set_up = is_first or (above is not None and above.is_set_up and above.requests <= 1)
        depth = 0 if is_first or above is None else above.depth + 1
        ancestor = Ancestor(next(self._numbers), session, above, is_set_up and depth < MAX_SET_UP, skips_filter, depth)
        ancestor.is_early = is_first or (above is not None and above.is_set_up)
        if above is not None:
            above.is_wanted |= skips_filter
            if above.is_over and not (above.is_needed and above.request):  # so that a long chain doesn't stay in memory
                ancestor.above = above.above
        return ancestor

    def remember(self, ancestor: Ancestor) -> None:
        """Keep a page that has made a request, so that `new_ancestor` finds it."""
        self._ancestors[ancestor.number] = ancestor
        if len(self._ancestors) > MAX_ANCESTORS:
            self._ancestors.popitem(last=False)

    def note_hit(self, ancestor: Ancestor, request: Request, store: CrawlCache, entry: Entry) -> None:
        """Note that a page has come from the cache, so that the server hasn't seen its request."""
        ancestor.request, ancestor.store, ancestor.key = request, store, entry.key
        ancestor.cookie_names = names_set_by(
            value for name, value in entry.head.headers if name.lower() == "set-cookie"
        )
        replayed = self.replayed(ancestor.session)
        if ancestor.is_step:
            replayed.steps.append(ancestor)
        if ancestor.cookie_names and replayed.first is None:
            replayed.first = ancestor
        if request.method not in SAFE_METHODS and len(self._posts) < MAX_SET_UP:
            self._posts.append(ancestor)
            self._givers = OrderedDict((token, giver) for token, giver in self._givers.items() if giver)

    def note_token(self, token: bytes, giver: Ancestor | None) -> None:
        """Note which page has handed out a token. The first to do so counts."""
        if self._givers.get(token) is None:
            self._givers[token] = giver
            if len(self._givers) > MAX_ANCESTORS:
                self._givers.popitem(last=False)

    def has_unsent(self, ancestor: Ancestor) -> bool:
        """Return whether `reopen` may have anything to send for a page."""
        replayed = self.replayed(ancestor.session)
        others = [*replayed.steps, *[replayed.first] * (replayed.first is not ancestor)]
        return any(_unsent(ancestor.above)) or any(one and one.request for one in others)

    async def needed_by(self, ancestor: Ancestor, request: Request, is_parentless: bool) -> list[Ancestor]:
        """Return in their order the replayed requests that the download of this page needs."""
        session, replayed = ancestor.session, self.replayed(ancestor.session)
        wanted = set(_unsent(ancestor.above))
        if not any(one.session is session for one in wanted):  # they are another site's business
            wanted = set()
        while replayed.steps and replayed.steps[0].request is None:
            replayed.steps.popleft()
        others = [*replayed.steps, *(one for one, *_ in replayed.set_up if is_parentless)]
        for one in others:
            wanted.update([one] * bool(one.request), _unsent(one.above, wanted))
        for one_request in [request, *(one.request for one in wanted if one.request)]:
            for token in header_tokens(one_request):
                if (giver := await self._giver_of(token)) and giver.request:
                    wanted.update([giver], _unsent(giver.above, wanted))

        first = replayed.first
        has_opener = self._cookies.is_live(session) or any(one.cookie_names for one in wanted)
        if first is not None and first.request and not has_opener and b"Cookie" in request.headers:
            wanted.add(first)
        # What came after a page that is being fetched again can't be what that needs.
        is_refetch = ancestor.request is not None
        return sorted((one for one in wanted if not is_refetch or one.number < ancestor.number), key=lambda o: o.number)

    async def _giver_of(self, token: bytes) -> Ancestor | None:
        if token not in self._givers:
            for post in self._posts:
                entry = await post.store.read(Cache.look_up, post.key) if post.store else None
                if entry is not None and Source(entry.head.headers, entry.body).has(token):
                    self.note_token(token, post)
            self.note_token(token, None)
        return self._givers.get(token)

    async def reopen(self, ancestor: Ancestor, request: Request, is_parentless: bool) -> None:
        """Send again what a download needs, and give it the new cookies. Raise SessionExpired if that fails."""
        while (wanted := await self.needed_by(ancestor, request, is_parentless)) and self._is_busy:
            await self._done.wait()
        if wanted:
            self._is_busy = True
            try:
                await self._send_all(wanted)
            finally:
                self._is_busy = False
                self._done.fire()
        if self.renewals:  # other downloads may have reopened its session since it was given its cookies
            upstream.fill_in_cookies(self._crawler, request)
        ancestor.request = None

    async def _send_all(self, wanted: list[Ancestor]) -> None:
        if failure := next((one.failure for one in wanted if one.failure), None):
            raise SessionExpired(*failure.args)
        # The old session may still be alive, and in whatever state its last user left it.
        for one in wanted:
            assert one.request is not None
            self._cookies.drop_replayed(one.session, one.request, one.cookie_names)
        moved: dict[str, str] = {}
        for one in wanted:
            if cause := await self._send(one, moved):
                raise self._fail(one, wanted, cause)
            one.request = None

    async def _send(self, one: Ancestor, moved: dict[str, str]) -> str | None:
        """Send a replayed request again, and return what is wrong with its answer, if anything.

        `moved` has the addresses to which the redirects before it lead now, such as ones with a new signature.
        """
        if one.request is None or one.store is None:
            return None
        old: Entry | None = await one.store.read(Cache.look_up, one.key)
        request = one.request.replace(url=moved.get(one.request.url, one.request.url))
        request.meta["dont_redirect"] = True
        self._coordinator.crawl.summary.count("session_request")
        try:
            response = await self._coordinator.send(request, NO_ROUTE)
        except Exception as error:
            return f"fails with {type(error).__name__}"
        if isinstance(response, Request):
            return "is turned away by a downloader middleware"

        status = old.head.status if old else 200
        is_unsafe_step = one.is_step and request.method not in SAFE_METHODS
        if response.status != status and (response.status >= 400 or (is_unsafe_step and old)):
            return f"now answers with status {response.status}"
        self.renewals.add(Source(old.head.headers if old else (), old.body if old else b""), _source_of(response))
        if old is not None and status in REDIRECTS and response.status in REDIRECTS:
            locations = old.head.header("location"), (response.headers.get("Location") or b"").decode("latin-1")
            before, now = (urljoin(request.url, location) for location in locations)
            moved[before] = now
            if is_unsafe_step and before.partition("?")[0] != now.partition("?")[0]:
                return "now answers with another redirect"
        return None

    def _fail(self, one: Ancestor, wanted: Iterable[Ancestor], cause: str) -> SessionExpired:
        assert one.request is not None
        url = self._coordinator.crawl.shown(one.request.url).partition("?")[0]
        message = (
            "A download needs a session that was replayed from the cache, and it can't be opened again: "
            f"{one.request.method} {url} {cause}. Its pages that aren't cached are left out. Run the crawl again, and "
            "it will open the session live."
        )
        logger.error("%s", message)
        one.failure = SessionExpired(message)  # so that it isn't sent once more for each download
        for each in wanted:
            if each.store is not None:
                each.store.amend(each.key, partial(replace, ask_again=True))
        return SessionExpired(message)


def _unsent(ancestor: Ancestor | None, known: Iterable[Ancestor] = ()) -> Iterator[Ancestor]:
    """Yield those of a page and its ancestors that have to be sent again, up to the first that is `known` already."""
    while ancestor is not None and ancestor not in known:
        if ancestor.request is not None and ancestor.is_needed:
            yield ancestor
        ancestor = ancestor.above


def _source_of(response: Response) -> Source:
    return Source(header_pairs(response), response.body)
