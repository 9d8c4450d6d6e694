"""Run a compaction: find pages, plan them, and apply the plans, a batch at a time."""

import heapq
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice

from ..store import disk, history, index
from ..store.database import batched, exclusively
from ..store.edits import Rewrite
from ..store.index import Record
from ..store.models import Kind, Shape, Stored
from ..store.store import Store
from ..tracking import causes
from . import plan
from .settings import PolicySettings
from .targets import DryTarget, Target
from .workers import Workers

PAGES_AT_ONCE = 200
# The real disk may be this much over the budget before more is given up than the counted costs call for.
DISK_SHARE, DISK_BYTES = 1.1, 192 * 2**10
MAX_CORRECTIONS = 3
# While a crawl runs, pages are evicted only from above the first share of the budget down to the second.
EVICT_ABOVE, EVICT_TO = 1.7, 1.6

# Told how much is done and how much there is: bytes to free under a budget, and otherwise pages.
Progress = Callable[[int, int], None]


@dataclass
class Compaction:
    """What a compaction did, or would do. The bytes are those that count against the budget."""

    policy: str
    max_bytes: int | None
    bytes_before: int
    bytes_after: int
    pages_trimmed: int = 0
    pages_deleted: int = 0
    checks_failed: int = 0  # pages left as they were because the trimmed copy didn't read back the same
    root_first_keeps_more: bool = False
    dry_run: bool = False
    disk_before: int | None = None  # as `du` counts it; None in a dry run and with a shared database
    disk_after: int | None = None
    kept_over_by: str | None = None  # what keeps the policy over its budget, if it is


def compact(
    store: Store,
    settings: PolicySettings,
    *,
    dry_run: bool = False,
    in_use: Container[bytes] = (),
    progress: Progress | None = None,
) -> Compaction:
    """Bring a policy within its budget or, with none, shrink every page. This waits for any other compaction."""
    with store.failures():
        run = _Run(DryTarget(store) if dry_run else Target(store), settings, in_use, progress)
        result = run.result
        result.dry_run = dry_run
        if dry_run:
            run.to_the_end()
            return result
        result.disk_before = result.disk_after = disk.taken(store)
        if run.has_work() or _is_far_over(result):
            with exclusively(store.database, f"compact {store.id}", pause=0.2):
                run.to_the_end()
                _release_disk(store, run)
    return result


def make_room(store: Store, settings: PolicySettings, since: int, in_use: Container[bytes]) -> Compaction:
    """Keep a policy under twice its budget during a crawl that began at the timestamp `since`.

    The pages from before are the ones that the crawl may be about to reach, so it gives up its own first. If another
    compaction is at work, this leaves the policy to that one.
    """
    with store.failures(), store.database.lock(f"compact {store.id}") as held:
        run = _Run(Target(store), settings, in_use, None)
        if held:
            run.on_the_way(since)
            store.database.release_space()
    return run.result


def _is_far_over(result: Compaction) -> bool:
    return result.max_bytes is not None and (result.disk_after or 0) > DISK_SHARE * result.max_bytes + DISK_BYTES


def _release_disk(store: Store, run: "_Run") -> None:
    """Give freed room back and measure the disk. The costs only estimate it, so more may have to be given up."""
    result = run.result
    for corrections in range(MAX_CORRECTIONS + 1):
        disk.release(store, result.disk_before)
        result.disk_after = disk.taken(store)
        if not _is_far_over(result) or result.kept_over_by or not (result.max_bytes and result.disk_after):
            return
        if corrections < MAX_CORRECTIONS and result.bytes_after > run.kept_for_good:
            run.fit(result.bytes_after * result.max_bytes // result.disk_after)
    result.kept_over_by = "room that the database or the file system doesn't give back"


class _Run:
    """The state of one compaction."""

    def __init__(
        self, target: Target, settings: PolicySettings, in_use: Container[bytes], progress: Progress | None
    ) -> None:
        self._target, self._store, self._settings = target, target.store, settings
        self._in_use = in_use
        self._progress = progress or (lambda done, total: None)
        self._budget = settings.max_bytes or 0
        # Pages that a laxer strategy has left can shrink at the cost of no record.
        self._loose = [shape for shape in (Shape.FAT, Shape.LOOSE) if shape < plan.SHAPES[settings.strategy]]
        self._workers: Workers
        self._trimmed: set[int] = set()
        self._last_deleted_cost = 0
        self._spares, self._has_spared = True, False
        self.kept_for_good = disk.kept_for_good(self._store)
        total = target.total() + self.kept_for_good
        self.result = Compaction(self._store.location.name, settings.max_bytes, total, total)

    def has_work(self) -> bool:
        """Return whether the policy is over its budget or, with none, has a page that may shrink."""
        if self._budget:
            return self.result.bytes_after > self._budget
        return next(index.shaped(self._store, self._shrinkable()), None) is not None

    def _shrinkable(self) -> list[Shape]:
        return [*self._loose, Shape.ROOTED] if self._loose else []

    def to_the_end(self) -> None:
        """Bring the policy within its budget or, with none, shrink every page."""
        result = self.result
        result.bytes_before = result.bytes_after = self._target.total() + self.kept_for_good
        if not self._budget:
            self._shrink_all()
            return
        self._shorten_history()
        self.fit(self._budget)
        result.root_first_keeps_more = self._root_first_keeps_more()

    def _shorten_history(self) -> None:
        if not self.result.dry_run:
            history.give_way(self._store, self._budget)
            self.kept_for_good = disk.kept_for_good(self._store)
            self.result.bytes_after = self._target.total() + self.kept_for_good

    def _shrink_all(self) -> None:
        done, total = 0, index.count_shaped(self._store, self._shrinkable())
        with self._working():
            for entry_ids in batched(index.shaped(self._store, self._shrinkable()), PAGES_AT_ONCE):
                self._step([(page, _roots(page)) for page in self._pages(entry_ids)])
                self._trimmed.clear()  # no page comes twice
                done += len(entry_ids)
                self._progress(min(done, total), total)

    def fit(self, limit: int) -> None:
        """Give up records in the order of the priority until the policy costs no more than this."""
        with self._working():
            self._give_up(([Record(0, entry)] for entry in index.shaped(self._store, self._loose)), limit)
            self._evict(limit)
        if self.result.bytes_after > self._budget:
            self.result.kept_over_by = self._what_is_left()

    def on_the_way(self, since: int) -> None:
        """Make room during a crawl that began at the timestamp `since`. It trims first, and evicts only if it must."""
        with self._working():
            if self._settings.priority != "fifo" and self._loose:
                rooted = ([Record(0, entry)] for entry in index.shaped(self._store, [Shape.ROOTED]))
                self._give_up(rooted, self._budget, _roots)
            if self.result.bytes_after > EVICT_ABOVE * self._budget:
                self._shorten_history()
                self._give_up_oldest(int(EVICT_TO * self._budget), since)
            if self.result.bytes_after > EVICT_ABOVE * self._budget:
                self._evict(int(EVICT_TO * self._budget))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with closing(Workers()) as self._workers:
            yield

    def _evict(self, limit: int) -> None:
        """Give up records down to a limit. Pages on which a selector is broken go last, as the fix will need them."""
        self._give_up_oldest(limit)
        if self._has_spared:
            self._spares = False
            self._give_up_oldest(limit)

    def _give_up_oldest(self, limit: int, since: int = 0) -> None:
        """Give up the records from a timestamp on, in the order of the priority, down to a limit."""
        roots, reads = (index.oldest(self._store, kind, since) for kind in (Kind.ROOT, Kind.READS))
        if self._settings.priority == "fifo":
            self._give_up(plan.transactions(heapq.merge(roots, reads)), limit)
            return

        def give_up_roots() -> None:
            nonlocal since
            while self.result.bytes_after > limit and (new := list(index.oldest(self._store, Kind.ROOT, since))):
                since = new[-1].ts + 1
                self._give_up(plan.transactions(new), limit)

        give_up_roots()
        if self._settings.priority == "root-first":
            # Other crawls may be adding whole pages meanwhile, each as large as many trimmed ones.
            self._give_up(plan.transactions(reads), limit, before_each_step=give_up_roots)

    def _give_up(
        self,
        transactions: Iterable[list[Record]],
        limit: int,
        choose: Callable[[Stored], set[int]] | None = None,
        before_each_step: Callable[[], None] = lambda: None,
    ) -> None:
        waiting: list[list[Record]] = []
        source, result, count = iter(transactions), self.result, PAGES_AT_ONCE
        while result.bytes_after > limit and (waiting := waiting + list(islice(source, PAGES_AT_ONCE - len(waiting)))):
            before_each_step()
            if result.bytes_after <= limit:
                return
            # The steps get smaller near the end, and then it is no use to look far ahead.
            ahead = waiting[: 2 * count]
            pages = self._pages({record.entry for records in ahead for record in records})
            count = plan.surely_needed(ahead, self._target.costs(pages), result.bytes_after - limit)
            victims: dict[int, set[int]] = {}
            for record in (record for records in waiting[:count] for record in records):
                victims.setdefault(record.entry, set()).add(record.ts)
            chosen = (page for page in pages if page.row.id in victims)
            self._step([(page, choose(page) if choose else victims[page.row.id]) for page in chosen])
            waiting = waiting[count:]
            to_free = result.bytes_before - limit
            self._progress(to_free - max(result.bytes_after - limit, 0), to_free)

    def _pages(self, entry_ids: Collection[int]) -> list[Stored]:
        """Return those of these entries that may be touched."""
        rows = [row for row in index.by_id(self._store, entry_ids) if row.key not in self._in_use]
        spared = history.spared(self._store, [row.key for row in rows]) if self._spares else set()
        self._has_spared |= bool(spared)
        return list(index.with_traces(self._store, (row for row in rows if row.key not in spared)))

    def _step(self, pages: list[tuple[Stored, set[int]]]) -> None:
        """Rewrite some pages, each without the records that have these timestamps."""
        rewrites = self._plan([(page, dropped | self._target.dropped(page.row.id)) for page, dropped in pages])
        self._note_last_deleted(rewrites)
        for done in self._target.apply([each for each in rewrites if each.after != each.before]):
            self._count(done)
        self.result.bytes_after = self._target.total() + self.kept_for_good

    def _plan(self, pages: list[tuple[Stored, set[int]]]) -> list[Rewrite]:
        store = self._store
        blobs = store.blob_rows({page.row.body for page, _ in pages if page.row.data is None})
        bases = [*(blob.base for blob in blobs.values()), *(page.row.base for page, _ in pages)]
        shares = self._target.shares(set(filter(None, bases)))

        def plan_one(page: Stored, dropped: set[int]) -> Rewrite:
            rewrite = plan.without_records(page, dropped, self._settings.strategy)
            terms, blob = store.terms_of(page.traces), blobs.get(page.row.body)
            if not plan.may_shrink(rewrite, terms):
                return rewrite
            body = store.blobs.body_of(page.row, blob)
            if body is None:  # perhaps only for now, so the page mustn't count as done
                return plan.without_records(page, dropped, "all") if self._budget else Rewrite(page, page)
            cost = (blob.cost if blob else 0) + shares.get((blob or page.row).base, 0)
            return self._workers.shrink(rewrite, plan.Contents(bytes(body), terms, cost))

        return self._workers.map(lambda pair: plan_one(*pair), pages)

    def _count(self, done: Rewrite) -> None:
        result, entry_id = self.result, done.before.row.id
        was_counted = entry_id in self._trimmed
        if done.after is None:
            result.pages_deleted += 1
            result.pages_trimmed -= was_counted
            self._trimmed.discard(entry_id)
        elif done.body is not None:
            result.pages_trimmed += not was_counted
            self._trimmed.add(entry_id)
        else:
            result.checks_failed += causes.cause_of(done.after.row.obstacle) == causes.CHECK_FAILED

    def _what_is_left(self) -> str:
        if self._target.total() == 0:
            return "the history of its crawls, which outlasts the pages"
        return "priority root-only" if self._settings.priority == "root-only" else "pages that are in use"

    def _note_last_deleted(self, rewrites: list[Rewrite]) -> None:
        deleted = (each.before for each in rewrites if each.after is None)
        read = [page for page in deleted if any(row.kind == Kind.READS for row in page.traces)]
        if read and self._settings.priority == "fifo":
            self._last_deleted_cost = self._cost_without_root(max(read, key=lambda page: page.traces[-1].ts))

    def _root_first_keeps_more(self) -> bool:
        """Tell whether giving up the root records that are left would have made room for the last page deleted."""
        if not self._last_deleted_cost or not self._loose:
            return False
        room = self._budget - self.result.bytes_after
        roots = index.oldest(self._store, Kind.ROOT)
        left = [
            root.entry
            for root in islice((r for r in roots if r.ts not in self._target.dropped(r.entry)), PAGES_AT_ONCE)
        ]
        pages = self._pages(left)
        costs = self._target.costs(pages)
        with self._working():
            for page in pages:
                room += costs[page.row.id] - self._cost_without_root(page)
                if room >= self._last_deleted_cost:
                    return True
        return False

    def _cost_without_root(self, page: Stored) -> int:
        (rewrite,) = self._plan([(page, _roots(page))])
        if rewrite.after is None:
            return 0
        blobs = [rewrite.body.row] if rewrite.body else self._store.blob_rows(page.row.blobs).values()
        return rewrite.after.cost + sum(blob.cost for blob in blobs if blob.name in rewrite.after.row.blobs)


def _roots(page: Stored) -> set[int]:
    return {row.ts for row in page.traces if row.kind == Kind.ROOT}
