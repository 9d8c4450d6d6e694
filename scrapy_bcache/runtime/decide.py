"""Decide whether a request is served from the cache. This is a pure function: it reads no clock and no storage."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from scrapy import Request

from ..model.http import WRITE_METHODS
from ..store.entry import Entry
from .options import Options
from .outcome import Decision


class Objection(Enum):
    """What a part of the cache has against serving an entry. Only the last one counts offline."""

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
    if not situation.is_cacheable:
        return Decision.BYPASS
    if entry is None or Objection.UNUSABLE in situation.objections:
        return Decision.MISS

    lacks_content = situation.needs_whole_page and entry.is_trimmed
    if options.offline:
        return Decision.REFETCH if lacks_content else Decision.HIT

    if _is_write(request, situation) or Objection.UNFIT in situation.objections:
        return Decision.MISS
    if _is_stale(request, entry, options, now, situation):
        return Decision.REVALIDATE
    if lacks_content or Objection.TOO_TRIMMED in situation.objections:
        return Decision.REFETCH
    return Decision.HIT


def _is_write(request: Request, situation: Situation) -> bool:
    """Return whether a request is made for its effect, which no stored answer has. A pipeline's POST is one."""
    if request.method == "POST":
        return not situation.is_from_spider
    return request.method in WRITE_METHODS


def _is_stale(request: Request, entry: Entry, options: Options, now: float, situation: Situation) -> bool:
    """Return whether the server has to be asked before an entry is served."""
    if entry.notes.suspicion or entry.notes.ask_again:
        return True
    if Objection.STALE in situation.objections or Objection.MUST_REVALIDATE in situation.objections:
        return True
    is_to_be_refreshed = request.meta.get("bcache_refresh")
    if is_to_be_refreshed is None:
        is_to_be_refreshed = options.refresh and entry.fetched < situation.crawl_started
    return bool(is_to_be_refreshed) or options.expiration.has_passed(request, now - entry.fetched)
