"""What the cache does with items: first of all the pipelines, and round them all."""

from typing import Any

from scrapy.crawler import Crawler
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.misc import load_object

from .. import signals
from . import leftovers
from .driver import SENDER, Driver


class ItemPipeline:
    """Runs before the user's pipelines. It turns tracked tags into strings, and lets the monitor drop old items.

    It is also the first of our components to hear that the spider opens, and the last to hear that it closes while the
    scheduler is still open.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._driver = Driver.of(crawler)
        # With an item processor of the project's own, nothing of ours runs after the last pipeline.
        self._has_last_word = issubclass(load_object(crawler.settings["ITEM_PROCESSOR"]), ItemProcessor)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemPipeline":
        return cls(crawler)

    def open_spider(self) -> None:
        self._driver.open()

    def close_spider(self) -> None:
        self._driver.stop()

    async def process_item(self, item: Any) -> Any:
        """Return the item without its tags. The monitor may raise DropItem."""
        if self._has_last_word:
            cleaned_item = leftovers.tags_to_strings(item)
        else:
            SENDER.set(None)  # what the pipelines download isn't the callback's doing
            cleaned_item = leftovers.to_strings(item)
        await self._driver.admit(item, cleaned_item)
        return cleaned_item


class ItemProcessor(ItemPipelineManager):
    """Runs the pipelines so that a selector in an item can wait for its page, and makes it a string afterwards."""

    _driver: Driver

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemProcessor":
        processor = super().from_crawler(crawler)
        processor._driver = Driver.of(crawler)
        return processor

    async def process_item_async(self, item: Any) -> Any:
        """Take an item through all the pipelines, and return it with no selector left in it."""
        sender = self._driver.sender_for_pipelines(item)
        SENDER.set(sender)
        try:
            item = await self._driver.able_to_wait(self._process(item))
        finally:
            sender.end()
        if sender.failure:  # a pipeline has swallowed it
            raise sender.failure
        return item

    async def close_spider_async(self) -> None:
        """Close the pipelines. Scrapy only logs it if one raises, as one may that fails to write its last batch."""
        try:
            await super().close_spider_async()
        except Exception:
            self._driver.crawl.send(signals.pipeline_failed_to_close)
            raise

    async def _process(self, item: Any) -> Any:
        return leftovers.to_strings(await super().process_item_async(item))
