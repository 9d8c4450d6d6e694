"""Real crawls: in this process on a shared reactor thread, or as a `scrapy` process."""

import asyncio
import copy
import functools
import json
import logging
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field

import pytest
import scrapy
from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.utils.reactor import install_reactor

QUIET = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "MEMUSAGE_ENABLED": False,
    "FEED_MODE": "append",
    "LOG_VERSIONS": "",
}
ADDON = {"ADDONS": {"scrapy_bcache.Addon": 100}}

IS_SCRAPY_2_20 = scrapy.version_info >= (2, 20)
since_scrapy_2_20 = pytest.mark.skipif(not IS_SCRAPY_2_20, reason="older versions of Scrapy don't have this")


@dataclass
class Outcome:
    scraped: list = field(default_factory=list)  # in the order of arrival
    records: list = field(default_factory=list)
    stats: dict = field(default_factory=dict)
    spider: object = None

    @property
    def items(self):
        return sorted(self.scraped, key=lambda item: json.dumps(item, sort_keys=True, default=repr))

    def logged(self, level):
        return [logging.Formatter().format(record) for record in self.records if record.levelno == level]

    @property
    def errors(self):
        return self.logged(logging.ERROR)

    @property
    def warnings(self):
        return self.logged(logging.WARNING)

    def item_scraped(self, item):
        self.scraped.append(copy.deepcopy(ItemAdapter(item).asdict()))


@functools.cache
def reactor_loop():
    """The loop of an asyncio reactor that runs for the rest of the process, since none can be restarted."""
    loop = asyncio.new_event_loop()
    running = threading.Event()

    def run():
        asyncio.set_event_loop(loop)
        install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
        from twisted.internet import reactor

        reactor.callWhenRunning(running.set)
        reactor.run(installSignalHandlers=False)

    threading.Thread(target=run, daemon=True, name="reactor").start()
    running.wait()
    return loop


def run_crawl(spider_class, settings, timeout=120, **arguments):
    outcome = Outcome()

    async def crawl():
        runner = AsyncCrawlerRunner({**QUIET, **settings})
        crawler = runner.create_crawler(spider_class)
        crawler.signals.connect(outcome.item_scraped, signals.item_scraped)
        await runner.crawl(crawler, **arguments)
        outcome.stats, outcome.spider = crawler.stats.get_stats(), crawler.spider

    handler = logging.Handler()
    handler.emit = outcome.records.append
    root = logging.getLogger()
    level = root.level
    root.setLevel(logging.DEBUG)
    root.addHandler(handler)
    try:
        asyncio.run_coroutine_threadsafe(crawl(), reactor_loop()).result(timeout)
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
    return outcome


def scrapy_command(*arguments, settings=None):
    command = [sys.executable, "-m", "scrapy", *map(str, arguments)]
    for name, value in (settings or {}).items():
        command += ["-s", f"{name}={json.dumps(value) if isinstance(value, dict) else value}"]
    return command


def run_scrapy(*arguments, settings=None, cwd=None, env=None):
    command = scrapy_command(*arguments, settings=settings)
    return subprocess.run(
        command, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True, timeout=180
    )
