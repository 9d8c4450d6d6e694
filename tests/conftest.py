import pytest

import scrapy_bcache
from tests.support.crawling import ADDON, run_crawl
from tests.support.site import Site


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture
def policy(tmp_path):
    """The folder of the policy that `crawl` uses."""
    return tmp_path / "cache" / "test"


@pytest.fixture
def crawl(policy):
    """Run a spider. Upper-case keywords are settings, and the others are spider arguments."""

    def crawl(spider_class, cache=True, **keywords):
        ours = {**ADDON, "BCACHE_DIR": str(policy.parent), "BCACHE_POLICY": policy.name} if cache else {}
        settings = {name: value for name, value in keywords.items() if name.isupper()}
        arguments = {name: value for name, value in keywords.items() if not name.isupper()}
        return run_crawl(spider_class, {**ours, **settings}, **arguments)

    return crawl


@pytest.fixture
def compact(policy):
    def compact(dry_run=False, **settings):
        return scrapy_bcache.Compact(policy, settings, dry_run=dry_run)

    return compact
