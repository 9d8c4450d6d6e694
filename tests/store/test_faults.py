"""Crashes, damage and other processes never give a wrong page or cost an item."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import scrapy_bcache as bc
from tests.support import peek
from tests.support.crawling import ADDON, QUIET, run_scrapy, scrapy_command
from tests.support.pages import Names, Prices, product, shop

NAMES = [{"name": f"Name {number}"} for number in range(3)]


@pytest.mark.parametrize("exists", [True, False], ids=["an old policy", "a new policy"])
def test_kill_9_at_every_write_step(site, policy, exists):
    shop(site, 2)
    site["/new"] = product(7)
    with bc.bc_engine_factory(render=False) as engine:
        if exists:
            for path in ("/0", "/1"):
                assert bc.BeautifulCache(site.url(path), policy, engine).find("h1").text
            bc.Compact(policy)
    site["/0"] = product(0, token="refreshed")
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
        assert bc.Compact(wreck, {"max_bytes": 1}).bytes_after == 0


DAMAGE = {
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "empty": lambda file: file.write_bytes(b""),
    "altered": lambda file: file.write_bytes(file.read_bytes()[:30] + b"X" + file.read_bytes()[31:]),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("trimmed", [False, True])
def test_a_damaged_file_is_a_miss_and_is_mended(site, crawl, compact, policy, damage, trimmed):
    urls = shop(site, size=9000)
    crawl(Names, start_urls=urls)
    compact(dry_run=not trimmed)
    DAMAGE[damage](next((policy / "data").iterdir()))
    site.take()
    for requests in (1, 0):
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
    assert peek.data_bytes(policy) == bc.Compact(policy).bytes_after < 200 * count
    for query in queries:
        assert outcome(start(count=count, query=query, settings={"BCACHE_OFFLINE": True})) == (
            expected[query],
            "",
        )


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
from scrapy_bcache.compaction import compact

compact.BATCH = 2
removals = iter(range(4))

def interrupt(event, arguments):
    if event == "os.rename" and next(removals, None) == 3:
        os.kill(os.getpid(), signal.SIGINT)

sys.addaudithook(interrupt)
execute(["scrapy", "bcache-compact", sys.argv[1]])
"""


def test_ctrl_c_in_a_compaction_keeps_what_was_done(site, crawl, compact, policy, tmp_path):
    urls = shop(site, 6)
    crawl(Names, start_urls=urls)
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, policy], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted. What was done is kept.\n")
    assert compact().pages_trimmed == 4
    assert len(crawl(Names, start_urls=urls, BCACHE_OFFLINE=True).items) == 6
    assert peek.data_bytes(policy) == compact().bytes_after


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
