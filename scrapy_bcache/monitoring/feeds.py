"""Tell whether a crawl's feeds have stored all its items. Scrapy only logs it when they haven't."""

import logging
from collections import Counter
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.python import global_object_name

FAILURE_STATS = ("feedexport/failed_count", "feedexport/conflicts")
CHOOSING_OPTIONS = ("item_classes", "item_filter", "item_processor")  # with these, a feed may leave items out
SIGNAL_LOGGER = logging.getLogger("scrapy.utils.signal")


class Feeds:
    """Follows the feeds of one crawl."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._stored: Counter[str] = Counter()  # items, by the feed's URI
        self._has_raised = False
        has_feeds = bool(crawler.settings.getdict("FEEDS") or crawler.settings.get("FEED_URI"))
        self.are_configured = has_feeds and not _is_exporter_switched_off(crawler)
        if self.are_configured:
            SIGNAL_LOGGER.addFilter(self._notice_error)
            crawler.signals.connect(self._spider_closed, signals.spider_closed)
            crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)

    def have_everything(self) -> bool:
        """Return whether every feed was stored, with every item that it should have. Ask once they are closed."""
        stats = self._crawler.stats.get_stats() if self._crawler.stats else {}
        scraped = stats.get("item_scraped_count", 0)
        if not scraped:
            return True
        exporter = self._crawler.get_extension(FeedExporter)
        if exporter is None:  # It has refused its settings.
            return False
        if self._has_raised or any(name.startswith(FAILURE_STATS) for name in stats):
            return False
        return all(self._has_its_items(uri, options, scraped) for uri, options in exporter.feeds.items())

    def _has_its_items(self, uri: str, options: dict[str, Any], scraped: int) -> bool:
        if any(options.get(name) for name in CHOOSING_OPTIONS):  # Only it knows how many it should have.
            return uri in self._stored or not options["store_empty"]
        return self._stored[uri] >= scraped

    def _notice_error(self, record: logging.LogRecord) -> bool:
        """Note that the exporter has raised on an item, which no count shows if its feed chooses among them."""
        receiver = record.args.get("receiver") if isinstance(record.args, dict) else None
        exporter = self._crawler.get_extension(FeedExporter)
        if exporter is not None and getattr(receiver, "__self__", None) is exporter:
            self._has_raised = True
        return True  # The record is still to be logged.

    def _spider_closed(self) -> None:
        SIGNAL_LOGGER.removeFilter(self._notice_error)

    def _slot_closed(self, slot: Any) -> None:
        self._stored[slot.uri_template] += slot.itemcount


def _is_exporter_switched_off(crawler: Crawler) -> bool:
    """Return whether the project has taken Scrapy's exporter out, and put no subclass in its place."""
    extensions = crawler.settings.getdict("EXTENSIONS")
    names = (FeedExporter, global_object_name(FeedExporter))
    is_taken_out = any(name in extensions and extensions[name] is None for name in names)
    return is_taken_out and crawler.get_extension(FeedExporter) is None
