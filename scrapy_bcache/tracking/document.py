"""A stored page, whole or trimmed, parsed on demand."""

from functools import cached_property
from typing import Any, Protocol

import frostwork
from scrapy.http import HtmlResponse
from scrapy.selector import Selector
from w3lib.encoding import html_to_unicode
from w3lib.html import get_base_url

from ..upstream import SCRAPY_READS_BODY
from . import ids
from .html import soup_query, xpath
from .html.layout import Layout
from .html.locality import is_local
from .html.lxml_tree import LxmlTree
from .html.tree import Tree
from .steering import PRELUDE_LENGTH
from .trace import Answer, Trace, Value
from .views import LXML, SOUP, as_text, parser_of


class Compressed(Protocol):
    """Bytes whose length is known, and which are decompressed when `bytes` is first called on them."""

    def __len__(self) -> int: ...

    def __bytes__(self) -> bytes: ...


Content = bytes | Compressed

_CUT_OFF_MARGIN = 8  # more characters than half a character can be decoded to


def describe(query: str) -> str:
    """Return a query as it would be written in a spider."""
    return soup_query.describe(query) if parser_of(query) == SOUP else xpath.describe(query)


class Document:
    """The body of a page with its trees. It answers whatever it is asked; `Page` decides what may be asked."""

    def __init__(
        self, url: str, content: Content, encoding: str, layout: Layout | None = None, is_unsteered: bool = False
    ) -> None:
        """Give `is_unsteered` for a page that is known to have no <base> or meta refresh, so that nobody need look."""
        self.url = url
        self.content = content
        self.encoding = encoding  # of the original page; a trimmed body is always UTF-8
        self.layout = layout
        self.versions = layout.versions if layout else ids.parser_versions()  # of the parsers that its ids are from
        self._is_unsteered = is_unsteered
        self._trees: dict[str, Tree] = {}
        self._tracking = True

    @property
    def body(self) -> bytes:
        return bytes(self.content)

    @property
    def text(self) -> str:
        if self.layout is None:
            return self._as_downloaded.text
        return self.body.decode()

    @cached_property
    def _as_downloaded(self) -> HtmlResponse:
        """A plain response with the whole body, so that it is decoded and parsed as the installed Scrapy does it."""
        return HtmlResponse(self.url, body=self.body, encoding=self.encoding)

    @property
    def prelude(self) -> str:
        """What a Scrapy before 2.20 is to search for <base> and a meta refresh."""
        if self.layout is not None:
            return self.layout.prelude
        if self._is_unsteered:
            return ""
        # Decoding only the start is far quicker. But half a character may be cut off at its end, so a start that is
        # only just long enough won't do.
        _encoding, start = html_to_unicode(f"charset={self.encoding}", self.body[: 2 * PRELUDE_LENGTH])
        if len(start) > PRELUDE_LENGTH + _CUT_OFF_MARGIN:
            return start[:PRELUDE_LENGTH]
        return self.text[:PRELUDE_LENGTH]

    @property
    def steering(self) -> bytes:
        """What a later Scrapy is to search for them."""
        if self.layout is None:
            return b"" if self._is_unsteered else self.body
        if self.layout.steering is None:  # the prelude is all that is known
            return self.prelude.encode(self.encoding, "xmlcharrefreplace")
        return self.layout.steering

    @property
    def base_url(self) -> str:
        if SCRAPY_READS_BODY:
            navigation = frostwork.navigation(self.steering, self.url, self.encoding, meta_refresh=False)
            return navigation.base_url or self.url
        return get_base_url(self.prelude, self.url, self.encoding)

    def tree(self, parser: str) -> Tree:
        """Return the tree that a parser builds of the page, parsing it at the first call."""
        tree = self._trees.get(parser)
        if tree is None:
            tree = self._trees[parser] = self._parse(parser)
            tree.tracking = self._tracking
        return tree

    def _parse(self, parser: str) -> Tree:
        if parser == LXML:
            if self.layout is not None:
                return LxmlTree.of_trimmed(self.body, self.layout)
            response = self._as_downloaded
            if SCRAPY_READS_BODY:  # which it would do once more, even for a page that is known to have no <base>
                response.base_url = self.base_url  # type: ignore[attr-defined, unused-ignore]
            return LxmlTree(Selector(response, type="html").root, None, len(self.content))
        # Imported here so that CSS spiders don't pay for bs4.
        from .html.soup_tree import SoupTree

        return SoupTree(self.text, self.layout)

    def stop_tracking(self) -> None:
        """Note that the trees may be changed from now on, so that paths no longer name their nodes."""
        self._tracking = False
        for tree in self._trees.values():
            tree.tracking = False

    def holds(self, node: str, view: str) -> bool:
        """Return whether a node is here exactly as it was on the whole page."""
        if self.layout is None:
            return True
        return parser_of(view) in self.layout.usable_parsers and self.layout.holds(node)

    def can_answer(self, context: str, query: str) -> bool:
        """Return whether a query from this node provably gives the whole page's answer."""
        if self.layout is None:
            return True
        return parser_of(query) in self.layout.usable_parsers and is_local(self.layout, context, query)

    def evaluate(self, context: str, query: str) -> Answer:
        """Run a query from a node, and return the ids of its matches or its computed value."""
        return self.tree(parser_of(query)).evaluate(context, query)

    def node(self, node: str, view: str) -> Any:
        """Return the lxml or Beautiful Soup object that has this id."""
        return self.tree(parser_of(view)).node(node)

    def value(self, node: str, view: str) -> Value:
        """Return a node as data that JSON can hold.

        That is its markup or text, ABSENT for a missing attribute, and a dict for all attributes. With Beautiful
        Soup, a tag's text is a list of its strings, and a string is a list of its class's name and itself.
        """
        return self.tree(parser_of(view)).value(node, view)

    def show(self, node: str, view: str) -> str | None:
        """Return what a read in this view sees, as text."""
        return as_text(self.value(node, view), node, view)

    def pin(self, trace: Trace) -> None:
        """Find the nodes that a trace's answers name, so that their ids outlast changes to the tree."""
        for query, answers in trace.answers.items():
            tree = self.tree(parser_of(query))
            for answer in answers.values():
                if isinstance(answer, list):
                    for node in answer:
                        tree.pin(node)
