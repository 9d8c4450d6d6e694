"""What crawls use of Scrapy and Python that isn't public. Each test fails if that changes."""

import sys
from http.cookiejar import http2time

import scrapy
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.linkextractors.lxmlhtml import LxmlParserLinkExtractor
from scrapy.pipelines import ItemPipelineManager
from scrapy.settings.default_settings import DOWNLOAD_HANDLERS_BASE
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.request import RequestFingerprinter

from scrapy_bcache import upstream
from scrapy_bcache.upstream import BODY_MEASURERS, PRELUDE_READERS, SCRAPY_READS_BODY, STEERING_READERS
from tests.support.crawling import ADDON, IS_SCRAPY_2_20, run_scrapy
from tests.support.pages import Names, product, spider
from tests.support.site import Reply


def test_a_request_with_no_callback_goes_to_the_spiders_underscore_parse(site, crawl):
    site["/"] = product(0)
    Own = spider(Names.parse, _parse=lambda self, response: {"by": "_parse"})
    assert crawl(Own, start_urls=[site.url()], cache=False).items == [{"by": "_parse"}]


def test_the_downloader_fetches_through_the_middlewares_and_hands_back_a_redirect(site, crawl):
    site["/"], site["/moved"] = product(0), Reply("", 302, {"Location": "/"})

    class Watching:
        def process_request(self, request):
            if downloader := request.meta.get("downloader"):
                request.meta["was_active"] = request in downloader.active

    async def parse(self, response):
        downloader = self.crawler.engine.downloader
        request = scrapy.Request(site.url("/moved"), meta={"downloader": downloader})
        result = await maybe_deferred_to_future(downloader.fetch(request))
        return {
            "result": (type(result), result.url),
            "active": (request.meta["was_active"], request in downloader.active),
            "in the scraper": response.request in self.crawler.engine.scraper.slot.active,
        }

    done = crawl(spider(parse), start_urls=[site.url()], cache=False, DOWNLOADER_MIDDLEWARES={Watching: 1})
    assert done.items == [{"result": (scrapy.Request, site.url()), "active": (True, False), "in the scraper": True}]
    assert done.stats["response_received_count"] == 1


def test_the_cookie_middleware_has_a_jar_for_each_name_and_fills_in_a_request_from_it(site, crawl):
    site["/"] = Reply(product(0), headers={"Set-Cookie": "a=1"})

    def parse(self, response):
        middleware, request = self.crawler.get_downloader_middleware(CookiesMiddleware), scrapy.Request(site.url())
        middleware.process_request(request)
        return {"jar": [(one.name, one.value) for one in middleware.jars[None]], "sent": request.headers["Cookie"]}

    assert crawl(spider(parse), start_urls=[site.url()], cache=False).items == [{"jar": [("a", "1")], "sent": b"a=1"}]


def test_the_item_processor_runs_the_pipelines_in_one_method_and_lists_them(site, crawl):
    class Marking:
        def process_item(self, item):
            return {**item, "marked": True}

    class Processor(ItemPipelineManager):
        async def process_item_async(self, item):
            return {**await super().process_item_async(item), "pipelines": [*map(type, self.middlewares)]}

    site["/"] = product(0)
    done = crawl(Names, start_urls=[site.url()], cache=False, ITEM_PROCESSOR=Processor, ITEM_PIPELINES={Marking: 1})
    assert done.items == [{"name": "Name 0", "marked": True, "pipelines": [Marking]}]


def test_scrapy_reads_a_response_for_its_own_ends_only_in_the_places_that_we_know(site, crawl):
    bodies, texts = set(), set()

    class Watched(HtmlResponse):
        @property
        def body(self):
            bodies.add((sys._getframe(1).f_globals["__name__"], sys._getframe(1).f_code.co_name))
            return self._body

        @property
        def text(self):
            texts.add((sys._getframe(1).f_globals["__name__"], sys._getframe(1).f_code.co_name))
            return self._body.decode()

    class Swapping:
        def process_response(self, request, response):
            return response.replace(cls=Watched, encoding="utf-8")

    site["/"] = product(0)
    Joining = spider(lambda self, response: {"link": response.urljoin("a")}, start_urls=[site.url()])
    settings = {
        "DOWNLOADER_MIDDLEWARES": {Swapping: 2000},
        "AUTOTHROTTLE_ENABLED": True,
        "METAREFRESH_SCRIPTING": False,
    }
    crawl(Joining, cache=False, **settings)
    readers = {caller for caller in bodies if not {caller, caller[0]} & BODY_MEASURERS}
    assert readers < bodies
    assert (readers, texts) == ((STEERING_READERS, set()) if SCRAPY_READS_BODY else (set(), PRELUDE_READERS))


def test_the_shell_is_known_by_its_callback_or_by_its_engine(site, tmp_path):
    """Only for the shell is an offline miss logged as an error, since the shell hides it."""
    settings = {**ADDON, "BCACHE_OFFLINE": True, "LOG_LEVEL": "ERROR"}
    done = run_scrapy("shell", site.url(), "-c", "response", settings=settings, cwd=tmp_path)
    assert "[scrapy_bcache] ERROR: BCACHE_OFFLINE is on" in done.stderr


def test_a_link_extractor_walks_over_elements_in_two_methods_of_its_parser():
    calls = []

    class Parser(LxmlParserLinkExtractor):
        def _extract_links(self, selector, *rest):
            calls.append("_extract_links")
            return super()._extract_links(selector, *rest)

        def _iter_links(self, document):
            calls.append("_iter_links")
            return super()._iter_links(document)

    extractor = LinkExtractor()
    extractor.link_extractor = Parser()
    links = extractor.extract_links(HtmlResponse("http://127.0.0.1/", body=b"<a href=a></a>"))
    assert ([link.url for link in links], calls) == (["http://127.0.0.1/a"], ["_extract_links", "_iter_links"])


def test_the_cookie_jars_date_parser_takes_the_dates_that_cookies_have():
    assert http2time("Thu, 01-Jan-1970 00:01:00 GMT") == http2time("Thursday, 01 Jan 1970 00:01:00 GMT") == 60


def test_the_engine_is_known_to_be_closing_when_the_pipelines_close(site, crawl):
    site["/"] = product(0)
    answers = {}

    class Asking:
        def __init__(self, crawler):
            self.crawler = crawler

        @classmethod
        def from_crawler(cls, crawler):
            return cls(crawler)

        def process_item(self, item):
            answers["at an item"] = upstream.is_closing(self.crawler.engine)
            return item

        def close_spider(self):
            answers["at the end"] = upstream.is_closing(self.crawler.engine)

    crawl(Names, start_urls=[site.url()], cache=False, ITEM_PIPELINES={Asking: 1})
    assert answers == {"at an item": False, "at the end": True}


def test_scrapys_fingerprint_reads_only_the_meta_that_we_know():
    keys_read = set()

    class WatchedMeta(dict):
        def get(self, key, default=None):
            keys_read.add(key)
            return super().get(key, default)

        def __contains__(self, key):
            keys_read.add(key)
            return super().__contains__(key)

    class WatchedRequest(scrapy.Request):
        meta = WatchedMeta(depth=1)

    RequestFingerprinter().fingerprint(WatchedRequest("https://shop.test/"))
    assert keys_read <= upstream.FINGERPRINTED_META
    assert keys_read or not IS_SCRAPY_2_20  # or it has found another way to read them


def test_links_are_made_by_the_functions_that_we_replace():
    assert "safe_url_string" in vars(sys.modules[scrapy.Request.__module__])
    assert {"safe_url_string", "urljoin"} <= vars(lxmlhtml).keys()
    assert "canonicalize_url" in vars(sys.modules[RequestFingerprinter.__module__])


def test_the_handler_that_is_made_late_is_scrapys_own():
    assert DOWNLOAD_HANDLERS_BASE["https"] == upstream.STOCK_HTTP_HANDLER
