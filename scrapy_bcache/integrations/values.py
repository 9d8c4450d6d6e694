"""Python values as JSON that reads back equal, for what integrations keep in a head's extras. Nothing is pickled."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any

# A JSON object is {tag: content}, so that no dict of a user's can be taken for one of the tags.
COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
AS_TEXT: dict[str, Callable[[str], Any]] = {
    "bytes": b64decode,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


class Unstorable(TypeError):
    """A value has no form in JSON, so its response can't be replayed."""


def to_json(value: Any, name_of: Callable[[Any], str | None] = lambda _: None) -> Any:
    """Return a value as JSON data. A part for which `name_of` has a name is stored as that name alone."""
    kind = type(value)
    if name := name_of(value):
        return {"named": name}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [to_json(part, name_of) for part in value]
    if kind is dict:
        return {"dict": [[to_json(key), to_json(part, name_of)] for key, part in value.items()]}
    if kind in COLLECTIONS.values():
        return {kind.__name__: [to_json(part, name_of) for part in value]}
    if kind is bytes:
        return {"bytes": b64encode(value).decode()}
    if kind in (date, datetime):
        return {kind.__name__: value.isoformat()}
    raise Unstorable(f"a {kind.__qualname__} can't be stored")


def from_json(data: Any, named: Mapping[str, Callable[[], Any]]) -> Any:
    """Undo `to_json`. `named` has a function for each name, which makes the part that it stood for."""
    if isinstance(data, list):
        return [from_json(part, named) for part in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if tag == "named":
        return named[content]()
    if tag in AS_TEXT:
        return AS_TEXT[tag](content)
    members = from_json(content, named)
    if tag == "dict":
        return dict(members)
    return COLLECTIONS[tag](members)
