"""Read each entry of some RSS feeds with an `XMLFeedSpider`."""

from scrapy.spiders import XMLFeedSpider

from benchmarks.spiders import Bench


class Feeds(XMLFeedSpider, Bench):
    itertag = "item"

    def parse_node(self, response, node):
        yield {"url": node.xpath("link/text()").get(), "title": node.xpath("title/text()").get()}
