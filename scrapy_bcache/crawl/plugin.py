"""Plugins: the one way in which anything is attached to a request's way through the cache."""

import sys
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.misc import load_object

from ..model.route import Route, Sender
from ..store.entry import Entry
from .decide import Objection

Exchange = TypeVar("Exchange")

# Each plugin's class. `Exchange` says which requests, entries and responses concern which.
RENDERING = "rendering.plugin.Browsers"
PLAYWRIGHT = "integrations.playwright.Playwright"
HTTPCACHE = "integrations.httpcache.HttpCacheRules"
MEDIA = "integrations.httpcache.MediaExpiry"
ZYTE = "integrations.responses.ZyteSessions"
RESPONSE_CLASSES = "integrations.responses.ResponseClasses"
COMMANDS = "integrations.commands.Commands"
SESSIONS = "sessions.plugin.Sessions"
OLDER = "sessions.older.OlderPages"
REFETCH = "refetch.plugin.Refetching"
SUSPECTS = "suspects.plugin.Suspects"


def is_selenium_request(request: Request) -> bool:
    """Return whether this is one of scrapy-selenium's requests, without importing that package."""
    module = sys.modules.get("scrapy_selenium.http")
    return module is not None and isinstance(request, module.SeleniumRequest)


class Plugin(Generic[Exchange]):
    """Teaches the cache about one kind of request, page or package.

    A crawl makes one of a plugin when the first request concerns it, and asks it only about such requests. The methods
    are listed in the order in which they are called, and each one's default changes nothing. A plugin changes an
    exchange only through that exchange's methods.
    """

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler

    # Looking up

    def prepare(self, exchange: Exchange) -> None:
        """See a request before anything else is asked about it, whether it will be cached or not."""

    def variant(self, request: Request) -> str:
        """Return text for the key that tells this way of fetching from others. It is empty for a plain download."""
        return ""

    def may_cache(self, request: Request) -> bool:
        """Return False if the request must go round the cache."""
        return True

    def is_step(self, request: Request) -> bool:
        """Return True if the request may change a session whose cookies Scrapy can't see."""
        return False

    async def find(self, exchange: Exchange) -> Request | None:
        """Look for the request's entry in a way of its own, and `take_place`. Return a request to try again later."""
        return None

    async def check(self, exchange: Exchange, entry: Entry | None) -> Objection | None:
        """See the result of the lookup, and say what speaks against serving it."""
        return None

    # Answering

    def restore(self, exchange: Exchange, entry: Entry, response: Response) -> Response:
        """Return a replayed response as its download was, and put back what that left in the request's meta."""
        return response

    async def before_download(self, exchange: Exchange) -> None:
        """Get ready for a request that is about to go to the server."""

    async def after_download(self, exchange: Exchange, response: Response) -> Response:
        """See the server's answer, which may still be compressed, and return the one to go on with."""
        return response

    def may_store(self, request: Request, response: Response) -> bool:
        """Return False if this download must not be stored."""
        return True

    def keep(self, exchange: Exchange, response: Response, entry: Entry) -> None:
        """Add to a download's entry whatever will be needed when it is served."""

    def refuse(self, exchange: Exchange) -> Exception | None:
        """Return an error for the spider to get in the place of a download that has failed."""
        return None

    def arrive(self, exchange: Exchange, response: Response) -> None:
        """See the response as it leaves the downloader middlewares."""

    # In the spider

    def note_item(self, exchange: Exchange, item: Any) -> None:
        """See an item that the spider has made of a response."""

    def note_request(self, exchange: Exchange, request: Request) -> None:
        """See a request that the spider has made of a response."""

    def link(self, sender: Sender, request: Request, route: Route) -> Route:
        """Return the route of a request that a page or other code has made, given the one that it has so far."""
        return route

    async def steer(self, sender: Sender, request: Request, route: Route) -> Route:
        """Like `link`, and after it, for a request on its way to the dupe filter. This may read the policy."""
        return route

    def finish(self, exchange: Exchange) -> None:
        """See what the spider has made of a response. Its entry is saved next."""

    # At the end of the crawl

    def stop(self) -> None:
        """Note that the spider takes no more requests. The scheduler is still open."""

    async def close(self) -> Iterable[str]:
        """Queue the last writes, and return lines for the crawl's summary."""
        return ()


class Plugins(dict[str, Plugin[Any]]):
    """The plugins that one crawl has needed so far, by the paths above."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    def load(self, path: str) -> Any:
        """Return a plugin, which is imported and made at the first call."""
        if path not in self:
            self[path] = load_object("scrapy_bcache." + path)(self._crawler)
        return self[path]
