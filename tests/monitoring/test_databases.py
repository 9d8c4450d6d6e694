"""The history in shared databases, whose SQL differs from SQLite's."""

import pytest

from scrapy_bcache import Policy
from tests.monitoring.shop import WATCH, Books, skus
from tests.store.conftest import mariadb as mariadb
from tests.store.conftest import postgresql as postgresql


@pytest.mark.parametrize("server", ["mariadb", "postgresql"])
def test_changes_items_and_health_in_a_shared_database(site, shop, crawl, policy, tmp_path, request, server):
    urls = {"database_url": request.getfixturevalue(server).new_url(), "data_url": str(tmp_path / "shared")}
    settings = {**WATCH, **{f"BCACHE_{name.upper()}": url for name, url in urls.items()}}
    crawl(Books, start_urls=[site.url()], **settings)
    shop.prices[2] = "1"
    del shop.prices[5]
    feeds = {str(tmp_path / "items.jl"): {"format": "jl"}}
    assert skus(crawl(Books, start_urls=[site.url()], FEEDS=feeds, **settings)) == [2]
    shop.redesigned.update(range(6, 12))
    assert skus(crawl(Books, start_urls=[site.url()], **settings)) == list(range(6, 12))
    with Policy(policy, **urls) as shared:
        assert [(item.key["sku"], item.status) for item in shared.item_changes(2)] == [
            ("B2", "changed"),
            ("B5", "gone"),
        ]
        assert shared.compact().pages_trimmed == 9
        shared.delete("*/book/6")
        shared.copy_to(tmp_path / "copy")
    with Policy(tmp_path / "copy") as copy:
        assert [(crawl.new, crawl.changed) for crawl in copy.history()] == [(14, 0), (0, 2), (0, 5)]
        assert [(broken.suggestion, broken.suggestion_agrees) for broken in copy.health()] == [("span.amount::text", 5)]
