"""Responses replay as they first arrived."""

import gzip
import re

import pytest
import scrapy
from scrapy.http import HtmlResponse

from scrapy_bcache import BCacheResponse, Policy
from scrapy_bcache.model.notes import Notes
from scrapy_bcache.store.entry import Entry, Save
from scrapy_bcache.store.packing import Sealed
from scrapy_bcache.store.store import OLDER_PAGES
from tests.support import peek
from tests.support.crawling import run_scrapy
from tests.support.pages import Names, Prices, filler, product, shop, spider, starting_with
from tests.support.site import Reply

JAPANESE = f"<html><head><meta charset=shift_jis></head><body><h1>日本語</h1>{filler(1)}</body></html>"

REPLIES = {
    "gzip": Reply(gzip.compress(product(1).encode()), headers={"Content-Encoding": "gzip"}),
    "shift_jis": Reply(JAPANESE.encode("shift_jis"), headers={"Content-Type": "text/html"}),
    "latin-1": Reply(
        f"<h1>caf\xe9</h1>{filler(1)}".encode("latin-1"),
        headers={"Content-Type": "text/html; charset=latin-1"},
    ),
    "undeclared": Reply(f"<h1>café ☃</h1>{filler(1)}".encode(), headers={"Content-Type": "text/html"}),
    "utf-16": Reply(f"<h1>café</h1>{filler(1)}".encode("utf-16"), headers={"Content-Type": "text/html"}),
    "broken utf-8": Reply(b"<h1>a\xff\x00b</h1>" + filler(1).encode()),
    "empty": Reply(b"", 204),
    "json": Reply('{"a": "é"}', headers={"Content-Type": "application/json"}),
    "xml": Reply("<?xml version='1.0'?><h1>X</h1>", headers={"Content-Type": "text/xml"}),
    "binary": Reply(bytes(range(256)) * 40, headers={"Content-Type": "application/pdf"}),
    "repeated headers": Reply(product(1), headers={"X-Twice": ["a", "b\xe9"]}),
}


def describe(self, response):
    item = {
        "class": HtmlResponse.__name__ if isinstance(response, HtmlResponse) else type(response).__name__,
        "where": [response.url, response.status, response.protocol, str(response.ip_address)],
        "headers": {name: values for name, values in response.headers.items() if name != b"Date"},
        "encoding": getattr(response, "encoding", None),
    }
    yield {
        **item,
        "read": response.css("h1::text").getall() if isinstance(response, HtmlResponse) else response.body,
    }


@pytest.mark.parametrize("kind", REPLIES)
def test_a_response_is_the_same_live_cached_and_compacted(site, crawl, compact, kind):
    site["/"] = REPLIES[kind]

    def run(**options):
        done = crawl(spider(describe), start_urls=[site.url()], **options)
        return [sorted(map(repr, item.items())) for item in done.scraped]

    expected = run(cache=False)
    assert len(expected) == 1
    assert run() == expected
    site.take()
    assert run() == expected
    compact()
    assert run() == expected
    assert site.take() == []


def test_redirects_and_meta_refresh_replay_hop_by_hop(site, crawl, compact, policy):
    site["/a"] = Reply("moved", 301, {"Location": "/b"})
    site["/b"] = f'<meta http-equiv="refresh" content="0; url=/c">{filler(1, 20_000)}'
    site["/c"] = product(1)
    Hops = spider(lambda self, response: {"url": response.url, "via": response.meta["redirect_urls"]})
    expected = [{"url": site.url("/c"), "via": [site.url("/a"), site.url("/b")]}]
    assert crawl(Hops, start_urls=[site.url("/a")]).items == expected
    assert peek.record_ids(policy) == ["", "", "", "-", "-", "-"]
    site.take()
    assert compact().pages_trimmed == 2
    assert crawl(Hops, start_urls=[site.url("/a")]).items == expected
    assert site.take() == []


def test_a_guessed_encoding_is_not_trusted_after_an_upgrade(site, crawl, compact, monkeypatch):
    pages = {
        "/guessed": "<h1>Привет, как ваши дела сегодня</h1>".encode("cp1251"),
        "/declared": "<meta charset=cp1251><h1>Привет</h1>".encode("cp1251"),
        "/ascii": b"<h1>Hello</h1>",
        "/utf-8": "<h1>Привет</h1>".encode(),
    }
    for path, body in pages.items():
        site[path] = Reply(body + filler(1).encode(), headers={"Content-Type": "text/html"})
    urls = list(map(site.url, pages))
    expected = crawl(Names, start_urls=urls).items
    compact()
    site.take()
    monkeypatch.setattr("scrapy_bcache.model.http.GUESSER", "another")
    for offline, requests in (True, []), (False, ["/guessed"]), (False, []):
        assert (crawl(Names, start_urls=urls, BCACHE_OFFLINE=offline).items, site.take()) == (expected, requests)


def test_a_guess_that_has_no_note_is_made_again(site, crawl, policy):
    """That is how storage format 1 left them."""
    site["/"] = Reply("<h1>Привет, как ваши дела сегодня</h1>".encode("cp1251"), headers={"Content-Type": "text/html"})
    expected = crawl(Names, start_urls=[site.url()]).items
    site.take()
    for encoding, requests in (None, []), ("cp866", ["/"]):
        with Policy(policy) as opened:
            (entry,) = opened.entries()
            head = entry.head._replace(encoding=encoding or entry.head.encoding)
            notes = Notes(older={"older": {}})
            opened.save([Save(Entry.new(entry.key, entry.url, head, notes, entry.body, opened.now()), downloaded=True)])
            opened.store.remember(OLDER_PAGES, b"1")
        assert (crawl(Names, start_urls=[site.url()]).items, site.take()) == (expected, requests)


def test_posts_are_cached_by_body_and_never_trimmed(site, crawl, compact):
    site["/search"] = lambda seen: f"<h1>{seen.body.decode()}</h1>{filler(1)}"
    posts = [scrapy.Request(site.url("/search"), method="POST", body=body) for body in "ab"]
    Search = type("Search", (Names,), {"start": starting_with(*posts)})
    crawl(Search)
    assert compact().pages_trimmed == 0
    assert crawl(Search).items == [{"name": "a"}, {"name": "b"}]
    assert site.take() == ["/search"] * 2


def test_a_responses_selector_knows_it_and_those_that_it_finds_do_not(site, crawl):
    site["/"] = product(0)
    Asking = spider(lambda self, r: {"own": r.selector.response is r, "found": r.css("h1")[0].response})
    for cache in False, True:
        assert crawl(Asking, start_urls=[site.url()], cache=cache).items == [{"own": True, "found": None}]


def test_hits_are_flagged_and_counted(site, crawl):
    Flags = spider(lambda self, response: {"cached": "cached" in response.flags})
    first, second = (crawl(Flags, start_urls=shop(site, 2)) for _ in range(2))
    assert (first.items, second.items) == ([{"cached": False}] * 2, [{"cached": True}] * 2)
    assert (first.stats["bcache/miss"], first.stats["bcache/store"], second.stats["bcache/hit"]) == (2, 2, 2)
    assert first.errors == first.warnings == []


@pytest.mark.parametrize("meta, settings", [({"dont_cache": True}, {}), ({}, {"BCACHE_ENABLED": False})])
def test_uncached_pages_still_have_find(site, crawl, policy, meta, settings):
    (url,) = shop(site, 1)
    Finder = spider(
        lambda self, response: {
            "name": response.find("h1").text,
            "ours": isinstance(response, BCacheResponse),
        },
        start=starting_with(scrapy.Request(url, meta=meta)),
    )
    assert crawl(Finder, **settings).items == [{"name": "Name 0", "ours": True}]
    assert not policy.exists()


def test_the_policy_is_the_spiders_name_unless_a_request_names_another(site, crawl, policy):
    urls = shop(site, 2)
    requests = scrapy.Request(urls[0]), scrapy.Request(urls[1], meta={"bcache_policy": "other"})
    crawl(type("Two", (Names,), {"start": starting_with(*requests)}), BCACHE_POLICY=None)
    assert [peek.urls(policy.parent / name) for name in ("names", "other")] == [[urls[0]], [urls[1]]]


def test_identical_bodies_are_stored_once_under_their_checksum(site, crawl, policy):
    import hashlib

    site["/a"] = site["/b"] = product(1, size=9000)
    crawl(Prices, start_urls=[site.url("/a"), site.url("/b")])
    (file,) = (policy / "data").iterdir()
    assert file.name == hashlib.sha256(product(1, size=9000).encode()).hexdigest()
    assert file.stat().st_size < 9000
    assert peek.bodies(policy) == [product(1, size=9000).encode()]


SEEN_SPIDER = """
import scrapy

class Seen(scrapy.Spider):
    name = "seen"
    seen = set()

    async def start(self):
        for url in self.urls.split():
            yield scrapy.Request(url)

    def parse(self, response):
        if response.url not in self.seen:
            self.seen.add(response.url)
            item = {}
            for query in self.queries.split():
                item["value"] = response.css(query).get()
                yield item
"""


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
        {"TWISTED_REACTOR_ENABLED": False},
    ],
    ids=["asyncio", "select", "no reactor"],
)
def test_an_edited_spider_is_right_under_every_reactor(site, tmp_path, compact, policy, mode):
    (tmp_path / "seen.py").write_text(SEEN_SPIDER)
    ours = {"ADDONS": {"scrapy_bcache.Addon": 100}, "BCACHE_DIR": policy.parent, "BCACHE_POLICY": policy.name}

    def run(queries, settings):
        arguments = [
            "-a",
            "urls=" + " ".join(shop(site)),
            "-a",
            f"queries={queries}",
            "-o",
            "-:jsonl",
            "-L",
            "WARNING",
        ]
        done = run_scrapy("runspider", "seen.py", *arguments, settings={**mode, **settings}, cwd=tmp_path)
        assert "ERROR" not in done.stderr
        return sorted(done.stdout.splitlines())

    both = "h1::text title::text"
    expected = run(both, {})
    assert len(expected) == 6
    run("h1::text", ours)
    assert compact().pages_trimmed == 3
    assert run(both, ours) == expected
    assert compact().pages_trimmed == 3
    site.take()
    assert run(both, ours) == expected
    assert site.take() == []


def test_known_queries_decompress_only_bases_and_pages_that_steer_scrapy(site, crawl, monkeypatch):
    starts = ["", "", "", '<BASE href="/elsewhere/">', '<meta http-equiv=REFRESH content="0; url=/2?again">']
    for number, start in enumerate(starts):
        site[f"/{number}"] = f"<html><head>{start}</head><body><h1>{number}</h1>{filler(0, 9000)}</body></html>"
    Linking = spider(lambda self, response: {"name": response.css("h1::text").get(), "link": response.urljoin("a")})
    options = {"start_urls": [site.url(f"/{number}") for number in range(5)], "CONCURRENT_REQUESTS": 1}
    first, opened, decompress = crawl(Linking, **options), set(), Sealed.__bytes__

    def spy(sealed):
        opened.update(re.findall(rb"<h1>(\d)", decompress(sealed)))
        return decompress(sealed)

    monkeypatch.setattr(Sealed, "__bytes__", spy)
    again = crawl(Linking, **options)
    assert opened == {b"0", b"1", b"3", b"4"}  # the first two are the bases of the site and of its section
    assert again.items == first.items == crawl(Linking, cache=False, **options).items
    assert again.stats["downloader/response_bytes"] == first.stats["downloader/response_bytes"]


def test_a_replay_moves_the_timestamp_of_every_read_and_of_no_root(site, crawl, policy):
    options = {"start_urls": shop(site, 12), "CONCURRENT_REQUESTS": 1}
    crawl(Names, **options)
    before = peek.query(policy, "SELECT url, id, ts FROM requests ORDER BY url, id")
    crawl(Names, **options)
    after = peek.query(policy, "SELECT url, id, ts FROM requests ORDER BY url, id")
    moved = [(new[1], new[2] > old[2]) for old, new in zip(before, after, strict=True)]
    assert moved == [("", False), ("body:0/h1:0/#text:0", True)] * 12
