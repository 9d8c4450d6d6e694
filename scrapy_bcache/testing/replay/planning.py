"""Give a job what only the project and its cache know: where the spider is, and when it was crawled."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace

from scrapy import Spider
from scrapy.settings import SETTINGS_PRIORITIES, Settings

from ...errors import NoSuchPolicy
from ...policy import Policy
from ...store.location import Location
from .clock import ClockSetting
from .job import CannotStart, Job
from .results import Error
from .spiders import find_spider
from .stored import policy_location


@contextmanager
def importing(what: str) -> Iterator[None]:
    """Import some of the project's code into a command, whose output must not have what that code prints."""
    try:
        with redirect_stdout(io.StringIO()):
            yield
    except CannotStart:
        raise
    except (Exception, SystemExit) as error:
        raise CannotStart(f"{what} can't start: {Error.of(error)}") from None


def planned(job: Job, settings: Settings) -> Job:
    """Return a job with its spider's module, and with the clock of its last crawl. `settings` are the project's."""
    with importing(job.spider):
        spider = find_spider(settings, job.spider, job.spider_module)
        location = location_of(spider, job, settings)
    start = None if job.source.may_download else _start_of_crawl(location, job.spider)
    return replace(job, spider_module=spider.__module__, clock=ClockSetting(round(start or time.time(), 6)))


def location_of(spider: type[Spider], job: Job, settings: Settings) -> Location:
    """Return where a spider keeps its pages, which its `custom_settings` may decide."""
    own = settings.copy()
    own.setdict(job.defaults, SETTINGS_PRIORITIES["project"] + 1)
    spider.update_settings(own)
    return policy_location(own, spider.name)


def _start_of_crawl(location: Location, spider: str) -> float | None:
    """Return when the last crawl began that has got any page from the site, or None if there is no page."""
    try:
        policy = Policy.at(location, read_only=True)
    except NoSuchPolicy:
        return None
    with policy:
        for crawl in reversed(policy.history()):
            has_only_failed = crawl.failed > 0 and crawl.failed >= (crawl.checked or 0)
            if crawl.spider == spider and not has_only_failed:
                return crawl.started
        # Pages that were imported have no history.
        return max((page.fetched for page in policy.pages()), default=None)
