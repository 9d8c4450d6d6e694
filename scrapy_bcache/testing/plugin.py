"""The pytest plugin. It makes a test of each page of every recording that pytest comes across.

Every run of pytest in the environment loads this module, whatever its project and its version of pytest. So it needs
nothing of pytest 7 until it has checked for that, and imports Scrapy only once it has found a recording.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from . import MANIFEST

if TYPE_CHECKING:
    from .recordings.collection import RecordingFile


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--bcache-update", action="store_true", help="take what recorded spiders yield now as right")


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None]:
    if config.getoption("bcache_update") and hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0  # Several of xdist's workers would write one recording at once.
    yield


def pytest_configure(config: pytest.Config) -> None:
    has_pytest_7 = hasattr(pytest, "version_tuple")
    config.pluginmanager.register(Recordings() if has_pytest_7 else TooOld(), "bcache-recordings")


class Recordings:
    """The hooks for pytest 7 and later."""

    def __init__(self) -> None:
        self._files: list[RecordingFile] = []

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.name != MANIFEST:
            return None
        from .recordings.collection import RecordingFile

        self._files.append(RecordingFile.from_parent(parent, path=file_path))
        return self._files[-1]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any]:
        """Show what the spider has printed and logged with each test that fails, not only with the one that ran it."""
        report = (yield).get_result()
        if call.when == "call" and hasattr(item.parent, "share_output"):
            item.parent.share_output(report)  # type: ignore[union-attr, unused-ignore]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        updated = [file for file in self._files if file.changes]
        if updated:
            terminalreporter.section("recordings updated")
        for file in updated:
            terminalreporter.line("\n  ".join([file.nodeid, *file.changes]))


class TooOld:
    """The hook for an earlier pytest, under which a recording mustn't just go unnoticed."""

    def pytest_collect_file(self, path: Any) -> None:
        if path.basename == MANIFEST:
            raise pytest.UsageError(f"{path} is a recording of scrapy-bcache, whose tests need pytest 7 or later")
