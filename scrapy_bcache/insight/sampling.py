"""Try the strategies on some pages, in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ..entry import Entry, load
from ..store import index
from ..store.models import Kind, Shape
from ..store.schema import entries
from ..store.store import Store
from ..tracking.document import Document
from ..tracking.html.tree import LayoutMismatch
from ..tracking.html.trim import CheckFailed, trim
from ..tracking.trace import Trace, merge
from .highlighting import Stretch, highlight

SAMPLE_SIZE = 100


@dataclass(frozen=True)
class Trial:
    """One page's bytes under each strategy, before compression."""

    url: str
    is_trimmed: bool
    sizes: dict[str, int]
    fat_is_known: bool  # a thin page can't grow fat again
    source: list[Stretch]  # empty if the page has to stay whole


def trials(store: Store, pages: int) -> Iterator[Trial]:
    """Yield a trial for each page of a sample that is spread evenly over the policy's `pages`."""
    rows = store.scan(entries, [entries.c.id], columns=[entries.c.id])
    chosen = [row.id for row in islice(rows, 0, None, max(1, -(-pages // SAMPLE_SIZE)))]
    for page in index.with_traces(store, index.by_id(store, chosen)):
        if entry := load(store, page):
            yield _trial(entry, page.row.shape)


def _trial(entry: Entry, shape: int) -> Trial:
    document, is_trimmed = entry.document(), entry.is_trimmed
    thin = fat = document
    traces = [trace for row, trace in entry.decoded if row.kind == Kind.READS and trace.fits(document.versions)]
    if traces and not entry.head.never_trim:
        trace = merge(traces)
        thin = _trimmed(document, trace, fat=False)
        fat = document if is_trimmed else _trimmed(document, trace, fat=True)
    sizes = {"all": entry.size, "fat": len(fat.body), "thin": len(thin.body)}
    fat_is_known = not is_trimmed or shape == Shape.FAT
    try:
        source = highlight(document, thin.layout) if thin.layout else []
    except LayoutMismatch:
        source = []
    return Trial(entry.url, is_trimmed, sizes, fat_is_known, source)


def _trimmed(document: Document, trace: Trace, fat: bool) -> Document:
    try:
        trimmed = trim(document, trace, fat)
    except (CheckFailed, LayoutMismatch):
        return document
    return trimmed if trimmed and len(trimmed.body) <= len(document.body) else document
