"""What a replay has yielded. It is kept in SQLite, so that memory stays flat however large the crawl is."""

import os
import pickle
import sqlite3
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...errors import ConfigError
from ...tracking.callers import is_library_file

T = TypeVar("T")

START = 0  # the number of the page that stands for the spider's start()
MAX_MESSAGE = 300

SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
-- A page is one request of the spider's, with its redirects and retries. The rows are in the order of the crawl.
CREATE TABLE pages (
    number INTEGER UNIQUE,
    parent INTEGER,  -- null for a request that no callback has yielded, such as an awaited one
    place INTEGER,  -- among its parent's requests
    name TEXT,  -- equal for equal requests, in every replay
    request TEXT,  -- as it is shown to people
    callback TEXT
);
CREATE TABLE links (page INTEGER, name TEXT, request TEXT);  -- the requests that a page has yielded
CREATE TABLE items (page INTEGER, data TEXT);  -- as `model.items.encode` gives it, in JSON
CREATE TABLE errors (page INTEGER, kind TEXT, message TEXT, line TEXT, raised_in_crawl INTEGER);
CREATE TABLE unanswered (page INTEGER, question TEXT);  -- the question is empty if the whole page is missing
CREATE TABLE times (page INTEGER PRIMARY KEY, seconds REAL);  -- of the pages on which the spider has read the clock
CREATE TABLE aside (page INTEGER PRIMARY KEY);  -- pages that have run only to lead to others
-- Pickled values, by the full name of their class. Most are an attachment's.
CREATE TABLE findings (kind TEXT, page INTEGER, value BLOB, PRIMARY KEY (kind, page));
"""


@dataclass(frozen=True)
class Facts:
    """What a replay has found out about the spider."""

    file: Path
    module: str
    item_key: list[str]
    ignored_fields: list[str]
    ignored_params: list[str]
    pipelines: list[str]  # the paths of the project's item pipelines, whether or not they have run
    close_reason: str
    is_cut_short: bool  # whether it was closed before it had run all that the crawl did
    has_met_a_page: bool  # whether any response has reached the spider, even one that is trimmed too far
    timestamp_parameters: list[str]  # of the pages that the cache lacks


class Error(NamedTuple):
    """An exception of the project's code."""

    kind: str
    message: str
    line: str  # the innermost of the project's that it has passed through, if any

    @classmethod
    def of(cls, error: BaseException) -> "Error":
        """Describe an exception. Call it from the project's folder, which its line is then relative to."""
        line = ""
        for frame, number in traceback.walk_tb(error.__traceback__):
            if not is_library_file(frame.f_code.co_filename):
                line = line_in_project(frame.f_code.co_filename, number)
        message = str(error).encode(errors="replace").decode()
        return cls(type(error).__name__, message[:MAX_MESSAGE], line)

    def __str__(self) -> str:
        place = f" at {self.line}" if self.line else ""
        return f"{self.kind}: {self.message}{place}"


class DownloadFailure(NamedTuple):
    """Why a page couldn't be had from the site."""

    error: str


def line_in_project(file: str, number: int) -> str:
    """Return a place in the code, such as `shop/spiders/books.py:21`."""
    nearby = file.removeprefix(os.getcwd() + os.sep)
    return f"{Path(nearby).as_posix()}:{number}"


def question_at(question: str, file: str, number: int) -> str:
    """Return something that was asked of a page, with the line that asked it if that is the project's."""
    if not file or is_library_file(file):
        return question
    return f"{question} at {line_in_project(file, number)}"


class Log:
    """Writes a replay's results.

    Scrapy swallows what a signal's handler raises, so on a full disk items would just be missing. The first such
    error is therefore kept, and `finish` raises it.
    """

    def __init__(self, path: Path | None) -> None:
        """Without a path, the results stay in memory."""
        self._database = sqlite3.connect(path or ":memory:")
        self._database.executescript(SCHEMA)
        self._failure: sqlite3.Error | None = None
        self.add_page(START, None, 0, "", "", "start")

    def add_page(self, number: int, parent: int | None, place: int, name: str, request: str, callback: str) -> None:
        """Add a page, unless it is there already because this is a redirect or a retry."""
        row = number, parent, place, name, request, callback
        self._write("INSERT OR IGNORE INTO pages VALUES (?, ?, ?, ?, ?, ?)", *row)

    def add_link(self, page: int | None, name: str, request: str) -> None:
        self._write("INSERT INTO links VALUES (?, ?, ?)", page, name, request)

    def add_item(self, page: int, data: str) -> None:
        self._write("INSERT INTO items VALUES (?, ?)", page, data)

    def add_error(self, page: int, error: Error, raised_in_crawl: bool) -> None:
        self._write("INSERT INTO errors VALUES (?, ?, ?, ?, ?)", page, *error, raised_in_crawl)

    def add_unanswered(self, page: int, question: str = "") -> None:
        self._write("INSERT INTO unanswered VALUES (?, ?)", page, question)

    def forget_unanswered(self, page: int) -> None:
        self._write("DELETE FROM unanswered WHERE page = ?", page)

    def add_time(self, page: int, seconds: float) -> None:
        self._write("INSERT OR IGNORE INTO times VALUES (?, ?)", page, seconds)

    def set_aside(self, page: int) -> None:
        self._write("INSERT OR IGNORE INTO aside VALUES (?)", page)

    def take_back_from_aside(self, page: int) -> None:
        self._write("DELETE FROM aside WHERE page = ?", page)

    def keep(self, finding: object, page: int = START) -> None:
        """Keep a value for `Results.finding`. It takes the place of one of the same class and page."""
        self._write("REPLACE INTO findings VALUES (?, ?, ?)", _name_of(type(finding)), page, pickle.dumps(finding))

    def finish(self) -> "Results":
        """Return the results, or raise ConfigError if any of them couldn't be written."""
        self._write("CREATE INDEX items_by_page ON items (page)")
        self._write("CREATE INDEX links_by_page ON links (page)")
        self._write("CREATE INDEX pages_by_name ON pages (name)")
        self._write("COMMIT")
        if self._failure:
            self.close()
            raise ConfigError(f"the replay's results can't be written to the temporary folder: {self._failure}")
        return Results(self._database)

    def close(self) -> None:
        self._database.close()

    def _write(self, statement: str, *values: Any) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            self._failure = self._failure or error


class Results:
    """Reads a replay's results, which are in the tables of `SCHEMA`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    def read(cls, path: Path) -> "Results":
        return cls(sqlite3.connect(path))

    @property
    def path(self) -> str:
        """The file that they are in."""
        return str(self.value("SELECT file FROM pragma_database_list WHERE name = 'main'"))

    @property
    def facts(self) -> Facts:
        return self.finding(Facts)

    @property
    def has_unanswered(self) -> bool:
        return bool(self.value("SELECT EXISTS (SELECT * FROM unanswered)"))

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        return self._database.execute(query, parameters)

    def value(self, query: str, *parameters: Any) -> Any:
        """Return the one value that a query gives, or None if it gives no row."""
        for (value,) in self.rows(query, *parameters):
            return value
        return None

    def finding(self, kind: type[T], page: int = START) -> T:
        """Return a value that `Log.keep` was given, of which there must be one."""
        found = self.finding_if_any(kind, page)
        assert found is not None
        return found

    def finding_if_any(self, kind: type[T], page: int) -> T | None:
        pickled = self.value("SELECT value FROM findings WHERE kind = ? AND page = ?", _name_of(kind), page)
        finding: T | None = pickled and pickle.loads(pickled)
        return finding

    def close(self) -> None:
        self._database.close()


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
