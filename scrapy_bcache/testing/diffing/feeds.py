"""Take the items of a feed for those of a replay."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ...errors import ConfigError
from ...model import items
from ..replay.results import START, Log, Results

JSON_LINES_SUFFIXES = (".jsonl", ".jl", ".jsonlines", ".ndjson")
SUFFIXES = (".json", ".csv", *JSON_LINES_SUFFIXES)
# With such a first line, a spreadsheet is told the separator. It may have filled the line up with empty cells.
SEPARATOR_LINE = re.compile(r'"?sep=(?P<separator>.)"?[,;\t]*\s*', re.IGNORECASE)


def is_feed(against: str) -> bool:
    """Return whether the value of `--against` names a file, and not a revision."""
    path = Path(against).expanduser()
    return path.is_file() or path.suffix.lower() in SUFFIXES


def export_name(feed: Path) -> str:
    """Return a name for the file to which the new side exports, so that both sides' values are written alike."""
    if feed.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"{feed} is no feed that can be compared; use .jsonl, .json or .csv")
    return "feed.csv" if feed.suffix.lower() == ".csv" else "feed.jsonl"


def results_of(feed: Path, file: Path) -> Results:
    """Write a feed's items to a file, as if a spider's `start()` had yielded them all."""
    log = Log(file)
    try:
        for item in _items(feed):
            log.add_item(START, json.dumps(items.encode(item)))
    except OSError as error:
        raise ConfigError(f"{feed} can't be read: {error.strerror}") from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise ConfigError(f"{feed} isn't one crawl's feed in UTF-8: {error}") from None
    return log.finish()


def _items(feed: Path) -> Iterator[dict[str, Any]]:
    with feed.open(encoding="utf-8-sig", newline="") as file:
        if feed.suffix.lower() == ".csv":
            found: Any = _rows(file)
        elif feed.suffix.lower() == ".json":
            found = json.load(file)
        else:
            found = (json.loads(line) for line in file if line.strip())
        for item in found if isinstance(found, list | Iterator) else [None]:
            if not isinstance(item, dict):
                raise ValueError("it holds something other than items")
            yield item


def _rows(file: IO[str]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a CSV file that aren't blank. A spreadsheet may have saved it with another separator."""
    csv.field_size_limit(2**31 - 1)
    first_line = file.readline()
    if declared := SEPARATOR_LINE.fullmatch(first_line):
        separator = declared["separator"]
    else:
        separator = max(",;\t", key=first_line.count)
        file.seek(0)
    for row in csv.DictReader(file, delimiter=separator):
        if any(str(cell or "").strip() for cell in row.values()):
            yield row
