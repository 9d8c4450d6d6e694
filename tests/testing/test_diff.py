"""`scrapy bcache diff`."""

import json
import random
import shutil
import subprocess
import sys
import time
from datetime import datetime, timezone

import psutil
import pytest
from scrapy.settings import Settings

from scrapy_bcache.testing.changes import changed_pairs
from scrapy_bcache.testing.replay.clock import Moment
from scrapy_bcache.testing.replay.job import Pipelines
from scrapy_bcache.testing.replay.not_run import NotRun
from tests.support.site import Reply
from tests.support.warm_python import COLD

API = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/api"]

    def parse(self, response):
        for row in response.json():
            if row["n"] != 3:
                yield {"sku": f"B{row['n']}", "price": row["price"], "currency": "EUR"}
"""


@pytest.fixture
def api(project, site):
    rows = [{"n": number, "price": number % 3} for number in range(8)]
    site["/api"] = Reply(json.dumps(rows), headers={"Content-Type": "application/json"})
    project.spider(API)
    return project


def counts(found):
    return [found[name] for name in ("items", "changed", "new", "gone", "unanswered")]


def test_an_edit_is_shown_and_nothing_is_touched(shop, site):
    shop.write("local.py", "class Pipeline:\n    def process_item(self, item):\n        open('ran', 'w')\n")
    shop.edit(
        "LOG_LEVEL",
        "from local import Pipeline\nITEM_PIPELINES = {Pipeline: 1}\nFEEDS = {'out.jl': {}}\nLOG_LEVEL",
        "project/settings.py",
    )
    shop.commit()
    shop.write("email.py", "raise ImportError('this is not the email of the standard library')")
    dicts = "-s", "ITEM_PIPELINES={}", "-s", "ADDONS={}"
    assert shop.scrapy("bcache", "diff", "shop", *dicts, **COLD) == "12 items: 0 changed, 0 new, 0 gone\n"

    shop.edit("p.stock", "p.stok")
    shop.edit(".strip(),", '.strip()[:3], "colour": response.css(".colour::text").get(),')
    shop.edit('"a.next"', "\"a.next[href$='1']\"")
    before = shop.files()
    lines = shop.scrapy("bcache", "diff", "shop", code=1).replace(site.origin, "").splitlines()
    assert [*lines[:4], lines[-1]] == [
        "8 items: 8 changed, 0 new, 4 gone",
        '  colour  new, filled 8                 /book/0  (no such field) -> "red"',
        '  price   changed on 8, filled 12 -> 8  /book/0  "0.99" -> "0.9"',
        '  stock   changed on 7, filled 11 -> 0  /book/0  "3 left" -> null',
        "Requests: 5 no longer made, such as /book/10",
    ]
    assert shop.files() == before and site.take() == []


def test_what_the_cache_cannot_answer_is_never_gone(shop, site):
    shop.compact()
    shop.edit('"shelf": shelf,', '"shelf": shelf, "colour": response.css(".colour::text").get(),')
    found = shop.diff(code=3)
    assert counts(found) == [0, 0, 0, 0, 12] and site.take() == []
    assert found["examples"]["unanswered"][0]["question"] == 'css(".colour::text") at project/spiders/shop.py:19'

    found = shop.diff("--fetch", code=1)
    assert counts(found) == [12, 12, 0, 0, 0] and found["fields"]["colour"]["filled_after"] == 12
    assert site.take() == sorted(f"/book/{book}" for book in range(12))


@pytest.mark.parametrize(
    "edit",
    [
        # The second shelf is trimmed too far, so the third is out of reach.
        'yield from response.follow_all(css="nav a" if "1" in shelf else "a.next")',
        # The other shelves' books may well be at the new address.
        'yield response.follow("/shelf/1?all=1")',
    ],
)
def test_nor_is_what_lies_beyond_it(shop, edit):
    shop.compact()
    shop.edit('yield from response.follow_all(css="a.next")', edit)
    assert counts(shop.diff(code=3))[1:] == [0, 0, 0, 1]


def test_new_exceptions_have_their_line(shop, site):
    shop.edit('stock::text").get()', 'stock::text").get().strip()')
    found = shop.diff(code=1)
    assert counts(found) == [11, 0, 0, 1, 0]
    error = "AttributeError: 'NoneType' object has no attribute 'strip'"
    assert found["errors"] == [
        {"error": error, "line": "project/spiders/shop.py:21", "pages": 1, "url": site.url("/book/5")}
    ]


def test_one_inserted_item_is_one_row(api):
    api.commit()
    api.crawl_here()
    api.edit("!= 3", "!= 6")
    api.edit('row["price"]', 'row["price"] * 1.0')
    found = api.diff(code=1)
    assert counts(found) == [7, 6, 1, 1, 0] and list(found["fields"]) == ["price"]
    assert counts(api.diff("-s", "BCACHE_IGNORE_FIELDS=price", "-s", "BCACHE_ITEM_KEY=sku", code=1)) == [7, 0, 1, 1, 0]


@pytest.mark.parametrize("feed", ["old.csv", "old.json"])
def test_against_a_feed_outside_git(api, feed):
    api.crawl("-O", feed)
    if feed == "old.json":
        assert counts(api.diff("--against", feed, code=0)) == [7, 0, 0, 0, 0]
    else:  # as a spreadsheet saves it
        api.write(feed, "\ufeffsep=;\n" + (api.folder / feed).read_text().replace(",", ";") + ";;\n")
    api.edit('row["price"],', 'row["price"] or None,')
    found = api.diff("--against", feed, code=1)
    assert counts(found) == [7, 2, 0, 0, 0]
    assert [found["fields"]["price"][name] for name in ("filled_before", "filled_after")] == [7, 5]


def test_mistakes_get_one_line(api):
    def mistake(*arguments):
        (line,) = api.scrapy("bcache", "diff", *arguments, code=2).splitlines()
        return line

    assert "no git repository" in mistake("shop")
    api.write(".gitignore", "shop.py")
    api.commit()
    assert "neither a git revision nor a file" in mistake("shop", "--against", "mian")
    assert "can't be read" in mistake("shop", "--against", "old.jsonl")
    assert "commit it" in mistake("shop")
    api.edit("class Shop", "1 / 0\nclass Shop")
    assert "ZeroDivisionError: division by zero at project/spiders/shop.py:4" in mistake("shop")


TYPED = """
import scrapy
from datetime import date
from decimal import Decimal

class Product(scrapy.Item):
    price = day = hours = tags = offers = rest = scrapy.Field()

class Hours:
    def __init__(self, opens, closes):
        self.opens, self.closes = opens, closes

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/api"]
    custom_settings = {"BCACHE_IGNORE_FIELDS": ["offers.id"]}

    def parse(self, response):
        offers = [{"id": id(response), "price": 1}]
        yield Product(price=Decimal("1.50"), day=date(2024, 5, 1), hours=Hours(9, 17), tags={0, 8}, offers=offers)
"""


def test_values_are_compared_and_not_their_text(api, site):
    api.spider(TYPED)
    api.commit()
    api.crawl_here()
    api.edit(
        'Decimal("1.50"), day=date(2024, 5, 1), hours=Hours(9, 17)', '"1.50", day="2024-05-01", hours=Hours(17, 9)'
    )
    api.edit("{0, 8}", "{8, 0}")
    api.edit("yield Product", "yield dict")
    lines = api.scrapy("bcache", "diff", "shop", code=1).replace(site.url("/api"), "URL").splitlines()
    assert lines == [
        "1 item: 1 changed, 0 new, 0 gone",
        "  (class)  changed on 1  URL  Product -> dict",
        '  day      changed on 1  URL  date("2024-05-01") -> "2024-05-01"',
        '  hours    changed on 1  URL  Hours({"opens": 9, "closes": 17}) -> Hours({"opens": 17, "closes": 9})',
        '  price    changed on 1  URL  Decimal("1.50") -> "1.50"',
    ]


def test_what_cannot_be_compared_is_named(api):
    api.edit('"EUR"', '(letter for letter in "EUR"), "at": self.at()')
    api.edit("    def parse", "    def at(self):\n        import helper\n        return helper.AT\n\n    def parse")
    api.commit()
    api.write("helper.py", "AT = 1")
    api.crawl()
    found = api.diff("-s", "CLOSESPIDER_PAGECOUNT=1", code=3)
    assert counts(found) == [7, 0, 0, 0, 0]
    assert [reason.partition(";")[0] for reason in found["not_compared"]] == [
        "the field currency, which holds a generator: its content can't be read",
        "helper.py, which both sides have run as it is now",
        "the pages after CLOSESPIDER_PAGECOUNT was reached",
    ]


# What `pip install -e` puts among the installed packages.
EDITABLE_FINDER = """
import importlib.util, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "prices":
            return importlib.util.spec_from_file_location(name, "FOLDER/libs/prices/__init__.py")

sys.meta_path.append(Finder)
"""


def test_the_old_side_runs_only_old_code(api, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(EDITABLE_FINDER.replace("FOLDER", api.folder.as_posix()))
    api.crawl_here()
    api.write("libs/prices/__init__.py", "from .rules import FACTOR")
    api.write("libs/prices/rules.py", "FACTOR = 1")
    api.write("project/util.py", "PREFIX = 'B'")
    api.edit("LOG_LEVEL", "import os\nos.environ.setdefault('CURRENCY', 'EUR')\nLOG_LEVEL", "project/settings.py")
    api.edit("import scrapy", "import os, prices, scrapy\nfrom project import util")
    api.edit('"price": row["price"]', '"price": row["price"] * prices.FACTOR, "prefix": util.PREFIX')
    api.edit('"EUR"', 'os.environ["CURRENCY"]')
    api.commit()

    api.write("libs/prices/rules.py", "FACTOR = 2")
    (api.folder / "project/util.py").unlink()
    api.write("project/util/__init__.py", "PREFIX = 'C'")
    api.edit("EUR", "USD", "project/settings.py")
    # A hook gets these from git.
    found = api.diff(code=1, PYTHONPATH=str(tmp_path), GIT_DIR=str(tmp_path / "elsewhere"), GIT_INDEX_FILE="index")
    assert list(found["fields"]) == ["currency", "prefix", "price"]


def test_an_exception_that_has_gone_is_a_difference(shop, site):
    shop.edit('stock::text").get()', 'stock::text").get().strip()')
    shop.commit()
    shop.edit("        yield {\n", '        if not response.css("p.stock"):\n            return\n        yield {\n')
    output = shop.scrapy("bcache", "diff", "shop", code=1)
    assert f"0 changed, 0 new, 0 gone\nException no longer raised on 1 page, such as {site.origin}/book/5" in output


def test_an_exception_that_the_crawl_had_too_is_shown_and_is_no_difference(shop):
    shop.edit('stock::text").get()', 'stock::text").get().strip()')
    shop.commit()
    shutil.rmtree(shop.folder / ".scrapy")
    shop.crawl_here()
    assert "0 gone\nBoth sides raise on 1 page" in shop.scrapy("bcache", "diff", "shop")


def test_an_argument_that_both_sides_lack_is_no_sameness(shop):
    shop.edit('"shelf": shelf,', '"shelf": self.store,')
    shop.commit()
    found = shop.diff(code=3)
    assert [error["pages"] for error in found["errors_on_both_sides"]] == [12]
    assert [reason[:34] for reason in found["not_compared"]] == [
        "12 pages on which both sides raise",
        "any item, since neither side has y",
    ]


AGENDA = """
import asyncio, time, scrapy
from datetime import date, datetime

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = [f"ORIGIN/agenda/{date.today()}"]
    began = time.time()

    async def parse(self, response):
        until = time.time() + 0.2
        while time.time() < until:
            await asyncio.sleep(0.1)
        until = time.time() + 0.01
        while time.time() < until:
            pass
        speed = 1 / (time.time() - self.began) / (datetime.now() - datetime.now()).total_seconds()
        yield response.follow("/late", self.late)

    def late(self, response):
        yield response.follow(f"/agenda/{date.today()}", self.next_day)

    def next_day(self, response):
        # before
        summer = datetime(2024, 7, 1).astimezone().isoformat()
        yield {"seen": datetime.now(), "at": time.time(), "ms": int(time.time() * 1000), "summer": summer}
"""
# It crawls from just before midnight, and the page /late takes a minute.
CRAWL_AT_MIDNIGHT = """
import time_machine
from datetime import datetime
from scrapy import cmdline

clock = time_machine.travel(datetime(2024, 1, 1, 23, 59, 30).timestamp()).start()

class Slow:
    def process_request(self, request):
        if request.url.endswith("/late"):
            clock.shift(60)

cmdline.execute(["scrapy", "crawl", "shop", "-s", 'DOWNLOADER_MIDDLEWARES={"__main__.Slow": 1}'])
"""


def test_the_clock_is_the_crawls(project, site):
    for path in "/agenda/2024-01-01", "/late", "/agenda/2024-01-02":
        site[path] = "<p>Agenda</p>"
    project.spider(AGENDA)
    project.commit()
    berlin = "CET-1CEST,M3.5.0,M10.5.0/3"
    project.run(sys.executable, "-c", CRAWL_AT_MIDNIGHT, TZ=berlin)
    assert len(site.take()) == 3

    project.edit("# before", "self.logger.info('%s', [time.time() for _ in range(2000)])")
    project.edit('"summer": summer', '"summer": summer + "!"')
    found = project.diff(code=1, TZ=berlin)
    assert list(found["fields"]) == ["summer"]
    assert found["fields"]["summer"]["examples"][0]["old"] == "2024-07-01T00:00:00+02:00"

    assert "3 of 3 pages" in project.record(TZ=berlin)
    assert "4 passed" in project.pytest(TZ="Asia/Tokyo")


def test_a_moment_is_the_same_when_it_is_read_back_from_a_recording():
    rng = random.Random(0)
    for _ in range(1000):
        moment = Moment(1_800_000_000 + rng.random())
        written = datetime.fromtimestamp(moment.seconds, timezone.utc).isoformat()
        assert Moment(datetime.fromisoformat(written).timestamp()).read() == moment.read()


def test_a_timestamp_in_a_url_is_named(api):
    api.edit(f'["{api.site.origin}/api"]', '[f"ORIGIN/api?page=1&_={time.time_ns()}"]')
    api.edit("import scrapy", "import scrapy, time")
    api.commit()
    api.crawl_here()
    assert "set BCACHE_IGNORE_PARAMS = ['_']" in api.scrapy("bcache", "diff", "shop", code=3)


NOTE_PAGES = """
    def parse_book(self, response, shelf):
        print(response.url, file=open(os.environ["PAGES"], "a"))
"""


def test_a_selection_skips_the_leaves_that_it_does_not_need(shop, site, tmp_path):
    def diff(*arguments, code):
        (tmp_path / "pages").write_text("")
        found = shop.diff(*arguments, code=code, PAGES=str(tmp_path / "pages"))
        return counts(found)[:4], found["requests"], len((tmp_path / "pages").read_text().split())

    shop.edit("\n    def parse_book(self, response, shelf):\n", NOTE_PAGES)
    shop.edit("import scrapy", "import os, scrapy")
    shop.edit(".strip(),", ".strip()[:3],")
    no_requests = {"new": 0, "gone": 0}
    assert diff("--url", "*/book/1*", code=1) == ([3, 3, 0, 0], no_requests, 5)
    assert diff("--limit", "5", code=1) == ([5, 5, 0, 0], no_requests, 5)

    # The listing's callback is judged by its links, and the first pages are the same ones in any order.
    shop.edit('follow_all(css="li a",', 'follow_all(response.css("li a")[:0:-1],')
    assert diff("--callback", "parse", code=1)[:2] == ([0, 0, 0, 0], {"new": 0, "gone": 3})
    assert diff("--limit", "2", code=1)[0] == [1, 1, 0, 1]


def test_a_selection_reaches_pages_below_what_were_leaves(shop, site):
    review = '        yield response.follow(response.url + "?review", self.review)\n\n'
    review += '    def review(self, response):\n        yield {"stars": 5}\n'
    shop.edit('"seen": datetime.now(),\n        }\n', '"seen": datetime.now(),\n        }\n' + review)
    shop.crawl_here()  # The books are hits, so the cache still takes them for leaves.
    shop.commit()
    shop.edit('"stars": 5', '"stars": 4')
    assert counts(shop.diff("--callback", "review", code=1)) == [12, 12, 0, 0, 0]


SECOND_SOURCE = """
import scrapy
from scrapy.exceptions import IgnoreRequest

class Refuse:
    def process_request(self, request):
        if request.url.endswith("/refused"):
            raise IgnoreRequest

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {Refuse: 1}}

    async def start(self):
        yield scrapy.Request("ORIGIN/refused", errback=self.try_mirror)
        yield scrapy.Request("ORIGIN/item/yielded")
        self.crawler.engine.crawl(scrapy.Request("ORIGIN/item/scheduled"))

    def try_mirror(self, failure):
        yield scrapy.Request("ORIGIN/item/mirror")

    async def parse(self, response):
        await self.crawler.engine.download_async(scrapy.Request("ORIGIN/moved"))
        yield {"url": response.url, "stars": 5}
"""


def test_a_selection_has_the_pages_that_no_callback_has_asked_for(project, site):
    for path in "/item/yielded", "/item/scheduled", "/item/mirror", "/awaited":
        site[path] = "<p>Text</p>"
    site["/moved"] = Reply("", 301, {"Location": "/awaited"})
    project.spider(SECOND_SOURCE)
    project.commit()
    project.crawl_here()
    project.edit('"stars": 5', '"stars": 4')
    project.crawl("-O", "uncached.json", "-s", "BCACHE_ENABLED=0")
    items = len(json.loads(project.files()["uncached.json"]))
    assert items == 3
    for selection in ["--url", "*/item/*"], ["--callback", "parse"], ["--limit", "5"]:
        assert counts(project.diff(*selection, code=1)) == [items, items, 0, 0, 0]
    assert counts(project.diff("--url", "*/mirror", code=1)) == [1, 1, 0, 0, 0]
    assert "no page matches" in project.diff("--url", "*/awaited", code=3)["not_compared"][0]


CLOSING = """
import scrapy
from scrapy.exceptions import CloseSpider

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"CONCURRENT_REQUESTS": 1}
    last = "1"

    async def start(self):
        for number in range(STARTS):
            yield scrapy.Request(f"ORIGIN/{number}", priority=-number)

    def parse(self, response):
        number = response.css("p::text").get()
        yield {"number": number}
        if number == self.last:
            CLOSE
        yield response.follow(f"/{int(number) + 1}", priority=-int(number) - 1)
"""
RAISE = 'raise CloseSpider("enough")'
ASK_ENGINE = 'scrapy.utils.defer.deferred_from_coro(self.crawler.engine.close_spider_async(reason="enough"))'


@pytest.mark.parametrize(("starts", "close"), [(1, RAISE), (60, RAISE), (60, ASK_ENGINE)])
def test_a_spider_that_closes_itself_is_the_same_only_if_the_crawl_ended_there(project, site, starts, close):
    for number in range(61):
        site[f"/{number}"] = f"<p>{number}</p>"
    project.spider(CLOSING.replace("STARTS", str(starts)).replace("CLOSE", close))
    project.commit()
    project.crawl_here(last="40")
    if starts == 1:  # With more, it is chance how many are under way at the end.
        assert counts(project.diff("-a", "last=40", code=0)) == [41, 0, 0, 0, 0]

    project.edit('{"number": number}', '{"number": number.replace("39", "other")}')
    for processes in "1", "2":
        (reason,) = project.diff("-j", processes, code=3)["not_compared"]
        assert reason.startswith("the rest of the crawl, since both sides close the spider early (enough)")


CURRENCY = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"CONCURRENT_REQUESTS": 1}
    start_urls = ["ORIGIN/"]

    def parse(self, response):
        for place, currency in enumerate("abcde"):
            yield response.follow(f"/choose/{currency}", self.chosen, priority=9 - place)
        yield response.follow("/price", self.price)

    def chosen(self, response):
        pass

    def price(self, response):
        yield {"price": response.css("p::text").get()}
"""


def test_a_selection_skips_no_page_that_changes_the_session(project, site):
    site["/"] = Reply("<p>Home</p>", headers={"Set-Cookie": "currency=none; Path=/"})
    for currency in "abcde":
        site[f"/choose/{currency}"] = Reply("<p>Done</p>", headers={"Set-Cookie": f"currency={currency}; Path=/"})
    site["/price"] = lambda seen: f"<p>{seen.cookies['currency']}</p>"
    project.spider(CURRENCY)
    project.commit()
    project.crawl_here()
    assert counts(project.diff("--callback", "price", code=0)) == [1, 0, 0, 0, 0]


PIPELINES = """
class PriceRule:
    def process_item(self, item):
        return {**item, "price": float(item["price"])}

class Database:
    def process_item(self, item):
        raise SystemExit
"""


def test_only_the_named_pipelines_run_and_only_one_spider_is_imported(shop):
    shop.write("project/pipelines.py", PIPELINES)
    pipelines = "ITEM_PIPELINES = {'project.pipelines.PriceRule': 1, 'project.pipelines.Database': 2}"
    shop.edit("LOG_LEVEL", f"{pipelines}\nLOG_LEVEL", "project/settings.py")
    shop.write("project/spiders/other.py", "raise SystemExit('it has been imported')")
    shop.commit()
    shop.edit("float(", "str(", "project/pipelines.py")
    assert shop.diff("--pipelines", "PriceRule", code=1)["fields"]["price"]["changed"] == 12
    shop.edit("LOG_LEVEL", "FEED_EXPORT_FIELDS = ['title']\nLOG_LEVEL", "project/settings.py")
    pipeline, feeds = shop.diff(code=3)["not_compared"]
    assert pipeline.endswith("add --pipelines PriceRule") and "FEED_EXPORT_FIELDS" in feeds
    mistake = shop.scrapy("bcache", "diff", "shop", "--pipelines=Price", code=2)
    assert 'no item pipeline "Price"; the spider has project.pipelines.Database, project.pipelines.PriceRule' in mistake


EXTENSION = """
from scrapy import signals

class Currency:
    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect((extension := cls()).opened, signals.spider_opened)
        return extension

    def opened(self, spider):
        spider.currency = "USD"
"""


def test_an_edited_extension_that_has_not_run_is_no_sameness(api):
    api.edit('"EUR"', 'getattr(self, "currency", "EUR")')
    api.write("project/extensions.py", EXTENSION)
    api.edit("LOG_LEVEL", "EXTENSIONS = {'project.extensions.Currency': 1}\nLOG_LEVEL", "project/settings.py")
    api.commit()
    api.crawl()
    api.diff(code=0)
    api.edit("USD", "CHF", "project/extensions.py")
    (reason,) = api.diff(code=3)["not_compared"]
    assert reason.startswith("the extension project.extensions.Currency") and reason.endswith("add --pipelines")
    assert counts(api.diff("--pipelines", code=1)) == [7, 7, 0, 0, 0]


TAXING = {
    "taxing/__init__.py": "raise SystemExit('it has been imported')",
    "taxing/rates.py": "RATES = {'de': 19}\nRATES['fr'] = 20\nUNUSED = 1\ndef rate(land): return RATES[land]",
    "taxing/pipelines.py": """
        from .rates import rate
        class Base: digits = 2
        class Vat(Base):  # a comment
            def process_item(self, item): return item * rate(self.settings["LAND"])
        class Other: size = 5
    """,
}


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("item * rate", "item + rate", True),
        ("digits = 2", "digits = 3", True),
        ("= 20", "= 21", True),
        ("import rate", "import RATES as rate", True),
        ("class Base:", "class Base", True),
        ("germany", "france", True),
        ("a comment", "another", False),
        ("size = 5", "size = 6", False),
        ("UNUSED = 1", "UNUSED = 2", False),
    ],
)
def test_a_pipeline_that_is_not_run_is_known_by_what_it_uses(project, monkeypatch, old, new, counts):
    def summed_up(edit):
        for name, source in TAXING.items():
            project.write(name, edit(source))
        monkeypatch.syspath_prepend(project.folder)
        settings = Settings({"ITEM_PIPELINES": {"taxing.pipelines.Vat": 1}, "LAND": edit("germany")})
        return NotRun.of(settings, Pipelines())

    assert (summed_up(str) != summed_up(lambda text: text.replace(old, new))) == counts


def test_with_no_spider_each_that_has_a_cache_gets_a_row(shop):
    shop.write("project/spiders/api.py", API.replace('"shop"', '"api"'))
    shop.write("project/spiders/uncrawled.py", API.replace('"shop"', '"uncrawled"'))
    shop.write("project/spiders/removed.py", API.replace('"shop"', '"removed"'))
    shop.site["/api"] = Reply('[{"n": 1, "price": 2}]', headers={"Content-Type": "application/json"})
    shop.commit()
    shop.crawl_here("api")
    shop.crawl_here("removed")
    (shop.folder / "project/spiders/removed.py").unlink()
    shop.edit("p.stock", "p.stok")
    assert shop.scrapy("bcache", "diff", code=3).splitlines()[:5] == [
        "api      same        1 item: 0 changed, 0 new, 0 gone",
        "shop     differs     12 items: 11 changed, 0 new, 0 gone",
        "removed  incomplete  0 items: 0 changed, 0 new, 0 gone",
        "",
        "shop:",
    ]


def test_of_a_shared_policy_only_the_spiders_that_never_ran_are_left_out(api):
    api.write("project/spiders/uncrawled.py", API.replace('"shop"', '"uncrawled"').replace("/api", "/other"))
    api.edit("LOG_LEVEL", 'BCACHE_POLICY = "shared"\nLOG_LEVEL', "project/settings.py")
    api.commit()
    api.crawl()
    api.edit("/api", "/moved")
    rows = api.scrapy("bcache", "diff", code=3).partition("\n\n")[0].splitlines()
    assert [row.split()[:2] for row in rows] == [["shop", "incomplete"]]


@pytest.mark.skipif(sys.platform == "win32", reason="it has neither SIGTERM nor a limit on the size of files")
def test_a_signal_leaves_nothing_and_a_full_disk_is_no_difference(api, tmp_path):
    import resource

    api.crawl_here()
    api.edit('"EUR"', '"EUR" * 100_000')
    api.commit()
    command = [sys.executable, "-m", "scrapy", "bcache", "diff", "shop"]
    done = subprocess.run(
        command,
        cwd=api.folder,
        env=api.environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert (done.returncode, done.stdout) == (2, "") and "can't be written" in done.stderr

    api.edit("        for row", "        open('started', 'w')\n        while True: pass\n        for row")
    (temporary := tmp_path / "temporary").mkdir()
    with subprocess.Popen(command, cwd=api.folder, env=api.environment(TMPDIR=str(temporary))) as process:
        while not (api.folder / "started").exists() and process.poll() is None:
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.terminate()
    assert process.returncode == 143 and workers
    assert not any(worker.is_running() for worker in workers) and list(temporary.iterdir()) == []


@pytest.mark.parametrize("seed", range(30))
def test_items_pair_with_their_own_later_selves(seed):
    rng = random.Random(seed)
    old = [{"price": rng.randrange(3), "name": f"n{number}"} for number in range(12)]
    new = [{**item, "price": rng.choice([item["price"], None])} for item in old]
    del new[gone := rng.randrange(3)]
    new.insert(added := rng.randrange(6, 12), {"price": 1, "name": "added"})
    pairs = set(changed_pairs(old, new))
    assert {(gone, None), (None, added)} <= pairs
    changed = {(old[before]["name"], new[after]["name"]) for before, after in pairs - {(gone, None), (None, added)}}
    assert changed == {(item["name"],) * 2 for item in new if item["price"] is None}
