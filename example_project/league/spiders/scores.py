"""A page that JavaScript fills in. A hit starts no browser."""

from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy_selenium import SeleniumRequest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import presence_of_element_located


class ScoresSpider(Spider):
    name = "scores"

    async def start(self) -> AsyncIterator[Request]:
        yield SeleniumRequest(
            url=urljoin(self.settings["LEAGUE_URL"], "scores.html"),
            wait_until=presence_of_element_located((By.CSS_SELECTOR, "#scores li")),
            wait_time=10,
        )

    def parse(self, response: Response) -> Iterator[dict[str, Any]]:
        for race in response.css("#scores li"):
            yield {field: race.css(f".{field}::text").get() for field in ("home", "away", "score")}
