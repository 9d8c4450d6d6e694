"""The process that runs one share of `scrapy bcache replay`, and puts its items by.

It does without `replay.observer`, which writes down each request at about the cost of the request itself.
"""

import logging
import pickle
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from scrapy import Request, signals
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ...crawl import leftovers
from ...crawl.turns import is_one_at_a_time
from ...errors import BCacheError, ConfigError
from ..replay import isolation, worker
from ..replay.crawling import Launcher, in_project, settings_for, spider_of, without_spider_loader
from ..replay.job import CannotStart, Job
from ..replay.results import Error, Log, Results
from . import spool
from .component import Component
from .shares import Claim, Plan, Sharer, claim_of

# These would tell of each process's start, end and misses. Only their errors are passed on.
PLUMBING = ("scrapy", "scrapy_bcache", "twisted", "asyncio", "py")


class ShareCrawl(Component):
    """Drops the leaves of other shares, and takes the items before any pipeline or signal's handler has seen them."""

    sharer: Sharer  # there is none until the spider has been made

    def __init__(self, job: Job, writer: spool.SpoolWriter, on_page: Callable[[], object]) -> None:
        super().__init__(job)
        self._writer = writer
        self._on_page = on_page
        self._has_own_order = False
        (self._plan,) = [attachment for attachment in job.attachments if isinstance(attachment, Plan)]

    def own_settings(self, settings: BaseSettings) -> dict[str, Any]:
        # The project's extensions stay, as they may make requests or prepare the spider.
        pipelines = settings.getdict("ITEM_PIPELINES")
        ours = {pipeline: order for pipeline, order in pipelines.items() if isolation.is_ours(pipeline)}
        logging.root.setLevel(settings["LOG_LEVEL"])
        self.crawler.signals.connect(self._item_scraped, signals.item_scraped)
        self.crawler.signals.connect(self._spider_error, signals.spider_error)
        changes = {
            **isolation.last_word(self.job, settings, None),
            "ITEM_PIPELINES": ours,
            "CLOSESPIDER_TIMEOUT_NO_ITEM": 0,  # Scrapy hears of no item here.
        }
        self._has_own_order = is_one_at_a_time(settings)
        if self._plan.share.count > 1:
            # A share has another order than the whole crawl anyway. If its hits took turns, they would fill the
            # downloader, and Scrapy would then draw all of `start()` into memory.
            changes["CONCURRENT_REQUESTS_PER_DOMAIN"] = max(2, settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"))
        return changes

    @classmethod
    def from_crawler(cls, crawler: Any) -> Component:
        crawl = super().from_crawler(crawler)
        assert isinstance(crawl, ShareCrawl)
        if crawler.settings.frozen and not hasattr(crawl, "sharer"):  # It is being asked for as a middleware.
            crawl.sharer = Sharer(crawl._plan, crawler, crawl._has_own_order)
        return crawl

    def note_missing(self, page: spool.Missing) -> None:
        self._writer.write(page)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for output in start:
            if not isinstance(output, Request):
                self._take(output, None, None)
            elif self.sharer.admits(output, None):
                yield output

    def process_spider_input(self, response: Response) -> None:
        if page := claim_of(response):
            self.sharer.callback_began(response, page)
            if page.is_own:
                self._on_page()

    async def process_spider_output(self, response: Response | None, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        page = claim_of(response)
        async for output in result:
            if isinstance(output, Request):
                if self.sharer.admits(output, page):
                    yield output
            elif response is None:  # Only the signal says whose errback this is.
                yield output
            else:
                self._take(output, page, response.url)
        if response is not None:
            self.sharer.callback_ended(response)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        if isinstance(response, Response):
            self.sharer.callback_ended(response)

    def _item_scraped(self, item: Any, response: object) -> None:
        """Take an item that has come another way than from a callback."""
        request = getattr(response, "request", None)
        self._take(item, claim_of(response), request.url if request else None)

    def _take(self, item: Any, page: Claim | None, url: str | None) -> None:
        if item is None:
            return
        self.sharer.note_item(page)
        if not self.sharer.owns(page):
            return
        item = leftovers.to_strings(item)
        try:
            pickled = pickle.dumps(item)
        except Exception as error:  # It may run any code of the item's.
            self._writer.write(spool.Lost(f"one of {url or 'start()'} ({type(error).__name__}: {error})"))
        else:
            self._writer.write(spool.Item(url, pickled))

    def _spider_error(self, failure: Any, response: object) -> None:
        if self.sharer.owns(claim_of(response)) and not isinstance(failure.value, BCacheError):
            self.sharer.seen.exceptions += 1


class _SpoolHandler(logging.Handler):
    """Keeps the project's log, and everybody's errors, for the command's own log."""

    def __init__(self, writer: spool.SpoolWriter) -> None:
        super().__init__()
        self._writer = writer

    def emit(self, record: logging.LogRecord) -> None:
        is_plumbing = record.name.partition(".")[0] in PLUMBING
        if record.levelno >= (logging.ERROR if is_plumbing else logging.root.level):
            try:
                self._writer.write(spool.Logged(record.name, record.levelno, self.format(record)))
            except Exception:  # As with any handler, a faulty message must not stop its callback.
                self.handleError(record)


def replay_share(job: Job, launcher: Launcher, file: Path, on_page: Callable[[], object]) -> Results:
    """Run the share that a job has been given. Its items go to the spool beside the file of results."""
    writer = spool.SpoolWriter(spool.spool_beside(file))
    crawl = ShareCrawl(job, writer, on_page)
    handler = _SpoolHandler(writer)
    with in_project(job):
        try:
            settings = settings_for(job)
            launcher.prepare(without_spider_loader(settings))
            _log_to(handler)
            crawler = launcher.create_crawler(spider_of(job, settings))
            crawl.attach(crawler)
            launcher.crawl(crawler, job.arguments)
        except ConfigError:
            raise
        except (Exception, SystemExit) as error:
            raise CannotStart(f"{job.spider} can't start: {Error.of(error)}") from error
    logging.root.removeHandler(handler)
    crawl.sharer.close()
    writer.close()

    log = Log(file)
    log.keep(crawl.sharer.seen)
    return log.finish()


def _log_to(handler: logging.Handler) -> None:
    logging.disable(logging.NOTSET)
    logging.root.addHandler(handler)
    for name in PLUMBING:
        logging.getLogger(name).setLevel(logging.ERROR)


if __name__ == "__main__":
    worker.main(replay_share)
