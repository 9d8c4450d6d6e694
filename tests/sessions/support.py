"""A site whose pages are plain functions of a visitor's session, and spiders that are plain tables."""

import secrets
import threading
from urllib.parse import parse_qsl, urlsplit

import scrapy
from scrapy.core.scheduler import Scheduler

from tests.support.site import Reply


class Visitors:
    """Gives each new visitor a session cookie. A page is a function of the session and the request's parameters."""

    def __init__(self, site):
        self.site, self.sessions, self._lock = site, {}, threading.Lock()

    def __setitem__(self, path, page):
        self.site[path] = lambda seen: self._answer(seen, page)

    def _answer(self, seen, page):
        given = dict(parse_qsl(urlsplit(seen.path).query) + parse_qsl(seen.body.decode()))
        with self._lock:
            sid, headers = seen.cookies.get("sid"), {}
            if sid not in self.sessions:
                self.sessions[sid := secrets.token_hex(16)] = {}
                headers["Set-Cookie"] = f"sid={sid}"
            reply = page(self.sessions[sid], given)
        reply = reply if isinstance(reply, Reply) else Reply(reply or "<p>done</p>")
        reply.headers = {**headers, **reply.headers}
        return reply


def heading(*parts):
    return f"<h1>{' '.join(map(str, parts))}</h1>"


class Tree(scrapy.Spider):
    """Makes the requests of `tree`, a dict from each request to the dict of those that its page leads to.

    A request is a path, with the body of a POST after a space. `options` has further arguments for some of them.
    """

    name = "tree"
    options = {}

    async def start(self):
        for request in self.requests(self.tree):
            yield request

    def requests(self, tree):
        for text, below in tree.items():
            path, _, body = text.partition(" ")
            options = {"method": "POST" if body else "GET", "body": body, **self.options.get(text, {})}
            yield scrapy.Request(self.origin + path, cb_kwargs={"text": text, "below": below}, **options)

    def parse(self, response, text, below):
        if shown := response.css("h1::text").get():
            yield {"asked": text, "shown": shown}
        yield from self.requests(below or {})


def chain(*requests):
    """The tree in which each request leads to the next."""
    return {requests[0]: chain(*requests[1:])} if requests else {}


class InTurn(Scheduler):
    """Gives out a request only when the callback before it has ended, so that the order doesn't depend on timing."""

    def next_request(self):
        return super().next_request() if self.crawler.engine.scraper.slot.is_idle() else None
