"""Count, while a crawl runs, how often each of its callbacks' queries finds something."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..entry import Entry
from ..store.history.sightings import NEW
from ..tracking.document import Document
from ..tracking.trace import Trace
from .evidence import lost_values
from .readings import Chain, Readings
from .statuses import Checkup
from .verdicts import BROKEN, SOUND, Observation, QueryRecord, Score, is_lacking

# A spider may build a query of its own for every page. Past this many, new ones aren't counted.
MAX_QUERIES = 2000

QueryName = tuple[str, Chain]  # the callback's name and the query


@dataclass(frozen=True)
class Gap:
    """A page on which a query finds nothing, with its URL and old values. With None, that is no longer so."""

    query: bytes
    key: bytes
    data: list[Any] | None


def query_id(spider: str, name: QueryName) -> bytes:
    """Return the id under which a query's record and gaps are filed."""
    return hashlib.blake2b(ascii((spider, name)).encode(), digest_size=8).digest()


class Survey:
    """One crawl's counts. Downloads count for every query, and hits only for those that aren't sound."""

    def __init__(self, spider: str) -> None:
        self._spider = spider
        self._records: dict[QueryName, QueryRecord] = {}
        self._watched: dict[str, list[QueryRecord]] = {}  # by callback
        self.observations: dict[QueryName, Observation] = {}
        self.callbacks: set[str] = set()  # those that have run
        self.has_downloads = False

    def know(self, records: Mapping[bytes, QueryRecord]) -> None:
        """Take the policy's records of this spider's queries."""
        watched: dict[str, list[QueryRecord]] = {}
        for record in records.values():
            if record.state != SOUND:
                watched.setdefault(record.callback, []).append(record)
        self._records = {(record.callback, record.chain): record for record in records.values()}
        self._watched = watched

    @property
    def is_watching_any(self) -> bool:
        return bool(self._watched)

    def is_watching(self, callback: str) -> bool:
        """Return whether this callback's hits are of any interest."""
        return callback in self._watched

    def count_hit(self, callback: str, entry: Entry, trace: Trace, document: Document) -> list[Gap]:
        """Count a page that came from the cache, and return the gaps that it opens or closes."""
        self.callbacks.add(callback)
        chains = [record.chain for record in self._watched.get(callback, ()) if record.chain[-1] in trace.asked_at]
        found = Readings(trace, document).shares() if chains else {}
        shares = {chain: found[chain] for chain in chains if chain in found}
        for chain, share in shares.items():
            if seen := self._observation(callback, chain, trace):
                seen.now += Score.of_page(share)
        opened = [self._gap(callback, chain, entry, None) for chain, share in shares.items() if is_lacking(share)]
        return opened + self._closed(callback, entry, shares)

    def count_download(self, callback: str, found: Checkup, readings: Readings) -> list[Gap]:
        """Count a page that the server was asked about, and return the gaps that it opens or closes."""
        self.callbacks.add(callback)
        self.has_downloads = True
        shares, gaps, old_shares = readings.shares(), [], None
        for chain, share in shares.items():
            if (seen := self._observation(callback, chain, readings.trace)) is None:
                continue
            seen.now += Score.of_page(share)
            if found.status == NEW:
                seen.on_new_pages += Score.of_page(share)
            record = self._records.get((callback, chain))
            if record is None and found.old and found.old_readings:
                old_shares = found.old_readings.shares() if old_shares is None else old_shares
                if chain in old_shares:
                    seen.before += Score.of_page(old_shares[chain])
                    seen.before_until = max(seen.before_until, found.old.fetched)
            # Until the crawl ends nobody knows whether it is broken, and by then the old copy has gone.
            if is_lacking(share) and (record.usual.is_reliable if record else seen.before.missed < seen.before.pages):
                gaps.append(self._gap(callback, chain, found.new, found.old_readings))
        return gaps + self._closed(callback, found.new, shares)

    def _observation(self, callback: str, chain: Chain, trace: Trace) -> Observation | None:
        seen = self.observations.get((callback, chain))
        if seen is None and (len(self.observations) < MAX_QUERIES or (callback, chain) in self._records):
            seen = Observation(callback, chain, *trace.asked_at.get(chain[-1], ("", 0)))
            self.observations[callback, chain] = seen
        return seen

    def _gap(self, callback: str, chain: Chain, entry: Entry, old: Readings | None) -> Gap:
        lost = old and lost_values(old, chain)
        return Gap(query_id(self._spider, (callback, chain)), entry.key, [entry.url, lost and asdict(lost)])

    def _closed(self, callback: str, entry: Entry, shares: Mapping[Chain, float]) -> list[Gap]:
        broken = (record.chain for record in self._watched.get(callback, ()) if record.state == BROKEN)
        mended = (chain for chain in broken if not is_lacking(shares.get(chain, 1)))
        return [Gap(query_id(self._spider, (callback, chain)), entry.key, None) for chain in mended]
