"""Which cookies count for a session, which are the spider's own, and what a replayed page may put in a jar."""

import re
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from http.cookiejar import http2time  # type: ignore[attr-defined]
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached

from .. import upstream
from ..model.keys import TOKEN, as_bytes, cookies_given, cookies_in
from ..model.notes import NO_JAR
from ..model.patterns import matches_any
from ..store.entry import Entry
from .links import short_hash

if TYPE_CHECKING:
    from tldextract import TLDExtract

# The cookies of these say how a request travels or is counted, and nothing of what a page shows.
INFRASTRUCTURE = {
    "Cloudflare": ("__cf*", "_cfuvid", "cf_clearance", "cf_chl_*", "cf_ob_info", "cf_use_ob"),
    "Akamai": ("_abck", "ak_bmsc", "bm_*", "AKA_A2", "akacd_*", "akaalb_*", "akavpau_*"),
    "Amazon": ("AWSALB*", "AWSELB*", "aws-waf-token"),
    "Azure": ("ARRAffinity*", "ApplicationGatewayAffinity*", "ASLBSA*", "TiPMix", "x-ms-routing-name"),
    "Google": ("GCLB", "GCILB", "_ga", "_ga_*", "_gid", "_gat", "_gat_*", "_gcl_*", "__utm*"),
    "Imperva": ("incap_ses_*", "visid_incap_*", "nlbi_*", "reese84"),
    "other balancers": ("BIGipServer*", "TS01*", "NSC_*", "SERVERID", "ROUTEID", "INGRESSCOOKIE"),
    "other bot managers": ("datadome", "_px", "_px2", "_px3", "_pxhd", "_pxvid", "pxcts", "__ddg*"),
    "other analytics": ("_fbp", "_fbc", "_hjSession*", "_pk_id*", "_pk_ses*", "_clck", "_clsk", "_uetsid", "_uetvid"),
}
# A request may wait in a queue with one value of a cookie, while other responses renew that cookie so many times.
REMEMBERED_VALUES = 512

EXPIRES = re.compile(rb"(?i);\s*expires=([^;]+)")
MAX_AGE = re.compile(rb"(?i);\s*max-age=")

CookieValues = dict[str, bytes]  # by name


@lru_cache(maxsize=1024)
def is_infrastructure(name: str) -> bool:
    """Return whether a cookie is known to be a CDN's, a load balancer's, a bot manager's or for analytics."""
    return any(matches_any(patterns, name) for patterns in INFRASTRUCTURE.values())


def sent_with(request: Request) -> CookieValues:
    """Return the application's cookies in a request's Cookie header."""
    return _of_application(cookies_in(request.headers.getlist("Cookie")))


def set_by(headers: Iterable[str | bytes]) -> CookieValues:
    """Return the application's cookies in some Set-Cookie headers."""
    return _of_application(_pairs_set_by(headers))


def names_set_by(headers: Iterable[str | bytes]) -> list[bytes]:
    """Return the names of all the cookies in some Set-Cookie headers."""
    return [name for name, _ in _pairs_set_by(headers)]


def _pairs_set_by(headers: Iterable[str | bytes]) -> list[tuple[bytes, bytes]]:
    raw_headers = (header.encode("latin-1", "replace") if isinstance(header, str) else header for header in headers)
    return cookies_in([header.partition(b";")[0] for header in raw_headers])


def _of_application(pairs: Iterable[tuple[bytes, bytes]]) -> CookieValues:
    named = ((name.decode("latin-1"), value) for name, value in pairs)
    return {name: value for name, value in named if not is_infrastructure(name)}


def session_name(request: Request) -> Hashable:
    """Return what is equal for the requests of one session: their cookie jar and their site."""
    return jar_key(request), _site(urlparse_cached(request).netloc.rpartition("@")[2].lower())


def jar_key(request: Request) -> Hashable:
    """Return what is equal for the requests that use one cookie jar."""
    if request.meta.get("dont_merge_cookies"):
        return ("no jar",)
    key: Hashable = request.meta.get("cookiejar")
    return key


@lru_cache(maxsize=1024)
def _site(netloc: str) -> str:
    """Return a host's registered domain, with its port if the URL gives one. `www.shop.example` is `shop.example`."""
    host, colon, port = netloc.rpartition(":")
    if not port.isdigit():
        host, colon, port = netloc, "", ""
    is_ip_address = host[-1:].isdigit()
    if host.count(".") > 1 and not is_ip_address:
        parts = _public_suffixes()(host)
        host = f"{parts.domain}.{parts.suffix}" if parts.suffix else ".".join(host.split(".")[-2:])
    return host + colon + port


@lru_cache(maxsize=1)
def _public_suffixes() -> "TLDExtract":
    from tldextract import TLDExtract

    return TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)  # it downloads nothing


class Jars:
    """Follows what goes into one crawl's cookie jars, and from whom."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._from_servers: dict[tuple[Hashable, bytes], deque[bytes]] = {}  # the last values, by jar and name
        self._from_spider: dict[tuple[Hashable, bytes], deque[bytes]] = {}
        self._live: dict[Hashable, set[bytes]] = {}  # by session: those that the server has given in this crawl

    def is_on(self, request: Request) -> bool:
        """Return whether a request has a jar, so that the cookies which it is given are sent back."""
        return upstream.jar_of(self._crawler, request) is not None

    def label(self, request: Request) -> str:
        """Return what a page notes of a request's jar. A name that is new in every run, such as a UUID, is left out."""
        if not self.is_on(request):
            return NO_JAR
        name = request.meta.get("cookiejar")
        return "" if name is None else short_hash(TOKEN.sub(b"", as_bytes(name)))

    def own(self, request: Request) -> list[tuple[bytes, bytes]]:
        """Return the cookies of a request that come from the spider or a middleware, and so are part of its key.

        A cookie stays the spider's own when a server echoes it.
        """
        sent = cookies_in(request.headers.getlist("Cookie"))
        if not sent or not self.is_on(request):
            return sent
        jar = jar_key(request)
        given = cookies_given(request) if request.cookies else ()
        own = []
        for name, value in sent:
            is_from_server = value in self._from_servers.get((jar, name), ())
            if (name, value) in given or not is_from_server:
                _remember(self._from_spider, (jar, name), value)
            if value in self._from_spider.get((jar, name), ()):
                own.append((name, value))
        return own

    def note_download(self, request: Request, headers: Sequence[bytes], opens_session: bool) -> None:
        """Note the Set-Cookie headers of a download. Any of them may hold the session if the page has opened it."""
        live = self._live.setdefault(session_name(request), set())
        for name, value in _pairs_set_by(headers):
            _remember(self._from_servers, (jar_key(request), name), value)
            if opens_session or TOKEN.search(value):
                live.add(name)

    def has_live_cookie(self, request: Request) -> bool:
        """Return whether the server has given a request's session an application's cookie in this crawl."""
        live = self._live.get(session_name(request), ())
        return any(not is_infrastructure(name.decode("latin-1")) for name in live)

    def replayable(self, request: Request, entry: Entry, headers: Sequence[bytes]) -> list[bytes]:
        """Return what a jar is to get of a stored page's Set-Cookie headers.

        None may end a session that is live, and each has the lifetime that it had when it was stored.
        """
        live = self._live.get(session_name(request), ()) if self._live else ()
        kept = []
        for header in headers:
            for name, value in _pairs_set_by([header]):
                _remember(self._from_servers, (jar_key(request), name), value)
                if name not in live:
                    kept.append(_with_old_lifetime(header, entry))
        return kept

    def drop_replayed(self, request: Request, names: Sequence[bytes]) -> None:
        """Take the cookies that a replayed page has set out of its jar, and let no other such page put them back."""
        live = self._live.setdefault(session_name(request), set())
        stale = {name.decode("latin-1") for name in names if name not in live}
        live.update(names)
        jar = upstream.jar_of(self._crawler, request)
        if not stale or jar is None:
            return
        host = "." + (urlparse_cached(request).hostname or "")
        for cookie in list(jar):
            domain = "." + cookie.domain.lstrip(".")
            is_for_host = host.endswith(domain) or domain == host + ".local"
            if cookie.name in stale and is_for_host:
                jar.clear(cookie.domain, cookie.path, cookie.name)


def _remember(values: dict[tuple[Hashable, bytes], deque[bytes]], key: tuple[Hashable, bytes], value: bytes) -> None:
    known = values.get(key)
    if known is None:
        values[key] = deque([value], maxlen=REMEMBERED_VALUES)
    elif known[0] != value:
        known.appendleft(value)


def _with_old_lifetime(header: bytes, entry: Entry) -> bytes:
    """Return a Set-Cookie header with a Max-Age that outranks its date, which may have passed since it was stored."""
    expires = EXPIRES.search(header)
    if expires is None or MAX_AGE.search(header):
        return header
    end = _timestamp(expires[1].decode("latin-1"))
    if end is None:
        return header
    start = _timestamp(entry.head.header("date")) or entry.fetched
    return b"%b; Max-Age=%d" % (header, end - start)


def _timestamp(date: str | None) -> float | None:
    try:
        return http2time(date) if date else None
    except ValueError:
        return None
