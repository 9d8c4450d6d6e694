"""Several workers on one shared policy."""

import json
import logging
import mimetypes
import re
import subprocess
import threading
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

import scrapy_bcache as bc
from scrapy_bcache.browser import installed_browsers
from tests.support.crawling import ADDON, QUIET, run_scrapy, scrapy_command
from tests.support.needs import need
from tests.support.pages import Names, product, shop, spider
from tests.support.servers import PASSWORD, free_port
from tests.support.site import Reply

MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")
WORKER = """
import scrapy
from scrapy_selenium import SeleniumRequest
from selenium.webdriver.support.expected_conditions import presence_of_element_located

class Manual(scrapy.Spider):
    name = "manual"
    allowed_domains = ["127.0.0.1"]
    query = "title::text"
    url = render = None

    async def start(self):
        if self.render:
            wait = presence_of_element_located(("css selector", "#late"))
            script = "document.querySelector('#late').append(' and scripted')"
            yield SeleniumRequest(url=self.url, wait_until=wait, wait_time=10, script=script, dont_filter=True)
        elif self.url:
            yield scrapy.Request(self.url)

    def parse(self, response):
        yield {"url": response.url, "value": response.css(self.query).get()}
        yield from response.follow_all(css='a[href$=".html"]:not([href*=":"])')
"""


def redis_settings(redis):
    return {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": redis.new_url(),
    }


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)

    def worker(settings, **arguments):
        """Starts a process. Calling what it returns waits for the items."""
        output = tmp_path / f"{time.monotonic_ns()}.jsonl"
        given = [part for name, value in arguments.items() for part in ("-a", f"{name}={value}")]
        settings = {**QUIET, "LOG_LEVEL": "WARNING", "CONCURRENT_REQUESTS_PER_DOMAIN": 8, **settings}
        command = scrapy_command("runspider", "worker.py", "-o", output, *given, settings=settings)
        process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)

        def items():
            log = process.communicate(timeout=200)[1]
            assert "ERROR" not in log and "[scrapy_bcache]" not in log, log
            return sorted(map(json.loads, output.read_text().splitlines()), key=str)

        items.process = process
        return items

    return worker


def test_three_workers_a_compaction_and_a_kill(site, worker, postgresql, redis, tmp_path):
    need(MANUAL.is_dir(), "Debian's postgresql-doc-15 is not installed")
    for file in MANUAL.iterdir():
        # Only the links to a third of it are left, which is enough for a kill to come in the middle.
        body = re.sub(rb'href="[h-z][^"]*"', b"", file.read_bytes())
        site[f"/{file.name}"] = Reply(body, headers={"Content-Type": mimetypes.guess_type(file)[0]})
    url = site.url("/index.html")
    expected = worker({}, url=url)()
    pages = len(site.take())
    shared = {**ADDON, "BCACHE_DATABASE_URL": postgresql.new_url(), "BCACHE_DATA_URL": tmp_path / "shared"}
    fleet = {**shared, **redis_settings(redis), "CONCURRENT_REQUESTS": 8}

    def wait_for(requests):
        while len(site.seen) < requests:
            assert workers[0].process.poll() is None
            time.sleep(0.01)

    workers = [worker(fleet, url=url)]
    wait_for(10)
    workers += [worker(fleet), worker(fleet)]
    wait_for(pages // 3)
    compaction = run_scrapy("bcache-compact", "manual", "--json", settings=shared, cwd=tmp_path)
    workers[1].process.kill()
    workers[1].process.communicate()
    assert json.loads(compaction.stdout)[0]["pages_trimmed"] > 0
    assert workers[0]() and workers[2]()
    site.take()
    assert worker(shared, url=url)() == expected
    assert len(site.take()) < pages // 4 < len(expected)


@pytest.mark.parametrize("render", ["", "yes"], ids=["plain", "selenium"])
def test_a_page_that_one_worker_refetches_serves_the_others(site, worker, mariadb, redis, tmp_path, render):
    need(not render or installed_browsers(), "no browser with its driver is installed")
    draw = "setTimeout(() => document.body.insertAdjacentHTML('beforeend', '<p id=late>drawn</p>'), 200)"
    site["/"] = product(0, extra=f"<script>{draw}</script>" if render else "<p id=late>plain</p>")
    shared = {**ADDON, "BCACHE_DATABASE_URL": mariadb.new_url(), "BCACHE_DATA_URL": tmp_path / "shared"}
    worker(shared, url=site.url(), render=render)()
    assert "1 page trimmed" in run_scrapy("bcache-compact", "manual", settings=shared, cwd=tmp_path).stdout
    value = "drawn and scripted" if render else "plain"
    for _ in range(2):
        items = worker({**shared, **redis_settings(redis)}, url=site.url(), render=render, query="#late::text")
        assert items() == [{"url": site.url(), "value": value}]
    assert site.take().count("/") == 2


@pytest.mark.parametrize("server", ["mariadb", "postgresql", "s3"])
def test_a_restarted_server_costs_hits_and_no_items(site, crawl, request, server, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.runtime.writer.RETRY_SECONDS", 0.05)
    running = request.getfixturevalue(server)
    setting = {"BCACHE_DATA_URL" if server == "s3" else "BCACHE_DATABASE_URL": running.new_url()}
    urls = shop(site, 9, size=20_000)  # too large to be kept in their rows
    crawl(Names, start_urls=urls, **setting)

    def parse(self, response):
        number = urls.index(response.url)
        {2: running.stop, 5: running.start}.get(number, list)()
        yield {"name": response.css("h1::text").get(), "cached": "cached" in response.flags}
        yield from response.follow_all(urls[number + 1 : number + 2])

    done = crawl(spider(parse), start_urls=urls[:1], **setting)
    assert [item["name"] for item in done.scraped] == [f"Name {number}" for number in range(9)]
    # This S3 server forgets its buckets when it stops.
    assert [item["cached"] for item in done.scraped] == [True] * 3 + [False] * 3 + [server != "s3"] * 3
    assert (len(done.warnings), done.errors) == (1, [])
    assert not any(PASSWORD in logging.Formatter().format(record) for record in done.records)


def test_no_query_runs_on_the_reactor_thread(site, crawl, postgresql):
    threads = set()

    def note(*_):
        threads.add(threading.current_thread().name)

    url = postgresql.new_url()
    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    for _ in range(2):
        crawl(
            Names,
            start_urls=shop(site),
            BCACHE_DATABASE_URL=url,
            BCACHE_REFRESH=True,
            BCACHE_ONLY_CHANGED=True,
        )
    sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert threads and "reactor" not in threads


def test_age_goes_by_the_databases_clock(site, crawl, postgresql, monkeypatch):
    options = {
        "start_urls": shop(site, 1),
        "BCACHE_DATABASE_URL": postgresql.new_url(),
        "BCACHE_EXPIRATION_SECS": 600,
    }
    crawl(Names, **options)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 86_400)
    assert crawl(Names, **options).stats["bcache/hit"] == 1


def test_a_script_takes_a_database_url(site, crawl, mariadb, policy):
    (page,), url = shop(site, 1), mariadb.new_url()
    with bc.bc_engine_factory(url, render=False) as engine:
        assert bc.BeautifulCache(page, policy, engine).find("h1").text == "Name 0"
        assert bc.Compact(policy).pages_trimmed == 1
    Finder = spider(lambda self, response: {"name": response.find("h1").text})
    assert crawl(Finder, start_urls=[page], BCACHE_DATABASE_URL=url, BCACHE_OFFLINE=True).items == [{"name": "Name 0"}]


def test_the_copy_command(site, crawl, mariadb, s3, policy, tmp_path):
    urls, database, data = shop(site), mariadb.new_url(), s3.new_url()
    crawl(Names, start_urls=urls)
    done = run_scrapy("bcache", "copy", policy, "--to-database-url", database, "--to-data-url", data, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("test: 3 pages copied\n", "")
    shared = {
        "BCACHE_DATABASE_URL": database,
        "BCACHE_DATA_URL": data,
        "BCACHE_DIR": str(tmp_path / "elsewhere"),
    }
    assert len(crawl(Names, start_urls=urls, BCACHE_OFFLINE=True, **shared).items) == 3


@pytest.mark.parametrize("url", ["postgresql://me:{}@127.0.0.1:{}/db", "mysql://me:{}@127.0.0.1:{}/db", "me:{}@{}"])
def test_a_wrong_url_gets_one_line_without_its_password(tmp_path, url):
    done = run_scrapy("bcache-compact", "shop", "--database-url", url.format(PASSWORD, free_port()), cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0
    assert PASSWORD not in line


def test_a_frozen_worker_that_holds_the_lock_costs_no_items(site, crawl, postgresql, policy, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.server.LOCK_WAIT_SECONDS", 0.1)
    url = postgresql.new_url()
    with bc.Policy.create(policy, database_url=url) as frozen, frozen.store.writing():
        done = crawl(Names, start_urls=shop(site), BCACHE_DATABASE_URL=url)
    assert (len(done.items), len(done.warnings)) == (3, 1)
