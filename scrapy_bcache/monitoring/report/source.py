"""Cut a page's source into stretches, by what trimming does to each.

If the spider has read a heading's text, `<h1 id="top">Tea</h1>` is five stretches:

    <h1    id="top"   >      Tea    </h1>
    BARE   DROPPED    BARE   READ   BARE
"""

from collections.abc import Iterator
from enum import Enum
from html import escape
from itertools import groupby
from typing import Any, NamedTuple

from ...model.secrets import MASK, SECRET_NAME
from ...tracking import ids
from ...tracking.document import Document
from ...tracking.html.layout import KEPT, Layout
from ...tracking.html.lxml_tree import markup
from ...tracking.html.tree import Tree
from ...tracking.html.writer import RAW_TEXT, VOID
from ...tracking.views import LXML

META_NAMES = ("name", "property", "itemprop", "http-equiv")  # the attributes that say what a <meta> holds


class Fate(Enum):
    """What trimming does to a piece of source. The values are classes in the report's style sheet."""

    READ = "read"  # it is kept, since the spider has read it
    BARE = "frame"  # it is a bare tag, which is kept for what is inside it
    DROPPED = "drop"


class Stretch(NamedTuple):
    """A piece of a page's source, with what trimming does to it."""

    fate: Fate
    text: str


def highlight(document: Document, layout: Layout) -> list[Stretch]:
    """Return a page's source, as the parser understood it, in the stretches that a trimmed `layout` makes.

    This overwrites the hidden values in the document's tree, which is of no other use afterwards.
    """
    _mask_hidden_values(document.node(ids.ROOT, LXML))
    pieces = _children(document.tree(LXML), ids.DOCUMENT, layout.skeleton)
    runs = groupby(pieces, key=lambda piece: piece.fate)
    return [Stretch(fate, "".join(piece.text for piece in run)) for fate, run in runs]


def _mask_hidden_values(root: Any) -> None:
    """Mask what a form holds, and a secret in a <meta>.

    In `<input name="csrf" value="x1">` the name and the secret may be in different stretches, and a trimmed page has
    lost the name altogether. So this can't be left to the masking of text.
    """
    for field in root.xpath("//input[@value]"):
        field.set("value", MASK)
    for field in root.xpath("//textarea[text()]"):
        field.text = MASK
    for meta in root.xpath("//meta[@content]"):
        name = " ".join(meta.get(attribute, "") for attribute in META_NAMES).strip()
        if not name or SECRET_NAME.search(name):
            meta.set("content", MASK)


def _children(tree: Tree, parent: str, skeleton: dict[str, Any]) -> Iterator[Stretch]:
    """Yield the source of a node's children. `skeleton` says by each child's step what is kept of it."""
    for child in tree.children(parent):
        node = tree.node(child)
        kept = skeleton.get(ids.step_of(child))
        if isinstance(kept, dict):  # some parts of it, of which this is the skeleton
            yield from _start_tag(node, kept)
            yield from _children(tree, child, kept)
            if node.tag not in VOID:
                yield Stretch(Fate.BARE, f"</{node.tag}>")
        else:  # all of it, or nothing
            fate = Fate.READ if kept == KEPT else Fate.DROPPED
            yield Stretch(fate, _markup_of(node, ids.name_of(parent)))


def _start_tag(node: Any, skeleton: dict[str, Any]) -> Iterator[Stretch]:
    yield Stretch(Fate.BARE, f"<{node.tag}")
    for name, value in node.items():
        is_read = ids.ALL_ATTRIBUTES in skeleton or f"@{name}" in skeleton
        quoted = escape(value, quote=False).replace('"', "&quot;")
        yield Stretch(Fate.READ if is_read else Fate.DROPPED, f' {name}="{quoted}"')
    yield Stretch(Fate.BARE, ">")


def _markup_of(node: Any, parent_tag: str) -> str:
    if not isinstance(node, str):
        return markup(node)
    if parent_tag == "textarea":  # The tree may have taken note of this text before it was masked.
        return MASK
    return node if parent_tag in RAW_TEXT else escape(node, quote=False)
