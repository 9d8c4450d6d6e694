"""Say whether a replay that was closed early has stopped short of the crawl.

A spider may end itself, as with `raise CloseSpider("the rest is old")`. If the crawl ended there too, the replay has
run all that there is. But a spider that stops after five items leaves cached pages waiting, and so does one that stops
for want of an argument. Two such replays can be equal though an edit has changed those pages' items.
"""

from scrapy import Request
from scrapy.crawler import Crawler

from ... import upstream
from .stored import StoredPages


class Ending:
    """Follows one replay from the cache to its end."""

    def __init__(self, crawler: Crawler, stored: StoredPages) -> None:
        self._crawler = crawler
        self._stored = stored
        self._has_start_ended = False
        self.is_cut_short = False

    def note_end_of_start(self) -> None:
        """Note that the spider's `start()` has no more requests."""
        self._has_start_ended = True

    def note_close_spider(self, request: Request) -> None:
        """Note that a page's callback has raised CloseSpider. If it didn't in the crawl, it gave more there."""
        if not self._stored.has_raised(request):
            self.is_cut_short = True

    def note_closed(self) -> None:
        """Look at the requests that are left. Those that the cache lacks were left by the crawl too."""
        assert self._crawler.engine is not None
        is_any_left = False
        for request in upstream.take_scheduled(self._crawler.engine):
            is_any_left = True
            if self._stored.has_page(request):
                self.is_cut_short = True
                return
        if not is_any_left and not self._has_start_ended:  # Its next request may well be in the cache.
            self.is_cut_short = True
