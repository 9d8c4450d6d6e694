"""Collect writes, to do many in one transaction. Crawls, scripts and imports all write this way.

A transaction takes the policy's lock and waits for the disk, which costs far more than one more page in it.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .cache import Cache
from .entry import Save

# A batch is full when it reaches either.
BATCH_JOBS = 1000
BATCH_BYTES = 16 * 2**20
ROW_BYTES = 1000  # about what an entry and its traces cost beside the body

Task = Callable[[Cache], object]
Job = Save | Task
# Writes many small jobs of one kind, such as touches, at once.
BatchWriter = Callable[[Cache, list[Any]], object]


class Batch:
    """The writes that wait for one policy. Whoever shares it between threads holds a lock around it."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.bytes = 0  # of the bodies that it keeps in memory
        self._early_jobs: dict[BatchWriter, list[Any]] = {}
        self._keys: set[bytes] = set()
        self._downloaded_keys: set[bytes] = set()

    def __bool__(self) -> bool:
        return bool(self.jobs or self._early_jobs)

    def add(self, job: Job) -> None:
        """Add a job, to be done after those that were added before it."""
        self.jobs.append(job)
        if not isinstance(job, Save):
            return
        key = job.entry.key
        # A script saves each read by itself, but all its saves of a page share one body.
        if job.downloaded or key not in self._keys:
            self.bytes += len(job.entry.content)
        self._keys.add(key)
        if job.downloaded:
            self._downloaded_keys.add(key)

    def add_early(self, write: BatchWriter, job: object) -> None:
        """Have `write` called once with a list of all such jobs, before the other jobs are done."""
        self._early_jobs.setdefault(write, []).append(job)

    def has_download(self, key: bytes) -> bool:
        """Return whether a lookup of this key would miss a download that is still waiting here."""
        return key in self._downloaded_keys

    def write(self, cache: Cache, write_saves: Callable[[Cache, list[Save]], object] | None = None) -> None:
        """Do the jobs. Saves that follow one another are given to `write_saves` together, or else to the cache."""
        for write, early_jobs in self._early_jobs.items():
            write(cache, early_jobs)
        write_saves = write_saves or Cache.save
        saves: list[Save] = []
        for job in self.jobs:
            if isinstance(job, Save):
                saves.append(job)
                continue
            if saves:
                write_saves(cache, saves)
                saves = []
            job(cache)
        if saves:
            write_saves(cache, saves)


def is_full(batches: Iterable[Batch], times: int = 1) -> bool:
    """Return whether some batches together hold as much as one full batch, or as so many."""
    jobs = 0
    size = 0
    for batch in batches:
        jobs += len(batch.jobs)
        size += batch.bytes
    return jobs >= times * BATCH_JOBS or size >= times * BATCH_BYTES


def in_chunks(saves: Iterable[Save], max_bytes: float) -> Iterator[list[Save]]:
    """Split saves so that no chunk adds more than so many bytes to a policy, unless a single page does."""
    chunk: list[Save] = []
    size = 0
    for save in saves:
        added = save.entry.size + ROW_BYTES if save.downloaded else 0
        if chunk and size + added > max_bytes:
            yield chunk
            chunk = []
            size = 0
        chunk.append(save)
        size += added
    if chunk:
        yield chunk
