"""Which of a crawl's equal requests gets the entry of the first of them. Each of the others has an entry of its own."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from .trail import Trail


class Rank(Enum):
    """Where a request stands among its equals."""

    FIRST = auto()
    REPEAT = auto()
    OVERTAKEN = auto()  # a repeat, because another request has the first's entry, which may not know of repeats yet
    STRANGER = auto()  # a repeat, because the first's entry is to be served below another parent only


class Equals(NamedTuple):
    """What a crawl and its policy know of a request and of the requests that are equal to it."""

    first_key: bytes
    number: int  # how many of them its parent has made before it
    is_filtered: bool  # the dupe filter let it through
    has_own_entry: bool  # as a repeat
    have_repeated: bool  # one of them has been a repeat in this crawl
    first_parent: str | None  # of the one that has been first in this crawl, if any has
    first_notes: Mapping[str, Any]  # of the first's entry
    first_is_due: bool  # that entry has expired, and nobody is renewing it


def rank_of(equals: Equals, trail: Trail) -> Rank:
    """Return the rank of the request that has this trail."""
    notes = equals.first_notes
    is_same_parent = notes.get("parent") == trail.parent
    # Below one parent, it may have been a repeat in one crawl and the first in another. Then it may be either now.
    may_be_either = is_same_parent and not (equals.is_filtered or equals.have_repeated)
    if equals.has_own_entry and not may_be_either:
        return Rank.REPEAT
    if "tied" in notes and not is_same_parent:
        return Rank.STRANGER
    # The first's entry would tie a filtered request to the one parent that the dupe filter happened to choose.
    if equals.is_filtered and equals.have_repeated:
        return Rank.REPEAT
    if equals.first_is_due:
        return Rank.FIRST
    # Another worker may have made the first request, and then only the entry or the trail shows it.
    if (notes.get("crawl") == trail.crawl and not is_same_parent) or trail.parent_asked == equals.first_key.hex():
        return Rank.OVERTAKEN
    is_start_from_before_a_pause = equals.number == 0 and equals.first_parent == trail.parent == ""
    return Rank.FIRST if equals.first_parent is None or is_start_from_before_a_pause else Rank.OVERTAKEN
