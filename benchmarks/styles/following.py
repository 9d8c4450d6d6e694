"""Follow every link of every page, and leave it to the dupe filter to drop those that have been seen."""

import scrapy

from benchmarks.spiders import Reporting


class Following(Reporting):
    async def start(self):
        yield scrapy.Request(self.given_urls()[0])

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
