"""Expiry, refreshing and offline runs."""

import shutil

import pytest
import scrapy

from tests.support import peek
from tests.support.crawling import ADDON, QUIET, run_scrapy
from tests.support.pages import Names, Prices, product, shop, spider, starting_with
from tests.support.site import Reply

GOOD = [{"name": "Name 0"}]
VALIDATORS = {
    "ETag": ('"v1"', "If-None-Match"),
    "Last-Modified": ("Mon, 05 Jan 2026 10:00:00 GMT", "If-Modified-Since"),
}


def serve_conditionally(site, header="ETag"):
    value, condition = VALIDATORS[header]
    site["/"] = lambda seen: (
        Reply("", 304) if seen.headers[condition] == value else Reply(product(0), headers={header: value})
    )


def age(policy, seconds):
    peek.query(policy, "UPDATE bcache_pages SET fetched = fetched - ?", seconds)


@pytest.mark.parametrize("header", VALIDATORS)
@pytest.mark.parametrize("trimmed", [False, True])
def test_a_304_renews_an_expired_page(site, crawl, compact, policy, header, trimmed):
    serve_conditionally(site, header)
    options = {"start_urls": [site.url()], "BCACHE_EXPIRATION_SECS": 100}
    crawl(Names, **options)
    age(policy, 200)
    assert compact(dry_run=not trimmed).pages_trimmed == 1
    renewed = crawl(Names, **options)
    assert (renewed.items, renewed.stats["bcache/not_modified"], len(site.take())) == (GOOD, 1, 2)
    assert (crawl(Names, **options).items, site.take()) == (GOOD, [])
    assert (sum(map(len, peek.bodies(policy))) < 500) == trimmed


def test_a_304_updates_the_stored_headers_but_not_those_that_describe_the_body(site, crawl):
    def parse(self, response):
        names = ("Link", "X-Kept", "Content-Length", "Content-Type", "Set-Cookie")
        return {name: response.headers.getlist(name) for name in names}

    first = {"ETag": "1", "Link": "</old>; rel=next", "X-Kept": "yes", "Set-Cookie": ["a=1", "b=1"]}
    later = {"Link": "</new>; rel=next", "Content-Type": "text/plain"}
    site["/"] = Reply("<p>hi</p>", headers=first)
    (expected,) = crawl(spider(parse), start_urls=[site.url()]).items
    site["/"] = Reply("", 304, {**later, "Set-Cookie": "b=2"})
    expected.update({"Link": [b"</new>; rel=next"], "Set-Cookie": [b"a=1", b"b=2"]})
    for refresh in (True, False):
        assert crawl(spider(parse), start_urls=[site.url()], BCACHE_REFRESH=refresh).items == [expected]


def test_a_refetch_for_missing_content_is_never_conditional(site, crawl, compact):
    serve_conditionally(site)
    crawl(Names, start_urls=[site.url()])
    compact()
    site.take()
    done = crawl(Prices, start_urls=[site.url()], BCACHE_REFRESH=True)
    assert done.items == [{"name": "Name 0", "price": "10"}]
    assert [seen.headers["If-None-Match"] for seen in site.seen] == [None]


def test_refresh_revalidates_each_entry_once(site, crawl):
    serve_conditionally(site)
    crawl(Names, start_urls=[site.url()] * 3)
    site.take()
    done = crawl(Names, start_urls=[site.url()] * 3, BCACHE_REFRESH=True)
    assert (done.items, done.stats["bcache/not_modified"], site.take()) == (GOOD * 3, 3, ["/"] * 3)


@pytest.mark.parametrize("meta", [{"bcache_refresh": True}, {"bcache_expiration_secs": 10}])
def test_a_request_can_ask_for_a_fresh_page(site, crawl, policy, meta):
    urls = shop(site, 2)
    crawl(Prices, start_urls=urls)
    age(policy, 60)
    shop(site, 2, price=11)
    requests = scrapy.Request(urls[0], meta=meta), scrapy.Request(urls[1])
    done = crawl(type("Some", (Prices,), {"start": starting_with(*requests)}))
    assert [item["price"] for item in done.items] == ["11", "10"]


@pytest.mark.parametrize("reply", [lambda seen: None, Reply("busy", 503)], ids=["hangs up", "503"])
def test_a_stale_page_is_served_only_if_that_is_asked_for(site, crawl, compact, reply):
    serve_conditionally(site)
    crawl(Names, start_urls=[site.url()])
    compact()
    site["/"] = reply
    site.take()
    assert (crawl(Names, start_urls=[site.url()], BCACHE_REFRESH=True).items, len(site.take())) == ([], 3)
    done = crawl(Names, start_urls=[site.url()], BCACHE_REFRESH=True, BCACHE_STALE_IF_ERROR=True)
    assert (done.items, done.stats["bcache/stale"], len(site.take())) == (GOOD, 1, 3)


def test_age_survives_copying_and_compaction(site, crawl, compact, policy):
    urls = shop(site, 1)
    crawl(Names, start_urls=urls)
    age(policy, 200)
    compact()
    shutil.copytree(policy, policy.with_name("copy"), copy_function=shutil.copy)
    site.take()
    for seconds, requests in (300, []), (100, ["/0"]):
        crawl(Names, start_urls=urls, BCACHE_POLICY="copy", BCACHE_EXPIRATION_SECS=seconds)
        assert site.take() == requests


def test_offline_serves_expired_pages_and_counts_the_misses(site, crawl, policy):
    urls = shop(site, 9)
    crawl(Names, start_urls=urls[:1])
    age(policy, 200)
    site.take()
    requests = [*map(scrapy.Request, urls[:7]), scrapy.Request(urls[7], meta={"dont_cache": True})]
    requests.append(scrapy.Request(urls[8], meta={"bcache_render": True}))
    options = {
        "BCACHE_OFFLINE": True,
        "BCACHE_EXPIRATION_SECS": 1,
        "BCACHE_REFRESH": True,
        "BCACHE_MAX_BYTES": 1,
    }
    done = crawl(type("Some", (Names,), {"start": starting_with(*requests)}), **options)
    (error,) = done.errors
    assert (done.items, site.take(), peek.urls(policy)) == (GOOD, [], urls[:1])
    assert "8 requests" in error
    assert error.count(site.origin) == 5


WATCHED = """
import os, sys
import scrapy

def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "subprocess.Popen"):
        print(event, arguments, flush=True)
        os._exit(3)

class Watched(scrapy.Spider):
    name = "watched"

    async def start(self):
        sys.addaudithook(forbid)
        yield scrapy.Request(self.url)

    def parse(self, response):
        print(response.css("h1::text").get())
"""


def test_offline_opens_no_connection_even_for_scrapys_list_of_domains(site, crawl, policy, tmp_path, monkeypatch):
    site["/"] = Reply(product(0), headers={"Set-Cookie": "a=1"})
    crawl(Names, start_urls=[site.url()])
    (tmp_path / "watched.py").write_text(WATCHED)
    monkeypatch.delenv("TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS")
    monkeypatch.setenv("TLDEXTRACT_CACHE", str(tmp_path / "empty"))
    settings = {**ADDON, **QUIET, "BCACHE_POLICY": policy, "BCACHE_OFFLINE": True}
    done = run_scrapy("runspider", "watched.py", "-a", f"url={site.url()}", settings=settings, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "Name 0\n")
