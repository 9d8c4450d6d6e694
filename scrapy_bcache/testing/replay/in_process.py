"""Run a job in this process, with no reactor, and leave the process as it was."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerRunner, Crawler
from scrapy.settings import Settings

from ... import upstream
from ...tracking.callers import is_library_file
from .crawling import replay
from .job import CannotStart, Job
from .results import Results


class NeedsReactor(Exception):
    """The spider has asked for Twisted's reactor, which can't be started twice in a process. A worker can run it."""


def replay_here(job: Job) -> Results:
    """Run a job. Its results are in memory."""
    with _fresh_project(job), upstream.without_reactor() as reactor_imports:
        try:
            results = replay(job, _WithoutReactor())
        except CannotStart:
            if reactor_imports:
                raise NeedsReactor from None
            raise
    if reactor_imports:
        results.close()
        raise NeedsReactor
    return results


class _WithoutReactor:
    def prepare(self, settings: Settings) -> None:
        settings.set("TWISTED_REACTOR_ENABLED", False, "cmdline")
        self._runner = AsyncCrawlerRunner(settings)

    def create_crawler(self, spider: type[Spider]) -> Crawler:
        return self._runner.create_crawler(spider)

    def crawl(self, crawler: Crawler, arguments: dict[str, Any]) -> None:
        async def crawl() -> None:
            await self._runner.crawl(crawler, **arguments)

        # `asyncio.run` would take away the thread's event loop, which other tests may be using.
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(crawl())
        finally:
            loop.run_until_complete(_end_other_tasks())
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()


async def _end_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def _fresh_project(job: Job) -> Iterator[None]:
    """Have the project imported anew, so that it gets the job's environment and no state of an earlier crawl."""
    put_aside = {name: sys.modules.pop(name) for name in _modules_of(job)}
    try:
        with upstream.replaced(sys, "dont_write_bytecode", True):
            yield
    finally:
        for name in _modules_of(job):
            del sys.modules[name]
        sys.modules.update(put_aside)


def _modules_of(job: Job) -> list[str]:
    """Return the modules in the project's folder, and those of another project that have the same names."""
    packages = {module.partition(".")[0] for module in (job.settings_module, job.spider_module) if module}
    found = []
    for name, module in list(sys.modules.items()):
        # To ask a lazy module for its `__file__` would load it.
        file = getattr(module, "__dict__", {}).get("__file__")
        if name == "__main__" or (file and is_library_file(file)):
            continue
        if name.partition(".")[0] in packages or (file and Path(file).is_relative_to(job.project)):
            found.append(name)
    return found
