"""Whatever goes round the tracking, or reads outside a callback, is right too."""

import warnings

import pytest
import scrapy
from scrapy import signals

from scrapy_bcache import Policy
from scrapy_bcache.tracking.trace import merge
from tests.support import peek
from tests.support.crawling import ADDON, run_scrapy
from tests.support.pages import Names, product, spider, starting_with
from tests.support.site import Reply

PAGE = product(0).replace("<footer>", "<form action=/go><input name=q value=1></form><a href=/x>x</a><footer>")


@pytest.fixture
def url(site, crawl, compact):
    site["/"] = PAGE
    crawl(Names, start_urls=[site.url()])
    assert compact().pages_trimmed == 1
    site.take()
    return site.url()


def reasons(policy):
    with Policy(policy) as opened:
        return [merge(entry.traces).whole for entry in opened.entries()]


def form(response):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return scrapy.FormRequest.from_response(response).url


def drop(response):
    response.css("h1, div").drop()
    return response.css("body ::text").getall()


def append(response):
    body = response.css("body")[0]
    body.root.append(body.root.makeelement("h1", id="new"))
    return [response.css("h1::attr(id)").getall(), len(response.css("h1"))]


def decompose(response):
    response.find("div").decompose()
    response.find("h1").attrs["id"] = "new"
    return [response.find("body").text, response.find(id="new").name]


WAYS = {
    "response.text": lambda r: r.text,
    "response.body": lambda r: len(r.body),
    "selector.root": append,
    "Selector(response)": lambda r: scrapy.Selector(r).css("footer").get(),
    "a form helper": form,
    "drop()": drop,
    "response.replace()": lambda r: r.replace(status=201).css("footer").get(),
    "a function as a filter": lambda r: [tag.text for tag in r.find_all(lambda tag: tag.name == "footer")],
    "tag.decompose": decompose,
    "reading the <html> element": lambda r: r.css("html").get(),
}


@pytest.mark.parametrize("cause", WAYS)
def test_a_way_round_is_right_keeps_the_page_whole_and_says_why(site, crawl, compact, policy, url, cause):
    Raw = spider(lambda self, response: {"value": WAYS[cause](response)}, start_urls=[url])
    expected = crawl(Raw, cache=cause.startswith(("tag.", "a function")), BCACHE_ENABLED=False).items
    site.take()
    assert len(expected) == 1
    assert (crawl(Raw).items, site.take()) == (expected, ["/"])
    assert compact().pages_trimmed == 0
    assert (crawl(Raw).items, site.take()) == (expected, [])
    (reason,) = reasons(policy)
    assert (reason.cause, reason.file, reason.line > 0) == (cause, __file__, True)
    assert "/" in peek.record_ids(policy)


@pytest.mark.parametrize("way", ["meta", "cb_kwargs", "self"])
@pytest.mark.parametrize(
    "part",
    [lambda r: r, lambda r: r.css("body"), lambda r: r.find("body")],
    ids=["response", "selector", "tag"],
)
def test_a_page_handed_on_to_another_callback_is_whole(site, crawl, compact, policy, url, way, part):
    site["/next"] = product(1)

    class Handing(scrapy.Spider):
        name = "handing"
        start_urls = [url]

        def parse(self, response):
            if way == "self":
                self.kept = part(response)
            yield response.follow("/next", self.later, **{way: {"kept": part(response)}} if way != "self" else {})

        def later(self, response, kept=None):
            kept = kept or response.meta.get("kept") or self.kept
            yield {"value": kept.css(self.query).get() if isinstance(kept, list) else str(kept.find(self.query))}

    assert crawl(Handing, query="footer").items == [{"value": "<footer>Footer 0</footer>"}]
    compact()
    site.take()
    assert crawl(Handing, query="h1").items == [{"value": "<h1>Name 0</h1>"}]
    assert site.take() == []
    assert reasons(policy)[0].cause == "a response or selector handed on"


def test_engine_download_gets_a_whole_page_and_keeps_it_whole(site, crawl, compact, url):
    async def start(self):
        response = await self.crawler.engine.download_async(scrapy.Request(url))
        yield {"body": response.text}
        yield scrapy.Request("data:,")  # without one, Scrapy takes five seconds to notice that it has finished

    for requests in (["/"], []):
        assert (crawl(spider(lambda self, response: None, start=start)).items, site.take()) == (
            [{"body": PAGE}],
            requests,
        )
        compact()


def test_the_shell_gets_a_whole_page(site, policy, url, tmp_path):
    settings = {**ADDON, "BCACHE_DIR": policy.parent, "BCACHE_POLICY": policy.name}
    done = run_scrapy("shell", url, "-c", "response.find('footer').text", settings=settings, cwd=tmp_path)
    assert done.stdout.strip() == "Footer 0"
    assert "/" in peek.record_ids(policy)


def test_robots_txt_is_cached_whole_even_as_html(site, crawl, compact):
    site["/robots.txt"] = f"User-agent: *\nDisallow: /no\n# {product(1)}"
    site["/yes"] = site["/no"] = product(0)
    for requests in (["/robots.txt", "/yes"], []):
        done = crawl(Names, start_urls=[site.url("/yes"), site.url("/no")], ROBOTSTXT_OBEY=True)
        assert (len(done.items), site.take()) == (1, requests)
        compact()


def test_an_errback_gets_a_whole_page(site, crawl, compact):
    site["/"] = Reply(product(0), 404)
    crawl(Names, start_urls=[site.url()])
    assert compact().pages_trimmed == 1
    site.take()
    request = scrapy.Request(
        site.url(), errback=lambda failure: {"why": failure.value.response.css("footer::text").get()}
    )
    for requests in (["/"], []):
        done = crawl(spider(None, start=starting_with(request)))
        assert (done.items, done.errors, site.take()) == ([{"why": "Footer 0"}], [], requests)
        compact()


def test_bcache_whole_keeps_a_page_whole(site, crawl, compact, policy, url):
    crawl(type("Whole", (Names,), {"start": starting_with(scrapy.Request(url, meta={"bcache_whole": True}))}))
    compact()
    assert peek.bodies(policy) == [PAGE.encode()]


def note(response):
    response.meta["noted"] = response.css("footer::text").get()


class InDownloader:
    def process_response(self, request, response):
        note(response)
        return response


class Measuring:
    def process_response(self, request, response):
        request.meta["noted"] = "Footer 0" if len(response.body) == len(PAGE) else "banned"
        return response


class Swallowing:
    def process_response(self, request, response):
        try:
            note(response)
        except Exception:
            return request.replace(url=request.url + "wrong")
        return response


class OnInput:
    def process_spider_input(self, response):
        note(response)


class OnOutput:
    def __init__(self):
        self.seen = set()

    async def process_spider_output(self, response, result):
        async for item in result:
            if item["name"] not in self.seen:
                self.seen.add(item["name"])
                yield {**item, "noted": response.css("footer::text").get()}


class OnSignal:
    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(note, signals.response_received)
        return cls()


@pytest.mark.parametrize(
    "settings",
    [
        {"DOWNLOADER_MIDDLEWARES": {InDownloader: 950}},
        {"DOWNLOADER_MIDDLEWARES": {Measuring: 500}},
        {"DOWNLOADER_MIDDLEWARES": {Swallowing: 500}},
        {"SPIDER_MIDDLEWARES": {OnInput: 500}},
        {"SPIDER_MIDDLEWARES": {OnOutput: 500}},
        {"EXTENSIONS": {OnSignal: 0}},
    ],
    ids=lambda settings: next(iter(*settings.values())).__name__,
)
def test_reads_by_middlewares_and_signal_handlers_are_guarded(site, crawl, compact, policy, url, settings):
    Noting = spider(
        lambda self, r: {"name": r.css("h1::text").get(), "noted": r.meta.get("noted")},
        start=starting_with(scrapy.Request(url, errback=lambda failure: {"errback": True})),
    )
    for requests in (["/"], []):
        done = crawl(Noting, **settings)
        assert (done.items, done.errors) == ([{"name": "Name 0", "noted": "Footer 0"}], [])
        assert site.take() == requests
        compact()
        assert (len(*peek.bodies(policy)) < 500) == (Measuring not in settings.get("DOWNLOADER_MIDDLEWARES", ()))


class OnException:
    def process_spider_exception(self, response, exception):
        return [{"why": response.css("footer::text").get()}]


def test_a_miss_while_handling_an_exception_is_fetched_again(site, crawl, compact):
    site["/"] = Reply(product(0), 404)
    crawl(Names, start_urls=[site.url()])
    assert compact().pages_trimmed == 1
    done = crawl(Names, start_urls=[site.url()], SPIDER_MIDDLEWARES={OnException: 500})
    assert done.items == [{"why": "Footer 0"}]


class AfterItems:
    @classmethod
    def from_crawler(cls, crawler):
        def scraped(response, spider):
            spider.noted = response.css("footer::text").get()

        crawler.signals.connect(scraped, signals.item_scraped, weak=False)
        return cls()


def test_a_miss_after_the_output_has_gone_is_loud_and_mends_itself(site, crawl, compact, url):
    late = {"EXTENSIONS": {AfterItems: 0}, "start_urls": [url]}
    assert any(url in error and "footer::text" in error for error in crawl(Names, **late).errors)
    assert (crawl(Names, **late).spider.noted, site.take()) == ("Footer 0", ["/"])
    assert compact().pages_trimmed == 1
    assert (crawl(Names, **late).spider.noted, site.take()) == ("Footer 0", [])


def test_a_page_too_deep_or_too_large_to_track_is_whole_and_right(site, crawl, compact, policy, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.tracking.page.MAX_TRACKED_BYTES", 50_000)
    site["/deep"] = "<div>" * 1500 + "<h1>deep</h1>"
    site["/large"] = product(0, size=60_000)
    for _ in range(2):
        done = crawl(Names, start_urls=[site.url("/deep"), site.url("/large")])
        assert done.items == [{"name": "Name 0"}, {"name": "deep"}]
        assert compact().pages_trimmed == 0
    assert sorted(reason.cause for reason in reasons(policy)) == [
        "a page too deep to track",
        "a page too large to track",
    ]
    assert site.take() == ["/deep", "/large"]


def test_a_page_just_within_the_depth_limit_is_trimmed(site, crawl, compact):
    site["/"] = product(0).replace("<h1>", "<div>" * 395 + "<h1>")
    crawl(Names, start_urls=[site.url()])
    assert compact().pages_trimmed == 1
    assert crawl(Names, start_urls=[site.url()], BCACHE_OFFLINE=True).items == [{"name": "Name 0"}]
