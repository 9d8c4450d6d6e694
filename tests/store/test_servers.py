"""Servers that hang or end idle sessions, and their URLs as people paste them."""

import threading
import time
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from scrapy_bcache import ConfigError, StoreError
from scrapy_bcache.store import hanging
from scrapy_bcache.store.server import open_server
from tests.support.pages import Names, shop, spider
from tests.support.servers import PASSWORD, module


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(hanging, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(hanging, "SLOW_SECONDS", 0.9)


@pytest.fixture
def bucket_class():
    module("obstore")
    from scrapy_bcache.store.bucket import Bucket

    return Bucket


@pytest.mark.parametrize("server", ["mariadb", "postgresql", "s3"])
def test_a_hanging_server_costs_hits_and_is_waited_for_once(site, crawl, request, server, monkeypatch, impatient):
    monkeypatch.setattr("scrapy_bcache.runtime.writer.RETRY_SECONDS", 0)
    running = request.getfixturevalue(server)
    url = running.new_url() + "?connect_timeout=2" * (server == "postgresql")
    setting = {"BCACHE_DATA_URL" if server == "s3" else "BCACHE_DATABASE_URL": url}
    urls = shop(site, 30, size=20_000)
    crawl(Names, start_urls=urls, **setting)
    number, waited_at, timed = 0, set(), hanging.Breaker._timed

    def note_call(self):
        if threading.current_thread().name != "bcache-probe":
            waited_at.add(number)
        return timed(self)

    monkeypatch.setattr(hanging.Breaker, "_timed", note_call)

    def parse(self, response):
        nonlocal number
        number = urls.index(response.url)
        if number == 1:
            freeze.enter_context(running.frozen())
        elif number == 25:
            freeze.close()
        time.sleep(0.2 * (number >= 25))  # for a probe to be answered
        yield {"name": response.css("h1::text").get(), "cached": "cached" in response.flags}
        yield from response.follow_all(urls[number + 1 : number + 2])

    with ExitStack() as freeze:
        done = crawl(spider(parse), start_urls=urls[:1], **setting)
    assert [item["name"] for item in done.scraped] == [f"Name {number}" for number in range(30)]
    cached = [item["cached"] for item in done.scraped]
    assert (cached[:26], cached[-1], done.errors) == ([True] * 2 + [False] * 24, True, [])
    assert waited_at.isdisjoint(range(3, 25))


@pytest.mark.parametrize(
    "server, limit, restore",
    [
        ("mariadb", "SET GLOBAL wait_timeout = 1", "SET GLOBAL wait_timeout = DEFAULT"),
        ("postgresql", "ALTER ROLE bcache SET idle_session_timeout = 1000", "ALTER ROLE bcache RESET ALL"),
    ],
    ids=["wait_timeout", "idle_session_timeout"],
)
def test_a_lock_outlasts_the_servers_limit_on_idle_sessions(request, server, limit, restore):
    running = request.getfixturevalue(server)
    url = sa.make_url(running.new_url())
    running.execute(limit)
    request.addfinalizer(lambda: running.execute(restore))
    with closing(open_server(url, "shop")) as database, database.lock("compact") as first:
        time.sleep(1.5)
        with database.lock("compact") as second:
            assert (first, second) == (True, False)


def test_read_timeout_in_the_url_limits_a_silent_query(postgresql):
    with closing(open_server(sa.make_url(postgresql.new_url() + "?read_timeout=1"), "shop")) as database:
        with pytest.raises(sa.exc.OperationalError, match="read_timeout"):
            database.quick_rows(sa.select(sa.func.pg_sleep(5)), {})
        assert database.quick_rows(sa.select(7), {}) == [(7,)]


@pytest.mark.parametrize("rest", ["me:a@sesame@127.0.0.1/db", "me:a@b/sesame@127.0.0.1/db", "me@/db?read_timeout=x"])
def test_a_doubtful_database_url_is_refused_without_its_password(rest):
    with pytest.raises(ConfigError, match=r"%40|read_timeout") as raised:
        open_server(sa.make_url(f"postgresql://{rest}"), "shop")
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("typed", ["ab/cd+ef/gh", "ab%2Fcd%2Bef%2Fgh", "/ab?cd#e", "a:b@cd"])
def test_an_s3_secret_may_be_pasted_as_it_is(s3, bucket_class, typed):
    url = s3.new_url()
    bucket = bucket_class(url.replace(PASSWORD, typed), "shop", {})
    bucket.write({"name": b"body"})
    plain = bucket_class(url, "shop", {})
    assert (bucket.label, plain.read("name")) == (plain.label, b"body")
    assert bucket._store.config["secret_access_key"] == typed.replace("%2F", "/").replace("%2B", "+")


@pytest.mark.parametrize("rest", ["KEY:open/sesame", "KEY:open/sesame@", "KEY:a@open/sesame@bucket", "sesame@bucket"])
def test_a_doubtful_s3_url_is_refused_without_its_secret(bucket_class, rest):
    with pytest.raises(ConfigError) as raised:
        bucket_class(f"s3://{rest}", "shop", {})
    assert "sesame" not in str(raised.value)


def test_s3_credentials_come_from_the_environment(site, bucket_class, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "AKID", "SECRET_ACCESS_KEY": "a/b", "SESSION_TOKEN": "t+1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    site["/pages/shop/data/name"] = lambda seen: None
    with pytest.raises(StoreError):
        bucket_class(f"s3://pages?endpoint={site.origin}", "shop", {}).read("name")
    headers = site.seen[0].headers
    assert ("Credential=AKID/" in headers["Authorization"], headers["X-Amz-Security-Token"]) == (True, "t+1")
