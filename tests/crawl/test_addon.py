"""What the add-on changes."""

from scrapy.settings import Settings

import scrapy_bcache as bc


def changed_by_addon(given):
    before, after = Settings(given), Settings(given)
    bc.Addon().update_settings(after)
    old = before.copy_to_dict()
    return {name: value for name, value in after.copy_to_dict().items() if value != old.get(name)}


def test_it_adds_its_components_and_nothing_else():
    changed = changed_by_addon({"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}})
    assert changed.pop("ITEM_PROCESSOR") == "scrapy_bcache.ItemProcessor"
    assert changed.pop("LOG_FORMATTER").startswith("scrapy_bcache.")
    assert changed.pop("REQUEST_FINGERPRINTER_CLASS").startswith("scrapy_bcache.")
    assert set(changed.pop("DOWNLOAD_HANDLERS")) == {"http", "https"}
    assert {name: sorted(components.values()) for name, components in changed.items()} == {
        "DOWNLOADER_MIDDLEWARES": [-1, 2000],
        "SPIDER_MIDDLEWARES": [-1, 2000],
        "ITEM_PIPELINES": [-1, 1],
    }


def test_a_priority_of_the_users_stands():
    assert "ITEM_PIPELINES" not in changed_by_addon({"ITEM_PIPELINES": {"scrapy_bcache.ItemPipeline": 50}})


def test_an_item_processor_of_the_users_stands():
    assert "ITEM_PROCESSOR" not in changed_by_addon({"ITEM_PROCESSOR": "project.Processor"})


def test_every_public_name_loads():
    assert len([getattr(bc, name) for name in dir(bc)]) > 20
