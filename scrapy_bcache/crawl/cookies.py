"""Where each cookie came from, which says whose it is even when its value is new on every run."""

import hashlib
import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from http.cookiejar import http2time  # type: ignore[attr-defined]
from urllib.parse import ParseResult

Cookie = tuple[bytes, bytes]

MAX_REPLACED = 1000


@dataclass(frozen=True)
class Source:
    owners: frozenset[bytes] = frozenset()  # the logins and credentials that led to it
    cached_login: bool = False
    live_login: bool = False
    setter: bytes = b""  # the request that set it; empty if the spider did

    def joined(self, other: "Source") -> "Source":
        cached, live = self.cached_login or other.cached_login, self.live_login or other.live_login
        return Source(self.owners | other.owners, cached, live, self.setter)


def token(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(len(part).to_bytes(8, "big") + part for part in parts)).digest()


def own_source(cookie: Cookie) -> Source:
    """A cookie that the spider set counts by its value."""
    return Source(frozenset([token(b"cookie", *cookie)]))


def parse_cookie(pair: bytes) -> Cookie:
    name, _, value = pair.partition(b"=")
    return name.strip(), value.strip().strip(b'"')


class Jar:
    """The sources of the cookies in one of Scrapy's jars."""

    def __init__(self) -> None:
        self._sources: dict[Cookie, Source] = {}
        self._slots: dict[tuple[bytes, ...], Cookie] = {}
        # A request that is under way may still carry a cookie that has just been replaced.
        self._replaced: OrderedDict[Cookie, Source] = OrderedDict()

    def source_of(self, cookie: Cookie) -> Source:
        return self._sources.get(cookie) or self._replaced.get(cookie) or own_source(cookie)

    def add_owner(self, cookies: list[Cookie], source: Source) -> None:
        for cookie in cookies:
            self._sources[cookie] = self.source_of(cookie).joined(source)

    def receive(self, url: ParseResult, headers: list[bytes], sent: list[Cookie], source: Source) -> None:
        """Note a response's Set-Cookie headers."""
        received = [_parse_set_cookie(header) for header in headers]
        owned = [cookie for cookie in sent if self.source_of(cookie).owners]
        for cookie, attributes in received:
            if any(name == cookie[0] for name, _ in owned) and _is_removal(cookie, attributes):
                # A logout: the cookies that are left no longer stand for the same user.
                logout = Source(frozenset([token(b"removed", cookie[0])]))
                self.add_owner(owned, logout)
                source = source.joined(logout)
        for cookie, attributes in received:
            domain = attributes.get(b"domain") or (url.hostname or "").encode()
            path = attributes.get(b"path") or url.path.rpartition("/")[0].encode()
            self._fill((domain.lstrip(b"."), path, cookie[0]), cookie)
            known = self._sources.get(cookie) or (own_source(cookie) if cookie in sent else None)
            if known is None:
                self._sources[cookie] = source
            elif cookie not in owned:  # merely renewing a session makes no new user
                self._sources[cookie] = known.joined(source)

    def _fill(self, slot: tuple[bytes, ...], cookie: Cookie) -> None:
        old, self._slots[slot] = self._slots.get(slot), cookie
        if old is not None and old != cookie and old in self._sources:
            self._replaced[old] = self._sources.pop(old)
            if len(self._replaced) > MAX_REPLACED:
                self._replaced.popitem(last=False)


def _parse_set_cookie(header: bytes) -> tuple[Cookie, dict[bytes, bytes]]:
    first, *rest = map(parse_cookie, header.split(b";"))
    return first, {name.lower(): value for name, value in rest}


def _is_removal(cookie: Cookie, attributes: dict[bytes, bytes]) -> bool:
    expires = http2time(attributes[b"expires"].decode("latin-1")) if b"expires" in attributes else None
    # A replayed cookie can be past its date without anyone having logged out, so only a date long gone counts.
    long_gone = expires is not None and expires < time.time() - 5 * 365 * 86400
    return (
        cookie[1] in (b"", b"deleted") or long_gone or bool(re.fullmatch(rb"0|-\d+", attributes.get(b"max-age", b"")))
    )
