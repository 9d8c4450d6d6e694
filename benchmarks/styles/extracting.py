"""Crawl a manual with Scrapy's own `CrawlSpider` and `LinkExtractor`, as far as the given URLs go."""

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from benchmarks.spiders import Reporting


class Extracting(Reporting, CrawlSpider):
    rules = (Rule(LinkExtractor(), callback="parse_page", follow=True, process_links="wanted_links"),)

    async def start(self):
        urls = self.given_urls()
        self.wanted = set(urls)
        yield scrapy.Request(urls[0])

    def wanted_links(self, links):
        return [link for link in links if link.url.partition("#")[0] in self.wanted]

    def parse_start_url(self, response):
        return self.parse_page(response)

    def parse_page(self, response):
        # Which link comes first, and so which fragment the URL has, differs from run to run.
        yield {"url": response.url.partition("#")[0], "title": response.css("title::text").get()}
