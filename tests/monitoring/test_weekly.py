"""The weekly recipe on a shop and on a catalogue in JSON, through everything that can happen to them."""

import re

import parsel
import pytest

from tests.monitoring.api import Catalogue, Products, renamed
from tests.monitoring.shop import WATCH, Books, MendedBooks, Shop, skus

BOOKS, SHELVES = 60, 10
PAGES = BOOKS + SHELVES + 1


def test_it_tells_the_truth_each_week(site, crawl, compact, bcache, tmp_path):
    shop = Shop(site, BOOKS, SHELVES)

    def week(spider=Books):
        done = crawl(spider, start_urls=[site.url()], **WATCH)
        compact()
        assert done.errors == []
        return done

    def pages():
        changes = bcache("changes", "test", "--json").json
        return {
            c["url"][len(site.origin) :]: [(d["old"], d["new"]) for d in c["details"]] or c["status"] for c in changes
        }

    def items():
        return {c["key"]["sku"]: c["status"] for c in bcache("changes", "test", "--items", "--json").json}

    def exit_codes():
        return bcache("changes", "test").code, bcache("health", "test").code

    assert (len(week().items), len(pages()), len(items())) == (BOOKS, PAGES, BOOKS)

    quiet = week()
    assert (quiet.items, quiet.warnings, pages(), items(), exit_codes()) == ([], [], {}, {}, (0, 0))
    assert f"checked {PAGES} pages and found no changes" in bcache("changes", "test").out

    shop.prices.update({3: "9.99", 50: "99.00"})
    shop.add(60)
    del shop.prices[17]
    assert skus(week()) == [3, 50, 60]
    assert pages() == {
        "/book/3": [("£13.50", "£9.99")],
        "/book/50": [("£60.50", "£99.00")],
        "/book/60": "new",
        "/shelf/0": [(None, "/book/60")],
        "/shelf/7": [("/book/17", None)],
    }
    assert items() == {"B3": "changed", "B50": "changed", "B60": "new", "B17": "gone"}
    assert re.search(r"changed\W+sku=B3\W+price\W+13.50\W+9.99", bcache("changes", "test", "--items").out)

    shop.failing = {"/shelf/1": 403, "/book/4": 503}
    shop.prices[4] = "1.00"
    del shop.prices[18]
    outage = week()
    assert outage.items == [] and any("2 pages couldn't be checked" in line for line in outage.warnings)
    assert (list(pages()), items(), exit_codes()) == (["/shelf/8"], {}, (1, 0))

    shop.failing = {}
    assert (skus(week()), items(), exit_codes()) == ([4], {"B4": "changed", "B18": "gone"}, (0, 0))

    shop.redesigned.update(range(24, 61))
    shop.prices.update({30: "1.00", 40: "2.00"})
    for _ in range(2):  # Nobody may have used the items of a broken crawl, so they come out again.
        redesign = week()
        assert (len(redesign.items), redesign.stats["bcache/broken_selectors"], exit_codes()) == (37, 1, (0, 1))
        assert any('css("p.price::text")' in line for line in redesign.warnings)
        assert "1 selector was broken" in bcache("changes", "test").out
        assert re.search(
            r'books \(in test\) is broken:\n\n\S+shop.py:\d+  css\("p.price::text"\)\n'
            r"  matched on 59 of 59 pages until [\d-]+; now on 22\. For example http\S+/book/24\n"
            r"  Try: span.amount::text  \(gives the old value on 35 of the 37\)\n$",
            bcache("health", "test").out,
        )
    bcache("report", "test", "-o", tmp_path / "report.html")
    report = parsel.Selector((tmp_path / "report.html").read_text())
    assert report.css(".health ins ::text").getall() == ["span.amount::text"]
    assert report.css(".history td:first-child::text").getall() == list("7654321")

    class Mended(MendedBooks):
        def book(self, response):
            (item,) = super().book(response)
            yield {**item, "price": item["price"] or response.css("p.price::text").get()}

    site.take()
    tried = crawl(Mended, start_urls=[site.url()])
    assert len(tried.items) == 59 and all(item["price"] for item in tried.items)
    assert not [path for path in site.take() if int(path.rpartition("/")[2] or 0) in shop.redesigned]
    last = week(Mended)
    assert (skus(last), last.warnings, exit_codes()) == (list(range(24, 61)), [], (0, 0))


@pytest.mark.parametrize("embedded", [False, True])
def test_it_tells_the_truth_about_json_each_week(site, crawl, compact, bcache, tmp_path, embedded):
    api = Catalogue(site, embedded=embedded)

    def week():
        """Return the number of items that came out, the changes of pages and of items, and both exit codes."""
        done = crawl(Products, start_urls=[site.url("/products?page=0")], **WATCH)
        compact()
        pages, items = bcache("changes", "test", "--json"), bcache("changes", "test", "--items", "--json")
        codes = pages.code, bcache("health", "test").code
        assert done.errors == [] and bool(done.warnings) == any(codes)
        return len(done.items), len(pages.json), {c["key"]["sku"]: c["status"] for c in items.json}, codes

    assert week()[:2] == (60, 12)
    assert week() == (0, 0, {}, (0, 0))
    assert "no changes; 12 pages differ only in unused parts" in bcache("changes", "test").out
    assert bcache("changes", "test", "--all").out.count("$.traceId") == 12

    api.prices[7] = 1.25
    del api.prices[59]
    assert week() == (1, 2, {"P7": "changed", "P59": "gone"}, (0, 0))
    assert re.search(r"\$\.data\.products\[2\]\.price\W+17.5\W+1.25", bcache("changes", "test").out)

    api.edit = lambda product: {**renamed("price", "was")(product), "was": 0, "cost": {"amount": product["price"]}}
    api.prices[30] = 2.5
    assert week()[::3] == (59, (0, 1))
    assert re.search(
        r"\n\S+api.py  parse, field price\n"
        r"  filled on 59 of 59 items until [\d-]+; now on 0\n"
        r"  The old values were at data.products\[\*\].price, and are now at data.products\[\*\].cost.amount\n",
        bcache("health", "test").out,
    )
    bcache("report", "test", "-o", tmp_path / "report.html")
    report = parsel.Selector((tmp_path / "report.html").read_text())
    assert report.css(".health ins ::text").getall() == ["data.products[*].cost.amount"]
    api.edit = dict
    assert week()[::3] == (59, (0, 0))

    api.edit_page = renamed("next", "cursor")
    assert [week(), week()] == [(0, 1, {}, (0, 1)), (0, 0, {}, (0, 1))]
    assert re.search(r"gave 59 items until [\d-]+; now 5\. For example \S+page=0\n", bcache("health", "test").out)
    api.edit_page = dict
    assert week() == (0, 1, {}, (0, 0))

    api.blocked = range(12)
    assert week() == week() == (0, 0, {}, (1, 1))
    api.blocked = ()
    assert week() == (0, 0, {}, (0, 0))
