"""Empty the scripts, styles, drawings and comments that a spider hasn't read. They are half of a typical page.

The rest stays as the site has sent it, so any selector works, and a reviewer can check one against it. Each content
that has gone leaves a mark, and no node goes. A spider that reads a mark has asked what the page can't answer.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from lxml import etree

from ...tracking import ids
from ...tracking.document import Document, describe
from ...tracking.html.tree import Untrackable
from ...tracking.trace import Answer, Trace
from ...tracking.views import LXML, MARKUP, SOUP, SOUP_MARKUP, parser_of
from ..replay.results import question_at
from .recording import Body

MARK = "bcache:emptied"
NUMBERED_MARK = re.compile(rf"{MARK}:(\d+);")
EMPTIED_TAGS = ("script", "style", "svg")

_ATTRIBUTES = r"""(?:[^>=]|=\s*"[^"]*"|=\s*'[^']*'|=)*"""
TOKEN = re.compile(
    r"<!--(?:-?>|(?P<comment>.*?)(?:--!?>|\Z))"
    rf"|<(?P<raw_tag>script|style|textarea|xmp|iframe)(?=[\s/>]){_ATTRIBUTES}>(?P<raw>.*?)(?=</(?P=raw_tag)[\s/>]|\Z)"
    rf"|<(?P<slash>/?)(?P<tag>[a-z][^\s/>]*){_ATTRIBUTES}(?:>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
GEOMETRY = re.compile(r"""\s(?:d|points)\s*=\s*(?P<quote>["'])(?P<value>.*?)(?P=quote)""", re.DOTALL)

# `//script[contains(., "price")]` reads no mark, and just finds nothing.
NAMES_WHAT_IS_EMPTIED = re.compile(r"(?<![\w@.#\[-])(?:script|style|svg)(?![\w-])|comment\(\)|#comment")
TESTS_CONTENT = re.compile(
    r":contains\(|soup-contains|\b(?:string|text)="
    r"""|\[[^\]]*(?:text\(\)|(?:string|string-length|normalize-space)\(\)|(?<![\w.'"/])\.(?![\w./])|script|style(?!\s*[*^$~]?=))"""
)


class Span(NamedTuple):
    start: int
    end: int


def emptied(document: Document, text: str, trace: Trace) -> Body:
    """Return a whole document, whose source is `text`, without the contents that a trace has no need of."""
    spans = [] if trace.whole or MARK in text else list(_contents(text))
    if not spans:
        return Body(text)
    numbered = _document_like(document, _filled(text, {span: f"{MARK}:{n};" for n, span in enumerate(spans)}))
    try:
        if not _has_same_nodes(document, numbered):
            return Body(text)
        needed = {spans[int(number)] for value in _values_needed(numbered, trace) for number in _marks_in(value)}
        result = _filled(text, {span: MARK for span in spans if span not in needed})
        if result == text or not _gives_same_answers(_document_like(document, result), trace):
            return Body(text)
    except (LookupError, Untrackable):
        return Body(text)
    return Body(result, emptied=sorted({query for query, _, _ in _searches_in_content(trace)}))


def first_miss(document: Document, trace: Trace, known_queries: Collection[str]) -> str | None:
    """Return the first thing in a trace that an emptied page can't answer, with the line that has asked it."""
    if trace.whole:
        return question_at(trace.whole.cause, trace.whole.file, trace.whole.line)
    for query, _, _ in _searches_in_content(trace):
        if query not in known_queries:
            return _question(query, trace)
    for query, _, answer in _askings(trace):
        if isinstance(answer, dict) and MARK in str(answer):
            return _question(query, trace)
    for view, nodes in trace.reads.items():
        for node in nodes:
            if MARK in str(document.value(node, view)):
                found_by = (
                    query for query, _, answer in _askings(trace) if node in answer or ids.parent_of(node) in answer
                )
                query = next(found_by, "")
                return _question(query, trace) if query else ids.record_id(node)
    return None


def _question(query: str, trace: Trace) -> str:
    return question_at(describe(query), *trace.asked_at.get(query, ("", 0)))


# The source


def _contents(text: str) -> Iterator[Span]:
    """Yield the places of all that could be emptied. What is shorter than the mark isn't worth it."""
    for span in _all_contents(text):
        if len(text[span.start : span.end].strip()) > len(MARK):
            yield span


def _all_contents(text: str) -> Iterator[Span]:
    open_drawings = 0
    end_of_last = 0
    for token in TOKEN.finditer(text):
        if open_drawings:
            yield Span(end_of_last, token.start())
        end_of_last = token.end()

        if token["comment"]:
            yield Span(*token.span("comment"))
        elif (token["raw_tag"] or "").lower() in EMPTIED_TAGS:
            yield Span(*token.span("raw"))
        elif (token["tag"] or "").lower() == "svg" and not token[0].endswith("/>"):
            open_drawings = max(0, open_drawings - 1) if token["slash"] else open_drawings + 1
        elif token["tag"] and open_drawings:
            for attribute in GEOMETRY.finditer(text, token.start(), token.end()):
                yield Span(*attribute.span("value"))


def _filled(text: str, fillings: dict[Span, str]) -> str:
    parts = []
    done = 0
    for span, filling in fillings.items():
        parts += [text[done : span.start], filling]
        done = span.end
    return "".join(parts) + text[done:]


def _document_like(model: Document, text: str) -> Document:
    return Document(model.url, text.encode(model.encoding), model.encoding)


# The tree


def _has_same_nodes(whole: Document, marked: Document) -> bool:
    """Return whether the parser agrees with `TOKEN` about where the contents are. In broken HTML it may not."""
    nodes, twins = (list(document.node(ids.ROOT, LXML).iter()) for document in (whole, marked))
    if len(nodes) != len(twins) or whole.base_url != marked.base_url:
        return False
    for node, twin in zip(nodes, twins, strict=True):
        if node.tag != twin.tag or node.keys() != twin.keys():
            return False
        has_lost_content = node.text != twin.text or node.values() != twin.values()
        if has_lost_content and not _may_be_emptied(node):
            return False
        if node.tail != twin.tail and not _may_be_emptied(node.getparent()):
            return False
    return True


def _may_be_emptied(node: Any) -> bool:
    if node is None:
        return False
    return node.tag is etree.Comment or node.tag in EMPTIED_TAGS or any(True for _ in node.iterancestors("svg"))


class Asking(NamedTuple):
    query: str
    context: str
    answer: Answer


def _askings(trace: Trace) -> Iterator[Asking]:
    for query, answers in trace.answers.items():
        for context, answer in answers.items():
            yield Asking(query, context, answer)


def _searches_in_content(trace: Trace) -> Iterator[Asking]:
    """Yield the askings whose answers may depend on what a script or the like holds, though they don't show it."""
    for asking in _askings(trace):
        written = describe(asking.query)
        is_about_them = NAMES_WHAT_IS_EMPTIED.search(f"{written} {asking.context}")
        if is_about_them and (TESTS_CONTENT.search(written) or isinstance(asking.answer, dict)):
            yield asking


def _values_needed(numbered: Document, trace: Trace) -> Iterator[Any]:
    for view, nodes in trace.reads.items():
        yield from (numbered.value(node, view) for node in nodes)
    for query, context, answer in _askings(trace):
        if isinstance(answer, dict):
            yield numbered.evaluate(context, query)
    for query, _, answer in _searches_in_content(trace):
        view = SOUP_MARKUP if parser_of(query) == SOUP else MARKUP
        if isinstance(answer, list):
            yield from (
                numbered.value(ids.element_of(node) if ids.is_attribute(node) else node, view) for node in answer
            )


def _marks_in(value: Any) -> list[str]:
    return NUMBERED_MARK.findall(str(value))


def _gives_same_answers(document: Document, trace: Trace) -> bool:
    return all(document.evaluate(context, query) == answer for query, context, answer in _askings(trace))
