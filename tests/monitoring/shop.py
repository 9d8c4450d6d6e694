"""A shop that can change its prices, its range and its template, and a spider for it."""

import itertools

import scrapy

from tests.support.pages import filler
from tests.support.site import Reply

OLD_PRICE = '<p class="price">£{}</p>'
NEW_PRICE = '<div class="css-8h2k1x"><span class="amount">£{}</span></div>'
REFRESH = {"BCACHE_REFRESH": True, "RETRY_ENABLED": False}
WATCH = {**REFRESH, "BCACHE_ONLY_CHANGED": True, "BCACHE_ITEM_KEY": "sku"}


class Shop:
    """Shelves of links to books. Every page has another token and advert each time that it is fetched."""

    def __init__(self, site, books, shelves=2):
        self.site, self.shelves, self.tokens = site, shelves, itertools.count()
        self.prices, self.redesigned, self.failing = {}, set(), {}
        self.link = "/book/{}"
        site["/"] = lambda seen: self.page(
            seen, "".join(f"<a class=shelf href=/shelf/{n}>{n}</a>" for n in range(shelves))
        )
        for shelf in range(shelves):
            site[f"/shelf/{shelf}"] = self.shelf
        for number in range(books):
            self.add(number)

    def add(self, number):
        self.prices[number] = f"{10 + number}.50"
        self.site[f"/book/{number}"] = self.book

    def shelf(self, seen):
        numbers = (n for n in sorted(self.prices, reverse=True) if n % self.shelves == int(seen.path.split("/")[2]))
        return self.page(
            seen, "".join(f"<li><a class=book href={self.link.format(n)}>Book {n}</a></li>" for n in numbers)
        )

    def book(self, seen):
        number = int(seen.path.split("/")[2].partition(";")[0].partition("?")[0])
        price = (NEW_PRICE if number in self.redesigned else OLD_PRICE).format(self.prices[number])
        badge = '<em class="badge">Signed</em>' * (number % 3 == 0)
        return self.page(seen, f"<h1>Book {number}</h1><i class=sku>B{number}</i>{badge}{price}")

    def page(self, seen, main):
        if status := self.failing.get(seen.path, self.failing.get("*")):
            return Reply("not now", status)
        token = next(self.tokens)
        return f"<html><head><meta name=token content={token}></head><body>{filler(token, 400)}<main>{main}</main>"


class Books(scrapy.Spider):
    name = "books"
    price = "p.price::text"

    def parse(self, response):
        yield from response.follow_all(response.css("a.shelf::attr(href)").getall())
        yield from response.follow_all(response.css("a.book::attr(href)").getall(), self.book)

    def book(self, response):
        yield {
            "sku": response.css(".sku::text").get(),
            "badge": response.css(".badge::text").get(),
            "price": response.css(self.price).get(),
        }


class MendedBooks(Books):
    price = "span.amount::text"


def skus(outcome):
    return sorted(int(item["sku"][1:]) for item in outcome.items)
