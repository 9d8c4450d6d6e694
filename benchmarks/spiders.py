"""The spider that most benchmarks run, and the floor."""

import hashlib
import json
from pathlib import Path

import scrapy
from scrapy import signals
from scrapy.http import HtmlResponse

META = {"name": "description", "property": "og:title", "itemprop": "datePublished"}


def _text(tag):
    return tag and tag.text


def _soup(response):
    if hasattr(response, "find"):
        return response.soup
    from bs4 import BeautifulSoup

    return BeautifulSoup(response.text, "lxml")


def field_css(response):
    meta = [response.css(f'meta[{name}="{value}"]::attr(content)').get() for name, value in META.items()]
    return [response.css("title::text").get(), response.css("h1::text").get(), meta]


def field_find(soup):
    meta = [soup.find("meta", {name: value}) for name, value in META.items()]
    return [_text(soup.find("title")), _text(soup.find("h1")), [tag and tag.get("content") for tag in meta]]


def positional_css(response):
    return [
        response.css("li:nth-child(2) > a::attr(href)").getall()[:5],
        response.xpath("(//p)[3]").get(),
        response.xpath("//h2/following-sibling::*[1]//text()").getall()[:5],
        response.xpath("(//img)[last()]/../@class").get(),
        len(response.css("div")),
    ]


def positional_find(soup):
    paragraphs, images = soup.find_all("p"), soup.find_all("img")
    return [
        [link.get("href") for link in soup.select("li:nth-child(2) > a")[:5]],
        [str(paragraph) for paragraph in paragraphs[2:3]],
        [_text(heading.find_next_sibling()) for heading in soup.find_all("h2", limit=3)],
        images and images[-1].parent.get("class"),
        len(soup.find_all("div")),
    ]


READERS = {
    "field-css": field_css,
    "article-css": lambda response: ["".join(p.css("::text").getall()) for p in response.css("p")],
    "link-css": lambda response: response.css("a::attr(href)").getall(),
    "link-loop-css": lambda response: [link.attrib["href"] for link in response.css("a")],
    "manual-css": lambda response: [response.css("title::text").get(), response.css("a::attr(href)").getall()],
    "table-css": lambda response: [row.css("td::text").getall() for row in response.css("tr")],
    "nested-css": lambda response: [row.css("b::text").get() for row in response.css(".row")],
    "siblings-css": lambda response: [r.xpath("following-sibling::div/b/text()").get() for r in response.css(".row")],
    "text": lambda response: response.text.count("<a "),
    "json": lambda response: [product["price"]["amount"] for product in response.json()["products"]],
    "positional-css": positional_css,
    "field-find": field_find,
    "article-find": lambda soup: [p.text for p in soup.find_all("p")],
    "link-find": lambda soup: [link["href"] for link in soup.find_all("a", href=True)],
    "table-find": lambda soup: [[cell.text for cell in row.find_all("td")] for row in soup.find_all("tr")],
    "positional-find": positional_find,
}


class Reporting(scrapy.Spider):
    """Is given a file of URLs in `urls`, and writes a digest of its items and its stats to the file `report`."""

    name = "bench"
    allowed_domains = ["127.0.0.1", "test"]
    digest = 0

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.add, signals.item_scraped)
        return spider

    def given_urls(self):
        return Path(self.urls).read_text().split()

    def add(self, item):
        self.digest ^= int.from_bytes(hashlib.sha256(json.dumps(item).encode()).digest(), "big")

    def closed(self, reason):
        stats = {name: value for name, value in self.crawler.stats.get_stats().items() if isinstance(value, int)}
        Path(self.report).write_text(json.dumps({**stats, "digest": self.digest}))


class Bench(Reporting):
    """Fetches the given URLs, and reads each page with one of `READERS`.

    With `session`, it first opens that URL, which sets a cookie, and the others are that page's links.
    """

    session = None

    async def start(self):
        if self.session:
            yield scrapy.Request(self.session, self.enter, dont_filter=True)
            return
        with open(self.urls) as urls:
            for url in map(str.strip, urls):
                # Otherwise Scrapy queues every start request at once, and that hides the cache's own memory.
                if self.crawler.engine.needs_backout():
                    await self.crawler.signals.wait_for(signals.scheduler_empty)
                meta = {} if url.startswith(self.server) else {"proxy": self.server}
                yield scrapy.Request(url, meta=meta, dont_filter=True)

    def enter(self, response):
        yield from map(scrapy.Request, self.given_urls())

    def parse(self, response):
        page = _soup(response) if self.reader.endswith("find") else response
        yield {"url": response.url, "value": READERS[self.reader](page)}


class Floor:
    """No cache can be faster than this: a tiny page, from memory."""

    def process_request(self, request):
        body = b"<html><head><title>t</title></head><body><h1>h</h1></body></html>"
        return HtmlResponse(request.url, body=body, encoding="utf-8")


class SmallPages:
    """A download handler that makes small pages itself, so that 100,000 of them take less time."""

    lazy = False

    async def download_request(self, request):
        from benchmarks.site import small_page

        body = small_page(int(request.url.rpartition("/")[2]))
        return HtmlResponse(request.url, body=body, headers={"Content-Type": "text/html; charset=utf-8"})

    async def close(self):
        pass
