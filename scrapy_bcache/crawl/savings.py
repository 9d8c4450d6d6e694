"""Spare Scrapy some work whose result is known, or that nobody will see. None of this changes what a crawl does.

With no download to wait for, a replay spends most of its time in Scrapy itself. The fingerprinter and the log formatter
take the place of Scrapy's defaults, and of nothing that the project has chosen.
"""

import gc
import logging
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.logformatter import LogFormatter
from scrapy.utils.request import RequestFingerprinter

from .. import upstream
from ..model.urls import MAX_REMEMBERED_LENGTH, REMEMBERED_URLS

# A crawl makes thousands of short-lived objects for each page. By default Python looks for cycles after every 700.
ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


class RememberingFingerprinter(RequestFingerprinter):
    """Gives Scrapy's own fingerprints. A link in a menu is asked about once for each page, and worked out only once."""

    def __init__(self, crawler: Crawler | None = None) -> None:
        super().__init__(crawler)
        self._by_url: dict[str, bytes] = {}

    def fingerprint(self, request: Request) -> bytes:
        is_plain = request.method == "GET" and not request.body
        if not (is_plain and upstream.FINGERPRINTED_META.isdisjoint(request.meta)):
            return super().fingerprint(request)
        fingerprint = self._by_url.get(request.url)
        if fingerprint is None:
            if len(self._by_url) >= REMEMBERED_URLS:
                self._by_url.clear()
            fingerprint = upstream.fingerprint_of_get(request.url)
            if len(request.url) <= MAX_REMEMBERED_LENGTH:
                self._by_url[request.url] = fingerprint
        return fingerprint


class SparingLogFormatter(LogFormatter):
    """Makes no debug record for a page or an item if every handler would drop it.

    Scrapy leaves its loggers at DEBUG whatever LOG_LEVEL is, so it would make two records for each page in vain.
    """

    def crawled(self, *args: Any, **kwargs: Any) -> Any:
        return super().crawled(*args, **kwargs) if _takes_debug(upstream.ENGINE_LOGGER) else None

    def scraped(self, *args: Any, **kwargs: Any) -> Any:
        return super().scraped(*args, **kwargs) if _takes_debug(upstream.SCRAPER_LOGGER) else None


def _takes_debug(logger: logging.Logger) -> bool:
    """Return whether any filter or handler would look at a debug record of a logger's."""
    if not logger.isEnabledFor(logging.DEBUG):
        return False
    if logger.filters:
        return True
    ancestor: logging.Logger | None = logger
    while ancestor is not None:
        for handler in ancestor.handlers:
            if handler.level <= logging.DEBUG and type(handler) is not logging.NullHandler:
                return True
        ancestor = ancestor.parent
    return False


class FewerCollections:
    """Has the garbage collector run less often, and skip what was there before, for as long as any crawl is running."""

    def __init__(self) -> None:
        self._crawls = 0
        self._thresholds = gc.get_threshold()
        self._has_frozen = False

    def begin(self) -> None:
        """Note that a crawl begins."""
        self._crawls += 1
        if self._crawls > 1:
            return
        self._thresholds = gc.get_threshold()
        youngest, *older = self._thresholds
        if youngest > 0:  # 0 switches the collector off
            gc.set_threshold(max(youngest, ALLOCATIONS_BETWEEN_COLLECTIONS), *older)
        self._has_frozen = gc.get_freeze_count() == 0  # what the project has frozen itself must stay so
        if self._has_frozen:
            gc.freeze()

    def end(self) -> None:
        """Note that a crawl has ended. Left frozen, a file that a pipeline never closes would lose its last lines."""
        self._crawls -= 1
        if self._crawls > 0:
            return
        gc.set_threshold(*self._thresholds)
        if self._has_frozen:
            gc.unfreeze()


FEWER_COLLECTIONS = FewerCollections()
