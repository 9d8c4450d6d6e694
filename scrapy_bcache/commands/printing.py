"""Tables and JSON, printed as they come so that a long list takes little memory."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from humanfriendly.tables import format_pretty_table

from ..store.store import batched
from .common import printable

TABLE_ROWS = 1000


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


def printable_lines(text: str) -> str:
    """Like `printable`, but with its lines and tabs."""
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text.replace("\r\n", "\n"))


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
