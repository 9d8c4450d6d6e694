"""Find one spider. Scrapy's loader imports every spider of a project, which for 5,000 of them takes many seconds."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from scrapy import Spider
from scrapy.settings import BaseSettings, default_settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.spider import iter_spider_classes

from .job import NoSuchSpider


def find_spider(settings: BaseSettings, name: str, likely_module: str | None = None) -> type[Spider]:
    """Return the class of a spider, having imported as few others as can be."""
    if settings["SPIDER_LOADER_CLASS"] == default_settings.SPIDER_LOADER_CLASS:
        if likely_module and (spider := _spider_in_module_if_any(likely_module, name)):
            return spider
        # Of two spiders with one name, Scrapy takes the last.
        for module in reversed(list(_modules_naming(settings, name))):
            if spider := _spider_in(module, name):
                return spider

    # The name is computed, or the project has a loader of its own.
    loader = get_spider_loader(settings)
    if name not in loader.list():
        raise NoSuchSpider(f'there is no spider "{name}"')
    return loader.load(name)


def _spider_in(module: str, name: str) -> type[Spider] | None:
    spiders = [spider for spider in iter_spider_classes(import_module(module)) if spider.name == name]
    return spiders[-1] if spiders else None


def _spider_in_module_if_any(module: str, name: str) -> type[Spider] | None:
    try:
        return _spider_in(module, name)
    except ModuleNotFoundError as error:
        has_moved = f"{module}.".startswith(f"{error.name}.")
        if has_moved:
            return None
        raise


def _modules_naming(settings: BaseSettings, name: str) -> Iterator[str]:
    """Yield the modules in SPIDER_MODULES whose source has a line such as `name = "books"`."""
    assignment = re.compile(rb"""\bname\s*(?::\s*str\s*)?=\s*["']%b["']""" % re.escape(name.encode()))
    for package in settings.getlist("SPIDER_MODULES"):
        yield package
        for folder in getattr(import_module(package), "__path__", ()):
            for file in sorted(Path(folder).rglob("[!.]*.py")):
                if assignment.search(file.read_bytes()):
                    parts = file.relative_to(folder).with_suffix("").parts
                    yield ".".join([package, *parts]).removesuffix(".__init__")
