import pytest

from scrapy_bcache.browser import installed_browsers
from tests.browser.support import ADDON, Fetcher
from tests.support.crawling import run_crawl
from tests.support.needs import need
from tests.support.site import Site


@pytest.fixture
def chromium():
    need({"chromium", "chrome"} & set(installed_browsers()), "needs Chromium and chromedriver")
    return "chromium"


@pytest.fixture
def firefox():
    # Debian has no geckodriver, so this is a skip even in CI.
    if "firefox" not in installed_browsers():
        pytest.skip("needs Firefox and geckodriver")
    return "firefox"


@pytest.fixture(params=["chromium", "firefox"])
def browser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def other_site():
    site = Site("localhost")
    yield site
    site.close()


@pytest.fixture
def fetch():
    """Crawl some requests with rendering and no cache. Keywords are settings."""

    def fetch(browser, *requests, spider=Fetcher, **settings):
        ours = {**ADDON, "SELENIUM_DRIVER_NAME": browser, "BCACHE_BROWSERS": 1, "DOWNLOAD_TIMEOUT": 40}
        outcome = run_crawl(spider, {**ours, **settings}, requests=requests)
        outcome.got = outcome.spider.got
        return outcome

    return fetch
