"""Where each cookie came from, which says whose it is even when its value is new on every run."""

import hashlib
import re
import time
from dataclasses import dataclass, replace
from http.cookiejar import http2time  # type: ignore[attr-defined]

Cookie = tuple[bytes, bytes]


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

    def source_of(self, cookie: Cookie) -> Source:
        return self._sources.get(cookie) or own_source(cookie)

    def add_owner(self, cookies: list[Cookie], source: Source) -> None:
        for cookie in cookies:
            self._sources[cookie] = self.source_of(cookie).joined(source)

    def receive(self, host: bytes, headers: list[bytes], sent: list[Cookie], source: Source) -> None:
        """Note a response's Set-Cookie headers."""
        for header in headers:
            cookie, attributes = _parse_set_cookie(header)
            if _is_removal(cookie, attributes) and any(
                c[0] == cookie[0] and self.source_of(c).owners for c in sent
            ):
                # A logout: the cookies that are left no longer stand for the same user.
                logout = Source(frozenset([token(b"removed", cookie[0])]))
                self.add_owner([other for other in sent if self.source_of(other).owners], logout)
                source = source.joined(logout)
        for header in headers:
            cookie, attributes = _parse_set_cookie(header)
            slot = (attributes.get(b"domain", host).lstrip(b"."), attributes.get(b"path", b""), cookie[0])
            old = self._slots.get(slot)
            if old is not None and old != cookie:
                self._sources.pop(old, None)
            self._slots[slot] = cookie
            known = self._sources.get(cookie) or (own_source(cookie) if cookie in sent else None)
            if known is None:
                self._sources[cookie] = source
            elif not (known.owners and cookie in sent):  # merely renewing a session makes no new user
                self._sources[cookie] = replace(known.joined(source), setter=known.setter)


def _parse_set_cookie(header: bytes) -> tuple[Cookie, dict[bytes, bytes]]:
    first, *rest = map(parse_cookie, header.split(b";"))
    return first, {name.lower(): value for name, value in rest}


def _is_removal(cookie: Cookie, attributes: dict[bytes, bytes]) -> bool:
    expires = http2time(attributes[b"expires"].decode("latin-1")) if b"expires" in attributes else None
    # A replayed cookie can be past its date without anyone having logged out, so only a date long gone counts.
    long_gone = expires is not None and expires < time.time() - 5 * 365 * 86400
    return (
        cookie[1] in (b"", b"deleted")
        or long_gone
        or bool(re.fullmatch(rb"0|-\d+", attributes.get(b"max-age", b"")))
    )
