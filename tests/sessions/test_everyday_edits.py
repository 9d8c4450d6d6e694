"""What everyday edits cost, beside Scrapy's own cache. The table in `docs/sessions.md` is checked against this."""

import json
import logging
import re
import secrets
from pathlib import Path

import pytest
import scrapy

from tests.sessions.support import heading
from tests.support.site import Reply

LISTINGS, PRODUCTS_EACH = 4, 5
PRODUCTS = range(LISTINGS * PRODUCTS_EACH)
DOC = Path(__file__).parents[2] / "docs" / "sessions.md"

# The columns of the table: the site's cookie, and the settings.
SITES = {
    "no cookie": (None, {}),
    "a CDN's cookie": ("__cf_bm", {}),
    "an ignored cookie": ("PHPSESSID", {"BCACHE_IGNORE_COOKIES": ["PHPSESSID"]}),
    "a session": ("PHPSESSID", {}),
}
# The rows: the spider's arguments in the first crawl, and in the second.
EDITS = {
    "none": ({}, {}),
    "start from a listing": ({}, {"first": "/list?0"}),
    "start from the sitemap": ({}, {"first": "/sitemap"}),
    "follow one more listing": ({"listings": LISTINGS - 1}, {}),
    "let the listings expire": ({}, {"refreshes_listings": True}),
    "add a POST for each product's stock": ({}, {"asks_for_stock": True}),
}


def serve(site, cookie):
    def page(body):
        def answer(seen):
            is_new = cookie is not None and cookie not in seen.cookies
            return Reply(body(seen), headers={"Set-Cookie": f"{cookie}={secrets.token_hex(16)}" if is_new else None})

        return answer

    def links(kind, numbers):
        return "".join(f"<a class={kind} href=/{kind}?{number}></a>" for number in numbers)

    site["/"] = page(lambda seen: links("list", range(LISTINGS)))
    site["/sitemap"] = page(lambda seen: links("product", PRODUCTS))
    site["/list"] = page(lambda seen: links("product", PRODUCTS[int(seen.path[-1]) :: LISTINGS]))
    site["/product"] = page(lambda seen: heading(seen.path))
    site["/stock"] = site["/search"] = page(lambda seen: heading(seen.body.decode()))


class Shopping(scrapy.Spider):
    name = "shopping"
    first, listings, refreshes_listings, asks_for_stock, words = "/", LISTINGS, False, False, ()

    async def start(self):
        yield scrapy.Request(self.origin + self.first)

    def parse(self, response):
        meta = (
            {"bcache_refresh": True, "dont_cache": self.settings["HTTPCACHE_ENABLED"]}
            if self.refreshes_listings
            else {}
        )
        for link in response.css("a.list::attr(href)").getall()[: self.listings]:
            yield response.follow(link, meta=meta)
        yield from response.follow_all(css="a.product", callback=self.product)
        for word in self.words:
            yield response.follow("/search", self.answered, method="POST", body=f"q={word}")

    def product(self, response):
        yield {"name": response.css("h1::text").get()}
        if self.asks_for_stock:
            yield response.follow("/stock", self.answered, method="POST", body=response.url.rpartition("?")[2])

    def answered(self, response):
        yield {"answer": response.css("h1::text").get()}


@pytest.fixture
def cost(site, crawl):
    """Return how many requests a crawl sends after another, and its items."""

    def cost(before, after, **settings):
        crawl(Shopping, origin=site.origin, **before, **settings)
        site.take()
        done = crawl(Shopping, origin=site.origin, **after, **settings)
        return len(site.take()), done.items

    return cost


def documented(edit):
    """Return the cells of a row of the manual's table, the first of which is HTTPCACHE's."""
    (row,) = re.findall(rf"(?im)^\| {re.escape(edit)} \|(.*)\|$", DOC.read_text())
    return [cell.strip() for cell in row.split("|")]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_costs_what_the_manual_says(site, cost, tmp_path, edit):
    serve(site, None)
    theirs, items = cost(*EDITS[edit], cache=False, HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=str(tmp_path / "theirs"))
    ours = {}
    for name, (cookie, settings) in SITES.items():
        serve(site, cookie)
        ours[name], our_items = cost(*EDITS[edit], BCACHE_POLICY=name, **settings)
        assert our_items == items
    assert ours["no cookie"] == ours["a CDN's cookie"] == ours["an ignored cookie"] == theirs

    *exact, in_session = documented(edit)
    assert exact == [str(theirs)] * 3
    fewest, _, most = in_session.partition(" to ")
    assert int(fewest) <= ours["a session"] <= int(most or fewest)


def advice_in(done):
    """Return the settings that a crawl's summary says to paste."""
    summary = next(line for line in done.logged(logging.INFO) if line.startswith("The cache gave"))
    return {name: json.loads(value) for name, value in re.findall(r"set (BCACHE_\w+) = (\[.*\])", summary)}


def test_the_summary_names_the_cookie_and_stored_pages_hit_at_once(site, crawl):
    serve(site, "PHPSESSID")
    expected = crawl(Shopping, origin=site.origin).items
    missed = crawl(Shopping, origin=site.origin, first="/list?0", BCACHE_OFFLINE=True)
    assert advice_in(missed) == {"BCACHE_IGNORE_COOKIES": ["PHPSESSID"]}
    site.take()
    done = crawl(Shopping, origin=site.origin, first="/sitemap", **advice_in(missed))
    assert (done.items, site.take()) == (expected, ["/sitemap"])


def test_the_summary_names_a_search_and_then_one_more_term_costs_one_search(site, crawl):
    serve(site, "PHPSESSID")
    options = {"origin": site.origin, "listings": 0}
    words = [f"word{n}" for n in range(20)]
    crawl(Shopping, words=words, **options)
    safe_posts = advice_in(crawl(Shopping, words=["first", *words, "last"], **options))["BCACHE_SAFE_POSTS"]
    assert safe_posts == [site.url("/search*")]
    site.take()
    done = crawl(Shopping, words=[*words[:10], "new", *words[10:]], BCACHE_SAFE_POSTS=safe_posts, **options)
    assert (len(done.items), site.take()) == (21, ["/", "/search"])


def test_posts_in_another_order_cost_nothing(site, crawl):
    serve(site, "PHPSESSID")
    words = [f"word{n}" for n in range(20)]
    expected = crawl(Shopping, origin=site.origin, words=words).items
    site.take()
    assert (crawl(Shopping, origin=site.origin, words=words[::-1]).items, site.take()) == (expected, [])
