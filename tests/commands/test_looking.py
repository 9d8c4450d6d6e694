"""list, show, changes and delete, and mistakes on the command line."""

import itertools
import json
import os
import subprocess
import sys

import pytest
import scrapy

from scrapy_bcache import ConfigError, Policy
from tests.support import peek
from tests.support.crawling import run_scrapy, scrapy_command
from tests.support.pages import Bodies, Names, Prices, product, shop, spider, starting_with
from tests.support.site import Reply


def listed(bcache, *pattern):
    return sorted(page["url"] for page in bcache("list", "test", *pattern, "--json").json)


def test_list_describes_each_page(site, crawl, compact, bcache, policy):
    urls = shop(site, 2)
    crawl(Prices, start_urls=urls[:1])
    compact()
    crawl(Prices, start_urls=urls[1:])
    pages = bcache("list", "test", "--json").json
    assert [(page["url"], page["trimmed"]) for page in pages] == [(urls[0], True), (urls[1], False)]
    assert [page["original_bytes"] for page in pages] == [len(product(0)), len(product(1))]
    assert 0 < pages[0]["stored_bytes"] < 100 < pages[1]["stored_bytes"] < pages[1]["original_bytes"]
    rows = [line for line in bcache("list", policy).out.splitlines() if "http" in line]
    assert ["trimmed" in row for row in rows] == [True, False]
    assert bcache("list", "test", "*nothing*", "--json").json == []


def test_urls_match_as_typed_and_only_stars_are_wild(site, crawl, bcache):
    paths = ["/", "/a?b=[1]", "/aXb=1", "/café au lait", "/star*", "/stars", "/Case", "/case", "/100%25_"]
    crawl(Names, start_urls=[site.url(path) for path in paths])
    for path in paths:
        assert listed(bcache, site.url(path)) == [scrapy.Request(site.url(path)).url]
    assert listed(bcache, site.origin) == [site.url("/")]
    assert listed(bcache, site.url("/case").replace("//", "//me:pw@")) == [site.url("/case")]
    assert listed(bcache, "*/a?b=[1]") == listed(bcache, site.url("/a?b=[1]"))
    assert listed(bcache, "*é au*") == [site.url("/caf%C3%A9%20au%20lait")]
    assert len(listed(bcache, "*/star*")) == 2


def test_show_pipes_the_exact_bytes_and_records_nothing(site, crawl, compact, bcache, policy):
    body = "<h1>é\x1b[2J\r\n</h1><p>unread</p>".encode("latin-1") * 200
    site["/"] = Reply(body, headers={"Content-Type": "text/html; charset=latin-1"})
    crawl(Names, start_urls=[site.url()])
    records = peek.query(policy, "SELECT * FROM requests")
    assert bcache("show", "test", site.url()).raw == body
    assert bcache("show", "test", site.url(), "--json").json["text"] == body.decode("latin-1")
    assert peek.query(policy, "SELECT * FROM requests") == records
    compact()
    assert [bcache("show", "test", site.url()).raw] == peek.bodies(policy) != [body]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_show_on_a_terminal_obeys_no_control_character(site, crawl, policy):
    site["/"] = "<p>a\x1b]0;title\x07\x9b2J\rb</p>\n<p>c</p>"
    crawl(Bodies, start_urls=[site.url()])
    ours, theirs = os.openpty()
    subprocess.run(scrapy_command("bcache", "show", policy, site.url()), stdout=theirs, check=True, timeout=60)
    shown = os.read(ours, 4096).decode()
    os.close(ours), os.close(theirs)
    assert shown.splitlines() == [r"<p>a\x1b]0;title\x07\x9b2J\rb</p>", "<p>c</p>"]


def test_one_url_with_several_entries(site, crawl, bcache):
    site["/"] = lambda seen: f"<h1>{seen.headers['X-Lang']}</h1>"
    for lang in ("en", "de"):
        crawl(spider(Names.parse, start=starting_with(scrapy.Request(site.url(), headers={"X-Lang": lang}))))
    first, second = (page["entry"] for page in bcache("list", "test", "--json").json)
    latest = bcache("show", "test", site.url())
    assert latest.out == "<h1>de</h1>" and f"{first}, {second} with --entry" in latest.err
    assert bcache("show", "test", site.url(), "--entry", first).out == "<h1>en</h1>"
    assert bcache("show", "test", site.url(), "--entry", 99).failed_with("no entry 99")
    assert bcache("delete", "test", site.url(), "--json").json["pages_deleted"] == 2


def test_reads_are_the_records_of_the_requests_view(site, crawl, bcache, policy):
    def parse(self, response):
        yield {"tag": response.css("h1").get(), "token": response.css("p::attr(data-token)").get()}

    (url,) = shop(site, 1)
    for reader in (Names, Prices, Bodies, spider(parse), spider(lambda self, response: None, "idle")):
        crawl(reader, start_urls=[url])
    reads = [(read["id"], read["ts"]) for read in bcache("show", "test", url, "--reads", "--json").json]
    assert sorted(reads) == sorted(peek.query(policy, "SELECT id, ts FROM requests"))
    assert {"", "/", "-", "body:0/h1:0", "body:0/p:0/@data-token"} < dict(reads).keys()
    assert "body:0/h1:0/#text:0" in bcache("show", "test", url, "--reads").out


def test_a_refresh_of_a_thin_policy_reports_exactly_the_new_prices(site, crawl, compact, bcache, policy):
    prices, tokens = dict.fromkeys(range(10), 10), itertools.count()
    for number in prices:
        site[f"/{number}"] = lambda seen, n=number: product(n, prices[n], f"token{next(tokens)}")
    urls = [site.url(f"/{number}") for number in prices]
    crawl(Prices, start_urls=urls)
    assert [change["status"] for change in bcache("changes", "test", "--json").json] == ["new"] * 10
    assert compact(strategy="thin").pages_trimmed == 10
    prices.update({2: 12, 5: 15, 7: "17\x1b[2J"})
    done = crawl(Prices, start_urls=urls, BCACHE_REFRESH=True, BCACHE_ONLY_CHANGED=True)
    assert [item["name"] for item in done.items] == ["Name 2", "Name 5", "Name 7"]

    changes = json.loads(run_scrapy("bcache", "changes", policy, "--json").stdout)
    assert [(c["url"], c["status"]) for c in changes] == [(urls[n], "changed") for n in (2, 5, 7)]
    assert [(detail["old"], detail["new"]) for detail in changes[0]["details"]] == [("10", "12")]
    table = bcache("changes", "test").out
    assert table.count("changed") == 3 and 'css(".price::text")' in table and "\x1b" not in table
    crawl(Prices, start_urls=urls, BCACHE_REFRESH=True)
    assert bcache("changes", "test", "--json").json == []


def test_a_long_value_is_cut_around_its_difference(site, crawl, bcache):
    for word in ("cheap", "dear"):
        site["/"] = product(0, "x " * 200 + word + " y" * 200)
        crawl(Prices, start_urls=[site.url()], BCACHE_REFRESH=True)
    (row,) = (line for line in bcache("changes", "test").out.splitlines() if "changed" in line)
    assert "cheap" in row and "dear" in row and len(row) < 200


def test_deleted_pages_lose_their_files_and_are_fetched_again(site, crawl, bcache, policy):
    urls = shop(site, 12)
    crawl(Names, start_urls=urls)
    site.take()
    assert bcache("delete", "test", site.url("/1*")).out == "test: 3 pages deleted\n"
    assert len(peek.bodies(policy)) == len(bcache("changes", "test", "--json").json) == 9
    crawl(Names, start_urls=urls)
    assert site.take() == ["/1", "/10", "/11"]


def test_mistakes_get_one_line_and_change_nothing(site, crawl, bcache, policy, tmp_path):
    (url,) = shop(site, 1)
    crawl(Names, start_urls=[url])
    before = peek.contents(tmp_path)
    mistakes = {
        (): "name an action",
        ("stat", "test"): 'no action "stat"',
        ("list",): "scrapy bcache list POLICY",
        ("stats", "tset"): "no policy",
        ("stats", "test", "--fix"): "stats has no option --fix",
        ("delete", "test", url, "--reads"): "delete has no option --reads",
        ("delete", "test", url, "--dry-run"): "no option --dry-run",
        ("delete", "test", url, "--to-data-url", "x"): "delete has no option --to-data-url",
        ("delete", "test", url, url): "write it as",
        ("delete", "test"): "say what to delete",
        ("delete", "test", ""): "has no page",
        ("delete", "test", "*nothing*"): "has no page",
        ("delete", "test", "*nothing*", "--raw-reads"): "has no page",
        ("show", "test", "http://me:pw@[/\udcff"): 'has no page "http://[/',
        ("show", "test", url, "--entry", "x"): "takes a number",
        ("report", "test", "--json"): "report has no option --json",
        ("report", "test", "-o", tmp_path / "no" / "r.html"): "can't be written",
        ("report", "test", "-o", policy / "requests.db"): "could overwrite",
        ("import", "other", tmp_path / "nowhere"): "there is no folder",
    }
    assert [args for args, words in mistakes.items() if not bcache(*args).failed_with(words)] == []
    assert peek.contents(tmp_path) == before


def test_the_same_from_python(site, crawl, policy, tmp_path):
    urls = shop(site, 2)
    crawl(Names, start_urls=urls)
    with Policy(policy) as opened:
        assert [page.url for page in opened.pages("*/1")] == urls[1:]
        assert opened.show(urls[0]).text == product(0)
        assert [read.id for read in opened.reads(urls[0])] == ["", "body:0/h1:0/#text:0"]
        assert [(change.url, change.status) for change in opened.changes()] == [(url, "new") for url in urls]
        with pytest.raises(ConfigError):
            opened.delete(None)
        assert (opened.delete(urls[0]), opened.copy_to(tmp_path / "copy")) == (1, 1)
    assert peek.urls(tmp_path / "copy") == urls[1:]


@pytest.mark.parametrize("seconds", [-1, "30d", None])
def test_a_wrong_time_deletes_nothing(site, crawl, policy, seconds):
    urls = shop(site, 1)
    crawl(Names, start_urls=urls)
    with Policy(policy) as opened, pytest.raises(ConfigError, match="seconds"):
        opened.delete_unused(seconds)
    assert peek.urls(policy) == urls


def test_one_ignored_parameter_needs_no_list(site, crawl, policy, tmp_path):
    site["/"] = product(0)
    crawl(Names, start_urls=[site.url("/?who=sesame")])
    with Policy(policy) as opened:
        assert opened.export(tmp_path / "shop.warc", ignore_params="who").exported == 1
        opened.report(tmp_path / "shop.html", ignore_params="who")
    assert b"sesame" not in (tmp_path / "shop.warc").read_bytes() + (tmp_path / "shop.html").read_bytes()


def test_a_block_page_does_not_pass_for_the_page_beside_it(site, crawl, bcache, policy, tmp_path):
    urls = shop(site, 1)
    crawl(Names, start_urls=urls)
    site["/0"] = site["/new"] = Reply("<h1>Slow down</h1>", headers={"Retry-After": "60"})
    urls.append(site.url("/new"))
    crawl(Names, start_urls=urls, BCACHE_REFRESH=True)
    offline = sorted(item["name"] for item in crawl(Names, start_urls=urls, BCACHE_OFFLINE=True).items)
    assert (offline, len(listed(bcache))) == (["Name 0", "Slow down"], 3)

    assert bcache("show", "test", urls[0]).out == product(0)
    assert sorted(page["values"][0] for page in bcache("select", "test", "h1::text", "--json").json) == offline
    with Policy(policy) as opened:
        assert sorted(response.css("h1::text").get() for response in opened.responses()) == offline
        done = opened.export(tmp_path / "shop.warc")
    assert (done.exported, done.suspect, (tmp_path / "shop.warc").read_bytes().count(b"Slow down")) == (2, 1, 1)


def test_copy_leaves_two_separate_policies(site, crawl, bcache, tmp_path):
    urls = shop(site, 2)
    crawl(Names, start_urls=urls)
    database, data = f"sqlite:///{tmp_path}/shared.db", tmp_path / "files"
    assert bcache("copy", "test", "--to-database-url", database, "--to-data-url", data).code == 0
    shared = ("--database-url", database, "--data-url", data)
    assert bcache("delete", "test", urls[0], *shared).code == 0
    assert bcache("show", "test", urls[1], *shared).out == product(1)
    assert [bcache("check", "test", "--json", *where).json["pages"] for where in (shared, ())] == [1, 2]


def test_importing_policy_loads_no_command_code():
    code = "import sys, scrapy_bcache.policy; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert [name for name in loaded.split() if "commands." in name or "importing" in name] == []
