"""What lxml's and Beautiful Soup's trees have in common: nodes with ids."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from typing import Any

from .. import causes, ids
from ..trace import Answer, Value
from .layout import KEPT, Layout

# The ids of a page may take this many characters, and some more for each character of the page.
BASE_ID_CHARACTERS, ID_CHARACTERS_PER_CHARACTER = 2**24, 16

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
        self._room_for_ids = BASE_ID_CHARACTERS + ID_CHARACTERS_PER_CHARACTER * length
        self._nodes: dict[str, Any] = {ids.DOCUMENT: document}
        # By id(), as bs4 compares tags by content. _nodes keeps the objects alive.
        self._ids: dict[int, str] = {id(document): ids.DOCUMENT}
        self._children: dict[str, list[str]] = {}
        self._bare: dict[str, dict[str, Any]] = {}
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
        line = [parent]
        while line[-1] not in self._nodes:
            line.append(ids.parent_of(line[-1]))
        for ancestor in reversed(line):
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
        line = [node]
        while id(ancestor := self.parent(line[-1])) not in self._ids:
            line.append(ancestor)
        parent = self._ids[id(ancestor)]
        if len(line) + parent.count("/") > ids.MAX_DEPTH:
            raise Untrackable(causes.TOO_DEEP)
        for child in reversed(line):
            self._number(parent, child)
            if self._room_for_ids < 0:
                raise Untrackable(causes.TOO_DEEP)
            parent = self._ids[id(child)]
        return parent

    def _number(self, parent: str, child: Any) -> None:
        """Give ids to this child and to at least its namesakes among its siblings."""
        self.children(parent)

    def adopt(self, node: Any, name: str = "?") -> str:
        """Make up an id, for a tree that may have been changed and so isn't tracked any more."""
        node_id = self._ids[id(node)] = f"/?/{name}:{len(self._nodes)}"
        self._nodes[node_id] = node
        return node_id

    def children(self, parent: str) -> list[str]:
        """Return the ids of a node's children, in page order."""
        children = self._children.get(parent)
        if children is None and parent in self._bare:
            children = [f"{parent}/{step}" for step in self._bare[parent] if step[0] != "@"]
        elif children is None:
            children = []
            counts: dict[str, int] = {}
            nodes, known = self._nodes, self._ids
            for name, child in self.contents(self.node(parent)):
                index = counts[name] = counts.get(name, -1) + 1
                child_id = known[id(child)] = f"{parent}/{name}:{index}"
                nodes[child_id] = child
                children.append(child_id)
            self._children[parent] = children
            self._room_for_ids -= len(parent) * len(children)
        return children

    def pick(self, parent: str, steps: Container[str], count: int) -> list[tuple[str, str, Any]]:
        """Return the step, id and node of the `count` children that have these steps, in page order.

        It is quicker than `children`, as it makes no ids for the others.
        """
        if parent in self._bare:
            found = ((ids.step_of(child), child) for child in self.children(parent))
            return [(step, child, self._nodes[child]) for step, child in found if step in steps]
        picked = []
        counts: dict[str, int] = {}
        for name, node in self.contents(self._nodes[parent]) if count else ():
            index = counts[name] = counts.get(name, -1) + 1
            if (step := f"{name}:{index}") in steps:
                self._nodes[child := f"{parent}/{step}"] = node
                picked.append((step, child, node))
                if len(picked) == count:
                    break
        return picked

    def tokens_outside(self, subtree: str) -> Iterator[str]:
        """Yield every tag name, `.class` and `#id` that is not in this subtree."""
        skipped = self.node(subtree)
        nodes = [self._nodes[ids.DOCUMENT]]
        while nodes:
            for name, child in self.contents(nodes.pop()):
                if child is not skipped and not name.startswith("#"):
                    nodes.append(child)
                    attributes = self.attributes(child)
                    classes = attributes.get("class", "")
                    yield name
                    yield from ("." + c for c in (classes.split() if isinstance(classes, str) else classes))
                    if "id" in attributes:
                        yield "#" + attributes["id"]

    def _unfold(self, skeleton: dict[str, Any]) -> None:
        nodes, known = self._nodes, self._ids
        self._bare[ids.DOCUMENT] = skeleton
        parents = [ids.DOCUMENT]
        for parent in parents:
            found: Iterator[tuple[str, Any]] | None = None  # most parents of attributes need none of their children
            name = ""
            for step, below in self._bare[parent].items():
                if step[0] == "@":
                    continue
                found = found or iter(self.contents(nodes[parent]))
                if name == ids.TEXT and step.startswith(ids.TEXT):
                    next(found, None)  # the empty comment that keeps two texts apart
                name, child = next(found, ("", None))
                child_id = known[id(child)] = f"{parent}/{step}"
                if name != step.rpartition(":")[0]:
                    raise LayoutMismatch(child_id)
                nodes[child_id] = child
                if below == KEPT:
                    continue
                self._bare[child_id] = below
                # The commonest bare element by far is one around a single text.
                if below == _ONLY_TEXT and (text := self.first_text(child)):
                    nodes[f"{child_id}/{ids.TEXT}:0"] = text
                else:
                    parents.append(child_id)
