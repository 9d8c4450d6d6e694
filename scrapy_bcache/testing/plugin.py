"""The pytest plugin. It makes a test of each page of every recording that pytest comes across.

Every pytest run loads this module, so it imports Scrapy only once it has found a recording.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from . import MANIFEST

if TYPE_CHECKING:
    from .recorder import Outcome
    from .recording import RecordedPage
    from .runner import Runner

RUNNER: "pytest.StashKey[Runner]" = pytest.StashKey()
UPDATES = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--bcache-update", action="store_true", help="take what recorded spiders yield now as right")


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    if config.getoption("bcache_update") and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0  # several of xdist's workers would write one recording at once
    yield


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return RecordingFile.from_parent(parent, path=file_path) if file_path.name == MANIFEST else None


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if lines := config.stash.get(UPDATES, None):
        from ..model.secrets import one_line

        terminalreporter.section("recordings updated")
        terminalreporter.line("\n".join(map(one_line, lines)))


class RecordingFile(pytest.File):
    """A recording. Its spider runs once, when the first of its tests needs that."""

    def collect(self) -> Iterator[pytest.Item]:
        from ..errors import BCacheError
        from .recording import Recording

        try:
            self.recording = Recording.read(self.path.parent)
        except BCacheError as error:
            raise self.CollectError(str(error)) from None
        titles: Counter[str] = Counter()
        for page in self.recording.pages:
            # An id mustn't have "::" in it, and a body is too long for one.
            title = ascii(page.title)[1:-1].replace("::", ":%3A")
            titles[title] += 1
            if page.checked:
                yield PageTest.from_parent(self, name=title + f"{titles[title]}" * (titles[title] > 1), page=page)

    @cached_property
    def outcomes(self) -> "dict[RecordedPage, Outcome | None] | str":
        """What each page yields now, or why the spider can't be run."""
        from ..errors import BCacheError
        from .recorder import play, update
        from .runner import Runner

        stash, folder, recording = self.config.stash, self.path.parent, self.recording
        if RUNNER not in stash:
            stash[RUNNER] = Runner()
            self.config.add_cleanup(stash[RUNNER].close)
        try:
            if self.config.getoption("bcache_update") and (changes := update(stash[RUNNER], recording, folder)):
                stash.setdefault(UPDATES, []).extend([self.nodeid, *(f"  {line}" for line in changes)])
            found = play(stash[RUNNER], recording, folder, recording.project_of(folder))
        except BCacheError as error:
            return str(error)
        return {page: found.get(index) for index, page in enumerate(recording.pages)}


class PageTest(pytest.Item):
    """Checks that a page yields the items and the requests that its recording expects."""

    parent: RecordingFile

    def __init__(self, *, page: "RecordedPage", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.page = page

    def runtest(self) -> None:
        from ..model.secrets import one_line
        from .recorder import faults_of

        outcomes = self.parent.outcomes
        if isinstance(outcomes, str):
            pytest.fail(one_line(outcomes), pytrace=False)
        if self.page not in outcomes:
            pytest.skip("the update has removed this page")
        if faults := faults_of(self.page, outcomes[self.page]):
            pytest.fail("\n".join(map(one_line, faults)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.parent.recording.spider}: {self.name}"
