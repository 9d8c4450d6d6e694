"""Every released storage format still opens, whole. `python -m tests.test_formats` adds today's to the fixtures."""

import shutil
from pathlib import Path

import pytest
import scrapy
from lxml import etree
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

import scrapy_bcache as bc
from scrapy_bcache.store.models import FORMAT
from tests.support import peek
from tests.support.crawling import ADDON, IS_SCRAPY_2_20, run_crawl
from tests.support.pages import product
from tests.support.site import Reply, Site

FIXTURES = Path(__file__).with_name("fixtures")
FIXTURE_LIBXML2 = (2, 14)  # the series that trimmed the pages of format 2
ORIGIN = "http://shop.example"
ITEMS = [
    {"at": "/fat", "name": "Name 1", "price": ["price"], "paragraphs": "1.0"},
    {"at": "/json", "value": [1]},
    {"at": "/private", "name": "Name 3", "price": ["price"], "paragraphs": "1.0"},
    {"at": "/thin", "name": "Name 0", "price": ["price"], "paragraphs": "1.0"},
    {"at": "/whole", "name": "Name 2", "price": ["price"], "paragraphs": "1.0"},
]


class Loopback(HTTP11DownloadHandler):
    """Sends the shop's requests to a loopback proxy, which the cache doesn't see and so doesn't put in its keys."""

    async def download_request(self, request):
        assert self.crawler.spider.proxy
        return await super().download_request(request.replace(meta={"proxy": self.crawler.spider.proxy}))


class Shop(scrapy.Spider):
    name = "shop"
    paths = ("/moved", "/fat", "/whole", "/json", "/private")
    proxy = None
    custom_settings = {"DOWNLOAD_HANDLERS": {"http": Loopback}}

    async def start(self):
        for path in self.paths:
            who = {"headers": {"X-Api-Key": "key"}, "cookies": {"user": "one"}} if path == "/private" else {}
            yield scrapy.Request(ORIGIN + path, meta={"cookiejar": path}, **who)

    def parse(self, response):
        at = response.url.removeprefix(ORIGIN)
        if at == "/json":
            return {"at": at, "value": response.json()}
        name, count = response.css("h1::text").get(), response.xpath("count(//p)").get()
        return {"at": at, "name": name, "price": response.find("p")["class"], "paragraphs": count}


def test_there_is_a_fixture_for_todays_format():
    assert (FIXTURES / f"format-{FORMAT}" / "requests.db").exists()


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_it_opens_and_answers(crawl, compact, policy, fixture):
    shutil.copytree(fixture, policy)
    with bc.Policy(policy) as opened:
        assert (opened.check().problems, [change.status for change in opened.changes()]) == ([], ["new"] * 3)
    assert peek.record_ids(policy, ORIGIN + "/thin") == ["body:0/h1:0/#text:0", "body:0/p:0/@class"]
    assert crawl(Shop, BCACHE_OFFLINE=True, BCACHE_ONLY_CHANGED=True).stats["bcache/item_unchanged"] == 5
    compact()
    with bc.Policy(policy) as opened:
        assert [page.trimmed for page in opened.pages() if page.type == "html" and page.status == 200] == [True] * 4
    assert crawl(Shop, BCACHE_OFFLINE=True).items == ITEMS


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_it_replays_with_no_request_unless_newer_libraries_may_read_it_otherwise(site, crawl, compact, policy, fixture):
    """Format 1 didn't keep a <base> or a meta refresh that only Scrapy 2.20 finds."""
    shutil.copytree(fixture, policy)
    serve_shop(site)
    is_outdated = IS_SCRAPY_2_20 if fixture.name == "format-1" else etree.LIBXML_VERSION[:2] != FIXTURE_LIBXML2
    for expected in [ORIGIN + "/fat", ORIGIN + "/thin"] * is_outdated, []:
        assert (crawl(Shop, proxy=site.origin).items, site.take()) == (ITEMS, expected)
        compact()


def serve_shop(proxy):
    for number, path in enumerate(("/thin", "/fat", "/whole", "/private")):
        proxy[ORIGIN + path] = product(number, size=10_000)
    proxy[ORIGIN + "/moved"] = Reply("", 301, {"Location": "/thin"})
    proxy[ORIGIN + "/json"] = Reply("[1]", headers={"Content-Type": "application/json"})


def write_fixture(policy):
    Shop.parse.__code__ = Shop.parse.__code__.replace(co_filename="shop.py")  # traces hold their file's path
    proxy = Site()
    serve_shop(proxy)
    for paths, strategy in (["/moved"], "thin"), (["/fat"], "fat"), (["/whole", "/json", "/private"], "all"):
        run_crawl(Shop, {**ADDON, "BCACHE_POLICY": str(policy)}, paths=paths, proxy=proxy.origin)
        bc.Compact(policy, {"strategy": strategy})
    (policy / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    write_fixture(FIXTURES.absolute() / f"format-{FORMAT}")
