"""Tags and selectors that a callback leaves in its items, at any likely depth."""

from collections import deque
from collections.abc import Callable
from typing import Any

from itemadapter import ItemAdapter, is_item
from parsel import Selector, SelectorList

from ..tracking.html.selector import TrackedSelector

ATOMS = {str, bytes, int, float, bool, type(None)}
PLAIN_DEPTH = 3
MAX_DEPTH = 100  # what lies deeper is left as it is, since running out of stack would cost the item
TAG_MODULE = TrackedSelector.__module__.removesuffix("selector") + "tag"

Convert = Callable[[Any], Any]


def read(item: Any) -> None:
    """Record a read of each, which keeps it on a trimmed page with all that is inside it. The item stays as it is."""
    if not _is_plain(item):
        _convert(item, _read, {}, 0)


def tags_to_strings(item: Any) -> Any:
    """Put strings in the place of Beautiful Soup's tracked tags and strings."""
    return item if _is_plain(item) else _convert(item, _string_if_tag, {}, 0)


def to_strings(item: Any) -> Any:
    """Put strings in the place of them all."""
    return item if _is_plain(item) else _convert(item, _string, {}, 0)


def _string(value: Any) -> Any:
    return value.get() if isinstance(value, Selector) else str(value)


def _string_if_tag(value: Any) -> Any:
    return value if isinstance(value, Selector) else str(value)


def _read(value: Any) -> Any:
    if isinstance(value, TrackedSelector):
        value.get()
    elif not isinstance(value, Selector):
        str(value)
    return value


def _convert(value: Any, convert: Convert, done: dict[int, Any], depth: int) -> Any:
    """Return a value with `convert` applied to the tags and selectors in it. Dicts and items are changed in place.

    `done` has what each container has become, by its id(), since one may come twice or hold itself.
    """
    if _is_plain(value):
        return value
    cls = type(value)
    # Tags are known by their module, so that bs4 needn't be imported for a CSS spider.
    if issubclass(cls, Selector) or (cls.__module__ == TAG_MODULE and not issubclass(cls, dict)):
        return convert(value)
    if depth == MAX_DEPTH:
        return value
    if id(value) not in done:
        done[id(value)] = value
        depth += 1
        if isinstance(value, dict):
            _convert_dict(value, convert, done, depth)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            done[id(value)] = _convert_sequence(value, convert, done, depth)
        elif is_item(value):
            _convert_item(value, convert, done, depth)
    return done[id(value)]


def _is_plain(value: Any, depth: int = PLAIN_DEPTH) -> bool:
    """Return True if a value is quickly seen to be made of atoms, lists and dicts alone, as nearly every item is."""
    cls = type(value)
    if cls is not dict and cls is not list:
        return cls in ATOMS
    parts = [*value, *value.values()] if cls is dict else value
    if ATOMS.issuperset(map(type, parts)):
        return True
    return depth > 0 and all(type(part) in ATOMS or _is_plain(part, depth - 1) for part in parts)


def _convert_dict(value: dict[Any, Any], convert: Convert, done: dict[int, Any], depth: int) -> None:
    pairs = [(_convert(key, convert, done, depth), _convert(part, convert, done, depth)) for key, part in value.items()]
    if any(new[0] is not old[0] or new[1] is not old[1] for new, old in zip(pairs, value.items(), strict=True)):
        value.clear()
        for key, part in pairs:
            value[key] = part


def _convert_sequence(value: Any, convert: Convert, done: dict[int, Any], depth: int) -> Any:
    parts = [_convert(part, convert, done, depth) for part in value]
    if all(new is old for new, old in zip(parts, value, strict=True)):
        is_empty_result = not parts and isinstance(value, list)
        return [] if is_empty_result and _changes_parts_of(value, convert) else value
    if isinstance(value, list):
        return parts
    return value._make(parts) if hasattr(value, "_make") else type(value)(parts)


def _changes_parts_of(result: list[Any], convert: Convert) -> bool:
    """Return whether a search's result would have become a plain list if it had matches. An empty one does so too."""
    if isinstance(result, SelectorList):
        return convert is _string
    return convert is not _read


def _convert_item(item: Any, convert: Convert, done: dict[int, Any], depth: int) -> None:
    adapter = ItemAdapter(item)
    for name, old in list(adapter.items()):
        new = _convert(old, convert, done, depth)
        if new is not old:
            try:
                adapter[name] = new
            except (AttributeError, TypeError, ValueError):  # a frozen dataclass, attrs class or model
                object.__setattr__(item, name, new)
