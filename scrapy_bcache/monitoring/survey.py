"""Make the health checks on each page of a crawl, and add up how they do."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ..store.entry import Entry
from ..tracking.trace import Chain, Trace
from . import health, json_data
from .diff import Readings
from .health import BROKEN, DORMANT, FIELD, ITEMS, RAISES, REQUESTS, SELECTOR, SOUND, TYPE, Observation, Record, Score
from .output import Output, type_name
from .repair import lost_values
from .status import Comparison, texts_of
from .storage.last_seen import NEW, UNCHANGED

MAX_CHECKS = 2000  # a spider may build a query or a field of its own for every page
SAMPLED_PAGES = 3  # of each callback, on which its fields are looked for in the JSON
NAMESPACE = re.compile(rb"""\sxmlns=["']([^"']+)""")

CheckName = tuple[str, Chain]  # a callback's name and a chain


class FailingPage(NamedTuple):
    """A page on which a check fails, with its URL and the evidence for a suggestion. With None, it no longer does."""

    check: bytes
    key: bytes
    data: list[Any] | None


@dataclass
class Result:
    """A page that has been through its callback."""

    callback: str
    place: tuple[str, int]  # the callback's file and line
    names: Callable[[str], bool]  # says whether a string stands in the callback's code
    entry: Entry
    readings: Readings | None  # if it is HTML
    output: Output | None  # unless the page was only fetched again for another exchange
    error: Exception | None
    comparison: Comparison | None = None  # unless it is a hit
    is_same: bool = False  # it hasn't changed since the last crawl
    is_below_change: bool = False  # the page that led to it has, and may have handed it other values

    @cached_property
    def columns(self) -> json_data.Columns:
        return json_data.columns_of(texts_of(self.entry, self.readings))

    @cached_property
    def old_columns(self) -> json_data.Columns:
        found = self.comparison
        return json_data.columns_of(texts_of(found.old, found.old_readings)) if found and found.old else {}

    @cached_property
    def old_shares(self) -> Mapping[Chain, float]:
        return self.comparison.old_readings.trace.found() if self.comparison and self.comparison.old_readings else {}


class Survey:
    """One crawl's observations of one spider. Downloads count for every check, and hits for those that aren't sound."""

    def __init__(self, spider: str, records: Collection[Record]) -> None:
        self._spider = spider
        self._observations: dict[CheckName, Observation] = {}
        self.callbacks: set[str] = set()  # those that have run
        self._has_downloads = False
        self._pages_with_items, self._items = Counter[str](), Counter[str]()  # among the downloads, by callback
        self.know(records)

    def know(self, records: Collection[Record]) -> None:
        """Take the policy's records of this spider's checks."""
        expected: dict[str, list[Record]] = {}  # by callback: the checks whose failure would matter
        for record in records:
            if record.state != SOUND or record.usual.is_reliable:
                expected.setdefault(record.callback, []).append(record)
        self._records, self._expected = {(record.callback, record.chain): record for record in records}, expected
        self.watched = {record.callback for record in records if record.state != SOUND}  # their hits count too

    def count(self, page: Result) -> list[FailingPage]:
        """Count a page, and return the checks that fail on it, or no longer do."""
        self.callbacks.add(page.callback)
        self._has_downloads |= page.comparison is not None
        shares = page.readings.trace.found() if page.readings else {}
        scores = {chain: Score.of_page(share) for chain, share in shares.items()} | dict(self._output_scores(page))
        failing_pages = [failing for chain, score in scores.items() if (failing := self._observe(page, chain, score))]
        for record in self._expected.get(page.callback, ()) if page.callback in self.watched else ():
            if record.state == BROKEN and not scores.get(record.chain, health.NOTHING).lacking:
                failing_pages.append(FailingPage(record.id, page.entry.key, None))
        return failing_pages

    def _output_scores(self, page: Result) -> Iterator[tuple[Chain, Score]]:
        output, found = page.output, page.comparison
        if output is None:
            return
        yield (RAISES,), Score.of_page(page.error is None, output.items + output.requests)
        if page.error is None and not (found and found.was_skipped):
            yield (ITEMS,), Score.of_page(output.items > 0, output.items)
            yield (REQUESTS,), Score.of_page(output.requests > 0, output.requests)
        if page.error or not output.items:
            return
        self._pages_with_items[page.callback] += found is not None
        self._items[page.callback] += output.items if found else 0
        for record in self._expected.get(page.callback, ()):
            # A field may be left out when it is empty. But if its name has left the code too, the spider has changed.
            name = record.field_name
            if name and record.kind == FIELD and name not in output.types and (not record.is_named or page.names(name)):
                yield record.chain, Score.of_page(0, 0, output.items)
        for name, types in output.types.items():
            chain, filled = _chain_of(name), sum(types.values())
            yield chain, Score.of_page(filled / output.items, filled, output.items - filled)
            if filled and (seen := self._observation(page, (*chain, TYPE))):
                usual = seen.notes.setdefault("usual_type", type_name(next(iter(types))))
                others = {type_name(cls): count for cls, count in types.items() if type_name(cls) != usual}
                seen.notes.update(("instead", other) for other in others)
                unusual = sum(others.values())
                yield (*chain, TYPE), Score.of_page(1 - unusual / filled, filled - unusual, unusual)

    def _observation(self, page: Result, chain: Chain) -> Observation | None:
        """Return a check's observation, or None if this page doesn't count for it."""
        name = page.callback, chain
        seen, record = self._observations.get(name), self._records.get(name)
        if page.comparison is None and (record is None or record.state == SOUND):
            return None
        if seen is None and (record or len(self._observations) < MAX_CHECKS):
            record = record or Record(self._spider, *name)
            file, line = page.readings.trace.asked_at.get(chain[-1], page.place) if page.readings else page.place
            seen = self._observations[name] = Observation(record, {"file": file, "line": line})
            seen.notes.update({"usual_type": record.usual_type} if record.usual_type else {})
            seen.notes.update({"is_named": page.names(record.field_name or "")} if record.kind == FIELD else {})
            if record.kind == SELECTOR and page.readings:
                seen.now = Score(found=_matches(page.readings.trace, chain))
        return seen

    def _observe(self, page: Result, chain: Chain, score: Score) -> FailingPage | None:
        if (seen := self._observation(page, chain)) is None:
            return None
        record, found, kind, seen.now = seen.record, page.comparison, seen.record.kind, seen.now.plus(score)
        if found and found.status == NEW:
            seen.on_new_pages = seen.on_new_pages.plus(score)
        elif page.is_same and kind != RAISES and (kind == SELECTOR or not page.is_below_change):
            seen.on_same_pages = seen.on_same_pages.plus(score)
        if not record.usual.pages and kind == SELECTOR and found and found.old and chain in page.old_shares:
            # A query that has only ever been asked in replays has a past in the old copies' traces.
            matches = _matches(found.old_readings.trace, chain) if found.old_readings and not seen.before.pages else 0
            seen.before = seen.before.plus(Score.of_page(page.old_shares[chain], matches))
            seen.before_until = max(seen.before_until, found.old.fetched)
        if kind == FIELD and found and page.output and self._pages_with_items[page.callback] <= SAMPLED_PAGES:
            name = record.field_name or ""
            seen.sources.update(json_data.sources_of(name, page.output.sample.get(name, ()), page.columns))
        # Until the crawl ends nobody knows whether the check is broken, and by then the old copy has gone.
        if score.lacking and (record.usual.is_reliable or seen.before.missed < seen.before.pages):
            return FailingPage(record.id, page.entry.key, [page.entry.url, self._evidence(page, record, seen)])
        return None

    def _evidence(self, page: Result, record: Record, seen: Observation) -> Any:
        """Return what a suggestion will need to know of the page's old copy."""
        found = page.comparison
        if record.kind == RAISES:
            seen.notes["instead"] = type(page.error).__name__
        if record.kind == SELECTOR:
            lost = found and found.old_readings and lost_values(found.old_readings, record.chain)
            return lost and asdict(lost)
        if found is None or found.old is None:
            return None
        if found.status == UNCHANGED:
            seen.notes.setdefault("origin", health.IN_PARENT if page.is_below_change else record.origin)
            return None
        # A callback that gives nothing has lost its fields too.
        fields = [one for one in self._expected.get(page.callback, ()) if record.field_name in (None, one.field_name)]
        fields.sort(key=lambda one: one.sources)
        sources = [path for one in fields for path in one.sources] if record.kind != REQUESTS else []
        if sources and (moves := json_data.moves(sources, page.old_columns, page.columns)):
            seen.notes["origin"] = health.IN_JSON
            return moves
        gained = NAMESPACE.search(page.entry.body[:4096]) if page.entry.head.kind == "xml" else None
        if gained and gained[0] not in found.old.body[:4096]:
            return f"The XML now has the namespace {gained[1].decode('latin-1')}. Register it, or remove_namespaces()."
        return None

    def verdicts(
        self, old: Mapping[bytes, Record], now: float, mended: Collection[bytes], is_passed_over: Callable[[str], bool]
    ) -> dict[bytes, Record]:
        """Return the spider's records after this crawl, by their ids.

        `mended` are the checks that have passed on a page where they didn't. `is_passed_over` says whether a check of
        this callback would have been made if the spider still had it.
        """
        new = dict(old)
        for id_, record in old.items():
            if record.state == BROKEN and record.callback and (id_ in mended or is_passed_over(record.callback)):
                new[id_] = replace(record, state=DORMANT)
        for (callback, _), seen in self._observations.items():
            record = old.get(seen.record.id, seen.record)
            absent = self._pages_with_items[callback] - seen.now.pages
            if record.kind == FIELD and absent > 0:  # on the pages whose items don't have this field at all
                empty = self._items[callback] - seen.now.found - seen.now.empty
                seen = replace(seen, now=seen.now.plus(Score(absent, absent, absent, 0, empty)))
            new[record.id] = health.judge(record, seen, now, record.id in mended)
        return new

    def has_cleared(self, record: Record, is_whole: bool) -> bool:
        """Return whether the pages on which a check has failed are of no more use, now that it has been judged."""
        seen = self._observations.get((record.callback, record.chain))
        if record.state != SOUND or seen is None:
            is_unused = record.state == SOUND and is_whole and record.callback in self.callbacks
            return record.state == DORMANT or (is_unused and self._has_downloads)
        return not (record.doubtful.pages or health.is_in_doubt(record, seen.now))


def _chain_of(name: str) -> Chain:
    """Return the chain of a field. One that is inside another comes below that one's type, which can explain it."""
    outer = name.rpartition(".")[0]
    return *((*_chain_of(outer), TYPE) if outer and name.count(".") < 3 else ()), f"{FIELD} {name}"


def _matches(trace: Trace, chain: Chain) -> int:
    """Return how many matches a query had. One that isn't among those with ids was on a page with very many."""
    answers = trace.named.chains().get(chain)
    return sum(len(one) if isinstance(one, list) else 1 for one in answers) if answers else health.MIN_FOUND
