"""`scrapy bcache record`, and its recordings under pytest."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pluggy
import pytest

from scrapy_bcache.testing import plugin
from tests.support.site import Reply
from tests.support.warm_python import COLD

ONE_PAGE = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/"]

    def parse(self, response):
        yield OUTPUT
"""


def passed(output):
    return re.findall(r"json::(.*) PASSED", output)


def expected_items(project):
    pages = json.loads(project.files()["tests/shop/bcache-recording.json"])["pages"]
    return [item for page in pages for item in page.get("items", [])]


def test_a_recording_is_stable_and_stands_alone(shop, site, tmp_path):
    assert "2 of 2 callbacks" in shop.record()
    files = shop.files("tests")
    assert {item["stock"] for item in expected_items(shop)} == {"3 left", None} and len(expected_items(shop)) < 5
    assert not any(b'"Date"' in content for content in files.values())
    shutil.rmtree(shop.folder / "tests")
    shop.record(**COLD)  # with another seed for hashes
    assert shop.files("tests") == files

    shutil.rmtree(shop.folder / ".scrapy")
    shop.folder = shop.folder.rename(tmp_path / "elsewhere")
    for name, content in files.items():
        (shop.folder / name).write_bytes(content.replace(b"\n", b"\r\n"))
    # A harmless refactoring
    shop.edit(".price::text", "h1 + p::text")
    shop.edit('css="li a"', 'xpath="//ul//a"')
    before = shop.files()
    assert f"parse_book[{site.origin}/book/5]" in passed(shop.pytest(TZ="Asia/Tokyo", PYTHONDONTWRITEBYTECODE=""))
    shop.pytest("-n", "2")
    assert shop.files() == before and site.take() == []


def test_thin_pages_are_the_same_from_a_whole_and_a_trimmed_cache(shop):
    shop.record("--thin")
    pages = shop.files("tests/shop/pages")
    assert not any(b"Nobody" in content for content in pages.values())
    shop.compact()
    shop.record()
    assert shop.files("tests/shop/pages") == pages

    shop.record("--whole")
    shop.edit(".price::text", "h1 + p::text")
    shop.pytest()


def test_a_page_with_thousands_of_matches_is_thin_too(project, site):
    site["/"] = "".join(f"<p><b>{number}</b><i>Nobody reads this.</i>" for number in range(1500))
    project.spider(ONE_PAGE.replace("OUTPUT", '{"last": [row.css("b::text").get() for row in response.css("p")][-1]}'))
    project.record("--thin", "--fetch")
    assert (
        expected_items(project) == [{"last": "1499"}]
        and b"Nobody" not in project.files()["tests/shop/pages/parse.html"]
    )


def test_what_is_unread_of_scripts_is_emptied_and_refilled_when_it_is_read(project, site):
    site["/"] = "<h1>Tea</h1><script id=a>var price = 1234567890;</script><script id=b>var stock = 9876543210;</script>"
    project.spider(ONE_PAGE.replace("OUTPUT", '{"a": response.css("#a::text").get()}'))
    project.crawl_here()
    project.record()
    page = project.files()["tests/shop/pages/parse.html"].decode()
    assert page == site.pages["/"].replace("var stock = 9876543210;", "bcache:emptied")

    project.edit("#a::text", "#b::text")
    assert 'can\'t answer css("#b::text") at project/spiders/shop.py:9; run pytest' in project.pytest(code=1)
    project.pytest("--bcache-update")
    assert expected_items(project) == [{"a": "var stock = 9876543210;"}] and site.take() == []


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
    error = "AttributeError: 'NoneType' object has no attribute 'strip'"
    assert f"{error} at project/spiders/shop.py:21" in shop.pytest("--bcache-update", code=1)
    assert shop.files() == files and site.take() == []


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_new_selector_fails_even_if_swallowed_and_is_refilled(shop, site, has_cache):
    shop.record("--thin")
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


def test_a_failed_refill_gives_its_cause_and_fails_only_the_tests_that_need_it(project, site):
    site["/"] = "<h1>Title</h1><p>Text</p>"
    project.spider(ONE_PAGE.replace("OUTPUT", '{"title": response.css("h1::text").get()}'))
    project.record("--thin", "--fetch", "-s", "RETRY_ENABLED=0")
    project.edit("h1::text", "p::text")
    site["/"] = Reply("Denied", 403)
    output = project.pytest("--bcache-update", code=1)
    assert "can't be refilled: it now has the status 403" in output and "1 failed, 1 passed" in output
    site.close()
    assert "it couldn't be downloaded: " in project.pytest("--bcache-update", code=1)


def test_a_chain_of_pages_is_refilled_in_one_replay(project, site):
    for number in range(10):
        site[f"/{number or ''}"] = f"<h1>{number}</h1><p>Text</p>" + f'<a href="/{number + 1}">More</a>' * (number < 9)
    output = '{"title": response.css("h1::text").get()}\n        yield from response.follow_all(css="a")'
    project.spider(ONE_PAGE.replace("OUTPUT", output))
    project.record("--thin", "--fetch", "--add", site.url("/9"))
    site.take()
    project.edit("h1::text", "p::text")
    project.pytest("--bcache-update")
    assert expected_items(project) == [{"title": "Text"}] * 10 and len(site.take()) == 10


def test_an_update_accepts_only_the_selected_tests_and_added_pages_stay(shop, site):
    shop.record("--add", site.url("/book/7"), "--add", site.url("/book/10"))
    shop.record()
    shop.edit(".get().strip()", ".get()")
    shop.pytest("--bcache-update", "-k", "book/7")
    prices = {item["price"] for item in expected_items(shop)}
    assert {" 7.99 ", "10.99", "5.99"} <= prices and "7.99" not in prices


def test_a_request_is_known_as_the_caches_key_knows_it(project, site):
    site["/"] = site["/api"] = "<p>Text</p>"
    request = 'response.follow("/api?a=1&b=2", self.api, headers={"X-Store": "north"})'
    project.spider(ONE_PAGE.replace("OUTPUT", request + '\n\n    def api(self, response):\n        yield {"n": 1}'))
    project.record("--fetch")
    project.edit("a=1&b=2", "b=2&a=1")
    assert len(passed(project.pytest())) == 3
    project.edit(', headers={"X-Store": "north"}', "")
    assert f"request no longer made: {site.origin}/api?a=1&b=2 | x-store: north" in project.pytest(code=1)


def test_a_failing_test_can_be_debugged(shop, site):
    shop.record()
    shop.edit("        yield {\n", NOISE + "        yield {\n")
    shop.edit('stock::text").get()', 'stock::text").get().strip()')
    output = shop.pytest("--cov=project", "--cov-report=term", "--tb=long", code=1, remembers=True)
    assert re.search(r'>\s+"stock": response', output) and "project/spiders/shop.py:23: AttributeError" in output
    assert "Spider error processing" in output and "spidermw.py" not in output.partition("Captured log")[2]
    assert "printed Book 5" in output and "logged Book 5" in output
    assert re.search(r"project/spiders/shop.py +\d+ +0 +100%", output)

    output = shop.pytest("--lf", "--pdb", code=1, remembers=True, typed="p shelf.upper()\nc\n")
    assert "'SHELF 1'" in output and "1 failed" in output and "passed" not in output

    shop.edit("        yield {\n", "        breakpoint()\n        yield {\n")
    output = shop.pytest(
        f"tests/shop/bcache-recording.json::parse_book[{site.origin}/book/5]", code=2, typed="p 6 * 7\nq\n"
    )
    assert "(Pdb) 42" in output and "Quitting debugger" in output


NOISE = """\
        print("printed", response.css("h1::text").get())
        self.logger.warning("logged %s", response.css("h1::text").get())
"""
UNSTEADY = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/"]
    runs = []

    def parse(self, response):
        self.runs.append(self.label)
        print("runs:", self.runs)
        yield {"runs": len(self.runs), "words": " ".join(set(response.css("p::text").get().split()))}
"""


def test_tests_depend_neither_on_the_hash_seed_nor_on_each_other(project, site):
    site["/"] = "<p>one two three four five six seven eight</p>"
    project.spider(UNSTEADY)
    project.record("--fetch", "-a", "label=first")
    shutil.copytree(project.folder / "tests/shop", project.folder / "tests/twin")
    project.edit("first", "second", "tests/twin/bcache-recording.json")
    own_test = """
        from project.spiders.shop import Shop
        from twisted.internet import reactor

        def test_the_process_is_as_it_was():
            import project.spiders.shop, twisted.internet.reactor
            assert project.spiders.shop.Shop is Shop and Shop.runs == [] and twisted.internet.reactor is reactor
    """
    project.write("tests/z_test.py", own_test)
    output = project.pytest("-s", PYTHONHASHSEED="7")
    assert "runs: ['first']" in output and "runs: ['second']" in output and "5 passed" in output


POET = """
import scrapy, web_poet

class BookPage(web_poet.WebPage):
    @web_poet.field
    def title(self):
        return self.css("h1::text").get()

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"ADDONS": {"scrapy_poet.Addon": 300}}

    async def start(self):
        yield scrapy.Request("ORIGIN/", self.parse_book)

    async def parse_book(self, response, page: BookPage):
        yield await page.to_item()
"""


def test_add_ons_give_callbacks_their_arguments(project, site):
    pytest.importorskip("scrapy_poet")
    site["/"] = "<h1>Tea</h1>"
    project.spider(POET)
    project.record("--fetch")
    assert expected_items(project) == [{"title": "Tea"}]
    project.edit(".get()", ".get().upper()")
    assert 'title: "Tea" -> "TEA"' in project.pytest(code=1)


def test_types_count_and_named_pipelines_run(project, site):
    site["/"] = "<p>1.50</p>"
    project.spider(ONE_PAGE.replace("OUTPUT", '{"price": response.css("p::text").get()}'))
    rule = """
        import decimal

        class Rule:
            def process_item(self, item):
                return {"price": decimal.Decimal(item["price"])}
    """
    project.write("project/rules.py", rule)
    project.record("--fetch", "--pipelines=Rule", "-s", 'ITEM_PIPELINES={"project.rules.Rule": 1}')
    project.edit("decimal.Decimal", "str", "project/rules.py")
    assert 'price: Decimal("1.50") -> "1.50"' in project.pytest(code=1)


def test_a_recording_of_release_0_3_0_passes_and_can_be_updated(project):
    shutil.copytree(Path(__file__).parent.parent / "fixtures/recording-1", project.folder, dirs_exist_ok=True)
    shutil.rmtree(project.folder / "project/spiders")
    assert len(passed(project.pytest())) == 5
    project.edit("title=", "title='The ' + ", "project/spiders.py")
    assert 'title: "Book 2" -> "The Book 2"' in project.pytest(code=1)
    assert len(passed(project.pytest("--bcache-update"))) == 5
    manifest = project.files()["recorded/bcache-recording.json"].decode()
    assert '"$type": "Decimal"' in manifest and "pin=REDACTED" in manifest and "password=secret1" in manifest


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
    shop.record("--thin", "-a", "by=me", "-s", "CURRENCY=EUR")
    assert {"title": "Book 5", "currency": "EUR", "by": "me"} in expected_items(shop)
    assert not any(b"Nobody" in content for content in shop.files("tests").values())
    assert {name.partition("[")[0] for name in passed(shop.pytest())} == {
        "start",
        "parse_start_url",
        "follow",
        "parse_book",
    }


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


def test_mistakes_get_a_line(shop):
    assert "the replay has no page" in shop.record("--add", "http://shop.test/", code=2)
    assert "crawl first" in shop.record("-s", "BCACHE_POLICY=empty", code=2)
    shop.edit(
        '"ORIGIN/shelf/0"'.replace("ORIGIN", shop.site.origin), 'f"ORIGIN/shelf/0?_={datetime.now().timestamp()}"'
    )
    assert "set BCACHE_IGNORE_PARAMS = ['_']" in shop.record(code=2)


def test_the_plugin_alone_imports_no_scrapy():
    code = "import sys, scrapy_bcache.testing.plugin; print('scrapy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_a_pytest_before_7_is_given_no_hook_that_it_lacks(monkeypatch):
    monkeypatch.delattr(pytest, "version_tuple")
    manager = pluggy.PluginManager("pytest")
    plugin.pytest_configure(SimpleNamespace(pluginmanager=manager))
    (hooks,) = manager.get_plugins()
    assert hooks.pytest_collect_file(path=SimpleNamespace(basename="test_a.py")) is None
    with pytest.raises(pytest.UsageError, match="need pytest 7"):
        hooks.pytest_collect_file(path=SimpleNamespace(basename="bcache-recording.json"))
