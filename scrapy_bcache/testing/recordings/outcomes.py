"""What each page of a recording has yielded in a replay, and how that differs from what is expected."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ...model import items
from ...model.excerpts import around_difference
from ...model.secrets import redact
from ..changes import NO_SUCH_FIELD, Item, as_written, changed_pairs, differing_fields, load_item
from ..replay.results import Error, Results
from ..scrubbing.paths import redact_paths
from .player import Played
from .recording import RecordedPage, Recording, Yielded

MAX_LINES = 20
VALUE_WIDTH = 200
UNREACHED = "the spider no longer reaches this page; see the test of the page that led to it"


@dataclass(frozen=True)
class Outcome:
    """What one page has yielded in a replay."""

    callback: str
    request: str
    place: int
    yielded: Yielded
    as_recorded: Yielded  # the same, in the terms of the recording's format
    link_names: set[str]  # of its requests, as every replay has them
    errors: list[str]
    question: str | None  # the first that the page couldn't answer
    ignored_fields: Collection[str]


Outcomes = dict[RecordedPage, Outcome]  # of the pages that were reached


def outcomes_of(results: Results, recording: Recording) -> Outcomes:
    """Return the outcomes of a replay that had a `Follower` or a `Player` for this recording."""
    played = results.finding(Played)
    ignored_fields = results.facts.ignored_fields
    errors: dict[int, list[str]] = {}
    for number, *error in results.rows("SELECT page, kind, message, line FROM errors"):
        errors.setdefault(number, []).append(str(Error(*error)))
    questions = dict(results.rows("SELECT page, question FROM unanswered WHERE question != '' ORDER BY rowid DESC"))

    outcomes = {}
    for number, callback in results.rows("SELECT number, callback FROM pages"):
        if reached := played.reached.get(number):
            yielded = Yielded(items_of(results, number, recording.redacted), sorted(played.links[number]))
            format_1_items = [items.without(item, ignored_fields) for item in played.format_1_items[number]]
            outcomes[recording.pages[reached.position]] = Outcome(
                callback=callback,
                request=reached.request,
                place=reached.place,
                yielded=yielded,
                as_recorded=Yielded(format_1_items, sorted(played.format_1_links[number]))
                if recording.format == 1
                else yielded,
                link_names=link_names_of(results, number),
                errors=errors.get(number, []),
                question=questions.get(number),
                ignored_fields=ignored_fields,
            )
    return outcomes


def items_of(results: Results, number: int, redacted: Collection[str]) -> list[Item]:
    """Return a page's items, without the ignored fields or the values of these parameters and paths."""
    ignored_fields = results.facts.ignored_fields
    texts = results.rows("SELECT data FROM items WHERE page = ? ORDER BY rowid", number)
    return [load_item(redact_paths(redact(text, redacted), redacted), ignored_fields) for (text,) in texts]


def link_names_of(results: Results, number: int) -> set[str]:
    return {name for (name,) in results.rows("SELECT name FROM links WHERE page = ?", number)}


def faults_of(page: RecordedPage, outcome: Outcome | None) -> list[str]:
    """Return why a page's test fails, or nothing if it passes."""
    if outcome is None:
        return [UNREACHED]
    if outcome.question:
        kind = "thin" if page.response and page.response.body.thin else "emptied"
        return [f"this {kind} page can't answer {outcome.question}; run pytest --bcache-update to refill it"]
    lines = [*obstacles_in(outcome), *differences(page, outcome)]
    if len(lines) > MAX_LINES:
        return [*lines[:MAX_LINES], f"and {len(lines) - MAX_LINES} more"]
    return lines


def obstacles_in(outcome: Outcome) -> list[str]:
    """Return what no recording can expect."""
    unknown = dict(part for item in outcome.as_recorded.items for part in items.unknown_parts(item))
    cure = "give it a plain value, or list it in BCACHE_IGNORE_FIELDS"
    return [*outcome.errors, *(f"the field {name} holds {reason}; {cure}" for name, reason in unknown.items())]


def differences(page: RecordedPage, outcome: Outcome) -> Iterator[str]:
    """Yield a line for each item and request that isn't as expected."""
    expected = [items.without(item, outcome.ignored_fields) for item in page.expected.items]
    found = outcome.as_recorded.items
    for before, after in changed_pairs(expected, found):
        if before is not None and after is not None:
            for name in differing_fields(expected[before], found[after]):
                yield f"item {after + 1}, {_change_in(name, expected[before], found[after])}"
        elif before is not None:
            yield f"item gone: {_shown(expected[before])}"
        elif after is not None:
            yield f"new item: {_shown(found[after])}"

    expected_requests = set(page.expected.requests)
    found_requests = set(outcome.as_recorded.requests)
    yield from (f"request no longer made: {line}" for line in sorted(expected_requests - found_requests))
    yield from (f"new request: {line}" for line in sorted(found_requests - expected_requests))


def _change_in(name: str, old: Item, new: Item) -> str:
    if name == items.TYPE:
        return f"class: {old.get(name, 'dict')} -> {new.get(name, 'dict')}"
    texts = [as_written(item[name]) if name in item else NO_SUCH_FIELD for item in (old, new)]
    before, after = around_difference(texts[0], texts[1], VALUE_WIDTH)
    return f"{name}: {before} -> {after}"


def _shown(data: Any) -> str:
    text = as_written(data)
    return text if len(text) <= VALUE_WIDTH else f"{text[:VALUE_WIDTH]}..."
