"""Read a page as a spider would, without a crawl."""

from scrapy_bcache.monitoring.diff import Readings
from scrapy_bcache.tracking import ids
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.html import xpath
from scrapy_bcache.tracking.html.selector import TrackedSelector
from scrapy_bcache.tracking.html.tag import TrackedTag
from scrapy_bcache.tracking.page import Page


class Response:
    """The little of a response that these tests need."""

    def __init__(self, page):
        selector, soup = TrackedSelector.on(page, ids.ROOT, "", xpath.NAMESPACES), TrackedTag(page, ids.DOCUMENT)
        self.css, self.xpath, self.find, self.find_all = selector.css, selector.xpath, soup.find, soup.find_all


def document(body):
    return Document("http://shop.example/", f"<html><head></head><body>{body}</body></html>".encode(), "utf-8")


def readings(body, read):
    page = Page(document(body))
    read(Response(page))
    return Readings(page.drain()[-1][1], page.document)
