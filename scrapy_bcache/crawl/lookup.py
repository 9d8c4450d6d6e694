"""Find a request's place in a policy: its key, and the copy under that key that it may be served."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scrapy import Request

from ..model.head import MIDDLEWARE, Head
from ..model.http import listed
from ..model.keys import LEFT_OUT_HEADERS, USER_AGENT, Cookies, Identity, free_copy, lowered, salted
from ..model.route import Route
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry
from .context import Crawl
from .decide import has_expired
from .negotiation import PROXY, Negotiation

MAX_TOKENS = 8
# A response can't vary by these: it is stored decompressed, and sessions go by routes.
NEVER_VARIED = {b"accept-encoding", b"cookie", b"connection", b"content-length", b"proxy-authorization"}


@dataclass
class Place:
    """Where a request's page is stored, or is to be stored."""

    identity: Identity
    name: bytes  # stands for the page in the history, whichever way the crawl has reached it
    id: str  # stands for it in the routes of the requests that it leads to
    key: bytes  # of the good copy, if there is or will be one
    copies: Sequence[Entry] = ()  # all that the request's key has
    good: Entry | None = None
    suspect: Entry | None = None  # a later download, which may show a bad moment
    is_superseded: bool = False  # the good copy was for other tokens or steps; it is to be replaced, and never served


class Lookup:
    """One request as it reaches the cache, after the other downloader middlewares have added to it."""

    def __init__(
        self, crawl: Crawl, store: CrawlCache, request: Request, route: Route, negotiation: Negotiation, variant: str
    ) -> None:
        assert store.cache is not None
        self.store, self.cache = store, store.cache
        self._crawl, self._request, self._route = crawl, request, route
        self._negotiation, self._variant = negotiation, variant
        self._sent = lowered(request)
        # The dupe filter lets one of the links to a page through, by chance, so none of their pages is its parent.
        self._who = "the filter" if route.is_filtered and crawl.has_stock_filter else f"{route.parent} {route.number}"

    def identity(self, own_cookies: Cookies = (), form_tokens: Collection[str] = ()) -> Identity:
        """Hash the request, with the values that the spider chose for what middlewares may rotate."""
        chosen = self._negotiation.chosen
        headers = {**self._sent, **chosen}
        for name in self._negotiation.changed:
            if name not in chosen:
                headers.pop(name, None)
        proxy = b"".join(headers.pop(PROXY, ()))
        return Identity(self._request, self._crawl.key_rules, headers, self._variant, proxy, own_cookies, form_tokens)

    async def plain_key(self, identity: Identity) -> tuple[bytes, list[Entry]]:
        """Return the key of a request that isn't below a page in a session, with the copies under that key.

        The server may answer each of a crawl's equal requests differently, so only one of them gets the key of the
        request as such. Each other is a *repeat*, whose key also has its parent and its number. Which one comes first
        is chance, so a request that finds its key as a repeat in use takes that.
        """
        crawl, request, route, cache = self._crawl, self._request, self._route, self.cache
        first = cache.key(identity.digest)
        if crawl.command == "shell" or request.meta.get("bcache_refresh"):
            return first, await self.store.read(Cache.find, [first[:-1]]) or []

        repeat = cache.key(b"%b again for %b" % (first, self._who.encode()))
        found = await self.store.read(Cache.find, [repeat[:-1], first[:-1]]) or []
        firsts = [entry for entry in found if entry.key[:-1] == first[:-1]]
        if len(firsts) < len(found):
            return repeat, [entry for entry in found if entry not in firsts]

        if self.claim(first, identity):
            return first, firsts
        # A spider that never ends comes back to its pages, and renews them once they have expired.
        if not route.parent and any(has_expired(request, entry, crawl.options, cache.now()) for entry in firsts):
            return first, firsts
        return repeat, []

    def claim(self, key: bytes, identity: Identity) -> bool:
        """Return whether the request is the first of its equals in this crawl, and so may have the key of them all."""
        # Another worker may have made the first request, and then only the route shows that this one repeats it.
        if self._route.parent_name == key[:6].hex():
            return False
        # Equal requests with other tokens are copies under one key, of which there is room for only so many.
        scratch, claim = self._crawl.scratch, key + identity.tokens
        if scratch.get(claim) not in (None, self._who) or (identity.tokens and self._route.number >= MAX_TOKENS):
            return False
        scratch.put(claim, self._who)
        return True

    def matching(self, identity: Identity, copies: Sequence[Entry]) -> list[Entry]:
        """Return the copies that were fetched with the request's tokens, and with its headers where those matter."""
        tokens = self.tokens(identity)
        is_plain = not self._negotiation.changed
        return [
            entry
            for entry in copies
            if entry.head.tokens == tokens
            and ((is_plain and not entry.head.varies) or not self.differences(entry.head))
        ]

    def place(self, identity: Identity, key: bytes, copies: Sequence[Entry], fitting: Sequence[Entry]) -> Place:
        """Return the place of a request with this key and these copies, of which the `fitting` ones may be served.

        When the page is asked for anyway, it takes the place of one that had other tokens or came after other steps.
        That is how a nightly refresh with a new token neither grows the policy nor finds every page new.
        """
        good = suspect = None
        for entry in sorted(fitting, key=lambda entry: entry.fetched) if len(fitting) > 1 else fitting:
            good, suspect = (good, entry) if entry.head.suspicion else (entry, None)
        is_superseded = False
        if copies and good is None and (self._crawl.options.refresh or self._route.is_below_renewal):
            earlier = (one for one in copies if one.fetched < self.store.began and not one.head.suspicion)
            alike = [entry for entry in earlier if not self.differences(entry.head)]
            good = max(alike, key=lambda entry: entry.fetched, default=None)
            is_superseded = good is not None
        own = good or suspect
        name = bytes.fromhex(own.head.name) if own and own.head.name else self.cache.key(identity.digest)
        own_key = own.key if own else free_copy(key, [entry.key for entry in copies])
        return Place(identity, name, key[:6].hex(), own_key, copies, good, suspect, is_superseded)

    def tokens(self, identity: Identity) -> str:
        """Return what an entry notes of a request's tokens."""
        return salted(self.cache, identity.tokens) if identity.tokens else ""

    def describe(self, head: Head, identity: Identity) -> None:
        """Note in a download's head which requests it may be served to."""
        varied = {name.encode("latin-1") for name in listed(head, "vary")}
        varied |= {USER_AGENT} if b"*" in varied else set()
        left_out = {name for name in varied if name in LEFT_OUT_HEADERS or name.startswith(b"sec-")} - NEVER_VARIED
        head.varies = self._values([name.decode("latin-1") for name in left_out - self._crawl.options.ignored_headers])
        head.tokens = self.tokens(identity)
        head.key_parts = self._key_parts(identity)
        head.private = identity.has_credentials or identity.user is not None
        head.uses = [(self._crawl.id, 0)]

    def _values(self, varied: Sequence[str]) -> dict[str, str]:
        """Hash the left-out headers that a response varies by, and what middlewares have chosen for the request."""
        chosen, values = self._negotiation.chosen, {}
        for name in varied:
            values[name] = (chosen if name == "user-agent" else self._sent).get(name.encode("latin-1"), ())
        for raw_name, sent in self._negotiation.changed.items():
            if raw_name != USER_AGENT or "user-agent" in varied:
                values[MIDDLEWARE + raw_name.decode("latin-1")] = sent
        return {name: salted(self.cache, b",".join(value)) for name, value in values.items()}

    def differences(self, head: Head) -> list[str]:
        """Name the headers that keep a copy from being this request's. One that a middleware rotates never does."""
        old, new = head.varies, self._values([name for name in head.varies if not name.startswith(MIDDLEWARE)])
        excused = {MIDDLEWARE + name for name in self._negotiation.rotated}
        if head.older is not None or self._crawl.options.ignores_proxy:  # earlier releases didn't note the proxy
            excused.add(MIDDLEWARE + PROXY.decode())
        return [name.removeprefix(MIDDLEWARE) for name in {*old, *new} - excused if old.get(name) != new.get(name)]

    def _key_parts(self, identity: Identity) -> dict[str, str]:
        return {name: self.cache.key(value)[:3].hex() for name, value in identity.parts().items()}

    async def explain_miss(self, identity: Identity) -> list[str]:
        """Name what sets a request apart from the most similar page that an earlier crawl has stored for its URL."""
        heads = await self.store.read(Cache.heads_at, self._crawl.shown(self._request.url)) or []
        earlier = [head for head in heads if not any(use[0].startswith(self._crawl.id) for use in head.uses)]
        parts = self._key_parts(identity) if earlier else {}
        return min((self._unlike(head, parts) for head in earlier), key=len, default=[])

    def _unlike(self, head: Head, parts: Mapping[str, Any]) -> list[str]:
        names = sorted(name for name in {*parts, *head.key_parts} if parts.get(name) != head.key_parts.get(name))
        names += ["the proxy" if name == "proxy" else f"the header {name}" for name in sorted(self.differences(head))]
        return names or ["the requests that came before it"]
