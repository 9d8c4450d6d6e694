"""Crawl some pages, change them, and crawl them again."""

from scrapy_bcache import Policy
from tests.monitoring.api import JSON
from tests.support.pages import spider
from tests.support.site import Reply


def recrawl(site, crawl, policy, versions, read):
    """Serve the old and then the new body of each page to a callback that calls `read`. Return the open policy."""

    def parse(self, response):
        if b"html" in response.headers["Content-Type"]:
            response.css("title::text").get()  # so that a page whose other queries fail is still that page
        read(response)

    urls = [site.url(f"/{number}") for number in range(len(versions))]
    for bodies in zip(*versions, strict=True):
        for number, body in enumerate(bodies):
            title = f"<title>Page {number} of this very old and well known shop</title>"
            site[f"/{number}"] = Reply(body, headers=JSON) if body.startswith(("{", "[")) else title + body
        crawl(spider(parse), start_urls=urls, BCACHE_REFRESH=True)
    return Policy(policy)
