"""The settings that would have turned a crawl's misses into hits, as lines to paste, each with when it is safe."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence

from ..model import timestamps
from .options import Options

HEADER = "the header "
# Ignoring these would give one user another's pages, so nobody is told to.
CREDENTIAL_HEADERS = {"authorization", "x-api-key", "api-key", "x-auth-token"}
MAX_NAMES = 10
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

    def note_differences(self, differences: Sequence[str]) -> None:
        """Note the parts in which a request differed from a stored page at its URL. Only some can be ignored."""
        headers = {part.removeprefix(HEADER) for part in differences if part.startswith(HEADER)}
        others = {part for part in differences if not part.startswith(HEADER)}
        if others <= {"the proxy"} and headers.isdisjoint(CREDENTIAL_HEADERS):
            self._headers |= headers
            self._has_other_proxy |= bool(others)

    def note_session(self, cookies: Sequence[str], post_patterns: Sequence[str]) -> None:
        """Note the cookies and the POSTs that may have kept a stored page from a request."""
        if len(self._cookies) < MAX_NAMES:
            self._cookies.update(cookies)
        self._post_patterns.update(post_patterns)

    def note_offline_miss(self, url: str) -> None:
        """Note a URL that an offline crawl lacks, which may be because it has the time in it."""
        self._urls_searched += 1
        if self._urls_searched <= MAX_URLS_SEARCHED:
            self._timestamps.update(timestamps.timestamp_parameters(url, time.time()))

    def lines(self) -> Iterator[str]:
        """Yield the lines for the crawl's summary."""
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
        if self._headers:
            ignored = sorted(name.decode() for name in options.ignored_headers)
            yield (
                "If the site shows the same pages whatever these headers say, "
                f"set {_setting('BCACHE_IGNORE_HEADERS', ignored, self._headers)}"
            )
        if self._has_other_proxy:
            yield "If every proxy gets the same pages, as those of one country do, set BCACHE_IGNORE_PROXY = True"
        if self._timestamps:
            yield timestamps.advice(sorted(self._timestamps))


def _setting(name: str, present: Sequence[str], more: Iterable[str]) -> str:
    """Return a line of `settings.py`. JSON's escapes keep a name that a site has chosen from being anything else."""
    return f"{name} = {json.dumps([*present, *sorted(more)[:MAX_NAMES]])}"
