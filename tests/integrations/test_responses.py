"""Other download handlers: their response classes, their meta and their timing."""

import json
import subprocess
import sys
import time
from base64 import b64encode
from datetime import date, datetime, timezone

import pytest
import scrapy
from scrapy.http import HtmlResponse

from scrapy_bcache import Policy
from scrapy_bcache.integrations.values import Unstorable, from_json, to_json
from tests.support.crawling import ADDON
from tests.support.pages import Names, product, shop, spider, starting_with
from tests.support.servers import module
from tests.support.site import Reply


class Annotated(HtmlResponse):
    attributes = (*HtmlResponse.attributes, "extra")

    def __init__(self, *args, extra, **kwargs):
        super().__init__(*args, **kwargs)
        self.extra = extra


class Handler:
    """Answers by itself, with the `extra` and the `country` of the request's meta."""

    lazy = False

    async def download_request(self, request):
        body = f"<h1>{request.meta.get('country')}</h1>".encode()
        return Annotated(request.url, body=body, extra=request.meta.get("extra"), encoding="utf-8")

    async def close(self):
        pass


def annotated(crawl, meta, **settings):
    def parse(self, response):
        yield {"seen": [type(response), response.extra, response.css("h1::text").get(), "cached" in response.flags]}

    Spider = spider(parse, start=starting_with(scrapy.Request("http://site.example/", meta=meta)))
    return crawl(Spider, DOWNLOAD_HANDLERS={"http": Handler}, **settings)


def test_a_subclass_is_replayed_with_its_attributes(crawl):
    extra = {"when": date(2020, 1, 2), 3: (b"\xff", None), "dict": [{"bytes": 1.5}]}
    assert [annotated(crawl, {"extra": extra}).scraped[0]["seen"] for _ in range(2)] == [
        [Annotated, extra, "None", cached] for cached in (False, True)
    ]


def test_a_subclass_that_holds_an_object_is_downloaded_each_time(crawl):
    for _ in range(2):
        done = annotated(crawl, {"extra": range(3)})
        assert done.items[0]["seen"] == [Annotated, range(3), "None", False]
        assert ["Annotated are not cached" in warning for warning in done.warnings] == [True]


def test_a_class_that_the_project_has_not_imported_is_a_miss(crawl, monkeypatch):
    annotated(crawl, {})
    monkeypatch.setattr(Annotated, "__module__", "elsewhere")
    assert annotated(crawl, {}, BCACHE_OFFLINE=True).stats["bcache/offline_miss"] == 1


def test_key_meta_names_what_else_counts(crawl):
    metas = [{"country": "de"}, {"country": "fr"}, {"country": "de", "extra": 1}]
    seen = [annotated(crawl, meta, BCACHE_KEY_META=["country"]).items[0]["seen"][2:] for meta in metas]
    assert seen == [["de", False], ["fr", False], ["de", True]]


def test_scrapy_impersonates_arguments_count_unasked(crawl):
    metas = [{"impersonate": "chrome", "impersonate_args": {"params": {"page": page}}} for page in (1, 2, 1)]
    assert [annotated(crawl, meta).items[0]["seen"][-1] for meta in metas] == [False, False, True]


def test_values_read_back_equal_or_are_refused():
    value = [{1, 2}, frozenset("a"), {(1, 2): {"named": "x"}}, datetime.now(timezone.utc), "\ud800", True, 2**70]
    assert from_json(json.loads(json.dumps(to_json(value))), {}) == value
    with pytest.raises(Unstorable):
        to_json({"a": [scrapy.http.Headers()]})


def test_a_hit_has_the_time_and_the_latency_of_its_download(site, crawl):
    first, second = shop(site, 2)

    def parse(self, response):
        yield {name: response.meta.get(name) for name in ("download_latency", "cache_timestamp")}
        if self.follows and response.url == first:
            yield scrapy.Request(second, meta={"cache_timestamp": response.meta["cache_timestamp"]})

    started = time.time()
    (download,) = crawl(spider(parse), start_urls=[first], follows=False).scraped
    ended = time.time()
    hit, child = crawl(spider(parse), start_urls=[first], follows=True).scraped
    assert hit["download_latency"] == download["download_latency"] > 0
    assert started < hit["cache_timestamp"] < ended
    assert download["cache_timestamp"] is child["cache_timestamp"] is None


def zyte_api(seen):
    """A mock of the API's one endpoint."""
    asked = json.loads(seen.body)
    answer = {"url": asked["url"], "statusCode": 200}
    if asked.get("browserHtml"):
        answer["browserHtml"] = product(1, size=20_000)
    if asked.get("product"):
        answer["product"] = {"name": "Café", "price": "10"}
    if asked.get("httpResponseBody"):
        is_json = asked["url"].endswith(".json")
        answer["httpResponseBody"] = b64encode(b"[1]" if is_json else product(0, size=20_000).encode()).decode()
        answer["httpResponseHeaders"] = [
            {"name": "Content-Type", "value": "application/json" if is_json else "text/html"}
        ]
    return Reply(json.dumps(answer), headers={"Content-Type": "application/json"})


@pytest.mark.parametrize("order", [50, 500], ids=["zyte first", "zyte last"])
def test_zyte_api(site, crawl, compact, policy, order):
    module("scrapy_zyte_api")
    site["/extract"] = zyte_api
    zyte = {"scrapy_zyte_api.Addon": order}
    requests = [
        scrapy.Request(site.url("/page")),
        scrapy.Request(site.url("/data.json")),
        scrapy.Request(site.url("/page"), meta={"zyte_api_automap": {"browserHtml": True}}),
        scrapy.Request(site.url("/page"), meta={"zyte_api": {"product": True}}),
    ]

    def parse(self, response):
        yield {"class": type(response).__name__, "body": response.body, "raw": response.raw_api_response}

    Spider = spider(parse, start=starting_with(*requests))
    settings = {"ZYTE_API_KEY": "key", "ZYTE_API_URL": site.url("/")}
    expected = crawl(Spider, cache=False, ADDONS=zyte, **settings).items
    assert (len(expected), site.take()) == (4, ["/extract"] * 4)
    settings["ADDONS"] = {**ADDON["ADDONS"], **zyte}
    assert (crawl(Spider, **settings).items, site.take()) == (expected, ["/extract"] * 4)
    compact()
    assert (crawl(Spider, **settings).items, site.take()) == (expected, [])
    with Policy(policy) as opened:
        assert all(len(json.dumps(notes.extras)) < 1000 for _, notes in opened.descriptions_at(site.url("/page")))


def test_a_zyte_session_is_set_up_live_and_its_location_counts(site, crawl):
    module("scrapy_zyte_api")
    places = {}

    def api(seen):
        asked = json.loads(seen.body)
        session = asked["session"]["id"]
        for action in asked.get("actions", ()):
            places[session] = action["address"]["postalCode"]
        answer = {"url": asked["url"], "session": asked["session"], "browserHtml": f"<h1>{places.get(session)}</h1>"}
        return Reply(json.dumps(answer), headers={"Content-Type": "application/json"})

    def names(code, pages, **settings):
        done = crawl(
            Names,
            start_urls=[site.url(f"/{number}") for number in range(pages)],
            ADDONS={**ADDON["ADDONS"], "scrapy_zyte_api.Addon": 500},
            ZYTE_API_KEY="key",
            ZYTE_API_URL=site.url("/"),
            ZYTE_API_SESSION_ENABLED=True,
            ZYTE_API_SESSION_POOL_SIZE=1,
            ZYTE_API_SESSION_LOCATION={"postalCode": code},
            **settings,
        )
        return [item["name"] for item in done.items], len(site.take())

    site["/extract"] = api
    assert [names("111", 1), names("222", 1), names("111", 2)] == [(["111"], 2), (["222"], 2), (["111"] * 2, 2)]
    assert names("111", 2, BCACHE_OFFLINE=True) == (["111"] * 2, 0)


def test_the_integrations_import_none_of_their_packages():
    code = "import sys; from scrapy_bcache.integrations import playwright, responses; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "scrapy_bcache.integrations.playwright" in loaded
    assert {"playwright", "scrapy_playwright", "scrapy_zyte_api", "warcio"}.isdisjoint(loaded)
