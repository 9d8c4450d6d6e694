"""The part of a key that a request has by itself: what it asks for, and the credentials that it carries."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from scrapy import Request
from scrapy.settings.default_settings import DEFAULT_REQUEST_HEADERS
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import fingerprint

LoweredHeaders = Mapping[bytes, list[bytes]]  # with names in lower case

USER_AGENT = b"user-agent"
# These say how a request travels or where it was made, not what it asks for or who asks.
TRANSPORT_HEADERS = frozenset(
    {b"accept-encoding", b"connection", b"content-length", b"cookie", b"proxy-authorization", b"referer"}
    | {USER_AGENT, b"x-request-id", b"traceparent", b"tracestate"}
)
# Browsers send these for anybody. Any other header in the key is taken for a credential.
IMPERSONAL_HEADER = re.compile(
    rb"(accept|content|if)(-.*)?|cache-control|dnt|host|origin|pragma|priority|range|te"
    rb"|upgrade-insecure-requests|x-requested-with"
)
STOCK_HEADERS = {name.lower().encode(): [value.encode()] for name, value in DEFAULT_REQUEST_HEADERS.items()}
BOUNDARY = re.compile(rb"""(?i)^multipart/.*;\s*boundary="?([^";]+)""")


@dataclass(frozen=True)
class KeyRules:
    """What a project has chosen to leave out of its keys, or to add to them."""

    fingerprint: Callable[[Request], bytes] = fingerprint
    ignored_headers: frozenset[bytes] = frozenset()
    ignored_params: frozenset[str] = frozenset()
    key_meta: tuple[str, ...] = ()


class Identity:
    """What a request asks for and who asks, hashed. It holds secrets unsalted, so none of it may be stored as it is."""

    def __init__(
        self,
        request: Request,
        rules: KeyRules = KeyRules(),
        variant: str = "",
        chosen_headers: LoweredHeaders | None = None,
        own_cookies: Collection[tuple[str, str]] = (),
    ) -> None:
        """Hash a request as it is about to be sent.

        `variant` says how it is rendered. `chosen_headers` are its `Accept` headers as the spider chose them, and
        `own_cookies` are the cookies in its `Cookie` header that no server has set.
        """
        request = _without_noise(request, rules.ignored_params)
        meta, sent = request.meta, lowered(request)
        if extras := {name: meta[name] for name in rules.key_meta if name in meta}:
            variant += "meta:" + json.dumps(extras, sort_keys=True, default=repr)
        self._method, self._body, self._variant = request.method, request.body, variant.encode()
        self._fingerprint = rules.fingerprint(request)
        self._userinfo = urlparse_cached(request).netloc.rpartition("@")[0].encode()
        # A user's name stands in for the cookie jar and the cookies.
        self._user = None if meta.get("bcache_user") is None else _text(meta["bcache_user"])
        self._jar = _text(meta.get("cookiejar")) if self._user is None else b""
        self._cookies = _own_cookies(request, own_cookies) if self._user is None else []
        self._headers = as_sent = _counting(sent, rules.ignored_headers)
        if chosen_headers is not None:
            fixed = {name: values for name, values in sent.items() if not is_negotiated(name)}
            self._headers = _counting({**fixed, **chosen_headers}, rules.ignored_headers)
        # The first has the Accept headers that the spider chose. Storage format 1 hashed those that were sent.
        self.chosen = self._hashed(self._headers)
        self.as_sent = self.chosen if self._headers == as_sent else self._hashed(as_sent)
        self.credentials = self._credentials()  # empty if the request carries none

    def parts(self) -> dict[str, bytes]:
        """Return by name whatever sets the request apart from a plain GET of its URL."""
        parts = {
            "the method": b"" if self._method == "GET" else self._method.encode(),
            "the body": self._body,
            "the rendering or meta": self._variant,
            "the URL's user": self._userinfo,
            "the cookiejar": self._jar,
            "bcache_user": self._user,
            **{"the header " + name.decode("latin-1"): token(*values) for name, values in self._headers.items()},
            **{"the cookie " + name.decode("latin-1"): token(value) for name, value in self._cookies},
        }
        return {name: value for name, value in parts.items() if value}

    def _hashed(self, headers: LoweredHeaders) -> bytes:
        pairs = [part for name in sorted(headers) for part in (name, token(*headers[name]))]
        who = [self._jar, *self._cookie_tokens()] if self._user is None else [b"user", self._user]
        # The last byte is there for the keys of storage format 1.
        return token(self._fingerprint, self._variant, self._userinfo, token(*pairs) if pairs else NOTHING, *who) + b"0"

    def _credentials(self) -> str:
        if not (self._headers or self._cookies or self._userinfo):
            return ""
        personal = sorted(name for name in self._headers if not IMPERSONAL_HEADER.fullmatch(name))
        secrets = [token(name, *self._headers[name]) for name in personal] + self._cookie_tokens()
        secrets += [self._userinfo] if self._userinfo else []
        return short_hash(*secrets) if secrets else ""

    def _cookie_tokens(self) -> list[bytes]:
        return sorted([token(b"cookie", *cookie) for cookie in self._cookies])


def token(*parts: bytes) -> bytes:
    """Hash some parts so that no other list of parts gives the same result."""
    return hashlib.sha256(b"".join([len(part).to_bytes(8, "big") + part for part in parts])).digest()


NOTHING = token()


def short_hash(*parts: bytes) -> str:
    """Like `token`, as text that is short enough for a trail."""
    return token(*parts)[:12].hex()


def lowered(request: Request) -> LoweredHeaders:
    """Return the headers that a request has now, by their names in lower case."""
    return {name.lower(): values for name, values in dict.items(request.headers) if values}


def is_negotiated(name: bytes) -> bool:
    """Return whether this is a header that downloader middlewares are in the habit of rotating."""
    return name == USER_AGENT or (name.startswith(b"accept") and name != b"accept-encoding")


def _counting(headers: LoweredHeaders, ignored: frozenset[bytes]) -> LoweredHeaders:
    return {
        name: values
        for name, values in headers.items()
        if not (name in TRANSPORT_HEADERS or name in ignored or name.startswith(b"sec-"))
        and values != STOCK_HEADERS.get(name)
    }


def _without_noise(request: Request, ignored: frozenset[str]) -> Request:
    """Return the request without its multipart boundary and its ignored parameters."""
    if not (request.body or ignored):
        return request
    url, body, headers = request.url, request.body, request.headers
    content_type = headers.get("Content-Type") or b""
    if boundary := BOUNDARY.match(content_type):
        headers = headers.copy()
        headers["Content-Type"] = content_type.replace(boundary[1], b"boundary")
        parts = [part for part in body.split(b"--" + boundary[1]) if _multipart_name(part) not in ignored]
        body = token(*parts)
    elif ignored and body:
        body = _without_fields(body, content_type, ignored)
    if ignored and (query := urlparse_cached(request).query):
        kept = _without_pairs(query, ignored)
        url = url.replace("?" + query, "?" + kept if kept else "", 1)
    if (url, body) == (request.url, request.body):
        return request
    return request.replace(url=url, body=body, headers=headers)


def _multipart_name(part: bytes) -> str | None:
    found = re.search(rb'(?i);\s*name="([^"]*)"', part.partition(b"\r\n\r\n")[0])
    return found[1].decode(errors="replace") if found else None


def _without_fields(body: bytes, content_type: bytes, ignored: frozenset[str]) -> bytes:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        is_form = not content_type or b"urlencoded" in content_type.lower()
        return _without_pairs(body.decode("latin-1"), ignored).encode("latin-1") if is_form else body
    if not isinstance(fields, dict) or ignored.isdisjoint(fields):
        return body
    return json.dumps({name: value for name, value in fields.items() if name not in ignored}).encode()


def _without_pairs(query: str, ignored: frozenset[str]) -> str:
    return "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in ignored)


def _own_cookies(request: Request, in_header: Collection[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    """Return the cookies that the spider has given a request, in its `cookies` or in its header, in order."""
    given: Any = request.cookies
    if not (given or in_header):
        return []
    pairs = given.items() if isinstance(given, dict) else ((one.get("name"), one.get("value")) for one in given)
    cookies = {(_text(name).strip(), _text(value).strip().strip(b'"')) for name, value in pairs}
    return sorted(cookies.union((name.encode("latin-1"), value.encode("latin-1")) for name, value in in_header))


def _text(value: Any) -> bytes:
    if value is None:
        return b""
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
