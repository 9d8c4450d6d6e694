"""The script API."""

import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import bs4
import pytest

import scrapy_bcache as bc
from scrapy_bcache.browser import installed_browsers
from tests.support import peek
from tests.support.needs import need
from tests.support.pages import Names, filler, product, shop
from tests.support.site import Reply

ROWS = "".join(f'<tr><td data-stat="school_name"><a href="/{n}">School {n}</a></td><td>{n}</td></tr>' for n in range(3))
TABLE = f"<html><body>{filler(1)}<table>{ROWS}</table></body></html>"
LINKS = [f"body:0/table:0/tr:{n}/td:0/a:0" for n in range(3)]


@pytest.fixture
def open_page(site, policy):
    with bc.bc_engine_factory(render=False, lazy=False) as engine:
        yield lambda path="/": bc.BeautifulCache(site.url(path), policy, engine)


SCRIPT = """
import sqlite3, sys
import scrapy_bcache as bc
url, policy = sys.argv[1:]

soup = bc.BeautifulCache(url, policy)
schools = soup.find_all("td", {"data-stat": "school_name"})
print(schools[0].find("a").materialize())

t = bc.Transaction()
for school in soup.find_all("td", {"data-stat": "school_name"}, t=t):
    link = school.find("a", t=t).materialize()

print(bc.Compact(policy, settings={"max_bytes": 1e9, "strategy": "fat"}).pages_trimmed)

db = sqlite3.connect(f"{policy}/requests.db", isolation_level=None)
engine = bc.bc_engine_factory(db, bc.WebDriver(), lazy=True)
soup = bc.BeautifulCache(url, policy, engine)
db.close()
print(soup.find("h1").text)
"""


def test_a_script_with_a_browser_shares_its_policy_with_a_crawl(site, crawl, policy):
    need(installed_browsers(), "no browser with its driver is installed")
    site["/"] = TABLE.replace("</table>", "</table><script>document.write('<h1>drawn</h1>')</script>")
    done = subprocess.run([sys.executable, "-c", SCRIPT, site.url(), policy], capture_output=True, text=True)
    assert done.stdout.splitlines() == ['<a href="/0">School 0</a>', "0", "drawn"], done.stderr
    assert peek.record_ids(policy) == [
        "",
        "body:0/h1:0",
        *(link.replace("/tr", "/tbody:0/tr") for link in LINKS),
    ]
    assert crawl(Names, start_urls=[site.url()], BCACHE_RENDER=True).items == [{"name": "drawn"}]
    assert site.take().count("/") == 1


def test_each_read_is_a_transaction_unless_it_is_given_one(site, policy, open_page):
    site["/"] = TABLE
    cells = open_page().find_all("td", {"data-stat": "school_name"})
    assert peek.record_ids(policy) == [""]
    assert all(type(cell.find("a").materialize()) is bs4.Tag for cell in cells)
    assert (peek.record_ids(policy), len(set(peek.query(policy, "SELECT ts FROM requests")))) == (
        ["", *LINKS],
        4,
    )
    assert [link.text for link in open_page().find_all("a", t=bc.Transaction())] == [f"School {n}" for n in range(3)]
    assert len(set(peek.query(policy, "SELECT ts FROM requests"))) == 2


def test_an_engine_batches_by_default_and_its_own_process_misses_nothing(site, policy, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.script.engine.BATCH_SECONDS", 5)
    site["/"] = site["/other"] = TABLE
    with bc.bc_engine_factory(render=False) as engine:
        assert bc.BeautifulCache(site.url(), policy, engine).find("a").text == "School 0"
        assert peek.record_ids(policy) == []
        assert (bc.BeautifulCache(site.url(), policy, engine).find("a").text, site.take()) == ("School 0", ["/"])
        bc.BeautifulCache(site.url("/other"), policy, engine)
        with bc.Policy(policy) as opened:
            assert opened.stats().pages == 2
    assert peek.record_ids(policy) == ["", "", "-", LINKS[0]]


@pytest.mark.parametrize("end", ["time.sleep(60)", "pass"], ids=["a pause", "the end of a child process"])
def test_a_batch_is_written_without_waiting_for_the_exit(site, policy, end):
    site["/"] = TABLE
    program = f"""
import multiprocessing, sys, time, scrapy_bcache as bc
def read():
    print(bc.BeautifulCache(*sys.argv[1:], render=False).find("a").text, flush=True)
if {end == "pass"}:
    multiprocessing.get_context("fork").Process(target=read).start()
else:
    read()
{end}
"""
    with subprocess.Popen([sys.executable, "-c", program, site.url(), policy], stdout=subprocess.PIPE) as script:
        script.stdout.readline()
        deadline = time.monotonic() + 20
        while not peek.urls(policy) and time.monotonic() < deadline:
            time.sleep(0.05)
        script.kill()
    assert peek.record_ids(policy) == ["", LINKS[0]]


def test_a_page_that_was_only_counted_replays(site, policy, open_page):
    site["/"] = TABLE
    assert len(open_page().find_all("td")) == 6
    assert (bc.Compact(policy).pages_trimmed, peek.record_ids(policy)) == (1, ["-"])
    assert (len(open_page().find_all("td")), site.take()) == (6, ["/"])


def test_a_miss_refetches_in_place_even_if_a_token_has_changed(site, policy, open_page):
    tokens = itertools.count()
    site["/"] = lambda seen: product(0, token=next(tokens))
    assert open_page().find("h1").text == "Name 0"
    bc.Compact(policy)
    heading = open_page().find("h1")
    assert (heading.text, heading.find_next("footer").text, len(site.take())) == ("Name 0", "Footer 0", 2)
    bc.Compact(policy)
    assert (open_page().find("h1").find_next("footer").text, site.take()) == ("Footer 0", [])


def test_two_versions_of_a_page_are_never_mixed(site, policy, open_page):
    site["/"] = product(0)
    assert open_page().find("h1").text == "Name 0"
    bc.Compact(policy)
    site["/"] = product(1)
    soup = open_page()
    assert soup.find("h1").text == "Name 0"
    for _ in range(2):
        with pytest.raises(bc.PageChanged, match="open the page again"):
            soup.find("footer")
    assert open_page().find("footer").text == "Footer 1"


def test_a_failed_refetch_names_the_query_and_keeps_the_page(site, policy, open_page):
    site["/"] = product(0)
    assert open_page().find("h1").text == "Name 0"
    bc.Compact(policy)
    site["/"] = Reply("gone", 404)
    with pytest.raises(bc.FetchFailed, match=f"{site.url()}.*find\\('footer'\\).*404"):
        open_page().find("footer")
    assert open_page().find("h1").text == "Name 0"


def test_plain_pages_and_redirects_are_shared_with_crawls(site, crawl, open_page):
    site["/old"], site["/new"] = Reply("", 301, {"Location": "/new"}), product(0)
    site["/crawled"] = product(1)
    crawl(Names, start_urls=[site.url("/crawled")])
    soup = open_page("/old")
    assert (soup.url, soup.status, open_page("/crawled").find("h1").text) == (site.url("/new"), 200, "Name 1")
    assert crawl(Names, start_urls=[site.url("/old")]).items == [{"name": "Name 0"}]
    assert site.take() == ["/crawled", "/new", "/old"]


def test_errors_are_raised_and_not_stored(site, policy, open_page):
    site["/"] = Reply("busy", 503)
    with pytest.raises(bc.FetchFailed, match="503"):
        open_page()
    with pytest.raises(bc.FetchFailed, match="not a full URL"):
        bc.BeautifulCache("example.test/page", policy)
    with pytest.raises(bc.ConfigError, match="strategy"):
        bc.Compact(policy, {"strategy": "slim"})
    assert peek.urls(policy) == []


@pytest.mark.parametrize("location", ["/café".encode(), "/café".encode("latin-1"), b"/caf%C3%A9", b"/a b"], ids=repr)
def test_a_redirect_leads_where_it_leads_a_spider(site, crawl, open_page, location):
    site["/"] = Reply("", 302, {"Location": location.decode("latin-1")})
    site["/caf%C3%A9"], site["/caf%E9"], site["/a%20b"] = product(0), product(1), product(2)
    expected = crawl(Names, start_urls=[site.url()], cache=False).items
    assert [[{"name": open_page().find("h1").text}] for _ in range(2)] == [expected, expected]


def test_a_malformed_url_is_a_failed_fetch(site, policy, open_page):
    site["/"] = Reply("", 302, {"Location": "http://[broken"})
    with pytest.raises(bc.FetchFailed):
        open_page()
    with pytest.raises(bc.FetchFailed):
        bc.BeautifulCache("http://[broken", policy, render=False)


def test_a_login_is_sent_only_if_it_is_in_the_url(site, crawl, policy, open_page, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ann password sesame")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    site["/"] = lambda seen: f"<h1>{seen.headers.get('Authorization', 'nobody')}</h1>"
    open_page()
    with_login = site.url().replace("//", "//bob:secret@")
    assert bc.BeautifulCache(with_login, policy, render=False).find("h1").text.startswith("Basic ")
    assert crawl(Names, start_urls=[site.url()]).items == crawl(Names, start_urls=[site.url()], cache=False).items


def test_the_proxy_of_the_environment_is_used(site, policy, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", site.origin)
    bc.BeautifulCache(site.url("/behind"), policy, render=False)
    assert site.take() == [site.url("/behind")]  # only a proxy is sent the whole URL


def test_threads_share_an_engine(site, policy, open_page):
    shop(site, 24)
    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(lambda number: open_page(f"/{number}").find("h1").text, range(24)))
    assert names == [f"Name {number}" for number in range(24)]
    assert peek.record_ids(policy) == [""] * 24 + ["body:0/h1:0"] * 24


def test_a_page_gets_the_cookies_of_its_own_redirects_and_no_others(site, open_page, policy):
    site["/set"] = lambda seen: Reply("", 302, {"Set-Cookie": f"c={seen.path[5:]}", "Location": "/"})
    site["/"] = lambda seen: product(0, extra=f"<b>{seen.cookies.get('c')}</b>{filler(str(seen.cookies))}")
    paths, shown = ["/set?EUR", "/", "/set?USD"], ["EUR", "None", "USD"]
    for requests in (5, 0):
        assert ([open_page(path).find("b").text for path in paths], len(site.take())) == (shown, requests)
    assert bc.Compact(policy).pages_trimmed == 3
    page = open_page("/set?USD")
    assert (page.find("b").text, page.find("h1").text, site.take()) == ("USD", "Name 0", ["/", "/set?USD"])


def test_a_page_that_sets_a_cookie_and_redirects_to_itself(site, open_page):
    gate = Reply("", 302, {"Location": "/", "Set-Cookie": "ok=1"})
    site["/"] = lambda seen: product(0) if "ok" in seen.cookies else gate
    for requests in (["/", "/"], []):
        assert (open_page().find("h1").text, site.take()) == ("Name 0", requests)


def test_compact_finds_the_files_of_an_engine_that_has_only_a_data_url(site, policy, tmp_path):
    site["/"] = product(0, size=20_000)
    with bc.bc_engine_factory(render=False, data_url=str(tmp_path / "shared")) as engine:
        assert bc.BeautifulCache(site.url(), policy, engine).find("h1").text == "Name 0"
        assert bc.Compact(policy).pages_trimmed == 1


def test_a_replay_imports_neither_sqlalchemy_nor_compaction_nor_the_browser(site, policy):
    site["/"] = TABLE
    program = """
import sys, scrapy_bcache as bc
with bc.bc_engine_factory(render=False) as engine:
    bc.BeautifulCache(*sys.argv[1:], engine).find("a").text
print(*sorted({"sqlalchemy", "scrapy_bcache.compaction.compact", "scrapy_bcache.browser"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", program, site.url(), policy]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["sqlalchemy\n", "\n"]
