"""Decide whether a callback gets a trimmed page, or whether the page is downloaded before it starts."""

from collections.abc import Sequence

from ..runtime.waiting import Probe
from ..store.entry import Entry
from ..tracking.trace import Callback, Trace

MAX_FAILED_PROBES = 3


class Prefetch:
    """How far one callback's trimmed pages are trusted in this crawl.

    Doubt begins with a miss, or when the callback has a string that it didn't have when a page's traces were made.
    One page, the probe, is then downloaded while the others wait. If its trimmed copy would have been enough, trust
    returns. If not, all the doubtful pages are downloaded, side by side, until one of them wasn't needed.

    A probe's copy may answer a new query only because more of it was kept. Its traces are then put to each of the
    others, and one that can't answer them is downloaded too.

    Once a miss has cost the callback its output, a trimmed page is trusted only if this very code has read it since.
    """

    def __init__(self, callback: Callback, lost_at: float) -> None:
        self.callback = callback
        self.lost_at = lost_at
        self.is_lost = False  # that has happened in this crawl
        self.has_stalled = False  # a download in place hasn't come back, and the next one wouldn't either
        self.has_missed = False
        self.probe = Probe(on_impatience=lambda probe: self.learn(probe, was_needed=True))
        self._edit_is_harmless = False
        self._downloads_are_needed = False
        self._example: Sequence[Trace] = ()
        self._failed_probes = 0

    def rules_out(self, entry: Entry) -> bool:
        """Return whether a trimmed page is to be downloaded whatever other pages show."""
        if entry.must_refetch or entry.fetched < self.lost_at:
            return True
        # Another spider may have fetched it since, and compaction may have trimmed it to what that one reads.
        return self.lost_at > 0 and self.callback not in entry.callbacks

    async def is_needed(self, entry: Entry, request: object) -> bool:
        """Return whether a trimmed page is to be downloaded. If so, `learn` is to be told what came of it."""
        # Redirects and errors seldom reach a callback, so they would say nothing about it.
        if entry.head.status >= 300:
            return False
        while self.has_missed or (not self._edit_is_harmless and self._is_edited(entry)):
            if self._downloads_are_needed or await self.probe.take_or_wait(request):
                return True
        page = entry.page(entry.url) if self._example and self._is_edited(entry) else None
        return bool(page and page.first_miss(self._example))

    def learn(
        self, request: object, was_needed: bool | None, has_failed: bool = False, example: Sequence[Trace] = ()
    ) -> None:
        """Take in the outcome of a download. `was_needed` is None if no callback has shown that.

        `example` has the download's traces if they hold a new query.
        """
        is_probe = self.probe.release(request)
        if has_failed:
            self._failed_probes += 1
        elif was_needed is not None:
            self._failed_probes = 0
        if was_needed is False or self._failed_probes >= MAX_FAILED_PROBES:
            self.has_missed, self._edit_is_harmless, self._downloads_are_needed = False, True, False
            self._example = example if is_probe else ()
        elif was_needed and is_probe:
            self._downloads_are_needed = True

    def _is_edited(self, entry: Entry) -> bool:
        """Return whether the callback has gained a string since an entry's traces were made."""
        stamps = entry.callbacks
        if not stamps or self.callback in stamps:
            return False
        return bool(self.callback.strings.difference(*(stamp.strings for stamp in stamps)))
