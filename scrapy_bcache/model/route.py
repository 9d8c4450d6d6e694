"""Routes: what a request inherits from the page, or the other code, that made it."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from scrapy import Request

ROUTE_META = "_bcache"
ROUTE_VERSION = 4
# So many of a request's first ancestors may have set up its session, or handed out something that it depends on.
MAX_SET_UP = 8

# An entry, as the name of its policy (None for the spider's own) and its key in hexadecimal.
Reference = Sequence[Any]


class Role(Enum):
    """Whose code makes a request."""

    START = auto()
    CALLBACK = auto()  # or an errback, or a spider middleware
    PIPELINE = auto()  # or a handler of an item's signals
    DOWNLOADER = auto()  # a downloader middleware
    NOBODY = auto()  # an extension, or a handler of `spider_idle` or the like


class Route(NamedTuple):
    """How the crawl came to a request.

    It travels in the request's meta, from the moment that the request is made until it enters the downloader. It is
    plain data there, so it survives JOBDIR and scrapy-redis, and a queue may have turned its tuples into lists.
    """

    is_scheduled: bool = False  # it comes through the scheduler, so its response will pass the spider middlewares
    is_filtered: bool = False  # it has to pass the dupe filter
    is_from_spider: bool = True  # and not from a pipeline or an extension
    is_internal: bool = False  # the cache has made it, for its own ends
    parent: str = ""  # the id of the page that led to it
    parent_name: str = ""  # the start of that page's name, which all the repeats of its request share
    number: int = 0  # how many equal requests that page had made before

    ancestors: Sequence[Reference] = ()  # the first few, and then the parent
    is_below_hit: bool = False  # its parent was served from the cache
    is_below_renewal: bool = False  # an ancestor was downloaded anew, and may have handed out new tokens
    redirects: Sequence[Reference] = ()  # the new or changed redirects that led to it, which share its fate
    replayed_redirects: Sequence[Reference] = ()
    first_method: str = "GET"  # of the request with which those began

    link: Sequence[Any] = ()  # a `sessions.links.Link`, if it is in a session
    older: Mapping[str, Any] = {}  # how earlier releases knew it; see `older.pages.finder`

    # Set on a request that is sent a second time.
    rejected: str = ""  # the checksum of the page that a retry has turned down
    question: str = ""  # what a trimmed copy of its page couldn't answer
    has_waited: bool = False  # for a step that didn't come
    must_reopen: bool = False  # it was tried without its session, since it used to fail, and it hasn't failed now
    dont_filter: bool | None = None  # the value to put back, once it has got past the dupe filter

    def pack(self) -> dict[str, Any]:
        """Return the route as plain data, without the fields that have their defaults."""
        data = {name: value for name, value, usual in zip(self._fields, self, NO_ROUTE, strict=True) if value != usual}
        data["version"] = ROUTE_VERSION
        return data

    @classmethod
    def unpack(cls, data: Mapping[str, Any]) -> "Route | None":
        """Undo `pack`. Return None for what an earlier release has left in a JOBDIR or a shared queue."""
        fields = dict(data)
        if fields.pop("version", None) != ROUTE_VERSION:
            return None
        return cls(**fields)


NO_ROUTE = Route()


def sent_again(request: Request, route: Route) -> Request:
    """Return a copy of a request that will get past the dupe filter once more."""
    copy = request.replace(dont_filter=True)
    # Left as it is, `dont_filter` would let a redirect go offsite.
    copy.meta[ROUTE_META] = route._replace(dont_filter=request.dont_filter).pack()
    return copy
