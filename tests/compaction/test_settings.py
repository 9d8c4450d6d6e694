"""settings.yaml as people type it."""

import pytest

from scrapy_bcache import Compact, ConfigError, Policy
from scrapy_bcache.compaction.settings import PolicySettings, load_settings
from tests.support.pages import Names

CLEAN = "max_bytes: 500MB\nstrategy: fat\npriority: root-first\n"


def compact_with(folder, text):
    Policy.create(folder).close()
    (folder / "settings.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Compact(folder)


def load(folder, text):
    compact_with(folder, text)
    return load_settings(folder, {})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("fat", "Fat").replace("root-first", "ROOT_FIRST"),
        "---\n# budget\nMax-Bytes:   '500 mb'  # plenty\n\nstrategy: \"fat\"\npriority: root first",
        '{"max_bytes": 5e8, "strategy": "fat", "priority": "root-first"}',
    ],
)
def test_other_ways_to_write_the_same(tmp_path, text):
    assert load(tmp_path, text) == PolicySettings(500_000_000, "fat", "root-first")


@pytest.mark.parametrize("text", ["", "\n", "# nothing\n", "---\n", "max_bytes:\n", "max_bytes: null\n", "\ufeff"])
def test_an_empty_file_gives_the_defaults(tmp_path, text):
    assert load(tmp_path, text) == PolicySettings(None, "thin", "root-first")


SIZES = {
    "1e9": 10**9,
    "1000000": 10**6,
    "500MB": 5 * 10**8,
    "2 GiB": 2**31,
    "1.5kB": 1500,
    "1_000": 1000,
    "010": 10,
}


@pytest.mark.parametrize("text, size", [*SIZES.items(), ("1,000,000", 10**6), ("1.5E+3", 1500)])
def test_sizes(tmp_path, text, size):
    assert compact_with(tmp_path, f"max_bytes: {text}").max_bytes == size


@pytest.mark.parametrize(
    "text, cause",
    [
        ("strategy: thinn", 'strategy is "thinn"; use all, fat or thin'),
        ("budget: 5", '"budget" is not a setting'),
        ("max_bytes: 0", "at least 1 byte"),
        ("max_bytes: -5", "at least 1 byte"),
        *[(f"max_bytes: {size}", f'max_bytes is "{size}"') for size in ("5 bananas", "1,5GB", "1.500", "inf", "true")],
        ("max_bytes:5", "with a space after the colon"),
        ("- fat", "must be lines such as"),
        ("strategy: fat\nstrategy: thin", "set twice"),
        ("strategy: 'fat", "not valid YAML"),
        (b"# caf\xe9\nstrategy: fat", "not valid YAML"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, text, cause):
    with pytest.raises(ConfigError) as error:
        compact_with(tmp_path, text)
    assert cause in str(error.value)
    assert "settings.yaml" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["BCACHE_STRATEGY", "BCACHE_MAX_BYTES", "BCACHE_OFFLINE", "BCACHE_EXPIRATION_SECS"])
def test_a_wrong_setting_stops_the_crawl_before_it_starts(site, crawl, name):
    with pytest.raises(ConfigError, match=f"{name} is .lots."):
        crawl(Names, start_urls=[site.url()], **{name: "lots"})
    assert site.take() == []
