"""The example in docs/compaction.md."""

import random

import pytest

import scrapy_bcache as bc
from scrapy_bcache.store.entry import Save
from scrapy_bcache.tracking.trace import merge
from tests.support import peek
from tests.support.door import new_entry
from tests.support.pages import spider
from tests.tracking.generate import Program, page
from tests.tracking.test_promise import run

DIV = "<div><p><a>1</a><a>2</a></p><p><a>3</a><a>4</a></p><p>5 <span>my_span</span></p></div>"
PAGE = f"<html><head></head><body>{DIV}<div><p><a>6</a> 7 and beyond</p></div></body></html>"
FAT = f"<html><body>{DIV}</body></html>".encode()
THIN = b"<html><body><div><p><a>2</a></p><p>5 <span>my_span</span></p></div></body></html>"
RECORDS = ["body:0/div:0/p:0/a:1", "body:0/div:0/p:2"]


def with_find(self, response):
    links = response.find_all("a")
    return {
        "n": len(links),
        "a": str(links[1].materialize()),
        "p": str(response.find_all("p")[2].materialize()),
    }


def with_css(self, response):
    links = response.css("a")
    return {"n": len(links), "a": links[1].get(), "p": response.css("p")[2].get()}


@pytest.mark.parametrize("parse", [with_find, with_css])
def test_records_and_pages(site, crawl, compact, policy, parse):
    site["/"] = PAGE
    expected = [{"n": 5, "a": "<a>2</a>", "p": "<p>5 <span>my_span</span></p>"}]
    assert crawl(spider(parse), start_urls=[site.url()]).items == expected
    assert peek.record_ids(policy) == ["", *RECORDS]
    for strategy, stored in ("fat", FAT), ("fat", FAT), ("thin", THIN), ("thin", THIN), ("fat", THIN):
        compact(strategy=strategy)
        assert (peek.bodies(policy), peek.record_ids(policy)) == ([stored], RECORDS)
        assert crawl(spider(parse), start_urls=[site.url()]).items == expected
    assert site.take() == ["/"]


def test_reads_on_a_trimmed_page_get_the_original_ids(site, policy, compact):
    site["/"] = PAGE
    soup = bc.BeautifulCache(site.url(), policy, render=False)
    with_find(None, soup)
    compact()
    with bc.bc_engine_factory(render=False) as engine:
        assert bc.BeautifulCache(site.url(), policy, engine).find_all("p")[2].find("span").text == "my_span"
    assert peek.record_ids(policy) == [*RECORDS, "body:0/div:0/p:2/span:0"]
    compact(max_bytes=compact().bytes_after - 1)
    assert peek.record_ids(policy) == ["body:0/div:0/p:2", "body:0/div:0/p:2/span:0"]
    assert peek.bodies(policy) == [b"<html><body><div><p>5 <span>my_span</span></p></div></body></html>"]
    assert site.take() == ["/"]


def test_the_kinds_of_record(site, crawl, policy):
    site["/"] = "<!--top--><html lang=en><body><a href=x>one<br>two</a></body></html>"

    def parse(self, r):
        return {"read": [r.xpath(q).get() for q in ("//@href", "//a/text()[2]", "/html/@lang", "/comment()")]}

    crawl(spider(parse), start_urls=[site.url()])
    before = dict(peek.query(policy, "SELECT id, ts FROM requests"))
    assert sorted(before) == ["", "../#comment:0", "@lang", "body:0/a:0/#text:1", "body:0/a:0/@href"]
    assert len(set(before.values())) == 2
    crawl(spider(lambda self, r: {"href": r.find("a")["href"]}), start_urls=[site.url()])
    after = dict(peek.query(policy, "SELECT id, ts FROM requests"))
    assert {id for id in after if after[id] != before[id]} == {"body:0/a:0/@href"}


def test_the_view_lists_the_records_of_any_trace(policy):
    saves, expected = [], {}
    with bc.Policy.create(policy) as opened:
        for seed in range(40):
            rng = random.Random(seed)
            entry = new_entry(opened, str(seed), page(rng))
            trace = merge(run(Program(rng), entry.document(), [])[1] for _ in range(12))
            saves.append(Save(entry, [(bc.Transaction(), trace)]))
            expected[entry.url] = sorted(trace.record_ids())
        opened.save(saves)
    assert {url: peek.record_ids(policy, url) for url in expected} == expected
    assert any("/[" in records for (records,) in peek.query(policy, "SELECT records FROM bcache_page_traces"))
