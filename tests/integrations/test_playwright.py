"""scrapy-playwright, on the system's Chromium."""

import shutil

import pytest
import scrapy

from tests.support.needs import need
from tests.support.pages import product, spider, starting_with
from tests.support.servers import module
from tests.support.site import Reply

DRAW = """<button onclick="document.querySelector('h1').append(' clicked')"></button><script>
document.querySelector('h1').append(` in ${navigator.language}${location.hash}`)</script>"""
LOGIN = "<form method=post action=/enter><input name=user><button></button></form>"


@pytest.fixture
def method():
    module("scrapy_playwright")
    from scrapy_playwright.page import PageMethod

    return PageMethod


@pytest.fixture
def play(crawl, method):
    chromium = shutil.which("chromium")
    need(chromium, "Debian's chromium is not installed")
    settings = {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": chromium},
        "PLAYWRIGHT_PROCESS_REQUEST_HEADERS": None,
    }
    return lambda spider_class, **keywords: crawl(spider_class, **settings, **keywords)


def rendered(url, callback=None, *methods, **meta):
    meta = {f"playwright_{name}": value for name, value in meta.items()}
    return scrapy.Request(url, callback, meta={"playwright": True, "playwright_page_methods": methods, **meta})


def pages(site):
    return [path for path in site.take() if path != "/favicon.ico"]


def test_each_rendering_is_a_page_that_replays_and_shrinks(site, crawl, play, compact, method):
    site["/"], site["/moved"] = product(0, extra=DRAW), Reply("", 302, {"Location": "/"})
    shots = []

    async def start(self):
        yield scrapy.Request(site.url(), dont_filter=True)
        for request in [
            rendered(site.url(), context_kwargs={"locale": "en"}),
            rendered(site.url("/#part")),
            rendered(site.url("/moved")),
            rendered(site.url(), context="german", context_kwargs={"locale": "de"}),
            rendered(site.url(), None, method("dispatch_event", "button", "click"), method("evaluate", "({a: [1]})")),
            rendered(site.url(), None, method("wait_for_selector", "h1"), method("screenshot")),
        ]:
            yield request.replace(dont_filter=True)

    def parse(self, response):
        results = [each.result for each in response.meta.get("playwright_page_methods", ())]
        shots.extend(result for result in results if isinstance(result, bytes))
        results = [result if isinstance(result, dict | None) else bool(result) for result in results]
        meta = {name: response.meta.get(name) for name in ("playwright_context", "redirect_urls")}
        yield {"url": response.url, "name": response.css("h1::text").getall(), "results": results, **meta}

    Spider = spider(parse, start=start)
    expected = play(Spider, cache=False).items
    assert {"".join(item["name"]) for item in expected} == {
        "Name 0" + drawn for drawn in ("", " in en", " in en#part", " in de", " in en clicked")
    }
    crawl(spider(parse), start_urls=[site.url()])
    assert play(Spider).items == expected
    site.take()
    assert compact().pages_trimmed == 7
    assert (play(Spider).items, pages(site)) == (expected, [])
    assert shots[1] == shots[2] and shots[2].startswith(b"\x89PNG")


def test_a_context_is_as_its_replayed_requests_left_it(site, play, method):
    site["/login"] = LOGIN
    site["/enter"] = lambda seen: Reply(
        "", 303, {"Location": "/home", "Set-Cookie": f"{seen.body.decode()}-0123456789abcdef"}
    )
    site["/home"] = "<h1>Welcome</h1>"
    site["/account"] = lambda seen: f"<h1>{seen.cookies.get('user', '')[:3]}</h1>{DRAW}"

    async def start(self):
        steps = method("fill", "input", self.user), method("press", "input", "Enter"), method("wait_for_url", "**/home")
        yield rendered(site.url("/login"), self.inside, *steps, context_kwargs={"locale": "de"})

    def inside(self, response):
        yield from (rendered(site.url(f"/account?{number}")) for number in range(self.pages))

    Spider = spider(lambda self, response: {"name": response.css("h1::text").get()}, start=start, inside=inside)
    for user in ("ann", "bob"):
        assert play(Spider, user=user, pages=1).items == [{"name": f"{user} in de"}]
    site.take()
    assert play(Spider, user="ann", pages=2).items == [{"name": "ann in de"}] * 2
    assert pages(site) == ["/account?1", "/enter", "/home", "/login"]


def test_what_needs_the_live_page_goes_round_the_cache(site, play, method, tmp_path):
    site["/"] = site["/next"] = site["/named"] = product(0)
    heard = []

    async def note(page):
        heard.append("method")

    async def start(self):
        yield rendered(site.url("/?page"), self.live, include_page=True)
        yield rendered(site.url("/?shot"), None, method("screenshot", path=tmp_path / "shot.png"), context="a")
        yield rendered(site.url("/?code"), None, method(note), context="b")
        yield rendered(
            site.url("/?event"), page_event_handlers={"load": lambda page: heard.append("event")}, context="b"
        )

    async def live(self, response):
        page = response.meta["playwright_page"]
        yield {"title": await page.title()}
        await page.close()
        yield rendered(site.url("/next"))
        yield scrapy.Request(site.url("/named"), meta={"playwright": True, "bcache_user": "nobody"})

    Spider = spider(lambda self, response: None, start=start, live=live)
    play(Spider)
    (tmp_path / "shot.png").unlink()
    site.take()
    assert play(Spider).items == [{"title": "Product 0"}]
    assert pages(site) == ["/?code", "/?event", "/?page", "/?shot", "/next"]
    assert (sorted(heard), (tmp_path / "shot.png").exists()) == (["event"] * 2 + ["method"] * 2, True)


def test_a_page_that_no_browser_drew_is_not_stored_as_rendered(site, crawl):
    site["/"] = product(0)
    for _ in range(2):
        crawl(spider(lambda self, response: None, start=starting_with(rendered(site.url()))))
    assert site.take() == ["/", "/"]
