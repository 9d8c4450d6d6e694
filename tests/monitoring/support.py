"""Crawl some pages, change them, and crawl them again."""

from scrapy_bcache import Policy
from tests.support.pages import spider


def recrawl(site, crawl, policy, versions, read):
    """Serve the old and then the new body of each page to a callback that calls `read`. Return the open policy."""

    def parse(self, response):
        response.css("title::text").get()  # so that a page whose other queries fail is still that page
        read(response)

    urls = [site.url(f"/{number}") for number in range(len(versions))]
    for bodies in zip(*versions, strict=True):
        for number, body in enumerate(bodies):
            is_json = body.startswith(("{", "["))
            site[f"/{number}"] = (
                body if is_json else f"<title>Page {number} of this very old and well known shop</title>{body}"
            )
        crawl(spider(parse), start_urls=urls, BCACHE_REFRESH=True)
    return Policy(policy)
