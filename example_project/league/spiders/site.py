"""The text and links of any one site: `scrapy crawl site -a url=https://example.org/ -a depth=3`."""

import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any, NoReturn

from scrapy import Request, Spider
from scrapy.exceptions import DownloadFailedError
from scrapy.http import Response
from scrapy.settings import default_settings
from scrapy.spidermiddlewares.httperror import HttpError
from w3lib.url import safe_url_string

from league.one_site import site_of
from league.outline import page_skipped, printable
from scrapy_bcache import BCacheResponse

# Scrapy varies its delay unless told not to, and has renamed the setting.
HAS_JITTER = hasattr(default_settings, "DOWNLOAD_DELAY_JITTER")
STEADY_DELAY = {"DOWNLOAD_DELAY_JITTER": 0} if HAS_JITTER else {"RANDOMIZE_DOWNLOAD_DELAY": False}


class SiteSpider(Spider):
    name = "site"
    custom_settings = {
        "DOWNLOAD_DELAY": 1,
        **STEADY_DELAY,
        "ROBOTSTXT_OBEY": True,
        # One page at a time, breadth first: each gets its least depth, and Ctrl-C has no backlog to wait for.
        "CONCURRENT_REQUESTS": 1,
        "DEPTH_PRIORITY": 1,
        "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
        "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
        "DOWNLOAD_TIMEOUT": 30,
        "DOWNLOADER_MIDDLEWARES": {"league.one_site.OneSiteMiddleware": 40},
        "EXTENSIONS": {"league.outline.Outline": 0},
        "FEED_EXPORTERS": {"csv": "league.exporters.TextCsvExporter"},
        "BCACHE_IGNORE_FIELDS": ["depth"],  # a new way to a page is no change to the page
    }

    def __init__(self, url: str = "", depth: str = "3", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.url = checked_url(url)
        self.max_depth = checked_depth(depth)
        self.site = site_of(self.url)

    async def start(self) -> AsyncIterator[Request]:
        yield self.request(self.url, depth=0)

    def request(self, url: str, depth: int) -> Request:
        return Request(url, self.parse, errback=self.failed, cb_kwargs={"depth": depth})

    def parse(self, response: Response, depth: int) -> Iterator[dict[str, Any] | Request]:
        if not isinstance(response, BCacheResponse):
            self.skip(response.url, depth, "not HTML")  # only HTML is trimmed, so this never runs twice
            return
        links = response.links()
        yield {
            "url": response.url,
            "depth": depth,
            "title": " ".join(response.xpath("/html/head/title/text()").get("").split()),
            "text": response.plain_text(),
            "lines": response.lines(),
            "links": links,
            "abbreviations": response.abbreviations(),
        }
        if depth < self.max_depth:
            yield from (self.request(link, depth + 1) for link in links if site_of(link) == self.site)

    def failed(self, failure: Any) -> None:
        self.skip(failure.request.url, failure.request.cb_kwargs["depth"], in_words(failure.value))

    def skip(self, url: str, depth: int, why: str) -> None:
        self.crawler.signals.send_catch_log(page_skipped, url=url, depth=depth, why=why)


def in_words(error: BaseException) -> str:
    if isinstance(error, HttpError):
        return f"HTTP {error.response.status}"
    if isinstance(error, DownloadFailedError):
        return "the connection broke"
    return str(error) or type(error).__name__


def checked_url(url: str) -> str:
    if not url:
        refuse("say where to start, such as -a url=https://example.org/")
    try:
        safe_url = safe_url_string(url)  # as links() spells it, so that the hosts compare equal
    except ValueError:
        safe_url = ""
    if site_of(safe_url) is None:
        refuse(f'url is "{url}"; use a full http or https address, such as https://example.org/')
    return safe_url


def checked_depth(depth: str) -> int:
    if not str(depth).isdecimal():
        refuse(f'depth is "{depth}"; use a whole number, 0 or more')
    return int(depth)


def refuse(message: str) -> NoReturn:
    # Scrapy would print a traceback for any ordinary exception.
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
