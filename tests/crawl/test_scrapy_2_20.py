"""What spiders and projects can do since Scrapy 2.20."""

import gc
import gzip
import itertools
import logging
from pathlib import Path

import pytest
import scrapy
from scrapy.http import HtmlResponse

from tests.support.crawling import since_scrapy_2_20
from tests.support.pages import Names, product, shop, spider, starting_with
from tests.support.site import Reply

pytestmark = since_scrapy_2_20

JSON = {"Content-Type": "application/json"}


def test_an_awaited_request_is_cached_whole_and_in_its_session(site, crawl, compact):
    site["/login"] = lambda seen: Reply(product(0), headers={"Set-Cookie": f"user={seen.body.decode()}"})
    site["/"], site["/me"] = product(0), lambda seen: product(seen.cookies["user"])

    async def parse(self, response):
        await scrapy.Request(site.url("/login"), method="POST", body=self.user)
        return {"name": (await scrapy.Request(site.url("/me"))).css(self.query).get()}

    def run(user, query):
        return crawl(spider(parse), start_urls=[site.url()], user=user, query=query).items

    assert [run(user, "h1::text") for user in ("ann", "bob")] == [[{"name": "Name ann"}], [{"name": "Name bob"}]]
    compact()
    site.take()
    assert (run("ann", "footer::text"), site.take()) == ([{"name": "Footer ann"}], [])


@pytest.mark.parametrize("are_siblings", [False, True])
def test_requests_that_skip_the_dupe_filter_once_are_repeats(site, crawl, are_siblings):
    numbers = itertools.count()
    site["/"], site["/a"], site["/b"] = product(0), product(0), product(0)
    site["/next"] = lambda seen: product(next(numbers))

    def parse(self, response):
        if response.url.endswith("/next"):
            yield {"name": response.css("h1::text").get(), "parent": response.meta["parent"]}
            return
        for _ in range(3 if are_siblings else 1):
            yield response.follow("/next", meta={"skip_dupefilter_once": True, "parent": response.url})

    def run(*paths):
        return crawl(spider(parse), start_urls=list(map(site.url, paths)), CONCURRENT_REQUESTS=1).items

    paths = ["/"] if are_siblings else ["/", "/a", "/b"]
    first = run(*paths)
    assert sorted(item["name"] for item in first) == ["Name 0", "Name 1", "Name 2"]
    site.take()
    assert (run(*reversed(paths)), site.take()) == (first, [])


def test_a_robots_txt_that_the_spider_asks_for_stays_whole_for_scrapys_rules(site, crawl, compact):
    site["/robots.txt"] = f"User-agent: *\nDisallow: /0\n# {product('of the rules')}"
    urls = [site.url("/robots.txt"), *shop(site, 2)]
    crawl(Names, start_urls=urls)
    compact(strategy="thin")
    site.take()
    done = crawl(Names, start_urls=urls, ROBOTSTXT_OBEY=True)
    assert (done.items, site.take()) == ([{"name": "Name 1"}, {"name": "Name of the rules"}], [])


def test_a_body_file_goes_round_the_cache(site, crawl, tmp_path):
    site["/"] = product(0)
    crawl(Names, start_urls=[site.url()])
    for name in "first", "second":
        start = starting_with(scrapy.Request(site.url(), meta={"body_file": tmp_path / name}))
        Saving = spider(lambda self, response: {"page": Path(response.body_file).read_text()}, start=start)
        assert crawl(Saving, BCACHE_RENDER=True).items == crawl(Saving).items == [{"page": product(0)}]
    assert site.take() == ["/"] * 5


class Canned:
    lazy = False

    async def download_request(self, request):
        return HtmlResponse(request.url, body=product("canned").encode())

    async def close(self):
        pass


class ByUrl:
    def fingerprint(self, request):
        return request.url.encode()


def test_a_named_download_handler_has_pages_of_its_own(site, crawl):
    site["/"] = product(0)
    settings = {"DOWNLOAD_HANDLERS_BY_NAME": {"canned": Canned}, "REQUEST_FINGERPRINTER_CLASS": ByUrl}
    Named = spider(Names.parse, start=starting_with(scrapy.Request(site.url(), meta={"download_handler": "canned"})))
    assert crawl(Names, start_urls=[site.url()], **settings).items == [{"name": "Name 0"}]
    for renders, hits in (False, 0), (True, 1):
        done = crawl(Named, BCACHE_RENDER=renders, **settings)
        assert (done.items, done.stats.get("bcache/hit", 0)) == ([{"name": "Name canned"}], hits)


@pytest.mark.parametrize(
    "broken", [Reply("[1", headers=JSON), Reply(b"\x1f\x8bno", headers={**JSON, "Content-Encoding": "gzip"})]
)
def test_a_response_that_raises_in_the_middlewares_is_retried_and_replaces_nothing(site, crawl, broken):
    request = scrapy.Request(site.url(), errback=lambda failure: {"error": failure.type.__name__})
    Json = spider(lambda self, response: {"data": response.json()}, start=starting_with(request))

    def run(*replies, **keywords):
        queue = iter(replies)
        site["/"] = lambda seen: next(queue)
        settings = {"JSONVALIDATION_ENABLED": True, "DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS": True}
        done = crawl(Json, RETRY_TIMES=1, **settings, **keywords)
        assert len(site.take()) == len(replies)
        return done.items

    good = Reply(gzip.compress(b"[1]"), headers={**JSON, "Content-Encoding": "gzip"})
    assert run(broken, good) == run() == [{"data": [1]}]
    assert run(broken, broken, BCACHE_REFRESH=True) == run(broken, broken, cache=False)
    assert run() == [{"data": [1]}]


def test_a_miss_in_a_middleware_is_mended_when_its_exception_is_passed_on(site, crawl, compact):
    class Looking:
        def process_response(self, request, response):
            request.meta["footer"] = response.css("footer::text").get()
            return response

    urls = shop(site, 2)
    crawl(Names, start_urls=urls)
    compact(strategy="thin")
    Footers = spider(lambda self, response: {"footer": response.meta["footer"]}, start_urls=urls)
    done = crawl(Footers, DOWNLOADER_MIDDLEWARES={Looking: 1}, DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS=True)
    assert (done.items, done.errors) == ([{"footer": "Footer 0"}, {"footer": "Footer 1"}], [])


def test_the_errback_of_a_failed_download_passes_the_guards_with_no_response(site, crawl):
    site["/broken"], site["/"] = lambda seen: None, product(0)
    request = scrapy.Request(site.url("/broken"), errback=lambda failure: [{"name": None}, scrapy.Request(site.url())])
    done = crawl(spider(Names.parse, start=starting_with(request)), RETRY_ENABLED=False)
    assert (done.items, done.errors) == ([{"name": "Name 0"}, {"name": None}], [])


def test_header_names_keep_their_case(site, crawl):
    class Lowering(Canned):
        async def download_request(self, request):
            return HtmlResponse(request.url, body=b"<p>", headers={"x-lower": "1", "ETag": "2"})

    Listing = spider(lambda self, response: {"names": list(response.headers)}, start_urls=[site.url()])
    for hits in 0, 1:
        done = crawl(Listing, DOWNLOAD_HANDLERS={"http": Lowering})
        assert (done.items, done.stats.get("bcache/hit", 0)) == ([{"names": [b"x-lower", b"ETag"]}], hits)


@pytest.fixture
def held(crawl):
    """Run a crawl, and return the bytes of the responses that were still alive when it had nothing left to do.

    Scrapy holds requests back for seconds at a time while those are over RESPONSE_MAX_ACTIVE_SIZE.
    """
    sizes = []

    class Measuring:
        @classmethod
        def from_crawler(cls, crawler):
            self = cls()
            self.measure = lambda: sizes.append(crawler.engine.response_active_size)
            crawler.signals.connect(self.measure, scrapy.signals.spider_idle)
            return self

    def held(spider_class, **keywords):
        logging.disable()  # log records hold responses too
        gc.disable()
        try:
            assert crawl(spider_class, EXTENSIONS={Measuring: 1}, **keywords).stats["response_received_count"]
        finally:
            logging.disable(logging.NOTSET)
            gc.enable()
        return sizes.pop()

    return held


@pytest.mark.parametrize("ending", ["returns", "raises", "refetches", "fails to refetch", "repeats its item"])
def test_no_response_outlives_its_callback(site, crawl, compact, held, ending):
    def parse(self, response):
        name = response.css(self.query).get()
        if ending == "raises":
            raise ValueError
        return {"name": name}

    Reading = spider(parse, start_urls=shop(site))
    crawl(Reading, query="h1::text")
    compact(strategy="thin")
    site.down = ending == "fails to refetch"
    query = "footer::text" if "refetch" in ending else "h1::text"
    assert held(Reading, query=query, RETRY_TIMES=0, BCACHE_ONLY_CHANGED=ending == "repeats its item") == 0


def test_no_response_is_kept_for_a_session_that_is_opened_again(site, crawl, held):
    site["/"], site["/me"], site["/new"] = product(0), product(1), product(2)
    site["/login"] = Reply(product(0), headers={"Set-Cookie": "session=" + "x" * 32})

    def parse(self, response):
        yield response.follow("/login", self.enter, method="POST", cb_kwargs={"form": response})

    LoggingIn = spider(parse, enter=lambda self, response, form: response.follow(self.path, lambda response: None))
    crawl(LoggingIn, start_urls=[site.url()], path="/me")
    site.take()
    assert held(LoggingIn, start_urls=[site.url()], path="/new") == 0
    assert site.take() == ["/login", "/new"]
