"""Traces stay small, and are never applied to a tree that other parsers built."""

import tracemalloc
from dataclasses import replace

import parsel
import pytest

from scrapy_bcache import Policy, TrimmedPageMiss
from scrapy_bcache.tracking import ids
from tests.support import peek
from tests.support.door import download, entry_at, look_up, new_entry, root, saving
from tests.support.pages import filler, spider

URL = "http://h/"
PAGE = f"<html><body><div>advert</div><div class=price>9</div><p>more</p>{filler(0)}</body></html>"
LIBXML2, PARSEL, BS4 = ids.parser_versions().split()


@pytest.fixture
def opened(policy):
    with Policy.create(policy) as opened:
        yield opened


@pytest.fixture
def installed(monkeypatch):
    def install(libxml2=LIBXML2, parsel=PARSEL, bs4=BS4):
        monkeypatch.setattr(ids, "parser_versions", lambda: f"{libxml2} {parsel} {bs4}")

    return install


def misparsed(opened):
    """The download of PAGE by a parser that overlooks the advert, as libxml2 2.9 does after some scripts."""
    made = download(opened, URL, PAGE.replace("<div>advert</div>", ""), ".price::text")
    made.traces[0][1].versions = f"1.0.0 {PARSEL} {BS4}"
    return replace(made, entry=new_entry(opened, URL, PAGE))


def test_a_page_read_by_other_parsers_stays_whole_until_these_have_read_it(opened):
    opened.save([misparsed(opened)])
    assert opened.compact().pages_trimmed == 0
    assert "other versions" in opened.stats().reasons[0].cause
    value, save = look_up(opened, URL, ".price::text")
    opened.save([save])
    assert (value, opened.compact().pages_trimmed, look_up(opened, URL, ".price::text")[0]) == ("9", 1, "9")


def test_other_parsers_queries_are_asked_again_when_the_page_is_trimmed(opened):
    opened.save([misparsed(opened)])
    opened.save([look_up(opened, URL, "p::text")[1]])
    assert (opened.compact().pages_trimmed, look_up(opened, URL, ".price::text")[0]) == (1, "9")


@pytest.mark.parametrize(
    ("upgrade", "must_refetch", "searches"),
    [({"libxml2": "9.0.0"}, True, False), ({"parsel": "9.0"}, False, False), ({"bs4": "9.0"}, False, True)],
    ids=str,
)
def test_after_an_upgrade_a_trimmed_page_has_only_its_kept_answers(opened, installed, upgrade, must_refetch, searches):
    opened.save([download(opened, URL, PAGE, ".price")])
    opened.compact()
    installed(**upgrade)
    entry = entry_at(opened, URL)
    page = entry.page(URL)
    price = root(page).css(".price")
    assert (price.get(), entry.must_refetch) == ('<div class="price">9</div>', must_refetch)
    if searches:
        assert price.css("::text").get() == "9"
    else:
        with pytest.raises(TrimmedPageMiss):
            price.css("::text")
    opened.save([saving(entry, page)])
    opened.compact()
    assert look_up(opened, URL, ".price")[0] == '<div class="price">9</div>'


NESTED = "".join(f"<div class=row><b>name {n}</b><i>some words about row number {n}</i>" for n in range(390))
FLAT = "".join(f"<div class=row>name {n}</div>" for n in range(800))


@pytest.mark.parametrize(
    ("html", "query"),
    [(NESTED, ".//b/text()"), (FLAT, "following-sibling::div/text()")],
    ids=["unclosed rows", "following siblings"],
)
def test_loops_that_match_quadratically_take_little_memory(opened, html, query):
    def read(selector):
        return [row.xpath(query).get() for row in selector.css(".row")]

    entry = new_entry(opened, URL, html)
    tracemalloc.start()
    try:
        page = entry.page(URL)
        found = read(root(page))
        opened.save([saving(entry, page, downloaded=True)])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * 2**20
    assert found[:2] == [row.xpath(query).get() for row in parsel.Selector(html).css(".row")[:2]]


def test_a_page_with_thousands_of_reads_replays_lists_them_and_is_trimmed_to_them(site, crawl, compact, policy):
    rows = "".join(f"<tr><td>{n}</td><td><a href='/{n}'>link</a></td></tr>" for n in range(1500))
    site["/"] = f"<html><body><table>{rows}</table><h1>Title</h1>{filler(0, 100_000)}</body></html>"

    def parse(self, response):
        rows = [[row.css("td::text").get(), response.follow(row.css("a")[0]).url] for row in response.css("tr")]
        return {"rows": rows, "title": response.css("h1::text").get()}

    Rows = spider(parse, start_urls=[site.url()])
    expected = crawl(Rows, cache=False).items
    for _ in range(2):
        assert crawl(Rows).items == expected
    assert peek.query(policy, "SELECT count(*) FROM bcache_page_traces") == [(1,)]
    assert peek.record_ids(policy) == ["", "*", "body:0/h1:0/#text:0"]
    cells = [f"body:0/table:0/tr:{n}/{cell}" for n in range(1500) for cell in ("td:0/#text:0", "td:1/a:0/@href")]
    with Policy(policy) as opened:
        assert {read.id for read in opened.reads(site.url())} == {"", "body:0/h1:0/#text:0", *cells}
    assert (compact().pages_trimmed, peek.record_ids(policy)) == (1, sorted(["body:0/h1:0/#text:0", *cells]))
    assert (crawl(Rows).items, len(site.take())) == (expected, 2)


@pytest.mark.parametrize("meanwhile", ["its trace is taken", "the tree is changed"])
def test_numbered_selectors_stay_themselves(opened, meanwhile):
    entry = new_entry(opened, URL, "".join(f"<p>{n}</p>" for n in range(2000)) + filler(0, 50_000))
    page = entry.page(URL)
    paragraphs = root(page).css("p")
    if meanwhile == "the tree is changed":
        paragraphs[0].drop()
    opened.save([saving(entry, page, downloaded=True)])
    assert (paragraphs[0].get(), paragraphs[1500].css("::text").get()) == ("<p>0</p>", "1500")
    opened.save([saving(entry, page)])
    assert opened.compact().pages_trimmed == (meanwhile == "its trace is taken")
    assert root(entry_at(opened, URL).page(URL)).css("p")[1500].css("::text").get() == "1500"
