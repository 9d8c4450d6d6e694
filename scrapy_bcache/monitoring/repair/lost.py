"""Take from a page's old copy the values that a query gave, before that copy is replaced."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import Any

from parsel import Selector

from ...tracking import ids
from ...tracking.html import soup_query, xpath
from ...tracking.trace import Chain
from ...tracking.views import LXML, SOUP, SOUP_TEXT, parser_of
from ...tracking.walk import Read
from ..changes.diff import Readings
from ..json_data import MAX_VALUE_LENGTH

MAX_MATCHES = 60
MAX_VALUES_OF_A_HOLDER = 6
HOLDER_DEPTH = 3  # of the queries within queries whose values count as a holder's

_TO_STRING = re.compile(r"\s*(string|normalize-space)\(")
_PLAIN_ATTRIBUTE_STEP = re.compile(r"/@[a-z][\w-]*")
_EXTENSION_FUNCTION = re.compile(r"\b(re|set):")  # parsel registers these namespaces, and lxml alone doesn't know them


class Match(Enum):
    """What a query's matches were."""

    TEXT = "text"
    ATTRIBUTE = "attribute"
    ELEMENT = "element"  # whose text was read
    HOLDER = "holder"  # an element that was only looked into, such as a product's card


@dataclass(frozen=True)
class Lost:
    """What a query gave on the old version of a page."""

    kind: Match
    values: list[list[str]]  # of each match that was read, after `squeeze`; only a holder has several
    count: int  # of the matches
    first_only: bool = False  # the spider took the first match and ignored the rest
    path: list[str] = field(default_factory=list)  # the tags down to the first match
    # The XPath expressions that found something in a holder, and whether each found several things.
    inner: dict[str, bool] = field(default_factory=dict)
    attribute: str = ""  # its name, if the matches were attributes

    @property
    def is_of_elements(self) -> bool:
        return self.kind in (Match.ELEMENT, Match.HOLDER)

    @property
    def single_values(self) -> list[str]:
        """The value of each match, unless they are holders."""
        return [value for value, *_ in self.values]

    def to_json(self) -> dict[str, Any]:
        """Return what is stored. There an attribute's kind is its step, such as "@href"."""
        data = {**vars(self), "kind": f"@{self.attribute}" if self.attribute else self.kind.value}
        del data["attribute"]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Lost":
        kind = data["kind"]
        if kind.startswith("@"):
            return cls(**{**data, "kind": Match.ATTRIBUTE, "attribute": kind.removeprefix("@")})
        return cls(**{**data, "kind": Match(kind)})


def squeeze(text: str) -> str:
    """Return a value as it is compared: without its white space, which a redesign changes, and cut short."""
    return "".join(text.split())[:MAX_VALUE_LENGTH]


def string_function_of(query: str) -> str | None:
    """Return the function with which an XPath query turns its match into text, as `string(//h1)` does."""
    found = _TO_STRING.match(xpath.parts(query).expression)
    return found.group(1) if found else None


def lost_values(old: Readings, queries: Chain) -> Lost | None:
    """Return what the last of a chain of queries gave on the old page, or None if nothing of it was read."""
    query = queries[-1]
    answers = old.chains.get(queries, [])
    computed = [answer["value"] for answer in answers if isinstance(answer, dict)]
    if computed:
        return _lost_strings(query, computed)
    return _lost_matches(old, query, [answer for answer in answers if isinstance(answer, list) and answer])


def _lost_strings(query: str, computed: Sequence[Any]) -> Lost | None:
    """What `string()` gave is an element's text. What `count()` or `substring()` gave stands nowhere on the page."""
    texts = [squeeze(value) for value in computed if isinstance(value, str) and value.strip()]
    if not texts or string_function_of(query) is None:
        return None
    return Lost(Match.ELEMENT, [[text] for text in texts[:MAX_MATCHES]], len(texts), first_only=True)


def _lost_matches(old: Readings, query: str, answers: Sequence[list[str]]) -> Lost | None:
    first_only = _takes_the_first(old, query, answers)
    matches = [answer[0] for answer in answers] if first_only else [node for answer in answers for node in answer]
    matches = [node for node in matches if not _is_blank(old, node)]
    used = [node for node in matches if old.is_used(node)][:MAX_MATCHES]
    if not used:
        return None

    first = used[0]
    kind = _kind_of(old, query, used)
    values = [_held_values(old, node) if kind is Match.HOLDER else [_own_text(old, node)] for node in used]
    _document, *steps = ids.element_of(first).split("/")
    return Lost(
        kind=kind,
        values=[of_match for of_match in values if any(of_match)],
        count=len(matches),
        first_only=first_only,
        path=[ids.name_of(step) for step in steps],
        inner=_inner_expressions(old, first) if kind is Match.HOLDER else {},
        attribute=ids.step_of(first).removeprefix("@") if kind is Match.ATTRIBUTE else "",
    )


def _takes_the_first(old: Readings, query: str, answers: Sequence[list[str]]) -> bool:
    """Return whether the spider ignored all but the first match, as `.get()` does. A suggestion may then find more."""
    if parser_of(query) == SOUP and soup_query.parts(query).name in soup_query.FINDS_ONE:
        return True
    others = [node for answer in answers for node in answer[1:]]
    return bool(others) and not any(old.is_used(node) for node in others)


def _is_blank(old: Readings, node: str) -> bool:
    """Return whether a match is only white space, of which a new template has another amount."""
    return ids.is_value(node) and node in old.reads_of and not _own_text(old, node)


def _kind_of(old: Readings, query: str, matches: Sequence[str]) -> Match:
    if not ids.is_value(matches[0]):
        is_each_read = all(_own_text(old, node) for node in matches)
        return Match.ELEMENT if is_each_read else Match.HOLDER
    if parser_of(query) == SOUP:  # It found a string, but a selector for Beautiful Soup can only find its tag.
        return Match.ELEMENT
    return Match.ATTRIBUTE if ids.is_attribute(matches[0]) else Match.TEXT


def _own_text(old: Readings, node: str) -> str:
    """Return a node's text if the node itself was read, and otherwise ""."""
    for read in old.reads_of.get(node, ()):
        if read.step:
            continue
        if ids.is_value(node):
            return squeeze(old.value(node, read) or "")
        if parser_of(read.view) == SOUP:
            return squeeze(old.value(node, Read(SOUP_TEXT, "")) or "")
        return squeeze(_parsed(old, node).xpath("string()").get(""))
    return ""


def _parsed(old: Readings, element: str) -> Selector:
    return Selector(text=old.value(element, Read(LXML, "")) or "", type="html")


def _held_values(old: Readings, holder: str) -> list[str]:
    """Return the first few values that the spider got out of a holder, by which that can be known again."""
    values = filter(None, map(squeeze, _values_within(old, holder, HOLDER_DEPTH)))
    return list(dict.fromkeys(islice(values, MAX_VALUES_OF_A_HOLDER)))


def _values_within(old: Readings, node: str, depth: int) -> Iterator[str]:
    """Yield what was read of a node, and through the queries that were asked of it."""
    text = _own_text(old, node)
    yield text
    for read in old.reads_of.get(node, ()):
        if read.step == f"/{ids.ALL_ATTRIBUTES}":
            attributes = json.loads(old.value(node, read) or "{}")
            # The class and the id are just what a redesign changes.
            yield from (
                value for name, value in attributes.items() if name not in ("class", "id") and isinstance(value, str)
            )
        elif read.step:
            yield old.value(node, read) or ""
        elif not text and read.view == LXML and not ids.is_value(node):
            # Markup with no text, such as an image's, is known by its addresses.
            yield from _parsed(old, node).xpath("//@src | //@href | //@content").getall()

    if depth == 0:
        return
    for answer in old.answers_of.get(node, {}).values():
        if isinstance(answer, list):
            for match in answer[:MAX_VALUES_OF_A_HOLDER]:
                yield from _values_within(old, match, depth - 1)
        elif isinstance(answer["value"], str):
            yield answer["value"]


def _inner_expressions(old: Readings, holder: str) -> dict[str, bool]:
    """Return XPath expressions for what the spider expects in a holder, and whether it expects several of each."""
    expected = {}
    for query, answer in old.answers_of.get(holder, {}).items():
        is_plain_xpath = query.startswith(("css ", "xpath ")) and not _EXTENSION_FUNCTION.search(query)
        if answer and is_plain_xpath:
            expected[xpath.parts(query).expression] = len(answer) > 1
    for read in old.reads_of.get(holder, ()):
        if _PLAIN_ATTRIBUTE_STEP.fullmatch(read.step):
            expected[read.step.removeprefix("/")] = False
    return expected
