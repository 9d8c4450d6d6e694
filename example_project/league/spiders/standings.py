"""Beautiful Soup's searches on a stats table, with every miss fetched by Selenium."""

from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.http import Response

from scrapy_bcache import BCacheResponse


class StandingsSpider(Spider):
    name = "standings"
    custom_settings = {"BCACHE_RENDER": True}

    async def start(self) -> AsyncIterator[Request]:
        yield Request(urljoin(self.settings["LEAGUE_URL"], "standings.html"))

    def parse(self, response: Response) -> Iterator[dict[str, Any]]:
        assert isinstance(response, BCacheResponse)  # every HTML response is one; this tells the type checker
        for cell in response.find_all("td", {"data-stat": "school_name"}):
            # Finding a tag keeps nothing. Reading it does, so the link and the wins outlive compaction.
            link = cell.find("a").materialize()
            wins = cell.find_next_sibling("td", {"data-stat": "wins"}).text
            yield {"school": link.text, "page": link["href"], "wins": int(wins)}
