"""Broken selectors in real crawls: the warning, the command, and the pages that are spared."""

import pytest
import scrapy
from scrapy.loader import ItemLoader

from tests.monitoring.shop import REFRESH, Books, MendedBooks


@pytest.fixture
def books(crawl, site, shop):
    return lambda spider=Books, **settings: crawl(spider, start_urls=[site.url()], **settings)


def health(bcache):
    said = bcache("health", "test", "--json")
    assert said.code == bool(said.json)
    return [(found["query"], found["broken"], found["pages"], found["suggestion"]) for found in said.json]


def is_warned(outcome):
    warned = any("scrapy bcache health" in line for line in outcome.warnings)
    assert warned == bool(outcome.stats.get("bcache/broken_selectors"))
    return warned


def reading(read):
    return type("Reading", (Books,), {"book": lambda self, response: [{"price": read(response)}]})


def loaded(response):
    loader = ItemLoader({}, response=response)
    loader.add_css("price", "p.price::text")
    return loader.load_item()


@pytest.mark.parametrize(
    ("read", "query", "suggestion"),
    [
        (lambda page: page.xpath("//p/text()").get(), 'xpath("//p/text()")', '//span[has-class("amount")]/text()'),
        (lambda page: page.find("p", "price").text, "find('p', 'price')", "span.amount"),
        (loaded, 'css("p.price::text")', "span.amount::text"),
        (lambda page: page.css("p.price").css("::text").get(), 'css("p.price")', "span.amount"),
    ],
)
def test_each_kind_of_query_is_covered(books, shop, compact, bcache, read, query, suggestion):
    books(reading(read))
    compact()
    shop.redesigned.update(range(8))
    assert is_warned(books(reading(read), **REFRESH))
    assert health(bcache) == [(query, 8, 12, suggestion)]
    assert bcache("health", "test", "--json").json[0]["file"] == __file__


def test_only_the_outermost_query_is_blamed(site, crawl, bcache):
    class Rows(scrapy.Spider):
        name = "rows"

        def parse(self, response):
            yield {"prices": [row.css("b::text").get() for row in response.css("li.row")]}

    urls = [site.url(f"/{number}") for number in range(8)]
    site.pages.update({f"/{number}": f"<li class=row><b>£1{number}</b></li>" for number in range(8)})
    crawl(Rows, start_urls=urls)
    site.pages.update({f"/{n}": f"<li class={'row' if n < 4 else 'line'}><i>£1{n}</i></li>" for n in range(8)})
    crawl(Rows, start_urls=urls, **REFRESH)
    assert health(bcache) == [('css("li.row")', 4, 8, "li.line")]


def test_a_value_that_leaves_white_space_behind_is_missed(site, crawl, bcache):
    class Price(scrapy.Spider):
        name, start_urls = "price", [site.url()]

        def parse(self, response):
            yield {"price": response.css("p::text").get()}

    for markup in ("£10.50", "£10.50", "\n  <b class=amount>£10.50</b>\n"):
        site["/"] = f"<p>{markup}</p>"
        crawl(Price, **REFRESH)
    assert health(bcache) == [('css("p::text")', 1, 1, "b.amount::text")]


def test_a_template_that_only_new_pages_have_is_noticed(books, shop, bcache):
    books()
    for number in (12, 13, 14):
        shop.add(number)
        shop.redesigned.add(number)
    assert is_warned(books(**REFRESH)) and is_warned(books(**REFRESH))
    assert health(bcache) == [('css("p.price::text")', 3, 15, None)]


def test_a_selector_that_was_only_ever_replayed_has_a_past(books, shop, bcache):
    books(reading(lambda page: None))
    books()
    shop.redesigned.update(range(12))
    books(**REFRESH)
    assert health(bcache) == [('css("p.price::text")', 12, 12, "span.amount::text")]


def test_the_warning_lasts_while_the_spider_asks(books, shop, site, compact, bcache):
    books()
    shop.redesigned.update(range(12))
    assert is_warned(books(**REFRESH)) and is_warned(books()) and is_warned(books(BCACHE_OFFLINE=True))
    assert compact().pages_trimmed == 3
    site.take()
    mended = books(MendedBooks)
    assert (is_warned(mended), health(bcache), site.take()) == (False, [], [])
    assert all(item["price"] for item in mended.items)
    assert compact().pages_trimmed >= 12
    assert is_warned(books())


def test_a_site_that_goes_back_is_healthy_again(books, shop, compact, bcache):
    books()
    shop.redesigned.update(range(12))
    books(**REFRESH)
    shop.redesigned.clear()
    assert (is_warned(books(**REFRESH)), health(bcache), compact().pages_trimmed) == (False, [], 15)


def test_a_field_that_has_gone_for_good_can_be_accepted(books, shop, compact, bcache):
    books()
    shop.redesigned.update(range(8))
    books(**REFRESH)
    assert bcache("health", "test", "--accept").out == "Accepted 1 selector.\n"
    assert (is_warned(books(**REFRESH)), health(bcache), compact().pages_trimmed) == (False, [], 15)
