"""Tables and JSON, printed as they come so that a long list takes little memory."""

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from humanfriendly.tables import format_pretty_table

from ..store.store import batched

TABLE_ROWS = 1000


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    is_empty = True
    for batch in batched(rows, TABLE_ROWS):
        print(format_pretty_table([[printable(str(cell)) for cell in row] for row in batch], headings))
        is_empty = False
    if is_empty and if_empty:
        print(if_empty)


def print_json(value: Any) -> None:
    print(json.dumps(value if isinstance(value, dict) else asdict(value), indent=2))


def print_json_list(values: Iterable[Any]) -> None:
    before = "["
    for value in values:
        print(f"{before}\n  {json.dumps(vars(value))}", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def printable(text: str) -> str:
    """Text on one line, with nothing that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Like `printable`, but with its lines and tabs."""
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text.replace("\r\n", "\n"))


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
