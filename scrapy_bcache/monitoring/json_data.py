"""Find out where in a page's JSON some values stand, or have moved to.

A *column* is all the values at one JMESPath, such as `data.products[*].price`. While a field is healthy, `sources_of`
learns the columns that it is taken from. When it fails on a page, `moves` looks for the old copy's values among the new
copy's columns, and in the end `suggest` lets all those pages vote.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Any, NamedTuple

from ..model.embedded import MAX_LENGTH, SCRIPT, split
from ..model.head import HTML
from ..store.entry import Entry
from ..tracking.walk import Read
from .changes.diff import Readings

MAX_MEMBERS = 60  # of a list
MAX_NODES = 50_000  # of a page
MAX_VALUE_LENGTH = 200
MAX_CANDIDATES = 12

MIN_AGREEMENT = 0.65  # a suggestion must give this share of the old values
PAGE_AGREES = 0.75  # a page agrees with a suggestion that gives this share of its own
MIN_LEAD = 0.02  # in likeness to the old path, over another path that gives the same values

_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")
_ID = re.compile(r"\d\d|\b\d")  # in "sku42" and "Product:7", but not in "h1"
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")

Scalar = str | float  # a value as it is compared
Columns = dict[str, list[Scalar]]  # by path


class Moves(NamedTuple):
    """What one page shows of where a field's values have gone."""

    old_path: str
    shares: dict[str, float]  # of the old values that each new path gives


class PathSuggestion(NamedTuple):
    """Where a field's values were and, if any path is good enough, where they are now."""

    old_path: str
    new_path: str | None = None
    checked: int = 0  # pages
    agreeing: int = 0


# Finding the JSON


def texts_of(entry: Entry, readings: Readings | None = None) -> list[str]:
    """Return the texts that may hold a page's JSON: the values that were read, or its scripts, or its body."""
    if readings is not None and not readings.trace.whole:
        reads = readings.trace.named.reads
        return [readings.value(node, Read(view, "")) or "" for view, nodes in reads.items() for node in nodes]
    if entry.size > MAX_LENGTH or entry.head.kind == "binary":
        return []
    encoding = "utf-8" if entry.is_trimmed else entry.head.encoding or "utf-8"
    text = entry.body.decode(encoding, "replace").lstrip("\ufeff")
    scripts = SCRIPT.findall(text) if entry.head.kind == HTML else []
    return scripts or [text]


def columns_of(texts: Iterable[str]) -> Columns:
    """Return the values at each path of the JSON in some texts. Long lists are cut short."""
    columns: Columns = {}
    waiting = deque(("", document) for text in texts for document in split(text).documents)
    for _ in range(MAX_NODES):
        if not waiting:
            break
        path, value = waiting.popleft()
        if isinstance(value, list):
            waiting.extend((path + "[*]", member) for member in value[:MAX_MEMBERS])
        elif not isinstance(value, dict):
            columns.setdefault(path, []).extend(comparable(value))
        elif _is_keyed_by_ids(value):
            # In JMESPath, `*` takes an object's values, and `[]` makes one flat list of them.
            waiting.extend((_below(path, "*[]"), member) for member in islice(value.values(), MAX_MEMBERS))
        else:
            waiting.extend((_below(path, _quoted(key)), member) for key, member in value.items())
    return columns


def _is_keyed_by_ids(value: dict[str, Any]) -> bool:
    """Return whether an object is a list in all but form, such as `{"Product:12": {...}, "Product:13": {...}}`."""
    return all(isinstance(member, dict) and _ID.search(key) for key, member in value.items())


def _below(path: str, step: str) -> str:
    return f"{path}.{step}" if path else step


def _quoted(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else json.dumps(key)


def comparable(value: Any) -> Iterator[Scalar]:
    """Yield a JSON value, or a list's members, so that it equals what a spider makes of it with `strip` or `float`."""
    members = value[:MAX_MEMBERS] if isinstance(value, list) else [value]
    for member in members:
        if member is None or isinstance(member, dict | list):
            continue
        if text := str(member).strip()[:MAX_VALUE_LENGTH]:
            yield float(text) if _NUMBER.fullmatch(text) else text


# While a field is healthy


def sources_of(name: str, values: Sequence[Any], columns: Columns) -> list[str]:
    """Return the paths that a field with these JSON values may have been taken from, the likeliest first."""
    wanted = [member for value in values for member in comparable(value)]
    if not wanted:
        return []
    # To look for the first value is a quick way of ruling out most columns.
    paths = [path for path, column in columns.items() if wanted[0] in column and _share(wanted, column) >= PAGE_AGREES]
    # Twenty products' prices are likelier to come from a column of twenty than from one of all their variants.
    of_equal_length = [path for path in paths if len(columns[path]) == len(wanted)]
    likeliest_first = sorted(of_equal_length or paths, key=lambda path: -_likeness(name, path))
    return likeliest_first[:MAX_CANDIDATES]


def likeliest(votes: Counter[str]) -> list[str]:
    """Return those of a field's sources that fitted on the most pages."""
    most = max(votes.values(), default=0)
    return [path for path, pages in votes.items() if pages == most][:MAX_CANDIDATES]


# When it has broken


def moves(sources: Sequence[str], old: Columns, new: Columns) -> Moves | None:
    """Return where the values of the first source that a page has lost may be now, or None if it has lost none.

    Only paths that are new count. One that had the same values all along, as a list price may, is something else.
    """
    lost_paths = [path for path in sources if old.get(path) and not new.get(path)]
    if not new or not lost_paths:
        return None
    old_path = lost_paths[0]
    values = old[old_path]

    shares = {}
    for path, column in new.items():
        has_similar_length = len(values) / 2 <= len(column) <= 2 * len(values)
        is_new = not old.get(path)
        if not (has_similar_length and is_new):
            continue
        if share := round(_share(values, column), 2):
            shares[path] = share
    # Of paths that give nearly as much, the one whose name is most like the old comes first.
    ranked = sorted(shares, key=lambda path: (-round(shares[path], 1), -_likeness(old_path, path)))
    return Moves(old_path, {path: shares[path] for path in ranked[:MAX_CANDIDATES]})


def suggest(pages: Sequence[Moves]) -> PathSuggestion:
    """Let the pages on which a field has broken vote on its new path. There must be at least one."""
    ((old_path, _),) = Counter(page.old_path for page in pages).most_common(1)
    voters = [page for page in pages if page.old_path == old_path]
    agreement: dict[str, float] = {}
    for page in voters:
        for path, share in page.shares.items():
            agreement[path] = agreement.get(path, 0) + share

    needed = agreement_needed(len(voters))
    likeness = {path: _likeness(old_path, path) for path in agreement if agreement[path] >= needed}
    if not likeness:
        return PathSuggestion(old_path)
    best, *others = sorted(likeness, key=likeness.__getitem__, reverse=True)
    if any(likeness[best] - likeness[other] < MIN_LEAD for other in others):
        return PathSuggestion(old_path)  # such as `offer.min` and `offer.max`, which are equal today
    agreeing = [page for page in voters if page.shares.get(best, 0) >= PAGE_AGREES]
    return PathSuggestion(old_path, best, len(voters), len(agreeing))


def agreement_needed(pages: int) -> float:
    """Return how many pages' worth of old values a suggestion must give. Any one page's may have changed."""
    usual_need = MIN_AGREEMENT * pages
    if pages <= 1:
        return usual_need
    return min(usual_need, pages - 1)  # So one page of two is enough.


def _share(values: Sequence[Scalar], column: Sequence[Scalar]) -> float:
    """Return the share of some values that a column has."""
    return (Counter(values) & Counter(column)).total() / len(values)


def _likeness(old: str, new: str) -> float:
    """Return how alike two paths are, by their words, and most of all by the last."""
    old_words = _words(old)
    new_words = _words(new)
    likeness = SequenceMatcher(None, old_words, new_words).ratio()
    if old_words[-1:] == new_words[-1:]:
        likeness += 1
    return likeness


def _words(path: str) -> list[str]:
    return _WORD.findall(_CAMEL_HUMP.sub(" ", path).lower())
