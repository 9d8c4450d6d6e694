"""The pages that were stored without a route: by releases up to 0.2.0, or by an import from Scrapy's cache.

One that was fetched with cookies is served only below the page that led to it then, which 0.2.0 noted as its parent and
Scrapy's cache as its Referer. Every hash here must stay as those releases made it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.http import TextResponse

from ...model.http import REDIRECTS, SAFE_METHODS, headers_of, is_cacheable, is_encoding_guessed
from ...model.keys import NOTHING, Identity, as_bytes, cookies_in, digest_of, lowered, referer_of, salted
from ...model.route import Route
from ...runtime.context import Crawl
from ...runtime.lookup import ID_BYTES, Lookup
from ...runtime.writer import CrawlCache
from ...store.cache import Cache
from ...store.entry import Entry
from ..heads import BEFORE_ROUTES, HASHED_HEADERS
from .headers import Guess, OlderHeaders

STEPS_BYTES = 12


class Link(NamedTuple):
    """What 0.2.0 made a request's key of, besides the request."""

    parent: str = ""
    steps: str = ""  # stands for those among its ancestors
    mark: str = ""  # of the crawl that first stored the parent
    step_count: int = 0


class Cookie(NamedTuple):
    """What 0.2.0 noted of a cookie that a page was fetched with."""

    choice: str  # a hash of its value, if that was no random one
    owner: str  # the step that had set it
    is_inherited: bool  # an ancestor had set it
    was_lost: bool  # an ancestor had set it, and the request didn't have it
    was_renewed: bool

    @classmethod
    def from_list(cls, values: Sequence[Any]) -> "Cookie":
        choice, _, _, owner, _, is_inherited, was_lost, was_renewed, *_ = values
        return cls(choice, owner, is_inherited, was_lost, was_renewed)


class Keys(NamedTuple):
    """The keys that a request had."""

    name: bytes
    first: bytes  # as the first of its equals
    repeat: bytes


class Match(NamedTuple):
    """A page that may be served to a request, once a step has been made if it names one."""

    entry: Entry
    keys: Keys
    own_key: bytes  # whichever of the first and the repeat's it has had
    is_primary: bool  # it is stored under that very key
    awaited: str = ""


def notes_of(entry: Entry) -> Mapping[str, Any] | None:
    """Return what was noted of a page from before routes, or None for any other page."""
    notes: Mapping[str, Any] | None = entry.notes.older.get(BEFORE_ROUTES)
    return notes


def has_outdated_encoding(entry: Entry) -> bool:
    """Return whether this version of Scrapy guesses a page's encoding otherwise, where nobody noted who guessed it."""
    notes = notes_of(entry)
    if notes is None or "crawl" in notes or entry.is_trimmed or not is_encoding_guessed(entry.head, entry.body):
        return False
    guess = TextResponse(entry.url, headers=headers_of(entry.head.headers), body=entry.body).encoding
    return guess != entry.head.encoding


class Pages:
    """Finds such pages for one crawl."""

    def __init__(self, crawl: Crawl, headers: OlderHeaders) -> None:
        self._crawl = crawl
        self._headers = headers
        self._marks_of_steps: dict[str, str] = {}  # of those that have been served, by each name that pages use
        self._step_count = 0

    # Finding

    async def matches(self, lookup: Lookup, link: Link | None, guess: Guess, identity: Identity) -> list[Match]:
        """Return the pages that fit a request, if its headers are guessed right. `identity` is today's."""
        request, cache = lookup.request, lookup.cache
        own_link = link or Link(lookup.route.parent)
        keys = _keys(cache, _digest(guess.identity, request), own_link, lookup.route)
        # Format 1 and imports have no steps in their keys, and imports have no jar.
        with_jar, without_jar = _digest(guess.identity, request), _digest(guess.identity)
        stepless_keys = [cache.key(digest) for digest in (with_jar + b"+" + NOTHING, with_jar, without_jar)]
        entries = [
            entry
            for entry in await lookup.entries_under(*dict.fromkeys([keys.repeat, keys.first, *stepless_keys]))
            if (notes := notes_of(entry)) is not None
            and (entry.key in (keys.repeat, keys.first) or "crawl" not in notes)
        ]
        if not entries:
            return []
        primary = entries[0]
        own_key = keys.repeat if primary.key == keys.repeat else keys.first
        if own_key == keys.first and not lookup.claim(keys.first, identity):
            return []

        entries += await self._variants_of(lookup, primary)
        return [
            Match(entry, keys, own_key, entry is primary, self._awaited_step(entry))
            for entry in entries
            if self._headers.fit(lookup, guess, entry)
            and self._is_same_request(lookup, entry)
            and _has_same_route(lookup, link, entry, entry is primary)
            and self._may_follow_steps(request, own_link, entry)
        ]

    @staticmethod
    async def _variants_of(lookup: Lookup, primary: Entry) -> list[Entry]:
        """Return the pages that 0.2.0 has stored for other cookies or headers, under keys made of what differed."""
        notes = notes_of(primary) or {}
        if not ("cookies" in notes or "had_cookies" in notes or primary.notes.older.get(HASHED_HEADERS)):
            return []
        return [
            entry
            for entry in await lookup.store.read(Cache.newest_at, primary.url) or ()
            if "crawl" in (notes_of(entry) or {})
            and entry.key != primary.key
            and entry.notes.key_parts == primary.notes.key_parts
        ]

    def _is_same_request(self, lookup: Lookup, entry: Entry) -> bool:
        """Rule out what those keys didn't tell apart: the order of a repeated parameter's values, and errors."""
        request = lookup.request
        is_of_format_1 = not notes_of(entry)
        if is_of_format_1 and not is_cacheable(entry.head, request.method, entry.body):
            return False
        return Identity(Request(entry.url)).order == Identity(Request(self._crawl.shown(request.url))).order

    def _awaited_step(self, entry: Entry) -> str:
        step = _step_before(entry)
        return "" if step in self._marks_of_steps else step

    def _may_follow_steps(self, request: Request, link: Link, entry: Entry) -> bool:
        """Return whether a page may come after the steps that have been served on other branches."""
        if b"Cookie" not in request.headers or self._step_count <= link.step_count:
            return True
        is_imported = "crawl" not in (notes_of(entry) or {})
        return is_imported or bool(_step_before(entry)) or _mark_of(entry) in self._marks_of_steps.values()

    @staticmethod
    def best(matches: Sequence[Match], link: Link | None) -> Match:
        """Return the surest of some pages: one that came after a step, or in its parent's crawl."""
        mark = link.mark if link else ""
        return max(
            matches, key=lambda one: (bool(_step_before(one.entry)), _mark_of(one.entry) == mark, one.is_primary)
        )

    def take(self, lookup: Lookup, link: Link | None, match: Match, is_step: bool) -> tuple[Link, list[str]]:
        """Note that a request has been given a page. Return the link of its requests, and its names if it is a step.

        `is_step` says that a browser acts on it.
        """
        entry, link, page_id = match.entry, link or Link(), match.own_key[:ID_BYTES].hex()
        had_cookies = (notes_of(entry) or {}).get("had_cookies") or entry.head.header("set-cookie") or lookup.route.link
        is_remembered = bool(had_cookies) or entry.head.status in REDIRECTS
        below = Link(page_id, link.steps, _mark_of(entry), link.step_count)
        if is_step or (lookup.request.method not in SAFE_METHODS and is_remembered):
            steps = digest_of(link.steps.encode(), page_id.encode())[:STEPS_BYTES].hex()
            below = below._replace(steps=steps, step_count=link.step_count + 1)
            self._step_count += 1
        if entry.head.method == "GET":
            return below, []
        names = [salted(lookup.cache, below.steps.encode()), entry.key[:ID_BYTES].hex()]
        self._marks_of_steps.update(dict.fromkeys(names, below.mark))
        return below, names

    # Links

    async def has_lost(self, store: CrawlCache, request: Request, route: Route, link: Link) -> bool:
        """Return whether a link's page was fetched below another parent."""
        cache = store.cache
        assert cache is not None
        identity = Identity(request, self._crawl.key_rules, {**self._headers.defaults, **lowered(request)})
        keys = _keys(cache, _digest(identity, request), link, route)
        entry = await store.read(Cache.look_up, keys.repeat, keys.first, cache.key(_digest(identity)))
        notes = notes_of(entry) if entry else None
        if notes is None:
            return False
        if "referer" in notes:
            return bool(notes["referer"] != referer_of(cache, request))
        return bool(notes.get("had_cookies")) and notes.get("parent", link.parent) != link.parent


def _digest(identity: Identity, request: Request | None = None) -> bytes:
    """Return what 0.2.0 hashed of a request: its tokens too, the name of its jar if it is given, and not its proxy."""
    jar = as_bytes(request.meta.get("cookiejar")) if request else b""
    return identity.hashed(identity.variant, identity.headers, identity.cookies, jar)


def _keys(cache: Cache, digest: bytes, link: Link, route: Route) -> Keys:
    first = cache.key(digest + b"after " + link.steps.encode() if link.steps else digest)
    parent = link.mark if route.is_filtered else link.parent
    repeat = cache.key(b"%b again %d below %b" % (first, route.number, parent.encode()))
    return Keys(cache.key(digest), first, repeat)


def _has_same_route(lookup: Lookup, link: Link | None, entry: Entry, is_primary: bool) -> bool:
    """Return whether a request has come by the way that a page did, as far as that was noted."""
    route, notes = lookup.route, notes_of(entry) or {}
    if redirect := notes.get("redirect"):  # imported, and the target of a POST's redirect
        return any(key.startswith(redirect) for _, key in route.replayed_redirects[-1:])
    if "referer" in notes:  # imported, and fetched with cookies
        is_telling = bool(notes["referer"]) or not route.parent
        return is_telling and notes["referer"] == referer_of(lookup.cache, lookup.request)
    if "parent" not in notes:  # of format 1, or imported and fetched with no cookie
        if link is not None:
            return not link.steps
        return not (route.parent and notes.get("had_cookies"))

    own_link = link or Link(route.parent)
    is_anybodys = is_primary and not notes.get("had_cookies")
    return (is_anybodys or notes["parent"] == own_link.parent) and _has_same_cookies(lookup, own_link, entry)


def _has_same_cookies(lookup: Lookup, link: Link, entry: Entry) -> bool:
    sent = dict(cookies_in(lookup.request.headers.getlist("Cookie")))
    is_from_parents_crawl = _mark_of(entry) == link.mark
    for name, cookie in _cookies_of(entry).items():
        value = sent.get(name.encode("latin-1"))
        if value is None:
            continue
        if cookie.was_lost:
            return False
        is_choice = bool(cookie.choice) and cookie.is_inherited and not cookie.was_renewed
        if is_choice and not is_from_parents_crawl and salted(lookup.cache, value) != cookie.choice:
            return False
    return True


def _cookies_of(entry: Entry) -> dict[str, Cookie]:
    return {name: Cookie.from_list(values) for name, values in (notes_of(entry) or {}).get("cookies", {}).items()}


def _mark_of(entry: Entry) -> str:
    notes = notes_of(entry) or {}
    return str(notes.get("born") or notes.get("crawl") or entry.key[:ID_BYTES].hex())


def _step_before(entry: Entry) -> str:
    """Return the name of a step on another branch that a page came after, if there was one."""
    owners = (cookie.owner for cookie in _cookies_of(entry).values() if cookie.owner and not cookie.is_inherited)
    return str((notes_of(entry) or {}).get("after") or next(owners, ""))
