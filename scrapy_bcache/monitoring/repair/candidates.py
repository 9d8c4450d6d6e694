"""Write selectors that match an element, and say how brittle each is.

An attribute that is there for machines outlasts an id or a class, and those outlast the layout. So
`span[itemprop="price"]` costs less than `span.price`, and that less than `div > span:nth-of-type(2)`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import combinations, islice, takewhile
from typing import Any

from cssselect import GenericTranslator

Element = Any  # lxml's

MAX_ANCESTORS = 12
MAX_CHILD_STEPS = 4
MAX_LABEL_LENGTH = 40
MAX_CLASSES = 8  # that are looked at, of one element
MAX_PARTS = 10  # that are kept, of one element
# Each further way of naming an element multiplies the candidates, so only the best few are combined.
BEST_OF_AN_ANCHOR = 4  # an ancestor from which a selector starts
BEST_OF_A_HELPER = 2  # any other element that a selector mentions
BEST_SINGLE_CLASSES = 5
BEST_CLASSES_FOR_PAIRS = 3
MAX_OUTER_HEIGHT = 3  # above an anchor, of the element that tells it from others like it

# What each way of naming an element costs.
MEANINGFUL = 0.5  # [itemprop="price"]
ID_DISCOUNT = 0.1  # #price is a little better than .price
NAMED = 1  # .price
TELLING_TAG = 1.2  # h1
LABELLED = 2.5  # th:contains("Price") + td
INCIDENTAL = 3  # [role="note"]
PLAIN_TAG = 3  # span
STYLING = 4  # .text-lg
POSITION = 7  # :nth-of-type(2)
GENERATED = 9  # .css-8h2k1x
SECOND_CLASS = 1
EACH_PART = 0.4
PLAIN_TAG_AMONG_OTHERS = 0.8

_MEANINGFUL_ATTRIBUTE = re.compile(r"itemprop|itemtype|property|name|rel|data-(test|qa|cy|automation)[\w-]*", re.ASCII)
_INCIDENTAL_ATTRIBUTE = re.compile(r"role|type|for|slot|aria-label|data-[\w-]+", re.ASCII)
_TELLING_TAG = re.compile(r"h1|title|main|article|time|address|header|footer|nav|aside|figcaption|\w+-[\w-]+")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_QUOTABLE_VALUE = re.compile(r"[\w :/.-]{1,60}")
_LABEL = re.compile(r"[^\W\d][^\d\"\\\n\t\r]+")  # with no digit, since that would be a value itself
_GENERATED_NAME = re.compile(
    r"""(?x)
    ^(css|sc|jsx|jss|svelte|emotion)- | ^_                              # a build tool's prefix
    | \d{3} | \d[A-Za-z]+\d | [A-Za-z]\d+[A-Za-z] | [_-]\d[A-Za-z]{3}   # digits among letters
    | [a-z][A-Z]{2}[a-z] | [A-Z][a-z]?[A-Z][a-z]?[A-Z][a-z]             # capitals at random
    | (?i:[b-df-hj-np-tv-xz]{6})                                        # no vowel
    """
)
_STYLING_NAME = re.compile(
    r"([mp][trblxyse]?|[wh]|col|text|font|bg|gap|flex|grid|d|align|justify|border|rounded|is|has)(-.*)?"
    r"|row|active|clearfix|container|wrap(per)?|inner|block|relative|hidden|odd|even|first|last"
)


class Joint(Enum):
    """How a part is reached from the one before it. The values are CSS."""

    DESCENDANT = " "
    CHILD = " > "
    NEXT = " + "


_JOINTS_IN_XPATH = {Joint.DESCENDANT: "//", Joint.CHILD: "/", Joint.NEXT: "/following-sibling::*[1]/self::"}


@dataclass(frozen=True)
class Part:
    """One part of a selector, such as `span.price`: a tag, and a condition in CSS and in XPath."""

    tag: str
    css: str
    xpath: str
    cost: float
    joint: Joint = Joint.DESCENDANT

    @property
    def says_nothing(self) -> bool:
        return not self.css and self.cost == PLAIN_TAG

    def as_child(self) -> "Part":
        return replace(self, joint=Joint.CHILD)


Parts = tuple[Part, ...]


@dataclass(frozen=True)
class Candidate:
    """A selector for elements."""

    parts: Parts

    @property
    def cost(self) -> float:
        # A plain tag says nothing by itself, but does little harm beside a part that does.
        of_parts = sum(PLAIN_TAG_AMONG_OTHERS if part.says_nothing else part.cost for part in self.parts)
        if all(part.says_nothing for part in self.parts):
            return of_parts + PLAIN_TAG
        return of_parts + EACH_PART * len(self.parts)

    def css(self) -> str:
        """Return the selector in CSS."""
        return "".join(f"{part.joint.value}{part.tag}{part.css}" for part in self.parts).lstrip()

    def xpath(self) -> str:
        """Return the selector in XPath."""
        return "".join(f"{_JOINTS_IN_XPATH[part.joint]}{part.tag}{part.xpath}" for part in self.parts)


def candidates(element: Element, context: Element) -> list[Candidate]:
    """Return selectors that match this element when asked of the context, the least brittle first."""
    inside_context = takewhile(lambda ancestor: ancestor is not context, element.iterancestors())
    upwards = [element, *islice(inside_context, MAX_ANCESTORS)]
    own_parts = _parts(element)

    found: list[Parts] = [(part,) for part in own_parts]
    found += [(label, _as_next(element)) for label in _labels(element)]
    for height in range(1, len(upwards)):
        found += _from_ancestor(upwards, height, own_parts)
    return sorted(map(Candidate, dict.fromkeys(found)), key=lambda candidate: candidate.cost)


def _from_ancestor(upwards: Sequence[Element], height: int, own_parts: Sequence[Part]) -> Iterator[Parts]:
    """Yield the selectors that go by one ancestor. `upwards` is the element and then its ancestors, innermost first."""
    ancestor = upwards[height]
    anchors = _parts(ancestor)[:BEST_OF_AN_ANCHOR]
    # div.offer span
    yield from ((anchor, part) for anchor in anchors for part in own_parts)

    if height <= MAX_CHILD_STEPS:
        # div.offer > p > span
        for way_down in _ways_down(upwards[:height]):
            yield from ((anchor, *way_down) for anchor in anchors)
        # th:contains("Price") + td span
        for label in _labels(ancestor):
            yield from ((label, _as_next(ancestor), part) for part in own_parts)

    # One of several like blocks is told from the others by what holds it, or by its position: main div.offer span
    above_ancestor = upwards[height + 1 :]
    for higher in above_ancestor[:MAX_OUTER_HEIGHT]:
        for outer in _parts(higher)[:BEST_OF_A_HELPER]:
            yield outer, anchors[0], own_parts[0]
            yield outer, _position(ancestor), own_parts[0]


def _ways_down(upwards: Sequence[Element]) -> Iterator[list[Part]]:
    """Yield the ways down from parent to child to the first of these elements, with at most one position."""
    downward = upwards[::-1]
    plain_steps = [_plain(element).as_child() for element in downward]
    yield plain_steps
    for part in _parts(downward[-1])[:BEST_OF_A_HELPER]:
        yield [*plain_steps[:-1], part.as_child()]
    for index, element in enumerate(downward):
        yield [*plain_steps[:index], _position(element).as_child(), *plain_steps[index + 1 :]]


def _labels(element: Element) -> Iterator[Part]:
    """Yield ways to name the element just before this one, such as the heading of a table's row."""
    before = next(element.itersiblings("*", preceding=True), None)
    if before is None:
        return
    text = "".join(before.itertext()).strip()
    if len(text) <= MAX_LABEL_LENGTH and _LABEL.fullmatch(text) and text.isprintable():
        in_xpath = f"[contains(., {GenericTranslator.xpath_literal(text)})]"
        yield Part(_plain(before).tag, f':contains("{text}")', in_xpath, LABELLED)

    own_parts = _parts(element)
    for part in _parts(before)[:BEST_OF_A_HELPER]:
        if part not in own_parts:  # `a.book + a` is only a way of leaving out the first book.
            yield replace(part, cost=part.cost + INCIDENTAL)


# Naming one element


def _parts(element: Element) -> list[Part]:
    """Return the ways to name an element without looking at any other, the least brittle first."""
    plain = _plain(element)
    parts = [plain, *_by_classes(plain.tag, element.get("class", ""))]
    for name, value in element.items():
        parts += _by_attribute(plain.tag, name, value)
    return sorted(parts, key=lambda part: part.cost)[:MAX_PARTS]


def _by_classes(tag: str, classes: str) -> list[Part]:
    names = [name for name in classes.split() if _IDENTIFIER.fullmatch(name)][:MAX_CLASSES]
    singles = [Part(tag, f".{name}", f'[has-class("{name}")]', _cost_of(name)) for name in names]
    singles.sort(key=lambda part: part.cost)
    pairs = [
        Part(tag, better.css + worse.css, better.xpath + worse.xpath, worse.cost + SECOND_CLASS)
        for better, worse in combinations(singles[:BEST_CLASSES_FOR_PAIRS], 2)
    ]
    return singles[:BEST_SINGLE_CLASSES] + pairs


def _by_attribute(tag: str, name: str, value: str) -> Iterator[Part]:
    if name == "id" and _IDENTIFIER.fullmatch(value):
        yield Part(tag, f"#{value}", f'[@id="{value}"]', _cost_of(value) - ID_DISCOUNT)
        return
    if _MEANINGFUL_ATTRIBUTE.fullmatch(name):
        cost = MEANINGFUL
    elif _INCIDENTAL_ATTRIBUTE.fullmatch(name):
        cost = INCIDENTAL
    else:
        return

    if _QUOTABLE_VALUE.fullmatch(value):
        is_generated = value.isdigit() or _cost_of(value) == GENERATED
        yield Part(tag, f'[{name}="{value}"]', f'[@{name}="{value}"]', GENERATED if is_generated else cost)
    yield Part(tag, f"[{name}]", f"[@{name}]", max(INCIDENTAL, _cost_of(name)))


def _cost_of(name: str) -> float:
    if _GENERATED_NAME.search(name):
        return GENERATED
    return STYLING if _STYLING_NAME.fullmatch(name) else NAMED


def _plain(element: Element) -> Part:
    tag = element.tag if _IDENTIFIER.fullmatch(element.tag) else "*"  # Word's `o:p` can't be written as it is.
    return Part(tag, "", "", TELLING_TAG if _TELLING_TAG.fullmatch(tag) else PLAIN_TAG)


def _as_next(element: Element) -> Part:
    return replace(_plain(element), joint=Joint.NEXT)


def _position(element: Element) -> Part:
    tag = _plain(element).tag
    place = 1 + len(list(element.itersiblings(tag, preceding=True)))
    pseudo_class = "nth-child" if tag == "*" else "nth-of-type"
    return Part(tag, f":{pseudo_class}({place})", f"[{place}]", POSITION)
