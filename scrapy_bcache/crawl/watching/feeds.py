"""Tell whether a crawl's feeds have stored all its items. Scrapy only logs it when they haven't."""

from collections import Counter
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.python import global_object_name


class Feeds:
    """Counts the items that were scraped, and those that each feed held when it was closed."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        settings = crawler.settings
        extensions = settings.getdict("EXTENSIONS")
        is_replaced = any(extensions.get(name, 0) is None for name in (FeedExporter, global_object_name(FeedExporter)))
        has_exporter = not is_replaced or crawler.get_extension(FeedExporter) is not None
        self.are_configured = bool(settings.getdict("FEEDS") or settings.get("FEED_URI")) and has_exporter
        self._scraped = 0
        self._stored: Counter[str] = Counter()
        if self.are_configured:
            crawler.signals.connect(self._item_scraped, signals.item_scraped)
            crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)

    def have_everything(self) -> bool:
        """Return whether every feed was stored, with every item that it should have. Ask once they are closed."""
        exporter, stats = self._crawler.get_extension(FeedExporter), self._crawler.stats
        if not self._scraped:
            return True
        if exporter is None or stats is None:  # It has refused its settings.
            return False
        has_failed = any(name.startswith("feedexport/failed_count") for name in stats.get_stats())
        return not has_failed and all(self._has_its_items(uri, options) for uri, options in exporter.feeds.items())

    def _has_its_items(self, uri: str, options: dict[str, Any]) -> bool:
        if options.get("item_classes") or options.get("item_filter"):  # Only it knows how many it should have.
            return uri in self._stored or not options["store_empty"]
        return self._stored[uri] >= self._scraped

    def _item_scraped(self) -> None:
        self._scraped += 1

    def _slot_closed(self, slot: Any) -> None:
        self._stored[slot.uri_template] += slot.itemcount
