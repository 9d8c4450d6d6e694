"""Open a replayed session again before a download needs it.

A replayed login leaves cookies and tokens that the server may have forgotten. That does no harm while every page is a
hit. Before the first download below such pages, those that may have set its session up are sent again, once each and in
their order. The spider sees none of this.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from cachetools import LRUCache
from scrapy import Request
from scrapy.http import Response

from .. import upstream
from ..errors import SessionExpired
from ..model.head import Head
from ..model.http import REDIRECTS, SAFE_METHODS, header_pairs, redirect_target
from ..model.notes import with_ask_again
from ..model.route import MAX_SET_UP
from ..runtime.context import Crawl
from ..runtime.waiting import Event
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry
from .cookies import Jars, names_set_by, sent_with, set_by
from .tokens import Renewals, TokenSource, header_tokens

logger = logging.getLogger("scrapy_bcache")

# So many are remembered. A download below one that has been forgotten may fail, and then the next crawl is right.
MAX_ANCESTORS = 10_000
NEAREST = 16

# Downloads a request past the scheduler and the cache. It gives a request if a middleware has put one in its place.
Send = Callable[[Request], Awaitable[Response | Request]]


@dataclass(eq=False)
class Replay:
    """A request that may have been answered from the cache. While it has its `request`, the server hasn't seen it."""

    number: int
    unsent: "Unsent"  # of its session
    turns_page: bool  # it passed no dupe filter, so it may be one of several equal ones that each move a cursor
    request: Request | None = None
    store: CrawlCache | None = None
    key: bytes = b""
    cookie_names: Sequence[bytes] = ()  # that it has set
    is_unsafe_step: bool = False
    is_login: bool = False
    failure: SessionExpired | None = None  # of itself when it was sent again, or of an ancestor


class _Turned(NamedTuple):
    """A list of the far ancestors that turned a page, newest first. Lineages share its tail, so each costs one link."""

    replay: Replay
    earlier: "_Turned | None"


class Lineage(NamedTuple):
    """The ancestors of a page that may have to be sent again: the first, the nearest, and all that turned a page.

    It doesn't refer to their own lineages, so a chain of a million pages doesn't stay in memory.
    """

    first: Replay | None = None
    turned: _Turned | None = None
    nearest: tuple[Replay, ...] = ()

    def extended(self, parent: Replay) -> "Lineage":
        """Return the lineage of a child."""
        if self.first is None:
            return Lineage(parent)
        if len(self.nearest) < NEAREST:
            return Lineage(self.first, self.turned, (*self.nearest, parent))
        farthest, *nearer = self.nearest
        turned = _Turned(farthest, self.turned) if farthest.turns_page and farthest.request else self.turned
        return Lineage(self.first, turned, (*nearer, parent))

    def replays(self) -> list[Replay]:
        """Return those that the server has yet to see, or that have failed, oldest first."""
        turned, link = [], self.turned
        while link is not None and (link.replay.request or link.replay.failure):  # those before a sent one were sent
            turned.append(link.replay)
            link = link.earlier
        everyone = [self.first, *reversed(turned), *self.nearest]
        return [replay for replay in everyone if replay and (replay.request or replay.failure)]


@dataclass(eq=False)
class Ancestor:
    """A page in a session, as the downloads below it see it.

    In `/` -> `/login` -> `/home` -> (`/store`, `/list` -> `/tea`), the first three are the *set-up*, since nothing
    above them has made several requests. Those, `/store` and `/list` are *early*, and `/tea` is neither.
    """

    replay: Replay
    lineage: Lineage
    depth: int  # in its session
    is_set_up: bool
    is_early: bool
    is_step: bool = False
    requests: int = 0  # that it has made

    @property
    def number(self) -> int:
        return self.replay.number

    def chain(self) -> list[Replay]:
        """Return itself and its ancestors, as far as they are unsent or have failed, oldest first."""
        itself = [self.replay] if self.replay.request or self.replay.failure else []
        return self.lineage.replays() + itself


class SetUpPage(NamedTuple):
    """One of the single chain of pages with which a session began."""

    ancestor: Ancestor
    id: str
    is_start: bool


@dataclass(eq=False)
class Unsent:
    """What a session has replayed that its downloads need, whichever branch they are on."""

    steps: deque[Ancestor] = field(default_factory=lambda: deque(maxlen=MAX_ANCESTORS))
    first_with_cookie: Ancestor | None = None
    set_up: list[SetUpPage] = field(default_factory=list)
    is_broken: bool = False  # one of its requests has failed when it was sent again


class Need(NamedTuple):
    """What one download needs besides its own ancestors."""

    steps: bool  # the server can tell whose request it is
    set_up: bool  # it has no parent, so any of the first pages may have prepared it


class Reopener:
    """Keeps the replayed requests of one crawl that may have to be sent again, and sends them."""

    def __init__(self, crawl: Crawl, jars: Jars, send: Send) -> None:
        self._crawl = crawl
        self._jars = jars
        self._send = send
        self.renewals = Renewals()
        self._numbers = count(1)
        self._parents: LRUCache[int, Ancestor] = LRUCache(MAX_ANCESTORS)
        self._givers: LRUCache[bytes, Ancestor | None] = LRUCache(MAX_ANCESTORS)  # by the token that each handed out
        self._first_posts: list[Ancestor] = []  # one of which may have given a token to a middleware
        self._is_busy = False
        self._done = Event()

    # Noting what is replayed

    def new_ancestor(self, unsent: Unsent, parent_number: int, turns_page: bool) -> Ancestor:
        """Begin to follow a page, given the number of its parent, or 0 if that isn't in a session."""
        replay = Replay(next(self._numbers), unsent, turns_page)
        parent = self._parents.get(parent_number) if parent_number else None
        if parent is None:
            is_first = not parent_number
            return Ancestor(replay, Lineage(), 0, is_set_up=is_first, is_early=is_first)
        lineage = parent.lineage.extended(parent.replay)
        if parent.replay.unsent is not unsent:  # it is the first on another site, or with another jar
            return Ancestor(replay, lineage, 0, is_set_up=True, is_early=True)
        depth = parent.depth + 1
        is_set_up = parent.is_set_up and parent.requests <= 1 and depth < MAX_SET_UP
        return Ancestor(replay, lineage, depth, is_set_up, is_early=parent.is_set_up)

    def remember(self, ancestor: Ancestor) -> None:
        """Keep a page that makes requests, so that `new_ancestor` finds it."""
        self._parents[ancestor.number] = ancestor

    def note_hit(self, ancestor: Ancestor, request: Request, store: CrawlCache, entry: Entry, has_cookie: bool) -> None:
        """Note that a page has come from the cache. `has_cookie` says that it has set one that counts."""
        replay = ancestor.replay
        replay.request, replay.store, replay.key = request, store, entry.key
        replay.cookie_names = names_set_by(entry.head.values("set-cookie"))
        if ancestor.is_step:
            replay.unsent.steps.append(ancestor)
        if has_cookie and replay.unsent.first_with_cookie is None:
            replay.unsent.first_with_cookie = ancestor
        if request.method not in SAFE_METHODS and len(self._first_posts) < MAX_SET_UP:
            self._first_posts.append(ancestor)
            for token in [token for token, giver in self._givers.items() if giver is None]:
                del self._givers[token]  # it may be this one's

    @property
    def may_renew_tokens(self) -> bool:
        """Whether any page has handed out a token, or may have."""
        return bool(self._first_posts or self._givers)

    def note_token(self, token: bytes, giver: Ancestor | None) -> None:
        """Note which page has handed out a token. The first to do so counts."""
        if self._givers.get(token) is None:
            self._givers[token] = giver

    def end(self, ancestor: Ancestor, is_parent: bool) -> None:
        """Keep of a finished hit only what sending it again would need, and nothing if nobody can need that."""
        replay = ancestor.replay
        if replay.request is None:
            return
        may_be_set_up = ancestor.is_set_up and len(replay.unsent.set_up) <= MAX_SET_UP
        has_effect = ancestor.is_step or replay.cookie_names or replay.request.method not in SAFE_METHODS
        if is_parent or may_be_set_up or has_effect:
            # No callback will get it, and its arguments may hold a response.
            replay.request = replay.request.replace(callback=None, errback=None, cb_kwargs={})
        else:
            replay.request = None

    # What a download needs

    def has_unsent(self, ancestor: Ancestor) -> bool:
        """Return whether `reopen` may have anything to send for a page."""
        unsent = ancestor.replay.unsent
        others = [*unsent.steps, unsent.first_with_cookie]
        has_unsent_other = any(other and other is not ancestor and other.replay.request for other in others)
        return has_unsent_other or bool(ancestor.lineage.replays())

    async def _chains(self, ancestor: Ancestor, request: Request, need: Need) -> list[list[Replay]]:
        """Return the replayed requests that a download needs, as chains in which each is below the one before it.

        The first chain is always that of its own ancestors.
        """
        unsent = ancestor.replay.unsent
        own_chain = ancestor.lineage.replays()
        if not any(replay.unsent is unsent for replay in own_chain):  # they are another site's business
            own_chain = []
        chains = [own_chain]

        if need.steps:
            while unsent.steps and unsent.steps[0].replay.request is None:
                unsent.steps.popleft()
            chains += [step.chain() for step in unsent.steps if step.replay.request]
        if need.set_up:
            chains += [page.ancestor.chain() for page in unsent.set_up]

        requests = [request, *(replay.request for replay in _to_send(chains) if replay.request)]
        for token in {token for one in requests for token in header_tokens(one)}:
            if giver := await self._giver_of(token):
                chains.append(giver.chain())

        opener = unsent.first_with_cookie
        will_get_cookie = any(replay.cookie_names for replay in _to_send(chains))
        if opener is not None and need.steps and not (will_get_cookie or self._jars.has_live_cookie(request)):
            chains.append([opener.replay])

        if ancestor.replay.request is not None:  # a hit is being fetched again, and can't need what came after it
            chains = [[replay for replay in chain if replay.number < ancestor.number] for chain in chains]
        return chains

    async def _giver_of(self, token: bytes) -> Ancestor | None:
        if token not in self._givers:
            for post in self._first_posts:
                entry = await _entry_of(post.replay)
                if entry is not None and TokenSource(entry.head.headers, entry.body).has(token):
                    self.note_token(token, post)
            self.note_token(token, None)
        return self._givers.get(token)

    # Sending

    async def reopen(self, ancestor: Ancestor, request: Request, need: Need) -> None:
        """Send again what a download needs, and give it the new cookies. Raise SessionExpired if it can't go on."""
        chains = await self._chains(ancestor, request, need)
        while self._is_busy and any(_to_send(chains)):
            await self._done.wait()
            chains = await self._chains(ancestor, request, need)

        if any(_to_send(chains)) and not _fatal_failure(chains):
            self._is_busy = True
            try:
                await self._send_all(chains)
            finally:
                self._is_busy = False
                self._done.fire()
        if failure := _fatal_failure(chains):
            raise SessionExpired(*failure.args)

        if self.renewals:  # other downloads may have reopened its session since it was given its cookies
            upstream.fill_in_cookies(self._crawl.crawler, request)
        ancestor.replay.request = None

    async def _send_all(self, chains: list[list[Replay]]) -> None:
        replays = sorted(set(_to_send(chains)), key=lambda replay: replay.number)
        # The old session may still be alive, and in whatever state its last user left it.
        for replay in replays:
            assert replay.request is not None
            self._jars.drop_replayed(replay.request, replay.cookie_names)

        moved: dict[str, str] = {}
        for replay in replays:
            if replay.failure is not None:  # an ancestor has just failed
                continue
            fault = await self._send_again(replay, moved)
            if fault is None:
                replay.request = None
                continue
            self._fail(replay, fault, chains)
            if _fatal_failure(chains):
                return

    async def _send_again(self, replay: Replay, moved: dict[str, str]) -> str | None:
        """Send a replayed request again, and return what is wrong with its answer, if anything.

        `moved` has the addresses to which the redirects before it lead now, such as ones with a new signature.
        """
        if replay.request is None:  # its callback has ended meanwhile, and nothing depends on it
            return None
        request = replay.request.replace(url=moved.get(replay.request.url, replay.request.url))
        request.meta["dont_redirect"] = True
        stored = await _entry_of(replay)
        self._crawl.summary.count("session_request")
        try:
            response = await self._send(request)
        except Exception as error:
            return f"fails with {type(error).__name__}"
        if isinstance(response, Request):
            return "is turned away by a downloader middleware"

        old = stored.head if stored else Head(200, [], "")
        new = Head(response.status, header_pairs(response), "")
        must_be_as_before = replay.is_unsafe_step and stored is not None
        if new.status != old.status and (new.status >= 400 or must_be_as_before):
            return f"now answers with status {new.status}"
        has_now = {*names_set_by(new.values("set-cookie")), *(name.encode("latin-1") for name in sent_with(request))}
        had_then = {name.encode("latin-1") for name in set_by(old.values("set-cookie"))}
        if replay.is_login and had_then and had_then.isdisjoint(has_now):  # as when it shows its form again
            return "no longer sets its cookie"

        self.renewals.add(
            TokenSource(old.headers, stored.body if stored else b""), TokenSource(new.headers, response.body)
        )
        if old.status in REDIRECTS and new.status in REDIRECTS:
            old_target, new_target = redirect_target(request.url, old), redirect_target(request.url, new)
            moved[old_target] = new_target
            if must_be_as_before and old_target.partition("?")[0] != new_target.partition("?")[0]:
                return "now answers with another redirect"  # as a login does that is sent back to its form
        return None

    def _fail(self, failed: Replay, fault: str, chains: list[list[Replay]]) -> None:
        """Block the pages below a request that can't be sent again, and have the next crawl make it live."""
        assert failed.request is not None
        url = self._crawl.shown(failed.request.url).partition("?")[0]
        failure = SessionExpired(
            "A download needs a session that was replayed from the cache, and it can't be opened again: "
            f"{failed.request.method} {url} {fault}. The pages that depend on it and aren't cached are left out. Run "
            "the crawl again, and it will open the session live."
        )
        failed.unsent.is_broken = True
        for chain in chains:
            if failed in chain:
                for replay in chain:  # one of its ancestors may have handed out what has gone stale
                    _have_asked_again(replay)
                for replay in chain[chain.index(failed) :]:
                    replay.failure = failure
        logger.log(logging.ERROR if _fatal_failure(chains) else logging.WARNING, "%s", failure)


def _to_send(chains: Sequence[Sequence[Replay]]) -> Iterator[Replay]:
    return (replay for chain in chains for replay in chain if replay.request and not replay.failure)


def _fatal_failure(chains: Sequence[Sequence[Replay]]) -> SessionExpired | None:
    """Return the failure that keeps a download from going on: one of its own ancestors', or any login's.

    A withdrawn product's POST fails with no cache too, and the other branches go on. But without their login they
    would get an anonymous visitor's pages.
    """
    own_chain, *others = chains
    decisive = [*own_chain, *(replay for chain in others for replay in chain if replay.is_login)]
    return next((replay.failure for replay in decisive if replay.failure), None)


async def _entry_of(replay: Replay) -> Entry | None:
    return await replay.store.read(Cache.look_up, replay.key) if replay.store else None


def _have_asked_again(replay: Replay) -> None:
    if replay.store is not None:
        replay.store.amend(replay.key, with_ask_again)
