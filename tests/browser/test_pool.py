"""The pool's manners, and the lives of its browsers."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from shutil import which

import psutil
import pytest
from scrapy import Request
from scrapy_selenium import SeleniumRequest

from scrapy_bcache.browser import RenderFailed
from tests.browser.support import ADDON, DYNAMIC, browser_processes, eventually, in_turn, runs, text
from tests.support.crawling import QUIET, run_scrapy, scrapy_command
from tests.support.site import Reply

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
SPIDER = """
import scrapy
from scrapy_selenium import SeleniumRequest

class Spider(scrapy.Spider):
    name = "spider"

    async def start(self):
        yield SeleniumRequest(url=self.url)
        yield SeleniumRequest(url=self.url + ".json")
        yield scrapy.Request(self.url + "?plain")

    def parse(self, response):
        yield {"text": response.css("p::text").get()}
"""


@pytest.fixture
def spider_command(site, tmp_path):
    (tmp_path / "spider.py").write_text(SPIDER)
    return "runspider", tmp_path / "spider.py", "-a", f"url={site.url('/page')}", "-o", "-:json"


def test_browsers_work_side_by_side_within_the_domain_limit(chromium, site, fetch):
    pair, running, counts = threading.Barrier(2, timeout=30), [], []

    def page(seen):
        running.append(seen)
        counts.append(len(running))
        pair.wait()
        time.sleep(0.2)
        running.remove(seen)
        return DYNAMIC

    site["/"] = page
    requests = [SeleniumRequest(url=site.url(f"/?{number}")) for number in range(6)]

    got = fetch(chromium, *requests, BCACHE_BROWSERS=4, CONCURRENT_REQUESTS_PER_DOMAIN=2).got

    assert [text(response) for response in got.values()] == ["rendered"] * 6
    assert max(counts) == 2
    assert all(response.meta["download_latency"] >= 0.2 for response in got.values())  # AutoThrottle's input
    assert not browser_processes()


def test_download_delay_holds_for_requests_that_waited_for_a_browser(chromium, site, fetch):
    times = []

    def page(seen):
        times.append(time.monotonic())
        time.sleep(3.5 if len(times) == 1 else 0)
        return DYNAMIC

    site["/"] = page
    requests = [SeleniumRequest(url=site.url(f"/?{number}")) for number in range(4)]

    fetch(chromium, *requests, DOWNLOAD_DELAY=1.2, DOWNLOAD_DELAY_JITTER=0, CONCURRENT_REQUESTS_PER_DOMAIN=8)

    assert len(times) == 4
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 0.7


def test_plain_requests_start_no_browser(site, fetch):
    site["/"] = DYNAMIC
    started = []
    request = Request(site.url("/"), meta={"bcache_render": False})

    got = fetch(None, request, BCACHE_RENDER=True, BCACHE_DRIVER_FACTORY=lambda: started.append(1)).got

    assert (text(got["/"]), started) == ("plain", [])


@posix_only
def test_crashed_and_hung_browsers_are_replaced(browser, site, fetch):
    hit = []

    def send(number):
        def page(seen):
            for process in browser_processes():
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
                    hit.append(process)
            return DYNAMIC

        return page

    site["/crash"] = in_turn(send(signal.SIGKILL), DYNAMIC)
    site["/freeze"] = in_turn(send(signal.SIGSTOP), DYNAMIC)
    site["/loop"] = "<script>for (;;);</script>"
    site["/after"] = DYNAMIC
    short = {"download_timeout": 2}

    got = fetch(
        browser,
        SeleniumRequest(url=site.url("/crash")),
        SeleniumRequest(url=site.url("/freeze"), meta=short),
        SeleniumRequest(url=site.url("/loop"), meta={**short, "dont_retry": True}),
        SeleniumRequest(url=site.url("/after")),
    ).got

    assert [text(got[path]) for path in ("/crash", "/freeze", "/after")] == ["rendered"] * 3
    assert isinstance(got["/loop"], RenderFailed) and "longer than 2 seconds" in str(got["/loop"])
    assert hit and not any(map(runs, hit))


@posix_only
@pytest.mark.parametrize("signals", [["SIGINT", "SIGINT"], ["SIGKILL"]], ids=["ctrl-c", "kill"])
def test_no_browser_or_profile_outlives_an_interrupted_crawl(browser, signals, site, spider_command):
    loading, over = threading.Event(), threading.Event()
    site["/page"] = lambda seen: (loading.set(), over.wait(60), DYNAMIC)[-1]
    settings = {
        **QUIET,
        **ADDON,
        "SELENIUM_DRIVER_NAME": browser,
        "BCACHE_BROWSERS": 1,
        "CONCURRENT_REQUESTS": 1,
    }
    site["/page?plain"] = DYNAMIC
    command = scrapy_command(*spider_command, settings=settings)
    crawl = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        assert loading.wait(60)
        processes = browser_processes(psutil.Process(crawl.pid))
        folder = processes[0].environ()["TMPDIR"]
        for name in signals:
            os.killpg(crawl.pid, getattr(signal, name))
            time.sleep(0.3)
        crawl.wait(30)
    finally:
        crawl.kill()
        over.set()

    assert len(processes) > 1 and eventually(lambda: not any(map(runs, processes)))
    assert eventually(lambda: not os.path.exists(folder))


@pytest.mark.parametrize(
    "mode",
    [
        {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor", "FORCE_CRAWLER_PROCESS": True},
        {"TWISTED_REACTOR_ENABLED": False},
    ],
    ids=["select-reactor", "no-reactor"],
)
def test_old_project_settings_work_without_the_asyncio_reactor(mode, chromium, site, spider_command):
    site["/page"] = DYNAMIC
    site["/page.json"] = Reply("<p>file</p>", headers={"Content-Type": "text/plain"})
    settings = {
        "SELENIUM_DRIVER_NAME": "chrome",
        "SELENIUM_DRIVER_EXECUTABLE_PATH": which("chromedriver"),
        "SELENIUM_DRIVER_ARGUMENTS": "--headless",
        "DOWNLOADER_MIDDLEWARES": {"scrapy_selenium.SeleniumMiddleware": 800},
    }

    run = run_scrapy(*spider_command, settings={**QUIET, **ADDON, **settings, **mode})

    assert sorted(item["text"] for item in json.loads(run.stdout)) == ["file", "plain", "rendered"], run.stderr
    assert "Using reactor: twisted.internet.asyncioreactor" not in run.stderr and "ERROR" not in run.stderr
