"""A callback runs once, whatever it does on the way, and an edit costs few downloads."""

import asyncio
import json
import logging
import sqlite3
import threading

import pytest
import scrapy

from tests.support.crawling import ADDON, QUIET, run_scrapy
from tests.support.pages import Names, Prices, filler, product, shop, spider
from tests.support.site import Reply

COUNT = 12
PRICED = sorted(({"name": f"Name {number}", "price": "10"} for number in range(COUNT)), key=str)


class Asking(scrapy.Spider):
    """Its selectors come as an argument, so that nothing in its code shows an edit."""

    name = "asking"
    queries = {"name": "h1::text"}

    def parse(self, response):
        yield {field: response.css(query).get() for field, query in self.queries.items()}


BOTH = {"name": "h1::text", "price": "p.price::text"}


@pytest.fixture
def urls(site, crawl, compact):
    """Products, trimmed down to their names."""
    urls = shop(site, COUNT)
    crawl(Asking, start_urls=urls)
    assert compact().pages_trimmed == COUNT
    site.take()
    return urls


def summary(done):
    (text,) = (line for line in done.logged(logging.INFO) if line.startswith("The cache gave"))
    return text


@pytest.mark.parametrize("hidden", [False, True], ids=["in the code", "from data"])
def test_state_and_effects_outside_the_spider_happen_once(crawl, compact, urls, tmp_path, hidden):
    seen, database, rows = set(), sqlite3.connect(":memory:", check_same_thread=False), tmp_path / "rows"
    database.execute("CREATE TABLE seen (name PRIMARY KEY)")

    def note(self, response):
        name = response.css("h1::text").get()
        is_new = name not in seen and database.execute("INSERT OR IGNORE INTO seen VALUES (?)", [name]).rowcount
        seen.add(name)
        with rows.open("a") as file:
            print(name, file=file)
        self.count += 1
        return is_new and name

    async def written(self, response):
        if name := note(self, response):
            await asyncio.sleep(0.001)
            yield {"name": name, "price": response.css(".price::text").get()}

    async def from_data(self, response):
        if name := note(self, response):
            await asyncio.sleep(0.001)
            yield {"name": name, "price": response.css(self.query).get()}

    if hidden:
        crawl(spider(from_data, count=0), start_urls=urls, query="h1::text")
        compact()
        seen.clear()
        database.execute("DELETE FROM seen")
        rows.unlink()
    done = crawl(spider(from_data if hidden else written, count=0), start_urls=urls, query=BOTH["price"])
    assert (done.items, done.spider.count, len(rows.read_text().splitlines()), done.errors) == (PRICED, 12, 12, [])


EVERY_KIND = """
import scrapy
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

async def pause():
    later = Deferred()
    call_later(0.002, later.callback, "woken")
    assert await maybe_deferred_to_future(later) == "woken"

class Kinds(scrapy.Spider):
    name = "test"
    inside = runs = 0

    async def start(self):
        for number, url in enumerate(self.urls.split()):
            yield scrapy.Request(url, [self.plain, self.generator, self.coroutine, self.both][number % 4])
        yield scrapy.Request(self.dead, errback=self.failed, meta={"dont_retry": True})

    def read(self, response):
        self.runs += 1
        self.inside += 1
        values = [response.css(query).get() for query in self.queries.split()]
        alone = self.inside == 1
        self.inside -= 1
        return {"values": values, "alone": alone}

    def plain(self, response):
        return [self.read(response)]

    def generator(self, response):
        yield self.read(response)

    async def coroutine(self, response):
        await pause()
        return self.read(response)

    async def both(self, response):
        await pause()
        yield self.read(response)
        await pause()
        assert not self.inside

    def failed(self, failure):
        yield {"values": [], "alone": not self.inside}

    def closed(self, reason):
        print(self.runs)
"""
MODES = {
    "asyncio": {},
    "select": {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
    "no reactor": {"TWISTED_REACTOR_ENABLED": False},
}


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_callback_is_fetched_for_in_place_and_alone(site, compact, policy, tmp_path, mode):
    (tmp_path / "kinds.py").write_text(EVERY_KIND)
    site["/dead"] = lambda seen: None
    settings = {**ADDON, **QUIET, **MODES[mode], "BCACHE_POLICY": policy}

    def run(queries):
        given = {"urls": " ".join(shop(site, COUNT)), "queries": queries, "dead": site.url("/dead")}
        arguments = [part for pair in given.items() for part in ("-a", "=".join(pair))]
        done = run_scrapy("runspider", "kinds.py", "-O", "out.json", *arguments, settings=settings, cwd=tmp_path)
        assert (done.stdout, "ERROR" in done.stderr) == (f"{COUNT}\n", False), done.stderr
        return json.loads((tmp_path / "out.json").read_text()), done.stderr

    run("h1::text")
    assert compact().pages_trimmed == COUNT
    items, log = run("h1::text .price::text")
    assert sorted(item["values"] for item in items) == [[], *([item["name"], "10"] for item in PRICED)]
    assert all(item["alone"] for item in items)
    assert f'{COUNT} refetched for css(".price::text") at kinds.py:24' in log


def test_a_new_field_on_a_changed_site_is_right_at_once_and_its_downloads_overlap(site, crawl, urls):
    together = threading.Barrier(4)

    def page(seen):
        if 1 < len(site.seen) <= 5:
            together.wait(20)
        return product(int(seen.path[1:]), price=11).replace("Name", "Renamed")

    site.pages = dict.fromkeys(site.pages, page)
    done = crawl(Prices, start_urls=urls, CONCURRENT_REQUESTS_PER_DOMAIN=8)
    assert (done.errors, len(site.take())) == ([], COUNT)
    site.pages = {path: product(int(path[1:]), price=11).replace("Name", "Renamed") for path in site.pages}
    assert done.items == crawl(Prices, cache=False, start_urls=urls).items
    (warning,) = done.warnings
    assert "12 trimmed pages had changed" in warning and "BCACHE_REFRESH" in warning
    line = Prices.parse.__code__.co_firstlineno + 1
    assert summary(done).startswith("The cache gave 0 hits, with 0 downloads and 12 refetches.")
    assert '12 refetched for css(".price::text") at ' in summary(done) and f"pages.py:{line}" in summary(done)


def test_a_miss_on_a_changed_page_is_loud_even_if_swallowed_and_the_next_run_is_right(site, crawl, compact, urls):
    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        try:
            price = response.css(self.query).get()
        except Exception:
            price = "wrong"
        yield {"price": price}

    crawl(spider(parse), start_urls=urls[:1], query="h1::text")
    compact()
    site["/0"] = product(7, price=11)
    done = crawl(spider(parse), start_urls=urls[:1], query=BOTH["price"])
    (error,) = done.errors
    assert (done.items, urls[0] in error, ".price::text" in error) == ([{"name": "Name 0"}], True, True)
    site.take()
    again = crawl(spider(parse), start_urls=urls[:1], query=BOTH["price"])
    assert (again.items, again.errors, site.take()) == ([{"name": "Name 7"}, {"price": "11"}], [], [])


def test_a_miss_on_a_page_that_now_redirects_is_loud_and_the_next_run_follows(site, crawl, urls):
    site["/0"] = Reply("", 301, {"Location": "/1"})
    first, second = (crawl(Asking, start_urls=urls[:1], queries=BOTH) for _ in range(2))
    assert (first.items, len(first.errors)) == ([], 1)
    assert (second.items, second.errors) == ([{"name": "Name 1", "price": "10"}], [])


def test_handles_outlast_a_refetch_that_moves_their_nodes(site, crawl, compact):
    def parse(self, response):
        heading = response.css("h1")
        yield {"name": heading.css("::text").get(), "next": heading.xpath(self.query).get()}

    site["/"] = product(0).replace("<h1>", "<div><h1>")
    crawl(spider(parse), start_urls=[site.url()], query="text()")
    compact()
    site["/"] = product(0, price=11).replace("<h1>", "<div>advert</div><div><h1>")
    done = crawl(spider(parse), start_urls=[site.url()], query="following-sibling::p/text()")
    assert (done.items, done.errors) == ([{"name": "Name 0", "next": "11"}], [])


class Stamping:
    def process_item(self, item):
        return {**item, "stamp": "a new string"}


def test_a_comment_a_docstring_or_a_pipeline_costs_no_request(site, crawl, urls):
    class Commented(Asking):
        def parse(self, response):
            """A new docstring."""
            # A new comment.
            yield {field: response.css(query).get() for field, query in self.queries.items()}

    done = crawl(Commented, start_urls=urls, ITEM_PIPELINES={Stamping: 1})
    assert (len(done.items), site.take()) == (COUNT, [])


def test_an_edit_that_trimmed_pages_can_answer_costs_one_request_once(site, crawl, urls):
    Renamed = spider(lambda self, r: {"heading": r.css("h1::text").get().replace("Name", "Nom")})
    for requests in (1, 0):
        assert (len(crawl(Renamed, start_urls=urls).items), len(site.take())) == (COUNT, requests)


def test_an_edit_costs_nothing_in_the_callback_that_only_names_the_edited_one(site, crawl, compact):
    def parse(self, response):
        yield from response.follow_all(css="a.next", callback=self.linked)

    site["/list"] = product(0, extra="".join(f"<a class=next href={url}></a>" for url in shop(site, 3)))
    crawl(spider(parse, linked=Names.parse), start_urls=[site.url("/list")])
    assert compact().pages_trimmed == 4
    site.take()
    Edited = spider(parse, linked=lambda self, response: {"heading": response.css("h1::text").get()})
    assert len(crawl(Edited, start_urls=[site.url("/list")]).items) == 3
    assert [path == "/list" for path in site.take()] == [False]


def test_a_new_query_that_only_the_first_trimmed_page_can_answer_is_fetched_ahead(site, crawl, compact):
    def page(name, is_inside):
        note = "<p class=note>noted</p>"
        return f"<div><h1>{name}</h1>{note * is_inside}<a href=/other></a></div>{note * (not is_inside)}{filler(0)}"

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        yield from response.follow_all(css="a")

    def edited(self, response):
        yield {"name": response.css("h1::text").get(), "note": response.css(".note::text").get()}
        yield from response.follow_all(css="a")

    site["/"], site["/other"] = page("first", True), page("old", False)
    crawl(spider(parse), start_urls=[site.url()])
    assert compact(strategy="fat").pages_trimmed == 2
    site["/other"] = page("new", False)
    done = crawl(spider(edited), start_urls=[site.url()])
    assert (done.items, done.errors) == ([{"name": name, "note": "noted"} for name in ("first", "new")], [])


PRICE_QUERY = ".price::text"


def price_of(response):
    return response.css(".price::text").get()


class PageObject:
    def __init__(self, response):
        self.response = response

    @property
    def price(self):
        return self.response.css(".price::text").get()


class Fielded(Names):
    FIELDS = {"price": [".price::text"]}

    def price(self, response):
        return response.css(".price::text").get()


@pytest.mark.parametrize(
    "price",
    [
        lambda self, r: r.css(PRICE_QUERY).get(),
        lambda self, r: price_of(r),
        lambda self, r: PageObject(r).price,
        lambda self, r: self.price(r),
        lambda self, r: r.css(*next(iter(self.FIELDS.values()))).get(),
    ],
    ids=["constant", "function", "class", "method", "class attribute"],
)
def test_an_edit_is_seen_wherever_the_callback_keeps_its_selectors(site, crawl, urls, price):
    site["/0"] = product(7)
    Edited = type("Edited", (Fielded,), {"parse": lambda self, r: {r.css("h1::text").get(): price(self, r)}})
    done = crawl(Edited, start_urls=urls[:1])
    assert (done.items, done.errors) == ([{"Name 7": "10"}], [])


def test_a_selector_that_few_pages_need_does_not_refetch_the_others(site, crawl, compact):
    def parse(self, response):
        name = response.css("h1::text").get()
        yield {"name": name, "price": response.css(".price::text").get() if name.endswith(("30", "50")) else None}

    urls = shop(site, 80)
    crawl(Names, start_urls=urls)
    compact()
    site.take()
    done = crawl(spider(parse), start_urls=urls)
    assert len(site.take()) <= 5
    assert done.items == crawl(spider(parse), cache=False, start_urls=urls).items


def test_a_probe_that_fails_holds_up_no_callbacks_that_wait_for_each_other(site, crawl, urls, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.runtime.waiting.PROBE_PATIENCE_SECONDS", 0.05)
    site.down = True

    async def parse(self, response):
        self.count += 1
        while self.count < COUNT:
            await asyncio.sleep(0.005)
        yield {"heading": response.css("h1::text").get()}

    assert len(crawl(spider(parse, count=0), start_urls=urls, RETRY_ENABLED=False).items) == COUNT


def test_callbacks_that_wait_for_each_other_are_not_held_up_by_the_probe(crawl, urls, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.runtime.waiting.PROBE_PATIENCE_SECONDS", 0.05)

    async def parse(self, response):
        self.count += 1
        while self.count < COUNT:
            await asyncio.sleep(0.005)
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}

    assert crawl(spider(parse, count=0), start_urls=urls).items == PRICED


def test_when_downloads_ahead_fail_the_trimmed_pages_are_still_tried(site, crawl, urls):
    site.pages = dict.fromkeys(site.pages, Reply("blocked", 403))
    done = crawl(spider(lambda self, r: {"heading": r.css("h1::text").get()}), start_urls=urls)
    assert (len(done.items), done.errors, len(site.take())) == (COUNT, [], 3)


def test_a_miss_in_a_thread_of_the_callbacks_own_is_loud_and_the_next_run_is_right(crawl, compact, urls):
    async def parse(self, response):
        return {"value": await asyncio.to_thread(lambda: response.css(self.query).get())}

    crawl(spider(parse), start_urls=urls, query="h1::text")
    compact()
    first, second = (crawl(spider(parse), start_urls=some, query=BOTH["price"]) for some in (urls[:1], urls))
    assert (first.items, len(first.errors), second.items, second.errors) == ([], 1, [{"value": "10"}] * COUNT, [])


class Digging:
    async def process_spider_output(self, response, result):
        async for item in result:
            yield {**item, "text": item["h"].css("::text").get()}

    def process_item(self, item):
        return {**item, "name": item["h"].xpath("name(.)").get(), "after": item["h"].xpath("../p/text()").get()}


def test_middlewares_and_pipelines_get_selectors_from_whole_and_trimmed_pages(site, crawl, compact):
    Leaving = spider(lambda self, r: {"h": r.css("h1")[0]}, start_urls=shop(site, 1))
    expected = {"h": "<h1>Name 0</h1>", "text": "Name 0"}
    crawl(Leaving)
    for requests in (["/0"], []):
        assert (crawl(Leaving, SPIDER_MIDDLEWARES={Digging: 500}).items, site.take()) == ([expected], requests)
        compact()
    for requests in (["/0"], []):
        done = crawl(Leaving, SPIDER_MIDDLEWARES={Digging: 500}, ITEM_PIPELINES={Digging: 999})
        assert (done.items, site.take()) == ([{**expected, "name": "h1", "after": "10"}], requests)
        compact()


@pytest.mark.parametrize("edited, arguments", [(Prices, {}), (Asking, {"queries": BOTH})], ids=["ahead", "in place"])
def test_a_page_counts_once_however_it_is_refetched(crawl, urls, edited, arguments):
    done = crawl(edited, start_urls=urls, CLOSESPIDER_PAGECOUNT=COUNT + 1, **arguments)
    assert (done.items, done.stats["response_received_count"]) == (PRICED, COUNT)
    assert done.stats["finish_reason"] == "finished"


PROJECT = """
import os, scrapy

class Shop(scrapy.Spider):
    name = "test"

    def parse(self, response):
        '''
        @url URL
        @returns items 1 1
        '''
        yield {"name": response.css("h1::text").get(), "price": response.css(os.environ["QUERY"]).get()}
"""


def test_scrapys_own_commands_see_no_refetch(site, policy, compact, tmp_path):
    (url,) = shop(site, 1)
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = settings")
    settings = {**ADDON, **QUIET, "BCACHE_POLICY": str(policy), "SPIDER_MODULES": ["shop"], "LOG_LEVEL": "ERROR"}
    (tmp_path / "settings.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    (tmp_path / "shop.py").write_text(PROJECT.replace("URL", url))

    def run(*arguments, query=""):
        done = run_scrapy(*arguments, cwd=tmp_path, env={"QUERY": query})
        compact()
        return done

    run("check", query="h1::text")
    assert "'price': '10'" in run("parse", url, "--spider", "test", "--nocolour", query=".price::text").stdout
    assert (run("check", query="footer").returncode, site.take()) == (0, ["/0"] * 3)
    shell = run("shell", url, "-c", "response", "-s", "BCACHE_OFFLINE=1")
    assert "its copy is trimmed" in shell.stderr
