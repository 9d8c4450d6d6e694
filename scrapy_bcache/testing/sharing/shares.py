"""Give each request its owner, and skip the leaves of other shares. `replay/leaves.py` says what a leaf is.

The owner follows from a request's fingerprint. So all the links and redirects that the dupe filter takes for one page
have one owner, whose own filter lets one of them through. A process tells the others nothing, except to stop.

That is right only if they all come upon the same requests. Each adds up the hashes of those that it has seen, and
`rounds` compares the sums.
"""

import hashlib
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import load_object

from ...errors import ConfigError
from ...runtime.options import Options
from ...runtime.scratch import Scratch
from ..replay.job import Attachment
from ..replay.leaves import Leaves
from ..replay.requests import callback_of, shown
from ..replay.stored import StoredPages
from .rivals import Rivals
from .spider_state import SpiderState

CLAIM_META = "_bcache_share"
FINISHED = "finished"  # Scrapy's reason for a crawl that has run out of requests
CALLED_OFF = "bcache_called_off"
START = 0  # the number of whatever makes requests with no page, as `start()` does
PAGES_BETWEEN_LOOKS = 50  # at whether another process has called the round off


@dataclass(frozen=True)
class Share:
    """One of `count` parts of a crawl."""

    place: int  # from 0 on
    count: int

    @classmethod
    def parse(cls, text: str) -> "Share":
        """Read a share as people write it, such as `1/4` for the first of four."""
        found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise ConfigError("write --shard as K/N with K from 1 to N, such as --shard 2/8")
        return cls(int(found[1]) - 1, int(found[2]))

    def split(self, parts: int) -> list["Share"]:
        """Return shares that together own just what this one does. So each machine may have its own -j.

        Shard 2/3 owns the hashes whose remainder by 3 is 1. Its halves own those whose remainder by 6 is 1, and 4.
        """
        return [Share(self.place + part * self.count, parts * self.count) for part in range(parts)]

    def __str__(self) -> str:
        return f"{self.place + 1}/{self.count}"


class Claim(NamedTuple):
    """What has been decided about a request. It travels in `meta`, so a retry keeps it and a redirect is noticed."""

    address: tuple[str, str, bytes]  # the method, the URL and the body
    hash: int
    number: int  # in this process, from 1 on; unlike the hash, it tells equal requests apart
    is_own: bool
    leaf_callback: str | None  # None unless it is a leaf

    @property
    def is_skipped(self) -> bool:
        return self.leaf_callback is not None and not self.is_own


@dataclass
class SeenByShare:
    """What one process has seen of a crawl."""

    pages: int = 0  # of its own
    leaves: int = 0  # among those
    exceptions: int = 0  # on those
    checksum: int = 0  # of every request, and of the items that have no page
    shared_items_checksum: int = 0  # of how many items each page has given that all processes run
    linking_callbacks: set[str] = field(default_factory=set)  # have yielded a request on what was taken for a leaf
    is_spider_changed: bool = False
    # The spider's attributes that may have other values here than in a crawl in one process. `replay` warns of
    # them, and `diff` runs that side again in one process.
    unsafe_attributes: set[str] = field(default_factory=set)
    contested_page: str = ""  # one to which pages link in different ways, if the crawl has an order of its own
    has_own_filter: bool = False
    close_reason: str = ""


@dataclass(frozen=True)
class Plan(Attachment):
    """What one process is to do. It gets there among its job's attachments."""

    share: Share
    linking_callbacks: frozenset[str]
    stop_file: Path  # whoever finds that the round is of no use makes this


class Sharer:
    """Carries out a plan in one crawl. Its caller shows it what the spider yields."""

    def __init__(self, plan: Plan, crawler: Crawler, has_own_order: bool) -> None:
        """`has_own_order` says that the whole crawl takes one page at a time, in an order that no share can keep."""
        self.seen = SeenByShare()
        self._plan = plan
        self._crawler = crawler
        self._is_alone = plan.share.count == 1
        self._loses_order = has_own_order and not self._is_alone
        self._numbers = itertools.count(1)
        self._rivals = Rivals(crawler)
        self._skipped = Scratch(job_folder=None)  # the hashes of other shares' leaves
        self._stored = StoredPages(crawler)
        self._leaves = Leaves(crawler, self._stored, plan.linking_callbacks)
        assert crawler.spider is not None
        self._state = SpiderState(crawler.spider)
        self._running: WeakKeyDictionary[Response, Claim] = WeakKeyDictionary()
        self._has_start_run = True  # since the last look at the spider
        self._ended_pages = 0
        self._is_called_off = False
        crawler.signals.connect(self._request_scheduled, signals.request_scheduled)
        crawler.signals.connect(self._closed, signals.spider_closed)
        if not self._is_alone and not _goes_by_fingerprints(load_object(crawler.settings["DUPEFILTER_CLASS"])):
            self.seen.has_own_filter = True
            plan.stop_file.touch()

    def close(self) -> None:
        self._stored.close()
        self._rivals.close()
        self._skipped.close(is_finished=True)

    # Requests

    def admits(self, request: Request, parent: Claim | None) -> bool:
        """Give a new request its owner, and return whether this process is to run it."""
        if parent is None:
            self._has_start_run = True
        elif parent.leaf_callback is not None:  # The other processes will never see this request.
            self.seen.linking_callbacks.add(parent.leaf_callback)
            self._call_off_everywhere()

        request_hash = self._hash(request)
        self.seen.checksum += request_hash
        share = self._plan.share
        is_own = request_hash % share.count == share.place
        is_leaf = not self._is_alone and self._leaves.is_leaf(request)
        if not is_own and not request.dont_filter:
            is_leaf = self._is_like_skipped_leaf(request_hash, is_leaf)
        claim = request.meta[CLAIM_META] = Claim(
            _address(request),
            request_hash,
            next(self._numbers),
            is_own,
            leaf_callback=callback_of(request, self._crawler) if is_leaf else None,
        )
        if self._loses_order and claim.is_own and not request.dont_filter:
            self._look_for_rival(request, claim, parent)
        return not claim.is_skipped

    def _is_like_skipped_leaf(self, request_hash: int, is_leaf: bool) -> bool:
        """Return whether a link to another share's page counts as a leaf: if it is one, or an equal link was.

        The dupe filter never sees a skipped `/s?a=1&a=2`. So it would let `/s?a=2&a=1` through, which the crawl has
        dropped as a duplicate, and which the cache therefore lacks.
        """
        name = str(request_hash).encode()
        if is_leaf:
            self._skipped.put(name, 1)
        return is_leaf or self._skipped.get(name) is not None

    def _look_for_rival(self, link: Request, claim: Claim, parent: Claim | None) -> None:
        if self.seen.contested_page:  # The round has been called off, and one example is enough.
            return
        url = self._stored.url_of(link)
        parent_number = parent.number if parent else START
        if self._rivals.is_contested(link, url, target=claim.hash, parent=parent_number):
            ignored_params = Options.from_settings(self._crawler.settings).ignored_params
            self.seen.contested_page = shown(link, ignored_params)
            self._call_off_everywhere()

    def _hash(self, request: Request) -> int:
        if self._is_alone:
            return 0
        url = self._stored.url_of(request)  # An ignored parameter, such as the time, differs between processes.
        if request.dont_filter:  # It has no equals to keep together with, and a fingerprint is slow to make.
            return _spread(url.encode())
        assert self._crawler.request_fingerprinter is not None
        steady = request if url == request.url else request.replace(url=url)
        return _spread(self._crawler.request_fingerprinter.fingerprint(steady))

    def _request_scheduled(self, request: Request) -> None:
        """See to the requests that no callback has yielded: a redirect's target, or one given to `engine.crawl`."""
        claim = claim_of(request)
        is_new = claim is None or claim.address != _address(request)
        if is_new:
            self.admits(request, parent=claim)
        if request.meta[CLAIM_META].is_skipped:
            raise IgnoreRequest("it is a leaf of another share")

    # Items

    def owns(self, page: Claim | None) -> bool:
        """Return whether this process speaks for a page. What has none, as an item of `start()`, is the first's."""
        return self._plan.share.place == 0 if page is None else page.is_own

    def note_item(self, page: Claim | None) -> None:
        """Count an item that every process should see. That of a leaf is seen by its owner alone."""
        if page is None:
            self.seen.checksum += 1
        elif page.leaf_callback is None:
            self.seen.shared_items_checksum += page.hash

    # Callbacks

    def callback_began(self, response: Response, page: Claim) -> None:
        self._running[response] = page

    def callback_ended(self, response: Response) -> None:
        """It may be told twice of a callback that has raised."""
        page = self._running.get(response)
        if page is None:
            return
        if not self._is_alone:
            self._look_at_spider()
        del self._running[response]
        if page.is_own:
            self.seen.pages += 1
        if page.leaf_callback is not None:
            self.seen.leaves += 1

        if self._ended_pages % PAGES_BETWEEN_LOOKS == 0 and self._plan.stop_file.exists():
            self._call_off()
        self._ended_pages += 1

    def _look_at_spider(self) -> None:
        """Note what has changed in the spider since the last look, and whether it would have in one process too.

        Every process makes a listing's changes, but only the owner makes a leaf's. Callbacks take turns, so a change
        is put down to the leaves only if neither `start()` nor another page's callback may have made it. If the crawl
        has an order of its own, a listing's changes count too: a counter would number the pages otherwise.
        """
        changed = self._state.changes()
        if changed:
            self.seen.is_spider_changed = True
            are_all_leaves = all(page.leaf_callback for page in self._running.values())
            if (are_all_leaves or self._loses_order) and not self._has_start_run:
                self.seen.unsafe_attributes.update(changed)
        self._has_start_run = False

    def _call_off_everywhere(self) -> None:
        """End this process's crawl, and have the others end theirs at their next look."""
        self._plan.stop_file.touch()
        self._call_off()

    def _call_off(self) -> None:
        if not self._is_called_off and self._crawler.engine is not None:
            self._is_called_off = True
            deferred_from_coro(self._crawler.engine.close_spider_async(reason=CALLED_OFF))

    def _closed(self, reason: str) -> None:
        self.seen.close_reason = reason
        if reason != FINISHED:
            self._plan.stop_file.touch()


def claim_of(subject: object) -> Claim | None:
    """Return the claim of a request, a response or a failed download."""
    request = subject if isinstance(subject, Request) else getattr(subject, "request", None)
    return None if request is None else request.meta.get(CLAIM_META)


def _address(request: Request) -> tuple[str, str, bytes]:
    return request.method, request.url, request.body


def _spread(data: bytes) -> int:
    """Return a hash that is the same on every machine, and whose remainders are even for URLs that are much alike."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "big")


def _goes_by_fingerprints(dupe_filter: type[BaseDupeFilter]) -> bool:
    """Return whether a filter drops only what has the fingerprint of an earlier request, or else drops nothing."""
    if dupe_filter.request_seen is BaseDupeFilter.request_seen:
        return True
    deciding = ("request_seen", "request_fingerprint")
    return all(getattr(dupe_filter, name, None) is getattr(RFPDupeFilter, name, None) for name in deciding)
