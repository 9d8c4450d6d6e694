"""Decide whether a request is served from the cache. This is a pure function: it reads no clock and no storage."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from scrapy import Request

from ..runtime.options import Options
from ..runtime.outcome import Decision as Decision
from ..store.entry import Entry

WRITE_METHODS = frozenset({"PUT", "PATCH", "DELETE"})


class Objection(Enum):
    """What a plugin has against serving an entry. Only the last one counts offline."""

    TOO_TRIMMED = auto()  # the callback may need more of the page than is left
    STALE = auto()  # the server must be asked first
    MUST_REVALIDATE = auto()  # the same, and the entry won't do even if the server fails
    UNFIT = auto()  # a download would give this callback something else
    UNUSABLE = auto()  # no response can be made of it


class Situation(NamedTuple):
    """What is known of a request besides its entry."""

    is_cacheable: bool = True
    is_from_spider: bool = True  # and not from a pipeline or an extension
    needs_whole_page: bool = False  # whoever reads the response couldn't wait for a trimmed page to be fetched again
    crawl_started: float = 0
    objections: Collection[Objection] = ()


def decide(request: Request, entry: Entry | None, options: Options, now: float, situation: Situation) -> Decision:
    """Say whether a request is served from the cache, revalidated or downloaded."""
    objections = situation.objections
    if not situation.is_cacheable:
        return Decision.BYPASS
    if entry is None or Objection.UNUSABLE in objections:
        return Decision.MISS
    lacks_content = situation.needs_whole_page and entry.is_trimmed
    if options.offline:
        return Decision.REFETCH if lacks_content else Decision.HIT

    # A write is made for its effect, which no stored answer has.
    is_write = request.method in WRITE_METHODS or (request.method == "POST" and not situation.is_from_spider)
    if is_write or Objection.UNFIT in objections:
        return Decision.MISS
    refresh = request.meta.get("bcache_refresh")
    if refresh is None:
        refresh = options.refresh and entry.fetched < situation.crawl_started
    is_stale = Objection.STALE in objections or Objection.MUST_REVALIDATE in objections or entry.head.ask_again
    if refresh or is_stale or has_expired(request, entry, options, now):
        return Decision.REVALIDATE
    return Decision.REFETCH if lacks_content or Objection.TOO_TRIMMED in objections else Decision.HIT


def has_expired(request: Request, entry: Entry, options: Options, now: float) -> bool:
    """Return whether an entry is older than the request or the settings allow."""
    return 0 < float(request.meta.get("bcache_expiration_secs", options.expiration) or 0) < now - entry.fetched
