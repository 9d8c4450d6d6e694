"""Give `scrapy shell`, `fetch` and `parse` a stored page, although they don't come to it by its route."""

import logging
from dataclasses import replace
from datetime import datetime
from urllib.parse import unquote

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.spider import DefaultSpider

from ..crawl.coordinator import Coordinator
from ..crawl.decide import Decision, Situation, decide
from ..crawl.exchange import Exchange
from ..crawl.plugin import Plugin
from ..errors import BCacheError
from ..model.http import is_for_robots
from ..store.cache import Cache
from ..store.entry import Entry
from ..store.location import DATABASE_FILE, Location

logger = logging.getLogger("scrapy_bcache")


class Commands(Plugin[Exchange]):
    """Serves the latest whole copy of a URL, from any policy of the project if no spider is known."""

    def adapt(self, request: Request) -> None:
        """See a request before it enters the downloader."""
        crawl = Coordinator.of(self.crawler).crawl
        if crawl.command == "shell" and request.callback is NO_CALLBACK and not is_for_robots(request):
            request.callback = None  # it is a page, which BCACHE_RENDER covers, and no file
        options = crawl.options
        is_known = type(crawl.spider) is not DefaultSpider or options.policy or "bcache_policy" in request.meta
        if is_known or options.database_url:
            return
        latest = []
        for database in options.folder.glob(f"*/{DATABASE_FILE}"):
            try:
                with Cache.at(Location(database.parent, None, options.data_url), read_only=True) as cache:
                    entries = _copies(cache, crawl.shown(request.url))
            except BCacheError:
                continue  # it is that policy's own commands that are to say what is wrong with it
            latest += [(not entry.is_trimmed, entry.fetched, unquote(database.parent.name)) for entry in entries]
        if latest:
            request.meta["bcache_policy"] = max(latest)[2]

    async def find(self, exchange: Exchange) -> Request | None:
        crawl, request, place, lookup = exchange.crawl, exchange.request, exchange.place, exchange.lookup
        assert place is not None and lookup is not None
        if place.good or crawl.command == "check" or request.method != "GET" or place.identity.has_credentials:
            return None
        whole = [
            entry for entry in await lookup.store.read(_copies, crawl.shown(request.url)) or () if not entry.is_trimmed
        ]
        entry = max(whole, key=lambda one: (one.head.status < 300, one.fetched), default=None)
        situation = Situation(crawl_started=lookup.store.began)
        # What these commands download must never replace the page of a route that they didn't take.
        if entry and decide(request, entry, crawl.options, lookup.cache.now(), situation) is Decision.HIT:
            exchange.take_place(replace(place, good=entry, suspect=None))
        return None

    def restore(self, exchange: Exchange, entry: Entry, response: Response) -> Response:
        if exchange.lookup is not None and not is_for_robots(exchange.request):
            when = datetime.fromtimestamp(entry.fetched)
            logger.info(
                "%s is the copy in the policy %r, fetched %s",
                entry.url,
                exchange.lookup.cache.name,
                f"{when:%Y-%m-%d %H:%M}",
            )
        return response


def _copies(cache: Cache, url: str) -> list[Entry]:
    return [entry for entry in cache.newest_at(url) if entry.head.method == "GET" and not entry.head.suspicion]
