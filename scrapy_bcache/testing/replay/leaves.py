"""Say which pages a replay can skip without changing the rest of the crawl.

Most pages of a large crawl are *leaves*, such as products: their callbacks yield items and no request. The cache knows
which pages were leaves when it downloaded them, so it can be asked before a request has cost anything.

The spider may have been edited since. If `parse_product` now follows a link to the reviews, then to skip a product
would lose its reviews too. So whoever skips leaves must run some of each callback's, and tell `note_request` of what
they yield. Once a callback has made a link on a leaf, none of its pages counts as a leaf any more, and
`linking_callbacks` says that those which were skipped before need another replay.
"""

from collections import Counter
from collections.abc import Iterable

from scrapy import Request
from scrapy.crawler import Crawler

from .job import Visit
from .requests import callback_of
from .stored import StoredPages

TRIALS = 3  # how many of each callback's leaves are run, to see that they still are leaves


class Leaves:
    """The leaves of one replay."""

    def __init__(self, crawler: Crawler, stored: StoredPages, linking_callbacks: Iterable[str] = ()) -> None:
        """`linking_callbacks` are those that an earlier replay has found."""
        self._crawler = crawler
        self._stored = stored
        self.linking_callbacks = set(linking_callbacks)
        self._running: dict[int, str] = {}  # the callback of each leaf that is being run, by the page's number
        self._times_run: Counter[str] = Counter()

    def is_leaf(self, request: Request) -> bool:
        """Return whether a request is expected to lead to no other, and to change nothing for the rest."""
        if request.method != "GET":  # such as a login, or the choice of a currency
            return False
        if callback_of(request, self._crawler) in self.linking_callbacks:
            return False
        return self._stored.led_nowhere(request)

    def needs_trial(self, request: Request) -> bool:
        """Return whether a leaf is to be run though nobody wants it, since too few of its callback's have been."""
        return self._times_run[callback_of(request, self._crawler)] < TRIALS

    def note_run(self, request: Request, visit: Visit) -> None:
        """Note that a leaf isn't skipped."""
        callback = callback_of(request, self._crawler)
        self._running[visit.number] = callback
        self._times_run[callback] += 1

    def note_request(self, visit: Visit) -> None:
        """See each request that the spider yields, since its parent may have been taken for a leaf."""
        if visit.parent in self._running:
            self.linking_callbacks.add(self._running[visit.parent])

    def note_end(self, visit: Visit) -> None:
        """Note that a page's callback has ended."""
        self._running.pop(visit.number, None)
