"""Let each item out once: drop those that were delivered before, and count the others as delivered if they were."""

import logging
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from humanfriendly.text import pluralize
from itemadapter import is_item
from scrapy import signals
from scrapy.exceptions import DropItem
from scrapy.utils.asyncio import run_in_thread

from ..cache import Cache
from ..crawl.context import Crawl
from ..crawl.exchange import Exchange, Source, exchange_of
from ..crawl.writer import CrawlCache
from ..errors import StoreError
from . import items
from .delivering import Deliveries, Delivery
from .feeds import Feeds
from .items import ItemSeen
from .watch import Watch

logger = logging.getLogger("scrapy_bcache")

MAX_RECENT = 5000
DELIVERED = "an earlier crawl has delivered it"


@dataclass
class _Output:
    """The items of one exchange."""

    watch: Watch
    run: int
    earlier: dict[bytes, set[bytes] | None] = field(default_factory=dict)  # what was delivered before, by key
    on_the_way: dict[int, list[Delivery]] = field(default_factory=dict)  # by the item's id()


class ItemGate:
    """Stands before the project's pipelines, and hears what becomes of each item after them."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        names = crawl.crawler.settings.getlist("BCACHE_ITEM_KEY")
        self.key_fields = [name.strip() for name in names if name.strip()]
        self._feeds = Feeds(crawl.crawler)
        self._outputs: WeakKeyDictionary[Exchange, _Output] = WeakKeyDictionary()
        self._exchange_numbers = count(1)
        self._keyless = 0
        # An endless spider may be back at a page before the writer has filed its items.
        self._recent: OrderedDict[bytes, tuple[int, set[bytes]]] = OrderedDict()
        self._awaiting_feeds: dict[CrawlCache, Deliveries] = {}
        crawl.crawler.signals.connect(self._take_back, signals.item_dropped)
        crawl.crawler.signals.connect(_free_response, signals.item_dropped)
        crawl.crawler.signals.connect(self._take_back, signals.item_error)
        crawl.crawler.signals.connect(self._stopped, signals.engine_stopped)

    @cached_property
    def is_endless(self) -> bool:
        """Whether the spider waits for more work when it has none, as those of scrapy-redis do."""
        return hasattr(self._crawl.spider, "redis_key")

    def counts(self, exchange: Exchange) -> bool:
        """Return whether an exchange's items are deliveries. Those of a hit that only tries out an edit aren't."""
        was_checked = exchange.source in (Source.DOWNLOAD, Source.REVALIDATED) or exchange.refetched is not None
        return was_checked or self._crawl.options.only_changed

    async def admit(self, item: Any, exchange: Exchange, watch: Watch, page: bytes) -> None:
        """File an item of the page with this name. Raise DropItem if it is no news and only news is wanted."""
        if type(item) is not dict and not is_item(item):
            return
        output = self._outputs.get(exchange)
        if output is None:
            run = watch.recorder.deliveries.first_run + (next(self._exchange_numbers) if self.is_endless else 0)
            output = self._outputs[exchange] = _Output(watch, run)
        fields = items.fields_of(item, self._crawl.options.ignored_fields)
        key, text = (
            self._key_of(item, fields, exchange, watch, page) if self.key_fields else None,
            items.text_of(fields),
        )
        made = [
            Delivery(under, items.digest_of(text, under), output.run) for under in ((key, page) if key else (page,))
        ]
        is_old = self._crawl.options.only_changed and await self._was_delivered(made, exchange, output)
        for delivery in made:
            self._file(delivery, watch)
        output.on_the_way[id(item)] = [] if is_old else made
        if is_old:
            self._crawl.summary.count("item_unchanged")
            raise DropItem(DELIVERED, log_level="DEBUG")

    def confirm(self, watches: Mapping[CrawlCache, Watch], is_closing: bool) -> None:
        """Count the items so far as delivered: at once, or if there are feeds, when those have been stored."""
        for cache, watch in watches.items():
            deliveries = watch.recorder.deliveries
            if not self._feeds.are_configured:
                cache.submit(deliveries.confirm)
            elif is_closing:
                self._awaiting_feeds[cache] = deliveries

    def warn_of_keyless_items(self) -> None:
        """Warn if any item had no value for BCACHE_ITEM_KEY."""
        if self._keyless:
            message = "%s no value for BCACHE_ITEM_KEY (%s), and so can't be followed from crawl to crawl."
            logger.warning(message, pluralize(self._keyless, "item has", "items have"), ", ".join(self.key_fields))

    def _key_of(self, item: Any, fields: dict[str, Any], exchange: Exchange, watch: Watch, page: bytes) -> bytes | None:
        """Return an item's key if it has one, and pass its fields on to the history."""
        everything = items.fields_of(item, ())
        values = {name: everything.get(name) for name in self.key_fields}
        if all(value in (None, "", []) for value in values.values()):
            self._keyless += 1
            return None
        assert exchange.store is not None and exchange.store.cache is not None
        key = exchange.store.cache.key(b"item" + items.text_of(values))
        if watch.is_kept and exchange.entry is not None:
            watch.submit(ItemSeen(key, items.as_json(values), items.as_json(fields), exchange.entry.url, page))
        return key

    async def _was_delivered(self, made: list[Delivery], exchange: Exchange, output: _Output) -> bool:
        """Go by the item's key or, if nothing was ever filed under that, by its page."""
        assert exchange.store is not None
        for key, digest, run, _ in made:
            if key not in output.earlier:
                recent_run, recent = self._recent.get(key, (run, None))
                read = partial(output.watch.recorder.deliveries.earlier, key=key, run=run)
                output.earlier.setdefault(key, recent if recent_run != run else await exchange.store.read(read))
            if (earlier := output.earlier[key]) is not None:
                return digest in earlier
        return False

    def _file(self, delivery: Delivery, watch: Watch) -> None:
        watch.submit(delivery)
        if self.is_endless:
            run, digests = self._recent.pop(delivery.key, (0, set()))
            digests = digests if run == delivery.run else set()
            (digests.discard if delivery.is_taken_back else digests.add)(delivery.digest)
            self._recent[delivery.key] = delivery.run, digests
            if len(self._recent) > MAX_RECENT:
                self._recent.popitem(last=False)

    def _take_back(self, item: Any, response: Any) -> None:
        exchange = exchange_of(response)
        if exchange is not None and (output := self._outputs.get(exchange)):
            for delivery in output.on_the_way.pop(id(item), ()):
                self._file(delivery._replace(is_taken_back=True), output.watch)

    async def _stopped(self) -> None:
        """Confirm the deliveries if the feeds have them. Feeds are stored only while the policies are closed."""
        pending = {cache: deliveries for cache, deliveries in self._awaiting_feeds.items() if deliveries.is_pending}
        problem = "a feed couldn't be written" if pending and not self._feeds.have_everything() else None
        for cache, deliveries in pending.items() if not problem else ():
            try:
                await run_in_thread(_confirm_anew, cache, deliveries)
            except StoreError as error:
                problem = str(error)
        if problem and self._crawl.options.only_changed:
            logger.warning("This crawl's items will come out again in the next, because %s", problem)


def _free_response(exception: BaseException) -> None:
    """Break the cycle in which Scrapy leaves a dropped item's response, as it pauses while too many are alive."""
    if exception.args == (DELIVERED,):
        exception.__traceback__ = None


def _confirm_anew(cache: CrawlCache, deliveries: Deliveries) -> None:
    assert cache.cache is not None
    with Cache.at(cache.cache.store.location) as policy:
        deliveries.confirm(policy)
