"""Tracked tags and selectors that a callback leaves in its output."""

import copy
from collections import deque
from itertools import islice
from typing import Any

from itemadapter import ItemAdapter, is_item
from itemloaders import ItemLoader
from parsel import Selector
from scrapy import Item

from ..tracking.callers import is_library_module
from ..tracking.page import Page
from ..tracking.selector import TrackedSelector
from .response import BCacheResponse
from .snapshot import ATOMS

SEARCH_DEPTH = 4
SEARCH_WIDTH = 16


def make_plain(item: Any) -> Any:
    """Read every tag and selector in an item, however nested, and put strings in their place."""
    return _convert(item, False, {})


def plain_copy(item: Any) -> Any:
    """The same in a copy, which later changes to the item don't reach."""
    return _convert(item, True, {})


def _convert(value: Any, copying: bool, done: dict[int, Any]) -> Any:
    cls = type(value)
    if cls in ATOMS:
        return value
    if cls is list and not copying and ATOMS.issuperset(map(type, value)):
        return value
    if issubclass(cls, Selector):
        return value.get()
    if _is_tracked_element(cls):
        return str(value)
    if id(value) in done:
        return done[id(value)]
    done[id(value)] = value
    if isinstance(value, dict):
        done[id(value)] = _convert_dict(value, copying, done)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        done[id(value)] = _convert_sequence(value, copying, done)
    elif is_item(value):
        done[id(value)] = _convert_item(value, copying, done)
    return done[id(value)]


def _convert_dict(value: dict[Any, Any], copying: bool, done: dict[int, Any]) -> Any:
    target = copy.copy(value) if copying else value
    if ATOMS.issuperset(map(type, value.values())) and ATOMS.issuperset(map(type, value)):
        return target
    pairs = [(_convert(key, False, done), _convert(part, copying, done)) for key, part in value.items()]
    if any(new[0] is not old[0] or new[1] is not old[1] for new, old in zip(pairs, value.items(), strict=True)):
        target.clear()
        for key, part in pairs:
            target[key] = part
    return target


def _convert_sequence(value: Any, copying: bool, done: dict[int, Any]) -> Any:
    parts = [_convert(part, copying, done) for part in value]
    if all(new is old for new, old in zip(parts, value, strict=True)) and (parts or not isinstance(value, list)):
        return copy.copy(value) if copying else value
    if isinstance(value, list):
        return parts
    return value._make(parts) if hasattr(value, "_make") else type(value)(parts)


def _convert_item(item: Any, copying: bool, done: dict[int, Any]) -> Any:
    if copying:
        item = item.copy() if isinstance(item, Item) else copy.copy(item)
    adapter = ItemAdapter(item)
    for name, old in list(adapter.items()):
        new = _convert(old, copying, done)
        if new is not old:
            try:
                adapter[name] = new
            except (AttributeError, TypeError, ValueError):  # a frozen dataclass, attrs class or model
                object.__setattr__(item, name, new)
    return item


def _is_tracked_element(cls: type) -> bool:
    # By module, so that bs4 needn't be imported for a CSS spider.
    return cls.__module__ == "scrapy_bcache.tracking.tag" and not issubclass(cls, dict)


def refers_to(page: Page, value: Any, depth: int = SEARCH_DEPTH) -> bool:
    """Whether a response, selector or tag of this page is near the surface, or at the end, of a value.

    The search is bounded. What it misses is still tracked when it is read.
    """
    cls = type(value)
    if cls in ATOMS:
        return False
    if cls is TrackedSelector:
        return value.page is page
    if cls is BCacheResponse or _is_tracked_element(cls):
        # A tracked string already holds its text.
        return value._page is page and not issubclass(cls, str)
    if isinstance(value, Item):
        value = dict(value)
    elif isinstance(value, ItemLoader) or not (is_library_module(cls.__module__) or isinstance(value, type)):
        value = getattr(value, "__dict__", value)
    if depth == 0 or not isinstance(value, dict | list | tuple | deque):
        return False
    parts = reversed(value.values() if isinstance(value, dict) else value)
    return any(refers_to(page, part, depth - 1) for part in islice(parts, SEARCH_WIDTH) if type(part) not in ATOMS)
