"""The cache key of a request: what it asks for, and the credentials that it carries.

A key leaves out the request's *tokens*, such as a bearer token, so that a refresh can put the page of today's token in
the place of yesterday's. They count all the same: an entry notes a hash of them, and is served only for the same ones.
One key can therefore have several entries, its *copies*, whose own keys differ in the last byte.
"""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote, unquote_plus

from scrapy import Request
from scrapy.settings.default_settings import DEFAULT_REQUEST_HEADERS
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import fingerprint

Headers = Mapping[bytes, list[bytes]]  # with names in lower case
Cookies = Collection[tuple[bytes, bytes]]

USER_AGENT = b"user-agent"
# These say how a request travels or where it was made, not what it asks for or who asks. So do those named Sec-*.
LEFT_OUT_HEADERS = frozenset(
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
# Whatever follows "Bearer" and has a digit, or a long word that has a digit or a capital in its midst.
TOKEN = re.compile(rb"(?<=Bearer )\S*\d\S*|(?<![\w+/.~%-])(?=[\w+/.~%-]*(?:\d|[a-z][A-Z]))[\w+/.~%-]{12,}=*")
REDACTED = "REDACTED"
# By convention a phone's browser has "Mobi" in its name. Its apps often have only that of the device.
PHONE_WORDS = (b"Mobi", b"iPhone", b"Android")


class Salt(Protocol):
    """A policy, as far as keys need it."""

    def key(self, identity: bytes) -> bytes:
        """Hash an identity, which may hold credentials, with the policy's salt."""


@dataclass(frozen=True)
class KeyRules:
    """What a project has chosen to leave out of its keys, or to add to them."""

    fingerprint: Callable[[Request], bytes] = fingerprint
    ignored_headers: frozenset[bytes] = frozenset()
    ignored_params: frozenset[str] = frozenset()
    key_meta: tuple[str, ...] = ()


class Identity:
    """What a request asks for and who asks. It holds secrets unsalted, so none of it may be stored as it is.

    `digest` is what the key is made of, and `tokens` is a hash of the tokens that it leaves out, if there are any.
    """

    def __init__(
        self,
        request: Request,
        rules: KeyRules = KeyRules(),
        headers: Headers | None = None,
        variant: str = "",
        proxy: bytes = b"",
        own_cookies: Cookies = (),
        form_tokens: Collection[str] = (),
    ) -> None:
        """Hash a request with these `headers`, which are by default its own.

        `variant` says how it is rendered. `own_cookies` are those in its Cookie header that come from the spider.
        `form_tokens` are the names of the fields of its form that hold tokens.
        """
        meta = request.meta
        headers = lowered(request) if headers is None else headers
        if request.body or rules.ignored_params:
            request, headers = _without_noise(request, headers, rules.ignored_params)
        self.tokens = b""
        if form_tokens:
            self.tokens = digest_of(request.body)
            request = request.replace(
                body=_without_pairs(request.body.decode("latin-1"), form_tokens).encode("latin-1")
            )
        if not meta.keys().isdisjoint(rules.key_meta):
            extras = {name: meta[name] for name in rules.key_meta if name in meta}
            variant += "meta:" + json.dumps(extras, sort_keys=True, default=repr)
        url = urlparse_cached(request)
        self.method, self.body, self.variant, self.proxy = request.method, request.body, variant.encode(), proxy
        self.fingerprint = rules.fingerprint(request)
        self.userinfo = url.netloc.rpartition("@")[0].encode()
        self.order = _order_of_repeated_parameters(url.query) if "&" in url.query else b""
        # A user's name stands in for the cookies.
        self.user = None if meta.get("bcache_user") is None else as_bytes(meta["bcache_user"])
        has_cookies = self.user is None and (own_cookies or request.cookies)
        self.cookies = sorted({*own_cookies, *cookies_given(request)}) if has_cookies else []
        self.headers = {
            name: values
            for name, values in headers.items()
            if name not in LEFT_OUT_HEADERS
            and values != STOCK_HEADERS.get(name)
            and not (name in rules.ignored_headers or name.startswith(b"sec-"))
        }
        headers, cookies = self._without_tokens() if self.headers or self.cookies else ({}, [])
        extra = self.variant + (digest_of(self.order, proxy) if self.order or proxy else b"")
        self.digest = self.hashed(extra, headers, cookies)

    def hashed(self, variant: bytes, headers: Headers, cookies: Cookies, jar: bytes = b"") -> bytes:
        """Hash the request with these parts. The form is that of every release, so that their keys still hold."""
        pairs = digest_of(*[p for n in sorted(headers) for p in (n, digest_of(*headers[n]))]) if headers else NOTHING
        who = [jar] if self.user is None else [b"user", self.user]
        if cookies:
            who += sorted([digest_of(b"cookie", *cookie) for cookie in cookies])
        return digest_of(self.fingerprint, variant, self.userinfo, pairs, *who) + b"0"

    def _without_tokens(self) -> tuple[Headers, Cookies]:
        """Return the headers and cookies with their tokens taken out, and note the hash of those."""
        found: list[bytes] = []

        def without(value: bytes) -> bytes:
            found.extend(TOKEN.findall(value))
            return TOKEN.sub(b"\0", value)

        headers = {
            name: [without(value) if may_hold_token(name, value) else value for value in self.headers[name]]
            for name in sorted(self.headers)
        }
        cookies = [(name, without(value)) for name, value in self.cookies]
        self.tokens = digest_of(self.tokens, *found) if found else self.tokens
        return headers, cookies

    @property
    def has_credentials(self) -> bool:
        """Whether the request says who is asking, by anything but the cookies that a server has set."""
        return bool(self.cookies or self.userinfo) or not all(map(IMPERSONAL_HEADER.fullmatch, self.headers))

    def parts(self) -> dict[str, bytes]:
        """Return by name whatever sets the request apart from a plain GET of its URL."""
        parts = {
            "the method": b"" if self.method == "GET" else self.method.encode(),
            "the body": self.body,
            "the rendering or meta": self.variant,
            "the URL's user": self.userinfo,
            "the proxy": self.proxy,
            "bcache_user": self.user,
            **{"the header " + name.decode("latin-1"): digest_of(*values) for name, values in self.headers.items()},
            **{"the cookie " + name.decode("latin-1"): digest_of(value) for name, value in self.cookies},
        }
        return {name: value for name, value in parts.items() if value}


def digest_of(*parts: bytes) -> bytes:
    """Hash some parts so that no other list of parts gives the same result."""
    return hashlib.sha256(b"".join([len(part).to_bytes(8, "big") + part for part in parts])).digest()


NOTHING = digest_of()


def salted(cache: Salt, secret: bytes) -> str:
    """Return a short hash of a secret that is safe to store in this policy."""
    return cache.key(secret)[:6].hex()


def referer_of(cache: Salt, request: Request) -> str:
    """Return a hash of a request's Referer, or "" if it has none. An imported page is known by that."""
    referer = request.headers.get("Referer")
    return salted(cache, referer) if referer else ""


def free_copy(key: bytes, taken: Collection[bytes]) -> bytes:
    """Return the key of a copy that isn't taken. Once all are, the last one is used again and again."""
    copies = (key[:-1] + bytes([key[-1] ^ number]) for number in range(256))
    return next((copy for copy in copies if copy not in taken), key[:-1] + bytes([key[-1] ^ 255]))


def lowered(request: Request) -> dict[bytes, list[bytes]]:
    """Return the headers that a request has now, by their names in lower case."""
    return {name.lower(): values for name, values in dict.items(request.headers) if values}


def is_phone(user_agents: Sequence[bytes]) -> bool:
    """Return whether a User-Agent header is a phone's. Many sites give phones other pages, and don't say so in Vary."""
    user_agent = b" ".join(user_agents)
    return any(word in user_agent for word in PHONE_WORDS)


def may_hold_token(name: bytes, value: bytes) -> bool:
    """Return whether a header may hold a token. A password is none, as it says who is asking."""
    return not (name in LEFT_OUT_HEADERS or IMPERSONAL_HEADER.fullmatch(name) or value.startswith(b"Basic "))


def cookies_given(request: Request) -> list[tuple[bytes, bytes]]:
    """Return the names and values in a request's `cookies`."""
    given: Any = request.cookies
    pairs = given.items() if isinstance(given, dict) else ((one.get("name"), one.get("value")) for one in given)
    return [(as_bytes(name).strip(), as_bytes(value).strip().strip(b'"')) for name, value in pairs]


def cookies_in(headers: Collection[bytes]) -> list[tuple[bytes, bytes]]:
    """Return the names and values in some Cookie headers."""
    pairs = (pair.partition(b"=") for header in headers for pair in header.split(b";") if pair.strip())
    return [(name.strip(), value.strip().strip(b'"')) for name, _, value in pairs]


def proxy_of(request: Request) -> bytes:
    """Return the user and the host of a request's proxy, whether or not Scrapy has moved the user to a header yet."""
    url = request.meta.get("proxy")
    if not url:
        return b""
    userinfo, _, host = str(url).rpartition("://")[2].rpartition("@")
    user = unquote(userinfo.partition(":")[0], "latin-1").encode("latin-1", "replace")
    if not userinfo and (header := request.headers.get("Proxy-Authorization")):
        is_basic = re.fullmatch(rb"Basic ((?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2})", header)
        user = b64decode(is_basic[1] + b"==").partition(b":")[0] if is_basic else header
    return user + b"@" + host.rstrip("/").encode(errors="replace")


def as_bytes(value: Any) -> bytes:
    """Return any value of a spider's as bytes to hash."""
    if value is None:
        return b""
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")


def without_userinfo(url: str) -> str:
    """Return a URL without its user name and password."""
    if "@" not in url:
        return url
    return re.sub(r"^([^/?#]*//)[^/?#]*@", r"\1", url)


def ignored_pairs(url: str, ignored: frozenset[str]) -> list[str]:
    """Return the `name=value` pairs of a URL's query whose names are among the ignored ones."""
    pairs = url.partition("#")[0].partition("?")[2].split("&")
    return [pair for pair in pairs if "=" in pair and unquote_plus(pair.partition("=")[0]) in ignored]


def swap_pairs(text: str, pairs: Collection[str], hide: bool) -> str:
    """Put REDACTED in the place of the values of these `name=value` pairs in a URL or a header, or the reverse."""
    for pair in pairs:
        hidden = f"{pair.partition('=')[0]}={REDACTED}"
        old, new = (pair, hidden) if hide else (hidden, pair)
        text = re.sub(rf"(?<=[?&]){re.escape(old)}(?![^&#>;\s\"'])", new.replace("\\", r"\\"), text)
    return text


def _order_of_repeated_parameters(query: str) -> bytes:
    """Return the values of repeated parameters, unless they are in the order into which Scrapy's fingerprint sorts."""
    pairs = [pair.partition("=")[::2] for pair in query.split("&")]
    by_name = sorted(pairs, key=lambda pair: pair[0])
    return b"" if by_name == sorted(pairs) else repr(by_name).encode()


def _without_noise(request: Request, headers: Headers, ignored: frozenset[str]) -> tuple[Request, Headers]:
    """Return the request and its headers without its multipart boundary and its ignored parameters."""
    url, body = request.url, request.body
    content_type = headers.get(b"content-type", [b""])[-1]
    if boundary := BOUNDARY.match(content_type):
        headers = {**headers, b"content-type": [content_type.replace(boundary[1], b"boundary")]}
        body = digest_of(*(part for part in body.split(b"--" + boundary[1]) if _multipart_name(part) not in ignored))
    elif ignored and body:
        body = _without_fields(body, content_type, ignored)
    if ignored and (query := urlparse_cached(request).query):
        kept = _without_pairs(query, ignored)
        url = url.replace("?" + query, "?" + kept if kept else "", 1)
    return request if (url, body) == (request.url, request.body) else request.replace(url=url, body=body), headers


def _multipart_name(part: bytes) -> str | None:
    found = re.search(rb'(?i);\s*name="([^"]*)"', part.partition(b"\r\n\r\n")[0])
    return found[1].decode(errors="replace") if found else None


def _without_fields(body: bytes, content_type: bytes, ignored: frozenset[str]) -> bytes:
    try:
        kept = json.loads(body, object_hook=lambda fields: {n: v for n, v in fields.items() if n not in ignored})
        return body if kept == json.loads(body) else json.dumps(kept).encode()
    except (ValueError, RecursionError):
        is_form = not content_type or b"urlencoded" in content_type.lower()
        return _without_pairs(body.decode("latin-1"), ignored).encode("latin-1") if is_form else body


def _without_pairs(query: str, ignored: Collection[str]) -> str:
    return "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in ignored)
