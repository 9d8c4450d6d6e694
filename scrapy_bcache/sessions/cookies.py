"""The little that sessions need to know of cookies: which are the spider's own, and which are live."""

import re
from collections.abc import Iterable
from http.cookiejar import http2time  # type: ignore[attr-defined]

from scrapy import Request
from scrapy.crawler import Crawler

from .. import upstream
from ..model.keys import TOKEN, as_bytes, cookies_given, cookies_in
from ..store.entry import Entry
from .steps import Session

EXPIRES = re.compile(rb"(?i);\s*expires=([^;]+)")
MAX_AGE = re.compile(rb"(?i);\s*max-age=")


def names_set_by(headers: Iterable[str | bytes]) -> list[bytes]:
    """Return the names of the cookies in some Set-Cookie headers."""
    return [as_bytes(header).partition(b"=")[0].strip() for header in headers]


class Cookies:
    """Follows the names of the cookies in one crawl's jars."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._from_servers: set[bytes] = set()
        self._from_spider: dict[tuple[Session, bytes], bytes] = {}
        self._live: dict[Session, set[bytes]] = {}  # those that may hold a session that the server has now

    def own(self, session: Session, request: Request, sent: list[bytes]) -> list[tuple[bytes, bytes]]:
        """Return the cookies in a request's Cookie headers that come from the spider, and so are part of its key."""
        for name, value in cookies_given(request) if request.cookies else ():
            self._from_spider[session, name] = value
        pairs = cookies_in(sent)
        if upstream.jar_of(self._crawler, request) is None:
            return pairs
        known = self._from_servers
        return [
            (name, value)
            for name, value in pairs
            if name not in known or self._from_spider.get((session, name)) == value
        ]

    def is_live(self, session: Session) -> bool:
        """Return whether the server has given a session its cookie in this crawl."""
        return bool(self._live.get(session))

    def note_live(self, session: Session, headers: list[bytes], opens_session: bool) -> None:
        """Note the Set-Cookie headers of a download. Any of them may hold the session if the page has opened it."""
        for header, name in zip(headers, names_set_by(headers), strict=True):
            self._from_servers.add(name)
            if opens_session or TOKEN.search(header.partition(b";")[0].partition(b"=")[2]):
                self._live.setdefault(session, set()).add(name)

    def for_jar(self, session: Session, entry: Entry, headers: list[bytes]) -> list[bytes]:
        """Return what a jar is to get of a stored page's Set-Cookie headers.

        None may end a live session, and each has the lifetime that it had when it was stored.
        """
        names, live = names_set_by(headers), self._live.get(session, ())
        self._from_servers.update(names)
        return [
            _with_old_lifetime(header, entry) for header, name in zip(headers, names, strict=True) if name not in live
        ]

    def drop_replayed(self, session: Session, request: Request, names: Iterable[bytes]) -> None:
        """Take a replayed page's cookies out of its jar, and let no other replayed page put them back."""
        live = self._live.setdefault(session, set())
        stale = {name.decode("latin-1") for name in names if name not in live}
        live.update(names)
        jar = upstream.jar_of(self._crawler, request) if stale else None
        host = "." + (request.url.split("/")[2].rpartition("@")[2].partition(":")[0]).lower()
        for cookie in list(jar or ()):
            domain = "." + cookie.domain.lstrip(".")
            if jar and cookie.name in stale and (host.endswith(domain) or domain == host + ".local"):
                jar.clear(cookie.domain, cookie.path, cookie.name)


def _with_old_lifetime(header: bytes, entry: Entry) -> bytes:
    expires = None if MAX_AGE.search(header) else EXPIRES.search(header)
    end = expires and _time(expires[1].decode("latin-1"))
    if end is None:
        return header
    return b"%b; Max-Age=%d" % (header, end - (_time(entry.head.header("date")) or entry.fetched))


def _time(date: str | None) -> float | None:
    try:
        return http2time(date) if date else None
    except ValueError:
        return None
