"""Replayed sessions: keep their cookies from doing harm, and open them again before a download needs them."""

import logging
import secrets
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from scrapy import Request
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from ...entry import without_userinfo
from ...errors import SessionExpired
from ...heads import REDIRECTS, is_outage
from ...keys.conditions import cookies_of
from ...keys.trail import (
    Jar,
    Reply,
    SetCookie,
    Trail,
    kept_value,
    parse_cookie_header,
    parse_set_cookie,
)
from ...policy import Entry, Policy
from ...waiting import Bell
from ..cache import Cache
from . import forms

logger = logging.getLogger("scrapy_bcache")

# Downloads a request past the cache, and follows no redirect.
Send = Callable[[Request], Awaitable[Response]]

MAX_FRESH_PAGES = 16


@dataclass
class Opener:
    """A replayed request that had a part in opening a session: a step, a repeat, or one that was given a cookie."""

    request: Request
    trail: Trail
    earlier: list[int]  # the openers that it needs itself
    reply: Reply
    steps: str  # those of its descendants
    cache: Cache
    key: bytes
    status: int
    location: str | None
    is_sent: bool = False
    failure: SessionExpired | None = None


class Session:
    """One of Scrapy's cookie jars, as the cache follows it.

    A replayed login leaves cookies in the jar that the server may have forgotten. That does no harm while every page is
    a hit. Before the first download that would send them, `revive` sends the requests that opened the session again.
    """

    def __init__(self, middleware: CookiesMiddleware | None, name: Any) -> None:
        self.jar = Jar()
        self._middleware, self._name = middleware, name
        self._live: set[tuple[str, str, str]] = set()  # the cookies whose value the server has given in this crawl
        # Trails hold these numbers and may come from another process, whose numbers must mean nothing here.
        self._numbers = count(secrets.randbits(60) + 1)
        self._openers: dict[int, Opener] = {}
        self._steps: list[int] = []
        self._setters_sent: dict[str, str] = {}
        self._fresh_pages: dict[str, Response] = {}  # by the key of the replayed page
        self._tokens: dict[str, str] = {}  # the new session's values for the old one's
        self._is_reviving = self._was_revived = False
        self._bell = Bell()

    @property
    def has_jar(self) -> bool:
        return self._middleware is not None

    def adopt(self, trail: Trail) -> Trail:
        """Return the trail of a request that has no parent, and so comes after all the steps taken with this jar."""
        last = self._steps[-1] if self._steps else 0
        return trail._replace(
            steps=self.jar.steps, has_cached_step=self.jar.has_cached_step, opener=-last, is_orphan=True
        )

    def number_for(self, reply: Reply) -> int:
        """Return a new opener's number if this replayed reply is one, and otherwise 0."""
        gives = (
            (held := self.jar.holds(given)) is None or (reply.is_redirect and held.value != kept_value(given.value))
            for given in reply.cookies
            if not given.is_removal
        )
        return next(self._numbers) if reply.is_step or reply.is_tied or any(gives) else 0

    def add_opener(self, request: Request, trail: Trail, reply: Reply, steps: str, cache: Cache, entry: Entry) -> None:
        """Keep a replayed request, so that it can be sent again if a download needs its session."""
        head, earlier = entry.head, self._openers_of(request, trail)
        location = head.header("location") if head.status in REDIRECTS else None
        copy = request.replace(errback=None, cb_kwargs={})  # no callback will get it, and they may hold a response
        opener = Opener(copy, trail, earlier, reply, steps, cache, entry.key, head.status, location)
        self._openers[reply.opener] = opener
        if reply.is_step:
            self._steps.append(reply.opener)

    def receive(self, reply: Reply, steps: str, own: Collection[tuple[str, str]], live: Collection[str]) -> list[bool]:
        """Note a reply, whose cookies with the names in `live` are fresh from the server.

        Return for each of its cookies whether Scrapy's jar may have it. A replayed one must not end a live session.
        """
        allowed = [given.name in live or not self._would_end_session(given) for given in reply.cookies]
        taken = [given for given, is_allowed in zip(reply.cookies, allowed, strict=True) if is_allowed]
        for given in taken:
            (self._live.add if given.name in live else self._live.discard)((given.name, given.domain, given.path))
        self.jar.receive(reply if all(allowed) else reply._replace(cookies=taken), steps, own)
        return allowed

    async def wait_until_steady(self, request: Request) -> None:
        """Wait while the session is being opened again, and then give the request the jar's new cookies."""
        while self._is_reviving:
            await self._bell.wait()
        if self._was_revived and self._middleware is not None:
            self._middleware.process_request(request)

    async def revive(
        self, request: Request, trail: Trail, cache: Cache | None, send: Send, *, is_tied: bool, is_second: bool
    ) -> Request:
        """Send again whatever replayed requests opened the session that a download needs.

        If the request `is_tied` to its parent, that one has changed the session in some way, and is sent again too.
        If it `is_second` to an equal request that was replayed elsewhere, so is that one.
        Return the request, or a copy of it in which the tokens of a replayed form are those of the new session.
        """
        if not self._openers:
            return request
        await self.wait_until_steady(request)
        self._is_reviving = True
        try:
            openers = self._with_earlier(self._openers_of(request, trail))
            if failure := next((opener.failure for opener in openers if opener.failure), None):
                raise failure
            # A repeat is sent no more often than the spider asked for it, as each time may turn a page.
            done = {opener.key.hex() for opener in openers if opener.reply.is_tied or not opener.is_sent}
            for opener in [opener for opener in openers if not opener.is_sent]:
                if opener.reply.is_tied:
                    await self._send_parent(opener.request, opener.trail, done, send)
                await self._send_again(opener, openers, send)
            await self._set_choices(request, trail, send)
            if is_second and openers and request.method == "GET":
                await self._get(request.url, request, trail.parent_mark, trail.steps, send)
            if is_tied and openers:
                await self._send_parent(request, trail, done, send)
            copy = await self._with_fresh_tokens(request, trail, cache, openers, send) if openers else request
        finally:
            self._is_reviving = False
            self._bell.ring()
        await self.wait_until_steady(request)
        return copy

    def needs_reviving(self, request: Request, trail: Trail) -> bool:
        """Return whether a download of this request would depend on replayed requests that haven't been sent again."""
        return not all(opener.is_sent for opener in self._with_earlier(self._openers_of(request, trail)))

    def note_refetch(self, trail: Trail, key: bytes) -> None:
        """Note that a repeat that was replayed has now reached the server. `trail` is that of its descendants."""
        opener = self._openers.get(trail.opener)
        if opener is not None and opener.key == key and opener.reply.is_tied:
            opener.is_sent = True

    def forget_openers(self, request: Request, trail: Trail) -> None:
        """Have the next run open a request's session live, as the server has refused a step of the reopened one."""
        for opener in self._with_earlier(self._openers_of(request, trail)):
            opener.cache.forget([opener.key])

    def _would_end_session(self, given: SetCookie) -> bool:
        held = self.jar.holds(given)
        is_live = (given.name, given.domain, given.path) in self._live
        return held is not None and is_live and bool(held.owner or not held.is_choice)

    def _openers_of(self, request: Request, trail: Trail) -> list[int]:
        """Return the openers that a request needs. A negative number stands for all the steps up to that one."""
        url = urlparse_cached(request)
        sent = (self.jar.find(*cookie) for cookie in parse_cookie_header(request.headers.getlist("Cookie")))
        cookies = [*filter(None, sent), *(cookie for cookie in trail.cookies if cookie.goes_to(url))]
        numbers = [trail.opener, *(cookie.opener for cookie in cookies)]
        return [number for number in numbers if abs(number) in self._openers]

    def _with_earlier(self, numbers: Iterable[int]) -> list[Opener]:
        """Return these openers and all that they need, in the order in which they were replayed."""
        found, todo, steps_taken = set(), list(numbers), 0
        while todo:
            if (number := todo.pop()) < 0:
                steps = self._steps[steps_taken : bisect_right(self._steps, -number)]
                todo += steps
                steps_taken += len(steps)
            elif number not in found:
                found.add(number)
                todo += self._openers[number].earlier
        return [self._openers[number] for number in sorted(found)]

    async def _send_again(self, opener: Opener, chain: list[Opener], send: Send) -> None:
        # The old session may still be alive, and in whatever state its last user left it.
        self._drop_replayed_cookies([given for each in chain for given in each.reply.cookies])
        request = await self._with_fresh_tokens(opener.request.replace(), opener.trail, opener.cache, chain, send)
        response = await send(request)
        if is_outage(response.status):
            raise ConnectionError(f"opening the session again at {_shown(request)} got status {response.status}")
        self._take_live(opener.reply, opener.steps, request, response)
        self._keep_fresh_page(opener.key.hex(), response)
        location = response.headers.get("Location") if response.status in REDIRECTS else None
        now = response.status, location and location.decode("latin-1")
        if opener.reply.is_step and now != (opener.status, opener.location):
            how = f"status {response.status}" if response.status != opener.status else "another redirect"
            raise self._fail(chain, f"{request.method} {_shown(request)} now answers with {how}")
        opener.is_sent = True

    async def _send_parent(self, request: Request, trail: Trail, done: Collection[str], send: Send) -> None:
        """Send a request's parent again if that was a replayed GET, unless its key is among those that are `done`."""
        if trail.form and trail.form[1] and trail.form[0] not in done:
            await self._get(trail.form[1], request, trail.parent_mark, trail.steps, send)

    def _drop_replayed_cookies(self, cookies: list[SetCookie]) -> None:
        self._was_revived = True
        names = {given.name for given in cookies if (given.name, given.domain, given.path) not in self._live}
        jar = self._middleware.jars[self._name] if self._middleware and names else None
        for cookie in list(jar or ()):
            history = self.jar.find(cookie.name, (cookie.value or "").strip('"'))
            if jar is not None and cookie.name in names and history is not None and history[:3] not in self._live:
                jar.clear(cookie.domain, cookie.path, cookie.name)

    def _take_live(self, like: Reply, steps: str, request: Request, response: Response) -> None:
        """Note the cookies of a page that was fetched again. They stand for what those of its replay stood for."""
        url = urlparse_cached(request)
        cookies = [parse_set_cookie(header.decode("latin-1"), url) for header in response.headers.getlist("Set-Cookie")]
        owner = steps if like.is_step else like.owner
        reply = like._replace(url=url, cookies=cookies, is_step=False, is_replayed=False, owner=owner)
        self.receive(reply, steps, (), {given.name for given in cookies})

    async def _set_choices(self, request: Request, trail: Trail, send: Send) -> None:
        """Fetch again the replayed pages that chose a short value, where the jar has another by now."""
        if not (self._was_revived and self._middleware):
            return
        self._middleware.process_request(request)
        sent = dict(parse_cookie_header(request.headers.getlist("Cookie")))
        for name, (cookie, _) in cookies_of(trail, self.jar, urlparse_cached(request), ()).items():
            if cookie.setter not in ("", self._setters_sent.get(name)) and sent.get(name) != cookie.value:
                self._setters_sent[name] = cookie.setter
                await self._get(cookie.setter, request, cookie.changed, cookie.owner, send)

    async def _get(self, url: str, like: Request, mark: str, owner: str, send: Send) -> Response:
        request = like.replace(url=url, method="GET", body=b"")
        for name in ("Content-Type", "Content-Length"):
            request.headers.pop(name, None)
        response = await send(request)
        reply = Reply(urlparse_cached(request), "", "", mark, False, False, True, owner=owner)
        self._take_live(reply, "", request, response)
        return response

    async def _with_fresh_tokens(
        self, request: Request, trail: Trail, cache: Cache | None, chain: list[Opener], send: Send
    ) -> Request:
        """Return a step with the tokens of the new session in the place of those that it copied from replayed pages."""
        if cache is None or request.method in ("GET", "HEAD"):
            return request
        givers = [(one.key.hex(), "") for one in chain if one.is_sent and not one.reply.is_step]
        for key, url in [*([trail.form] if trail.form else ()), *givers]:
            old = await cache.read(partial(_look_up, bytes.fromhex(key)))
            copied = (
                forms.copied_values(request, old.body, key in self._fresh_pages) - self._tokens.keys() if old else ()
            )
            if copied and url and key not in self._fresh_pages:
                self._keep_fresh_page(key, await self._get(url, request, trail.parent_mark, trail.steps, send))
            if copied and key in self._fresh_pages:
                renewed = forms.renewed_values(request, copied, self._fresh_pages[key])
                if renewed is None:
                    cache.forget([bytes.fromhex(key)])
                    raise self._fail(chain, f"{request.method} {_shown(request)} sends a token of the old session")
                self._tokens.update(renewed)
        return forms.with_values(request, self._tokens)

    def _keep_fresh_page(self, key: str, response: Response) -> None:
        self._fresh_pages[key] = response.replace()  # Scrapy pauses the crawl while too many of its own are alive
        if len(self._fresh_pages) > MAX_FRESH_PAGES:
            del self._fresh_pages[next(iter(self._fresh_pages))]

    def _fail(self, chain: list[Opener], cause: str) -> IgnoreRequest:
        error = SessionExpired(
            f"A download needs a session that was replayed from the cache, and it can't be opened again: {cause}. "
            "Its pages that aren't cached are left out. Run the crawl again, and it will open the session live."
        )
        logger.error("%s", error)
        for opener in chain:
            opener.failure = error
            opener.cache.forget([opener.key])
        return error


def _look_up(key: bytes, policy: Policy) -> Entry | None:
    return policy.look_up(key)


def _shown(request: Request) -> str:
    return without_userinfo(request.url).partition("?")[0]
