"""Views: the ways in which a node can be read. A view names its parser, and decides what counts as a change."""

import json
from typing import Any

from .ids import is_value
from .laying_out import lay_out

LXML = "lxml"
SOUP = "soup"

MARKUP = "lxml"
LAID_OUT = "lxml layout"
SOUP_MARKUP = "soup"
SOUP_TEXT = "soup text"
SOUP_LAID_OUT = "soup layout"

ABSENT = False  # the value of an attribute that the element doesn't have


def parser_of(query_or_view: str) -> str:
    return SOUP if query_or_view.startswith(SOUP) else LXML


def as_text(value: Any, node: str, view: str) -> str | None:
    """Turn what `Document.value` gave into text for people."""
    if value is None or value is ABSENT:
        return None
    if view == SOUP_TEXT:
        return "".join(value)
    if isinstance(value, str):
        return lay_out(value) if view in (LAID_OUT, SOUP_LAID_OUT) and not is_value(node) else value
    return str(value[1]) if "/#" in node else json.dumps(value, ensure_ascii=False)
