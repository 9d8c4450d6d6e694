"""What no command's output may do: crash on a narrow code page, or show an ignored parameter's value."""

import pytest

from scrapy_bcache.model.secrets import redact
from tests.support.crawling import run_scrapy
from tests.support.pages import spider
from tests.support.site import Reply

IGNORED = ("-s", "BCACHE_IGNORE_PARAMS=uid")


def links(self, response):
    yield {"link": response.css("a::attr(href)").get(), "name": response.css("h1::text").get()}


def test_output_survives_cp1252(site, crawl, policy):
    for name in ("東京", "大阪"):
        site["/"] = f"<h1>{name}</h1>"
        crawl(spider(links), start_urls=[site.url()], BCACHE_REFRESH=True)
    for action in (["changes", policy], ["select", policy, "h1::text"]):
        done = run_scrapy("bcache", *action, env={"PYTHONIOENCODING": "cp1252"})
        assert (done.returncode, done.stderr) == (0, "") and r"\u5927\u962a" in done.stdout


@pytest.mark.parametrize("stored", ["sesame", "REDACTED"])
def test_ignored_values_are_never_shown_and_find_their_page(site, crawl, bcache, tmp_path, stored):
    for number in (1, 2):
        site["/"] = f"<h1>Name</h1><a href='/next?n={number}&amp;uid=sesame'>"
        crawl(spider(links), start_urls=[site.url(f"/?a=1&uid={stored}&b=2")], BCACHE_REFRESH=True)
    typed, shown = (site.url(f"/?a=1&uid={value}&b=2") for value in ("sesame", "REDACTED"))
    for words in [
        ["list", "test"],
        ["list", "test", typed],
        ["list", "test", "*?a=1&uid=sesame&*"],
        ["show", "test", typed],
        ["show", "test", shown],
        ["changes", "test"],
        ["select", "test", "a::attr(href)"],
    ]:
        for ran in bcache(*words, *IGNORED), bcache(*words, "--json", *IGNORED):
            assert ran.code == 0 and "uid=REDACTED" in ran.out and "sesame" not in ran.out + ran.err, words
    assert bcache("show", "test", typed + "0", *IGNORED).failed_with("uid=REDACTED")
    assert bcache("report", "test", "-o", tmp_path / "report.html", *IGNORED).code == 0
    assert bcache("export", "test", tmp_path / "pages.warc", *IGNORED).code == 0
    for name in ("report.html", "pages.warc"):
        written = (tmp_path / name).read_bytes()
        assert b"uid=REDACTED" in written and b"sesame" not in written


@pytest.mark.parametrize(
    "text",
    [
        "uid={}&a=1",
        "/?fluid=1&uid={}#top",
        r'"\/?a=1\u0026uid={}"',
        "/in?next=%2F%3Fuid%3D{}%26a%3D1",
        "<a href=?uid={}>",
    ],
)
def test_only_the_value_is_redacted(text):
    assert redact(text.format("se%2Fsame"), ["uid"]) == text.format("REDACTED")


def test_a_part_of_a_file_is_not_exported(site, crawl, bcache, tmp_path):
    site["/part"] = Reply("<h1>Na", 206, {"Content-Range": "bytes 0-5/100"})
    site["/"] = "<h1>Name</h1>"
    crawl(spider(links), start_urls=[site.url(), site.url("/part")])
    counts = bcache("export", "test", tmp_path / "pages.warc", "--json").json
    assert (counts["exported"], counts["partial"]) == (1, 1)
    assert b"/part" not in (tmp_path / "pages.warc").read_bytes()
