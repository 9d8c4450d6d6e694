"""Keeping a crawl on one site."""

from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

DEFAULT_PORTS = {"http": 80, "https": 443}


def site_of(url: str) -> tuple[str, int | None] | None:
    """The host and port of a web URL, the same with or without TLS and `www.`; None for any other text."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        return None
    if parts.scheme not in DEFAULT_PORTS or not host or " " in host:
        return None
    return host.removeprefix("www."), None if port == DEFAULT_PORTS[parts.scheme] else port


class OneSiteMiddleware:
    """Stops redirects that leave the spider's `site`. `allowed_domains` would admit other ports and hosts."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "OneSiteMiddleware":
        return cls(crawler)

    def process_request(self, request: Request) -> None:
        if site_of(request.url) != getattr(self._crawler.spider, "site", None):
            raise IgnoreRequest("it is on another site")
        request.meta["download_slot"] = "site"  # one delay, whichever name the site goes by
