"""Policy as crawls, scripts and import use it."""

import pytest

from scrapy_bcache import Policy, Transaction
from scrapy_bcache.model.head import Head
from scrapy_bcache.model.notes import Notes
from scrapy_bcache.store.entry import Entry, Save
from scrapy_bcache.tracking.trace import Callback
from tests.support.door import ask, download, entry_at, new_entry, root, saving
from tests.support.pages import filler

URL = "http://shop.test/1"
PAGE = "<html><body>{advert}<div><h1>{title}</h1><p>9</p></div>" + filler(0)
PARSE = Callback("shop", "parse", frozenset({1, 2}))


def entry_of(policy, title="Tea", advert="", **notes):
    body = PAGE.format(title=title, advert=advert).encode()
    return Entry.new(policy.key(b"1"), URL, Head(200, [], "html", "utf-8"), Notes(**notes), body, policy.now())


def traces_of(entry, *queries):
    page = entry.page(URL)
    for query in queries:
        root(page).css(query).getall()
    return [(t or Transaction(), trace) for t, trace in page.drain()]


@pytest.fixture
def door(tmp_path):
    with Policy.create(tmp_path / "shop") as policy:
        entry = entry_of(policy, private=True, extras={"step": [1]})
        policy.save([Save(entry, traces_of(entry, "h1::text"), PARSE, downloaded=True)])
        yield policy


@pytest.fixture
def trimmed(door):
    door.compact({"strategy": "thin"})
    entry = door.look_up(door.key(b"1"))
    assert entry.is_trimmed
    return entry


def test_first_key_with_an_entry_is_found(door):
    entry = door.look_up(door.key(b"a"), door.key(b"b"), door.key(b"1"))
    assert (entry.body, entry.notes.private, entry.notes.extras) == (entry_of(door).body, True, {"step": [1]})
    assert [notes.extras for _, notes in door.descriptions_at(URL)] == [{"step": [1]}]
    door.forget([entry.key])
    assert door.look_up(entry.key) is None


def test_repeat_is_stamped_with_the_new_callback(door, trimmed):
    assert set(trimmed.callbacks) == {PARSE}
    edited = Callback("shop", "parse", frozenset({1, 2, 3}))
    door.save([Save(trimmed, traces_of(trimmed, "h1::text"), edited)])
    assert set(door.look_up(trimmed.key).callbacks) == {edited}


def test_values_are_remembered(door):
    assert door.recall("crawl") is None
    door.remember("crawl", 1)
    door.remember("crawl", {"n": 2})
    assert door.recall("crawl") == {"n": 2}


def test_first_miss_goes_by_queries_and_not_by_places(door, trimmed):
    newer = entry_of(door, "Coffee", "<div>advert</div>")
    page = trimmed.page(URL)
    assert page.first_miss(trace for _, trace in traces_of(newer, "h1::text")) is None
    assert "p::text" in page.first_miss(trace for _, trace in traces_of(newer, "h1::text", "p::text")).question
    assert not page.trace


def test_handles_follow_their_nodes_and_the_trace_is_the_new_pages(door):
    def read(page):
        heading = root(page).css("h1")[0]
        return [heading.css("::text").get(), heading.xpath("../p/text()").get(), root(page).css("div::text").get()]

    first = entry_of(door)
    page = first.page(URL)
    root(page).css("h1")[0].css("::text").get()
    door.save([saving(first, page)])
    door.compact()
    newer = entry_of(door, advert="<div>advert</div>")
    page, fresh = door.look_up(first.key).page(URL), newer.page(URL)
    misses = []
    page.on_miss = lambda miss: (misses.append(miss), page.switch_to(newer.page(URL)))
    assert read(page) == read(fresh) == ["Tea", "9", "advert"]
    (_, switched), (_, direct) = page.drain() + fresh.drain()
    assert (switched.answers, switched.reads) == (direct.answers, direct.reads)
    assert [miss.file for miss in misses] == [__file__]


def test_known_queries_need_no_parser(door, monkeypatch):
    monkeypatch.delattr("scrapy_bcache.tracking.document.Document.tree")
    page = door.look_up(door.key(b"1")).page(URL)
    assert root(page).css("h1::text").get() == "Tea"
    assert page.trace.asked_at["css h1::text"][0] == __file__


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_a_corrected_charset_does_not_keep_the_old_answers(door, is_trimmed):
    def heading(entry, **flags):
        page = entry.page(URL)
        found = root(page).xpath("normalize-space(//h1)").get(), root(page).css("h1::text").get()
        door.save([saving(entry, page, **flags)])
        return found

    wrong, right = (new_entry(door, URL, "<h1>Café</h1>" + filler(0), charset) for charset in ("latin-1", "utf-8"))
    assert heading(wrong, downloaded=True) == ("CafÃ©",) * 2
    door.compact(dry_run=not is_trimmed)
    door.save([Save(right, downloaded=True)])
    door.compact()
    assert door.look_up(right.key).is_trimmed
    assert heading(door.look_up(right.key)) == ("Café",) * 2


def test_a_charset_that_a_304_corrects_does_not_keep_the_old_answers(door):
    door.save([download(door, URL, "<h1>Café</h1>" + filler(0), encoding="latin-1")])
    revalidated = entry_at(door, URL).revalidated(Head(200, [], "html", "utf-8"), door.now())
    door.save([Save(revalidated, revalidated=True)])
    assert [ask(entry, "h1::text")[0] for entry in (revalidated, entry_at(door, URL))] == ["Café"] * 2
