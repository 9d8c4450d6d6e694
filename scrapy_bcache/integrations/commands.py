"""Give `scrapy shell`, `fetch` and `parse` a stored page, although they don't come to it by its route."""

import logging
from datetime import datetime
from urllib.parse import unquote

from scrapy import Request
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.spider import DefaultSpider

from ..errors import BCacheError
from ..model.http import is_for_robots
from ..runtime.context import Crawl
from ..runtime.decide import Situation, decide
from ..runtime.lookup import Lookup
from ..runtime.outcome import Decision, Found, Outcome
from ..store.cache import Cache
from ..store.entry import Entry
from ..store.location import DATABASE_FILE, Location

logger = logging.getLogger("scrapy_bcache")


class Commands:
    """Serves the latest whole copy of a URL, from any policy of the project if no spider is known."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl

    def adapt(self, request: Request) -> None:
        """See a request before it enters the downloader, and choose its policy if nothing else does."""
        crawl, options = self._crawl, self._crawl.options
        if crawl.command == "shell" and request.callback is NO_CALLBACK and not is_for_robots(request):
            request.callback = None  # it is a page, which BCACHE_RENDER covers, and no file
        has_spider = type(crawl.spider) is not DefaultSpider
        has_policy = has_spider or options.policy or "bcache_policy" in request.meta
        if has_policy or options.database_url:
            return
        if policy := self._policy_with_best_copy(crawl.shown(request.url)):
            request.meta["bcache_policy"] = policy

    def _policy_with_best_copy(self, url: str) -> str | None:
        """Return the name of the policy that has the latest whole copy of a URL, or else the latest trimmed one."""
        options = self._crawl.options
        policies: dict[Entry, str] = {}
        for database in options.folder.glob(f"*/{DATABASE_FILE}"):
            try:
                with Cache.at(Location(database.parent, None, options.data_url), read_only=True) as cache:
                    policies.update(dict.fromkeys(_copies(cache, url), unquote(database.parent.name)))
            except BCacheError:
                continue  # it is that policy's own commands that are to say what is wrong with it
        best = max(policies, key=lambda entry: (not entry.is_trimmed, entry.fetched), default=None)
        return policies[best] if best else None

    async def find(self, lookup: Lookup, found: Found) -> Found:
        """Return what the policy has for a GET's URL by any route, if it has nothing for the request as it is."""
        crawl, request = self._crawl, lookup.request
        is_plain_get = request.method == "GET" and not found.identity.has_credentials
        if found.good is not None or crawl.command == "check" or not is_plain_get:
            return found
        copies = await lookup.store.read(_copies, crawl.shown(request.url)) or []
        whole_copies = [entry for entry in copies if not entry.is_trimmed]
        best = max(whole_copies, key=lambda entry: (entry.head.status < 300, entry.fetched), default=None)
        # What these commands download must never replace the page of a route that they didn't take.
        decision = decide(request, best, crawl.options, lookup.cache.now(), Situation(crawl_started=lookup.store.began))
        return found._replace(good=best, suspect=None) if decision is Decision.HIT else found

    def note_hit(self, outcome: Outcome) -> None:
        """Say which copy a command has been given, since it may be an old one."""
        entry, store = outcome.entry, outcome.store
        if entry is None or store is None or store.cache is None or is_for_robots(outcome.request):
            return
        when = f"{datetime.fromtimestamp(entry.fetched):%Y-%m-%d %H:%M}"
        whose = ", for one user or session" if entry.notes.private else ""
        logger.info("%s is the copy in the policy %r, fetched %s%s", entry.url, store.cache.name, when, whose)


def _copies(cache: Cache, url: str) -> list[Entry]:
    return [entry for entry in cache.newest_at(url) if entry.head.method == "GET" and not entry.notes.suspicion]
