"""A stored page, whole or trimmed, parsed on demand."""

import json
from typing import Any

from w3lib.encoding import html_to_unicode
from w3lib.html import get_base_url, get_meta_refresh

from . import soup_query, xpath
from .laying_out import lay_out
from .layout import Layout
from .locality import is_local
from .lxml_tree import LxmlTree, markup
from .trace import Answer
from .tree import Tree

LXML = "lxml"
SOUP = "soup"

# A view is a way to read a node. It names the parser, and decides what counts as a change.
MARKUP = "lxml"
LAID_OUT = "lxml layout"
SOUP_MARKUP = "soup"
SOUP_TEXT = "soup text"
SOUP_LAID_OUT = "soup layout"

PRELUDE_LENGTH = 4096


def parser_of(query_or_view: str) -> str:
    return SOUP if query_or_view.startswith(SOUP) else LXML


def describe(query: str) -> str:
    """A query as it would be written in a spider."""
    return soup_query.describe(query) if parser_of(query) == SOUP else xpath.describe(query)


class Document:
    def __init__(self, url: str, body: bytes, encoding: str, layout: Layout | None = None) -> None:
        self.url = url
        self.body = body
        self.encoding = encoding  # of the original page; a trimmed body is always UTF-8
        self.layout = layout
        self._text: str | None = None
        self._trees: dict[str, Tree] = {}
        self._tracking = True

    @property
    def text(self) -> str:
        if self._text is None:
            if self.layout is None:
                self._text = html_to_unicode(f"charset={self.encoding}", self.body)[1]
            else:
                self._text = self.body.decode()
        return self._text

    @property
    def prelude(self) -> str:
        return self.text[:PRELUDE_LENGTH] if self.layout is None else self.layout.prelude

    @property
    def base_url(self) -> str:
        return get_base_url(self.prelude, self.url, self.encoding)

    @property
    def refreshes(self) -> bool:
        """Whether Scrapy may find a meta refresh in it."""
        return get_meta_refresh(self.prelude, self.base_url, self.encoding, ignore_tags=())[1] is not None

    def tree(self, parser: str) -> Tree:
        tree = self._trees.get(parser)
        if tree is None:
            tree = self._trees[parser] = self._parse(parser)
            tree.tracking = self._tracking
        return tree

    def _parse(self, parser: str) -> Tree:
        if parser == LXML:
            return LxmlTree(self.text, self.layout, None if self.layout else self.base_url)
        # Imported here so that CSS spiders don't pay for bs4.
        from .soup_tree import SoupTree

        return SoupTree(self.text, self.layout)

    def stop_tracking(self) -> None:
        self._tracking = False
        for tree in self._trees.values():
            tree.tracking = False

    def holds(self, node: str, view: str) -> bool:
        layout = self.layout
        return layout is None or (parser_of(view) in layout.parsers and layout.holds(node))

    def can_answer(self, context: str, query: str) -> bool:
        layout = self.layout
        return layout is None or (parser_of(query) in layout.parsers and is_local(layout, context, query))

    def evaluate(self, context: str, query: str) -> Answer:
        return self.tree(parser_of(query)).evaluate(context, query)

    def node(self, node: str, view: str) -> Any:
        return self.tree(parser_of(view)).node(node)

    def show(self, node: str, view: str) -> str | None:
        """What a read in this view saw, as text."""
        found = self.node(node, view)
        if found is None or isinstance(found, str):
            return found and str(found)
        if isinstance(found, list | dict):
            return json.dumps(found, ensure_ascii=False)
        if view == SOUP_TEXT:
            return str(found.get_text())
        source = markup(found) if parser_of(view) == LXML else str(found)
        return lay_out(source) if view in (LAID_OUT, SOUP_LAID_OUT) else source
