"""Ask again for the pages above downloads that have failed, since those may have handed out something stale.

A replayed page may give the spider yesterday's build id or cursor. The downloads that use it then fail, although with
no cache they would work. But a link may also just be dead. So the pages above are doubted only if the failure is new,
and no download for that callback has worked.
"""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ..model.notes import with_ask_again
from ..runtime.lookup import ID_BYTES
from ..runtime.outcome import Outcome
from ..runtime.writer import CrawlCache

MAX_FAILURES = 10_000


@dataclass
class Doubts:
    """One callback's downloads that have failed for the first time, below pages from the cache."""

    urls: list[str] = field(default_factory=list)
    keys: set[bytes] = field(default_factory=set)  # of those downloads and of the pages above them


class Staleness:
    """The failed downloads of one spider in one policy."""

    def __init__(self, failed_before: list[str]) -> None:
        self._failed = dict.fromkeys(failed_before)  # the names of the pages that failed when they were last asked for
        self._doubts: dict[str, Doubts] = {}  # by callback
        self._working_callbacks: set[str] = set()

    @property
    def failed(self) -> list[str]:
        """What the next crawl is to know."""
        return list(self._failed)

    def note_success(self, outcome: Outcome) -> None:
        """Note a download that the spider had use for."""
        self._working_callbacks.add(outcome.callback_name)
        if self._failed:
            self._failed.pop(_name_of(outcome), None)

    def note_failure(self, outcome: Outcome, shown_url: str) -> None:
        """Note a download that was refused, that is gone, or on which the spider found nothing."""
        name, route = _name_of(outcome), outcome.route
        if name in self._failed or len(self._failed) >= MAX_FAILURES:
            return
        self._failed[name] = None
        if not (route.is_below_hit and _may_carry_something_stale(outcome)):
            return
        doubts = self._doubts.setdefault(outcome.callback_name, Doubts())
        doubts.urls.append(shown_url)
        policy = outcome.request.meta.get("bcache_policy")
        above = [*route.ancestors, *route.replayed_redirects]
        doubts.keys.update(bytes.fromhex(key) for its_policy, key in above if its_policy == policy)
        if outcome.entry is not None:
            doubts.keys.add(outcome.entry.key)

    def close(self, store: CrawlCache) -> list[str]:
        """Have the next crawl ask for the doubted pages, and return the URLs whose failures have cast the doubt."""
        urls = []
        for callback, doubts in self._doubts.items():
            if callback not in self._working_callbacks:
                urls += doubts.urls
                for key in doubts.keys:
                    store.amend(key, with_ask_again)
        return urls


def _may_carry_something_stale(outcome: Outcome) -> bool:
    """Return False for a request such as `GET /admin`, which has no room for a build id, a cursor or a token."""
    url = urlsplit(outcome.request.url)
    has_tokens = outcome.found is not None and outcome.found.identity.has_credentials
    is_one_word = url.path.strip("/").replace("-", "").isalpha()
    return bool(url.query or outcome.request.body or has_tokens or not is_one_word)


def _name_of(outcome: Outcome) -> str:
    assert outcome.found is not None
    return outcome.found.name[:ID_BYTES].hex()
