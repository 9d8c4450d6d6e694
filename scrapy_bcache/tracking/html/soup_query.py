"""Beautiful Soup queries: their signatures, which are `soup JSON`, and running them."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

PREFIX = "soup "

FINDS_ONE = frozenset(
    {"find", "find_next", "find_next_sibling", "find_parent", "find_previous", "find_previous_sibling"} | {"select_one"}
)
FINDS_MANY = frozenset(
    {"find_all", "find_all_next", "find_all_previous", "find_next_siblings", "find_parents"}
    | {"find_previous_siblings", "select"}
)
STEPS = frozenset({"next_element", "next_sibling", "parent", "previous_element", "previous_sibling", "string"})
LISTS = frozenset({"contents", "descendants", "strings"})

_encode_json = json.JSONEncoder(separators=(",", ":")).encode


class Parts(NamedTuple):
    """What a signature stands for. Equal signatures share one, so nothing in it may be changed."""

    name: str  # of a method such as `find`, or of a property such as `parent`
    args: list[Any]
    kwargs: dict[str, Any]


class _Unstable(Exception):
    """An argument has no text that would mean the same in the next run."""


def signature(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return a call as text, or None if an argument, such as a function, can't be written down."""
    if not kwargs and len(args) == 1 and type(args[0]) is str:
        return _simple_signature(name, args[0])
    try:
        return PREFIX + _encode_json([name, _dump(args), _dump_values(kwargs)])
    except _Unstable:
        return None


@lru_cache(maxsize=2048)
def _simple_signature(name: str, argument: str) -> str:
    return PREFIX + _encode_json([name, [argument], {}])


@lru_cache(maxsize=2048)
def parts(query: str) -> Parts:
    """Undo `signature`."""
    name, args, kwargs = json.loads(query.removeprefix(PREFIX))
    return Parts(name, _load(args), _load_values(kwargs))


def call(node: Any, name: str, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Run a search or a step on a real node, and return the results as a list."""
    found = getattr(node, name)
    if name in FINDS_ONE or name in FINDS_MANY:
        own_kwargs = {key: _own_copy(value) for key, value in kwargs.items()}
        found = found(*map(_own_copy, args), **own_kwargs)
    if name in FINDS_MANY or name in LISTS:
        return list(found)
    return [] if found is None else [found]


def _own_copy(argument: Any) -> Any:
    """Copy a dict, since Beautiful Soup adds its keyword filters to the `attrs` that it is given."""
    return dict(argument) if isinstance(argument, dict) else argument


def describe(query: str) -> str:
    """Return a query as it would be written in a spider."""
    name, args, kwargs = parts(query)
    if name in STEPS or name in LISTS:
        return "." + name
    arguments = [repr(value) for value in args]
    arguments += [f"{key}={value!r}" for key, value in kwargs.items()]
    return f"{name}({', '.join(arguments)})"


def _dump(value: Any) -> Any:
    """Return an argument as JSON's data. Dicts and sets are sorted, so that equal calls have equal signatures."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_dump(part) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_dump, value), key=repr)
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": _dump_values(value)}
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return {"re": [value.pattern, value.flags]}
    raise _Unstable


def _dump_values(values: dict[str, Any]) -> dict[str, Any]:
    return {key: _dump(values[key]) for key in sorted(values)}


def _load(value: Any) -> Any:
    if isinstance(value, list):
        return [_load(part) for part in value]
    if not isinstance(value, dict):
        return value
    if "re" in value:
        return re.compile(*value["re"])
    return _load_values(value["dict"])


def _load_values(values: dict[str, Any]) -> dict[str, Any]:
    return {key: _load(value) for key, value in values.items()}
