"""A bad moment that comes with status 200 is never kept, and the spider still gets whatever the server sent."""

import json
import secrets

import pytest
from scrapy.exceptions import CloseSpider

from tests.support.pages import Names, Prices, product, shop, spider
from tests.support.site import Reply

COUNT = 8
REFRESH, OFFLINE = {"BCACHE_REFRESH": True}, {"BCACHE_OFFLINE": True}


def as_json(data):
    return Reply(json.dumps({"data": data}), headers={"Content-Type": "application/json"})


def wall(seen):
    return f"<title>One moment</title><p>Checking your browser before {seen.path}. Ray ID: {secrets.token_hex(8)}</p>"


def read(self, response):
    return {"name": response.json()["data"]["name"]}


def give_up(self, response):
    if response.json()["data"] is None:
        raise CloseSpider("blocked")
    return read(self, response)


@pytest.mark.parametrize("parse", [read, give_up])
@pytest.mark.parametrize("has_good_copy", [True, False])
def test_an_answer_on_which_the_callback_raises_is_asked_for_again(site, crawl, parse, has_good_copy):
    Api = spider(parse, start_urls=[site.url()])
    site["/"] = as_json({"name": "old"})
    good = crawl(Api).items if has_good_copy else []
    site["/"] = as_json(None)
    assert crawl(Api, **REFRESH).items == []
    assert crawl(Api, **OFFLINE).items == good
    site["/"] = as_json({"name": "new"})
    site.take()
    for requests in ["/"], []:
        assert (crawl(Api).items, site.take()) == ([{"name": "new"}], requests)


def test_a_bug_in_a_callback_costs_no_request(site, crawl):
    urls = shop(site, COUNT)
    crawl(spider(lambda self, response: {"price": response.css(".price::text").get() + 1}), start_urls=urls)
    site.take()
    assert (len(crawl(Prices, start_urls=urls).items), site.take()) == (COUNT, [])


@pytest.mark.parametrize("nights", [1, 3])
def test_a_wall_during_a_refresh(site, crawl, nights):
    urls = shop(site, COUNT)
    good = crawl(Prices, start_urls=urls).items
    site.pages = dict.fromkeys(site.pages, wall)
    for _ in range(nights):
        done = crawl(Prices, start_urls=urls, **REFRESH)
        assert done.items == [{"name": None, "price": None}] * COUNT
        assert any(f"{COUNT} URLs gave the same page" in line for line in done.warnings)
        assert not any("broken" in line for line in done.warnings)
    assert crawl(Prices, start_urls=urls, **OFFLINE).items == good
    site.take()
    assert (crawl(Prices, start_urls=urls).items, len(site.take())) == (done.items, COUNT)
    shop(site, COUNT)
    for requests in COUNT, 0:
        assert (crawl(Prices, start_urls=urls).items, len(site.take())) == (good, requests)


@pytest.mark.parametrize("pages_before", [0, 1, COUNT // 2])
def test_a_wall_from_halfway_through_a_first_crawl(site, crawl, pages_before):
    urls = shop(site, COUNT)
    good, pages = crawl(Prices, start_urls=urls, cache=False).items, site.pages
    site.take()
    site.pages = dict.fromkeys(pages, lambda seen: pages[seen.path] if len(site.seen) <= pages_before else wall(seen))
    assert any("gave the same page" in line for line in crawl(Prices, start_urls=urls, CONCURRENT_REQUESTS=1).warnings)
    site.pages = pages
    site.take()
    assert (crawl(Prices, start_urls=urls).items, len(site.take())) == (good, COUNT - pages_before)


def test_a_wall_on_the_only_start_page_for_several_nights(site, crawl):
    def parse(self, response):
        yield from response.follow_all(css="a.product", callback=self.product)

    shop(site, 3)
    site["/"] = home = "<h1>Shop</h1>" + "".join(f"<a class=product href=/{n}>Product {n}</a>" for n in range(3))
    Following = spider(parse, product=Names.parse, start_urls=[site.url()])
    good = crawl(Following).items
    site["/"] = wall
    assert [crawl(Following, **REFRESH).items for _ in range(3)] == [[]] * 3
    site["/"] = home
    assert crawl(Following).items == good


@pytest.mark.parametrize(
    "reply", [Reply("", 307, {"Location": "/maintenance"}), Reply("gone", 404)], ids=["307", "404"]
)
@pytest.mark.parametrize("count", [1, COUNT])
def test_a_passing_redirect_or_404_during_a_refresh(site, crawl, reply, count):
    urls = shop(site, count)
    good = crawl(Prices, start_urls=urls).items
    site.pages = {**dict.fromkeys(site.pages, reply), "/maintenance": "<p>Back soon</p>"}
    crawl(Prices, start_urls=urls, **REFRESH)
    assert crawl(Prices, start_urls=urls, **OFFLINE).items == good
    shop(site, count)
    assert crawl(Prices, start_urls=urls).items == good


def test_a_page_that_stays_gone_is_believed(site, crawl):
    urls = shop(site, 1)
    crawl(Prices, start_urls=urls)
    site.pages.clear()
    crawl(Prices, start_urls=urls, **REFRESH)
    site.take()
    for settings, requests in ({}, ["/0"]), ({}, []), (OFFLINE, []):
        assert (crawl(Prices, start_urls=urls, **settings).items, site.take()) == ([], requests)


def test_a_page_with_retry_after_is_asked_for_again(site, crawl):
    site["/"] = Reply("<h1>Slow down</h1>", headers={"Retry-After": "60"})
    crawl(Names, start_urls=[site.url()])
    site["/"] = product(0)
    assert crawl(Names, start_urls=[site.url()]).items == [{"name": "Name 0"}]


def test_trying_the_fix_for_a_redesign_costs_no_request(site, crawl):
    urls = shop(site, COUNT)
    good = crawl(Prices, start_urls=urls).items
    site.pages = {path: page.replace("h1", "h2").replace("'price'", "'cost'") for path, page in site.pages.items()}
    assert any("selectors are broken" in line for line in crawl(Prices, start_urls=urls, **REFRESH).warnings)

    def parse(self, response):
        yield {"name": response.css("h2::text").get(), "price": response.css(".cost::text").get()}

    site.take()
    for settings, requests in ({}, 0), (OFFLINE, 0):
        assert (crawl(spider(parse, Prices.name), start_urls=urls, **settings).items, len(site.take())) == (
            good,
            requests,
        )


def test_pages_that_are_truly_empty_cost_nothing(site, crawl):
    frame = "<body class='shop wide'><nav class=top>Shop</nav><main class=results>{}</main>"
    for n in range(COUNT):
        site[f"/{n}"] = frame.format(f"<h1>Name {n}</h1>" if n < COUNT // 2 else "No results")
    options = {"start_urls": list(map(site.url, site.pages)), "CONCURRENT_REQUESTS": 1}
    first = crawl(Names, **options)
    site.take()
    assert (first.warnings, crawl(Names, **options).items, site.take()) == ([], first.items, [])


def test_a_trimmed_page_whose_temporary_address_has_expired_is_fetched_from_the_first_url(site, crawl, compact):
    signature = ["one"]
    site["/"] = lambda seen: Reply("", 302, {"Location": "/file?" + signature[0]})
    site["/file"] = lambda seen: product(0) if seen.path.endswith(signature[0]) else Reply("expired", 403)
    crawl(Names, start_urls=[site.url()])
    assert compact().pages_trimmed == 1
    signature[0] = "two"
    done = crawl(Prices, start_urls=[site.url()])
    assert (done.items, done.errors) == ([{"name": "Name 0", "price": "10"}], [])


def test_a_block_page_that_is_fetched_in_place_replaces_nothing(site, crawl, compact):
    Reading = spider(lambda self, response: {"text": response.css(self.query).get()}, start_urls=shop(site, 1))
    crawl(Reading, query="h1::text")
    compact()
    site["/0"] = wall
    crawl(Reading, query="footer::text")
    shop(site, 1)
    assert crawl(Reading, query="footer::text").items == [{"text": "Footer 0"}]


def test_a_block_page_that_is_awaited_is_asked_for_again(site, crawl):
    async def parse(self, response):
        page = await self.crawler.engine.download_async(response.follow("/0"))
        yield {"name": page.css("h1::text").get(), "home": response.css("h1::text").get()}

    Awaiting = spider(parse, start_urls=[site.url()])
    site["/"], site["/0"] = product(1), wall
    crawl(Awaiting)
    site["/0"] = product(0)
    assert crawl(Awaiting).items == [{"name": "Name 0", "home": "Name 1"}]
