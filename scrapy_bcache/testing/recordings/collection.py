"""Make a test of each page of a recording."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ...errors import BCacheError, ConfigError
from ...model.secrets import one_line
from ...tracking.callers import is_library_file
from . import files
from .recording import RecordedPage, Recording
from .trial import Trial
from .updater import update


class RecordingFile(pytest.File):
    """A recording. Its spider runs once, on all its pages, when the first of its tests needs that."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spider = ""
        self.changes: list[str] = []  # that --bcache-update has made
        self._is_to_be_updated: bool = self.config.getoption("bcache_update")
        self._problem: str | None = None  # why its spider can't be run
        self.update_problem: str | None = None  # why --bcache-update has left it as it was
        self._trial: Trial | None = None
        self._output: list[tuple[str, str]] | None = None  # what pytest has captured while the spider ran

    def collect(self) -> Iterator[pytest.Item]:
        try:
            recording = files.read(self.path.parent)
        except BCacheError as error:
            raise self.CollectError(one_line(str(error))) from None
        self.spider = recording.spider
        uses: Counter[str] = Counter()
        for page in recording.pages:
            title = ascii(page.title)[1:-1].replace("::", ":%3A")  # "::" would end a part of the test's id
            uses[title] += 1
            name = title if uses[title] == 1 else f"{title.removesuffix(']')} {uses[title]}]"
            if page.is_checked:
                # Since pytest 9.2, --lf finds a name with brackets only if its id was given as a text.
                yield PageTest.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", page_name=page.name)

    def trial(self) -> Trial:
        """Return the run of its spider, or fail the present test if there can be none."""
        if self._trial is None and self._problem is None:
            try:
                self._trial = self._run()
            except BCacheError as error:
                self._problem = one_line(str(error))
        if self._trial is None:
            pytest.fail(str(self._problem), pytrace=False)
        return self._trial

    def _run(self) -> Trial:
        folder = self.path.parent
        if self._is_to_be_updated:
            self._is_to_be_updated = False
            self._update(files.read(folder))
        recording = files.read(folder)
        trial = Trial(recording, recording.project_of(folder))
        # The tests that needed the update tell why it has failed. If none did, that still mustn't go unnoticed.
        if self.update_problem and not any(map(trial.failure_of, self._selected(recording))):
            raise ConfigError(self.update_problem)
        return trial

    def _update(self, recording: Recording) -> None:
        try:
            self.changes = [one_line(line) for line in update(recording, self.path.parent, self._selected(recording))]
        except BCacheError as error:
            self.update_problem = one_line(str(error))

    def _selected(self, recording: Recording) -> list[RecordedPage]:
        tests = [item for item in self.session.items if isinstance(item, PageTest) and item.parent is self]
        names = {test.page_name for test in tests}
        return [page for page in recording.pages if page.name in names]

    def share_output(self, report: pytest.TestReport) -> None:
        """Give a failed test what the spider has printed and logged, which pytest has filed under the first one."""
        if self._output is None:
            self._output = [section for section in report.sections if section[0].endswith(" call")]
        elif report.failed:
            report.sections.extend(self._output)

    def teardown(self) -> None:
        """Let go of the pages, which would add up over hundreds of recordings."""
        self._trial = None
        self._output = None


class PageTest(pytest.Item):
    """Checks that a page yields the items and the requests that its recording expects."""

    parent: RecordingFile

    def __init__(self, *, page_name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.page_name = page_name

    def runtest(self) -> None:
        trial = self.parent.trial()
        page = trial.pages.get(self.page_name)
        if page is None:
            pytest.skip("the update has removed this page")
        failure = trial.failure_of(page)
        if failure and self.parent.update_problem:
            pytest.fail(f"nothing is updated: {self.parent.update_problem}", pytrace=False)
        if failure and failure.exception:
            raise failure.exception  # with its traceback, so that --pdb stops in the spider
        if failure:
            pytest.fail("\n".join(map(one_line, failure.lines)), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        """Show an exception from the project's first frame on, without Scrapy's way to it."""
        is_projects = [not is_library_file(str(entry.path)) for entry in excinfo.traceback]
        if any(is_projects) and not self.config.getoption("fulltrace"):
            excinfo.traceback = excinfo.traceback[is_projects.index(True) :]
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.parent.spider}: {self.name}"
