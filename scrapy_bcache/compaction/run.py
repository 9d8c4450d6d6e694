"""Choose the records that a policy gives up, and in which order.

What a deleted record frees is known only once its page has been trimmed. So a run goes in steps. Each gives up as many
transactions as surely must go, and then looks at the total again.
"""

import heapq
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain, islice

from ..store import disk, history, index
from ..store.database import batched
from ..store.index import Record
from ..store.models import Kind, Shape, Stored
from . import plan
from .result import Compaction, Progress
from .rewriting import Loss, Rewriter
from .settings import PolicySettings, Priority, Strategy
from .targets import Target

PAGES_AT_ONCE = 200
# While a crawl runs, pages are evicted only from above the first share of the budget down to the second.
EVICT_ABOVE = 1.7
EVICT_TO = 1.6
NO_RECORD = 0  # a timestamp that no record has, for a page that is to be looked at again without losing one

# The shapes of the pages that a strategy may shrink at the cost of no record, as a laxer one has left them.
LOOSE_SHAPES: dict[Strategy, list[Shape]] = {
    Strategy.ALL: [],
    Strategy.FAT: [Shape.LOOSE],
    Strategy.THIN: [Shape.FAT, Shape.LOOSE],
}


class Run:
    """The state of one compaction."""

    def __init__(
        self, target: Target, settings: PolicySettings, in_use: Container[bytes], progress: Progress | None = None
    ) -> None:
        self._target = target
        self._store = target.store
        self._priority = settings.priority
        self._budget = settings.max_bytes or 0  # 0 if there is none
        self._progress = progress or (lambda done, total: None)
        self._loose_shapes = LOOSE_SHAPES[settings.strategy]
        self._trims = settings.strategy != Strategy.ALL
        self._last_deleted_cost = 0  # what the last page that `fifo` deleted would have cost trimmed

        self._kept_for_good = disk.kept_for_good(self._store)
        total = self._total()
        self.result = Compaction(self._store.location.name, settings.max_bytes, bytes_before=total, bytes_after=total)
        self._rewriter = Rewriter(target, settings, in_use, self.result)

    def has_work(self) -> bool:
        """Return whether the policy is over its budget or, with none, has a page that may shrink."""
        if self._budget:
            return self._is_over(self._budget)
        first = next(index.shaped(self._store, self._shrinkable_shapes()), None)
        return first is not None

    def has_more_to_give_up(self) -> bool:
        """Return whether anything is left that could be given up."""
        return self._is_over(self._kept_for_good)

    def to_the_end(self) -> None:
        """Bring the policy within its budget or, with none, shrink every page."""
        # The compaction that this one has waited for may have done much of the work.
        self.result.bytes_before = self._total()
        self.result.bytes_after = self.result.bytes_before
        if not self._budget:
            self._shrink_all()
            return
        self._shorten_history()
        self.fit(self._budget)
        self.result.root_first_keeps_more = self._root_first_keeps_more()

    def fit(self, limit: int) -> None:
        """Give up records in the order of the priority until the policy costs no more than this."""
        with self._rewriter.working():
            self._give_up(self._page_by_page(self._loose_shapes), limit)
            self._evict(limit)
        if self._is_over(self._budget):
            self.result.kept_over_by = self._what_is_left()

    def on_the_way(self, since: int) -> None:
        """Make room during a crawl that began at the timestamp `since`. It trims first, and evicts only if it must."""
        too_much = EVICT_ABOVE * self._budget
        enough = int(EVICT_TO * self._budget)
        with self._rewriter.working():
            if self._trims and self._priority != Priority.FIFO:
                self._give_up(self._page_by_page([Shape.ROOTED]), self._budget, only_roots=True)
            if self._is_over(too_much):
                self._shorten_history()
                self._give_up_oldest(enough, since)
            if self._is_over(too_much):  # its own pages weren't enough
                self._evict(enough)

    def _total(self) -> int:
        return self._target.total() + self._kept_for_good

    def _is_over(self, limit: float) -> bool:
        return self.result.bytes_after > limit

    def _shorten_history(self) -> None:
        if not self.result.dry_run:
            history.give_way(self._store, self._budget)
            self._kept_for_good = disk.kept_for_good(self._store)
            self.result.bytes_after = self._total()

    def _what_is_left(self) -> str:
        if self._target.total() == 0:
            return "the history of its crawls, which outlasts the pages"
        if self._priority == Priority.ROOT_ONLY:
            return "priority root-only"
        return "pages that are in use"

    # With no budget

    def _shrinkable_shapes(self) -> list[Shape]:
        return [*self._loose_shapes, Shape.ROOTED] if self._trims else []

    def _shrink_all(self) -> None:
        shapes = self._shrinkable_shapes()
        total = index.count_shaped(self._store, shapes)
        done = 0
        with self._rewriter.working():
            for entry_ids in batched(index.shaped(self._store, shapes), PAGES_AT_ONCE):
                self._step([Loss.of_root(page) for page in self._rewriter.pages(entry_ids)])
                self._rewriter.forget_trimmed()
                done += len(entry_ids)
                self._progress(min(done, total), total)  # a crawl may have added pages

    # With a budget

    def _page_by_page(self, shapes: list[Shape]) -> Iterator[list[Record]]:
        """Yield the pages of these shapes for `_give_up`, each as a transaction of its own that has no record."""
        for entry_id in index.shaped(self._store, shapes):
            yield [Record(NO_RECORD, entry_id)]

    def _evict(self, limit: int) -> None:
        """Give up records down to a limit. Pages on which a selector is broken go last, as the fix will need them."""
        self._give_up_oldest(limit)
        if self._rewriter.has_spared:  # the second round does nothing if the first was enough
            self._rewriter.spares_alarmed_pages = False
            self._give_up_oldest(limit)

    def _give_up_oldest(self, limit: int, since: int = 0) -> None:
        """Give up the records from a timestamp on, in the order of the priority, down to a limit."""
        reads = index.oldest(self._store, Kind.READS, since)
        if self._priority == Priority.FIFO:
            roots = index.oldest(self._store, Kind.ROOT, since)
            self._give_up(plan.transactions(heapq.merge(roots, reads)), limit)
            return

        next_root = since  # the root records before this timestamp have had their turn

        def give_up_roots() -> None:
            """Give up those that are there, and then those that have been added meanwhile."""
            nonlocal next_root
            while self._is_over(limit):
                new_roots = list(index.oldest(self._store, Kind.ROOT, next_root))
                if not new_roots:
                    return
                next_root = new_roots[-1].ts + 1
                self._give_up(plan.transactions(new_roots), limit)

        give_up_roots()
        if self._priority == Priority.ROOT_FIRST:
            # Other crawls may be adding whole pages meanwhile, each as large as many trimmed ones.
            self._give_up(plan.transactions(reads), limit, before_each_step=give_up_roots)

    def _give_up(
        self,
        transactions: Iterable[list[Record]],
        limit: int,
        only_roots: bool = False,
        before_each_step: Callable[[], None] = lambda: None,
    ) -> None:
        """Give up transactions, in order, down to a limit. With `only_roots`, their pages lose their root records.

        Each step looks at what the next pages cost. If the policy is 50 kB over and they cost 10 kB each, five
        transactions surely must go. Trimming frees less than the whole cost, so more steps follow, each smaller.
        """
        source = iter(transactions)
        waiting: list[list[Record]] = []  # the next transactions
        step_size = PAGES_AT_ONCE
        while self._is_over(limit):
            waiting += islice(source, PAGES_AT_ONCE - len(waiting))
            if not waiting:
                return
            before_each_step()
            if not self._is_over(limit):
                return

            # The steps get smaller near the end, and then it is no use to look far ahead.
            step_size = self._give_up_first_of(waiting[: 2 * step_size], limit, only_roots)
            del waiting[:step_size]
            self._report_progress(limit)

    def _give_up_first_of(self, transactions: list[list[Record]], limit: int, only_roots: bool) -> int:
        """Give up as many of some transactions as surely must go, and return their number."""
        pages = self._rewriter.pages({record.entry for record in chain.from_iterable(transactions)})
        excess = self.result.bytes_after - limit
        count = plan.surely_needed(transactions, self._target.costs(pages), excess)

        losses = _losses(pages, chain.from_iterable(transactions[:count]))
        if only_roots:
            losses = [Loss.of_root(loss.page) for loss in losses]
        self._step(losses)
        return count

    def _report_progress(self, limit: int) -> None:
        to_free = self.result.bytes_before - limit
        left = max(self.result.bytes_after - limit, 0)
        self._progress(to_free - left, to_free)

    def _step(self, losses: list[Loss]) -> None:
        if self._priority == Priority.FIFO:
            self._note_last_deleted(losses)
        self._rewriter.rewrite(losses)
        self.result.bytes_after = self._total()

    # The advice to use `root-first`

    def _note_last_deleted(self, losses: list[Loss]) -> None:
        """Work out what the latest page that is about to go would have cost trimmed, while its body is still there."""
        doomed = [loss.page for loss in losses if _has_reads(loss.page) and self._rewriter.deletes(loss)]
        if doomed:
            latest = max(doomed, key=lambda page: page.traces[-1].ts)
            self._last_deleted_cost = self._rewriter.cost_without_root(latest)

    def _root_first_keeps_more(self) -> bool:
        """Return whether giving up the root records that are left would have made room for the last page deleted."""
        if not self._last_deleted_cost or not self._trims:
            return False
        every_root = index.oldest(self._store, Kind.ROOT)
        roots_left = (root for root in every_root if root.ts not in self._target.dropped(root.entry))
        pages = self._rewriter.pages([root.entry for root in islice(roots_left, PAGES_AT_ONCE)])
        costs = self._target.costs(pages)

        room = self._budget - self.result.bytes_after
        with self._rewriter.working():
            for page in pages:
                room += costs[page.row.id] - self._rewriter.cost_without_root(page)
                if room >= self._last_deleted_cost:
                    return True
        return False


def _losses(pages: list[Stored], records: Iterable[Record]) -> list[Loss]:
    """Sort records by their pages. Those of other pages, such as ones that are in use, are left out."""
    timestamps: dict[int, set[int]] = {}
    for record in records:
        timestamps.setdefault(record.entry, set()).add(record.ts)
    return [Loss(page, timestamps[page.row.id]) for page in pages if page.row.id in timestamps]


def _has_reads(page: Stored) -> bool:
    return any(row.kind == Kind.READS for row in page.traces)
