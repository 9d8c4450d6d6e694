"""Delete pages, or only the raw reads that keep them whole."""

from collections.abc import Iterable, Mapping

from ..entry import HTML, stored_head
from ..store import bases, disk, edits, history, index, traces
from ..store.database import BATCH, batched
from ..store.edits import Rewrite
from ..store.models import EntryRow, Kind, Shape, Stored
from ..store.store import Store
from . import matching


def delete_pages(store: Store, pattern: str) -> int:
    """Delete the pages that match, with their history, and return their number.

    Other pages may be compressed against one of them, or against an earlier version that has been trimmed or
    evicted since. Those are packed anew, so that its text doesn't live on.
    """
    matches = matching.matcher(pattern, literal=bool(matching.at_url(store, pattern)))
    sources = dict(bases.sources(store))
    doomed = {name for name, url in sources.items() if matches(url)}
    keys, urls = set(), set()
    for batch in batched(matching.matching(store, pattern), BATCH):
        for row in edits.delete(store, [row.key for row in batch]):
            keys.add(row.key)
            urls.add(row.url)
            doomed.update({row.checksum} & sources.keys())
    if not keys and not doomed:
        raise matching.no_such_page(store, pattern)
    history.forget(store, keys, urls)
    if doomed:
        bases.dissolve(store, doomed)
    disk.release(store)
    return len(keys)


def forget_raw_reads(store: Store, found: Iterable[EntryRow]) -> int:
    """Return how many pages lost theirs. One that a crawl uses meanwhile keeps them."""
    count = 0
    html = (row for row in found if (head := stored_head(row)) and head.kind == HTML)
    for pages in batched(index.with_traces(store, html), BATCH):
        terms = index.terms_of(store, (row for page in pages for row in page.traces))
        count += len(edits.rewrite(store, [plan for page in pages if (plan := _without_raw_reads(page, terms))]))
    return count


def _without_raw_reads(page: Stored, terms: Mapping[bytes, bytes]) -> Rewrite | None:
    left = [row for row in page.traces if not traces.whole_reason(row, terms)]
    kinds = {row.kind for row in left}
    if left == page.traces or Kind.READS not in kinds:
        return None
    return Rewrite(page, Stored(page.row._replace(shape=Shape.ROOTED if Kind.ROOT in kinds else Shape.LOOSE), left))
