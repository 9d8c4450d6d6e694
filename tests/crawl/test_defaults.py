"""Old data never passes for new, and a write always reaches the server."""

import json
import logging
import time

import pytest
import scrapy

from scrapy_bcache.store.cache import Cache
from tests.support import peek
from tests.support.crawling import ADDON, QUIET, run_scrapy, since_scrapy_2_20
from tests.support.pages import Names, product, shop, spider, starting_with
from tests.support.site import Reply

GOOD = [{"name": "Name 0"}]


def test_a_refresh_of_a_site_that_is_down_gives_the_spider_the_error(site, crawl):
    site["/"] = product(0, extra="".join(f"<a href=/{n}></a>" for n in range(20)))
    shop(site, 20)
    errors = []
    start = starting_with(scrapy.Request(site.url(), errback=errors.append))
    Following = spider(lambda self, r: [{"url": r.url}, *r.follow_all(css="a")], start=start)
    good = crawl(Following).items
    site.pages = dict.fromkeys(site.pages, Reply("down", 503))
    site.take()
    assert (crawl(Following, BCACHE_REFRESH=True).items, site.take(), len(errors)) == ([], ["/"] * 3, 1)
    assert crawl(Following).items == good


@pytest.mark.parametrize(("control", "items"), [("max-age=0", GOOD), ("max-age=0, must-revalidate", [])])
def test_a_stale_page_is_never_served_against_must_revalidate(site, crawl, control, items):
    site["/"] = Reply(product(0), headers={"Cache-Control": control})
    settings = {"HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy", "BCACHE_STALE_IF_ERROR": True}
    crawl(Names, start_urls=[site.url()], **settings)
    site["/"] = Reply("down", 503)
    assert crawl(Names, start_urls=[site.url()], **settings).items == items


@pytest.mark.parametrize(
    ("settings", "requests", "is_warned"),
    [
        ({}, 1, True),
        ({"BCACHE_ENABLED": False}, 1, False),
        ({"BCACHE_ENABLED": True}, 0, False),
        ({"BCACHE_OFFLINE": True}, 0, False),
    ],
)
def test_switching_scrapys_cache_off_switches_ours_off(site, crawl, settings, requests, is_warned):
    urls = shop(site, 1)
    crawl(Names, start_urls=urls)
    site.take()
    done = crawl(Names, start_urls=urls, HTTPCACHE_ENABLED=False, **settings)
    assert (len(site.take()), any("BCACHE_ENABLED = True" in line for line in done.warnings)) == (requests, is_warned)


@pytest.mark.parametrize(
    ("settings", "is_warned"), [({}, True), ({"BCACHE_EXPIRATION_SECS": 0}, False), ({"BCACHE_OFFLINE": True}, False)]
)
def test_the_summary_gives_the_age_of_the_oldest_page(site, crawl, monkeypatch, settings, is_warned):
    urls = shop(site, 1)
    assert crawl(Names, start_urls=urls).warnings == crawl(Names, start_urls=urls).warnings == []
    monkeypatch.setattr(Cache, "now", lambda self: time.time() + 3 * 86_400)
    done = crawl(Names, start_urls=urls, **settings)
    assert any("The oldest page served was fetched 3 days" in line for line in done.logged(logging.INFO))
    assert any("3 days" in line for line in done.warnings) is is_warned


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
def test_a_write_is_replayed_only_offline(site, crawl, method):
    site["/"] = product(0)
    Writing = spider(Names.parse, start=starting_with(scrapy.Request(site.url(), method=method)))
    for offline, requests in (False, ["/"]), (False, ["/"]), (True, []):
        assert (crawl(Writing, BCACHE_OFFLINE=offline).items, site.take()) == (GOOD, requests)


@pytest.mark.parametrize("sender", ["pipeline", "extension"])
def test_a_post_that_is_not_the_spiders_always_reaches_the_server(site, crawl, sender):
    class Hook:
        @classmethod
        def from_crawler(cls, crawler):
            self = cls()
            self.crawler = crawler
            if sender == "extension":
                crawler.signals.connect(self.process_item, scrapy.signals.item_scraped)
            return self

        async def process_item(self, item):
            await self.crawler.engine.download_async(scrapy.Request(site.url("/hook"), method="POST", body="done"))
            return item

    site["/"] = site["/hook"] = product(0)
    settings = {"ITEM_PIPELINES" if sender == "pipeline" else "EXTENSIONS": {Hook: 100}}
    for offline, requests in (False, ["/", "/hook"]), (False, ["/hook"]), (True, []):
        done = crawl(Names, start_urls=[site.url()], BCACHE_OFFLINE=offline, **settings)
        assert (done.items, done.errors, site.take()) == (GOOD, [], requests)


@since_scrapy_2_20
def test_an_offline_crawl_that_missed_pages_fails(site, crawl, policy, tmp_path):
    urls = shop(site, 2)
    crawl(Names, start_urls=urls[:1])
    settings = {**QUIET, **ADDON, "BCACHE_POLICY": policy, "BCACHE_OFFLINE": True}
    for count, code in (1, 0), (2, 1):
        source = (
            f"import scrapy\nclass S(scrapy.Spider):\n name = 's'\n start_urls = {urls[:count]}\n def parse(s, r): pass"
        )
        (tmp_path / "s.py").write_text(source)
        assert run_scrapy("runspider", "s.py", settings=settings, cwd=tmp_path).returncode == code


def test_read_only_changes_nothing(site, crawl, policy):
    urls = shop(site, 2)
    crawl(Names, start_urls=urls[:1])
    before = peek.contents(policy)
    done = crawl(Names, start_urls=urls, BCACHE_READ_ONLY=True)
    assert (len(done.items), done.stats["bcache/hit"], done.warnings, peek.contents(policy)) == (2, 1, [], before)


def test_no_cache_is_refreshed_without_validators(site, crawl):
    site["/"] = Reply(product(0), headers={"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"})
    for headers, is_conditional in ({}, True), ({"Cache-Control": "no-cache"}, False):
        for _ in range(2):
            crawl(
                spider(Names.parse, start=starting_with(scrapy.Request(site.url(), headers=headers))),
                BCACHE_REFRESH=True,
            )
        assert ("If-Modified-Since" in site.seen[-1].headers) is is_conditional


def test_ignored_parameters_stay_off_the_disk_at_any_depth(site, crawl, policy):
    site["/old"] = lambda seen: Reply("", 302, {"Location": seen.path.replace("old", "new")})
    site["/new"] = site["/api"] = product(0)
    for key, requests in ("sesame1", 3), ("sesame2", 0):
        body = json.dumps({"auth": [{"key": key}], "page": 1})
        start = starting_with(
            scrapy.Request(site.url(f"/old?key={key}&p=1")), scrapy.Request(site.url("/api"), method="POST", body=body)
        )
        done = crawl(spider(lambda self, r: {"url": r.url}, start=start), BCACHE_IGNORE_PARAMS=["key"])
        assert (done.items, len(site.take())) == (
            [{"url": site.url("/api")}, {"url": site.url(f"/new?key={key}&p=1")}],
            requests,
        )
    assert b"sesame" not in peek.everything(policy)
