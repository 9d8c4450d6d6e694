"""Sum up what a callback yields for one page, in a space that doesn't grow with the number of items."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Number
from typing import Any

from scrapy import Request

from ..model import items
from .json_data import Scalar, comparable
from .storage.last_seen import DIGEST_BYTES

MAX_FIELDS = 200
SAMPLED_ITEMS = 20
MAX_VALUES = 20_000
THE_ITEM = ""  # stands for the holder of an item's own fields
TYPE_NAMES = {str: "text", bool: "boolean", Number: "number", list: "list", tuple: "list", set: "list", dict: "object"}

# The first byte of a digest.
_WITH_ITEMS = b"i"
_ONLY_REQUESTS = b"r"
_SCALAR_CLASSES = (str, int, float, bool)


@dataclass
class FieldValues:
    """The values that one field had in a page's items."""

    holder: str  # the dotted name of the field that it is inside: `offers` for `offers.price`
    types: dict[type, int] = field(default_factory=dict)  # how many of the filled ones had each type
    sample: list[Any] = field(default_factory=list)

    @property
    def filled(self) -> int:
        return sum(self.types.values())


class Output:
    """The items and requests of one page: how often each field was filled, a few of its values, and one digest."""

    def __init__(self, ignored_fields: Collection[str], is_in_code: Callable[[str], bool] = lambda _: False) -> None:
        """`is_in_code` says whether a name is written in the callback, as `price_2024` is and a day's date is not."""
        self._ignored_fields = ignored_fields
        self._is_in_code = is_in_code
        self.keeps_values = False
        self.items = 0
        self.requests = 0
        self.request_urls: list[str] = []
        self.fields: dict[str, FieldValues] = {}  # by dotted name
        # How many places there were for the fields inside each holder. Three offers are three places for a price.
        self.places: Counter[str] = Counter()
        self.values: set[Scalar] = set()  # with `keeps_values`, those of all fields, as JSON's are compared
        self._hash_sum = 0  # a sum, so that the order doesn't count

    def add_item(self, item: Any) -> None:
        """Add an item of any class."""
        self.items += 1
        self._count_record(items.fields_of(item), THE_ITEM, depth=1, is_declared=not isinstance(item, dict))
        self._add_to_digest(items.item_text(item, self._ignored_fields))

    def add_request(self, request: Request, url: str) -> None:
        """Add a request, given its URL without the ignored parameters' values."""
        self.requests += 1
        self.request_urls.append(request.url)
        self._add_to_digest(f"{request.method} {url} ".encode() + request.body + items.carried_by(request))

    @property
    def digest(self) -> bytes:
        """Bytes that are equal for the same items and requests, and empty if there were none."""
        hashed: bytes = (self._hash_sum % 256**DIGEST_BYTES).to_bytes(DIGEST_BYTES, "big")
        if self.items:
            return _WITH_ITEMS + hashed
        if self.requests:
            return _ONLY_REQUESTS + hashed
        return b""

    def _add_to_digest(self, text: bytes) -> None:
        self._hash_sum += int.from_bytes(hashlib.blake2b(text, digest_size=DIGEST_BYTES).digest(), "big")

    def _count_record(self, record: Mapping[Any, Any], holder: str, depth: int, is_declared: bool = False) -> None:
        """Count the fields of an item, or of a dict or an item inside it. A class names them if `is_declared`."""
        self.places[holder] += 1
        prefix = f"{holder}." if holder else ""
        for key, value in record.items():
            own_name = items.name_of(key)
            name = prefix + own_name
            if name in self._ignored_fields:
                continue
            if is_declared or not items.is_data_key(own_name):
                self._count_value(name, value, holder, depth)
            elif holder:
                # The days of a calendar come and go, but each should have a price. So they are one field, `prices.*`,
                # which has a place for each day.
                any_key = prefix + items.ANY_DATA_KEY
                self.places[prefix] += 1
                self._count_value(any_key, value, prefix, depth)
            elif self._is_in_code(own_name):
                self._count_value(name, value, holder, depth)

    def _count_value(self, name: str, value: Any, holder: str, depth: int) -> None:
        values = self.fields.get(name)
        if values is None:
            if len(self.fields) >= MAX_FIELDS or name in self._ignored_fields:
                return
            values = self.fields[name] = FieldValues(holder)
        if not items.is_filled(value):
            return

        class_ = type(value)
        values.types[class_] = values.types.get(class_, 0) + 1
        if self.items <= SAMPLED_ITEMS:
            values.sample.append(value)
        inner_records = () if class_ in _SCALAR_CLASSES else items.records_in(value)
        if self.keeps_values and not inner_records and len(self.values) < MAX_VALUES:
            self.values.update(comparable(as_json(value)))
        if depth < items.MAX_NAME_PARTS:
            for record in inner_records:
                self._count_record(record, name, depth + 1)


def digest_has_items(digest: bytes) -> bool:
    """Return whether the output with this digest had any items."""
    return digest.startswith(_WITH_ITEMS)


@cache
def type_name(class_: type) -> str:
    """Return the name by which types are compared. A price of 10 has the same type as one of 10.5."""
    for base, name in TYPE_NAMES.items():
        if issubclass(class_, base):
            return name
    return class_.__name__


def as_json(value: Any, ignored_fields: Collection[str] = ()) -> Any:
    """Return a copy of a value that JSON can hold, with such values as dates and decimals as text."""
    return items.plain(items.without(items.encode(value), ignored_fields))
