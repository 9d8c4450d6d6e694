"""Cut a page down to what was read, and check that it reads back the same."""

import re
from collections.abc import Collection
from functools import partial
from typing import Any

from .. import ids
from ..document import Document
from ..steering import least_body, least_prelude
from ..trace import Trace
from ..views import LXML, SOUP, parser_of
from .layout import Layout, token_hash
from .lxml_tree import LxmlTree
from .tree import LayoutMismatch, Untrackable
from .writer import Writer

USUAL_PLACE = re.compile(r"/#|/html:0/(@|(head|body):0)")


class CheckFailed(Exception):
    """The trimmed page wouldn't give the same answers, so the page has to stay as it is."""


def trim(document: Document, trace: Trace, fat: bool) -> Document | None:
    """Return the page with only what the trace needs, or None if it needs all that there is."""
    if trace.whole:
        return None
    read = [node for view, nodes in trace.reads.items() for node in nodes if document.holds(node, view)]
    subtree = ids.common_parent(read) if fat and read else None
    if subtree is not None and ids.needs_whole_page(subtree):
        return None
    if subtree is not None and document.layout and not document.layout.holds(subtree):
        subtree = None  # a thin page can't grow fat again
    available = document.layout.usable_parsers if document.layout else [LXML, SOUP]
    needed = [parser for parser in available if parser in map(parser_of, trace.reads)]
    try:
        # New queries may come to a fat page through either parser.
        return _cut(document, [subtree] if subtree else read, subtree, needed, available if subtree else needed)
    except (KeyError, Untrackable) as error:
        raise CheckFailed(f"the parsers disagree about {error}") from None


def _cut(source: Document, keep: list[str], subtree: str | None, needed: list[str], hoped: list[str]) -> Document:
    wanted = ids.nest(keep, "")
    root = wanted.setdefault(ids.ROOT[1:], {})
    if any(not USUAL_PLACE.match(node) for node in keep):
        # Without them, the parser would move what followed </body> or </html> into a body of its own making.
        for step in ("head:0", "body:0"):
            root.setdefault(step, {})
    if keep:
        was_bare = partial(_was_bare, source) if SOUP in hoped else lambda node, name: False
        tree = source.tree(LXML)
        assert isinstance(tree, LxmlTree)
        tree.use_plain_elements()
        html, skeleton = Writer(tree, was_bare).write(wanted)
    else:
        html, skeleton = "<html></html>", wanted
    prelude = least_prelude(source.prelude, source.url, source.encoding)
    layout = Layout(skeleton, [], prelude, versions=source.versions, steering=_steering(source))
    trimmed = Document(source.url, html.encode(), source.encoding, layout)
    if not all(map(layout.holds, keep)):
        raise CheckFailed("a node that was read is not in lxml's tree")
    layout.parsers = [parser for parser in hoped if _reads_back(source, trimmed, parser, layout.kept)]
    if failed := [parser for parser in needed if parser not in layout.parsers]:
        raise CheckFailed(f"it reads back differently with {failed[0]}")
    if subtree is not None:
        layout.outside = _outside(source, subtree, layout.parsers)
    return trimmed


def _was_bare(source: Document, element: Any, name: str) -> bool:
    try:
        return bool(source.node(f"{source.tree(LXML).id_of(element)}/@{name}", SOUP) == "")
    except KeyError:
        return False


def _reads_back(source: Document, trimmed: Document, parser: str, kept: Collection[str]) -> bool:
    try:
        old, new = source.tree(parser), trimmed.tree(parser)
        return all(old.likeness(old.node(node)) == new.likeness(new.node(node)) for node in kept)
    except (LayoutMismatch, KeyError):
        return False


def _outside(source: Document, subtree: str, parsers: list[str]) -> frozenset[bytes] | None:
    earlier = source.layout.outside if source.layout else frozenset()
    if earlier is None:
        return None
    tokens = {token for parser in parsers for token in source.tree(parser).tokens_outside(subtree)}
    return earlier | frozenset(map(token_hash, tokens))


def _steering(source: Document) -> bytes | None:
    if source.layout is not None:
        return source.layout.steering
    tags = least_body(source.steering, source.url, source.encoding)
    if tags is None:
        raise CheckFailed("its <base> or meta refresh can't be kept by itself")
    return tags
