"""Find a crawl's browsers without loading the code that runs them."""

from typing import Protocol

from scrapy.crawler import Crawler

BROWSERS_ATTRIBUTE = "_bcache_rendering"  # of a crawler that has needed browsers


class Closable(Protocol):
    """A crawl's browsers, as far as a download handler that has rendered nothing needs them."""

    async def close(self) -> None:
        """End them."""


def browsers_of(crawler: Crawler) -> Closable | None:
    """Return a crawl's browsers, or None if it hasn't needed any."""
    return vars(crawler).get(BROWSERS_ATTRIBUTE)
