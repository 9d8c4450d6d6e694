"""Items as the monitor knows them: by a digest of their fields, and by their key if BCACHE_ITEM_KEY gives one."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from itemadapter import ItemAdapter, is_item
from parsel import Selector

from ..store.history.deliveries import ITEM_DIGEST_BYTES, ItemRecord
from ..store.history.sightings import CHANGED, NEW

MAX_VERSIONS = 100


@dataclass(frozen=True)
class ItemSeen:
    """An item with a key, which a crawl has just scraped."""

    key: bytes
    key_fields: dict[str, Any]
    fields: dict[str, Any]  # as JSON holds them
    url: str
    page: bytes  # the name of its page


def fields_of(item: Any, ignored: Collection[str]) -> dict[str, Any]:
    """Return the fields of an item that count."""
    fields = item if type(item) is dict else dict(ItemAdapter(item))
    return {name: value for name, value in fields.items() if name not in ignored} if ignored else fields


def text_of(value: Any) -> bytes:
    """Return a value as bytes that are equal for equal values."""
    try:
        return _encode(value).encode()
    except (TypeError, ValueError):  # keys that JSON can't sort or write, or a cycle
        return ascii(value).encode()


def digest_of(text: bytes, salt: bytes) -> bytes:
    """Return the digest under which an item is delivered. The salt is the key that it is filed under."""
    return hashlib.blake2b(text, digest_size=ITEM_DIGEST_BYTES, key=salt).digest()


def as_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of some fields that JSON can hold, with such values as dates and decimals as text."""
    copy = {}
    for name, value in fields.items():
        try:
            copy[str(name)] = json.loads(json.dumps(value, default=_for_people), parse_constant=str)
        except (TypeError, ValueError):
            copy[str(name)] = ascii(value)
    return copy


def next_record(old: ItemRecord | None, seen: ItemSeen, crawl: int) -> tuple[ItemRecord, str | None, list[Any]]:
    """Return an item's new record and, if it is to be listed, its status and its change."""
    version = digest_of(text_of(seen.fields), seen.key).hex()
    key = seen.key_fields
    new = ItemRecord(seen.url, seen.page.hex(), key, seen.fields, [version], [], crawl, True)
    if old is None:
        return new, NEW, [seen.url, key, _differing({}, seen.fields)]
    if old.crawl == crawl:
        new.versions = list(dict.fromkeys([*old.versions, version]))[:MAX_VERSIONS]
        new.earlier_versions, new.is_listed = old.earlier_versions, old.is_listed
    else:
        new.earlier_versions, new.is_listed = old.versions, False
    if new.is_listed or version in new.earlier_versions or not (differing := _differing(old.fields, seen.fields)):
        new.fields = old.fields
        return new, None, []
    new.is_listed = True
    return new, CHANGED, [seen.url, key, differing]


def as_gone(record: ItemRecord) -> list[Any]:
    """Return the change of an item that has gone."""
    return [record.url, record.key, _differing(record.fields, {})]


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[list[Any]]:
    both = ((name, old.get(name), new.get(name)) for name in {**old, **new})
    return [[name, before, after] for name, before, after in both if text_of(before) != text_of(after)]


def _describe(value: Any) -> Any:
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return dict(ItemAdapter(value)) if is_item(value) else repr(value)


def _for_people(value: Any) -> Any:
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return dict(ItemAdapter(value)) if is_item(value) else str(value)


_encode = json.JSONEncoder(sort_keys=True, default=_describe).encode
