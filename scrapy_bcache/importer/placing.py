"""Give each entry of Scrapy's cache its key, and note what it may be served after.

That cache doesn't record which page led to which. Yet `/orders` after Ann's login mustn't be served after Bob's. So a
page that was fetched with cookies is noted with its Referer and with the last POST of its session, and `older.pages`
serves it only where both are the same again. A session is followed by its cookies.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Headers, Response
from w3lib.url import safe_url_string

from ..model.http import REDIRECTS, SAFE_METHODS
from ..model.keys import Identity, KeyRules, cookies_in, referer_of
from ..model.notes import Notes
from ..older.heads import BEFORE_ROUTES
from ..store.cache import Cache
from ..tracking.causes import BEHIND_LOGIN
from .folder import BrokenEntry, Cached

NAME_BYTES = 6  # so much of its key names an entry in the notes of another

Cookie = tuple[bytes, bytes]  # its name and its value


class _Post(NamedTuple):
    """A request that may have changed a session. The later of two is the greater."""

    timestamp: float
    name: str


class _Redirect(NamedTuple):
    """A redirect that came after a POST. Its target follows that POST even if it is sent no cookie."""

    name: str
    post: _Post


class Placer:
    """Goes through a cache's entries, oldest first, and follows the cookies from one to the next."""

    def __init__(self, policy: Cache, index: list[Cached], rules: KeyRules) -> None:
        self.rules = rules
        self._policy = policy
        self._last_posts: dict[Cookie, _Post] = {}
        self._redirects: dict[str, _Redirect] = {}  # by the URL of a target that has yet to come
        self._names_from_servers: set[bytes] = set()  # a cookie of any other name is the spider's own
        for cached in index:
            with suppress(BrokenEntry):
                cookies = _cookies_set(cached.headers("response_headers"))
                self._names_from_servers.update(name for name, _ in cookies)

    def place(self, cached: Cached, request: Request, response: Response, notes: Notes) -> tuple[bytes, Notes]:
        """Return an entry's key, and its notes with what it may be served after."""
        sent = cookies_in(request.headers.getlist("Cookie"))
        identity = self._identity(cached, request, sent)
        key = self._policy.key(identity.hashed(identity.variant, identity.headers, identity.cookies))

        redirect = self._redirects.pop(request.url, None)
        post = redirect.post if redirect else self._last_post_with(sent)
        older = {}
        has_cookies_from_server = len(sent) > len(identity.cookies)  # the identity has only the spider's own
        if redirect or has_cookies_from_server:
            older = {  # `older.pages.before_routes.facts_of` reads this
                "had_cookies": bool(sent),
                "referer": referer_of(self._policy, request),
                "redirect": redirect.name if redirect else "",
                "after": post.name if post else None,
            }
            if post and sent and not notes.never_trim:  # the login can't be repeated to fetch it again
                notes = notes._replace(never_trim=BEHIND_LOGIN)
        is_private = bool(sent or post or identity.has_credentials)
        notes = notes._replace(older={BEFORE_ROUTES: older}, private=is_private)

        name = key[:NAME_BYTES].hex()
        if request.method not in SAFE_METHODS:  # it is the last POST now, even of a session that keeps its cookie
            post = _Post(cached.timestamp, name)
            self._last_posts.update(dict.fromkeys(sent, post))
        if post:
            self._pass_on(post, name, request, response)
        return key, notes

    def _identity(self, cached: Cached, request: Request, sent: list[Cookie]) -> Identity:
        # The folder's name is the request's fingerprint, even by a project's own fingerprinter. It is no use if a crawl
        # takes the fingerprint of a changed request: one without its ignored parameters, or its multipart boundary.
        is_multipart = b"multipart/" in (request.headers.get("Content-Type") or b"")
        rules = self.rules
        if not rules.ignored_params and not is_multipart:
            rules = replace(rules, fingerprint=cached.fingerprint)
        own_cookies = [(name, value) for name, value in sent if name not in self._names_from_servers]
        return Identity(request, rules, own_cookies=own_cookies)

    def _last_post_with(self, cookies: list[Cookie]) -> _Post | None:
        posts = [self._last_posts[cookie] for cookie in cookies if cookie in self._last_posts]
        return max(posts, default=None)

    def _pass_on(self, post: _Post, name: str, request: Request, response: Response) -> None:
        """Note that the cookies which a response sets, and the page that it redirects to, come after a POST."""
        self._last_posts.update(dict.fromkeys(_cookies_set(response.headers), post))
        location = response.headers.get("Location")
        if location and response.status in REDIRECTS:
            with suppress(ValueError):
                target = urljoin(request.url, safe_url_string(location))
                self._redirects.setdefault(target, _Redirect(name, post))


def _cookies_set(headers: Headers) -> list[Cookie]:
    pairs = []
    for header in headers.getlist("Set-Cookie"):
        pair, _, _attributes = header.partition(b";")
        pairs.append(pair)
    return cookies_in(pairs)
