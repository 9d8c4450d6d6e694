"""`scrapy bcache export`, read back with warcio."""

import gzip
import sys
import time
from datetime import datetime

import scrapy
from warcio import ArchiveIterator

from tests.support.pages import Names, product, shop, spider, starting_with
from tests.support.site import Reply


def responses(path):
    """Each response's status, headers, decoded body and time, by its URL. Digests are checked."""
    with path.open("rb") as file:
        return {
            record.rec_headers["WARC-Target-URI"]: (
                record.http_headers.get_statuscode(),
                record.http_headers,
                record.content_stream().read(),
                datetime.strptime(record.rec_headers["WARC-Date"], "%Y-%m-%dT%H:%M:%S%z").timestamp(),
            )
            for record in ArchiveIterator(file, check_digests="raise")
            if record.rec_type == "response"
        }


def fetching(*requests):
    return spider(lambda self, response: None, start=starting_with(*requests))


def test_whole_pages_are_written_and_trimmed_ones_counted(site, crawl, compact, bcache, tmp_path):
    started, archive = int(time.time()), tmp_path / "shop.warc.gz"
    crawl(Names, start_urls=shop(site, 2))
    compact()
    latin = {"Content-Type": "text/html; charset=latin-1", "Content-Encoding": "gzip"}
    site["/caf%C3%A9"] = Reply(gzip.compress(b"<h1>caf\xe9</h1>"), headers=latin)
    site["/old"] = Reply("", 301, {"Location": site.url("/café".encode().decode("latin-1"))})
    site["/picture"] = Reply(bytes(range(256)), headers={"Content-Type": "image/png"})
    crawl(fetching(*(scrapy.Request(site.url(path)) for path in ("/old", "/picture", "/gone"))))

    assert bcache("export", "test", archive).out == f"test: 4 pages exported to {archive}\n  2 left out: trimmed\n"
    found = responses(archive)
    assert {url.removeprefix(site.origin): (status, body) for url, (status, _, body, _) in found.items()} == {
        "/old": ("301", b""),
        "/caf%C3%A9": ("200", b"<h1>caf\xe9</h1>"),
        "/picture": ("200", bytes(range(256))),
        "/gone": ("404", b"no page"),
    }
    _, headers, _, fetched = found[found[site.url("/old")][1]["Location"]]
    assert headers["Content-Type"] == latin["Content-Type"] and started <= fetched <= time.time()

    assert bcache("export", "test", tmp_path / "one.warc", "*/pic*", "--json").json["exported"] == 1
    assert list(responses(tmp_path / "one.warc")) == [site.url("/picture")]


def test_no_cookie_or_credential_is_written(site, crawl, bcache, tmp_path):
    site["/in"] = Reply('{"token": "sesame1"}', headers={"Content-Type": "application/json"})
    site["/mine"] = "<h1>Ann's orders</h1>"
    site["/go"] = Reply("", 302, {"Location": "/list?pageToken=2&access_token=sesame2"})
    site["/list"] = Reply(product(0), headers={"Set-Cookie": "id=sesame3", "X-Session": "sesame4"})
    urls = [site.url(f"/go?state=NY&api_key=sesame{n}") for n in (5, 6)]
    crawl(fetching(*map(scrapy.Request, urls)), COOKIES_ENABLED=False)  # or the slower one might be in a session
    crawl(fetching(scrapy.Request(site.url("/in"), method="POST", body="password=sesame7")))
    crawl(fetching(scrapy.Request(site.url("/mine"), headers={"Authorization": "Bearer sesame8"})))
    archive = tmp_path / "shop.warc"

    counts = bcache("export", "test", archive, "--json").json
    assert (counts["not_get"], counts["private"], b"orders" in archive.read_bytes()) == (1, 1, False)
    bcache("export", "test", archive, "--private")
    assert b"orders" in archive.read_bytes() and b"sesame" not in archive.read_bytes()
    found = responses(archive)
    (target,) = {headers["Location"] for url, (_, headers, _, _) in found.items() if "?state=NY&api_key=" in url}
    assert len(found) == 4 and "pageToken=2&" in target and site.url(target) in found


def test_a_mistake_leaves_an_earlier_archive(site, crawl, bcache, tmp_path, monkeypatch):
    crawl(Names, start_urls=shop(site, 1))
    archive = tmp_path / "out" / "shop.warc.gz"
    assert bcache("export", "test", archive).failed_with("can't be written")
    archive.parent.mkdir()
    archive.write_text("earlier")
    assert bcache("export", "test", "*/0").failed_with(".warc.gz")
    assert bcache("export", "test", archive, "*/nothing").failed_with("no page matches")
    monkeypatch.setitem(sys.modules, "warcio", None)
    assert bcache("export", "test", archive).failed_with("scrapy-bcache[warc]")
    assert [file.read_text() for file in archive.parent.iterdir()] == ["earlier"]
