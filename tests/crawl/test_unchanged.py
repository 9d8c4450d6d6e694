"""An unchanged spider makes no request and gets the same items, from small pages."""

import dataclasses
import re
from typing import Any

import attrs
import bs4
import pytest
import scrapy
from itemadapter import ItemAdapter
from scrapy.linkextractors import LinkExtractor
from scrapy.linkextractors import LinkExtractor as StockLinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule

from tests.support import peek
from tests.support.pages import filler, spider

PAGE = f"""<!DOCTYPE html><!-- built --><html lang="en"><head><base href="/base/"><title>T</title>
<script type="application/ld+json">{{"offer": {{"price": 5}}}}</script></head><body>{filler(1)}
<ul id="list"><li>one <b>1</b> more</li><li class="x y">two</li><li><a href=" p 3/é" rel="nofollow">three</a></li></ul>
<dl><dt>Colour</dt><dd>red</dd><dt>Size</dt><dd>L 42</dd></dl><!-- note --><input checked><a name="top"></a>
<p>An <abbr title="Example Abbreviation">EA</abbr><br>line <a href="/abs#part">again</a><area href="map"></p>
{filler(2)}</body></html>"""


def load(response):
    loader = ItemLoader(item={}, selector=response.selector)
    loader.add_css("title", "title::text")
    loader.nested_xpath("//dl").add_xpath("terms", "dt/text()")
    return loader.load_item()


PARSEL = {
    "positional": lambda r: [
        r.css("li:nth-child(2)::text").get(),
        r.xpath("(//dd)[last()]").get(),
        r.css("li")[2].get(),
    ],
    "sibling": lambda r: r.xpath("//dt[.='Size']/following-sibling::dd[1]/text()").get(),
    "parent": lambda r: r.css("b").xpath("../../@id").get(),
    "split text": lambda r: r.css("li:first-child::text").getall(),
    "counts": lambda r: [
        len(r.css("div")),
        bool(r.css("div")),
        bool(r.css("div")[0]),
        r.xpath("count(//*)").get(),
    ],
    "nothing": lambda r: [r.css("table").get(), r.css("li").css("i::text").getall(), r.css("nav").attrib],
    "scalar": lambda r: r.xpath("normalize-space(//li)").get() + r.xpath("boolean(//dl)").get(),
    "variables": lambda r: r.xpath("//dt[.=$term]/following::text()[1]", term="Colour").get(),
    "regex": lambda r: [r.css("dd::text").re(r"\d+"), r.xpath("//dd[re:test(., '^r')]").re_first(r">(\w+)")],
    "attrib": lambda r: [r.css("li a").attrib, r.css("input").attrib, r.css("html::attr(lang)").get()],
    "jmespath": lambda r: (
        r.css("script::text").jmespath("offer.price").getall() + r.css("script").jmespath("offer").getall()
    ),
    "comments": lambda r: r.xpath("//comment()").getall(),
    "urljoin": lambda r: r.urljoin("x"),
    "follow": lambda r: [r.follow(r.css("li a")[0]).url, r.follow(r.css("a::attr(href)")[1]).url],
    "follow_all": lambda r: [q.url for q in (*r.follow_all(css="a, li"), *r.follow_all(r.css("a::attr(href)")))],
    "loader": load,
}
SOUP = {
    "find_all": lambda s: [len(s.find_all("li")), s.find_all("li")[1].text, s.find("li", "y")["class"]],
    "filters": lambda s: [
        str(s.find(re.compile("^d[dt]$"), string="red")),
        len(s.find_all(["dt", "dd"], limit=3)),
    ],
    "navigation": lambda s: [
        s.find("b").parent.parent["id"],
        s.find(string="Size").parent.find_next_sibling("dd").string,
    ],
    "siblings": lambda s: [s.find("b").next_sibling, [tag.name for tag in s.find("dt").next_siblings]],
    "select": lambda s: [tag.get_text("|", strip=True) for tag in s.select("#list > li:nth-of-type(odd)")],
    "attributes": lambda s: [
        s.find("input").attrs,
        s.find("a")["href"],
        s.find("a").get("id", "none"),
        s.ul.li.b.text,
    ],
    "kinds": lambda s: [isinstance(child, bs4.Tag) for child in s.find("li").children],
    "nothing": lambda s: [s.find("table"), s.find_all("li", id=True)],
}


def check_unchanged(site, crawl, compact, policy, ours, reference):
    site["/"] = PAGE

    def make(read):
        return spider(lambda self, response: {"value": repr(read(response))}, start_urls=[site.url()])

    expected = crawl(make(reference), cache=False).items
    assert len(expected) == 1
    assert crawl(make(ours)).items == expected
    site.take()
    compact()
    assert crawl(make(ours)).items == expected
    assert site.take() == []
    assert sum(map(len, peek.bodies(policy))) < 500


@pytest.mark.parametrize("name", PARSEL)
def test_parsel(site, crawl, compact, policy, name):
    check_unchanged(site, crawl, compact, policy, PARSEL[name], PARSEL[name])


@pytest.mark.parametrize("name", SOUP)
def test_beautiful_soup(site, crawl, compact, policy, name):
    read = SOUP[name]
    check_unchanged(
        site,
        crawl,
        compact,
        policy,
        lambda r: read(r.soup),
        lambda r: read(bs4.BeautifulSoup(r.text, "lxml")),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"restrict_css": "ul"},
        {"restrict_text": "again"},
        {"tags": ["a", "base"], "unique": False},
        {"deny": "abs"},
    ],
    ids=str,
)
def test_our_link_extractor_finds_what_the_stock_one_does(site, crawl, compact, policy, options):
    ours, stock = (cls(**options).extract_links for cls in (LinkExtractor, StockLinkExtractor))
    check_unchanged(site, crawl, compact, policy, ours, stock)


def test_a_crawl_spiders_pages_shrink(site, crawl, compact):
    for number in range(4):
        site[f"/{number}"] = f'<h1>{number}</h1><a href="/{(number + 1) % 4}">next</a>{filler(number)}'

    class Rules(CrawlSpider):
        name = "rules"
        start_urls = [site.url("/0")]
        rules = [Rule(LinkExtractor(), "parse_item", follow=True)]

        def parse_item(self, response):
            return {"name": response.css("h1::text").get(), "text": response.meta["link_text"]}

    first = crawl(Rules).items
    site.take()
    assert (len(first), compact().pages_trimmed) == (4, 5)
    assert crawl(Rules).items == first
    assert site.take() == []


def test_materialize_gives_the_same_loose_real_tag_before_and_after(site, crawl, compact, policy):
    site["/"] = PAGE

    def parse(self, response):
        tag = response.find_all("li")[2].find("a").materialize()
        seen = [type(tag) is bs4.Tag, tag.parent is None, str(tag)]
        tag["href"] = "changed"
        return {"seen": seen, "page": response.find("a")["href"]}

    expected = [{"seen": [True, True, '<a href=" p 3/é" rel="nofollow">three</a>'], "page": " p 3/é"}]
    assert crawl(spider(parse), start_urls=[site.url()]).items == expected
    assert peek.record_ids(policy) == ["", "body:0/ul:0/li:2/a:0", "body:0/ul:0/li:2/a:0/@href"]
    compact()
    assert crawl(spider(parse), start_urls=[site.url()], BCACHE_OFFLINE=True).items == expected


class Fields(scrapy.Item):
    value = scrapy.Field()


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: Any


@attrs.define
class Slotted:
    value: Any


class Collect:
    def __init__(self, spider):
        self.spider = spider

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.spider)

    def process_item(self, item):
        self.spider.item, self.spider.piped = item, [type(part) for part in ItemAdapter(item)["value"][:2]]
        self.spider.inner = ItemAdapter(item)["value"][2]["pair"][0].css("::text").get()
        return item


@pytest.mark.parametrize("cls", [dict, Fields, Frozen, Slotted])
def test_leftover_tags_become_strings_before_the_pipelines_and_selectors_after_them(site, crawl, compact, policy, cls):
    site["/"] = PAGE

    def parse(self, r):
        nested = {
            "tags": r.find_all("dd"),
            "pair": (r.css("dt")[0], r.css("dt::text")),
            "count": r.xpath("count(//dt)"),
        }
        yield cls(value=[r.find("b"), r.find("title").string, nested, cls(value=r.css("b::text")[0])])

    nested = {
        "tags": ["<dd>red</dd>", "<dd>L 42</dd>"],
        "pair": ("<dt>Colour</dt>", ["Colour", "Size"]),
        "count": ["2.0"],
    }
    expected = repr(cls(value=["<b>1</b>", "T", nested, cls(value="1")]))
    for _ in range(2):
        seen = crawl(spider(parse), start_urls=[site.url()], ITEM_PIPELINES={Collect: 0}).spider
        assert (repr(seen.item), seen.piped, seen.inner) == (expected, [str, str], "Colour")
        compact()
    assert site.take() == ["/"]
    assert len(*peek.bodies(policy)) < 500


def test_text_and_link_helpers_are_tracked(site, crawl, compact):
    site["/"] = (
        f"<html><head><base href='/base/'><script>/*{filler(1)}*/</script></head><body><h1>Head</h1>"
        "<p>An <abbr title='Example'>EA</abbr><br>line<script>hidden()</script></p><ul><li>item</li></ul>"
        "<dl><dt>term</dt><dd>meaning</dd></dl>"
        "<table><tr><td>a</td><td>b</td></tr><tr><td>c</td><td>d</td></tr></table>"
        "<nav><a href='x#one'>x</a> <a href='x#two'>x</a> <a href='mailto:a@b'>m</a> <a href='http://['>?</a></nav>"
    )

    def parse(self, r):
        p, nav = r.find("p"), r.find("nav")
        yield {
            "lines": [line.split() for line in r.lines()],
            "links": [r.links(), nav.links(), p.links()],
            "abbreviations": [r.abbreviations(), p.abbreviations()],
            "text": [p.plain_text(), r.soup.plain_text().split() == r.plain_text().split()],
        }

    lines = [
        ["Head"],
        ["An", "EA"],
        ["line"],
        ["*", "item"],
        ["term"],
        ["meaning"],
        ["a", "b"],
        ["c", "d"],
        ["x", "x", "m", "?"],
    ]
    links = [site.url("/base/x")]
    expected = [
        {
            "lines": lines,
            "links": [links, links, []],
            "abbreviations": [{"EA": "Example"}] * 2,
            "text": ["An EA\nline", True],
        }
    ]
    assert crawl(spider(parse), start_urls=[site.url()]).items == expected
    assert compact().pages_trimmed == 1
    assert crawl(spider(parse), start_urls=[site.url()], BCACHE_OFFLINE=True).items == expected
