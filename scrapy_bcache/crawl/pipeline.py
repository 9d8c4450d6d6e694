"""What the cache does with items: first of all the pipelines, and round them all."""

from typing import Any

from scrapy.crawler import Crawler
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.misc import load_object

from . import leftovers
from .users.ticket import Sender
from .visits import Visits


class ItemPipeline:
    """Runs before the user's pipelines. It turns tracked tags into strings, and drops items that aren't news."""

    def __init__(self, crawler: Crawler) -> None:
        self._visits = Visits.of(crawler)
        # With an item processor of the project's own, nothing of ours runs after the last pipeline.
        has_last_word = issubclass(load_object(crawler.settings["ITEM_PROCESSOR"]), ItemProcessor)
        self._convert = leftovers.tags_to_strings if has_last_word else leftovers.to_strings

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemPipeline":
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        """Tell the monitor which visit the item is from. That raises DropItem if it is to be held back."""
        items = self._visits.items
        sources = items.get(id(item))
        visit = sources.pop(0) if sources else None
        if not sources:
            items.pop(id(item), None)
        item = self._convert(item)
        await self._visits.monitor.item_entered(item, visit)
        return item


class ItemProcessor(ItemPipelineManager):
    """Runs the pipelines in turns, so that a selector in an item can mend a miss, and makes it a string afterwards."""

    _visits: Visits

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemProcessor":
        processor = super().from_crawler(crawler)
        processor._visits = Visits.of(crawler)
        return processor

    async def process_item_async(self, item: Any) -> Any:
        """Take an item through all the pipelines, and return it with no selector left in it."""
        crawl, sources = self._visits.crawl, self._visits.items.get(id(item))
        if not sources:
            return await self._process(item)
        sender = Sender(sources[0].next_trail)
        try:
            item = await crawl.turns.drive(sender, self._process(item))
        finally:
            sender.is_over = True
        if sender.failure:  # a pipeline has swallowed it
            raise sender.failure
        return item

    async def _process(self, item: Any) -> Any:
        return leftovers.to_strings(await super().process_item_async(item))
