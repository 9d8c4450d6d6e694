"""Suggesting a selector from the old values."""

import pytest

from tests.monitoring.support import recrawl

PRICE = '<h1>Book {n}</h1><p class="price">£{price}</p>'
CARDS = "".join(
    f'<div class="card"><a href="/{{n}}/{k}">Book {{n}}.{k}</a><p class="price">£{k}{{n}}</p></div>' for k in "123"
)


def price(response):
    response.css("p.price::text").get()


def cards(response):
    for card in response.css("div.card"):
        card.css("a::attr(href)").get(), card.css("p.price::text").get()


@pytest.fixture
def suggested(site, crawl, policy):
    def suggested(old, new, read=price, changed=(), pages=6):
        """Return the alarm that `health` raises when the template goes from old to new."""
        versions = [
            (old.format(n=n, price=f"{n + 10}.99"), new.format(n=n, price=f"{n + 10 + 50 * (n in changed)}.99"))
            for n in range(pages)
        ]
        with recrawl(site, crawl, policy, versions, read) as opened:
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
def test_what_is_stable_is_preferred(suggested, new, selector):
    assert suggested(PRICE, "<h1>Book {n}</h1>" + new).suggestion == selector


def test_every_page_votes(suggested):
    found = suggested(PRICE, '<span class="amount">£{price}</span>', changed=(0, 17), pages=39)
    assert (found.suggestion, found.suggestion_agrees, found.suggestion_checked) == ("span.amount::text", 37, 39)


@pytest.mark.parametrize(
    ("new", "changed"),
    [
        ("<h1>Book {n}</h1>", ()),
        ('<h1>Book {n}</h1><p class="advert">£10.99</p>', ()),
        ('<span class="list-price">£{price}</span>', (0, 1, 2)),
    ],
)
def test_there_is_no_suggestion_without_evidence(suggested, new, changed):
    assert suggested(PRICE, new, changed=changed).suggestion is None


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
