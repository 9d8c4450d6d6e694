"""What the cache spares Scrapy changes nothing that a project can see."""

import gc
import json

import pytest
from scrapy import Request
from scrapy.logformatter import LogFormatter
from scrapy.utils.request import fingerprint

from scrapy_bcache.crawl.savings import RememberingFingerprinter
from scrapy_bcache.model import urls
from tests.support.crawling import ADDON, QUIET, run_scrapy
from tests.support.pages import Names, shop

URL = "http://shop.example/tea?b=1&a=2#top"


def test_a_remembered_fingerprint_is_scrapys():
    requests = [
        Request(URL),
        Request(URL),
        Request('http://Shop.example:80/"thé"/../a\\b?q=é&a'),
        Request("http://shop.example/?q=é", encoding="latin-1"),
        Request('data:,"a"\\é'),
        Request(URL, method="HEAD"),
        Request(URL, body="a"),
        Request(URL, meta={"verbatim_url": True}),
        Request(URL, meta={"download_handler": "other"}),
    ]
    assert list(map(RememberingFingerprinter().fingerprint, requests)) == list(map(fingerprint, requests))


@pytest.mark.parametrize(("level", "lines"), [("DEBUG", 2), ("INFO", 0)])
def test_the_log_has_its_usual_lines_and_a_file_left_open_is_written(site, policy, tmp_path, level, lines):
    spider, output = tmp_path / "leaving.py", tmp_path / "left-open"
    spider.write_text(f"""
import scrapy

class Leaving(scrapy.Spider):
    name, start_urls = "leaving", {shop(site, 1)}

    def __init__(self):
        self.file, self.cycle = open({json.dumps(str(output))}, "w"), self

    def parse(self, response):
        self.file.write("written")
        yield {{"name": response.css("h1::text").get()}}
""")
    done = run_scrapy("runspider", spider, settings={**QUIET, **ADDON, "BCACHE_POLICY": policy, "LOG_LEVEL": level})
    assert done.stderr.count("Crawled (200)") + done.stderr.count("Scraped from") == lines
    assert output.read_text() == "written"


def test_the_projects_own_formatter_and_the_collectors_settings_stay(site, crawl):
    class Own(LogFormatter):
        pass

    before = gc.get_threshold(), gc.get_freeze_count()
    done = crawl(Names, start_urls=shop(site, 1), LOG_FORMATTER=Own)
    assert type(done.spider.crawler.logformatter) is Own
    assert (gc.get_threshold(), gc.get_freeze_count()) == before


def test_the_urls_of_inline_images_dont_pile_up():
    fingerprinter = RememberingFingerprinter()
    requests = [Request(f"data:image/png;base64,{number}{'A' * 5000}") for number in range(5)]
    for request in requests:
        assert urls.safe_url_string(request.url) == request.url
        assert fingerprinter.fingerprint(request) == fingerprint(request)
    assert urls.safe_url_string.cache_info().currsize == 1
    assert not fingerprinter._by_url
