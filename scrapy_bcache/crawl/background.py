"""Write to a policy in batches, on a thread of its own."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

FLUSH_SECONDS = 0.5
BATCH_JOBS = 1000
BATCH_BYTES = 16 * 2**20


class Background(Generic[T]):
    def __init__(self, write: Callable[[list[T]], None], name: str) -> None:
        self._write = write
        self._jobs: list[T] = []
        self._bytes = 0
        self._last: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: T, size: int = 0) -> None:
        with self._lock:
            self._jobs.append(job)
            self._bytes += size
        if self._has_batches(1):
            self._wake.set()

    @property
    def is_behind(self) -> bool:
        return self._has_batches(2) and self.is_alive

    def _has_batches(self, count: int) -> bool:
        return len(self._jobs) >= count * BATCH_JOBS or self._bytes >= count * BATCH_BYTES

    def stop(self, last: Callable[[], None]) -> None:
        """Write what is waiting, call `last`, and end."""
        self._last = self._last or last
        self._wake.set()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        while True:
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()
            last = self._last
            with self._lock:
                jobs, self._jobs, self._bytes = self._jobs, [], 0
            if jobs:
                self._write(jobs)
            if last:
                return last()
