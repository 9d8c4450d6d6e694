"""Ways to write a selector for one element, each with a cost that says how brittle it is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice, takewhile
from typing import Any

from cssselect import GenericTranslator

DESCENDANT, CHILD, NEXT = " ", " > ", " + "
MAX_ANCESTORS, MAX_CHAIN, MAX_LABEL = 12, 4, 40

# Costs. An attribute that is there for machines outlasts an id or a class, and those outlast the layout.
MEANINGFUL, NAMED, LABELLED, INCIDENTAL, PLAIN_TAG, STYLING, POSITION, GENERATED = 0.5, 1, 2.5, 3, 3, 4, 7, 9

_MEANINGFUL = re.compile(r"itemprop|itemtype|property|name|rel|data-(test|qa|cy|automation)[\w-]*")
_INCIDENTAL = re.compile(r"role|type|for|slot|aria-label|data-[\w-]+")
_TELLING_TAGS = re.compile(r"h1|title|main|article|time|address|header|footer|nav|aside|figcaption|\w+-[\w-]+")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_GENERATED = re.compile(
    r"^(css|sc|jsx|jss|svelte|emotion)-|^_|\d{3}|\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]|[_-]\d[A-Za-z]{3}"
    r"|[a-z][A-Z]{2}[a-z]|[A-Z][a-z]?[A-Z][a-z]?[A-Z][a-z]|(?i:[b-df-hj-np-tv-xz]{6})"
)
_STYLING = re.compile(
    r"([mp][trblxyse]?|[wh]|col|text|font|bg|gap|flex|grid|d|align|justify|border|rounded|is|has)(-.*)?"
    r"|row|active|clearfix|container|wrap(per)?|inner|block|relative|hidden|odd|even|first|last"
)
_quote = GenericTranslator.xpath_literal


@dataclass(frozen=True)
class Part:
    """One part of a selector, such as `span.price`, in CSS and in XPath."""

    tag: str
    css: str
    xpath: str
    cost: float
    joint: str = DESCENDANT  # how it is reached from the part before


@dataclass(frozen=True)
class Candidate:
    """A selector for elements."""

    parts: tuple[Part, ...]

    @property
    def cost(self) -> float:
        # A plain tag says nothing by itself, but does little harm beside a part that does.
        plain = [part for part in self.parts if not part.css and part.cost == PLAIN_TAG]
        return sum(0.8 if part in plain else part.cost for part in self.parts) + (
            PLAIN_TAG if len(plain) == len(self.parts) else 0.4 * len(self.parts)
        )

    def css(self) -> str:
        """Return the selector in CSS."""
        return "".join(f"{part.joint}{part.tag}{part.css}" for part in self.parts).lstrip()

    def xpath(self) -> str:
        """Return the selector in XPath."""
        joints = {DESCENDANT: "//", CHILD: "/", NEXT: "/following-sibling::*[1]/self::"}
        return "".join(f"{joints[part.joint]}{part.tag}{part.xpath}" for part in self.parts)


def candidates(element: Any, context: Any) -> list[Candidate]:
    """Return selectors that match this element when asked of the context, the least brittle first."""
    line = [element, *islice(takewhile(lambda above: above is not context, element.iterancestors()), MAX_ANCESTORS)]
    own = _parts(element)
    found: list[tuple[Part, ...]] = [(part,) for part in own]
    for height, above in enumerate(line):
        anchors = _parts(above)[:4] if height else []
        found += [(anchor, part) for anchor in anchors for part in own]
        if height <= MAX_CHAIN:
            found += [(anchor, *chain) for chain in _chains(line[:height]) for anchor in anchors]
            for label in _labels(above):
                beside = replace(_plain(above), joint=NEXT)
                found += [(label, beside, part) for part in own] if height else [(label, beside)]
        if 0 < height < len(line) - 1:
            # One of several like blocks is told from the others by its position, or by what holds it.
            outer = [part for higher in line[height + 1 : height + 4] for part in _parts(higher)[:2]]
            found += [(first, second, own[0]) for first in outer for second in (*anchors[:1], _position(above))]
    return sorted(map(Candidate, dict.fromkeys(found)), key=lambda candidate: candidate.cost)


def _parts(element: Any) -> list[Part]:
    """Return the ways to name an element without looking at any other, the least brittle first."""
    plain = _plain(element)
    names = [name for name in element.get("class", "").split() if _IDENTIFIER.fullmatch(name)][:8]
    classes = [Part(plain.tag, f".{name}", f'[has-class("{name}")]', _cost_of(name)) for name in names]
    classes.sort(key=lambda part: part.cost)
    parts = [plain, *classes[:5]]
    for first, second in combinations(classes[:3], 2):
        parts.append(Part(plain.tag, first.css + second.css, first.xpath + second.xpath, second.cost + 1))
    for name, value in element.items():
        if name == "id" and _IDENTIFIER.fullmatch(value):
            parts.append(Part(plain.tag, f"#{value}", f'[@id="{value}"]', _cost_of(value) - 0.1))
        elif _MEANINGFUL.fullmatch(name) or _INCIDENTAL.fullmatch(name):
            cost = MEANINGFUL if _MEANINGFUL.fullmatch(name) else INCIDENTAL
            if re.fullmatch(r"[\w :/.-]{1,60}", value):
                is_generated = value.isdigit() or _cost_of(value) == GENERATED
                parts.append(_attribute(plain.tag, name, value, GENERATED if is_generated else cost))
            parts.append(Part(plain.tag, f"[{name}]", f"[@{name}]", max(INCIDENTAL, _cost_of(name))))
    return sorted(parts, key=lambda part: part.cost)[:10]


def _attribute(tag: str, name: str, value: str, cost: float) -> Part:
    return Part(tag, f'[{name}="{value}"]', f'[@{name}="{value}"]', cost)


def _cost_of(name: str) -> float:
    return GENERATED if _GENERATED.search(name) else STYLING if _STYLING.fullmatch(name) else NAMED


def _plain(element: Any) -> Part:
    tag = element.tag if _IDENTIFIER.fullmatch(element.tag) else "*"
    return Part(tag, "", "", NAMED + 0.2 if _TELLING_TAGS.fullmatch(tag) else PLAIN_TAG)


def _position(element: Any) -> Part:
    tag = _plain(element).tag
    place = 1 + sum(1 for _ in element.itersiblings(tag, preceding=True))
    return Part(tag, f":nth-{'child' if tag == '*' else 'of-type'}({place})", f"[{place}]", POSITION)


def _chains(line: list[Any]) -> Iterator[list[Part]]:
    """Yield the ways down from parent to child to the first of these elements, with at most one position."""
    downward = line[::-1]
    chain = [replace(_plain(element), joint=CHILD) for element in downward]
    if chain:
        yield chain
        yield from ([*chain[:-1], replace(part, joint=CHILD)] for part in _parts(line[0])[:2])
    for at, element in enumerate(downward):
        yield [*chain[:at], replace(_position(element), joint=CHILD), *chain[at + 1 :]]


def _labels(element: Any) -> Iterator[Part]:
    """Yield ways to name the element just before this one, such as the heading of a table's row."""
    before = next(element.itersiblings("*", preceding=True), None)
    if before is not None:
        text = "".join(before.itertext()).strip()
        if len(text) <= MAX_LABEL and re.fullmatch(r"[^\W\d][^\d\"\\\n\t\r]+", text) and text.isprintable():
            yield Part(_plain(before).tag, f':contains("{text}")', f"[contains(., {_quote(text)})]", LABELLED)
        # `a.book + a` is only a way of leaving out the first book.
        others = [part for part in _parts(before)[:2] if part not in _parts(element)]
        yield from (replace(part, cost=part.cost + INCIDENTAL) for part in others)
