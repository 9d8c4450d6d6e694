"""The tree that `find` and `find_all` see."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

from bs4 import BeautifulSoup, Comment, Doctype, Tag, UnusualUsageWarning

from . import ids, soup_query
from .layout import Layout
from .trace import Answer
from .tree import Tree

# Its advice, such as to use an XML parser on XHTML, is about a call that isn't the user's.
warnings.filterwarnings("ignore", category=UnusualUsageWarning, module=re.escape(__name__))

STRING_NAMES: dict[type, str] = {Comment: ids.COMMENT, Doctype: "#doctype"}


class SoupTree(Tree):
    def __init__(self, text: str, layout: Layout | None) -> None:
        super().__init__(BeautifulSoup(text, "lxml"), layout)

    def contents(self, node: Any) -> Iterable[tuple[str, Any]]:
        return [(child.name or STRING_NAMES.get(type(child), ids.TEXT), child) for child in node.contents]

    def parent(self, node: Any) -> Any:
        return node.parent

    def attributes(self, node: Any) -> dict[str, Any]:
        return dict(node.attrs)

    def adopt(self, node: Any, name: str = "?") -> str:
        return super().adopt(node, name if isinstance(node, Tag) else ids.TEXT)

    def signature(self, node: Any) -> object:
        if not isinstance(node, Tag):
            return type(node), str(node)
        return [
            (part.name, part.attrs, len(part.contents)) if isinstance(part, Tag) else (type(part), str(part))
            for part in (node, *node.descendants)
        ]

    def evaluate(self, context: str, query: str) -> Answer:
        return [self.id_of(found) for found in soup_query.call(self.node(context), *soup_query.parts(query))]
