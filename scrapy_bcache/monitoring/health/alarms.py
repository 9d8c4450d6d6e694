"""Put into words what is wrong with a spider, with examples and, where there is a good one, a fix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from heapq import nsmallest

from humanfriendly.text import pluralize

from ...store.cache import Cache
from ...tracking.document import Document, describe
from .. import json_data
from ..changes.masking import without_url_tokens
from ..repair.lost import Lost
from ..repair.voting import Suggestion, suggestion_for
from ..storage.checks import failing_pages_of
from ..storage.crawls import Counts, CrawlRecord, FailedPage
from ..words import Verdict
from .checks import FIELD_KINDS, Check, Kind, Score
from .spiders import SpiderState, spider_states
from .verdicts import has_too_many_faults, is_short_of_items

EXAMPLES = 3
UNREADABLE = "unreadable"  # stands in the place of the verdicts of a policy that can't be read
THE_WHOLE_CRAWL = "the whole crawl"
_VERBS = {
    Kind.SELECTOR: "matched",
    Kind.FIELD: "filled",
    Kind.ITEMS: "gave items",
    Kind.REQUESTS: "gave requests",
    Kind.RAISES: "ran without an error",
}


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A broken check, or a crawl that can't be trusted. docs/health.md explains the fields."""

    kind: str  # that of the check, or else the verdict on the crawl
    query: str | None = None
    file: str = ""
    line: int = 0
    spider: str
    callback: str = ""
    pages: int
    broken: int
    pages_before: int = 0
    matched_before: int = 0
    until: float
    problem: str
    examples: list[str] = field(default_factory=list)
    advice: str = ""
    old_path: str | None = None
    suggestion: str | None = None
    suggestion_checked: int = 0
    suggestion_agrees: int = 0
    verdict: str = Verdict.BROKEN.value  # on its spider's last crawl
    field: str | None = None

    @property
    def is_of_a_check(self) -> bool:
        return self.kind not in [*Verdict, UNREADABLE]

    @property
    def subject(self) -> str:
        """What is broken, such as `css("h1")` or `parse, field price`."""
        if self.query:
            return self.query
        if self.field:
            return f"{self.callback}, field {self.field}"
        return self.callback or THE_WHOLE_CRAWL


def alarms(cache: Cache, spider: str | None = None) -> list[Alarm]:
    """Return what is wrong in a policy. It is nothing exactly if every verdict is "sound"."""
    return [alarm for state in spider_states(cache.store, spider) for alarm in alarms_of(cache, state)]


def alarms_of(cache: Cache, state: SpiderState) -> list[Alarm]:
    """Return what is wrong with one spider. Looking for selectors to suggest parses every page that one broke on."""
    verdict = state.verdict
    counts = state.crawl.counts or Counts()
    are_of_block_pages = verdict is Verdict.BLOCKED and counts.barren > 0  # It is no use to mend those.
    found = [] if are_of_block_pages else [_with_advice(cache, check) for check in state.broken]
    is_explained_by_checks = verdict is Verdict.BROKEN and bool(found)
    if verdict is not Verdict.SOUND and not is_explained_by_checks:
        found.insert(0, _alarm_of_crawl(state, verdict))
    return [replace(alarm, verdict=verdict.value) for alarm in found]


def alarm_of_unreadable(policy: str, problem: str) -> Alarm:
    """Describe a policy that can't be read. Nobody knows its spiders, so it stands in their place."""
    return Alarm(kind=UNREADABLE, verdict=UNREADABLE, spider=policy, pages=0, broken=0, until=0, problem=problem)


# A crawl


def remarks_on(state: SpiderState) -> Iterator[str]:
    """Yield a sentence for each thing that is no alarm, but bears on how far the verdict goes or on its cause."""
    crawl = state.crawl
    counts = crawl.counts or Counts()
    if state.verdict is Verdict.SOUND:
        if crawl.usual_items is None and not crawl.is_partial:
            yield "No earlier crawl with these arguments has set a standard, so look at the items yourself."
        if is_short_of_items(crawl, counts):
            yield f"It gave only {counts.items} of the usual {crawl.usual_items} items. `changes` may show why."
    if state.verdict is Verdict.BROKEN:
        if counts.forbidden:
            yield f"robots.txt forbade {pluralize(counts.forbidden, 'request')}."
        if counts.not_found:
            yield f"{pluralize(counts.not_found, 'page')} gave status 404 or 410."
        if counts.replayed:
            pages = pluralize(counts.replayed, "page")
            yield f"It took {pages} from the cache. If the site has changed since, crawl with -s BCACHE_REFRESH=1."
    for phrase in crawl.lowered:
        yield f"Taken for an edit of the spider, as the pages are the same: {phrase}."


def _alarm_of_crawl(state: SpiderState, verdict: Verdict) -> Alarm:
    crawl = state.crawl
    counts = crawl.counts or Counts()
    troubles = list(_troubles(crawl, counts, verdict))
    if not state.is_last:
        troubles.append("a later crawl had other spider arguments")
    return Alarm(
        kind=verdict.value,
        spider=state.name,
        pages=counts.checked + counts.failed,
        broken=max(counts.failed, counts.barren),
        until=crawl.started,
        problem="; ".join(troubles),
        examples=[without_url_tokens(failure.url) for failure in crawl.failures[:EXAMPLES]],
    )


def _troubles(crawl: CrawlRecord, counts: Counts, verdict: Verdict) -> Iterator[str]:
    if crawl.reason is None:
        yield "it is running, or was killed"
    elif not crawl.is_finished:
        yield f"it didn't finish ({crawl.reason})"
    if has_too_many_faults(counts):
        yield f"{pluralize(counts.faults, 'page or item', 'pages or items')} couldn't be watched, as its log explains"
    if counts.failed:
        yield failures_in_words(counts.failed, crawl.failures)
    if verdict is Verdict.BLOCKED and counts.barren > counts.failed:
        yield f"{counts.barren} of {pluralize(counts.parsed, 'page')} gave next to nothing, as block pages do"


def failures_in_words(count: int, first: Sequence[FailedPage]) -> str:
    """Say how many pages couldn't be checked, and name one."""
    words = f"{pluralize(count, 'page')} couldn't be checked"
    if not first:
        return words
    return f"{words}, such as {without_url_tokens(first[0].url)} ({first[0].cause})"


# A check


def alarm_of_check(check: Check) -> Alarm:
    """Describe a broken check, without examples or advice."""
    return Alarm(
        kind=check.kind.value,
        query=describe(check.chain[-1]) if check.kind is Kind.SELECTOR else None,
        field=check.field_name,
        file=check.file,
        line=check.line,
        spider=check.spider,
        callback=check.callback,
        pages=round(check.now.pages),
        broken=round(check.now.lacking),
        pages_before=round(check.last_good.pages),
        matched_before=round(check.last_good.pages - check.last_good.lacking),
        until=check.until,
        problem=_problem(check),
    )


def in_one_phrase(check: Check) -> str:
    """Describe a check's failure, such as "parse, field price: filled on 9 of 9 items until 2026-12-24; now on 0"."""
    alarm = alarm_of_check(check)
    return f"{alarm.subject}: {alarm.problem}"


def _problem(check: Check) -> str:
    """Return a phrase such as "matched on 59 of 59 pages until 2026-12-24; now on 20"."""
    until = date.fromtimestamp(check.until)
    if check.kind is Kind.TOTAL:
        return f"gave {pluralize(round(check.last_good.found), 'item')} until {until}; now {check.now.found:.0f}"

    if check.kind is Kind.RAISES and not check.last_good.pages:
        return f"raises {check.instead} on {check.now.lacking:.0f} of {pluralize(round(check.now.pages), 'page')}"

    passed_before, tried_before = _passed_and_tried(check, check.last_good)
    passed, tried = _passed_and_tried(check, check.now)
    verb = check.usual_type if check.kind is Kind.TYPE else _VERBS[check.kind]
    words = f"{verb} on {passed_before} of {_in_units(check, tried_before)} until {until}; now on {passed}"
    if tried != tried_before:
        words += f" of {tried}"
    if check.kind is Kind.TYPE:
        words += f", and otherwise {check.instead}"
    if check.kind is Kind.RAISES:
        words += f", and otherwise raises {check.instead}"
    if check.unfollowed_link:
        words += f", and misses a link to {check.unfollowed_link} that is still there"
    return words


def _passed_and_tried(check: Check, score: Score) -> tuple[int, int]:
    if check.kind in FIELD_KINDS:
        return round(score.found), round(score.found + score.empty)
    return round(score.pages - score.lacking), round(score.pages)


def _in_units(check: Check, count: int) -> str:
    if check.holder:
        return str(pluralize(count, "entry", "entries"))
    return str(pluralize(count, "item" if check.kind in FIELD_KINDS else "page"))


def _with_advice(cache: Cache, check: Check) -> Alarm:
    urls = {without_url_tokens(page.url) for page in failing_pages_of(cache.store, check.id)}
    alarm = replace(alarm_of_check(check), examples=nsmallest(EXAMPLES, urls))
    if check.kind is Kind.SELECTOR:
        return _with_selector(alarm, suggestion_for(check.chain, _broken_pages(cache, check)))

    evidence = [page.evidence for page in failing_pages_of(cache.store, check.id) if page.evidence]
    sentences = [piece for piece in evidence if isinstance(piece, str)]
    moves = [json_data.Moves(*piece) for piece in evidence if not isinstance(piece, str)]
    if moves:
        return _with_path(alarm, json_data.suggest(moves))
    return replace(alarm, advice=sentences[0]) if sentences else alarm


def _broken_pages(cache: Cache, check: Check) -> Iterator[tuple[Lost, Document]]:
    """Yield each whole page on which a selector fails, with the values that it gave on the page's old copy."""
    for failing in failing_pages_of(cache.store, check.id):
        entry = cache.look_up(failing.key) if failing.evidence else None
        if entry is None or entry.is_trimmed:
            continue
        if page := entry.page(failing.url):
            yield Lost.from_json(failing.evidence), page.document


def _with_selector(alarm: Alarm, found: Suggestion | None) -> Alarm:
    if found is None:
        return replace(alarm, advice="No selector was found that gives the old values.")
    pages = f"the {found.checked}" if found.checked == alarm.broken else f"the {found.checked} whose old value is known"
    return replace(
        alarm,
        advice=f"Try: {found.selector}  (gives the old value on {found.agreeing} of {pages})",
        suggestion=found.selector,
        suggestion_checked=found.checked,
        suggestion_agrees=found.agreeing,
    )


def _with_path(alarm: Alarm, found: json_data.PathSuggestion) -> Alarm:
    where_now = f"are now at {found.new_path}" if found.new_path else "no other path was found that gives them"
    return replace(
        alarm,
        advice=f"The old values were at {found.old_path}, and {where_now}",
        old_path=found.old_path,
        suggestion=found.new_path,
        suggestion_checked=found.checked,
        suggestion_agrees=found.agreeing,
    )
