"""stats, and the cures that it names."""

import inspect

import pytest
import scrapy
from scrapy.loader import ItemLoader

from tests.support import peek
from tests.support.pages import Bodies, Names, Prices, product, shop, spider, starting_with
from tests.support.site import Reply


def reasons(bcache):
    return {reason["cause"]: reason["pages"] for reason in bcache("stats", "test", "--json").json["reasons"]}


class OwnLoader(ItemLoader):
    default_selector_class = type("Own", (scrapy.Selector,), {})


def with_response(self, response):
    loader = OwnLoader({}, response=response)
    loader.add_css("name", "h1::text")
    yield loader.load_item()


def with_selector(self, response):
    loader = ItemLoader({}, selector=response.selector)
    loader.add_css("name", "h1::text")
    yield loader.load_item()


def test_counts_and_sizes_are_those_on_disk(site, crawl, compact, bcache, policy):
    urls = shop(site, 3)
    crawl(Prices, start_urls=urls[:2])
    compact()
    crawl(Prices, start_urls=urls[2:])
    stats = bcache("stats", "test", "--json").json
    original = sum(len(product(number)) for number in range(3))
    assert (stats["pages"], stats["whole"], stats["trimmed"]) == (3, 1, 2)
    assert stats["counted_bytes"] == compact(dry_run=True).bytes_before == original - stats["saved_bytes"]
    assert stats["data_bytes"] + stats["database_bytes"] == pytest.approx(peek.du(policy), abs=8192)
    assert "3 (1 whole, 2 trimmed)" in bcache("stats", "test").out


@pytest.mark.parametrize("compact_first", [True, False])
def test_the_named_cure_lets_pages_shrink(site, crawl, compact, bcache, policy, compact_first):
    urls = shop(site, 3)
    items = crawl(spider(with_response), start_urls=urls).items
    if compact_first:
        assert compact().pages_trimmed == 0
    (reason,) = bcache("stats", "test", "--json").json["reasons"]
    line = inspect.getsourcelines(with_response)[1] + 1
    assert (reason["file"], reason["line"], reason["pages"]) == (__file__, line, 3)
    assert "use `ItemLoader(selector=response.selector)`" in reason["cure"]
    assert f"{__file__}:{line}" in bcache("stats", "test").out
    assert f"delete {policy} --raw-reads" in bcache("stats", policy).out

    assert "`scrapy bcache delete test --raw-reads`" in reason["cure"]
    crawl(spider(with_selector), start_urls=urls)
    assert bcache("delete", "test", "--raw-reads", "--json").json["pages_freed"] == 3
    assert compact().pages_trimmed == 3
    assert crawl(spider(with_selector), start_urls=urls, BCACHE_OFFLINE=True).items == items


def test_raw_reads_stay_where_they_are_all_that_is_known(site, crawl, bcache, policy):
    urls = shop(site, 3)
    crawl(Bodies, start_urls=urls)
    crawl(Names, start_urls=urls[:2])
    assert bcache("delete", "test", urls[0], "--raw-reads", "--json").json["pages_freed"] == 1
    assert ["/" in peek.record_ids(policy, url) for url in urls] == [False, True, True]
    assert bcache("delete", "test", "--raw-reads", "--json").json["pages_freed"] == 1
    assert peek.record_ids(policy, urls[2]) == ["", "/"]


def test_reasons_follow_compaction(site, crawl, compact, bcache, policy):
    def parse(self, response):
        yield {"title": response.css("title::text").get(), "name": response.css("h1::text").get()}

    site["/bare"] = "<title>x</title><h1>x</h1>"
    crawl(spider(parse), start_urls=[*shop(site, 2), site.url("/bare")])
    assert reasons(bcache) == {"not compacted yet": 3}
    compact(strategy="all", priority="root-only", max_bytes=1)
    assert reasons(bcache) == {"strategy all, or read since the last compaction": 3}
    compact(strategy="fat")
    assert reasons(bcache) == {"strategy fat": 3}
    compact(strategy="thin")
    assert reasons(bcache) == {"a trimmed copy would be no smaller": 1}
    peek.query(policy, "UPDATE bcache_pages SET obstacle = 'check_failed'")
    assert reasons(bcache) == {"the trimmed copy read back differently": 1}


def test_each_kind_of_raw_read_has_a_cure_of_its_own(site, crawl, bcache):
    readers = [
        lambda response: scrapy.Selector(response),
        lambda response: response.text,
        lambda response: response.selector.root,
        lambda response: response.find(lambda tag: True),
        lambda response: response.css("h1")[0].drop(),
        lambda response: response.find("h1").decompose(),
        lambda response: response.css("html").get(),
    ]

    def parse(self, response):
        if response.url[-1].isdigit():
            readers[int(response.url[-1])](response)

    site["/json"] = Reply("{}", headers={"Content-Type": "application/json"})
    site["/page"] = product(0)
    requests = [
        *map(scrapy.Request, [*shop(site, len(readers)), site.url("/json")]),
        scrapy.Request(site.url("/page"), method="POST"),
        scrapy.Request(site.url("/page"), meta={"bcache_whole": True}),
    ]
    assert crawl(spider(parse, start=starting_with(*requests))).errors == []
    found = bcache("stats", "test", "--json").json["reasons"]
    assert len({reason["cure"] for reason in found}) == len(requests)
    assert sum(reason["file"] == __file__ for reason in found) == len(readers)
