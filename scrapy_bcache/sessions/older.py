"""Find the pages that were stored without a route: by releases up to 0.2.0, or by an import from Scrapy's cache.

They are looked for under the keys that they were given then. One that was fetched with cookies is served only below the
page that led to it then, which 0.2.0 noted as its parent and Scrapy's cache as its Referer. Once the server has been
asked for such a page again, it is stored like any other.
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse

from ..crawl.coordinator import Coordinator
from ..crawl.decide import Objection
from ..crawl.exchange import Exchange
from ..crawl.plugin import SESSIONS, Plugin
from ..model.http import REDIRECTS, headers_of, is_cacheable, is_encoding_guessed
from ..model.keys import NOTHING, Identity, as_bytes, cookies_in, digest_of, free_copy, lowered, referer_of, salted
from ..model.route import Route, Sender
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry
from .queue import Wait

# The positions in what 0.2.0 noted of a cookie.
CHOICE, OWNER, IS_INHERITED, IS_LOST, IS_ROLLED = 0, 3, 5, 6, 7


class OlderRoute(NamedTuple):
    """What 0.2.0 made a request's key of, besides the request."""

    parent: str = ""
    steps: str = ""
    mark: str = ""  # of the crawl that first stored the parent


def older_digest(identity: Identity, request: Request) -> bytes:
    """Return what 0.2.0 hashed of a request: its tokens and its jar's name too, and not its proxy."""
    return identity.hashed(
        identity.variant, identity.headers, identity.cookies, as_bytes(request.meta.get("cookiejar"))
    )


class OlderPages(Plugin[Exchange]):
    """Gives a request that has no page of today's an older one, if that is surely its own."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawl = Coordinator.of(crawler).crawl
        self._routes: WeakKeyDictionary[Exchange, OlderRoute] = WeakKeyDictionary()  # of each page's requests
        # The marks of the older steps that have been served, by each name under which pages know them.
        self._steps: dict[str, str] = {}
        self._step_ids: set[str] = set()

    def _keys(self, cache: Cache, digest: bytes, route: Route) -> tuple[OlderRoute, bytes, bytes]:
        """Return a request's older route, and its keys as the first of its equals and as a repeat."""
        older_route = OlderRoute(*route.older) if route.older else OlderRoute(route.parent)
        first = cache.key(digest + b"after " + older_route.steps.encode() if older_route.steps else digest)
        parent = older_route.mark if route.is_filtered else older_route.parent
        return older_route, first, cache.key(b"%b again %d below %b" % (first, route.number, parent.encode()))

    async def find(self, exchange: Exchange) -> Request | None:
        lookup, place, route, request = exchange.lookup, exchange.place, exchange.route, exchange.request
        assert lookup is not None and place is not None
        if place.good is not None:  # it is an older page under today's key, and has yet to be checked
            key = free_copy(place.key, [entry.key for entry in place.copies])
            exchange.take_place(place := replace(place, good=None, is_superseded=False, key=key))
        if route.session and not route.older:
            return None
        cache, identity = lookup.cache, place.identity
        digest = older_digest(identity, request)
        older_route, first, repeat = self._keys(cache, digest, route)
        # Format 1 and imports have the headers as they were sent in their keys, and no steps. Imports have no jar.
        as_sent = Identity(
            request, self._crawl.key_rules, variant=identity.variant.decode(), own_cookies=identity.cookies
        )
        as_sent.variant = identity.variant
        sent_digest = older_digest(as_sent, request)
        jarless = as_sent.hashed(as_sent.variant, as_sent.headers, as_sent.cookies)
        keys = list(
            dict.fromkeys([repeat, first, *map(cache.key, [sent_digest + b"+" + NOTHING, sent_digest, jarless])])
        )
        found = [entry for entry in await lookup.store.read(Cache.find, keys) or () if entry.head.older is not None]
        found.sort(key=lambda entry: keys.index(entry.key))
        found = [entry for entry in found if entry.key in (repeat, first) or "crawl" not in (entry.head.older or ())]
        if not found or not (found[0].key == repeat or lookup.claim(first, identity)):
            return None

        primary = found[0]
        if {"cookies", "had_cookies"} & {*(primary.head.older or ())} or primary.head.varies:
            # Under other cookies or headers, 0.2.0 moved on to keys that were made of what differed.
            others = await lookup.store.read(Cache.newest_at, primary.url) or ()
            alike = (one for one in others if one.head.older and one.head.key_parts == primary.head.key_parts)
            found += [one for one in alike if one.key != primary.key and "crawl" in (one.head.older or ())]
        fitting = [entry for entry in found if self._fits(exchange, entry, older_route, entry is primary)]
        missing = [step for entry in fitting if (step := _step_before(entry)) and step not in self._steps]
        if missing and route.is_scheduled and not route.has_waited:
            return self._postpone(exchange, missing[0])
        fitting = [entry for entry in fitting if self._follows_steps(exchange, entry)]
        if not fitting:
            return None
        entry = max(
            fitting, key=lambda one: (bool(_step_before(one)), _mark_of(one) == older_route.mark, one is primary)
        )
        key = entry.key if entry.key[:-1] == place.key[:-1] else place.key
        exchange.take_place(replace(place, good=entry, key=key, name=cache.key(digest)))
        self._note_route(exchange, entry, older_route, repeat if primary.key == repeat else first)
        return None

    def _postpone(self, exchange: Exchange, step: str) -> Request:
        return exchange.attach(SESSIONS).postpone(exchange, step, Wait.BETTER_PAGE)  # type: ignore[no-any-return]

    def _fits(self, exchange: Exchange, entry: Entry, older_route: OlderRoute, is_primary: bool) -> bool:
        request, route, lookup, notes = exchange.request, exchange.route, exchange.lookup, entry.head.older or {}
        assert lookup is not None and exchange.place is not None
        if not (notes or is_cacheable(entry.head, request.method, entry.body)):  # format 1 kept errors too
            return False
        if Identity(Request(entry.url)).order != Identity(Request(self._crawl.shown(request.url))).order:
            return False
        if "crawl" in notes and lookup.differences(entry.head):
            return False
        if redirect := notes.get("redirect"):
            return any(key.startswith(redirect) for _, key in route.replayed_redirects[-1:])
        if "referer" in notes:
            return bool(
                notes["referer"] == referer_of(lookup.cache, request) and (notes["referer"] or not route.parent)
            )
        if "parent" not in notes:
            return not older_route.steps and bool(route.older or not (route.parent and notes.get("had_cookies")))
        if notes["parent"] != older_route.parent and (notes.get("had_cookies") or not is_primary):
            return False
        sent = dict(cookies_in(request.headers.getlist("Cookie")))
        for name, cookie in notes.get("cookies", {}).items():
            value = sent.get(name.encode("latin-1"))
            if cookie[IS_LOST] and value is not None:
                return False
            is_choice = cookie[CHOICE] and cookie[IS_INHERITED] and not cookie[IS_ROLLED] and value is not None
            if (
                is_choice
                and _mark_of(entry) != older_route.mark
                and salted(lookup.cache, value or b"") != cookie[CHOICE]
            ):
                return False
        return True

    def _follows_steps(self, exchange: Exchange, entry: Entry) -> bool:
        """Return whether a page may come after the steps that its session has made on other branches."""
        if (step := _step_before(entry)) and step not in self._steps:
            return False
        if SESSIONS not in self._crawl.plugins or b"Cookie" not in exchange.request.headers:
            return True
        member = exchange.attach(SESSIONS).member(exchange)
        steps = member.session.steps
        if len(steps) <= member.ancestor_steps:
            return True
        is_from_their_crawl = "crawl" not in (entry.head.older or ()) or _mark_of(entry) in self._steps.values()
        return self._step_ids.issuperset(steps) and bool(step or is_from_their_crawl)

    def _note_route(self, exchange: Exchange, entry: Entry, older_route: OlderRoute, own_key: bytes) -> None:
        head, place = entry.head, own_key[:6].hex()
        has_cookies = (head.older or {}).get("had_cookies") or head.header("set-cookie") or exchange.route.session
        is_step = exchange.request.method not in ("GET", "HEAD") and (has_cookies or head.status in REDIRECTS)
        is_step = is_step or any(one.is_step(exchange.request) for one in exchange.plugins)
        steps = digest_of(older_route.steps.encode(), place.encode())[:12].hex() if is_step else older_route.steps
        self._routes[exchange] = OlderRoute(place, steps, _mark_of(entry))
        if has_cookies or is_step:
            exchange.attach(SESSIONS).queue.expects_links = True

    async def check(self, exchange: Exchange, entry: Entry | None) -> Objection | None:
        """Object to a page whose encoding this version of Scrapy guesses otherwise, if nobody noted who guessed it."""
        if entry is None or entry.head.older is None or "crawl" in entry.head.older or entry.is_trimmed:
            return None
        if not is_encoding_guessed(entry.head, entry.body):
            return None
        guess = TextResponse(entry.url, headers=headers_of(entry.head.headers), body=entry.body).encoding
        return None if guess == entry.head.encoding else Objection.UNFIT

    def restore(self, exchange: Exchange, entry: Entry, response: Response) -> Response:
        older_route, lookup = self._routes.get(exchange), exchange.lookup
        if older_route is not None and lookup is not None and SESSIONS in self._crawl.plugins:
            if entry.head.method != "GET" or entry.head.status in REDIRECTS:
                self._step_ids.add(entry.key[:6].hex())
            if entry.head.method != "GET":
                for name in salted(lookup.cache, older_route.steps.encode()), entry.key[:6].hex():
                    self._steps[name] = older_route.mark
                    self._crawl.plugins.load(SESSIONS).queue.wake(name)
        return response

    def link(self, sender: Sender, request: Request, route: Route) -> Route:
        older_route = self._routes.get(sender.exchange) if sender.exchange else None
        return route if older_route is None else route._replace(older=tuple(older_route))

    async def is_anothers(self, store: CrawlCache, request: Request, route: Route) -> bool | None:
        """Return whether a link's older page was fetched below another parent, or None if there is no such page."""
        assert store.cache is not None
        identity = Identity(request, self._crawl.key_rules, {**self._crawl.default_headers, **lowered(request)})
        digest = older_digest(identity, request)
        older_route, first, repeat = self._keys(store.cache, digest, route)
        jarless = identity.hashed(identity.variant, identity.headers, identity.cookies)
        entry = await store.read(Cache.look_up, repeat, first, store.cache.key(jarless))
        if entry is None or (notes := entry.head.older) is None:
            return None
        if "referer" in notes:
            return bool(notes["referer"] != referer_of(store.cache, request))
        return bool(notes.get("had_cookies") and notes.get("parent", older_route.parent) != older_route.parent)


def _mark_of(entry: Entry) -> str:
    notes = entry.head.older or {}
    return str(notes.get("born") or notes.get("crawl") or entry.key[:6].hex())


def _step_before(entry: Entry) -> str:
    """Return the name of a step on another branch that a page came after, if there was one."""
    notes = entry.head.older or {}
    owners = (cookie[OWNER] for cookie in notes.get("cookies", {}).values() if not cookie[IS_INHERITED])
    return str(notes.get("after") or next(filter(None, owners), ""))
