"""Make the checks on each page of a crawl, and add up how they do."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...model.items import is_data_key
from ...store.entry import Entry
from ...tracking.trace import Chain, Trace
from .. import json_data, notes
from ..changes.comparison import PageComparison
from ..changes.diff import Readings
from ..changes.masking import without_url_tokens
from ..output import THE_ITEM, FieldValues, Output, as_json, type_name
from ..repair.lost import lost_values
from ..storage.checks import FailingPage, PassingPage
from ..words import Status
from .checks import (
    FEW,
    Check,
    Checks,
    Kind,
    Origin,
    Score,
    State,
    chain_of_callback,
    chain_of_field,
    chain_of_type,
)
from .judging import Observation, is_in_doubt, judge
from .links import unfollowed_link

MAX_CHECKS = 2000  # a spider may build a query or a field of its own for every page
SAMPLED_PAGES = 3  # of each callback, on which its fields are looked for in the JSON
XML_NAMESPACE = re.compile(rb"""\sxmlns=["']([^"']+)""")
XML_START_BYTES = 4096

_RAISES = chain_of_callback(Kind.RAISES)
_ITEMS = chain_of_callback(Kind.ITEMS)
_REQUESTS = chain_of_callback(Kind.REQUESTS)


class Code(NamedTuple):
    """A callback, with where it is written."""

    name: str
    file: str
    line: int
    mentions: Callable[[str], bool]  # says whether a field's name is among its strings


@dataclass
class ParsedPage:
    """A page that has been through its callback."""

    code: Code
    entry: Entry
    readings: Readings | None  # if it is HTML
    output: Output | None  # unless the page was only fetched again for another request
    error: Exception | None
    comparison: PageComparison | None  # unless it is a hit
    is_same: bool  # it hasn't changed since the last crawl
    is_below_change: bool  # the page that led to it has, and may have handed it other values

    @cached_property
    def seems_gone(self) -> bool:
        return notes.seems_gone(self.entry)

    @property
    def is_hit(self) -> bool:
        return self.comparison is None

    @property
    def may_be_cut_short(self) -> bool:
        """Whether the callback may have ended before it came to a query or a field that it still has."""
        if self.error is not None or self.output is None:
            return True
        return self.comparison is not None and self.comparison.may_be_skipped and not self.output.items

    @property
    def old(self) -> Entry | None:
        return self.comparison.old if self.comparison else None

    @property
    def old_readings(self) -> Readings | None:
        return self.comparison.old_readings if self.comparison else None

    @cached_property
    def old_shares(self) -> Mapping[Chain, float]:
        """For each query, the share of its askings in which it found something on the old copy."""
        return self.old_readings.trace.found() if self.old_readings else {}

    @cached_property
    def columns(self) -> json_data.Columns:
        return json_data.columns_of(json_data.texts_of(self.entry, self.readings))

    @cached_property
    def old_columns(self) -> json_data.Columns:
        return json_data.columns_of(json_data.texts_of(self.old, self.old_readings)) if self.old else {}


@dataclass
class _OfCallback:
    """All that a survey knows of one callback."""

    known: dict[Chain, Check] = field(default_factory=dict)  # from earlier crawls
    expected_fields: list[Check] = field(default_factory=list)  # those of them whose absence would matter
    broken: list[Check] = field(default_factory=list)
    observations: dict[Chain, Observation] = field(default_factory=dict)
    pages: int = 0
    gone_pages: int = 0  # those of them that seem to say "no longer available"
    # By holder, among the downloads: how many pages had places for its fields, and how many places in all.
    pages_with_places: Counter[str] = field(default_factory=Counter)
    places: Counter[str] = field(default_factory=Counter)

    @property
    def is_mostly_gone(self) -> bool:
        return self.gone_pages > 0 and 2 * self.gone_pages >= self.pages


class Survey:
    """One crawl's observations of one spider. Downloads count for every check, and hits for those that aren't sound."""

    def __init__(self, spider: str, checks: Collection[Check]) -> None:
        self._spider = spider
        self._callbacks: dict[str, _OfCallback] = {}
        self._observation_count = 0
        self._has_downloads = False
        self.called: set[str] = set()  # the callbacks that have run
        self.cut_short: set[str] = set()  # those of them that may have ended early on some page
        self.watched: set[str] = set()  # the callbacks whose hits count too
        self.know(checks)

    def know(self, checks: Collection[Check]) -> None:
        """Take the spider's checks as the policy has them now."""
        by_callback: dict[str, list[Check]] = {name: [] for name in list(self._callbacks)}
        for check in checks:
            by_callback.setdefault(check.callback, []).append(check)
        for name, its_checks in by_callback.items():
            callback = self._callbacks.setdefault(name, _OfCallback())
            callback.known = {check.chain: check for check in its_checks}
            callback.expected_fields = [check for check in its_checks if _is_expected_field(check)]
            callback.broken = [check for check in its_checks if check.is_broken]
        self.watched = {check.callback for check in checks if check.state is not State.SOUND}

    # One page

    def count(self, page: ParsedPage) -> list[FailingPage | PassingPage]:
        """Count a page. Return what is to be noted of it for the checks that fail on it, or may have stopped to."""
        if page.code.name not in self._callbacks:
            self._callbacks[page.code.name] = _OfCallback()
        callback = self._callbacks[page.code.name]
        self.called.add(page.code.name)
        if page.may_be_cut_short:
            self.cut_short.add(page.code.name)
        if not page.is_hit:
            self._has_downloads = True
        callback.pages += 1
        if page.seems_gone:
            callback.gone_pages += 1

        shares = page.readings.trace.found() if page.readings else {}
        scores = {chain: Score.of_page(share) for chain, share in shares.items()}
        if page.output is not None:
            scores.update(self._output_scores(callback, page, page.output))

        findings: list[FailingPage | PassingPage] = []
        for chain, score in scores.items():
            seen = self._observation(callback, page, chain)
            if seen is None:
                continue
            self._add(callback, page, seen, score)
            # Until the crawl ends nobody knows whether the check is broken, and by then the old copy has gone.
            if score.lacking and _may_break(seen):
                findings.append(
                    FailingPage(seen.check.id, page.entry.key, page.entry.url, _evidence(callback, page, seen))
                )
        for check in callback.broken:
            if _has_stopped_failing(page, scores.get(check.chain)):
                findings.append(PassingPage(check.id, page.entry.key))
        return findings

    def _output_scores(self, callback: _OfCallback, page: ParsedPage, output: Output) -> dict[Chain, Score]:
        if page.error is not None:
            return {_RAISES: Score.of_page(0, output.items + output.requests)}
        scores = {_RAISES: Score.of_page(1, output.items + output.requests)}
        if page.comparison and page.comparison.was_skipped:
            return scores
        scores[_ITEMS] = Score.of_page(min(output.items, 1), output.items)
        scores[_REQUESTS] = Score.of_page(min(output.requests, 1), output.requests)

        if not page.is_hit and not page.seems_gone:
            for holder, places in output.places.items():
                callback.pages_with_places[holder] += 1
                callback.places[holder] += places
        for check in callback.expected_fields:
            if _is_left_out(check, page.code, output):
                scores[check.chain] = Score.of_items(0, output.places[check.holder])
        for name, values in output.fields.items():
            chain = chain_of_field(name)
            filled = values.filled
            scores[chain] = Score.of_items(filled, max(output.places[values.holder] - filled, 0))
            if filled and (of_type := self._observation(callback, page, chain_of_type(chain))):
                scores[of_type.check.chain] = _type_score(of_type, values)
        return scores

    def _observation(self, callback: _OfCallback, page: ParsedPage, chain: Chain) -> Observation | None:
        """Return a check's observation, or None if this page doesn't count for it."""
        known = callback.known.get(chain)
        if page.is_hit and (known is None or known.state is State.SOUND):
            return None
        if chain in callback.observations:
            return callback.observations[chain]
        if known is None and self._observation_count >= MAX_CHECKS:
            return None
        self._observation_count += 1
        seen = _first_observation(known or Check(self._spider, page.code.name, chain), page)
        callback.observations[chain] = seen
        return seen

    def _add(self, callback: _OfCallback, page: ParsedPage, seen: Observation, score: Score) -> None:
        kind = seen.check.kind
        if page.seems_gone:
            seen.on_gone_pages = seen.on_gone_pages.plus(score)
        else:
            seen.now = seen.now.plus(score)
        if page.comparison is None:
            return
        if page.comparison.status is Status.NEW:
            seen.on_new_pages = seen.on_new_pages.plus(score)
        elif _has_the_same_input(page, kind) and not page.seems_gone:
            seen.on_same_pages = seen.on_same_pages.plus(score)

        if kind is Kind.SELECTOR and page.old is not None:
            _compare_with_old_copy(page, page.old, seen, score)
        elif kind is Kind.FIELD and callback.pages_with_places[THE_ITEM] <= SAMPLED_PAGES:
            _look_for_sources(page, seen)

    # The end of the crawl

    def judge(
        self,
        old: Checks,
        when: float,
        mended: Collection[bytes],
        has_seen_all_of: Callable[[str], bool],
        is_total_broken: bool,
        has_lost_pages: bool,
    ) -> Checks:
        """Return the spider's checks as they are after this crawl.

        `mended` are the checks that have stopped failing on some page, by passing or by having left the spider.
        `has_seen_all_of` says whether every check that a callback still has was made in this crawl.
        """
        new = dict(old)
        # First take it that these have left the spider. The second loop overrules that for each one that was made.
        for check in old.values():
            if not check.is_broken or check.kind is Kind.TOTAL:
                continue
            if check.id in mended or has_seen_all_of(check.callback):
                new[check.id] = replace(check, state=State.DORMANT)

        for callback in list(self._callbacks.values()):
            for seen in callback.observations.values():
                check = old.get(seen.check.id, seen.check)
                completed = replace(seen, now=_score_of_crawl(callback, seen), has_mended_pages=check.id in mended)
                if completed.now.pages:
                    new[check.id] = judge(check, completed, when, is_total_broken, has_lost_pages)
        return new

    def is_mostly_gone(self, callback: str) -> bool:
        """Return whether most of a callback's pages seem gone. A redesign may look so, and so does any notice."""
        return callback in self._callbacks and self._callbacks[callback].is_mostly_gone

    def has_cleared(self, check: Check, is_whole: bool) -> bool:
        """Return whether the pages on which a check has failed are of no more use, now that it has been judged."""
        if check.state is not State.SOUND:
            return check.state is State.DORMANT
        if check.kind is Kind.TOTAL:
            return True
        callback = self._callbacks.get(check.callback)
        seen = callback.observations.get(check.chain) if callback else None
        if seen is None:  # If its callback has been over all its pages, the spider no longer has this check.
            return is_whole and self._has_downloads and check.callback in self.called
        return not check.doubtful.pages and not is_in_doubt(check, seen.now)


def _has_stopped_failing(page: ParsedPage, score: Score | None) -> bool:
    """Return whether a broken check passes on a page, or has left the spider. `score` is None if it wasn't made.

    A spider that skips an unchanged page asks for no price there, and its selector is as broken as it was.
    """
    if score is None:
        return not page.may_be_cut_short
    return not score.lacking


def _score_of_crawl(callback: _OfCallback, seen: Observation) -> Score:
    """Return how a check has done on all the pages that count.

    Three products of ten that are "no longer available" have no price, and the spider is none the worse. But if most
    pages are like that, it isn't the products that have gone.
    """
    score = seen.now.plus(_absences(callback, seen))
    if callback.is_mostly_gone:
        return score.plus(seen.on_gone_pages)
    return score


# Fields


def _is_expected_field(check: Check) -> bool:
    if check.kind is not Kind.FIELD or check.field_name is None:
        return False
    is_written_out = check.is_named and "." not in check.field_name  # as `price_2024` may be
    if not is_written_out and any(map(is_data_key, check.field_name.split("."))):  # Earlier releases checked each date.
        return False
    return check.state is not State.SOUND or check.usual.is_reliable


def _is_left_out(check: Check, code: Code, output: Output) -> bool:
    """Return whether a page's items lack a field altogether, as an ItemLoader's do when it finds no value.

    If the field's name has left the callback's code too, it is the spider that has changed.
    """
    name = check.field_name or ""
    if name in output.fields or not output.places[check.holder]:
        return False
    return not check.is_named or code.mentions(name)


def _absences(callback: _OfCallback, seen: Observation) -> Score:
    """Return the score of the pages whose items didn't have a field at all, and on which nobody expected it.

    Without those, a field that only products on sale have would seem to be always filled.
    """
    holder = seen.check.holder
    pages = callback.pages_with_places[holder] - seen.now.pages
    if seen.check.kind is not Kind.FIELD or pages <= 0:
        return Score()
    empty = callback.places[holder] - seen.now.found - seen.now.empty
    return Score(pages=pages, missed=pages, lacking=pages, empty=empty)


def _type_score(seen: Observation, values: FieldValues) -> Score:
    """Score the types of a field's values, and note in the observation which one is usual and which came instead."""
    passed = 0
    for class_, count in values.types.items():
        name = type_name(class_)
        if not seen.check.usual_type:
            seen.check = replace(seen.check, usual_type=name)
        if name == seen.check.usual_type:
            passed += count
        elif name != seen.check.instead:
            seen.check = replace(seen.check, instead=name)
    return Score.of_items(passed, values.filled - passed)


def _look_for_sources(page: ParsedPage, seen: Observation) -> None:
    """Find out at which paths of the page's JSON a field's values stand, while it still has them."""
    name = seen.check.field_name or ""
    values = page.output.fields.get(name) if page.output else None
    if values and page.columns:
        seen.sources.update(json_data.sources_of(name, as_json(values.sample), page.columns))


# Any check


def _first_observation(check: Check, page: ParsedPage) -> Observation:
    check = replace(check, file=page.code.file, line=page.code.line)
    if check.kind is Kind.SELECTOR and page.readings:
        trace = page.readings.trace
        file, line = trace.asked_at.get(check.chain[-1], (check.file, check.line))
        return Observation(replace(check, file=file, line=line), now=Score(found=_matches(trace, check.chain)))
    if check.field_name is not None and page.output:
        values = page.output.fields.get(check.field_name)
        holder = values.holder if values else check.holder
        check = replace(check, holder=holder, is_named=page.code.mentions(check.field_name))
    return Observation(check)


def _has_the_same_input(page: ParsedPage, kind: Kind) -> bool:
    """Return whether a check has all that it had last time, so that a new failure can only be an edit's doing."""
    if kind is Kind.RAISES:  # An exception is a fault, even if it comes from an edit.
        return False
    if kind is Kind.SELECTOR:
        return page.is_same
    return page.is_same and not page.is_below_change


def _compare_with_old_copy(page: ParsedPage, old: Entry, seen: Observation, score: Score) -> None:
    chain = seen.check.chain
    if score.lacking and notes.has_links(old) and page.comparison and page.comparison.status is Status.CHANGED:
        has_matched_before = not Score.of_page(page.old_shares.get(chain, 0)).lacking
        if has_matched_before:
            seen.is_lost_on_a_listing = True
        finds_nothing = score.missed == score.pages
        if has_matched_before and finds_nothing and not seen.unfollowed_link:
            seen.unfollowed_link = _unfollowed_link(page, chain)

    # A query that has only ever been asked in replays has a past in the old copies' traces.
    if not seen.check.usual.pages and page.old_readings and chain in page.old_shares:
        matches = 0 if seen.before.pages else _matches(page.old_readings.trace, chain)
        seen.before = seen.before.plus(Score.of_page(page.old_shares[chain], matches))
        seen.before_until = max(seen.before_until, old.fetched)


def _unfollowed_link(page: ParsedPage, chain: Chain) -> str:
    """Return a link that a query used to give on a page, and that is still there although nobody follows it now."""
    if page.old_readings is None or page.readings is None or page.output is None:
        return ""
    if page.seems_gone and page.error is None and not (page.output.items or page.output.requests):
        return ""  # A notice in the site's frame has all the links of that frame.
    lost = lost_values(page.old_readings, chain)
    if lost is None:
        return ""
    return without_url_tokens(unfollowed_link(lost, page.readings.document, page.entry.url, page.output.request_urls))


def _matches(trace: Trace, chain: Chain) -> int:
    """Return how many matches a query had. One that isn't among those with ids was on a page with very many."""
    answers = trace.named.chains().get(chain)
    if not answers:
        return FEW
    return sum(len(answer) if isinstance(answer, list) else 1 for answer in answers)


def _may_break(seen: Observation) -> bool:
    if seen.check.kind is Kind.RAISES:
        return True
    has_passed_on_old_copies = seen.before.missed < seen.before.pages
    return seen.check.usual.is_reliable or has_passed_on_old_copies or seen.is_lost_on_a_listing


# The evidence for a suggestion


def _evidence(callback: _OfCallback, page: ParsedPage, seen: Observation) -> Any:
    """Return as JSON what a suggestion will need to know of the page's old copy, and note where the failure is from.

    That is the `Lost` values of a selector, the `Moves` of a field's JSON, a sentence of advice, or None.
    """
    check = seen.check
    if check.kind is Kind.SELECTOR:
        lost = lost_values(page.old_readings, check.chain) if page.old_readings else None
        return lost.to_json() if lost else None
    if check.kind is Kind.RAISES:
        seen.check = replace(seen.check, instead=type(page.error).__name__)
    if page.comparison is None or page.old is None:
        return None

    if page.comparison.status is Status.UNCHANGED:
        if page.is_below_change and check.origin is Origin.UNKNOWN:
            seen.check = replace(seen.check, origin=Origin.PARENT)
        return None
    sources = _sources_behind(check, callback.expected_fields)
    moves = json_data.moves(sources, page.old_columns, page.columns) if sources else None
    if moves:
        seen.check = replace(seen.check, origin=Origin.JSON)
        return moves
    return _advice_on_namespace(page.old, page.entry)


def _sources_behind(check: Check, expected_fields: Iterable[Check]) -> list[str]:
    """Return the paths whose loss would explain a failure. A callback that gives nothing has lost all its fields."""
    if check.kind is Kind.REQUESTS:
        return []
    fields = [other for other in expected_fields if check.field_name in (None, other.field_name)]
    fields.sort(key=lambda other: other.sources)
    return [path for other in fields for path in other.sources]


def _advice_on_namespace(old: Entry, new: Entry) -> str | None:
    gained = XML_NAMESPACE.search(new.body[:XML_START_BYTES]) if new.head.kind == "xml" else None
    if gained is None or gained.group() in old.body[:XML_START_BYTES]:
        return None
    namespace = gained.group(1).decode("latin-1")
    return f"The XML now has the namespace {namespace}. Register it, or remove_namespaces()."
