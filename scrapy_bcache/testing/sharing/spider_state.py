"""Notice that the spider has changed, as with `self.seen.add(sku)` or `self.count += 1`.

This runs after every page, so it takes an outline and no copy: the length of a large container, and the outlines of
a small one's parts. It misses a value that is replaced inside a large one, and what is kept outside the spider.
"""

from collections import deque
from collections.abc import Hashable

from scrapy import Spider

ATOMS = frozenset({str, bytes, int, bool, type(None)})
CONTAINERS = (list, set, deque)
MAX_PARTS = 12
MAX_DEPTH = 2


class SpiderState:
    """The attributes of a spider, and those of its classes that can change in place."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._class_attributes = {
            name
            for cls in type(spider).__mro__
            if not cls.__module__.startswith(("scrapy.", "builtins"))
            for name, value in vars(cls).items()
            if not name.startswith("__") and isinstance(value, (dict, int, float, *CONTAINERS))
        }
        self._class_attributes -= {"custom_settings", "start_urls", "allowed_domains"}
        self._outlines = self._take()

    def changes(self) -> list[str]:
        """Return the names of the attributes that have changed since the last call."""
        before, now = self._outlines, self._take()
        if now == before:
            return []
        self._outlines = now
        return [name for name in before.keys() | now.keys() if before.get(name) != now.get(name)]

    def _take(self) -> dict[str, Hashable]:
        of_class = {name: getattr(self._spider, name, None) for name in self._class_attributes}
        return {name: _outline(value, MAX_DEPTH) for name, value in {**of_class, **vars(self._spider)}.items()}


def _outline(value: object, depth: int) -> Hashable:
    if type(value) in ATOMS:
        return value
    if isinstance(value, float):
        return repr(value)  # NaN isn't equal to itself.
    if not isinstance(value, (dict, *CONTAINERS)):
        return id(value)
    if depth == 0 or len(value) > MAX_PARTS:
        return len(value)
    parts = value.values() if isinstance(value, dict) else value
    return tuple(_outline(part, depth - 1) for part in parts)
