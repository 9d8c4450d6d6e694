"""The trail: what each request inherits from the response that led to it.

A *step* is a request that may have changed the state of a session, such as a login or a search. A *mark* stands for
the crawl that first stored a page. The pages of one crawl have the same mark, because the dupe filter chose by chance
which of them led to a request.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Container, Iterable, Sequence
from http.cookiejar import http2time  # type: ignore[attr-defined]
from typing import Any, NamedTuple
from urllib.parse import ParseResult

from .request import short_hash

LONGEST_CHOICE = 15
MAX_TRAIL_COOKIES = 64
MAX_REPLACED_COOKIES = 1000
# The one rule that goes by a word. A GET that logs in the visitor's own cookie has no shape that gives it away, and
# if this takes another GET for one, that costs only downloads.
PASSWORD_PARAMETER = re.compile(r"(?i)(^|&)([^=&]*pass(w|code|phrase)[^=&]*|pass|pwd?|secret|otp|pin)=")


class SetCookie(NamedTuple):
    """A parsed Set-Cookie header."""

    name: str
    value: str
    domain: str  # with a leading dot if subdomains get it too
    path: str
    lifetime: float | None  # seconds from the moment of the response, or None for a session cookie

    @property
    def is_removal(self) -> bool:
        return self.lifetime is not None and self.lifetime <= 0


class Cookie(NamedTuple):
    """A cookie that a server has set, with its history."""

    name: str
    domain: str
    path: str
    value: str  # a hash, if it is a token
    opened: str  # the mark of the page that first gave it, or that last changed it in a redirect
    changed: str  # the mark of the page that last changed it
    owner: str = ""  # the steps or credentials that it stands for
    by_query: bool = False  # it was given for a URL with a query, which may have been a login
    opener: int = 0  # the replayed request that opened its session, if any
    setter: str = ""  # the URL of the replayed page that last changed its short value, if any

    @property
    def is_choice(self) -> bool:
        """Whether the value is short enough to be a choice, such as a currency. A longer one is a token."""
        return len(self.value) <= LONGEST_CHOICE

    def goes_to(self, url: ParseResult) -> bool:
        """Return whether the cookie's domain and path cover a URL."""
        host = url.hostname or ""
        is_home = f".{host}".endswith(self.domain) if self.domain.startswith(".") else host == self.domain
        return is_home and f"{url.path}/".startswith(self.path.rstrip("/") + "/")


class Trail(NamedTuple):
    """What a request's ancestors did."""

    crawl: str  # the mark of the crawl that the first ancestor belonged to
    parent: str = ""  # stands for the response that led to the request
    parent_asked: str = ""  # is equal for all repeats of that response's request
    parent_mark: str = ""
    steps: str = ""  # a hash of the steps among the ancestors
    cookies: tuple[Cookie, ...] = ()
    has_cached_step: bool = False
    opener: int = 0  # the last step or repeat that was replayed; if negative, all its jar's steps up to that one
    is_orphan: bool = False  # it has no parent, and comes after whatever its cookie jar has seen
    form: tuple[str, ...] = ()  # the key and URL of the parent, if that was replayed in a session
    process: str = ""  # the one whose jar got the first of the cookies; no other has that session

    def with_parent_of(self, other: "Trail") -> "Trail":
        """Return this trail as if it came from the same response as another."""
        return self._replace(parent=other.parent, parent_asked=other.parent_asked, parent_mark=other.parent_mark)

    def pack(self) -> list[Any]:
        """Return the trail as plain data, which any queue can store."""
        data: list[Any] = list(self)
        data[_COOKIES] = [list(cookie) for cookie in self.cookies]
        return data

    @classmethod
    def unpack(cls, data: Sequence[Any]) -> "Trail":
        """Undo `pack`. A queue may have turned tuples into lists."""
        fields = list(data)
        fields[_COOKIES], fields[_FORM] = tuple(map(Cookie._make, data[_COOKIES])), tuple(data[_FORM])
        return cls._make(fields)


_COOKIES, _FORM = map(Trail._fields.index, ("cookies", "form"))


class Reply(NamedTuple):
    """What the rules need to know of a response, live or replayed."""

    url: ParseResult
    place: str  # stands for this response, and is the same in every run
    asked: str  # stands for its request, and is the same for every repeat of it
    mark: str
    is_redirect: bool
    is_step: bool
    is_cached: bool  # later runs will replay it
    cookies: Sequence[SetCookie] = ()
    owner: str = ""  # the credentials of its request, or else the owner of the cookies that were sent
    opener: int = 0  # set if it was replayed, and has to be sent again to open its session
    is_replayed: bool = False
    is_tied: bool = False  # it is a hit on a request that is repeated in its session, as a GET for the next page is
    process: str = ""  # the one that has received it


def is_step(method: str, query: str, has_cookies: bool, is_redirect: bool) -> bool:
    """Return whether a request is a step. One that redirects is, since its target may be what sets the cookie."""
    return (has_cookies or is_redirect) and (method not in ("GET", "HEAD") or bool(PASSWORD_PARAMETER.search(query)))


def follow(trail: Trail, reply: Reply) -> Trail:
    """Return the trail of the requests that a reply leads to."""
    steps, cookies = trail.steps, trail.cookies
    if reply.is_step:
        steps = short_hash(steps.encode(), reply.place.encode())
        # Many sites log in the session that the form was served with, and set no cookie.
        cookies = tuple(cookie._replace(owner=steps) if cookie.goes_to(reply.url) else cookie for cookie in cookies)
    if reply.cookies:
        slots = {cookie[:3]: cookie for cookie in cookies}
        for given in reply.cookies:
            slot = given.name, given.domain, given.path
            before = slots.pop(slot, None)
            if not given.is_removal:
                slots[slot] = _received(before, given, reply, steps)
        cookies = tuple(slots.values())[-MAX_TRAIL_COOKIES:]
    return Trail(
        crawl=trail.crawl,
        parent=reply.place,
        parent_asked=reply.asked,
        parent_mark=reply.mark,
        steps=steps,
        cookies=cookies,
        has_cached_step=trail.has_cached_step or (reply.is_step and reply.is_cached),
        opener=reply.opener if (reply.is_step or reply.is_tied) and reply.opener else trail.opener,
        process=(trail.process or reply.process) if cookies else "",
    )


def kept_value(value: str) -> str:
    """Return a cookie's value as trails keep it. A token is hashed, since a queue may write the trail to disk."""
    return value if len(value) <= LONGEST_CHOICE else short_hash(value.encode())


def _received(before: Cookie | None, given: SetCookie, reply: Reply, steps: str) -> Cookie:
    value = kept_value(given.value)
    if before is not None and before.value == value:
        return before._replace(owner=steps) if reply.is_step else before
    owner = steps if reply.is_step else reply.owner
    cookie = Cookie(given.name, given.domain, given.path, value, reply.mark, reply.mark, owner)
    if before is None or reply.is_redirect or reply.is_step:
        return cookie._replace(by_query=bool(reply.url.query or (before and before.by_query)), opener=reply.opener)
    setter = reply.url.geturl() if reply.is_replayed and cookie.is_choice else ""
    return cookie._replace(opened=before.opened, by_query=before.by_query, opener=before.opener, setter=setter)


class Jar:
    """The history of the cookies in one of Scrapy's jars, whichever branch of the crawl they came from."""

    def __init__(self, forgets: bool = True) -> None:
        """Unless it `forgets`, it keeps the history of every value that a cookie has ever had."""
        self._forgets = forgets
        self.has_cached_step = False
        self._steps = 0
        self._slots: dict[tuple[str, ...], Cookie] = {}
        self._by_value: dict[tuple[str, str], Cookie] = {}
        # A request that is under way may still carry a cookie that has just been replaced.
        self._replaced: OrderedDict[tuple[str, str], Cookie] = OrderedDict()

    @property
    def steps(self) -> str:
        """A hash of the steps taken with this jar so far, in whatever order."""
        return f"{self._steps:x}" if self._steps else ""

    def find(self, name: str, value: str) -> Cookie | None:
        """Return the history of a cookie, or None if no server has set it."""
        pair = name, kept_value(value)
        return self._by_value.get(pair) or self._replaced.get(pair)

    def holds(self, given: SetCookie) -> Cookie | None:
        """Return the cookie that this header would replace."""
        return self._slots.get((given.name, given.domain, given.path))

    def receive(self, reply: Reply, steps: str, own: Container[tuple[str, str]] = ()) -> None:
        """Note a reply, whose descendants have `steps`. The spider's `own` cookies stay its own if they come back."""
        if reply.is_step:
            self._steps += int(steps, 16)
            self.has_cached_step |= reply.is_cached
        for given in reply.cookies:
            slot = given.name, given.domain, given.path
            before = self._slots.pop(slot, None)
            if before is not None:
                self._replaced[before.name, before.value] = self._by_value.pop((before.name, before.value), before)
                if self._forgets and len(self._replaced) > MAX_REPLACED_COOKIES:
                    self._replaced.popitem(last=False)
            if not given.is_removal and (given.name, given.value) not in own:
                cookie = self._slots[slot] = _received(before, given, reply, steps)
                self._by_value[cookie.name, cookie.value] = cookie


def parse_cookie_header(values: Iterable[bytes]) -> list[tuple[str, str]]:
    """Return the names and values in a request's Cookie headers."""
    return [_pair(pair) for value in values for pair in value.decode("latin-1").split(";") if pair.strip()]


def parse_set_cookie(header: str, url: ParseResult, date: float | None = None) -> SetCookie:
    """Parse a Set-Cookie header that a response from `url` had at the time `date`."""
    (name, value), *rest = map(_pair, header.split(";"))
    attributes = {key.lower(): text for key, text in rest}
    lifetime = None
    if re.fullmatch(r"-?\d{1,18}", attributes.get("max-age", "")):
        lifetime = float(attributes["max-age"])
    elif (expires := parse_date(attributes.get("expires"))) is not None:
        lifetime = expires - (time.time() if date is None else date)
    domain = "." + attributes["domain"].lower().lstrip(".") if attributes.get("domain") else url.hostname or ""
    return SetCookie(name, value, domain, attributes.get("path") or url.path.rpartition("/")[0] or "/", lifetime)


def parse_date(text: str | None) -> float | None:
    """Return the time in an HTTP date, or None if it isn't one."""
    try:
        return http2time(text) if text else None
    except ValueError:
        return None


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip(), value.strip().strip('"')
