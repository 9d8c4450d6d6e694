"""What the crawls of `scrapy bcache replay` have in common: they are offline, and count the pages that are missing."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from ...errors import BCacheError
from ...runtime.options import Options
from ...signals import page_missed
from ..replay import isolation
from ..replay.job import Job
from ..replay.requests import shown
from .spool import Missing

SPIDER_ORDER = 0  # outside every other middleware but the cache's guard
DOWNLOADER_ORDER = 1999  # next to the cache, so that no middleware can hide a miss


class Component(ABC):
    """The last add-on of a crawl, and also a spider middleware and a downloader middleware. A process has one."""

    _attached: ClassVar["Component"]

    def __init__(self, job: Job) -> None:
        self.job = job

    def attach(self, crawler: Crawler) -> None:
        """Become a part of a crawler that hasn't started."""
        self.crawler = crawler
        Component._attached = self
        isolation.add_last_addon(crawler.settings, type(self))
        crawler.signals.connect(self._page_missed, page_missed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Component":
        return Component._attached

    def update_settings(self, settings: BaseSettings) -> None:
        """Have the last word on the settings, after the project, the spider and the other add-ons."""
        settings.setdict(self.own_settings(settings), "cmdline")
        for name, order in ("SPIDER_MIDDLEWARES", SPIDER_ORDER), ("DOWNLOADER_MIDDLEWARES", DOWNLOADER_ORDER):
            settings.set(name, {**settings.getdict(name), type(self): order}, "cmdline")

    @abstractmethod
    def own_settings(self, settings: BaseSettings) -> dict[str, Any]:
        """Return the settings to change."""

    @abstractmethod
    def note_missing(self, page: Missing) -> None:
        """Hear of a page that the cache can't answer for, perhaps not for the first time."""

    def process_exception(self, request: Request, exception: Exception) -> None:
        if isinstance(exception, BCacheError):
            self._page_missed(request)

    def _page_missed(self, request: Request) -> None:
        assert self.crawler.request_fingerprinter is not None
        text = shown(request, Options.from_settings(self.crawler.settings).ignored_params)
        self.note_missing(Missing(self.crawler.request_fingerprinter.fingerprint(request), text))
