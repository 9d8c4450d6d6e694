"""`scrapy bcache replay` and `diff -j`. The oracle is the same spider, crawled offline in one process."""

import json
import runpy
import signal
import subprocess
import time

import psutil
import pytest
import scrapy

from scrapy_bcache.errors import ConfigError
from scrapy_bcache.testing.sharing.shares import Share
from scrapy_bcache.testing.sharing.spider_state import SpiderState
from tests.support.crawling import ADDON, run_crawl
from tests.support.site import Reply
from tests.testing.conftest import SCRAPY

BOOKS = 24
SPIDER = """
import os, time
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    label = "none"

    async def start(self):
        yield {"start": self.label}
        yield scrapy.Request("ORIGIN/shelf/0")

    def parse(self, response):
        yield {"shelf": response.css("h1::text").get()}
        yield from response.follow_all(css="li a", callback=self.parse_book, errback=self.failed)
        yield from response.follow_all(css="a.next")

    def parse_book(self, response):
        title = response.css("h1::text").get()
        yield {"title": title}  # of a book

    def parse_author(self, response):
        yield {"author": response.css("h1::text").get()}

    def failed(self, failure):
        yield {"failed": failure.request.url}
"""
PIPELINE = """
class Numbering:
    count = 0

    def open_spider(self):
        with open("opened", "a") as file:
            file.write("once")

    def process_item(self, item):
        self.count += 1
        return {**item, "number": self.count}
"""
FOLLOWS_AUTHOR = "yield from response.follow_all(css='a.author', callback=self.parse_author)"

LINKS_TO_FIRST_BOOKS = """\
        yield from response.follow_all(css="a.next")
        self.shelves = getattr(self, "shelves", 0) + 1
        meta = {"_shelf": response.url} if self.label == "shelf" else {}
        yield from response.follow_all(["/book/2", "/book/4"], self.parse_book, meta=meta)
        yield response.follow("/book/2", self.parse_book, meta={"is_too_late": True})"""


@pytest.fixture
def library(project, site):
    """Each shelf links to half of the books, and to the rest by a redirect or with a fragment. Two have an author."""
    for shelf in range(2):
        own = [f"/book/{book}" for book in range(shelf, BOOKS, 2)]
        others = [f"/old/{book}" if book % 3 else f"/book/{book}#top" for book in range(1 - shelf, BOOKS, 2)]
        links = "".join(f'<li><a href="{path}">Book</a>' for path in [*own, *others, f"/gone/{shelf}"])
        site[f"/shelf/{shelf}"] = f'<h1>Shelf {shelf}</h1><ul>{links}</ul><a class="next" href="/shelf/1">More</a>'
    for book in range(BOOKS):
        author = '<a class="author" href="/author">By</a>' if book in (4, 7) else ""
        site[f"/book/{book}"] = f"<h1>Book {book}</h1>{author}"
        site[f"/old/{book}"] = Reply(status=301, headers={"Location": f"/book/{book}"})
    site["/author"] = "<h1>Ann</h1>"
    project.spider(SPIDER)
    project.crawl_here()
    return project


def in_order(items):
    return sorted(items, key=json.dumps)


def oracle(project, settings=(), **arguments):
    spider = runpy.run_path(str(project.folder / "project/spiders/shop.py"))["Shop"]
    ours = {**ADDON, "BCACHE_DIR": str(project.folder / ".scrapy/bcache"), "BCACHE_OFFLINE": True}
    return in_order(run_crawl(spider, ours | dict(settings), **arguments).items)


def replay(project, *options, code=0):
    """Return the items, and what was said."""
    done = project.run(SCRAPY, "bcache", "replay", "shop", "-j", "2", "-o", "-:jsonlines", *options)
    assert done.returncode == code, done.stderr
    return in_order(map(json.loads, done.stdout.splitlines())), done.stderr


def also_in_books(project, line):
    project.edit("  # of a book", f"  # of a book\n        {line}")


def test_items_come_once_through_one_pipeline(library, site):
    library.write("project/pipelines.py", PIPELINE)
    pipelines = 'ITEM_PIPELINES={"project.pipelines.Numbering": 1}'
    items, said = replay(library, "-j", "3", "-a", "label=x", "-s", pipelines)

    assert sorted(item.pop("number") for item in items) == list(range(1, BOOKS + 6))
    assert in_order(items) == oracle(library, label="x")
    assert (library.folder / "opened").read_text() == "once"
    assert said.splitlines()[-1] == f"{BOOKS + 5} items from {BOOKS + 4} pages, in 3 processes"
    assert "Starting again" not in said and site.take() == []


def test_shards_fit_together_whatever_their_processes(library):
    first, said_first = replay(library, "--shard", "1/2")
    second, said_second = replay(library, "--shard", "2/2", "-j", "1")
    assert first and second and in_order(first + second) == oracle(library)
    assert said_first.partition("checksum")[2] == said_second.partition("checksum")[2] != ""


def test_former_leaves_that_now_lead_on_lose_and_double_nothing(library):
    also_in_books(library, FOLLOWS_AUTHOR)
    library.crawl_here()
    items, said = replay(library)
    assert items == oracle(library) and {"author": "Ann"} in items
    assert "Starting again, as parse_book now yields requests" in said and "in 2 processes" in said


def test_a_shard_whose_leaves_lead_on_names_the_option_for_all(library):
    also_in_books(library, "yield response.follow('/author', self.parse_author)")
    items, said = replay(library, "--shard", "1/2", "-j", "1", code=2)
    assert items == [] and "run every shard again with --leads-on parse_book" in said


@pytest.mark.parametrize(
    ("line", "options", "reason"),
    [
        ("if title == 'Book 2': self.crawler.engine.crawl(response.follow('/book/0'))", [], "made different requests"),
        ("pass", ["-s", "DUPEFILTER_CLASS=project.filters.Own"], "dupe filter"),
        ("if title == 'Book 3': raise scrapy.exceptions.CloseSpider('enough')", [], "closed early (enough)"),
    ],
)
def test_a_crawl_that_cannot_be_shared_runs_in_one_process(library, line, options, reason):
    own_filter = """
    from scrapy.dupefilters import RFPDupeFilter

    class Own(RFPDupeFilter):
        def request_seen(self, request):
            return super().request_seen(request)
    """
    library.write("project/filters.py", own_filter)
    also_in_books(library, line)
    items, said = replay(library, "-j", "2", *options)
    assert reason in said and "in 1 process" in said
    assert {"title": "Book 3"} in items and len(set(map(json.dumps, items))) == len(items)


def test_state_that_changes_the_items_of_shared_pages_is_not_shared(library):
    items_by_process = "self.shelf = response.url\n        yield from [{}] * (os.getpid() % 997)"
    library.edit('yield {"shelf": response.css("h1::text").get()}', items_by_process)
    assert "in one process, as the spider keeps state" in replay(library)[1]


def test_a_crawl_with_an_order_of_its_own_is_shared_only_if_any_link_may_win(library):
    one_at_a_time = "-s", "CONCURRENT_REQUESTS_PER_DOMAIN=1"
    library.edit('css="li a"', """css='li a[href^="/book"]:not([href*="#"])'""")
    library.edit('        yield from response.follow_all(css="a.next")', LINKS_TO_FIRST_BOOKS)
    items, said = replay(library, *one_at_a_time, "-a", "label=same")
    assert "in 2 processes" in said and "warning: a callback changes the spider (shelves)" in said

    items, said = replay(library, *one_at_a_time, "-a", "label=shelf")
    assert "in different ways" in said and "in 1 process" in said
    assert items == oracle(library, label="shelf", settings={"CONCURRENT_REQUESTS_PER_DOMAIN": 1})
    assert "in 2 processes" in replay(library, "-a", "label=shelf")[1]


def test_a_link_that_the_filter_drops_is_missed_by_no_share(library, site):
    site["/search"] = "<h1>Found</h1>"
    links = "yield from response.follow_all(['/search?a=1&a=2', '/search?a=2&a=1'], self.parse_book)"
    library.edit('yield from response.follow_all(css="a.next")', links)
    library.crawl_here()
    items, said = replay(library)
    assert items == oracle(library) and "in 2 processes" in said


def test_whatever_is_lacking_is_counted(library):
    library.edit('/shelf/0")', '/shelf/0")\n        yield scrapy.Request("ORIGIN/new")')
    library.edit('css="li a"', """css='li a:not([href*="#"])'""")
    also_in_books(library, "self.last = title")
    also_in_books(library, "if title == 'Book 1': yield {'function': lambda: 1}")
    library.edit('yield from response.follow_all(css="a.next")', "yield from response.follow_all(css='a.next'); 1 / 0")
    items, said = replay(library, code=1)
    assert len(items) == BOOKS + 5
    assert f"couldn't answer for 1 page, such as {library.site.url('/new')}" in said
    assert f"1 item couldn't be pickled, such as one of {library.site.url('/book/1')}" in said
    assert "a callback changes the spider (last)" in said
    assert "raised 2 exceptions" in said and "ZeroDivisionError" in said


def test_a_dead_process_is_counted_and_its_share_can_be_run_again(library):
    also_in_books(library, "if title == 'Book 1' and self.label == 'dies': os._exit(9)")
    library.edit('{"start": self.label}', "{}")
    survived, said = replay(library, "-a", "label=dies", code=1)
    assert "1 of 2 processes died" in said
    rest, _ = replay(library, "-j", "1", *said.rpartition(" use ")[2].split())
    assert in_order(survived + rest) == oracle(library)


def test_the_project_may_close_the_crawl_after_some_items(library):
    items, said = replay(library, "-j", "1", "-s", "CLOSESPIDER_ITEMCOUNT=3", "-s", "CONCURRENT_ITEMS=1")
    assert 3 <= len(items) < BOOKS and "closed early: closespider_itemcount" in said


def test_what_pipelines_leave_undone_is_counted(library):
    pipeline = """
    import scrapy
    from scrapy.utils.defer import deferred_from_coro

    class Busy:
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        def process_item(self, item):
            self.crawler.engine.crawl(scrapy.Request("ORIGIN/author"))
            deferred_from_coro(self.crawler.engine.close_spider_async(reason="no database"))
            return item
    """
    library.write("project/pipelines.py", pipeline)
    settings = "-s", 'ITEM_PIPELINES={"project.pipelines.Busy": 1}', "-s", "CONCURRENT_ITEMS=1"
    items, said = replay(library, "-j", "1", *settings, code=1)
    assert f"closed with {BOOKS + 5 - len(items)} items still to come" in said
    assert "which a replay can't follow" in said


def test_an_item_that_the_feed_cannot_take_is_counted(library):
    also_in_books(library, "if title == 'Book 1': yield {'no JSON': {(1, 2): 3}}")
    items, said = replay(library, "-j", "1", code=1)
    assert len(items) == BOOKS + 5 and "feeds or handlers of signals had 1 error" in said


def test_trimmed_pages_give_selectors_as_strings_and_count_their_misses(shop):
    shop.compact()
    shop.edit('"seen": datetime.now()', '"title": response.css("h1::text")[0]')
    shop.edit('"shelf": shelf,', '"shelf": response.css(".colour").get() if shelf == "Shelf 2" else shelf,')
    items, said = replay(shop, "-s", "TWISTED_REACTOR=twisted.internet.selectreactor.SelectReactor", code=1)
    assert sorted(item["title"] for item in items) == [f"Book {book}" for book in range(8)]
    assert "couldn't answer for 4 pages" in said


def test_pages_of_a_session_get_the_step_that_led_nowhere(project, site):
    site["/"] = Reply("<h1>Home</h1>", headers={"Set-Cookie": "session=1"})
    site["/currency"] = Reply("<h1>Done</h1>", headers={"Set-Cookie": "currency=EUR"})
    site["/book"] = lambda seen: f"<h1>{seen.path} in {seen.cookies.get('currency')}</h1>"
    project.spider("""
    import scrapy

    class Shop(scrapy.Spider):
        name = "shop"
        start_urls = ["ORIGIN/"]
        custom_settings = {"CONCURRENT_REQUESTS": 1}

        def parse(self, response):
            self.crawler.signals.connect(self.go_on, scrapy.signals.spider_idle)
            yield response.follow("/currency", self.parse_book)

        def go_on(self):
            self.crawler.signals.disconnect(self.go_on, scrapy.signals.spider_idle)
            for book in range(8):
                self.crawler.engine.crawl(scrapy.Request(f"ORIGIN/book?n={book}", self.parse_book))
            raise scrapy.exceptions.DontCloseSpider

        def parse_book(self, response):
            yield {"title": response.css("h1::text").get()}
    """)
    project.crawl_here()
    items, said = replay(project)
    assert items == oracle(project) and {"title": "/book?n=7 in EUR"} in items
    assert "9 items from 10 pages, in 2 processes" in said


@pytest.mark.parametrize("waiting", ["callback", "pipeline"])
def test_a_signal_leaves_no_process_and_no_folder(library, tmp_path, waiting):
    wait = "open('waiting', 'w').close(); time.sleep({})"
    pipeline = (
        f"import time\nclass Slow:\n    def process_item(self, item):\n        {wait.format(0.2)}\n        return item"
    )
    library.write("project/pipelines.py", pipeline)
    library.write("items.json", "[]")
    if waiting == "callback":
        also_in_books(library, wait.format(60))
    (temporary := tmp_path / "temporary").mkdir()
    settings = ["-s", 'ITEM_PIPELINES={"project.pipelines.Slow": 1}', "-s", "CONCURRENT_ITEMS=1"]
    command = [SCRAPY, "bcache", "replay", "shop", "-j", "2", "-O", "items.json", *settings]
    with subprocess.Popen(command, cwd=library.folder, env=library.environment(TMPDIR=str(temporary))) as process:
        while not (library.folder / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.02)
        children = psutil.Process(process.pid).children()
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not any(child.is_running() for child in children) and not list(temporary.iterdir())
    items = json.loads((library.folder / "items.json").read_text())
    assert items == [] if waiting == "callback" else 0 < len(items) < BOOKS


def test_diff_finds_the_same_in_several_processes(library):
    library.commit()
    library.edit('{"title": title}', '{"title": title.replace("1", "one")}')
    also_in_books(library, FOLLOWS_AUTHOR)
    alone, shared = library.diff(code=3), library.diff("-j", "2", code=3)
    assert alone["changed"] > 0 and alone["unanswered"] == 1
    for name in "items", "pages", "changed", "new", "gone", "unanswered", "requests", "errors":
        assert shared[name] == alone[name]


def test_a_spider_with_no_cache_leaves_the_feed_alone(project):
    project.spider(SPIDER)
    project.write("items.jl", "{}")
    assert project.scrapy("bcache", "replay", "shop", "-O", "items.jl", code=2).startswith("error: ")
    assert (project.folder / "items.jl").read_text() == "{}"


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "-1/2", "a/b", "1/2/3"])
def test_a_shard_is_one_of_its_number(text):
    with pytest.raises(ConfigError, match="K/N"):
        Share.parse(text)


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ("spider.count += 1", ["count"]),
        ("type(spider).count += 1", ["count"]),
        ("spider.seen.add(1)", ["seen"]),
        ("spider.totals['tea'] += 1", ["totals"]),
        ("spider.groups['tea'].append(1)", ["groups"]),
        ("spider.many.append(1)", ["many"]),
        ("spider.new = object()", ["new"]),
        ("spider.count = 0; spider.logger.debug('')", []),
    ],
)
def test_changes_of_a_spider_are_noticed(change, names):
    class Counting(scrapy.Spider):
        count = 0
        seen = set()

    spider = Counting("counting", totals={"tea": 0}, groups={"tea": []}, many=[0] * 99, price=float("nan"))
    state = SpiderState(spider)
    exec(change)
    assert state.changes() == names and state.changes() == []
