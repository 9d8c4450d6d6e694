"""Crashes, damage and other processes never give a wrong page or cost an item."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import scrapy_bcache as bc
from tests.store import old_formats
from tests.store.test_migration import facts
from tests.support import peek
from tests.support.crawling import ADDON, QUIET, run_scrapy, scrapy_command
from tests.support.door import download
from tests.support.pages import Names, Prices, product, shop

NAMES = [{"name": f"Name {number}"} for number in range(3)]


@pytest.mark.parametrize("exists", [True, False], ids=["an old policy", "a new policy"])
def test_kill_9_at_every_write_step(site, policy, exists, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.checking.PAUSE_SECONDS", 0)
    shop(site, 2, size=9000)
    site["/new"] = product(7, size=9000)
    with bc.bc_engine_factory(render=False) as engine:
        if exists:
            for path in ("/0", "/1"):
                assert bc.BeautifulCache(site.url(path), policy, engine).find("h1").text
            bc.Compact(policy)
    site["/0"] = product(0, token="refreshed", size=9000)
    dying = Path(__file__).with_name("dying.py")
    subprocess.run([sys.executable, dying, policy, site.origin], check=True, stdout=subprocess.DEVNULL)
    wrecks = list(policy.parent.glob("killed-*"))
    assert len(wrecks) > 50
    for wreck in wrecks:
        with bc.bc_engine_factory(render=False, lazy=True) as engine:
            for path, number in ("/0", 0), ("/1", 1), ("/new", 7):
                soup = bc.BeautifulCache(site.url(path), wreck, engine)
                assert (soup.find("h1").text, soup.find("footer").text) == (
                    f"Name {number}",
                    f"Footer {number}",
                )
        with bc.Policy(wreck) as opened:
            assert {problem.kind for problem in opened.check().problems} <= {"orphan file"}
            assert opened.compact({"max_bytes": 1}).bytes_after == 0


@pytest.mark.parametrize("fixture", old_formats.FIXTURES, ids=lambda path: path.name)
def test_kill_9_at_every_step_of_a_migration(policy, fixture):
    shutil.copytree(fixture, policy)
    subprocess.run([sys.executable, Path(__file__).with_name("dying.py"), policy], check=True)
    wrecks = list(policy.parent.glob("killed-*"))
    assert len(wrecks) > (2 if fixture.name == "format-3" else 20)
    with bc.Policy(policy) as opened:
        expected = facts(opened)
    for wreck in wrecks:
        with bc.Policy(wreck) as opened:
            assert (facts(opened), opened.check().problems) == (expected, [])


DAMAGE = {
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "empty": lambda file: file.write_bytes(b""),
    "altered": lambda file: file.write_bytes(file.read_bytes()[:30] + b"X" + file.read_bytes()[31:]),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_a_miss_and_is_mended(site, crawl, policy, damage):
    urls = shop(site, size=9000)
    for url in urls:
        crawl(Names, start_urls=[url])
    DAMAGE[damage](peek.file_of(policy, hashlib.sha256(product(2, size=9000).encode()).digest()))
    site.take()
    for requests in (1, 0):
        assert (crawl(Names, start_urls=urls).items, len(site.take())) == (NAMES, requests)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE bcache_pages SET data = CAST(replace(data, 'Name', 'Nome') AS BLOB)",
        "UPDATE bcache_blobs SET data = x'00' WHERE length(name) = 10",
        "UPDATE bcache_pages SET head = x'00'",
        "UPDATE bcache_pages SET layout = x'00'",
        "UPDATE bcache_page_traces SET data = x'00'",
    ],
)
def test_a_damaged_row_is_a_miss_and_is_mended(site, crawl, compact, policy, damage):
    urls = shop(site)
    crawl(Names, start_urls=urls)
    compact()
    peek.query(policy, damage)
    site.take()
    for requests in (3, 0):
        assert (crawl(Names, start_urls=urls).items, len(site.take())) == (NAMES, requests)


def test_a_damaged_database_costs_one_warning(site, crawl, policy):
    urls = shop(site)
    crawl(Names, start_urls=urls)
    database = policy / "requests.db"
    for data in (database.read_bytes()[:4096] + b"\xff" * 50_000, b"not a database" * 100):
        database.write_bytes(data)
        done = crawl(Names, start_urls=urls)
        assert (done.items, len(done.warnings), done.errors) == (NAMES, 1, [])


def test_a_locked_database_still_gives_hits(site, crawl, policy, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.database.LOCK_WAIT_SECONDS", 0.05)
    urls = shop(site)
    crawl(Names, start_urls=urls[:2])
    with closing(sqlite3.connect(policy / "requests.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        done = crawl(Names, start_urls=urls)
    assert (done.items, done.stats["bcache/hit"], len(done.warnings), done.errors) == (NAMES, 2, 1, [])


SPIDER = """
import os, resource, scrapy

class Shop(scrapy.Spider):
    name = "test"
    query = "h1::text"
    limit = None

    async def start(self):
        if self.limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(self.limit), int(self.limit)))
        for number in range(int(self.count)):
            yield scrapy.Request(f"{self.origin}/{number}")

    def parse(self, response):
        yield {"value": response.css(self.query).get()}
"""


@pytest.fixture
def start(site, policy, tmp_path):
    (tmp_path / "shop.py").write_text(SPIDER)

    def start(*prefix, settings=(), **arguments):
        given = [
            part for name, value in {"origin": site.origin, **arguments}.items() for part in ("-a", f"{name}={value}")
        ]
        settings = {**QUIET, **ADDON, "BCACHE_DIR": policy.parent, "LOG_LEVEL": "WARNING", **dict(settings)}
        command = [
            *prefix,
            *scrapy_command("runspider", "shop.py", "-o", "-:jsonl", *given, settings=settings),
        ]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def outcome(process):
    out, log = process.communicate(timeout=120)
    return sorted(json.loads(line)["value"] for line in out.splitlines()), log


def test_a_full_disk_costs_one_warning(site, start, policy):
    shop(site, size=400_000)
    values, log = outcome(start(count=3, limit=150_000))
    assert (values, len(log.splitlines())) == (["Name 0", "Name 1", "Name 2"], 1), log
    assert "File too large" in log
    assert list((policy / "data").iterdir()) == []


def test_a_read_only_policy_still_gives_hits(site, crawl, start, policy):
    crawl(Names, start_urls=shop(site)[:2])
    site.take()
    for path in (policy / "data", policy / "requests.db", policy):
        path.chmod(0o500)
    # Root writes anywhere unless it gives that up.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    values, log = outcome(start(*prefix, count=3))
    assert (len(values), len(log.splitlines()), site.take()) == (3, 1, ["/2"]), log


def test_crawls_and_compactions_from_separate_processes(site, start, policy, tmp_path):
    count = 150
    for number in range(count):
        site[f"/{number}"] = lambda seen: product(int(seen.path[1:]), token=time.monotonic_ns())
    queries = {"h1::text": "Name", "footer::text": "Footer", "title::text": "Product"}
    expected = {query: sorted(f"{word} {n}" for n in range(count)) for query, word in queries.items()}
    crawls = {query: start(count=count, query=query) for query in queries}
    while any(crawl.poll() is None for crawl in crawls.values()):
        try:
            bc.Compact(policy)
        except bc.ConfigError:
            time.sleep(0.05)
    assert {query: outcome(crawl) for query, crawl in crawls.items()} == {
        query: (expected[query], "") for query in queries
    }
    bc.Compact(policy)
    assert max(map(len, peek.bodies(policy))) < 200
    for query in queries:
        values, log = outcome(start(count=count, query=query, settings={"BCACHE_OFFLINE": True}))
        assert (log, values) == ("", expected[query]), log


def test_ctrl_c_in_a_crawl_keeps_what_was_done(site, start, policy):
    shop(site, 500)
    crawl = start(count=500, settings={"DOWNLOAD_DELAY": 0.01, "CONCURRENT_REQUESTS": 2})
    while len(site.seen) < 10:
        time.sleep(0.01)
    crawl.send_signal(signal.SIGINT)
    values, log = outcome(crawl)
    assert (crawl.returncode, log) == (0, "")
    assert 10 <= len(values) == len(peek.urls(policy)) < 500


INTERRUPTED = """
import os, signal, sys
from scrapy.cmdline import execute
from scrapy_bcache.compaction import run, targets

signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background starts with it ignored
run.PAGES_AT_ONCE = 2
batches = iter(range(2))
apply = targets.Target.apply

def interrupt(target, rewrites):
    if next(batches) == 1:
        os.kill(os.getpid(), signal.SIGINT)
    return apply(target, rewrites)

targets.Target.apply = interrupt
execute(["scrapy", "bcache-compact", sys.argv[1]])
"""


def test_ctrl_c_in_a_compaction_keeps_what_was_done(site, crawl, compact, policy, tmp_path):
    urls = shop(site, 6)
    crawl(Names, start_urls=urls)
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, policy], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted. What was done is kept.\n")
    assert compact().pages_trimmed == 4
    assert len(crawl(Names, start_urls=urls, BCACHE_OFFLINE=True).items) == 6


def test_a_newer_format_is_refused_untouched(site, crawl, policy, tmp_path):
    urls = shop(site)
    crawl(Names, start_urls=urls)
    peek.query(policy, "UPDATE bcache_policies SET format = format + 1")
    before = peek.contents(policy)
    with pytest.raises(bc.NewerFormat):
        crawl(Prices, start_urls=urls)
    done = run_scrapy("bcache-compact", policy, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines()), "upgrade" in done.stderr) == (1, 1, True)
    assert peek.contents(policy) == before


def test_the_log_stays_short_and_is_checkpointed_only_under_the_writers_lock(policy, monkeypatch):
    could_write, connect = [], sqlite3.connect

    def on_statement(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(policy / "requests.db", timeout=0)) as other:
                could_write.append(True)
                with pytest.raises(sqlite3.OperationalError, match="locked"):
                    other.execute("BEGIN IMMEDIATE")
                could_write[-1] = False

    def watched(*arguments, **keywords):
        connection = connect(*arguments, **keywords)
        connection.set_trace_callback(on_statement)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    monkeypatch.setattr("scrapy_bcache.store.database.MAX_LOG_BYTES", 100_000)
    with bc.Policy.create(policy) as opened:
        for number in range(40):
            opened.save([download(opened, f"http://h/{number}", product(number))])
            assert (policy / "requests.db-wal").stat().st_size <= 100_000
        opened.compact()
        assert opened.store.quick_rows("PRAGMA wal_autocheckpoint") == [(0,)]
    assert (len(could_write) > 3, any(could_write)) == (True, False)
