"""Pages that were read ahead are served only to their own requests, and only while they are what the policy has."""

import random
import time

import pytest
import scrapy

from scrapy_bcache import Policy
from scrapy_bcache.runtime import read_ahead
from scrapy_bcache.store.cache import Cache
from tests.support.pages import Names, shop, spider

PAGES = 20


@pytest.fixture
def urls(site, crawl):
    """Those of a stored shop."""
    urls = shop(site, PAGES)
    crawl(Names, start_urls=urls, CONCURRENT_REQUESTS=1)
    site.take()
    return urls


def test_a_replay_gets_each_page_and_looks_it_up_once(site, crawl, urls, monkeypatch):
    expected = crawl(Names, start_urls=urls, cache=False).items
    site.take()
    monkeypatch.setattr(read_ahead, "MAX_AGE_SECONDS", 60)
    queries = []
    find = Cache.find
    monkeypatch.setattr(Cache, "find", lambda cache, prefixes: queries.append(prefixes) or find(cache, prefixes))
    assert crawl(Names, start_urls=urls, BCACHE_READ_ONLY=True).items == expected
    assert (len(queries), len(set(queries)), site.take()) == (PAGES, PAGES, [])


def test_another_users_request_isnt_given_a_page_that_was_read_ahead(site, crawl, urls):
    def parse(self, response):
        if response.url == urls[0]:
            yield scrapy.Request(urls[1], headers={"Authorization": "Basic YW5uOg=="})

    crawl(spider(parse), start_urls=urls[:1])
    assert len(site.take()) == 1


def test_a_page_that_somebody_has_deleted_meanwhile_is_downloaded(site, crawl, policy, urls, monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_AGE_SECONDS", 0.05)

    def parse(self, response):
        if response.url == urls[0]:
            with Policy(policy) as other:
                other.delete(urls[1])
            time.sleep(0.06)
            yield scrapy.Request(urls[1])

    async def start(self):
        yield scrapy.Request(urls[0])

    crawl(spider(parse, start=start), BCACHE_READ_ONLY=True)
    assert len(site.take()) == 1


def test_a_file_that_cant_be_read_costs_only_its_own_page(site, crawl, policy):
    rng = random.Random(0)
    for name in "a", "b":
        site[f"/{name}"] = f"<h1>{name}</h1>{rng.randbytes(20_000).hex()}"
    urls = [site.url("/a"), site.url("/b")]
    expected = crawl(Names, start_urls=urls[:1], cache=False).items
    crawl(Names, start_urls=urls[:1])
    files_of_first = set((policy / "data").iterdir())
    crawl(Names, start_urls=urls[1:])
    (file,) = set((policy / "data").iterdir()) - files_of_first
    file.unlink()
    file.mkdir()  # unlike a file with no permissions, this fails for root too
    site.take()
    assert crawl(Names, start_urls=urls[:1]).items == expected
    assert site.take() == []


def test_a_crawl_in_another_order_soon_stops_guessing(site, crawl, urls, monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_AGE_SECONDS", 0)  # so that no guess is ever of use
    queries = []
    find = Cache.find
    monkeypatch.setattr(Cache, "find", lambda cache, prefixes: queries.append(prefixes) or find(cache, prefixes))
    assert len(crawl(Names, start_urls=urls).items) == PAGES
    assert PAGES < len(queries) < 3 * PAGES  # after two tries, where one for each page would make 210
