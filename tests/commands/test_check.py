"""check, with and without --fix."""

import hashlib
import shutil
import threading

import pytest

from scrapy_bcache import Policy
from scrapy_bcache.store import checking
from tests.support import peek
from tests.support.pages import Prices, product, shop


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(checking, "PAUSE_SECONDS", 0.01)


@pytest.fixture
def urls(site, crawl):
    urls = shop(site, 5)
    crawl(Prices, start_urls=urls)
    site.take()
    return urls


def file_of(policy, body):
    return policy / "data" / hashlib.sha256(body.encode()).hexdigest()


def kinds(ran):
    return sorted(problem["kind"] for problem in ran.json["problems"])


def test_a_sound_policy_passes(urls, compact, bcache):
    compact()
    done = bcache("check", "test")
    assert (done.code, done.out) == (0, "test: 5 pages, no problems\n")


def test_damaged_files_are_found_and_become_misses(site, urls, crawl, bcache, policy):
    file_of(policy, product(0)).write_bytes(b"")
    file_of(policy, product(1)).write_text(product(1)[:-1])
    file_of(policy, product(2)).write_text(product(2, price=11))
    file_of(policy, product(3)).unlink()
    for file in (file_of(policy, "orphan"), policy / "data" / ".0123456789abcdef.tmp"):
        file.write_text("orphan")
    before = peek.contents(policy)
    found = bcache("check", "test", "--json")
    assert (found.code, kinds(found)) == (1, [*["bad file"] * 3, "missing file", "orphan file", "stray file"])
    assert urls[3] in bcache("check", "test").out
    assert peek.contents(policy) == before

    fixed = bcache("check", "test", "--fix")
    assert fixed.code == 0 and "6 problems fixed" in fixed.out
    assert (bcache("check", "test").code, peek.bodies(policy)) == (0, [product(4).encode()])
    assert len(crawl(Prices, start_urls=urls).items) == 5
    assert site.take() == ["/0", "/1", "/2", "/3"]


ONE_FILE = "name = (SELECT file FROM bcache_entries WHERE url LIKE '%/0')"


@pytest.mark.parametrize(
    ("damage", "expected", "pages_left"),
    [
        ("UPDATE bcache_policies SET total = 7", ["wrong byte total"], 5),
        (f"UPDATE bcache_files SET refs = 3 WHERE {ONE_FILE}", ["wrong reference count"], 5),
        (f"UPDATE bcache_files SET size = 3 WHERE {ONE_FILE}", ["wrong byte total", "wrong size"], 5),
        (f"DELETE FROM bcache_files WHERE {ONE_FILE}", ["wrong byte total", "wrong reference count"], 5),
        ("DELETE FROM bcache_entries WHERE url LIKE '%/0'", ["wrong reference count"], 4),
        ("UPDATE bcache_entries SET head = x'00' WHERE url LIKE '%/0'", ["bad row"], 4),
    ],
)
def test_wrong_books_are_corrected(urls, bcache, policy, damage, expected, pages_left):
    peek.query(policy, damage)
    assert kinds(bcache("check", "test", "--fix", "--json")) == expected
    assert (bcache("check", "test").code, len(peek.bodies(policy))) == (0, pages_left)
    assert peek.query(policy, "SELECT total FROM bcache_policies") == [(peek.data_bytes(policy),)]


def test_a_draft_that_is_being_written_is_left_alone(urls, bcache, policy):
    draft = policy / "data" / ".0123456789abcdef.tmp"
    with draft.open("wb"):
        assert kinds(bcache("check", "test", "--fix", "--json")) == []
    assert draft.exists()
    assert kinds(bcache("check", "test", "--fix", "--json")) == ["stray file"]
    assert not draft.exists()


@pytest.mark.parametrize("start", [0, 8192])
def test_a_damaged_database_gets_one_line_of_advice(urls, bcache, policy, start):
    with (policy / "requests.db").open("r+b") as file:
        file.seek(start)
        file.write(b"rubbish " * 4000)
    bodies = peek.bodies(policy)
    assert bcache("check", "test", "--fix").failed_with("restore it from a backup, or delete it")
    assert peek.bodies(policy) == bodies


def test_a_wrong_data_url_costs_no_page(urls, bcache, policy, tmp_path):
    assert bcache("check", "test", "--fix", "--data-url", tmp_path / "typo").failed_with("--data-url")
    shutil.move(policy / "data", tmp_path / "elsewhere")
    assert bcache("check", "test", "--fix").failed_with("--data-url")
    assert peek.urls(policy) == urls


def test_fixing_during_crawls_and_compactions_loses_nothing(site, crawl, compact, policy):
    urls = shop(site, 40)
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
            shop(site, 40, price=price)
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
