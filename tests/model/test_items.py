import json
import re
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import bs4
import pytest
import scrapy
from parsel import Selector
from scrapy import Request

from scrapy_bcache.model import items
from scrapy_bcache.model.pairing import is_reordered, pair_up
from scrapy_bcache.tracking import ids
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.html.tag import TrackedTag
from scrapy_bcache.tracking.page import Page


class Product(scrapy.Item):
    name = scrapy.Field()
    offer = scrapy.Field()


@dataclass
class Offer:
    price: object
    seen: object = None


class Hours:
    def __init__(self, opens, closes):
        self.opens, self.closes = opens, closes


class Slotted:
    __slots__ = ("__hidden",)

    def __init__(self, hidden):
        self.__hidden = hidden

    def __repr__(self):
        return "Slotted()"


class Hostile:
    def __getattribute__(self, name):
        raise RuntimeError(name)


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


def text(value):
    return items.canonical(items.encode(value))


def nested(depth, core):
    for _ in range(depth):
        core = {"inner": core}
    return core


def cycle(name):
    item = {"name": name}
    item["self"] = [item]
    return item


def distinct_values():
    return [
        *(None, True, 1, 1.0, "1", b"1", Decimal("1"), Decimal("1.0"), float("nan"), "nan"),
        *(date(2024, 1, 2), "2024-01-02", datetime(2024, 1, 2), datetime(2024, 1, 2, tzinfo=timezone.utc)),
        *([1], {1}, deque([1]), deque([2]), {"1": 1}, Size.SMALL, Size.LARGE, "s", re.compile("a"), re.compile("b")),
        *(Hours(9, 17), Hours(17, 9), {Hours(9, 17)}, Slotted(1), Slotted(2), Offer(1), Offer(2)),
        *(10**5000, 10**5000 + 1, cycle("a"), cycle("b"), {(1, 2): 1, "a": 1}, {(1, 3): 1, "a": 1}),
    ]


@pytest.mark.parametrize("write", [text, items.text_of])
def test_values_are_equal_only_to_their_copies(write):
    texts = [write({"field": value}) for value in distinct_values()]
    assert len(set(texts)) == len(texts)
    assert texts == [write({"field": value}) for value in distinct_values()]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Product(name="Tea"), {"name": "Tea"}),
        ((1, 2), [1, 2]),
        ({1: "a"}, {"1": "a"}),
        (OrderedDict(a=1), {"a": 1}),
        (Decimal(1), {"$type": "Decimal", "$value": "1"}),
    ],
)
def test_data_tells_classes_apart_that_a_feed_does_not(one, other):
    assert text(one) != text(other)


def test_order_of_sets_and_fields_is_no_difference():
    assert text({"a": {8, 0}, "b": 1}) == text({"b": 1, "a": {0, 8}})


def test_text_for_digests_is_what_earlier_releases_wrote():
    item = Product(
        name=["é", 1.5, None, (1,), {2: True}, {"b", "a"}, b"x", UUID(int=0), Selector(text="<b>x</b>").css("b")[0]],
        offer=Offer(Decimal("1.50"), date(2024, 1, 2)),
    )
    assert items.item_text(item) == (
        b'{"name": ["\\u00e9", 1.5, null, [1], {"2": true}, ["\'a\'", "\'b\'"], "b\'x\'", '
        b'"UUID(\'00000000-0000-0000-0000-000000000000\')", "<b>x</b>"], '
        b'"offer": {"price": "Decimal(\'1.50\')", "seen": "datetime.date(2024, 1, 2)"}}'
    )
    assert items.item_text(item, ["name", "offer", "other.field"]) == b"{}"


def web():
    nodes = [Hours(number, None) for number in range(30)]
    for node in nodes:
        node.closes = nodes[:]
    return nodes


@pytest.mark.parametrize(
    "make", [lambda: nested(100_000, 1), lambda: (n for n in [1]), threading.Lock, Hostile, web], ids=range(5)
)
def test_what_cannot_be_read_is_named_and_equals_nothing(make):
    item = {"odd": make(), "name": "Tea"}
    data = json.loads(json.dumps(items.encode(item)))
    assert data["name"] == "Tea"
    assert {name.partition(".")[0] for name, _ in items.unknown_parts(data)} == {"odd"}
    assert items.item_text(item) != items.item_text(item)
    assert items.item_text(item, ["odd"]) == b'{"name": "Tea"}'
    assert dict(items.named_values(item))["name"] == "Tea"


def test_digest_sees_a_change_600_levels_down():
    assert items.item_text(nested(600, 1)) == items.item_text(nested(600, 1)) != items.item_text(nested(600, 2))


def test_inner_fields_have_the_same_dotted_names_everywhere():
    def make(seen):
        return Product(name="Tea", offer=[Offer(1, seen), {"price": None, "seen": seen}])

    names = [name for name, _ in items.named_values(make(1), ["offer.seen"])]
    assert names == ["name", "offer", "offer.price", "offer.price"]
    data = items.without(items.encode(make(1)), ["offer.seen"])
    assert items.plain(data) == {"name": "Tea", "offer": [{"price": 1}, {"price": None}]}
    assert items.item_text(make(1), ["offer.seen"]) == items.item_text(make(2), ["offer.seen"])
    assert items.item_text(make(1), ["offer.price"]) != items.item_text(make(2), ["offer.price"])


def test_plain_data_is_what_a_feed_shows():
    item = {"$type": "Shop.Tea", "price": Decimal("1.50"), "sizes": {2, 1}, "days": {date(2024, 1, 2): (1,)}}
    expected = {"$type": "Shop.Tea", "price": "1.50", "sizes": [1, 2], "days": {"2024-01-02": [1]}}
    assert items.plain(items.encode(item)) == expected


def test_zero_and_false_are_filled_and_empty_values_are_not():
    assert all(map(items.is_filled, [0, False, " ", [None], Decimal(0)]))
    assert not any(map(items.is_filled, [None, "", b"", [], (), {}, set()]))


def test_carried_selector_is_not_read():
    class Watched(Selector):
        def get(self):
            pytest.fail("it was read")

    carried = {"row": Watched(text="<b>x</b>"), "page": 2}
    one, same, other = (
        Request("http://shop.example", meta=meta) for meta in (carried, carried, {**carried, "page": 3})
    )
    assert items.carried_by(one) == items.carried_by(same) != items.carried_by(other)


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        ("a1 b2", "x9 a1 b2", [(0, 1), (1, 2), (None, 0)]),
        ("a1 b2 c3", "c4 a5", [(0, 1), (1, None), (2, 0)]),
        ("a1 a1 a1", "a1 a2 a1", [(0, 0), (1, 1), (2, 2)]),
        ("a1 b2", "a1 x9", [(0, 0), (1, None), (None, 1)]),
    ],
)
def test_members_pair_by_equality_then_by_their_own_marks_then_by_place(old, new, pairs):
    found = pair_up([tuple(word) for word in old.split()], [tuple(word) for word in new.split()])
    assert found == pairs
    assert is_reordered(found) == (new == "c4 a5")


def test_an_item_that_cannot_be_read_is_not_taken_for_an_empty_one():
    class Unreadable(dict):
        def __getitem__(self, name):
            raise RuntimeError("the database is closed")

    texts = {items.item_text(item) for item in (Unreadable(price=1), Unreadable(price=2), {})}
    assert len(texts) == 3


def test_a_tracked_tag_is_the_same_data_as_a_real_one():
    html = "<h1>Tea</h1><p>9 EUR</p>"
    tracked = {"price": TrackedTag(Page(Document("http://shop.example/", html.encode(), "utf-8")), ids.DOCUMENT).p}
    real = {"price": bs4.BeautifulSoup(html, "lxml").p}
    assert items.encode(tracked) == items.encode(real)
    assert items.item_text(tracked) == items.item_text(real)
