"""`scrapy bcache select`, and `Policy.responses`."""

import json

import pytest
from parsel import Selector

from scrapy_bcache import Policy, TrimmedPageMiss
from tests.support import peek
from tests.support.pages import Bodies, Names, Prices, product, shop
from tests.support.site import Reply


@pytest.fixture
def urls(site, crawl, compact):
    """Two trimmed pages, of which only one had its price read, and two whole ones, of which one has no price."""
    urls = shop(site, 4)
    site["/3"] = "<h1>Name 3</h1>"
    crawl(Names, start_urls=urls[:1])
    crawl(Prices, start_urls=urls[1:2])
    compact()
    for url in urls[2:]:
        crawl(Bodies, start_urls=[url])
    return urls


def values(ran):
    return [page["values"] for page in ran.json]


def test_each_page_answers_as_parsel_does_or_cannot_tell(urls, bcache, policy):
    records = peek.query(policy, "SELECT * FROM requests")
    assert values(bcache("select", "test", ".price::text", "--json")) == [None, ["10"], ["10"], []]
    query = "count(//body/*)"
    expected = Selector(product(2)).xpath(query).getall()
    assert values(bcache("select", "test", query, "--xpath", "--json")) == [None, None, expected, ["1.0"]]
    assert bcache("select", "test", "h1::text", "--url", "*/1", "--json").json == [
        {"url": urls[1], "values": ["Name 1"]}
    ]
    assert bcache("select", "test", ".price::text").out.splitlines() == [
        "4 pages: 2 match, 1 don't, 1 can't tell",
        "No match:",
        f"  {urls[3]}",
        "Trimmed too far to tell:",
        f"  {urls[0]}",
        "Commonest values:",
        '       2  "10"',
    ]
    assert peek.query(policy, "SELECT * FROM requests") == records


def test_json_xml_and_callbacks(site, crawl, bcache):
    class Api(Bodies):
        def parse(self, response):
            yield response.follow("/api", self.parse_api)
            yield response.follow("/feed", self.parse_feed)

        def parse_api(self, response):
            yield response.json()

        def parse_feed(self, response):
            yield {"title": response.css("Title::text").get()}

    site["/"] = "<title>Home</title>"
    site["/api"] = Reply(json.dumps({"books": [{"n": 1}, {"n": 2}]}), headers={"Content-Type": "application/json"})
    site["/feed"] = Reply("<feed><Title>News</Title></feed>", headers={"Content-Type": "application/xml"})
    crawl(Api, start_urls=[site.url()])
    assert values(bcache("select", "test", "books[].n", "--jmes", "--json")) == [[1, 2]]
    assert values(bcache("select", "test", "//Title/text()", "--xpath", "--json")) == [[], ["News"]]
    assert values(bcache("select", "test", "title::text", "--callback", "parse", "--json")) == [["Home"]]
    assert bcache("select", "test", "title", "--callback", "nobody").failed_with("no page")


def test_jmespath_is_tried_on_the_json_in_scripts(site, crawl, compact, bcache):
    scripts = '<script>var data = {"price": 1};</script><script type="application/ld+json">{"price": 2}</script>'
    site["/trimmed"] = scripts + product(0)
    site["/whole"] = scripts + product(1)
    site["/bare"] = product(2)
    crawl(Names, start_urls=[site.url("/trimmed")])
    compact(strategy="thin")
    crawl(Bodies, start_urls=[site.url("/whole"), site.url("/bare")])
    assert values(bcache("select", "test", "price", "--jmes", "--json")) == [None, [1, 2]]


@pytest.mark.parametrize("query", [["//p"], ["p[", "--xpath"], ["a..", "--jmes"], ["p::txt"]])
def test_a_malformed_query_is_a_mistake(urls, bcache, query):
    ran = bcache("select", "test", *query, "--json")
    assert ran.code == 2 and ran.failed_with("can't be run")


def test_responses_answer_exactly_or_raise(urls, policy):
    with Policy(policy) as opened:
        responses = list(opened.responses())
    assert [(r.url, r.css("h1::text").get()) for r in responses] == [(urls[n], f"Name {n}") for n in range(4)]
    assert responses[2].text == product(2)
    for read in (lambda: responses[0].text, lambda: responses[0].css(".price")):
        with pytest.raises(TrimmedPageMiss):
            read()
