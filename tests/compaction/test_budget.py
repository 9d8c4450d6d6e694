"""What compaction gives up, and when it stops."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import scrapy_bcache as bc
from scrapy_bcache.store.cache import Cache
from tests.support import peek
from tests.support.door import download
from tests.support.pages import Bodies, Names, filler, product, shop, spider


@pytest.fixture
def urls(site, crawl):
    urls = shop(site, 6)
    for url in urls:
        crawl(Names, start_urls=[url])
    return urls


@pytest.fixture
def size(compact, urls):
    """What the policy counts as it is, and about what one page costs whole and thin."""
    done = compact(dry_run=True)
    fixed = compact(dry_run=True, max_bytes=1).bytes_after
    return SimpleNamespace(total=done.bytes_before, whole=(done.bytes_before - fixed) // 6, thin=done.bytes_after)


def whole(policy):
    return [url for (url,) in peek.query(policy, "SELECT url FROM requests WHERE id = '' ORDER BY url")]


def test_pages_that_another_crawl_adds_meanwhile_are_trimmed_before_any_is_deleted(policy):
    def add(numbers):
        other.save([download(other, f"http://h/{n}", product(n, size=20_000)) for n in numbers])

    batches = [range(50, 60), range(40, 50)]
    with bc.Policy.create(policy) as opened, bc.Policy(policy) as other:
        add(range(40))
        done = opened.compact({"max_bytes": 70_000}, progress=lambda *_: batches and add(batches.pop()))
    assert (batches, done.pages_deleted, len(peek.urls(policy))) == ([], 0, 60)
    assert peek.counted(policy) <= 70_000


@pytest.mark.parametrize("max_bytes", [None, 10_000])
def test_pages_whose_files_are_out_of_reach_are_trimmed_later(policy, tmp_path, max_bytes):
    with bc.Policy.create(policy) as opened:
        opened.save([download(opened, f"http://h/{n}", product(n, size=20_000)) for n in range(3)])
    with bc.Policy(policy, data_url=str(tmp_path / "typo")) as opened:
        assert opened.compact({"max_bytes": max_bytes, "priority": "root-only"}).pages_trimmed == 0
    assert bc.Compact(policy).pages_trimmed == 3


def test_fifo_deletes_the_oldest_and_stops_at_the_budget(compact, policy, urls, size):
    budget = size.total - size.whole * 3 // 2
    done = compact(max_bytes=budget, priority="fifo")
    left = peek.urls(policy)
    assert (left, whole(policy), done.root_first_keeps_more) == (
        urls[done.pages_deleted :],
        left[done.pages_trimmed :],
        True,
    )
    assert (done.pages_deleted > 0, done.pages_trimmed <= 1, done.bytes_before) == (True, True, size.total)
    assert budget - 2 * size.whole < done.bytes_after <= budget


def test_by_default_every_page_is_trimmed_before_one_is_deleted(compact, policy, urls, size):
    done = compact(max_bytes=size.total - size.whole)
    assert (done.pages_deleted, peek.urls(policy), whole(policy)) == (0, urls, urls[done.pages_trimmed :])
    assert 1 < done.pages_trimmed < 6
    compact(max_bytes=size.thin - 1)
    assert (peek.urls(policy), whole(policy)) == (urls[1:], [])


def test_root_only_stops_while_still_over_budget(compact, policy, urls):
    done = compact(max_bytes=1, priority="root-only")
    assert (done.pages_trimmed, peek.urls(policy), whole(policy)) == (6, urls, [])
    assert done.kept_over_by == "priority root-only"


def test_all_is_a_least_recently_used_cache(crawl, compact, policy, urls, size):
    crawl(Names, start_urls=urls[:2])
    assert compact(strategy="all").pages_trimmed == 0
    done = compact(max_bytes=size.total - size.whole * 5 // 2, strategy="all")
    assert (done.pages_trimmed, peek.urls(policy)) == (0, [*urls[:2], urls[5]])
    assert compact(max_bytes=done.bytes_after - size.whole).pages_trimmed > 0
    assert peek.urls(policy) == [*urls[:2], urls[5]]


@pytest.mark.parametrize("priority", ["fifo", "root-first"])
@pytest.mark.parametrize("share", [None, 0.7, 0.2])
def test_a_dry_run_changes_nothing_and_foretells_the_real_one(compact, policy, size, share, priority):
    settings = {"max_bytes": share and int(share * size.total), "priority": priority}
    before = peek.contents(policy)
    foretold = compact(dry_run=True, **settings)
    assert peek.contents(policy) == before
    assert replace(foretold, dry_run=False) == replace(compact(**settings), disk_before=None, disk_after=None)


@pytest.mark.parametrize("page_size", [1024, 8192], ids=["as made", "with rows that pack badly"])
@pytest.mark.parametrize(("count", "length"), [(2000, 100), (500, 7400), (150, 20_000)])
def test_the_budget_bounds_the_disk(policy, count, length, page_size, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.database.PAGE_BYTES", page_size)
    budget = 700_000
    with bc.Policy.create(policy) as opened:
        opened.save([download(opened, f"http://h/{n}", filler(n, length), None) for n in range(count)])
    before = peek.du(policy)
    with bc.Policy(policy) as opened:
        done, stats = opened.compact({"max_bytes": budget}), opened.stats()
    after = peek.du(policy)
    assert 0.7 * budget < after < 1.15 * budget + 256_000
    assert (done.disk_before, done.disk_after) == pytest.approx((before, after), abs=20_000)
    assert stats.data_bytes + stats.database_bytes == pytest.approx(after, abs=20_000)


def test_thin_pages_leave_no_files_and_no_grown_folder(policy):
    with bc.Policy.create(policy) as opened:
        empty = peek.du(policy / "data")
        opened.save([download(opened, f"http://h/{n}", product(n, size=9000)) for n in range(80)])
        opened.compact()
        assert peek.du(policy / "data") == empty
        opened.save([download(opened, "http://h/new", product(99, size=9000))])
    assert peek.data_bytes(policy) > 0


def test_a_page_that_would_cost_more_trimmed_stays_whole(policy):
    links = "".join(f"<div><a href='/{n}'>{n * 7919}</a></div>" for n in range(200))
    with bc.Policy.create(policy) as opened:
        opened.save([download(opened, "http://h/0", links, None)])
        opened.save([download(opened, f"http://h/{n}", f"<body>{links}<p>{n}</p>", "body") for n in range(1, 9)])
        done = opened.compact()
    assert (done.pages_trimmed, done.bytes_after <= done.bytes_before) == (0, True)


def test_a_shared_file_counts_once_and_stays_while_it_is_needed(site, crawl, compact, policy):
    site["/a"] = site["/b"] = product(0)
    crawl(Names, start_urls=[site.url("/a")])
    crawl(Bodies, start_urls=[site.url("/b")])
    assert len(peek.bodies(policy)) == 1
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
        ({"BCACHE_MAX_BYTES": "10 B"}, 0),
        ({"BCACHE_MAX_BYTES": 10, "BCACHE_COMPACT_ON_CLOSE": False}, 6),
    ],
    ids=str,
)
def test_closing_a_spider_compacts_only_under_a_budget(site, crawl, policy, settings, pages):
    crawl(Names, start_urls=shop(site, 6), **settings)
    assert len(peek.urls(policy)) == pages


def test_settings_beat_the_yaml_file(site, crawl, policy):
    policy.mkdir(parents=True)
    (policy / "settings.yaml").write_text("max_bytes: 1 KiB\npriority: root-only\nstrategy: all\n")
    crawl(Names, start_urls=shop(site, 6), BCACHE_STRATEGY="thin")
    assert (len(peek.urls(policy)), whole(policy)) == (6, [])
    assert max(map(len, peek.bodies(policy))) < 100


def test_a_long_crawl_stays_under_twice_the_budget_and_hits_on_what_was_kept(site, crawl, policy, monkeypatch):
    budget, totals, save = 60_000, [], Cache.save
    monkeypatch.setattr(Cache, "save", lambda *args: totals.append(save(*args)) or totals[-1])
    monkeypatch.setattr("scrapy_bcache.store.batching.BATCH_JOBS", 10)
    settings = {"start_urls": shop(site, 200), "BCACHE_MAX_BYTES": budget, "CONCURRENT_REQUESTS": 4}
    assert len(crawl(Bodies, **settings).items) == 200
    kept = len(peek.urls(policy))
    assert crawl(Bodies, **settings).stats["bcache/hit"] == kept > 5
    assert peek.counted(policy) <= budget < max(totals) <= 2 * budget


def test_a_crawl_that_fits_when_it_is_trimmed_hits_on_every_page(site, crawl):
    settings = {"start_urls": shop(site, 60, size=20_000), "BCACHE_MAX_BYTES": 100_000}
    assert crawl(Names, **settings).stats["bcache/pages_trimmed"] > 50
    assert crawl(Names, **settings).stats["bcache/hit"] == 60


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
    for number in range(12):
        site[f"/{number}"] = "<table>" + "".join(f"<tr><td>{row * 7919**number}</td></tr>" for row in range(2000))
    Cells = spider(
        lambda self, r: {"cells": r.css("td::text").getall()},
        start_urls=[site.url(f"/{n}") for n in range(12)],
    )
    sizes = []
    for _ in range(2):
        crawl(Cells)
        sizes.append((policy / "requests.db").stat().st_size)
    compact(max_bytes=1)
    assert sizes[0] == sizes[1] > 1.5 * (policy / "requests.db").stat().st_size


def test_a_page_that_would_not_read_back_the_same_stays_whole(site, crawl, compact):
    site["/"] = product(0).replace("<h1>", "<plaintext>")
    Plain = spider(lambda self, r: {"text": r.css("plaintext::text").get()}, start_urls=[site.url()])
    first = crawl(Plain).items
    done = compact()
    assert (done.pages_trimmed, done.checks_failed) == (0, 1)
    assert crawl(Plain, BCACHE_OFFLINE=True).items == first


def test_pages_that_are_cheap_only_by_their_base_are_trimmed_so_that_it_can_go(policy):
    with bc.Policy.create(policy) as opened:
        opened.save([download(opened, f"http://h/{n}", product(0, token=n, size=20_000)) for n in range(6)])
        assert (opened.compact().pages_trimmed, peek.data_bytes(policy)) == (6, 0)
