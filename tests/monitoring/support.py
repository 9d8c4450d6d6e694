"""Two versions of some pages: crawled one after the other, or read with no crawl for the rules that need none."""

from scrapy_bcache import Policy
from scrapy_bcache.monitoring.changes.diff import Readings
from scrapy_bcache.tracking import ids
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.html import xpath
from scrapy_bcache.tracking.html.selector import TrackedSelector
from scrapy_bcache.tracking.page import Page
from scrapy_bcache.tracking.trace import merge
from tests.monitoring.api import JSON
from tests.support.pages import spider
from tests.support.site import Reply


def recrawl(site, crawl, policy, versions, read):
    """Serve the old and then the new body of each page to a callback that calls `read`. Return the open policy."""

    def parse(self, response):
        if b"html" in response.headers["Content-Type"]:
            response.css("title::text").get()  # so that a page whose other queries fail is still that page
        read(response)

    urls = [site.url(f"/{number}") for number in range(len(versions))]
    for bodies in zip(*versions, strict=True):
        for number, body in enumerate(bodies):
            title = f"<title>Page {number} of this very old and well known shop</title>"
            site[f"/{number}"] = Reply(body, headers=JSON) if body.startswith(("{", "[")) else title + body
        crawl(spider(parse), start_urls=urls, BCACHE_REFRESH=True)
    return Policy(policy)


def document(html):
    return Document("http://shop.example/", html.encode(), "utf-8")


def readings(html, read):
    """Return what `read` asks and reads of a page's selector, with no crawl."""
    page = Page(document(html))
    read(TrackedSelector.on(page, ids.ROOT, "", xpath.NAMESPACES))
    return Readings(merge(trace for _, trace in page.drain()), page.document)
