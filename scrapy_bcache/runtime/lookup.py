"""Look a request up in a policy: make its key, and say which of the copies under a key it may be served.

A *copy* is one of the entries that share a key. They differ in what the key leaves out, such as a bearer token, or a
header that the page names in Vary.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from scrapy import Request

from ..model.http import listed
from ..model.keys import (
    HEADER_PART,
    LEFT_OUT_HEADERS,
    USER_AGENT,
    Cookies,
    Identity,
    free_copy,
    is_phone,
    lowered,
    proxy_of,
    salted,
)
from ..model.notes import Description, Notes, Use
from ..model.route import Route
from ..store.cache import Cache
from ..store.entry import Entry
from .context import Crawl
from .outcome import Found
from .read_ahead import Prefixes
from .writer import CrawlCache

# One page may make so many equal requests with different tokens. The rest are repeats.
MAX_TOKENS = 8
# A response can't vary by these: it is stored decompressed, and sessions go by routes.
NEVER_VARIED = {b"accept-encoding", b"cookie", b"connection", b"content-length", b"proxy-authorization"}
ID_BYTES = 6


class Copies(NamedTuple):
    """A request's key, with all the entries under it."""

    key: bytes
    entries: Sequence[Entry]
    is_repeat: bool = False  # an equal request of this crawl has the key of the request as such


class NearMiss(NamedTuple):
    """The stored page that is most like a request that has missed."""

    differences: list[str]  # such as "the proxy"; if there are none, only the session can have made the difference
    notes: Notes


class Lookup:
    """One request as it reaches the cache, after the other downloader middlewares have added to it."""

    def __init__(self, crawl: Crawl, store: CrawlCache, request: Request, route: Route, variant: str) -> None:
        """`variant` is the part of the key that says how the request is fetched, such as with a browser."""
        assert store.cache is not None
        self.store = store
        self.cache = store.cache
        self.request = request
        self.route = route
        self.variant = variant
        self.sent_headers = lowered(request)
        self._crawl = crawl

    @property
    def has_passed_filter(self) -> bool:
        """Whether the request has got through the dupe filter, so that any link to its page might have been it."""
        return self.route.is_filtered and self._crawl.has_stock_filter

    def identity(self, own_cookies: Cookies = (), form_tokens: Collection[str] = ()) -> Identity:
        """Hash the request as it will be sent. Its proxy and its headers count, whoever has set them."""
        proxy = b"" if self._crawl.options.ignores_proxy else proxy_of(self.request)
        rules = self._crawl.key_rules
        return Identity(self.request, rules, self.sent_headers, self.variant, proxy, own_cookies, form_tokens)

    async def entries_under(self, *prefixes: bytes) -> list[Entry]:
        """Return the entries whose keys start with these prefixes. There are none while the storage fails."""
        return await self.store.read(Cache.find, prefixes) or []

    async def copies_under(self, key: bytes) -> Copies:
        """Return the copies of a request whose key says all about it, so that it can be no repeat."""
        return Copies(key, await self.store.find(key, _all_copies))

    async def find_plain(self) -> Found | None:
        """Return what the policy has for a request that shows no sign of a session, or None if its copies do."""
        identity = self.identity()
        copies = await self.plain_copies(identity)
        for entry in copies.entries:
            if entry.notes.in_session is not None:
                return None
        return self.found(identity, copies, self.matching(identity, copies.entries))

    # The key

    async def plain_copies(self, identity: Identity) -> Copies:
        """Return the key and the copies of a request that no page in a session has led to.

        The server may answer each of a crawl's equal requests differently, as when a spider polls. So only one of them
        gets the key of the request as such. Each other is a *repeat*, whose key also has its parent and its number.
        Which one comes first is chance, so a request that finds its key as a repeat in use takes that.

        If `/job` yields `/job` until the job is done, the first has the plain key, the second is the repeat below the
        first, and so on. A key without its last byte is what all its copies start with.
        """
        first_key = self.cache.key(identity.digest)
        if self._crawl.command == "shell" or self.request.meta.get("bcache_refresh"):
            return await self.copies_under(first_key)

        entries = await self.store.find(first_key, self._as_repeat_or_first)
        repeats = [entry for entry in entries if entry.key[:-1] != first_key[:-1]]
        if repeats:
            return Copies(self._repeat_key(first_key), repeats, is_repeat=True)
        if self.claim(first_key, identity) or self._has_come_back(entries):
            return Copies(first_key, entries)
        return Copies(self._repeat_key(first_key), [], is_repeat=True)

    def _as_repeat_or_first(self, first_key: bytes) -> Prefixes:
        return self._repeat_key(first_key)[:-1], first_key[:-1]

    def _repeat_key(self, first_key: bytes) -> bytes:
        return self.cache.key(b"%b again for %b" % (first_key, self._asker().encode()))

    def _asker(self) -> str:
        """Return what tells a request from the crawl's other equal ones."""
        return "the filter" if self.has_passed_filter else f"{self.route.parent} {self.route.number}"

    def claim(self, key: bytes, identity: Identity) -> bool:
        """Return whether the request is the first of its equals in this crawl, and so may have the key of them all."""
        # Another worker may have made the first request, and then only the route shows that this one repeats it.
        if self.route.parent_name == key[:ID_BYTES].hex():
            return False
        # Equal requests with other tokens are copies under one key, of which there is room for only so many.
        if identity.tokens and self.route.number >= MAX_TOKENS:
            return False
        scratch, claim, asker = self._crawl.scratch, key + identity.tokens, self._asker()
        if scratch.get(claim) not in (None, asker):
            return False
        scratch.put(claim, asker)
        return True

    def _has_come_back(self, entries: Sequence[Entry]) -> bool:
        """Return whether a spider that never ends has come back to a start page, which has expired meanwhile."""
        if self.route.parent:
            return False
        expiration, now = self._crawl.options.expiration, self.cache.now()
        return any(expiration.has_passed(self.request, now - entry.fetched) for entry in entries)

    # The copy

    def matching(self, identity: Identity, entries: Sequence[Entry]) -> list[Entry]:
        """Return the copies that were fetched with the request's tokens, and with its headers where those matter."""
        tokens = self.tokens(identity)
        return [
            entry
            for entry in entries
            if entry.notes.tokens == tokens and not entry.notes.older and not self.differing_headers(entry.notes)
        ]

    def differing_headers(self, notes: Notes) -> list[str]:
        """Name the headers that keep a copy from being this request's, although keys leave them out."""
        ignored = self._crawl.options.ignored_headers
        names = [
            name
            for name, value in notes.vary.items()
            if value != self.hashed_header(name) and name.encode("latin-1") not in ignored
        ]
        if USER_AGENT not in ignored and notes.is_for_phone != self._is_from_phone():
            names.append("user-agent")
        return names

    def hashed_header(self, name: str) -> str:
        """Return what an entry notes of one of the request's headers."""
        return salted(self.cache, b",".join(self.sent_headers.get(name.encode("latin-1"), ())))

    def tokens(self, identity: Identity) -> str:
        """Return what an entry notes of a request's tokens."""
        return tokens_noted(self.store, identity)

    def _is_from_phone(self) -> bool:
        return is_phone(self.sent_headers.get(USER_AGENT, ()))

    @property
    def is_renewing(self) -> bool:
        """Whether the crawl is getting today's pages here, as in a refresh or below a page that has expired."""
        return self._crawl.options.refresh or self.route.is_below_renewal

    def found(self, identity: Identity, copies: Copies, fitting: Sequence[Entry]) -> Found:
        """Return what the policy has for the request, given its copies and those of them that may be served to it.

        The `key` is one copy's. The `id` is the same for all the copies under a key, but another for a repeat, or below
        another link in a session. The `name` is the same for all of those.
        """
        good, suspect = _newest(fitting)
        is_superseded = False
        if good is None and copies.entries and self.is_renewing:
            good = self.outdated_copy(copies.entries)
            is_superseded = good is not None

        taken_keys = [entry.key for entry in copies.entries]
        stored = good or suspect
        key = stored.key if stored and stored.key in taken_keys else free_copy(copies.key, taken_keys)
        name = bytes.fromhex(stored.notes.name) if stored and stored.notes.name else self.cache.key(identity.digest)
        return Found(identity, name, copies.key[:ID_BYTES].hex(), key, taken_keys, good, suspect, is_superseded)

    def outdated_copy(self, entries: Sequence[Entry]) -> Entry | None:
        """Return the copy whose place a download may take, although it had other tokens or came after other steps.

        That is how a nightly refresh with a new token neither grows the policy nor finds every page new.
        """
        candidates = [
            entry
            for entry in entries
            if entry.fetched < self.store.began
            and not entry.notes.suspicion
            and not self.differing_headers(entry.notes)
        ]
        return max(candidates, key=lambda entry: entry.fetched, default=None)

    # A download

    def notes_for(self, found: Found, description: Description) -> Notes:
        """Return the notes of a download, with what says which requests it may be served to."""
        identity = found.identity
        has_own_name = found.name != self.cache.key(identity.digest)
        return description.notes._replace(
            private=identity.has_credentials or identity.user is not None,
            tokens=self.tokens(identity),
            vary={name: self.hashed_header(name) for name in self._varied_headers(description)},
            is_for_phone=self._is_from_phone(),
            key_parts=self._key_parts(identity),
            name=found.name.hex() if has_own_name else "",
            uses=[Use(self._crawl.id)],
        )

    def _varied_headers(self, description: Description) -> list[str]:
        """Return the headers that a response names in Vary, if the key doesn't have them already."""
        varied = {name.encode("latin-1") for name in listed(description.head, "vary")}
        if b"*" in varied:
            varied.add(USER_AGENT)
        left_out = {name for name in varied if name in LEFT_OUT_HEADERS or name.startswith(b"sec-")}
        names = left_out - NEVER_VARIED - self._crawl.options.ignored_headers
        return sorted(name.decode("latin-1") for name in names)

    def _key_parts(self, identity: Identity) -> dict[str, str]:
        return {name: self.cache.key(value)[:3].hex() for name, value in identity.parts().items()}

    # A miss

    async def near_miss(self, found: Found) -> NearMiss | None:
        """Return the most similar page that an earlier crawl has stored for the request's URL, if there is any."""
        descriptions = await self.store.read(Cache.descriptions_at, self._crawl.shown(self.request.url)) or []
        stored = [description.notes for description in descriptions]
        if found.taken_keys:  # one URL may have had many more POSTs than those
            stored += [entry.notes for entry in await self.entries_under(found.key[:-1])]
        parts = self._key_parts(found.identity) if stored else {}
        near_misses = [
            NearMiss(self._differences(found.identity, parts, notes), notes)
            for notes in stored
            if not self._is_from_this_crawl(notes)
        ]
        return min(near_misses, key=lambda near_miss: len(near_miss.differences), default=None)

    async def has_damaged_copy(self, found: Found) -> bool:
        """Return whether the request's key has an entry that the lookup couldn't read."""
        keys = await self.store.read(Cache.keys, found.key[:-1]) or []
        return any(key not in found.taken_keys for key in keys)

    async def entry_with(self, notes: Notes) -> Entry | None:
        """Return the page of a near miss, unless it is one of very many at its URL."""
        entries = await self.store.read(Cache.newest_at, self._crawl.shown(self.request.url)) or []
        return next((entry for entry in entries if entry.notes == notes), None)

    def _is_from_this_crawl(self, notes: Notes) -> bool:
        return any(use.session.startswith(self._crawl.id) for use in notes.uses)

    def _differences(self, identity: Identity, parts: dict[str, str], notes: Notes) -> list[str]:
        names = {name for name in {*parts, *notes.key_parts} if parts.get(name) != notes.key_parts.get(name)}
        names.update(HEADER_PART + name for name in self.differing_headers(notes))
        if not names and notes.tokens != self.tokens(identity) and not notes.older:
            names.add("a token")
        return sorted(names)


def tokens_noted(store: CrawlCache | None, identity: Identity) -> str:
    """Return what an entry in a policy notes of a request's tokens."""
    if not identity.tokens or store is None or store.cache is None:
        return ""
    return salted(store.cache, identity.tokens)


def _all_copies(key: bytes) -> Prefixes:
    return (key[:-1],)


def _newest(entries: Sequence[Entry]) -> tuple[Entry | None, Entry | None]:
    """Return the newest good copy, and the newest suspect if that is newer still."""
    good = suspect = None
    for entry in sorted(entries, key=lambda entry: entry.fetched) if len(entries) > 1 else entries:
        if entry.notes.suspicion:
            suspect = entry
        else:
            good, suspect = entry, None
    return good, suspect
