"""Keep a policy's records of a spider's queries, and their gaps, up to date with what its crawls see."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..store.history import queries
from ..store.store import Store
from ..store.writing import WriteTransaction
from .survey import MAX_QUERIES, Gap, Survey, query_id
from .verdicts import BROKEN, DORMANT, SOUND, QueryRecord, is_suspect, judge


class Judge:
    """Decides at the end of each crawl which of one spider's queries are broken."""

    def __init__(self, spider: str, spider_id: bytes) -> None:
        self._spider, self._spider_id = spider, spider_id
        self.records: dict[bytes, QueryRecord] = {}
        self._mended_somewhere: set[bytes] = set()

    def load(self, store: Store) -> None:
        """Read the records that earlier crawls have left."""
        self.records = _decoded(queries.query_records(store, self._spider_id))

    def broken(self) -> list[QueryRecord]:
        """Return the queries that are broken, leaving out those that only follow from another."""
        return outermost_broken(self.records.values())

    def write_gaps(self, write: WriteTransaction, gaps: Sequence[Gap]) -> None:
        """Open and close gaps, and note the queries that have matched again somewhere."""
        by_query: dict[bytes, list[Gap]] = defaultdict(list)
        for gap in gaps:
            by_query[gap.query].append(gap)
        for query, its_gaps in by_query.items():
            if queries.update_gaps(write, query, {gap.key: gap.data for gap in its_gaps}):
                self._mended_somewhere.add(query)

    def judge(self, store: Store, survey: Survey, is_whole: bool, has_callback: Callable[[str], bool]) -> None:
        """Update the records. `is_whole` says that the crawl finished, and that none of its pages failed."""
        if not (survey.observations or self.broken()):
            return
        with store.writing() as write:
            old = _decoded(queries.locked_query_records(write, self._spider_id))
            new, cleared = dict(old), set()
            seen = {query_id(self._spider, name): observation for name, observation in survey.observations.items()}
            for query, observation in seen.items():
                record = old.get(query) or QueryRecord(self._spider, observation.callback, observation.chain)
                record = new[query] = judge(record, observation, store.now(), query in self._mended_somewhere)
                if record.state == SOUND and not (record.doubtful.pages or is_suspect(record, observation.now)):
                    cleared.add(query)
            for query in old.keys() - seen.keys():
                record = old[query]
                is_passed_over = query in self._mended_somewhere or (is_whole and record.callback in survey.callbacks)
                if record.state == BROKEN and (is_passed_over or not has_callback(record.callback)):
                    new[query] = replace(record, state=DORMANT)
                if new[query].state == DORMANT or (record.state == SOUND and is_passed_over and survey.has_downloads):
                    cleared.add(query)
            by_age = sorted(new, key=lambda query: (new[query].state == BROKEN, new[query].until), reverse=True)
            dropped = dict.fromkeys(by_age[2 * MAX_QUERIES :])
            changed = {query: record.encode() for query, record in new.items() if record != old.get(query)}
            queries.put_query_records(write, self._spider_id, changed | dropped)
            queries.close_gaps(write, cleared | dropped.keys())
        self.records, self._mended_somewhere = {q: r for q, r in new.items() if q not in dropped}, set()


def outermost_broken(records: Iterable[QueryRecord]) -> list[QueryRecord]:
    """Return the broken queries, but for those that are asked of a broken one's matches."""
    broken = {(record.spider, record.callback, record.chain): record for record in records if record.state == BROKEN}
    outermost = [
        record
        for (spider, callback, chain), record in broken.items()
        if not any((spider, callback, chain[:length]) in broken for length in range(1, len(chain)))
    ]
    return sorted(outermost, key=lambda record: (record.file, record.line, record.chain))


def _decoded(records: dict[bytes, dict[str, object]]) -> dict[bytes, QueryRecord]:
    return {query: QueryRecord.decode(data) for query, data in records.items()}
