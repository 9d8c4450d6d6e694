"""The cache key of a request: what it asks for, and the credentials that it carries.

A key leaves out the request's *tokens*, such as a bearer token, so that a refresh can put the page of today's token in
the place of yesterday's. They count all the same: an entry notes a hash of them, and is served only for the same ones.
One key can therefore have several entries, its *copies*, whose own keys differ in the last byte.

Stored pages are found by these hashes, so the bytes that go into them must never change.
"""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Protocol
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
TOKEN = re.compile(
    rb"""
    (?<=Bearer[ ]) \S*\d\S*                 # whatever follows "Bearer" and has a digit
    |
    (?<![\w+/.~%-])                         # or, from the start of a word
    (?= [\w+/.~%-]* (?:\d|[a-z][A-Z]) )     # that has a digit, or a capital in its midst,
    [\w+/.~%-]{12,} =*                      # all of that word if it is long, with Base64's padding
    """,
    re.VERBOSE,
)
TOKEN_MARK = b"\0"  # stands in a key where a token was
BASIC_CREDENTIALS = re.compile(rb"Basic (?P<base64>(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2})")
REDACTED = "REDACTED"  # stands for the value of a parameter in BCACHE_IGNORE_PARAMS
# How the names in `Identity.parts` start.
HEADER_PART = "the header "
COOKIE_PART = "the cookie "
MAX_COPIES = 256  # as many as one byte can tell apart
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

    Two requests for `/orders`, one with `Authorization: Bearer a1` and one with `Bearer b2`, have one `digest` and
    different `tokens`. With `Accept-Language: de` on one of them, their digests differ too.
    """

    # What it asks for. The project's ignored parameters and the tokens of a form are no part of these.
    method: str
    body: bytes
    fingerprint: bytes  # of the method, the URL and the body
    order: bytes  # that of repeated parameters, which the fingerprint loses
    variant: bytes  # how it is rendered, and the values in `meta` that steer its download

    # Who asks.
    userinfo: bytes  # the `name:password` in its URL
    user: bytes | None  # `meta["bcache_user"]`, which stands in for the cookies
    cookies: Cookies  # the spider's own, and not those that a server has set
    headers: Headers  # those that count, with their tokens still in them
    proxy: bytes

    # The results.
    digest: bytes  # what the key is made of
    tokens: bytes  # a hash of the tokens that the digest leaves out, or empty if there are none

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
        """Hash a request with these `headers`, which are by default its own. Every hit runs this.

        `variant` says how it is rendered. `own_cookies` are those in its Cookie header that come from the spider.
        `form_tokens` are the names of the fields of its form that hold tokens.
        """
        meta = request.meta
        if headers is None:
            headers = lowered(request)

        # Take out of the request what mustn't be in its key.
        if request.body or rules.ignored_params:
            request, headers = _without_noise(request, headers, rules.ignored_params)
        self.tokens = b""
        if form_tokens:
            self.tokens = digest_of(request.body)
            request = request.replace(body=_form_without(request.body, form_tokens))

        # What it asks for.
        url = urlparse_cached(request)
        self.method = request.method
        self.body = request.body
        self.fingerprint = rules.fingerprint(request)
        self.order = _order_of_repeated_parameters(url.query) if "&" in url.query else b""
        if not meta.keys().isdisjoint(rules.key_meta):
            variant += _meta_as_text(meta, rules.key_meta)
        self.variant = variant.encode()

        # Who asks.
        userinfo, _, _host = url.netloc.rpartition("@")
        self.userinfo = userinfo.encode()
        user = meta.get("bcache_user")
        self.user = None if user is None else as_bytes(user)
        self.cookies = []
        if user is None and (own_cookies or request.cookies):
            self.cookies = sorted({*own_cookies, *cookies_given(request)})
        self.headers = _headers_that_count(headers, rules.ignored_headers)
        self.proxy = proxy

        # Hash it all, with the tokens apart.
        keyed_headers = self.headers
        keyed_cookies: Cookies = self.cookies
        if keyed_headers or keyed_cookies:
            keyed_headers, keyed_cookies, tokens = _take_out_tokens(keyed_headers, keyed_cookies)
            if tokens:
                self.tokens = digest_of(self.tokens, *tokens)
        keyed_variant = self.variant
        if self.order or proxy:  # they have no place of their own in the hash, whose form is older than they are
            keyed_variant += digest_of(self.order, proxy)
        self.digest = self.hashed(keyed_variant, keyed_headers, keyed_cookies)

    def hashed(self, variant: bytes, headers: Headers, cookies: Cookies, jar: bytes = b"") -> bytes:
        """Hash the request with these parts. The form is that of every release, so that their keys still hold.

        Earlier releases gave other parts: they left the tokens in, and told cookie jars apart by `jar`.
        """
        hash_of_headers = _hash_of_headers(headers) if headers else NOTHING
        asker = [jar] if self.user is None else [b"user", self.user]
        if cookies:
            asker += sorted([digest_of(b"cookie", name, value) for name, value in cookies])
        return digest_of(self.fingerprint, variant, self.userinfo, hash_of_headers, *asker) + b"0"

    @property
    def has_credentials(self) -> bool:
        """Whether the request says who is asking, by anything but the cookies that a server has set."""
        if self.cookies or self.userinfo:
            return True
        return not all(map(IMPERSONAL_HEADER.fullmatch, self.headers))

    def parts(self) -> dict[str, bytes]:
        """Return by name whatever sets the request apart from a plain GET of its URL."""
        parts = {
            "the method": b"" if self.method == "GET" else self.method.encode(),
            "the body": self.body,
            "the rendering or meta": self.variant,
            "the URL's user": self.userinfo,
            "the proxy": self.proxy,
            "bcache_user": self.user,
            **{HEADER_PART + name.decode("latin-1"): digest_of(*values) for name, values in self.headers.items()},
            **{COOKIE_PART + name.decode("latin-1"): digest_of(value) for name, value in self.cookies},
        }
        return {name: value for name, value in parts.items() if value}


def _meta_as_text(meta: Mapping[str, Any], names: Sequence[str]) -> str:
    chosen = {name: meta[name] for name in names if name in meta}
    return "meta:" + json.dumps(chosen, sort_keys=True, default=repr)


def _headers_that_count(headers: Headers, ignored: frozenset[bytes]) -> Headers:
    """Return the headers that are part of a key. One that has Scrapy's own default value is as good as none."""
    counted = {}
    for name, values in headers.items():
        if name in LEFT_OUT_HEADERS or values == STOCK_HEADERS.get(name):
            continue
        if name in ignored or name.startswith(b"sec-"):
            continue
        counted[name] = values
    return counted


class _WithoutTokens(NamedTuple):
    """Headers and cookies that have `TOKEN_MARK` in the place of each token, and those tokens."""

    headers: Headers
    cookies: Cookies
    tokens: list[bytes]


def _take_out_tokens(headers: Headers, cookies: Cookies) -> _WithoutTokens:
    tokens: list[bytes] = []

    def take_out(value: bytes) -> bytes:
        tokens.extend(TOKEN.findall(value))
        return TOKEN.sub(TOKEN_MARK, value)

    marked_headers = {}
    for name in sorted(headers):  # so that the tokens come in one order
        marked_headers[name] = [take_out(value) if may_hold_token(name, value) else value for value in headers[name]]
    marked_cookies = [(name, take_out(value)) for name, value in cookies]
    return _WithoutTokens(marked_headers, marked_cookies, tokens)


def _hash_of_headers(headers: Headers) -> bytes:
    parts = []
    for name in sorted(headers):
        parts += [name, digest_of(*headers[name])]
    return digest_of(*parts)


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
    for number in range(MAX_COPIES):
        copy = key[:-1] + bytes([key[-1] ^ number])  # copy 0 has the key itself
        if copy not in taken:
            break
    return copy


def lowered(request: Request) -> dict[bytes, list[bytes]]:
    """Return the headers that a request has now, by their names in lower case."""
    # The `items` of Scrapy's own class would normalise each name once more.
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
    if isinstance(given, dict):
        pairs = list(given.items())
    else:  # Scrapy's long form, in which each cookie is a dict
        pairs = [(cookie.get("name"), cookie.get("value")) for cookie in given]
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
    _scheme, _, address = str(url).rpartition("://")
    userinfo, _, host = address.rpartition("@")
    if userinfo:
        name, _, _password = userinfo.partition(":")
        user = unquote(name, "latin-1").encode("latin-1", "replace")
    else:
        user = _user_in(request.headers.get("Proxy-Authorization") or b"")
    return user + b"@" + host.rstrip("/").encode(errors="replace")


def _user_in(authorization: bytes) -> bytes:
    """Return the user's name in Basic credentials. Those of any other kind stand for their user as they are."""
    basic = BASIC_CREDENTIALS.fullmatch(authorization)
    if basic is None:
        return authorization
    name, _, _password = b64decode(basic["base64"] + b"==").partition(b":")
    return name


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
    address, _, _fragment = url.partition("#")
    _path, _, query = address.partition("?")
    return [pair for pair in query.split("&") if "=" in pair and _name_in(pair) in ignored]


def swap_pairs(text: str, pairs: Collection[str], hide: bool) -> str:
    """Put REDACTED in the place of the values of these `name=value` pairs in a URL or a header, or the reverse."""
    for pair in pairs:
        name, _, _value = pair.partition("=")
        hidden = f"{name}={REDACTED}"
        old, new = (pair, hidden) if hide else (hidden, pair)
        whole_pair = rf"(?<=[?&]){re.escape(old)}(?![^&#>;\s\"'])"  # so `id=1` isn't found in `uid=1` or `id=12`
        replacement = new.replace("\\", r"\\")  # `sub` would take a backslash for an escape
        text = re.sub(whole_pair, replacement, text)
    return text


def _order_of_repeated_parameters(query: str) -> bytes:
    """Return the values of repeated parameters, unless they are in the order into which Scrapy's fingerprint sorts.

    `?sort=price&sort=name` and `?sort=name&sort=price` have one fingerprint, and may well be two pages.
    """
    pairs = []
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        pairs.append((name, value))
    by_name_alone = sorted(pairs, key=itemgetter(0))  # which leaves the values of one name in their order
    if by_name_alone == sorted(pairs):
        return b""
    return repr(by_name_alone).encode()


def _without_noise(request: Request, headers: Headers, ignored: frozenset[str]) -> tuple[Request, Headers]:
    """Return the request and its headers without its ignored parameters, and its random multipart boundary."""
    body = request.body
    content_type = headers.get(b"content-type", [b""])[-1]
    if multipart := BOUNDARY.match(content_type):
        boundary = multipart[1]
        headers = {**headers, b"content-type": [content_type.replace(boundary, b"boundary")]}
        kept_parts = [part for part in body.split(b"--" + boundary) if _multipart_name(part) not in ignored]
        body = digest_of(*kept_parts)
    elif ignored and body:
        body = _without_fields(body, content_type, ignored)

    url = request.url
    if ignored and (query := urlparse_cached(request).query):
        kept = _without_pairs(query, ignored)
        url = url.replace("?" + query, "?" + kept if kept else "", 1)

    if url != request.url or body != request.body:
        request = request.replace(url=url, body=body)
    return request, headers


def _multipart_name(part: bytes) -> str | None:
    part_headers, _, _content = part.partition(b"\r\n\r\n")
    found = re.search(rb'(?i);\s*name="([^"]*)"', part_headers)
    return found[1].decode(errors="replace") if found else None


def _without_fields(body: bytes, content_type: bytes, ignored: frozenset[str]) -> bytes:
    """Return JSON without the ignored fields at any depth, or a form without them. Any other body stays as it is."""

    def without_ignored(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in ignored}

    try:
        kept = json.loads(body, object_hook=without_ignored)
        has_lost_nothing = kept == json.loads(body)
        return body if has_lost_nothing else json.dumps(kept).encode()
    except (ValueError, RecursionError):  # it isn't JSON
        is_form = not content_type or b"urlencoded" in content_type.lower()
        return _form_without(body, ignored) if is_form else body


def _form_without(body: bytes, names: Collection[str]) -> bytes:
    return _without_pairs(body.decode("latin-1"), names).encode("latin-1")


def _without_pairs(query: str, names: Collection[str]) -> str:
    return "&".join(pair for pair in query.split("&") if _name_in(pair) not in names)


def _name_in(pair: str) -> str:
    name, _, _value = pair.partition("=")
    return unquote_plus(name)
