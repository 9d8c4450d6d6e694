"""A crawl that downloads one page at a time has an order of its own, and a replay keeps it."""

import asyncio
import inspect
import itertools
import random
import time

import pytest
import scrapy
from scrapy.exceptions import CloseSpider

from scrapy_bcache import Policy
from scrapy_bcache.crawl import turns
from scrapy_bcache.runtime import writer
from scrapy_bcache.store.cache import Cache
from tests.support.crawling import ADDON, IS_SCRAPY_2_20, QUIET, reactor_loop, run_scrapy
from tests.support.pages import Names, filler, shop
from tests.support.site import Reply

PAGES = 30
ONE_AT_A_TIME = [
    {"CONCURRENT_REQUESTS": 1, "CONCURRENT_ITEMS": 1},  # so that four links take as many turns as some hundred would
    {"CONCURRENT_REQUESTS": 6, "CONCURRENT_REQUESTS_PER_DOMAIN": 1},
    {"CONCURRENT_REQUESTS": 16, "CONCURRENT_REQUESTS_PER_DOMAIN": 1},
]

# Before, the oracle isn't steady: 2.19 has another order each time with one request to a site, and 2.15 also sleeps
# before each callback.
pytestmark = pytest.mark.skipif(not IS_SCRAPY_2_20, reason="no order of its own")


def serve_linked(site):
    def page(seen):
        time.sleep(0.02)
        number = int(seen.path.rpartition("?")[2])
        links = [f"<a href=/p?{(number * step + step) % PAGES}>{step}</a>" for step in (1, 3, 7, 11)]
        return Reply("".join(links) + filler(number, size=1000))

    site["/p"] = page


class Following(scrapy.Spider):
    """Which link has won the way to a page, and when, shows in its item."""

    name = "following"
    count = 0

    async def start(self):
        for number in range(3):
            yield scrapy.Request(f"{self.origin}/p?{number}", cb_kwargs={"by": "start"})

    def parse(self, response, by):
        self.count += 1
        yield {"url": response.url, "by": by, "place": self.count}
        yield from response.follow_all(css="a", cb_kwargs={"by": response.url})


@pytest.mark.parametrize("settings", ONE_AT_A_TIME, ids=["in all", "to a site", "as in a new project"])
def test_a_replay_has_the_order_of_a_crawl_with_no_cache(site, crawl, settings):
    serve_linked(site)
    expected = crawl(Following, origin=site.origin, cache=False, **settings).items
    assert len(expected) == PAGES
    assert crawl(Following, origin=site.origin, **settings).items == expected
    site.take()
    assert (crawl(Following, origin=site.origin, **settings).items, site.take()) == (expected, [])


@pytest.mark.parametrize("is_remote", [False, True], ids=["a policy that is slow to open", "a database server"])
def test_storage_that_answers_out_of_order_changes_no_order(site, crawl, monkeypatch, is_remote):
    rng = random.Random(0)
    run_in_thread = writer.run_in_thread

    async def run_after_a_while(*call):
        await asyncio.sleep(rng.uniform(0, 0.003))
        return await run_in_thread(*call)

    monkeypatch.setattr(writer, "run_in_thread", run_after_a_while)
    monkeypatch.setattr(Cache, "is_remote", is_remote)
    serve_linked(site)
    settings = ONE_AT_A_TIME[-1]
    expected = crawl(Following, origin=site.origin, cache=False, **settings).items
    first, replay = (crawl(Following, origin=site.origin, **settings).items for _ in range(2))
    assert first == expected
    assert replay == expected


@pytest.mark.parametrize("settings", ONE_AT_A_TIME, ids=["in all", "to a site", "as in a new project"])
def test_hits_dont_overtake_downloads(site, crawl, policy, settings):
    serve_linked(site)
    expected = crawl(Following, origin=site.origin, **settings).items
    deleted = range(0, PAGES, 3)
    with Policy(policy) as stored:
        for number in deleted:
            stored.delete(site.url(f"/p?{number}"))
    site.take()
    assert crawl(Following, origin=site.origin, **settings).items == expected
    assert len(site.take()) == len(deleted)


@pytest.mark.parametrize("settings", ONE_AT_A_TIME[1:], ids=["to a site", "as in a new project"])
def test_an_awaited_hit_comes_after_the_requests_ahead_of_it(site, crawl, settings):
    class Awaiting(Following):
        async def parse(self, response, by):
            if response.url.endswith("1"):
                await self.crawler.engine.download_async(scrapy.Request(response.url.replace("/p?", "/p?10")))
            for output in super().parse(response, by):
                yield output

    serve_linked(site)
    expected = crawl(Awaiting, origin=site.origin, cache=False, **settings).items
    assert [crawl(Awaiting, origin=site.origin, **settings).items for _ in range(2)] == [expected, expected]


def test_a_trimmed_page_that_is_fetched_in_place_keeps_its_place(site, crawl, compact):
    class Asking(Following):
        def parse(self, response, by):
            if response.url.endswith("1"):
                yield {"text": response.css(self.query).get()}
            yield from super().parse(response, by)

    serve_linked(site)
    options = {"origin": site.origin, **ONE_AT_A_TIME[1]}
    crawl(Asking, query="a::attr(href)", **options)
    assert compact().pages_trimmed == PAGES
    expected = crawl(Asking, query="a::text", cache=False, **options).items
    assert crawl(Asking, query="a::text", **options).items == expected


def test_the_order_holds_under_a_reactor_without_asyncio(site, policy, tmp_path):
    serve_linked(site)
    (tmp_path / "following.py").write_text(f"import scrapy\n{inspect.getsource(Following)}")
    settings = {**QUIET, **ONE_AT_A_TIME[-1], "TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"}

    def items(**more):
        arguments = ["runspider", "following.py", "-a", f"origin={site.origin}", "-o", "-:jsonl"]
        return run_scrapy(*arguments, settings={**settings, **more}, cwd=tmp_path).stdout.splitlines()

    expected = items()
    assert len(expected) == PAGES
    assert [items(**ADDON, BCACHE_POLICY=policy) for _ in range(2)] == [expected, expected]


class LoggingIn:
    """Holds a refusal back until the callback of a login has run."""

    def __init__(self, crawler):
        self.crawler = crawler

    from_crawler = classmethod(lambda cls, crawler: cls(crawler))

    async def process_response(self, request, response):
        if response.status != 401:
            return response
        logged_in = asyncio.Event()
        self.crawler.engine.crawl(response.follow("/login", lambda _: logged_in.set()))
        await logged_in.wait()
        return response


def test_a_download_that_a_middleware_holds_back_holds_no_hit_up(site, crawl):
    urls = shop(site, 3)
    site["/login"] = "<p>Welcome"
    site["/locked"] = Reply("Who are you?", 401)
    crawl(Names, start_urls=urls)
    settings = {**ONE_AT_A_TIME[-1], "DOWNLOADER_MIDDLEWARES": {LoggingIn: 500}}
    assert len(crawl(Names, start_urls=[site.url("/locked"), *urls], **settings).items) == 3


def test_a_request_that_is_cancelled_in_line_holds_no_other_up():
    async def pass_through(line, passed, name):
        async with line:
            passed.append(name)

    async def cancel_as_it_is_let_in():
        line, passed = turns.Line(), []
        async with line:
            tasks = [asyncio.create_task(pass_through(line, passed, name)) for name in "abcd"]
            await asyncio.sleep(0)
            tasks[0].cancel()
            tasks[2].cancel()
        await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 10)
        return passed

    assert asyncio.run_coroutine_threadsafe(cancel_as_it_is_let_in(), reactor_loop()).result() == ["b", "d"]


def test_a_start_that_never_ends_holds_no_hit_up_for_good(site, crawl, monkeypatch):
    class Counting(Following):
        async def start(self):
            for number in itertools.count():
                yield scrapy.Request(f"{self.origin}/p?{number}")
                await asyncio.sleep(0)

        def parse(self, response):
            yield {"link": response.css("a::attr(href)").get()}
            if not response.url.endswith("?0"):
                raise CloseSpider("enough")

    monkeypatch.setattr(turns, "MAX_BUSY_SECONDS", 0.05)
    serve_linked(site)
    for _ in range(2):
        done = crawl(Counting, origin=site.origin, CONCURRENT_REQUESTS=1)
    assert done.stats["finish_reason"] == "enough" and done.stats["bcache/hit"]


def test_a_callback_that_waits_for_a_later_page_holds_no_hit_up(site, crawl):
    class Waiting(Following):
        async def parse(self, response, by):
            self.count += 1
            while self.count < 3:
                await asyncio.sleep(0.005)
            yield {"url": response.url}

    serve_linked(site)
    first, replay = (crawl(Waiting, origin=site.origin, CONCURRENT_REQUESTS=1).items for _ in range(2))
    assert len(first) == len(site.take()) == 3
    assert replay == first
