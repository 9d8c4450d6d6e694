"""Telling real changes from noise, and delivering only those."""

import itertools

import pytest
import scrapy
from scrapy.exceptions import DropItem

from scrapy_bcache import Policy
from tests.support.pages import Bodies, Prices, filler, product, shop, spider
from tests.support.site import Reply

RECRAWL = {"BCACHE_REFRESH": True, "BCACHE_ONLY_CHANGED": True}


def changes(policy):
    with Policy(policy) as opened:
        return {change.url.rpartition("/")[2]: change for change in opened.changes()}


def statuses(policy):
    return {path: change.status for path, change in changes(policy).items()}


@pytest.fixture
def prices(site):
    """Ten products, with another token and more adverts on every fetch."""
    prices, tokens = dict.fromkeys(range(10), 10), itertools.count()

    def page(seen):
        number, token = int(seen.path[1:]), next(tokens)
        return product(number, prices[number], token).replace("<h1>", "<p>advert</p>" * token + "<h1>")

    for number in prices:
        site[f"/{number}"] = page
    return prices


def test_a_refresh_of_thin_pages_reports_and_emits_exactly_the_new_prices(site, crawl, compact, policy, prices):
    urls = [site.url(f"/{number}") for number in prices]
    assert crawl(Prices, start_urls=urls).stats["bcache/new"] == 10
    assert compact().pages_trimmed == 10
    prices.update({2: 12, 5: 15, 7: 17})
    done = crawl(Prices, start_urls=urls, **RECRAWL)
    assert [item["price"] for item in done.items] == ["12", "15", "17"]
    assert (done.stats["bcache/changed"], done.stats["bcache/unchanged"], done.warnings) == (3, 7, [])
    assert statuses(policy) == dict.fromkeys("257", "changed")
    (detail,) = changes(policy)["2"].details
    assert (detail["query"], detail["old"], detail["new"]) == ('css(".price::text")', "10", "12")
    assert (crawl(Prices, start_urls=urls, **RECRAWL).items, statuses(policy)) == ([], {})
    prices[2] = 10
    assert crawl(Prices, start_urls=urls, **RECRAWL).items == [{"name": "Name 2", "price": "10"}]


def test_each_status_is_on_the_response(site, crawl, compact, policy):
    def parse(self, response):
        yield {"at": response.url[-1], "status": response.bcache_status, "rows": len(response.css("footer"))}
        yield from [{"text": response.find("p").text}] if response.status == 200 else []

    urls = shop(site, 4)
    crawl(spider(parse), start_urls=urls[:3])
    compact()
    site["/0"] = product(0, token="another")
    site["/1"] = product(1, extra="<footer>one more match</footer>")
    site["/2"] = Reply("<p>no more</p>", 410)
    done = crawl(spider(parse), start_urls=urls, BCACHE_REFRESH=True, HTTPERROR_ALLOW_ALL=True)
    assert [item["status"] for item in done.items[:4]] == ["unchanged", "changed", "gone", "new"]
    assert statuses(policy) == {"1": "changed", "2": "gone", "3": "new"}


def test_a_page_that_is_read_whole_changes_with_any_byte(site, crawl, policy):
    site["/json"] = Reply("[1]", headers={"Content-Type": "application/json"})
    urls = [*shop(site, 2), site.url("/json")]
    crawl(Bodies, start_urls=urls)
    site["/0"], site.pages["/json"].body = product(0, token="another"), "[2]"
    crawl(Bodies, start_urls=urls, BCACHE_REFRESH=True)
    assert statuses(policy) == {"0": "changed", "json": "changed"}


def test_new_fields_and_prices_from_a_list_page_come_out_and_links_are_followed(site, crawl):
    shop(site, 2)
    clock = itertools.count()

    class Listed(scrapy.Spider):
        name = "listed"
        start_urls = [site.url()]
        extra = {}

        def parse(self, response):
            for link in response.css("a"):
                yield response.follow(link, self.detail, cb_kwargs={"price": link.css("::text").get()})

        def detail(self, response, price):
            yield {"name": response.css("h1::text").get(), "price": price, "at": next(clock), **self.extra}

    def run(*prices, **arguments):
        site["/"] = "".join(f"<a href=/{n}>{price}</a>" for n, price in enumerate(prices)) + filler(1)
        return sorted(item["price"] for item in crawl(Listed, BCACHE_IGNORE_FIELDS="at", **RECRAWL, **arguments).items)

    assert run(1, 2) == ["1", "2"]
    assert run(1, 2) == []
    assert run(1, 3) == ["3"]
    assert run(1, 3, extra={"new": True}) == ["1", "3"]


def test_each_spider_has_its_own_deliveries(site, crawl):
    urls = shop(site, 1)
    crawl(Prices, start_urls=urls)
    assert len(crawl(type("Other", (Prices,), {"name": "other"}), start_urls=urls, **RECRAWL).items) == 1


def test_an_interrupted_crawl_loses_no_change(site, crawl, policy, prices):
    urls = [site.url(f"/{number}") for number in prices]
    crawl(Prices, start_urls=urls)
    prices.update(dict.fromkeys(prices, 11))
    cut = crawl(Prices, start_urls=urls, CLOSESPIDER_ITEMCOUNT=2, CONCURRENT_REQUESTS=1, DOWNLOAD_DELAY=0.05, **RECRAWL)
    assert 2 <= cut.stats["bcache/changed"] < 10
    done = crawl(Prices, start_urls=urls, **RECRAWL)
    assert (len(done.items), done.stats["bcache/changed"], len(changes(policy))) == (10, 10, 10)


class Failing:
    def process_item(self, item):
        raise DropItem("no") if item["name"] == "Name 0" else OSError("database down")


def test_an_item_that_a_later_pipeline_loses_is_not_delivered(site, crawl):
    urls = shop(site, 2)
    assert crawl(Prices, start_urls=urls, ITEM_PIPELINES={Failing: 100}).items == []
    assert len(crawl(Prices, start_urls=urls, **RECRAWL).items) == 2
