"""Collect what a suggestion needs: a query's old values from a trace, and the places to look in the new page."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from parsel import Selector

from ..tracking import ids
from ..tracking.document import Document
from ..tracking.html import soup_query, xpath
from ..tracking.views import LXML, SOUP, SOUP_TEXT, parser_of
from . import repair
from .readings import Chain, Readings, evaluate
from .repair import Case, Lost, Suggestion, squeeze

MAX_VALUES_A_HOLDER = 6
_TO_STRING = re.compile(r"\s*(string|normalize-space)\(")


def lost_values(old: Readings, chain: Chain) -> Lost | None:
    """Return what a query gave on the old page, or None if nothing of it was read."""
    answers = old.chains.get(chain, [])
    if texts := [squeeze(a["value"]) for a in answers if isinstance(a, dict) and isinstance(a["value"], str)]:
        texts = [text for text in texts if text]
        is_plain = texts and _TO_STRING.match(xpath.parts(chain[-1])[0])
        return Lost(repair.ELEMENT, [[t] for t in texts[: repair.MAX_MATCHES]], len(texts), True) if is_plain else None
    lists = [answer for answer in answers if isinstance(answer, list) and answer]
    first_only = _takes_the_first(old, chain[-1], lists)
    nodes = [node for answer in lists for node in answer[: 1 if first_only else None]]
    nodes = [node for node in nodes if not (ids.is_value(node) and node in old.reads_of and not _own_text(old, node))]
    used = [node for node in nodes if node in old.reads_of or node in old.answers_of][: repair.MAX_MATCHES]
    if not used:
        return None
    kind = _kind(old, chain[-1], used)
    values = [_held_values(old, node) if kind == repair.HOLDER else [_own_text(old, node)] for node in used]
    path = [ids.name_of(step) for step in ids.element_of(used[0]).split("/")[1:]]
    inner = _inner_expressions(old, used[0]) if kind == repair.HOLDER else {}
    return Lost(kind, [found for found in values if any(found)], len(nodes), first_only, path, inner)


def suggestion_for(chain: Chain, pages: Iterable[tuple[Lost, Document]]) -> Suggestion | None:
    """Return a selector that gives the old values on these new pages, written in the broken query's language."""
    query = chain[-1]
    dialect = (
        repair.SOUP_SIEVE if parser_of(query) == SOUP else repair.CSS if query.startswith("css ") else repair.XPATH
    )
    found = repair.suggest((Case(lost, _contexts(document, chain)) for lost, document in pages), dialect)
    if found and dialect == repair.XPATH and (function := _TO_STRING.match(xpath.parts(query)[0])):
        return replace(found, selector=f"{function[1]}({found.selector})")
    return found


def _contexts(document: Document, chain: Chain) -> list[Any]:
    """Return the elements that the last query of a chain is asked of."""
    nodes = [ids.ROOT]
    for at, query in enumerate(chain[:-1]):
        asked = [ids.DOCUMENT] if at == 0 and parser_of(query) == SOUP else nodes
        answers = (evaluate(document, context, query) for context in asked)
        nodes = [node for answer in answers if isinstance(answer, list) for node in answer]
    try:
        return [document.node(node, LXML) for node in nodes if ids.element_of(node) == node]
    except KeyError:  # Beautiful Soup has built another tree of this page than lxml has.
        return []


def _takes_the_first(old: Readings, query: str, answers: list[list[str]]) -> bool:
    if parser_of(query) == SOUP and soup_query.parts(query)[0] in soup_query.FINDS_ONE:
        return True
    others = [node for answer in answers for node in answer[1:]]
    return bool(others) and not any(node in old.reads_of or node in old.answers_of for node in others)


def _kind(old: Readings, query: str, nodes: list[str]) -> str:
    if not ids.is_value(nodes[0]):
        return repair.ELEMENT if all(_own_text(old, node) for node in nodes) else repair.HOLDER
    step = ids.step_of(nodes[0])
    return repair.ELEMENT if parser_of(query) == SOUP else step if step.startswith("@") else repair.TEXT_NODE


def _own_text(old: Readings, node: str) -> str:
    """Return a node's text if the node itself was read, and otherwise ""."""
    for view, step in old.reads_of.get(node, ()):
        if not step and (ids.is_value(node) or parser_of(view) == SOUP):
            return squeeze(old.value(node, (view if ids.is_value(node) else SOUP_TEXT, "")) or "")
        if not step:
            return squeeze(_parsed(old, node).xpath("string()").get(""))
    return ""


def _parsed(old: Readings, element: str) -> Selector:
    return Selector(text=old.value(element, (LXML, "")) or "", type="html")


def _held_values(old: Readings, node: str) -> list[str]:
    values = (squeezed for value in _values_within(old, node, 3) if (squeezed := squeeze(value)))
    return list(dict.fromkeys(islice(values, MAX_VALUES_A_HOLDER)))


def _values_within(old: Readings, node: str, depth: int) -> Iterator[str]:
    """Yield what was read of a node, and through the queries that were asked of it."""
    yield (text := _own_text(old, node))
    for view, step in old.reads_of.get(node, ()):
        if step == f"/{ids.ALL_ATTRIBUTES}":
            attributes = json.loads(old.value(node, (view, step)) or "{}")
            yield from (v for name, v in attributes.items() if name not in ("class", "id") and isinstance(v, str))
        elif step:
            yield old.value(node, (view, step)) or ""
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
