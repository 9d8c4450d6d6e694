"""Give the requests of a crawl their links, and keep chance out of which of them passes the dupe filter."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from scrapy import Request

from ..crawl.context import Crawl
from ..crawl.exchange import Exchange
from ..crawl.plugin import OLDER
from ..model.http import is_for_robots
from ..model.keys import TOKEN, Identity, lowered, proxy_of
from ..model.route import MAX_SET_UP, Role, Route, Sender
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..tracking.trace import WholeReason
from .links import LINK_LENGTH, Branch, Link, key_prefix, scope_of, short_hash
from .queue import Queue, Wait
from .reopening import Reopener
from .steps import Session, may_change_state
from .tokens import Source, form_fields, header_tokens

HANDS_OUT_TOKENS = WholeReason("it hands out a token or a form")
SEEN = b"seen "


class SessionLinker:
    """Works out the links of one crawl's pages."""

    def __init__(
        self,
        crawl: Crawl,
        queue: Queue,
        reopener: Reopener,
        session_of: Callable[[Request], Session],
        branch_of: Callable[[Exchange], Branch],
    ) -> None:
        self._crawl, self._queue, self._reopener = crawl, queue, reopener
        self._session_of, self._branch_of = session_of, branch_of
        self._branches: WeakKeyDictionary[Sender, Branch] = WeakKeyDictionary()

    def _branch(self, sender: Sender) -> Branch:
        exchange: Exchange | None = sender.exchange
        owner = exchange.sender if exchange else sender
        branch = self._branches.get(owner)
        if branch is None:
            branch = self._branches[owner] = self._branch_of(exchange) if exchange else Branch(Link(""))
            if branch.ancestor is not None:
                self._reopener.remember(branch.ancestor)
        return branch

    def branch_in_use(self, exchange: Exchange) -> Branch | None:
        """Return a page's branch if it has made any request."""
        return self._branches.get(exchange.sender)

    def salted(self, secret: bytes) -> str:
        """Return a hash of a secret that is the same in every run, for a request that goes round the cache."""
        cache = self._crawl.cache(None).cache
        return (cache.key(secret) if cache else secret).hex()

    # A link to a page of its own

    def link(self, sender: Sender, request: Request, route: Route) -> Route:
        """Return a request's route with a link, unless nothing before it is in a session."""
        if sender.role is Role.DOWNLOADER or is_for_robots(request):
            return route
        if sender.role is Role.NOBODY or (sender.role is Role.PIPELINE and sender.exchange is None):
            return self._with_link(route, self._parentless(request, route, Link(""), counts_starts=True))
        branch = self._branch(sender)
        if sender.role is Role.PIPELINE:
            # Media pipelines fetch a file for whichever item has it first.
            shared = branch.link._replace(scope=short_hash("pipeline", branch.era, branch.link.step))
            return self._with_link(route, shared if branch.is_in_session else None)

        form_tokens = self._note_tokens(branch, sender.exchange, request)
        link: Link | None = None
        if branch.is_in_session or branch.earlier:
            changes_jar = sender.exchange is not None and _jar(request) != _jar(sender.exchange.request)
            is_anybodys = route.is_filtered and self._crawl.has_stock_filter
            link = branch.own_link(None if is_anybodys else route.number, changes_jar)._replace(form_tokens=form_tokens)
        if sender.has_waited and route.is_scheduled:
            link = self._parentless(request, route, link or Link(""), counts_starts=False) or link
        if branch.ancestor is not None:
            branch.ancestor.requests += 1
        if branch.held_behind and not route.is_filtered and route.is_scheduled:
            self._queue.hold_behind(request, branch.held_behind)
        if route.is_scheduled and may_change_state(request):
            self._note_step(branch, request, form_tokens)
        return self._with_link(route, link)

    @staticmethod
    def _with_link(route: Route, link: Link | None) -> Route:
        return route if link is None else route._replace(session=tuple(link))

    def _parentless(self, request: Request, route: Route, link: Link, counts_starts: bool) -> Link | None:
        """Return the link of a request that no page has led to. It follows all its session's steps, and its set-up."""
        session = self._session_of(request)
        set_up = self._reopener.replayed(session).set_up
        ids = sorted(id_ for _, id_, is_start in set_up if counts_starts or not is_start) * (len(set_up) <= MAX_SET_UP)
        if not (ids or session.steps):
            return None
        step = short_hash(link.step, session.steps_sum) if session.steps else link.step
        scope = short_hash("parentless", link.scope, step, ids, route.number)
        return link._replace(scope=scope, step=step, session=session.id, steps=len(session.steps), is_parentless=True)

    def _note_step(self, branch: Branch, request: Request, form_tokens: tuple[str, ...]) -> None:
        """Have a request that is likely to be a step count like an ancestor of what is yielded after it."""
        identity = Identity(request, self._crawl.key_rules, form_tokens=form_tokens)
        if branch.is_in_session or identity.has_credentials:
            # These reach the disk only in keys, which are salted, but for the hash of the tokens.
            branch.earlier = short_hash(branch.earlier, identity.digest)
            if identity.tokens:
                tokens = short_hash(branch.link.earlier_tokens, self.salted(identity.tokens))
                branch.link = branch.link._replace(earlier_tokens=tokens)

    def _note_tokens(self, branch: Branch, exchange: Exchange | None, request: Request) -> tuple[str, ...]:
        """Note what a request has copied from the page that made it, and return the fields that hold such tokens.

        A download below that page will need a fresh copy of it, and will find the new token by comparing the two.
        """
        fields = form_fields(request)
        words = (
            header_tokens(request)
            if len(request.headers) > 1 or request.cookies or b"Referer" not in request.headers
            else []
        )
        entry = exchange.entry if exchange else None
        if not (fields or words) or exchange is None or entry is None:
            return ()
        values = [value.encode("latin-1") for _, value in fields]
        if unknown := [word for word in (*words, *filter(TOKEN.fullmatch, values)) if word not in branch.handed_out]:
            source = Source(entry.head.headers, entry.body)
            branch.handed_out.update({word: source.has(word) for word in unknown})
        tokens = [word for word in words if branch.handed_out[word]]
        if tokens or (fields and branch.is_in_session):
            if exchange.page is not None and not exchange.page.is_trimmed:
                exchange.page.use_whole(HANDS_OUT_TOKENS)
            if branch.ancestor is None:
                branch.ancestor = self._late_ancestor(exchange)
            branch.ancestor.is_wanted |= bool(fields)
            for token in tokens:
                self._reopener.note_token(token, branch.ancestor)
        return tuple(name for (name, _), value in zip(fields, values, strict=True) if branch.handed_out.get(value))

    def _late_ancestor(self, exchange: Exchange) -> object:
        """Begin to follow a page that was served before anything had called for sessions."""
        ancestor = self._reopener.new_ancestor(self._session_of(exchange.request), 0, False)
        if "cache_timestamp" in exchange.request.meta and exchange.store and exchange.entry:
            request = exchange.request.replace(callback=None, errback=None, cb_kwargs={})
            self._reopener.note_hit(ancestor, request, exchange.store, exchange.entry)
        return ancestor

    def note_awaited(self, caller: Sender, awaited: Branch) -> None:
        """Have a page in a session count as the parent of what the code that has awaited it does next."""
        if caller.is_over or caller.role not in (Role.START, Role.CALLBACK):
            return
        branch, theirs = self._branch(caller), awaited.link
        branch.is_in_session = True
        branch.awaited += int(awaited.id, 16)
        self._reopener.remember(awaited.ancestor)
        branch.link = theirs._replace(step=branch.link.step, earlier_tokens=branch.link.earlier_tokens)

    # The page of another link

    async def steer(self, sender: Sender, request: Request, route: Route) -> Route:
        """Choose between a filtered link's own page and its era's, and hold it back if another link has its page.

        Of several links to one page, the dupe filter lets the first through, and which that is differs from run to
        run. A link that has no page, where the policy has one for the same request, therefore waits. If the link that
        has led there before turns up, that one goes through, and this one is dropped as it was then.
        """
        crawl, branch = self._crawl, self._branch(sender)
        link = Link(*route.session) if route.session else None
        fingerprint = crawl.key_rules.fingerprint(request)
        is_seen = crawl.scratch.get(SEEN + fingerprint[:12])
        store = crawl.cache(request.meta.get("bcache_policy"))
        if (is_seen and branch.new_links is None) or store.cache is None or request.meta.get("dont_cache"):
            return route
        if request.body or crawl.options.ignored_params:
            prefix = key_prefix(
                store.cache,
                Identity(request, crawl.key_rules, form_tokens=link.form_tokens if link else ()).fingerprint,
            )
        else:
            prefix = key_prefix(store.cache, fingerprint)
        link_hash = short_hash(prefix, link and link.step)[:LINK_LENGTH]
        if branch.new_links is not None:
            branch.new_links.add(link_hash)
        if is_seen:
            return route

        keys = await store.read(Cache.keys, prefix) or []
        scopes = set(map(scope_of, keys))
        has_same_jar = sender.exchange is not None and _jar(request) == _jar(sender.exchange.request)
        if link and link.scope not in scopes and has_same_jar and branch.may_share(link_hash):
            shared = branch.shared_link(link)
            if not (branch.has_one_link and await self._is_anothers(store, keys, shared, route)):
                link = shared
        is_known = link is not None and link.scope in scopes
        may_wait = self._queue.expects_links and self._queue.may_reorder(self._session_of(request))
        if may_wait and not is_known and await self._has_other_link(store, request, route, bool(keys)):
            self._queue.hold(request, fingerprint, Wait.OTHER_LINK)
            branch.held_behind = fingerprint if branch.is_in_session else b""
        elif is_known or not self._queue.hold_behind(request, branch.held_behind):
            crawl.scratch.put(SEEN + fingerprint[:12], 1)
            self._queue.wake_after(request, fingerprint)
        return self._with_link(route, link)

    async def _is_anothers(self, store: CrawlCache, keys: list[bytes], link: Link, route: Route) -> bool:
        """Return whether the page that a link would share was fetched below another parent."""
        entries = await store.read(Cache.find, [key for key in keys if scope_of(key) == link.scope][:1]) if keys else []
        return any(entry.head.session and entry.head.session.parent != route.parent for entry in entries or ())

    async def _has_other_link(self, store: CrawlCache, request: Request, route: Route, has_session_pages: bool) -> bool:
        """Return whether the policy has a request's page for another link, given that it has none for its scope."""
        crawl = self._crawl
        is_anothers = await crawl.plugins.load(OLDER).is_anothers(store, request, route) if route.older else None
        if is_anothers is not None:
            return bool(is_anothers)
        if bool(route.session) == has_session_pages:
            return has_session_pages
        assert store.cache is not None
        identity = Identity(
            request, crawl.key_rules, {**crawl.default_headers, **lowered(request)}, proxy=proxy_of(request)
        )
        has_plain_page = bool(await store.read(Cache.keys, store.cache.key(identity.digest)[:-1]))
        return has_plain_page if route.session else not has_plain_page


def _jar(request: Request) -> object:
    return request.meta.get("cookiejar"), bool(request.meta.get("dont_merge_cookies"))
