"""Try the strategies on some pages, in memory, and mark what trimming keeps of their source."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from html import escape
from itertools import groupby, islice
from math import ceil
from typing import Any, NamedTuple

from ...store import index
from ...store.entry import Entry, load
from ...store.models import Kind, Shape
from ...store.schema import entries
from ...store.store import Store
from ...tracking import ids
from ...tracking.document import Document
from ...tracking.html.layout import KEPT, Layout
from ...tracking.html.lxml_tree import markup
from ...tracking.html.tree import LayoutMismatch, Tree
from ...tracking.html.trim import CheckFailed, trim
from ...tracking.html.writer import RAW_TEXT, VOID
from ...tracking.trace import Trace, merge
from ...tracking.views import LXML
from .. import notes

SAMPLE_SIZE = 100


class Fate(Enum):
    """What trimming does to a piece of source. The values are classes in the report's style sheet."""

    READ = "read"  # it is kept, since the spider has read it
    FRAME = "frame"  # it is a bare tag, which is kept for what is inside it
    DROPPED = "drop"


class Stretch(NamedTuple):
    """A piece of a page's source, with what trimming does to it."""

    fate: Fate
    text: str


def highlight(document: Document, layout: Layout) -> list[Stretch]:
    """Return a page's source, as the parser understood it, in the stretches that a trimmed `layout` makes."""
    pieces = _children(document.tree(LXML), ids.DOCUMENT, layout.skeleton)
    runs = groupby(pieces, key=lambda piece: piece.fate)
    return [Stretch(fate, "".join(piece.text for piece in run)) for fate, run in runs]


def _children(tree: Tree, parent: str, skeleton: dict[str, Any]) -> Iterator[Stretch]:
    """Yield the source of a node's children. In a skeleton a frame is a dict, and what is dropped is absent."""
    for child in tree.children(parent):
        node = tree.node(child)
        below = skeleton.get(ids.step_of(child))
        if isinstance(below, dict):
            yield from _start_tag(node, below)
            yield from _children(tree, child, below)
            yield Stretch(Fate.FRAME, "" if node.tag in VOID else f"</{node.tag}>")
        else:
            yield Stretch(Fate.READ if below == KEPT else Fate.DROPPED, _source(node, ids.name_of(parent)))


def _start_tag(node: Any, skeleton: dict[str, Any]) -> Iterator[Stretch]:
    yield Stretch(Fate.FRAME, f"<{node.tag}")
    for name, value in node.items():
        is_read = ids.ALL_ATTRIBUTES in skeleton or f"@{name}" in skeleton
        quoted = escape(value, quote=False).replace('"', "&quot;")
        yield Stretch(Fate.READ if is_read else Fate.DROPPED, f' {name}="{quoted}"')
    yield Stretch(Fate.FRAME, ">")


def _source(node: Any, parent: str) -> str:
    if not isinstance(node, str):
        return markup(node)
    return node if parent in RAW_TEXT else escape(node, quote=False)


@dataclass(frozen=True)
class Trial:
    """One page's bytes under each strategy, before compression."""

    url: str
    is_trimmed: bool
    whole_bytes: int
    fat_bytes: int
    thin_bytes: int
    fat_is_known: bool  # a thin page can't grow fat again
    source: list[Stretch]  # empty if the page has to stay whole


def trials(store: Store, pages: int) -> Iterator[Trial]:
    """Yield a trial for each page of a sample that is spread evenly over the policy's `pages`."""
    rows = store.scan(entries, [entries.c.id], columns=[entries.c.id])
    step = max(1, ceil(pages / SAMPLE_SIZE))
    chosen = [row.id for row in islice(rows, 0, None, step)]
    for page in index.with_traces(store, index.by_id(store, chosen)):
        if entry := load(store, page):
            yield _trial(entry, page.row.shape)


def _trial(entry: Entry, shape: int) -> Trial:
    document = entry.document()
    thin = fat = document
    traces = [trace for row, trace in entry.decoded if row.kind == Kind.READS and trace.fits(document.versions)]
    if traces and not notes.is_never_trimmed(entry):
        trace = merge(traces)
        thin = _trimmed(document, trace, fat=False)
        if not entry.is_trimmed:
            fat = _trimmed(document, trace, fat=True)
    try:
        source = highlight(document, thin.layout) if thin.layout else []
    except LayoutMismatch:
        source = []
    return Trial(
        url=entry.url,
        is_trimmed=entry.is_trimmed,
        whole_bytes=entry.size,
        fat_bytes=len(fat.body),
        thin_bytes=len(thin.body),
        fat_is_known=not entry.is_trimmed or shape == Shape.FAT,
        source=source,
    )


def _trimmed(document: Document, trace: Trace, fat: bool) -> Document:
    """Return a page as compaction would leave it, which is as it was if it can't be trimmed or gets no smaller."""
    try:
        trimmed = trim(document, trace, fat)
    except (CheckFailed, LayoutMismatch):
        return document
    if trimmed is None or len(trimmed.body) > len(document.body):
        return document
    return trimmed
