"""What release 0.3.0 left behind goes on working: a policy with sessions, and a paused JOBDIR."""

import json
import shutil

import pytest

from tests.sessions.released import ORIGIN, PAUSED_PATH, Pausing
from tests.sessions.released_0_3 import FIXTURE, Awaiting, Language, Linked, crawls, serve_all

ITEMS = json.loads((FIXTURE / "items.json").read_text())


@pytest.fixture
def settings(site, policy):
    shutil.copytree(FIXTURE / "policy", policy)
    return serve_all(site)


def test_each_crawl_replays_with_no_request(site, crawl, settings):
    for name, (cls, keywords) in crawls(settings).items():
        for offline in True, False:
            done = crawl(cls, BCACHE_OFFLINE=offline, **keywords)
            assert (done.items, done.errors, site.take()) == (ITEMS[name], [], []), name


def test_after_a_refresh_the_pages_are_todays(site, crawl, settings):
    cls, keywords = crawls(settings)["lanes of ann"]
    refreshed = crawl(cls, BCACHE_REFRESH=True, **keywords)
    site.take()
    assert (crawl(cls, **keywords).items, site.take()) == (refreshed.items, [])
    assert refreshed.items == ITEMS["lanes of ann"]


def test_another_user_and_another_language_are_right(crawl, settings, monkeypatch):
    assert crawl(Awaiting, user="cy", **settings).items == [{"name": "cy"}]
    monkeypatch.setattr(Language, "language", "fr")
    cls, keywords = crawls(settings)["language"]
    assert crawl(cls, **keywords).items == [{"name": "fr"}]


def test_with_every_cookie_ignored_any_link_finds_a_page(site, crawl, settings):
    done = crawl(Linked, start_urls=[ORIGIN + "/cdn?5"], BCACHE_IGNORE_COOKIES=["*"], **settings)
    assert (len(done.items), site.take()) == (9, [])


def test_a_paused_crawl_goes_on(crawl, settings, tmp_path):
    job = shutil.copytree(FIXTURE / "job", tmp_path / "job")
    done = crawl(Pausing, origin=ORIGIN, path=PAUSED_PATH, JOBDIR=str(job), **settings)
    assert ([item["left"] for item in done.scraped], done.errors) == ([1], [])
