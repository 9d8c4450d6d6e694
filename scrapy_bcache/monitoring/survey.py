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
from .readings import Readings, Route
from .statuses import Check
from .verdicts import BROKEN, SOUND, Observation, QueryRecord, Tally, is_lacking

# A spider may build a query of its own for every page. Past this many, new ones aren't counted.
MAX_QUERIES = 2000

QueryName = tuple[str, Route]  # the callback's name and the query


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
        self._records = {(record.callback, record.route): record for record in records.values()}
        self._watched = watched

    def is_watching(self, callback: str) -> bool:
        """Return whether this callback's hits are of any interest."""
        return callback in self._watched

    def count_hit(self, callback: str, entry: Entry, trace: Trace, document: Document) -> list[Gap]:
        """Count a page that came from the cache, and return the gaps that it opens or closes."""
        self.callbacks.add(callback)
        routes = [record.route for record in self._watched.get(callback, ()) if record.route[-1] in trace.answers]
        found = Readings(trace, document).shares() if routes else {}
        shares = {route: found[route] for route in routes if route in found}
        for route, share in shares.items():
            if seen := self._observation(callback, route, trace):
                seen.now += Tally.of_page(share)
        opened = [self._gap(callback, route, entry, None) for route, share in shares.items() if is_lacking(share)]
        return opened + self._closed(callback, entry, shares)

    def count_download(self, callback: str, found: Check, readings: Readings) -> list[Gap]:
        """Count a page that the server was asked about, and return the gaps that it opens or closes."""
        self.callbacks.add(callback)
        self.has_downloads = True
        shares, gaps, old_shares = readings.shares(), [], None
        for route, share in shares.items():
            if (seen := self._observation(callback, route, readings.trace)) is None:
                continue
            seen.now += Tally.of_page(share)
            if found.status == NEW:
                seen.on_new_pages += Tally.of_page(share)
            record = self._records.get((callback, route))
            if record is None and found.old and found.old_readings:
                old_shares = found.old_readings.shares() if old_shares is None else old_shares
                if route in old_shares:
                    seen.before += Tally.of_page(old_shares[route])
                    seen.before_until = max(seen.before_until, found.old.fetched)
            # Until the crawl ends nobody knows whether it is broken, and by then the old copy has gone.
            if is_lacking(share) and (record.usual.is_reliable if record else seen.before.missed < seen.before.pages):
                gaps.append(self._gap(callback, route, found.new, found.old_readings))
        return gaps + self._closed(callback, found.new, shares)

    def _observation(self, callback: str, route: Route, trace: Trace) -> Observation | None:
        seen = self.observations.get((callback, route))
        if seen is None and (len(self.observations) < MAX_QUERIES or (callback, route) in self._records):
            seen = Observation(callback, route, *trace.places.get(route[-1], ("", 0)))
            self.observations[callback, route] = seen
        return seen

    def _gap(self, callback: str, route: Route, entry: Entry, old: Readings | None) -> Gap:
        lost = old and lost_values(old, route)
        return Gap(query_id(self._spider, (callback, route)), entry.key, [entry.url, lost and asdict(lost)])

    def _closed(self, callback: str, entry: Entry, shares: Mapping[Route, float]) -> list[Gap]:
        broken = (record.route for record in self._watched.get(callback, ()) if record.state == BROKEN)
        mended = (route for route in broken if not is_lacking(shares.get(route, 1)))
        return [Gap(query_id(self._spider, (callback, route)), entry.key, None) for route in mended]
