"""Policies' folders, paths and buckets, as other systems and Scrapy's settings name them."""

import os
import shutil
from pathlib import PureWindowsPath
from urllib.parse import parse_qsl

import pytest

from scrapy_bcache import ConfigError, Policy
from scrapy_bcache.store.location import Location, path_in
from tests.support import peek
from tests.support.door import assert_sound, download, look_up
from tests.support.pages import Names, product


@pytest.fixture
def folder_of(site, crawl, policy):
    def folder_of(name):
        """Crawl a page into the policy with this name, and return the name of the folder that has got it."""
        url = site.url(f"/?{len(site.seen)}")
        crawl(Names, start_urls=[url], BCACHE_POLICY=name)
        folders = (database.parent for database in policy.parent.glob("*/requests.db"))
        (found,) = (folder.name for folder in folders if url in peek.urls(folder))
        return found

    site["/"] = product(0)
    return folder_of


def test_names_that_differ_only_in_case_get_folders_that_differ_in_more(folder_of, policy):
    folders = [folder_of(name) for name in ("Shop", "shop", "SHOP")]
    assert (folders[0], len(set(map(str.lower, folders)))) == ("Shop", 3)
    shutil.rmtree(policy.parent / "Shop")
    assert [folder_of(name) for name in ("shop", "SHOP")] == folders[1:]


@pytest.mark.parametrize("name", ["con", "NUL", "com1", "aux.example", "shop.", "shop "])
def test_a_name_that_windows_reserves_is_avoided_unless_its_folder_exists(folder_of, policy, name):
    safe = folder_of(name)
    assert safe[0] == safe[-1] == "%"
    (policy.parent / safe).rename(policy.parent / name)
    assert folder_of(name) == name


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///C:/my%20pages", r"C:\my pages"),
        ("file://C:/pages", r"C:\pages"),
        ("file://localhost/C:/pages", r"C:\pages"),
        ("file://server/share/pages", r"\\server\share\pages"),
        ("file:////server/share/pages", r"\\server\share\pages"),
    ],
)
def test_file_urls_on_windows(url, path):
    assert PureWindowsPath(path_in(url, on_windows=True)) == PureWindowsPath(path)


def test_a_file_url_with_a_host_is_refused_elsewhere():
    assert path_in("file:///C:/pages", on_windows=False) == "/C:/pages"
    with pytest.raises(ConfigError, match="three slashes"):
        path_in("file://mnt/pages", on_windows=False)


def test_a_file_that_windows_will_not_delete_is_left_for_check(policy, monkeypatch):
    def refuse(path):
        error = PermissionError(13, "The file is being used by another process")
        error.winerror = 32
        raise error

    with Policy.create(policy) as opened:
        opened.save([download(opened, "http://h/", product(0, size=20_000))])
        with monkeypatch.context() as patch:
            patch.setattr(os, "unlink", refuse)
            assert opened.compact().pages_trimmed == 1
        assert [problem.kind for problem in opened.check(fix=True).problems] == ["orphan file"]
        assert_sound(opened)


def test_scrapys_aws_settings_fill_in_what_the_url_leaves_out(s3, policy):
    from scrapy_bcache.store.bucket import Bucket

    full = s3.new_url()
    bare, _, query = full.rpartition("@")[2].partition("?")
    endpoint = dict(parse_qsl(query))["endpoint"]
    settings = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_ENDPOINT_URL": endpoint}
    # This comes first and connects nowhere, so that a fault can't send the rest to a real server.
    config = Bucket(f"s3://{bare}", "test", settings)._store.config
    assert (config["endpoint"], config["access_key_id"]) == (endpoint, "key")
    with Policy.at(Location(policy, None, f"s3://{bare}", settings), create=True) as opened:
        opened.save([download(opened, "http://h/", product(0, size=20_000))])
    with Policy.at(Location(policy, None, full, {"AWS_ENDPOINT_URL": endpoint + "/other"})) as opened:
        assert look_up(opened, "http://h/", "footer::text")[0] == "Footer 0"
