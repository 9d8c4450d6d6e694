"""Find the stored page that a member of a session may be served."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.http import is_for_robots
from ..model.keys import Identity
from ..model.notes import InSession, StepKind, Use
from ..model.patterns import matches_any
from ..runtime.context import Crawl
from ..runtime.lookup import Copies, Lookup
from ..runtime.outcome import Found
from ..runtime.writer import CrawlCache
from ..store.entry import Entry
from .links import is_session_key_of, key_prefix, page_id, session_key
from .member import Member, Served, Session
from .order import Comparison, StepLists

VISITED = b"visited "  # starts the crawl's note that a page in a session has made links


class Turn(NamedTuple):
    """A copy that may be served in this session, now or after one more step."""

    entry: Entry
    steps_before: int = 0
    awaited: str | None = None  # the id of that step
    comparison: Comparison | None = None  # with the earlier session that says so


class Choice(NamedTuple):
    """The best of a request's copies."""

    found: Found
    awaited: str | None  # a step after which there would be a copy, or a better one


class Finder:
    """Applies the two rules of sessions to the copies that a policy has of a request."""

    def __init__(self, crawl: Crawl, lists: StepLists, keeps_order: bool) -> None:
        self._keeps_order = keeps_order
        self._crawl = crawl
        self._lists = lists

    async def copies(self, member: Member, lookup: Lookup, identity: Identity) -> Copies:
        """Return a request's key, with the entries under it. `bcache_user` takes the place of the route."""
        if member.link is None or identity.user is not None:
            return await lookup.plain_copies(identity)
        number = None if lookup.has_passed_filter else lookup.route.number
        key = session_key(lookup.cache, identity, member.link.scope(number))
        return await lookup.copies_under(key)

    async def choose(self, member: Member, lookup: Lookup, identity: Identity, copies: Copies) -> Choice:
        """Return the copy that a request may be served now, and give the member the id of its page."""
        member.id = page_id(copies.key, lookup.tokens(identity))
        turns = await self._turns(member, lookup, identity, copies.entries)
        if not _has_good_copy(turns) and self._may_have_had_route(member, lookup, copies):
            turns += await self._turns(member, lookup, identity, await self._stored_by_route(lookup, identity))

        ready = [turn for turn in turns if turn.awaited is None]
        best = max((turn for turn in ready if not turn.entry.notes.suspicion), key=_merit, default=None)
        fitting = [turn.entry for turn in ready if turn is best or turn.entry.notes.suspicion]
        found = lookup.found(identity, copies, fitting)
        if found.good is None and member.link and lookup.has_passed_filter and lookup.is_renewing:
            found = await self._with_moved_copy(member, lookup, found)

        awaited = next((turn.awaited for turn in turns if turn.awaited), None)
        if best is not None and best.comparison is not None:
            member.session.served.append(Served(lookup.store, best.entry.key, best.comparison, use_of(member)))
        return Choice(self._adopt(member, lookup, found), awaited)

    def _adopt(self, member: Member, lookup: Lookup, found: Found) -> Found:
        """Give a member the id of the page that it replays or renews, so that the pages below that are found."""
        stored = found.good or found.suspect
        note = stored.notes.in_session if stored else None
        if note is not None:
            member.id = note.id
            member.since = max(member.since, lookup.store.began if found.is_superseded else note.since)
        return found._replace(id=member.id) if member.link else found

    # Which copies fit

    async def _turns(self, member: Member, lookup: Lookup, identity: Identity, entries: Sequence[Entry]) -> list[Turn]:
        # A user's name says all about the session. Scrapy reads robots.txt for itself, whenever it first needs to.
        goes_by_session = identity.user is None and not is_for_robots(lookup.request)
        turns = []
        for entry in lookup.matching(identity, entries):
            if not goes_by_session:
                turns.append(Turn(entry))
            elif self._is_of_this_session(member, entry) and (turn := await self._turn(member, lookup, entry)):
                turns.append(turn)
        return turns

    def _is_of_this_session(self, member: Member, entry: Entry) -> bool:
        """Return False if a copy was fetched with other cookies than this request's, whatever steps came before it."""
        note = entry.notes.in_session
        is_known = member.is_known or (note is not None and note.was_known)
        if entry.fetched < max(member.since, member.session.since if is_known else 0):
            return False  # it goes with tokens that have been replaced
        if note is None:
            return True
        if note.lacked_cookies and not member.lacks_cookies:
            return False  # a resumed crawl has fetched it with no session, so it may show dollars for euros
        if self.counts(note.ignored_cookies):
            return False  # nobody looked for the steps that it depends on
        return note.jar == member.jar or not self.counts(note.cookies)

    def counts(self, cookies: Sequence[str]) -> bool:
        """Return whether one of some cookies isn't covered by BCACHE_IGNORE_COOKIES."""
        ignored = self._crawl.options.ignored_cookies
        return any(not matches_any(ignored, name) for name in cookies)

    async def _turn(self, member: Member, lookup: Lookup, entry: Entry) -> Turn | None:
        """Return when a copy may be served, going by the best of the sessions that it was right in."""
        if not entry.notes.uses:  # a script has stored it
            is_unaffected = not (member.is_known and member.has_other_steps)
            return Turn(entry) if is_unaffected and StepKind.WRITE not in member.session.log.kinds else None
        turns = [await self._turn_by(use, member, lookup, entry) for use in entry.notes.uses]
        return min(filter(None, turns), key=lambda turn: turn.awaited is not None, default=None)

    async def _turn_by(self, use: Use, member: Member, lookup: Lookup, entry: Entry) -> Turn | None:
        """Return when a copy may be served, going by one session that it was right in, or None if it never may.

        Only a PUT or the like can change what a stranger gets. So the steps that a page waits for count if the server
        knew who was asking then, and a new step counts if it knew that then or knows it now.
        """
        session, store, link = member.session, lookup.store, member.link
        was_known = entry.notes.in_session is not None and entry.notes.in_session.was_known
        if not (await self._lists.earlier(store, use.session)).is_complete_for(use):
            return None

        # Its ancestors' steps are part of its key, so those are no news even if the list has been evicted.
        as_it_is_now = await self._comparison(session, store, use, only_writes=not (was_known or member.is_known))
        if member.has_other_steps and as_it_is_now.has_strayed():
            return None
        # One at a time, the order is the spider's own. If it now makes a step sooner, that is an edit and no chance.
        is_placed = self._keeps_order and use.moment > 0
        if is_placed and member.has_other_steps and as_it_is_now.has_made_later_step(use.moment):
            return None

        as_it_was = await self._comparison(session, store, use, only_writes=not was_known)
        made_elsewhere = link.last_step if link and link.session != session.id else ""
        # An awaited request holds a place in the downloader, which the steps that it waits for may need.
        awaited = as_it_was.awaited(use.moment, made_elsewhere, makes_do=not lookup.route.is_scheduled)
        return Turn(entry, as_it_was.count_before(use.moment), awaited, as_it_is_now)

    async def _comparison(self, session: Session, store: CrawlCache, use: Use, only_writes: bool) -> Comparison:
        name = store, use.session, only_writes
        if name not in session.comparisons:
            earlier = await self._lists.earlier(store, use.session)
            session.comparisons.setdefault(name, Comparison(earlier.steps, session.log, only_writes))
        return session.comparisons[name]

    # Copies under other links

    def _may_have_had_route(self, member: Member, lookup: Lookup, copies: Copies) -> bool:
        """Return whether a request is in no session only because of BCACHE_IGNORE_COOKIES."""
        is_ignoring = bool(self._crawl.options.ignored_cookies)
        return is_ignoring and member.link is None and (lookup.has_passed_filter or not copies.is_repeat)

    async def _stored_by_route(self, lookup: Lookup, identity: Identity) -> list[Entry]:
        """Return the copies that were in a session only for cookies which are ignored now, one of each crawl."""
        first_of_each_crawl: dict[tuple[str, bool], Entry] = {}
        for entry, note in await self._under_any_link(lookup, identity):
            if not (note.is_below_step or self.counts(note.cookies)):
                first_of_each_crawl.setdefault((entry.notes.uses[0].session, bool(entry.notes.suspicion)), entry)
        return list(first_of_each_crawl.values())

    async def _with_moved_copy(self, member: Member, lookup: Lookup, found: Found) -> Found:
        """Let a download take the place of the copy that another page of this very crawl used to lead to.

        Each night some products move to the next page of a listing, and the policy mustn't grow by those. A copy below
        a page that this crawl doesn't visit is another choice's, and stays.
        """
        moved = [
            entry
            for entry, note in await self._under_any_link(lookup, found.identity)
            if note.jar == member.jar and self._crawl.scratch.get(VISITED + note.parent.encode())
        ]
        copy = lookup.outdated_copy(moved)
        return found if copy is None else found._replace(good=copy, is_superseded=True)

    @staticmethod
    async def _under_any_link(lookup: Lookup, identity: Identity) -> list[tuple[Entry, InSession]]:
        """Return the copies of a request that any link in a session has led to, oldest first."""
        entries = await lookup.entries_under(key_prefix(lookup.cache, identity.fingerprint))
        return [
            (entry, entry.notes.in_session)
            for entry in sorted(entries, key=lambda entry: entry.fetched)
            if entry.notes.in_session and is_session_key_of(entry.key, lookup.cache, identity)
        ]


def use_of(member: Member, moment: int | None = None) -> Use:
    """Return what a page is to note of its session, as that is now or was at an earlier moment.

    If all the session's steps are the page's ancestors, its key already stands for them, and it needs no list of them.
    """
    log = member.session.log
    if not (member.is_known or StepKind.WRITE in log.kinds):
        return Use(member.session.id)
    steps = len(log.steps) if member.has_other_steps else 0
    return Use(member.session.id, steps, log.tick() if moment is None else moment)


def _has_good_copy(turns: Sequence[Turn]) -> bool:
    return any(not turn.entry.notes.suspicion for turn in turns)


def _merit(turn: Turn) -> tuple[int, bool, float]:
    """Rank the copies that may be served: the one that has seen most of this session's steps is surest to be right."""
    note = turn.entry.notes.in_session
    had_its_cookies = not (note and note.lacked_cookies)
    return turn.steps_before, had_its_cookies, turn.entry.fetched
