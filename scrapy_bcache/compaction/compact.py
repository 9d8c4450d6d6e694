"""Run a compaction."""

import os
import time
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from ..store import evicting
from ..store.evicting import Record, Rewrite
from ..store.models import Entry, Kind, Shape, Use
from ..store.store import Store, batched
from .books import Books, DryBooks
from .choosing import next_victims, surely_needed
from .rewriting import SHAPES, rewrite
from .settings import PolicySettings

BATCH = 200
WORKERS = min(os.cpu_count() or 1, 4)

# Told how much is done and how much there is: bytes to free under a budget, and otherwise pages.
Progress = Callable[[int, int], None]


@dataclass
class Compaction:
    """What a compaction did, or would do."""

    policy: str
    max_bytes: int | None
    bytes_before: int
    bytes_after: int
    pages_trimmed: int = 0
    pages_deleted: int = 0
    checks_failed: int = 0  # pages left as they were because the trimmed copy didn't read back the same
    root_first_keeps_more: bool = False
    dry_run: bool = False


def compact(
    store: Store,
    settings: PolicySettings,
    *,
    dry_run: bool = False,
    wait: bool = True,
    in_flight: Container[bytes] = (),
    progress: Progress | None = None,
) -> Compaction:
    """Only one runs on a policy at a time. Without `wait`, a busy policy is left to the other."""
    run = _Run(DryBooks(store) if dry_run else Books(store), settings, in_flight, progress)
    run.result.dry_run = dry_run
    if not run.has_work():
        return run.result
    if dry_run:
        return run.run()
    with store.failures():
        while True:
            with store.database.lock(f"compact {store.id}") as held:
                if held:
                    result = run.run()
                    store.database.release_space()
                    return result
            if not wait:
                return run.result
            time.sleep(0.2)


class _Run:
    def __init__(
        self, books: Books, settings: PolicySettings, in_flight: Container[bytes], progress: Progress | None
    ) -> None:
        self._books, self._store, self._settings = books, books.store, settings
        self._in_flight = in_flight
        self._progress = progress or (lambda done, total: None)
        self._shapes = [shape for shape in (Shape.FAT, Shape.LOOSE) if shape < SHAPES[settings.strategy]]
        if settings.max_bytes is None and self._shapes:
            self._shapes.append(Shape.ROOTED)
        self._trimmed: set[int] = set()
        self._last_deleted_size: int | None = None
        total = books.total()
        self.result = Compaction(self._store.location.name, settings.max_bytes, total, total)

    def has_work(self) -> bool:
        if self._settings.max_bytes is not None:
            return self._excess() > 0
        return next(evicting.entries_shaped(self._store, self._shapes), None) is not None

    def run(self) -> Compaction:
        self.result.bytes_before = self.result.bytes_after = self._books.total()
        # lxml, zstd and SHA-256 let go of the interpreter lock, so threads are enough to use every core.
        self._pool = ThreadPoolExecutor(WORKERS, "bcache-compaction")
        try:
            if self._settings.max_bytes is None:
                self._shrink_all()
            else:
                self._fit_budget()
        finally:
            self._pool.shutdown(cancel_futures=True)
        return self.result

    def _excess(self) -> int:
        return self.result.bytes_after - (self._settings.max_bytes or 0)

    def _shrink_all(self) -> None:
        done, total = 0, evicting.count_shaped(self._store, self._shapes)
        for entry_ids in batched(evicting.entries_shaped(self._store, self._shapes), BATCH):
            self._step(entry_ids, lambda use: use.kind == Kind.ROOT, may_delete=False)
            self._trimmed.clear()  # no page comes twice
            done += len(entry_ids)
            self._progress(done, total)

    def _fit_budget(self) -> None:
        # Pages that a laxer strategy has left can shrink at the cost of no record.
        self._give_up([Record(0, 0, entry)] for entry in evicting.entries_shaped(self._store, self._shapes))
        roots, others = (evicting.oldest(self._store, kind) for kind in (Kind.ROOT, Kind.READS))
        self._give_up(next_victims(roots, others, self._settings.priority))
        self.result.root_first_keeps_more = self._root_first_keeps_more()

    def _give_up(self, transactions: Iterable[list[Record]]) -> None:
        waiting: list[list[Record]] = []
        held: dict[int, int] = {}
        source = iter(transactions)
        while self._excess() > 0 and (waiting := waiting + list(islice(source, BATCH - len(waiting)))):
            if unknown := {record.entry for records in waiting for record in records} - held.keys():
                held.update(self._books.bytes_held(unknown))
            count = surely_needed(waiting, held, self._excess())
            records, waiting = [record for records in waiting[:count] for record in records], waiting[count:]
            victims = {(record.use, record.ts) for record in records}
            entry_ids = {record.entry for record in records}
            self._step(entry_ids, lambda use, victims=victims: (use.id, use.ts) in victims)  # type: ignore[misc]
            held = {entry: size for entry, size in held.items() if entry not in entry_ids}
            to_free = self.result.bytes_before - (self._settings.max_bytes or 0)
            self._progress(to_free - max(self._excess(), 0), to_free)

    def _step(self, entry_ids: Iterable[int], is_victim: Callable[[Use], bool], may_delete: bool = True) -> None:
        def plan(page: tuple[Entry, list[Use]]) -> Rewrite:
            entry, uses = page
            dropped = self._books.already_dropped(entry.id) | {use.id for use in uses if is_victim(use)}
            return rewrite(self._store, entry, uses, dropped, self._settings.strategy)

        pages = [page for page in evicting.load(self._store, list(entry_ids)) if page[0].key not in self._in_flight]
        rewrites = [planned for planned in self._pool.map(plan, pages) if planned.after or may_delete]
        self._measure_last_deleted(rewrites)
        for done in self._books.apply(rewrites):
            self._count(done)
        self.result.bytes_after = self._books.total()

    def _count(self, done: Rewrite) -> None:
        result, entry_id = self.result, done.before.id
        was_counted = entry_id in self._trimmed
        if done.after is None:
            result.pages_deleted += 1
            result.pages_trimmed -= was_counted
            self._trimmed.discard(entry_id)
        elif done.packed is not None:
            result.pages_trimmed += not was_counted
            self._trimmed.add(entry_id)
        else:
            result.checks_failed += done.after.check_failed

    def _measure_last_deleted(self, rewrites: list[Rewrite]) -> None:
        read = [r for r in rewrites if r.after is None and any(use.kind == Kind.READS for use in r.uses)]
        if read and self._settings.priority == "fifo":
            last = max(read, key=lambda planned: planned.uses[-1].ts)
            self._last_deleted_size = self._size_without_root(last.before, last.uses)

    def _root_first_keeps_more(self) -> bool:
        """Whether giving up the root records that are left would have made room for the last page deleted."""
        if self._last_deleted_size is None:
            return False
        room = -self._excess()
        roots = evicting.oldest(self._store, Kind.ROOT)
        left = (root.entry for root in roots if root.use not in self._books.already_dropped(root.entry))
        for entry, uses in evicting.load(self._store, list(islice(left, BATCH))):
            if room >= self._last_deleted_size:
                break
            room += self._books.bytes_held([entry.id]).get(entry.id, 0) - self._size_without_root(entry, uses)
        return room >= self._last_deleted_size

    def _size_without_root(self, entry: Entry, uses: list[Use]) -> int:
        roots = {use.id for use in uses if use.kind == Kind.ROOT}
        planned = rewrite(self._store, entry, uses, roots, self._settings.strategy)
        if planned.after is None:
            return 0
        stored = evicting.file_facts(self._store, planned.after.files)
        if planned.packed is not None:
            stored[planned.after.file] = evicting.File(len(planned.packed), 1)
        return sum(file.size for file in stored.values())
