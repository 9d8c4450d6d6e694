"""Trim pages on every core.

Most of trimming is Python, so threads alone can't do that. `multiprocessing` would run the user's script again in
each child, or fork a process that has threads. So a worker is a plain child process, which takes pickled jobs on its
standard input and ends when that closes, even if its parent was killed.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from ..store.edits import Rewrite
from . import plan

T = TypeVar("T")
U = TypeVar("U")

COUNT = min(os.cpu_count() or 1, 4)
PATIENCE_SECONDS = 0.5  # starting a process takes about this long, so shorter work is done without
COLLECT_AFTER = 50_000  # new objects; an ordinary page makes fewer, and frees them itself


class _ThreadState(threading.local):
    """What each thread knows of itself."""

    seconds = 0.0  # that it has spent trimming
    child: "subprocess.Popen[bytes] | None" = None


class Workers:
    """A thread for each core. Once a thread has trimmed for a while, it hands its pages to a process of its own."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(COUNT, "bcache-compaction")
        self._thread = _ThreadState()
        self._children: list[subprocess.Popen[bytes]] = []
        is_bundled = getattr(sys, "frozen", False)  # then `sys.executable` is the user's program, and not Python
        self._may_start = COUNT > 1 and not is_bundled

    def map(self, function: Callable[[T], U], jobs: Iterable[T]) -> list[U]:
        """Call a function for each job, on all the threads, and return the results in order."""
        return list(self._pool.map(function, jobs))

    def shrink(self, rewrite: Rewrite, contents: plan.Contents) -> Rewrite:
        """Do `plan.shrink`. This is for the functions that `map` runs."""
        if self._may_start and self._thread.seconds >= PATIENCE_SECONDS:
            try:
                return self._shrink_in_child(rewrite, contents)
            except (OSError, EOFError, pickle.UnpicklingError):  # it couldn't start, or has died
                self._may_start = False
        start = time.monotonic()
        done = plan.shrink(rewrite, contents)
        self._thread.seconds += time.monotonic() - start
        return done

    def _shrink_in_child(self, rewrite: Rewrite, contents: plan.Contents) -> Rewrite:
        if self._thread.child is None:
            self._thread.child = self._start()
        child = self._thread.child
        assert child.stdout is not None
        _send(child.stdin, (rewrite, contents))
        done: Rewrite = pickle.load(child.stdout)
        return done

    def _start(self) -> "subprocess.Popen[bytes]":
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        command = [sys.executable, "-c", code, *map(str, sys.path)]
        # In a session of its own it gets no Ctrl-C, which is its parent's to deal with.
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._children.append(child)
        return child

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for child in self._children:
            with suppress(OSError), child:
                child.kill()


def serve() -> None:
    """Be a worker."""
    gc.freeze()  # otherwise the collector would go through every imported module again and again
    gc.set_threshold(COLLECT_AFTER)
    jobs = sys.stdin.buffer
    results = sys.stdout.buffer
    sys.stdout = sys.stderr  # so that nothing that a library prints gets among the results
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            rewrite, contents = pickle.load(jobs)
            _send(results, plan.shrink(rewrite, contents))


def _send(pipe: Any, value: object) -> None:
    pipe.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
