"""Rewrite pages without some of their records: fetch what planning needs, apply the plans, and count them."""

from collections.abc import Collection, Container, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from ..store import history, index
from ..store.edits import Rewrite
from ..store.models import Kind, Stored
from ..tracking import causes
from . import plan
from .result import Compaction
from .settings import PolicySettings, Strategy
from .targets import Target
from .workers import Workers


class Loss(NamedTuple):
    """A page, and the timestamps of the records that it is to lose."""

    page: Stored
    timestamps: set[int]

    @classmethod
    def of_root(cls, page: Stored) -> "Loss":
        """Return the loss of a page's root record, after which it may be trimmed."""
        return cls(page, {row.ts for row in page.traces if row.kind == Kind.ROOT})


class Rewriter:
    """Does to batches of pages what a `Run` has chosen for them, and adds that to its result."""

    def __init__(self, target: Target, settings: PolicySettings, in_use: Container[bytes], result: Compaction) -> None:
        # A fix for a broken selector will be looked for in its pages, so those are spared for as long as can be.
        self.spares_alarmed_pages = True
        self.has_spared = False
        self._target = target
        self._store = target.store
        self._settings = settings
        self._in_use = in_use
        self._result = result
        self._workers: Workers
        self._trimmed: set[int] = set()  # so that a page that is trimmed twice, or then deleted, counts once

    @contextmanager
    def working(self) -> Iterator[None]:
        """Have the threads and processes that `rewrite` and `cost_without_root` need."""
        with closing(Workers()) as self._workers:
            yield

    def pages(self, entry_ids: Collection[int]) -> list[Stored]:
        """Return those of these entries that may be touched."""
        rows = [row for row in index.by_id(self._store, entry_ids) if row.key not in self._in_use]
        if self.spares_alarmed_pages:
            spared = history.spared(self._store, [row.key for row in rows])
            if spared:
                self.has_spared = True
                rows = [row for row in rows if row.key not in spared]
        return list(index.with_traces(self._store, rows))

    def rewrite(self, losses: list[Loss]) -> None:
        """Trim or delete some pages. One that a crawl uses meanwhile stays as it is."""
        rewrites = self._plan([self._with_earlier(loss) for loss in losses])
        changes = [rewrite for rewrite in rewrites if rewrite.after != rewrite.before]
        for done in self._target.apply(changes):
            self._count(done)

    def deletes(self, loss: Loss) -> bool:
        """Return whether a loss leaves its page with no record."""
        loss = self._with_earlier(loss)
        return plan.without_records(loss.page, loss.timestamps, self._settings.strategy).after is None

    def _with_earlier(self, loss: Loss) -> Loss:
        """Add the records that earlier batches have given up. In a dry run the store still has them."""
        return Loss(loss.page, loss.timestamps | self._target.dropped(loss.page.row.id))

    def forget_trimmed(self) -> None:
        """Note that none of the pages so far will come again, so that memory doesn't grow with the policy."""
        self._trimmed.clear()

    def cost_without_root(self, page: Stored) -> int:
        """Return what a page would cost if it were trimmed. Nothing is changed."""
        (rewrite,) = self._plan([Loss.of_root(page)])
        after = rewrite.after
        if after is None:
            return 0
        blobs = [rewrite.body.row] if rewrite.body else self._store.blob_rows(page.row.blobs).values()
        return after.cost + sum(blob.cost for blob in blobs if blob.name in after.row.blobs)

    def _plan(self, losses: list[Loss]) -> list[Rewrite]:
        store = self._store
        rows = [loss.page.row for loss in losses]
        blobs = store.blob_rows({row.body for row in rows if row.data is None})
        bases = {row.base for row in rows if row.base}
        bases.update(blob.base for blob in blobs.values() if blob.base)
        shares_of_bases = self._target.shares(bases)

        def plan_one(loss: Loss) -> Rewrite:
            page = loss.page
            rewrite = plan.without_records(page, loss.timestamps, self._settings.strategy)
            terms = store.terms_of(page.traces)
            if not plan.may_shrink(rewrite, terms):
                return rewrite

            blob = blobs.get(page.row.body)
            body = store.blobs.body_of(page.row, blob)
            if body is None:
                return self._plan_unreadable(loss)
            if blob is None:  # the body is in the entry's row, whose cost has it already
                body_cost = shares_of_bases.get(page.row.base, 0)
            else:
                body_cost = blob.cost + shares_of_bases.get(blob.base, 0)
            return self._workers.shrink(rewrite, plan.Contents(bytes(body), terms, body_cost))

        return self._workers.map(plan_one, losses)

    def _plan_unreadable(self, loss: Loss) -> Rewrite:
        """Plan a page whose body can't be read. Its folder may just not be mounted, so it mustn't count as trimmed."""
        if self._settings.max_bytes:  # its records have to go all the same, and `all` leaves it loose for next time
            return plan.without_records(loss.page, loss.timestamps, Strategy.ALL)
        return Rewrite(loss.page, loss.page)

    def _count(self, done: Rewrite) -> None:
        result = self._result
        entry_id = done.before.row.id
        if done.after is None:
            result.pages_deleted += 1
            if entry_id in self._trimmed:
                self._trimmed.remove(entry_id)
                result.pages_trimmed -= 1
        elif done.body is not None:
            if entry_id not in self._trimmed:
                self._trimmed.add(entry_id)
                result.pages_trimmed += 1
        elif causes.cause_of(done.after.row.obstacle) == causes.CHECK_FAILED:
            result.checks_failed += 1
