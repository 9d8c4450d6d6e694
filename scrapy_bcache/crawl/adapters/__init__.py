"""Adapters to other packages. None of them imports a package that isn't Scrapy's own."""

from scrapy.crawler import Crawler

from .base import Adapter
from .httpcache import HttpCacheRules, MediaExpiry
from .playwright import Playwright
from .responses import ResponseClasses, Timing
from .zyte import ZyteSessions


def adapters_for(crawler: Crawler) -> list[Adapter]:
    """Return a crawl's adapters, in the order in which they are asked."""
    settings = crawler.settings
    return [
        Playwright(settings),
        HttpCacheRules(settings),
        MediaExpiry(crawler),
        ZyteSessions(settings),
        ResponseClasses(),
        Timing(),
    ]
