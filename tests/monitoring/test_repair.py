"""Suggesting a selector from the old values."""

import pytest

from scrapy_bcache.monitoring.repair.lost import Lost, lost_values
from scrapy_bcache.monitoring.repair.voting import suggestion_for
from tests.monitoring.support import document, readings, recrawl

PRICE = '<h1>Book {n}</h1><p class="price">£{price}</p>'
CARDS = "".join(
    f'<div class="card"><a href="/{{n}}/{k}">Book {{n}}.{k}</a><p class="price">£{k}{{n}}</p></div>' for k in "123"
)


def price(response):
    response.css("p.price::text").get()


def cards(response):
    for card in response.css("div.card"):
        card.css("a::attr(href)").get(), card.css("p.price::text").get()


def versions(old, new, changed=(), pages=6):
    """Return the old and the new HTML of each page, given their templates and the pages whose price has changed."""
    return [
        (old.format(n=n, price=f"{n + 10}.99"), new.format(n=n, price=f"{n + 10 + 50 * (n in changed)}.99"))
        for n in range(pages)
    ]


def suggestion_for_price(new, **options):
    query = ("css p.price::text",)
    pages = versions(PRICE, new, **options)
    return suggestion_for(query, [(lost_values(readings(old, price), query), document(new)) for old, new in pages])


@pytest.fixture
def suggested(site, crawl, policy):
    def suggested(old, new, read, **options):
        """Return the alarm that `health` raises when the template goes from old to new."""
        with recrawl(site, crawl, policy, versions(old, new, **options), read) as opened:
            (alarm,) = opened.health()
        return alarm

    return suggested


@pytest.mark.parametrize(
    ("new", "selector"),
    [
        ('<div><span class="amount">\n £{price} </span></div>', "span.amount::text"),
        ('<span class="css-1x9k2z" itemprop="price">£{price}</span><span>x</span>', 'span[itemprop="price"]::text'),
        ('<div id="buy"><b class="sc-bdVaJa">£{price}</b></div><b>Sale</b>', "div#buy > b::text"),
        ('<p class="buy"><b id="p{n}">£{price}</b></p><p class="also"><b id="q">£10.99</b></p>', "p.buy > b::text"),
        (
            "<table><tr><th>Tax</th><td>£0</td><tr><th>Price</th><td>£{price}</td></table>",
            'th:contains("Price") + td::text',
        ),
        ('<meta itemprop="price" content="£{price}">', 'meta[itemprop="price"]::attr(content)'),
    ],
)
def test_what_is_stable_is_preferred(new, selector):
    assert suggestion_for_price("<h1>Book {n}</h1>" + new).selector == selector


def test_every_page_votes():
    found = suggestion_for_price('<span class="amount">£{price}</span>', changed=(0, 17), pages=39)
    assert (found.selector, found.agreeing, found.checked) == ("span.amount::text", 37, 39)


@pytest.mark.parametrize(
    ("new", "changed"),
    [
        ("<h1>Book {n}</h1>", ()),
        ('<h1>Book {n}</h1><p class="advert">£10.99</p>', ()),
        ('<span class="list-price">£{price}</span>', (0, 1, 2)),
    ],
)
def test_there_is_no_suggestion_without_evidence(new, changed):
    assert suggestion_for_price(new, changed=changed) is None


@pytest.mark.parametrize("kind", ["text", "element", "holder", "@href"])
def test_lost_values_are_stored_as_earlier_releases_stored_them(kind):
    stored = {"kind": kind, "values": [["/1"]], "count": 1, "first_only": False, "path": ["body", "a"], "inner": {}}
    assert Lost.from_json(stored).to_json() == stored


@pytest.mark.parametrize(
    ("read", "selector"),
    [
        (lambda page: page.xpath("//p[@class='price']/text()").get(), '//span[has-class("amount")]/text()'),
        (lambda page: page.xpath("normalize-space(//p)").get(), 'normalize-space(//span[has-class("amount")])'),
        (lambda page: page.find("p", "price").text, "span.amount"),
        (lambda page: page.css("p.price").get(), "span.amount"),
    ],
)
def test_a_suggestion_takes_the_place_of_the_query(suggested, read, selector):
    assert suggested(PRICE, '<div><span class="amount">£{price}</span> each</div>', read).suggestion == selector


def test_a_container_is_found_by_what_was_read_in_it(suggested):
    new = CARDS.replace('<div class="card">', '<section class="tile">').replace("</div>", "</section>")
    assert suggested(CARDS, f'<div class="all">{new}</div>', cards).suggestion == "section.tile"


def test_a_query_of_each_row_gets_a_selector_for_each_row(suggested):
    assert suggested(CARDS, CARDS.replace("price", "cost"), cards).suggestion == "p.cost::text"


def test_a_list_of_links_may_have_gained_one(suggested):
    old = "".join(f'<a class="book" href="/{k}">x</a>' for k in range(10))
    new = f'<a href="/">home</a><a class="title" href="/fresh">x</a>{old.replace("book", "title")}'
    found = suggested(old, new, lambda page: page.css("a.book::attr(href)").getall(), pages=1)
    assert found.suggestion == "a.title::attr(href)"
