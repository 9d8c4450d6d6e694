"""List the paths at which the JSON in two versions of a text differs."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...model import embedded
from ...model.pairing import Marks, is_reordered, pair_up
from .diff import IN_ANOTHER_ORDER, SAME_MEMBERS

MAX_DEPTH = 64  # what lies deeper is compared as one value, so that no document exhausts the stack

_PLAIN_KEY = re.compile(r"[^\W\d]\w*")
# Values are compared by this text. In Python 1 equals True, and NaN equals nothing.
_as_text = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


class JsonDifference(NamedTuple):
    """A path such as `$.items[2].price`, with its old and its new value as JSON, or None where there is none.

    An index is a member's place in the new list, or in the old one if it was removed.
    """

    path: str
    old: str | None
    new: str | None


class TextDiff:
    """Compares two versions of some texts that may hold JSON, such as a page's scripts."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        self._old = [embedded.split(text) for text in old]
        self._new = [embedded.split(text) for text in new]

    def json_differences(self) -> Iterator[JsonDifference]:
        """Yield the differences inside the JSON. With more or fewer documents than before, none can be paired."""
        old = [document for text in self._old for document in text.documents]
        new = [document for text in self._new for document in text.documents]
        if len(old) == len(new):
            for before, after in zip(old, new, strict=True):
                yield from _differences(before, after, "$", depth=0)

    def is_all_in_json(self) -> bool:
        """Return whether the texts hold JSON, and are the same around it."""
        if not any(text.documents for text in self._old):
            return False
        old_frames = [(len(text.documents), text.rest) for text in self._old]
        new_frames = [(len(text.documents), text.rest) for text in self._new]
        return old_frames == new_frames


def _differences(old: Any, new: Any, path: str, depth: int) -> Iterator[JsonDifference]:
    if depth < MAX_DEPTH and isinstance(old, dict) and isinstance(new, dict):
        yield from _object_differences(old, new, path, depth)
    elif _as_text(old) == _as_text(new):
        return
    elif depth < MAX_DEPTH and isinstance(old, list) and isinstance(new, list):
        yield from _list_differences(old, new, path, depth)
    else:
        yield JsonDifference(path, _as_text(old), _as_text(new))


def _object_differences(old: dict[str, Any], new: dict[str, Any], path: str, depth: int) -> Iterator[JsonDifference]:
    for key in {**old, **new}:
        below = f"{path}.{key}" if _PLAIN_KEY.fullmatch(key) else f"{path}[{_as_text(key)}]"
        if key not in new:
            yield JsonDifference(below, _as_text(old[key]), None)
        elif key not in old:
            yield JsonDifference(below, None, _as_text(new[key]))
        else:
            yield from _differences(old[key], new[key], below, depth + 1)


def _list_differences(old: list[Any], new: list[Any], path: str, depth: int) -> Iterator[JsonDifference]:
    old_marks = [_marks(member) for member in old]
    new_marks = [_marks(member) for member in new]
    pairs = pair_up(old_marks, new_marks)
    for before, after in pairs:
        if before is not None and after is not None:
            if old_marks[before] != new_marks[after]:
                yield from _differences(old[before], new[after], f"{path}[{after}]", depth + 1)
        elif before is not None:
            yield JsonDifference(f"{path}[{before}]", _as_text(old[before]), None)
        elif after is not None:
            yield JsonDifference(f"{path}[{after}]", None, _as_text(new[after]))
    if is_reordered(pairs):
        yield JsonDifference(path, SAME_MEMBERS, IN_ANOTHER_ORDER)


def _marks(member: Any) -> Marks:
    """Return what a list's member is known by: each of its values, with its key or its position."""
    if isinstance(member, dict):
        return tuple((key, _as_text(member[key])) for key in sorted(member))
    if isinstance(member, list) and member:
        return tuple(enumerate(map(_as_text, member)))
    return (_as_text(member),)
