"""Delete pages, or only the raw reads that keep them whole."""

from collections.abc import Iterable
from dataclasses import replace

from ..pages import HTML
from ..store import evicting
from ..store.evicting import Rewrite
from ..store.models import Entry, Kind, Shape, Use
from ..store.store import BATCH, Store, batched
from .stats import raw_read


def delete_pages(store: Store, found: Iterable[Entry]) -> int:
    count = sum(evicting.delete(store, [entry.key for entry in batch]) for batch in batched(found, BATCH))
    with store.failures():
        store.database.release_space()
    return count


def forget_raw_reads(store: Store, found: Iterable[Entry]) -> int:
    """Returns how many pages lost theirs. One that a crawl uses meanwhile keeps them."""
    count = 0
    for batch in batched((entry for entry in found if entry.head.kind == HTML), BATCH):
        uses = store.uses_by_entry([entry.id for entry in batch])
        if rewrites := [plan for entry in batch if (plan := _without_raw_reads(entry, uses[entry.id]))]:
            count += len(evicting.apply(store, rewrites))
    return count


def _without_raw_reads(entry: Entry, uses: list[Use]) -> Rewrite | None:
    raw = {use.id for use in uses if raw_read(use)}
    left = {use.kind for use in uses if use.id not in raw}
    if not raw or Kind.READS not in left:
        return None
    return Rewrite(entry, uses, raw, replace(entry, shape=Shape.ROOTED if Kind.ROOT in left else Shape.LOOSE))
