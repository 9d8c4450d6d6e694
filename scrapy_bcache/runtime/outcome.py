"""The values in which the driver tells everybody else about a request: what was found for it, and what came of it."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from scrapy import Request

from ..model.keys import Identity
from ..model.route import Route
from ..store.entry import Entry
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace
from .writer import CrawlCache


class Decision(Enum):
    """What the cache does with a request. Offline, all but a hit end in `OfflineMiss`. The value names its stat."""

    HIT = "hit"  # serve the entry
    REVALIDATE = "revalidate"  # ask the server, since the entry is too old
    REFETCH = "refetch"  # download the page, since the entry is trimmed and that may not do
    MISS = "miss"  # download the page, since there is no entry to serve
    BYPASS = "uncacheable"  # download the page, and don't store it


class Source(Enum):
    """Where a response came from."""

    HIT = auto()
    STALE = auto()  # from the cache, since the server gave nothing better
    REVALIDATED = auto()  # from the cache, after a 304
    DOWNLOAD = auto()


FROM_CACHE = (Source.HIT, Source.STALE)  # the server has neither given nor confirmed these


class Found(NamedTuple):
    """What a policy has for a request, and where a download of it would be stored."""

    identity: Identity
    name: bytes  # stands for the page in the history, whichever way the crawl has reached it
    id: str  # stands for the page in the routes of the requests that it leads to
    key: bytes  # of the good copy, if there is or will be one
    taken_keys: Sequence[bytes] = ()  # of all the request's copies, whether or not they may be served to it
    good: Entry | None = None
    suspect: Entry | None = None  # a later download, which may show a bad moment
    is_superseded: bool = False  # the good copy was for other tokens or steps; it is to be replaced, and never served

    def to_decide_about(self, is_offline: bool) -> Entry | None:
        """Return the copy that would be served. Online a suspect comes first, so that the server is asked again."""
        if not is_offline:
            return self.suspect or self.good
        return self.suspect if self.good is None or self.is_superseded else self.good


class Outcome(NamedTuple):
    """All that is known of one request at one moment. The driver makes a new one each time that it tells anybody.

    The fields are in the order in which they become known. Don't keep an outcome once its request has ended: it holds
    the page, and Scrapy pauses a crawl while too many responses are alive.
    """

    request: Request
    route: Route
    has_callback: bool  # False for robots.txt, for a media pipeline's file, and for other awaited downloads

    # Known after the lookup.
    decision: Decision | None = None
    store: CrawlCache | None = None  # None if the request goes round the cache
    callback: Callback | None = None
    variant: str = ""  # the part of its key that says how it is fetched, such as with a browser
    found: Found | None = None
    old: Entry | None = None  # the stored copy that the decision was about
    is_fetched_in_place: bool = False  # the cache has made it, for a callback that has missed on a trimmed page

    # Known once there is an answer.
    source: Source | None = None
    status: int = 0  # of the server's last word, if there was any
    problem: str | None = None  # why that word can't be stored, such as "status 503" or "TimeoutError: ..."
    entry: Entry | None = None  # what the response was made of, or is to be stored as
    page: Page | None = None  # the entry's HTML as the callback reads it
    is_final: bool = False  # no retry or redirect has followed it

    # Known when the spider is done with it.
    was_called: bool = False  # the callback has been given the response
    traces: Sequence[Trace] = ()
    item_count: int = 0
    request_count: int = 0
    error: Exception | None = None  # that the callback raised
    is_rejected: bool = False  # a middleware or the spider has turned the page down
    was_fetched_again: bool = False  # its trimmed page has missed, and a download has taken that page's place

    @property
    def callback_name(self) -> str:
        """The name of its callback, or "" if it has none."""
        return self.callback.name if self.callback else ""


class Watcher(Protocol):
    """Follows one request to its end. A handler of the signal `request_looked_up` may return one.

    That is far cheaper than a signal for each item, and it lets the watcher keep its notes on the request to itself.
    """

    async def page_checked(self, outcome: Outcome) -> None:
        """See a page that the server has given or confirmed, before its callback runs."""

    def note_item(self, item: Any) -> None:
        """See an item as it comes out of the spider, before any pipeline has changed it."""

    def note_request(self, request: Request) -> None:
        """See a request that comes out of the spider, or the one to which the response redirects."""

    def finish(self, outcome: Outcome) -> None:
        """See all that has come of the request. Its entry is saved next. Its items may still be on their way."""

    async def admit(self, item: Any, outcome: Outcome) -> None:
        """See an item that is about to enter the pipelines, before or after `finish`. Raise DropItem to keep it out."""

    def take_back(self, item: Any) -> None:
        """Hear that an item was dropped, or that a pipeline has raised on it."""
