"""Put a diff into lines for a terminal, and cut its long values down for JSON."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from humanfriendly.text import pluralize

from ...model import items, timestamps
from ...model.excerpts import around_difference
from ..changes import NO_SUCH_FIELD, as_written
from .findings import Diff, FieldChange, LoneItem, Raised, ValueChange, Verdict
from .selection import Selection

MAX_FIELDS = 30
VALUE_WIDTH = 40
ITEM_WIDTH = 120
JSON_WIDTH = 1000
VERDICT_WORDS = {Verdict.SAME: "same", Verdict.DIFFERENT: "differs", Verdict.INCOMPLETE: "incomplete"}

# Takes out of a text what mustn't be shown. That comes before a value is cut, which could part a secret from its name.
Hide = Callable[[str], str]


def bounded(diff: Diff, hide: Hide) -> Diff:
    """Cut the values in a diff's examples that are very long, such as whole articles, down to where they differ."""
    for change in diff.fields.values():
        for example in change.examples:
            old, new = hide(as_written(example.old)), hide(as_written(example.new))
            if len(old) > JSON_WIDTH or len(new) > JSON_WIDTH:
                example.old, example.new = around_difference(old, new, JSON_WIDTH)
    for lone in diff.examples.new + diff.examples.gone:
        for name, value in lone.item.items():
            if len(text := hide(as_written(value))) > JSON_WIDTH:
                lone.item[name] = _cut(text, JSON_WIDTH)
    return diff


@dataclass(frozen=True)
class Wording:
    """Words the diffs of one command line."""

    hide: Hide
    has_fetched: bool
    selection: Selection

    def lines(self, diff: Diff) -> list[str]:
        """Return all that there is to say of one spider."""
        return [self._counts(diff), *self._details(diff)]

    def rows(self, diffs: Mapping[str, Diff]) -> list[str]:
        """Return a row for each spider, and then the details of those that have any."""
        name_width = max(map(len, diffs))
        verdict_width = max(len(VERDICT_WORDS[diff.verdict]) for diff in diffs.values())
        lines = [
            f"{spider:{name_width}}  {VERDICT_WORDS[diff.verdict]:{verdict_width}}  {self._counts(diff)}"
            for spider, diff in diffs.items()
        ]
        for spider, diff in diffs.items():
            if details := list(self._details(diff)):
                lines += ["", f"{spider}:", *details]
        return lines

    def _counts(self, diff: Diff) -> str:
        scope = "" if self.selection.is_everything else f" on {pluralize(diff.pages, 'chosen page')}"
        return f"{pluralize(diff.items, 'item')}{scope}: {diff.changed} changed, {diff.new} new, {diff.gone} gone"

    def _details(self, diff: Diff) -> Iterator[str]:
        yield from self._fields(diff)
        yield from self._lone_items("New", diff.examples.new)
        yield from self._lone_items("Gone", diff.examples.gone)
        if diff.requests.new:
            yield f"Requests: {diff.requests.new} new, such as {diff.examples.requests_new[0]}"
        if diff.requests.gone:
            yield f"Requests: {diff.requests.gone} no longer made, such as {diff.examples.requests_gone[0]}"
        yield from _exceptions("New exception", diff.errors)
        yield from _exceptions("Exception no longer raised", diff.errors_gone)
        yield from _exceptions("Both sides raise", diff.errors_on_both_sides)
        yield from self._unanswered(diff)
        for what in diff.not_compared:
            yield f"Couldn't compare {what}"

    def _fields(self, diff: Diff) -> Iterator[str]:
        commonest = sorted(diff.fields, key=lambda name: -diff.fields[name].changed)[:MAX_FIELDS]
        labels = {name: "(class)" if name == items.TYPE else name for name in commonest}
        extents = {name: _extent(name, diff.fields[name]) for name in commonest}
        label_width = max(map(len, labels.values()), default=0)
        extent_width = max(map(len, extents.values()), default=0)
        for name in commonest:
            example = diff.fields[name].examples[0]
            values = self._values(name, example)
            yield f"  {labels[name]:{label_width}}  {extents[name]:{extent_width}}  {_spaced(example.url)}{values}"
        if len(diff.fields) > MAX_FIELDS:
            yield f"  and {len(diff.fields) - MAX_FIELDS} more fields, which --json lists"

    def _values(self, name: str, example: ValueChange) -> str:
        if name == items.TYPE:
            return f"{example.old or 'dict'} -> {example.new or 'dict'}"
        old = NO_SUCH_FIELD if example.absent_in == "old" else self._text(example.old)
        new = NO_SUCH_FIELD if example.absent_in == "new" else self._text(example.new)
        old, new = around_difference(old, new, VALUE_WIDTH)
        return f"{old} -> {new}"

    def _lone_items(self, heading: str, examples: list[LoneItem]) -> Iterator[str]:
        for example in examples:
            yield f"{heading}: {_spaced(example.url)}{_cut(self._text(example.item), ITEM_WIDTH)}"

    def _unanswered(self, diff: Diff) -> Iterator[str]:
        if not diff.unanswered:
            return
        cure = "the cache couldn't get or doesn't store them" if self.has_fetched else "--fetch downloads them"
        yield f"Unanswered: {pluralize(diff.unanswered, 'page')}, whose items aren't compared; {cure}"
        for page in diff.examples.unanswered:
            why = f"is trimmed too far for {page.question}" if page.question else "isn't in the cache"
            yield f"  {page.url} {why}"
        if diff.timestamp_parameters:
            yield f"  {timestamps.advice(diff.timestamp_parameters)}"

    def _text(self, data: Any) -> str:
        return self.hide(as_written(data))


def _extent(name: str, change: FieldChange) -> str:
    if name == items.TYPE:
        return f"changed on {change.changed}"
    if change.status == "new":
        return f"new, filled {change.filled_after}"
    if change.status == "gone":
        return f"gone, was filled {change.filled_before}"

    filled = f"filled {change.filled_before} -> {change.filled_after}"
    emptied_or_filled = abs(change.filled_before - change.filled_after)
    if emptied_or_filled == change.changed:
        return filled
    if emptied_or_filled:
        return f"changed on {change.changed}, {filled}"
    return f"changed on {change.changed}"


def _exceptions(heading: str, exceptions: list[Raised]) -> Iterator[str]:
    for raised in exceptions:
        yield f"{heading} on {pluralize(raised.pages, 'page')}, such as {raised.url or 'start()'}"
        yield f"  {_spaced(raised.line)}{raised.error}"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width] + "..."


def _spaced(text: str) -> str:
    return f"{text}  " if text else ""
