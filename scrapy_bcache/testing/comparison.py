"""Compare what two replays yielded."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import Any

from .runner import Results

Item = dict[str, Any]
EXAMPLES, MAX_ERRORS = 3, 10
SIDES = {"old": "new", "new": "old"}  # each with the other

# The pages of `{side}` of which `{other}` can't say what they would yield: its own unanswered ones, and those that it
# may have failed to reach only for that reason. With `{climb}`, also a page that now leads to an unanswered one that
# is new, since its items may have moved there.
IN_DOUBT = """
CREATE TEMP TABLE {table} AS WITH RECURSIVE
    stuck(number, parent, name) AS (
        SELECT number, parent, name FROM {other}.pages WHERE number IN (SELECT page FROM {other}.unanswered)
        UNION SELECT above.number, above.parent, above.name
        FROM stuck JOIN {other}.pages AS above ON above.number = stuck.parent
        WHERE {climb} AND stuck.name NOT IN (SELECT name FROM {side}.pages)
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
SELECT {group} AS subject, '{side}', items.rowid AS place, fields, request, name IN (SELECT * FROM {side}_in_doubt)
FROM {side}.items JOIN {side}.pages ON number = page WHERE name NOT IN (SELECT name FROM unanswered_pages)
"""


@dataclass
class Field:
    """How one field differs. An item that is new or gone counts in `filled_before` or `filled_after` alone."""

    changed: int = 0  # on how many items
    filled_before: int = 0
    filled_after: int = 0
    status: str = "changed"  # or "new" or "gone", if no item of one side has it
    examples: list[dict[str, Any]] = field(default_factory=list)  # each has url, old and new


@dataclass
class Diff:
    """The differences between two replays. Every list is short, and in a stable order."""

    items: int = 0  # of the new side, on the pages that both sides could answer
    changed: int = 0
    new: int = 0
    gone: int = 0
    unanswered: int = 0  # pages
    requests: dict[str, int] = field(default_factory=lambda: {"new": 0, "gone": 0})
    errors: list[dict[str, Any]] = field(default_factory=list)  # new exceptions: error, line, pages and url
    fields: dict[str, Field] = field(default_factory=dict)
    examples: dict[str, list[Any]] = field(default_factory=dict)  # of new, gone, unanswered and the requests

    @property
    def differs(self) -> bool:
        return bool(self.changed or self.new or self.gone or self.errors or any(self.requests.values()))


# Gives text that is equal for equal values. Unlike `==`, it tells 1 from 1.0 and True, and takes NaN for NaN.
text_of = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def is_filled(value: Any) -> bool:
    return value not in (None, "", [], {})


def without(item: Item, ignored: Collection[str]) -> Item:
    return {name: value for name, value in item.items() if name not in ignored} if ignored else item


def differing_fields(old: Item, new: Item) -> list[str]:
    """Return the fields that have different values in two items, or that one of them lacks."""
    # Equal reprs settle nearly every field, far sooner than JSON would.
    suspects = (name for name in {**old, **new} if repr(old.get(name, ...)) != repr(new.get(name, ...)))
    return [name for name in suspects if name not in old or name not in new or text_of(old[name]) != text_of(new[name])]


def pair(old: Sequence[Item], new: Sequence[Item], by_place: bool = True) -> Iterator[tuple[int | None, int | None]]:
    """Yield the indexes of the items that changed, with None in the place of the partner of one that is new or gone.

    Equal items pair first, and then those that share a value of the field that tells items apart best. The rest pair
    by their place after the last paired item, so that one inserted item doesn't shift all those after it.
    """
    waiting = defaultdict(list)
    for index in reversed(range(len(new))):
        waiting[text_of(new[index])].append(index)
    equal = {index: twins.pop() for index, item in enumerate(old) if (twins := waiting[text_of(item)])}
    taken = set(equal.values())
    has_both_left = len(equal) < min(len(old), len(new))
    shared = _by_best_field(old, new) if has_both_left else {}
    alike = {before: after for before, after in shared.items() if before not in equal and after not in taken}
    yield from alike.items()

    partners = {**equal, **alike}
    gone = _gaps(len(old), {index: index for index in partners})
    added = _gaps(len(new), {after: before for before, after in partners.items()})
    for anchor in sorted(gone.keys() | added.keys()):
        if by_place:
            yield from zip_longest(gone[anchor], added[anchor])
        else:
            yield from [*((index, None) for index in gone[anchor]), *((None, index) for index in added[anchor])]


def _by_best_field(old: Sequence[Item], new: Sequence[Item]) -> dict[int, int]:
    """Pair items by the one field in which the most values occur exactly once on each side."""
    best: dict[int, int] = {}
    for name in dict.fromkeys(name for item in old for name in item):
        before, after = _unique_values(old, name), _unique_values(new, name)
        best = max(best, {index: after[value] for value, index in before.items() if value in after}, key=len)
        if len(best) == min(len(old), len(new)):
            break
    return best


def _unique_values(items: Sequence[Item], name: str) -> dict[str, int]:
    values = [(repr(item[name]), index) for index, item in enumerate(items) if is_filled(item.get(name))]
    counts = Counter(value for value, _ in values)
    return {value: index for value, index in values if counts[value] == 1}


def _gaps(length: int, anchors: dict[int, int]) -> defaultdict[int, list[int]]:
    """Group the indexes that aren't anchors by the anchor that they follow."""
    gaps, last = defaultdict(list), -1
    for index in range(length):
        if index in anchors:
            last = anchors[index]
        else:
            gaps[last].append(index)
    return gaps


def compare(old: Results, new: Results, are_feeds: bool = False) -> Diff:
    """Compare two replays, by the new one's BCACHE_ITEM_KEY and BCACHE_IGNORE_FIELDS.

    The items of feeds have no pages and no order, and there are no old requests to compare.
    """
    with closing(sqlite3.connect("")) as database:
        for side, results in ("old", old), ("new", new):
            database.execute(f"ATTACH ? AS {side}", (str(results.path),))
        comparison = _Comparison(database, new.facts["item_key"], new.facts["ignored_fields"])
        comparison.find_unanswered()
        comparison.compare_items(by_place=not are_feeds)
        comparison.find_errors()
        if not are_feeds:
            comparison.compare_requests()
        return comparison.diff


class _Comparison:
    def __init__(self, database: sqlite3.Connection, key: list[str], ignored: list[str]) -> None:
        self._run, self._key, self._ignored = database.execute, key, ignored
        self.diff = Diff()
        database.create_function("subject", 2, self._subject, deterministic=True)
        self._run("CREATE TEMP TABLE unpaired (fields TEXT, shown TEXT, url TEXT, change INTEGER, in_doubt INTEGER)")

    def _subject(self, fields: str, page: str) -> str:
        """Return what an item is paired by: its key or, if it lacks a field of that, its page."""
        item = json.loads(fields)
        return (
            json.dumps([item[name] for name in self._key]) if all(is_filled(item.get(n)) for n in self._key) else page
        )

    def find_unanswered(self) -> None:
        each = "SELECT name, request, question FROM {0}.unanswered JOIN {0}.pages ON number = page"
        self._run(f"CREATE TEMP TABLE unanswered_pages AS {each.format('old')} UNION {each.format('new')}")
        pages = "SELECT min(request), max(question) FROM unanswered_pages GROUP BY name ORDER BY 1"
        self.diff.unanswered = self._count(
            pages, "unanswered", lambda url, question: {"url": url, "question": question}
        )
        for side, other in SIDES.items():
            if self.diff.unanswered:
                self._run(f"CREATE INDEX {side}.by_page ON links (page)")
                self._run(f"CREATE INDEX {side}.by_name ON pages (name)")
            self._run(IN_DOUBT.format(table=f"{side}_in_doubt", side=side, other=other, climb=1))
            self._run(IN_DOUBT.format(table=f"{side}_unreached", side=side, other=other, climb=0))

    def compare_items(self, by_place: bool) -> None:
        diff, group = self.diff, "subject(fields, name)" if self._key else "name"
        rows = self._run(" UNION ALL ".join(ITEMS.format(side=side, group=group) for side in SIDES) + " ORDER BY 1, 3")
        shapes: dict[str, Counter[tuple[str, bool]]] = {side: Counter() for side in SIDES}
        for _, together in groupby(rows, key=lambda row: row[0]):
            found: dict[str, list[Any]] = {side: [] for side in SIDES}
            for _, side, _, fields, url, in_doubt in together:
                item = without(json.loads(fields), self._ignored)
                found[side].append((item, fields, url, in_doubt))
                shapes[side].update((name, is_filled(value)) for name, value in item.items())
            diff.items += len(found["new"])
            if [row[1] for row in found["old"]] != [row[1] for row in found["new"]]:
                self._compare_group(found["old"], found["new"], by_place, shapes)

        # An item that has only moved to another page is no difference.
        for name, sign in ("new", 1), ("gone", -1):
            surplus = f"min(sum({sign} * change), sum(change = {sign} AND NOT in_doubt))"
            url = f"min(CASE change WHEN {sign} THEN url END)"
            left = f"SELECT {url}, min(shown), {surplus} AS count FROM unpaired GROUP BY fields HAVING count > 0"
            setattr(diff, name, self._run(f"SELECT coalesce(sum(count), 0) FROM ({left})").fetchone()[0])
            first = self._run(f"{left} ORDER BY 1, 2 LIMIT {EXAMPLES}")
            diff.examples[name] = [{"url": url, "item": json.loads(shown)} for url, shown, _ in first]
        diff.fields = dict(sorted(diff.fields.items()))
        for name, change in diff.fields.items():
            change.filled_before, change.filled_after = (shapes[side][name, True] for side in SIDES)
            for side, status in ("old", "new"), ("new", "gone"):
                if not shapes[side][name, True] + shapes[side][name, False]:
                    change.status = status

    def _compare_group(self, old: list[Any], new: list[Any], by_place: bool, shapes: dict[str, Counter[Any]]) -> None:
        for before, after in pair([row[0] for row in old], [row[0] for row in new], by_place):
            if before is None or after is None:
                side, (item, _, url, in_doubt) = ("new", new[after]) if after is not None else ("old", old[before or 0])
                values = json.dumps(item, sort_keys=True), json.dumps(item), url, 1 if side == "new" else -1, in_doubt
                self._run("INSERT INTO unpaired VALUES (?, ?, ?, ?, ?)", values)
                if in_doubt:
                    shapes[side].subtract((name, is_filled(value)) for name, value in item.items())
                continue
            self.diff.changed += 1
            was, (now, _, url, _) = old[before][0], new[after]
            for name in differing_fields(was, now):
                change = self.diff.fields.setdefault(name, Field())
                change.changed += 1
                change.examples.append({"url": url, "old": was.get(name), "new": now.get(name)})
                change.examples.sort(key=lambda example: (example["old"] == example["new"], example["url"]))
                del change.examples[EXAMPLES:]

    def compare_requests(self) -> None:
        for name, side in ("new", "new"), ("gone", "old"):
            excused = f"SELECT name FROM {SIDES[side]}.pages UNION SELECT name FROM {side}_unreached"
            only = f"SELECT min(request) FROM {side}.pages WHERE name NOT IN ({excused}) GROUP BY name ORDER BY 1"
            self.diff.requests[name] = self._count(only, f"requests_{name}", str)

    def find_errors(self) -> None:
        each = "{0}.errors JOIN {0}.pages ON number = page"
        rows = self._run(
            f"SELECT kind, line, count(DISTINCT name), min(request), message FROM {each.format('new')} "
            f"WHERE (name, kind) NOT IN (SELECT name, kind FROM {each.format('old')}) "
            f"GROUP BY kind, line ORDER BY 3 DESC, 2, 1 LIMIT {MAX_ERRORS}"
        )
        for kind, line, pages, url, message in rows:
            self.diff.errors.append({"error": f"{kind}: {message}", "line": line, "pages": pages, "url": url})

    def _count(self, query: str, name: str, example: Any) -> int:
        """Return how many rows a query has, and keep the first few as the examples of `name`."""
        self.diff.examples[name] = [example(*row) for row in self._run(f"{query} LIMIT {EXAMPLES}")]
        return int(self._run(f"SELECT count(*) FROM ({query})").fetchone()[0])
