"""The selectors that have broken, each with a suggestion if a good one can be found."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from heapq import nsmallest
from typing import TYPE_CHECKING

from humanfriendly.text import pluralize

from ..store.history import queries
from ..tracking.document import Document
from .evidence import suggestion_for
from .judging import outermost_broken
from .readings import written
from .recording import WhoCrawls
from .repair import Lost
from .survey import query_id
from .verdicts import BROKEN, QueryRecord, accepted

if TYPE_CHECKING:
    from ..cache import Cache

EXAMPLES = 3


@dataclass(frozen=True)
class BrokenSelector:
    """A query that nearly always found something for its callback, and now often finds nothing."""

    query: str
    file: str
    line: int
    spider: str
    callback: str
    pages: int  # on which it is now asked
    broken: int  # those of them on which it finds nothing
    examples: list[str]
    pages_before: int  # on which it was asked in its last good crawl
    matched_before: int
    until: float  # when that was, in seconds since 1970
    suggestion: str | None = None
    suggestion_checked: int = 0  # the pages whose old values are known
    suggestion_agrees: int = 0  # those of them on which it gives these values

    def decline(self) -> str:
        """Say how the query did, and how it does now."""
        before = (
            f"{self.matched_before} of {pluralize(self.pages_before, 'page')} until {date.fromtimestamp(self.until)}"
        )
        of = f" of {self.pages}" * (self.pages != self.pages_before)
        return f"matched on {before}; now on {self.pages - self.broken}{of}"

    def evidence(self) -> str:
        """Say what speaks for the suggestion, or that there is none."""
        if self.suggestion is None:
            return "No selector was found that gives the old values."
        known = " whose old value is known" * (self.suggestion_checked != self.broken)
        return f"gives the old value on {self.suggestion_agrees} of the {self.suggestion_checked}{known}"


def broken_selectors(policy: "Cache") -> list[BrokenSelector]:
    """Return a policy's broken selectors. Looking for the suggestions parses every page that they broke on."""
    records = map(QueryRecord.decode, queries.query_records(policy.store).values())
    return [_describe(policy, record) for record in outermost_broken(records)]


def accept(policy: "Cache") -> int:
    """Take what the broken selectors find now as usual for them, and return their number."""
    records = {query: QueryRecord.decode(data) for query, data in queries.query_records(policy.store).items()}
    broken = {query: record for query, record in records.items() if record.state == BROKEN}
    with policy.store.writing() as write:
        for query, record in broken.items():
            queries.put_query_records(write, WhoCrawls(record.spider).spider_id, {query: accepted(record).encode()})
        queries.close_gaps(write, broken)
    return len(outermost_broken(broken.values()))


def _describe(policy: "Cache", record: QueryRecord) -> BrokenSelector:
    query, before = query_id(record.spider, (record.callback, record.chain)), record.last_good
    examples = nsmallest(EXAMPLES, (url for _, url, _ in queries.gaps_of(policy.store, query)))
    found = suggestion_for(record.chain, _evidence(policy, query))
    return BrokenSelector(
        *(written(record.chain), record.file, record.line, record.spider, record.callback),
        *(round(record.now.pages), round(record.now.lacking), examples),
        *(round(before.pages), round(before.pages - before.lacking), record.until),
        *((found.selector, found.checked, found.agreeing) if found else ()),
    )


def _evidence(policy: "Cache", query: bytes) -> Iterator[tuple[Lost, Document]]:
    for key, url, lost in queries.gaps_of(policy.store, query):
        entry = policy.look_up(key) if lost else None
        if entry and not entry.is_trimmed and (page := entry.page(url)):
            yield Lost(**lost), page.document
