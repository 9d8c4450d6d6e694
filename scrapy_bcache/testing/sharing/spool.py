"""The file in which a process puts by its items and its log, so that memory stays flat however many there are."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import ConfigError


class Item(NamedTuple):
    url: str | None  # of its page
    pickled: bytes  # by itself, so that one which can't be loaded costs no other


class Lost(NamedTuple):
    """An item that couldn't be pickled."""

    description: str


class Missing(NamedTuple):
    """A page that the cache lacks, or whose trimmed copy can't answer."""

    fingerprint: bytes
    request: str  # as it is shown to people


class Logged(NamedTuple):
    logger: str
    level: int
    text: str


Record = Item | Lost | Missing | Logged


def spool_beside(results: Path | str) -> Path:
    """Return where the process with this file of results has its spool."""
    return Path(results).with_suffix(".spool")


class SpoolWriter:
    """Scrapy swallows what its components raise, so the first error of the disk is kept for `close` to raise."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._failure: OSError | None = None

    def write(self, record: Record) -> None:
        try:
            self._file.write(pickle.dumps(record))
        except OSError as error:
            self._failure = self._failure or error

    def close(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            self._failure = self._failure or error
        if self._failure:
            raise ConfigError(f"the items can't be written to the temporary folder (see TMPDIR): {self._failure}")


def read_spool(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
