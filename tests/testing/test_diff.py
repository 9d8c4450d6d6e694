"""`scrapy bcache diff`."""

import json
import random

import pytest

from scrapy_bcache.testing.comparison import pair
from tests.support.site import Reply

API = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/api"]

    def parse(self, response):
        for row in response.json():
            if row["n"] != 3:
                yield {"sku": f"B{row['n']}", "price": row["price"], "currency": "EUR"}
"""


@pytest.fixture
def api(project, site):
    rows = [{"n": number, "price": number % 3} for number in range(8)]
    site["/api"] = Reply(json.dumps(rows), headers={"Content-Type": "application/json"})
    project.spider(API)
    return project


def counts(found):
    return [found[name] for name in ("items", "changed", "new", "gone", "unanswered")]


def test_an_edit_is_shown_and_nothing_is_touched(shop, site):
    shop.write("local.py", "class Pipeline:\n    def process_item(self, item):\n        open('ran', 'w')\n")
    shop.edit(
        "LOG_LEVEL",
        "from local import Pipeline\nITEM_PIPELINES = {Pipeline: 1}\nFEEDS = {'out.jl': {}}\nLOG_LEVEL",
        "project/settings.py",
    )
    shop.commit()
    assert shop.scrapy("bcache", "diff", "shop") == "12 items: 0 changed, 0 new, 0 gone\n"

    shop.edit("p.stock", "p.stok")
    shop.edit(".strip(),", '.strip()[:3], "colour": response.css(".colour::text").get(),')
    shop.edit('"a.next"', "\"a.next[href$='1']\"")
    before = shop.files()
    lines = shop.scrapy("bcache", "diff", "shop", code=1).replace(site.origin, "").splitlines()
    assert [*lines[:4], lines[-1]] == [
        "8 items: 8 changed, 0 new, 4 gone",
        '  colour  new, filled 8                 /book/0  null -> "red"',
        '  price   changed on 8, filled 12 -> 8  /book/0  "0.99" -> "0.9"',
        '  stock   changed on 7, filled 11 -> 0  /book/0  "3 left" -> null',
        "Requests: 5 no longer made, such as /book/10",
    ]
    assert shop.files() == before and site.take() == []


def test_what_the_cache_cannot_answer_is_never_gone(shop, site):
    shop.scrapy("bcache-compact")
    shop.edit('"shelf": shelf,', '"shelf": shelf, "colour": response.css(".colour::text").get(),')
    found = shop.diff(code=3)
    assert counts(found) == [0, 0, 0, 0, 12] and site.take() == []
    assert found["examples"]["unanswered"][0]["question"] == 'css(".colour::text") at project/spiders/shop.py:19'

    found = shop.diff("--fetch", code=1)
    assert counts(found) == [12, 12, 0, 0, 0] and found["fields"]["colour"]["filled_after"] == 12
    assert site.take() == sorted(f"/book/{book}" for book in range(12))


@pytest.mark.parametrize(
    "edit",
    [
        # The second shelf is trimmed too far, so the third is out of reach.
        'yield from response.follow_all(css="nav a" if "1" in shelf else "a.next")',
        # The other shelves' books may well be at the new address.
        'yield response.follow("/shelf/1?all=1")',
    ],
)
def test_nor_is_what_lies_beyond_it(shop, edit):
    shop.scrapy("bcache-compact")
    shop.edit('yield from response.follow_all(css="a.next")', edit)
    assert counts(shop.diff(code=3))[1:] == [0, 0, 0, 1]


def test_new_exceptions_have_their_line(shop, site):
    shop.edit('stock::text").get()', 'stock::text").get().strip()')
    found = shop.diff(code=1)
    assert counts(found) == [11, 0, 0, 1, 0]
    error = "AttributeError: 'NoneType' object has no attribute 'strip'"
    assert found["errors"] == [
        {"error": error, "line": "project/spiders/shop.py:21", "pages": 1, "url": site.url("/book/5")}
    ]


def test_one_inserted_item_is_one_row(api):
    api.commit()
    api.crawl()
    api.edit("!= 3", "!= 6")
    api.edit('row["price"]', 'row["price"] * 1.0')
    found = api.diff(code=1)
    assert counts(found) == [7, 6, 1, 1, 0] and list(found["fields"]) == ["price"]
    assert counts(api.diff("-s", "BCACHE_IGNORE_FIELDS=price", "-s", "BCACHE_ITEM_KEY=sku", code=1)) == [7, 0, 1, 1, 0]


@pytest.mark.parametrize("feed", ["old.csv", "old.json"])
def test_against_a_feed_outside_git(api, feed):
    api.crawl("-O", feed)
    assert counts(api.diff("--against", feed, code=0)) == [7, 0, 0, 0, 0]
    if feed == "old.csv":  # as a spreadsheet saves it
        api.write(feed, "\ufeff" + (api.folder / feed).read_text().replace(",", ";") + ";;\n")
    api.edit('row["price"],', 'row["price"] or None,')
    found = api.diff("--against", feed, code=1)
    assert counts(found) == [7, 2, 0, 0, 0]
    assert [found["fields"]["price"][name] for name in ("filled_before", "filled_after")] == [7, 5]


def test_mistakes_get_one_line(api):
    def mistake(*arguments):
        (line,) = api.scrapy("bcache", "diff", *arguments, code=2).splitlines()
        return line

    assert "no git repository" in mistake("shop")
    api.write(".gitignore", "shop.py")
    api.commit()
    assert "neither a git revision nor a file" in mistake("shop", "--against", "mian")
    assert "can't be read" in mistake("shop", "--against", "old.jsonl")
    assert "commit it" in mistake("shop")
    api.edit("class Shop", "1 / 0\nclass Shop")
    assert "ZeroDivisionError: division by zero at project/spiders/shop.py:4" in mistake("shop")


@pytest.mark.parametrize("seed", range(30))
def test_items_pair_with_their_own_later_selves(seed):
    rng = random.Random(seed)
    old = [{"price": rng.randrange(3), "name": f"n{number}"} for number in range(12)]
    new = [{**item, "price": rng.choice([item["price"], None])} for item in old]
    del new[gone := rng.randrange(3)]
    new.insert(added := rng.randrange(6, 12), {"price": 1, "name": "added"})
    pairs = set(pair(old, new))
    assert {(gone, None), (None, added)} <= pairs
    changed = {(old[before]["name"], new[after]["name"]) for before, after in pairs - {(gone, None), (None, added)}}
    assert changed == {(item["name"],) * 2 for item in new if item["price"] is None}
