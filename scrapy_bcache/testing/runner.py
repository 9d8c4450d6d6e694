"""Replay a spider in a process of its own, and read what it yielded.

A process of its own lets a replay have another version of the project's code, a clock that stands still and its own
environment. It writes its results to an SQLite file, so that memory stays flat however large the crawl is.
"""

import json
import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from scrapy.settings import SETTINGS_PRIORITIES, Settings
from scrapy.utils.conf import closest_scrapy_cfg

from ..errors import ConfigError

START = 0  # the number of the page that stands for the spider's start()
PROGRESS_SECONDS = 0.2
Progress = Callable[[int], None] | None

SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
-- A page is one request of the spider's, with its redirects and retries. The rows are in the order of the crawl.
CREATE TABLE pages (
    number INTEGER UNIQUE,
    parent INTEGER,  -- null for a request that no callback yielded, such as an awaited one
    place INTEGER,  -- among its parent's requests
    name TEXT,  -- equal for equal requests, in every replay
    request TEXT,
    callback TEXT
);
CREATE TABLE items (page INTEGER, fields TEXT);
CREATE TABLE links (page INTEGER, name TEXT, request TEXT);  -- every request that a page yielded, followed or not
CREATE TABLE errors (page INTEGER, kind TEXT, message TEXT, line TEXT);
CREATE TABLE unanswered (page INTEGER, question TEXT);  -- the question is empty if the whole page is missing
CREATE TABLE captures (page INTEGER PRIMARY KEY, size INTEGER, features TEXT, data BLOB);
CREATE TABLE tokens (value TEXT, is_password INTEGER, UNIQUE (value, is_password));
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
"""


@dataclass(frozen=True)
class Job:
    """One replay: which code runs, and where its pages come from."""

    project: str  # the folder of scrapy.cfg
    settings_module: str | None
    spider: str
    arguments: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # as if given with -s
    defaults: dict[str, Any] = field(default_factory=dict)  # these beat the project's settings, but not the spider's
    environment: dict[str, str] = field(default_factory=dict)
    import_paths: list[str] = field(default_factory=lambda: [os.path.abspath(path) for path in sys.path])
    spider_module: str | None = None  # where to look first, which saves importing every other spider
    pipelines: bool = False  # whether the project's pipelines and extensions run
    time: str | None = None  # at which the clock stands still, in ISO format
    # "online" is the cache and then the network, and "fill" also stores what it downloads.
    source: Literal["cache", "online", "fill", "recording"] = "cache"
    recording: str | None = None  # a folder; only the requests that lead to its pages are followed
    by_place: bool = False  # whether a recorded page that has a `place` may be reached by that alone
    capture: Literal["", "thin", "whole"] = ""  # whether to keep each response, for a recording
    feed: str | None = None  # a file to export the items to

    @classmethod
    def in_project(cls, settings: Settings, spider: str, arguments: Sequence[str], pipelines: bool) -> "Job":
        """Make the job for a command line, with its `-a NAME=VALUE` arguments and its `-s` settings."""
        if not all("=" in argument for argument in arguments):
            raise ConfigError("write -a as -a NAME=VALUE")
        config = closest_scrapy_cfg()
        given = {
            name: settings[name] for name in settings if settings.getpriority(name) == SETTINGS_PRIORITIES["cmdline"]
        }
        return cls(
            project=str(Path(config).parent if config else Path.cwd()),
            settings_module=os.environ.get("SCRAPY_SETTINGS_MODULE"),
            spider=spider,
            arguments=dict(argument.split("=", 1) for argument in arguments),
            settings={str(name): value for name, value in given.items()},
            pipelines=pipelines,
        )


class ReplayFailed(ConfigError):
    """The spider couldn't be loaded or started."""

    def __init__(self, message: str, job: Job) -> None:
        super().__init__(message)
        self.job = job


class Results:
    """What one replay yielded, in the tables of `SCHEMA`. `facts` holds what it found out about the spider."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.facts = {name: json.loads(value) for name, value in self.rows("SELECT name, value FROM facts")}

    def rows(self, query: str, *parameters: Any) -> Any:
        """Yield the rows of a query."""
        database = sqlite3.connect(self.path)
        try:
            yield from database.execute(query, parameters)
        finally:
            database.close()

    @property
    def has_unanswered(self) -> bool:
        return bool(list(self.rows("SELECT 1 FROM unanswered LIMIT 1")))


class Runner:
    """Runs jobs, and keeps their results in a temporary `folder` until it is closed.

    Starting Python and importing Scrapy takes far longer than replaying a recording. So where processes can fork,
    one that has done those imports is kept, and each recording is played in a copy of it.
    """

    def __init__(self) -> None:
        self._temporary = TemporaryDirectory(prefix="bcache-")
        self.folder = Path(self._temporary.name).resolve()
        self._processes: list[subprocess.Popen[str]] = []
        self._player: subprocess.Popen[str] | None = None
        self._count = 0

    def run(self, *jobs: Job, progress: Progress = None) -> list[Results]:
        """Run jobs side by side. `progress` is told how many pages they have done, on average."""
        files = [self._write(job) for job in jobs]
        for process in [self._start(str(file)) for file in files]:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=PROGRESS_SECONDS)
                if progress:
                    progress(sum(file.with_suffix(".progress").stat().st_size for file in files) // len(files))
        return [self._results(job, file) for job, file in zip(jobs, files, strict=True)]

    def play(self, job: Job) -> Results:
        """Run a job whose source is a recording."""
        if not hasattr(os, "fork"):
            return self.run(job)[0]
        if self._player is None or self._player.poll() is not None:
            self._player = self._start()
        assert self._player.stdin and self._player.stdout
        file = self._write(job)
        print(json.dumps(str(file)), file=self._player.stdin, flush=True)
        self._player.stdout.readline()
        return self._results(job, file)

    def _write(self, job: Job) -> Path:
        self._count += 1
        file = self.folder / f"{self._count}.json"
        file.write_text(json.dumps(asdict(job), default=str))
        file.with_suffix(".progress").touch()
        return file

    def _start(self, *arguments: str) -> "subprocess.Popen[str]":
        # With one seed for hashes, a set is in the same order in every replay. Without -B, Python would write into
        # the project.
        command = [sys.executable, "-B", "-m", f"{__package__}.worker", *arguments]
        environment = {**os.environ, "PYTHONHASHSEED": "0"}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
        self._processes.append(process)
        return process

    def _results(self, job: Job, file: Path) -> Results:
        if not file.with_suffix(".done").exists():
            raise ReplayFailed("the process that ran the spider died", job)
        if failure := file.with_suffix(".done").read_text(encoding="utf-8"):
            raise ReplayFailed(failure, job)
        return Results(file.with_suffix(".db"))

    def close(self) -> None:
        """End its processes, and delete the results."""
        import psutil

        for process in self._processes:
            with process, suppress(psutil.NoSuchProcess):
                if process.poll() is None:
                    for child in psutil.Process(process.pid).children():
                        child.kill()
                    process.kill()
        self._temporary.cleanup()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
