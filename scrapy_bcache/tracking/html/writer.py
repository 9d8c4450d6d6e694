"""Write HTML that parses back to the same nodes.

lxml's own writer won't do: it percent-encodes URLs in attributes and drops the values of boolean ones.
"""

import re
from collections.abc import Callable
from typing import Any

from lxml import etree

from .. import ids
from .layout import KEPT
from .lxml_tree import markup
from .tree import Tree

# These three are as libxml2 has them, which isn't quite HTML5.
VOID = {
    "area",
    "base",
    "basefont",
    "br",
    "col",
    "frame",
    "hr",
    "img",
    "input",
    "isindex",
    "link",
    "meta",
    "param",
}
RAW_TEXT = {"iframe", "noembed", "noframes", "plaintext", "script", "style", "xmp"}
BOOLEAN = frozenset(
    {"checked", "compact", "declare", "defer", "disabled", "ismap", "multiple", "nohref", "noresize"}
    | {"noshade", "nowrap", "readonly", "selected"}
)

START_TAG = re.compile(r"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")


class Writer:
    """Writes chosen nodes of a tree in full, inside their bare ancestors."""

    def __init__(self, tree: Tree, had_no_value: Callable[[Any, str], bool]) -> None:
        """`had_no_value` says that of a boolean attribute such as `checked`, which only Beautiful Soup's tree shows."""
        self._tree = tree
        self._had_no_value = had_no_value
        self._out: list[str] = []

    def write(self, wanted: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return the HTML and the skeleton for nested steps, as `ids.nest` gives them, of the nodes to keep."""
        skeleton = self._children(ids.DOCUMENT, wanted, {})
        return "".join(self._out), skeleton

    def _children(self, parent: str, wanted: dict[str, Any], skeleton: dict[str, Any]) -> dict[str, Any]:
        """Write the wanted children of a node, and add them to its skeleton, which has its attributes."""
        after_text = False
        wanted_attributes = len(skeleton)
        wanted_children = len(wanted) - wanted_attributes
        for step, child, node in self._tree.pick(parent, wanted, wanted_children):
            below = wanted[step]
            is_text = isinstance(node, str)
            if is_text:
                if after_text:  # the element between them has gone, and the parser would make one text of both
                    self._out.append("<!---->")
                self._out.append(_text(node, ids.name_of(parent)))
                skeleton[step] = KEPT
            elif ids.END in below:
                self._in_full(node)
                skeleton[step] = KEPT
            else:
                skeleton[step] = self._bare(child, node, below)
            after_text = is_text
        return skeleton

    def _bare(self, node_id: str, node: Any, wanted: dict[str, Any]) -> dict[str, Any]:
        """Write an element with only what is wanted of it, and return its skeleton."""
        skeleton: dict[str, Any] = {step: KEPT for step in wanted if step.startswith("@")}
        name = node.tag
        if skeleton:
            self._start(node, skeleton)
        else:
            self._out.append(f"<{name}>")
        has_wanted_children = len(wanted) > len(skeleton)
        if has_wanted_children:
            self._children(node_id, wanted, skeleton)
        self._end(name)
        return skeleton

    def _in_full(self, top: Any) -> None:
        """Write an element with all that is in it, or a comment."""
        is_element = isinstance(top.tag, str)
        events = etree.iterwalk(top, ("start", "end", "comment")) if is_element else [("comment", top)]
        for event, node in events:
            if event == "start":
                self._start(node, None)
                self._out.append(_text(node.text, node.tag))
                continue
            if event == "comment":
                self._out.append(f"<!--{node.text or ''}-->")
            else:
                self._end(node.tag)
            if node is not top:
                self._out.append(_text(node.tail, ""))

    def _start(self, node: Any, wanted: dict[str, Any] | None) -> None:
        """Write a start tag, with the attributes whose steps are wanted or, for an element in full, with all."""
        attributes = node.items()
        if wanted is not None and ids.ALL_ATTRIBUTES not in wanted:
            attributes = [(name, value) for name, value in attributes if "@" + name in wanted]
        in_full = wanted is None
        written = "".join([self._attribute(node, name, value, in_full) for name, value in attributes])
        self._out.append(f"<{node.tag}{written}>")

    def _attribute(self, node: Any, name: str, value: str, in_full: bool) -> str:
        if name in BOOLEAN:
            is_name_alone = value == name and self._had_no_value(node, name)
        else:
            # `alt` and `alt=""` have one value, but are written back differently.
            is_name_alone = in_full and not value and f' {name}=""' not in _start_tag(node)
        if is_name_alone:
            return f" {name}"
        quoted = value.replace("&", "&amp;").replace('"', "&quot;").replace("\r", "&#13;")
        return f' {name}="{quoted}"'

    def _end(self, name: str) -> None:
        if name not in VOID:
            self._out.append(f"</{name}>")


def _start_tag(node: Any) -> str:
    written = markup(node)
    found = START_TAG.match(written)
    return found[0] if found else written


def _text(text: str | None, parent: str) -> str:
    """Escape text. A carriage return needs that too, as the parser would turn it into a line feed."""
    if not text:
        return ""
    if parent in RAW_TEXT:
        return text
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")
