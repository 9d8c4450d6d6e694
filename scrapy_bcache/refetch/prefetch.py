"""Decide whether a callback gets a trimmed page, or whether the page is downloaded before it starts."""

from collections.abc import Sequence
from enum import Enum, auto

from ..runtime.waiting import Probe
from ..store.entry import Entry
from ..tracking.trace import Callback, Trace

MAX_FAILED_PROBES = 3


class Lesson(Enum):
    """What a page that was downloaded before its callback has shown."""

    NEEDED = auto()  # its trimmed copy couldn't have answered
    NEEDLESS = auto()  # its trimmed copy would have been enough
    FAILED = auto()  # the server gave no page
    NOTHING = auto()  # no callback has read it, as after a redirect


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
        self.lost_at = lost_at  # when a miss last cost the callback its output, or 0 if none ever has
        self.has_noted_loss = False  # in this crawl
        self.has_stalled = False  # a download in place hasn't come back, and the next one wouldn't either
        self.has_missed = False
        self.probe = Probe(on_impatience=lambda probe: self.learn(probe, Lesson.NEEDED))
        self._edit_is_harmless = False
        self._downloads_are_needed = False  # a probe has shown that, so nobody need wait for another
        self._example: Sequence[Trace] = ()  # the traces of a probe that was needless although it had a new query
        self._failed_probes = 0  # in a row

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
        while self._is_in_doubt(entry):
            if self._downloads_are_needed:
                return True
            is_probe = await self.probe.take_or_wait(request)
            if is_probe:
                return True
            # Another page was the probe, and may have settled the doubt.

        if not self._example or not self._is_edited(entry):
            return False
        page = entry.page(entry.url)
        return page is not None and page.first_miss(self._example) is not None

    def learn(self, request: object, lesson: Lesson, example: Sequence[Trace] = ()) -> None:
        """Take in what has come of a download. `example` has its traces if they hold a new query."""
        is_probe = self.probe.release(request)
        if lesson is Lesson.FAILED:
            self._failed_probes += 1
        elif lesson is not Lesson.NOTHING:
            self._failed_probes = 0

        # While the server is down, the trimmed pages are all that there is.
        if lesson is Lesson.NEEDLESS or self._failed_probes >= MAX_FAILED_PROBES:
            self._trust_again()
            self._example = example if is_probe else ()
        elif lesson is Lesson.NEEDED and is_probe:
            self._downloads_are_needed = True

    def _trust_again(self) -> None:
        self.has_missed = False
        self._edit_is_harmless = True
        self._downloads_are_needed = False

    def _is_in_doubt(self, entry: Entry) -> bool:
        if self.has_missed:
            return True
        return not self._edit_is_harmless and self._is_edited(entry)

    def _is_edited(self, entry: Entry) -> bool:
        """Return whether the callback has gained a string since an entry's traces were made."""
        readers = entry.callbacks
        if not readers or self.callback in readers:
            return False
        new_strings = self.callback.strings.difference(*(reader.strings for reader in readers))
        return bool(new_strings)
