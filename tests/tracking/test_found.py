"""A trace says which of its queries found something."""

import pytest

from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.page import Page
from tests.support.door import root


def trace_of_rows(rows):
    html = "<ul>" + "<li><b>Name</b><i> </i></li><li><i> </i></li>" * (rows // 2)
    page = Page(Document("http://h/", html.encode(), "utf-8"))
    for row in root(page).css("li"):
        row.css("b::text").get(), row.css("i::text").get()
    root(page).css("h1"), root(page).xpath("count(//li)")
    return page.drain()[-1][1]


@pytest.mark.parametrize("rows", [4, 600, 3000])
def test_each_chain_has_the_share_of_its_askings_that_found_more_than_white_space(rows):
    assert trace_of_rows(rows).found() == {
        ("css li",): 1,
        ("css li", "css b::text"): 0.5,
        ("css li", "css i::text"): 0,
        ("css h1",): 0,
        ("xpath count(//li)",): 1,
    }
