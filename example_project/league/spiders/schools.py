"""An ordinary CSS spider. Nothing in it knows of the cache."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response


class SchoolsSpider(Spider):
    name = "schools"

    async def start(self) -> AsyncIterator[Request]:
        yield Request(self.settings["LEAGUE_URL"])

    def parse(self, response: Response) -> Iterator[Request]:
        for href in response.css(".schools a::attr(href)").getall():
            yield response.follow(href, self.parse_school)

    def parse_school(self, response: Response) -> Iterator[dict[str, Any]]:
        yield {
            "school": response.css("h1::text").get(),
            "town": response.css(".town::text").get(),
            "founded": response.css(".founded::text").get(),
        }
