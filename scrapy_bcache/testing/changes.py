"""Find what differs between two lists of items. The items are data, as `model.items.encode` gives it."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..model import items
from ..model.pairing import Marks, Pair, pair_up

Item = dict[str, Any]
NO_SUCH_FIELD = "(no such field)"  # is shown in the place of a value, where `null` would read like None


def load_item(text: str, ignored_fields: Collection[str]) -> Item:
    """Return an item of a replay's results, without the fields that don't count."""
    data = items.without(json.loads(text), ignored_fields)
    # Scrapy takes whatever isn't a request for an item.
    return data if isinstance(data, dict) else {items.VALUE: data}


def changed_pairs(old: Sequence[Item], new: Sequence[Item], by_place: bool = True) -> Iterator[Pair]:
    """Yield the positions of the items that have changed, with None for the partner of one that is new or gone.

    With `by_place`, two items that have no value in common are still taken for one, if they stand in one place.
    """
    old_marks = [_marks(item) for item in old]
    new_marks = [_marks(item) for item in new]
    for pair in pair_up(old_marks, new_marks, may_pair_by_place=lambda _old, _new: by_place):
        if pair.old is None or pair.new is None or old_marks[pair.old] != new_marks[pair.new]:
            yield pair


def differing_fields(old: Item, new: Item) -> list[str]:
    """Return the fields that have different values in two items, or that one of them lacks."""
    return [name for name in {**old, **new} if _text_of(old, name) != _text_of(new, name)]


def is_filled(data: Any) -> bool:
    """Return whether a field of an item has a value."""
    return items.is_filled(items.plain(data) if isinstance(data, dict) else data)


def as_written(data: Any) -> str:
    """Return data for people: as JSON, but with a type as in Python, such as `Decimal("1.50")`."""
    if isinstance(data, list):
        return f"[{', '.join(map(as_written, data))}]"
    if not isinstance(data, dict):
        return json.dumps(data, ensure_ascii=False)
    if items.UNKNOWN in data:
        return f"<{data.get(items.TYPE)}>"
    if items.VALUE in data:
        content = as_written(data[items.VALUE])
    else:
        fields = (f"{as_written(name)}: {as_written(value)}" for name, value in data.items() if name != items.TYPE)
        content = f"{{{', '.join(fields)}}}"
    return f"{data[items.TYPE]}({content})" if items.TYPE in data else content


def _marks(item: Item) -> Marks:
    return tuple((name, items.canonical(item[name])) for name in sorted(item))


def _text_of(item: Item, name: str) -> str | None:
    return items.canonical(item[name]) if name in item else None
