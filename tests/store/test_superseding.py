"""An edit to a callback costs a page only what is new, and every earlier version can still be answered."""

import random

import pytest

from scrapy_bcache import Policy
from scrapy_bcache.tracking.trace import Callback
from tests.support import peek
from tests.support.door import ask, assert_sound, entry_at, new_entry, root, saving

URLS = [f"http://shop.example/{number}" for number in range(20)]
FIELDS = 10


def page(url, token=""):
    fields = "".join(f'<p class="f{n}">Value {n} of {url}</p>' for n in range(FIELDS))
    filler = random.Random(url).randbytes(1500).hex()
    return f'<html><body><div class="product"><h1>Name {url}</h1>{fields}</div><i>{filler}{token}</i></body></html>'


def crawl(policy, queries, urls=URLS, name="parse", token=None):
    """Read each page as a callback with these selectors would. With a token, download the pages first."""
    callback = Callback("shop", name, frozenset(hash(query) % 2**32 for query in queries))
    saves, values = [], []
    for url in urls:
        entry = entry_at(policy, url) if token is None else new_entry(policy, url, page(url, token))
        opened = entry.page(url)
        values.append([root(opened).css(query).get() for query in queries])
        saves.append(saving(entry, opened, callback=callback, downloaded=token is not None))
    policy.save(saves)
    return values


def rows_per_page(folder):
    return len(peek.query(folder, "SELECT id FROM bcache_page_traces")) / len(URLS)


@pytest.fixture
def local(policy):
    with Policy.create(policy) as opened:
        yield opened
        assert_sound(opened)


def test_adding_fields_adds_no_row(local, policy):
    crawl(local, ["h1::text"], token="")
    for count in range(1, 9):
        crawl(local, ["h1::text", *(f".f{n}::text" for n in range(count))])
    assert rows_per_page(policy) == 1


@pytest.mark.parametrize("refreshes", [False, True], ids=["replays", "downloads"])
@pytest.mark.parametrize("edit", ["div.product > h1:not(.x{})::text", ".f{}::text"], ids=["same node", "other node"])
def test_later_edits_cost_little_and_a_trimmed_page_answers_every_version(local, policy, edit, refreshes):
    versions = [[".f9::text", edit.format(number)] for number in range(9)]
    expected, sizes = [], []
    for number, queries in enumerate(versions):
        expected.append(crawl(local, queries, token=str(number) if refreshes or number == 0 else None))
        sizes.append(peek.query(policy, "SELECT sum(cost) FROM bcache_page_traces")[0][0] / len(URLS))
    assert rows_per_page(policy) == 2
    assert (sizes[-1] - sizes[1]) / 7 < 20

    assert local.compact().pages_trimmed == len(URLS)
    assert [crawl(local, queries) for queries in versions] == expected
    assert rows_per_page(policy) == 2


def test_what_only_an_earlier_version_has_read_keeps_its_older_time(local):
    crawl(local, ["h1::text", ".f0::text"], token="")
    crawl(local, ["h1::text", ".f1::text"])
    records = [read.id.removeprefix("body:0/div:0/") for read in local.reads(URLS[0])]
    assert records[:2] == ["", "p:0/#text:0"]
    assert len({read.ts for read in local.reads(URLS[0])}) == 3


def test_other_callbacks_and_scripts_keep_their_own_traces(local, policy):
    crawl(local, ["h1::text"], token="")
    crawl(local, ["h1::text", ".f0::text"], name="other")
    local.save([ask(entry_at(local, url), ".f1::text")[1] for url in URLS])
    crawl(local, ["h1::text", ".f0::text", ".f1::text"])
    assert rows_per_page(policy) == 3


def test_a_page_that_is_downloaded_again_for_a_new_selector_keeps_its_old_answers(local, policy):
    expected = crawl(local, [".f0::text"], token="")
    for number in range(1, 4):
        local.compact()
        crawl(local, [f".f{number}::text"], token="")
    local.compact()
    assert rows_per_page(policy) == 2
    assert crawl(local, [".f0::text"]) == expected
