"""What a crawl says about the cache when it ends."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from os.path import relpath
from typing import TYPE_CHECKING

from humanfriendly import format_timespan
from humanfriendly.text import pluralize
from scrapy.statscollectors import StatsCollector

from .. import upstream
from ..errors import TrimmedPageMiss
from .advice import Advice
from .options import Options

if TYPE_CHECKING:  # a replay starts sooner without it
    from ..compaction.compact import Compaction

logger = logging.getLogger("scrapy_bcache")

MAX_LINES = 10
OFFLINE_EXAMPLES = 5
SECONDS_A_DAY = 86_400


class Summary:
    """Counts what the cache does in a crawl, in Scrapy's stats and for the lines that end its log."""

    def __init__(self, stats: StatsCollector, options: Options) -> None:
        self._stats = stats
        self._options = options
        self.advice = Advice(options)
        self.oldest_served = 0.0  # the age of the oldest hit, in seconds
        self._refetches: Counter[str] = Counter()
        self._misses: Counter[str] = Counter()
        self._changed_refetches = 0
        self._damaged_pages = 0
        self._offline_misses: list[str] = []

    def count(self, outcome: str, times: int = 1) -> None:
        """Add to the stat `bcache/OUTCOME`."""
        self._stats.inc_value("bcache/" + outcome, times)

    def served(self, age: float) -> None:
        """Note a hit, whose page was fetched so many seconds ago."""
        self._stats.inc_value("bcache/hit")
        if age > self.oldest_served:
            self.oldest_served = age

    def refetched(self, url: str, cause: TrimmedPageMiss | str, had_changed: bool) -> None:
        """Note that a trimmed page was downloaded again, for a miss or for the reason given."""
        self.count("refetch")
        if had_changed:
            self._changed_refetches += 1
        named = cause if isinstance(cause, str) else _asked(cause.question, cause.file, cause.line)
        self._refetches[named] += 1
        logger.debug("Fetched %s again, for %s", url, named)

    def missed_known_url(self, differences: Sequence[str]) -> None:
        """Note that the policy has a request's URL, but under a key that differs in these parts."""
        self.count("miss_by_key")
        self._misses[", ".join(differences) or "the requests that came before it"] += 1
        self.advice.note_differences(differences)

    def missed_damaged_page(self) -> None:
        """Note that the policy has a request's page, but can't read it."""
        self._damaged_pages += 1

    def missed_offline(self, url: str) -> None:
        """Note that an offline crawl lacks a page."""
        self.count("offline_miss")
        self.advice.note_offline_miss(url)
        if len(self._offline_misses) < OFFLINE_EXAMPLES:
            self._offline_misses.append(url)

    def say_now(self, error: str) -> None:
        """Log an error at once, where the crawl will have no end at which to sum it up."""
        logger.error("%s", error)

    def compacted(self, policy: str, runs: Sequence["Compaction"]) -> None:
        """Log what this crawl's compactions of a policy have done in all."""
        trimmed, deleted = sum(run.pages_trimmed for run in runs), sum(run.pages_deleted for run in runs)
        self.count("pages_trimmed", trimmed)
        self.count("pages_deleted", deleted)
        hint = ""
        if any(run.root_first_keeps_more for run in runs):
            hint = "; priority root-first would have kept more"
        message = "Compacted policy %r: %d pages trimmed, %d deleted, %d bytes left%s"
        logger.info(message, policy, trimmed, deleted, runs[-1].bytes_after, hint)

    def log(self, more_lines: Iterable[str]) -> None:
        """Log the lines that end the crawl, and warn of old pages, of changed ones and of offline misses."""
        logger.info("%s", "\n  ".join([*self._lines(), *self.advice.lines(), *more_lines]))
        expects_old_pages = self._options.has_chosen_expiry or self._options.offline
        if self.oldest_served > SECONDS_A_DAY and not expects_old_pages:
            logger.warning(
                "The oldest page that the cache served was fetched %s ago, and pages never expire. Set "
                "BCACHE_EXPIRATION_SECS to the age that you allow, or to 0 for any; or run with BCACHE_REFRESH=True.",
                _age(self.oldest_served),
            )
        if self._changed_refetches:
            logger.warning(
                "%s had changed when fetched again, so this crawl may have mixed old and new pages. "
                "Run it with BCACHE_REFRESH=True to get them all as they are now.",
                pluralize(self._changed_refetches, "trimmed page"),
            )
        if self._offline_misses:
            examples = " ".join(self._offline_misses)
            requests = pluralize(self._get("offline_miss"), "request")
            logger.error("Offline, %s missed the cache. The first: %s", requests, examples)
            self._stats.set_value(upstream.FAILED_STAT, True)

    def _lines(self) -> Iterator[str]:
        hits, downloads = pluralize(self._get("hit"), "hit"), pluralize(self._get("miss", "revalidate"), "download")
        yield f"The cache gave {hits}, with {downloads} and {pluralize(self._get('refetch'), 'refetch', 'refetches')}."
        if self.oldest_served:
            yield f"The oldest page served was fetched {_age(self.oldest_served)} ago"
        if sent := self._get("session_request"):
            yield f"{pluralize(sent, 'request was', 'requests were')} sent again to reopen a session"
        for cause, count in self._refetches.most_common(MAX_LINES):
            yield f"{count} refetched for {cause}"
        if self._damaged_pages:
            yield f"{self._damaged_pages} missed as the stored copy is damaged; `scrapy bcache check` finds any others"
        for parts, count in self._misses.most_common(MAX_LINES):
            yield f"{count} missed although the policy has the URL; the key differed in {ascii(parts)[1:-1]}"

    def _get(self, *outcomes: str) -> int:
        return sum(self._stats.get_value("bcache/" + outcome, 0) for outcome in outcomes)


def _age(seconds: float) -> str:
    return format_timespan(round(seconds), max_units=2)


@lru_cache(maxsize=256)
def _asked(question: str, file: str, line: int) -> str:
    """Return the query and the line that asked it, without the node, which differs from page to page."""
    query = re.sub(r"(?<=\)) at \S+$", "", question)
    if not file:
        return query
    nearby = relpath(file)
    return f"{query} at {file if nearby.startswith('..') else nearby}:{line}"
