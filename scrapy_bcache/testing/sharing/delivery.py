"""Take the items of all shares through the project's pipelines and feeds, in a crawl that makes no request.

That crawl has a spider of its own, made with the same arguments, since pipelines and the names of feeds ask for one.
"""

import logging
import pickle
import signal
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from scrapy import signals
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import DeferredList

from ... import upstream
from ..replay import isolation
from ..replay.job import Job
from ..replay.workers import ENDING_SIGNALS
from . import spool
from .component import Component
from .shares import FINISHED

# These are the project's to choose here, though a replay otherwise does without them.
KEPT_SETTINGS = ("FEEDS", "FEED_URI", "LOG_FILE", "STATS_CLASS")
# Scrapy only logs it if a feed can't be opened or can't take an item, and goes on as if the item had been exported.
EXPORT_LOGGERS = ("scrapy.utils.signal", "scrapy.extensions.feedexport")


class Delivery(Component):
    """Stands in for the spider's `start()`, and counts what the records tell of."""

    def __init__(self, job: Job, records: Iterator[spool.Record], on_item: Callable[[int], object]) -> None:
        super().__init__(job)
        self._records = records
        self._on_item = on_item
        self.items = 0
        self.lost_items = 0
        self.lost_example: str | None = None
        self.exceptions = 0
        self.export_errors = 0
        self.refused_requests = 0  # that pipelines have tried to schedule
        self._is_delivering = False
        self.close_reason = ""
        self.is_exhausted = False  # every record has been read
        self.failure: Exception | None = None
        self.ending_signal: int | None = None
        # Every process tells of a missing page that they all run.
        self._missing = sqlite3.connect("")
        self._missing.execute("CREATE TABLE missing (fingerprint BLOB PRIMARY KEY, request TEXT)")

    def own_settings(self, settings: BaseSettings) -> dict[str, Any]:
        self.crawler.signals.connect(self._refuse, signals.request_scheduled)
        self.crawler.signals.connect(self._item_error, signals.item_error)
        self.crawler.signals.connect(self._closed, signals.spider_closed)
        for name in EXPORT_LOGGERS:
            logging.getLogger(name).addFilter(self._count_export_error)
        logging.getLogger("scrapy_bcache").setLevel(logging.WARNING)  # or it would say that the cache gave no hits
        changes = isolation.last_word(self.job, settings, None)
        return {name: value for name, value in changes.items() if name not in KEPT_SETTINGS}

    def note_missing(self, page: spool.Missing) -> None:
        self._missing.execute("INSERT OR IGNORE INTO missing VALUES (?, ?)", page)

    def count_rest(self) -> int:
        """Return how many items are left, as the crawl has been closed before it got to them."""
        items = 0
        for record in self._records:
            if isinstance(record, spool.Item | spool.Lost):
                items += 1
            elif isinstance(record, spool.Missing):
                self.note_missing(record)
        return items

    def take_missing(self) -> tuple[int, str | None]:
        """Return how many pages were missing, and one of them. This can be asked once, at the end."""
        count, example = self._missing.execute("SELECT count(*), min(request) FROM missing").fetchone()
        self._missing.close()
        return count, example

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Hand over CONCURRENT_ITEMS items at a time. Items that are yielded here would all be read at once."""
        lanes = max(1, self.crawler.settings.getint("CONCURRENT_ITEMS"))
        self._is_delivering = True
        await maybe_deferred_to_future(DeferredList([deferred_from_coro(self._run_lane()) for _ in range(lanes)]))
        self._is_delivering = False
        if self._is_open:  # A handler of `spider_idle` might wait for ever for pages that never come.
            reason = FINISHED if self.is_exhausted and self.failure is None else "shutdown"
            deferred_from_coro(self._engine.close_spider_async(reason=reason))
        return
        yield  # Scrapy wants a generator, though this one has nothing to give.

    @property
    def _engine(self) -> Any:
        return self.crawler.engine

    @property
    def _is_open(self) -> bool:
        return not upstream.is_closing(self._engine)

    async def _run_lane(self) -> None:
        try:
            while self._is_open and self.ending_signal is None and self.failure is None:
                record = next(self._records, None)
                if record is None:
                    self.is_exhausted = True
                    return
                await self._handle(record)
        except Exception as error:
            self.failure = error

    async def _handle(self, record: spool.Record) -> None:
        match record:
            case spool.Item():
                await self._deliver(record)
            case spool.Lost():
                self._note_lost(record.description)
            case spool.Missing():
                self.note_missing(record)
            case spool.Logged():
                logging.getLogger(record.logger).log(record.level, "%s", record.text, extra={"from_share": True})

    async def _deliver(self, record: spool.Item) -> None:
        try:
            item = pickle.loads(record.pickled)
        except Exception as error:  # It may run any code of the item's.
            self._note_lost(f"one of {record.url or 'start()'} ({type(error).__name__}: {error})")
            return
        self.items += 1
        self._on_item(self.items)
        response = Response(record.url) if record.url else None
        await self._engine.scraper.start_itemproc_async(item, response=response)

    def _note_lost(self, description: str) -> None:
        self.lost_items += 1
        self.lost_example = self.lost_example or description

    def _refuse(self) -> None:
        """Drop a request, and count it if a pipeline has made it for an item.

        One from a handler such as `spider_opened` is no loss, since the shares have made it too.
        """
        if self._is_delivering:
            self.refused_requests += 1
        raise IgnoreRequest("this crawl only delivers items")

    def _count_export_error(self, record: logging.LogRecord) -> bool:
        is_from_share = hasattr(record, "from_share")
        if record.levelno >= logging.ERROR and not is_from_share:
            self.export_errors += 1
        return True

    def _item_error(self) -> None:
        self.exceptions += 1

    def _closed(self, reason: str) -> None:
        self.close_reason = reason

    @contextmanager
    def closing_on_signals(self) -> Iterator[None]:
        """Have a signal end the crawl in good order, which closes pipelines and feeds. A second one won't wait."""
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, *ENDING_SIGNALS)}

        def restore() -> None:
            for number, handler in before.items():
                signal.signal(number, handler)

        def stop(number: int, frame: object) -> None:
            self.ending_signal = number
            restore()

        for number, handler in before.items():
            if handler is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, stop)
        try:
            yield
        finally:
            restore()
