"""Items with a key, and delivering each change once."""

import itertools
import json

import pytest
import scrapy
from scrapy.exceptions import CloseSpider

from scrapy_bcache.monitoring import observer
from tests.monitoring.shop import REFRESH, WATCH, Books, skus
from tests.support.crawling import since_scrapy_2_20
from tests.support.pages import Prices, product
from tests.support.site import Reply

ONLY_CHANGED = {**REFRESH, "BCACHE_ONLY_CHANGED": True}
EVERY_BOOK = list(range(12))


@pytest.fixture
def books(crawl, site, shop):
    return lambda spider=Books, **settings: crawl(spider, start_urls=[site.url()], **settings)


def items(bcache):
    return {change["key"]["sku"]: change["status"] for change in bcache("changes", "test", "--items", "--json").json}


def test_an_item_is_followed_from_page_to_page(site, crawl, bcache):
    class Rows(scrapy.Spider):
        name, start_urls = "rows", [site.url("/0"), site.url("/1")]

        def parse(self, response):
            for row in response.css("li::text").getall():
                yield dict(zip(["shop", "sku", "price"], ["s", *row.split()], strict=True))

    def run(*rows):
        site["/0"], site["/1"] = ("".join(f"<li>{row}</li>" for row in part) for part in (rows[:2], rows[2:]))
        return [item["sku"] for item in crawl(Rows, **{**WATCH, "BCACHE_ITEM_KEY": "shop, sku"}).items]

    run("a 1", "b 2", "c 3", "d 4")
    assert run("n 9", "a 1", "b 2", "c 5") == ["c", "n"]
    assert items(bcache) == {"c": "changed", "d": "gone", "n": "new"}
    changed = bcache("changes", "test", "--items", "--json").json[0]
    assert (changed["key"], changed["fields"]) == ({"shop": "s", "sku": "c"}, {"price": {"old": "3", "new": "5"}})
    assert (run("n 9", "a 1", "b 2", "c 5", "d 4"), items(bcache)) == (["d"], {"d": "new"})


def test_setting_a_key_delivers_nothing_again(books, bcache):
    books()
    assert bcache("changes", "test", "--items").failed_with("BCACHE_ITEM_KEY")
    assert books(**WATCH).items == []


def test_a_key_that_no_item_has_is_warned_of(books):
    (warning,) = books(BCACHE_ITEM_KEY="isbn").warnings
    assert "12 items" in warning and "isbn" in warning


class Crashing(Books):
    def book(self, response):
        yield from super().book(response) if "/3" not in response.url else [1 / 0]


class Skipping(Books):
    def book(self, response):
        yield from super().book(response) if response.bcache_status != "unchanged" else ()


@pytest.mark.parametrize(
    ("spider", "settings", "reason"),
    [
        (Books, {"CLOSESPIDER_PAGECOUNT": 4, "CONCURRENT_REQUESTS": 1}, "didn't finish"),
        (Crashing, {}, "callback"),
        (Books, {"category": "toys"}, "other spider arguments"),
    ],
)
def test_a_crawl_that_may_have_missed_something_calls_nothing_gone(books, shop, bcache, spider, settings, reason):
    books(**WATCH)
    del shop.prices[5]
    books(spider, **WATCH, **settings)
    assert items(bcache) == {} and reason in bcache("changes", "test", "--items").out
    books(**WATCH)
    assert items(bcache) == {"B5": "gone"}


def test_nor_does_one_that_replays_pages_or_has_lost_its_links(books, shop, site, bcache):
    books(**WATCH)
    del shop.prices[5]
    bcache("delete", "test", "*/shelf/1")
    books(BCACHE_ITEM_KEY="sku")
    assert items(bcache) == {} and "came from the cache" in bcache("changes", "test", "--items").out
    site["/"] = "<p>We have moved.</p>"
    for _ in range(2):  # With no link left it can't be told from a block page, however often it comes.
        books(**WATCH)
        assert items(bcache) == {} and "1 page couldn't be checked" in bcache("changes", "test", "--items").out


def test_items_that_far_fewer_pages_have_lost_are_gone_once_that_is_accepted(books, shop, bcache):
    for number in range(12, 30):
        shop.add(number)
    books(**WATCH)
    shop.prices = {number: shop.prices[number] for number in (0, 1)}
    books(**WATCH)
    assert items(bcache) == {} and "far fewer pages" in bcache("changes", "test", "--items").out
    assert bcache("health", "test", "--accept").out == "Accepted the number of items.\n"
    books(**WATCH)
    assert list(items(bcache).values()) == ["gone"] * 28


def test_an_item_is_not_gone_because_the_spider_skips_unchanged_pages(books, shop, bcache):
    books(Skipping, **WATCH)
    del shop.prices[5]
    books(Skipping, **WATCH)
    assert items(bcache) == {"B5": "gone"}


def test_a_paused_and_resumed_crawl_is_one_crawl(books, shop, bcache, tmp_path):
    books(**WATCH)
    shop.prices.update(dict.fromkeys(EVERY_BOOK, "1"))
    del shop.prices[11]
    job = {**WATCH, "JOBDIR": str(tmp_path / "job")}
    first = books(**job, CLOSESPIDER_ITEMCOUNT=2, CONCURRENT_REQUESTS=1, DOWNLOAD_DELAY=0.02)
    assert 2 <= len(first.items) < 11
    assert sorted(skus(first) + skus(books(**job))) == EVERY_BOOK[:11]
    assert [crawl["reason"] for crawl in bcache("history", "test", "--json").json] == ["finished"] * 2
    assert sorted(items(bcache).values()) == ["changed"] * 11 + ["gone"]
    books(**job)  # Its dupe filter has seen every page.
    assert (items(bcache), books(**WATCH).items) == ({}, [])


class FailingStorage:
    def __init__(self, uri, *, feed_options=None):
        self.path = uri.partition("://")[2]

    def open(self, spider):
        return open(self.path, "wb")

    def store(self, file):
        file.close()
        raise OSError("the bucket is out of reach")


@pytest.mark.parametrize("feed", ["{}/a-file/items.json", "failing://{}/items.json", "unknown://{}/items.json"])
def test_items_that_no_feed_could_take_come_out_again(books, tmp_path, feed):
    (tmp_path / "a-file").touch()
    storages = {"failing": FailingStorage}
    lost = books(FEEDS={feed.format(tmp_path): {"format": "json"}}, FEED_STORAGES=storages, **ONLY_CHANGED)
    assert any("will come out again" in line for line in lost.warnings)
    books(FEEDS={str(tmp_path / "kept.json"): {"format": "json"}}, **ONLY_CHANGED)
    assert len(json.loads((tmp_path / "kept.json").read_text())) == 12
    assert books(**ONLY_CHANGED).items == []


class Choking:
    def __init__(self, options):
        pass

    def accepts(self, item):
        return 1 / (item["sku"] != "B3")


def test_items_come_out_again_if_a_feed_that_chooses_has_raised_on_one(books, tmp_path):
    books(FEEDS={str(tmp_path / "items.jl"): {"format": "jl", "item_filter": Choking}}, **ONLY_CHANGED)
    assert len(books(**ONLY_CHANGED).items) == 12


@since_scrapy_2_20
def test_a_feed_may_leave_items_out_but_not_skip_a_file_that_exists(books, tmp_path):
    def odd_ones(item):
        return [item] * (int(item["sku"][1:]) % 2)

    (tmp_path / "first-2.jl").touch()
    options = {"format": "jl", "mode": "create", "batch_item_count": 4, "item_processor": odd_ones}
    for name, expected in ("first", 12), ("second", 12), ("third", 0):
        assert len(books(FEEDS={f"{tmp_path}/{name}-%(batch_id)d.jl": options}, **ONLY_CHANGED).items) == expected


@pytest.mark.parametrize("target", ["/page;jsessionid={}", "/page?sid={}", "/other;jsessionid={}", "/other?id=1&s={}"])
def test_a_redirect_to_a_new_session_makes_nothing_new(site, crawl, bcache, target):
    def run(price):
        location = target.format(next(sessions))
        site[location] = product(0, price)
        site["/page"] = Reply("", 302, {"Location": location})
        return len(crawl(Prices, start_urls=[site.url("/page")], **ONLY_CHANGED).items)

    sessions = itertools.count()
    assert [run(10), run(10), run(11)] == [1, 0, 1]
    changes = bcache("changes", "test", "--json").json
    assert {change["status"] for change in changes} == {"changed"}
    assert ("10", "11") in [(detail["old"], detail["new"]) for change in changes for detail in change["details"]]


def test_a_page_is_the_same_with_or_without_the_redirect(site, crawl, bcache):
    site["/page;jsessionid=1"] = product(0)
    for reply, delivered in [(product(0), 1), (Reply("", 302, {"Location": "/page;jsessionid=1"}), 0), (product(0), 0)]:
        site["/page"] = reply
        assert len(crawl(Prices, start_urls=[site.url("/page")], **ONLY_CHANGED).items) == delivered
        assert len(bcache("changes", "test", "--json").json) == delivered


def test_a_redis_spider_drops_what_it_has_delivered_and_ends_a_crawl_when_idle(
    site, crawl, bcache, redis, tmp_path, monkeypatch
):
    from scrapy_redis.spiders import RedisSpider

    site["/0"], site["/1"] = product(0), product(1)

    class Waiting(RedisSpider):
        """Is sent to both pages each time that it runs out of work, until it has no more prices to set."""

        name, parse = "waiting", Prices.parse

        def spider_idle(self):
            if not self.prices:
                raise CloseSpider("shutdown")
            site["/1"] = product(1, self.prices.pop(0))
            self.server.lpush(self.redis_key, *(json.dumps({"url": site.url(f"/{number}")}) for number in "01"))
            super().spider_idle()

    def run(*prices, **settings):
        done = crawl(Waiting, prices=list(prices), REDIS_URL=redis.new_url(), **ONLY_CHANGED, **settings)
        return [(item["name"][-1], item["price"]) for item in done.items]

    assert run(10, 10, 11, 10) == [("0", "10"), ("1", "10"), ("1", "10"), ("1", "11")]
    assert run(10, 12, FEEDS={str(tmp_path / "items.jl"): {"format": "jl"}}) == [("1", "12")]
    monkeypatch.setattr(observer, "QUIET_SECONDS", 0)
    assert run(12, 13, 13) == [("1", "13")]
    history = [(crawl["reason"], crawl["checked"]) for crawl in bcache("history", "test", "--json").json]
    assert history == [("finished", checked) for checked in (8, 4, 2, 2, 2)]
