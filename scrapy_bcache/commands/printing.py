"""Progress bars, and tables and JSON that are printed as they come so that a long list takes little memory."""

import argparse
import io
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Any

from humanfriendly.tables import format_pretty_table

from ..model.secrets import one_line, redact
from ..store.database import batched

TABLE_ROWS = 1000

_hidden_parameters: set[str] = set()


def prepare_output(hidden_parameters: Collection[str]) -> None:
    """Keep the values of these parameters out of all that this module prints, and let any character be printed."""
    _hidden_parameters.clear()
    _hidden_parameters.update(hidden_parameters)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a small code page, such as cp1252
        sys.stdout.reconfigure(errors="backslashreplace")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Give a command the option `--json`."""
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    """Print rows under headings, or else the text `if_empty`. Nothing in a cell can steer the terminal."""
    is_empty = True
    for batch in batched(rows, TABLE_ROWS):
        print(format_pretty_table([[printable(str(cell)) for cell in row] for row in batch], headings))
        is_empty = False
    if is_empty and if_empty:
        print(if_empty)


def print_json(value: Any) -> None:
    """Print a dict or a dataclass as JSON."""
    fields = value if isinstance(value, dict) else asdict(value)
    print(redact(json.dumps(fields, indent=2), _hidden_parameters))


def print_json_list(values: Iterable[Any]) -> None:
    """Print dataclasses as a JSON list, one to a line."""
    is_empty = True
    for value in values:
        print("[" if is_empty else ",")
        line = redact(json.dumps(vars(value)), _hidden_parameters)
        print(f"  {line}", end="")
        is_empty = False
    print("[]" if is_empty else "\n]")


def printable(text: str) -> str:
    """Return text on one line, with nothing that a terminal would obey, and no ignored parameter's value."""
    return one_line(redact(text, _hidden_parameters))


def printable_lines(text: str) -> str:
    """Like `printable`, but with its lines and tabs."""
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text.replace("\r\n", "\n"))


def local_time(seconds: float) -> str:
    """Return seconds since 1970 as a date and time in this machine's zone."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


@contextmanager
def progress_bar(title: str, unit: str) -> Iterator[Callable[[int, int], None] | None]:
    """Show a bar if standard error is a terminal. Yield the function that takes how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc=printable(title), unit=unit, unit_scale=unit == "B") as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
