"""Pages and spiders to test with."""

import random

import scrapy


def filler(seed, size=3000):
    """Markup that no spider reads and that doesn't compress away."""
    return f'<div class="advert">{random.Random(seed).randbytes(size // 2).hex()}</div>'


def product(number, price=10, token="t0", size=3000, extra=""):
    return (
        f"<html><head><title>Product {number}</title><meta name='token' content='{token}'></head><body>"
        f"<h1>Name {number}</h1><p class='price' data-token='{token}'>{price}</p>"
        f"{filler(number, size)}<footer>Footer {number}</footer>{extra}</body></html>"
    )


def shop(site, count=3, **options):
    """Serve some products, and return their URLs."""
    for number in range(count):
        site[f"/{number}"] = product(number, **options)
    return [site.url(f"/{number}") for number in range(count)]


def spider(parse, name="test", **attributes):
    """A spider class from its callback."""
    return type("Spider", (scrapy.Spider,), {"name": name, "parse": parse, **attributes})


def starting_with(*requests):
    async def start(self):
        for request in requests:
            yield request.replace(dont_filter=True)

    return start


class Names(scrapy.Spider):
    name = "names"

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}


class Prices(scrapy.Spider):
    name = "prices"

    def parse(self, response):
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


class Bodies(scrapy.Spider):
    name = "bodies"

    def parse(self, response):
        yield {"body": response.text}
