"""Sum up what a callback yields for one page, in a space that doesn't grow with the number of items."""

import hashlib
import json
from collections.abc import Collection
from datetime import date
from functools import cache
from numbers import Number
from typing import Any

from itemadapter import ItemAdapter, is_item
from parsel import Selector
from scrapy import Request

from .storage.deliveries import ITEM_DIGEST_BYTES

MAX_FIELDS, MAX_DEPTH, SAMPLED_ITEMS = 200, 3, 20
DIGEST_BYTES = 5
HAS_ITEMS = b"i"
TYPE_NAMES = {str: "text", bool: "boolean", Number: "number", list: "list", tuple: "list", set: "list", dict: "object"}
# What Scrapy and the cache put into a request's meta. It comes along when a spider passes `response.meta` on.
OTHERS_META = ("bcache", "_", "download_", "cache_timestamp", "depth", "retry_", "redirect_", "proxy")


class Output:
    """The items and requests of one page: how often each field was filled, a few of its values, and one digest."""

    def __init__(self, ignored_fields: Collection[str]) -> None:
        self._ignored = ignored_fields
        self.items = self.requests = 0
        self.types: dict[str, dict[type, int]] = {}  # of each field's filled values; `offer.price` is inside `offer`
        self.sample: dict[str, list[Any]] = {}
        self._sum = 0  # of the hashes, so that the order doesn't count

    def add_item(self, item: Any) -> None:
        fields = fields_of(item, self._ignored)
        self.items += 1
        self._count(fields, "", 1)
        self._add(text_of(fields))

    def add_request(self, request: Request, url: str) -> None:
        """Add a request, given its URL without the ignored parameters' values."""
        meta = {name: value for name, value in request.meta.items() if not str(name).startswith(OTHERS_META)}
        self.requests += 1
        self._add(f"{request.method} {url} ".encode() + request.body + text_of([request.cb_kwargs, meta], _unread))

    @property
    def digest(self) -> bytes:
        """Bytes that are equal for the same items and requests. The first says whether there were items."""
        hashed = (self._sum % 256**DIGEST_BYTES).to_bytes(DIGEST_BYTES, "big")
        return HAS_ITEMS + hashed if self.items else b"r" + hashed if self.requests else b""

    def _add(self, text: bytes) -> None:
        self._sum += int.from_bytes(hashlib.blake2b(text, digest_size=DIGEST_BYTES).digest(), "big")

    def _count(self, fields: dict[Any, Any], prefix: str, depth: int) -> None:
        for key, value in fields.items():
            if (types := self.types.get(name := f"{prefix}{key}")) is None:
                if len(self.types) >= MAX_FIELDS:
                    continue
                types = self.types[name] = {}
            if value is None or (isinstance(value, str | list | dict) and not value):
                continue
            types[type(value)] = types.get(type(value), 0) + 1
            if self.items <= SAMPLED_ITEMS:
                self.sample.setdefault(name, []).append(value)
            if type(value) is dict and depth < MAX_DEPTH:
                self._count(value, name + ".", depth + 1)


@cache
def type_name(cls: type) -> str:
    """Return the name by which types are compared. A price of 10 has the same type as one of 10.5."""
    return next((name for base, name in TYPE_NAMES.items() if issubclass(cls, base)), cls.__name__)


def fields_of(item: Any, ignored: Collection[str] = ()) -> dict[str, Any]:
    """Return the fields of an item that count."""
    fields = item if type(item) is dict else dict(ItemAdapter(item))
    return {name: value for name, value in fields.items() if name not in ignored} if ignored else fields


def as_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of some fields that JSON can hold, with such values as dates and decimals as text."""
    copy = {}
    for name, value in fields.items():
        try:
            copy[str(name)] = json.loads(json.dumps(value, default=_for_people), parse_constant=str)
        except (TypeError, ValueError):
            copy[str(name)] = ascii(value)
    return copy


def digest_of(text: bytes, salt: bytes) -> bytes:
    """Return the digest under which an item is delivered. The salt is the key that it is filed under."""
    return hashlib.blake2b(text, digest_size=ITEM_DIGEST_BYTES, key=salt).digest()


def _describe(value: Any) -> Any:
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return dict(ItemAdapter(value)) if is_item(value) else repr(value)


def _for_people(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return _describe(value) if isinstance(value, Selector) or is_item(value) else str(value)


def _without_reading(value: Any) -> Any:
    """Describe what a request carries. A selector or a response is known by its address, as a look would be a read."""
    return _describe(value) if isinstance(value, Number | date | bytes | set) or is_item(value) else id(value)


_in_full = json.JSONEncoder(sort_keys=True, default=_describe)
_unread = json.JSONEncoder(sort_keys=True, default=_without_reading)


def text_of(value: Any, encoder: json.JSONEncoder = _in_full) -> bytes:
    """Return a value as bytes that are equal for equal values."""
    try:
        return encoder.encode(value).encode()
    except (TypeError, ValueError):  # keys that JSON can't sort or write, or a cycle
        return ascii(value).encode()
