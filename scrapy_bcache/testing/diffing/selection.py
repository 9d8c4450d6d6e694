"""Compare only some pages, and skip the leaves that aren't among them.

A page is *chosen* if it is to be compared. Any other page that runs, because it may lead to a chosen one, is set aside.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..replay.job import Attachment, Fate, Visit
from ..replay.leaves import Leaves
from ..replay.requests import callback_of
from ..replay.results import START, Log
from ..replay.stored import StoredPages


class Address(NamedTuple):
    """Stands for a page on both sides. It is far cheaper to make than a request's name."""

    url: str
    body: bytes


@dataclass(frozen=True)
class Selection:
    """Which pages to compare."""

    url: str | None = None  # a pattern
    callback: str | None = None
    limit: int | None = None  # of leaves, and of other pages that give items
    # What a first replay has shown to be needed.
    exactly: frozenset[Address] | None = None  # These pages, whatever the three above say.
    linking_callbacks: frozenset[str] = frozenset()
    skips_leaves: bool = True

    @property
    def is_everything(self) -> bool:
        return self.url is None and self.callback is None and self.limit is None

    @property
    def is_filter(self) -> bool:
        """Whether it goes by what a page is, and not only by how many have come before it."""
        return self.url is not None or self.callback is not None

    def after(self, old: "Selected", new: "Selected") -> "Selection":
        """Return the selection for another replay, or an equal one if these two can be compared as they are."""
        have_same_pages = old.chosen == new.chosen
        has_skipped = old.has_skipped or new.has_skipped
        if have_same_pages and not has_skipped:
            return self

        linking_callbacks = self.linking_callbacks | old.linking_callbacks | new.linking_callbacks
        has_leaf_led_on = linking_callbacks != self.linking_callbacks
        if has_leaf_led_on and self.is_filter:  # The leaves that were skipped may lead to pages that match.
            return replace(self, linking_callbacks=linking_callbacks, exactly=None)

        has_found_nothing = not old.chosen and not new.chosen
        if has_found_nothing:  # The way to the pages may lead through what was taken for a leaf.
            return replace(self, skips_leaves=False)

        were_given_same_pages = self.exactly is not None  # What still differs is then the edit's doing.
        if have_same_pages or were_given_same_pages:
            return self

        # The edit has changed the order of the links, or a page's callback. Each side must run the other's pages too.
        is_cut_short = self.limit is not None and len(old.chosen) >= self.limit
        return replace(self, exactly=old.chosen if is_cut_short else old.chosen | new.chosen)


class Selected(NamedTuple):
    """What a selection has come to in one replay."""

    chosen: frozenset[Address]
    linking_callbacks: frozenset[str]
    has_skipped: bool


class Chooser(Attachment):
    """Applies a selection to one replay.

    A page is *chosen* when its request is yielded, and *started* once the dupe filter has let that through. It is
    *counted* towards the limit at once if it is a leaf, and otherwise when it gives its first item.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._chosen: dict[int, Address] = {}  # by the page's number
        self._started: set[int] = set()  # the chosen pages that the dupe filter has let through
        self._counted: set[Address] = set()  # towards the limit
        self._parentless: dict[int, Address] = {}  # wanted pages, until it shows whether they have a callback
        self._has_skipped = False

    def open(self, crawler: Crawler, log: Log) -> None:
        self._crawler = crawler
        self._log = log
        self._stored = StoredPages(crawler)
        self._leaves = Leaves(crawler, self._stored, self._selection.linking_callbacks)
        self._matches_url = _url_test(self._selection.url)
        if self._selection.is_filter:
            log.set_aside(START)

    @property
    def _is_full(self) -> bool:
        limit = self._selection.limit
        return limit is not None and self._selection.exactly is None and len(self._counted) >= limit

    def steer(self, request: Request, visit: Visit) -> Fate:
        self._leaves.note_request(visit)
        if visit.parent is None:  # Some callback may be waiting for it.
            self._log.set_aside(visit.number)
            self._choose_if_wanted(request, visit)
            return Fate.FOLLOW
        if self._is_full:
            self._has_skipped = True
            return Fate.DROP

        address = self._address_of(request)
        is_leaf = self._leaves.is_leaf(request)
        if self._is_wanted(request, address):
            self._chosen[visit.number] = address
            if is_leaf:
                self._counted.add(address)
        elif is_leaf and self._selection.skips_leaves and not self._leaves.needs_trial(request):
            self._has_skipped = True
            is_link_compared = visit.parent in self._chosen or visit.parent in self._parentless
            return Fate.NOTE if is_link_compared else Fate.DROP
        else:
            self._log.set_aside(visit.number)
        if is_leaf:
            self._leaves.note_run(request, visit)
        return Fate.FOLLOW

    def _address_of(self, request: Request) -> Address:
        return Address(self._stored.url_of(request), request.body)

    def _is_wanted(self, request: Request, address: Address) -> bool:
        if self._selection.exactly is not None:
            return address in self._selection.exactly
        return self._matches_url(address.url) and self._has_callback(request)

    def _has_callback(self, request: Request) -> bool:
        return self._selection.callback in (None, callback_of(request, self._crawler))

    def still_wants(self, visit: Visit) -> bool:
        address = self._chosen.get(visit.number)
        is_under_way = visit.number in self._started or visit.parent is None
        if self._is_full and address not in self._counted and not is_under_way:
            self._has_skipped = True
            return False
        if address:
            self._started.add(visit.number)
        return True

    def response_arrived(self, request: Request, response: Response, visit: Visit) -> None:
        """Choose a page that has been redirected to a URL which matches. That is the URL which its items will show."""
        is_redirected = "redirect_urls" in request.meta
        if is_redirected and visit.number not in self._chosen:
            self._choose_if_wanted(request, visit)

    def _choose_if_wanted(self, request: Request, visit: Visit) -> None:
        """Choose a page that has been set aside.

        One with no parent may be from a failed download's errback, or from `engine.crawl`. But it may also be a
        download that some callback awaits, which gives nothing to compare. So it waits until its own callback runs.
        """
        address = self._address_of(request)
        if not self._is_wanted(request, address):
            return
        if visit.parent is None:
            self._parentless.setdefault(visit.number, address)
        else:
            self._take_back(visit, address)

    def _note_callback(self, visit: Visit) -> None:
        if address := self._parentless.pop(visit.number, None):
            self._take_back(visit, address)

    def _take_back(self, visit: Visit, address: Address) -> None:
        if not self._is_full:
            self._chosen[visit.number] = address
            self._started.add(visit.number)
            self._log.take_back_from_aside(visit.number)

    def item_yielded(self, visit: Visit) -> None:
        """Count a page that leads on and gives items too, as those of an API do."""
        self._note_callback(visit)
        address = self._chosen.get(visit.number)
        if address is None or address in self._counted:
            return
        if self._is_full:  # It was already under way when the limit was reached.
            del self._chosen[visit.number]
            self._log.set_aside(visit.number)
        else:
            self._counted.add(address)

    def callback_ended(self, response: Response, visit: Visit) -> None:
        self._note_callback(visit)
        self._leaves.note_end(visit)

    def close(self) -> None:
        self._stored.close()
        chosen = frozenset(address for number, address in self._chosen.items() if number in self._started)
        self._log.keep(Selected(chosen, frozenset(self._leaves.linking_callbacks), self._has_skipped))


def _url_test(pattern: str | None) -> Callable[[str], bool]:
    if pattern is None:
        return lambda url: True
    from ...management.matching import matcher  # It takes a tenth of a second to import.

    return matcher(pattern)
