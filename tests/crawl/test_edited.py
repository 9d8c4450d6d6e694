"""An edited spider gets right answers, from as few downloads as can be, and its output comes out once."""

import asyncio
import itertools
import time
from collections import Counter, defaultdict

import pytest
import scrapy
from scrapy.loader import ItemLoader

from scrapy_bcache import ConfigError, RefetchFailed
from scrapy_bcache.crawl.addon import COMPONENTS
from tests.support.pages import Names, Prices, filler, product, shop, spider
from tests.support.site import Reply

PRICED = [{"name": f"Name {number}", "price": "10"} for number in range(3)]
ALL = ["/0", "/1", "/2"]


@pytest.fixture
def urls(site, crawl, compact):
    """Three products, trimmed down to their names."""
    urls = shop(site)
    crawl(Names, start_urls=urls)
    assert compact().pages_trimmed == 3
    site.take()
    return urls


def read(response):
    return {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


def plain(self, response):
    self.count += 1
    return [{"first": response.url}, read(response)]


def generator(self, response):
    self.count += 1
    yield {"first": response.url}
    yield read(response)


async def coroutine(self, response):
    await asyncio.sleep(0.01)
    return plain(self, response)


async def async_generator(self, response):
    yield {"first": response.url}
    await asyncio.sleep(0.01)
    self.count += 1
    yield read(response)


def swallowing(self, response):
    self.count += 1
    try:
        item = read(response)
    except Exception:
        item = {"wrong": True}
    return [{"first": response.url}, item]


@pytest.mark.parametrize("parse", [plain, generator, coroutine, async_generator, swallowing])
def test_output_comes_out_once(site, crawl, urls, parse):
    done = crawl(spider(parse, count=0), start_urls=urls)
    assert done.items == [*({"first": url} for url in urls), *PRICED]
    assert (done.spider.count, done.stats["bcache/refetch"], done.errors, site.take()) == (3, 3, [], ALL)


def test_a_miss_in_a_leftover_tag(site, crawl, compact):
    urls = shop(site, 1)
    crawl(spider(lambda self, r: {"found": bool(r.find("footer"))}), start_urls=urls)
    compact()
    done = crawl(spider(lambda self, r: [{"n": 1}, {"tag": r.find("footer")}]), start_urls=urls)
    assert (done.items, done.errors) == ([{"n": 1}, {"tag": "<footer>Footer 0</footer>"}], [])


GLOBAL_SEEN = set()


class Tally:
    __slots__ = ("urls",)


def test_all_kinds_of_state_end_as_if_the_callback_ran_once(crawl, urls):
    GLOBAL_SEEN.clear()

    class Stateful(scrapy.Spider):
        name = "stateful"
        on_class = set()
        total = 0

        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.seen, self.nested, self.numbers = set(), {"by": defaultdict(list)}, itertools.count()
            self.counter, self.tally = Counter(), Tally()
            self.tally.urls = []

        def parse(self, response):
            if any(response.url in seen for seen in (self.seen, self.on_class, GLOBAL_SEEN)):
                return
            for seen in (self.seen, self.on_class, GLOBAL_SEEN):
                seen.add(response.url)
            Stateful.total += 1
            self.counter["pages"] += 1
            self.nested["by"]["url"].append(response.url)
            self.tally.urls.append(response.url)
            self.late = getattr(self, "late", 0) + 1
            yield {"number": next(self.numbers), "price": response.css(".price::text").get()}

    done = crawl(Stateful, start_urls=urls)
    state = done.spider
    assert done.items == [{"number": number, "price": "10"} for number in range(3)]
    assert (Stateful.total, state.counter, state.late) == (3, {"pages": 3}, 3)
    assert sorted(state.nested["by"]["url"]) == sorted(state.tally.urls) == urls


def test_an_item_and_a_loader_in_meta_are_filled_once(site, crawl, urls):
    async def start(self):
        yield scrapy.Request(urls[0], meta={"loader": ItemLoader({})}, cb_kwargs={"item": {"tags": []}})

    def parse(self, response, item):
        loader = response.meta["loader"]
        loader.add_value("name", response.css("h1::text").get())
        item["tags"].append("seen")
        yield {**loader.load_item(), **item, "price": response.css(".price::text").get()}

    assert crawl(spider(parse, start=start)).items == [{"name": ["Name 0"], "tags": ["seen"], "price": "10"}]


def test_depth_referer_and_the_dupe_filter_are_undisturbed(site, crawl, compact):
    site["/"] = '<a href="/0"></a><a href="/0"></a>' + filler(9)
    site["/0"] = product(0, extra='<a href="/1"></a><a href="/0"></a>')
    site["/1"] = product(1)

    def parse(self, response):
        request = response.request
        yield {
            "at": [
                response.meta["depth"],
                request.headers.get("Referer"),
                request.dont_filter,
                request.priority,
            ]
        }
        yield {
            "value": response.css(self.query).get(),
            "meta": [key for key in response.meta if "_bcache" in key],
        }
        yield from response.follow_all(css="a")

    options = {"start_urls": [site.url()], "DEPTH_PRIORITY": 1}
    crawl(spider(parse), query="h1", **options)
    compact()
    edited = crawl(spider(parse), query="footer", **options)
    assert edited.stats["bcache/refetch"] == 3
    assert edited.items == crawl(spider(parse), query="footer", cache=False, **options).items


def test_a_refetch_that_is_redirected_offsite_is_filtered(site, crawl, urls):
    site["/0"] = Reply("", 302, {"Location": site.url("/1").replace("127.0.0.1", "localhost")})

    async def start(self):
        yield scrapy.Request(urls[0])

    done = crawl(type("Onsite", (Prices,), {"start": start, "allowed_domains": ["127.0.0.1"]}))
    assert (done.items, site.take()) == ([], ["/0"])


class Pausing(Prices):
    name = "pausing"

    async def start(self):
        for url in self.urls:
            yield scrapy.Request(url)

    def parse(self, response):
        if self.pause:
            self.pause = False
            self.stopping = asyncio.ensure_future(self.crawler.engine.close_spider_async(reason="shutdown"))
        yield from super().parse(response)


def test_a_refetch_survives_a_pause_with_jobdir(site, crawl, urls, tmp_path):
    job = {"JOBDIR": str(tmp_path / "job"), "urls": urls, "SCHEDULER_DEBUG": True, "CONCURRENT_REQUESTS": 1}
    first, second = crawl(Pausing, pause=True, **job), crawl(Pausing, pause=False, **job)
    assert len(first.items) < 3, first.items
    assert sorted(first.items + second.items, key=str) == PRICED
    assert (site.take(), first.warnings) == (ALL, [])


@pytest.mark.parametrize("trouble", ["offline", "404", "503", "down", "timeout"])
def test_a_failed_refetch_is_loud_and_the_trimmed_page_stays(site, crawl, urls, trouble):
    replies = {"404": Reply("gone", 404), "503": Reply("busy", 503), "timeout": lambda seen: time.sleep(1)}
    site["/0"] = replies.get(trouble, lambda seen: None)

    async def start(self):
        yield scrapy.Request(urls[0], errback=lambda failure: [{"failed": failure.type is RefetchFailed}])

    options = {"BCACHE_OFFLINE": trouble == "offline", "DOWNLOAD_TIMEOUT": 0.3, "RETRY_TIMES": 1}
    done = crawl(type("Edited", (Prices,), {"start": start}), **options)
    assert (done.items, done.stats["bcache/refetch_failed"]) == ([{"failed": True}], 1)
    assert any(urls[0] in error and '".price::text"' in error for error in done.errors)
    assert len(site.take()) == {"offline": 0, "404": 1}.get(trouble, 2)
    assert crawl(Names, start_urls=urls[:1]).items == [{"name": "Name 0"}]
    assert site.take() == []


def test_an_item_changed_after_it_is_yielded_comes_out_as_without_a_cache(crawl, urls):
    async def parse(self, response):
        item = {"name": response.css("h1::text").get(), "parts": []}
        for step in range(12):
            item["parts"] = [*item["parts"], step]
            yield item
            if step == 1:
                await asyncio.sleep(0.02)

    options = {"start_urls": urls[:1]}
    done = crawl(spider(parse), **options)
    assert done.items == crawl(spider(parse), cache=False, **options).items
    assert len(done.items) == 12


@pytest.mark.parametrize("error", [ValueError("mine"), scrapy.exceptions.CloseSpider("enough")])
def test_output_comes_out_before_another_exception(crawl, urls, error):
    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        raise error

    cached, live = (crawl(spider(parse), cache=cache, start_urls=urls[:1]) for cache in (True, False))
    assert cached.items == live.items == [{"name": "Name 0"}]
    assert (cached.stats["finish_reason"], len(cached.errors)) == (
        live.stats["finish_reason"],
        len(live.errors),
    )


def test_a_malformed_query_raises_without_a_download(site, crawl, urls):
    done = crawl(spider(lambda self, r: r.xpath(self.query).get()), start_urls=urls[:1], query="//p[")
    assert "XPath error" in done.errors[0]
    assert site.take() == []


def test_an_iterator_in_the_spider_is_advanced_once_for_each_page(site, crawl, urls):
    def parse(self, response):
        yield {"letter": next(self.letters), "price": response.css(".price::text").get()}

    done = crawl(spider(parse), start_urls=urls, letters=iter("abc"))
    assert done.items == [{"letter": letter, "price": "10"} for letter in "abc"]


def test_two_spiders_settle_although_every_fetch_has_a_new_token(site, crawl, compact):
    tokens = itertools.count()
    site["/"] = lambda seen: product(0, token=next(tokens)).replace("<h1>", "<i></i>" * next(tokens) + "<h1>")
    Footers = spider(lambda self, r: {"footer": r.find("footer").text, "price": r.find("p")["class"]}, name="footers")
    for cls in (Names, Footers):
        crawl(cls, start_urls=[site.url()])
        assert compact().pages_trimmed == 1
    assert site.take() == ["/", "/"]
    for _ in range(2):
        assert crawl(Names, start_urls=[site.url()]).items == [{"name": "Name 0"}]
        assert crawl(Footers, start_urls=[site.url()]).items == [{"footer": "Footer 0", "price": ["price"]}]
        compact()
    assert site.take() == []


TABLE = "".join(f"<tr><td class=name>{n}</td><td class=won><b>{n * 2}</b></td></tr>" for n in range(3))


@pytest.mark.parametrize(
    "query, is_free",
    [
        (lambda r: [row.css("td:nth-child(2) b::text").get() for row in r.css("tr")], True),
        (lambda r: [row.xpath("./td[1]/following-sibling::td").get() for row in r.css("tr")], True),
        (lambda r: r.css("td.won > b::text, #stats .name::text").getall(), True),
        (lambda r: [tag.text for tag in r.find_all("td", class_="won")], True),
        (lambda r: [row.select_one("td.won b").text for row in r.select("#stats tr")], True),
        (lambda r: r.css(".nowhere").getall(), True),
        (lambda r: r.css("b::text").getall(), False),
        (lambda r: r.css("#stats + b").getall(), False),
        (lambda r: r.css("tr")[0].xpath("//b").getall(), False),
        (lambda r: r.css("table:first-child td").getall(), False),
    ],
)
def test_fat_answers_new_queries_that_stay_inside(site, crawl, compact, query, is_free):
    site["/"] = f"<body>{filler(1)}<table id=stats>{TABLE}</table><b>outside</b></body>"
    # The query comes as an argument, as an edit of the code would cost a download to check it.
    Asking = spider(lambda self, response: {"value": self.query(response)}, start_urls=[site.url()])
    expected = crawl(Asking, query=query, BCACHE_ENABLED=False).items
    crawl(Asking, query=lambda r: r.css("tr").css(".name::text").getall())
    assert compact(strategy="fat").pages_trimmed == 1
    site.take()
    assert (crawl(Asking, query=query).items, site.take()) == (expected, [] if is_free else ["/"])


@pytest.mark.parametrize("left_out", ["scrapy_bcache.Guard", "scrapy_bcache.OuterGuard"])
def test_components_registered_by_hand_need_the_guard(crawl, urls, policy, left_out):
    settings = defaultdict(dict, BCACHE_DIR=str(policy.parent), BCACHE_POLICY=policy.name)
    for setting, path, priority in COMPONENTS:
        settings[setting][path] = priority
    assert crawl(Prices, cache=False, start_urls=urls, **settings).items == PRICED
    priority = settings["SPIDER_MIDDLEWARES"].pop(left_out)
    with pytest.raises(ConfigError, match=f'add "{left_out}": {priority} to SPIDER_MIDDLEWARES'):
        crawl(Prices, cache=False, start_urls=urls, **settings)


class OncePerUrl:
    def __init__(self):
        self.seen = set()

    def process_response(self, request, response):
        if request.url in self.seen:
            raise scrapy.exceptions.IgnoreRequest
        self.seen.add(request.url)
        return response


def test_a_refetch_that_a_middleware_drops_is_loud(crawl, urls):
    Asking = spider(lambda self, r: r.css(self.query).get(), query="h1")
    done = crawl(Asking, start_urls=urls[:1], query=".price::text", DOWNLOADER_MIDDLEWARES={OncePerUrl: 500})
    (error,) = done.errors
    assert (urls[0] in error, ".price::text" in error, done.stats["bcache/refetch_failed"]) == (True, True, 1)
