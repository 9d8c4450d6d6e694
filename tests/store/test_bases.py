"""Whole pages are compressed against an earlier page of their site."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from scrapy_bcache import ConfigError, Policy
from scrapy_bcache.model.head import Head
from scrapy_bcache.model.notes import Notes
from scrapy_bcache.store import packing
from scrapy_bcache.store.entry import Entry, Save
from tests.support import peek
from tests.support.door import assert_sound, download, entry_at
from tests.support.pages import filler

TEMPLATE = filler("template", 40_000)


def article(number, template=TEMPLATE):
    return f"<html><body><h1>Name {number}</h1>{filler(number, 400)}{template}</body></html>"


def secret(number):
    return filler(number, 400)[30:70].encode()


@pytest.fixture
def site(policy):
    with Policy.create(policy) as opened:
        yield opened


def fill(opened, numbers, query="h1::text", **head):
    return opened.save([download(opened, f"http://h/{n}", article(n), query, **head) for n in numbers])


def files(policy):
    return list((policy / "data").iterdir())


@pytest.mark.parametrize("batches", [[range(20)], [[0], [1], range(2, 20)]], ids=["at once", "one by one"])
def test_later_pages_cost_only_what_is_new_in_them(site, policy, batches):
    total = max(fill(site, numbers) for numbers in batches)
    assert len(files(policy)) == 1
    assert total < 30_000 + 20 * 1500
    assert peek.bodies(policy) == sorted(article(n).encode() for n in range(20))
    assert_sound(site)


def test_each_section_of_a_site_finds_a_base_of_its_own(site, policy):
    shop = filler("shop", 40_000)
    pages = {"": article(0), **{f"shop/{n}": article(n, shop) for n in range(1, 9)}}
    site.save([download(site, f"http://h/{path}", html) for path, html in pages.items()])
    assert len(files(policy)) == 2


def test_a_base_goes_when_no_whole_page_needs_it(site, policy):
    fill(site, range(3))
    fill(site, [3], query=None)
    assert (site.compact().pages_trimmed, len(files(policy))) == (3, 1)
    assert entry_at(site, "http://h/3").body == article(3).encode()
    site.forget([site.key(b"http://h/3")])
    assert files(policy) == []
    site.compact({"max_bytes": 1})
    assert (peek.counted(policy), peek.query(policy, "SELECT * FROM bcache_blobs")) == (0, [])


def test_a_private_page_is_no_base(site, policy):
    fill(site, [0, 1], private=True)
    fill(site, [2, 3])
    fill(site, [4], private=True)
    bases = {
        base
        for (base,) in peek.query(policy, "SELECT base FROM bcache_blobs UNION SELECT base FROM bcache_pages")
        if base
    }
    assert (len(files(policy)), bases) == (3, {hashlib.sha256(article(n).encode()).digest() for n in (2, 3)})


@pytest.mark.parametrize("meanwhile", ["nothing", "trimmed", "replaced", "evicted"])
@pytest.mark.parametrize("number", [0, 1], ids=["the site's base", "the section's base"])
def test_a_deleted_pages_text_does_not_live_on(site, policy, meanwhile, number):
    url = f"http://h/{number}"
    fill(site, [0, 1])
    fill(site, range(2, 8), query=None)
    if meanwhile == "trimmed":
        site.compact()
    elif meanwhile == "replaced":
        site.save([download(site, url, article(99))])
    elif meanwhile == "evicted":
        site.forget([site.key(url.encode())])
    assert secret(number) in peek.everything(policy)
    assert site.delete(url) == (meanwhile != "evicted")
    assert secret(number) not in peek.everything(policy)
    assert [entry_at(site, f"http://h/{n}").body for n in range(2, 8)] == [article(n).encode() for n in range(2, 8)]
    assert len(files(policy)) <= 3
    assert_sound(site)
    with pytest.raises(ConfigError, match="no page"):
        site.delete(url)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"rubbish")])
@pytest.mark.parametrize("cure", ["check", "the base", "the others"])
def test_a_damaged_base_makes_misses(site, policy, damage, cure):
    fill(site, range(5))
    damage(*files(policy))
    with Policy(policy) as later:
        assert [entry_at(later, f"http://h/{n}") for n in range(5)] == [None] * 5
        assert [problem.kind for problem in later.check().problems][1:] == ["bad base"] * 4
        if cure == "check":
            later.check(fix=True)
        fill(later, {"check": range(5), "the base": [0], "the others": [4, 3, 2, 1, 0]}[cure])
        assert [entry.body for entry in sorted(later.entries(), key=lambda entry: entry.url)] == [
            article(n).encode() for n in range(5)
        ]
        assert_sound(later)


def test_a_page_whose_base_went_before_it_was_written_is_packed_alone(site, policy, monkeypatch):
    from scrapy_bcache.store import saving

    pack_bodies = saving.pack_bodies

    def pack_and_be_overtaken(store, bodies):
        packed = pack_bodies(store, bodies)
        site.delete("http://h/0")
        return packed

    fill(site, [0])
    monkeypatch.setattr(saving, "pack_bodies", pack_and_be_overtaken)
    fill(site, [1])
    assert peek.bodies(policy) == [article(1).encode()]
    assert_sound(site)


@pytest.mark.parametrize("harm", ["a flipped bit", "a lost end", "another page's bytes"])
def test_a_damaged_page_is_a_miss_before_anything_decompresses_it(site, policy, harm):
    fill(site, range(4))
    own, other = (
        peek.query(policy, "SELECT data FROM bcache_pages WHERE url = ?", f"http://h/{n}")[0][0] for n in (3, 2)
    )
    flipped = [own[:at] + bytes([own[at] ^ 1]) + own[at + 1 :] for at in range(0, len(own), 7)]
    versions = {"a flipped bit": flipped, "a lost end": [own[:-1], own[:4], b""], "another page's bytes": [other]}
    for data in versions[harm]:
        with closing(sqlite3.connect(policy / "requests.db")) as db, db:
            db.execute("UPDATE bcache_pages SET data = ? WHERE url = ?", [data, "http://h/3"])
        assert entry_at(site, "http://h/3") is None
    assert entry_at(site, "http://h/2").body == article(2).encode()


def answer(number):
    fields = {f"field_{name}": f"value {number * place % 7}" for place, name in enumerate("abcdefghijklmnopqrstuvwxyz")}
    return json.dumps(
        {"id": number, "token": f"<{number:04}>" * 3, "maker": filler(number % 5, 300), **fields}
    ).encode()


def fill_api(opened, numbers, private=False):
    def save(n):
        headers = [("Server", filler("server", 200)), ("Etag", f"tag-{n:04}"), ("Set-Cookie", "user=ann")]
        head, url = Head(200, headers, "json"), f"http://h/api/{n}"
        return Save(
            Entry.new(opened.key(url.encode()), url, head, Notes(private=private), answer(n), opened.now()),
            downloaded=True,
        )

    return opened.save(list(map(save, numbers)))


def answers(opened, numbers):
    return [entry and entry.body for n in numbers for entry in [entry_at(opened, f"http://h/api/{n}")]]


def dictionaries(policy):
    return peek.query(policy, "SELECT name, source FROM bcache_blobs WHERE length(name) = 12")


@pytest.mark.parametrize("batch", [1, 100])
def test_small_pages_get_a_dictionary_that_counts_and_goes_with_the_last_of_them(opened, batch):
    numbers = range(100)
    before = max(fill_api(opened, numbers[at : at + batch]) for at in range(0, 100, batch))
    assert fill_api(opened, range(100, 120)) - before < 20 * 420
    assert answers(opened, range(120)) == list(map(answer, range(120)))
    assert_sound(opened)
    assert (
        opened.compact({"max_bytes": 1}, dry_run=True).bytes_after == opened.compact({"max_bytes": 1}).bytes_after == 0
    )


def test_a_dictionary_holds_nothing_of_a_private_or_a_deleted_page(site, policy):
    fill_api(site, range(1000, 1100), private=True)
    assert dictionaries(policy) == []
    fill_api(site, range(100))
    ((first, sources),) = dictionaries(policy)
    assert sources.split() == [f"http://h/api/{n}" for n in range(100)]
    assert site.delete("http://h/api/7") == 1
    assert first not in dict(dictionaries(policy))
    assert not [text for text in (b"<0007>", b"tag-0007", b"api/7\n") if text in peek.everything(policy)]
    assert answers(site, range(8, 100)) == list(map(answer, range(8, 100)))
    assert_sound(site)


def test_a_dictionary_is_dropped_if_one_of_its_pages_is_deleted_before_it_is_written(site, policy, monkeypatch):
    def train_and_be_overtaken(*arguments):
        site.delete("http://h/api/7")
        return packing.train(*arguments)

    fill_api(site, range(95))
    monkeypatch.setattr("scrapy_bcache.store.bases.train", train_and_be_overtaken)
    fill_api(site, range(95, 105))
    assert (dictionaries(policy), answers(site, [99])) == ([], [answer(99)])
    assert_sound(site)


@pytest.mark.parametrize("length", [12, 10], ids=["dictionary", "template"])
def test_a_damaged_dictionary_or_template_makes_misses(site, policy, length):
    fill_api(site, range(100))
    assert b"user=ann" not in b"".join(
        peek.blob(policy, name) for (name,) in peek.query(policy, "SELECT name FROM bcache_blobs")
    )
    peek.query(policy, "UPDATE bcache_blobs SET data = substr(data, 2) WHERE length(name) = ?", length)
    with Policy(policy) as later:
        assert answers(later, range(10, 100)) == [None] * 90
        assert len(later.check().problems) >= 90
        fill_api(later, range(100))
        assert answers(later, range(100)) == list(map(answer, range(100)))
        assert_sound(later)
