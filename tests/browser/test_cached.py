"""Rendered pages through the cache."""

import itertools

import scrapy
from scrapy_selenium import SeleniumRequest
from selenium.webdriver.support.expected_conditions import presence_of_element_located

from tests.support import peek
from tests.support.pages import product, spider
from tests.support.stateful import Shop

DRAW = """<script>setTimeout(() => document.body.insertAdjacentHTML(
    "beforeend", `<p id=late>late${location.hash}</p>`), 100)</script>"""
NO_BROWSER = {"SELENIUM_DRIVER_EXECUTABLE_PATH": "/nowhere/driver"}


def test_options_survive_a_hit_and_a_refetch_and_hits_start_no_browser(site, crawl, compact, policy, browser):
    site["/"] = product(0, extra=DRAW)

    async def start(self):
        wait, script = presence_of_element_located(("id", "late")), "late.append(' and scripted')"
        yield SeleniumRequest(url=site.url(), wait_until=wait, wait_time=10, script=script, screenshot=True)

    def parse(self, response):
        self.screenshot = response.meta["screenshot"]
        yield {"value": response.css(self.query).get()}

    Rendered = spider(parse, start=start)
    first = crawl(Rendered, query="h1::text", SELENIUM_DRIVER_NAME=browser)
    assert first.spider.screenshot.startswith(b"\x89PNG")
    assert compact().bytes_after > 1000
    hit = crawl(Rendered, query="h1::text", **NO_BROWSER)
    assert (hit.items, hit.spider.screenshot, hit.errors) == (first.items, first.spider.screenshot, [])
    edited = crawl(Rendered, query="#late::text", SELENIUM_DRIVER_NAME=browser)
    assert (edited.items, edited.stats["bcache/refetch"]) == ([{"value": "late and scripted"}], 1)
    assert edited.spider.screenshot.startswith(b"\x89PNG")
    assert (site.take().count("/"), compact(max_bytes=1).pages_deleted, peek.bodies(policy)) == (2, 1, [])


def test_plain_pages_scripts_and_fragments_are_separate_entries(site, crawl, chromium):
    site["/"] = "<p id=p>plain</p><script>p.textContent = 'drawn' + location.hash</script>"

    async def start(self):
        yield scrapy.Request(site.url())
        yield SeleniumRequest(url=site.url(), script="p.append('!')", dont_filter=True)
        for fragment in ("", "#/a", "#/b"):
            yield SeleniumRequest(url=site.url("/" + fragment), dont_filter=True)

    Kinds = spider(lambda self, response: {"text": response.find("p").text}, start=start)
    expected = sorted(["plain", "drawn!", "drawn", "drawn#/a", "drawn#/b"])
    for settings in ({"SELENIUM_DRIVER_NAME": chromium}, NO_BROWSER):
        assert sorted(item["text"] for item in crawl(Kinds, **settings).items) == expected


def test_a_live_driver_is_never_cached_and_goes_back_to_the_pool(site, crawl, policy, chromium):
    numbers = itertools.count()
    site["/"] = lambda seen: f"<title>{next(numbers)}</title>"

    async def start(self):
        for _ in range(3):
            yield SeleniumRequest(url=site.url(), meta={"bcache_driver": True}, dont_filter=True)

    Live = spider(lambda self, response: {"title": response.meta["driver"].title}, start=start)
    done = crawl(Live, SELENIUM_DRIVER_NAME=chromium, BCACHE_BROWSERS=1)
    assert (done.items, policy.exists()) == ([{"title": title} for title in "012"], False)


def test_autothrottle_adapts_to_rendered_pages(site, crawl, chromium):
    site["/"] = product(0)

    def parse(self, response):
        (slot,) = self.crawler.engine.downloader.slots.values()
        yield {"delay": slot.delay, "latency": response.meta["download_latency"]}

    throttle = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.001}
    (item,) = crawl(
        spider(parse), start_urls=[site.url()], BCACHE_RENDER=True, SELENIUM_DRIVER_NAME=chromium, **throttle
    ).items
    assert item["delay"] == item["latency"] > 0.001


def test_a_driver_first_opened_on_a_hit_finds_its_session_alive(site, crawl, chromium):
    shop = Shop(site)

    async def start(self):
        yield scrapy.Request(site.url("/entrar"), method="POST", body="usuario=ana&senha=x", callback=self.inside)

    def inside(self, response):
        yield SeleniumRequest(url=site.url("/ver"))

    def parse(self, response):
        live = response.meta["driver"].find_element("tag name", "h1").text if self.drives else None
        yield {"stored": response.css("h1::text").get(), "live": live}

    Driving = spider(parse, start=start, inside=inside)
    crawl(Driving, drives=False, SELENIUM_DRIVER_NAME=chromium)
    shop.sessions.clear()
    done = crawl(Driving, drives=True, SELENIUM_DRIVER_NAME=chromium)
    assert (done.items, done.stats["bcache/hit"], done.errors) == ([{"stored": "ana", "live": "ana"}], 2, [])
