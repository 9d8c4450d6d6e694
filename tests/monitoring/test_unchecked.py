"""No crawl is sound merely because nothing was checked."""

import json
import time

import pytest
import scrapy
from scrapy.exceptions import CloseSpider, DropItem

from scrapy_bcache import Policy
from scrapy_bcache.monitoring import observer, watcher
from scrapy_bcache.monitoring.delivery import ItemGate
from scrapy_bcache.monitoring.health.survey import Survey
from scrapy_bcache.monitoring.recorder import Recorder
from scrapy_bcache.store.location import DATABASE_FILE
from tests.monitoring.api import Catalogue, Products, renamed
from tests.monitoring.shop import REFRESH, WATCH, Books, MendedBooks
from tests.monitoring.test_verdicts import KEYS_OF_AN_ALARM, table, verdict
from tests.support.pages import Prices, product
from tests.support.site import Reply


@pytest.fixture
def night(crawl, site, shop, bcache):
    def night(spider=Books, **settings):
        """Crawl the shop, and return the verdict of `health`."""
        crawl(spider, start_urls=[site.url()], **{**REFRESH, **settings})
        return verdict(bcache)

    return night


def kinds(bcache):
    return [alarm["kind"] for alarm in bcache("health", "--json").json]


class Silent(Books):
    def book(self, response):
        list(super().book(response))


class Skipping(Books):
    def book(self, response):
        if response.bcache_status != "unchanged":
            yield from super().book(response)


class SkippingMiddleware:
    async def process_spider_output(self, response, result):
        async for output in result:
            if isinstance(output, scrapy.Request) or response.meta["bcache_status"] != "unchanged":
                yield output


def test_an_edit_that_leaves_no_item_is_an_alarm_until_it_is_undone(night, bcache):
    assert [night(), night(Silent), night(Silent)] == ["sound", "broken", "broken"]
    assert (kinds(bcache), night()) == (["total"], "sound")


def test_one_page_that_stops_giving_items_hides_no_loss(night, shop, crawl, site):
    class Choosy(Books):
        def book(self, response):
            return [item for item in super().book(response) if item["sku"] != "B0"]

    night()
    shop.prices = {number: shop.prices[number] for number in range(4)}
    (warning,) = crawl(Choosy, start_urls=[site.url()], **REFRESH).warnings
    assert warning.startswith("There are far fewer items than usual. ")


def test_a_middleware_may_skip_unchanged_pages_too(night):
    assert [night(SPIDER_MIDDLEWARES={SkippingMiddleware: 500}) for _ in range(2)] == ["sound", "sound"]


def test_skipping_the_broken_pages_mends_nothing(night, shop, crawl, site, bcache):
    night(Skipping)
    shop.redesigned.update(range(12))
    assert [night(Skipping), night(Skipping), night(Skipping)] == ["broken"] * 3
    assert bcache("health", "--json").json[0]["suggestion"] == "span.amount::text"
    crawl(type("Mended", (Skipping,), {"price": MendedBooks.price}), start_urls=[site.url()])
    assert verdict(bcache) == "sound"


def test_the_last_run_of_a_job_has_not_seen_the_pages_of_the_first(night, shop, site, tmp_path):
    class Paused(Books):
        """Asks for no price after its pause, when only the books with the old template are left."""

        def parse(self, response):
            for request in super().parse(response):
                is_last = request.url.endswith(("/book/10", "/book/11"))
                yield request.replace(priority=-1 if is_last else 0)

        def book(self, response):
            if response.url.endswith(("/10", "/11")):
                return [{"sku": response.css(".sku::text").get()}]
            return super().book(response)

    night(Paused)
    shop.redesigned.update(range(10))
    job = {"JOBDIR": str(tmp_path / "job"), "CONCURRENT_REQUESTS": 1, "DOWNLOAD_DELAY": 0.03}
    assert night(Paused, CLOSESPIDER_ITEMCOUNT=10, **job) == "unfinished"
    assert night(Paused, **job) == "broken"


class Raising(Books):
    def book(self, response):
        yield {"price": float(response.css("p.price::text").get())}


def test_a_callback_that_has_always_raised_is_broken(night, bcache, crawl, site):
    assert [night(Raising), night(Raising)] == ["broken", "broken"]
    assert "raises ValueError on 12 of 12 pages. For example" in bcache("health").out
    crawl(Books, start_urls=[site.url()])
    assert verdict(bcache) == "sound"


def test_a_callback_that_raises_on_a_stray_page_or_by_consent_is_not(night, bcache):
    class Stray(Books):
        def book(self, response):
            yield from super().book(response) if "/3" not in response.url else [1 / 0]

    assert night(Stray) == "sound"
    assert night(Raising) == "broken"
    bcache("health", "test", "--accept")
    assert night(Raising) == "sound"


def test_a_crawl_that_the_monitor_could_not_check_is_not_sound(night, bcache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Survey, "count", lambda self, page: 1 / 0)
        assert night() == "unfinished"
    assert "15 pages or items couldn't be watched" in bcache("health").out
    assert night() == "sound"


def test_a_fault_at_the_lookup_costs_no_item(site, shop, crawl, monkeypatch):
    monkeypatch.setattr(Recorder, "keep_crawl", lambda self: 1 / 0)
    done = crawl(Books, start_urls=[site.url()], **REFRESH)
    assert (len(done.items), len(done.errors)) == (12, 1)


@pytest.mark.parametrize("settings", [{}, WATCH], ids=["from the first download", "from the start"])
@pytest.mark.parametrize(
    "method", [(observer.Observer, "__init__"), (Recorder, "load"), (Recorder, "keep_crawl")], ids=lambda pair: pair[1]
)
def test_a_fault_at_the_start_does_not_leave_the_last_verdict(
    night, site, crawl, bcache, monkeypatch, method, settings
):
    assert night() == "sound"
    with monkeypatch.context() as patch:
        patch.setattr(*method, lambda *arguments: 1 / 0)
        done = crawl(Books, start_urls=[site.url()], **{**REFRESH, **settings})
    assert (len(done.items), len(done.errors)) == (12, 1)
    assert (done.stats["bcache/verdict"], verdict(bcache)) == ("unfinished", "unfinished")
    assert "the monitor failed" in bcache("health").out
    assert [past["verdict"] for past in bcache("history", "test", "--json").json].count("unfinished") == 1
    assert night() == "sound"


def test_a_damaged_policy_does_not_hide_the_others(site, shop, crawl, bcache, policy):
    for name in "first", "second":
        crawl(Books, start_urls=[site.url()], BCACHE_POLICY=name)
    (policy.parent / "first" / DATABASE_FILE).write_bytes(b"not a database" * 1000)
    said = bcache("health")
    assert (said.code, [row[-1] for row in table(said).values()]) == (1, ["unreadable", "sound"])
    assert "first is unreadable" in said.out and "restore it from a backup" in said.out
    (alarm,) = bcache("health", "--json").json
    assert (alarm["kind"], alarm["spider"], set(alarm)) == ("unreadable", "first", KEYS_OF_AN_ALARM)
    # The spider may have had its last crawl in the damaged one.
    assert [bcache("health", "--spider", name).code for name in ("books", "other")] == [1, 1]


class Dropping:
    def process_item(self, item):
        raise DropItem("not now")


class Batching:
    def process_item(self, item):
        return item

    def close_spider(self):
        raise OSError("the database is out of reach")


@pytest.mark.parametrize("pipeline", [Dropping, Batching])
def test_items_that_may_not_have_arrived_come_out_again(site, shop, crawl, monkeypatch, pipeline):
    with monkeypatch.context() as patch:
        patch.setattr(ItemGate, "take_back", lambda self, item, items: 1 / 0)
        lost = crawl(Books, start_urls=[site.url()], ITEM_PIPELINES={pipeline: 1}, **WATCH)
    assert [len(crawl(Books, start_urls=[site.url()], **WATCH).items) for _ in range(2)] == [12, 0]
    assert any("will come out again" in line for line in lost.warnings)


@pytest.mark.parametrize("rules", ["Disallow: /book/", "Allow: /book/0\nDisallow: /book/"])
def test_a_robots_txt_that_now_forbids_the_products_is_named(night, site, bcache, rules):
    for rule, expected in ("", "sound"), (rules, "broken"), (rules, "broken"):
        site["/robots.txt"] = Reply(f"User-agent: *\n{rule}\n", headers={"Content-Type": "text/plain"})
        assert night(ROBOTSTXT_OBEY=True) == expected
    assert "robots.txt forbade 1" in bcache("health").out


def test_a_round_of_hits_leaves_an_endless_spiders_verdict_alone(site, crawl, redis, monkeypatch):
    from scrapy_redis.spiders import RedisSpider

    class Waiting(RedisSpider):
        name, parse = "waiting", Prices.parse

        def spider_idle(self):
            if not self.paths:
                while not self.crawler.stats.get_value("bcache/verdict"):  # The writer's thread sets it.
                    time.sleep(0.01)
                monkeypatch.setattr(observer, "QUIET_SECONDS", 60)  # It is stopped before that round has ended.
                raise CloseSpider("shutdown")
            self.server.lpush(self.redis_key, json.dumps({"url": site.url(self.paths.pop(0))}))
            super().spider_idle()

    monkeypatch.setattr(observer, "QUIET_SECONDS", 0)
    site["/0"], site["/1"] = product(0), Reply("no", 403)
    crawl(Prices, start_urls=[site.url("/0")])
    done = crawl(Waiting, paths=["/1", "/0"], REDIS_URL=redis.new_url())
    assert done.stats["bcache/hit"] == 1
    assert done.stats["bcache/verdict"] == "blocked"


def test_items_with_half_a_key_share_no_identity(site, shop, crawl, bcache):
    class Shops(Books):
        def book(self, response):
            yield {**next(super().book(response)), "shop": "main"}

    (warning,) = crawl(Shops, start_urls=[site.url()], BCACHE_ITEM_KEY="shop,badge").warnings
    assert "8 items" in warning


def test_a_field_that_is_named_like_data_is_checked_but_a_date_is_not(site, crawl, bcache):
    class Yearly(Products):
        def item(self, product):
            return {"sku": product["id"], "price_2024": product.get("price"), f"2027-01-0{self.day}": 1}

    api = Catalogue(site, pages=2)
    for day, api.edit in (1, dict), (2, renamed("price", "cost")):
        crawl(Yearly, start_urls=[site.url("/products?page=0")], day=day, **REFRESH)
    assert [alarm["field"] for alarm in bcache("health", "--json").json] == ["price_2024"]


def test_a_run_with_other_arguments_hides_no_blocked_crawl(night, shop, bcache):
    def blocked_night(**arguments):
        shop.failing["*"] = 403
        night(**arguments)
        shop.failing.clear()

    night()
    blocked_night()
    assert night(category="toys") == "blocked"
    assert "a later crawl had other spider arguments" in bcache("health").out
    assert night() == "sound"

    blocked_night(day="monday")  # These arguments never come again.
    assert night(day="tuesday") == "sound"

    blocked_night()
    night(category="toys")
    assert (bcache("health", "test", "--accept").out, verdict(bcache)) == ("Accepted 1 earlier crawl.\n", "sound")


def test_a_standard_that_an_edit_has_lowered_is_shown(night, bcache):
    night()
    assert night(type("Mistyped", (Books,), {"price": "p.prise::text"})) == "sound"
    assert "book, field price: filled on 12 of 12 items until" in bcache("health").out
    assert night() == "sound"
    assert "field price" not in bcache("health").out


@pytest.mark.parametrize(
    ("notice", "expected"),
    [("Please slow down.", "The crawl seems to have been blocked."), ("Closed.", "2 selectors are broken, unless")],
)
def test_a_notice_on_every_page_is_not_simply_blamed_on_the_selectors(night, site, shop, crawl, notice, expected):
    night()
    site.pages.update({f"/book/{n}": lambda seen: shop.page(seen, f"<p>{notice}</p>") for n in range(12)})
    warnings = crawl(Books, start_urls=[site.url()], **REFRESH).warnings
    (own,) = [line for line in warnings if "scrapy bcache health" in line]
    assert own.startswith(expected)


def test_block_pages_are_neither_broken_selectors_nor_plain_changes(night, site, shop, bcache):
    night()
    site.pages.update({f"/book/{n}": lambda seen: shop.page(seen, "<p>Please slow down.</p>") for n in range(12)})
    assert (night(), kinds(bcache)) == ("blocked", ["blocked"])
    said = bcache("changes", "test")
    assert said.code == 1 and "It was blocked" in said.out


@pytest.mark.parametrize("has_feed", [False, True])
@pytest.mark.parametrize("next_price", ["1.00", "12.50"], ids=["stays", "goes back"])
def test_the_items_of_a_crawl_that_is_not_sound_come_out_again(site, shop, crawl, tmp_path, has_feed, next_price):
    def delivered():
        feeds = {str(tmp_path / "items.jl"): {"format": "jl"}} if has_feed else {}
        return [item["price"] for item in crawl(Books, start_urls=[site.url()], FEEDS=feeds, **WATCH).items]

    delivered()
    shop.prices[2] = "1.00"
    shop.failing = {f"/book/{number}": 403 for number in range(8, 12)}
    assert delivered() == ["£1.00"]
    shop.prices[2] = next_price
    shop.failing = {}
    assert (delivered(), delivered()) == ([f"£{next_price}"], [])


def test_a_crawl_is_in_the_history_before_its_first_request_is_sent(night, site, policy, monkeypatch):
    def start_page(seen):
        with Policy(policy) as opened:
            verdicts.extend(row.verdict for row in opened.verdicts())
        return usual_page(seen)

    night()
    monkeypatch.setattr(watcher, "RECORD_SECONDS", 60)
    verdicts, usual_page = [], site.pages["/"]
    site["/"] = start_page
    assert (night(), verdicts) == ("sound", ["unfinished"])


def test_health_says_what_limits_or_explains_a_verdict(night, site, shop, bcache):
    night()
    assert "No earlier crawl" in bcache("health").out
    night()
    assert "books (in test) is" not in bcache("health").out
    shop.failing = {f"/book/{number}": 404 for number in range(4)}
    assert night() == "sound" and "only 8 of the usual 12 items" in bcache("health").out
    shop.failing = {f"/book/{number}": 404 for number in range(12)}
    assert night() == "broken" and "12 pages gave status 404" in bcache("health").out


def test_an_alarm_on_pages_that_never_expire_says_how_to_ask_again(night, shop, bcache):
    night()
    shop.redesigned.update(range(12))
    night()
    shop.redesigned.clear()
    assert night(BCACHE_REFRESH=False, BCACHE_EXPIRATION_SECS={"*/book/*": 0, "*": 1e-6}) == "broken"
    assert "It took 12 pages from the cache" in bcache("health").out
    assert night() == "sound"
