"""An unchanged rerun sends nothing, and an edit costs what it adds."""

import json
import random
import secrets
import time
from collections import Counter

import pytest
import scrapy

from scrapy_bcache import Policy
from tests.sessions.support import heading
from tests.support import peek
from tests.support.pages import filler, spider, starting_with
from tests.support.site import Reply

COOKIES = {
    "a constant": lambda seen: "lang=en",
    "a trial group": lambda seen: None if "group" in seen.cookies else f"group={random.choice('ab')}",
    "one for each page": lambda seen: f"seen{seen.path.rpartition('?')[2]}=1",
    "a session": lambda seen: None if "sid" in seen.cookies else f"sid={secrets.token_hex(16)}",
    "a load balancer's": lambda seen: f"AWSALB={secrets.token_hex(32)}",
}


def serve_linked(site, cookie, pages=40):
    """Each of the first pages links to three others, and in its footer to one that has no links."""

    def page(seen):
        time.sleep(random.random() / 300)
        number = int(seen.path.rpartition("?")[2])
        links = "".join(f"<a href=/p?{(number * step + 1) % pages}></a>" for step in (1, 3, 7))
        links += f"<link href=/p?{100 + number % 20}>"
        return Reply(heading(number) + links * (number < pages), headers={"Set-Cookie": cookie(seen)})

    site["/p"] = page
    site["/stock"] = lambda seen: Reply(heading(seen.body.decode()), headers={"Set-Cookie": cookie(seen)})


class Linked(scrapy.Spider):
    name = "linked"
    links, posts, starts = "a", False, range(10)

    async def start(self):
        for number in self.starts:
            yield scrapy.Request(f"{self.origin}/p?{number}", dont_filter=True)

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        yield from (response.follow(link) for link in response.css(self.links).xpath("@href").getall())
        if self.posts and "/p?" in response.url:
            yield response.follow("/stock", method="POST", body=response.url.rpartition("?")[2])


@pytest.mark.parametrize(("cookie", "posts"), [*((name, False) for name in COOKIES), ("a load balancer's", True)])
@pytest.mark.parametrize("concurrency", [1, 16])
def test_an_unchanged_rerun_sends_nothing(site, crawl, cookie, posts, concurrency):
    serve_linked(site, COOKIES[cookie])
    options = {"origin": site.origin, "posts": posts, "CONCURRENT_REQUESTS": concurrency}
    expected = crawl(Linked, **options).items
    assert len(site.take()) == len(expected) >= 40
    for offline in False, True:
        assert (crawl(Linked, BCACHE_OFFLINE=offline, **options).items, site.take()) == (expected, [])


def test_so_does_one_of_pages_with_more_links_than_scrapy_takes_at_a_time(site, crawl):
    """A link that waits for its turn among CONCURRENT_ITEMS mustn't be overtaken by one that has lost to it."""
    serve_linked(site, COOKIES["a session"], pages=100)
    options = {"origin": site.origin, "starts": [0], "CONCURRENT_ITEMS": 1}
    expected = crawl(Linked, **options).items
    site.take()
    assert (crawl(Linked, **options).items, site.take()) == (expected, [])


@pytest.mark.parametrize("edit", [{"starts": [0, *range(100, 120)]}, {"links": "a, link"}], ids=["starts", "links"])
@pytest.mark.parametrize("ignored", [[], ["sid"]], ids=["a session", "an ignored cookie"])
def test_twenty_more_pages_cost_those_and_their_ancestors_in_a_session(site, crawl, edit, ignored):
    serve_linked(site, COOKIES["a session"])
    options = {"origin": site.origin, "starts": [0], "BCACHE_IGNORE_COOKIES": ignored}
    expected = crawl(Linked, cache=False, **options | edit).items
    crawl(Linked, **options)
    site.take()
    assert crawl(Linked, **options | edit).items == expected
    sent, new = site.take(), [f"/p?{n}" for n in range(100, 120)]
    ancestors = Counter(sent) - Counter(new)
    assert [path for path in sent if path in new] == new
    assert not ancestors if ignored else ancestors - Counter({"/p?0": 1}) <= Counter(f"/p?{n}" for n in range(40))
    assert (crawl(Linked, **options | edit).items, site.take()) == (expected, [])


def test_an_interrupted_crawl_goes_on_where_it_stopped(site, crawl):
    serve_linked(site, COOKIES["a load balancer's"])
    options = {"origin": site.origin, "starts": [0], "CONCURRENT_REQUESTS": 2}
    expected = crawl(Linked, cache=False, **options).items
    site.take()
    crawl(Linked, CLOSESPIDER_PAGECOUNT=15, **options)
    first = site.take()
    assert crawl(Linked, **options).items == expected
    assert len(first) < 30 and {*first} & {*site.take()} <= {"/p?0"}


def test_a_graphql_query_is_no_step(visitors, grow, compact, policy):
    visitors["/"] = visitors["/graphql"] = lambda state, given: "<p>hello</p>"
    visitors["/page"] = lambda state, given: heading("page") + filler(0)
    grow({"/": {"/graphql " + json.dumps({"query": "query Shoes { shoes { id } }"}): {"/page": {}}}})
    compact()
    assert not any(filler(0).encode() in body for body in peek.bodies(policy))


def test_a_nightly_refresh_with_a_new_bearer_token_replaces_the_pages(site, crawl, policy):
    json_type, tokens = {"Content-Type": "application/json"}, []
    site["/token"] = lambda seen: (
        tokens.append(secrets.token_hex(16)) or Reply(f'{{"token": "{tokens[-1]}"}}', 200, json_type)
    )
    site["/item"] = lambda seen: Reply(json.dumps([seen.headers["Authorization"].endswith(tokens[-1])]), 200, json_type)

    def parse(self, response):
        headers = {"Authorization": "Bearer " + response.json()["token"]}
        yield from (response.follow(f"/item?{n}", self.item, headers=headers) for n in range(5))

    def item(self, response):
        yield {"is_allowed": response.json()[0], "status": response.meta.get("bcache_status")}

    Api = spider(parse, item=item, start=starting_with(scrapy.Request(site.url("/token"), method="POST", body="id=1")))
    for status in "new", "unchanged", "unchanged":
        assert crawl(Api, BCACHE_REFRESH=True).items == [{"is_allowed": True, "status": status}] * 5
        with Policy(policy) as opened:
            assert len(list(opened.entries())) == 6
    site.take()
    assert (len(crawl(Api).items), site.take()) == (5, [])
