"""A rendered response says what the server said."""

import gzip

import pytest
from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse
from scrapy_selenium import SeleniumRequest

from scrapy_bcache.browser import RenderFailed
from tests.browser.support import DYNAMIC, Fetcher, asked, redirect, text
from tests.support.site import Reply


def test_status_headers_url_and_encoding_are_true(browser, site, other_site, fetch):
    site["/gzip"] = Reply(gzip.compress(DYNAMIC.encode()), headers={"Content-Encoding": "gzip", "X-Id": "7"})
    site["/gone"] = Reply("<!doctype html>" + DYNAMIC, 410)
    site["/empty"] = Reply("", 403)
    site["/none"] = Reply("", 204)
    site["/locked"] = Reply("<p>log in</p>", 401, {"WWW-Authenticate": 'Basic realm="x"'})
    site["/moved"] = site["/stay"] = redirect("/gone")
    site["/away"] = redirect(other_site.url("/there"))
    other_site["/there"] = DYNAMIC
    site["/by-script"] = "<script>location = '/gone'</script>"
    site["/hasty"] = Reply("<script>location = '/gone'</script>" + " " * 4096, headers={"Content-Length": 9999})
    site["/alert"] = "<script>alert('hello')</script>" + DYNAMIC
    site["/russian"] = Reply(
        "<meta charset=windows-1251><p>Привет</p>".encode("cp1251"), headers={"Content-Type": "text/html"}
    )
    site["/japanese"] = Reply(
        "<p>日本語</p>".encode("shift_jis"), headers={"Content-Type": "text/html; charset=shift_jis"}
    )
    site["/app"] = "<p id=p></p><script>p.textContent = location.hash</script>"
    paths = [*site.pages.keys() - {"/stay", "/app"}, "/app#/a", "/app#/b", "/app#/c"]
    as_in_the_shell = {"handle_httpstatus_list": range(400, 600)}
    requests = [Request(site.url(path), meta=as_in_the_shell) for path in paths]

    got = fetch(browser, *requests, Request(site.url("/stay"), meta={"dont_redirect": True}), BCACHE_RENDER=True).got

    page = got["/gzip"]
    assert (type(page), page.encoding, text(page), page.headers["X-Id"]) == (
        HtmlResponse,
        "utf-8",
        "rendered",
        b"7",
    )
    assert "Content-Encoding" not in page.headers and "Content-Length" not in page.headers
    for path in ("/gone", "/moved", "/by-script", "/hasty"):
        assert (got[path].status, got[path].url, text(got[path])) == (410, site.url("/gone"), "rendered")
    assert got["/gone"].text.startswith("<!DOCTYPE html>")
    assert (got["/empty"].status, got["/empty"].xpath("normalize-space()").get()) == (403, "")
    assert (got["/none"].status, got["/none"].body) == (204, b"")
    assert (got["/locked"].status, text(got["/locked"])) == (401, "log in")
    assert (got["/stay"].status, got["/stay"].headers["Location"].decode()) == (302, site.url("/gone"))
    assert (got["/away"].url, text(got["/away"])) == (other_site.url("/there"), "rendered")
    assert text(got["/alert"]) == "rendered"
    assert (text(got["/russian"]), text(got["/japanese"])) == ("Привет", "日本語")
    assert got["/russian"].css("meta::attr(charset)").get() == "utf-8"
    assert [text(got[f"/app#/{name}"]) for name in "abc"] == ["#/a", "#/b", "#/c"]


def test_what_is_not_a_page_arrives_as_it_was_sent(browser, site, fetch):
    files = {
        "/json": Reply(b'{"a": "<b>"}', headers={"Content-Type": "application/json"}),
        "/pdf": Reply(b"%PDF-1.4 \xff", headers={"Content-Type": "application/pdf"}),
        "/saved": Reply(DYNAMIC.encode(), headers={"Content-Disposition": "attachment"}),
        "/untyped": Reply(bytes(range(256)), headers={"Content-Type": None}),
    }
    site.pages.update(files)
    site["/to-json"] = redirect("/json")
    site["/script-to-json"] = "<script>location = '/json'</script>"
    site["/offers-file"] = DYNAMIC + "<script>onload = () => location = '/saved'</script>"
    requests = [Request(site.url(path)) for path in site.pages]
    site["/form"] = lambda seen: f"<p>{seen.method} {seen.body.decode()}</p>"
    post = SeleniumRequest(url=site.url("/form"), method="POST", body="a=1")

    got = fetch(browser, *requests, post, BCACHE_RENDER=True).got

    assert {path: got[path].body for path in files} == {path: reply.body for path, reply in files.items()}
    for path in ("/to-json", "/script-to-json"):
        assert (got[path].url, got[path].json()) == (site.url("/json"), {"a": "<b>"})
    assert text(got["/offers-file"]) == "rendered"
    assert got["/form"].text == "<p>POST a=1</p>"
    assert len(asked(site, "/form")) == 1


def test_failed_fetch_is_tried_four_times_and_reaches_the_errback(browser, site, fetch):
    site["/ok"] = DYNAMIC
    site["/cut"] = site["/once"] = Reply("<p>half", headers={"Content-Length": 999, "Connection": "close"})
    site["/silent"] = lambda seen: None
    requests = [SeleniumRequest(url=site.url(path)) for path in ("/ok", "/cut", "/silent")]
    once = SeleniumRequest(url=site.url("/once"), meta={"dont_retry": True})

    outcome = fetch(browser, *requests, once, RETRY_TIMES=5)

    for path in ("/cut", "/silent"):
        assert isinstance(outcome.got[path], RenderFailed)
        assert f"{site.url(path)} wasn't rendered in 4 tries" in str(outcome.got[path])
    assert (len(asked(site, "/cut")), len(asked(site, "/once"))) == (4, 1)
    assert "retry/count" not in outcome.stats


def test_robots_txt_is_obeyed_also_after_a_redirect(browser, site, fetch):
    site["/robots.txt"] = Reply("User-agent: *\nDisallow: /private", headers={"Content-Type": "text/plain"})
    site["/private"] = DYNAMIC
    site["/sneaky"] = redirect("/private")
    site["/gate"] = lambda seen: DYNAMIC if seen.cookies else redirect("/gate", **{"Set-Cookie": "seen=1"})
    requests = [Request(site.url(path)) for path in ("/private", "/sneaky", "/gate")]

    got = fetch(browser, *requests, BCACHE_RENDER=True, ROBOTSTXT_OBEY=True).got

    assert isinstance(got["/private"], IgnoreRequest) and isinstance(got["/sneaky"], IgnoreRequest)
    assert text(got["/gate"]) == "rendered"
    assert (len(asked(site, "/private")), len(asked(site, "/robots.txt"))) == (0, 1)


@pytest.mark.filterwarnings("ignore:.*download_maxsize")
@pytest.mark.parametrize(("of_spider", "setting"), [(1000, 10_000), (10_000, 1000)])
def test_the_spiders_size_limit_holds_as_for_a_plain_download(site, fetch, chromium, of_spider, setting):
    site["/"] = "<p>" + "long " * 1000
    requests = [
        Request(site.url(), meta={"name": way, "bcache_render": way == "rendered"}) for way in ("plain", "rendered")
    ]
    limited = type("Limited", (Fetcher,), {"download_maxsize": of_spider})
    got = fetch(chromium, *requests, spider=limited, DOWNLOAD_MAXSIZE=setting).got
    assert type(got["rendered"]) is type(got["plain"])
    assert isinstance(got["plain"], Exception) == (of_spider == 1000)
