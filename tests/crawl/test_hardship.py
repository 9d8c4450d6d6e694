"""Crawls that wait for each other, run short of disk or file descriptors, are interrupted, or meet a newer Scrapy."""

import asyncio
import gc
import gzip
import json
import logging
import signal
import sqlite3
import subprocess
import threading
import time
import weakref

import pytest
import scrapy
from scrapy.downloadermiddlewares.retry import get_retry_request

from tests.support import peek
from tests.support.crawling import ADDON, QUIET, run_scrapy, scrapy_command
from tests.support.pages import Names, product, shop, spider
from tests.support.site import Reply


@pytest.fixture
def trimmed(site, crawl, compact):
    """The URLs of two pages that have been trimmed to their names."""
    urls = shop(site, 2)
    crawl(Names, start_urls=urls)
    assert compact().pages_trimmed == 2
    site.take()
    return urls


def write_spider(folder, *lines):
    (folder / "s.py").write_text("\n ".join(["import scrapy, sys\nclass S(scrapy.Spider):", "name = 'names'", *lines]))
    return folder / "s.py"


def test_a_timeout_in_one_callback_while_another_fetches_in_place(site, crawl, compact, trimmed):
    site["/1"] = lambda seen: threading.Event().wait(0.6) or product(1)

    async def parse(self, response):
        if response.url.endswith("1"):
            await asyncio.sleep(0.05)
            return {"price": response.css(self.query).get()}
        try:
            await asyncio.wait_for(asyncio.sleep(5), 0.3)
        except asyncio.TimeoutError:
            return {"timed out": True}

    Waiting = spider(parse, Names.name)
    crawl(Waiting, start_urls=trimmed[1:], query="h1::text")  # so that its next query shows no edit
    compact()
    done = crawl(Waiting, start_urls=trimmed, query=".price::text")
    assert (done.items, done.errors) == ([{"price": "10"}, {"timed out": True}], [])


def test_a_callback_that_holds_what_a_middleware_needs_fails_in_time_and_then_is_right(site, crawl, compact, trimmed):
    class Locking:
        async def process_request(self, request):
            async with lock:
                pass

    async def parse(self, response):
        async with lock:
            return {"price": response.css(self.query).get()}

    Holding = spider(parse, Names.name, start_urls=trimmed[:1])
    settings = {"DOWNLOADER_MIDDLEWARES": {Locking: 500}, "DOWNLOAD_TIMEOUT": 0.5}
    lock = asyncio.Lock()
    crawl(Holding, query="h1::text", **settings)
    compact()
    done = crawl(Holding, query=".price::text", **settings)
    assert done.items == [] and any("fetching it again failed" in line for line in done.errors)
    assert crawl(Holding, query=".price::text", **settings).items == [{"price": "10"}]


def test_a_second_ctrl_c_ends_a_fetch_in_place(site, policy, compact, tmp_path):
    asked, over, settings = threading.Event(), threading.Event(), {**QUIET, **ADDON, "BCACHE_POLICY": policy}
    file = write_spider(tmp_path, f"start_urls = {shop(site, 1)}", "def parse(s, r): return {s.q: r.css(s.q).get()}")
    run_scrapy("runspider", file, "-a", "q=h1", settings=settings)
    assert compact().pages_trimmed == 1
    site["/0"] = lambda seen: asked.set() or (over.wait(60) and None)
    command = scrapy_command("runspider", file, "-a", "q=.price", settings=settings)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            next(line for line in process.stderr if "Received SIGINT" in line)
            process.send_signal(signal.SIGINT)
            assert "Received SIGINT" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
            over.set()


def test_every_callback_runs_when_the_scratch_database_cannot_be_written(site, crawl, monkeypatch):
    connect = sqlite3.connect

    def full_if_temporary(name, *args, **kwargs):
        connection = connect(name, *args, **kwargs)
        if name == "":
            connection.execute("PRAGMA max_page_count = 1")
        return connection

    monkeypatch.setattr("scrapy_bcache.runtime.scratch.NOTES_IN_MEMORY", 2)
    monkeypatch.setattr(sqlite3, "connect", full_if_temporary)
    done = crawl(Names, start_urls=shop(site, 20))
    assert (len(done.items), done.errors) == (20, [])


def test_more_policies_than_file_descriptors(site, tmp_path):
    site["/"] = product(0)
    file = write_spider(
        tmp_path,
        "async def start(self):",
        " import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))",
        f" for n in range(70): yield scrapy.Request('{site.url()}?%d' % n, meta={{'bcache_policy': str(n)}})",
        "def parse(self, r): return {'name': r.css('h1::text').get()}",
    )
    for requests in 70, 0:
        done = run_scrapy("runspider", file, "-o", "-:jsonl", settings={**QUIET, **ADDON}, cwd=tmp_path)
        assert (done.stdout.count("Name 0"), len(site.take()), "WARNING" in done.stderr) == (70, requests, False)


def test_a_gzipped_download_looks_to_middlewares_and_stats_as_with_no_cache(site, crawl):
    class Looking:
        def process_response(self, request, response):
            request.meta["coding"] = response.headers.get("Content-Encoding")
            return response

    site["/"] = Reply(gzip.compress(product(0, extra="x" * 100_000).encode()), headers={"Content-Encoding": "gzip"})
    Seeing = spider(
        lambda self, r: {"coding": r.meta["coding"], "name": r.css("h1::text").get()}, start_urls=[site.url()]
    )
    plain, cached = (crawl(Seeing, cache=cache, DOWNLOADER_MIDDLEWARES={Looking: 700}) for cache in (False, True))
    assert cached.items == plain.items == [{"coding": b"gzip", "name": "Name 0"}]
    assert cached.stats["downloader/response_bytes"] == plain.stats["downloader/response_bytes"] < 5000


@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {"Location": "/bad"}], ids=["bad gzip", "a loop"])
def test_a_download_that_fails_late_keeps_its_cookie_and_names_no_code_of_ours(site, crawl, recwarn, headers):
    site["/bad"] = Reply("not gzip", 302 if "Location" in headers else 200, {**headers, "Set-Cookie": "a=1"})
    site["/next"] = lambda seen: f"<h1>{seen.cookies}</h1>"

    async def start(self):
        yield scrapy.Request(site.url("/bad"), errback=lambda _: [scrapy.Request(site.url("/next"))], dont_filter=True)

    plain, cached = (crawl(spider(Names.parse, start=start), cache=on, REDIRECT_MAX_TIMES=3) for on in (False, True))
    assert cached.items == plain.items == [{"name": "{'a': '1'}"}]
    assert [str(one.message) for one in recwarn if "bcache" in str(one.message) + one.filename] == []


def test_a_retried_page_is_stored_although_another_runs_out_of_retries_meanwhile(site, crawl, policy):
    replies, failed = iter(["<h1>captcha</h1>", product(0)]), asyncio.Event()
    site["/"], site["/down"] = lambda seen: next(replies), Reply("", 503)

    async def parse(self, response):
        if response.css("h1::text").get() == "captcha":
            return get_retry_request(response.request, spider=self)
        self.crawler.engine.crawl(scrapy.Request(site.url("/down"), errback=lambda _: failed.set()))
        await failed.wait()
        return {"name": "found"}

    assert crawl(spider(parse), start_urls=[site.url()], RETRY_TIMES=1).items == [{"name": "found"}]
    assert peek.bodies(policy) == [product(0).encode()]


def test_a_response_that_is_read_after_the_crawl_stays_whole(site, crawl, compact):
    def parse(self, response):
        self.kept = response
        return {"name": response.css("h1::text").get()}

    for _ in range(2):
        assert crawl(spider(parse), start_urls=shop(site, 1)).spider.kept.css(".price::text").get() == "10"
        assert compact().pages_trimmed == 0


@pytest.mark.parametrize("is_enabled", [False, True])
def test_crawlers_are_freed(site, crawl, is_enabled, monkeypatch):
    monkeypatch.setattr(logging.Logger, "handle", lambda *_: None)  # pytest keeps the records, and they the spider
    urls = shop(site, 1)
    crawlers = [weakref.ref(crawl(Names, start_urls=urls, BCACHE_ENABLED=is_enabled).spider.crawler) for _ in range(4)]
    deadline = time.monotonic() + 20
    while any(crawler() for crawler in crawlers[1:3]):  # Scrapy holds on to the first and the last
        assert time.monotonic() < deadline
        time.sleep(0.2)  # for the reactor's timers
        gc.collect()


def test_under_a_newer_scrapy_nothing_is_patched_and_pages_are_whole(site, policy, trimmed, compact, tmp_path):
    file = write_spider(
        tmp_path,
        f"start_urls = {[*trimmed, shop(site, 3)[2]]}",
        "scrapy.version_info = (2, 99, 0)",
        "from scrapy.linkextractors.lxmlhtml import LxmlParserLinkExtractor as Parser",
        "del Parser._iter_links",
        "code = property(lambda self: self.Parser._extract_links.__code__.co_name)",
        "def parse(self, r): return {'price': r.css('.price::text').get(), 'code': self.code}",
    )
    site.take()
    for requests in 3, 0:
        done = run_scrapy("runspider", file, "-o", "-:jsonl", settings={**QUIET, **ADDON, "BCACHE_POLICY": policy})
        assert list(map(json.loads, done.stdout.splitlines())) == [{"price": "10", "code": "_extract_links"}] * 3
        assert (done.stderr.count("is newer than scrapy-bcache knows"), len(site.take())) == (1, requests)
        assert compact().pages_trimmed == 0


def test_a_plain_hit_imports_nothing_of_suspects_refetching_rendering_or_the_monitor(site, policy, crawl, tmp_path):
    crawl(Names, start_urls=(urls := shop(site, 1)))
    file = write_spider(tmp_path, f"start_urls = {urls}", "def parse(self, r): return {'loaded': list(sys.modules)}")
    done = run_scrapy("runspider", file, "-o", "-:jsonl", settings={**QUIET, **ADDON, "BCACHE_POLICY": policy})
    loaded = {name.removeprefix("scrapy_bcache.") for name in json.loads(done.stdout)["loaded"]}
    assert "'bcache/hit': 1" in done.stderr
    assert loaded.isdisjoint(
        {"suspects", "refetch", "older.pages", "monitoring.observer", "browser", "rendering.caching", "selenium"}
    )
