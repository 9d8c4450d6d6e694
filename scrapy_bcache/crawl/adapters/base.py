"""What the cache asks of an adapter to another package."""

from scrapy import Request
from scrapy.http import Response

from ...policy import Callback, Entry
from ...tracking.page import Page
from ...tracking.trace import Trace
from ..cache import Cache


class Adapter:
    """Teaches the cache about one package. It is asked only about that package's requests.

    Each method's default changes nothing.
    """

    def prepare(self, request: Request) -> None:
        """See a request before anything else is asked about it, whether it will be cached or not."""

    def variant(self, request: Request) -> str:
        """Return text for the key that tells this way of fetching from others. It is empty for a plain download."""
        return ""

    def may_cache(self, request: Request) -> bool:
        """Return False if the request must go round the cache."""
        return True

    def may_store(self, request: Request, response: Response) -> bool:
        """Return False if this download must not be stored."""
        return True

    def may_replay(self, request: Request, entry: Entry) -> bool:
        """Return False if this entry must not be served at all, not even offline."""
        return True

    async def suits(self, request: Request, entry: Entry | None, callback: Callback | None, cache: Cache) -> bool:
        """See the result of a lookup. Return False if an online crawl must not give this entry to this callback."""
        return True

    def is_fresh(self, request: Request, entry: Entry, now: float) -> bool:
        """Return False if the server must be asked about this entry before it is served."""
        return True

    def is_step(self, request: Request) -> bool:
        """Return True if the request may change a session whose cookies Scrapy can't see."""
        return False

    def keep(self, request: Request, response: Response, entry: Entry) -> None:
        """Add to a download's entry whatever `restore` will need."""

    def restore(self, request: Request, entry: Entry, response: Response) -> Response:
        """Return a replayed response as its download was, and put back what that left in the request's meta."""
        return response

    def finished(self, request: Request, page: Page | None, traces: list[Trace]) -> None:
        """See what a callback has read, once it has ended."""
