"""Apply the key rules to a request in a crawl, and to its response."""

from collections.abc import Collection
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ... import lookup
from ...heads import REDIRECTS
from ...keys import conditions as rules
from ...keys.conditions import Conditions
from ...keys.request import Identity, LoweredHeaders, is_negotiated, lowered, short_hash
from ...keys.trail import Reply, SetCookie, Trail, follow, is_step, parse_cookie_header, parse_date, parse_set_cookie
from ...lookup import Slot
from ...policy import Entry, Head, Policy
from ..adapters import variant_of
from ..adapters.base import Adapter
from ..cache import Cache
from ..context import Crawl
from .repeats import Place
from .ticket import Hop, Ticket, skips_filter


class Asker:
    """Who is asking for a page: a request with its trail, its cookies and its credentials.

    A visit makes one for its request. `find` gives the request's place in a policy, and `describe` notes the asker on a
    download. `hear` and `pass_on` then turn the response into the trail of the requests that it leads to.
    """

    def __init__(
        self,
        crawl: Crawl,
        request: Request,
        ticket: Ticket,
        trail: Trail,
        chosen: LoweredHeaders,
        adapters: list[Adapter],
    ) -> None:
        self.session = session = crawl.session_of(request)
        self.url = urlparse_cached(request)
        self.trail = trail
        self.sent = parse_cookie_header(request.headers.getlist("Cookie")) if b"Cookie" in request.headers else []
        self.conditions = Conditions()
        self.variant = variant_of(request, adapters)
        self._crawl, self._ticket, self._chosen, self._adapters = crawl, ticket, chosen, adapters
        self._skips_filter = skips_filter(request) or bool(ticket.get("skips_filter"))
        self._own = [cookie for cookie in self.sent if session.jar.find(*cookie) is None]
        self._cookies = rules.cookies_of(trail, session.jar, self.url, self.sent) if session.has_jar else {}
        self._is_named = request.meta.get("bcache_user") is not None
        self.identity = Identity(request, crawl.key_rules, self.variant, chosen, self._own)

    @property
    def steps(self) -> str:
        """The steps that count in the key. A user's name stands in for them."""
        return "" if self._is_named else self.trail.steps

    async def find(self, request: Request, cache: Cache, is_shell: bool) -> Place:
        """Return the request's place in an open policy, with the entry that is there, if any."""
        assert cache.policy is not None
        await self._find_conditions(request, cache, cache.policy)
        keys = lookup.first_keys(cache.policy, self.identity, self.steps)
        for hop in map(Hop._make, self._ticket.get("again", ())):
            if hop.first_key == keys[-1].hex():
                slot = await cache.read(partial(self._slot_again, bytes.fromhex(hop.key)))
                return Place(keys[-1], bytes.fromhex(hop.own_key), slot or Slot(bytes.fromhex(hop.key)), hop.is_tied)
        if is_shell or request.meta.get("bcache_refresh"):
            place = Place(keys[-1], keys[-1], await cache.read(partial(self._first_slot, keys)) or Slot(keys[-1]))
        else:
            policy, is_filtered = cache.policy, bool(self._ticket.get("is_scheduled")) and not self._skips_filter

            def has_expired(entry: Entry) -> bool:
                return self._crawl.has_expired(request, entry, policy.now())

            place = await self._crawl.repeats.place(
                cache, keys, self.trail, self.conditions, self.url, is_filtered=is_filtered, has_expired=has_expired
            )
        if place.slot.entry is None and (place.slot.differences or not place.is_repeat):
            names = place.slot.differences or await cache.read(partial(self._explain_miss, request.url))
            if names:
                self._crawl.summary.missed_known_url(names)
        return place

    def repeats_on_purpose(self, place: Place | None) -> bool:
        """Return whether the request is one of several equal ones that the spider lets past the dupe filter."""
        return place is not None and place.is_tied and self._skips_filter

    def _first_slot(self, keys: list[bytes], policy: Policy) -> Slot:
        return lookup.settle(policy, keys[-1], policy.look_up(*keys), self.conditions, self.url)

    def _slot_again(self, key: bytes, policy: Policy) -> Slot:
        entry = policy.look_up(key)
        return Slot(key, entry if entry and not rules.differences(self.conditions, entry.head, self.url) else None)

    def _explain_miss(self, url: str, policy: Policy) -> list[str]:
        earlier = [head for head in policy.heads_at(url) if head.notes.get("crawl") != self.trail.crawl]
        return lookup.explain(lookup.key_parts(policy, self.identity, self.steps), earlier) if earlier else []

    async def _find_conditions(self, request: Request, cache: Cache, policy: Policy) -> None:
        salt = lookup.salt_of(policy)
        sent = {name: values for name, values in lowered(request).items() if is_negotiated(name)}
        cookies = {} if self._is_named else self._cookies
        kept = dict(self.sent) if self.trail.process == self._crawl.process else {}
        self.conditions = Conditions(
            cookies=rules.carried(cookies, kept, self.identity.credentials, salt) if cookies else {},
            headers=rules.negotiated(self._chosen, sent, salt),
            rotated=await self._crawl.rotated_headers(cache, self._chosen, sent),
            has_steps=bool(self.steps),
            is_orphan=self.trail.is_orphan,
        )

    def describe(self, head: Head, policy: Policy, place: Place) -> None:
        """Note in a download's head who fetched it, and under which conditions."""
        notes: dict[str, Any] = {"crawl": self.trail.crawl, "parent": self.trail.parent}
        if place.slot.entry is not None and (born := mark_of(place.slot.entry)) != self.trail.crawl:
            notes["born"] = born
        if self.sent or self._cookies:
            notes["had_cookies"] = 1
        if parts := lookup.key_parts(policy, self.identity, self.steps):
            notes["parts"] = parts
        head.notes.update(
            notes, **rules.record(self.conditions, head, self.url, lookup.salt_of(policy), place.is_repeat)
        )
        is_somebodys = self._is_named or self.steps or self.identity.credentials or rules.owner_of(self._cookies)
        head.private = bool(is_somebodys or (self.sent and rules.varies_by_cookie(head)))

    def hear(
        self,
        request: Request,
        response: Response,
        entry: Entry | None,
        place: Place | None,
        live_cookies: Collection[str] | None = None,
        is_hit: bool = False,
    ) -> Reply:
        """Return what the rules make of a response.

        If it is replayed, `live_cookies` names those of its cookies that are fresh from the server all the same.
        `is_hit` says that the server hasn't even seen the request.
        """
        is_replayed = live_cookies is not None
        headers = response.headers.getlist("Set-Cookie") if b"Set-Cookie" in response.headers else []
        has_cookies = bool(headers) or self._had_cookies(entry)
        is_redirect = response.status in REDIRECTS
        by_adapter = any(adapter.is_step(request) for adapter in self._adapters)
        live_name = "" if place else short_hash(self.identity.chosen)
        is_unseen = is_hit and has_cookies and self.session.has_jar
        reply = Reply(
            url=self.url,
            place=place.own_key[:6].hex() if place else live_name,
            asked=place.first_key.hex() if place else live_name,
            mark=mark_of(entry) if entry else place.own_key[:6].hex() if place else live_name,
            is_redirect=is_redirect,
            is_step=by_adapter or is_step(request.method, self.url.query, has_cookies, is_redirect),
            is_cached=entry is not None,
            cookies=self._parse_for_jar(headers, entry if is_replayed else None),
            owner=rules.owner_of(self._cookies) or self.identity.credentials,
            is_replayed=is_replayed and not self._is_named,
            is_tied=is_unseen and self.repeats_on_purpose(place),
            process=self._crawl.process,
        )
        is_stale = is_replayed and any(given.name not in (live_cookies or ()) for given in reply.cookies)
        is_replayed_step = is_replayed and reply.is_step and (by_adapter or (has_cookies and self.session.has_jar))
        if is_stale or is_replayed_step or reply.is_tied:
            reply = reply._replace(opener=self.session.number_for(reply))
        if is_unseen and place and not reply.opener:
            self._crawl.repeats.note_unseen(place)
        return reply

    def _had_cookies(self, entry: Entry | None) -> bool:
        """Say whether the request went out with cookies, or descends from a response that set some.

        The jar's order differs from run to run, so a replay goes by what was sent when the page was stored.
        """
        notes = entry.head.notes if entry else {}
        was_sent = notes.get("had_cookies") or (self.sent and "crawl" not in notes)
        return bool(was_sent or any(inherited for _, inherited in self._cookies.values()))

    def _parse_for_jar(self, headers: list[bytes], replayed: Entry | None) -> list[SetCookie]:
        """Parse `Set-Cookie` headers, if a jar takes them. Replayed ones get the lifetime that they had when stored."""
        if not (headers and self.session.has_jar):
            return []
        date = (parse_date(replayed.head.header("date")) or replayed.fetched) if replayed else None
        return [parse_set_cookie(header.decode("latin-1"), self.url, date) for header in headers]

    def pass_on(
        self,
        request: Request,
        response: Response,
        reply: Reply,
        stored: tuple[Cache, Entry] | None,
        live_cookies: Collection[str] | None = None,
    ) -> Trail:
        """Tell the session of a reply, fit its cookies for Scrapy's jar, and return its descendants' trail."""
        trail = follow(self.trail, reply)
        if stored and reply.opener:
            self.session.add_opener(request, self.trail, reply, trail.steps, *stored)
        if reply.cookies or reply.is_step:
            live = {given.name for given in reply.cookies} if live_cookies is None else live_cookies
            allowed = self.session.receive(reply, trail.steps, self._own, live)
            if reply.cookies and live_cookies is not None:
                _fit_for_jar(response, reply, allowed)
        if stored and live_cookies is not None and (self.sent or reply.cookies) and not reply.is_redirect:
            url = request.url if request.method == "GET" else ""  # only a GET may be sent again just for its tokens
            return trail._replace(form=(stored[1].key.hex(), url))
        return trail


def mark_of(entry: Entry) -> str:
    """Return the mark of the crawl that first stored an entry or, if none is known, one of the entry's own."""
    notes = entry.head.notes
    return str(notes.get("born") or notes.get("crawl") or entry.key[:6].hex())


def _fit_for_jar(response: Response, reply: Reply, allowed: list[bool]) -> None:
    """Leave out the replayed cookies that the jar must not have, and give the others the lifetime that they had."""
    stored = response.headers.getlist("Set-Cookie")
    headers = [
        header if given.lifetime is None else b"%b; Max-Age=%d" % (header, given.lifetime)
        for header, given, is_allowed in zip(stored, reply.cookies, allowed, strict=True)
        if is_allowed
    ]
    response.headers["Set-Cookie"] = headers
