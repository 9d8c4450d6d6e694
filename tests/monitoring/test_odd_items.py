"""Items that are more than a flat dict of texts: what `health` sees in them, and when they count as changed."""

import dataclasses
import datetime
import itertools
import json
from decimal import Decimal

import pytest
import scrapy

from scrapy_bcache.monitoring.output import Output
from tests.monitoring.api import JSON, Catalogue, Products, renamed
from tests.monitoring.shop import REFRESH, WATCH
from tests.support.site import Reply

ONLY_CHANGED = {**REFRESH, "BCACHE_ONLY_CHANGED": True}


class Offer(scrapy.Item):
    price = scrapy.Field()
    seller = scrapy.Field()


@dataclasses.dataclass
class Quote:
    price: float


class Hours:
    """Its `repr` shows its address and nothing else."""

    def __init__(self, opens):
        self.opens = opens


class Masked(Hours):
    def __repr__(self):
        return "<hours>"


@pytest.fixture
def api(site):
    return Catalogue(site, pages=2)


@pytest.fixture
def run(site, crawl):
    def run(make, **settings):
        """Crawl the catalogue with a spider that gives each product the field `value`."""

        class Making(Products):
            def item(self, product):
                return {"sku": product["id"], "value": make(product)}

        done = crawl(Making, start_urls=[site.url("/products?page=0")], **{**REFRESH, **settings})
        assert done.errors == []
        return done

    return run


def alarms(bcache):
    return [(alarm["kind"], alarm["field"], alarm["suggestion"]) for alarm in bcache("health", "--json").json]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda one: [{"seller": "a", "price": one.get("price")}, {"seller": "b", "price": 1}], "value.price"),
        (lambda one: [{"seller": "a", **{key: one[key] for key in one if key == "price"}}], "value.price"),
        (lambda one: Offer(seller="a", price=one.get("price")), "value.price"),
        (lambda one: {"best": [Quote(one.get("price"))]}, "value.best.price"),
        (lambda one: {"2027-01-02": one.get("price"), "2027-01-03": one.get("price")}, "value.*"),
    ],
)
def test_a_price_that_is_lost_inside_another_field_is_named_and_can_be_ignored(api, run, bcache, make, name):
    ignoring = {**WATCH, "BCACHE_POLICY": "ignoring", "BCACHE_IGNORE_FIELDS": name}
    run(make)
    run(make, **ignoring)
    api.edit = renamed("price", "cost")
    run(make)
    assert run(make, **ignoring).items == []
    assert [(kind, field) for kind, field, _ in alarms(bcache)] == [("field", name)]
    assert bcache("changes", "ignoring", "--items", "--json").json == []


def test_a_nested_price_gets_a_suggestion(api, run, bcache):
    for api.edit in dict, renamed("price", "cost"):
        run(lambda one: [Offer(price=one.get("price"))])
    assert alarms(bcache) == [("field", "value.price", "data.products[*].cost")]


@pytest.mark.parametrize(
    "key_of", [datetime.date.isoformat, lambda day: day, lambda day: f"{day:%a}", "{:%b %d}".format]
)
def test_days_that_move_on_are_no_alarm(api, run, bcache, key_of):
    for first in 1, 4:
        days = [datetime.date(2027, 1, first + number) for number in range(3)]
        api.edit = lambda product, first=first: {**product, "price": first}
        assert run(lambda one, days=days: {key_of(day): one["price"] for day in days}).warnings == []
    assert alarms(bcache) == []


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"inner": [value]}
    return value


def cycle():
    value = []
    value.append(value)
    return value


class Touchy:
    def __repr__(self):
        raise RuntimeError

    __eq__ = __bool__ = __reduce_ex__ = __repr__


@pytest.mark.parametrize("make", [lambda: nested(600), lambda: 10**5000, cycle, Touchy])
def test_no_value_costs_an_item(site, crawl, make):
    class Odd(scrapy.Spider):
        name, start_urls = "odd", [site.url()]

        def parse(self, response):
            yield {"sku": make()}
            yield {"sku": "odd", "value": make()}
            yield {"sku": "plain", "price": response.json()["price"]}

    class Unwrap:
        """Scrapy's own log, and this test, can't show such a value either."""

        def process_item(self, item):
            return {"price": item.get("price")}

    for price in 1, 2:
        site["/"] = Reply(json.dumps({"price": price}), headers=JSON)
        done = crawl(Odd, ITEM_PIPELINES={Unwrap: 1}, BCACHE_ITEM_KEY="sku", **REFRESH)
        assert not done.errors, done.errors[0]
        assert [item["price"] for item in done.scraped] == [None, None, price]


def test_a_fault_of_the_monitor_is_logged_once_and_costs_no_item(api, site, crawl, monkeypatch):
    monkeypatch.setattr(Output, "add_item", lambda self, item: 1 / 0)
    done = crawl(Products, start_urls=[site.url("/products?page=0")])
    assert len(done.items) == 10 and len(done.errors) == 1 and "couldn't be watched" in done.errors[0]


def test_a_page_of_deep_json_is_compared(site, crawl, bcache):
    class Deep(scrapy.Spider):
        name, start_urls, parse = "deep", [site.url()], lambda self, response: {"length": len(response.text)}

    for value in "1", "22":
        site["/"] = Reply('{"a":[' * 300 + value + "]}" * 300, headers=JSON)
        assert crawl(Deep, **REFRESH).errors == []
    assert [len(change["details"]) for change in bcache("changes", "test", "--json").json] == [1]


@pytest.mark.parametrize("settings", [ONLY_CHANGED, WATCH])
@pytest.mark.parametrize("class_", [Hours, Masked])
def test_an_object_is_compared_by_its_attributes(api, run, class_, settings):
    def delivered():
        return [item["sku"] for item in run(lambda one: class_(one["price"]), **settings).scraped]

    assert (len(delivered()), delivered()) == (10, [])
    api.prices[3] = 1
    assert delivered() == ["P3"]


def test_plain_items_keep_the_digest_that_earlier_releases_gave_them():
    """Release 0.3.0 computed this one. With any other, an upgrade would deliver every item again."""
    output = Output(ignored_fields={"seen"})
    output.add_item(
        {"name": "Thé", "price": Decimal("1.50"), "tags": {"b", "a"}, "offers": [Offer(price=1)], "seen": 1}
    )
    output.add_item(Quote(datetime.date(2027, 1, 2)))
    assert output.digest.hex() == "69384c84da0d"


def changed_paths(bcache, *options):
    changes = bcache("changes", "test", "--json", *options).json
    return [[detail["query"] for detail in change["details"]] for change in changes if change["status"] == "changed"]


def test_what_reached_the_items_comes_first_and_what_always_changes_is_left_to_all(site, run, bcache):
    api = Catalogue(site, pages=4, embedded=True)
    builds = itertools.count(1_800_000_000)
    api.edit_page = lambda data: {"build": next(builds), "banner": data["products"][0]["price"] > 1, **data}
    run(lambda one: one["price"])
    api.prices[5] = 0.5
    run(lambda one: one["price"])
    price, list_price = "$.data.products[0].price", "$.data.products[0].listPrice"
    assert changed_paths(bcache) == [[price, list_price, "$.data.banner"]]
    assert changed_paths(bcache, "--all") == [[price, list_price, "$.data.build", "$.data.banner", "$.traceId"]]
    assert "2 values change on every page, which --all lists." in bcache("changes", "test").out


def test_a_price_that_changes_on_every_page_is_no_noise_even_if_the_spider_converts_it(api, run, bcache):
    api.edit = lambda product: {"id": product["id"], "cents": product["price"] * 100}
    run(lambda one: one["cents"] / 100)
    api.prices.update({0: 1, 5: 2})
    run(lambda one: one["cents"] / 100)
    assert changed_paths(bcache) == [["$.data.products[0].cents"]] * 2
