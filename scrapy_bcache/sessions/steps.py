"""Steps, and the pages that came after them on other branches of the crawl.

A step may change every page that its cookie jar fetches afterwards, whether or not it is that page's ancestor. So each
session lists its steps in order, and a page notes that list and how many of them had been made. The page is served only
once those have been made again, and only while no step has been made that isn't on the list.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from ..store.entry import Entry

SAFE_METHODS = ("GET", "HEAD")
GRAPHQL_QUERY = re.compile(r"(\s|#.*)*(query\b[^{]*|fragment\b[^{]*)?\{")
ID_LENGTH = 12
KEPT_CRAWLS = 20  # whose lists a policy keeps, by when they were last used
INDEX_MEMO = "crawls with steps"
MAX_SERVED = 5000


def may_change_state(request: Request) -> bool:
    """Return False for GET and HEAD, and for a GraphQL query, all of which are read-only by their specifications."""
    if request.method in SAFE_METHODS:
        return False
    if b'"query"' not in request.body or b"mutation" in request.body:
        return True
    try:
        operations = json.loads(request.body)
        queries = [one["query"] for one in (operations if isinstance(operations, list) else [operations])]
        return not all(map(GRAPHQL_QUERY.match, queries))
    except (ValueError, TypeError, KeyError, RecursionError):
        return True


def site_of(request: Request) -> str:
    """Return a request's registered domain and its port, if the URL gives one."""
    return _site(urlparse_cached(request).netloc.rpartition("@")[2].lower())


@lru_cache(maxsize=1024)
def _site(netloc: str) -> str:
    host, port = re.fullmatch(r"(.*?)(:\d*)?", netloc, re.DOTALL).groups("")  # type: ignore[union-attr]
    if host.count(".") > 1 and not host[-1].isdigit():
        parts = _suffixes()(host)
        host = f"{parts.domain}.{parts.suffix}" if parts.suffix else ".".join(host.split(".")[-2:])
    return host + port


@lru_cache(maxsize=1)
def _suffixes() -> Any:
    from tldextract import TLDExtract

    return TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)  # it downloads nothing


class Comparison:
    """The steps of an earlier session, set against those that a session of this crawl has made so far."""

    def __init__(self, earlier: Sequence[str]) -> None:
        self._earlier, self._known = earlier, set(earlier)
        self._checked = self._made = 0
        self._has_strayed = False

    def has_strayed(self, steps: Sequence[str]) -> bool:
        """Return whether one of these steps, which only ever get more, wasn't the earlier session's."""
        self._has_strayed = self._has_strayed or not self._known.issuperset(steps[self._checked :])
        self._checked = len(steps)
        return self._has_strayed

    def missing(self, count: int, made: dict[str, int]) -> list[str] | None:
        """Return those of its first steps that haven't been made, or None if it has no list of so many."""
        while self._made < len(self._earlier) and self._earlier[self._made] in made:
            self._made += 1
        return None if count > len(self._earlier) else [s for s in self._earlier[self._made : count] if s not in made]


class Session:
    """What one cookie jar has done on one site in this crawl. Its id is also the era of the pages that it downloads."""

    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.steps: list[str] = []
        self.positions: dict[str, int] = {}
        self.steps_sum = 0  # stands for them all, in whatever order
        self.since = 0.0  # the latest of its steps'; see `InSession`
        self.stores: set[CrawlCache] = set()  # the policies whose pages name its list
        self.served: deque[tuple[CrawlCache, bytes, str, int]] = deque(maxlen=MAX_SERVED)
        self.has_new_step = False  # one that the cache didn't have
        self.early_downloads = 0
        self.undecided: set[int] = set()  # the numbers of those whose callbacks have yet to end
        self.comparisons: dict[str, Comparison] = {}

    def add_step(self, step: str) -> None:
        """Note a step, unless this is a retry of one."""
        if step not in self.positions:
            self.positions[step] = len(self.steps)
            self.steps.append(step)
            self.steps_sum += int(step, 16)


class StepLists:
    """The lists of steps that policies keep, of this crawl's sessions and of earlier ones."""

    def __init__(self, crawl_id: str) -> None:
        self._crawl_id = crawl_id
        self._earlier: dict[tuple[CrawlCache, str], dict[str, str]] = {}
        self._written = 0

    async def comparison(self, session: Session, store: CrawlCache, earlier: str) -> Comparison:
        """Return an earlier session's steps as set against a session's. A crawl's id stands for all of its sessions."""
        if earlier not in session.comparisons:
            crawl = earlier.partition(".")[0]
            if (store, crawl) not in self._earlier:
                self._earlier[store, crawl] = await store.recall(_memo(crawl)) or {}
            lists = self._earlier[store, crawl]
            joined = "".join(lists.values()) if earlier == crawl else lists.get(earlier, "")
            steps = [joined[at : at + ID_LENGTH] for at in range(0, len(joined), ID_LENGTH)]
            session.comparisons.setdefault(earlier, Comparison(steps))
        return session.comparisons[earlier]

    async def missing_for(
        self, entry: Entry, session: Session, store: CrawlCache, has_others: bool
    ) -> tuple[list[str], str, int] | None:
        """Return the steps that a page waits for, with the session and the count that say so, or None if it won't do.

        `has_others` says that the session has made steps that aren't the request's ancestors.
        """
        found = []
        for earlier, count in entry.head.uses:
            if not (count or has_others):
                return [], earlier, 0
            comparison = await self.comparison(session, store, earlier)
            if not comparison.has_strayed(session.steps):
                missing = comparison.missing(count, session.positions)
                found += [] if missing is None else [(missing, earlier, count)]
        return min(found, key=lambda one: len(one[0]), default=None)

    def write(self, sessions: Iterable[Session], steps: int, is_final: bool = False) -> None:
        """Have the policies keep this crawl's lists. Before its end, long ones are written when they have doubled."""
        if not (is_final or self._written < steps <= 64 or steps > 2 * self._written):
            return
        self._written = steps
        lists: dict[CrawlCache, dict[str, str]] = {}
        for session in sessions:
            for store in session.stores if session.steps else ():
                lists.setdefault(store, {})[session.id] = "".join(session.steps)
        for store, own in lists.items():
            used = [crawl for (other, crawl), theirs in self._earlier.items() if other is store and theirs]
            store.submit(lambda cache, own=own, used=used: self._keep(cache, own, used))  # type: ignore[misc]

    def _keep(self, cache: Cache, own: dict[str, str], used: list[str]) -> None:
        cache.remember(_memo(self._crawl_id), own)
        crawls = list(dict.fromkeys([self._crawl_id, *used, *(cache.recall(INDEX_MEMO) or ())]))
        cache.remember(INDEX_MEMO, crawls[:KEPT_CRAWLS])
        for crawl in crawls[KEPT_CRAWLS:]:
            cache.remember(_memo(crawl), None)


def _memo(crawl: str) -> str:
    return f"steps of {crawl}"
