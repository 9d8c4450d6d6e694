"""Work out who asked for each entry of Scrapy's cache, by going through them as the crawl did.

That cache records neither cookie jars nor uncached requests, so pages are left out where a login may hide.
"""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, urldefrag, urljoin, urlsplit

from scrapy import Request
from scrapy.http import Response
from w3lib.url import safe_url_string

from ...pages import without_userinfo
from ..cookies import Cookie, Jar, Source, parse_cookie
from ..identity import LOGIN_FORM, LOGIN_PATH, Identities, Identity, cookies_sent
from .folder import BrokenEntry, Cached, decoded

SOMEBODY = b"an unknown user"
READING = ("GET", "HEAD")
LOGOUT_LINK = re.compile(rb"""(?i)(href|action)=([^\s<>#]{0,200}[/=]|["'])?(log|sign)[_-]?o(ut|ff)[./?&"'\s>]""")


class Hop(NamedTuple):
    request: Request
    identity: Identity
    response: Response


class _UnforgettingJar(Jar):
    """A later crawl that replayed old entries sent their cookies, however long ago those were replaced."""

    def _fill(self, slot: tuple[bytes, ...], cookie: Cookie) -> None:
        pass


class Owners(Identities):
    def __init__(self, index: list[Cached], ignored_headers: frozenset[bytes]) -> None:
        super().__init__(lambda request: request.meta["cached"].fingerprint(request), ignored_headers)
        self._jars = defaultdict(_UnforgettingJar)
        self._cached = {_as_referer(cached.url): cached for cached in index}
        self._posted = {_as_referer(cached.url) for cached in index if cached.method not in READING}
        self._redirects: defaultdict[str, list[list[Hop]]] = defaultdict(list)  # chains, by their next URL
        self._undated_logins: dict[Cookie, Cached] = {}
        self._forms: set[str] = set()
        self._logout_for_all: set[str | None] = set()  # hosts
        for cached in index:
            if cached.method not in READING:
                with suppress(BrokenEntry):
                    self._note_login(cached, cached.request())

    def _note_login(self, cached: Cached, request: Request) -> None:
        """An entry has the time of its last download. The first may have come before the pages behind it."""
        is_login = LOGIN_FORM.search(request.body) or LOGIN_PATH.search(urlsplit(request.url).path)
        if is_login and not cached.was_written_once():
            self._undated_logins.update(dict.fromkeys(cookies_sent(request), cached))
            self._forms.add(_referer(request))

    def identify(self, cached: Cached, request: Request, response: Response) -> Identity | None:
        """Call it for every entry, oldest first. None means that the page's user is in doubt."""
        chains = self._redirects.pop(_as_referer(request.url), [])
        chain = chains[-1] if chains else []
        for hop in chain:  # again, since other users' logins at the same URL may have come in between
            self.observe(*hop, cached=True)
        request.meta.update(cached=cached, redirect_urls=[hop.request.url for hop in chain])
        if self._offers_logout(request, response) or self._follows_unseen_request(request):
            self._doubt(cookies_sent(request))
        identity = self.of(request)
        self.observe(request, identity, response, cached=True)
        is_ambiguous = len(chains) > 1 and any(hop.request.method not in READING for c in chains for hop in c)
        if is_ambiguous:
            self._doubt(_cookies_set_by(response))
        self._note_redirect(chain, request, identity, response)
        in_doubt = is_ambiguous or SOMEBODY in identity.source.owners or self._may_follow_login(cached, identity)
        return None if in_doubt else identity

    def _doubt(self, cookies: list[Cookie]) -> None:
        """Cookies that a login or the spider accounts for already keep their user apart."""
        jar = self._jars[None]
        anonymous = [cookie for cookie in cookies if not jar.source_of(cookie).owners]
        jar.add_owner(anonymous, Source(frozenset([SOMEBODY])))

    def _note_redirect(self, chain: list[Hop], request: Request, identity: Identity, response: Response) -> None:
        location = response.headers.get("Location")
        if location and 300 <= response.status < 400:
            with suppress(ValueError):
                target = _as_referer(urljoin(request.url, safe_url_string(location)))
                self._redirects[target].append([*chain, Hop(request, identity, response.replace(body=b""))])

    def _offers_logout(self, request: Request, response: Response) -> bool:
        """It tells of a login unless the site shows that link to visitors with no cookie too."""
        host = _split(request.url).hostname
        if host in self._logout_for_all or not LOGOUT_LINK.search(response.body):
            return False
        if request.method in READING and not any(name in request.headers for name in ("Cookie", "Authorization")):
            self._logout_for_all.add(host)
        return host not in self._logout_for_all

    def _follows_unseen_request(self, request: Request) -> bool:
        """Such as a login with `dont_cache`, which may have logged in the session that was anonymous."""
        referer = _referer(request)
        came_from, url = _split(referer), _split(request.url)
        if came_from.hostname != url.hostname or referer in self._posted or "Cookie" not in request.headers:
            return False
        page = self._cached.get(referer)
        if page is None:
            return bool(came_from.path.strip("/"))  # a bare origin is what a referrer policy leaves
        return bool(LOGIN_PATH.search(came_from.path)) and page.status < 300 and not _links_to(page, url)

    def _may_follow_login(self, cached: Cached, identity: Identity) -> bool:
        logins = [self._undated_logins[c] for c in identity.cookies if c in self._undated_logins]
        is_earlier = any(cached.timestamp < login.timestamp for login in logins)
        return is_earlier and _as_referer(cached.url) not in self._forms


def _links_to(page: Cached, url: SplitResult) -> bool:
    name = url.path.rstrip("/").rpartition("/")[2]
    try:
        response = decoded(page, page.request(), page.response())
    except BrokenEntry:
        return False
    return bool(name) and response is not None and name.encode() in response.body


def _cookies_set_by(response: Response) -> list[Cookie]:
    return [parse_cookie(header.partition(b";")[0]) for header in response.headers.getlist("Set-Cookie")]


def _referer(request: Request) -> str:
    return _as_referer((request.headers.get("Referer") or b"").decode("latin-1"))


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
