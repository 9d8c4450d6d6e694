"""Suggest a selector in the place of a broken one, by finding its old values in the new pages.

During the crawl, `lost_values` takes them from the old copy's trace. Later, in `suggestion_for`, a few of the new pages
propose `candidates`, each with a cost that says how brittle it is, and then every page votes on those.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import chain, combinations, islice, takewhile
from typing import Any

from cssselect import GenericTranslator
from lxml import etree
from parsel import Selector, css2xpath

from ..tracking import ids
from ..tracking.document import Document
from ..tracking.html import soup_query, xpath
from ..tracking.trace import Chain
from ..tracking.views import LXML, SOUP, SOUP_TEXT, parser_of
from ..tracking.walk import Read
from .changes.diff import Readings, evaluate
from .json_data import MAX_VALUE_LENGTH, MIN_AGREEMENT, PAGE_AGREES, agreement_needed

# What a query's matches were. An attribute is "@" and its name. A holder is an element that was only looked into.
TEXT_NODE, ELEMENT, HOLDER = "text", "element", "holder"
# How the suggestion is to be written.
CSS, XPATH, SOUP_SIEVE = "css", "xpath", "soup"

MAX_MATCHES = 60
SAMPLE_PAGES, PROPOSING_PAGES, MAX_HOSTS, MAX_TRIES, KEPT_A_HOST = 6, 2, 6, 400, 3
# A suggestion must find something on this share of the pages.
MIN_COVERAGE = 0.9
# It may find too much, or miss a value that is still there, on at most this share.
MAX_INEXACT = 0.25
MAX_COST = 19
# Old values that are shorter than this, all together, could stand anywhere by chance.
MIN_EVIDENCE = 4
MAX_VALUES_A_HOLDER = 6
_TO_STRING = re.compile(r"\s*(string|normalize-space)\(")


# The old values


@dataclass(frozen=True)
class Lost:
    """What a query gave on the old version of a page."""

    kind: str
    values: list[list[str]]  # of each match that was read, after `squeeze`; only a holder has several
    count: int  # of the matches
    first_only: bool = False  # the spider took the first match and ignored the rest
    path: list[str] = field(default_factory=list)  # the tags down to the first match
    # The XPath expressions that found something in a holder, and whether each found several things.
    inner: dict[str, bool] = field(default_factory=dict)


def squeeze(text: str) -> str:
    """Return a value as it is compared: without its white space, which a redesign changes, and cut short."""
    return "".join(text.split())[:MAX_VALUE_LENGTH]


def lost_values(old: Readings, queries: Chain) -> Lost | None:
    """Return what a query gave on the old page, or None if nothing of it was read."""
    answers = old.chains.get(queries, [])
    if texts := [squeeze(a["value"]) for a in answers if isinstance(a, dict) and isinstance(a["value"], str)]:
        texts = [text for text in texts if text]
        is_plain = texts and _TO_STRING.match(xpath.parts(queries[-1])[0])
        return Lost(ELEMENT, [[t] for t in texts[:MAX_MATCHES]], len(texts), True) if is_plain else None
    lists = [answer for answer in answers if isinstance(answer, list) and answer]
    first_only = _takes_the_first(old, queries[-1], lists)
    nodes = [node for answer in lists for node in answer[: 1 if first_only else None]]
    nodes = [node for node in nodes if not (ids.is_value(node) and node in old.reads_of and not _own_text(old, node))]
    used = [node for node in nodes if node in old.reads_of or node in old.answers_of][:MAX_MATCHES]
    if not used:
        return None
    kind = _kind(old, queries[-1], used)
    values = [_held_values(old, node) if kind == HOLDER else [_own_text(old, node)] for node in used]
    path = [ids.name_of(step) for step in ids.element_of(used[0]).split("/")[1:]]
    inner = _inner_expressions(old, used[0]) if kind == HOLDER else {}
    return Lost(kind, [found for found in values if any(found)], len(nodes), first_only, path, inner)


def _takes_the_first(old: Readings, query: str, answers: list[list[str]]) -> bool:
    if parser_of(query) == SOUP and soup_query.parts(query)[0] in soup_query.FINDS_ONE:
        return True
    others = [node for answer in answers for node in answer[1:]]
    return bool(others) and not any(node in old.reads_of or node in old.answers_of for node in others)


def _kind(old: Readings, query: str, nodes: list[str]) -> str:
    if not ids.is_value(nodes[0]):
        return ELEMENT if all(_own_text(old, node) for node in nodes) else HOLDER
    step = ids.step_of(nodes[0])
    return ELEMENT if parser_of(query) == SOUP else step if step.startswith("@") else TEXT_NODE


def _own_text(old: Readings, node: str) -> str:
    """Return a node's text if the node itself was read, and otherwise ""."""
    for view, step in old.reads_of.get(node, ()):
        if not step and (ids.is_value(node) or parser_of(view) == SOUP):
            return squeeze(old.value(node, Read(view if ids.is_value(node) else SOUP_TEXT, "")) or "")
        if not step:
            return squeeze(_parsed(old, node).xpath("string()").get(""))
    return ""


def _parsed(old: Readings, element: str) -> Selector:
    return Selector(text=old.value(element, Read(LXML, "")) or "", type="html")


def _held_values(old: Readings, node: str) -> list[str]:
    values = (squeezed for value in _values_within(old, node, 3) if (squeezed := squeeze(value)))
    return list(dict.fromkeys(islice(values, MAX_VALUES_A_HOLDER)))


def _values_within(old: Readings, node: str, depth: int) -> Iterator[str]:
    """Yield what was read of a node, and through the queries that were asked of it."""
    yield (text := _own_text(old, node))
    for view, step in old.reads_of.get(node, ()):
        if step == f"/{ids.ALL_ATTRIBUTES}":
            attributes = json.loads(old.value(node, Read(view, step)) or "{}")
            yield from (v for name, v in attributes.items() if name not in ("class", "id") and isinstance(v, str))
        elif step:
            yield old.value(node, Read(view, step)) or ""
        elif not text and view == LXML and not ids.is_value(node):
            yield from _parsed(old, node).xpath("//@src | //@href | //@content").getall()
    for answer in old.answers_of.get(node, {}).values() if depth else ():
        if isinstance(answer, list):
            for match in answer[:MAX_VALUES_A_HOLDER]:
                yield from _values_within(old, match, depth - 1)
        elif isinstance(answer["value"], str):
            yield answer["value"]


def _inner_expressions(old: Readings, holder: str) -> dict[str, bool]:
    """Return XPath expressions for what the spider expects in a holder, and whether it expects several of each."""
    expected = {
        xpath.parts(query)[0]: len(answer) > 1
        for query, answer in old.answers_of.get(holder, {}).items()
        if answer and query.startswith(("css ", "xpath ")) and not re.search(r"\b(re|set):", query)
    }
    steps = (step[1:] for _, step in old.reads_of.get(holder, ()) if re.fullmatch(r"/@[a-z][\w-]*", step))
    return expected | dict.fromkeys(steps, False)


# Ways to write a selector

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
            found += [(anchor, *way_down) for way_down in _ways_down(line[:height]) for anchor in anchors]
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


def _ways_down(line: list[Any]) -> Iterator[list[Part]]:
    """Yield the ways down from parent to child to the first of these elements, with at most one position."""
    downward = line[::-1]
    way_down = [replace(_plain(element), joint=CHILD) for element in downward]
    if way_down:
        yield way_down
        yield from ([*way_down[:-1], replace(part, joint=CHILD)] for part in _parts(line[0])[:2])
    for at, element in enumerate(downward):
        yield [*way_down[:at], replace(_position(element), joint=CHILD), *way_down[at + 1 :]]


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


# The vote


@dataclass(frozen=True)
class Case:
    """A page on which the query now finds nothing."""

    lost: Lost
    contexts: Sequence[Any]  # the lxml elements of the new page that the query is asked of

    @cached_property
    def standing(self) -> set[str]:
        """Every text of the new page or, if the old values were attributes, every attribute."""
        everything = _compiled(".//@*" if self.lost.kind.startswith("@") else ".//text()")
        return {squeeze(text) for context in self.contexts for text in everything(context)}


@dataclass(frozen=True)
class Suggestion:
    """A selector, and on how many of the pages that were checked it gives the old values."""

    selector: str
    agreeing: int
    checked: int


@dataclass
class _Contender:
    """A selector that might be suggested, with the votes that it has had."""

    selector: str
    expression: str
    cost: float
    agreement: float = 0
    agreeing: int = 0
    covered: int = 0
    inexact: int = 0

    def vote(self, case: Case) -> None:
        """Try the selector on one page, and count how it did."""
        found = _run(self.expression, case)
        share = _share(found, case.lost)
        self.agreement += share
        self.agreeing += share >= PAGE_AGREES
        self.covered += bool(found)
        self.inexact += share < 1 and _is_inexact(found, case)

    def is_good(self, pages: int) -> bool:
        """Return whether it has done well enough, on this many pages, to be suggested."""
        is_exact = pages == 1 or self.inexact <= MAX_INEXACT * pages
        return self.agreement >= agreement_needed(pages) and self.covered >= MIN_COVERAGE * pages and is_exact


def suggestion_for(queries: Chain, pages: Iterable[tuple[Lost, Document]]) -> Suggestion | None:
    """Return a selector that gives the old values on these new pages, written in the broken query's language."""
    query = queries[-1]
    dialect = SOUP_SIEVE if parser_of(query) == SOUP else CSS if query.startswith("css ") else XPATH
    found = _suggest((Case(lost, _contexts(document, queries)) for lost, document in pages), dialect)
    if found and dialect == XPATH and (function := _TO_STRING.match(xpath.parts(query)[0])):
        return replace(found, selector=f"{function[1]}({found.selector})")
    return found


def _contexts(document: Document, queries: Chain) -> list[Any]:
    """Return the elements that the last query of a chain is asked of."""
    nodes = [ids.ROOT]
    for at, query in enumerate(queries[:-1]):
        asked = [ids.DOCUMENT] if at == 0 and parser_of(query) == SOUP else nodes
        answers = (evaluate(document, context, query) for context in asked)
        nodes = [node for answer in answers if isinstance(answer, list) for node in answer]
    try:
        return [document.node(node, LXML) for node in nodes if ids.element_of(node) == node]
    except KeyError:  # Beautiful Soup has built another tree of this page than lxml has.
        return []


def _suggest(cases: Iterable[Case], dialect: str) -> Suggestion | None:
    """Return the least brittle of the selectors that give most old values, or None if none is good enough.

    Only the first few cases are in memory at once.
    """
    remaining = (case for case in cases if case.lost.values and case.contexts)
    sample = list(islice(remaining, SAMPLE_PAGES))
    evidence = sum(map(len, {value for case in sample for values in case.lost.values for value in values}))
    if evidence < MIN_EVIDENCE and any(len(list(_hosts(case))) > 1 for case in sample):
        return None
    contenders, checked = _shortlist(sample, dialect), 0
    for case in chain(sample, remaining) if contenders else ():
        checked += 1
        for contender in contenders:
            contender.vote(case)
    good = [contender for contender in contenders if contender.is_good(checked)]
    good.sort(key=lambda one: (-one.agreeing, one.inexact * (checked > 1), one.cost, one.selector))
    return Suggestion(good[0].selector, good[0].agreeing, checked) if good else None


def _shortlist(sample: list[Case], dialect: str) -> list[_Contender]:
    """Return the best few selectors for each place at which an old value stands."""
    scores: dict[str, float] = {}
    shortlist: dict[str, _Contender] = {}
    for case in islice((case for case in sample if any(_hosts(case))), PROPOSING_PAGES):
        for contenders in _proposals(case, dialect):
            passed, perfect = [], 0
            for contender in contenders:
                if contender.selector not in scores:
                    fits = _share(_run(contender.expression, case), case.lost) >= MIN_AGREEMENT
                    shares = (_share(_run(contender.expression, other), other.lost) for other in sample)
                    scores[contender.selector] = sum(shares) if fits else 0
                if scores[contender.selector]:
                    passed.append(contender)
                    perfect += scores[contender.selector] == len(sample)
                if perfect == KEPT_A_HOST:
                    break
            passed.sort(key=lambda contender: -round(scores[contender.selector], 1))
            for contender in passed[:KEPT_A_HOST]:
                shortlist.setdefault(contender.selector, contender)
    return list(shortlist.values())


def _proposals(case: Case, dialect: str) -> list[Iterator[_Contender]]:
    """Return the selectors to try for each of the likeliest places of an old value."""
    hosts = [(_unlikeness(host, ending, case.lost), host, ending, context) for host, ending, context in _hosts(case)]
    return [_contenders(*found, dialect) for found in sorted(hosts, key=lambda found: found[0])[:MAX_HOSTS]]


def _contenders(extra_cost: float, host: Any, ending: str, context: Any, dialect: str) -> Iterator[_Contender]:
    for way in candidates(host, context)[:MAX_TRIES]:
        if way.cost + extra_cost <= MAX_COST:
            yield _Contender(*_write(way, ending, dialect, context.getparent() is not None), way.cost + extra_cost)


def _write(way: Candidate, ending: str, dialect: str, is_nested: bool) -> tuple[str, str]:
    """Return a selector as the user would write it, and the XPath expression that it stands for."""
    if dialect == XPATH:
        expression = "." * is_nested + way.xpath() + ending
        return expression, expression
    endings = {"": "", "/text()": "::text", "//text()": " ::text"}
    selector = way.css() + endings.get(ending, f"::attr({ending[2:]})")
    written = selector.replace(":contains(", ":-soup-contains(") if dialect == SOUP_SIEVE else selector
    return written, css2xpath(selector)


def _hosts(case: Case) -> Iterator[tuple[Any, str, Any]]:
    """Yield each element that holds an old value, the XPath step from it to the value, and its context."""
    lost, seen = case.lost, set()
    # The longest values are the least likely to stand anywhere else. If one has gone, the next will do.
    for values in sorted(lost.values, key=lambda values: -sum(map(len, values)))[:3]:
        for context in case.contexts[: 2 * MAX_MATCHES]:
            for host, ending in islice(_places(context, values, lost), 4 * MAX_HOSTS):
                if host is not context and host.tag != "body" and (host, ending) not in seen:
                    seen.add((host, ending))
                    yield host, ending, context
        if seen:
            return


def _places(context: Any, values: list[str], lost: Lost) -> Iterator[tuple[Any, str]]:
    if lost.kind == ELEMENT:
        yield from ((element, "") for element in context.iter("*") if _text_of(element) == values[0])
    elif lost.kind == HOLDER:
        for value in sorted(values, key=len, reverse=True)[:2]:
            for element, _ in _standing(context, value, whole_elements=True):
                line = [element, *element.iterancestors()]
                held = [_held(values, _contents(above)) for above in line[:8]]
                lowest = held.index(max(held))
                yield from ((above, "") for above in line[lowest : lowest + 4] if context in above.iterancestors())
    else:
        for element, ending in _standing(context, values[0]):
            yield element, ending
            if ending == "/text()" and lost.count > 1:
                line = [element, *islice(element.iterancestors(), 3)]
                yield from ((above, "//text()") for above in line if context in above.iterancestors())


def _standing(context: Any, value: str, whole_elements: bool = False) -> Iterator[tuple[Any, str]]:
    """Yield the elements that have this value as a text or an attribute."""
    for element in context.iter("*"):
        texts = (element.text, *(child.tail for child in element))
        if any(text and squeeze(text) == value for text in texts) or (whole_elements and _text_of(element) == value):
            yield element, "/text()"
        for name, text in element.items():
            if squeeze(text) == value and re.fullmatch(r"(?!class$)[a-z][\w-]*", name, re.ASCII):
                yield element, f"/@{name}"


def _unlikeness(host: Any, ending: str, lost: Lost) -> float:
    """Return a cost that favours, among places with the same value, the one most like the old."""
    path = [element.tag for element in (host, *host.iterancestors())][::-1]
    cost = 6 * (1 - SequenceMatcher(None, lost.path, path).ratio()) + 1.5 * (lost.path[-1:] != path[-1:])
    if lost.kind not in (ELEMENT, HOLDER):
        cost += 6 * ((ending[1:] if "@" in ending else TEXT_NODE) != lost.kind) + (ending == "//text()")
    for expression, found_several in lost.inner.items():
        found = _compiled(expression)(host)
        has_other_number = isinstance(found, list) and (len(found) > 1) != found_several
        cost += (4 * has_other_number if found else 8) / len(lost.inner)
    return cost


def _run(expression: str, case: Case) -> list[Any]:
    select, limit = _compiled(expression), 1 if case.lost.first_only else None
    found = [match for context in case.contexts for match in select(context)[:limit]]
    return [match for match in found if not isinstance(match, str) or match.strip()]


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Any:
    return etree.XPath(expression, smart_strings=False)


def _share(found: list[Any], lost: Lost) -> float:
    """Return how much of what was lost these matches give back, from 0 to 1. Extra matches count against them."""
    fit = min(len(found), lost.count) / max(len(found), lost.count)
    if fit < 0.5:
        return 0
    if lost.kind == HOLDER:
        contents = list(map(_contents, found[: 2 * MAX_MATCHES]))
        return fit * sum(max(_held(values, held) for held in contents) for values in lost.values) / len(lost.values)
    new = Counter(_text_of(match) if lost.kind == ELEMENT else squeeze(match) for match in found)
    return fit * (new & Counter(values[0] for values in lost.values)).total() / len(lost.values)


def _is_inexact(found: list[Any], case: Case) -> bool:
    """Return whether the selector, and not a change of values, is the likely reason for a disagreement."""
    lost = case.lost
    if lost.kind in (ELEMENT, HOLDER) or len(found) > lost.count:
        return len(found) != lost.count
    return bool(({values[0] for values in lost.values} - set(map(squeeze, found))) & case.standing)


def _text_of(element: Any) -> str:
    return squeeze(_compiled("string()")(element))


def _contents(element: Any) -> str:
    return "".join("\0".join([_compiled("string()")(element), *_compiled(".//@*")(element)]).split())


def _held(values: list[str], contents: str) -> float:
    return sum(value in contents for value in values) / len(values)
