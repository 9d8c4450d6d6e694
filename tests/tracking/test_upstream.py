"""What tracking assumes of parsel and Beautiful Soup beyond their documented API. These fail when upstream changes."""

import bs4
import parsel
import pytest
import scrapy

from scrapy_bcache.tracking import ids
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.html import soup_query, tag, xpath
from scrapy_bcache.tracking.html.selector import TrackedSelector
from scrapy_bcache.tracking.page import Page
from tests.support.crawling import IS_SCRAPY_2_20
from tests.support.door import root
from tests.support.pages import shop, spider

HTML = "<div>one <b> two </b><!--three--><script>four</script><template>five</template><ruby><rt>six</rt></ruby></div>"


@pytest.fixture
def page():
    return Page(Document("http://h/", HTML.encode(), "utf-8"))


def test_a_tracked_selector_has_every_slot_that_scrapys_methods_may_use(page):
    """It skips `__init__`, which would parse. Only that and `jmespath`, which is overridden, use the other three."""
    slots = {name for cls in scrapy.Selector.__mro__ for name in vars(cls).get("__slots__", ())}
    slots -= {"__weakref__", "_huge_tree", "_text", "body"}
    assert slots == {"_expr", "namespaces", "_response" if IS_SCRAPY_2_20 else "response", "root", "type"}
    assert root(page).namespaces == scrapy.Selector(text=HTML).namespaces == xpath.NAMESPACES


def test_a_selector_shows_its_query_as_parsels_does(page):
    """parsel takes it from `_expr`, which we both set and pass to its constructor."""
    for query in ("//b", "count(//b)"):
        ours, theirs = (repr(each.xpath(query)[0]) for each in (root(page), scrapy.Selector(text=HTML)))
        assert ours.partition(" ")[2] == theirs.partition(" ")[2]


def test_parsel_has_no_method_that_could_go_round_tracking():
    """Those that aren't overridden are made of `get()`. A new one might look at `root` without needing all of it."""
    inherited = {name for name in dir(parsel.Selector) if not name.startswith("_")} - set(vars(TrackedSelector))
    assert inherited <= {
        "body",
        "getall",
        "namespaces",
        "re",
        "re_first",
        "register_namespace",
        "selectorlist_cls",
        "type",
    }


def test_the_text_of_a_tag_is_its_strings_joined():
    """A trace keeps the strings, and `get_text` is worked out from them."""
    for element in bs4.BeautifulSoup(HTML, "lxml").find_all(True):
        strings = list(element.strings)
        assert element.get_text("|") == "|".join(strings)
        assert element.get_text("|", strip=True) == "|".join(filter(None, map(str.strip, strings)))


def test_the_class_of_every_string_can_be_found_by_its_name(page):
    ours = tag.TrackedTag(page, ids.DOCUMENT).find_all(string=True)
    theirs = bs4.BeautifulSoup(HTML, "lxml").find_all(string=True)
    assert [string.__class__ for string in ours] == list(map(type, theirs))
    assert len(set(map(type, theirs))) == 5
    assert isinstance(ours, bs4.ResultSet)


def test_every_search_of_beautiful_soup_is_tracked():
    searches = {name for name in tag.TAG_MEMBERS if name.startswith(("find", "select")) and name.islower()}
    assert searches == soup_query.FINDS_ONE | soup_query.FINDS_MANY
    assert soup_query.STEPS | soup_query.LISTS | set(tag.WALKS) | tag.WRITERS <= tag.TAG_MEMBERS


def test_a_namespace_reaches_later_matches_only(page):
    def prefixes(selector):
        before = selector.css("b")[0]
        selector.register_namespace("x", "urn:x")
        after = selector.css("b")[0]
        after.register_namespace("y", "urn:y")
        return [sorted(each.namespaces) for each in (before, selector, after)]

    assert prefixes(root(page)) == prefixes(scrapy.Selector(text=HTML))
    assert sorted(xpath.NAMESPACES) == ["re", "set"]


def test_a_selector_prints_and_makes_others_as_parsels_does(site, crawl):
    def parse(self, response):
        found = response.css("h1")
        made = [type(each)(text="<b>new</b>").css("b::text").get() for each in (found[0], response.selector)]
        return {"printed": str(found), "made": made}

    Spider = spider(parse, start_urls=shop(site, 1))
    assert crawl(Spider).items == crawl(Spider).items == crawl(Spider, cache=False).items != []
