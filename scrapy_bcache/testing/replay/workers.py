"""Run replays in processes of their own.

A process of its own lets a replay have another version of the project's code, a reactor, and a fixed seed for hashes,
with which a set is in the same order every time.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from ...errors import ConfigError
from .job import Job
from .results import Results

PROGRESS_SECONDS = 0.2
HASH_SEED = "0"
WORKER = f"{__package__}.worker"
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

Progress = Callable[[int], None]  # is told how many pages are done


class ProcessDied(ConfigError):
    """A worker has ended without a word, as when it is killed for want of memory."""


@dataclass(frozen=True)
class JobFiles:
    """The files through which a worker gets its job and hands back what has come of it."""

    job: Path

    @property
    def results(self) -> Path:
        return self.job.with_suffix(".db")

    @property
    def progress(self) -> Path:
        """It grows by a byte for each page."""
        return self.job.with_suffix(".progress")

    @property
    def errors(self) -> Path:
        """The worker's standard error."""
        return self.job.with_suffix(".errors")

    @property
    def ending(self) -> Path:
        """It is written last, and holds None or the ConfigError that has ended the job."""
        return self.job.with_suffix(".ending")


class Workers:
    """Runs jobs, and keeps their results in a temporary `folder` until its `with` block ends."""

    def __init__(self, progress: Progress | None = None, environment: Mapping[str, str] = os.environ) -> None:
        self._progress = progress
        self._environment = environment
        self._numbers = count(1)

    def __enter__(self) -> "Workers":
        with ExitStack() as stack:
            stack.enter_context(_signals_as_exits())
            self.folder = Path(stack.enter_context(TemporaryDirectory(prefix="bcache-"))).resolve()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, job: Job) -> Results:
        """Run a job. Raise ConfigError if it can't be run."""
        (results,) = self.run_side_by_side(job)
        if isinstance(results, ConfigError):
            raise results
        return results

    def run_side_by_side(
        self, *jobs: Job, module: str = WORKER, are_shares: bool = False
    ) -> list[Results | ConfigError]:
        """Run some jobs at once. Return for each its results, or why there are none.

        `module` is the processes' program. `are_shares` says that the jobs divide one crawl's pages among them, so
        that their progress adds up. Otherwise each runs all pages, as the two sides of a diff do.
        """
        all_files = [self._write(job) for job in jobs]
        runs_of_each_page = 1 if are_shares else len(jobs)
        with ExitStack() as stack:
            processes = [stack.enter_context(self._started(files, module)) for files in all_files]
            for process in processes:
                self._wait(process, all_files, runs_of_each_page)
        return [self._results(files) for files in all_files]

    def _write(self, job: Job) -> JobFiles:
        files = JobFiles(self.folder / f"{next(self._numbers)}.job")
        files.job.write_bytes(pickle.dumps(job))
        files.progress.touch()
        return files

    @contextmanager
    def _started(self, files: JobFiles, module: str) -> Iterator["subprocess.Popen[bytes]"]:
        # Without -B, Python would write into the project. It starts in our folder, as -m would import from the project.
        command = [sys.executable, "-B", "-m", module, str(files.job)]
        # Nobody is there to answer a debugger.
        environment = {**self._environment, "PYTHONHASHSEED": HASH_SEED, "PYTHONBREAKPOINT": "0"}
        with (
            files.errors.open("wb") as errors,
            subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            ) as process,
        ):
            try:
                yield process
            finally:
                _kill(process)

    def _wait(self, process: "subprocess.Popen[bytes]", all_files: list[JobFiles], runs_of_each_page: int) -> None:
        while self._progress and process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(PROGRESS_SECONDS)
            self._progress(sum(files.progress.stat().st_size for files in all_files) // runs_of_each_page)
        process.wait()

    def _results(self, files: JobFiles) -> Results | ConfigError:
        try:
            failure: ConfigError | None = pickle.loads(files.ending.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            last_lines = files.errors.read_text(errors="replace").splitlines()[-1:]
            cause = last_lines[0] if last_lines else "it was killed, or the disk is full"
            return ProcessDied(f"the process that ran the spider died: {cause}")
        if failure:
            return failure
        return self.adopt(Results.read(files.results))

    def adopt(self, results: Results) -> Results:
        """Have some results closed before the folder is deleted."""
        self._cleanup.callback(results.close)
        return results


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """End a worker that is still running, with any browser that it has started."""
    if process.poll() is not None:
        return
    import psutil

    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
    process.kill()


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Have SIGTERM raise SystemExit, so that workers and folders are cleaned up. By default it would just kill."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    can_handle = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in ENDING_SIGNALS if can_handle and signal.getsignal(number) is signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
