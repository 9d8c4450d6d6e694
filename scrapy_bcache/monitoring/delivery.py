"""Let each item out once: drop those that were delivered before, and count the others as delivered if they were."""

import logging
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

from humanfriendly.text import pluralize
from itemadapter import is_item
from scrapy import signals
from scrapy.exceptions import DropItem
from scrapy.utils.asyncio import run_in_thread

from ..errors import StoreError
from ..model.items import fields_of, is_filled, item_text, text_of
from ..runtime.context import Crawl
from ..runtime.outcome import Outcome, Source
from ..runtime.waiting import wait_while
from ..store.cache import Cache
from . import notes
from .changes.items import ItemSeen
from .feeds import Feeds
from .output import as_json
from .recorder import Recorder
from .storage.deliveries import NO_RUN, Delivery, digest_of
from .words import Verdict

logger = logging.getLogger("scrapy_bcache")

MAX_RECENT = 5000
# A page's first few changed items wait this long for its callback to end, when it may turn out to be a captcha.
WAITING_ITEMS = 3
WAITING_SECONDS = 0.1
NO_NEWS = "an earlier crawl has delivered it, or its page couldn't be checked"


@dataclass
class PageItems:
    """The items of one request."""

    recorder: Recorder
    page: bytes = b""  # its name, once it has given an item
    run: int = NO_RUN  # see `Deliveries`
    has_ended: bool = False  # the callback has, so the page has been judged
    is_block_page: bool = False
    earlier: dict[bytes, set[bytes] | None] = field(default_factory=dict)  # what was delivered before, by key
    on_the_way: dict[int, list[Delivery]] = field(default_factory=dict)  # by the item's id()

    # What there is to file, held until the page has been judged.
    deliveries: list[Delivery] = field(default_factory=list)
    keyed: list[ItemSeen] = field(default_factory=list)
    keyless: int = 0


class _Recent(NamedTuple):
    """What the last run has filed under a key."""

    run: int
    digests: set[bytes]


class ItemGate:
    """Stands before the project's pipelines, and hears what becomes of each item after them.

    A page is judged only when its callback has ended. So what there is to file of its items is held until then, and
    thrown away if it was a block page.
    """

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        names = crawl.crawler.settings.getlist("BCACHE_ITEM_KEY")
        self.key_fields = [name.strip() for name in names if name.strip()]
        self._feeds = Feeds(crawl.crawler)
        self._visits = count(1)
        self._keyless = 0
        self._cause_of_loss = ""  # why some items that count as delivered may not be
        # An endless spider may be back at a page before the writer has filed its items.
        self._recent: OrderedDict[bytes, _Recent] = OrderedDict()
        self._awaiting_feeds: list[Recorder] = []
        self._must_be_sound = False
        crawl.crawler.signals.connect(_free_response, signals.item_dropped)
        crawl.crawler.signals.connect(self._engine_stopped, signals.engine_stopped)

    @cached_property
    def is_endless(self) -> bool:
        """Whether the spider waits for more work when it has none, as those of scrapy-redis do."""
        return hasattr(self._crawl.spider, "redis_key")

    # One item

    def counts_as_delivery(self, item: Any, outcome: Outcome) -> bool:
        """Return False for the items of a hit that only tries out an edit, and for what is no item."""
        is_fresh = outcome.was_fetched_again or outcome.source in (Source.DOWNLOAD, Source.REVALIDATED)
        if not is_fresh and not self._crawl.options.only_changed:
            return False
        return type(item) is dict or is_item(item)

    async def admit(self, item: Any, outcome: Outcome, items: PageItems) -> None:
        """File an item. Raise DropItem if it is no news and only news is wanted."""
        if items.run == NO_RUN:
            visit = next(self._visits) if self.is_endless else 0
            items.run = items.recorder.deliveries.first_run + visit
        seen = self._with_key(item, outcome, items) if self.key_fields else None
        # It is filed under its page as well, so that nothing comes out again when BCACHE_ITEM_KEY is set or changed.
        keys = [seen.key, items.page] if seen else [items.page]
        text = item_text(item, self._crawl.options.ignored_fields)
        made = [Delivery(key, digest_of(text, key), items.run) for key in keys]

        is_repeat = False
        if self._crawl.options.only_changed:
            is_repeat = await self._was_delivered(made, items)
            if not is_repeat and outcome.old and outcome.item_count <= WAITING_ITEMS:
                deadline = time.monotonic() + WAITING_SECONDS
                await wait_while(lambda: not items.has_ended and time.monotonic() < deadline)
            if items.is_block_page or (outcome.entry and notes.is_block_page(outcome.entry)):
                raise DropItem(NO_NEWS, log_level="DEBUG")

        items.deliveries += made
        if seen:
            items.keyed.append(seen)
        elif self.key_fields:
            items.keyless += 1
        self._file(items)
        # Our own drop is heard of like any other, and must take nothing back.
        items.on_the_way[id(item)] = [] if is_repeat else made
        if is_repeat:
            self._crawl.summary.count("item_unchanged")
            raise DropItem(NO_NEWS, log_level="DEBUG")

    def take_back(self, item: Any, items: PageItems) -> None:
        """Note that an item wasn't delivered after all."""
        made = items.on_the_way.pop(id(item), [])
        items.deliveries += [delivery._replace(is_taken_back=True) for delivery in made]
        self._file(items)

    def _with_key(self, item: Any, outcome: Outcome, items: PageItems) -> ItemSeen | None:
        fields = fields_of(item)
        key_values = {name: fields.get(name) for name in self.key_fields}
        cache = items.recorder.store.cache
        if cache is None or outcome.entry is None or not all(map(is_filled, key_values.values())):
            return None
        key = cache.key(b"item" + text_of(key_values))
        counted_fields = as_json(fields, self._crawl.options.ignored_fields)
        return ItemSeen(key, as_json(key_values), counted_fields, outcome.entry.url, items.page)

    async def _was_delivered(self, made: Sequence[Delivery], items: PageItems) -> bool:
        """Go by the item's key or, if nothing was ever filed under that, by its page."""
        for delivery in made:
            if delivery.key not in items.earlier:
                items.earlier.setdefault(delivery.key, await self._earlier_digests(delivery, items.recorder))
            earlier = items.earlier[delivery.key]
            if earlier is not None:
                return delivery.digest in earlier
        return False

    async def _earlier_digests(self, delivery: Delivery, recorder: Recorder) -> set[bytes] | None:
        recent = self._recent.get(delivery.key)
        if recent is not None and recent.run != delivery.run:
            return recent.digests
        return await recorder.store.read(recorder.delivered, delivery.key, delivery.run)

    # One page

    def finish(self, items: PageItems, outcome: Outcome) -> None:
        """File what was held back of a page's items, now that its callback has ended."""
        items.has_ended = True
        items.is_block_page = outcome.entry is not None and notes.is_block_page(outcome.entry)
        self._file(items)

    def _file(self, items: PageItems) -> None:
        if not items.has_ended:
            return
        recorder = items.recorder
        if not items.is_block_page:
            self._keyless += items.keyless
            if recorder.tally.is_kept:
                for seen in items.keyed:
                    recorder.submit(seen)
        # If a captcha's item has got out as a change, then the real one must come out again.
        if not items.is_block_page or self._crawl.options.only_changed:
            for delivery in items.deliveries:
                recorder.submit(delivery)
                if self.is_endless:
                    self._note_recent(delivery)
        items.deliveries = []
        items.keyed = []
        items.keyless = 0

    def _note_recent(self, delivery: Delivery) -> None:
        recent = self._recent.pop(delivery.key, None)
        if recent is None or recent.run != delivery.run:
            recent = _Recent(delivery.run, set())
        delivery.apply_to(recent.digests)
        self._recent[delivery.key] = recent
        if len(self._recent) > MAX_RECENT:
            self._recent.popitem(last=False)

    # The end of the crawl

    def note_loss(self, cause: str) -> None:
        """Confirm no more deliveries, since some item may have been lost and nobody knows which."""
        if not self._cause_of_loss:
            self._cause_of_loss = cause
            self._warn_of_repeats(cause)

    def confirm(self, recorders: Iterable[Recorder], is_closing: bool, must_be_sound: bool = False) -> None:
        """Count the items so far as delivered: at once, or if there are feeds, when those have been stored.

        With `must_be_sound` that takes a sound verdict too, since many publish a feed only if `health` exits with 0.
        """
        self._must_be_sound = must_be_sound
        if self._cause_of_loss:
            return
        for recorder in recorders:
            if not self._feeds.are_configured:
                recorder.store.submit(partial(self._confirm_now, recorder))
            elif is_closing:
                self._awaiting_feeds.append(recorder)

    def warn_of_keyless_items(self) -> None:
        """Warn if any item lacked a value for one of the fields in BCACHE_ITEM_KEY."""
        if self._keyless:
            message = "%s a value for BCACHE_ITEM_KEY (%s), and so can't be followed from crawl to crawl."
            logger.warning(message, pluralize(self._keyless, "item lacks", "items lack"), ", ".join(self.key_fields))

    async def _engine_stopped(self) -> None:
        """Confirm the deliveries if the feeds have them. By the time that those are stored, the policies are closed."""
        pending = [recorder for recorder in self._awaiting_feeds if recorder.deliveries.is_pending]
        if pending and not self._feeds.have_everything():
            self._warn_of_repeats("a feed couldn't be written")
            return
        for recorder in pending:
            try:
                await run_in_thread(self._confirm_anew, recorder)
            except StoreError as error:
                self._warn_of_repeats(str(error))

    def _confirm_anew(self, recorder: Recorder) -> None:
        assert recorder.store.cache is not None
        with Cache.at(recorder.store.cache.store.location) as cache:
            self._confirm_now(recorder, cache)

    def _confirm_now(self, recorder: Recorder, cache: Cache) -> None:
        if not recorder.deliveries.is_pending:
            return
        verdict = recorder.current_verdict(cache) if self._must_be_sound else Verdict.SOUND
        if verdict is Verdict.SOUND:
            recorder.deliveries.confirm(cache.store)
        else:
            self._warn_of_repeats(f"the verdict is {verdict}")

    def _warn_of_repeats(self, cause: str) -> None:
        if self._crawl.options.only_changed:
            logger.warning("This crawl's items will come out again in the next, because %s", cause)


def _free_response(exception: BaseException) -> None:
    """Break the cycle in which Scrapy leaves a dropped item's response, as it pauses while too many are alive."""
    if exception.args == (NO_NEWS,):
        exception.__traceback__ = None
