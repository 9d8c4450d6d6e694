"""What "auto" decides from the traces of real reads. None of these needs a browser."""

import json

import pytest

from scrapy_bcache.crawl.response import BCacheResponse
from scrapy_bcache.rendering.lessons import MAX_QUERIES, SAMPLES, Lesson, Way
from scrapy_bcache.rendering.reads import first_lack, sample_of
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
    lesson = Lesson("code")
    for each in samples:
        lesson = lesson.after_sample(each)
    return lesson


def static(read=with_css, count=SAMPLES):
    return [sample(shop(n + 1, 7), shop(n + 1, 7), read) for n in range(count)]


@pytest.mark.parametrize("read", READERS)
def test_only_what_was_read_is_compared(read):
    assert sample("<div>advert</div>" + shop(1, 2, extra="<p>12:00</p>"), shop(1, 2), read).difference is None
    for plain in (shop(1, 3), shop(1), shop(1, 2, 3), shop(1, ""), "<div id=app></div>"):
        assert sample(shop(1, 2), plain, read).difference, plain


def test_a_difference_is_named_as_the_callback_spelt_it():
    assert sample(shop(1, 2), shop(1, 3)).difference == 'css("li").css("b::text")'
    assert sample(shop(1, 2), shop(1, 2).replace("/1", "/9")).difference == 'css("li").css("a")'


@pytest.mark.parametrize("read", READERS)
def test_agreeing_samples_lead_to_plain_pages_that_are_checked_for_gaps(read):
    assert learnt(*static(read, SAMPLES - 1)).way is Way.BOTH
    lesson = learnt(*static(read))
    assert lesson.way is Way.PLAIN
    assert first_lack(document(shop(5, 6, 7)), lesson.check) is None
    for plain in (shop(), shop(1, ""), shop(" ", 2), "<div id=app></div>"):
        assert first_lack(document(plain), lesson.check), plain


def test_a_field_that_a_sample_lacked_is_not_expected():
    lesson = learnt(*static(count=SAMPLES - 1), sample(shop(1, ""), shop(1, "")))
    assert first_lack(document(shop("", 2)), lesson.check) is None
    assert first_lack(document(shop("", "")), lesson.check) == 'css("li").css("b::text")'


def test_a_few_scripted_pages_that_the_check_catches_leave_the_rest_plain():
    scripted = sample(shop(1, 2), shop("", ""))
    assert learnt(scripted, scripted, *static()).way is Way.PLAIN
    assert learnt(*static(), scripted).way is Way.PLAIN
    lesson = learnt(scripted, scripted, scripted)
    assert (lesson.way, lesson.reason) == (Way.BROWSER, 'css("li").css("b::text") needs it')


@pytest.mark.parametrize("before", [0, 2, SAMPLES])
def test_one_difference_that_the_check_would_miss_means_the_browser(before):
    lesson = learnt(*static(count=before), sample(shop(1, 2), shop(1, "loading")), *static())
    assert (lesson.way, lesson.check) == (Way.BROWSER, None)
    assert "b::text" in lesson.reason


def test_a_gap_that_other_pages_really_have_cannot_be_told_from_a_scripted_one():
    scripted, sold_out = sample(shop(1), shop("")), sample(shop(""), shop(""))
    assert learnt(scripted, sold_out).way is learnt(sold_out, scripted).way is Way.BROWSER


def test_an_outdated_lesson_keeps_trusting_stored_pages_until_it_knows_better():
    old = learnt(*static())
    lesson = old.outdated()
    for _ in range(3):
        lesson = lesson.after_sample(sample(shop(1), "<div id=app></div>", check=old.check))
    assert (lesson.way, lesson.stamp) == (Way.BROWSER, old.stamp)


def test_selectors_made_from_each_pages_data_end_in_the_browser():
    lesson = learnt(*static()).after_queries(frozenset(f"css #item{n}" for n in range(MAX_QUERIES)))
    assert (lesson.way, lesson.after_queries(frozenset({"css #more"})).way) == (Way.PLAIN, Way.BROWSER)


@pytest.mark.parametrize("count", [2, SAMPLES])
def test_a_lesson_is_stored_whole_and_learnt_anew_for_other_code(count):
    lesson = learnt(*static(count=count))
    stored = json.loads(json.dumps(lesson.to_json()))
    assert (Lesson.from_json(stored, "code"), Lesson.from_json(stored, "code").stamp) == (lesson, lesson.stamp)
    assert Lesson.from_json(stored, "edited") == Lesson("edited")
