"""The tree that `css` and `xpath` see."""

import threading
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from lxml import etree

from .. import causes, ids
from ..trace import Answer, Value
from ..views import ABSENT, ANCHOR
from . import xpath
from .layout import Layout
from .tree import Tree, Untrackable


class _Parsers(threading.local):
    def __init__(self) -> None:
        # As parsel's, but reused, and without lxml.html's element classes, which only a whole page hands over.
        self.for_trimmed = etree.HTMLParser(recover=True, encoding="utf-8", huge_tree=True)


_parsers = _Parsers()
_FIRST_TEXT = f"{ids.TEXT}:0"
_STRING_OF = etree.XPath("string()")
_ALL_ATTRIBUTES_STEP = f"/{ids.ALL_ATTRIBUTES}"


class LxmlTree(Tree):
    """A page as parsel parses it."""

    @classmethod
    def of_trimmed(cls, body: bytes, layout: Layout) -> "LxmlTree":
        """Parse the markup that trimming has left."""
        return cls(etree.fromstring(body, _parsers.for_trimmed), layout, len(body))

    def __init__(self, root: Any, layout: Layout | None, page_size: int) -> None:
        # lxml has no document node. Comments, and a second <html> for what follows </html>, stand beside the root.
        before_root = list(root.itersiblings(preceding=True))
        self._top = [*reversed(before_root), root, *root.itersiblings()]
        self._tails: dict[str, str] = {}  # the id of the text that follows each element
        # The ids of attributes and first texts, by their element and step, so that equal ids share one string.
        self._value_ids: dict[tuple[str, str], str] = {}
        self._adopted: dict[object, str] = {}  # the ids that were made up for texts after tracking had ended
        super().__init__(self._top, layout, page_size)
        self.children(ids.DOCUMENT)
        self._nodes[ids.ROOT] = root

    def use_plain_elements(self) -> None:
        """Do without lxml.html's element classes, which are slow to look up, in a tree that no spider will see."""
        self._nodes[ids.ROOT].getroottree().parser.set_element_class_lookup()

    def contents(self, node: Any) -> Iterable[tuple[str, Any]]:
        if node is not self._top and (text := node.text):
            yield ids.TEXT, text
        for child in node:
            name = child.tag
            yield name if type(name) is str else ids.COMMENT, child
            if tail := child.tail:
                yield ids.TEXT, tail

    def _give_id(self, parent: str, child: Any) -> None:
        name = child.tag
        if type(name) is not str or not name.isalnum():  # a comment, or a name that lxml may take for a pattern
            super()._give_id(parent, child)
            return
        # lxml picks these out itself, so the other siblings never become Python objects.
        prefix = f"{parent}/{name}:"
        for index, sibling in enumerate(self._nodes[parent].iterchildren(name)):
            sibling_id = f"{prefix}{index}"
            self._ids[id(sibling)] = sibling_id
            self._nodes[sibling_id] = sibling
            self._room_for_ids -= len(prefix)

    def first_text(self, node: Any) -> Any:
        return node.text

    def parent(self, node: Any) -> Any:
        return node.getparent()

    def attributes(self, node: Any) -> dict[str, Any]:
        return dict(node.items())

    def value(self, node_id: str, view: str) -> Value:
        return value_at(self.node(node_id), view, step="")

    def likeness(self, node: Any) -> object:
        if not isinstance(node, etree._Element):
            return node
        parts = [(part.tag, part.items(), part.text) for part in node.iter()]
        tails = [part.tail for part in node.iterdescendants()]  # the node's own is outside it
        return parts, tails, markup(node)

    def evaluate(self, context: str, query: str) -> Answer:
        return self.named(xpath.run(query, self.node(context)))

    def named(self, result: Any) -> Answer:
        """Turn what `xpath.run` gave into an answer."""
        if isinstance(result, list):
            return list(map(self.id_of_match, result))
        if isinstance(result, str):  # lxml's own kind of string would keep the tree alive
            result = str(result)
        return {"value": result}

    def id_of_match(self, found: Any) -> str:
        """Like `id_of`, but for texts and attributes too."""
        if isinstance(found, etree._Element):
            return self.id_of(found)
        if not self.tracking:
            return self._adopt_value(found)
        owner = self.id_of(found.getparent())
        if found.is_tail:
            return self._tail_id(owner)
        step = "@" + found.attrname if found.is_attribute else _FIRST_TEXT
        if step == ids.ALL_ATTRIBUTES:
            raise Untrackable(causes.STAR_ATTRIBUTE)
        node_id = self._value_ids.get((owner, step))
        if node_id is None:
            node_id = f"{owner}/{step}"
            self._value_ids[owner, step] = node_id
            self._nodes[node_id] = str(found)
        return node_id

    def _adopt_value(self, found: Any) -> str:
        plain = str(found) if isinstance(found, str) else found
        if plain not in self._adopted:
            self._adopted[plain] = self.adopt(plain, ids.TEXT)
        return self._adopted[plain]

    def _tail_id(self, owner: str) -> str:
        """Return the id of the text after an element. lxml calls that its tail, and to us it is the next sibling."""
        if owner not in self._tails:
            siblings = self.children(ids.parent_of(owner))
            self._tails.update(pairwise(siblings))
        return self._tails[owner]


def value_of(node: Any) -> Value:
    """Return an element, a text, or one or all of an element's attributes, as `Document.value` describes it."""
    if isinstance(node, (str, tuple)):
        return str(node)
    if node is None:
        return ABSENT
    if isinstance(node, dict):
        return node
    return markup(node)


def value_at(match: Any, view: str, step: str) -> Value:
    """Like `value_of`, for a match itself or, with a step such as `/@href`, for an attribute of it."""
    if view == ANCHOR:
        return [match.tag, dict(match.items()), str(_STRING_OF(match))]
    if not step:
        return value_of(match)
    if step == _ALL_ATTRIBUTES_STEP:
        return dict(match.items())
    return match.get(step.removeprefix("/@"), ABSENT)


def kind_of(match: Any) -> str:
    """Return what `ids.kind_of` would for the id of something that a query has matched."""
    if isinstance(match, str):
        return "@" + match.attrname if match.is_attribute else ids.TEXT  # type: ignore[attr-defined]
    return match.tag if type(match.tag) is str else ids.COMMENT


def markup(element: Any) -> str:
    """Return an element as parsel's `get()` writes it."""
    return etree.tostring(element, method="html", encoding="unicode", with_tail=False)
