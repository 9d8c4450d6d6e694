"""Compare every spider that has a cache, since spiders share their items and their helpers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from scrapy import Spider
from scrapy.spiderloader import get_spider_loader

from ...errors import ConfigError, NoSuchPolicy
from ...runtime.options import Options
from ...store.cache import Cache
from ...store.location import DATABASE_FILE, Location
from ..replay.job import Job
from ..replay.planning import importing, location_of
from . import feeds
from .findings import Diff
from .sides import Differ


class SpiderDiff(NamedTuple):
    spider: str
    diff: Diff


def diff_every_spider(differ: Differ, job: Job, options: Options) -> Iterator[SpiderDiff]:
    """Yield each spider's diff as it is done. `job` has all that their jobs have in common."""
    if feeds.is_feed(differ.against):
        raise ConfigError("a feed is one spider's; name that spider")
    differ.check_out()  # A mistake in the revision is no spider's.
    with importing("the project"):
        loader = get_spider_loader(differ.settings)
        spiders = [loader.load(name) for name in sorted(loader.list())]
        locations = {spider: _location_of(spider, job, differ, options) for spider in spiders}

    for spider, location in locations.items():
        if not _exists(location):
            continue
        own_job = replace(job, spider=spider.name, spider_module=spider.__module__)
        diff = _diff_or_reason(differ, own_job)
        # A policy that several spiders share may have no page of this one.
        is_shared = location.name != options.location(spider.name).name
        may_be_uncrawled = is_shared and diff.unanswered and not diff.pages and not diff.differs
        if not may_be_uncrawled or differ.has_pages_of(own_job):
            yield SpiderDiff(spider.name, diff)

    claimed = {location.folder for location in locations.values()}
    for folder in sorted(database.parent for database in options.folder.glob(f"*/{DATABASE_FILE}")):
        is_unclaimed = folder not in claimed and folder.name not in loader.list()
        if is_unclaimed and differ.commit_has(replace(job, spider=folder.name)):
            yield SpiderDiff(folder.name, Diff(not_compared=["anything, since the working tree has no such spider"]))


def _location_of(spider: type[Spider], job: Job, differ: Differ, options: Options) -> Location:
    """Return where a spider keeps its pages. To copy the settings for each of 5,000 spiders would take long."""
    own_names = " ".join(map(str, spider.custom_settings or ()))
    has_own_method = getattr(spider.update_settings, "__module__", None) != Spider.__module__
    if "BCACHE_" in own_names or has_own_method:
        return location_of(spider, job, differ.settings)
    return options.location(options.policy or spider.name)


def _exists(location: Location) -> bool:
    try:
        Cache.at(location, read_only=True).close()
    except NoSuchPolicy:
        return False
    return True


def _diff_or_reason(differ: Differ, job: Job) -> Diff:
    try:
        return differ.diff(job)
    except ConfigError as error:
        return Diff(not_compared=[f"anything, since {error}"])
