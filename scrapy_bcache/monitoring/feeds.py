"""Tell whether a crawl's feeds have stored all its items. Scrapy only logs it when they haven't."""

import logging
from collections import Counter
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.python import global_object_name

FAILURE_STATS = ("feedexport/failed_count", "feedexport/conflicts")
CHOOSING_OPTIONS = ("item_classes", "item_filter", "item_processor")
SIGNAL_LOGGER = logging.getLogger("scrapy.utils.signal")


class Feeds:
    """Counts the items that were scraped, and those that each feed held when it was closed."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        settings = crawler.settings
        extensions = settings.getdict("EXTENSIONS")
        is_replaced = any(extensions.get(name, 0) is None for name in (FeedExporter, global_object_name(FeedExporter)))
        has_exporter = not is_replaced or crawler.get_extension(FeedExporter) is not None
        self.are_configured = bool(settings.getdict("FEEDS") or settings.get("FEED_URI")) and has_exporter
        self._stored: Counter[str] = Counter()
        self._has_raised = False
        if self.are_configured:
            SIGNAL_LOGGER.addFilter(self._notice_error)
            crawler.signals.connect(self._closed, signals.spider_closed)
            crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)

    @property
    def _scraped(self) -> int:
        return self._crawler.stats.get_value("item_scraped_count", 0) if self._crawler.stats else 0

    def have_everything(self) -> bool:
        """Return whether every feed was stored, with every item that it should have. Ask once they are closed."""
        exporter, stats = self._crawler.get_extension(FeedExporter), self._crawler.stats
        if not self._scraped:
            return True
        if exporter is None or stats is None:  # It has refused its settings.
            return False
        has_failed = self._has_raised or any(name.startswith(FAILURE_STATS) for name in stats.get_stats())
        return not has_failed and all(self._has_its_items(uri, options) for uri, options in exporter.feeds.items())

    def _has_its_items(self, uri: str, options: dict[str, Any]) -> bool:
        if any(map(options.get, CHOOSING_OPTIONS)):  # Only it knows how many it should have.
            return uri in self._stored or not options["store_empty"]
        return self._stored[uri] >= self._scraped

    def _closed(self) -> None:
        SIGNAL_LOGGER.removeFilter(self._notice_error)

    def _notice_error(self, record: logging.LogRecord) -> bool:
        """Note that the exporter has raised on an item, which no count shows if its feed chooses among them."""
        receiver = record.args.get("receiver") if isinstance(record.args, dict) else None
        exporter = self._crawler.get_extension(FeedExporter)
        self._has_raised |= exporter is not None and getattr(receiver, "__self__", None) is exporter
        return True

    def _slot_closed(self, slot: Any) -> None:
        self._stored[slot.uri_template] += slot.itemcount
