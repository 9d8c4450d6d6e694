"""What lxml's and Beautiful Soup's trees have in common: nodes with ids."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from typing import Any

from .. import causes, ids
from ..trace import Answer, Value
from .layout import KEPT, Layout

# The ids of a page may take this many characters, and some more for each character of the page.
BASE_ID_CHARACTERS = 2**24
ID_CHARACTERS_PER_CHARACTER = 16

_ONLY_TEXT = {f"{ids.TEXT}:0": KEPT}


class Untrackable(Exception):
    """A node can't be given an id. The message says why."""


class LayoutMismatch(Exception):
    """A trimmed file doesn't parse to the nodes that its layout lists."""


class Tree(ABC):
    """A parsed page. Its nodes have the ids that they had in the original, even if it is trimmed.

    Ids are given out only along the paths to the nodes that are asked for, so a large page with few reads costs little.
    """

    def __init__(self, document: Any, layout: Layout | None, length: int) -> None:
        self.tracking = True
        # An id spells out its whole path, so those of a deep and wide page could take far more memory than the page.
        self._room_for_ids = BASE_ID_CHARACTERS + ID_CHARACTERS_PER_CHARACTER * length
        self._nodes: dict[str, Any] = {ids.DOCUMENT: document}
        # By id(), as bs4 compares tags by content. _nodes keeps the objects alive.
        self._ids: dict[int, str] = {id(document): ids.DOCUMENT}
        self._children: dict[str, list[str]] = {}
        self._bare: dict[str, dict[str, Any]] = {}  # of a trimmed page, the skeleton of each element that is bare
        if layout is not None:
            self._unfold(layout.skeleton)

    @abstractmethod
    def evaluate(self, context: str, query: str) -> Answer:
        """Run a query for real."""

    @abstractmethod
    def contents(self, node: Any) -> Iterable[tuple[str, Any]]:
        """Return the name and the node of each child."""

    def first_text(self, node: Any) -> Any:
        """Return the text that an element starts with, or None to have the caller go by `contents`."""
        return None

    @abstractmethod
    def parent(self, node: Any) -> Any: ...

    @abstractmethod
    def attributes(self, node: Any) -> dict[str, Any]: ...

    @abstractmethod
    def value(self, node_id: str, view: str) -> Value:
        """Return the node as `Document.value` describes it."""

    @abstractmethod
    def likeness(self, node: Any) -> object:
        """Return a value that is equal for two nodes only if no downward query can tell them apart."""

    def node(self, node_id: str) -> Any:
        """Return the node with this id, or raise KeyError. An attribute is its value, or None if it is absent."""
        node = self._nodes.get(node_id)
        if node is not None:
            return node
        parent, _, step = node_id.rpartition("/")
        if step.startswith("@"):
            attributes = self.attributes(self.node(parent))
            return attributes if step == ids.ALL_ATTRIBUTES else attributes.get(step[1:])
        # Go up to the nearest ancestor that has its id, and give ids to the children of each from there down.
        ancestors = [parent]
        while ancestors[-1] not in self._nodes:
            ancestors.append(ids.parent_of(ancestors[-1]))
        for ancestor in reversed(ancestors):
            if ancestor not in self._nodes:
                raise KeyError(ancestor)
            self.children(ancestor)
        return self._nodes[node_id]

    def pin(self, node_id: str) -> None:
        """Remember a node by its id now. For an attribute, that is its present value."""
        self._nodes[node_id] = self.node(node_id)

    def id_of(self, node: Any) -> str:
        """Return a node's id. Raise Untrackable if the page is too deep for that."""
        known = self._ids.get(id(node))
        if known is not None:
            return known
        if not self.tracking:
            return self.adopt(node)

        # Go up to the nearest ancestor that has its id, and give ids from there down.
        nameless = [node]
        ancestor = self.parent(node)
        while id(ancestor) not in self._ids:
            nameless.append(ancestor)
            ancestor = self.parent(ancestor)
        node_id = self._ids[id(ancestor)]
        if node_id.count("/") + len(nameless) > ids.MAX_DEPTH:
            raise Untrackable(causes.TOO_DEEP)

        for child in reversed(nameless):
            self._give_id(node_id, child)
            if self._room_for_ids < 0:
                raise Untrackable(causes.TOO_DEEP)
            node_id = self._ids[id(child)]
        return node_id

    def _give_id(self, parent: str, child: Any) -> None:
        """Give ids to this child and to at least its namesakes among its siblings."""
        self.children(parent)

    def adopt(self, node: Any, name: str = "?") -> str:
        """Make up an id, for a tree that may have been changed and so isn't tracked any more."""
        node_id = f"/?/{name}:{len(self._nodes)}"
        self._ids[id(node)] = node_id
        self._nodes[node_id] = node
        return node_id

    def children(self, parent: str) -> list[str]:
        """Return the ids of a node's children, in page order."""
        if parent in self._children:
            return self._children[parent]
        if parent in self._bare:
            return [f"{parent}/{step}" for step in self._bare[parent] if not step.startswith("@")]

        children = []
        counts: dict[str, int] = {}
        for name, child in self.contents(self.node(parent)):
            index = counts.get(name, 0)
            counts[name] = index + 1
            child_id = f"{parent}/{name}:{index}"
            self._ids[id(child)] = child_id
            self._nodes[child_id] = child
            children.append(child_id)
        self._children[parent] = children
        self._room_for_ids -= len(parent) * len(children)
        return children

    def pick(self, parent: str, steps: Container[str], count: int) -> Iterator[tuple[str, str, Any]]:
        """Yield the step, id and node of the `count` children that have these steps, in page order.

        It is quicker than `children`, as it makes no ids for the others, and stops at the last that is wanted.
        """
        if parent in self._bare:
            for child_id in self.children(parent):
                step = ids.step_of(child_id)
                if step in steps:
                    yield step, child_id, self._nodes[child_id]
            return

        counts: dict[str, int] = {}
        for name, child in self.contents(self._nodes[parent]):
            index = counts.get(name, 0)
            counts[name] = index + 1
            step = f"{name}:{index}"
            if step in steps:
                child_id = f"{parent}/{step}"
                self._nodes[child_id] = child
                yield step, child_id, child
                count -= 1
                if count == 0:
                    return

    def tokens_outside(self, subtree: str) -> Iterator[str]:
        """Yield every tag name, `.class` and `#id` that is not in this subtree."""
        skipped = self.node(subtree)
        unvisited = [self._nodes[ids.DOCUMENT]]
        while unvisited:
            for name, child in self.contents(unvisited.pop()):
                is_element = not name.startswith("#")
                if is_element and child is not skipped:
                    unvisited.append(child)
                    yield name
                    yield from _classes_and_id(self.attributes(child))

    def _unfold(self, skeleton: dict[str, Any]) -> None:
        """Give the nodes of a trimmed page their original ids. The skeleton lists them in the order of the file."""
        self._bare[ids.DOCUMENT] = skeleton
        queue = [ids.DOCUMENT]
        for parent in queue:
            contents: Iterator[tuple[str, Any]] | None = None  # most parents of attributes need no children
            follows_text = False
            for step, below in self._bare[parent].items():
                if step.startswith("@"):
                    continue
                if contents is None:
                    contents = iter(self.contents(self._nodes[parent]))
                if follows_text and step.startswith(ids.TEXT):
                    next(contents, None)  # the empty comment that keeps two texts apart

                name, child = next(contents, ("", None))
                child_id = f"{parent}/{step}"
                listed_name, _, _index = step.rpartition(":")
                if name != listed_name:
                    raise LayoutMismatch(child_id)
                follows_text = name == ids.TEXT
                self._ids[id(child)] = child_id
                self._nodes[child_id] = child
                if below == KEPT:
                    continue

                self._bare[child_id] = below
                # The commonest bare element by far is one around a single text.
                if below == _ONLY_TEXT and (text := self.first_text(child)):
                    self._nodes[f"{child_id}/{ids.TEXT}:0"] = text
                else:
                    queue.append(child_id)


def _classes_and_id(attributes: dict[str, Any]) -> list[str]:
    classes = attributes.get("class", "")
    if isinstance(classes, str):  # Beautiful Soup has split them already
        classes = classes.split()
    tokens = ["." + name for name in classes]
    if "id" in attributes:
        tokens.append("#" + attributes["id"])
    return tokens
