"""`scrapy bcache record`, and its recordings under pytest."""

import gzip
import hashlib
import json
import re
import shutil
import subprocess
import sys
from urllib.parse import parse_qs

import pytest

from tests.support.site import Reply


def passed(output):
    return re.findall(r"json::(.*) PASSED", output)


def expected_items(project):
    pages = json.loads(project.files()["tests/shop/bcache-recording.json"])["pages"]
    return [item for page in pages for item in page.get("items", [])]


def test_a_recording_is_small_stable_and_stands_alone(shop, site, tmp_path):
    assert "2 of 2 callbacks" in shop.record()
    files = shop.files("tests")
    assert not any(b"Nobody" in content for content in files.values())
    assert {item["stock"] for item in expected_items(shop)} == {"3 left", None} and len(expected_items(shop)) < 5
    shop.scrapy("bcache-compact")
    shutil.rmtree(shop.folder / "tests")
    shop.record()
    assert shop.files("tests") == files

    shutil.rmtree(shop.folder / ".scrapy")
    shop.folder = shop.folder.rename(tmp_path / "elsewhere")
    for name, content in files.items():
        (shop.folder / name).write_bytes(content.replace(b"\n", b"\r\n"))
    before = shop.files()
    assert f"parse_book[{site.origin}/book/5]" in passed(shop.pytest(TZ="Asia/Tokyo"))
    shop.pytest("-n", "2")
    assert shop.files() == before and site.take() == []


def test_changed_items_requests_and_exceptions_fail(shop, site):
    shop.record("--add", site.url("/book/7"))
    shop.edit(".get().strip()", ".get()")
    shop.edit('css="a.next")', 'css="a.next", method="POST") if "1" in shelf else response.follow_all(css="a.next")')
    output = shop.pytest(code=1)
    assert f"request no longer made: {site.origin}/shelf/2" in output and f"new request: POST {site.origin}" in output
    assert 'item 1, price: "7.99" -> " 7.99 "' in output and "no longer reaches this page" in output

    assert "removed, as the spider no longer reaches it" in shop.pytest("--bcache-update", "-n", "2")
    shop.edit('stock::text").get()', 'stock::text").get().strip()')
    files = shop.files()
    for arguments in [], ["--bcache-update"]:
        assert (
            "AttributeError: 'NoneType' object has no attribute 'strip' at project/spiders/shop.py:21"
            in shop.pytest(*arguments, code=1)
        )
    assert shop.files() == files and site.take() == []


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_new_selector_fails_even_if_swallowed_and_is_refilled(shop, site, has_cache):
    shop.record()
    if not has_cache:
        shutil.rmtree(shop.folder / ".scrapy")
    swallow = "        try:\n            colour = response.css('.colour::text').get()\n"
    swallow += "        except Exception:\n            colour = None\n"
    shop.edit("        yield {\n", swallow + "        yield {\n            **({'colour': colour} if colour else {}),\n")
    output = shop.pytest(code=1)
    assert 'can\'t answer css(".colour::text") at project/spiders/shop.py:18; run pytest --bcache-update' in output
    assert 'colour: (no such field) -> "red"' in shop.pytest("--bcache-update")
    assert bool(site.take()) != has_cache
    assert {item["colour"] for item in expected_items(shop)} == {"red"}
    shop.pytest()


def test_whole_pages_answer_any_selector(shop):
    shop.scrapy("bcache-compact")
    shop.record("--whole")
    shop.edit(".price::text", "h1 + p::text")
    shop.pytest()


LOGIN = """
import hashlib, os, scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/login"]
    password = os.environ["SHOP_PASSWORD"]
    custom_settings = {"BCACHE_IGNORE_PARAMS": ["uid"]}

    def parse(self, response):
        form = {
            "user": os.environ["SHOP_USER"],
            "password": self.password,
            "h": hashlib.md5(self.password.encode()).hexdigest(),
            "x": response.css("[name=x]::attr(value)").get(),
        }
        yield scrapy.FormRequest(response.url, formdata=form, callback=self.home)

    def home(self, response):
        token = response.css("script::text").re_first(r'"([0-9a-f]{16})"')
        yield response.follow(f"/api/{token}?uid=hardc0ded", self.orders, headers={"Authorization": f"Bearer {token}"})

    def orders(self, response):
        yield {"order": response.json()["order"], "url": response.url, "key": self.settings["SHOP_API_KEY"][:0]}
"""


@pytest.mark.parametrize("arguments", [[], ["--whole"]])
def test_a_login_leaves_no_secret_and_needs_none(project, site, arguments):
    password, csrf, cookie, token = "correct horse&1", "Zx81kQp2Lm93VbT7aa", "c00kieValue77", "9f8e7d6c5b4a3210"

    def login(seen):
        if seen.method == "GET":
            return f'<form><input name="x" value="{csrf}"></form>'
        assert parse_qs(seen.body.decode())["password"] == [password]
        return Reply("", 302, {"Location": f"/home;{cookie}", "Set-Cookie": f"sid={cookie}"})

    site["/login"] = login
    site[f"/home;{cookie}"] = Reply(f'<script>t = "{token}"</script><p>{cookie}', headers={"Set-Cookie": "a=sesame"})
    answer = {"order": "Ann's tea", "refresh_token": "unused1234567", "next": "/api?uid=hardc0ded"}
    site[f"/api/{token}"] = Reply(json.dumps(answer), headers={"Content-Type": "application/json"})
    project.spider(LOGIN)
    project.edit("LOG_LEVEL", "import os\nSHOP_API_KEY = os.getenv('SHOP' + 'KEY')\nLOG_LEVEL", "project/settings.py")
    credentials = {"SHOP_USER": "ann", "SHOP_PASSWORD": password, "SHOPKEY": "k3y-from-settings"}
    project.crawl(**credentials)
    assert "Left out" not in project.record(*arguments, **credentials)

    written = b"".join([*project.files("tests").values(), *map(str.encode, project.files("tests"))]).decode()
    digest = hashlib.md5(password.encode()).hexdigest()
    secrets = ["horse", digest, csrf, cookie, token, "sesame", "unused1234567", "hardc0ded", "k3y-from"]
    assert [secret for secret in secrets if secret in written] == []
    assert len(passed(project.pytest(http_proxy="http://127.0.0.1:1"))) == 4 and site.take() == []
    assert [item["order"] for item in expected_items(project)] == ["Ann's tea"]


def test_a_token_is_replaced_though_the_request_that_sends_it_is_not_recorded(project, site):
    site["/login"] = '<input name="x" value="Zx81kQp2Lm93VbT7aa">'
    project.spider(LOGIN.replace("FormRequest(response.url", 'FormRequest("ORIGIN/in"'))
    credentials = {"SHOP_USER": "ann", "SHOP_PASSWORD": "correct horse"}
    site["/in"] = Reply("Denied", 403)
    project.crawl(**credentials)
    assert "couldn't answer 1 page" in project.record(**credentials)
    assert not any(b"Zx81" in content for content in project.files("tests").values())


CRAWL = """
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule

class Shop(CrawlSpider):
    name = "shop"
    start_urls = ["ORIGIN/shelf/0"]
    rules = [Rule(LinkExtractor("/book/"), "parse_book"), Rule(LinkExtractor("/shelf/"))]

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider.currency = crawler.settings["CURRENCY"]
        return spider

    def parse_book(self, response):
        loader = ItemLoader({}, response=response)
        loader.add_css("stock", ".stock::text")
        yield {**loader.load_item(), "title": response.find("h1").text, "currency": self.currency, "by": self.by}
"""
SITEMAP = """
from scrapy.spiders import SitemapSpider

class Shop(SitemapSpider):
    name = "shop"
    sitemap_urls = ["ORIGIN/map.xml.gz"]

    def parse(self, response):
        yield {"text": response.text[:30], "from": response.meta.get("redirect_urls")}
"""


def test_a_crawl_spider_with_loaders_arguments_and_settings(shop):
    shop.spider(CRAWL)
    shop.record("-a", "by=me", "-s", "CURRENCY=EUR")
    assert {"title": "Book 5", "currency": "EUR", "by": "me"} in expected_items(shop)
    assert not any(b"Nobody" in content for content in shop.files("tests").values())
    assert {name.partition("[")[0] for name in passed(shop.pytest())} == {"start", "parse", "follow", "parse_book"}


def test_a_sitemap_redirects_and_bodies_of_any_encoding_and_line_end(project, site):
    texts = {"/a": "<p>é\r\nb\r\n", "/b": "<p>é\rb\nc\r\n", "/c": "<p>é\n"}
    urls = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/a", "/b", "/old"))
    site["/map.xml.gz"] = Reply(
        gzip.compress(f"<urlset>{urls}</urlset>".encode()), headers={"Content-Type": "application/gzip"}
    )
    site["/old"] = Reply("", 301, {"Location": "/c"})
    for path, text in texts.items():
        site[path] = Reply(text.encode("latin-1"), headers={"Content-Type": "text/html; charset=latin-1"})
    project.spider(SITEMAP)
    project.record(
        "--fetch", "-s", "DOWNLOAD_DELAY=0.01", *(f"--add={site.url(path)}" for path in ("/a", "/b", "/old"))
    )
    assert {item["text"] for item in expected_items(project)} == set(texts.values())
    for name, content in project.files("tests").items():
        if not name.endswith(".bin"):
            (project.folder / name).write_bytes(content.decode().replace("\n", "\r\n").encode())
    assert len(passed(project.pytest())) == 5


STATE = """
import scrapy, sys
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.task import deferLater

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = [f"ORIGIN/shelf/{number}" for number in range(3)]
    shelves = []

    async def parse(self, response):
        self.shelves.append(response.css("h1::text").get())
        if len(self.shelves) == 3:
            yield response.follow("/book/0", self.parse_book)

    async def parse_book(self, response):
        other = await self.crawler.engine.download_async(scrapy.Request(response.urljoin("1")))
        await maybe_deferred_to_future(deferLater(sys.modules["twisted.internet.reactor"], 0.01))
        yield {"shelves": sorted(self.shelves), "other": other.css("h1::text").get()}
        yield response.follow("/book/2", self.parse_unsteady)

    def parse_unsteady(self, response):
        yield {"id": __import__("uuid").uuid4()}
"""


def test_state_adds_pages_and_what_cannot_repeat_is_left_out(shop, site):
    shop.spider(STATE)
    assert f"Left out {site.origin}/book/2: item 1, id: " in shop.record()
    assert expected_items(shop) == [{"shelves": ["Shelf 0", "Shelf 1", "Shelf 2"], "other": "Book 1"}]
    shop.pytest()


def test_a_selector_made_from_each_page_does_not_record_them_all(project, site):
    site["/"] = "<p id=a>Text</p>"
    project.spider("""
        import scrapy

        class Shop(scrapy.Spider):
            name = "shop"
            start_urls = [f"ORIGIN/?{number}" for number in range(60)]

            def parse(self, response):
                yield {"text": response.xpath("//p[@id=$url]/text()", url=response.url).get()}
    """)
    assert json.loads(project.record("--fetch", "--json"))["covered"]["selector"] == [40, 60]
    assert not project.files(".scrapy")


def test_mistakes_and_damage_get_a_line(shop):
    assert "the replay has no page" in shop.record("--add", "http://shop.test/", code=2)
    assert "crawl first" in shop.record("-s", "BCACHE_POLICY=empty", code=2)
    shop.record()
    shop.edit('"format": 1', '"format": 2', "tests/shop/bcache-recording.json")
    assert "a later version" in shop.pytest(code=2)
    shop.edit('"format": 2,', '"format": 1', "tests/shop/bcache-recording.json")
    assert "bcache-recording.json can't be read: Expecting ',' delimiter: line 3" in shop.pytest(code=2)


def test_the_plugin_alone_imports_no_scrapy():
    code = "import sys, scrapy_bcache.testing.plugin; print('scrapy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
