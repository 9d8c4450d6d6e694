"""The settings that would have turned a crawl's misses into hits, as lines to paste, each with when it is safe."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence

from ..model import timestamps
from ..model.keys import HEADER_PART
from ..store.entry import Entry
from ..tracking.trace import Trace, merge
from .options import Options

PROXY = "the proxy"
# Ignoring these would give one user another's pages, so nobody is told to.
CREDENTIAL_HEADERS = {"authorization", "x-api-key", "api-key", "x-auth-token"}
MAX_NAMES = 10
MAX_EXAMPLES = 20  # missed pages that are compared with their stored copies
MAX_URLS_SEARCHED = 100


class Advice:
    """Gathers what the misses of one crawl had in common. It keeps names, and never a value."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._cookies: set[str] = set()
        self._post_patterns: set[str] = set()
        self._headers: set[str] = set()
        self._timestamps: set[str] = set()
        self._has_other_proxy = False
        self._urls_searched = 0
        self._new_step = ""
        self._examples = 0
        self._has_other_values = False  # a missed page has turned out to differ from its stored copy

    def note_differences(self, differences: Sequence[str]) -> None:
        """Note the parts in which a request differed from a stored page at its URL. Only some can be ignored."""
        if _can_be_ignored(differences):
            self._headers.update(part.removeprefix(HEADER_PART) for part in differences if part.startswith(HEADER_PART))
            self._has_other_proxy |= PROXY in differences

    def note_session(self, cookies: Sequence[str], post_patterns: Sequence[str], new_step: str) -> None:
        """Note the cookies, the POSTs and the first new step that may have kept a stored page from a request."""
        self._new_step = new_step
        if len(self._cookies) < MAX_NAMES:
            self._cookies.update(cookies)
        self._post_patterns.update(post_patterns)

    def wants_example(self, differences: Sequence[str]) -> bool:
        """Return whether a page that has missed for these differences is to be compared with its stored copy."""
        if not _can_be_ignored(differences):
            return False
        self._examples += 1
        return self._examples <= MAX_EXAMPLES and not self._has_other_values

    def compare(self, stored: Entry, download: Entry, traces: Sequence[Trace]) -> None:
        """Note whether a miss has brought other values than the stored page has. If so, a hit would have been wrong."""
        if stored.checksum == download.checksum:
            return
        before, now = merge(stored.traces), merge(traces)
        if now.whole is not None:  # such as JSON
            self._has_other_values = True
        for view, values in now.reads.items():
            old_values = before.reads.get(view, {})
            if any(old_values.get(node, value) != value for node, value in values.items()):
                self._has_other_values = True

    def note_offline_miss(self, url: str) -> None:
        """Note a URL that an offline crawl lacks, which may be because it has the time in it."""
        self._urls_searched += 1
        if self._urls_searched <= MAX_URLS_SEARCHED:
            self._timestamps.update(timestamps.timestamp_parameters(url, time.time()))

    def lines(self) -> Iterator[str]:
        """Yield the lines for the crawl's summary."""
        if self._new_step:
            yield f"The session has made a step that it hadn't before: {ascii(self._new_step)[1:-1]}"
        if self._has_other_values:
            yield "Some pages that missed had other values than their stored copies, so a hit may have been wrong"
        else:
            yield from self._settings_for_more_hits()
        if self._timestamps:
            yield timestamps.advice(sorted(self._timestamps))

    def _settings_for_more_hits(self) -> Iterator[str]:
        options = self._options
        if self._cookies:
            yield (
                "If the site shows the same pages whatever these cookies hold (no store, currency or search is kept "
                f"in its session), set {_setting('BCACHE_IGNORE_COOKIES', options.ignored_cookies, self._cookies)}"
            )
        if self._post_patterns:
            yield (
                "If these POSTs only read, and change no page that comes after them, "
                f"set {_setting('BCACHE_SAFE_POSTS', options.safe_posts, self._post_patterns)}"
            )
        ignored = sorted(name.decode() for name in options.ignored_headers)
        # A page that was stored before a header was ignored differs in that header once more.
        if headers := self._headers.difference(ignored):
            yield (
                "If the site shows the same pages whatever these headers say, "
                f"set {_setting('BCACHE_IGNORE_HEADERS', ignored, headers)}"
            )
        if self._has_other_proxy:
            yield "If every proxy gets the same pages, as those of one country do, set BCACHE_IGNORE_PROXY = True"


def _can_be_ignored(differences: Sequence[str]) -> bool:
    """Return whether some setting could make a request hit that differs from a stored page in these parts."""
    return all(
        part == PROXY or (part.startswith(HEADER_PART) and part.removeprefix(HEADER_PART) not in CREDENTIAL_HEADERS)
        for part in differences
    )


def _setting(name: str, present: Sequence[str], more: Iterable[str]) -> str:
    """Return a line of `settings.py`. JSON's escapes keep a name that a site has chosen from being anything else."""
    return f"{name} = {json.dumps([*present, *sorted(more)[:MAX_NAMES]])}"
