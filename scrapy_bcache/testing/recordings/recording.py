"""What a recording is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ConfigError
from ...model.head import Head
from ..changes import Item
from ..replay.clock import ClockSetting
from ..replay.job import Attachment, Job, Pipelines, Source
from ..scrubbing.judging import Overrules
from ..scrubbing.outside import Holder, Kind
from .lines import address_in

FORMAT = 2


class Keeping(Enum):
    """How much of its HTML pages a recording keeps."""

    ELEMENTS = "elements"  # all but the content of unread scripts and the like; a page behind a login is thin
    THIN = "thin"
    WHOLE = "whole"


class Body(NamedTuple):
    """A response's body, or what is kept of it."""

    text: str  # Each character of a binary one stands for a byte.
    is_binary: bool = False
    thin: dict[str, Any] | None = None  # for a thin page, what `thin.open_thin_page` needs
    emptied: list[str] | None = None  # for an emptied page, the queries that are known to need nothing that has gone

    @property
    def is_whole(self) -> bool:
        return self.thin is None and self.emptied is None


class RecordedResponse(NamedTuple):
    """A response as the spider got it, after the redirects and the downloader middlewares."""

    head: Head
    body: Body
    meta: dict[str, Any]  # what those middlewares have added to its request's


class Yielded(NamedTuple):
    """What a page gives."""

    items: list[Item]
    requests: list[str]  # as `lines` writes them, sorted


@dataclass(eq=False)
class RecordedPage:
    """A page of a recording. The first one stands for the spider's `start()`, and has no request or response."""

    callback: str
    request: str
    parent: "RecordedPage | None"  # which yields its request; None if no callback does, as with an awaited one
    response: RecordedResponse | None = None
    expected: Yielded = field(default_factory=lambda: Yielded([], []))
    name: str = ""  # of its files
    # Among its parent's requests. It is kept if the request has a stand-in, since the real one then reads otherwise.
    place: int | None = None
    repeat: int = 0  # how many equal requests with `dont_filter` its parent yields before it
    time: float | None = None  # that its callback sees, if that reads the clock
    is_checked: bool = True  # If not, it is there only to lead to other pages.
    is_added: bool = False  # by the user, with --add

    @property
    def title(self) -> str:
        """Its callback and its URL, which name its test."""
        return f"{self.callback}[{address_in(self.request)}]" if self.request else self.callback

    def ancestors(self) -> Iterator["RecordedPage"]:
        page = self.parent
        while page is not None:
            yield page
            page = page.parent


@dataclass
class Recording:
    """Some pages of one crawl, with all that it takes to run the spider on them again."""

    spider: str
    spider_module: str
    settings_module: str | None
    project: str | None  # relative to the recording's folder, unless that is inside the project
    clock: ClockSetting
    pages: list[RecordedPage]  # in the order of the crawl
    format: int = FORMAT
    keeping: Keeping = Keeping.ELEMENTS
    pipelines: Pipelines = field(default_factory=Pipelines)
    runs_addons: bool = True
    arguments: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str | None] = field(default_factory=dict)  # None for a variable that isn't set
    stand_ins: dict[str, str] = field(default_factory=dict)  # by the label of each secret
    # The fields and paths in which the spider sends a secret that no stand-in can replace, such as one from a file.
    redacted: list[str] = field(default_factory=list)
    overrules: Overrules = field(default_factory=Overrules)

    def given(self, kind: Kind) -> dict[str, Any]:
        """Return the arguments, the settings or the variables."""
        by_kind: dict[Kind, dict[str, Any]] = {
            Kind.ARGUMENT: self.arguments,
            Kind.SETTING: self.settings,
            Kind.VARIABLE: self.environment,
        }
        return by_kind[kind]

    def has_stand_in(self, kind: Kind, name: str) -> bool:
        """Return whether an argument, a setting or a variable isn't the real one."""
        label = re.compile(rf"{re.escape(str(Holder(kind, name)))}($|,| #)")
        value = str(self.given(kind)[name])
        # A secret that several of them hold has the label of the first.
        return any(label.match(own_label) or str(stand_in) in value for own_label, stand_in in self.stand_ins.items())

    def project_of(self, folder: Path) -> Path:
        """Return the folder of the project, given that of the recording."""
        if self.project is not None:
            return (folder / self.project).resolve()
        for above in folder.resolve(), *folder.resolve().parents:
            if (above / "scrapy.cfg").exists():
                return above
        raise ConfigError(f"there is no scrapy.cfg in a folder above {folder}")

    def job(self, project: Path, *attachments: Attachment) -> Job:
        """Return the job that runs its spider. One of the attachments has to answer the requests."""
        return Job(
            project=project,
            settings_module=self.settings_module,
            spider=self.spider,
            spider_module=self.spider_module,
            arguments=self.arguments,
            settings=self.settings,
            environment=self.environment,
            pipelines=self.pipelines,
            runs_addons=self.runs_addons,
            source=Source.RECORDING,
            clock=self.clock,
            attachments=attachments,
        )
