"""A new page below replayed ones is right at the first try, although the server has forgotten their session."""

import base64
import json
import logging
import secrets
from urllib.parse import urlencode

import pytest
import scrapy

from tests.sessions.support import chain, heading
from tests.support.pages import spider, starting_with
from tests.support.site import Reply, Site

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
# How a spider sends a token back, and where the server looks for it.
WAYS = {
    "bearer": (
        lambda token: {"headers": {"Authorization": "Bearer " + token}},
        lambda seen: seen.headers["Authorization"][7:],
    ),
    "header": (lambda token: {"headers": {"X-Csrf": token}}, lambda seen: seen.headers["X-Csrf"]),
    "cookie": (lambda token: {"cookies": {"auth": token}}, lambda seen: seen.cookies["auth"]),
}


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("way", WAYS)
def test_a_token_that_the_spider_has_copied(site, crawl, way, method):
    (send, read), tokens = WAYS[way], []
    site["/token"] = lambda seen: (
        tokens.append("t1" + secrets.token_hex(16)) or Reply(json.dumps({"token": tokens[-1]}), 200, JSON)
    )
    site["/item"] = lambda seen: heading(seen.path) if read(seen) in tokens else Reply("", 401)

    def parse(self, response):
        yield from (
            response.follow(f"/item?{n}", self.item, **send(response.json()["token"])) for n in range(self.count)
        )

    def item(self, response):
        yield {"name": response.css("h1::text").get()}

    Api = spider(parse, item=item, start=starting_with(scrapy.Request(site.url("/token"), method=method)))
    crawl(Api, count=2)
    tokens.clear()
    site.take()
    for requests in ["/item?2", "/item?3", "/token"], []:
        assert (crawl(Api, count=4).items, site.take()) == ([{"name": f"/item?{n}"} for n in range(4)], requests)


@pytest.mark.parametrize("field", ["csrf", "__VIEWSTATE"])
def test_a_base64_token_in_a_form(site, visitors, crawl, compact, field):
    def form(state, given):
        state["token"] = base64.b64encode(secrets.token_bytes(40) + b"\xfb\xff\xfe").decode()
        return f"<form method=post action=/find><input type=hidden name={field} value='{state['token']}'></form>"

    visitors["/"] = form
    visitors["/find"] = lambda state, given: (
        heading(given["q"]) if given[field] == state.get("token") else Reply("", 403)
    )

    def parse(self, response):
        token = response.css("input::attr(value)").get()
        for word in self.words:
            body = urlencode({field: token, "q": word})
            yield response.follow("/find", self.found, method="POST", body=body, headers=FORM)

    Finding = spider(parse, found=lambda self, response: {"q": response.css("h1::text").get()}, start_urls=[site.url()])
    crawl(Finding, words="a")
    compact()
    visitors.sessions.clear()
    assert crawl(Finding, words="ab").items == [{"q": "a"}, {"q": "b"}]


def test_a_store_that_was_chosen_by_a_get(site, visitors, grow):
    visitors["/"] = visitors["/store"] = lambda state, given: state.update(given)
    visitors["/tea"] = visitors["/jam"] = visitors["/rye"] = lambda state, given: heading(state.get("n"))
    grow({"/": {"/store?n=1": {"/tea": {}, "/jam": {}}}})
    visitors.sessions.clear()
    done = grow({"/": {"/store?n=1": {"/tea": {}, "/jam": {}, "/rye": {}}}})
    assert ([item["shown"] for item in done.items], site.take()) == (["1"] * 3, ["/", "/rye", "/store?n=1"])
    assert any("2 requests were sent again" in line for line in done.logged(logging.INFO))


def test_a_cart_that_three_sibling_posts_have_filled(site, visitors, grow):
    visitors["/"] = lambda state, given: None
    visitors["/add"] = lambda state, given: state.update(given)
    visitors["/cart"] = lambda state, given: heading(*sorted(state))
    posts = {f"/add {name}=1": {} for name in "abc"}
    options = {"options": {"/cart": {"priority": -1}}, "CONCURRENT_REQUESTS": 1}
    grow({"/": posts}, **options)
    visitors.sessions.clear()
    done = grow({"/": {**posts, "/cart": {}}}, **options)
    assert (done.items[0]["shown"], site.take()) == ("a b c", ["/", "/add", "/add", "/add", "/cart"])


@pytest.mark.parametrize("status", [403, 404])
def test_a_stale_value_in_a_url_is_warned_of_and_the_next_crawl_is_right(site, crawl, status):
    build = ["one"]
    site["/"] = lambda seen: heading(build[0])
    site["/data"] = lambda seen: heading(seen.path[-1]) if build[0] in seen.path else Reply("", status)

    def parse(self, response):
        yield from (
            response.follow(f"/data?{response.css('h1::text').get()}={n}", self.data) for n in range(self.count)
        )

    Next = spider(parse, data=lambda self, response: {"n": response.css("h1::text").get()}, start_urls=[site.url()])
    crawl(Next, count=1)
    build[0] = "two"
    assert any("something stale" in line for line in crawl(Next, count=2).warnings)
    assert crawl(Next, count=2).items == [{"n": "0"}, {"n": "1"}]
    site.take()
    assert (len(crawl(Next, count=2).items), site.take()) == (2, [])


@pytest.mark.parametrize(("meta", "times"), [({"dont_retry": True}, 1), ({}, 3)])
def test_a_step_that_fails_is_sent_as_often_as_scrapy_would_send_it(site, visitors, grow, meta, times):
    visitors["/"] = visitors["/order"] = visitors["/page"] = lambda state, given: None
    options = {"options": {"/order x=1": {"meta": meta}}}
    grow(chain("/", "/order x=1"), **options)
    site["/order"] = Reply("", 503)
    grow({"/": {"/order x=1": {f"/page?{n}": {} for n in range(40)}}}, **options)
    assert site.take() == ["/", *["/order"] * times]


def test_nothing_is_sent_again_for_another_site(site, visitors, crawl):
    visitors["/"] = lambda state, given: None
    other = Site()
    other["/"] = heading("other")
    Leaving = spider(lambda self, r: [r.follow(url, self.there) for url in self.urls], there=lambda self, r: {"a": 1})
    crawl(Leaving, start_urls=[site.url()], urls=[])
    site.take()
    assert (crawl(Leaving, start_urls=[site.url()], urls=[other.url()]).items, site.take()) == ([{"a": 1}], [])
    other.close()


def test_a_cookie_that_a_304_leaves_out_is_not_taken_for_live(site, visitors, grow):
    def home(seen):
        return Reply("", 304) if seen.headers["If-None-Match"] else with_cookie(seen)

    visitors["/"] = lambda state, given: state.update(is_open=True) or Reply("<p>home</p>", headers={"ETag": '"1"'})
    visitors["/page"] = lambda state, given: heading(state.get("is_open"))
    with_cookie, site["/"] = site.pages["/"], home
    grow(chain("/", "/page"))
    visitors.sessions.clear()
    assert [item["shown"] for item in grow(chain("/", "/page"), BCACHE_REFRESH=True).items] == ["True"]


def test_a_login_that_now_shows_its_form_again_stops_its_downloads(site, grow):
    site["/login"] = Reply("<p>welcome</p>", headers={"Set-Cookie": "user=ann"})
    site["/page"] = lambda seen: heading(seen.cookies.get("user"))
    grow(chain("/login password=x", "/page?1"))
    site["/login"] = "<form>wrong password</form>"
    done = grow({"/login password=x": {"/page?1": {}, "/page?2": {}}})
    assert [item["shown"] for item in done.items] == ["ann"]
    assert any("no longer sets its cookie" in line for line in done.errors)


def test_a_link_that_gives_500_does_not_have_the_posts_sent_again(site, visitors, grow):
    visitors["/"] = visitors["/acknowledge"] = lambda state, given: None
    site["/broken"] = Reply("", 500)
    tree = chain("/", *(f"/acknowledge n={n}" for n in range(3)), "/broken")
    grow(tree, RETRY_ENABLED=False)
    grow(tree, RETRY_ENABLED=False)
    assert site.take() == ["/broken"]


def test_a_withdrawn_products_post_blocks_no_other_download(site, visitors, grow):
    visitors["/"] = visitors["/stock"] = lambda state, given: None
    visitors["/page"] = lambda state, given: heading("page")
    options = {"options": {"/page": {"priority": -1}}, "CONCURRENT_REQUESTS": 1}
    grow({"/": {"/stock n=1": {}}}, **options)
    site["/stock"] = Reply("", 404)
    assert len(grow({"/": {"/stock n=1": {}, "/page": {}}}, **options).items) == 1
