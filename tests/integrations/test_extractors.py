"""Item loaders, link extractors and CrawlSpider, as Scrapy's manual teaches them."""

import pytest
import scrapy
from itemloaders.processors import Join, MapCompose, TakeFirst
from scrapy.http import HtmlResponse, XmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.linkextractors.lxmlhtml import LxmlParserLinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule

import scrapy_bcache
from scrapy_bcache.integrations import extractors
from tests.support.pages import filler, spider

PAGE = f"""<html><head><base href="/base/"><link rel="next" href="next"></head><body><h1> Name </h1><!-- note -->
<ul><li><a href=" one é " rel="nofollow">One <b>bold</b></a></li><li><a href="two#end">Two</a></li>
<li><a href="two#end">Two again</a><img src="picture"></li></ul><map><area href="/area"></map><a name="no">No link</a>
<script type="application/json">{{"price": 10}}</script>{filler(0)}
<footer><p>Left</p><p>Right</p></footer></body></html>"""


@pytest.fixture
def shrinks(site, crawl, compact):
    """Check that a reader gives the uncached result before and after compaction, and say if its page was trimmed."""

    def shrinks(read):
        site["/"] = PAGE
        Reader = spider(lambda self, response: {"value": repr(read(response))}, start_urls=[site.url()])
        expected = crawl(Reader, cache=False).items
        assert len(expected) == 1 and crawl(Reader).items == expected
        trimmed = compact().pages_trimmed
        assert crawl(Reader, BCACHE_OFFLINE=True).items == expected
        return trimmed == 1

    return shrinks


class ProductLoader(ItemLoader):
    default_item_class = dict
    default_output_processor = TakeFirst()
    name_in = MapCompose(str.strip)
    footer_out = Join()


def load(response, loader_class=ProductLoader):
    loader = loader_class(response=response)
    loader.add_css("name", "h1::text")
    loader.add_xpath("links", "count(//a)")
    loader.add_xpath("bold", "//b", re="<b>(.*)</b>")
    loader.nested_css("footer").add_xpath("footer", "p/text()")
    loader.add_value("price", loader.selector.css("script::text").jmespath("price").getall())
    picture = loader.selector.css("img")[0]
    extras = [picture.attrib, bool(picture), picture.type, loader.selector.response is response]
    return loader.load_item(), extras, loader.context["response"] is response


def test_a_loaders_page_shrinks(shrinks):
    assert shrinks(load)


def test_a_loader_with_a_selector_class_of_its_own_keeps_it(shrinks):
    class Shouting(scrapy.Selector):
        def get(self):
            return str(super().get()).upper()

    assert not shrinks(lambda r: load(r, type("Loud", (ProductLoader,), {"default_selector_class": Shouting})))


@pytest.mark.parametrize("changed", ["response, first", "response", "loader"])
def test_a_loader_and_its_response_dont_see_each_others_changes(shrinks, changed):
    def read(response):
        if changed == "response, first":
            response.css("footer p")[0].drop()
        loader = ProductLoader(response=response)
        right, footer = loader.nested_xpath("//footer/p[2]"), loader.nested_css("footer")
        if changed != "response, first":
            (loader.selector if changed == "loader" else response).css("footer p")[0].drop()
        right.add_xpath("right", "text()")
        footer.add_css("footer", "p::text")
        return loader.load_item(), response.css("footer p::text").getall()

    assert not shrinks(read)


def test_a_field_added_to_a_loader_is_fetched(site, crawl, compact):
    site["/"] = PAGE

    def parse(self, response):
        loader = ProductLoader(response=response)
        for name in self.fields:
            loader.add_css(name, f"{name}::text")
        return loader.load_item()

    crawl(spider(parse), start_urls=[site.url()], fields=["h1"])
    assert compact().pages_trimmed == 1
    assert crawl(spider(parse), start_urls=[site.url()], fields=["h1", "p"]).items == [{"h1": " Name ", "p": "Left"}]


class Sorted(LinkExtractor):
    def extract_links(self, response):
        return sorted(super().extract_links(response), key=lambda link: link.text)


EXTRACTORS = {
    "default": LinkExtractor(),
    "restricted": LinkExtractor(restrict_css=["li", "map"], restrict_text="Two", unique=False),
    "other tags": LinkExtractor(tags=["img", "link"], attrs=["src", "href"], strip=False),
    "any tag": LinkExtractor(tags=["*", "a"], process_value=str.upper, canonicalize=True),
    "a subclass": Sorted(deny="area"),
}


@pytest.mark.parametrize("name", EXTRACTORS)
def test_a_link_extractors_page_shrinks(shrinks, name):
    assert shrinks(EXTRACTORS[name].extract_links)


def test_a_comment_may_be_among_an_extractors_regions(shrinks):
    assert not shrinks(LinkExtractor(restrict_xpaths=["//comment()", "//map"]).extract_links)


class Paragraphs(LxmlParserLinkExtractor):
    def _iter_links(self, document):
        return [(element, "", element.text) for element in document.iter("p")]


@pytest.mark.parametrize("how", ["test", "walk"])
def test_an_extractor_that_chooses_elements_itself_gets_them_all(shrinks, how):
    extractor = LinkExtractor()
    stock = extractor.link_extractor
    if how == "test":
        stock.scan_tag = lambda name: name.startswith("l")
    else:
        extractor.link_extractor = Paragraphs(stock.scan_tag, stock.scan_attr)
    assert not shrinks(extractor.extract_links)


def test_other_responses_are_read_as_ever():
    extractors.install()
    html = HtmlResponse("http://site.example/", body=PAGE, encoding="utf-8")
    xml = XmlResponse("http://site.example/", body=b"<Name>One</Name>")
    assert [type(ItemLoader(response=response).selector) for response in (html, xml)] == [scrapy.Selector] * 2
    assert ItemLoader(response=xml).get_xpath("/Name/text()") == ["One"]
    assert ItemLoader(response=scrapy.http.Response("http://site.example/")).selector is None
    assert [link.text for link in LinkExtractor().extract_links(html)] == ["One bold", "Two", ""]


def test_a_crawl_spider_with_loaders_shrinks(site, crawl, compact, policy):
    for number in range(4):
        site[f"/{number}"] = f'<h1>{number}</h1><a href="/{(number + 1) % 4}">next</a>{filler(number)}'

    class Rules(CrawlSpider):
        name = "rules"
        start_urls = [site.url("/0")]
        rules = [Rule(LinkExtractor(), "parse_item", follow=True)]

        def parse_item(self, response):
            loader = ProductLoader(response=response)
            loader.add_css("name", "h1::text")
            loader.add_value("link", response.meta["link_text"])
            return loader.load_item()

    expected = crawl(Rules, cache=False).items
    assert len(expected) == 4 and crawl(Rules).items == expected
    compact()
    site.take()
    assert (crawl(Rules).items, site.take()) == (expected, [])
    with scrapy_bcache.Policy(policy) as opened:
        assert {page.trimmed for page in opened.pages()} == {True}
