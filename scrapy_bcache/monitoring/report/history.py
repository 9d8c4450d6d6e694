"""The report's sections on what is broken, the last crawl's changes and the crawls before it."""

from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from ...model.excerpts import around_difference
from ...model.secrets import MASK, SECRET_NAME, mask
from ...store.cache import Cache
from ..health import Alarm, alarms
from ..history import PageChange, PastCrawl, history, page_changes
from .markup import escaped, place, section, table

MAX_CHANGES, MAX_DETAILS, VALUE_WIDTH = 200, 10, 160
# A long list of changes would push every other section out of sight.
ROWS_IN_SIGHT = 12


def monitoring_sections(policy: Cache) -> str:
    """Return the three sections as HTML, or nothing if the policy has no history."""
    crawls = history(policy.store)
    if not crawls:
        return ""
    changes = list(islice(page_changes(policy.store, crawls[-1].number), MAX_CHANGES))
    return _health(alarms(policy)) + _changes(crawls[-1], changes) + _history(crawls)


def _health(broken: list[Alarm]) -> str:
    return section("Health", "".join(map(_alarm, broken)) or "<p>Nothing is broken.</p>")


def _alarm(alarm: Alarm) -> str:
    where = place(alarm.file, alarm.line) if alarm.file else escaped(alarm.spider)
    heading = f'{where} <code class="alarm">{_masked(alarm.subject)}</code>'
    example = "".join(f" For example {_masked(url)}" for url in alarm.examples[:1])
    advice = _masked(alarm.advice)
    if alarm.suggestion:
        before, suggestion, after = advice.rpartition(_masked(alarm.suggestion))
        advice = f"{before}<ins><code>{suggestion}</code></ins>{after}"
    return f'<div class="health"><h3>{heading}</h3><p>{_masked(alarm.problem)}.{example}</p><p>{advice}</p></div>'


def _changes(crawl: PastCrawl, shown: list[PageChange]) -> str:
    cut = f" The first {MAX_CHANGES} are listed." * (crawl.changed + crawl.gone + crawl.new > MAX_CHANGES)
    items = ", ".join(f"{count:,} {status}" for status, count in (crawl.items or {}).items())
    summary = f"<p>It {crawl.findings()}.{cut}{f' Items: {items}.' * bool(items)}</p>"
    caveats = "".join(f'<p class="alarm">{_masked(caveat).replace("`", "")}</p>' for caveat in crawl.caveats(True))
    headings = ["Status", "Page", "Query", "Old", "New"]
    first, others = (
        table("changes", headings, (row for change in part for row in _change_rows(change)))
        for part in (shown[:ROWS_IN_SIGHT], shown[ROWS_IN_SIGHT:])
    )
    folded = others and f"<details><summary>{len(shown) - ROWS_IN_SIGHT} more</summary>{others}</details>"
    return section("Changes in the last crawl", summary, caveats, first, folded)


def _change_rows(change: PageChange) -> Iterator[list[str]]:
    page = [f'<b class="{escaped(change.status)}">{escaped(change.status)}</b>', _masked(change.url)]
    details = [_detail_cells(detail) for detail in change.details[:MAX_DETAILS]] or [["", "", ""]]
    if (more := len(change.details) - MAX_DETAILS) > 0:
        details.append([f"and {more:,} more", "", ""])
    yield page + details[0]
    yield from (["", "", *cells] for cells in details[1:])


def _detail_cells(detail: dict[str, Any]) -> list[str]:
    # Masking comes first, as a cut could part a secret from its name. In JSON that name is in the path.
    is_secret = detail["query"].startswith("$") and SECRET_NAME.search(detail["query"])
    old, new = (detail[side] and (MASK if is_secret else mask(detail[side])) for side in ("old", "new"))
    before, after = map(escaped, around_difference(old, new, VALUE_WIDTH))
    query = _masked(detail["query"] or detail["id"])
    return [
        f"<code>{query}</code>",
        f"<del>{before}</del>" * (old is not None),
        f"<ins>{after}</ins>" * (new is not None),
    ]


def _history(crawls: list[PastCrawl]) -> str:
    headings = ["Crawl", "Started (UTC)", "Spider", "Ended", "Checked", "Changed", "Gone", "New", "Failed", "Broken"]
    return section("History", table("history", headings, map(_history_row, reversed(crawls))))


def _history_row(crawl: PastCrawl) -> list[str]:
    started = f"{datetime.fromtimestamp(crawl.started, timezone.utc):%Y-%m-%d %H:%M}"
    counts = ["" if count is None else f"{count:,}" for count in (crawl.checked, crawl.changed, crawl.gone, crawl.new)]
    faults = [f'<b class="alarm">{count:,}</b>' if count else "0" for count in (crawl.failed, crawl.broken)]
    return [str(crawl.number), started, escaped(crawl.spider), escaped(crawl.reason or "(not yet)"), *counts, *faults]


def _masked(text: str) -> str:
    return escaped(mask(text))
