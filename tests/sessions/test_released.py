"""What release 0.2.0 left behind goes on working: a policy with sessions, and a paused JOBDIR."""

import shutil

import pytest
import scrapy

from tests.sessions.released import FIXTURE, ORIGIN, PATHS, PAUSED_PATH, TOKEN_PATH, Catalogue, Pausing, serve
from tests.support.pages import Names, spider, starting_with
from tests.support.stateful import Walker, shown


@pytest.fixture
def settings(site, policy):
    shutil.copytree(FIXTURE / "policy", policy)
    return {**serve(site), "BCACHE_IGNORE_PROXY": True}  # the proxy only leads to the site


def test_each_crawl_replays_with_no_request(site, crawl, settings):
    for path in PATHS:
        is_counting = path[0] == "/count"
        expected = shown(crawl(Walker, origin=ORIGIN, path=path, cache=False, **settings))
        site.take()
        for offline in True, False:
            done = crawl(Walker, origin=ORIGIN, path=path, BCACHE_OFFLINE=offline, **settings)
            assert ("bcache/miss" in done.stats, done.errors) == (False, []), path
            assert len({*shown(done)}) == 3 if is_counting else shown(done) == expected
        assert site.take() == [], path
    done = crawl(Catalogue, **settings)
    assert (len(done.items), "bcache/miss" in done.stats) == (9, False)


def test_another_user_and_a_new_page_are_right(crawl, settings):
    for path in ["/", "/entrar usuario=di&senha=x", "/ver?account"], [*PATHS[0], "/ver?new"], ["/", "/ver?account"]:
        cached, live = (shown(crawl(Walker, origin=ORIGIN, path=path, cache=cache, **settings)) for cache in (1, 0))
        assert cached == live


def test_a_login_whose_form_has_a_token_replays(site, crawl, policy):
    shutil.copytree(FIXTURE / "policy-with-token", policy)
    options = {"origin": ORIGIN, "path": TOKEN_PATH, **serve(site, csrf=True)}
    expected = crawl(Walker, cache=False, **options).items
    assert (crawl(Walker, BCACHE_OFFLINE=True, **options).items, len(expected)) == (expected, 5)


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_page_is_not_served_through_a_proxy_that_counts(site, crawl, settings, is_ignored):
    request = scrapy.Request(ORIGIN + "/", meta={"proxy": site.origin})
    done = crawl(spider(Names.parse, start=starting_with(request)), **settings | {"BCACHE_IGNORE_PROXY": is_ignored})
    assert ("bcache/miss" not in done.stats) is is_ignored


def test_a_paused_crawl_goes_on(crawl, settings, tmp_path):
    job = shutil.copytree(FIXTURE / "job", tmp_path / "job")
    done = crawl(Pausing, origin=ORIGIN, path=PAUSED_PATH, JOBDIR=str(job), **settings)
    assert ([item["left"] for item in done.scraped], done.errors) == ([1], [])
