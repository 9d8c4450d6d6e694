"""Handlers: the one way in which the cache is taught about another package, or another way of fetching."""

import sys
from collections.abc import Sequence

from scrapy import Request
from scrapy.http import Response

from ..store.entry import Entry
from .context import Crawl
from .decide import Objection
from .outcome import Outcome


class Handler:
    """Teaches the cache about one kind of request or response, such as those of scrapy-playwright.

    To add one, subclass this in `integrations/`, and say in `crawl/handlers.py` which requests it is for. A crawl makes
    one of a handler when the first such request comes, and asks it about no other. The methods are listed in the order
    in which the driver calls them, and each one's default changes nothing.
    """

    def __init__(self, crawl: Crawl) -> None:
        self.crawl = crawl

    # The lookup

    def concerns(self, request: Request) -> bool:
        """Return False to hear no more of a request. This is the place to fill in its meta."""
        return True

    def may_cache(self, request: Request) -> bool:
        """Return False if the request must go round the cache."""
        return True

    def variant(self, request: Request) -> str:
        """Return text for the key that tells this way of fetching from others. It is empty for a plain download."""
        return ""

    def is_step(self, request: Request) -> bool:
        """Return True if the request may change a session whose cookies Scrapy can't see, as a click in a browser."""
        return False

    async def check(self, outcome: Outcome) -> Objection | None:
        """Say what speaks against serving `outcome.old`, which is None if the policy has no page for the request."""
        return None

    # A hit

    def unpack(self, request: Request, entry: Entry, response: Response) -> Response:
        """Return a replayed response as its download was, and put back what that left in the request's meta."""
        return response

    # A download

    def may_store(self, request: Request, response: Response) -> bool:
        """Return False if this download must not be stored."""
        return True

    def pack(self, request: Request, response: Response, entry: Entry) -> Entry:
        """Return a download's entry with whatever `unpack` will need."""
        return entry

    # The end

    def finish(self, outcome: Outcome) -> None:
        """See what the spider has made of a response."""

    async def close(self) -> Sequence[str]:
        """Queue the last writes, and return lines for the crawl's summary."""
        return ()


def is_selenium_request(request: Request) -> bool:
    """Return whether this is one of scrapy-selenium's requests, without importing that package."""
    module = sys.modules.get("scrapy_selenium.http")
    return module is not None and isinstance(request, module.SeleniumRequest)
