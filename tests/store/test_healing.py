"""One crawl mends a policy that has lost a base, so that the next one asks the site for nothing."""

import secrets

import pytest
import scrapy

from scrapy_bcache import Policy
from tests.support.pages import filler
from tests.support.site import Reply

TEMPLATE = filler("template", 40_000)
LINKS = {
    "/": ["/shelf/0", "/shelf/1"],
    "/shelf/0": ["/item/0", "/item/1", "/item/2"],
    "/shelf/1": ["/item/2", "/item/3"],
    **{f"/item/{number}": [] for number in range(4)},
}


class Shop(scrapy.Spider):
    name = "shop"

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        yield from response.follow_all(css="a")


def serve_shop(site, has_cookie, has_token):
    """Each section has a template of its own beside the site's, so that there are bases of bases."""

    def answer(seen):
        section = filler(seen.path.rpartition("/")[0], 12_000)
        links = "".join(f'<a href="{link}">more</a>' for link in LINKS[seen.path])
        token = secrets.token_hex(8) if has_token else ""
        headers = {}
        if has_cookie and "sid" not in seen.cookies:
            headers["Set-Cookie"] = f"sid={secrets.token_hex(8)}; Path=/"
        return Reply(f"<h1>{seen.path}</h1>{links}<i>{token}</i>{section}{TEMPLATE}", headers=headers)

    for path in LINKS:
        site[path] = answer


@pytest.mark.parametrize("lost", ["the site's base", "the sections' bases"])
@pytest.mark.parametrize("has_token", [False, True], ids=["steady pages", "changing pages"])
@pytest.mark.parametrize("has_cookie", [False, True], ids=["no cookie", "a cookie"])
def test_a_missing_base_heals_in_one_crawl(site, crawl, policy, has_cookie, has_token, lost, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.checking.PAUSE_SECONDS", 0)
    serve_shop(site, has_cookie, has_token)
    expected = crawl(Shop, start_urls=[site.url()]).items
    # A file that was packed against a base has that base's name after a hyphen.
    files = [file for file in (policy / "data").iterdir() if ("-" in file.name) == (lost == "the sections' bases")]
    assert files
    for file in files:
        file.unlink()

    site.take()
    assert crawl(Shop, start_urls=[site.url()]).items == expected
    assert site.take()

    assert crawl(Shop, start_urls=[site.url()]).items == expected
    assert site.take() == []

    # Copies that no crawl comes to any more may still be damaged. They can go at no cost.
    with Policy(policy) as opened:
        opened.check(fix=True)
        assert opened.check().problems == []
    assert crawl(Shop, start_urls=[site.url()]).items == expected
    assert site.take() == []
