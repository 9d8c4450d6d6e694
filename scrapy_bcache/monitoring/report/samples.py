"""Try the strategies on a sample of the pages, in memory, to see how large each would leave them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import ceil

from ...store import index
from ...store.entry import Entry, load
from ...store.models import Kind, Shape
from ...store.schema import entries
from ...store.store import Store
from ...tracking.document import Document
from ...tracking.html.tree import LayoutMismatch
from ...tracking.html.trim import CheckFailed, trim
from ...tracking.trace import Trace, merge
from .. import notes
from .source import Stretch, highlight

SAMPLE_SIZE = 100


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


def trials(store: Store, page_count: int) -> Iterator[Trial]:
    """Yield a trial for each page of a sample that is spread evenly over all of the policy's."""
    all_ids = (row.id for row in store.scan(entries, [entries.c.id], columns=[entries.c.id]))
    interval = max(1, ceil(page_count / SAMPLE_SIZE))
    chosen = list(islice(all_ids, 0, None, interval))
    for page in index.with_traces(store, index.by_id(store, chosen)):
        if entry := load(store, page):
            yield _trial(entry, page.row.shape)


def _trial(entry: Entry, shape: int) -> Trial:
    document = entry.document()
    thin = fat = document  # unless it can be trimmed
    traces = [trace for row, trace in entry.decoded if row.kind == Kind.READS and trace.fits(document.versions)]
    if traces and not notes.is_never_trimmed(entry):
        trace = merge(traces)
        thin = _trimmed(document, trace, fat=False)
        if not entry.is_trimmed:  # What a trimmed page has lost can't be measured.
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
