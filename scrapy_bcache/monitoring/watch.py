"""Follow one crawl's pages in one policy: give each its status, count the queries, and note what failed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from ..cache import Cache
from ..entry import Entry
from ..store.history.sightings import GONE, NEW, UNCHANGED, Sighting, sighting_of
from ..tracking.document import Document
from ..tracking.trace import Trace, merge
from . import statuses
from .readings import Readings
from .recording import MAX_FAILURES_KEPT, Ending, PageSeen, Recorder, WhoCrawls
from .statuses import Checkup
from .survey import Survey

# A page that has failed may yet answer a later request. Past this many, failures are only counted.
MAX_OPEN_FAILURES = 10_000


class Watch:
    """What a crawl has seen in one policy.

    Its methods run on the crawl's thread, and hand their findings to the `Recorder`: `queue(write, job)` has the
    writer's thread pass a job to `write`.
    """

    def __init__(self, who: WhoCrawls, started: float, queue: Callable[[Any, object], None]) -> None:
        self.recorder = Recorder(who, started)
        self.submit = partial(queue, self.write)
        self._begin()

    def _begin(self) -> None:
        self.survey = Survey(self.recorder.who.spider)
        self.survey.know(self.recorder.judge.records)
        self.counts: Counter[str] = Counter()
        self.is_kept = False  # the crawl belongs in the history
        self._failures: dict[bytes, list[str]] = {}

    def load(self, cache: Cache) -> None:
        """Read what the policy remembers of earlier crawls."""
        self.recorder.load(cache.store)
        self.survey.know(self.recorder.judge.records)

    def write(self, cache: Cache, jobs: Sequence[object]) -> None:
        """Write a batch of findings. This runs on the writer's thread."""
        self.recorder.write(cache.store, jobs)

    def end(self, cache: Cache, ending: Ending) -> None:
        """Complete the crawl's record. This runs on the writer's thread."""
        self.recorder.end(cache, ending)
        self.survey.know(self.recorder.judge.records)

    def first_known(self, cache: Cache, names: Sequence[bytes]) -> bytes:
        """Return the first of a page's possible names under which anything is remembered, or else the first."""
        deliveries = self.recorder.deliveries
        known = (name for name in names if sighting_of(cache.store, name) or deliveries.earlier(cache, name, 0))
        return next(known, names[0])

    def status_of(self, found: Checkup) -> str:
        """Return a page's status. One that no finished crawl has reported yet still stands."""
        seen = found.sighting
        is_unreported = seen and (seen.crawl >= self.recorder.since or (seen.status == NEW and not seen.crawl))
        if seen and is_unreported and (found.status == UNCHANGED or (seen.status == NEW and found.status != GONE)):
            return seen.status
        return found.status

    def record(
        self, found: Checkup, callback: str, traces: list[Trace], document: Document | None, is_incidental: bool
    ) -> None:
        """Take in a page that the server was asked about. Only with a `callback` are its queries counted."""
        new = found.new
        readings = Readings(merge(traces), document) if document else None
        digests = statuses.conclude(found, readings)
        details = list(map(asdict, found.differences))
        self.submit(PageSeen(found.name, new.url, new.key, digests, found.status, details, is_incidental))
        self.counts["checked"] += not is_incidental
        if callback and readings and new.head.status < 300:
            for gap in self.survey.count_download(callback, found, readings):
                self.submit(gap)

    def record_hit(self, entry: Entry, callback: str, traces: list[Trace], document: Document) -> None:
        """Count the queries that aren't sound on a page from the cache."""
        for gap in self.survey.count_hit(callback, entry, merge(traces), document):
            self.submit(gap)

    def fail(self, page: bytes, url: str, cause: str) -> None:
        """Note that a page couldn't be checked."""
        self.counts["failed"] += page not in self._failures
        if len(self._failures) < MAX_OPEN_FAILURES:
            self._failures[page] = [url, cause]

    def succeed(self, page: bytes) -> None:
        """Note that a page has been checked, although an earlier request for it may have failed."""
        if self._failures.pop(page, None):
            self.counts["failed"] -= 1

    def ending(self, reason: str, has_callback: Callable[[str], bool]) -> Ending:
        """Return all that has been counted, and start anew."""
        # A replay asks again for the errors that were never stored, and is still a replay.
        is_kept = self.is_kept or bool(self.counts["failed"] and not self.counts["replayed"])
        failures = sorted(self._failures.values())[:MAX_FAILURES_KEPT]
        ending = Ending(reason, is_kept, self.survey, has_callback, self.counts, failures)
        self._begin()
        return ending


def last_seen(cache: Cache, name: bytes, old: Entry | None) -> tuple[Sighting | None, Entry | None]:
    """Return a page's sighting, and the copy to compare it with: its own, or one that was reached another way."""
    sighting = sighting_of(cache.store, name)
    if old is not None and not statuses.is_self_redirect(old):
        return sighting, old
    other = cache.look_up(sighting.key) if sighting else None
    return sighting, other if other and sighting and statuses.is_copy_of(other, sighting) else None
