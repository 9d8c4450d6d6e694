"""Projects that have settings for Scrapy's own cache, media pipelines, or a middleware of an older style."""

import gzip
import os
import subprocess
import sys
import time
import zipfile

import pytest
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.extensions.httpcache import DummyPolicy

from scrapy_bcache import ConfigError
from tests.support.pages import Names, product, shop, spider
from tests.support.servers import module
from tests.support.site import Reply

RFC2616 = "scrapy.extensions.httpcache.RFC2616Policy"


@pytest.fixture
def later(monkeypatch):
    """Move the cache's clock forward."""
    return lambda seconds: monkeypatch.setattr(
        "scrapy_bcache.store.cache.Cache.now", lambda self: time.time() + seconds
    )


def test_expiry_is_honoured_unless_ours_is_set(site, crawl, later):
    options = {"start_urls": shop(site, 1), "HTTPCACHE_ENABLED": True, "HTTPCACHE_EXPIRATION_SECS": 100}
    crawl(Names, **options)
    assert (crawl(Names, **options).warnings, site.take()) == ([], ["/0"])
    later(200)
    crawl(Names, **options, BCACHE_EXPIRATION_SECS=0)
    assert site.take() == []
    crawl(Names, **options)
    assert site.take() == ["/0"]


def test_ignore_missing_contacts_nobody_unless_ours_say_so(site, crawl):
    urls = shop(site, 3)
    crawl(Names, start_urls=urls[:1])
    site.take()
    assert (len(crawl(Names, start_urls=urls, HTTPCACHE_IGNORE_MISSING=True).items), site.take()) == (1, [])
    crawl(Names, start_urls=urls[1:2], HTTPCACHE_IGNORE_MISSING=True, BCACHE_OFFLINE=False)
    crawl(Names, start_urls=urls[2:], HTTPCACHE_IGNORE_MISSING=True, BCACHE_REFRESH=True)
    assert site.take() == ["/1", "/2"]


def test_an_ignored_code_is_neither_stored_nor_served(site, crawl):
    stored, other = site.url("/stored"), site.url("/other")
    crawl(Names, start_urls=[stored])
    crawl(Names, start_urls=[stored, other], HTTPCACHE_IGNORE_HTTP_CODES="404,301")
    crawl(Names, start_urls=[other])
    assert site.take() == ["/other", "/other", "/stored", "/stored"]
    with pytest.raises(ConfigError, match="HTTPCACHE_IGNORE_HTTP_CODES"):
        crawl(Names, HTTPCACHE_IGNORE_HTTP_CODES=["4xx"])


def test_an_ignored_scheme_goes_round_the_cache(site, crawl):
    for _ in range(2):
        crawl(Names, start_urls=shop(site, 1), HTTPCACHE_IGNORE_SCHEMES=["http"])
    assert site.take() == ["/0", "/0"]


def test_other_settings_are_named_in_one_warning(crawl):
    given = {"HTTPCACHE_GZIP": True, "HTTPCACHE_STORAGE": "project.Storage", "HTTPCACHE_DIR": "httpcache"}
    (warning,) = crawl(Names, **given).warnings
    assert warning.endswith("HTTPCACHE_GZIP, HTTPCACHE_STORAGE")
    assert crawl(Names, BCACHE_ENABLED=False, **given).warnings == []


@pytest.mark.parametrize(
    "settings",
    [{}, {"HTTPCACHE_ALWAYS_STORE": True, "HTTPCACHE_IGNORE_RESPONSE_CACHE_CONTROLS": ["no-cache", "no-store"]}],
    ids=["plain", "lenient"],
)
def test_the_rfc_2616_policy_asks_the_server_what_scrapys_cache_asks(site, crawl, compact, tmp_path, settings):
    controls = {"/fresh": "max-age=999", "/stale": "max-age=0", "/ask": "no-cache,max-age=999", "/never": "no-store"}

    def page(seen):
        headers = {"Cache-Control": controls[seen.path], "ETag": '"one"'}
        return Reply("", 304, headers) if seen.headers["If-None-Match"] else Reply(product(0), headers=headers)

    site.pages.update(dict.fromkeys(controls, page), **{"/bare": product(1)})
    options = {"start_urls": list(map(site.url, site.pages)), "HTTPCACHE_POLICY": RFC2616, **settings}

    def run(**cache):
        items, seen = crawl(Names, **options, **cache).items, site.seen
        return items, site.take(), [request.headers["If-None-Match"] for request in seen if request.path == "/stale"]

    scrapys = [run(cache=False, HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=str(tmp_path / "scrapy")) for _ in range(2)]
    assert scrapys[1][2] == ['"one"'] and len(scrapys[1][1]) < 5
    assert [run(), run()] == scrapys
    assert compact().pages_trimmed > 0
    assert run() == scrapys[1]


class NoOffers(DummyPolicy):
    def should_cache_response(self, response, request):
        return "Footer 0" not in response.text

    def is_cached_response_fresh(self, cachedresponse, request):
        return "Footer 1" not in cachedresponse.text


def test_a_projects_own_policy_is_asked_and_never_shown_a_trimmed_body(site, crawl, compact):
    options = {"start_urls": shop(site, 3), "HTTPCACHE_POLICY": NoOffers}
    crawl(Names, **options)
    site.take()
    crawl(Names, **options)
    assert (site.take(), compact().pages_trimmed) == (["/0", "/1"], 2)
    assert (len(crawl(Names, **options).items), site.take()) == (3, ["/0", "/1", "/2"])


def test_a_file_that_has_expired_is_downloaded_again(site, crawl, tmp_path, later):
    site["/"], site["/moved"] = product(0), Reply("", 302, {"Location": "/file"})
    Files = spider(lambda self, response: {"file_urls": [site.url("/moved")]}, start_urls=[site.url()])

    def saved(version, store, **settings):
        site["/file"] = Reply(version, headers={"Content-Type": "text/plain"})
        pipelines = {"scrapy.pipelines.files.FilesPipeline": 1}
        done = crawl(
            Files, ITEM_PIPELINES=pipelines, FILES_STORE=tmp_path / store, MEDIA_ALLOW_REDIRECTS=True, **settings
        )
        return (tmp_path / store / done.items[0]["files"][0]["path"]).read_text()

    assert [saved("one", "a"), saved("two", "b"), saved("two", "a", FILES_EXPIRES=0)] == ["one", "one", "two"]
    later(91 * 86_400)
    assert saved("three", "c") == "three"
    assert site.take().count("/") == 1


@pytest.mark.filterwarnings("ignore::scrapy.exceptions.ScrapyDeprecationWarning")
def test_a_compression_middleware_may_take_the_spider(site, crawl):
    class Older(HttpCompressionMiddleware):
        def process_response(self, request, response, spider):
            assert spider.name == "names"
            return super().process_response(request, response)

    site["/"] = Reply(gzip.compress(product(0).encode()), headers={"Content-Encoding": "gzip"})
    middlewares = {HttpCompressionMiddleware: None, Older: 590}
    for _ in range(2):
        assert crawl(Names, start_urls=[site.url()], DOWNLOADER_MIDDLEWARES=middlewares).items == [{"name": "Name 0"}]
    assert site.take() == ["/"]


def test_offline_downloads_nothing_when_the_cache_cant_be_opened(site, crawl, tmp_path):
    (tmp_path / "file").touch()
    done = crawl(Names, start_urls=shop(site), BCACHE_DIR=tmp_path / "file", BCACHE_OFFLINE=True)
    assert (done.items, site.take(), bool(done.errors)) == ([], [], True)


EGG = {
    "EGG-INFO/PKG-INFO": "Metadata-Version: 1.0\nName: project\nVersion: 1.0\n",
    "EGG-INFO/entry_points.txt": "[scrapy]\nsettings = shop.settings\n",
    "shop/__init__.py": "",
    "shop/settings.py": "SPIDER_MODULES = ['shop.spiders']\nADDONS = {'scrapy_bcache.Addon': 100}\n",
    "shop/spiders.py": """import scrapy
class Names(scrapy.Spider):
    name = "names"
    async def start(self):
        for url in self.urls.split():
            yield scrapy.Request(url)
    def parse(self, response):
        print(response.css("h1::text").get())
""",
}


def test_the_default_folder_works_under_scrapyd(site, tmp_path):
    module("scrapyd")
    (tmp_path / "eggs" / "shop").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "eggs" / "shop" / "1.egg", "w") as egg:
        for name, text in EGG.items():
            egg.writestr(name, text)

    def run(urls, offline):
        """Start a job as Scrapyd's launcher does."""
        command = [sys.executable, "-m", "scrapyd.runner", "crawl", "names", "-a", f"urls={' '.join(urls)}"]
        command += [
            "-s",
            f"BCACHE_OFFLINE={offline}",
            "-s",
            "TELNETCONSOLE_ENABLED=0",
            "-s",
            "REMOTE_CONTROL_ENABLED=0",
        ]
        environment = {**os.environ, "SCRAPY_PROJECT": "shop"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout

    urls = shop(site, 2)
    assert (run(urls[:1], False), run(urls, True), site.take()) == ("Name 0\n", "Name 0\n", ["/0"])
    assert (tmp_path / ".scrapy" / "shop" / "bcache" / "names").is_dir()
