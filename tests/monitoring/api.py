"""A catalogue in JSON, served as an API or inside a script, and a spider for it."""

import itertools
import json

import scrapy

from tests.support.site import Reply

JSON = {"Content-Type": "application/json"}


class Catalogue:
    """Pages of products. Every answer has another trace id. `edit` changes each product, and `edit_page` the rest."""

    def __init__(self, site, pages=12, per_page=5, embedded=False):
        self.per_page, self.embedded, self.traces = per_page, embedded, itertools.count()
        self.prices = {number: 10.5 + number for number in range(pages * per_page)}
        self.edit = self.edit_page = lambda value: value
        self.blocked = ()
        site["/products"] = self.page

    def product(self, number):
        price = self.prices[number]
        return self.edit({"id": f"P{number}", "title": f"Product {number}", "price": price, "listPrice": price})

    def page(self, seen):
        number, trace = int(seen.path.partition("=")[2]), f"{next(self.traces):032x}"
        if number in self.blocked:
            return f"<html><body><h1>Checking your browser</h1><p>Ray {trace}</p></body></html>"
        numbers = sorted(self.prices)[number * self.per_page :]
        data = {
            "products": [self.product(one) for one in numbers[: self.per_page]],
            "next": f"/products?page={number + 1}" if numbers[self.per_page :] else None,
        }
        text = json.dumps({"data": self.edit_page(data), "traceId": trace})
        if self.embedded:
            return f'<html><body><h1>Shop</h1><script id="__NEXT_DATA__" type="application/json">{text}</script>'
        return Reply(text, headers=JSON)


def renamed(old, new):
    return lambda value: {new if name == old else name: member for name, member in value.items()}


class Products(scrapy.Spider):
    name = "products"

    def parse(self, response):
        is_json = b"json" in response.headers["Content-Type"]
        data = json.loads(response.text if is_json else response.css("script::text").get('{"data": {}}'))["data"]
        for product in data.get("products", []):
            yield self.item(product)
        if data.get("next"):
            yield response.follow(data["next"])

    def item(self, product):
        return {"sku": product["id"], "name": product.get("title"), "price": product.get("price")}
