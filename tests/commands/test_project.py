"""Commands that take in a whole project, or remove much of a policy."""

import subprocess
import sys
import time

import pytest
import scrapy
import time_machine

from scrapy_bcache import Policy
from tests.support.crawling import scrapy_command
from tests.support.pages import Names, Prices, product, shop, spider, starting_with


def test_stats_and_health_cover_every_policy(site, crawl, bcache, policy):
    assert bcache("stats").failed_with("there is no policy")
    urls = shop(site, 8)
    crawl(Names, start_urls=urls[:3], BCACHE_POLICY="names")
    crawl(Prices, start_urls=urls, BCACHE_POLICY="prices")
    assert bcache("health").code == 0
    for number in range(8):
        site[f"/{number}"] = product(number).replace("'price'", "'cost'")
    crawl(Prices, start_urls=urls, BCACHE_POLICY="prices", BCACHE_REFRESH=True)

    rows = bcache("stats", "--json").json
    assert [(row["policy"], row["pages"], row["broken"]) for row in rows] == [("names", 3, 0), ("prices", 8, 1)]
    alone = bcache("stats", "names", "--json").json
    assert rows[0]["disk_bytes"] == alone["data_bytes"] + alone["database_bytes"]
    assert rows[0]["last_crawl"] < rows[1]["last_crawl"] < time.time()
    assert bcache("stats").out.splitlines()[-2].replace("|", "").split()[:2] == ["Total", "11"]
    health = bcache("health")
    assert health.code == 1 and ".price::text" in health.out


def test_a_damaged_policy_hides_no_other_from_stats(site, crawl, bcache, policy):
    for name in "damaged", "sound":
        crawl(Names, start_urls=shop(site, 2), BCACHE_POLICY=name)
    (policy.parent / "damaged" / "requests.db").write_text("rubbish" * 1000)
    done = bcache("stats", "--json")
    assert [(row["policy"], row["pages"]) for row in done.json] == [("sound", 2)]
    assert done.code == 1 and done.err.startswith("error: damaged is left out")


def test_list_tells_posts_apart(site, crawl, bcache):
    site["/"] = "<p>"
    post = scrapy.Request(site.url(), method="POST", body="q=1")
    crawl(spider(Names.parse, start=starting_with(post)))
    crawl(Names, start_urls=[site.url()])
    listed = [(page["method"], page["callbacks"]) for page in bcache("list", "test", "--json").json]
    assert listed == [("POST", ["parse"]), ("GET", ["parse"])]
    assert "POST" in bcache("list", "test").out


def test_unused_pages_are_those_neither_fetched_nor_read(site, crawl, bcache):
    urls = shop(site, 3)
    with time_machine.travel(time.time() - 40 * 86400):
        crawl(Names, start_urls=urls[:2])
    crawl(Names, start_urls=urls[1:])
    for unclear in ("30", "6m", "soon"):
        assert bcache("delete", "test", "--unused-for", unclear).failed_with("such as 30d")
    assert bcache("delete", "test", "--unused-for", "50d").out == "test: 0 pages deleted\n"
    assert bcache("delete", "test", "--unused-for", "30d").out == "test: 1 page deleted\n"
    assert [page["url"] for page in bcache("list", "test", "--json").json] == urls[1:]


def test_all_removes_the_policy_and_nothing_else(site, crawl, bcache, policy, tmp_path):
    urls = shop(site, 2, size=50_000)
    for name in ("test", "other", "damaged"):
        crawl(Names, start_urls=urls, BCACHE_POLICY=name)
    (policy.parent / "damaged" / "requests.db").write_text("rubbish" * 1000)
    (policy.parent / "damaged" / "notes.txt").write_text("mine")
    (tmp_path / "data").mkdir()
    assert bcache("delete", tmp_path, "--all").failed_with("there is no policy")
    assert bcache("delete", "test", "*", "--all").failed_with("no pattern")
    assert [bcache("delete", name, "--all").code for name in ("test", "damaged")] == [0, 0]
    assert sorted(path.name for path in policy.parent.iterdir()) == ["damaged", "other"]
    assert [path.name for path in (policy.parent / "damaged").iterdir()] == ["notes.txt"]

    shared = ("--database-url", f"sqlite:///{tmp_path}/shared.db", "--data-url", tmp_path / "data")
    for name in ("a", "b"):
        assert bcache("copy", "other", name, "--to-database-url", shared[1], "--to-data-url", shared[3]).code == 0
    assert bcache("delete", "a", "--all", *shared).code == 0
    assert bcache("list", "a", *shared).failed_with("there is no policy")
    assert bcache("check", "b", *shared).out == "b: 2 pages, no problems\n"
    assert {file.parent.parent.name for file in (tmp_path / "data").rglob("*") if file.is_file()} == {"b"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_more_policies_than_open_files_are_compacted(policy):
    import resource

    for number in range(30):
        Policy.create(policy.parent / str(number)).close()
    done = subprocess.run(
        scrapy_command("bcache-compact", settings={"BCACHE_DIR": policy.parent}),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (28, 28)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr, done.stdout.count("trimmed")) == (0, "", 30)
