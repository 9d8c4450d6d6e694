"""Turn items into data that can be compared, and say which of their fields are filled.

`diff`, recordings, BCACHE_ONLY_CHANGED and `health` all look at items through this module, so that they agree.

*Data* is what JSON can hold. A value that JSON has a form for stands as it is, and any other says what it was:

| Value | Data |
|---|---|
| `Decimal("1.50")` | `{"$type": "Decimal", "$value": "1.50"}` |
| `{"b", "a"}` | `{"$type": "set", "$value": ["a", "b"]}` |
| `Product(name="Tea")`, or any object with attributes | `{"$type": "Product", "name": "Tea"}` |
| a generator | `{"$type": "generator", "$unknown": "its content can't be read"}` |

A field inside another has a *dotted name*. `offers.price` is the price of `offers`, or of each if that is a list.
`prices.*` stands for those values of `prices` whose keys are data, such as dates.

Nothing here raises, whatever an item holds: watching a crawl must never cost an item.
"""

import copyreg
import json
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache
from logging import Logger
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from itemadapter import ItemAdapter, is_item
from parsel import Selector, SelectorList
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

TYPE = "$type"
VALUE = "$value"
UNKNOWN = "$unknown"
# An item's own field of such a name gets one more "$" in data. APIs written in .NET do send "$type".
RESERVED_NAME = re.compile(r"\$+(?:type|value|unknown)")

ANY_DATA_KEY = "*"
_DATA_KEY = re.compile(
    r"""(?xi)
    ^\W*\d | \d{4} | \d[-/.:]\d
    | ^(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?\b
    | ^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d
    """
)

MAX_DEPTH = 64  # of data; what lies deeper is unknown
MAX_NAME_PARTS = 3  # of the dotted names that `named_values` gives
MAX_INTEGER_BITS = 2000  # Python may refuse to write a longer integer in decimal
MAX_REVISITS = 20_000  # objects that all refer to each other have more paths than can be walked

# Classes whose text says all about a value. They are given by name, so that none has to be imported.
TEXT_CLASSES = {
    "bs4.element.Tag",
    "builtins.bytearray",
    "builtins.bytes",
    "builtins.complex",
    "datetime.date",
    "datetime.time",
    "datetime.timedelta",
    "decimal.Decimal",
    "fractions.Fraction",
    "pathlib.PurePath",
    "pathlib._local.PurePath",
    "scrapy_bcache.tracking.html.tag.TrackedTag",
    "uuid.UUID",
}
CODE_CLASSES = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)
# An object may keep one of these for its own use. They hold the state of the whole crawl, and nothing of an item.
MACHINERY_CLASSES = (Spider, Crawler, Logger)
# What Scrapy and the cache put into a request's meta. It comes along when a spider passes `response.meta` on.
OTHERS_META = ("bcache", "_", "download_", "cache_timestamp", "depth", "retry_", "redirect_", "proxy")
LIST_CLASSES = (list, tuple)
_PLAIN_SCALAR_CLASSES = {str, int, float, bool, type(None)}


# Fields


def fields_of(item: Any) -> Mapping[Any, Any]:
    """Return the fields of an item of any class. What is no item, or can't be read, has none."""
    fields = _read_fields(item)
    return {} if fields is None else fields


def _read_fields(item: Any) -> Mapping[Any, Any] | None:
    """Return an item's fields, or None if they are unknown, which isn't the same as having none."""
    if type(item) is dict:
        return item
    try:
        return dict(ItemAdapter(item))
    except Exception:
        return None


def is_filled(value: Any) -> bool:
    """Return whether a field has a value. None and what is empty are no values, but 0 and False are."""
    if value is None:
        return False
    if issubclass(type(value), (str, bytes, list, tuple, dict, set, frozenset)):
        return len(value) > 0
    return True


def records_in(value: Any) -> list[Mapping[Any, Any]]:
    """Return the fields that are directly inside a value: those of a dict or an item, or of each one in a list."""
    members = value if issubclass(type(value), LIST_CLASSES) else [value]
    if _PLAIN_SCALAR_CLASSES.issuperset(map(type, members)):  # such as a page's 100 links
        return []
    return [fields_of(member) for member in members if _has_fields(member)]


def named_values(item: Any, ignored: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each field of an item, and each field inside those, with its dotted name.

    `{"offers": [{"price": 1}, {"price": None}]}` gives `offers` once, and then `offers.price` twice.
    """
    return _named_values(fields_of(item), "", ignored, MAX_NAME_PARTS)


def _named_values(
    fields: Mapping[Any, Any], prefix: str, ignored: Collection[str], parts_left: int
) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        name = prefix + name_of(key)
        if name in ignored:
            continue
        yield name, value
        if parts_left > 1 and not _is_scalar(value):
            for record in records_in(value):
                yield from _named_values(record, f"{name}.", ignored, parts_left - 1)


def name_of(key: Any) -> str:
    """Return a dict's key as a part of a dotted name."""
    if type(key) is str:
        return key
    shown = plain(encode(key))
    return shown if isinstance(shown, str) else canonical(shown)


@lru_cache(maxsize=4096)
def is_data_key(name: str) -> bool:
    """Return whether a dict's key is data, such as a date, a weekday or a number, and not the name of a field.

    In `{"2027-01-02": 80, "2027-01-03": 95}` no field is lost when the first day has passed.
    """
    return _DATA_KEY.search(name) is not None


def _is_scalar(value: Any) -> bool:
    # `isinstance` would ask the value for its `__class__`, and a lazy proxy may raise at that.
    return value is None or issubclass(type(value), (str, int, float))


def _has_fields(value: Any) -> bool:
    if type(value) is dict:
        return True
    if _is_scalar(value):
        return False
    try:
        return is_item(value) and not isinstance(value, type)
    except Exception:
        return False


# From values to data


def encode(value: Any) -> Any:
    """Return an item, or any other value, as data. Compare two results by their `canonical` text."""
    return _Encoder().encode(value)


class _Encoder:
    """One walk through a value."""

    def __init__(self) -> None:
        self._ancestors: list[int] = []  # the ids of what is being encoded, outermost first
        self._visited: dict[int, Any] = {}  # It holds each object, so that no other can get its id.
        self._revisits = 0

    def encode(self, value: Any) -> Any:
        if value is None or type(value) is str or type(value) is bool:
            return value
        try:
            if isinstance(value, Enum):
                return _tagged(value, self.encode(value.value))
            if _is_scalar(value):
                return _encode_scalar(value)
            return self._enter(value)
        except Exception:  # An object's own code has run, and may have raised anything.
            return _unknown(value, "its content can't be read")

    def _enter(self, value: Any) -> Any:
        """Encode a value that may hold others, unless the walk would never end."""
        if id(value) in self._ancestors:
            levels_up = len(self._ancestors) - self._ancestors.index(id(value))
            return {TYPE: "cycle", VALUE: levels_up}
        if len(self._ancestors) >= MAX_DEPTH:
            return _unknown(value, f"it is nested more than {MAX_DEPTH} deep")
        if id(value) in self._visited and not _is_known_by_text(value):
            self._revisits += 1
            if self._revisits > MAX_REVISITS:
                return _unknown(value, "its parts refer to each other too often")

        self._visited[id(value)] = value
        self._ancestors.append(id(value))
        try:
            return self._encode_content(value)
        finally:
            self._ancestors.pop()

    def _encode_content(self, value: Any) -> Any:
        if type(value) is list:
            return self._encode_members(value)
        if type(value) is dict:
            return self._encode_fields(value, None)
        if _is_known_by_text(value):
            return {TYPE: value.__class__.__name__, VALUE: str(value)}  # a tracked tag says there that it is a Tag
        # The cache gives a spider its own subclasses of these, so they go by the name of the class that users know.
        if isinstance(value, Selector):
            return {TYPE: "Selector", VALUE: self.encode(value.get())}
        if isinstance(value, SelectorList):
            return {TYPE: "SelectorList", VALUE: self._encode_members(value)}
        if isinstance(value, Response):
            return {TYPE: "Response", VALUE: value.url}
        if isinstance(value, Request):
            return {TYPE: "Request", VALUE: self._encode_members([value.method, value.url, value.body])}
        if isinstance(value, LIST_CLASSES):
            return _tagged(value, self._encode_members(value))
        if isinstance(value, (set, frozenset)):
            return _tagged(value, sorted(self._encode_members(value), key=canonical))
        if isinstance(value, CODE_CLASSES):
            return _tagged(value, value.__name__)
        if isinstance(value, MACHINERY_CLASSES):
            return _tagged(value, None)
        if isinstance(value, Mapping):
            return self._encode_fields(value, type(value).__name__)
        if is_item(value):
            return self._encode_fields(ItemAdapter(value), type(value).__name__)
        return self._encode_object(value)

    def _encode_members(self, members: Collection[Any]) -> list[Any]:
        return [self.encode(member) for member in members]

    def _encode_fields(self, fields: Mapping[Any, Any], class_name: str | None) -> dict[str, Any]:
        data = {}
        key_classes = set()
        for key, value in fields.items():
            if isinstance(key, str):
                name = _escaped(str.__str__(key))
            else:
                name = self._name_of_key(key)
                key_classes.add(type(key).__name__)
            while name in data:  # as with the keys 1 and "1"
                name += "'"
            data[name] = self.encode(value)

        if key_classes:
            class_name = f"{class_name or 'dict'} with {' and '.join(sorted(key_classes))} keys"
        if class_name is None:
            return data
        return {TYPE: class_name, **data}

    def _name_of_key(self, key: Any) -> str:
        shown = plain(self.encode(key))
        return _escaped(shown) if isinstance(shown, str) else canonical(shown)

    def _encode_object(self, value: Any) -> Any:
        """Encode an object by its attributes, since its `repr` may hide them or show an address.

        Some objects, such as a deque or an array, keep their content elsewhere. The protocol of `copy` and `pickle`
        tells which do, and gives that content. It raises TypeError for what can't be read, such as a generator.
        """
        reduce = copyreg.dispatch_table.get(type(value))
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):  # the name of a singleton
            return _tagged(value, recipe)

        padded: list[Any] = [*recipe, None, None, None]  # a recipe may end after its first two parts
        _constructor, arguments, state, members, entries, *_ = padded
        is_made_of_class_alone = len(arguments) == 1 and arguments[0] is type(value)
        is_collection = bool(members or entries)
        attributes = _attributes_of(value)
        has_hidden_state = not attributes and bool(state)  # as an object that is written in C may have
        if is_made_of_class_alone and not is_collection and not has_hidden_state:
            return self._encode_fields(attributes, type(value).__name__)
        content = [list(arguments), state, list(members or ()), list(entries or ())]
        return _tagged(value, self._encode_members(content))


def _encode_scalar(value: str | int | float) -> Any:
    """Encode a text or a number. A subclass, such as lxml's for the text of a node, is no other value."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        if value.bit_length() > MAX_INTEGER_BITS:
            return {TYPE: "int", VALUE: hex(value)}
        return int(value)
    if math.isfinite(value):
        return float(value)
    return {TYPE: "float", VALUE: str(float(value))}


def _attributes_of(value: Any) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", {}))
    for name in copyreg._slotnames(type(value)):  # type: ignore[attr-defined]
        if hasattr(value, name):
            attributes[name] = getattr(value, name)
    return attributes


def _is_known_by_text(value: Any) -> bool:
    cls: type = type(value)
    return _is_text_class(cls)


@lru_cache(maxsize=256)
def _is_text_class(cls: type) -> bool:
    return any(f"{base.__module__}.{base.__name__}" in TEXT_CLASSES for base in cls.__mro__)


def _tagged(value: Any, content: Any) -> dict[str, Any]:
    return {TYPE: type(value).__name__, VALUE: content}


def _unknown(value: Any, reason: str) -> dict[str, Any]:
    return {TYPE: type(value).__name__, UNKNOWN: reason}


def _escaped(name: str) -> str:
    if name.startswith("$") and RESERVED_NAME.fullmatch(name):
        return "$" + name
    return name


def _unescaped(name: str) -> str:
    if name.startswith("$$") and RESERVED_NAME.fullmatch(name):
        return name[1:]
    return name


# Working with data

# Gives text that is equal for equal data. Unlike `==`, it tells 1 from 1.0 and from True.
canonical = json.JSONEncoder(sort_keys=True).encode


def plain(data: Any) -> Any:
    """Return data without its types, as a feed or a table shows it: a Decimal is its text, and an Item is a dict."""
    if isinstance(data, list):
        return [plain(member) for member in data]
    if not isinstance(data, dict):
        return data
    if VALUE in data:
        return plain(data[VALUE])
    if UNKNOWN in data:
        return f"<{data.get(TYPE)}>"
    return {_unescaped(name): plain(value) for name, value in data.items() if name != TYPE}


def without(data: Any, ignored: Collection[str], prefix: str = "") -> Any:
    """Return data without the fields that have these dotted names, as BCACHE_IGNORE_FIELDS lists them."""
    if not any(name.startswith(prefix) for name in ignored):
        return data
    if isinstance(data, list):
        return [without(member, ignored, prefix) for member in data]
    if not isinstance(data, dict):
        return data
    if VALUE in data:
        return {**data, VALUE: without(data[VALUE], ignored, prefix)}

    ignores_data_keys = any(name.startswith(prefix + ANY_DATA_KEY) for name in ignored)
    kept = {}
    for key, value in data.items():
        name = prefix + (ANY_DATA_KEY if ignores_data_keys and is_data_key(key) else _unescaped(key))
        if name not in ignored:
            kept[key] = without(value, ignored, f"{name}.")
    return kept


def unknown_parts(data: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name of each part that couldn't be encoded, and why. Such data is never known to be equal."""
    if isinstance(data, list):
        for member in data:
            yield from unknown_parts(member, name)
    elif isinstance(data, dict) and UNKNOWN in data:
        yield name, f"a {data.get(TYPE)}: {data[UNKNOWN]}"
    elif isinstance(data, dict) and VALUE in data:
        yield from unknown_parts(data[VALUE], name)
    elif isinstance(data, dict):
        for key, value in data.items():
            yield from unknown_parts(value, f"{name}.{key}" if name else key)


# Text for digests


def item_text(item: Any, ignored: Collection[str] = ()) -> bytes:
    """Return bytes that are equal for items whose fields are equal, apart from the ignored ones.

    Policies keep digests of this text. So its form must never change for a value that it already tells from all
    others, or every item would be delivered again. For that reason the class of an item is no part of it.
    """
    fields = _read_fields(item)
    if fields is None:
        return text_of(item)
    if not ignored:
        return text_of(fields)
    fields = {key: value for key, value in fields.items() if key not in ignored}
    if _ignores_inner_fields(fields, ignored):
        return _text_of_data(without(encode(fields), ignored))
    return text_of(fields)


def text_of(value: Any) -> bytes:
    """Return bytes that are equal for equal values. A value with an unknown part is equal to no other."""
    try:
        return _write_value(value).encode()
    except Exception:  # a cycle, a vast integer or depth, keys that JSON can't sort, or an unknown part
        return _text_of_data(encode(value))


def carried_by(request: Request, left_out: tuple[str, ...] = OTHERS_META) -> bytes:
    """Like `text_of`, for what the spider has put into a request's `meta` and `cb_kwargs`.

    `left_out` are the starts of the keys in `meta` that aren't the spider's.

    A value may be a selector or a response, and to look into one would count as the spider's read. So an object that
    is no plain value is known only by its address.
    """
    own_meta = {name: value for name, value in request.meta.items() if not str(name).startswith(left_out)}
    try:
        return _write_carried([request.cb_kwargs, own_meta]).encode()
    except Exception:
        return _unequalled_text()


def _ignores_inner_fields(fields: Mapping[Any, Any], ignored: Collection[str]) -> bool:
    dotted_names = [name for name in ignored if "." in name]
    return any(name.startswith(f"{name_of(key)}.") for name in dotted_names for key in fields)


def _text_of_data(data: Any) -> bytes:
    if any(unknown_parts(data)):
        return _unequalled_text()
    return canonical(data).encode()


def _unequalled_text() -> bytes:
    return os.urandom(16)


def _for_digest(value: Any) -> Any:
    """Return what stands in a digest for a value that JSON has no form for. Raise ValueError if it is unknown."""
    if isinstance(value, Selector):
        return value.get()
    if _has_fields(value):
        return dict(ItemAdapter(value))
    if _has_faithful_repr(value):
        return repr(value)
    if isinstance(value, (set, frozenset)) and all(map(_has_faithful_repr, value)):
        return sorted(map(repr, value))
    data = encode(value)
    if any(unknown_parts(data)):
        raise ValueError("the value has an unknown part")
    return data


def _has_faithful_repr(value: Any) -> bool:
    """Return whether a value's `repr` shows all of it, and nothing else."""
    if isinstance(value, (date, time, timedelta)):
        return " at 0x" not in repr(value)  # A time zone may show its address.
    return _is_scalar(value) or _is_known_by_text(value)


def _for_carried_digest(value: Any) -> Any:
    if isinstance(value, (Number, date, bytes, set)) or _has_fields(value):
        return _for_digest(value)
    return id(value)


# These run in C, and call back only for what isn't plain.
_write_value = json.JSONEncoder(sort_keys=True, default=_for_digest).encode
_write_carried = json.JSONEncoder(sort_keys=True, default=_for_carried_digest).encode
