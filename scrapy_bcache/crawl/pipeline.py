"""What the cache does with items: first of all the pipelines, and round them all."""

from typing import Any

from scrapy.crawler import Crawler
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.misc import load_object

from .. import signals
from ..model.route import SENDER, Role, Sender
from . import leftovers
from .coordinator import Coordinator


class ItemPipeline:
    """Runs before the user's pipelines. It turns tracked tags into strings, and lets the monitor drop old items.

    It is also the first of our components to hear that the spider opens, and the last to hear that it closes while the
    scheduler is still open.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._coordinator = Coordinator.of(crawler)
        # With an item processor of the project's own, nothing of ours runs after the last pipeline.
        self._has_last_word = issubclass(load_object(crawler.settings["ITEM_PROCESSOR"]), ItemProcessor)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemPipeline":
        return cls(crawler)

    def open_spider(self) -> None:
        self._coordinator.open()

    def close_spider(self) -> None:
        for one in list(self._coordinator.crawl.plugins.values()):
            one.stop()
        self._coordinator.crawl.send(signals.spider_stopping)

    async def process_item(self, item: Any) -> Any:
        """Return the item without its tags. The monitor may raise DropItem."""
        items = self._coordinator.items
        sources = items.get(id(item))
        exchange = sources.pop(0) if sources else None
        if not sources:
            items.pop(id(item), None)
        if self._has_last_word:
            item = leftovers.tags_to_strings(item)
        else:
            SENDER.set(None)  # what the pipelines download isn't the callback's doing
            item = leftovers.to_strings(item)
        if exchange is not None:
            for watcher in exchange.watchers:
                await watcher.admit(item, exchange.outcome())
        return item


class ItemProcessor(ItemPipelineManager):
    """Runs the pipelines so that a selector in an item can wait for its page, and makes it a string afterwards."""

    _coordinator: Coordinator

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemProcessor":
        processor = super().from_crawler(crawler)
        processor._coordinator = Coordinator.of(crawler)
        return processor

    async def process_item_async(self, item: Any) -> Any:
        """Take an item through all the pipelines, and return it with no selector left in it."""
        runner, sources = self._coordinator.crawl.runner, self._coordinator.items.get(id(item))
        sender = Sender(Role.PIPELINE, sources[0] if sources else None)
        SENDER.set(sender)
        try:
            item = await (runner.drive(self._process(item)) if runner else self._process(item))
        finally:
            sender.is_over, sender.exchange = True, None
        if sender.failure:  # a pipeline has swallowed it
            raise sender.failure
        return item

    async def _process(self, item: Any) -> Any:
        return leftovers.to_strings(await super().process_item_async(item))
