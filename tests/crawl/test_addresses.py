"""A trimmed page whose signed address has expired is never replaced by what its link shows to somebody else."""

import pytest
import scrapy

from tests.support.pages import Names, Prices, product, starting_with
from tests.support.site import Reply


@pytest.fixture
def crawl_after_expiry(site, crawl, compact):
    """Trim the page behind a link that sends members to another origin. Return a function that reads more of it."""
    signature = ["one"]

    def link(seen):
        is_member = any("member" in seen.headers.get(name, "") for name in ("Authorization", "Cookie", "X-Key"))
        signed = site.url("/file?" + signature[0]).replace("127.0.0.1", "localhost")
        return Reply("", 302, {"Location": signed if is_member else "/public"})

    site["/"] = link
    site["/public"] = product(0, price=99)
    site["/file"] = lambda seen: product(0) if seen.path.endswith(signature[0]) else Reply("expired", 403)

    def prepare(**arguments):
        start = starting_with(scrapy.Request(site.url(), **arguments))
        crawl(type("Before", (Names,), {"start": start, "name": "shop"}))
        assert compact().pages_trimmed == 1
        signature[0] = "two"
        return lambda **options: crawl(type("After", (Prices,), {"start": start, "name": "shop"}), **options)

    return prepare


@pytest.mark.parametrize("arguments", [{"headers": {"X-Key": "member"}}, {"cookies": {"role": "member"}}])
def test_the_link_is_asked_for_again_if_its_credentials_are_at_hand(crawl_after_expiry, arguments):
    run = crawl_after_expiry(**arguments)
    assert run().items == run(cache=False).items == [{"name": "Name 0", "price": "10"}]


@pytest.mark.parametrize(
    "arguments",
    [
        {"headers": {"Authorization": "Bearer member"}},
        {"headers": {"Cookie": "role=member"}, "meta": {"dont_merge_cookies": True}},
    ],
)
def test_a_link_whose_credentials_were_dropped_fails_aloud_and_the_next_crawl_is_right(crawl_after_expiry, arguments):
    run = crawl_after_expiry(**arguments)
    failed = run()
    assert failed.items == []
    assert "fetching it again failed" in str(failed.errors[0])
    assert run().items == run(cache=False).items == [{"name": "Name 0", "price": "10"}]
