"""Tell the differences in a page's JSON that matter from those that don't.

Reads of JSON aren't tracked, so every path that differs is found: the new price, but also a new `requestId`. The price
has reached the items, so it is listed first. The id differs on every page, so only `changes --all` lists it.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..health.checks import NEARLY_ALWAYS
from ..json_data import Scalar, comparable
from .diff import Difference

MAX_PATHS = 1000  # of each callback
MIN_PAGES = 2

_INDEX = re.compile(r"\[\d+\]")
_NUMBER = re.compile(r'"?\W?\d{1,9}([.,]\d+)*"?')  # such as a price; a timestamp is longer


def general_path(query: str) -> str:
    """Return a path without its indexes, such as `$.books[*].price`."""
    return _INDEX.sub("[*]", query)


def has_reached_items(difference: Difference, item_values: Collection[Scalar]) -> bool:
    """Return whether a new value stands in the page's items. What a selector has read is taken to do so."""
    if not difference.is_in_json:
        return True
    if difference.new is None:
        return False
    try:
        value = json.loads(difference.new)
    except (ValueError, RecursionError):  # words of ours, such as "in another order"
        return False
    members = list(value.values()) if isinstance(value, dict) else value
    return any(member in item_values for member in comparable(members))


def most_telling_first(differences: Sequence[Difference], item_values: Collection[Scalar]) -> list[Difference]:
    """Return a page's differences with those that have reached its items first."""
    return sorted(differences, key=lambda difference: not has_reached_items(difference, item_values))


def without_noise(details: list[dict[str, Any]], noisy_paths: Collection[str]) -> list[dict[str, Any]]:
    """Return a changed page's details without those at noisy paths. If that would be all, one of them is no noise."""
    kept = [detail for detail in details if general_path(detail["query"]) not in noisy_paths]
    return kept or details


@dataclass
class _OfCallback:
    pages: int = 0
    idle_on: Counter[str] = field(default_factory=Counter)  # on how many pages each path differed to no visible effect


class NoiseMeter:
    """Finds the paths that differ on nearly every page of a callback, without reaching its items."""

    def __init__(self) -> None:
        self._callbacks: dict[str, _OfCallback] = {}
        self._idle_numbers: set[str] = set()  # paths whose values were numbers
        self._proven: set[str] = set()  # paths that have differed on a page whose output stayed the same

    def count(
        self, callback: str, differences: Sequence[Difference], item_values: Collection[Scalar], is_unused: bool
    ) -> None:
        """Count a download that has been compared with its old copy."""
        counts = self._callbacks.setdefault(callback, _OfCallback())
        counts.pages += 1
        idle_paths: set[str] = set()
        for difference in differences:
            if not difference.is_in_json or (not is_unused and has_reached_items(difference, item_values)):
                continue
            path = general_path(difference.query)
            if path in counts.idle_on or len(counts.idle_on) + len(idle_paths) < MAX_PATHS:
                idle_paths.add(path)
                if _NUMBER.fullmatch(difference.new or ""):
                    self._idle_numbers.add(path)
        counts.idle_on.update(idle_paths)
        if is_unused:
            self._proven.update(idle_paths)

    def noisy_paths(self) -> set[str]:
        """Return the noisy paths among the pages so far.

        A number needs proof. When every price goes up and the spider divides cents by 100, no item shows the new value.
        """
        found: set[str] = set()
        for counts in self._callbacks.values():
            needed = max(MIN_PAGES, NEARLY_ALWAYS * counts.pages)
            found.update(path for path, pages in counts.idle_on.items() if pages >= needed)
        return found - (self._idle_numbers - self._proven)
