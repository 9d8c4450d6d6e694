"""Suggesting a selector from the old values."""

import pytest

from scrapy_bcache.monitoring.repair import lost_values, suggestion_for
from tests.monitoring.support import document, readings

PRICE = '<h1>Book {n}</h1><p class="price">£{price}</p>'
CARDS = "".join(
    f'<div class="card"><a href="/{{n}}/{k}">Book {{n}}.{k}</a><p class="price">£{k}{{n}}</p></div>' for k in "123"
)


def price(response):
    response.css("p.price::text").get()


def cards(response):
    for card in response.css("div.card"):
        card.css("a::attr(href)").get(), card.css("p.price::text").get()


def suggested(old, new, read=price, changed=(), pages=6, at=0):
    """Return the suggestion for one of the queries that `read` asks, when the template goes from old to new."""
    cases = []
    for n in range(pages):
        before = readings(old.format(n=n, price=f"{n + 10}.99"), read)
        chain = list(before.chains)[at]
        after = document(new.format(n=n, price=f"{n + 10 + 50 * (n in changed)}.99"))
        cases.append((lost_values(before, chain), after))
    return suggestion_for(chain, cases)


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
    assert suggested(PRICE, "<h1>Book {n}</h1>" + new).selector == selector


def test_every_page_votes():
    found = suggested(PRICE, '<span class="amount">£{price}</span>', changed=(0, 17), pages=39)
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
    assert suggested(PRICE, new, changed=changed) is None


@pytest.mark.parametrize(
    ("read", "selector"),
    [
        (lambda page: page.xpath("//p[@class='price']/text()").get(), '//span[has-class("amount")]/text()'),
        (lambda page: page.xpath("normalize-space(//p)").get(), 'normalize-space(//span[has-class("amount")])'),
        (lambda page: page.find("p", "price").text, "span.amount"),
        (lambda page: page.css("p.price").get(), "span.amount"),
    ],
)
def test_a_suggestion_takes_the_place_of_the_query(read, selector):
    assert suggested(PRICE, '<div><span class="amount">£{price}</span> each</div>', read).selector == selector


def test_a_container_is_found_by_what_was_read_in_it():
    new = CARDS.replace('<div class="card">', '<section class="tile">').replace("</div>", "</section>")
    assert suggested(CARDS, f'<div class="all">{new}</div>', cards).selector == "section.tile"


def test_a_query_of_each_row_gets_a_selector_for_each_row():
    assert suggested(CARDS, CARDS.replace("price", "cost"), cards, at=2).selector == "p.cost::text"


def test_a_list_of_links_may_have_gained_one():
    old = "".join(f'<a class="book" href="/{k}">x</a>' for k in range(10))
    new = f'<a href="/">home</a><a class="title" href="/fresh">x</a>{old.replace("book", "title")}'
    found = suggested(old, new, lambda page: page.css("a.book::attr(href)").getall(), pages=1)
    assert found.selector == "a.title::attr(href)"
