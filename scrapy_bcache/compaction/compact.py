"""Start a compaction: by a command, at the end of a crawl, or on its way."""

from collections.abc import Container

from ..store import disk
from ..store.database import exclusively
from ..store.store import Store
from .result import Compaction, Progress
from .run import Run
from .settings import PolicySettings
from .targets import DryTarget, Target

__all__ = ["Compaction", "Progress", "compact", "make_room"]

# The real disk may be this much over the budget before more is given up than the counted costs call for.
DISK_SHARE = 1.1
DISK_BYTES = 192 * 2**10
MAX_CORRECTIONS = 3


def compact(
    store: Store,
    settings: PolicySettings,
    *,
    dry_run: bool = False,
    in_use: Container[bytes] = (),
    progress: Progress | None = None,
) -> Compaction:
    """Bring a policy within its budget or, with none, shrink every page. This waits for any other compaction.

    `in_use` has the keys of the pages that are to be left alone.
    """
    with store.failures():
        target = DryTarget(store) if dry_run else Target(store)
        run = Run(target, settings, in_use, progress)
        result = run.result
        if dry_run:
            result.dry_run = True
            run.to_the_end()
            return result

        result.disk_before = disk.taken(store)
        result.disk_after = result.disk_before
        if run.has_work() or _is_far_over(result):
            with exclusively(store.database, _lock_name(store), pause=0.2):
                run.to_the_end()
                _release_disk(store, run)
    return result


def make_room(store: Store, settings: PolicySettings, since: int, in_use: Container[bytes]) -> Compaction:
    """Keep a policy under twice its budget during a crawl that began at the timestamp `since`.

    The pages from before are the ones that the crawl may be about to reach, so it gives up its own first. If another
    compaction is at work, this leaves the policy to that one.
    """
    with store.failures(), store.database.lock(_lock_name(store)) as has_lock:
        run = Run(Target(store), settings, in_use)
        if has_lock:
            run.on_the_way(since)
            store.database.release_space()
    return run.result


def _lock_name(store: Store) -> str:
    return f"compact {store.id}"


def _is_far_over(result: Compaction) -> bool:
    """Return whether the policy takes much more disk than its budget, whatever its counted costs are."""
    if result.max_bytes is None or result.disk_after is None:
        return False
    return result.disk_after > DISK_SHARE * result.max_bytes + DISK_BYTES


def _release_disk(store: Store, run: Run) -> None:
    """Give freed room back and measure the disk. The costs only estimate it, so more may have to be given up."""
    result = run.result
    _measure_after_release(store, result)
    for _ in range(MAX_CORRECTIONS):
        if result.kept_over_by or not _is_far_over(result):
            return
        assert result.max_bytes is not None
        assert result.disk_after is not None
        if run.has_more_to_give_up():
            # If the disk is twice the budget, the counted costs have to be halved.
            run.fit(result.bytes_after * result.max_bytes // result.disk_after)
        _measure_after_release(store, result)
    if not result.kept_over_by and _is_far_over(result):
        result.kept_over_by = "room that the database or the file system doesn't give back"


def _measure_after_release(store: Store, result: Compaction) -> None:
    disk.release(store, at_most=result.disk_before)
    result.disk_after = disk.taken(store)
