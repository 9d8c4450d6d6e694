"""The weekly recipe on a shop of a few hundred pages, through everything that can happen to it."""

import re

import parsel

from tests.monitoring.shop import WATCH, Books, MendedBooks, Shop, skus

BOOKS, SHELVES = 200, 10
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

    shop.prices.update({3: "9.99", 150: "99.00"})
    shop.add(200)
    del shop.prices[17]
    assert skus(week()) == [3, 150, 200]
    assert pages() == {
        "/book/3": [("£13.50", "£9.99")],
        "/book/150": [("£160.50", "£99.00")],
        "/book/200": "new",
        "/shelf/0": [(None, "/book/200")],
        "/shelf/7": [("/book/17", None)],
    }
    assert items() == {"B3": "changed", "B150": "changed", "B200": "new", "B17": "gone"}
    assert re.search(r"changed\W+sku=B3\W+price\W+13.50\W+9.99", bcache("changes", "test", "--items").out)

    shop.failing = {"/shelf/1": 403, "/book/4": 503}
    shop.prices[4] = "1.00"
    del shop.prices[18]
    outage = week()
    assert outage.items == [] and any("2 pages couldn't be checked" in line for line in outage.warnings)
    assert (list(pages()), items(), exit_codes()) == (["/shelf/8"], {}, (1, 0))

    shop.failing = {}
    assert (skus(week()), items(), exit_codes()) == ([4], {"B4": "changed", "B18": "gone"}, (0, 0))

    shop.redesigned.update(range(60, 201))
    shop.prices.update({70: "1.00", 80: "2.00"})
    for changed in (141, 0):
        redesign = week()
        assert (len(redesign.items), redesign.stats["bcache/broken_selectors"], exit_codes()) == (changed, 1, (0, 1))
        assert any('css("p.price::text")' in line for line in redesign.warnings)
        assert "1 selector was broken" in bcache("changes", "test").out
        assert re.fullmatch(
            r'\S+shop.py:\d+  css\("p.price::text"\)\n'
            r"  matched on 199 of 199 pages until [\d-]+; now on 58\. For example http\S+/book/100\n"
            r"  Try: span.amount::text  \(gives the old value on 139 of the 141\)\n",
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
    assert len(tried.items) == 199 and all(item["price"] for item in tried.items)
    assert not [path for path in site.take() if int(path.rpartition("/")[2] or 0) in shop.redesigned]
    last = week(Mended)
    assert (skus(last), last.warnings, exit_codes()) == (list(range(60, 201)), [], (0, 0))
