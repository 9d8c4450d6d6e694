"""Health and changes by what callbacks yield, for spiders whose selectors say little."""

import itertools
import json

import jmespath
import pytest
import scrapy
from scrapy.spiders import XMLFeedSpider

from scrapy_bcache.monitoring import json_data
from tests.monitoring.api import JSON, Catalogue, Products, renamed
from tests.monitoring.shop import REFRESH, WATCH, Books, skus
from tests.support.site import Reply


@pytest.fixture
def api(site):
    return Catalogue(site, pages=4)


@pytest.fixture
def run(crawl, site):
    def run(spider=Products, pages=1, **settings):
        urls = [site.url(f"/products?page={number}") for number in range(pages)]
        return crawl(spider, start_urls=urls, **{**REFRESH, **settings})

    return run


def health(bcache, *names):
    said = bcache("health", "test", "--json")
    assert said.code == bool(said.json)
    return [tuple(row[name] for name in names or ("kind", "field", "suggestion")) for row in said.json]


class Mended(Products):
    def item(self, product):
        return {**super().item(product), "price": product["cost"]}


def test_a_broken_field_is_warned_of_until_a_replay_shows_it_mended(api, run, site, bcache):
    run()
    api.edit = renamed("price", "cost")
    for done in run(), run(), run(BCACHE_REFRESH=False):
        assert done.stats["bcache/broken_fields"] == done.stats["bcache/broken"] == 1
        assert any("1 field is broken" in line and "parse, field price" in line for line in done.warnings)
    assert health(bcache, "suggestion", "suggestion_agrees") == [("data.products[*].cost", 4)]
    site.take()
    assert (run(Mended, BCACHE_REFRESH=False).warnings, health(bcache), site.take()) == ([], [], [])


def test_the_stats_are_there_when_the_spider_closes(api, run):
    class Watching(Products):
        def closed(self, reason):
            self.broken = self.crawler.stats.get_value("bcache/broken")

    run(Watching)
    api.edit_page = renamed("next", "cursor")
    assert run(Watching).spider.broken == 1


def test_a_new_type_is_an_alarm_that_can_be_accepted(api, run, bcache):
    run()
    api.edit = lambda product: {**product, "price": {"amount": product["price"]}}
    run()
    assert health(bcache) == [("type", "price", "data.products[*].price.amount")]
    assert "number on 20 of 20 items" in bcache("health", "test").out
    assert bcache("health", "test", "--accept").out == "Accepted 1 field.\n"
    assert run().warnings == []
    api.edit = dict
    run()
    assert health(bcache, "kind", "field") == [("type", "price")]


class Sparse(Products):
    def item(self, product):
        return {name: product[name] for name in ("id", "price", "sale") if name in product}


def test_a_field_that_is_left_out_is_missed_and_an_equal_neighbour_is_not_suggested(api, run, bcache):
    run(Sparse)
    api.edit = lambda product: {name: value for name, value in product.items() if name != "price"}
    run(Sparse)
    assert health(bcache) == [("field", "price", None)]


def test_a_sale_that_ends_is_no_alarm(api, run, bcache):
    for on_sale in range(5, 10), (), range(20), ():
        api.edit = lambda one, on_sale=on_sale: {**one, "sale": 1} if int(one["id"][1:]) in on_sale else one
        assert (run(Sparse).warnings, health(bcache)) == ([], [])


def test_an_edit_of_the_spider_is_no_alarm(api, run, bcache):
    class Edited(Products):
        def item(self, product):
            return {"sku": int(product["id"][1:]), "title": product["title"], "price": None}

    class Renamed(Products):
        def item(self, product):
            return {"sku": product["id"], "title": product["title"], "price": product["price"]}

    run()
    assert (run(Renamed).warnings, health(bcache)) == ([], [])
    api.traces = itertools.repeat(0)
    run()
    assert (run(Edited).warnings, health(bcache)) == ([], [])


@pytest.mark.parametrize(
    ("part", "edit", "alarm"),
    [
        ("edit_page", renamed("products", "results"), ("items", None, "data.results[*].id")),
        ("edit_page", lambda data: {"products": []}, ("items", None, None)),
        ("edit_page", lambda data: None, ("raises", None, None)),
        ("edit", renamed("id", "code"), ("raises", None, "data.products[*].code")),
    ],
)
def test_a_callback_that_gives_nothing_or_raises(api, run, bcache, part, edit, alarm):
    run(pages=4)
    setattr(api, part, edit)
    assert run(pages=4).stats["bcache/broken_callbacks"] == 1
    assert health(bcache) == [alarm]
    api.edit = api.edit_page = dict
    assert (run(pages=4).warnings, health(bcache)) == ([], [])


def test_a_callback_that_gives_no_more_requests(site, crawl, bcache):
    class Lists(scrapy.Spider):
        name, start_urls = "lists", [site.url(f"/{number}") for number in range(3)]

        def parse(self, response):
            yield from response.follow_all(response.json().get("links", []), lambda page: {"url": page.url})

    for name in "links", "urls":
        site.pages.update({f"/{n}": Reply(json.dumps({name: [f"/p/{n}"]}), headers=JSON) for n in range(3)})
        site.pages.update({f"/p/{n}": f"<p>{n}</p>" for n in range(3)})
        crawl(Lists, **REFRESH)
    assert health(bcache, "kind", "callback") == [("requests", "parse")]


def test_a_spider_that_skips_unchanged_pages_has_not_lost_its_items(site, shop, crawl, bcache):
    class Skipping(Books):
        def book(self, response):
            yield from super().book(response) if response.bcache_status != "unchanged" else ()

    for price in "123":
        shop.prices[0] = price
        assert crawl(Skipping, start_urls=[site.url()], **REFRESH).warnings == []


def test_a_feed_that_gains_a_namespace(site, crawl, bcache):
    class Feed(XMLFeedSpider):
        name, start_urls, iterator, itertag = "feed", [site.url()], "xml", "entry"

        def parse_node(self, response, node):
            return {"title": node.xpath("title/text()").get()}

    entries = "".join(f"<entry><title>Story {number}</title></entry>" for number in range(5))
    for namespace in "", ' xmlns="urn:feed"':
        site["/"] = Reply(f"<feed{namespace}>{entries}</feed>", headers={"Content-Type": "application/xml"})
        crawl(Feed, **REFRESH)
    assert health(bcache, "kind") == [("items",)] and "urn:feed" in bcache("health", "test").out


def test_a_field_is_named_beside_a_broken_selector_only_if_it_has_another_cause(site, crawl, bcache):
    class Both(scrapy.Spider):
        name, start_urls = "both", [site.url(f"/{number}") for number in range(3)]

        def parse(self, response):
            rating = json.loads(response.css("script::text").re_first(r"\{.*\}")).get("rating")
            yield {"name": response.css("h1::text").get(), "rating": rating}

    for tag, key in ("h1", "rating"), ("h2", "stars"):
        for n in range(3):
            site[f"/{n}"] = f'<{tag}>Book {n}</{tag}><script>var page = {{"{key}": 4.{n}}};</script>'
        crawl(Both, **REFRESH)
    assert sorted(health(bcache)) == [("field", "rating", "stars"), ("selector", None, "h2::text")]


@pytest.mark.parametrize("rows_tried", [1, 3])
def test_a_trial_run_sets_no_standard_for_the_same_page(site, crawl, bcache, rows_tried):
    class Rows(scrapy.Spider):
        name, start_urls = "rows", [site.url()]

        def parse(self, response):
            for row in response.css("li")[: self.rows]:
                yield {"link": row.css("a::attr(href)").get()}

    site["/"] = "".join(f"<li>{f'<a href=/{n}>more</a>' * (n < 3)}</li>" for n in range(20))
    for rows in rows_tried, 20, 20:
        assert (crawl(Rows, rows=rows, **REFRESH).warnings, health(bcache)) == ([], [])


@pytest.mark.parametrize(
    "change",
    [
        lambda data: {"data": data},
        lambda data: {"by id": {f"Product:{one['id']}": one for one in data["products"]}},
        lambda data: [{"offer": {"price": str(one["price"])}} for one in data["products"]],
    ],
)
def test_a_suggestion_is_a_jmespath(change):
    old = {"products": [{"id": 100 + number, "price": 9.5 + number} for number in range(4)]}
    prices, new = [one["price"] for one in old["products"]], change(old)
    before, after = (json_data.columns_of([json.dumps(data)]) for data in (old, new))
    moves = json_data.moves(json_data.sources_of("price", prices, before), before, after)
    path = json_data.suggest([moves]).new_path
    assert list(map(float, jmespath.search(path, new))) == prices


def changes(bcache, *options):
    rows = bcache("changes", "test", "--json", *options).json
    return [(row["status"], [detail["query"] for detail in row["details"]]) for row in rows]


def test_a_callback_that_yields_nothing_has_every_difference_listed(site, run, bcache):
    Catalogue(site, pages=1)
    for _ in range(2):
        run(type("Silent", (Products,), {"parse": lambda self, response: None}))
    assert changes(bcache) == [("changed", ["$.traceId"])]


def test_what_a_request_carries_counts_as_output(site, run, bcache):
    class Carrying(Products):
        def parse(self, response):
            yield scrapy.Request("data:,", self.end, meta={"price": response.json()["data"]["products"][0]["price"]})

        def end(self, response):
            pass

    api = Catalogue(site, pages=1)
    for price, listed in (1, "new"), (1, "unused"), (2, "changed"):
        api.prices[0] = price
        run(Carrying)
        assert [status for status, _ in changes(bcache, "--all")] == [listed]


def test_a_redirect_that_differs_only_in_its_signature_is_no_change(site, run, bcache):
    signatures = itertools.count(10**15)
    site["/file"] = Reply('{"data": {}}', headers=JSON)
    for version, listed in (1, 2), (1, 0), (2, 1):
        query = f"v={version}&Expires={next(signatures)}&Signature=a{next(signatures)}"
        site["/products"] = Reply("", 302, {"Location": f"/file?{query}"})
        run()
        assert len(changes(bcache, "--all")) == listed


def test_a_new_bearer_token_makes_nothing_new_and_is_not_printed(site, crawl, bcache):
    class LoggingIn(scrapy.Spider):
        name = "api"

        async def start(self):
            yield scrapy.Request(site.url("/login"), self.inside, "POST", body="user=ann")

        def inside(self, response):
            headers = {"Authorization": "Bearer " + response.json()["access"]}
            yield from response.follow_all(["/0", "/1"], lambda page: {"price": page.json()["price"]}, headers=headers)

    for night in 1, 2:
        token = f"eyJhbGciOi{night}x7Hq2LmZ9.k3Jd8sLq0Pw{night}"
        site["/login"] = Reply(json.dumps({"access": token}), headers=JSON)
        for number, price in enumerate([5, 10 * night]):
            site[f"/{number}"] = Reply(json.dumps({"price": price, "me": token}), headers=JSON)
        crawl(LoggingIn, **REFRESH)
    assert changes(bcache) == [("changed", ["$.price"])]
    printed = bcache("changes", "test", "--all", "--json").out
    assert '"20"' in printed and "x7Hq2" not in printed and "k3Jd8" not in printed


def test_each_spider_has_its_own_changes(site, shop, crawl, bcache):
    class Skus(Books):
        name = "skus"

        def book(self, response):
            yield {"sku": response.css(".sku::text").get()}

    spiders = Books, type("Again", (Books,), {"name": "again"}), Skus
    for price in "1", "2":
        shop.prices[3] = price
        for spider in spiders:
            crawl(spider, start_urls=[site.url()], **REFRESH)
    history = [(one["spider"], one["new"], one["changed"]) for one in bcache("history", "test", "--json").json]
    assert history == [(one.name, 15, 0) for one in spiders] + [("books", 0, 1), ("again", 0, 1), ("skus", 0, 0)]
    assert [len(changes(bcache, "--spider", one.name)) for one in spiders] == [1, 1, 0]
    assert [one["number"] for one in bcache("history", "test", "--spider", "again", "--json").json] == [2, 5]
    assert bcache("changes", "test", "--spider", "nobody").failed_with("only of again, books, skus")


@pytest.mark.parametrize("only_changed", [False, True])
def test_the_item_of_a_captcha_is_neither_gone_nor_new(site, shop, crawl, bcache, only_changed):
    class ByUrl(Books):
        def book(self, response):
            yield {**next(super().book(response)), "sku": "B" + response.url.rpartition("/")[2]}

    def night(**settings):
        done = crawl(ByUrl, start_urls=[site.url()], **{**WATCH, **settings})
        return skus(done), bcache("changes", "test", "--items", "--json").json, bcache("changes", "test").code

    night()
    site["/book/4"] = "<p>Please prove that you are human.</p>"
    assert night(BCACHE_ONLY_CHANGED=only_changed) == ([] if only_changed else list(range(12)), [], 1)
    site["/book/4"] = shop.book
    assert (night(), changes(bcache), health(bcache)) == (([], [], 0), [], [])


def test_a_wall_breaks_no_selector(site, shop, crawl, bcache):
    class Direct(Books):
        parse = Books.book

    urls = [site.url(f"/book/{number}") for number in range(12)]
    crawl(Direct, start_urls=urls)
    site.pages.update(dict.fromkeys(site.pages, "<h2>Checking your browser</h2>"))
    for _ in range(2):
        warnings = "".join(crawl(Direct, start_urls=urls, **REFRESH).warnings)
        assert "12 pages couldn't be checked" in warnings and "broken" not in warnings
        assert health(bcache) == [("blocked", None, None)]
