"""Find the elements of a new page in which the old values stand, and say which are most like the old ones."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

from .candidates import Element
from .lost import Lost, Match, squeeze
from .pages import MAX_NEW_MATCHES, BrokenPage, compiled, contents_of, share_held, text_of

MAX_PLACES = 24  # of one value in one context
VALUES_TRIED = 3
VALUES_TRIED_OF_A_HOLDER = 2
MAX_HOLDER_HEIGHT = 8  # the elements, from a value upwards, among which its holder is looked for
MAX_WRAPPERS = 3  # round the lowest element that will do; one of them may have the better name

# The XPath steps from a host to its value. That to an attribute is "/@" and its name.
ITSELF = ""
OWN_TEXT = "/text()"
ALL_TEXT = "//text()"

# Costs, on the scale of those in `candidates`.
OTHER_PATH = 6  # for tags down to the host that have nothing in common with the old ones
OTHER_TAG = 1.5
OTHER_KIND = 6  # such as an attribute where a text was
LOOSE_TEXT = 1
INNER_MISSING = 8  # if nothing that the spider asks of a holder is found in it
INNER_OTHER_NUMBER = 4

_PLAIN_ATTRIBUTE = re.compile(r"[a-z][\w-]*", re.ASCII)


class Place(NamedTuple):
    """Where an old value stands."""

    element: Element
    ending: str  # the XPath step from the element to the value


class Host(NamedTuple):
    """A place that a suggestion may select, with the element that the query is asked of."""

    element: Element
    ending: str
    context: Element


def hosts_in(page: BrokenPage) -> Iterator[Host]:
    """Yield each place of one old value on a page."""
    # The longest values are the least likely to stand anywhere else. If one has gone, the next will do.
    longest_first = sorted(page.lost.values, key=lambda values: -sum(map(len, values)))
    seen: set[Place] = set()
    for values in longest_first[:VALUES_TRIED]:
        for context in page.contexts[:MAX_NEW_MATCHES]:
            for place in islice(_places(context, values, page.lost), MAX_PLACES):
                if place.element is not context and place.element.tag != "body" and place not in seen:
                    seen.add(place)
                    yield Host(place.element, place.ending, context)
        if seen:
            return


def _places(context: Element, values: Sequence[str], lost: Lost) -> Iterator[Place]:
    """Yield the places of one old match, which is given by its values."""
    if lost.kind is Match.HOLDER:
        yield from _holders(context, values)
        return
    (value,) = values
    if lost.kind is Match.ELEMENT:
        yield from (Place(element, ITSELF) for element in context.iter("*") if text_of(element) == value)
        return
    for place in _occurrences(context, value):
        yield place
        if place.ending == OWN_TEXT and lost.count > 1:
            # The other texts may lie at other depths, as a description's do.
            for element in _with_wrappers(place.element, context):
                yield Place(element, ALL_TEXT)


def _holders(context: Element, values: Sequence[str]) -> Iterator[Place]:
    """Yield the lowest element that has the most of a holder's values, and the few above it."""
    longest_first = sorted(values, key=len, reverse=True)
    for value in longest_first[:VALUES_TRIED_OF_A_HOLDER]:
        for place in _occurrences(context, value, may_span_tags=True):
            upwards = [place.element, *place.element.iterancestors()][:MAX_HOLDER_HEIGHT]
            # Of those that hold as much, `max` gives the first.
            lowest = max(upwards, key=lambda element: share_held(values, contents_of(element)))
            for element in _with_wrappers(lowest, context):
                yield Place(element, ITSELF)


def _with_wrappers(element: Element, context: Element) -> list[Element]:
    """Return an element and its nearest ancestors, as far as they are inside the context."""
    upwards = [element, *islice(element.iterancestors(), MAX_WRAPPERS)]
    return [each for each in upwards if context in each.iterancestors()]


def _occurrences(context: Element, value: str, may_span_tags: bool = False) -> Iterator[Place]:
    """Yield the elements that have a value as a text or an attribute."""
    for element in context.iter("*"):
        own_texts = (element.text, *(child.tail for child in element))
        is_own_text = any(text and squeeze(text) == value for text in own_texts)
        if is_own_text or (may_span_tags and text_of(element) == value):
            yield Place(element, OWN_TEXT)
        for name, text in element.items():
            if squeeze(text) == value and name != "class" and _PLAIN_ATTRIBUTE.fullmatch(name):
                yield Place(element, f"/@{name}")


def unlikeness(host: Host, lost: Lost) -> float:
    """Return a cost that favours, among places with the same value, the one most like the old.

    A product's name stands in its `h1`, but also in the breadcrumbs and in `og:title`.
    """
    path = [element.tag for element in (host.element, *host.element.iterancestors())][::-1]
    cost = OTHER_PATH * (1 - SequenceMatcher(None, lost.path, path).ratio())
    if lost.path[-1:] != path[-1:]:
        cost += OTHER_TAG
    if not lost.is_of_elements and not _is_of_same_kind(host.ending, lost):
        cost += OTHER_KIND
    if host.ending == ALL_TEXT:
        cost += LOOSE_TEXT

    # The spider's queries inside a holder must go on working: a card's wrapper may have two links where it had one.
    for expression, had_several in lost.inner.items():
        found = compiled(expression)(host.element)
        if not found:
            cost += INNER_MISSING / len(lost.inner)
        elif isinstance(found, list) and (len(found) > 1) != had_several:
            cost += INNER_OTHER_NUMBER / len(lost.inner)
    return cost


def _is_of_same_kind(ending: str, lost: Lost) -> bool:
    if lost.kind is Match.ATTRIBUTE:
        return ending == f"/@{lost.attribute}"
    return ending in (OWN_TEXT, ALL_TEXT)
