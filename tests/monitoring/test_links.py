"""A listing that has lost its link to the next is told from a shop that has shrunk."""

import pytest
import scrapy

from tests.monitoring.shop import REFRESH
from tests.monitoring.test_verdicts import verdict
from tests.support.pages import filler

PER_LISTING = 7


class Teas(scrapy.Spider):
    name = "teas"
    next_link = "a.next"

    def parse(self, response):
        for sku in response.css("li::text").getall():
            yield {"sku": sku}
        yield from self.links(response)

    def links(self, response):
        if href := response.css(f"{self.next_link}::attr(href)").get():
            yield response.follow(href)


class TeasByElement(Teas):
    def links(self, response):
        yield from response.follow_all(css=self.next_link)


def listing(number, pager):
    teas = "".join(f"<li>tea-{number}-{place}</li>" for place in range(PER_LISTING))
    return f"<html><body class=shop>{filler(1, 400)}<ul>{teas}</ul>{pager}"


def link(number, name="next"):
    return f"<a class={name} href=/list/{number}>More</a>"


@pytest.fixture
def night(site, crawl, bcache):
    def night(spider=Teas, **options):
        """Return the verdict, and the number of items that are called gone."""
        crawl(spider, start_urls=[site.url("/list/1")], BCACHE_ITEM_KEY="sku", **REFRESH, **options)
        changes = bcache("changes", "test", "--items", "--json").json
        return verdict(bcache), len([change for change in changes if change["status"] == "gone"])

    return night


def serve(site, listings):
    for number in range(1, listings + 1):
        site[f"/list/{number}"] = listing(number, link(number + 1) if number < listings else "")


@pytest.mark.parametrize("spider", [Teas, TeasByElement])
@pytest.mark.parametrize("listings", [2, 3, 20])
def test_a_renamed_link_to_the_last_listing_is_broken_until_it_is_back(site, night, bcache, spider, listings):
    serve(site, listings)
    night(spider)
    site[f"/list/{listings - 1}"] = listing(listings - 1, link(listings, "older"))
    assert [night(spider), night(spider)] == [("broken", 0)] * 2
    (alarm,) = [alarm for alarm in bcache("health", "--json").json if alarm["kind"] == "selector"]
    assert alarm["suggestion"].startswith("a.older")
    assert f"a link to {site.url(f'/list/{listings}')} that is still there" in alarm["problem"]
    serve(site, listings)
    assert [night(spider), night(spider)] == [("sound", 0)] * 2


@pytest.mark.parametrize("is_accepted", [False, True], ids=["mended", "accepted"])
def test_the_alarm_on_a_link_can_be_ended(site, night, bcache, compact, is_accepted):
    serve(site, 3)
    night()
    compact()
    site["/list/2"] = listing(2, link(3, "older"))
    assert night() == ("broken", 0)
    if is_accepted:
        bcache("health", "test", "--accept")
        assert night() == ("sound", PER_LISTING)
    else:
        assert night(next_link="a") == ("sound", 0)


def test_a_shop_that_has_shrunk_is_sound_and_its_products_are_gone(site, night):
    serve(site, 3)
    night()
    serve(site, 2)
    assert night() == ("sound", PER_LISTING)


def test_a_lost_link_that_costs_no_page_is_no_alarm(site, night):
    serve(site, 3)
    site["/list/3"] = listing(3, link(2))
    night()
    site["/list/3"] = listing(3, link(2, "newer"))
    assert night() == ("sound", 0)
