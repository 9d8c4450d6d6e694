"""check, with and without --fix."""

import hashlib
import os
import shutil
import threading

import pytest

from scrapy_bcache import Policy
from scrapy_bcache.store import checking
from tests.support import peek
from tests.support.pages import Names, Prices, product, shop

SIZE = 10_000  # so that a page has a file


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(checking, "PAUSE_SECONDS", 0.01)


@pytest.fixture
def urls(site, crawl):
    urls = shop(site, 5, size=SIZE)
    crawl(Prices, start_urls=urls[4:])
    crawl(Prices, start_urls=urls[3:])
    crawl(Prices, start_urls=urls)
    site.take()
    return urls


def file_of(policy, number):
    return peek.file_of(policy, hashlib.sha256(product(number, size=SIZE).encode()).digest())


def make_old(file):
    os.utime(file, (0, 0))


def kinds(ran):
    return sorted(problem["kind"] for problem in ran.json["problems"])


def test_a_sound_policy_passes(urls, compact, bcache):
    compact()
    done = bcache("check", "test")
    assert (done.code, done.out) == (0, "test: 5 pages, no problems\n")


@pytest.mark.parametrize("damage", ["empty", "cut short", "another page's"])
def test_a_damaged_file_is_found(urls, bcache, policy, damage):
    data = {"empty": b"", "cut short": file_of(policy, 0).read_bytes()[:-1]}
    file_of(policy, 0).write_bytes(data.get(damage, file_of(policy, 1).read_bytes()))
    assert kinds(bcache("check", "test", "--fix", "--json")) == ["bad file"]
    assert (bcache("check", "test").code, peek.urls(policy)) == (0, urls[1:])


def test_a_damaged_memo_is_found_and_costs_a_crawl_no_more_than_a_missing_one(site, urls, crawl, bcache, policy):
    with Policy(policy) as opened:
        opened.remember("note", [1])
    peek.query(policy, "UPDATE bcache_memos SET value = x'00'")
    memos = len(peek.query(policy, "SELECT name FROM bcache_memos"))
    assert kinds(bcache("check", "test", "--json")) == ["bad memo"] * memos

    done = crawl(Prices, start_urls=urls)
    assert (len(done.items), done.warnings, site.take()) == (5, [], [])
    with Policy(policy) as opened:
        assert opened.recall("note") is None
    assert set(kinds(bcache("check", "test", "--fix", "--json"))) == {"bad memo"}
    assert bcache("check", "test").code == 0


def test_damaged_files_are_found_and_become_misses(site, urls, crawl, bcache, policy):
    file_of(policy, 3).unlink()
    for file in (policy / "data" / ("0" * 64), policy / "data" / ".0123456789abcdef.tmp"):
        file.write_text("orphan")
        make_old(file)
    before = peek.contents(policy)
    found = bcache("check", "test", "--json")
    assert (found.code, kinds(found)) == (1, [*["bad base"] * 3, "missing file", "orphan file", "stray file"])
    assert urls[3] in bcache("check", "test").out
    assert peek.contents(policy) == before

    fixed = bcache("check", "test", "--fix")
    assert fixed.code == 0 and "6 problems fixed" in fixed.out
    assert (bcache("check", "test").code, peek.bodies(policy)) == (0, [product(4, size=SIZE).encode()])
    assert len(crawl(Prices, start_urls=urls).items) == 5
    assert site.take() == ["/0", "/1", "/2", "/3"]


BOOKS = ["wrong byte total", "wrong reference count"]
ONE_BLOB = "name = (SELECT body FROM bcache_pages WHERE url LIKE '%/0')"
ONE_ENTRY = "(SELECT id FROM bcache_pages WHERE url LIKE '%/0')"


@pytest.mark.parametrize(
    ("damage", "expected", "pages_left"),
    [
        ("UPDATE bcache_policies SET total = 7", ["wrong byte total"], 5),
        (f"UPDATE bcache_blobs SET refs = 3 WHERE {ONE_BLOB}", ["wrong reference count"], 5),
        ("UPDATE bcache_blobs SET dependents = 0", ["wrong reference count"] * 2, 5),
        (f"DELETE FROM bcache_blobs WHERE {ONE_BLOB}", ["bad row", "orphan file", *BOOKS], 4),
        (f"DELETE FROM bcache_pages WHERE id = {ONE_ENTRY}", BOOKS, 4),
        (f"UPDATE bcache_pages SET head = x'00' WHERE id = {ONE_ENTRY}", ["bad row"], 4),
        (f"UPDATE bcache_page_traces SET data = x'00' WHERE entry = {ONE_ENTRY}", ["bad row"], 4),
    ],
)
def test_wrong_books_are_corrected(urls, bcache, policy, damage, expected, pages_left):
    peek.query(policy, damage)
    assert kinds(bcache("check", "test", "--fix", "--json")) == expected
    assert (bcache("check", "test").code, len(peek.bodies(policy))) == (0, pages_left)
    with Policy(policy) as opened:
        opened.compact({"max_bytes": 1})
    assert (peek.counted(policy), peek.data_bytes(policy)) == (0, 0)


def test_a_draft_that_is_being_written_is_left_alone(urls, bcache, policy):
    draft = policy / "data" / ".0123456789abcdef.tmp"
    draft.touch()
    assert kinds(bcache("check", "test", "--fix", "--json")) == []
    make_old(draft)
    assert kinds(bcache("check", "test", "--fix", "--json")) == ["stray file"]
    assert not draft.exists()


@pytest.mark.parametrize("start", [0, 8192])
def test_a_damaged_database_gets_one_line_of_advice(urls, bcache, policy, start):
    with (policy / "requests.db").open("r+b") as file:
        file.seek(start)
        file.write(b"rubbish " * 4000)
    files = peek.contents(policy / "data")
    assert bcache("check", "test", "--fix").failed_with("restore it from a backup, or delete it")
    assert peek.contents(policy / "data") == files


def test_a_wrong_data_url_costs_no_page(urls, bcache, policy, tmp_path):
    assert bcache("check", "test", "--fix", "--data-url", tmp_path / "typo").failed_with("--data-url")
    shutil.move(policy / "data", tmp_path / "elsewhere")
    assert bcache("check", "test", "--fix").failed_with("--data-url")
    assert peek.urls(policy) == urls


def test_fixing_during_crawls_and_compactions_loses_nothing(site, crawl, compact, policy):
    urls = shop(site, 40, size=SIZE)
    crawl(Prices, start_urls=urls[:1])
    stop, checks = threading.Event(), []

    def keep_fixing():
        with Policy(policy) as opened:
            while not stop.is_set():
                checks.append(opened.check(fix=True))

    thread = threading.Thread(target=keep_fixing)
    thread.start()
    try:
        for price in (11, 12):
            shop(site, 40, price=price, size=SIZE)
            done = crawl(Prices, start_urls=urls, BCACHE_REFRESH=True)
            compact()
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    # A file that waits for its row looks like an orphan, and its writer puts it back.
    assert {problem.kind for check in checks for problem in check.problems} <= {"orphan file"}
    assert len(checks) > 2 and done.warnings == []
    assert crawl(Prices, start_urls=urls, BCACHE_OFFLINE=True).items == done.items
    assert len(done.items) == 40


@pytest.mark.parametrize("action", [("check", "--fix"), ("delete", "--all")], ids=" ".join)
def test_a_policy_in_another_database_leaves_the_files_of_the_local_one(site, crawl, bcache, policy, tmp_path, action):
    urls = shop(site, 2, size=40_000)
    database = f"sqlite:///{tmp_path / 'other.db'}"
    expected = crawl(Names, start_urls=urls[:1], cache=False).items
    crawl(Names, start_urls=urls[:1])
    local_files = set((policy / "data").iterdir())
    crawl(Names, start_urls=urls[1:], BCACHE_DATABASE_URL=database)

    assert bcache(*action, "test", "--database-url", database).code == 0
    assert crawl(Names, start_urls=urls[:1], BCACHE_OFFLINE=True).items == expected
    other_files = set((policy / "data").iterdir()) - local_files
    assert (len(local_files), len(other_files)) == (1, 1 if "check" in action else 0)
