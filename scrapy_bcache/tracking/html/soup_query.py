"""Beautiful Soup queries: their signatures, which are `soup JSON`, and running them."""

import json
import re
from functools import lru_cache
from typing import Any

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


class _Unstable(Exception):
    pass


def signature(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return a call as text, or None if an argument, such as a function, can't be written down."""
    if not kwargs and len(args) == 1 and type(args[0]) is str:
        return _simple_signature(name, args[0])
    try:
        return PREFIX + _encode_json([name, _dump(args), {key: _dump(kwargs[key]) for key in sorted(kwargs)}])
    except _Unstable:
        return None


@lru_cache(maxsize=2048)
def _simple_signature(name: str, argument: str) -> str:
    return PREFIX + _encode_json([name, [argument], {}])


@lru_cache(maxsize=2048)
def parts(query: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Undo `signature`: return the method's name, its arguments and its keywords."""
    name, args, kwargs = json.loads(query[len(PREFIX) :])
    return name, _load(args), {key: _load(value) for key, value in kwargs.items()}


def call(node: Any, name: str, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Run a search or a step on a real node, and return the results as a list."""
    found = getattr(node, name)
    if name in FINDS_ONE or name in FINDS_MANY:
        # bs4 adds keyword filters to the attrs dict that it is given, and parts() shares its results.
        args = [dict(arg) if isinstance(arg, dict) else arg for arg in args]
        found = found(*args, **{key: dict(v) if isinstance(v, dict) else v for key, v in kwargs.items()})
    if name in FINDS_MANY or name in LISTS:
        return list(found)
    return [] if found is None else [found]


def describe(query: str) -> str:
    """Return a query as it would be written in a spider."""
    name, args, kwargs = parts(query)
    if name in STEPS or name in LISTS:
        return "." + name
    return f"{name}({', '.join([*map(repr, args), *(f'{key}={value!r}' for key, value in kwargs.items())])})"


def _dump(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_dump(part) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_dump, value), key=repr)
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _dump(value[key]) for key in sorted(value)}}
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return {"re": [value.pattern, value.flags]}
    raise _Unstable


def _load(value: Any) -> Any:
    if isinstance(value, list):
        return [_load(part) for part in value]
    if not isinstance(value, dict):
        return value
    if "re" in value:
        return re.compile(*value["re"])
    return {key: _load(part) for key, part in value["dict"].items()}
