"""Keys, queues and settings. None of these needs a browser."""

import copy
import marshal
import pickle
import subprocess
import sys

import pytest
import scrapy
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import TextResponse
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import Settings
from scrapy.utils.request import request_from_dict
from scrapy_selenium import SeleniumMiddleware, SeleniumRequest
from selenium.webdriver.support import expected_conditions as conditions

from scrapy_bcache.browser import NoDriver, UnstorableWait, visit_key
from scrapy_bcache.errors import ConfigError
from scrapy_bcache.rendering.renderer import HANDLERS, Rendering, install

URL = "http://site.test/page"


def crawler_with(**settings):
    return Crawler(scrapy.Spider, settings)


def key(request, **settings):
    return Rendering.of(crawler_with(**settings)).key(request)


def queued(request):
    crawler = crawler_with()
    Rendering.of(crawler)
    crawler.signals.send_catch_log(signals.request_scheduled, request=request, spider=None)
    return request.to_dict()


def has_title(driver):
    return driver.title


class HasText:
    def __init__(self, text):
        self.text = text

    def __call__(self, driver):
        return self.text in driver.page_source

    def condition(self):
        return lambda driver: self.text in driver.page_source


def lambda_for_title(title):
    return lambda driver: driver.title == title


def storable_waits():
    present = conditions.presence_of_element_located
    return [
        present(("id", "a")),
        present(("id", "b")),
        conditions.visibility_of_element_located(("id", "a")),
        conditions.element_to_be_clickable(("id", "a")),
        conditions.text_to_be_present_in_element(("id", "a"), "x"),
        conditions.any_of(present(("id", "a")), conditions.title_is("x")),
        conditions.any_of(present(("id", "a")), conditions.title_is("y")),
        has_title,
        HasText("a"),
        HasText("b"),
    ]


def all_keys():
    lambdas = [
        lambda driver: driver.title == "a",
        lambda driver: driver.title == "b",
        lambda driver: driver.title in {"a", "b", "c"},
        *map(lambda_for_title, "ab"),
        *[HasText(text).condition() for text in "ab"],
    ]
    options = [{}, {"script": "a()"}, {"script": "b()"}, {"screenshot": True}, {"wait_time": 1}]
    options += [{"wait_until": wait} for wait in storable_waits() + lambdas]
    requests = [SeleniumRequest(url=URL, **each) for each in options]
    requests += [Request(URL), SeleniumRequest(url=URL + "#/a"), SeleniumRequest(url=URL + "#/b")]
    return [key(request) for request in requests]


def test_each_rendering_has_its_own_key_which_is_the_same_in_every_process():
    keys = all_keys()
    code = f"from {__name__} import all_keys; print(all_keys())"
    assert len(set(keys)) == len(keys)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(keys)


@pytest.mark.parametrize(
    ("request_", "render_all", "rendered"),
    [
        (Request(URL), False, False),
        (Request(URL), True, True),
        (Request(URL, meta={"bcache_render": True}), False, True),
        (Request(URL, meta={"bcache_render": False}), True, False),
        (Request(URL, callback=NO_CALLBACK), True, False),
        (Request(URL, method="POST"), True, False),
        (Request("http://site.test/robots.txt"), True, False),
        (Request("data:,text"), True, False),
        (SeleniumRequest(url=URL), False, True),
        (SeleniumRequest(url=URL, method="POST"), False, False),
    ],
)
def test_which_requests_are_rendered(request_, render_all, rendered):
    assert key(request_, BCACHE_RENDER=render_all) == (visit_key(URL) if rendered else "")


@pytest.mark.parametrize("wait", storable_waits())
def test_options_survive_a_pickled_queue_and_a_later_copy(wait):
    request = SeleniumRequest(url=URL, wait_until=wait, wait_time=3, script="a()", screenshot=True)
    restored = request_from_dict(pickle.loads(pickle.dumps(queued(request))))
    assert key(restored) == key(request)
    again = request_from_dict(pickle.loads(pickle.dumps(queued(restored.replace(dont_filter=True)))))
    assert key(again) == key(request)
    assert key(Request(URL, meta=restored.meta)) == ""
    assert key(SeleniumRequest(url=URL, meta=restored.meta)) == visit_key(URL)


def test_a_copy_can_change_an_option_or_its_class():
    request = SeleniumRequest(url=URL, script="a()", wait_time=1)
    queued(request)
    assert key(request.replace(script=None)) == key(SeleniumRequest(url=URL, wait_time=1))
    assert key(request.replace(cls=Request)) == ""


def test_lambda_fails_clearly_only_when_it_is_stored():
    data = queued(SeleniumRequest(url=URL, wait_until=lambda driver: True))
    assert key(request_from_dict(copy.deepcopy(data))) != visit_key(URL)
    with pytest.raises(UnstorableWait, match="module-level function"):
        pickle.dumps(data)


def test_hit_has_its_screenshot_and_no_driver_and_can_be_queued():
    rendering = Rendering.of(crawler_with())
    request = SeleniumRequest(url=URL, screenshot=True, wait_until=conditions.title_is("a"))
    rendering.on_hit(request, b"\x89PNG")
    assert request.meta["screenshot"] == b"\x89PNG"
    for meta in (request.meta, pickle.loads(pickle.dumps(request.meta))):
        with pytest.raises(NoDriver, match="bcache_driver"):
            meta["driver"].get(URL)
    assert key(request_from_dict(marshal.loads(marshal.dumps(queued(request))))) == key(request)


def test_spider_keeps_its_own_meta_named_driver():
    request = SeleniumRequest(url=URL, meta={"driver": "Senna"})
    Rendering.of(crawler_with()).on_hit(request, None)
    assert queued(request)["meta"]["driver"] == "Senna"


def test_page_with_a_live_driver_is_not_cacheable():
    rendering = Rendering.of(crawler_with())
    assert rendering.cacheable(SeleniumRequest(url=URL))
    assert not rendering.cacheable(SeleniumRequest(url=URL, meta={"bcache_driver": True}))


@pytest.mark.parametrize("priority", ["project", "cmdline"])
@pytest.mark.parametrize(
    "old",
    [
        "scrapy_selenium.SeleniumMiddleware",
        "scrapy_selenium.middlewares.SeleniumMiddleware",
        SeleniumMiddleware,
    ],
)
def test_install_changes_only_the_handlers_and_the_old_middleware(old, priority):
    mine = {
        "DOWNLOADER_MIDDLEWARES": {old: 800, "my.Middleware": 1},
        "DOWNLOAD_HANDLERS": {"https": "my.Handler"},
    }
    settings = Settings()
    settings.setdict(mine, priority)
    before = settings.copy_to_dict()
    install(settings)
    install(settings)
    changed = {name for name, value in settings.copy_to_dict().items() if before.get(name) != value}
    assert changed == {*mine, "BCACHE_WRAPPED_HANDLERS"}
    assert dict(settings["DOWNLOADER_MIDDLEWARES"]) == {old: None, "my.Middleware": 1}
    assert dict(settings["DOWNLOAD_HANDLERS"]) == HANDLERS
    assert settings["BCACHE_WRAPPED_HANDLERS"] == {"https": "my.Handler"}


def test_projects_own_handler_still_gets_plain_requests(site, fetch):
    calls = []

    class Mine:
        lazy = True

        async def download_request(self, request):
            return TextResponse(request.url, body=b"mine")

        async def close(self):
            calls.append("closed")

    got = fetch(None, Request(site.url("/")), DOWNLOAD_HANDLERS={"http": Mine}).got
    assert (got["/"].text, calls, site.seen) == ("mine", ["closed"], [])


def test_plain_page_is_never_keyed_as_rendered_when_our_handler_was_replaced():
    with pytest.raises(ConfigError, match="ADDONS"):
        key(SeleniumRequest(url=URL), DOWNLOAD_HANDLERS={"http": "later.Handler"})


@pytest.mark.parametrize("size", [0, -1, "many"])
def test_wrong_pool_size_is_named(size):
    with pytest.raises(ConfigError, match="BCACHE_BROWSERS"):
        Rendering.of(crawler_with(BCACHE_BROWSERS=size))
