"""Run a recording's spider for its tests.

It runs in pytest's own process, where a debugger, a log's capture and a coverage tool can see it. That process has a
random seed for hashes, no reactor, and whatever other tests have left in it. None of these may fail a test. So before
one fails, the spider is also run in a worker, as it was when it was recorded, and only what fails there too counts.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...errors import ConfigError
from ...tracking.callers import is_library_file
from ..replay.in_process import NeedsReactor, replay_here
from ..replay.job import CannotStart
from ..replay.results import START
from ..replay.workers import Workers
from .outcomes import Outcomes, faults_of, outcomes_of
from .player import Player
from .recording import RecordedPage, Recording

ERROR_LOGGERS = ("scrapy.core.scraper", "scrapy.core.engine")  # which log the spider's exceptions


class Failure(NamedTuple):
    lines: list[str]
    exception: BaseException | None = None  # that the spider has raised in this process


class Trial:
    """One run of a recording."""

    def __init__(self, recording: Recording, project: Path) -> None:
        """Run the spider here. If the user quits a debugger in it, raise what that has raised."""
        self._recording = recording
        self._project = project
        self.pages = {page.name: page for page in recording.pages}
        self._player = Player(recording)
        self._outcomes: Outcomes | None = None
        self._start_error: BaseException | None = None
        try:
            with _short_tracebacks(), closing(replay_here(recording.job(project, self._player))) as results:
                self._outcomes = outcomes_of(results, recording)
        except NeedsReactor:
            self._player.exceptions.clear()
        except CannotStart as error:
            self._start_error = error.__cause__
            if self._start_error:
                self._player.raised(START, self._start_error)
        if self._player.quit:
            raise self._player.quit

    def failure_of(self, page: RecordedPage) -> Failure | None:
        """Return why a page's test fails, or None if it passes."""
        if self._outcomes is not None and not faults_of(page, self._outcomes.get(page)):
            return None
        if isinstance(self._in_worker, ConfigError):
            return Failure([str(self._in_worker)], self._start_error)
        outcome = self._in_worker.get(page)
        faults = faults_of(page, outcome)
        if not faults:
            return None
        has_raised = outcome is not None and outcome.errors and not outcome.question
        return Failure(faults, self._player.exceptions.get(page) if has_raised else None)

    @cached_property
    def _in_worker(self) -> Outcomes | ConfigError:
        try:
            with Workers() as workers:
                results = workers.run(self._recording.job(self._project, Player(self._recording)))
                return outcomes_of(results, self._recording)
        except ConfigError as error:
            return error


@contextmanager
def _short_tracebacks() -> Iterator[None]:
    """Have the log show an exception from the project's first frame on. Scrapy's way to it takes eighty lines."""
    loggers = [logging.getLogger(name) for name in ERROR_LOGGERS]
    for logger in loggers:
        logger.addFilter(_shorten_traceback)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(_shorten_traceback)


def _shorten_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    traceback = record.exc_info[2] if record.exc_info else None
    while traceback and is_library_file(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    if error and traceback:
        record.exc_info = type(error), error, traceback
    return True
