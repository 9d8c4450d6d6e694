"""The tree that `find` and `find_all` see."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

from bs4 import BeautifulSoup, Comment, Doctype, Tag, UnusualUsageWarning
from bs4.element import NavigableString

from .. import ids
from ..trace import Answer, Value
from ..views import ABSENT, SOUP_TEXT
from . import soup_query
from .layout import Layout
from .tree import Tree

# Its advice, such as to use an XML parser on XHTML, is about a call that isn't the user's.
warnings.filterwarnings("ignore", category=UnusualUsageWarning, module=re.escape(__name__))

STRING_NAMES: dict[type, str] = {Comment: ids.COMMENT, Doctype: "#doctype"}


class SoupTree(Tree):
    """A page as Beautiful Soup parses it with lxml."""

    def __init__(self, text: str, layout: Layout | None) -> None:
        super().__init__(BeautifulSoup(text, "lxml"), layout, len(text))

    def contents(self, node: Any) -> Iterable[tuple[str, Any]]:
        return [(child.name or STRING_NAMES.get(type(child), ids.TEXT), child) for child in node.contents]

    def parent(self, node: Any) -> Any:
        return node.parent

    def attributes(self, node: Any) -> dict[str, Any]:
        return dict(node.attrs)

    def adopt(self, node: Any, name: str = "?") -> str:
        return super().adopt(node, name if isinstance(node, Tag) else ids.TEXT)

    def value(self, node_id: str, view: str) -> Value:
        node = self.node(node_id)
        if isinstance(node, Tag) and view == SOUP_TEXT:
            return list(map(str, node.strings))
        if isinstance(node, Tag):
            return str(node)
        if isinstance(node, NavigableString):
            return [type(node).__name__, str(node)]
        if isinstance(node, dict):
            return {name: _plain(value) for name, value in node.items()}
        return ABSENT if node is None else _plain(node)

    def likeness(self, node: Any) -> object:
        descendants = node.descendants if isinstance(node, Tag) else ()
        return [_own_likeness(part) for part in (node, *descendants)]

    def evaluate(self, context: str, query: str) -> Answer:
        matches = soup_query.call(self.node(context), *soup_query.parts(query))
        return [self.id_of(match) for match in matches]


def _own_likeness(node: Any) -> object:
    if isinstance(node, Tag):
        return node.name, node.attrs, len(node.contents)
    return type(node), str(node)


def _plain(attribute: Any) -> Any:
    """Return an attribute without Beautiful Soup's own classes. That of `class` is a list."""
    return list(attribute) if isinstance(attribute, list) else str(attribute)
