"""A JSON API with several pages."""

from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.http import Response, TextResponse


class RacesSpider(Spider):
    name = "races"

    async def start(self) -> AsyncIterator[Request]:
        yield Request(urljoin(self.settings["LEAGUE_URL"], "api/races-1.json"))

    def parse(self, response: Response) -> Iterator[dict[str, Any] | Request]:
        assert isinstance(response, TextResponse)
        answer = response.json()
        for race in answer["races"]:
            yield {"race": race["id"], "winner": race["winner"]["name"], "seconds": seconds(race["time"])}
        if answer["next"]:
            yield response.follow(answer["next"])


def seconds(time: str | None) -> float | None:
    if time is None:  # a walkover
        return None
    minutes, rest = time.split(":")
    return round(60 * int(minutes) + float(rest), 1)
