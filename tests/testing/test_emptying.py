"""An emptied page gives the whole page's answer, or says that it can't."""

import pytest
from scrapy.linkextractors import LinkExtractor

from scrapy_bcache.runtime.response import BCacheResponse
from scrapy_bcache.testing.recordings.capture import reads_of
from scrapy_bcache.testing.recordings.emptying import emptied, first_miss
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.page import Page

PAGE = """<!DOCTYPE html><html><head><title>Green tea from the hills</title>
<style>.price { color: green; margin: 0 }</style>
<script src="/app.js">/* the application */</script>
<script type="application/ld+json">{"price": "12.50", "currency": "EUR"}</script></head>
<body><div class="product" title="<!-- this is no comment at all -->"><h1>Tea</h1><!-- the price was 11.00 -->
<p class="price" style="margin: 0">12.50</p><a href="/more">More</a>
<svg class="stars"><title>Four stars out of five</title>
<path d="M0 0 L10 10 L20 0 L30 10"/><use href="#star"/></svg></div>
<textarea><script>this is the user's own text</script></textarea></body></html>"""
CONTENTS = ["color: green", "the application", "currency", "was 11.00", "Four stars", "L10 10"]

ANSWERED = [
    lambda response: response.css(".product h1::text").get(),
    lambda response: response.css("script::attr(src)").getall(),
    lambda response: response.xpath("//script[contains(@src, 'app.js')]/@src").get(),
    lambda response: response.xpath("//p[contains(., '12')][@style]/text()").get(),
    lambda response: response.css("svg use::attr(href)").get(),
    lambda response: response.css("textarea::text, .product::attr(title)").getall(),
    lambda response: response.find("p").get_text(),
    lambda response: [link.url for link in LinkExtractor().extract_links(response)],
]
MISSED = [
    lambda response: response.css("script[type]::text").get(),
    lambda response: response.css("style").get(),
    lambda response: response.css(".product").get(),
    lambda response: response.css("path::attr(d)").get(),
    lambda response: response.css("title::text").getall(),
    lambda response: response.xpath("//comment()").getall(),
    lambda response: response.xpath("string(//div)").get(),
    lambda response: response.xpath("//script[contains(., 'price')]/@type").get(),
    lambda response: response.xpath("contains(//style, 'green')").get(),
    lambda response: bool(response.css("script:contains(currency)")),
    lambda response: response.find("script", type=True).string,
    lambda response: "currency" in response.text,
]


def ask(question, html):
    from scrapy_bcache.integrations import extractors

    extractors.install()
    page = Page(Document("http://shop.test/", html.encode(), "utf-8"))
    answer = question(BCacheResponse("http://shop.test/", encoding="utf-8", page=page))
    return answer, page.document, reads_of(page)


def recorded_with(question, html=PAGE):
    _, document, trace = ask(question, html)
    return emptied(document, html, trace)


@pytest.mark.parametrize("question", ANSWERED + MISSED)
def test_a_new_question_is_answered_exactly_or_missed(question):
    body = recorded_with(ANSWERED[0])
    assert [content for content in CONTENTS if content in body.text] == []
    answer, document, trace = ask(question, body.text)
    if question in ANSWERED:
        assert first_miss(document, trace, body.emptied) is None and answer == ask(question, PAGE)[0]
    else:
        assert first_miss(document, trace, body.emptied)


@pytest.mark.parametrize("question", MISSED)
def test_what_was_asked_is_kept(question):
    body = recorded_with(question)
    answer, document, trace = ask(question, body.text)
    assert answer == ask(question, PAGE)[0]
    assert body.is_whole or first_miss(document, trace, body.emptied) is None


def test_a_drawing_that_is_never_closed_costs_no_text():
    html = "<div><svg><g></div><h1>Tea</h1><p>This text is in no drawing.</p>"
    assert recorded_with(ANSWERED[0], html).text == html
