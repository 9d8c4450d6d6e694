"""What a page exercises: "this selector matched", "this field was empty", "this line followed that one"."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

from scrapy.http import Response

from ...model import items
from ...tracking.callers import is_library_file
from ...tracking.document import describe
from ...tracking.trace import Trace
from ..changes import Item, is_filled

SHORT_VALUE = 40  # characters; the punctuation of a longer one says little
SAMPLED_MEMBERS = 5
SAMPLED_FIELDS = 20
BYTES_OF_A_NODE = 25
SPACINGS = ("padded", "lines")


class Aspect(Enum):
    """What a feature is about."""

    FLOW = auto()  # a status, and whether there are items or requests
    BRANCH = auto()
    SELECTOR = auto()
    FIELD = auto()
    SPACING = auto()  # white space in a value, which is what most clean-ups are for
    VARIETY = auto()  # anything else that a clean-up might treat differently, such as a comma in a price


class Feature(NamedTuple):
    aspect: Aspect
    text: str


class Features(NamedTuple):
    """The features of a response."""

    found: frozenset[Feature]
    size: int  # of what is read of it, so that the same pages are chosen however much of them is kept

    @classmethod
    def of(cls, found: set[Feature], body: bytes, trace: Trace | None) -> "Features":
        if trace is None or trace.whole:
            return cls(frozenset(found), len(body))
        values = [value for nodes in trace.reads.values() for value in nodes.values()]
        return cls(frozenset(found), sum(BYTES_OF_A_NODE + len(str(value)) for value in values))


class Branches:
    """Notes the branches of the project's code that each page takes."""

    def __init__(self, page_of: Callable[[Response], int | None]) -> None:
        self._page_of = page_of
        self._taken: defaultdict[int | None, set[str]] = defaultdict(set)

    def start(self) -> None:
        sys.settrace(self._called)

    def stop(self) -> None:
        sys.settrace(None)

    def take(self, page: int) -> set[Feature]:
        """Return a page's features, and forget them."""
        return {Feature(Aspect.BRANCH, branch) for branch in self._taken.pop(page, ())}

    def _called(self, frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if is_library_file(file) or file.startswith("<"):
            return None
        taken = self._taken[self._page_at(frame)]
        last_line = frame.f_lineno

        def step(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last_line
            taken.add(f"{file} {last_line} {event} {frame.f_lineno}")
            last_line = frame.f_lineno
            return step

        return step

    def _page_at(self, frame: FrameType | None) -> int | None:
        """Return the page of the response that the nearest calling function was given."""
        while frame is not None:
            for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
                if isinstance(value := frame.f_locals.get(name), Response):
                    return self._page_of(value)
            frame = frame.f_back
        return None


def features_of(status: int, trace: Trace | None) -> set[Feature]:
    """Return the features of a response whose callback has ended."""
    found = {Feature(Aspect.FLOW, f"status {status}")}
    if trace is None:
        return found
    for chain, answers in trace.chains().items():
        query = ".".join(map(describe, chain))
        for answer in answers:
            has_matched = bool(answer if isinstance(answer, list) else answer["value"])
            found.add(Feature(Aspect.SELECTOR, f"{query} {has_matched}"))
            if isinstance(answer, list) and answer:
                found.add(Feature(Aspect.VARIETY, f"{query} {_few_or_many(answer)}"))
                for node in answer[:SAMPLED_MEMBERS]:
                    for view in trace.reads:
                        found.update(_variety(query, trace.value(view, node)))
    return found


def features_of_output(page_items: Sequence[Item], has_requests: bool) -> set[Feature]:
    found = {
        Feature(Aspect.FLOW, f"items {_few_or_many(page_items)}"),
        Feature(Aspect.FLOW, f"requests {has_requests}"),
    }
    for item in page_items:
        found.add(Feature(Aspect.VARIETY, f"fields {sorted(item)} {item.get(items.TYPE)}"))
        for name, value in item.items():
            if name != items.TYPE:
                found.add(Feature(Aspect.FIELD, f"{name} {is_filled(value)}"))
                found.update(_variety(name, items.plain(value)))
    return found


def _few_or_many(members: Sequence[Any]) -> int:
    return min(len(members), 2)


def _variety(subject: str, value: Any) -> Iterator[Feature]:
    for shape in _shapes(value):
        aspect = Aspect.SPACING if shape.endswith(SPACINGS) else Aspect.VARIETY
        yield Feature(aspect, f"{subject} {shape}")


def _shapes(value: Any) -> Iterator[str]:
    """Yield what a clean-up might treat differently in a value."""
    yield type(value).__name__
    if isinstance(value, dict):
        for name, part in list(value.items())[:SAMPLED_FIELDS]:
            yield from (f"{name} {shape}" for shape in _shapes(part))
    elif isinstance(value, list):
        yield f"list of {_few_or_many(value)}"
        for member in value[:SAMPLED_MEMBERS]:
            yield from (f"each {shape}" for shape in _shapes(member))
    elif isinstance(value, str):
        yield from _shapes_of_text(value)
    elif isinstance(value, int | float):
        yield f"positive {value > 0} zero {value == 0} large {abs(value) >= 1000} whole {value % 1 == 0}"


def _shapes_of_text(text: str) -> Iterator[str]:
    if text != text.strip():
        yield "padded"
    if "\n" in text:
        yield "lines"
    if not text.isascii():
        yield "not ASCII"
    yield f"length {len(text).bit_length() // 3}"
    if len(text) <= SHORT_VALUE:
        yield from re.findall(r"[^\w\s]|\xa0", text)
