"""Give each request its route, by the code that has made it."""

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from .. import upstream
from ..model.keys import TOKEN, may_hold_token
from ..model.route import NO_ROUTE, ROUTE_META, Role, Route, Sender
from . import plugin
from .context import Crawl
from .exchange import Exchange, Phase, Source


class Linker:
    """Makes the routes of one crawl's requests."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl

    async def pass_on(self, sender: Sender, request: Request) -> None:
        """Put the route in the meta of a request that a callback or `start()` has yielded."""
        route = self.link(sender, request, is_scheduled=True)
        if route.is_filtered and (sessions := self._crawl.plugins.get(plugin.SESSIONS)):
            route = await sessions.steer(sender, request, route)
        if route is not sender.route:
            request.meta[ROUTE_META] = route.pack()
        else:  # as for most links on most pages
            request.meta[ROUTE_META] = sender.packed = sender.packed or route.pack()

    def link(self, sender: Sender | None, request: Request, is_scheduled: bool) -> Route:
        """Return the route of a new request. A callback that retries its own request rejects its page."""
        crawl = self._crawl
        if sender is None or sender.is_over:
            sender = Sender(Role.NOBODY)
        exchange: Exchange | None = sender.exchange
        is_filtered = is_scheduled and not (request.dont_filter or request.meta.get(upstream.SKIP_FILTER_META))
        if sender.role is Role.CALLBACK and exchange is not None and not is_filtered and _is_retry(request, exchange):
            if exchange.entry is not None:
                exchange.reject()
            return exchange.route_again()._replace(is_scheduled=is_scheduled)

        if sender.route is None:
            is_page = exchange is not None and sender.role is Role.CALLBACK
            sender.route = exchange.route_below() if exchange and is_page else NO_ROUTE
        route = sender.route
        if not (is_filtered and route.is_filtered and crawl.has_stock_filter):
            route = route._replace(
                is_scheduled=is_scheduled,
                is_filtered=is_filtered,
                is_from_spider=self._is_from_spider(sender, request, is_scheduled),
                number=0 if is_filtered and crawl.has_stock_filter else self._count(sender, request),
            )
        if request.method != "GET" or (request.headers and _has_token(request)) or request.cookies:
            crawl.plugins.load(plugin.SESSIONS)
        for path in plugin.SESSIONS, plugin.OLDER:
            if path in crawl.plugins:
                route = crawl.plugins[path].link(sender, request, route)
        return route

    def _is_from_spider(self, sender: Sender, request: Request, is_scheduled: bool) -> bool:
        if sender.role not in (Role.PIPELINE, Role.NOBODY) or self._crawl.command == "shell":
            return True
        spider = self._crawl.spider
        is_spiders = request.callback is not NO_CALLBACK and getattr(request.callback, "__self__", spider) is spider
        return is_scheduled and is_spiders

    def _count(self, sender: Sender, request: Request) -> int:
        """Count a request, and return how many equal ones its sender has made before."""
        crawl = self._crawl
        fingerprint = crawl.key_rules.fingerprint(request)
        if sender.role is Role.CALLBACK:
            number = sender.counts[fingerprint] = sender.counts.get(fingerprint, -1) + 1
            return number
        # There may be millions of these. A resumed crawl makes its start requests once more, and they are no repeats.
        name = crawl.id.encode() + fingerprint[:12]
        crawl.scratch.put(name, (number := crawl.scratch.get(name) or 0) + 1)
        return number

    def is_redirect(self, exchange: Exchange, request: Request) -> bool:
        """Return whether a request that a middleware has put in a response's place follows from it, or retries it."""
        mine, entry = exchange.request, exchange.entry
        if exchange.phase is Phase.ASKING:
            return False
        if request.meta.get("redirect_times", 0) > mine.meta.get("redirect_times", 0):
            return True
        return entry is not None and entry.head.status >= 300 and not _is_same(request, mine)  # as to a mirror

    async def redirect(self, exchange: Exchange, request: Request) -> Route:
        """Return the route of the request to which a response redirects."""
        before, sender = exchange.route, exchange.sender
        if before.is_internal:
            return before
        exchange.count(request)
        route = self.link(sender, request, before.is_scheduled)._replace(
            is_from_spider=before.is_from_spider,
            ancestors=before.ancestors,
            first_method=before.first_method if exchange.request.method == "GET" else exchange.request.method,
            redirects=before.redirects,
            replayed_redirects=before.replayed_redirects,
            is_below_hit=before.is_below_hit or exchange.source is Source.HIT,
        )
        if exchange.entry is not None and exchange.source is Source.DOWNLOAD:
            route = exchange.attach(plugin.SUSPECTS).judge_redirect(exchange, route)
        elif exchange.entry is not None:
            route = route._replace(replayed_redirects=[*before.replayed_redirects, exchange.reference()])
        if route.is_filtered and (sessions := self._crawl.plugins.get(plugin.SESSIONS)):
            route = await sessions.steer(sender, request, route)
        return route


def _is_same(one: Request, other: Request) -> bool:
    return (one.url, one.method, one.body) == (other.url, other.method, other.body)


def _is_retry(request: Request, exchange: Exchange) -> bool:
    """Return whether a callback's request is its own again, after `get_retry_request` or after an error.

    Any other repeat, as for polling or paging, is a request like the rest, with an entry of its own.
    """
    if not (exchange.is_final and _is_same(request, exchange.request)):
        return False
    is_counted = request.meta.get("retry_times", 0) > exchange.request.meta.get("retry_times", 0)
    return bool(is_counted or exchange.problem)


def _has_token(request: Request) -> bool:
    headers = ((name.lower(), value) for name, values in dict.items(request.headers) for value in values)
    return any(may_hold_token(name, value) and TOKEN.search(value) for name, value in headers)
