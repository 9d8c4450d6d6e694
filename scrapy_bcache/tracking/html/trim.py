"""Cut a page down to what was read, and check that it reads back the same.

A *thin* page keeps only the nodes that were read. A *fat* one keeps all of the lowest element that holds them, so that
more new queries can be answered. Either is parsed again and compared, node by node, before anybody relies on it.
"""

import re
from collections.abc import Collection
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

# A comment beside <html>, an attribute of it, or anything in its first <head> or <body>.
USUAL_PLACE = re.compile(r"/#|/html:0/(@|(head|body):0)")


class CheckFailed(Exception):
    """The trimmed page wouldn't give the same answers, so the page has to stay as it is."""


def trim(document: Document, trace: Trace, fat: bool) -> Document | None:
    """Return the page with only what the trace needs, or None if it needs all that there is."""
    if trace.whole:
        return None
    read = [node for view, nodes in trace.reads.items() for node in nodes if document.holds(node, view)]
    available = document.layout.usable_parsers if document.layout else [LXML, SOUP]
    used = set(map(parser_of, trace.reads))
    needed = [parser for parser in available if parser in used]

    try:
        if fat and read:
            subtree = ids.common_parent(read)
            if ids.needs_whole_page(subtree):
                return None
            if document.layout is None or document.layout.holds(subtree):  # a thin page can't grow fat again
                return _fat(document, subtree, needed, available)
        return _cut(document, read, needed, hoped=needed)
    except (KeyError, Untrackable) as error:
        raise CheckFailed(f"the parsers disagree about {error}") from None


def _fat(source: Document, subtree: str, needed: list[str], available: list[str]) -> Document:
    # New queries may come to a fat page through either parser.
    trimmed = _cut(source, [subtree], needed, hoped=available)
    assert trimmed.layout is not None
    trimmed.layout.outside = _outside(source, subtree, trimmed.layout.parsers)
    return trimmed


def _cut(source: Document, keep: list[str], needed: list[str], hoped: list[str]) -> Document:
    """Return a page with only these nodes. It is checked with the `hoped` parsers, and must pass with the `needed`."""
    html, skeleton = _write(source, keep, for_soup=SOUP in hoped)
    prelude = least_prelude(source.prelude, source.url, source.encoding)
    layout = Layout(skeleton, [], prelude, versions=source.versions, steering=_steering(source))
    trimmed = Document(source.url, html.encode(), source.encoding, layout)
    if not all(map(layout.holds, keep)):
        raise CheckFailed("a node that was read is not in lxml's tree")

    layout.parsers = [parser for parser in hoped if _reads_back(source, trimmed, parser, layout.kept)]
    for parser in needed:
        if parser not in layout.parsers:
            raise CheckFailed(f"it reads back differently with {parser}")
    return trimmed


def _write(source: Document, keep: list[str], for_soup: bool) -> tuple[str, dict[str, Any]]:
    """Return the HTML that holds these nodes, and its skeleton."""
    if not keep:
        return "<html></html>", {ids.ROOT_STEP: {}}
    wanted = ids.nest(keep)
    root = wanted.setdefault(ids.ROOT_STEP, {})
    if not all(map(USUAL_PLACE.match, keep)):
        # Without them, the parser would move what followed </body> or </html> into a body of its own making.
        root.setdefault("head:0", {})
        root.setdefault("body:0", {})

    tree = source.tree(LXML)
    assert isinstance(tree, LxmlTree)
    tree.use_plain_elements()

    def had_no_value(element: Any, name: str) -> bool:
        return for_soup and _had_no_value(source, element, name)  # only Beautiful Soup could tell the difference

    return Writer(tree, had_no_value).write(wanted)


def _had_no_value(source: Document, element: Any, name: str) -> bool:
    """Return whether the page had `<input checked>`, which lxml reads just like `checked="checked"`."""
    try:
        element_id = source.tree(LXML).id_of(element)
        return bool(source.node(f"{element_id}/@{name}", SOUP) == "")
    except KeyError:
        return False


def _reads_back(source: Document, trimmed: Document, parser: str, kept: Collection[str]) -> bool:
    try:
        old = source.tree(parser)
        new = trimmed.tree(parser)
        return all(old.likeness(old.node(node)) == new.likeness(new.node(node)) for node in kept)
    except (LayoutMismatch, KeyError):
        return False


def _outside(source: Document, subtree: str, parsers: list[str]) -> frozenset[bytes] | None:
    """Return the hashes of the tags, classes and ids that the whole page had outside a subtree, if they are known."""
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
