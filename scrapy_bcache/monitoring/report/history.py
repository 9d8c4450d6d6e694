"""The report's sections on each spider's health, the last crawl's changes and the crawls before it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from ...model.excerpts import CUT, around_difference
from ...model.secrets import MASK, SECRET_NAME, mask
from ...store.cache import Cache
from ..health.alarms import Alarm, alarms_of, remarks_on
from ..health.spiders import SpiderHealth, spider_states
from ..history import PageChange, PastCrawl, history, page_changes
from ..words import Verdict
from .markup import WORD_CHARACTERS, escaped, place, section, table

MAX_CHANGES = 200
MAX_DETAILS = 10  # of each page
VALUE_WIDTH = 160
# A long list of changes would push every other section out of sight.
ROWS_IN_SIGHT = 12

HEALTH_HEADINGS = ["Spider", "Last crawl (UTC)", "Items", "Usual", "Verdict"]
CHANGE_HEADINGS = ["Status", "Page", "Query", "Old", "New"]
HISTORY_HEADINGS = [
    *("Crawl", "Started (UTC)", "Spider", "Ended", "Verdict"),
    *("Items", "Checked", "Changed", "Gone", "New", "Failed", "Broken"),
]


def monitoring_sections(policy: Cache) -> str:
    """Return the three sections as HTML, or nothing if the policy has no history."""
    crawls = history(policy.store)
    if not crawls:
        return ""
    last = crawls[-1]
    changes = list(islice(page_changes(policy.store, last.number), MAX_CHANGES))
    return _health(policy) + _changes(last, changes) + _history(crawls)


# Health


def _health(policy: Cache) -> str:
    states = spider_states(policy.store)
    rows = [_health_row(state.summary()) for state in states]
    alarms = [_alarm(alarm) for state in states for alarm in alarms_of(policy, state)]
    remarks = [_remark(state.name, remark) for state in states for remark in remarks_on(state)]
    return section("Health", table("verdicts", HEALTH_HEADINGS, rows), *remarks, *alarms)


def _health_row(row: SpiderHealth) -> list[str]:
    return [
        escaped(row.spider),
        _utc(row.last_crawl),
        _number(row.items),
        _number(row.usual_items),
        _verdict(row.verdict),
    ]


def _remark(spider: str, remark: str) -> str:
    """Say how far a verdict goes. A first crawl is "sound" only in that nothing could be compared."""
    return f"<p>{escaped(spider)}: {_masked(remark).replace('`', '')}</p>"


def _alarm(alarm: Alarm) -> str:
    where = place(alarm.file, alarm.line) if alarm.file else escaped(alarm.spider)
    heading = f'{where} <code class="alarm">{_masked(alarm.subject)}</code>'
    problem = f"{_masked(alarm.problem)}."
    if alarm.examples and alarm.is_of_a_check:
        problem += f" For example {_masked(alarm.examples[0])}"
    advice = _masked(alarm.advice)
    if alarm.suggestion:  # It stands in the sentence of advice, where it is to be set off.
        before, suggestion, after = advice.rpartition(_masked(alarm.suggestion))
        advice = f"{before}<ins><code>{suggestion}</code></ins>{after}"
    return f'<div class="health"><h3>{heading}</h3><p>{problem}</p><p>{advice}</p></div>'


# Changes


def _changes(crawl: PastCrawl, shown: Sequence[PageChange]) -> str:
    summary = f"It {crawl.findings()}."
    if crawl.changed + crawl.gone + crawl.new > MAX_CHANGES:
        summary += f" The first {MAX_CHANGES} are listed."
    if crawl.items:
        by_status = ", ".join(f"{count:,} {status}" for status, count in crawl.items.items())
        summary += f" Items: {by_status}."

    parts = [f"<p>{summary}</p>"]
    for caveat in crawl.caveats(of_items=True):
        parts.append(f'<p class="alarm">{_masked(caveat).replace("`", "")}</p>')
    parts.append(_changes_table(shown[:ROWS_IN_SIGHT]))
    if folded := shown[ROWS_IN_SIGHT:]:
        parts.append(f"<details><summary>{len(folded)} more</summary>{_changes_table(folded)}</details>")
    return section("Changes in the last crawl", *parts)


def _changes_table(changes: Sequence[PageChange]) -> str:
    return table("changes", CHANGE_HEADINGS, [row for change in changes for row in _change_rows(change)])


def _change_rows(change: PageChange) -> Iterator[list[str]]:
    """Yield a row for each of a page's differences. Only the first names the page."""
    details = [_detail_cells(detail) for detail in change.details[:MAX_DETAILS]]
    if len(change.details) > MAX_DETAILS:
        details.append([f"and {len(change.details) - MAX_DETAILS:,} more", "", ""])
    if not details:  # A page that is new or gone still gets its row.
        details.append(["", "", ""])
    first, *others = details
    status = escaped(change.status)
    yield [f'<b class="{status}">{status}</b>', _masked(change.url), *first]
    for cells in others:
        yield ["", "", *cells]


def _detail_cells(detail: dict[str, Any]) -> list[str]:
    # Masking comes first, as a cut could part a secret from its name.
    old = _masked_value(detail["old"], detail["query"])
    new = _masked_value(detail["new"], detail["query"])
    old_excerpt, new_excerpt = around_difference(old, new, VALUE_WIDTH)
    return [
        f"<code>{_masked(detail['query'] or detail['id'])}</code>",
        "" if old is None else f"<del>{escaped(_without_cut_words(old_excerpt))}</del>",
        "" if new is None else f"<ins>{escaped(_without_cut_words(new_excerpt))}</ins>",
    ]


def _without_cut_words(excerpt: str) -> str:
    if excerpt.startswith(CUT):
        excerpt = CUT + excerpt.removeprefix(CUT).lstrip(WORD_CHARACTERS)
    if excerpt.endswith(CUT):
        excerpt = excerpt.removesuffix(CUT).rstrip(WORD_CHARACTERS) + CUT
    return excerpt


def _masked_value(value: str | None, query: str) -> str | None:
    if not value:
        return value
    is_secret_in_json = query.startswith("$") and SECRET_NAME.search(query)  # There a secret's name is in its path.
    return MASK if is_secret_in_json else mask(value)


# History


def _history(crawls: Sequence[PastCrawl]) -> str:
    return section("History", table("history", HISTORY_HEADINGS, map(_history_row, reversed(crawls))))


def _history_row(crawl: PastCrawl) -> list[str]:
    return [
        str(crawl.number),
        _utc(crawl.started),
        escaped(crawl.spider),
        escaped(crawl.reason or "(running or killed)"),
        _verdict(crawl.verdict),
        *map(_number, [crawl.item_count, crawl.checked, crawl.changed, crawl.gone, crawl.new]),
        *map(_faults, [crawl.failed, crawl.broken]),
    ]


# Cells


def _utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M}"


def _number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _faults(count: int) -> str:
    return f'<b class="alarm">{count:,}</b>' if count else "0"


def _verdict(verdict: str) -> str:
    return verdict if verdict == Verdict.SOUND else f'<b class="alarm">{verdict}</b>'


def _masked(text: str) -> str:
    return escaped(mask(text))
