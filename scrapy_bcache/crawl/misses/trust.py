"""Fetching ahead: decide whether a callback gets a trimmed page, or whether the page is downloaded first."""

from collections.abc import Sequence

from scrapy.utils.asyncio import CallLaterResult, call_later

from ...entry import Callback, Entry
from ...tracking.trace import Trace
from ...waiting import Bell

MAX_FAILED_PROBES = 3
# A callback may be waiting for the very pages that wait for it to end.
PROBE_PATIENCE_SECONDS = 5.0


class Trust:
    """How far one callback's trimmed pages are trusted in this crawl.

    Doubt begins with a miss, or when the callback has a string that it didn't have when a page's traces were made.
    One page, the probe, is then downloaded while the others wait. If its trimmed copy would have been enough, trust
    returns. If not, all the doubtful pages are downloaded, side by side, until one of them wasn't needed.

    A probe's copy may answer a new query only because more of it was kept. Its traces are then put to each of the
    others, and one that can't answer them is downloaded too.

    Once a miss has cost the callback its output, no trimmed page from before that moment is trusted again.
    """

    def __init__(self, callback: Callback, lost_at: float = 0.0) -> None:
        self.callback = callback
        self.lost_at = lost_at
        self.is_lost = False  # that has happened in this crawl
        self._has_missed = False
        self._edit_is_harmless = False
        self._downloads_are_needed = False
        self._probe: Ahead | None = None
        self._example: Sequence[Trace] = ()
        self._failed_probes = 0
        self._bell = Bell()

    async def fetch_ahead(self, entry: Entry) -> "Ahead | None":
        """Decide about a trimmed page. Return None if the callback may have it."""
        if entry.must_refetch or entry.fetched < self.lost_at:
            return Ahead(None)
        # Redirects and errors seldom reach a callback, so they would say nothing about it.
        while entry.head.status < 300 and self._is_doubtful(entry):
            if self._downloads_are_needed:
                return Ahead(self)
            if self._probe is None:
                self._probe = Ahead(self)
                return self._probe
            await self._bell.wait()
        page = entry.page(entry.url) if self._example and entry.head.status < 300 and self._is_edited(entry) else None
        return Ahead(self) if page and page.first_miss(self._example) else None

    def doubt(self) -> None:
        """Note that a trimmed page couldn't answer."""
        self._has_missed = True

    def learn(self, ahead: "Ahead", was_needed: bool | None, has_failed: bool, example: Sequence[Trace] = ()) -> None:
        """Take in the outcome of a download ahead. `example` has its traces if they hold a new query."""
        if has_failed:
            self._failed_probes += 1
        elif was_needed is not None:
            self._failed_probes = 0
        if was_needed is False or self._failed_probes >= MAX_FAILED_PROBES:
            self._has_missed, self._edit_is_harmless, self._downloads_are_needed = False, True, False
            self._example = example if ahead is self._probe else ()
        elif was_needed and ahead is self._probe:
            self._downloads_are_needed = True
        if ahead is self._probe:
            self._probe = None
        self._bell.ring()

    def _is_doubtful(self, entry: Entry) -> bool:
        return self._has_missed or (not self._edit_is_harmless and self._is_edited(entry))

    def _is_edited(self, entry: Entry) -> bool:
        """Return whether the callback has gained a string since an entry's traces were made."""
        stamps = entry.callbacks
        if not stamps or self.callback in stamps:
            return False
        return bool(self.callback.strings.difference(*(stamp.strings for stamp in stamps)))


class Ahead:
    """A trimmed page that is downloaded before its callback starts, and the trust that waits for the outcome."""

    def __init__(self, trust: Trust | None) -> None:
        self._trust = trust
        self._timer: CallLaterResult | None = None

    def begin_callback(self) -> None:
        """Start the clock, so that the other pages don't wait for this callback for ever."""
        if self._trust is not None and self._timer is None:
            self._timer = call_later(PROBE_PATIENCE_SECONDS, self._trust.learn, self, True, False)

    def report(self, was_needed: bool | None, has_failed: bool, old: Entry, traces: Sequence[Trace]) -> None:
        """Say whether the download was needed. `was_needed` is None if no callback has shown that.

        `old` is the trimmed copy, and `traces` are those that the callback made on the download.
        """
        if self._timer is not None:
            self._timer.cancel()
        if self._trust is not None:
            has_news = was_needed is False and _has_new_query(traces, old)
            self._trust.learn(self, was_needed, has_failed, traces if has_news else ())


def _has_new_query(traces: Sequence[Trace], old: Entry) -> bool:
    known = {query for trace in old.traces for query in trace.answers}
    return any(trace.answers.keys() - known for trace in traces)
