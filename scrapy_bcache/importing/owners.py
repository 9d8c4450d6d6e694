"""Work out the trail of each entry of Scrapy's cache, from its Referer, its cookies and the redirects to it.

That cache records neither cookie jars nor uncached requests, so a page is left out where a step may be hidden.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import SplitResult, urldefrag, urljoin, urlsplit

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached
from w3lib.url import safe_url_string

from .. import lookup
from ..entry import without_userinfo
from ..head import Head
from ..heads import REDIRECTS
from ..keys import conditions as rules
from ..keys.conditions import Conditions
from ..keys.request import Identity, KeyRules
from ..keys.trail import Jar, Reply, Trail, follow, is_step, kept_value, parse_cookie_header, parse_set_cookie
from ..lookup import Keeper, Slot
from ..tracking.causes import BEHIND_LOGIN
from .folder import BrokenEntry, Cached, decoded

POST_FORM = re.compile(rb"(?i)<form\b[^>]{0,2000}\bmethod=[\"']?post")
LOGOUT_LINK = re.compile(rb"""(?i)(href|action)=([^\s<>#]{0,200}[/=]|["'])?(log|sign)[_-]?o(ut|ff)[./?&"'\s>]""")
NO_TRAIL = Trail("")

Cookies = list[tuple[str, str]]


class _Parent(NamedTuple):
    cached: Cached
    trail: Trail | None  # that of its descendants, or None if its own is unknown


class Owners:
    """Goes through a cache's entries, oldest first, as the crawls that wrote them did."""

    def __init__(self, policy: Keeper, index: list[Cached], key_rules: KeyRules) -> None:
        self._policy, self._key_rules = policy, key_rules
        # A crawl that replayed old entries sent their cookies, however long ago those were replaced.
        self._jar = Jar(forgets=False)
        self._pages: defaultdict[str, list[_Parent]] = defaultdict(list)  # by URL
        self._redirects: defaultdict[str, list[_Parent]] = defaultdict(list)  # by target
        self._doubted: set[tuple[str, str]] = set()  # the cookies of sessions with a hidden step
        self._logout_for_all: set[str | None] = set()  # hosts
        self._stepped: set[tuple[str, str]] = set()  # the cookies that steps were sent
        self._last_step_at: dict[str, float] = {}
        for cached in index:
            with suppress(BrokenEntry, ValueError):
                if is_step(cached.method, urlsplit(cached.url).query, has_cookies=True, is_redirect=False):
                    self._stepped.update(_cookies_sent(cached.request()))
                    self._last_step_at[_as_referer(cached.url)] = cached.timestamp

    def place(self, cached: Cached, request: Request, response: Response, head: Head) -> Slot | None:
        """Return an entry's slot, and note its conditions in `head`. Return None if its trail is unknown."""
        policy, url, sent = self._policy, urlparse_cached(request), _cookies_sent(request)
        known = self._trail(cached, request, response, sent)
        trail, own = known or NO_TRAIL, [cookie for cookie in sent if self._jar.find(*cookie) is None]
        key_rules = self._key_rules
        if not (key_rules.ignored_params or b"multipart/" in (request.headers.get("Content-Type") or b"")):
            key_rules = replace(key_rules, fingerprint=cached.fingerprint)
        identity = Identity(request, key_rules, own_cookies=own)
        keys, salt = lookup.first_keys(policy, identity, trail.steps), lookup.salt_of(policy)
        cookies = rules.cookies_of(trail, self._jar, url, sent)
        conditions = Conditions(
            rules.carried(cookies, dict(sent), identity.credentials, salt), {}, (), bool(trail.steps)
        )
        slot = lookup.settle(policy, keys[-1], policy.look_up(*keys), conditions, url)
        given = [parse_set_cookie(value, url, cached.timestamp) for name, value in head.headers if name == "Set-Cookie"]
        is_redirect = response.status in REDIRECTS
        reply = Reply(
            url=url,
            place=keys[-1][:6].hex(),
            asked=keys[-1].hex(),
            mark=slot.key[:6].hex(),
            is_redirect=is_redirect,
            is_step=is_step(request.method, url.query, bool(sent or given), is_redirect),
            is_cached=True,
            cookies=given,
            owner=rules.owner_of(cookies) or identity.credentials,
        )
        after = follow(trail, reply)
        self._jar.receive(reply, after.steps, own)
        self._note_parent(_Parent(cached, known and after), request, response)
        if known is None:
            self._doubted.update((cookie.name, cookie.value) for cookie in given)
            return None
        head.notes.update(rules.record(conditions, head, url, salt))
        head.notes.update({"had_cookies": 1} if sent else {})
        head.private = bool(sent or trail.steps or identity.credentials)
        if trail.steps and sent:
            head.never_trim = head.never_trim or BEHIND_LOGIN
        return slot

    def _trail(self, cached: Cached, request: Request, response: Response, sent: Cookies) -> Trail | None:
        referer = _as_referer((request.headers.get("Referer") or b"").decode("latin-1"))
        redirects = self._redirects.pop(_as_referer(request.url), [])
        parents = redirects or self._pages.get(referer, [])
        trails = [parent.trail for parent in parents] or [NO_TRAIL]
        if len({trail and trail.steps for trail in trails}) > 1 or trails[0] is None:
            return None if sent or redirects else NO_TRAIL
        trail = max(filter(None, reversed(trails)), key=lambda trail: _agreement(trail, sent))
        theirs = [cookie for cookie in sent if (history := self._jar.find(*cookie)) and not history.owner]
        if theirs and not trail.steps:
            has_hidden_step = not redirects and self._follows_hidden_step(cached, referer, parents, theirs)
            if has_hidden_step or self._offers_logout(request, response):
                self._doubted.update(theirs)
        elif not sent and request.method == "GET" and LOGOUT_LINK.search(response.body):
            self._logout_for_all.update([] if "Authorization" in request.headers else [_split(request.url).hostname])
        is_unplaced = not parents and not self._stepped.isdisjoint(sent) and cached.method in ("GET", "HEAD")
        return None if is_unplaced or not self._doubted.isdisjoint(sent) else trail

    def _follows_hidden_step(self, cached: Cached, referer: str, parents: list[_Parent], sent: Cookies) -> bool:
        """Return whether a request may have come after a step that wasn't cached, or that was fetched again later."""
        came_from, url = _split(referer), _split(cached.url)
        if came_from.hostname != url.hostname:
            return False
        if not parents:
            return bool(came_from.path.strip("/"))  # a bare origin is what a referrer policy leaves
        if cached.method not in ("GET", "HEAD"):
            return False
        if self._last_step_at.get(referer, 0) > cached.timestamp and not self._stepped.isdisjoint(sent):
            return True
        return _is_form_without_link(parents[-1].cached, url)

    def _offers_logout(self, request: Request, response: Response) -> bool:
        """Return whether a page has a logout link, on a site that shows none to visitors with no cookie."""
        return _split(request.url).hostname not in self._logout_for_all and bool(LOGOUT_LINK.search(response.body))

    def _note_parent(self, parent: _Parent, request: Request, response: Response) -> None:
        location = response.headers.get("Location")
        if location and response.status in REDIRECTS:
            with suppress(ValueError):
                self._redirects[_as_referer(urljoin(request.url, safe_url_string(location)))].append(parent)
            return
        # Two different trails are enough to show that a Referer is ambiguous.
        pages = self._pages[_as_referer(request.url)]
        steps = parent.trail and parent.trail.steps
        pages[:] = [*[other for other in pages if (other.trail and other.trail.steps) != steps][-1:], parent]


def _agreement(trail: Trail, sent: Cookies) -> int:
    """Count the cookies of a trail that were sent with the same value."""
    values = {(name, kept_value(value)) for name, value in sent}
    return sum((cookie.name, cookie.value) in values for cookie in trail.cookies)


def _is_form_without_link(page: Cached, url: SplitResult) -> bool:
    """Return whether the request's Referer may be the answer to a form on that page, and not the page itself."""
    name = url.path.rstrip("/").rpartition("/")[2]
    try:
        response = decoded(page, page.request(), page.response())
    except BrokenEntry:
        return True
    return response is None or (bool(POST_FORM.search(response.body)) and name.encode() not in response.body)


def _cookies_sent(request: Request) -> Cookies:
    return parse_cookie_header(request.headers.getlist("Cookie"))


def _as_referer(url: str) -> str:
    try:
        return without_userinfo(urldefrag(url).url)
    except ValueError:
        return url


def _split(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")
