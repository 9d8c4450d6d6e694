"""The paths at which two JSON documents differ."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .aligning import Marks, align, is_reordered

# A path such as `$.items[2].price`, with the old and the new value as JSON. None means that there is none.
PathDifference = tuple[str, str | None, str | None]

REORDERED = ("the same members", "in another order")


def json_differences(old: Any, new: Any, path: str = "$") -> Iterator[PathDifference]:
    """Yield what differs. An index is a member's place in the new list, or in the old one if it was removed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            below = f"{path}.{name}" if re.fullmatch(r"[^\W\d]\w*", name) else f"{path}[{_text(name)}]"
            if name in old and name in new:
                yield from json_differences(old[name], new[name], below)
            else:
                yield (below, _text(old[name]), None) if name in old else (below, None, _text(new[name]))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_differences(old, new, path)
    elif _text(old) != _text(new):  # In Python 1 equals True, and NaN equals nothing.
        yield path, _text(old), _text(new)


def _list_differences(old: list[Any], new: list[Any], path: str) -> Iterator[PathDifference]:
    old_marks, new_marks = list(map(_marks, old)), list(map(_marks, new))
    pairs = align(old_marks, new_marks)
    for before, after in pairs:
        if before is not None and after is not None:
            if old_marks[before] != new_marks[after]:
                yield from json_differences(old[before], new[after], f"{path}[{after}]")
        elif before is not None:
            yield f"{path}[{before}]", _text(old[before]), None
        elif after is not None:
            yield f"{path}[{after}]", None, _text(new[after])
    if is_reordered(pairs):
        yield path, *REORDERED


def _marks(member: Any) -> Marks:
    if isinstance(member, dict):
        return tuple((name, _text(member[name])) for name in sorted(member))
    return tuple(enumerate(map(_text, member))) or ("[]",) if isinstance(member, list) else (_text(member),)


_text = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
