"""A trace is followed over another page by its queries, and not by its nodes' places."""

import pytest

from scrapy_bcache.tracking.document import Document, describe
from scrapy_bcache.tracking.page import Page
from scrapy_bcache.tracking.walk import NO_TWIN, Walk, ask, lost_queries, show
from tests.support.door import root

OLD = '<h1>Tea</h1><ul><li><a href="/1">One</a></li><li><a href="/2">Two</a></li></ul>'


def document(html):
    return Document("http://shop.example/", f"<html><body>{html}</body></html>".encode(), "utf-8")


@pytest.fixture
def trace():
    page = Page(document(OLD))
    top = root(page)
    assert top.css("h1::text").get() == "Tea"
    assert top.css(".sale::text").get() is None
    assert [row.css("a")[0].attrib["href"] for row in top.css("li")] == ["/1", "/2"]
    return page.trace


def test_twins_are_what_the_same_queries_find_on_the_other_page(trace):
    new = document('<div><ol><li><b><a href="/3">Three</a></b></li></ol><h1>Coffee</h1></div>')
    walk = Walk(trace)
    seen = []
    for place in walk:
        for read in walk.reads_at(place):
            seen.append((".".join(map(describe, place.chain)), show(new, place.twin, read)))
        for query, answer in walk.askings_at(place):
            twins = [*(ask(new, place.twin, query) or []), *[NO_TWIN] * len(answer)]
            walk.follow(place, query, zip(answer, twins, strict=False))
    assert [(chain, value and "/3" in value) for chain, value in seen[1:]] == [
        ('css("li").css("a")', True),
        ('css("li").css("a")', None),
    ]
    assert seen[0] == ('css("h1::text")', "Coffee")


@pytest.mark.parametrize(
    ("html", "lost"),
    [(OLD, []), ("<h1>Gone</h1>", ['css("li")']), ("<p>Are you human?</p>", ['css("h1::text")', 'css("li")'])],
)
def test_only_an_outermost_query_that_found_something_can_be_lost(trace, html, lost):
    assert [describe(query) for query in lost_queries([trace], document(html))] == lost


@pytest.mark.parametrize("query", ["number(//b)", "string(//p)", "count(//b)"])
def test_a_computed_result_is_lost_where_it_is_blank_or_no_number(query):
    priced = "<p><b>9</b></p>"
    page = Page(document(priced))
    root(page).xpath(query)
    assert lost_queries([page.trace], document(priced)) == []
    assert lost_queries([page.trace], document("<p> </p><h1>Are you human?</h1>")) == ["xpath " + query]
