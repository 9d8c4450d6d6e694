"""The pages that were stored without a route: by releases up to 0.2.0, or by an import from Scrapy's cache.

`/orders` that was fetched after Ann's login mustn't be served after Bob's. So a page that was fetched with cookies is
served only below the page that led to it then. What is known of that page depends on who has stored it:

| Stored by | Noted |
|---|---|
| release 0.2.0 | its parent, its crawl and its cookies. The steps among its ancestors are in its key. |
| an import | its Referer and the last POST of its session, if it had the server's cookies or came by a redirect |
| a release with storage format 1 | nothing |

A *step* is a request that may have changed its session, such as a login. A *mark* stands for the crawl that first
stored a page. Every hash here must stay as those releases made it.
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

    parent: str = ""  # the id of the page that led to it
    steps: str = ""  # a hash of the steps among its ancestors
    mark: str = ""  # its parent's
    step_count: int = 0  # how many of its ancestors are steps


class Cookie(NamedTuple):
    """What 0.2.0 noted of a cookie that a page was fetched with, in the order in which that is stored."""

    choice: str  # a hash of its value, if that was short, as a currency is and a token isn't
    opened: str  # the mark of the page that first set it
    changed: str  # and of the one that last changed it
    owner: str  # the name of the step that had set it
    by_query: bool
    is_inherited: bool  # an ancestor had set it, and not another branch of the crawl
    was_lost: bool  # an ancestor had set it, and the request didn't have it, as on another worker
    was_renewed: bool  # the page itself gave it another value


class Facts(NamedTuple):
    """What was noted of a page from before routes."""

    is_blank: bool  # nothing was, as in format 1
    is_from_a_crawl: bool  # of release 0.2.0
    mark: str
    had_cookies: bool
    mentions_cookies: bool  # if only to say that none of them counts
    cookies: Mapping[str, Cookie]  # those that 0.2.0 thought to count, by name
    parent: str | None  # the id of the page that led to it, or "" for a start page; only 0.2.0 knew it
    referer: str | None  # a hash of its Referer, or "" if it had none; only an import notes it
    redirect: str  # of an imported page, the start of the key of the redirect that led to it after a POST
    step_before: str  # the name of a step that it came after, and that may be on another branch


class Keys(NamedTuple):
    """The keys that a request had."""

    name: bytes  # under which the history knows its page
    first: bytes  # if it was the first of its equals in the crawl
    repeat: bytes  # if it wasn't


class Match(NamedTuple):
    """A page that may be served to a request, once a step has been made if it names one."""

    entry: Entry
    facts: Facts
    keys: Keys
    own_key: bytes  # whichever of `keys.first` and `keys.repeat` the request has had
    is_primary: bool  # the request's keys lead to it, and it is none of the variants beside that page
    missing_step: str


class Taken(NamedTuple):
    """What follows from serving a page."""

    link: Link  # that its requests get
    step_names: list[str]  # by which other pages may be waiting for it


def facts_of(entry: Entry) -> Facts | None:
    """Return what was noted of a page from before routes, or None for any other page."""
    noted: Mapping[str, Any] | None = entry.notes.older.get(BEFORE_ROUTES)
    if noted is None:
        return None
    cookies = {name: Cookie(*values) for name, values in noted.get("cookies", {}).items()}
    steps_on_other_branches = (cookie.owner for cookie in cookies.values() if cookie.owner and not cookie.is_inherited)
    return Facts(
        is_blank=not noted,
        is_from_a_crawl="crawl" in noted,
        # "crawl" is the last crawl that stored it, and "born" the first if that was another.
        mark=noted.get("born") or noted.get("crawl") or entry.key[:ID_BYTES].hex(),
        had_cookies=bool(noted.get("had_cookies")),
        mentions_cookies="cookies" in noted or "had_cookies" in noted,
        cookies=cookies,
        parent=noted.get("parent"),
        referer=noted.get("referer"),
        redirect=noted.get("redirect", ""),
        step_before=noted.get("after") or next(steps_on_other_branches, ""),
    )


def has_outdated_encoding(entry: Entry) -> bool:
    """Return whether this version of Scrapy guesses a page's encoding otherwise, where nobody noted who guessed it."""
    facts = facts_of(entry)
    if facts is None or facts.is_from_a_crawl:
        return False
    if entry.is_trimmed or not is_encoding_guessed(entry.head, entry.body):
        return False
    todays_guess = TextResponse(entry.url, headers=headers_of(entry.head.headers), body=entry.body).encoding
    return todays_guess != entry.head.encoding


class _Candidate(NamedTuple):
    """A page from before routes that may be a request's."""

    entry: Entry
    facts: Facts


class Pages:
    """Finds such pages for one crawl."""

    def __init__(self, crawl: Crawl, headers: OlderHeaders) -> None:
        self._crawl = crawl
        self._headers = headers
        self._marks_of_steps: dict[str, str] = {}  # of those that have been served, by each name that pages use
        self._step_count = 0  # of those that have been served

    # Finding

    async def matches(self, lookup: Lookup, link: Link | None, guess: Guess, identity: Identity) -> list[Match]:
        """Return the pages that fit a request, if its headers are guessed right. `identity` is today's.

        `link` is None unless a page from before routes has led to the request.
        """
        own_link = link or Link(lookup.route.parent)
        keys = _keys(lookup.cache, _digest(guess.identity, lookup.request), own_link, lookup.route)
        candidates = await _under_own_keys(lookup, guess, keys)
        if not candidates:
            return []
        primary = candidates[0]
        own_key = keys.repeat if primary.entry.key == keys.repeat else keys.first
        if own_key == keys.first and not lookup.claim(keys.first, identity):  # a repeat mustn't get the first's page
            return []
        candidates += await _variants_of(lookup, primary)

        matches = []
        for entry, facts in candidates:
            is_primary = entry is primary.entry
            if (
                self._headers.fit(lookup, guess, entry)
                and self._is_same_request(lookup.request, entry, facts)
                and _has_same_route(lookup, link, facts, is_primary)
                and self._may_follow_steps(lookup.request, own_link, facts)
            ):
                missing_step = "" if facts.step_before in self._marks_of_steps else facts.step_before
                matches.append(Match(entry, facts, keys, own_key, is_primary, missing_step))
        return matches

    def _is_same_request(self, request: Request, entry: Entry, facts: Facts) -> bool:
        """Rule out errors, which format 1 stored, and `?a=2&a=1` for `?a=1&a=2`, which had the same key."""
        if facts.is_blank and not is_cacheable(entry.head, request.method, entry.body):
            return False
        stored_order = Identity(Request(entry.url)).order
        asked_order = Identity(Request(self._crawl.shown(request.url))).order
        return stored_order == asked_order

    def _may_follow_steps(self, request: Request, link: Link, facts: Facts) -> bool:
        """Return whether a page may come after the steps that have been served on other branches.

        After a sibling's login, `/account` mustn't get the page that a crawl with no login has stored.
        """
        has_steps_on_other_branches = self._step_count > link.step_count
        if b"Cookie" not in request.headers or not has_steps_on_other_branches:
            return True
        if not facts.is_from_a_crawl or facts.step_before:  # either nothing is known, or it waits for its own step
            return True
        return facts.mark in self._marks_of_steps.values()  # it was fetched in the same crawl as one of them

    @staticmethod
    def best(matches: Sequence[Match], link: Link | None) -> Match:
        """Return the surest of some pages: one that came after a step, or else in its parent's crawl."""
        parents_mark = link.mark if link else ""

        def sureness(match: Match) -> tuple[bool, bool, bool]:
            return bool(match.facts.step_before), match.facts.mark == parents_mark, match.is_primary

        return max(matches, key=sureness)

    def take(self, lookup: Lookup, link: Link | None, match: Match, acts_in_browser: bool) -> Taken:
        """Note that a request has been given a page."""
        link = link or Link()
        page_id = match.own_key[:ID_BYTES].hex()
        below = link._replace(parent=page_id, mark=match.facts.mark)
        if acts_in_browser or _was_a_step(lookup, match):
            steps = digest_of(link.steps.encode(), page_id.encode())[:STEPS_BYTES].hex()
            below = below._replace(steps=steps, step_count=link.step_count + 1)
            self._step_count += 1
        if match.entry.head.method == "GET":
            return Taken(below, step_names=[])

        name_in_0_2 = salted(lookup.cache, below.steps.encode())
        name_in_imports = match.entry.key[:ID_BYTES].hex()
        self._marks_of_steps[name_in_0_2] = below.mark
        self._marks_of_steps[name_in_imports] = below.mark
        return Taken(below, step_names=[name_in_0_2, name_in_imports])

    # Links

    async def has_lost(self, store: CrawlCache, request: Request, route: Route, link: Link) -> bool:
        """Return whether a link's page was fetched below another parent, whose link got past the dupe filter first."""
        cache = store.cache
        assert cache is not None
        headers = {**self._headers.defaults, **lowered(request)}  # the middlewares have yet to add the defaults
        identity = Identity(request, self._crawl.key_rules, headers)
        keys = _keys(cache, _digest(identity, request), link, route)
        key_of_an_import = cache.key(_digest(identity))
        entry = await store.read(Cache.look_up, keys.repeat, keys.first, key_of_an_import)
        facts = facts_of(entry) if entry else None
        if facts is None:
            return False
        if facts.referer is not None:
            return facts.referer != referer_of(cache, request)
        return facts.had_cookies and facts.parent is not None and facts.parent != link.parent


def _digest(identity: Identity, request: Request | None = None) -> bytes:
    """Return what 0.2.0 hashed of a request: its tokens too, the name of its jar if it is given, and not its proxy."""
    jar = as_bytes(request.meta.get("cookiejar")) if request else b""
    return identity.hashed(identity.variant, identity.headers, identity.cookies, jar)


def _keys(cache: Cache, digest: bytes, link: Link, route: Route) -> Keys:
    after_steps = b"after " + link.steps.encode() if link.steps else b""
    first = cache.key(digest + after_steps)
    # The dupe filter lets one of the links to a page through by chance, so the whole crawl counted as its parent.
    parent = link.mark if route.is_filtered else link.parent
    repeat = cache.key(b"%b again %d below %b" % (first, route.number, parent.encode()))
    return Keys(name=cache.key(digest), first=first, repeat=repeat)


async def _under_own_keys(lookup: Lookup, guess: Guess, keys: Keys) -> list[_Candidate]:
    """Return the pages under the keys that a request may have had, the likeliest first."""
    keys_of_0_2 = [keys.repeat, keys.first]
    # Format 1 and imports have no steps in their keys, and imports have no jar.
    with_jar = _digest(guess.identity, lookup.request)
    without_jar = _digest(guess.identity)
    stepless_keys = [lookup.cache.key(digest) for digest in (with_jar + b"+" + NOTHING, with_jar, without_jar)]

    candidates = []
    for entry in await lookup.entries_under(*dict.fromkeys(keys_of_0_2 + stepless_keys)):
        facts = facts_of(entry)
        # What a crawl of 0.2.0 has stored under a stepless key, it has fetched with no steps.
        if facts is not None and (entry.key in keys_of_0_2 or not facts.is_from_a_crawl):
            candidates.append(_Candidate(entry, facts))
    return candidates


async def _variants_of(lookup: Lookup, primary: _Candidate) -> list[_Candidate]:
    """Return the pages that 0.2.0 has stored for other cookies or headers.

    Their keys were made of what differed, which can't be worked out any more. So they are found by their URL.
    """
    notes = primary.entry.notes
    if not primary.facts.mentions_cookies and not notes.older.get(HASHED_HEADERS):
        return []
    variants = []
    for entry in await lookup.store.read(Cache.newest_at, primary.entry.url) or ():
        facts = facts_of(entry)
        is_for_the_same_request = entry.key != primary.entry.key and entry.notes.key_parts == notes.key_parts
        if facts is not None and facts.is_from_a_crawl and is_for_the_same_request:
            variants.append(_Candidate(entry, facts))
    return variants


def _was_a_step(lookup: Lookup, match: Match) -> bool:
    """Return whether 0.2.0 took a request for a step: a POST or the like that had cookies, or that redirected."""
    if lookup.request.method in SAFE_METHODS:
        return False
    head = match.entry.head
    had_cookies = match.facts.had_cookies or head.header("set-cookie") or lookup.route.link
    return bool(had_cookies) or head.status in REDIRECTS


def _has_same_route(lookup: Lookup, link: Link | None, facts: Facts, is_primary: bool) -> bool:
    """Return whether a request has come by the way that a page did, as far as that was noted."""
    route = lookup.route
    if facts.redirect:
        if not route.replayed_redirects:
            return False
        _policy, key_of_last_redirect = route.replayed_redirects[-1]
        return bool(key_of_last_redirect.startswith(facts.redirect))

    if facts.referer is not None:
        if route.parent and not facts.referer:  # with REFERER_ENABLED off, any parent would seem to be the same
            return False
        return facts.referer == referer_of(lookup.cache, lookup.request)

    if facts.parent is None:  # nothing is known of its route, so it can't be known to come after a step
        if link is not None:
            return not link.steps
        return not (route.parent and facts.had_cookies)

    own_link = link or Link(route.parent)
    is_anybodys = is_primary and not facts.had_cookies
    has_same_parent = facts.parent == own_link.parent
    return (is_anybodys or has_same_parent) and _has_same_cookies(lookup, own_link, facts)


def _has_same_cookies(lookup: Lookup, link: Link, facts: Facts) -> bool:
    """Return False if a request sends a cookie that the page lacked, or that holds another choice, as of a currency."""
    sent = dict(cookies_in(lookup.request.headers.getlist("Cookie")))
    is_from_parents_crawl = facts.mark == link.mark  # then it has had the cookies that its replayed ancestors set
    for name, cookie in facts.cookies.items():
        value = sent.get(name.encode("latin-1"))
        if value is None:
            continue
        if cookie.was_lost:
            return False
        is_choice = bool(cookie.choice) and cookie.is_inherited and not cookie.was_renewed
        if is_choice and not is_from_parents_crawl and salted(lookup.cache, value) != cookie.choice:
            return False
    return True
