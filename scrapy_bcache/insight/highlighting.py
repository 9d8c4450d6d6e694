"""Split a page's source into what trimming keeps and what it drops."""

from collections.abc import Iterator
from html import escape
from itertools import groupby
from typing import Any, NamedTuple

from ..tracking import ids
from ..tracking.document import Document
from ..tracking.html.layout import KEPT, Layout
from ..tracking.html.lxml_tree import markup
from ..tracking.html.tree import Tree
from ..tracking.html.writer import RAW_TEXT, VOID
from ..tracking.views import LXML

READ, FRAME, DROPPED = "read", "frame", "drop"


class Stretch(NamedTuple):
    """A piece of a page's source, with what trimming does to it."""

    fate: str  # a frame is a bare tag that is kept for what is inside it
    text: str


def highlight(document: Document, layout: Layout) -> list[Stretch]:
    """Return a page's source, as the parser understood it, in the stretches that a trimmed `layout` makes."""
    pieces = _children(document.tree(LXML), ids.DOCUMENT, layout.skeleton)
    runs = groupby(pieces, key=lambda piece: piece.fate)
    return [Stretch(fate, "".join(piece.text for piece in run)) for fate, run in runs]


def _children(tree: Tree, parent: str, skeleton: dict[str, Any]) -> Iterator[Stretch]:
    for child in tree.children(parent):
        node, below = tree.node(child), skeleton.get(ids.step_of(child))
        if isinstance(below, dict):
            yield from _start_tag(node, below)
            yield from _children(tree, child, below)
            yield Stretch(FRAME, "" if node.tag in VOID else f"</{node.tag}>")
        else:
            yield Stretch(READ if below == KEPT else DROPPED, _source(node, ids.name_of(parent)))


def _start_tag(node: Any, skeleton: dict[str, Any]) -> Iterator[Stretch]:
    yield Stretch(FRAME, f"<{node.tag}")
    for name, value in node.items():
        is_read = ids.ALL_ATTRIBUTES in skeleton or f"@{name}" in skeleton
        quoted = escape(value, quote=False).replace('"', "&quot;")
        yield Stretch(READ if is_read else DROPPED, f' {name}="{quoted}"')
    yield Stretch(FRAME, ">")


def _source(node: Any, parent: str) -> str:
    if not isinstance(node, str):
        return markup(node)
    return node if parent in RAW_TEXT else escape(node, quote=False)
