"""Where a request comes from."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

from scrapy import Request

from ...errors import BCacheError
from ...keys.trail import Trail

TICKET = "_bcache"
SKIP_FILTER_META = "skip_dupefilter_once"  # since Scrapy 2.20


class Hop(NamedTuple):
    """A request's place in a policy, with its keys in hexadecimal."""

    policy: str | None
    first_key: str
    own_key: str
    key: str
    is_tied: bool
    is_new: bool  # it had no entry


class Ticket(TypedDict, total=False):
    """What a request carries in its meta from the moment it is made until its response leaves the downloader.

    It is plain data, so it survives JOBDIR and scrapy-redis. Only `trail` is always there.
    """

    trail: list[Any]
    is_orphan: bool  # it is to take the steps that its cookie jar has seen by the time it is sent
    is_scheduled: bool  # it came through the scheduler, so its response will pass the spider middlewares
    visit: int  # while it is in the downloader; a copy that a middleware makes there is that visit's successor
    chosen: dict[str, list[str]]  # the User-Agent and Accept headers, as they were before middlewares changed them
    hops: list[list[Any]]  # the cached redirects that led to it
    first_trail: list[Any]  # the trail of the first of those
    again: list[list[Any]]  # the hops that it repeats as a retry, whose places it takes over
    rejected: str  # the checksum of the page that the retry has turned down
    question: str  # what a trimmed copy of its page couldn't answer
    dont_filter: bool  # the value to put back, once it has got past the dupe filter
    skips_filter: bool  # it had the meta key `skip_dupefilter_once`, which the scheduler takes away


def skips_filter(request: Request) -> bool:
    """Return whether a request asks to be let past the dupe filter."""
    return bool(request.dont_filter or request.meta.get(SKIP_FILTER_META))


@dataclass(eq=False)
class Sender:
    """Code that makes requests and isn't a callback: `start()`, or the pipelines at work on one item."""

    next_trail: Trail
    failure: BCacheError | None = None
    is_over: bool = False


@dataclass(eq=False)
class Aside:
    """A download that the cache makes for its own ends, past the scheduler and Scrapy's count of pages."""

    refetch_of: Any = None  # the visit whose trimmed page it replaces; if None, it isn't cached at all
    visit: Any = None  # its own latest visit
