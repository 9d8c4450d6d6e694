"""Read every page that a sitemap lists, with a `SitemapSpider`."""

from scrapy.spiders import SitemapSpider

from benchmarks.spiders import READERS, Reporting


class Sitemaps(Reporting, SitemapSpider):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.sitemap_urls = self.given_urls()

    def parse(self, response):
        yield {"url": response.url, "value": READERS[self.reader](response)}
