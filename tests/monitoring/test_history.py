"""The history of crawls: what enters it, what leaves it alone, and what it says."""

import itertools
import json
from pathlib import Path

import pytest
import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_bcache import Policy
from tests.monitoring.shop import REFRESH, WATCH, Books, skus
from tests.support.crawling import ADDON, run_scrapy
from tests.support.pages import Bodies, Prices, product, spider
from tests.support.site import Reply

FIND_TESTS = {"PYTHONPATH": str(Path(__file__).parents[2])}


@pytest.fixture
def books(crawl, site, shop):
    return lambda spider=Books, **settings: crawl(spider, start_urls=[site.url()], **settings)


def listed(bcache, *options):
    return [
        (change["status"], change["url"].split("/", 3)[3])
        for change in bcache("changes", "test", "--json", *options).json
    ]


def test_the_last_twenty_crawls_are_kept(site, crawl, bcache):
    for price in range(22):
        site["/"] = product(0, price, size=10)
        crawl(Prices, start_urls=[site.url()], **REFRESH)
    assert [(c["number"], c["changed"]) for c in bcache("history", "test", "--json").json] == [
        (n, 1) for n in range(3, 23)
    ]
    for number in (3, 22):
        (change,) = bcache("changes", "test", "--crawl", number, "--json").json
        assert change["details"][0]["new"] == str(number - 1)
    assert bcache("changes", "test", "--crawl", 2).failed_with("no crawl 2, only 3 to 22")


def test_a_replay_leaves_the_history_alone_even_if_it_asks_again_for_an_error(books, shop, bcache):
    shop.failing["/book/1"] = 500
    books(**REFRESH)
    shop.prices[2] = "1"
    books(**REFRESH)
    before = bcache("history", "test").out
    assert books(RETRY_ENABLED=False).stats["downloader/response_status_count/500"] == 1
    books(BCACHE_OFFLINE=True)
    assert (bcache("history", "test").out, listed(bcache)) == (before, [("changed", "book/2")])


def test_what_a_refetch_finds_is_listed_by_the_next_crawl(books, shop, compact, bcache):
    class Titles(Books):
        def book(self, response):
            yield {"title": response.css("h1::text").get(), **next(super().book(response))}

    books()
    compact()
    shop.prices[2] = "1"
    books(Titles)
    assert len(bcache("history", "test", "--json").json) == 1
    assert books(Titles, **REFRESH).stats["bcache/changed"] == 1
    assert listed(bcache) == [("changed", "book/2")]


def test_fetch_parse_and_the_shell_leave_it_alone_and_lose_no_change(site, crawl, bcache, policy, tmp_path):
    urls = [site.url(f"/{number}") for number in range(4)]
    site.pages.update({f"/{number}": product(number) for number in range(3)})
    crawl(Prices, start_urls=urls[:3])
    before = bcache("history", "test").out
    tokens = itertools.count()
    site.pages.update({f"/{n}": lambda seen, n=n: product(n, 11, next(tokens)) for n in range(4)})
    (tmp_path / "scrapy.cfg").touch()
    settings = {**ADDON, **WATCH, "BCACHE_POLICY": policy, "SPIDER_MODULES": "tests.support.pages"}
    for command in (
        ["fetch", urls[0]],
        ["fetch", urls[3]],
        ["parse", "--pipelines", urls[1]],
        ["shell", "-c1", urls[2]],
    ):
        done = run_scrapy(*command, "--spider=prices", settings=settings, cwd=tmp_path, env=FIND_TESTS)
        assert done.returncode == 0 and "ERROR" not in done.stderr, done.stderr
    assert bcache("history", "test").out == before
    assert len(site.take()) == 7
    assert len(crawl(Prices, start_urls=urls, BCACHE_ONLY_CHANGED=True, **REFRESH).items) == 4
    assert listed(bcache) == [("changed", "0"), ("changed", "1"), ("changed", "2"), ("new", "3")]
    crawl(Prices, start_urls=urls, **REFRESH)
    assert listed(bcache) == []  # They read pages whole, but a new token is still no change.


@pytest.mark.parametrize("status", [403, 503])
def test_pages_that_could_not_be_checked_are_warned_of_and_counted(site, crawl, bcache, status):
    urls = [site.url(f"/{number}") for number in range(3)]
    site.pages.update({f"/{number}": product(number) for number in range(3)})
    crawl(Prices, start_urls=urls)
    site.pages.update(dict.fromkeys(site.pages, Reply("not now", status)))
    assert any(
        "3 pages couldn't be checked" in line for line in crawl(Prices, start_urls=urls, BCACHE_REFRESH=1).warnings
    )
    said = bcache("changes", "test")
    assert said.code == 1 and "3 pages couldn't be checked" in said.out and str(status) in said.out
    assert "no changes" not in said.out
    assert (bcache("changes", "test", "--json").json, bcache("changes", "test", "--crawl", 1).code) == ([], 0)


def test_a_page_that_answers_a_retry_was_checked(site, crawl, bcache):
    replies = iter([product(0), Reply("", 503), product(0, 11)])
    site["/"] = lambda seen: next(replies)
    crawl(Prices, start_urls=[site.url()])
    assert crawl(Prices, start_urls=[site.url()], BCACHE_REFRESH=True).warnings == []
    assert bcache("changes", "test").code == 0


def test_a_stale_page_in_an_outage_is_warned_of(site, crawl, bcache):
    site["/"] = product(0)
    crawl(Prices, start_urls=[site.url()])
    site.down = True
    done = crawl(Prices, start_urls=[site.url()], BCACHE_EXPIRATION_SECS=1e-6, BCACHE_STALE_IF_ERROR=True)
    assert len(done.items) == 1 and any("stale" in line for line in done.warnings)
    assert bcache("changes", "test").code == 1


def test_an_evicted_page_is_not_new(books, shop, compact, bcache):
    books()
    assert compact(max_bytes=1, priority="fifo").pages_deleted == 15
    shop.prices[2] = "1"
    shop.add(12)
    done = books(BCACHE_ONLY_CHANGED=True, **REFRESH)
    assert (skus(done), done.stats["bcache/unchanged"]) == ([2, 12], 13)
    assert listed(bcache) == [("changed", "book/2"), ("changed", "shelf/0"), ("new", "book/12")]


def test_a_page_that_is_reached_another_way_is_not_new(site, crawl, bcache):
    tokens = itertools.count()

    class LoggingIn(Prices):
        async def start(self):
            yield scrapy.Request(site.url("/login"), self.inside, "POST", body=f"csrf={next(tokens)}")

        def inside(self, response):
            yield from response.follow_all(["/0", "/1"])

    site["/login"] = Reply("<p>hello</p>", headers={"Set-Cookie": "session=0123456789abcdef0123456789"})
    site["/0"], site["/1"] = product(0), product(1)
    crawl(LoggingIn)
    site["/1"] = product(1, 11)
    assert crawl(LoggingIn, BCACHE_ONLY_CHANGED=True, **REFRESH).items == [{"name": "Name 1", "price": "11"}]
    changes = [change for change in bcache("changes", "test", "--json").json if "login" not in change["url"]]
    assert [(detail["old"], detail["new"]) for change in changes for detail in change["details"]] == [("10", "11")]
    assert len(changes) == 1


def test_json_is_compared_by_path_and_its_secrets_stay_out_of_the_report(site, crawl, bcache, tmp_path):
    for price, token in [(10, "SECRETa"), (12, "SECRETb")]:
        body = json.dumps({"books": [{"id": 1, "price": price}], "token": token})
        site["/"] = Reply(body, headers={"Content-Type": "application/json"})
        crawl(Bodies, start_urls=[site.url()], **REFRESH)
    details = bcache("changes", "test", "--json").json[0]["details"]
    assert (details[0]["query"], details[0]["old"], details[0]["new"]) == ("$.books[0].price", "10", "12")
    bcache("report", "test", "-o", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "$.token" in html and "SECRET" not in html


def test_a_deleted_page_leaves_nothing_in_the_history(books, shop, bcache, policy):
    books(**WATCH)
    shop.prices.update({2: "1", 3: "1"})
    books(**WATCH)
    bcache("delete", "test", "*/book/2")
    assert listed(bcache) == listed(bcache, "--items") == [("changed", "book/3")]
    assert ("new", "book/2") not in listed(bcache, "--crawl", 1)
    assert (skus(books(**WATCH)), listed(bcache)) == ([2], [("new", "book/2")])


def test_a_copy_has_the_whole_history(books, shop, policy, tmp_path):
    books(**WATCH)
    shop.redesigned.update(range(12))
    books(**WATCH)
    with Policy(policy) as original:
        original.copy_to(tmp_path / "copy")
        original.copy_to(tmp_path / "copy")
        with Policy(tmp_path / "copy") as copy:
            assert (copy.history(), copy.health()) == (original.history(), original.health())
            assert list(copy.item_changes()) == list(original.item_changes()) != []


def test_old_crawls_give_way_to_a_budget(site, crawl, compact, bcache):
    def parse(self, response):
        yield {"advert": response.css(".advert::text").get()}

    for week in range(6):
        site["/"] = product(week, size=4000)
        crawl(spider(parse), start_urls=[site.url()], **REFRESH)
    compact(max_bytes=20_000)
    assert [crawl["number"] for crawl in bcache("history", "test", "--json").json] == [6]


class Ruled(CrawlSpider):
    name, book, price = "ruled", Books.book, Books.price
    rules = [Rule(LinkExtractor("shelf")), Rule(LinkExtractor(restrict_css="a.book"), "book")]


def test_one_more_link_for_a_link_extractor_is_one_row(books, shop, compact, bcache):
    books(Ruled)
    compact()
    shop.add(12)
    books(Ruled, **REFRESH)
    shelf, _ = bcache("changes", "test", "--json").json
    assert [(detail["old"], "/book/12" in detail["new"]) for detail in shelf["details"]] == [(None, True)]
