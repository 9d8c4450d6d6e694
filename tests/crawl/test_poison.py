"""What is stored, and what is not."""

import pytest
import scrapy
from scrapy import signals
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest, StopDownload

import scrapy_bcache
from tests.support import peek
from tests.support.pages import Bodies, Names, product, spider
from tests.support.site import Reply

GOOD = [{"name": "Name 0"}]
CAPTCHA = "<h1>captcha</h1>"


def in_turn(*replies):
    """Each reply once, and then the last for ever."""
    left = list(replies)
    return lambda seen: left.pop(0) if left[1:] else left[0]


def test_a_retry_reaches_the_server_and_its_200_is_stored(site, crawl):
    site["/"] = in_turn(Reply("busy", 503), product(0))
    for requests in (["/", "/"], []):
        assert (crawl(Names, start_urls=[site.url()]).items, site.take()) == (GOOD, requests)


@pytest.mark.parametrize("status", [500, 503, 429, 408, 401, 403, 202, 405, 400, 451])
def test_an_error_is_not_replayed_and_replaces_no_good_page(site, crawl, status):
    options = {"start_urls": [site.url()], "RETRY_ENABLED": False, "HTTPERROR_ALLOW_ALL": True}
    site["/"] = in_turn(Reply("<h1>error</h1>", status), product(0), Reply("<h1>error</h1>", status))
    assert crawl(Names, **options).items == [{"name": "error"}]
    assert crawl(Names, **options).items == GOOD
    crawl(Names, BCACHE_REFRESH=True, **options)
    assert len(site.take()) == 3
    assert (crawl(Names, **options).items, site.take()) == (GOOD, [])


def test_an_empty_page_is_not_replayed_and_replaces_no_good_one(site, crawl):
    site["/"] = in_turn("", product(0), " \n")
    assert [crawl(Names, start_urls=[site.url()]).items for _ in range(2)] == [[{"name": None}], GOOD]
    crawl(Names, start_urls=[site.url()], BCACHE_REFRESH=True)
    assert (crawl(Names, start_urls=[site.url()]).items, len(site.take())) == (GOOD, 3)


CHALLENGE = Reply("", 302, {"Location": "/challenge"})


def test_a_redirect_that_scrapy_retries_is_not_replayed(site, crawl):
    site["/"] = in_turn(CHALLENGE, product(0))
    for requests in (["/", "/"], []):
        done = crawl(Names, start_urls=[site.url()], RETRY_HTTP_CODES=[302], REDIRECT_ENABLED=False)
        assert (done.items, site.take()) == (GOOD, requests)


def from_the_start(self, response):
    return scrapy.Request(response.meta["redirect_urls"][0], dont_filter=True)


def test_a_retry_rejects_the_redirects_that_led_to_its_answer(site, crawl):
    site["/"], site["/challenge"] = in_turn(CHALLENGE, CHALLENGE, product(0)), CAPTCHA
    for requests in (5, 0):
        assert (crawl(rejecting(from_the_start), start_urls=[site.url()]).items, len(site.take())) == (GOOD, requests)


@pytest.mark.parametrize("end", [Reply("", 403), Reply("", 202), Reply("", 503)], ids=lambda reply: str(reply.status))
def test_a_redirect_to_a_bad_moment_is_not_stored_and_replaces_no_good_page(site, crawl, end):
    site["/"], site["/challenge"] = in_turn(CHALLENGE, product(0), CHALLENGE), end
    options = {"start_urls": [site.url()], "RETRY_TIMES": 1}
    crawl(Names, **options)
    assert crawl(Names, **options).items == GOOD
    crawl(Names, BCACHE_REFRESH=True, **options)
    site.take()
    assert (crawl(Names, **options).items, site.take()) == (GOOD, [])


def test_an_outage_loses_no_stored_redirect(site, crawl):
    site["/"], site["/challenge"] = CHALLENGE, product(0)
    crawl(Names, start_urls=[site.url()])
    site.pages = dict.fromkeys(site.pages, Reply("", 503))
    assert crawl(Names, start_urls=[site.url()], BCACHE_REFRESH=True).items == []
    assert crawl(Names, start_urls=[site.url()], BCACHE_OFFLINE=True).items == GOOD


def test_a_page_that_has_really_moved_is_replaced_by_its_redirect_the_second_time(site, crawl):
    site["/"], site["/challenge"] = in_turn(product(1), CHALLENGE), product(0)
    crawl(Names, start_urls=[site.url()])
    crawl(Names, start_urls=[site.url()], BCACHE_REFRESH=True)
    site.take()
    for settings, requests in ({}, ["/"]), ({}, []), ({"BCACHE_OFFLINE": True}, []):
        assert (crawl(Names, start_urls=[site.url()], **settings).items, site.take()) == (GOOD, requests)


def test_a_crawl_does_not_end_while_its_only_request_is_redirected(site, crawl):
    site["/"], site["/login"], site["/home"] = "<p>form</p>", Reply("", 302, {"Location": "/home"}), product(0)
    Posting = spider(lambda self, r: r.follow("/login", self.home, method="POST"), home=Names.parse)
    assert [crawl(Posting, start_urls=[site.url()]).items for _ in range(2)] == [GOOD] * 2


def test_a_404_is_cached(site, crawl):
    for requests in (["/none"], []):
        done = crawl(Names, start_urls=[site.url("/none")])
        assert (done.stats["httperror/response_ignored_count"], site.take()) == (1, requests)


def rejecting(reject):
    def parse(self, response):
        name = response.css("h1::text").get()
        yield reject(self, response) if name == "captcha" else {"name": name}

    return spider(parse)


class Retrying:
    @classmethod
    def from_crawler(cls, crawler):
        cls.spider = crawler.spider
        return cls()

    def process_response(self, request, response):
        return ("captcha" in response.text and get_retry_request(request, spider=self.spider)) or response


class Repeating:
    def process_response(self, request, response):
        return request.replace(dont_filter=True) if "captcha" in response.text else response


REJECTIONS = {
    "get_retry_request": (rejecting(lambda self, r: get_retry_request(r.request, spider=self)), {}),
    "replace": (rejecting(lambda self, r: r.request.replace(dont_filter=True)), {}),
    "new request": (rejecting(lambda self, r: scrapy.Request(r.url, self.parse, dont_filter=True)), {}),
    "retrying middleware": (Names, {"DOWNLOADER_MIDDLEWARES": {Retrying: 540}}),
    "repeating middleware": (Names, {"DOWNLOADER_MIDDLEWARES": {Repeating: 540}}),
}


@pytest.mark.parametrize("way", REJECTIONS)
@pytest.mark.parametrize("already_cached", [False, True])
def test_a_rejected_200_is_fetched_again_and_does_not_stay(site, crawl, policy, way, already_cached):
    cls, settings = REJECTIONS[way]
    site["/"] = in_turn(CAPTCHA, CAPTCHA, product(0))
    if already_cached:
        crawl(Names, start_urls=[site.url()])
    assert crawl(cls, start_urls=[site.url()], **settings).items == GOOD
    assert len(site.take()) == 3
    assert (crawl(cls, start_urls=[site.url()], **settings).items, site.take()) == (GOOD, [])
    # A repeat that isn't counted as a retry may be paging, so it has an entry of its own and rejects nothing.
    assert (peek.bodies(policy) == [product(0).encode()]) is (way not in ("replace", "new request"))


def test_the_last_try_does_not_stay_either_and_the_good_page_survives(site, crawl, policy):
    cls, _ = REJECTIONS["get_retry_request"]
    site["/"] = in_turn(product(0), CAPTCHA)
    crawl(cls, start_urls=[site.url()])
    assert crawl(cls, start_urls=[site.url()], BCACHE_REFRESH=True).items == []
    assert peek.bodies(policy) == [product(0).encode()]


class Ignoring:
    def process_response(self, request, response):
        raise IgnoreRequest


def test_discard_and_an_ignoring_middleware_throw_a_page_out(site, crawl, policy):
    site["/"] = CAPTCHA
    for cls, settings in (rejecting(lambda self, r: scrapy_bcache.discard(r)), {}), (Names, {Ignoring: 500}):
        crawl(Names, start_urls=[site.url()])
        assert peek.bodies(policy) == [CAPTCHA.encode()]
        crawl(cls, start_urls=[site.url()], DOWNLOADER_MIDDLEWARES=settings)
        assert peek.bodies(policy) == peek.urls(policy) == []


def test_the_same_page_for_another_callback_is_no_retry(site, crawl):
    site["/"] = product(0)

    class Twice(Names):
        def parse(self, response):
            yield response.request.replace(callback=self.again, dont_filter=True)

        again = Names.parse

    for requests in (["/", "/"], []):
        assert (crawl(Twice, start_urls=[site.url()]).items, site.take()) == (GOOD, requests)


def test_a_page_that_sets_a_cookie_and_redirects_to_itself_ends_in_200(site, crawl, compact):
    gate = Reply("", 302, {"Location": "/", "Set-Cookie": "ok=1"})
    site["/"] = lambda seen: product(0, extra="<a href=/></a>") if "ok" in seen.cookies else gate

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        yield from response.follow_all(css="a", callback=self.linked)

    Gated = spider(parse, linked=Names.parse, start_urls=[site.url()])
    expected = crawl(Gated, cache=False).items
    site.take()
    assert expected == GOOD * 2
    for requests in (["/"] * 3, [], []):
        assert (crawl(Gated).items, site.take()) == (expected, requests)
        compact()


def test_a_cut_off_download_is_not_stored(site, crawl, policy):
    site["/"] = Reply(product(0), headers={"Content-Length": 99_999, "Connection": "close"})
    assert crawl(Names, start_urls=[site.url()], DOWNLOAD_FAIL_ON_DATALOSS=False).items == GOOD
    assert peek.urls(policy) == []


def test_a_stopped_download_is_not_stored(site, crawl, policy):
    class Stopping(Bodies):
        @classmethod
        def from_crawler(cls, crawler, **arguments):
            crawler.signals.connect(cls.stop, signals.bytes_received)
            return super().from_crawler(crawler, **arguments)

        @staticmethod
        def stop():
            raise StopDownload(fail=False)

    site["/"] = product(0, size=600_000)
    assert len(crawl(Stopping, start_urls=[site.url()]).items[0]["body"]) < 600_000
    assert peek.urls(policy) == []


def test_httpcache_gives_way(site, crawl, tmp_path):
    site["/"] = in_turn(Reply("busy", 503), product(0))
    done = crawl(Names, start_urls=[site.url()], HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=str(tmp_path / "theirs"))
    assert done.items == GOOD
    assert sum("in charge" in record.getMessage() for record in done.records) == 1
    assert not (tmp_path / "theirs").exists()
