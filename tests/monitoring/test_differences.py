"""What differs between two versions of a list, a page or a JSON document."""

import json
import random

import pytest

from scrapy_bcache.monitoring.changes.diff import page_differences
from scrapy_bcache.monitoring.changes.json_diff import TextDiff
from tests.monitoring.support import document, readings, recrawl


def listing(products):
    rows = (f"<li><a href='/{name}'>Book {name}</a><b>{price}</b></li>" for name, price in products)
    return f"<ul>{''.join(rows)}</ul>"


def links(response):
    response.css("a::attr(href)").getall()


def rows(response):
    for row in response.css("li"):
        row.css("a")[0].attrib["href"], row.xpath("string(a)").get(), row.css("b::text").get()


def tags(response):
    for row in response.find_all("li"):
        row.find("a")["href"], row.find("b").text


@pytest.fixture
def details(site, crawl, policy):
    def details(versions, read):
        """Return for each pair of an old and a new body what `changes` lists."""
        with recrawl(site, crawl, policy, versions, read) as opened:
            found = {change.url: change.details for change in opened.changes()}
        return [found.get(site.url(f"/{number}"), []) for number in range(len(versions))]

    return details


@pytest.fixture
def differences(details):
    return lambda old, new, read: [(found["old"], found["new"]) for found in details([(old, new)], read)[0]]


BOOKS = [(number, 10 + number % 3) for number in range(20)]


@pytest.mark.parametrize("read", [links, rows, tags])
def test_one_product_more_or_less_is_one_difference(differences, read):
    ((old, new),) = differences(listing(BOOKS), listing([("fresh", 11), *BOOKS]), read)
    assert old is None and "/fresh" in new
    ((old, new),) = differences(listing(BOOKS), listing(BOOKS[:4] + BOOKS[5:]), read)
    assert "/4" in old and new is None


@pytest.mark.parametrize("read", [rows, tags])
def test_a_new_price_is_found_in_a_row_that_has_moved(differences, read):
    found = differences(listing(BOOKS), listing([("fresh", 11), *BOOKS[:7], (7, 99), *BOOKS[8:]]), read)
    assert len(found) == 2 and ("11", "99") in found


def test_a_product_in_the_place_of_another_is_one_gone_and_one_new(differences):
    found = differences(listing(BOOKS), listing([*BOOKS[:7], ("fresh", 11), *BOOKS[8:]]), rows)
    assert [(old is None, new is None) for old, new in found] == [(False, True), (True, False)]


def test_another_order_is_one_difference(differences):
    assert differences(listing(BOOKS), listing(BOOKS[::-1]), rows) == [("the same members", "in another order")]


def test_a_value_picked_by_position_is_compared_by_position(differences):
    found = differences(listing(BOOKS), listing([("fresh", 5), *BOOKS]), lambda page: page.css("b::text").get())
    assert sorted(found) == [("10", "5"), ("20 matches", "21 matches")]


def test_a_value_that_goes_or_comes_is_shown(differences):
    def price(response):
        response.css("b::text").get()

    assert differences("<b>10</b>", "<i>10</i>", price) == [("10", None)]
    assert differences("<i>10</i>", "<b>10</b>", price) == [(None, "10")]


def in_html(old, new):
    return page_differences(readings(listing(old), rows), document(listing(new)))


def in_json(old, new):
    return list(TextDiff([json.dumps(old)], [json.dumps(new)]).json_differences())


@pytest.mark.parametrize("compare", [in_html, in_json])
def test_lists_differ_exactly_when_a_difference_is_found(compare):
    rng = random.Random(1)
    lists = [[(rng.randrange(4), rng.randrange(2)) for _ in range(rng.randrange(1, 5))] for _ in range(400)]
    for old, new in zip(lists[::2], lists[1::2], strict=True):
        assert bool(compare(old, new)) == (old != new)
        assert compare(old, old) == []


def test_json_differences_have_paths_and_values(details):
    books = [{"id": number, "price": 10, "tags": ["a"]} for number in range(3)]
    old = {"books": books, "next page": None, "ok": 1, "was": "é"}
    new = {"ok": True, "next page": 2, "books": [{"id": 9}, books[0], {**books[1], "price": 12.5}, books[2]]}
    (found,) = details([(json.dumps(old), json.dumps(new))], lambda response: response.json())
    assert [(one["query"], one["old"], one["new"]) for one in found] == [
        ("$.books[2].price", "10", "12.5"),
        ("$.books[0]", None, '{"id": 9}'),
        ('$["next page"]', "null", "2"),
        ("$.ok", "1", "true"),
        ("$.was", '"é"', None),
    ]
