"""The crawls behind `tests/fixtures/release-0.2.0`. To write that folder, run this module under commit 72314e7."""

import asyncio
from pathlib import Path

import scrapy

from tests.support.crawling import ADDON, run_crawl
from tests.support.pages import product
from tests.support.site import Reply, Site
from tests.support.stateful import Shop, Walker

FIXTURE = Path(__file__).parent.with_name("fixtures") / "release-0.2.0"
ORIGIN = "http://shop.example"
LOGIN = "/entrar usuario={}&senha=x"
PATHS = [
    ["/", LOGIN.format("ann"), "/ver?account"],
    ["/", LOGIN.format("bob"), "/ver?account"],
    ["/", "/buscar q=a", "/ver?page2"],
    ["/", *["/siguiente action=next"] * 3],
    ["/moneda?c=EUR", "/ver?price", "/ver?more"],
    ["/moneda?c=USD", "/ver?price", "/ver?more"],
    ["/", "/tienda?n=0", "/ver?offers", "/tienda?n=1", "/ver?offers"],
    ["/count", "/count", "/count"],
]
TOKEN_PATH = ["/", LOGIN.format("ann"), "/ver?1", "/ver?2", "/ver?3"]
PAUSED_PATH = ["/", LOGIN.format("cy"), "/ver?first", "/ver?second"]


class ThroughSite:
    """Sends requests for ORIGIN to a site on loopback, from below the cache, which sees no proxy."""

    def __init__(self, origin):
        self.origin = origin

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["SITE"])

    def process_request(self, request):
        request.meta["proxy"] = self.origin

    def process_response(self, request, response):
        request.meta.pop("proxy", None)
        return response


class Catalogue(scrapy.Spider):
    """Crawls linked pages with a cookie jar that has a name, and a bearer token."""

    name = "catalogue"
    options = {"meta": {"cookiejar": "one"}, "headers": {"Authorization": "Bearer 0123456789abcdef"}}

    async def start(self):
        yield scrapy.Request(ORIGIN + "/item?0", dont_filter=True, **self.options)

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        yield from response.follow_all(css="a", **self.options)


class Pausing(Walker):
    pauses = 0

    async def start(self):
        if self.pauses:
            yield self.request(list(self.path))

    def parse(self, response, path):
        if len(path) == self.pauses:
            self.closing = asyncio.ensure_future(self.crawler.engine.close_spider_async(reason="shutdown"))
            self.crawler.engine.pause()
        yield from super().parse(response, path)


def serve(site, **shop):
    """Serve the shop, and return the settings that lead a crawl to it."""

    def item(seen):
        number = int(seen.path.rpartition("?")[2])
        links = "".join(f"<a href=/item?{(number + step) % 8}></a>" for step in (1, 2, 3))
        return Reply(product(number, extra=links), headers={"Set-Cookie": "visitor=" + "v" * 32})

    counts = iter(range(100))
    Shop(site, **shop)
    site["/item"], site["/count"] = item, lambda seen: product(next(counts))
    site.pages = {ORIGIN + path: page for path, page in site.pages.items()}
    return {"DOWNLOADER_MIDDLEWARES": {ThroughSite: 2100}, "SITE": site.origin}


def write_fixture():
    from scrapy_bcache import Compact

    Walker.parse.__code__ = Walker.parse.__code__.replace(co_filename="walker.py")  # traces hold their file's path
    Catalogue.parse.__code__ = Catalogue.parse.__code__.replace(co_filename="catalogue.py")
    policy = FIXTURE / "policy"
    settings = {**ADDON, **serve(Site()), "BCACHE_POLICY": str(policy)}
    for path in PATHS * 3:  # 0.2.0 needed some reruns to settle its repeats
        run_crawl(Walker, settings, origin=ORIGIN, path=path)
    run_crawl(Catalogue, settings)
    run_crawl(Pausing, {**settings, "JOBDIR": str(FIXTURE / "job")}, origin=ORIGIN, path=PAUSED_PATH, pauses=2)
    Compact(policy)
    (policy / ".lock").unlink(missing_ok=True)


def write_policy_with_token():
    Walker.parse.__code__ = Walker.parse.__code__.replace(co_filename="walker.py")
    policy = FIXTURE / "policy-with-token"
    run_crawl(
        Walker, {**ADDON, **serve(Site(), csrf=True), "BCACHE_POLICY": str(policy)}, origin=ORIGIN, path=TOKEN_PATH
    )
    (policy / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    write_fixture()
    write_policy_with_token()
