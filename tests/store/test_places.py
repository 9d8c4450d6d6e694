"""Policies' folders, paths and buckets, as other systems and Scrapy's settings name them."""

import os
from pathlib import PureWindowsPath
from urllib.parse import parse_qsl

import pytest

from scrapy_bcache import ConfigError, Policy
from scrapy_bcache.store.location import Location, path_in, policy_folder
from tests.support.door import assert_sound, download, look_up
from tests.support.pages import product


def test_names_that_differ_only_in_case_get_folders_that_differ_in_more(tmp_path):
    folders = []
    for name in ("Shop", "shop", "SHOP"):
        folders.append(policy_folder(tmp_path, name))
        folders[-1].mkdir()
    assert (folders[0].name, len({folder.name.lower() for folder in folders})) == ("Shop", 3)
    folders[0].rmdir()
    assert [policy_folder(tmp_path, name) for name in ("shop", "SHOP")] == folders[1:]


@pytest.mark.parametrize("name", ["con", "NUL", "com1", "aux.example", "shop.", "shop "])
def test_a_name_that_windows_reserves_is_avoided_unless_its_folder_exists(tmp_path, name):
    safe = policy_folder(tmp_path, name).name
    assert safe[0] == safe[-1] == "%"
    (tmp_path / name).mkdir()
    assert policy_folder(tmp_path, name).name == name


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
