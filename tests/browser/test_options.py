"""The options of a SeleniumRequest, and live drivers."""

import time

import pytest
from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy_selenium import SeleniumRequest
from selenium.webdriver.support import expected_conditions as conditions

from scrapy_bcache.browser import NoDriver, RenderFailed, RenderRefused
from scrapy_bcache.rendering.renderer import Rendering
from scrapy_bcache.runtime.waiting import wait_while
from tests.browser.support import DYNAMIC, LATE, PNG, Fetcher, asked, browser_processes, in_turn, redirect, text
from tests.support.site import Reply, Site

LATE_ONE = conditions.presence_of_element_located(("id", "late"))
BRIEF = {"download_timeout": 2, "dont_retry": True}
OPTIONS = {"wait_until": LATE_ONE, "wait_time": 20, "screenshot": True, "script": "late.textContent += '!'"}


def test_options_work_and_survive_copies_but_do_not_spread(browser, site, other_site, fetch, tmp_path):
    site["/late"] = site["/lambda"] = site["/sleep"] = other_site["/late"] = LATE
    site["/retry"] = in_turn(Reply(LATE, 503), LATE)
    site["/away"] = redirect(other_site.url("/late"))
    site["/plain"] = site["/bare"] = site["/never"] = site["/broken"] = DYNAMIC
    site["/form"] = "<form method=post action=/sent><button id=go></button></form>"
    site["/sent"] = lambda seen: Reply(f"<p>{seen.method}</p>", 201)

    class Spider(Fetcher):
        def parse(self, response):
            yield from super().parse(response)
            if response.meta["name"] == "/late":
                meta = response.meta
                yield response.request.replace(meta={**meta, "name": "again"})
                yield Request(site.url("/plain"), meta={**meta, "name": "/plain"})
                yield SeleniumRequest(url=site.url("/bare"), meta={**meta, "name": "/bare"})

    site["/hop"] = "<script>setTimeout(() => location = '/late', 300)</script>"
    site["/app"] = DYNAMIC
    site["/api"] = lambda seen: seen.headers["Authorization"] or "nobody"
    call_api = "return fetch('/api').then(reply => reply.text()).then(text => p.textContent = text)"

    outcome = fetch(
        browser,
        SeleniumRequest(url=site.url("/hop"), wait_until=LATE_ONE),
        SeleniumRequest(url=site.url("/app"), script=call_api, headers={"Authorization": "key"}),
        *[SeleniumRequest(url=site.url(path), **OPTIONS) for path in ("/late", "/retry", "/away")],
        SeleniumRequest(url=site.url("/lambda"), wait_until=lambda driver: driver.find_element("id", "late")),
        SeleniumRequest(url=site.url("/sleep"), wait_time=1),
        SeleniumRequest(url=site.url("/form"), script="go.click()"),
        SeleniumRequest(url=site.url("/never"), wait_until=LATE_ONE, wait_time=0.1, meta={"max_retry_times": 1}),
        SeleniumRequest(url=site.url("/broken"), script="nothing()"),
        spider=Spider,
        JOBDIR=str(tmp_path),
    )

    got = outcome.got
    for name in ("/late", "/retry", "/away", "again"):
        assert (text(got[name]), got[name].meta["screenshot"][:4]) == ("late!", PNG)
    assert (text(got["/lambda"]), text(got["/sleep"])) == ("late", "late")
    assert (got["/form"].status, got["/form"].url, text(got["/form"])) == (201, site.url("/sent"), "POST")
    assert (text(got["/plain"]), text(got["/bare"])) == ("plain", "rendered")
    assert (got["/hop"].url, text(got["/hop"]), text(got["/app"])) == (site.url("/late"), "late", "key")
    assert "screenshot" not in got["/bare"].meta
    assert isinstance(got["/never"], RenderFailed) and "wait_until wasn't met" in str(got["/never"])
    assert isinstance(got["/broken"], RenderRefused) and len(asked(site, "/broken")) == 1
    assert (outcome.stats["scheduler/unserializable"], outcome.stats["scheduler/enqueued/memory"]) == (1, 1)
    assert (text(got["/never"].response), got["/never"].response.meta["name"]) == ("rendered", "/never")


def test_frames_blocked_resources_and_a_proxy_in_the_environment(browser, site, other_site, fetch, monkeypatch):
    site["/outer"] = f"<p>outer</p><iframe id=f src={other_site.url('/inner')}></iframe>"
    other_site["/inner"] = DYNAMIC
    site["/slow"] = lambda seen: (time.sleep(0.4), DYNAMIC)[-1]
    site["/adds"] = "<body onload=\"setTimeout(() => document.body.innerHTML = '<iframe id=f src=/slow>', 200)\">"
    site["/heavy"] = (
        "<link rel=stylesheet href=/style><style>@font-face {font-family: f; src: url(/font)}</style>"
        "<p style='font-family: f; background: url(/background)'>text</p>"
        "<img src=/image><video src=/video autoplay></video><script src=/script></script>"
    )
    later = "return new Promise(done => Object.assign(new Image(), {onerror: () => done(), src: '/later'}))"
    frame = conditions.frame_to_be_available_and_switch_to_it(("id", "f"))
    proxy = Site()
    proxy[site.url("/proxied")] = "<p>from the proxy</p>"
    monkeypatch.setenv("http_proxy", proxy.origin)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    direct = {"proxy": None}

    got = fetch(
        browser,
        SeleniumRequest(url=site.url("/outer"), wait_until=frame, script="p.append('!')", meta=direct),
        SeleniumRequest(url=site.url("/adds"), wait_until=frame, meta=direct),
        SeleniumRequest(url=site.url("/outer?sold"), wait_until=LATE_ONE, meta={**direct, **BRIEF}),
        SeleniumRequest(url=site.url("/heavy"), script=later, meta=direct),
        SeleniumRequest(url=site.url("/proxied")),
        BCACHE_BLOCK_RESOURCES="image, media,font",
    ).got
    proxy.close()

    assert (got["/outer"].url, text(got["/outer"]), text(got["/adds"])) == (site.url("/outer"), "rendered!", "rendered")
    assert text(got["/outer?sold"].response) == "outer"
    pages = {"/favicon.ico", "/outer", "/outer?sold", "/adds", "/slow", "/heavy"}
    assert set(site.take()) - pages == {"/style", "/script"}
    assert text(got["/proxied"]) == "from the proxy"


class Ignoring:
    def process_response(self, request, response):
        if request.url.endswith("/ignored"):
            raise IgnoreRequest
        return response


class Driving(Fetcher):
    async def start(self):
        self.got = {}
        for url in self.requests:
            yield SeleniumRequest(url=url, meta={"bcache_driver": True})

    async def parse(self, response):
        driver = self.driver = response.meta["driver"]
        driver.find_element("id", "p").click()
        self.got[response.url] = driver.find_element("id", "p").text
        Rendering.of(self.crawler).release(response.request)
        if response.url.endswith("/first"):
            await self.crawler.engine.download_async(response.request.replace(url=response.urljoin("/side")))
            yield response.request.replace(url=response.urljoin("/last"))


def test_live_driver_comes_back_however_the_response_ends(browser, site, other_site, fetch):
    page = "<p id=p onclick='this.textContent = location.pathname'>click</p>"
    site["/first"] = site["/side"] = site["/last"] = site["/ignored"] = page
    site["/retry"] = in_turn(Reply(page, 503), page)
    site["/refresh"] = page + "<meta http-equiv=refresh content='50; url=/landed'>"
    site["/landed"] = page
    urls = [site.url(path) for path in ("/retry", "/ignored", "/refresh", "/first")]

    # With this timeout, a driver that was lost would hold up the only browser beyond the test's patience.
    outcome = fetch(browser, *urls, spider=Driving, DOWNLOADER_MIDDLEWARES={Ignoring: 10}, DOWNLOAD_TIMEOUT=900)

    assert outcome.got == {site.url(path): path for path in ("/retry", "/landed", "/first", "/last")}
    with pytest.raises(NoDriver, match="went back to the pool"):
        outcome.spider.driver.refresh()


def test_drivers_that_nobody_asked_for_open_their_own_pages_and_keep_their_places(chromium, site, fetch):
    site["/a"] = site["/b"] = "<iframe id=f src=/frame></iframe>"
    site["/frame"] = "<p id=p onclick='this.append(top.location.pathname)'>at </p>"
    arrived, clicked = [], []

    async def both(names, name):
        names.append(name)
        await wait_while(lambda: len(names) < 2)

    class Interleaved(Fetcher):
        async def parse(self, response):
            await both(arrived, response.url)
            driver = response.meta["driver"]
            driver.execute_script("open('/frame')")
            driver.switch_to.frame("f")
            element = driver.find_element("id", "p")
            await both(clicked, response.url)
            element.click()
            self.got[response.meta["name"]] = element.text, driver.title, len(driver.window_handles)
            driver.quit()

    requests = [SeleniumRequest(url=site.url(path), script="document.title = 'scripted'") for path in ("/a", "/b")]
    outcome = fetch(chromium, *requests, spider=Interleaved)

    assert outcome.got == {path: (f"at {path}", "scripted", 2) for path in ("/a", "/b")}, outcome.errors
    assert not browser_processes()


def test_driver_is_recalled_from_a_callback_that_waits_for_its_own_browser(chromium, site, fetch):
    site["/a"] = site["/b"] = DYNAMIC
    kept = SeleniumRequest(url=site.url("/a"), meta={"bcache_driver": True, "download_timeout": 3})

    class Greedy(Fetcher):
        async def parse(self, response):
            self.got["/a"] = response
            response.meta["driver"].refresh()
            self.got["/b"] = await self.crawler.engine.download_async(SeleniumRequest(url=site.url("/b")))

    got = fetch(chromium, kept, spider=Greedy).got

    assert text(got["/b"]) == "rendered"
    with pytest.raises(NoDriver, match="taken back"):
        got["/a"].meta["driver"].refresh()
