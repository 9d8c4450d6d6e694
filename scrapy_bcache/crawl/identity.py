"""The cache key: what is asked for, how it is rendered, and who asks."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.settings.default_settings import DEFAULT_REQUEST_HEADERS
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import fingerprint

from .cookies import Cookie, Jar, Source, own_source, parse_cookie, token

# They say how a request travels or where it was made, not what it asks for or who asks.
TRANSPORT_HEADERS = frozenset(
    {b"accept-encoding", b"connection", b"content-length", b"cookie", b"proxy-authorization", b"referer"}
    | {b"user-agent", b"x-request-id", b"traceparent", b"tracestate"}
)
STOCK_HEADERS = {name.lower().encode(): [value.encode()] for name, value in DEFAULT_REQUEST_HEADERS.items()}
CREDENTIAL_HEADER = re.compile(rb"auth|key|secret|session|user|(?<!csrf-)(?<!xsrf-)(?<!csrf)token")
LOGIN_FORM = re.compile(rb"(?i)passw|passcode|passphrase|(?<![a-z])(pass|pwd?|secret|otp|pin)(?![a-z])")
LOGIN_PATH = re.compile(r"(?i)(?<!b)(?<!cata)log[_-]?[io]n|(?<!de)sign[_-]?in|auth(?!or)|session")
MAX_OPEN_LOGINS = 1000


@dataclass(frozen=True)
class Identity:
    request: bytes  # all but the cookies that the server set
    server_cookies: bytes | None  # those, by the requests that set them; None under bcache_user
    source: Source
    cookies: list[Cookie]
    lap: int = 0  # how often a redirect chain has been at this URL before

    @property
    def shared(self) -> bytes:
        """For a response that is the same whatever the server's cookies are."""
        return self.request + b"%d" % self.lap

    @property
    def private(self) -> bytes:
        return self.shared if self.server_cookies is None else self.shared + b"+" + self.server_cookies


def depends_on_cookies(response: Response) -> bool:
    vary, control = (b",".join(response.headers.getlist(name)).lower() for name in ("Vary", "Cache-Control"))
    return b"cookie" in vary or b"*" in vary or b"private" in control


class Identities:
    def __init__(
        self,
        fingerprinter: Callable[[Request], bytes] = fingerprint,
        ignored_headers: frozenset[bytes] = frozenset(),
        has_jars: bool = True,
    ) -> None:
        self._fingerprint = fingerprinter
        self._ignored = TRANSPORT_HEADERS | ignored_headers
        self._has_jars = has_jars
        self._jars: defaultdict[Any, Jar] = defaultdict(Jar)
        # Logins whose redirect is being followed: its target may be what sets the cookie.
        self._open_logins: OrderedDict[tuple[Any, str], Source] = OrderedDict()

    def of(self, request: Request, rendering: str = "") -> Identity:
        meta, jar = request.meta, self._jar(request)
        cookies = cookies_sent(request)
        sources = [(jar.source_of if jar else own_source)(cookie) for cookie in cookies]
        source = Source()
        for other in (*sources, *map(own_source, _given_cookies(request))):
            source = source.joined(other)
        user = meta.get("bcache_user")
        who = [_text(meta.get("cookiejar")), *sorted(source.owners)] if user is None else [b"user", _text(user)]
        headers = [part for name, values in self._headers(request) for part in (name, token(*values))]
        userinfo = urlparse_cached(request).netloc.rpartition("@")[0].encode()
        asked = token(self._fingerprint(request), rendering.encode(), userinfo, token(*headers), *who)
        setters = sorted(c[0] + s.setter for c, s in zip(cookies, sources, strict=True) if s.setter)
        lap = meta.get("redirect_urls", ()).count(request.url) if _is_redirect(request) else 0
        return Identity(asked, token(*setters) if user is None else None, source, cookies, lap)

    def live_cookies(self, request: Request, identity: Identity) -> set[bytes]:
        jar = self._jar(request)
        if jar is None or not identity.source.live_login:
            return set()
        return {cookie[0] for cookie in identity.cookies if jar.source_of(cookie).live_login}

    def observe(self, request: Request, identity: Identity, response: Response, cached: bool) -> None:
        """Learn from a response, live or replayed. `cached` says that later runs will replay it."""
        headers = response.headers.getlist("Set-Cookie")
        is_get = request.method in ("GET", "HEAD") and not logs_in_by_query(request)
        jar = self._jar(request) if headers or not is_get or self._open_logins else None
        if jar is None:
            return
        url = urlparse_cached(request)
        login = None if is_get else Source(frozenset([identity.request]), cached, not cached)
        if login and (LOGIN_FORM.search(request.body) or LOGIN_PATH.search(url.path) or logs_in_by_query(request)):
            # Many sites log in the session that the form was served with, and set no cookie.
            jar.add_owner(identity.cookies, login)
        if is_get and _is_redirect(request):
            login = self._open_logins.pop((jar, request.meta["redirect_urls"][-1]), None)
        if login and 300 <= response.status < 400:
            self._open_logins[jar, request.url] = login
            if len(self._open_logins) > MAX_OPEN_LOGINS:
                self._open_logins.popitem(last=False)
        credentials = [
            token(name, *values) for name, values in self._headers(request) if CREDENTIAL_HEADER.search(name)
        ]
        if url.username:
            credentials.append(token(url.netloc.encode()))
        source = identity.source.joined(login or Source()).joined(Source(frozenset(credentials)))
        jar.receive(url, headers, identity.cookies, replace(source, setter=identity.request))

    def _jar(self, request: Request) -> Jar | None:
        managed = self._has_jars and not request.meta.get("dont_merge_cookies")
        return self._jars[request.meta.get("cookiejar")] if managed else None

    def _headers(self, request: Request) -> list[tuple[bytes, list[bytes]]]:
        lowered = ((name.lower(), values) for name, values in dict.items(request.headers))
        return sorted(
            (name, values)
            for name, values in lowered
            if values
            and name not in self._ignored
            and not name.startswith(b"sec-")
            and values != STOCK_HEADERS.get(name)
        )


def cookies_sent(request: Request) -> list[Cookie]:
    pairs = b";".join(request.headers.getlist("Cookie")).split(b";")
    return [parse_cookie(pair) for pair in pairs if pair.strip()]


def logs_in_by_query(request: Request) -> bool:
    url = urlparse_cached(request)
    if not url.query:
        return False
    names = " ".join(pair.partition("=")[0] for pair in url.query.split("&")).lower().encode()
    return bool(LOGIN_FORM.search(names) or (LOGIN_PATH.search(url.path) and CREDENTIAL_HEADER.search(names)))


def _is_redirect(request: Request) -> bool:
    return bool(request.meta.get("redirect_urls"))


def _given_cookies(request: Request) -> Iterator[Cookie]:
    given: Any = request.cookies
    pairs = given.items() if isinstance(given, dict) else ((c.get("name"), c.get("value")) for c in given)
    return (parse_cookie(_text(name) + b"=" + _text(value)) for name, value in pairs)


def _text(value: Any) -> bytes:
    if value is None:
        return b""
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
