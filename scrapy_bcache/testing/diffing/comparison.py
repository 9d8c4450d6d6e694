"""Compare the results of two replays. The work is done in SQLite, one page's items at a time.

A page is known on both sides by its request's *name*. Each query here is written for one `{side}` and its `{other}`.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from enum import Enum
from itertools import groupby
from typing import Any, NamedTuple

from humanfriendly.text import pluralize

from ...model import items
from ..changes import Item, changed_pairs, differing_fields, is_filled, load_item
from ..replay.results import START, Facts, Results
from .findings import Diff, FieldChange, LoneItem, Raised, UnansweredPage, ValueChange

EXAMPLES = 3
MAX_ERRORS = 10


class Side(Enum):
    """The value is the name under which the side's results are attached."""

    OLD = "old"
    NEW = "new"

    def query(self, template: str, **more: object) -> str:
        other = Side.NEW if self is Side.OLD else Side.OLD
        return template.format(side=self.value, other=other.value, **more)


UNANSWERED_PAGES = "SELECT name, request, question FROM {side}.unanswered JOIN {side}.pages ON number = page"
# The pages whose output is compared. That of an unanswered page may be only a part of what it would yield.
COMPARED_PAGES = """
CREATE TEMP TABLE {side}_compared AS SELECT number, name, request FROM {side}.pages
WHERE number NOT IN {side}.aside AND name NOT IN (SELECT name FROM unanswered_pages)
"""
# The pages of `{side}` of which `{other}` can't say what they would yield. Say that the old side runs
#
#     /shelf/1 -> /shelf/2 -> /book/9
#
# and that the new side's /shelf/1 leads to /shelf/2?all=1, which the cache lacks.
#
# `stuck` starts from the unanswered pages of `{other}`: here /shelf/2?all=1. With `{climbs}`, it goes up until it meets
# a page that `{side}` has too: /shelf/1. `doubtful` then goes down the links of `{side}`, and stops at each page that
# `{other}` has reached after all. Here it adds /shelf/2 and /book/9.
#
# The query gives two tables:
# - `in_doubt` climbs. It is for items: that of /book/9 isn't called gone, since it may be behind the new URL.
# - `unreached` doesn't. It is for requests: the one for /shelf/2 is truly no longer made.
IN_DOUBT = """
CREATE TEMP TABLE {side}_{table} AS WITH RECURSIVE
    stuck(number, parent, name) AS (
        SELECT number, parent, name FROM {other}.pages WHERE number IN (SELECT page FROM {other}.unanswered)
        UNION SELECT above.number, above.parent, above.name
        FROM stuck JOIN {other}.pages AS above ON above.number = stuck.parent
        WHERE {climbs} AND stuck.name NOT IN (SELECT name FROM {side}.pages)
    ),
    doubtful(name) AS (
        SELECT name FROM stuck
        UNION SELECT links.name
        FROM doubtful JOIN {side}.pages USING (name) JOIN {side}.links ON links.page = pages.number
        WHERE links.name NOT IN (SELECT name FROM {other}.pages)
    )
SELECT name FROM doubtful
"""
ITEMS = """
SELECT {subject} AS subject, items.rowid AS place, '{side}', data, request, name IN {side}_in_doubt
FROM {side}_compared JOIN {side}.items ON page = number
"""
# An item that is gone from one page and new on another has only moved, so each side's surplus is what counts.
LONE_ITEMS = """
SELECT min(url) FILTER (WHERE side = '{side}'), min(data) FILTER (WHERE side = '{side}'), min(
    sum(side = '{side}') - sum(side = '{other}'),
    sum(side = '{side}' AND NOT is_in_doubt)
) AS surplus
FROM unpaired GROUP BY canonical HAVING surplus > 0 ORDER BY 1, 2
"""
LONE_REQUESTS = """
SELECT min(request) FROM {side}.pages
WHERE number NOT IN {side}.aside AND name NOT IN (SELECT name FROM {other}.pages) AND name NOT IN {side}_unreached
GROUP BY name ORDER BY 1
"""
# Where pages are skipped, what counts is what the compared pages lead to, whether or not that is followed.
LONE_REQUESTS_OF_SELECTION = """
SELECT min(request) FROM (
    SELECT links.name, links.request FROM {side}_compared JOIN {side}.links ON page = number
    WHERE links.name NOT IN (SELECT name FROM {other}.links)
    UNION SELECT name, request FROM {side}_compared WHERE name NOT IN (SELECT name FROM {other}.pages)
)
WHERE name NOT IN {side}_unreached GROUP BY name ORDER BY 1
"""
# An exception counts on a page that is set aside too, since it may have cut the way to those that are compared.
ERRORS = """
SELECT kind, line, count(DISTINCT name), min(request), message
FROM {side}.errors JOIN {side}.pages ON number = page
WHERE {condition} GROUP BY kind, line ORDER BY 3 DESC, 2, 1 LIMIT {most}
"""
RAISES_ON_OTHER_SIDE = "(name, kind) IN (SELECT name, kind FROM {other}.errors JOIN {other}.pages ON number = page)"
RUNS_ON_OTHER_SIDE = "name IN (SELECT name FROM {other}.pages) AND name NOT IN (SELECT name FROM unanswered_pages)"


class _Row(NamedTuple):
    """A row of `ITEMS`."""

    subject: str  # Only items with the same one can be partners.
    place: int
    side: str
    data: str
    url: str
    is_in_doubt: bool


class _Tally:
    """On how many of one side's items each field is present, and filled."""

    def __init__(self) -> None:
        self.present: Counter[str] = Counter()
        self.filled: Counter[str] = Counter()

    def add(self, item: Item) -> None:
        self.present.update(item.keys())
        self.filled.update(name for name, value in item.items() if is_filled(value))

    def remove(self, item: Item) -> None:
        self.present.subtract(item.keys())
        self.filled.subtract(name for name, value in item.items() if is_filled(value))


def compare_replays(old: Results, new: Results, is_selection: bool) -> Diff:
    """Compare two replays, by the new one's BCACHE_ITEM_KEY and BCACHE_IGNORE_FIELDS."""
    with closing(_Comparison(old, new, new.facts)) as comparison:
        comparison.compare_items(by_place=True)
        comparison.compare_requests(LONE_REQUESTS_OF_SELECTION if is_selection else LONE_REQUESTS)
        comparison.compare_errors()
        return comparison.diff


def compare_feeds(old_feed: Results, new_feed: Results, new: Results) -> Diff:
    """Compare a feed with the one that a replay has exported. Their items have no pages and no order."""
    with closing(_Comparison(old_feed, new, new.facts)) as comparison:
        comparison.compare_errors()
        of_replay = comparison.diff
    with closing(_Comparison(old_feed, new_feed, new.facts)) as comparison:
        if of_replay.unanswered:  # Any item that the replay lacks may be on one of those pages.
            comparison.doubt_all_old_items()
        comparison.compare_items(by_place=False)
        diff = comparison.diff
    diff.pages = of_replay.pages
    diff.errors = of_replay.errors
    diff.unanswered = of_replay.unanswered
    diff.examples.unanswered = of_replay.examples.unanswered
    return diff


class _Comparison:
    def __init__(self, old: Results, new: Results, facts: Facts) -> None:
        self.diff = Diff()
        self._facts = facts
        self._tallies = {side: _Tally() for side in Side}
        self._unknown: dict[str, str] = {}  # why a field can't be compared, by its dotted name
        self._database = sqlite3.connect("")
        self._run("ATTACH ? AS old", old.path)
        self._run("ATTACH ? AS new", new.path)
        self._sort_pages()

    def close(self) -> None:
        self._database.close()

    def _run(self, query: str, *parameters: Any) -> sqlite3.Cursor:
        return self._database.execute(query, parameters)

    def _count(self, query: str) -> int:
        (count,) = self._run(f"SELECT count(*) FROM ({query})").fetchone()
        return int(count)

    def _first(self, query: str) -> sqlite3.Cursor:
        return self._run(f"{query} LIMIT {EXAMPLES}")

    # Pages

    def _sort_pages(self) -> None:
        """Find the pages that are unanswered, those that are in doubt because of them, and those to compare."""
        both_sides = " UNION ".join(side.query(UNANSWERED_PAGES) for side in Side)
        self._run(f"CREATE TEMP TABLE unanswered_pages AS {both_sides}")
        for side in Side:
            self._run(side.query(COMPARED_PAGES))
            self._run(side.query(IN_DOUBT, table="in_doubt", climbs="true"))
            self._run(side.query(IN_DOUBT, table="unreached", climbs="false"))

        unanswered = "SELECT min(request), max(question) FROM unanswered_pages GROUP BY name ORDER BY 1"
        self.diff.unanswered = self._count(unanswered)
        self.diff.examples.unanswered = [UnansweredPage(*row) for row in self._first(unanswered)]
        self.diff.pages = self._count(f"SELECT * FROM new_compared WHERE number != {START}")

    def doubt_all_old_items(self) -> None:
        self._run("INSERT INTO old_in_doubt SELECT name FROM old.pages")

    # Items

    def compare_items(self, by_place: bool) -> None:
        self._run("CREATE TEMP TABLE unpaired (side TEXT, canonical TEXT, data TEXT, url TEXT, is_in_doubt INTEGER)")
        for _, rows in groupby(self._item_rows(), key=lambda row: row.subject):
            self._compare_group(rows, by_place)
        self.diff.new, self.diff.examples.new = self._lone_items(Side.NEW)
        self.diff.gone, self.diff.examples.gone = self._lone_items(Side.OLD)
        self._sum_up_fields()
        for name, reason in sorted(self._unknown.items())[:MAX_ERRORS]:
            self.diff.not_compared.append(
                f"the field {name}, which holds {reason}; give it a plain value, or list it in BCACHE_IGNORE_FIELDS"
            )

    def _item_rows(self) -> Iterator[_Row]:
        """Yield both sides' items, with those that may be partners together."""
        self._database.create_function("key_of", 1, self._key_of, deterministic=True)
        subject = "coalesce(key_of(data), name)" if self._facts.item_key else "name"
        both_sides = " UNION ALL ".join(side.query(ITEMS, subject=subject) for side in Side)
        return map(_Row._make, self._run(f"{both_sides} ORDER BY subject, place"))

    def _key_of(self, data: str) -> str | None:
        """Return an item's values for BCACHE_ITEM_KEY, or None if it lacks one."""
        item = load_item(data, ())
        values = [item.get(name) for name in self._facts.item_key]
        return items.canonical(items.plain(values)) if all(map(is_filled, values)) else None

    def _compare_group(self, rows: Iterable[_Row], by_place: bool) -> None:
        old_rows: list[_Row] = []
        new_rows: list[_Row] = []
        for row in rows:
            (old_rows if row.side == Side.OLD.value else new_rows).append(row)
        old = [self._load(row, Side.OLD) for row in old_rows]
        new = [self._load(row, Side.NEW) for row in new_rows]
        self.diff.items += len(new)
        if [row.data for row in old_rows] == [row.data for row in new_rows]:
            return

        for before, after in changed_pairs(old, new, by_place):
            if before is not None and after is not None:
                self._note_change(old[before], new[after], new_rows[after].url)
            elif before is not None:
                self._note_unpaired(Side.OLD, old[before], old_rows[before])
            elif after is not None:
                self._note_unpaired(Side.NEW, new[after], new_rows[after])

    def _load(self, row: _Row, side: Side) -> Item:
        item = load_item(row.data, self._facts.ignored_fields)
        self._tallies[side].add(item)
        if items.UNKNOWN in row.data:
            for name, reason in items.unknown_parts(item):
                # The name of what is nested too deep is too long to be of use.
                self._unknown[".".join(name.split(".")[: items.MAX_NAME_PARTS])] = reason
        return item

    def _note_change(self, old: Item, new: Item, url: str) -> None:
        self.diff.changed += 1
        for name in differing_fields(old, new):
            change = self.diff.fields.setdefault(name, FieldChange())
            change.changed += 1
            change.examples.append(ValueChange(url, old.get(name), new.get(name), _side_without(name, old, new)))
            # A field that was missing and is now null shows no value, so it is a poor example.
            change.examples.sort(key=lambda example: (example.old is None and example.new is None, example.url))
            del change.examples[EXAMPLES:]

    def _note_unpaired(self, side: Side, item: Item, row: _Row) -> None:
        values = side.value, items.canonical(item), json.dumps(item), row.url, row.is_in_doubt
        self._run("INSERT INTO unpaired VALUES (?, ?, ?, ?, ?)", *values)
        if row.is_in_doubt:
            self._tallies[side].remove(item)

    def _lone_items(self, side: Side) -> tuple[int, list[LoneItem]]:
        """Return how many items only this side has, and the first few."""
        query = side.query(LONE_ITEMS)
        (count,) = self._run(f"SELECT coalesce(sum(surplus), 0) FROM ({query})").fetchone()
        return count, [LoneItem(url, json.loads(data)) for url, data, _ in self._first(query)]

    def _sum_up_fields(self) -> None:
        old, new = self._tallies[Side.OLD], self._tallies[Side.NEW]
        self.diff.fields = dict(sorted(self.diff.fields.items()))
        for name, change in self.diff.fields.items():
            change.filled_before = old.filled[name]
            change.filled_after = new.filled[name]
            if not old.present[name]:
                change.status = "new"
            elif not new.present[name]:
                change.status = "gone"

    # Requests

    def compare_requests(self, template: str) -> None:
        new, gone = Side.NEW.query(template), Side.OLD.query(template)
        self.diff.requests.new = self._count(new)
        self.diff.requests.gone = self._count(gone)
        self.diff.examples.requests_new = [request for (request,) in self._first(new)]
        self.diff.examples.requests_gone = [request for (request,) in self._first(gone)]

    # Exceptions

    def compare_errors(self) -> None:
        self.diff.errors = self._errors(Side.NEW, f"NOT {RAISES_ON_OTHER_SIDE}")
        self.diff.errors_gone = self._errors(Side.OLD, f"NOT {RAISES_ON_OTHER_SIDE} AND {RUNS_ON_OTHER_SIDE}")
        self.diff.errors_on_both_sides = self._errors(Side.NEW, RAISES_ON_OTHER_SIDE)

        # Such a page has given its items in the crawl. Something that the replay lacks, such as -a, keeps it from that.
        only_in_replays = self._errors(Side.NEW, f"{RAISES_ON_OTHER_SIDE} AND NOT raised_in_crawl")
        if only_in_replays:
            pages = pluralize(sum(raised.pages for raised in only_in_replays), "page")
            self.diff.not_compared.append(
                f"{pages} on which both sides raise, though the crawl isn't known to have; is an -a or an -s missing?"
            )

    def _errors(self, side: Side, condition: str) -> list[Raised]:
        rows = self._run(side.query(ERRORS, condition=side.query(condition), most=MAX_ERRORS))
        return [Raised(f"{kind}: {message}", line, pages, url) for kind, line, pages, url, message in rows]


def _side_without(field: str, old: Item, new: Item) -> str | None:
    if field not in old:
        return Side.OLD.value
    return None if field in new else Side.NEW.value
