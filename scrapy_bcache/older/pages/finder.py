"""What the driver asks about the pages of earlier releases. It is loaded only for a policy that has some."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from scrapy import Request

from ...model.notes import StepKind
from ...model.route import Role, Route
from ...runtime.context import Crawl
from ...runtime.decide import Objection
from ...runtime.lookup import ID_BYTES, Lookup
from ...runtime.outcome import Found
from ...runtime.writer import CrawlCache
from ...sessions.links import Link
from ...sessions.member import Member
from ...sessions.sessions import Later, Sessions
from ...store.cache import Cache
from ...store.entry import Entry
from . import before_routes, release_0_3
from .headers import OlderHeaders

# The names under which `Route.older` has a request's links.
LINK_BEFORE_ROUTES = "0.2"
LINK_OF_0_3 = "0.3"
FIELDS_OF_LINK_OF_0_3 = 7  # so many of the fields of `release_0_3.Link` were in that release's routes


@dataclass(eq=False)
class Trail:
    """A page, or the spider's `start()`, as earlier releases saw it. The driver holds it, without looking inside."""

    link_before_routes: before_routes.Link | None = None  # that its requests get
    branch_of_0_3: release_0_3.Branch | None = None


class Finding(NamedTuple):
    """What a request gets, or that it is to wait, and the trail of the requests that its page leads to."""

    found: Found | Later
    trail: Trail | None = None


class OlderPages:
    """Gives a request that has no page of today's an older one, if that is surely its own."""

    def __init__(self, crawl: Crawl, sessions: Sessions) -> None:
        self._crawl = crawl
        self._sessions = sessions
        self._headers = OlderHeaders(crawl)
        self._before_routes = before_routes.Pages(crawl, self._headers)
        self._of_0_3 = release_0_3.Pages(crawl)
        self._stores_before_routes: set[CrawlCache] = set()
        self._stores_of_0_3: set[CrawlCache] = set()
        self._has_sessions_of_0_3 = False
        self.trail_of_start = Trail(branch_of_0_3=release_0_3.Branch())

    async def open(self, store: CrawlCache) -> None:
        """Learn which releases have written to a policy."""
        if await store.read(Cache.has_older_pages):
            self._stores_before_routes.add(store)
            self._sessions.wake_up()
        if await store.read(Cache.has_pages_of_format_3):
            self._stores_of_0_3.add(store)
            if await store.recall(release_0_3.HAS_SESSIONS_MEMO):
                self._has_sessions_of_0_3 = True
                self._sessions.wake_up()

    def unpack_route(self, data: Mapping[str, Any]) -> Route:
        """Return the route of a request that an earlier release has left in a JOBDIR or a shared queue."""
        return _route_of_0_2(data) if "trail" in data else _route_of_0_3(data)

    # The lookup

    async def find(self, lookup: Lookup, member: Member | None, found: Found) -> Finding:
        """Return what was found, with an older page if there is none of today's."""
        if found.good is not None and not found.is_superseded:
            return Finding(found, self._trail_below_todays_page(lookup, found.good))
        if member is not None and _has_changed_since(member):
            return Finding(found)

        finding = None
        if lookup.store in self._stores_of_0_3:
            finding = await self._find_of_0_3(lookup, member, found)
        if finding is None and lookup.store in self._stores_before_routes:
            finding = await self._find_before_routes(lookup, member, found)
        return finding or Finding(found)

    def _trail_below_todays_page(self, lookup: Lookup, entry: Entry) -> Trail | None:
        """Outside a session, 0.3.0 had today's keys. So such a page may still be the start of one of its sessions."""
        if not self._has_sessions_of_0_3 or entry.notes.in_session is not None:
            return None
        return Trail(branch_of_0_3=self._of_0_3.branch_of(lookup, None, entry))

    async def _find_of_0_3(self, lookup: Lookup, member: Member | None, found: Found) -> Finding | None:
        route = lookup.route
        link = release_0_3.Link(*route.older[LINK_OF_0_3]) if LINK_OF_0_3 in route.older else None
        if route.link and link is None:  # a page of today's has led to it
            return None

        turns = await self._turns_of_0_3(lookup, member, found, link)
        ready = [turn for turn in turns if _is_ready(turn, route)]
        waiting = [turn for turn in turns if not _is_ready(turn, route)]
        if waiting and member is not None and route.is_scheduled and self._sessions.may_wait(route):
            last_missing_step = waiting[0].missing_steps[-1]
            return Finding(self._sessions.later(member, last_missing_step, has_other_page=bool(ready)))
        if not ready:
            return None

        entry = max(ready, key=_merit).entry
        branch = self._of_0_3.branch_of(lookup, link, entry)
        if branch.facts.is_step:
            self._sessions.queue.wake(branch.facts.id)
        return Finding(_with_page(found, member, entry, branch.facts.id), Trail(branch_of_0_3=branch))

    async def _turns_of_0_3(
        self, lookup: Lookup, member: Member | None, found: Found, link: release_0_3.Link | None
    ) -> list[release_0_3.Turn]:
        """Return the copies of 0.3.0's that may be served to a request, now or after some more steps."""
        pages = self._of_0_3
        takes_any_link = "*" in self._crawl.options.ignored_cookies and not lookup.route.link
        form_tokens = link.form_tokens if link else ()
        turns = []
        for guess in self._headers.guesses(lookup, found.identity.cookies, form_tokens):
            copies = await pages.copies(lookup, link, guess)
            if not copies and takes_any_link:
                copies = await pages.copies_along_any_link(lookup, guess)
            for entry in copies:
                if not self._headers.fit(lookup, guess, entry) or _lacked_cookies(entry, member):
                    continue
                turn = await pages.turn_of(lookup, link, guess.identity, entry)
                if turn is not None:
                    turns.append(turn)
        return turns

    async def _find_before_routes(self, lookup: Lookup, member: Member | None, found: Found) -> Finding | None:
        route = lookup.route
        pages = self._before_routes
        link = before_routes.Link(*route.older[LINK_BEFORE_ROUTES]) if LINK_BEFORE_ROUTES in route.older else None
        if route.link and link is None:  # a page of today's has led to it
            return None
        matches = []
        for guess in self._headers.guesses(lookup, found.identity.cookies):
            matches += await pages.matches(lookup, link, guess, found.identity)

        ready = [match for match in matches if not match.missing_step]
        waiting = [match for match in matches if match.missing_step]
        if waiting and member is not None and route.is_scheduled and not route.has_waited:
            return Finding(self._sessions.later(member, waiting[0].missing_step, has_other_page=True))
        if not ready:
            return None

        match = pages.best(ready, link)
        acts_in_browser = member is not None and member.evidence.acts_in_browser
        taken = pages.take(lookup, link, match, acts_in_browser)
        for name in taken.step_names:
            self._sessions.queue.wake(name)
        page_id = match.entry.key[:ID_BYTES].hex()
        found = _with_page(found._replace(name=match.keys.name), member, match.entry, page_id)
        return Finding(found, Trail(link_before_routes=taken.link))

    @staticmethod
    def check(entry: Entry) -> Objection | None:
        """Say what speaks against serving an older page that has been found."""
        return Objection.UNFIT if before_routes.has_outdated_encoding(entry) else None

    @staticmethod
    def is_bound_to_route(entry: Entry) -> bool:
        """Return whether a page is found only below older ones. A 304 would leave it so while its parent is renewed."""
        if release_0_3.facts_of(entry) is not None:
            return True
        facts = before_routes.facts_of(entry)
        return facts is not None and facts.had_cookies

    # Links

    def link(self, trail: Trail | None, role: Role, request: Request, route: Route, has_waited: bool) -> Route:
        """Return a new request's route with the links that earlier releases gave it."""
        older: dict[str, Any] = {}
        if trail is not None and trail.link_before_routes is not None:
            older[LINK_BEFORE_ROUTES] = tuple(trail.link_before_routes)
        if self._has_sessions_of_0_3:
            link = self._of_0_3.link(trail.branch_of_0_3 if trail else None, role, request, route, has_waited)
            if link is not None:
                older[LINK_OF_0_3] = tuple(link)
        return route._replace(older=older) if older else route

    async def has_lost(self, trail: Trail | None, request: Request, route: Route) -> bool:
        """Return whether an earlier release has stored a link's page for another link."""
        store = self._crawl.cache(request.meta.get("bcache_policy"))
        if trail is None or store.cache is None:
            return False
        if trail.link_before_routes is not None:
            return await self._before_routes.has_lost(store, request, route, trail.link_before_routes)
        if trail.branch_of_0_3 is not None and LINK_OF_0_3 in route.older:
            link = release_0_3.Link(*route.older[LINK_OF_0_3])
            return await self._of_0_3.has_lost(store, trail.branch_of_0_3, request, link)
        return False

    @staticmethod
    def finish(trail: Trail, callers_trail: Trail | None) -> None:
        """Note that a page's request has ended, and which code has awaited it, if any."""
        branch = trail.branch_of_0_3
        if branch is None:
            return
        branch.entry = None
        if branch.is_in_session and callers_trail is not None and callers_trail.branch_of_0_3 is not None:
            callers_trail.branch_of_0_3.note_awaited(branch)


def _route_of_0_2(ticket: Mapping[str, Any]) -> Route:
    _crawl, parent, _parents_request, parents_mark, steps, *_ = ticket["trail"]
    older = {LINK_BEFORE_ROUTES: (parent, steps, parents_mark)} if parent else {}
    return Route(is_scheduled=True, parent=parent, older=older, dont_filter=ticket.get("dont_filter"))


def _route_of_0_3(data: Mapping[str, Any]) -> Route:
    """Most of its fields are today's. Its "older" is a link from before routes, and its "session" a link of its own."""
    unchanged_fields = {name: value for name, value in data.items() if name in Route._fields and name != "older"}
    route = Route(**unchanged_fields)
    older = {}
    if "older" in data:
        older[LINK_BEFORE_ROUTES] = data["older"]
    if "session" in data:
        old_link = release_0_3.Link(*data["session"][:FIELDS_OF_LINK_OF_0_3])._replace(parent=route.parent)
        older[LINK_OF_0_3] = tuple(old_link)
        todays_link = Link(old_link.scope, is_below_step=bool(old_link.step), has_cookies=True)
        route = route._replace(link=tuple(todays_link))
    return route._replace(older=older)


def _is_ready(turn: release_0_3.Turn, route: Route) -> bool:
    if not turn.missing_steps:
        return True
    # An awaited request can't go to the back of the queue, so it makes do with some of its steps.
    has_some_steps = len(turn.missing_steps) < turn.steps_before
    return not route.is_scheduled and has_some_steps


def _has_changed_since(member: Member) -> bool:
    """Return whether a request's session has made a step that no older page knew of, and that may change its answer."""
    session = member.session
    return session.has_steps_of_today and (member.is_known or StepKind.WRITE in session.log.kinds)


def _lacked_cookies(entry: Entry, member: Member | None) -> bool:
    """Return whether a page was fetched without the cookies that its ancestors give it now, as when those were off."""
    if member is None or member.link is None:
        return False
    sends_inherited_cookies = member.link.has_cookies and bool(member.sent_cookies)
    facts = release_0_3.facts_of(entry)
    return sends_inherited_cookies and facts is not None and not facts.had_cookies


def _merit(turn: release_0_3.Turn) -> tuple[bool, int, float]:
    """Rank a good copy above a suspect, then the one that knows of more steps, then the newer one."""
    return turn.entry.notes.suspicion is None, turn.steps_before, turn.entry.fetched


def _with_page(found: Found, member: Member | None, entry: Entry, page_id: str) -> Found:
    """Give a request an older page, and that page's id. A download will take its place, under a key of today's."""
    if member is not None:
        member.id = page_id
        member.is_from_older_release = True
    if entry.notes.name:
        found = found._replace(name=bytes.fromhex(entry.notes.name))
    if entry.notes.suspicion is not None:
        return found._replace(suspect=found.suspect or entry)
    has_key_of_today = entry.key[:-1] == found.key[:-1]  # the last byte tells a request's copies apart
    key = entry.key if has_key_of_today else found.key
    return found._replace(key=key, good=entry, is_superseded=False)
