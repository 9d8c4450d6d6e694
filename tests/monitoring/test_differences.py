"""What differs between two versions of a list, a page or a JSON document."""

import random

import pytest

from scrapy_bcache.monitoring.diff import align, json_differences, page_differences
from tests.monitoring.support import document, readings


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


def differences(old, new, read):
    return [(found.old, found.new) for found in page_differences(readings(old, read), document(new))]


BOOKS = [(number, 10 + number % 3) for number in range(20)]


@pytest.mark.parametrize("read", [links, rows, tags])
def test_one_product_more_or_less_is_one_difference(read):
    ((old, new),) = differences(listing(BOOKS), listing([("fresh", 11), *BOOKS]), read)
    assert old is None and "/fresh" in new
    ((old, new),) = differences(listing(BOOKS), listing(BOOKS[:4] + BOOKS[5:]), read)
    assert "/4" in old and new is None


@pytest.mark.parametrize("read", [rows, tags])
def test_a_new_price_is_found_in_a_row_that_has_moved(read):
    found = differences(listing(BOOKS), listing([("fresh", 11), *BOOKS[:7], (7, 99), *BOOKS[8:]]), read)
    assert len(found) == 2 and ("11", "99") in found


def test_a_product_in_the_place_of_another_is_one_gone_and_one_new():
    found = differences(listing(BOOKS), listing([*BOOKS[:7], ("fresh", 11), *BOOKS[8:]]), rows)
    assert [(old is None, new is None) for old, new in found] == [(False, True), (True, False)]


def test_another_order_is_one_difference():
    assert differences(listing(BOOKS), listing(BOOKS[::-1]), rows) == [("the same members", "in another order")]


def test_a_value_picked_by_position_is_compared_by_position():
    found = differences(listing(BOOKS), listing([("fresh", 5), *BOOKS]), lambda page: page.css("b::text").get())
    assert sorted(found) == [("10", "5"), ("20 matches", "21 matches")]


def test_a_value_that_goes_or_comes_is_shown():
    def price(response):
        response.css("b::text").get()

    assert differences("<b>10</b>", "<i>10</i>", price) == [("10", None)]
    assert differences("<i>10</i>", "<b>10</b>", price) == [(None, "10")]


def test_lists_differ_exactly_when_a_difference_is_found():
    rng = random.Random(1)
    for _ in range(300):
        old, new = ([(rng.randrange(4), rng.randrange(2)) for _ in range(rng.randrange(5))] for _ in "ab")
        pairs = align(old, new)
        assert sorted(at for at, _ in pairs if at is not None) == list(range(len(old)))
        assert sorted(at for _, at in pairs if at is not None) == list(range(len(new)))
        assert bool(differences(listing(old), listing(new), rows)) == (old != new)
        assert bool(list(json_differences(list(map(list, old)), list(map(list, new))))) == (old != new)


def test_json_differences_have_paths_and_values():
    books = [{"id": number, "price": 10, "tags": ["a"]} for number in range(3)]
    old = {"books": books, "next page": None, "ok": 1, "was": "é"}
    new = {"ok": True, "next page": 2, "books": [{"id": 9}, books[0], {**books[1], "price": 12.5}, books[2]]}
    assert list(json_differences(old, new)) == [
        ("$.books[2].price", "10", "12.5"),
        ("$.books[0]", None, '{"id": 9}'),
        ('$["next page"]', "null", "2"),
        ("$.ok", "1", "true"),
        ("$.was", '"é"', None),
    ]
