"""The process in which a replay runs. `Runner` starts it.

Given the file of a job, it runs that job. Given none, it reads such files' names from its input, and forks for each.
"""

import gc
import json
import logging
import os
import random
import sys
import time
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import time_machine
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.settings import SETTINGS_PRIORITIES, Settings, default_settings
from scrapy.utils.misc import load_object
from scrapy.utils.project import get_project_settings
from scrapy.utils.spider import iter_spider_classes
from twisted.internet.defer import Deferred

from .observer import JOB_SETTING, Observer, describe_error, is_ours
from .runner import Job

PRELOADED = ["scrapy_bcache.Addon", "scrapy_bcache.CacheMiddleware", "scrapy_bcache.ItemPipeline"]


def main() -> None:
    if sys.argv[1:]:
        run(Path(sys.argv[1]))
        return
    for component in [*PRELOADED, *default_settings.SPIDER_MIDDLEWARES_BASE, *default_settings.EXTENSIONS_BASE]:
        load_object(component)
    gc.freeze()  # or each copy's first collection would touch, and so copy, all of the memory
    for line in sys.stdin:
        if child := os.fork():
            os.waitpid(child, 0)
            print(flush=True)
        else:
            try:
                run(Path(json.loads(line)))
            finally:
                os._exit(0)


def run(file: Path) -> None:
    """Run a job. Beside its file, write the results, and then a `.done` file with what went wrong, if anything."""
    job = Job(**json.loads(file.read_text()))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    logging.disable()
    try:
        _enter_project(job)
        failure = _crawl(job, file)
    except (Exception, SystemExit) as error:
        failure = _cannot_start(job, error)
    file.with_suffix(".done").write_text(failure, encoding="utf-8", errors="replace")


def _enter_project(job: Job) -> None:
    os.chdir(job.project)
    sys.path[:] = [job.project, *job.import_paths]
    os.environ.update(job.environment)
    if job.settings_module:
        os.environ["SCRAPY_SETTINGS_MODULE"] = job.settings_module
    if job.time:
        moment = datetime.fromisoformat(job.time)
        if hasattr(time, "tzset"):  # POSIX counts the hours westwards
            offset = f"{moment:%z}"
            os.environ["TZ"] = f"LOC{'-' if offset[0] == '+' else '+'}{offset[1:3]}:{offset[3:5]}"
            time.tzset()
        time_machine.travel(moment.timestamp(), tick=False).start()
        random.seed(0)


def _crawl(job: Job, file: Path) -> str:
    settings = get_project_settings()
    settings.setdict(job.defaults, SETTINGS_PRIORITIES["project"] + 1)
    source = {
        "BCACHE_ENABLED": job.source != "recording",
        "BCACHE_OFFLINE": job.source == "cache",
        "BCACHE_READ_ONLY": job.source != "fill",
    }
    settings.setdict({**job.settings, **source, JOB_SETTING: str(file)}, "cmdline")
    _narrow_spider_modules(settings, job)
    is_asyncio = "Asyncio" in str(settings["TWISTED_REACTOR"]) or not settings.getbool("TWISTED_REACTOR_ENABLED")
    process = (AsyncCrawlerProcess if is_asyncio else CrawlerProcess)(settings, install_root_handler=False)
    if job.spider not in process.spider_loader.list():
        return f'there is no spider "{job.spider}"'
    crawler = process.create_crawler(job.spider)
    # A recording needs none of the add-ons for proxies and APIs, which would ask for their keys.
    addons = dict(crawler.settings.getdict("ADDONS")) if job.source != "recording" else {}
    ours = {} if any(map(is_ours, addons)) else {"scrapy_bcache.Addon": 10**6}
    crawler.settings.set("ADDONS", {**addons, **ours, Observer: 10**7}, "cmdline")

    errors: list[Any] = []
    crawl = process.crawl(crawler, **job.arguments)
    if isinstance(crawl, Deferred):
        crawl.addErrback(lambda failure: errors.append(failure.value))
    if not errors:
        process.start(install_signal_handlers=False)
    if not isinstance(crawl, Deferred) and crawl.exception():
        errors.append(crawl.exception())
    if errors:
        return _cannot_start(job, errors[0])
    Observer.from_crawler(crawler).finish()
    return ""


def _narrow_spider_modules(settings: Settings, job: Job) -> None:
    with suppress(ModuleNotFoundError):
        module = job.spider_module and import_module(job.spider_module)
        if module and any(spider.name == job.spider for spider in iter_spider_classes(module)):
            settings.set("SPIDER_MODULES", [job.spider_module], "cmdline")


def _cannot_start(job: Job, error: BaseException) -> str:
    kind, message, line = describe_error(error)
    return f"{job.spider} can't start: {kind}: {message}{f' at {line}' * bool(line)}"


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
