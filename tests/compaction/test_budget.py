"""What compaction gives up, and when it stops."""

import threading
from dataclasses import replace

import pytest

import scrapy_bcache as bc
from scrapy_bcache.compaction.choosing import next_victims, surely_needed
from scrapy_bcache.store.evicting import Record
from tests.support import peek
from tests.support.pages import Bodies, Names, product, shop, spider

SIZE = len(product(0))


@pytest.fixture
def urls(site, crawl):
    urls = shop(site, 6)
    for url in urls:
        crawl(Names, start_urls=[url])
    return urls


def whole(policy):
    return [url for (url,) in peek.query(policy, "SELECT url FROM requests WHERE id = '' ORDER BY url")]


def test_the_order_of_victims():
    roots, others = [Record(1, 1, 1), Record(4, 2, 2)], [Record(2, 3, 1), Record(5, 4, 1), Record(5, 5, 2)]
    orders = {"fifo": [[1], [3], [2], [4, 5]], "root-first": [[1], [2], [3], [4, 5]], "root-only": [[1], [2]]}
    for priority, order in orders.items():
        assert [[record.use for record in group] for group in next_victims(roots, others, priority)] == order
    transactions = list(next_victims(roots, others, "fifo"))
    assert [surely_needed(transactions, {1: 10, 2: 10}, excess) for excess in (10, 11, 99)] == [1, 3, 4]


def test_fifo_deletes_the_oldest_and_stops_at_the_budget(compact, policy, urls):
    done = compact(max_bytes=3 * SIZE + 200)
    assert (done.pages_deleted, done.pages_trimmed, done.root_first_keeps_more) == (2, 1, True)
    assert (peek.urls(policy), whole(policy)) == (urls[2:], urls[3:])
    assert (done.bytes_before, done.bytes_after) == (6 * SIZE, peek.data_bytes(policy))


def test_root_first_trims_before_it_deletes(compact, policy, urls):
    done = compact(max_bytes=3 * SIZE + 200, priority="root-first")
    assert (done.pages_deleted, done.root_first_keeps_more, peek.urls(policy), whole(policy)) == (
        0,
        False,
        urls,
        urls[3:],
    )
    compact(max_bytes=100, priority="root-first")
    assert (peek.urls(policy), whole(policy)) == (urls[4:], [])


def test_root_only_stops_while_still_over_budget(compact, policy, urls):
    done = compact(max_bytes=1, priority="root-only")
    assert (done.pages_trimmed, peek.urls(policy), whole(policy)) == (6, urls, [])


def test_all_is_a_least_recently_used_cache(crawl, compact, policy, urls):
    crawl(Names, start_urls=urls[:1])
    assert compact(strategy="all").bytes_after == 6 * SIZE
    done = compact(max_bytes=2 * SIZE, strategy="all")
    assert (done.pages_trimmed, done.root_first_keeps_more, peek.urls(policy)) == (
        0,
        False,
        [urls[0], urls[5]],
    )
    assert compact(max_bytes=SIZE - 1).pages_trimmed == 2
    assert peek.urls(policy) == [urls[0], urls[5]]


@pytest.mark.parametrize(
    "settings", [{}, {"max_bytes": 2 * SIZE}, {"max_bytes": 120, "priority": "root-first"}], ids=str
)
def test_a_dry_run_changes_nothing_and_foretells_the_real_one(compact, policy, urls, settings):
    before = peek.contents(policy)
    foretold = compact(dry_run=True, **settings)
    assert peek.contents(policy) == before
    assert replace(foretold, dry_run=False) == compact(**settings)


def test_a_shared_file_counts_once_and_stays_while_it_is_needed(site, crawl, compact, policy):
    site["/a"] = site["/b"] = product(0)
    crawl(Names, start_urls=[site.url("/a")])
    crawl(Bodies, start_urls=[site.url("/b")])
    assert compact(max_bytes=SIZE).pages_trimmed == 0
    compact()
    assert crawl(Bodies, start_urls=[site.url("/b")], BCACHE_OFFLINE=True).items == [{"body": product(0)}]


def test_a_transaction_across_pages_goes_as_one(site, crawl, compact, policy):
    urls, t = shop(site, 3), bc.Transaction()
    Shared = spider(lambda self, r: {"name": r.find("h1", t=t if r.url != urls[2] else None).text})
    for url in urls:
        crawl(Shared, start_urls=[url])
    stamps = dict(peek.query(policy, "SELECT url, ts FROM requests WHERE id = 'body:0/h1:0'"))
    assert stamps[urls[0]] == stamps[urls[1]] != stamps[urls[2]]
    compact(max_bytes=compact().bytes_after - 1)
    assert peek.query(policy, "SELECT url FROM requests WHERE id = 'body:0/h1:0'") == [(urls[2],)]


@pytest.mark.parametrize(
    "settings, pages",
    [
        ({}, 6),
        ({"BCACHE_MAX_BYTES": "4kB"}, 2),
        ({"BCACHE_MAX_BYTES": 4000, "BCACHE_COMPACT_ON_CLOSE": False}, 6),
    ],
    ids=str,
)
def test_closing_a_spider_compacts_only_under_a_budget(site, crawl, policy, settings, pages):
    crawl(Names, start_urls=shop(site, 6), **settings)
    assert len(peek.urls(policy)) == pages


def test_settings_beat_the_yaml_file(site, crawl, policy):
    policy.mkdir(parents=True)
    (policy / "settings.yaml").write_text("max_bytes: 1 KiB\npriority: root-first\nstrategy: all\n")
    crawl(Names, start_urls=shop(site, 6), BCACHE_STRATEGY="thin")
    assert (len(peek.urls(policy)), whole(policy)) == (6, [])


def test_a_long_crawl_stays_under_twice_the_budget(site, crawl, policy):
    budget, sizes, stop = 15 * SIZE, [0], threading.Event()

    def watch():
        while not stop.wait(0.001):
            try:
                sizes.append(peek.data_bytes(policy))
            except FileNotFoundError:
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    done = crawl(Bodies, start_urls=shop(site, 300), BCACHE_MAX_BYTES=budget)
    stop.set()
    watcher.join()
    assert len(done.items) == 300
    assert peek.data_bytes(policy) <= budget < max(sizes) <= 2 * budget


def test_a_page_compacted_while_a_callback_reads_it_loses_no_read(site, crawl, compact, policy):
    urls = shop(site, 1)
    crawl(Names, start_urls=urls)

    for settings in ({}, {"max_bytes": 1}):

        def parse(self, response, settings=settings):
            if self.meanwhile:
                compact(**settings)
            return {"footer": response.css("footer::text").get()}

        crawl(spider(parse), start_urls=urls, meanwhile=True)
        compact()
        assert crawl(spider(parse), start_urls=urls, meanwhile=False).items == [{"footer": "Footer 0"}]
    assert site.take() == ["/0"]


def test_a_repeat_run_adds_no_rows_and_deleting_gives_space_back(site, crawl, compact, policy):
    for number in range(5):
        site[f"/{number}"] = "<table>" + f"<tr><td>{number}</td><td>b</td></tr>" * 6000
    Cells = spider(
        lambda self, r: {"cells": r.css("td::text").getall()},
        start_urls=[site.url(f"/{n}") for n in range(5)],
    )
    sizes = []
    for _ in range(2):
        crawl(Cells)
        sizes.append((policy / "requests.db").stat().st_size)
    compact(max_bytes=1)
    assert sizes[0] == sizes[1] > 3 * (policy / "requests.db").stat().st_size


def test_a_page_that_would_not_read_back_the_same_stays_whole(site, crawl, compact):
    site["/"] = product(0).replace("<h1>", "<plaintext>")
    Plain = spider(lambda self, r: {"text": r.css("plaintext::text").get()}, start_urls=[site.url()])
    first = crawl(Plain).items
    done = compact()
    assert (done.pages_trimmed, done.checks_failed) == (0, 1)
    assert crawl(Plain, BCACHE_OFFLINE=True).items == first
