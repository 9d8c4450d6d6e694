"""Views: the ways in which a node can be read. A view names its parser, and decides what counts as a change.

If a site gives `<p>12 EUR</p>` a class, `str(tag)` sees a change and `tag.text` doesn't.
"""

import json
from functools import cache
from typing import Any

from .ids import is_value

LXML = "lxml"
SOUP = "soup"

MARKUP = "lxml"
LAID_OUT = "lxml layout"
ANCHOR = "lxml anchor"  # all that a link extractor looks at: the tag, its attributes and its text
SOUP_MARKUP = "soup"
SOUP_TEXT = "soup text"
SOUP_LAID_OUT = "soup layout"

ABSENT = False  # the value of an attribute that the element doesn't have

# What browsers' style sheets have and inscriptis's lacks.
BLOCKS = (
    "caption",
    "center",
    "dd",
    "details",
    "dl",
    "dt",
    "fieldset",
    "form",
    "hr",
    "legend",
    "section",
    "summary",
)
HIDDEN = ("noscript", "template")


def parser_of(query_or_view: str) -> str:
    """Return which parser's tree a query runs on, or a view reads from."""
    return SOUP if query_or_view.startswith(SOUP) else LXML


def as_text(value: Any, node: str, view: str) -> str | None:
    """Turn what `Document.value` gave into text for people."""
    if value is None or value is ABSENT:
        return None
    if view == SOUP_TEXT:
        return "".join(value)
    if isinstance(value, str):
        is_laid_out = view in (LAID_OUT, SOUP_LAID_OUT) and not is_value(node)
        return lay_out(value) if is_laid_out else value
    if "/#" in node:  # one of Beautiful Soup's strings
        _class_name, text = value
        return str(text)
    return json.dumps(value, ensure_ascii=False)


def lay_out(html: str) -> str:
    """Return HTML as plain text. inscriptis is imported late, because few spiders ask for this."""
    from inscriptis import get_text

    return str(get_text(html, _config())).strip("\n")


@cache
def _config() -> Any:
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig

    strict = CSS_PROFILES["strict"]
    blocks = dict.fromkeys(BLOCKS, strict["div"])
    hidden = dict.fromkeys(HIDDEN, strict["script"])
    return ParserConfig(css={**blocks, **hidden, **strict})
