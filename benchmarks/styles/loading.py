"""Fill items with an `ItemLoader`, as Scrapy's documentation shows it."""

from itemloaders.processors import MapCompose, TakeFirst
from scrapy.loader import ItemLoader

from benchmarks.spiders import Bench


class PageLoader(ItemLoader):
    default_item_class = dict
    default_input_processor = MapCompose(str.strip)
    url_out = TakeFirst()
    title_out = TakeFirst()


class Loading(Bench):
    def parse(self, response):
        loader = PageLoader(response=response)
        loader.add_value("url", response.url)
        loader.add_css("title", "title::text")
        loader.add_css("headings", "h1::text, h2::text")
        loader.add_xpath("summary", "(//p)[2]//text()")
        yield loader.load_item()
