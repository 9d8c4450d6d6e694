"""The pages that release 0.3.0 stored in a session, or with a hash of some headers.

Its keys have the same three parts as today's, but it worked out their *scope* otherwise. So beside its route of today,
each request below such a page is given the link that it had then. Every hash here must stay as that release made it.

That release let all the links of one crawl, an *era*, share a page. Today such a page is served only along the link
that fetched it, and the others wait for that one.

A request with no parent, such as one made on `spider_idle`, was taken to come after its session's *set-up*: the first
pages, down to the first that made several requests. `GET /`, `POST /login` and the list after it are a typical one.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapy import Request

from ...model.http import is_for_robots
from ...model.keys import TOKEN, Identity
from ...model.route import MAX_SET_UP, Role, Route
from ...runtime.context import Crawl
from ...runtime.lookup import ID_BYTES, Lookup
from ...runtime.writer import CrawlCache
from ...sessions.cookies import session_name
from ...sessions.links import FINGERPRINT_BYTES, SCOPE_BYTES, is_session_key_of, key_prefix, session_key, short_hash
from ...sessions.steps import may_change_state
from ...sessions.tokens import TokenSource, form_fields
from ...store.cache import Cache
from ...store.entry import Entry
from ..heads import BEFORE_ROUTES, SESSION_OF_0_3
from .headers import Guess

HAS_SESSIONS_MEMO = "has sessions"
STEP_ID_LENGTH = 12
LINK_HASH_LENGTH = 8


class SessionFacts(NamedTuple):
    """What that release noted of a page in a session."""

    id: str
    era: str = ""  # stands for the crawl whose links may share the pages below it
    parent: str = ""  # the id of the page that led to it
    links: str = ""  # short hashes of the requests that it led to, joined
    had_cookies: bool = False  # of whatever kind
    is_step: bool = False
    lacked_cookies: bool = False  # this and `since` are as in today's `InSession`
    since: float = 0
    earlier_tokens: str = ""  # a hash of the tokens in the steps that its parent had yielded before it


class Link(NamedTuple):
    """What the route of a request in a session said then. The first seven fields are those of that release's."""

    scope: str  # the middle part of its key
    era: str = ""  # empty if it can't share a page with other links
    step: str = ""  # stands for the last step before it
    earlier_tokens: str = ""
    form_tokens: Sequence[str] = ()
    since: float = 0
    is_behind_login: bool = False

    parent: str = ""  # the id of the page that has the link
    ancestor_steps: int = 0  # how many of its ancestors are steps
    depth: int | None = None  # in its session's set-up, or None if it is beyond that


NO_LINK = Link("")
INTO_SESSION = Link("", depth=0)  # stands for the link to a session's first page
NO_FACTS = SessionFacts("")


@dataclass(eq=False)
class Branch:
    """A page, or the spider's `start()`, as the start of links."""

    link: Link = NO_LINK  # what they have in common
    facts: SessionFacts = NO_FACTS
    is_in_session: bool = False
    jar: Hashable = None  # None for `start()`
    entry: Entry | None = None  # until its request ends
    earlier: str = ""  # stands for the steps that it has yielded
    awaited: int = 0  # the sum of the ids of the pages in a session that it has awaited
    requests: int = 0  # how many it has made

    @property
    def step(self) -> str:
        """Stands for the last step before its next link. One that it has yielded or awaited counts like an ancestor."""
        if self.earlier or self.awaited:
            return short_hash(self.link.step, self.earlier, self.awaited)
        return self.link.step

    def note_awaited(self, awaited: "Branch") -> None:
        """Have a page in a session count as the parent of what this branch's code does next."""
        self.is_in_session = True
        self.awaited += int(awaited.facts.id, 16)
        self.link = self.link._replace(since=awaited.link.since, ancestor_steps=awaited.link.ancestor_steps)


class SetUpPage(NamedTuple):
    """One of the first pages of a session."""

    id: str
    is_start_page: bool


@dataclass
class Session:
    """What one cookie jar has been served on one site, in the terms of that release."""

    steps: dict[str, int] = field(default_factory=dict)  # their positions, by id
    since: float = 0  # a page with cookies that is older than this may be another user's
    set_up: list[SetUpPage] = field(default_factory=list)  # more than MAX_SET_UP of them count as none


class Turn(NamedTuple):
    """A copy that may be served, now or after some more steps."""

    entry: Entry
    steps_before: int = 0  # how many its session had made when it was fetched
    missing_steps: Sequence[str] = ()


def facts_of(entry: Entry) -> SessionFacts | None:
    """Return what release 0.3.0 has noted of a page's session, if it was in one."""
    values = entry.notes.older.get(SESSION_OF_0_3)
    return SessionFacts(*values) if values else None


class Pages:
    """Finds such pages for one crawl."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._sessions: dict[Hashable, Session] = {}
        self._branches_in_set_up: dict[str, Branch] = {}
        self._step_lists: dict[tuple[CrawlCache, str], dict[str, int]] = {}

    def _session_of(self, request: Request) -> Session:
        return self._sessions.setdefault(session_name(request), Session())

    # Finding

    async def copies(self, lookup: Lookup, link: Link | None, guess: Guess) -> list[Entry]:
        """Return the copies that a request had along its link, if its headers are guessed right."""
        identity = guess.identity
        if link is None or identity.user is not None:
            entries = (await lookup.plain_copies(identity)).entries
        else:
            entries = await _copies_in_scope(lookup, identity, link.scope)
            if not entries and link.era:
                shared = await _copies_in_scope(lookup, identity, _era_scope(link))
                entries = [entry for entry in shared if _is_below(entry, link)]
        tokens = lookup.tokens(identity)
        return [entry for entry in entries if _is_of_this_release(entry) and entry.notes.tokens == tokens]

    async def copies_along_any_link(self, lookup: Lookup, guess: Guess) -> list[Entry]:
        """Return the copies that no step has led to. With every cookie ignored, any of those will do."""
        identity = guess.identity
        tokens = lookup.tokens(identity)
        return [
            entry
            for entry in await lookup.entries_under(key_prefix(lookup.cache, identity.fingerprint))
            if is_session_key_of(entry.key, lookup.cache, identity)
            and facts_of(entry) is not None
            and entry.notes.tokens == tokens
            and not entry.notes.private
        ]

    async def turn_of(self, lookup: Lookup, link: Link | None, identity: Identity, entry: Entry) -> Turn | None:
        """Return when a copy may be served, or None if it was fetched in another session than this."""
        request = lookup.request
        link = link or NO_LINK
        facts = facts_of(entry)
        if entry.fetched < link.since:  # an ancestor has been fetched again since, and had other tokens
            return None
        if facts is not None and (facts.lacked_cookies or facts.earlier_tokens != link.earlier_tokens):
            return None

        # Steps on other branches reach a page only through cookies, for which `bcache_user` stands in.
        has_cookies = b"Cookie" in request.headers or (facts is not None and facts.had_cookies)
        if not has_cookies or identity.user is not None or is_for_robots(request):
            return Turn(entry)
        if entry.fetched < self._session_of(request).since:
            return None
        return await self._turn_by_steps(lookup, link, entry, facts or NO_FACTS)

    async def _turn_by_steps(self, lookup: Lookup, link: Link, entry: Entry, facts: SessionFacts) -> Turn | None:
        """Compare the steps that a request's session has made with those of each session in which a copy was right."""
        made = self._session_of(lookup.request).steps
        steps_so_far = made.get(facts.id, len(made))  # a step that is asked for again comes where it first did
        has_only_ancestors = steps_so_far <= link.ancestor_steps
        turns = []
        for use in entry.notes.uses:
            if use.steps == 0 and has_only_ancestors:
                return Turn(entry)
            listed = await self._step_list(lookup.store, use.session)
            is_list_complete = use.steps <= len(listed)
            has_made_no_other_step = made.keys() <= listed.keys()
            if is_list_complete and has_made_no_other_step:
                needed = list(listed)[: use.steps]
                turns.append(Turn(entry, use.steps, missing_steps=[step for step in needed if step not in made]))
        return min(turns, key=lambda turn: len(turn.missing_steps), default=None)

    async def _step_list(self, store: CrawlCache, session_id: str) -> dict[str, int]:
        """Return the ids of an earlier session's steps, in their order. A crawl's id stands for all its sessions."""
        if (store, session_id) not in self._step_lists:
            crawl_id = session_id.partition(".")[0]
            lists = await store.recall(f"steps of {crawl_id}") or {}
            joined = "".join(lists.values()) if session_id == crawl_id else lists.get(session_id, "")
            step_ids = _split(joined, STEP_ID_LENGTH)
            self._step_lists[store, session_id] = {step: position for position, step in enumerate(step_ids)}
        return self._step_lists[store, session_id]

    def branch_of(self, lookup: Lookup, link: Link | None, entry: Entry) -> Branch:
        """Note that a request has been given a page, and return that page as the start of links."""
        facts = facts_of(entry)
        jar = _jar_of(lookup.request)
        plain_id = entry.key[:ID_BYTES].hex()
        if facts is None:
            return Branch(facts=SessionFacts(plain_id), jar=jar, entry=entry)

        session = self._session_of(lookup.request)
        own = link or INTO_SESSION
        since = max(own.since, facts.since)
        if facts.is_step:
            session.steps.setdefault(facts.id, len(session.steps))
            session.since = max(session.since, since)
        shared = Link(
            scope="",
            step=facts.id if facts.is_step else own.step,
            since=since,
            parent=facts.id if link else plain_id,
            ancestor_steps=own.ancestor_steps + (1 if facts.is_step else 0),
        )
        branch = Branch(shared, facts, is_in_session=True, jar=jar, entry=entry)
        if own.depth is not None and own.depth < MAX_SET_UP and self._continues_set_up(session, link):
            session.set_up.append(SetUpPage(facts.id, is_start_page=not lookup.route.parent))
            branch.link = shared._replace(depth=own.depth + 1)
            self._branches_in_set_up[shared.parent] = branch
        return branch

    def _continues_set_up(self, session: Session, link: Link | None) -> bool:
        """Return whether a link's page is the first of its session, or the only child of a page of the set-up."""
        if len(session.set_up) > MAX_SET_UP:
            return False
        if link is None:
            return True
        parent = self._branches_in_set_up.get(link.parent)
        return parent is not None and parent.requests <= 1

    # Links

    def link(self, branch: Branch | None, role: Role, request: Request, route: Route, has_waited: bool) -> Link | None:
        """Return the link that a new request had, or None if nothing before it was in a session."""
        if role is Role.DOWNLOADER or is_for_robots(request):
            return None
        if role is Role.NOBODY:
            return self._parentless_link(request, route, NO_LINK, counts_start_pages=True)
        if branch is None:
            return None
        if role is Role.PIPELINE:
            scope = short_hash("pipeline", branch.facts.era, branch.link.step)
            return branch.link._replace(scope=scope, depth=None) if branch.is_in_session else None

        form_tokens = _form_tokens(branch, request)
        link = None
        if branch.is_in_session or branch.earlier:
            link = self._link_on_page(branch, request, route, form_tokens)
        if has_waited and route.is_scheduled:  # `start()` has let the crawl go on, so pages may have come first
            link = self._parentless_link(request, route, link or NO_LINK, counts_start_pages=False) or link
        branch.requests += 1
        if route.is_scheduled and may_change_state(request, safe_posts=()):
            self._note_yielded_step(branch, request, form_tokens)
        return link

    def _link_on_page(self, branch: Branch, request: Request, route: Route, form_tokens: Sequence[str]) -> Link:
        changes_jar = branch.jar is not None and _jar_of(request) != branch.jar
        cannot_be_repeated = route.is_filtered and self._crawl.has_stock_filter
        number = None if cannot_be_repeated else route.number
        may_share = route.is_filtered and not changes_jar and not branch.link.earlier_tokens
        return branch.link._replace(
            scope=short_hash("page", branch.facts.id, branch.step, number, changes_jar),
            era=branch.facts.era if may_share else "",
            step=branch.step,
            form_tokens=form_tokens,
        )

    def _parentless_link(self, request: Request, route: Route, link: Link, counts_start_pages: bool) -> Link | None:
        """Return a link that stands for the set-up and the steps of a request's session, or None if it has neither."""
        session = self._session_of(request)
        set_up = session.set_up if len(session.set_up) <= MAX_SET_UP else []
        page_ids = sorted(page.id for page in set_up if counts_start_pages or not page.is_start_page)
        if not (page_ids or session.steps):
            return None
        steps_sum = sum(int(step_id, 16) for step_id in session.steps)  # the same in any order
        step = short_hash(link.step, steps_sum) if session.steps else link.step
        scope = short_hash("parentless", link.scope, step, page_ids, route.number)
        return link._replace(scope=scope, era="", step=step, ancestor_steps=len(session.steps), depth=None)

    def _note_yielded_step(self, branch: Branch, request: Request, form_tokens: Sequence[str]) -> None:
        """Have a request that is likely to be a step count like an ancestor of what is yielded after it."""
        identity = Identity(request, self._crawl.key_rules, form_tokens=form_tokens)
        cache = self._crawl.cache(None).cache
        if not (branch.is_in_session or identity.has_credentials):
            return
        branch.earlier = short_hash(branch.earlier, identity.digest)
        if identity.tokens and cache is not None:
            tokens = short_hash(branch.link.earlier_tokens, cache.key(identity.tokens).hex())
            branch.link = branch.link._replace(earlier_tokens=tokens)

    async def has_lost(self, store: CrawlCache, branch: Branch, request: Request, link: Link) -> bool:
        """Return whether a page had a link then, and another link to the same page got past the dupe filter."""
        assert store.cache is not None
        fingerprint = Identity(request, self._crawl.key_rules, form_tokens=link.form_tokens).fingerprint
        prefix = key_prefix(store.cache, fingerprint)
        link_hash = short_hash(prefix, link.step)[:LINK_HASH_LENGTH]
        if link_hash not in _split(branch.facts.links, LINK_HASH_LENGTH):  # the link is new
            return False
        keys = await store.read(Cache.keys, prefix) or []
        if any(_scope_of(key) == link.scope for key in keys):  # it has a page of its own
            return False
        keys_of_its_era = [key for key in keys if _scope_of(key) == _era_scope(link)]
        shared = await store.read(Cache.find, keys_of_its_era) or []
        return not any(_is_below(entry, link) for entry in shared)


async def _copies_in_scope(lookup: Lookup, identity: Identity, scope: str) -> list[Entry]:
    key = session_key(lookup.cache, identity, scope)
    return await lookup.entries_under(key[:-1])  # the last byte tells copies apart


def _is_of_this_release(entry: Entry) -> bool:
    return bool(entry.notes.older) and BEFORE_ROUTES not in entry.notes.older


def _is_below(entry: Entry, link: Link) -> bool:
    facts = facts_of(entry)
    return facts is not None and facts.parent == link.parent


def _era_scope(link: Link) -> str:
    return short_hash("era", link.era, link.step)


def _scope_of(key: bytes) -> str:
    return key[FINGERPRINT_BYTES : FINGERPRINT_BYTES + SCOPE_BYTES].hex()


def _jar_of(request: Request) -> Hashable:
    return request.meta.get("cookiejar"), bool(request.meta.get("dont_merge_cookies"))


def _form_tokens(branch: Branch, request: Request) -> list[str]:
    """Return the names of the fields of a request's form that hold tokens from the page that made it."""
    fields = [(name, value.encode("latin-1")) for name, value in form_fields(request)]
    if not fields or branch.entry is None:
        return []
    source = TokenSource(branch.entry.head.headers, branch.entry.body)
    return [name for name, value in fields if TOKEN.fullmatch(value) and source.has(value)]


def _split(joined: str, length: int) -> list[str]:
    return [joined[start : start + length] for start in range(0, len(joined), length)]
