"""Apply the rules of sessions to a crawl's requests and responses."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..crawl.context import HAS_SESSIONS
from ..crawl.coordinator import Coordinator
from ..crawl.exchange import Exchange, Phase, Source
from ..crawl.plugin import Plugin
from ..model.head import Head, InSession
from ..model.http import REDIRECTS, is_for_robots, listed
from ..model.keys import Identity, may_hold_token
from ..model.route import MAX_SET_UP, Role, Route, Sender, sent_again
from ..runtime.waiting import wait_while
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry
from ..tracking import causes
from ..tracking.trace import merge
from .cookies import Cookies
from .linker import SessionLinker
from .links import FINGERPRINT_BYTES, SCOPE_BYTES, Branch, Link, session_key, short_hash
from .queue import Queue, Wait
from .reopening import Ancestor, Reopener
from .steps import SAFE_METHODS, Session, StepLists, may_change_state, site_of

MAX_USES = 8
MAX_EARLY_DOWNLOADS = 16
CALLBACK_PATIENCE_SECONDS = 1.0
NO_LINK = Link("")


@dataclass
class Member:
    """One exchange as a member of its session."""

    session: Session
    link: Link
    ancestor: Ancestor
    sent_cookies: bool
    lacks_cookies: bool  # that its ancestors were given, as after a pause or on another worker
    ancestor_steps: int  # how many of the session's steps are its ancestors
    steps_before: int = 0  # how many of the session's steps came before it, unless all of those are its ancestors
    got_cookies: bool = False
    is_step: bool = False
    may_be_step: bool = False  # which only its callback will show
    id: str = ""
    era: str = ""
    since: float = 0
    stored_cookies: list[bytes] | None = None  # its Set-Cookie headers, while the jar is given others


class Sessions(Plugin[Exchange]):
    """Finds the pages of requests that have cookies or come after steps, and reopens their sessions for downloads."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawl = Coordinator.of(crawler).crawl
        self.queue = Queue(crawler)
        self._cookies = Cookies(crawler)
        self._reopener = Reopener(crawler, self._cookies)
        self._lists = StepLists(self._crawl.id)
        self._sessions: dict[tuple[Any, str], Session] = {}
        self._members: WeakKeyDictionary[Exchange, Member] = WeakKeyDictionary()
        self._linker = SessionLinker(self._crawl, self.queue, self._reopener, self._session_of, self._branch_of)
        self._steps = 0
        self._marked: set[CrawlCache] = set()

    def _session_of(self, request: Request) -> Session:
        meta = request.meta
        name = ("no jar",) if meta.get("dont_merge_cookies") else meta.get("cookiejar"), site_of(request)
        if name not in self._sessions:
            self._sessions[name] = Session(f"{self._crawl.id}.{len(self._sessions)}")
        return self._sessions[name]

    def member(self, exchange: Exchange) -> Member:
        """Return an exchange as a member of its session."""
        member = self._members.get(exchange)
        if member is None and exchange.original is not None:
            member = self._members[exchange] = self._members.get(exchange.original)  # type: ignore[assignment]
        if member is None:
            request, route = exchange.request, exchange.route
            session, link = self._session_of(request), Link(*route.session) if route.session else NO_LINK
            is_ours = link.session.startswith(self._crawl.id)
            is_repeat = not route.is_filtered and bool(route.parent or exchange.caller)
            member = self._members[exchange] = Member(
                session,
                link,
                self._reopener.new_ancestor(session, link.parent if is_ours else 0, is_repeat),
                sent_cookies=b"Cookie" in request.headers,
                lacks_cookies=link.lacks_cookies or (link.has_cookies and not is_ours),
                ancestor_steps=link.steps if link.session == session.id else 0,
                since=link.since,
            )
        return member

    # Looking up

    async def find(self, exchange: Exchange) -> Request | None:
        lookup, member, request = exchange.lookup, self.member(exchange), exchange.request
        assert lookup is not None
        link, session = member.link, member.session
        if session.undecided and exchange.route.is_scheduled:
            # The server has answered a request that may turn out to be a step, and its callback is about to show that.
            deadline = time.monotonic() + CALLBACK_PATIENCE_SECONDS
            await wait_while(lambda: bool(session.undecided) and time.monotonic() < deadline)
            session.undecided.clear()
        own = (
            self._cookies.own(member.session, request, request.headers.getlist("Cookie")) if member.sent_cookies else ()
        )
        identity = lookup.identity(own, link.form_tokens)
        if link.scope and identity.user is None:
            key = session_key(lookup.cache, identity, link.scope)
            found = await lookup.store.read(Cache.find, [key[: FINGERPRINT_BYTES + SCOPE_BYTES]]) or []
            copies = [entry for entry in found if entry.key[:-1] == key[:-1]]
        else:
            key, copies = await lookup.plain_key(identity)
            found = copies

        member.id = short_hash(key, lookup.tokens(identity), link.earlier_tokens)
        goes_by_steps = identity.user is None and not is_for_robots(request)
        fitting, missing = await self._fitting(exchange, member, lookup.matching(identity, copies), goes_by_steps)
        if missing:
            return self.postpone(exchange, missing, Wait.BETTER_PAGE if fitting else Wait.STEP)
        place = lookup.place(identity, key, copies, fitting)
        old = place.good or place.suspect
        facts = old and old.head.session
        if facts:
            member.id, member.era = facts.id, facts.era
            member.since = max(link.since, lookup.store.began if place.is_superseded else facts.since)
        else:  # another page under the same link is another choice, whose pages aren't this one's
            member.era = link.era if link.era and not found else member.session.id
        self.queue.expects_links |= old is not None
        exchange.take_place(replace(place, id=member.id) if link.scope else place)
        return None

    def postpone(self, exchange: Exchange, step: str, why: Wait) -> Request:
        """Return a request to take the place of an exchange's, which will wait until a step has been made."""
        request = sent_again(exchange.request, exchange.route_again())
        self.queue.hold(request, step, why)
        return request

    async def _fitting(
        self, exchange: Exchange, member: Member, copies: Sequence[Entry], goes_by_steps: bool
    ) -> tuple[list[Entry], str | None]:
        """Return the copies that may be served now, and a step that is to be waited for first, if there is one."""
        session, route, store = member.session, exchange.route, exchange.store
        assert store is not None
        has_others = session.positions.get(member.id, len(session.steps)) > member.ancestor_steps
        ready, awaited = [], None
        for entry in copies:
            facts = entry.head.session
            has_cookies = goes_by_steps and (member.sent_cookies or bool(facts and facts.had_cookies))
            if entry.fetched < max(member.since, session.since if has_cookies else 0):
                continue
            if facts and (
                facts.lacked_cookies > member.lacks_cookies or facts.earlier_tokens != member.link.earlier_tokens
            ):
                continue
            is_checked = has_cookies and entry.head.older is None
            verdict = await self._lists.missing_for(entry, session, store, has_others) if is_checked else ([], "", 0)
            if verdict is None:
                continue
            missing, earlier, count = verdict
            # An awaited request can't go to the back of the queue, so it makes do with some of its steps.
            if not missing or (not route.is_scheduled and len(missing) < count):
                ready.append(((count, not (facts and facts.lacked_cookies), entry.fetched), entry, earlier))
            elif route.is_scheduled and not route.has_waited and self.queue.may_reorder(session):
                awaited = missing[-1]
        suspects = [entry for _, entry, _ in ready if entry.head.suspicion]
        best = max((one for one in ready if not one[1].head.suspicion), key=lambda one: one[0], default=None)
        if best is not None and goes_by_steps and not awaited:
            earlier = best[2] or (best[1].head.uses[0][0] if best[1].head.uses else "")
            session.served.append((store, best[1].key, earlier, len(session.steps) * has_others))
        return [best[1], *suspects] if best else suspects, awaited

    def _add_step(self, member: Member) -> None:
        member.is_step = member.ancestor.is_step = True
        member.session.add_step(member.id)
        member.session.since = max(member.session.since, member.since)
        self._steps += 1
        self.queue.wake(member.id)

    def _note_position(self, member: Member) -> None:
        position = member.session.positions.get(member.id, len(member.session.steps))
        member.steps_before = position if position > member.ancestor_steps else 0

    # Hits

    def restore(self, exchange: Exchange, entry: Entry, response: Response) -> Response:
        member, facts, request = self.member(exchange), entry.head.session, exchange.request
        headers = response.headers.getlist("Set-Cookie")
        member.got_cookies = bool(headers)
        if exchange.source is not Source.REVALIDATED:
            member.sent_cookies = facts.had_cookies if facts else bool((entry.head.older or {}).get("had_cookies"))
        if facts:
            member.id, member.era = facts.id, facts.era
        else:  # it was stored outside any session, by a script or by an older release
            member.id = member.era = entry.key[:6].hex()
        if facts.is_step if facts else self._is_step(exchange, member, entry.head.status):
            self._add_step(member)
        if exchange.source is Source.REVALIDATED or exchange.store is None:
            return response  # a 304's own cookies are live, and so are all that it has confirmed
        self._reopener.note_hit(member.ancestor, request, exchange.store, entry)
        if headers and (for_jar := self._cookies.for_jar(member.session, entry, headers)) != headers:
            response.headers["Set-Cookie"], member.stored_cookies = for_jar, headers
        return response

    def arrive(self, exchange: Exchange, response: Response) -> None:
        member = self._members.get(exchange)
        if member is not None and member.stored_cookies is not None:
            response.headers["Set-Cookie"] = member.stored_cookies

    # Downloads

    def _is_step(self, exchange: Exchange, member: Member, status: int = 0) -> bool:
        """Return whether a request is a step, going by its response too if that has this status."""
        request, is_redirect = exchange.request, status in REDIRECTS
        if any(one.is_step(request) for one in exchange.plugins):
            return True
        if request.method in SAFE_METHODS:
            return is_redirect and member.got_cookies
        is_pipelines = exchange.caller is not None and exchange.caller.role is Role.PIPELINE
        if is_pipelines or not may_change_state(request):
            return False
        identity = exchange.place.identity if exchange.place else Identity(request, self._crawl.key_rules)
        return member.sent_cookies or member.got_cookies or is_redirect or identity.has_credentials

    async def before_download(self, exchange: Exchange) -> None:
        member, request = self.member(exchange), exchange.request
        if not exchange.route.is_internal or exchange.original:
            if exchange.place is None:  # it goes round the cache
                identity = Identity(request, self._crawl.key_rules, variant=exchange.variant())
                member.id = short_hash(self._linker.salted(identity.digest + identity.tokens), member.link.scope)
            if not exchange.original:
                self._note_position(member)
                if self._is_step(exchange, member):
                    self._add_step(member)
                    if exchange.place and not (exchange.old or member.session.has_new_step):
                        member.session.has_new_step = True
                        self.queue.release(lambda other: self._session_of(other) is member.session)
            await self.reopen(exchange)
            member.sent_cookies = b"Cookie" in request.headers
        if renewals := self._reopener.renewals:
            for name, values in list(request.headers.items()):
                has_token = name.lower() == b"cookie" or any(may_hold_token(name.lower(), one) for one in values)
                if has_token and (renewed := [renewals.header(value) for value in values]) != values:
                    exchange.send_with(name.decode("latin-1"), renewed)
            if (body := renewals.body(request)) != request.body:
                exchange.send_with(None, body)

    def is_replayed(self, exchange: Exchange) -> bool:
        """Return whether an exchange's session has any page that the server hasn't seen in this crawl."""
        member = self._members.get(exchange)
        return member is not None and self._reopener.has_unsent(member.ancestor)

    async def reopen(self, exchange: Exchange) -> None:
        """Send again the replayed requests that an exchange's page needs if it is to be downloaded."""
        member = self.member(exchange)
        await self._reopener.reopen(member.ancestor, exchange.request, member.link.is_parentless)

    async def after_download(self, exchange: Exchange, response: Response) -> Response:
        member, headers = self.member(exchange), response.headers.getlist("Set-Cookie")
        member.got_cookies = bool(headers)
        if not member.id:  # nothing had called for this plugin before the response did
            member.id, member.era = short_hash(exchange.place and exchange.place.key, "", ""), member.session.id
        is_own = not exchange.route.is_internal
        if is_own and not member.is_step and self._is_step(exchange, member, response.status):
            self._add_step(member)
        if is_own and exchange.has_callback and member.ancestor.is_early and not (member.is_step or exchange.old):
            member.session.early_downloads += 1
            member.may_be_step = member.session.early_downloads <= MAX_EARLY_DOWNLOADS
            member.session.undecided.update([member.ancestor.number] * member.may_be_step)
        self._cookies.note_live(member.session, headers, member.is_step or not member.sent_cookies)
        return response

    def keep(self, exchange: Exchange, response: Response, entry: Entry) -> None:
        member, head, store = self.member(exchange), entry.head, exchange.store
        session, link, old = member.session, member.link, exchange.old
        if store is None or not (self._is_in_session(member) or (old and old.head.session)):
            member.session.stores.update([store] if store else [])
            return
        head.session = InSession(
            id=member.id,
            era=member.era,
            parent=exchange.route.parent,
            had_cookies=member.sent_cookies,
            is_step=member.is_step,
            lacked_cookies=member.lacks_cookies,
            since=member.since,
            earlier_tokens=link.earlier_tokens,
        )
        if member.sent_cookies:
            head.uses = [(session.id, member.steps_before)]
        head.private |= bool(
            link.step or member.is_step or (member.sent_cookies and (session.steps or _is_personal(head)))
        )
        if link.is_behind_login and member.sent_cookies:
            head.never_trim = head.never_trim or causes.BEHIND_LOGIN
        session.stores.add(store)
        self._lists.write(self._sessions.values(), self._steps)
        if link.scope and store not in self._marked:
            self._marked.add(store)
            store.remember(HAS_SESSIONS, True)

    @staticmethod
    def _is_in_session(member: Member) -> bool:
        return bool(member.link.scope or member.sent_cookies or member.got_cookies or member.is_step)

    # Links

    def _branch_of(self, exchange: Exchange) -> Branch:
        """Return a page as the start of links."""
        member, entry, old = self._members.get(exchange), exchange.entry, exchange.old
        if member is None:
            return Branch(NO_LINK, exchange.place.id if exchange.place else "")
        is_live, facts = exchange.source is Source.DOWNLOAD, old and old.head.session
        is_cached_step = member.is_step and entry is not None and exchange.request.method not in SAFE_METHODS
        link = Link(
            scope="",
            step=member.id if member.is_step else member.link.step,
            since=member.since,
            is_behind_login=member.link.is_behind_login or is_cached_step,
            session=member.session.id,
            steps=member.ancestor_steps + member.is_step,
            parent=member.ancestor.number,
            has_cookies=member.link.has_cookies or member.got_cookies or member.sent_cookies,
            lacks_cookies=member.lacks_cookies,
        )
        is_stored_in_session = entry is not None and entry.head.session is not None
        return Branch(
            link,
            member.id,
            member.era if entry is not None else "",  # a page that isn't stored has no era to pass on
            is_in_session=is_stored_in_session or self._is_in_session(member),
            known_links=facts.links if facts else "",
            shares_new_links=is_live and (old is None or self._crawl.options.refresh),
            new_links=set() if is_live and is_stored_in_session else None,
            ancestor=member.ancestor,
        )

    def link(self, sender: Sender, request: Request, route: Route) -> Route:
        return self._linker.link(sender, request, route)

    async def steer(self, sender: Sender, request: Request, route: Route) -> Route:
        return await self._linker.steer(sender, request, route)

    def finish(self, exchange: Exchange) -> None:
        member, entry = self._members.get(exchange), exchange.entry
        if member is None or exchange.route.is_internal:
            return
        ancestor, branch = member.ancestor, self._linker.branch_in_use(exchange)
        set_up = self._reopener.replayed(member.session).set_up
        member.session.undecided.discard(ancestor.number)
        ancestor.items, ancestor.is_over = exchange.item_count, True
        if ancestor.request is not None:  # no callback will get it, and its own arguments may hold a response
            is_kept = bool(branch is not None or ancestor.is_step or ancestor.cookie_names or exchange.caller)
            is_kept = (
                is_kept
                or (ancestor.is_set_up and len(set_up) <= MAX_SET_UP)
                or exchange.request.method not in SAFE_METHODS
            )
            ancestor.request = ancestor.request.replace(callback=None, errback=None, cb_kwargs={}) if is_kept else None
        if not (self._is_in_session(member) and (exchange.is_final or exchange.request_count)):
            return

        if exchange.source is Source.DOWNLOAD and entry is not None and (facts := entry.head.session):
            if not member.is_step and self._is_for_effect(exchange, member):
                self._add_step(member)
            links = "".join(sorted(branch.new_links or ())) if branch else ""
            entry.head.session = facts._replace(links=links, is_step=facts.is_step or member.is_step)
        if exchange.caller is not None:
            self._linker.note_awaited(exchange.caller, self._branch_of(exchange))
        if ancestor.is_set_up and not member.link.is_parentless and len(set_up) <= MAX_SET_UP:
            set_up.append((ancestor, member.id, not exchange.route.parent))

    @staticmethod
    def _is_for_effect(exchange: Exchange, member: Member) -> bool:
        """Return whether a GET was made only to change the session, as one that chooses a currency is.

        Its callback has yielded nothing. Either it hasn't even looked at the page, or the page is one of those with
        which the crawl begins, and has set a cookie or had nothing that the callback looked for.
        """
        if exchange.old is not None:
            return bool(exchange.old.head.session and exchange.old.head.session.is_step)
        if exchange.phase is not Phase.CALLED or exchange.item_count or exchange.request_count or exchange.error:
            return False
        if exchange.page is not None and not any(exchange.traces):
            return True
        return member.may_be_step and (member.got_cookies or not any(merge(exchange.traces).found().values()))

    # The end of the crawl

    def stop(self) -> None:
        self.queue.stop()

    async def close(self) -> Iterable[str]:
        """Note on the pages that were served before a step that is new to them that they may come after it too."""
        for session in self._sessions.values():
            for store, key, earlier, count in session.served if session.steps else ():
                if earlier and (await self._lists.comparison(session, store, earlier)).has_strayed(session.steps):
                    session.stores.add(store)
                    store.amend(key, partial(_with_use, use=(session.id, count)))
        self._lists.write(self._sessions.values(), self._steps, is_final=True)
        return ()


def _with_use(head: Head, use: tuple[str, int]) -> Head:
    return replace(head, uses=[*head.uses[:1], *head.uses[1:][2 - MAX_USES :], use])


def _is_personal(head: Head) -> bool:
    """Return whether a response says that it may be another for other cookies."""
    return bool({"cookie", "*"} & {*listed(head, "vary")} or {"private", "no-store"} & {*listed(head, "cache-control")})
