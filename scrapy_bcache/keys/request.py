"""The part of a key that a request has by itself: what it asks for, and the credentials that it carries."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from scrapy import Request
from scrapy.settings.default_settings import DEFAULT_REQUEST_HEADERS
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import fingerprint

Headers = Mapping[bytes, list[bytes]]  # with names in lower case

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


@dataclass(frozen=True)
class Identity:
    """A request, hashed. It holds secrets unsalted, so nothing of it may be stored as it is."""

    chosen: bytes  # with the Accept headers that the spider chose
    as_sent: bytes  # with those that middlewares have left, which is how storage format 1 hashed it
    credentials: str  # empty if the request carries none
    parts: dict[str, bytes]  # by name, whatever sets the request apart from a plain GET of its URL


def identify(
    request: Request,
    rules: KeyRules = KeyRules(),
    variant: str = "",
    chosen_headers: Headers | None = None,
    own_cookies: Iterable[tuple[str, str]] = (),
) -> Identity:
    """Hash a request as it is about to be sent.

    `variant` says how it is rendered. `chosen_headers` are its `Accept` headers as the spider chose them, and
    `own_cookies` are the cookies in its `Cookie` header that no server has set.
    """
    request = _without_noise(request, rules.ignored_params)
    meta = request.meta
    if extras := {name: meta[name] for name in rules.key_meta if name in meta}:
        variant += "meta:" + json.dumps(extras, sort_keys=True, default=repr)
    user, jar = meta.get("bcache_user"), _text(meta.get("cookiejar"))
    in_header = ((name.encode("latin-1"), value.encode("latin-1")) for name, value in own_cookies)
    cookies = {*in_header, *_given_cookies(request)} if user is None else set()
    cookie_tokens = sorted(token(b"cookie", *cookie) for cookie in cookies)
    who = [jar, *cookie_tokens] if user is None else [b"user", _text(user)]
    userinfo = urlparse_cached(request).netloc.rpartition("@")[0].encode()

    def hashed(headers: Headers) -> bytes:
        pairs = [part for name in sorted(headers) for part in (name, token(*headers[name]))]
        # The last byte is there for the keys of storage format 1.
        return token(rules.fingerprint(request), variant.encode(), userinfo, token(*pairs), *who) + b"0"

    sent = lowered(request)
    as_sent = _counting(sent, rules.ignored_headers)
    chosen = as_sent
    if chosen_headers is not None:
        fixed = {name: values for name, values in sent.items() if not is_negotiated(name)}
        chosen = _counting({**fixed, **chosen_headers}, rules.ignored_headers)
    parts = {
        "the method": b"" if request.method == "GET" else request.method.encode(),
        "the body": request.body,
        "the rendering or meta": variant.encode(),
        "the URL's user": userinfo,
        "the cookiejar": jar if user is None else b"",
        "bcache_user": _text(user),
        **{"the header " + name.decode("latin-1"): token(*values) for name, values in chosen.items()},
        **{"the cookie " + name.decode("latin-1"): token(value) for name, value in sorted(cookies)},
    }
    secrets = [token(name, *chosen[name]) for name in sorted(chosen) if not IMPERSONAL_HEADER.fullmatch(name)]
    secrets += [*cookie_tokens, userinfo] if userinfo else cookie_tokens
    main = hashed(chosen)
    return Identity(
        chosen=main,
        as_sent=main if chosen == as_sent else hashed(as_sent),
        credentials=short_hash(*secrets) if secrets else "",
        parts={name: value for name, value in parts.items() if value},
    )


def token(*parts: bytes) -> bytes:
    """Hash some parts so that no other list of parts gives the same result."""
    return hashlib.sha256(b"".join([len(part).to_bytes(8, "big") + part for part in parts])).digest()


def short_hash(*parts: bytes) -> str:
    return token(*parts)[:12].hex()


def lowered(request: Request) -> Headers:
    return {name.lower(): values for name, values in dict.items(request.headers) if values}


def is_negotiated(name: bytes) -> bool:
    """Return whether this is a header that downloader middlewares are in the habit of rotating."""
    return name == USER_AGENT or (name.startswith(b"accept") and name != b"accept-encoding")


def _counting(headers: Headers, ignored: frozenset[bytes]) -> Headers:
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


def _given_cookies(request: Request) -> list[tuple[bytes, bytes]]:
    given: Any = request.cookies
    pairs = given.items() if isinstance(given, dict) else ((one.get("name"), one.get("value")) for one in given)
    return [(_text(name).strip(), _text(value).strip().strip(b'"')) for name, value in pairs]


def _text(value: Any) -> bytes:
    if value is None:
        return b""
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
