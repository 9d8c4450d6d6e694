"""What to replay. A job is plain data, so that it can be handed to another process."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...errors import ConfigError
from .clock import ClockSetting
from .results import Log


class Source(Enum):
    """Where a replay's pages come from."""

    CACHE = auto()
    CACHE_OR_SITE = auto()  # what the cache can't answer is downloaded, and not stored
    CRAWL = auto()  # the same, but it is stored, as in any crawl
    RECORDING = auto()

    @property
    def may_download(self) -> bool:
        return self in (Source.CACHE_OR_SITE, Source.CRAWL)


class Visit(NamedTuple):
    """One request of the spider's, with its redirects and retries. Results call that a *page*."""

    number: int
    parent: int | None  # None if no callback has yielded it, as with an awaited download
    place: int  # among its parent's requests


class Fate(Enum):
    """What a replay does with a request that the spider has yielded."""

    FOLLOW = auto()
    NOTE = auto()  # write down that the page has led to it, and go no further
    DROP = auto()  # don't even do that, which costs far more than the spider took to make it


class Attachment:
    """Something that a replay does besides, such as choosing pages or keeping responses. Override what you need."""

    def surround(self) -> AbstractContextManager[object]:
        """Return a context that is entered before any of the project is imported, and left after the crawl."""
        return nullcontext()

    def open(self, crawler: Crawler, log: Log) -> None:
        """Get ready. The crawler's settings are final, and no request has been made."""

    def steer(self, request: Request, visit: Visit) -> Fate:
        """See a new request, and say what is to become of it. One that no callback has yielded is always followed."""
        return Fate.FOLLOW

    def still_wants(self, visit: Visit) -> bool:
        """Return whether a request is still to be followed, now that its turn has come."""
        return True

    def request_taken(self, request: Request, visit: Visit) -> None:
        """See a request enter the downloader middlewares, as it does again for each redirect and retry."""

    def answer(self, request: Request, visit: Visit) -> Response | None:
        """Return the response to a request, if the job's source is a recording."""
        return None

    def exchanged(self, request: Request, response: Response, visit: Visit) -> None:
        """See a request and its response as the site does: with cookies, and at each hop of a redirect."""

    def response_arrived(self, request: Request, response: Response, visit: Visit) -> None:
        """See a response as it leaves the downloader middlewares."""

    def item_yielded(self, visit: Visit) -> None:
        """Hear that a page's callback has yielded an item."""

    def callback_ended(self, response: Response, visit: Visit) -> None:
        """See a response whose callback has returned or raised."""

    def raised(self, page: int, error: BaseException) -> None:
        """See an exception of the project's code."""

    def close(self) -> None:
        """Write what has been found to the log."""


@dataclass(frozen=True)
class Pipelines:
    """Which of the project's item pipelines run."""

    all_of_them: bool = False  # and the project's extensions too
    names: tuple[str, ...] = ()  # each a class's name, or its whole path


def _import_paths() -> list[str]:
    return [os.path.abspath(path) for path in sys.path]


@dataclass(frozen=True)
class Job:
    """One replay: which code runs, and where its pages come from."""

    project: Path  # the folder of scrapy.cfg
    settings_module: str | None
    spider: str
    spider_module: str | None = None  # where to look for it first
    arguments: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # as if given with -s
    defaults: dict[str, Any] = field(default_factory=dict)  # these beat the project's settings, but not the spider's
    environment: dict[str, str | None] = field(default_factory=dict)  # None unsets a variable
    import_paths: list[str] = field(default_factory=_import_paths)
    pipelines: Pipelines = Pipelines()
    runs_addons: bool = True
    source: Source = Source.CACHE
    clock: ClockSetting | None = None  # None for the real one
    feed: Path | None = None  # a file to export the items to
    attachments: Sequence[Attachment] = ()


class CannotStart(ConfigError):
    """The spider couldn't be loaded or started."""


class NoSuchSpider(CannotStart):
    """The project has no spider of this name."""
