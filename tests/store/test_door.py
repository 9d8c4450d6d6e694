"""Policy as crawls, scripts and import use it."""

import pytest

from scrapy_bcache import PageChanged, Transaction
from scrapy_bcache.policy import Callback, Entry, Head, Policy, Save
from scrapy_bcache.tracking import ids, xpath
from scrapy_bcache.tracking.selector import TrackedSelector

URL = "http://shop.test/1"
PAGE = "<html><body>{advert}<div><h1>{title}</h1><p>9</p></div>" + "<i>filler</i>" * 200
PARSE = Callback("shop", "parse", frozenset({1, 2}))


def entry_of(policy, title="Tea", advert="", **head):
    body = PAGE.format(title=title, advert=advert).encode()
    return Entry.new(policy.key(b"1"), URL, Head(200, [], "html", "utf-8", **head), body, policy.now())


def root(page):
    return TrackedSelector.on(page, ids.ROOT, "", xpath.NAMESPACES)


def traces_of(entry, *queries):
    page = entry.page(URL)
    for query in queries:
        root(page).css(query).getall()
    return [(t or Transaction(), trace) for t, trace in page.drain()]


@pytest.fixture
def door(tmp_path):
    with Policy.create(tmp_path / "shop") as policy:
        entry = entry_of(policy, private=True, notes={"step": [1]})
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
    assert (entry.body, entry.head.private, entry.head.notes) == (entry_of(door).body, True, {"step": [1]})
    assert [head.notes for head in door.heads_at(URL)] == [{"step": [1]}]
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
    assert page.miss is None


def test_page_goes_on_whole_unless_an_answer_changed(door, trimmed):
    def read(whole):
        page = trimmed.page(URL)
        page.on_miss = lambda miss: page.switch_to(whole.page(URL))
        return [root(page).css(query).get() for query in ("h1::text", "p::text")]

    assert read(entry_of(door)) == ["Tea", "9"]
    assert read(entry_of(door, advert="<div>advert</div>")) == ["Tea", "9"]
    with pytest.raises(PageChanged):
        read(entry_of(door, "Coffee"))
