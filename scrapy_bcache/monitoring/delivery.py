"""Let each item out once: drop those that were delivered before, and count the others as delivered if they were."""

import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from humanfriendly.text import pluralize
from itemadapter import is_item
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.python import global_object_name

from ..errors import StoreError
from ..runtime.context import Crawl
from ..runtime.outcome import Outcome, Source
from ..runtime.waiting import wait_while
from ..store.cache import Cache
from .output import as_json, digest_of, fields_of, text_of
from .recorder import ItemSeen, Recorder
from .status import is_unchecked
from .storage.deliveries import Delivery

logger = logging.getLogger("scrapy_bcache")

MAX_RECENT = 5000
# A page's first few changed items wait this long for its callback to end, when it may turn out to be a captcha.
WAITING_ITEMS, WAITING_SECONDS = 3, 0.1
NO_NEWS = "an earlier crawl has delivered it, or its page couldn't be checked"
FAILURE_STATS = ("feedexport/failed_count", "feedexport/conflicts")
CHOOSING_OPTIONS = ("item_classes", "item_filter", "item_processor")
SIGNAL_LOGGER = logging.getLogger("scrapy.utils.signal")


@dataclass
class PageItems:
    """The items of one exchange."""

    recorder: Recorder = None  # type: ignore[assignment]
    page: bytes = b""  # its name
    run: int = 0
    is_over: bool = False
    is_unchecked: bool = False
    held: list[Delivery | ItemSeen | None] = field(default_factory=list)  # None stands for an item with no key
    earlier: dict[bytes, set[bytes] | None] = field(default_factory=dict)  # what was delivered before, by key
    on_the_way: dict[int, list[Delivery]] = field(default_factory=dict)  # by the item's id()


class ItemGate:
    """Stands before the project's pipelines, and hears what becomes of each item after them.

    A page is judged only when its callback has ended. So what there is to file of its items is held until then, and
    thrown away if the page counts as unchecked.
    """

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self.key_fields = [name.strip() for name in crawl.crawler.settings.getlist("BCACHE_ITEM_KEY") if name.strip()]
        self._feeds = Feeds(crawl.crawler)
        self._exchange_numbers = count(1)
        self._keyless = 0
        # An endless spider may be back at a page before the writer has filed its items.
        self._recent: OrderedDict[bytes, tuple[int, set[bytes]]] = OrderedDict()
        self._awaiting_feeds: list[Recorder] = []
        crawl.crawler.signals.connect(_free_response, signals.item_dropped)
        crawl.crawler.signals.connect(self._stopped, signals.engine_stopped)

    @cached_property
    def is_endless(self) -> bool:
        """Whether the spider waits for more work when it has none, as those of scrapy-redis do."""
        return hasattr(self._crawl.spider, "redis_key")

    async def admit(
        self, item: Any, exchange: Outcome, items: PageItems, to: Recorder, name: Callable[[], Awaitable[bytes]]
    ) -> None:
        """File an item of the page with this name. Raise DropItem if it is no news and only news is wanted."""
        only_changed = self._crawl.options.only_changed
        # The items of a hit that only tries out an edit aren't deliveries.
        counts = only_changed or exchange.was_fetched_again or exchange.source in (Source.DOWNLOAD, Source.REVALIDATED)
        if not counts or not (type(item) is dict or is_item(item)):
            return
        if not items.run:
            run = to.deliveries.first_run + (next(self._exchange_numbers) if self.is_endless else 0)
            page = await name()
            if not items.run:
                items.recorder, items.page, items.run = to, page, run
        fields = fields_of(item, self._crawl.options.ignored_fields)
        seen = self._with_key(item, fields, exchange, items) if self.key_fields else None
        text, keys = text_of(fields), (seen.key, items.page) if seen else (items.page,)
        made = [Delivery(key, digest_of(text, key), items.run) for key in keys]
        is_dropped = only_changed and await self._was_delivered(made, items)
        if only_changed and not is_dropped and exchange.old and exchange.item_count <= WAITING_ITEMS:
            deadline = time.monotonic() + WAITING_SECONDS
            await wait_while(lambda: not items.is_over and time.monotonic() < deadline)
        if only_changed and (items.is_unchecked or (exchange.entry and is_unchecked(exchange.entry))):
            raise DropItem(NO_NEWS, log_level="DEBUG")
        items.on_the_way[id(item)] = [] if is_dropped else made
        self._file(items, [*made, seen] if self.key_fields else made)
        if is_dropped:
            self._crawl.summary.count("item_unchanged")
            raise DropItem(NO_NEWS, log_level="DEBUG")

    def finish(self, items: PageItems, exchange: Outcome) -> None:
        """File what was held back of an exchange's items."""
        items.is_over, items.is_unchecked = True, bool(exchange.entry and is_unchecked(exchange.entry))
        self._file(items, [])

    def confirm(self, recorders: Iterable[Recorder], is_closing: bool) -> None:
        """Count the items so far as delivered: at once, or if there are feeds, when those have been stored."""
        for recorder in recorders:
            if not self._feeds.are_configured:
                recorder.store.submit(recorder.confirm_deliveries)
            elif is_closing:
                self._awaiting_feeds.append(recorder)

    def warn_of_keyless_items(self) -> None:
        """Warn if any item had no value for BCACHE_ITEM_KEY."""
        if self._keyless:
            message = "%s no value for BCACHE_ITEM_KEY (%s), and so can't be followed from crawl to crawl."
            logger.warning(message, pluralize(self._keyless, "item has", "items have"), ", ".join(self.key_fields))

    def _with_key(self, item: Any, fields: dict[str, Any], exchange: Outcome, items: PageItems) -> ItemSeen | None:
        everything, cache = fields_of(item), items.recorder.store.cache
        values = {name: everything.get(name) for name in self.key_fields}
        if cache is None or exchange.entry is None or all(value in (None, "", []) for value in values.values()):
            return None
        key = cache.key(b"item" + text_of(values))
        return ItemSeen(key, as_json(values), as_json(fields), exchange.entry.url, items.page)

    async def _was_delivered(self, made: list[Delivery], items: PageItems) -> bool:
        """Go by the item's key or, if nothing was ever filed under that, by its page."""
        for key, digest, run, _ in made:
            if key not in items.earlier:
                recent_run, earlier = self._recent.get(key, (run, None))
                if recent_run == run:
                    earlier = await items.recorder.store.read(items.recorder.delivered, key, run)
                items.earlier.setdefault(key, earlier)
            if (earlier := items.earlier[key]) is not None:
                return digest in earlier
        return False

    def _file(self, items: PageItems, more: Iterable[Delivery | ItemSeen | None]) -> None:
        items.held += more
        if not items.is_over:
            return
        held, items.held = items.held, []
        is_sound = not items.is_unchecked
        for job in held:
            self._keyless += is_sound and job is None
            if isinstance(job, ItemSeen) and is_sound and items.recorder.round.is_kept:
                items.recorder.submit(job)
            # If a captcha's item has got out as a change, then the real one must come out again.
            elif isinstance(job, Delivery) and (is_sound or self._crawl.options.only_changed):
                items.recorder.submit(job)
                self._note_recent(job)

    def _note_recent(self, delivery: Delivery) -> None:
        if self.is_endless:
            run, digests = self._recent.pop(delivery.key, (0, set()))
            digests = digests if run == delivery.run else set()
            (digests.discard if delivery.is_taken_back else digests.add)(delivery.digest)
            self._recent[delivery.key] = delivery.run, digests
            if len(self._recent) > MAX_RECENT:
                self._recent.popitem(last=False)

    def take_back(self, item: Any, items: PageItems) -> None:
        self._file(items, [one._replace(is_taken_back=True) for one in items.on_the_way.pop(id(item), ())])

    async def _stopped(self) -> None:
        """Confirm the deliveries if the feeds have them. Feeds are stored only while the policies are closed."""
        pending = [recorder for recorder in self._awaiting_feeds if recorder.deliveries.is_pending]
        problem = "a feed couldn't be written" if pending and not self._feeds.have_everything() else None
        for recorder in pending if not problem else ():
            try:
                await run_in_thread(_confirm_anew, recorder)
            except StoreError as error:
                problem = str(error)
        if problem and self._crawl.options.only_changed:
            logger.warning("This crawl's items will come out again in the next, because %s", problem)


def _free_response(exception: BaseException) -> None:
    """Break the cycle in which Scrapy leaves a dropped item's response, as it pauses while too many are alive."""
    if exception.args == (NO_NEWS,):
        exception.__traceback__ = None


def _confirm_anew(recorder: Recorder) -> None:
    assert recorder.store.cache is not None
    with Cache.at(recorder.store.cache.store.location) as cache:
        recorder.confirm_deliveries(cache)


class Feeds:
    """Tells whether a crawl's feeds have stored all its items. Scrapy only logs it when they haven't."""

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
