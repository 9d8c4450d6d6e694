"""What "auto" decides from the traces of real reads. None of these needs a browser."""

import json

import pytest

from scrapy_bcache.rendering.decisions import MAX_QUERIES, SAMPLES, RenderDecision, RenderMode
from scrapy_bcache.rendering.reads import first_lack, sample_of
from scrapy_bcache.runtime.response import BCacheResponse
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.page import Page
from scrapy_bcache.tracking.trace import merge

URL = "http://shop.test/"


def shop(*prices, extra=""):
    rows = "".join(f"<li><a href=/{n}>item</a><b>{price}</b></li>" for n, price in enumerate(prices))
    return f"<h1>Shop</h1><ul>{rows}</ul>{extra}"


def document(html):
    return Document(URL, html.encode(), "utf-8")


def with_css(response):
    return [(row.css("a").attrib["href"], row.css("b::text").get()) for row in response.css("li")]


def with_markup(response):
    return [(row.css("a::attr(href)").get(), row.css("b").get()) for row in response.css("li")]


def with_xpath(response):
    return [row.xpath("normalize-space(../li/../h1 | b)").get() for row in response.xpath("//li")]


def with_soup(response):
    return [(link["href"], link.parent.find("b").text) for link in response.find_all("a")]


READERS = [with_css, with_markup, with_xpath, with_soup]


def sample(rendered, plain, read=with_css, check=None):
    page = Page(document(rendered))
    read(BCacheResponse(URL, body=rendered.encode(), encoding="utf-8", page=page))
    return sample_of(merge(trace for _, trace in page.drain()), page.document, document(plain), check)


def learnt(*samples):
    decision = RenderDecision("code")
    for each in samples:
        decision = decision.after_sample(each)
    return decision


def static(read=with_css, count=SAMPLES):
    return [sample(shop(n + 1, 7), shop(n + 1, 7), read) for n in range(count)]


@pytest.mark.parametrize("read", READERS)
def test_only_what_was_read_is_compared(read):
    assert sample("<div>advert</div>" + shop(1, 2, extra="<p>12:00</p>"), shop(1, 2), read).difference is None
    for plain in (shop(1, 3), shop(1), shop(1, 2, 3), shop(1, ""), "<div id=app></div>"):
        assert sample(shop(1, 2), plain, read).difference, plain


def test_a_number_that_both_versions_lack_is_no_difference():
    def read(response):
        return response.xpath("number(//i)").get()

    assert sample(shop(1), shop(1), read).difference is None
    assert sample(shop(1, extra="<i>4</i>"), shop(1), read).difference == 'xpath("number(//i)")'


def test_a_difference_is_named_as_the_callback_spelt_it():
    assert sample(shop(1, 2), shop(1, 3)).difference == 'css("li").css("b::text")'
    assert sample(shop(1, 2), shop(1, 2).replace("/1", "/9")).difference == 'css("li").css("a")'


@pytest.mark.parametrize("read", READERS)
def test_agreeing_samples_lead_to_plain_pages_that_are_checked_for_gaps(read):
    assert learnt(*static(read, SAMPLES - 1)).mode is RenderMode.BOTH
    decision = learnt(*static(read))
    assert decision.mode is RenderMode.PLAIN
    assert first_lack(document(shop(5, 6, 7)), decision.check) is None
    for plain in (shop(), shop(1, ""), shop(" ", 2), "<div id=app></div>"):
        assert first_lack(document(plain), decision.check), plain


def test_a_field_that_a_sample_lacked_is_not_expected():
    decision = learnt(*static(count=SAMPLES - 1), sample(shop(1, ""), shop(1, "")))
    assert first_lack(document(shop("", 2)), decision.check) is None
    assert first_lack(document(shop("", "")), decision.check) == 'css("li").css("b::text")'


def test_a_few_scripted_pages_that_the_check_catches_leave_the_rest_plain():
    scripted = sample(shop(1, 2), shop("", ""))
    assert learnt(scripted, scripted, *static()).mode is RenderMode.PLAIN
    assert learnt(*static(), scripted).mode is RenderMode.PLAIN
    decision = learnt(scripted, scripted, scripted)
    assert (decision.mode, decision.reason) == (RenderMode.BROWSER, 'css("li").css("b::text") needs it')


@pytest.mark.parametrize("before", [0, 2, SAMPLES])
def test_one_difference_that_the_check_would_miss_means_the_browser(before):
    decision = learnt(*static(count=before), sample(shop(1, 2), shop(1, "loading")), *static())
    assert (decision.mode, decision.check) == (RenderMode.BROWSER, None)
    assert "b::text" in decision.reason


def test_a_gap_that_other_pages_really_have_cannot_be_told_from_a_scripted_one():
    scripted, sold_out = sample(shop(1), shop("")), sample(shop(""), shop(""))
    assert learnt(scripted, sold_out).mode is learnt(sold_out, scripted).mode is RenderMode.BROWSER


def test_an_outdated_decision_keeps_trusting_stored_pages_until_it_knows_better():
    old = learnt(*static())
    decision = old.outdated()
    for _ in range(3):
        decision = decision.after_sample(sample(shop(1), "<div id=app></div>", check=old.check))
    assert (decision.mode, decision.stamp) == (RenderMode.BROWSER, old.stamp)


def test_selectors_made_from_each_pages_data_end_in_the_browser():
    decision = learnt(*static()).after_queries(frozenset(f"css #item{n}" for n in range(MAX_QUERIES)))
    assert (decision.mode, decision.after_queries(frozenset({"css #more"})).mode) == (
        RenderMode.PLAIN,
        RenderMode.BROWSER,
    )


@pytest.mark.parametrize("count", [2, SAMPLES])
def test_a_decision_is_stored_whole_and_learnt_anew_for_other_code(count):
    decision = learnt(*static(count=count))
    stored = json.loads(json.dumps(decision.to_json()))
    assert (RenderDecision.from_json(stored, "code"), RenderDecision.from_json(stored, "code").stamp) == (
        decision,
        decision.stamp,
    )
    assert RenderDecision.from_json(stored, "edited") == RenderDecision("edited")
