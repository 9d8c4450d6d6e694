"""Run a job's crawl: enter the project, make the crawler, and collect the results."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from scrapy import Spider
from scrapy.addons import AddonManager
from scrapy.crawler import Crawler
from scrapy.settings import SETTINGS_PRIORITIES, Settings
from scrapy.utils.project import get_project_settings

from ... import upstream
from .clock import Clock
from .isolation import source_settings
from .job import CannotStart, Job
from .observer import Observer
from .results import Error, Log, Results
from .spiders import find_spider
from .variables import environment


class Launcher(Protocol):
    """One way to run a crawler: with a reactor, or with none."""

    def prepare(self, settings: Settings) -> None:
        """Get ready. This comes before the spider is imported, which may need a reactor."""

    def create_crawler(self, spider: type[Spider]) -> Crawler: ...

    def crawl(self, crawler: Crawler, arguments: dict[str, Any]) -> None:
        """Run the crawl to its end, and raise what keeps it from starting."""


def replay(
    job: Job, launcher: Launcher, file: Path | None = None, on_page: Callable[[], object] | None = None
) -> Results:
    """Run a job in this process, and write its results to a file or else to memory."""
    log = Log(file)
    clock = Clock(job.clock, job.source.may_download) if job.clock else None
    observer = Observer(job, log, clock, scratch=file.with_suffix("") if file else None)
    observer.on_page = on_page
    with ExitStack() as stack:
        stack.enter_context(in_project(job))
        if clock:
            stack.enter_context(clock.running())
            stack.enter_context(_same_random_numbers())
        for attachment in job.attachments:
            stack.enter_context(attachment.surround())
        try:
            _crawl(job, launcher, observer)
        except CannotStart:
            log.close()
            raise
        except (Exception, SystemExit) as error:
            log.close()
            raise CannotStart(f"{job.spider} can't start: {Error.of(error)}") from error
    return log.finish()


def _crawl(job: Job, launcher: Launcher, observer: Observer) -> None:
    settings = settings_for(job)
    launcher.prepare(without_spider_loader(settings))
    crawler = launcher.create_crawler(spider_of(job, settings))
    observer.attach(crawler)
    try:
        launcher.crawl(crawler, job.arguments)
        observer.close()
    finally:
        observer.detach()


def settings_for(job: Job) -> Settings:
    settings = get_project_settings()
    settings.setdict(job.defaults, SETTINGS_PRIORITIES["project"] + 1)
    settings.setdict({**job.settings, **source_settings(job.source)}, "cmdline")
    if not job.runs_addons:
        settings.set("ADDONS", {}, "cmdline")
    return settings


def without_spider_loader(settings: Settings) -> Settings:
    """Return the settings for a crawler's process, which would otherwise import every spider."""
    changed = settings.copy()
    changed.set("SPIDER_LOADER_CLASS", "scrapy.spiderloader.DummySpiderLoader", "cmdline")
    return changed


def spider_of(job: Job, settings: Settings) -> type[Spider]:
    AddonManager.load_pre_crawler_settings(settings)  # An add-on may bring spiders.
    return find_spider(settings, job.spider, job.spider_module)


@contextmanager
def in_project(job: Job) -> Iterator[None]:
    """Have the working folder, the import paths and the environment of `scrapy crawl`.

    The project comes last among the paths, as it does there, so that an `email.py` of its own hides nothing.
    """
    variables = dict(job.environment)
    if job.settings_module:
        variables["SCRAPY_SETTINGS_MODULE"] = job.settings_module
    folder = os.getcwd()
    os.chdir(job.project)
    try:
        with upstream.replaced(sys, "path", [*job.import_paths, str(job.project)]), environment(variables):
            yield
    finally:
        os.chdir(folder)


@contextmanager
def _same_random_numbers() -> Iterator[None]:
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)
