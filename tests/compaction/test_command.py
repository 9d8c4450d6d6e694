"""`scrapy bcache-compact`."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import peek
from tests.support.crawling import run_scrapy, scrapy_command
from tests.support.pages import Names, shop


@pytest.fixture(autouse=True)
def crawled(site, crawl):
    crawl(Names, start_urls=shop(site, 6), CONCURRENT_REQUESTS=1)


def test_it_says_what_it_did_and_what_root_first_would_have_kept(compact, policy, tmp_path):
    foretold = compact(dry_run=True, max_bytes=11_000, priority="fifo")
    done = run_scrapy("bcache-compact", policy, "--max-bytes", "11 kB", "--priority", "fifo", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    for part in (
        f"{6 - len(peek.urls(policy))} pages deleted",
        f"{foretold.bytes_before} bytes",
        f"{foretold.bytes_after} bytes",
        "On disk it took",
        "root-first",
    ):
        assert part in done.stdout


def test_it_says_what_keeps_a_policy_over_its_budget(policy, tmp_path):
    done = run_scrapy("bcache-compact", policy, "--max-bytes", "1", "--priority", "root-only", cwd=tmp_path)
    assert "still over its budget of 1 byte, because of priority root-only" in done.stdout


def test_by_default_it_takes_every_policy_and_options_beat_settings(policy, tmp_path):
    settings = {"BCACHE_DIR": policy.parent, "BCACHE_STRATEGY": "all"}
    done = run_scrapy("bcache-compact", "--json", "--strategy", "thin", settings=settings, cwd=tmp_path)
    (result,) = json.loads(done.stdout)
    assert (result["policy"], result["pages_trimmed"]) == ("test", 6)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["nowhere"], "no policy"),
        (["--max-bytes", "0"], "--max-bytes"),
        (["--priority", "lifo"], "lifo"),
        (["--budget"], "--budget"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(policy, tmp_path, arguments, cause):
    before = peek.contents(tmp_path)
    done = run_scrapy("bcache-compact", "test", *arguments, settings={"BCACHE_DIR": policy.parent}, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, cause in line) == (2, "", True)
    assert peek.contents(tmp_path) == before


def test_a_terminal_gets_a_progress_bar(policy, tmp_path):
    ours, theirs = pty.openpty()
    subprocess.run(
        scrapy_command("bcache-compact", policy),
        stderr=theirs,
        cwd=tmp_path,
        check=True,
        env={**os.environ, "TQDM_NROWS": "24", "TQDM_NCOLS": "80"},
    )
    assert b"6/6" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_other_scrapy_commands_load_nothing_heavy():
    code = "import sys, scrapy_bcache.commands; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith("scrapy_bcache")] == [
        "scrapy_bcache",
        "scrapy_bcache.commands",
    ]
