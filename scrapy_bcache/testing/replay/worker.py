"""The process in which `Workers` runs a job. Its argument is the file of the pickled job."""

import gc
import logging
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess, Crawler, CrawlerProcess
from scrapy.settings import Settings
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ...errors import ConfigError
from .crawling import replay
from .results import Results
from .workers import JobFiles

OBJECTS_BETWEEN_COLLECTIONS = 50_000


class WithReactor:
    """Runs a crawler as `scrapy crawl` would, with the reactor that the project asks for."""

    def __init__(self, has_log: bool = False) -> None:
        self._has_log = has_log

    def prepare(self, settings: Settings) -> None:
        is_asyncio = "Asyncio" in str(settings["TWISTED_REACTOR"]) or not settings.getbool("TWISTED_REACTOR_ENABLED")
        process_class = AsyncCrawlerProcess if is_asyncio else CrawlerProcess
        self._process = (
            process_class(settings) if self._has_log else process_class(settings, install_root_handler=False)
        )

    def create_crawler(self, spider: type[Spider]) -> Crawler:
        return self._process.create_crawler(spider)

    def crawl(self, crawler: Crawler, arguments: dict[str, Any]) -> None:
        crawl = self._process.crawl(crawler, **arguments)
        if not isinstance(crawl, Deferred):
            self._process.start(install_signal_handlers=False)
            crawl.result()
            return

        failures: list[Failure] = []
        crawl.addErrback(failures.append)
        if not failures:
            self._process.start(install_signal_handlers=False)
        if failures:
            failures[0].raiseException()


def main(run: Callable[..., Results] = replay) -> None:
    """Run the job with a function that is called as `crawling.replay` is."""
    files = JobFiles(Path(sys.argv[1]))
    _end_with_parent()
    logging.disable()
    warnings.filterwarnings("ignore", "The install_root_handler")  # It would pass for the last words of one that dies.
    job = pickle.loads(files.job.read_bytes())
    # What has been imported so far stays to the end. The project's objects come later, so they are still finalized.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    failure = None
    with files.progress.open("ab", buffering=16) as progress:
        try:
            run(job, WithReactor(), files.results, on_page=lambda: progress.write(b".")).close()
        except ConfigError as error:
            failure = error
    files.ending.write_bytes(pickle.dumps(failure))


def _end_with_parent() -> None:
    """End this process when its input is closed, as it is however the parent dies. The spider gets no input."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    main()
