"""Other choices get their own pages, whether or not any cookie shows them."""

import itertools
import json
import logging
import secrets

import pytest
import scrapy

from tests.commands.conftest import bcache as bcache
from tests.sessions.support import InTurn, chain, heading
from tests.support import peek
from tests.support.pages import Names, spider, starting_with
from tests.support.site import Reply, Site


def test_a_login_by_a_get_that_redirects(site, each_gets_its_own, bcache, tmp_path):
    users = {}

    def go(seen):
        users[sid := secrets.token_hex(24)] = seen.path[4:]
        return Reply("", 302, {"Location": "/account", "Set-Cookie": f"sid={sid}; Path=/"})

    site["/go/ann"] = site["/go/bob"] = go
    site["/account"] = lambda seen: heading("account of", users[seen.cookies["sid"]])
    each_gets_its_own(chain("/go/ann"), chain("/go/bob"))
    assert bcache("export", "test", tmp_path / "out.warc").code == 0
    assert b"account of" not in (tmp_path / "out.warc").read_bytes()


@pytest.fixture
def stores(visitors):
    visitors["/"] = lambda state, given: "<p>home</p>"
    visitors["/store"] = visitors["/postcode"] = lambda state, given: state.update(given)
    visitors["/offers"] = visitors["/tea"] = visitors["/jam"] = lambda state, given: heading("in", state.get("n"))


def test_a_get_that_changes_the_session_and_shows_no_sign(stores, each_gets_its_own):
    each_gets_its_own(*(chain("/", *choice, "/offers") for choice in (["/store?n=1"], ["/store?n=2"], [])))


def test_products_that_swap_their_stores(stores, each_gets_its_own):
    each_gets_its_own(
        chain("/", "/store?n=1", "/tea", "/store?n=2", "/jam"), chain("/", "/store?n=1", "/jam", "/store?n=2", "/tea")
    )


@pytest.mark.parametrize("step", ["/postcode n={}", "/store?n={}"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_step_that_is_a_sibling_of_the_page(stores, each_gets_its_own, step, order):
    trees = [{"/": {step.format(n): {}, "/tea": {}}} for n in (1, 2)]
    options = {"options": {"/tea": {"priority": -1}}, "CONCURRENT_REQUESTS": 1}
    each_gets_its_own(*[*trees, {"/": {"/tea": {}}}][::order], **options)


@pytest.mark.parametrize(
    "answer", ["<p class=ok>Saved</p>", Reply("", 302, {"Location": "/"})], ids=["read", "redirect"]
)
def test_a_sibling_that_chooses_and_whose_callback_only_reads_the_answer(site, stores, visitors, crawl, answer):
    visitors["/store"] = lambda state, given: state.update(given) or answer

    def parse(self, response):
        if self.store:
            yield response.follow(f"/store?n={self.store}", self.chosen, priority=1)
        yield response.follow("/tea", self.page)

    def chosen(self, response):
        self.logger.info(response.css(".ok::text").get())

    Choosing = spider(parse, chosen=chosen, page=Names.parse, start_urls=[site.url()])
    for store in 1, 2, None, 1:
        assert crawl(Choosing, store=store, CONCURRENT_REQUESTS=1, SCHEDULER=InTurn).items == [{"name": f"in {store}"}]


def test_a_step_that_has_moved_ahead_of_a_page(stores, grow):
    options = {"CONCURRENT_REQUESTS": 1, "SCHEDULER": InTurn}
    for step_priority, store in (-1, None), (1, 1):
        done = grow(
            {"/": {"/postcode n=1": {}, "/tea": {}}}, options={"/postcode n=1": {"priority": step_priority}}, **options
        )
        assert done.items == [{"asked": "/tea", "shown": f"in {store}"}]


def test_no_setting_is_advised_where_the_pages_that_missed_had_other_values(stores, grow):
    grow(chain("/", "/postcode n=1", "/tea"))
    (summary,) = (
        line for line in grow(chain("/", "/postcode n=2", "/tea")).logged(logging.INFO) if "The cache" in line
    )
    assert "other values" in summary and "/postcode" in summary and "BCACHE_" not in summary


@pytest.mark.parametrize(("ignored", "exported"), [([], False), (["sid"], True)])
def test_a_sessions_pages_are_exported_only_if_its_cookie_is_ignored(stores, grow, bcache, tmp_path, ignored, exported):
    grow(chain("/", "/tea"), BCACHE_IGNORE_COOKIES=ignored)
    assert bcache("export", "test", tmp_path / "out.warc").code == 0
    assert (b"in None" in (tmp_path / "out.warc").read_bytes()) is exported


def test_a_search_with_an_api_key_and_no_cookie(site, each_gets_its_own):
    searches = []
    site["/search"] = lambda seen: searches.append(seen.body.decode()) or "<p>ok</p>"
    site["/results"] = lambda seen: heading(searches[-1])
    key = {"DEFAULT_REQUEST_HEADERS": {"X-Api-Key": "k"}}
    each_gets_its_own(chain("/search q=tea", "/results"), chain("/search q=jam", "/results"), **key)


def test_a_scroll_that_sends_the_same_post_each_time(site, crawl):
    rows = iter([[1], [2], [3], [4], [5], []])
    site["/scroll"] = lambda seen: Reply(json.dumps(next(rows)), headers={"Content-Type": "application/json"})

    def parse(self, response, rows=()):
        if more := response.json():
            return response.request.replace(dont_filter=True, cb_kwargs={"rows": [*rows, *more]})
        return {"rows": rows}

    Scrolling = spider(parse, start=starting_with(scrapy.Request(site.url("/scroll"), method="POST", body="id=1")))
    for requests in 6, 0:
        assert (crawl(Scrolling).items, len(site.take())) == ([{"rows": [1, 2, 3, 4, 5]}], requests)


def test_the_order_of_repeated_parameters(site, each_gets_its_own):
    site["/list"] = lambda seen: heading(seen.path.replace("&", " "))
    each_gets_its_own(chain("/list?sort=name&sort=price"), chain("/list?sort=price&sort=name"))


@pytest.mark.parametrize("header", ["Referer", "User-Agent", "Sec-Fetch-Mode"])
def test_a_page_that_varies_by_a_header_that_keys_leave_out(site, crawl, header):
    site["/"] = lambda seen: Reply(heading(seen.headers[header]), headers={"Vary": header})
    for value, requests in ("a", 1), ("b", 1), ("a", 0), ("b", 0):
        done = crawl(spider(Names.parse, start=starting_with(scrapy.Request(site.url(), headers={header: value}))))
        assert (done.items, len(site.take())) == ([{"name": value}], requests)


def test_a_header_that_a_middleware_takes_from_the_meta_counts(site, crawl):
    class Language:
        def process_request(self, request):
            request.headers["Accept-Language"] = request.meta["language"]

    site["/"] = lambda seen: heading(seen.headers["Accept-Language"])
    for languages in ("de", "fr"), ("fr", "de"), ("it", "it"):
        requests = [scrapy.Request(site.url(f"/?{n}"), meta={"language": one}) for n, one in enumerate(languages)]
        parse = lambda self, response: {"n": response.url[-1], "in": response.css("h1::text").get()}  # noqa: E731
        done = crawl(spider(parse, start=starting_with(*requests)), DOWNLOADER_MIDDLEWARES={Language: 500})
        assert tuple(item["in"] for item in sorted(done.items, key=lambda item: item["n"])) == languages


@pytest.fixture
def proxies():
    made = Site(), Site()
    for number, proxy in enumerate(made):
        proxy["http://shop.example/"] = lambda seen, n=number: heading(n, seen.headers["Proxy-Authorization"])
    yield made
    for proxy in made:
        proxy.close()


def through(crawl, proxy, **settings):
    request = scrapy.Request("http://shop.example/", meta={"proxy": proxy})
    return crawl(spider(Names.parse, start=starting_with(request)), **settings)


def test_a_proxy_counts_by_its_host_and_its_user_and_is_not_stored(crawl, proxies, policy):
    urls = [proxy.origin.replace("//", f"//{user}:sesame@") for proxy in proxies for user in ("land-de", "land-fr")]
    expected = [through(crawl, url, cache=False).items for url in urls]
    for hits in None, 1:
        done = [through(crawl, url) for url in urls]
        assert [(one.items, one.stats.get("bcache/hit")) for one in done] == [(items, hits) for items in expected]
    assert not any(word in peek.everything(policy) for word in (b"land-de", b"sesame", proxies[0].origin[7:].encode()))


def test_a_proxy_may_be_left_out(crawl, proxies):
    first, second = (through(crawl, proxy.origin, BCACHE_IGNORE_PROXY=True) for proxy in proxies)
    assert (second.items, second.stats["bcache/hit"]) == (first.items, 1)


def test_proxies_that_a_middleware_rotates_count_until_the_user_says_otherwise(crawl, proxies):
    turns = itertools.cycle(proxies)
    for proxy in proxies:
        proxy["http://shop.example/"] = heading("the same")

    class Rotating:
        def process_request(self, request):
            request.meta["proxy"] = next(turns).origin

    options = {"start_urls": [f"http://shop.example/?{n}" for n in range(5)], "DOWNLOADER_MIDDLEWARES": {Rotating: 500}}
    crawl(Names, **options)
    done = crawl(Names, **options)
    assert "bcache/hit" not in done.stats
    assert any("set BCACHE_IGNORE_PROXY = True" in line for line in done.logged(logging.INFO))
    crawl(Names, BCACHE_IGNORE_PROXY=True, **options)
    assert crawl(Names, BCACHE_IGNORE_PROXY=True, **options).stats["bcache/hit"] == 5
