"""Find the JSON in a page, and find out where in it some values stand, or have moved to.

A *column* is all the values at one JMESPath, such as `data.products[*].price`. While a field is healthy, `sources_of`
learns the columns that it is taken from. When it fails on a page, `moves` looks for the old copy's values among the new
copy's columns, and in the end `suggest` lets all those pages vote.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from ..model.embedded import split

MAX_MEMBERS, MAX_NODES, MAX_VALUE_LENGTH, MAX_CANDIDATES = 60, 50_000, 200, 12
# A suggestion must give this share of the old values. A page agrees with it if it gives the second share.
MIN_AGREEMENT, PAGE_AGREES = 0.65, 0.75
MIN_LEAD = 0.02  # in likeness to the old path, over another path that gives the same values

_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")

Columns = dict[str, list[Any]]
# What one page shows: the path at which the old values were, and the share of them that each new path gives.
Moves = tuple[str, dict[str, float]]


def columns_of(texts: Iterable[str]) -> Columns:
    """Return the values at each path of the JSON in some texts, as they are compared. Long lists are cut short."""
    columns: Columns = {}
    todo = [("", document) for text in texts for document in split(text)[0]]
    for path, value in islice(todo, MAX_NODES):
        if isinstance(value, list):
            todo += [(path + "[*]", member) for member in value[:MAX_MEMBERS]]
        elif not isinstance(value, dict):
            columns.setdefault(path, []).extend(comparable(value))
        elif all(isinstance(member, dict) and re.search(r"\d\d|\b\d", name) for name, member in value.items()):
            # Its keys are ids, so it is a list in all but form.
            todo += [(f"{path}.*[]".lstrip("."), member) for member in islice(value.values(), MAX_MEMBERS)]
        else:
            todo += [(f"{path}.{_quoted(name)}".lstrip("."), member) for name, member in value.items()]
    return columns


def comparable(value: Any) -> Iterator[Any]:
    """Yield a value, or a list's members, so that it equals what a spider makes of it with `strip` or `float`."""
    if isinstance(value, list | tuple):
        yield from (one for member in value[:MAX_MEMBERS] if not isinstance(member, list) for one in comparable(member))
    elif value is not None and not isinstance(value, dict) and (text := str(value).strip()[:MAX_VALUE_LENGTH]):
        yield float(text) if _NUMBER.fullmatch(text) else text


def sources_of(name: str, values: Sequence[Any], columns: Columns) -> list[str]:
    """Return the paths that a field with these values may have been taken from, the likeliest first."""
    wanted = [one for value in values for one in comparable(value)]
    paths = [path for path, column in columns.items() if wanted and wanted[0] in column]
    paths = [path for path in paths if _share(wanted, columns[path]) >= PAGE_AGREES]
    paths = [path for path in paths if len(columns[path]) == len(wanted)] or paths
    return sorted(paths, key=lambda path: -_likeness(name, path))[:MAX_CANDIDATES]


def likeliest(votes: Counter[str]) -> list[str]:
    """Return those of a field's sources that fitted on the most pages."""
    return [path for path, pages in votes.items() if pages == max(votes.values())][:MAX_CANDIDATES]


def moves(sources: Sequence[str], old: Columns, new: Columns) -> Moves | None:
    """Return where the values of the first source that a page has lost may be now, or None if it has lost none.

    Only paths that are new count. One that had the same values all along, as a list price may, is something else.
    """
    was = next((path for path in sources if new and old.get(path) and not new.get(path)), None)
    if was is None:
        return None
    values = old[was]
    shares = {
        path: round(_share(values, column), 2)
        for path, column in new.items()
        if not old.get(path) and len(values) <= 2 * len(column) <= 4 * len(values)
    }
    likeliest = sorted(filter(shares.get, shares), key=lambda path: (-round(shares[path], 1), -_likeness(was, path)))
    return was, {path: shares[path] for path in likeliest[:MAX_CANDIDATES]}


def suggest(pages: Iterable[Moves]) -> tuple[str, str | None, int, int] | None:
    """Return the old path, the new one if any is good, and the numbers of pages checked and of those that agree."""
    by_source: dict[str, list[dict[str, float]]] = {}
    for was, shares in pages:
        by_source.setdefault(was, []).append(shares)
    if not by_source:
        return None
    was, votes = max(by_source.items(), key=lambda source: len(source[1]))
    totals = {path: sum(shares.get(path, 0) for shares in votes) for path in {p for shares in votes for p in shares}}
    needed = agreement_needed(len(votes))
    good = sorted(((_likeness(was, path), path) for path in totals if totals[path] >= needed), reverse=True)
    if not good or (good[1:] and good[0][0] - good[1][0] < MIN_LEAD):
        return was, None, 0, 0
    return was, good[0][1], len(votes), sum(shares.get(good[0][1], 0) >= PAGE_AGREES for shares in votes)


def agreement_needed(pages: int) -> float:
    """Return how many pages' worth of old values a suggestion must give. Any one page's may have changed."""
    return min(MIN_AGREEMENT * pages, max(pages - 1, MIN_AGREEMENT))


def _share(values: Sequence[Any], column: Sequence[Any]) -> float:
    return (Counter(values) & Counter(column)).total() / len(values)


def _likeness(old: str, new: str) -> float:
    """Return how alike two paths are, by their words, and most of all by the last."""
    first, second = (re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path).lower()) for path in (old, new))
    return SequenceMatcher(None, first, second).ratio() + (first[-1:] == second[-1:])


def _quoted(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else json.dumps(name)
