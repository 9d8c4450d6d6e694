"""The rules of suspects that need no crawl, as tables."""

import pytest

from scrapy_bcache.model.head import Head
from scrapy_bcache.suspects import judging
from scrapy_bcache.suspects.judging import Facts, judge
from scrapy_bcache.suspects.output import Output, Result, Usual, sample_of
from scrapy_bcache.suspects.pages import asks_to_wait

GOOD_COPY = {"has_good_copy": True, "was_better": True}
EMPTY, GONE = {"output": Output.NONE}, {"absence": "status 404"}
OWN_AND_EMPTY = GOOD_COPY | EMPTY | {"is_own": True}
FRAMED = {"output": Output.PARTIAL, "is_own": True, "has_block_sign": True}
LONG_WITH_CAPTCHA = OWN_AND_EMPTY | {"has_block_sign": True, "is_long": True, "shows_old_values": True}
BELIEVED, DOUBTED, FOREIGN = "believed", "doubted", "foreign"

JUDGEMENTS = {
    "an ordinary page": ({}, BELIEVED),
    "Retry-After": ({"asks_to_wait": True}, DOUBTED),
    "a full item from a page with a captcha": ({"has_block_sign": True}, BELIEVED),
    "a captcha in the site's frame": (OWN_AND_EMPTY | {"has_block_sign": True, "is_exception": True}, FOREIGN),
    "the same for a new page, whose item has a constant": (FRAMED, FOREIGN),
    "an empty field on pages whose footer names a captcha": (FRAMED | {"texts_in_template": 3}, BELIEVED),
    "a 404 of a new page": (GONE, BELIEVED),
    "a 404 of a good page": (GONE | GOOD_COPY | {"is_exception": True}, DOUBTED),
    "a second 404": (GONE | GOOD_COPY | {"last_absence": "status 404", "is_exception": True}, BELIEVED),
    "a second 404 of most pages": (GONE | GOOD_COPY | {"last_absence": "status 404"}, DOUBTED),
    "a 404 after a redirect": (GONE | GOOD_COPY | {"last_absence": "it redirects", "is_exception": True}, DOUBTED),
    "a new redirect to a captcha": ({"absence": "it redirects", "ends_badly": True}, DOUBTED),
    "a second redirect to a captcha": (
        GOOD_COPY | {"absence": "to", "last_absence": "to", "is_exception": True, "ends_badly": True},
        DOUBTED,
    ),
    "an empty search": (EMPTY | {"is_own": True}, BELIEVED),
    "a search that is still empty": (OWN_AND_EMPTY | {"was_better": False}, BELIEVED),
    "no longer available": (OWN_AND_EMPTY, DOUBTED),
    "no longer available, again": (
        OWN_AND_EMPTY | {"last_absence": judging.EMPTY_PAGE, "is_exception": True},
        BELIEVED,
    ),
    "slow down, everywhere and again": (OWN_AND_EMPTY | {"last_absence": judging.EMPTY_PAGE}, DOUBTED),
    "a redesign": (GOOD_COPY | EMPTY | {"shows_old_values": True}, BELIEVED),
    "a captcha in a good page's place": (GOOD_COPY | EMPTY | {"texts_in_template": 9}, FOREIGN),
    "a captcha in a first crawl": (EMPTY, FOREIGN),
    "a bug on articles with a newsletter's form": (
        EMPTY | {"has_block_sign": True, "is_long": True, "texts_in_template": 3},
        BELIEVED,
    ),
    "a captcha in a long frame that shows the old values": (LONG_WITH_CAPTCHA, FOREIGN),
    "the same if the good copy has the captcha too": (LONG_WITH_CAPTCHA | {"is_sign_usual": True}, BELIEVED),
    "a redesign that brings a newsletter's form": (LONG_WITH_CAPTCHA | {"texts_in_template": 3}, BELIEVED),
    "a long page that nothing is found on": (EMPTY | {"is_long": True}, BELIEVED),
    "the answer to a step": (EMPTY | {"is_acknowledgement": True}, BELIEVED),
    "a bug on three pages": (EMPTY | {"texts_in_template": 3}, BELIEVED),
    "a first item with an empty field": ({"output": Output.PARTIAL}, BELIEVED),
    "the same such item from three URLs": ({"output": Output.PARTIAL, "urls_with_text": 3}, FOREIGN),
    "a foreign page that fills only a title": ({"output": Output.THIN}, FOREIGN),
}


@pytest.mark.parametrize(("facts", "expected"), JUDGEMENTS.values(), ids=JUDGEMENTS)
def test_the_judgement(facts, expected):
    suspicion = judge(Facts(**facts))
    assert (BELIEVED if suspicion is None else FOREIGN if suspicion.is_foreign else DOUBTED) == expected


def items(*given):
    return Result([sample_of(item, given=["http://h/1"]).fields for item in given])


PRODUCT = items({"url": "http://h/1", "name": "Tea", "offer": {"price": 3}, "note": None})
LISTING = Result(queries={"a.product": True}, has_requests=True)

# What a callback has done before, what it does now, and how that is rated.
OUTPUTS = {
    "as usual": ([PRODUCT], PRODUCT, Output.FULL),
    "a usual field is empty": ([PRODUCT], items({"name": "Verify", "offer": {"price": None}}), Output.THIN),
    "only the URL": ([PRODUCT], items({"url": "http://h/1", "name": " ", "offer": {"price": None}}), Output.NONE),
    "zero is a price": ([PRODUCT], items({"url": "http://h/1", "name": "Tea", "offer": {"price": 0}}), Output.FULL),
    "an advert, and then a product": (
        [PRODUCT],
        Result([*items({"name": None}).items, *PRODUCT.items]),
        Output.FULL,
    ),
    "another kind of item": ([PRODUCT], items({"url": "http://h/1", "review": "Good"}), Output.FULL),
    "a loader has left the price out": ([PRODUCT], items({"url": "http://h/1", "name": "Verify"}), Output.THIN),
    "one field of three is empty": (
        [items({"a": 1, "b": 2, "c": 3})],
        items({"a": 1, "b": 2, "c": None}),
        Output.PARTIAL,
    ),
    "links and no item": ([PRODUCT], LISTING, Output.THIN),
    "it raised": ([PRODUCT], PRODUCT._replace(has_raised=True), Output.NONE),
    "nothing is usual yet": ([], PRODUCT, Output.PARTIAL),
    "a listing": ([LISTING], LISTING, Output.FULL),
    "a listing with only its menu": ([LISTING], LISTING._replace(queries={"a.product": False}), Output.THIN),
    "a listing with nothing": ([LISTING], Result(queries={"h1": True}), Output.NONE),
    "a callback that only counts": ([], Result(queries={"h1": True}), Output.FULL),
}


@pytest.mark.parametrize(("before", "now", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_what_a_callback_has_made_of_a_page(before, now, expected):
    usual = Usual()
    for result in before * 3:
        usual.learn(result)
    assert usual.rate(now) is expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("60", True),
        ("0", False),
        ("soon", False),
        ("Fri, 01 Jan 2100 00:00:00 GMT", True),
        ("Sat, 01 Jan 2000 00:00:00 GMT", False),
    ],
)
def test_retry_after_counts_if_it_is_still_to_come(value, expected):
    assert asks_to_wait(Head(200, [("Retry-After", value)], "html"), now=1.8e9) is expected
