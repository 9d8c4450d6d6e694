"""The rules by which a request is served, revalidated or downloaded, as a table."""

from dataclasses import replace

import pytest
from scrapy import Request
from scrapy.settings import Settings

from scrapy_bcache.model.head import Head
from scrapy_bcache.model.notes import Notes, Suspicion
from scrapy_bcache.runtime.decide import Objection, Situation, decide
from scrapy_bcache.runtime.options import Options
from scrapy_bcache.runtime.outcome import Decision
from scrapy_bcache.store.entry import Entry

URL, FETCHED, NOW = "http://shop.example/", 100, 200
WHOLE = Entry.new(b"key", URL, Head(200, [], "html"), Notes(), b"<p>", FETCHED)
TRIMMED = replace(WHOLE, layout=object())
DOUBTED = replace(WHOLE, notes=Notes(ask_again=True))
SUSPECT = replace(WHOLE, notes=Notes(suspicion=Suspicion("", "a captcha")))
HIT, REVALIDATE, REFETCH, MISS, BYPASS = Decision

# The entry; the request's arguments, the options and the situation; the decision online, and offline.
TABLE = [
    (None, {}, {}, {}, MISS, MISS),
    (WHOLE, {}, {}, {}, HIT, HIT),
    (WHOLE, {}, {}, {"is_cacheable": False}, BYPASS, BYPASS),
    (WHOLE, {}, {"expiration_secs": 99}, {}, REVALIDATE, HIT),
    (WHOLE, {}, {"expiration_secs": 100}, {}, HIT, HIT),
    (WHOLE, {"meta": {"bcache_expiration_secs": 0}}, {"expiration_secs": 1}, {}, HIT, HIT),
    (WHOLE, {"meta": {"bcache_expiration_secs": 1}}, {}, {}, REVALIDATE, HIT),
    (WHOLE, {}, {"refresh": True}, {"crawl_started": 150}, REVALIDATE, HIT),
    (WHOLE, {}, {"refresh": True}, {"crawl_started": 50}, HIT, HIT),
    (WHOLE, {"meta": {"bcache_refresh": True}}, {}, {}, REVALIDATE, HIT),
    (WHOLE, {"meta": {"bcache_refresh": False}}, {"refresh": True}, {"crawl_started": 150}, HIT, HIT),
    (WHOLE, {}, {"expiration_secs": {"*/category/*": 1, "*": 0}}, {}, HIT, HIT),
    (WHOLE, {}, {"expiration_secs": {"*shop.example*": 1, "*": 0}}, {}, REVALIDATE, HIT),
    (WHOLE, {}, {"expiration_secs": {"*": 0, "*shop.example*": 1}}, {}, HIT, HIT),
    (WHOLE, {}, {"expiration_secs": '{"http://shop.example/": 1}'}, {}, REVALIDATE, HIT),
    (SUSPECT, {}, {}, {}, REVALIDATE, HIT),
    (DOUBTED, {}, {}, {}, REVALIDATE, HIT),
    (WHOLE, {"method": "POST"}, {}, {}, HIT, HIT),
    (WHOLE, {"method": "POST"}, {}, {"is_from_spider": False}, MISS, HIT),
    (WHOLE, {}, {}, {"is_from_spider": False}, HIT, HIT),
    (WHOLE, {"method": "DELETE"}, {}, {}, MISS, HIT),
    (TRIMMED, {}, {}, {}, HIT, HIT),
    (WHOLE, {}, {}, {"needs_whole_page": True}, HIT, HIT),
    (TRIMMED, {}, {}, {"needs_whole_page": True}, REFETCH, REFETCH),
    (TRIMMED, {}, {"expiration_secs": 1}, {"needs_whole_page": True}, REVALIDATE, REFETCH),
    (TRIMMED, {}, {}, {"objections": [Objection.TOO_TRIMMED]}, REFETCH, HIT),
    (WHOLE, {}, {}, {"objections": [Objection.STALE]}, REVALIDATE, HIT),
    (WHOLE, {}, {}, {"objections": [Objection.MUST_REVALIDATE]}, REVALIDATE, HIT),
    (WHOLE, {}, {}, {"objections": [Objection.STALE, Objection.UNFIT]}, MISS, HIT),
    (WHOLE, {}, {}, {"objections": [Objection.UNUSABLE]}, MISS, MISS),
]


@pytest.mark.parametrize(("entry", "arguments", "options", "situation", "online", "offline"), TABLE)
def test_the_decision(entry, arguments, options, situation, online, offline):
    settings = {f"BCACHE_{name.upper()}": value for name, value in options.items()}
    given = Options.from_settings(Settings({"BCACHE_DIR": "/nowhere", **settings}))
    decisions = [
        decide(Request(URL, **arguments), entry, replace(given, offline=is_offline), NOW, Situation(**situation))
        for is_offline in (False, True)
    ]
    assert decisions == [online, offline]
