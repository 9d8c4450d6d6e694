"""Several browsers, each on a thread of its own."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import NamedTuple

from .browser import Browser
from .config import BrowserConfig
from .errors import BrowserUnavailable
from .job import Rendered, RenderJob
from .lease import RECALLED, Lease

LEASE_POLL_SECONDS = 0.25


class QueuedJob(NamedTuple):
    job: RenderJob
    result: "Future[Rendered]"


class Pool:
    """Renders jobs in the order in which they come. A browser starts only when a job finds none idle."""

    def __init__(self, config: BrowserConfig, size: int) -> None:
        self._config = config
        self._size = size
        self._browsers: list[Browser] = []
        self._jobs: deque[QueuedJob] = deque()
        self._changed = threading.Condition()
        self._unfinished = 0  # the jobs that wait, or keep a browser busy
        self._closed = False

    @property
    def has_browsers(self) -> bool:
        return bool(self._browsers)

    @property
    def has_queue(self) -> bool:
        """Whether any job is waiting for a browser."""
        return bool(self._jobs)

    def submit(self, job: RenderJob) -> "Future[Rendered]":
        """Queue a job, and return the future of its page."""
        result: Future[Rendered] = Future()
        with self._changed:
            if self._closed:
                raise BrowserUnavailable("the browsers have been closed")
            self._jobs.append(QueuedJob(job, result))
            self._unfinished += 1
            if len(self._browsers) < min(self._size, self._unfinished):
                self._add_browser()
            self._changed.notify()
        return result

    def close(self) -> None:
        """End every browser. Jobs that are under way or waiting fail."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for browser in self._browsers:
            browser.close()

    def _add_browser(self) -> None:
        browser = Browser(self._config)
        self._browsers.append(browser)
        # An executor's threads would hold up a forced exit until their pages had loaded.
        threading.Thread(target=self._work, args=(browser,), name="bcache-browser", daemon=True).start()

    def _work(self, browser: Browser) -> None:
        while queued := self._next_job():
            self._serve(browser, queued.job, queued.result)
            if not self._jobs:
                browser.leave_pages()

    def _next_job(self) -> QueuedJob | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            return self._jobs.popleft() if self._jobs else None

    def _serve(self, browser: Browser, job: RenderJob, result: "Future[Rendered]") -> None:
        """Render a job. It counts as finished before its result is out, or the next would start another browser."""
        if not result.set_running_or_notify_cancel():
            self._count_finished()
            return
        try:
            rendered = browser.fetch(job)
        except Exception as error:
            self._count_finished()
            result.set_exception(error)
            return
        if rendered.driver:
            lease = Lease(rendered.driver)
            rendered.lease = lease
            result.set_result(rendered)
            self._await_return(lease, job.timeout)
            self._count_finished()
        else:
            self._count_finished()
            result.set_result(rendered)

    def _count_finished(self) -> None:
        with self._changed:
            self._unfinished -= 1

    def _await_return(self, lease: Lease, patience: float) -> None:
        """Wait for a leased browser, but never keep other jobs waiting for good."""
        needed_since = time.monotonic()
        while not lease.ended.wait(LEASE_POLL_SECONDS) and not self._closed:
            if not self._jobs:
                needed_since = time.monotonic()
            elif time.monotonic() - needed_since > patience:
                lease.end(RECALLED)
        lease.end()
