"""Keys, queues and settings. None of these needs a browser."""

import copy
import marshal
import pickle
import runpy
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import pytest
import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import TextResponse
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import Settings
from scrapy.statscollectors import StatsCollector
from scrapy.utils.request import request_from_dict
from scrapy_selenium import SeleniumMiddleware, SeleniumRequest
from selenium.webdriver.support import expected_conditions as conditions

from scrapy_bcache import ConfigError
from scrapy_bcache.browser import NoDriver, UnstorableWait, rendering_key
from scrapy_bcache.crawl.addon import COMPONENTS
from scrapy_bcache.crawl.driver import Driver
from scrapy_bcache.rendering.caching import Browsers
from scrapy_bcache.rendering.handler import HANDLERS, install, on_scheduled
from scrapy_bcache.rendering.renderer import Rendering
from tests.support.crawling import reactor_loop
from tests.support.pages import Names

URL = "http://site.test/page"


def crawler_with(**settings):
    return Crawler(scrapy.Spider, {"DOWNLOAD_HANDLERS": HANDLERS, **settings})


def browsers_with(**settings):
    reactor_loop()
    crawler = crawler_with(**settings)
    for setting, path, priority in COMPONENTS:
        crawler.settings[setting][path] = priority
    crawler.stats = StatsCollector(crawler)
    return Browsers(Driver.of(crawler).crawl)


def key(request, **settings):
    browsers = browsers_with(**settings)
    return browsers.variant(request) if browsers.concerns(request) else ""


def queued(request):
    on_scheduled(request)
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


@pytest.mark.parametrize(
    "helpers",
    [
        "PRICE = ('id', 'VALUE')",
        "PRICE = {'by': 'id', 'value': 'VALUE'}",
        "class PRICE:\n    get = 'VALUE'",
        "NAME = 'VALUE'\ndef find(driver): return driver.find_element('id', NAME)\ndef PRICE(d): return find(d)",
    ],
)
def test_a_condition_counts_by_what_it_takes_from_a_module_of_the_project(helpers):
    def key_with(value):
        module = ModuleType("helpers")
        exec(helpers.replace("VALUE", value), vars(module))
        return key(SeleniumRequest(url=URL, wait_until=lambda driver: driver.get(module.PRICE)))

    assert key_with("price") == key_with("price") != key_with("reviews")


def test_each_rendering_has_its_own_key_which_is_the_same_in_every_process():
    keys = all_keys()
    code = f"from {__name__} import all_keys; print(all_keys())"
    assert len(set(keys)) == len(keys)
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(keys)


def test_keys_stay_what_stored_pages_have():
    present = conditions.presence_of_element_located(("id", "a"))
    assert key(SeleniumRequest(url=URL)) == "browser:741b930c139e9ce2e03427a8e7f6407c"
    assert key(SeleniumRequest(url=URL, wait_until=present)) == "browser:2c134076d7dfec581bb38ed9767132ab"


def wait_from(file, source):
    file.write_text(source)
    return runpy.run_path(str(file))["wait"]


def wait_key(wait):
    return key(SeleniumRequest(url=URL, wait_until=wait))


def test_a_custom_waits_key_follows_its_syntax_and_not_its_bytecode(tmp_path):
    source = "def wait(driver):\n    return len([row for row in driver.find_elements('id', f'{driver}')]) > 3\n"
    moved = "# A comment.\n\n" + source.replace("'", '"')
    texts = [source, moved, source.replace(">", "<")]
    first, same, other = (wait_key(wait_from(tmp_path / f"{n}.py", text)) for n, text in enumerate(texts))
    # Each version of Python compiles this differently, and all of them must arrive at this key.
    assert first == same == "browser:7276ca08d4750e7b25d8c41ff527593b" != other


def test_waits_differ_when_their_source_is_shared_edited_or_missing(tmp_path):
    waits = wait_from(tmp_path / "line.py", "wait = [lambda driver: driver.a, lambda driver: driver.b]")
    waits += [wait_from(tmp_path / "edited.py", f"wait = lambda driver: driver.{name}") for name in "cd"]
    waits += [eval(f"lambda driver: driver.{name}") for name in "ef"]
    assert len(set(map(wait_key, waits))) == 6


def test_blocked_resources_count_in_the_key_in_any_order():
    kinds = [[], "image", "image,font", ["Font", "image"]]
    none, one, two, same = (key(SeleniumRequest(url=URL), BCACHE_BLOCK_RESOURCES=each) for each in kinds)
    assert len({none, one, two}) == 3 and two == same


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
    assert key(request_, BCACHE_RENDER=render_all) == (rendering_key(URL) if rendered else "")


@pytest.mark.parametrize("wait", storable_waits())
def test_options_survive_a_pickled_queue_and_a_later_copy(wait):
    request = SeleniumRequest(url=URL, wait_until=wait, wait_time=3, script="a()", screenshot=True)
    restored = request_from_dict(pickle.loads(pickle.dumps(queued(request))))
    assert key(restored) == key(request)
    again = request_from_dict(pickle.loads(pickle.dumps(queued(restored.replace(dont_filter=True)))))
    assert key(again) == key(request)
    assert key(Request(URL, meta=restored.meta)) == ""
    assert key(SeleniumRequest(url=URL, meta=restored.meta)) == rendering_key(URL)


def test_a_copy_can_change_an_option_or_its_class():
    request = SeleniumRequest(url=URL, script="a()", wait_time=1)
    queued(request)
    assert key(request.replace(script=None)) == key(SeleniumRequest(url=URL, wait_time=1))
    assert key(request.replace(cls=Request)) == ""


def test_lambda_fails_clearly_only_when_it_is_stored():
    data = queued(SeleniumRequest(url=URL, wait_until=lambda driver: True))
    assert key(request_from_dict(copy.deepcopy(data))) != rendering_key(URL)
    with pytest.raises(UnstorableWait, match="module-level function"):
        pickle.dumps(data)


def test_hit_has_its_screenshot_and_can_be_queued_and_its_driver_stays_offline():
    selenium = browsers_with(BCACHE_OFFLINE=True)
    request = SeleniumRequest(url=URL, screenshot=True, wait_until=conditions.title_is("a"))
    selenium.unpack(request, SimpleNamespace(screenshot=b"\x89PNG"), None)
    assert request.meta["screenshot"] == b"\x89PNG"
    for meta, message in [(request.meta, "offline"), (pickle.loads(pickle.dumps(request.meta)), "outlived")]:
        with pytest.raises(NoDriver, match=message):
            meta["driver"].get(URL)
    assert key(request_from_dict(marshal.loads(marshal.dumps(queued(request))))) == key(request)


def test_spider_keeps_its_own_meta_named_driver():
    request = SeleniumRequest(url=URL, meta={"driver": "Senna"})
    Rendering.of(crawler_with()).fill_meta(request)
    assert queued(request)["meta"]["driver"] == "Senna"


def test_page_with_a_live_driver_is_not_cacheable():
    selenium = browsers_with()
    assert selenium.may_cache(SeleniumRequest(url=URL))
    assert not selenium.may_cache(SeleniumRequest(url=URL, meta={"bcache_driver": True}))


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


@pytest.mark.parametrize(("handlers", "cure"), [({"http": "later.Handler"}, "ADDONS"), ({}, HANDLERS["http"])])
def test_plain_page_is_never_keyed_as_rendered_when_our_handler_is_not_in_place(handlers, cure):
    with pytest.raises(ConfigError, match=cure):
        key(SeleniumRequest(url=URL), DOWNLOAD_HANDLERS=handlers)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BCACHE_BROWSERS", 0),
        ("BCACHE_BROWSERS", -1),
        ("BCACHE_BROWSERS", "many"),
        ("BCACHE_RENDER", "automatic"),
        ("BCACHE_BLOCK_RESOURCES", "image,pictures"),
    ],
)
def test_wrong_setting_is_named(site, crawl, name, value):
    with pytest.raises(ConfigError, match=f"{name} .*; use"):
        crawl(Names, start_urls=[site.url()], **{name: value})
