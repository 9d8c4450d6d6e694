"""A page's <base> and meta refresh steer a replay as they steer a crawl with no cache, whichever Scrapy reads them."""

import pytest
from scrapy.linkextractors import LinkExtractor

import scrapy_bcache as bc
from tests.support.pages import filler, product, spider
from tests.support.site import Reply

PADDING = f"<script>{filler(1, 6000)}</script>"
REFRESH = '<meta http-equiv="refresh" content="0; url=away">'
HEADS = {
    "none": "",
    "base": '<base href="/other/">',
    "unquoted": "<BASE HREF=../up/>",
    "empty": '<base href="">',
    "second": '<base target="_top"><base href="/second/"><base href="/third/">',
    "commented": '<!-- <base href="/no/"> --><base href="/yes/">',
    "scripted": f"<script>x = '<base href=\"/no/\">{REFRESH}'</script>",
    "query": '<base href="/other/?q=é">',
    "refresh": REFRESH,
    "itself": '<meta http-equiv="refresh" content="300">',
    "both": '<base href="/other/">' + REFRESH,
    "reversed": REFRESH + '<base href="/other/">',
    "noscript": f"<noscript>{REFRESH}</noscript>",
    "noscript and slow": f'<noscript>{REFRESH}</noscript><meta http-equiv=refresh content="900; url=slow">',
    "entity": '<meta http-equiv="&#114;efresh" content="0; url=away">',
}


def parse(self, response):
    yield {
        "url": response.url,
        "via": response.meta.get("redirect_urls"),
        "joined": [response.urljoin(link) for link in ("x", "", "?y")],
        "links": [link.url for link in LinkExtractor().extract_links(response)],
        "tags": response.css("base, meta").getall(),
    }


@pytest.mark.parametrize("scripting", [True, False])
def test_early_and_late_tags_replay_whole_and_trimmed(site, crawl, compact, policy, scripting):
    urls = []
    for number, head in enumerate(before + head for head in HEADS.values() for before in ("", PADDING)):
        page = f"<html><head>{head}</head><body><a href=link>{number}</a>{filler(number, 12_000)}</body></html>"
        site[f"/{number}/page"] = Reply(page.encode("cp1252"), headers={"Content-Type": "text/html; charset=cp1252"})
        site[f"/{number}/away"] = site["/other/away"] = product(number)
        urls.append(site.url(f"/{number}/page"))

    def run(**keywords):
        return crawl(spider(parse), start_urls=urls, METAREFRESH_SCRIPTING=scripting, **keywords).items

    expected = run(cache=False)
    assert any(item["via"] for item in expected) and site.url("/other/x") in [item["joined"][0] for item in expected]
    assert run() == expected
    site.take()
    assert run() == expected
    for strategy in "fat", "thin":
        compact(strategy=strategy)
        assert run() == expected
    assert site.take() == []
    with bc.Policy(policy) as opened:
        whole = {page.url for page in opened.pages() if not page.trimmed and page.url in urls}
    assert whole == set(urls[-2:])  # the tag with an entity can't be found by its letters


def test_a_page_with_an_odd_space_is_parsed_as_scrapy_would(site, crawl, compact):
    """Scrapy 2.20 parses the bytes, where such a space opens the body, unless the text has been asked for first."""
    pages = ["\xa0" + product(0), "\ufeff\u3000" + product(1), product(2) + "\xa0", "\ufeff\r\n" + product(3) + "\n"]
    site.pages.update({f"/{number}": page for number, page in enumerate(pages)})

    def parse(self, response):
        length = len(response.text) if self.reads_text else 0
        yield {"length": length, "texts": response.xpath("//head/title/text() | //body/text()").getall()}

    for reads_text in False, True, False:
        arguments = {"start_urls": list(map(site.url, site.pages)), "reads_text": reads_text}
        assert crawl(spider(parse), **arguments).items == crawl(spider(parse), cache=False, **arguments).items
        compact()


@pytest.mark.parametrize("offline", [False, True])
def test_a_page_over_download_maxsize_fails_as_with_no_cache(site, crawl, offline):
    site["/small"], site["/large"] = product(1), product(2) + filler(2, 50_000)
    urls = [site.url("/small"), site.url("/large")]

    def urls_scraped(**settings):
        return [item["url"] for item in crawl(spider(parse), start_urls=urls, **settings).items]

    assert sorted(urls_scraped()) == sorted(urls)
    assert urls_scraped(DOWNLOAD_MAXSIZE=40_000, BCACHE_OFFLINE=offline) == urls[:1]
    assert sorted(urls_scraped(BCACHE_OFFLINE=True)) == sorted(urls)
