"""Fetching ahead: decide whether a callback gets a trimmed page, or whether the page is downloaded first."""

from ..entry import Callback, Entry
from ..waiting import Bell

MAX_FAILED_PROBES = 3


class Trust:
    """How far one callback's trimmed pages are trusted in this crawl.

    Doubt begins with a miss, or when the callback has a string that it didn't have when a page's traces were made.
    One page, the probe, is then downloaded while the others wait. If its trimmed copy would have been enough, trust
    returns. If not, all the doubtful pages are downloaded, side by side, until one of them wasn't needed.

    Once a miss has cost the callback its output, no trimmed page from before that moment is trusted again.
    """

    def __init__(self, callback: Callback, lost_at: float = 0.0) -> None:
        self.callback = callback
        self.lost_at = lost_at
        self.is_lost = False  # that has happened in this crawl
        self._has_missed = False
        self._edit_is_harmless = False
        self._downloads_are_needed = False
        self._probe: object = None
        self._failed_probes = 0
        self._bell = Bell()

    async def needs_download(self, entry: Entry, visit: object) -> bool:
        """Decide about a trimmed page. If the answer is True, `report` must follow."""
        while (is_barred := entry.fetched < self.lost_at) or self._is_doubtful(entry):
            if is_barred or self._downloads_are_needed:
                return True
            if self._probe is None:
                self._probe = visit
                return True
            await self._bell.wait()
        return False

    def doubt(self) -> None:
        """Note that a trimmed page couldn't answer."""
        self._has_missed = True

    def report(self, visit: object, was_needed: bool | None, has_failed: bool = False) -> None:
        """Note whether a page that was fetched ahead had to be. `was_needed` is None if no callback has shown that."""
        self._failed_probes = self._failed_probes + 1 if has_failed else self._failed_probes * (was_needed is None)
        if was_needed is False or self._failed_probes >= MAX_FAILED_PROBES:
            self._has_missed, self._edit_is_harmless, self._downloads_are_needed = False, True, False
        elif was_needed and visit is self._probe:
            self._downloads_are_needed = True
        if visit is self._probe:
            self._probe = None
        self._bell.ring()

    def _is_doubtful(self, entry: Entry) -> bool:
        if self._has_missed or self._edit_is_harmless:
            return self._has_missed
        stamps = entry.callbacks
        if not stamps or self.callback in stamps:
            return False
        return bool(self.callback.strings.difference(*(stamp.strings for stamp in stamps)))
