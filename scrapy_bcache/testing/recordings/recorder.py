"""Make a recording from a whole crawl: choose some pages, take their secrets out, and try them by themselves."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ...errors import ConfigError, NewerFormat
from ...model import timestamps
from ...model.fields import Field, drop_userinfo, replace_fields
from ...model.head import HTML
from ...model.secrets import REDACTED, seems_secret
from .. import MANIFEST
from ..replay.clock import local_time_zone
from ..replay.isolation import check_names
from ..replay.job import Job
from ..replay.results import START, Results
from ..replay.workers import Workers
from ..scrubbing.judging import Overrules
from ..scrubbing.scrubber import Scrubber
from ..scrubbing.watching import Seen, Watcher
from . import files
from .capture import Capture, Captured
from .coverage import Coverage, Covered
from .cutting import cut
from .draft import Draft, SecretsReport, may_read_otherwise, scrubbed
from .folder import PAGES
from .lines import address_in, canonical_url, url_in
from .outcomes import MAX_LINES, Outcome, faults_of, items_of, link_names_of
from .player import Played
from .recording import Keeping, RecordedPage, RecordedResponse, Recording, Yielded
from .refill import refill

MAX_STATE_PAGES = 30  # how many pages are added, at most, for the state that they leave in the spider


@dataclass(frozen=True)
class Wishes:
    """What the user has asked of a recording."""

    added_urls: Collection[str] = ()
    keeping: Keeping = Keeping.ELEMENTS
    overrules: Overrules = field(default_factory=Overrules)


@dataclass(frozen=True)
class Recorded:
    """What `record` has written. `--json` prints it as it is."""

    pages: int
    crawled_pages: int
    size: int
    covered: dict[str, Covered]  # for callbacks, selectors, fields and branches
    left_out: dict[str, str]  # the reason, by request
    not_thin: list[str]  # HTML pages that were to be thin, and of which the spider reads too much for that
    unanswered: int
    timestamp_parameters: list[str]
    secrets: SecretsReport
    unmatched_secrets: list[str]  # the names given with --secret that nothing has


def record(workers: Workers, job: Job, folder: Path, wishes: Wishes) -> Recorded:
    """Replay a whole crawl, and write some of its pages to a folder."""
    if (folder / PAGES).exists() and not (folder / MANIFEST).exists():
        raise ConfigError(f"{folder} has a folder named {PAGES} that is no recording's; choose another")
    earlier, problem = _earlier_recording(folder, job.spider)
    if earlier:
        wishes = replace(wishes, overrules=wishes.overrules.after(earlier.overrules))
    crawl = workers.run(replace(job, attachments=[Capture(), Watcher(wishes.overrules.secret)]))
    check_names(job.pipelines, crawl.facts.pipelines)
    recorded = _Recorder(workers, job, crawl, folder.resolve(), wishes, earlier).record()
    if problem:
        recorded.left_out["what was given with --add or --secret before"] = problem
    return recorded


def _earlier_recording(folder: Path, spider: str) -> tuple[Recording | None, str]:
    """Return the recording that is to be replaced, or why it can't be read. To record again is a cure for that."""
    if not (folder / MANIFEST).exists():
        return None, ""
    try:
        recording = files.read(folder)
    except NewerFormat:
        raise
    except ConfigError as error:
        return None, str(error)
    return (recording if recording.spider == spider else None), ""


# Why some pages get no test, by their numbers in the whole crawl. A page *fails* an attempt if it doesn't give what it
# gave in the whole crawl. It is *barred* from one if that is known beforehand: it raises, or has failed an earlier one.
Reasons = dict[int, str]


class _Attempt(NamedTuple):
    """A recording that has been run once."""

    draft: Draft
    pages: dict[int, RecordedPage]  # by their numbers in the whole crawl
    failed: Reasons  # the barred ones too

    @property
    def passed(self) -> list[int]:
        return [number for number in self.pages if number != START and number not in self.failed]


class _Recorder:
    def __init__(
        self, workers: Workers, job: Job, crawl: Results, folder: Path, wishes: Wishes, earlier: Recording | None
    ) -> None:
        self._workers = workers
        self._job = job
        self._crawl = crawl
        self._folder = folder
        self._wishes = wishes
        self._earlier = earlier
        self._seen = crawl.finding(Seen)
        self._coverage = Coverage(crawl)
        self._added: set[int] = set()
        self._read_later: set[int] = set()  # pages that have turned out to be read after their callback had ended
        self._responses: dict[int, RecordedResponse] = {}

    def record(self) -> Recorded:
        lost = self._find_added_pages()
        errors = self._crawl.rows("SELECT page, kind, line FROM errors")
        raising = {number: f"it raises {kind} at {line}" for number, kind, line in errors}
        chosen = self._coverage.choose(self._added, avoided=raising)
        if not chosen:
            raise ConfigError(f"there is no page to record: {self._why_none(raising)}")

        best, barred = self._without_failures(self._best_attempt(chosen, raising))
        if not best.passed:
            reasons = [reason for number, reason in barred.items() if number != START] or [barred[START]]
            raise ConfigError(f"no page gives alone what it gave in the whole crawl: {reasons[0]}")

        files.name_pages(best.draft.recording)
        size = best.draft.write(self._folder)
        left_out = barred | dict(islice(raising.items(), MAX_LINES))
        return Recorded(
            pages=len(best.pages) - 1,
            crawled_pages=len(self._coverage.pages),
            size=size,
            covered=self._coverage.summary(best.passed),
            left_out={**{self._shown(number): reason for number, reason in left_out.items()}, **lost},
            not_thin=list(self._not_thin(best)),
            unanswered=self._crawl.value("SELECT count(DISTINCT page) FROM unanswered"),
            timestamp_parameters=self._crawl.facts.timestamp_parameters,
            secrets=best.draft.report(),
            unmatched_secrets=best.draft.unmatched_secret_names(self._seen),
        )

    def _why_none(self, raising: Reasons) -> str:
        if raising:
            return next(iter(raising.values()))
        if names := self._crawl.facts.timestamp_parameters:
            return timestamps.advice(names)
        return "crawl first, or add --fetch" if self._crawl.has_unanswered else "the spider asks for none"

    def _shown(self, number: int) -> str:
        return self._crawl.value("SELECT request FROM pages WHERE number = ?", number) or "start()"

    def _not_thin(self, attempt: _Attempt) -> Iterator[str]:
        keeping = self._wishes.keeping
        for number, page in attempt.pages.items():
            is_html = page.response is not None and page.response.head.kind == HTML
            wants_thin = keeping is Keeping.THIN or (keeping is Keeping.ELEMENTS and number in self._seen.behind_login)
            if is_html and wants_thin and page.response and page.response.body.thin is None:
                yield address_in(page.request)

    # Pages that the user has asked for

    def _find_added_pages(self) -> dict[str, str]:
        """Find the pages of --add, now and before. Return the earlier ones that have gone, each with the reason."""
        for url in self._wishes.added_urls:
            number = self._number_of(url)
            if number is None:
                shown = self._comparable(url)
                raise ConfigError(f"the replay has no page {shown}; give the URL as the spider asks for it")
            self._added.add(number)

        lost = {}
        for page in self._earlier.pages if self._earlier else ():
            if page.is_added:
                url = url_in(page.request)
                # Its URL may have a stand-in in the place of a session's id.
                number = self._number_of(url, page.request) or self._number_of_private(page)
                if number is None:
                    lost[url] = "it was given with --add, and the crawl no longer has it"
                else:
                    self._added.add(number)
        return lost

    def _number_of(self, url: str, line: str = "") -> int | None:
        """Return the page at a URL. Of several, such as an API's, that with this line comes first."""
        wanted = self._comparable(url)
        found = [
            number
            for number, request in self._crawl.rows("SELECT number, request FROM pages")
            if number in self._coverage.pages and self._comparable(url_in(request)) == wanted
        ]
        exact = (number for number in found if self._crawl.finding(Captured, number).request == line)
        return next(chain(exact, found), None)

    def _number_of_private(self, page: RecordedPage) -> int | None:
        """Return the page whose URL is that of an earlier one, but for the places of its stand-ins."""
        assert self._earlier is not None
        pattern = re.escape(unquote(url_in(page.request)))
        for stand_in in self._earlier.stand_ins.values():
            pattern = pattern.replace(re.escape(stand_in), "[^&?#]+")
        for number, request in self._crawl.rows("SELECT number, request FROM pages"):
            url = canonical_url(url_in(request), self._seen.ignored_params) if number in self._coverage.pages else ""
            if re.fullmatch(pattern, unquote(url)):
                return int(number)
        return None

    def _comparable(self, url: str) -> str:
        def hide(found: Field) -> str | None:
            return REDACTED if seems_secret(found.name, found.value) else None

        try:
            return canonical_url(replace_fields(drop_userinfo(url), hide), self._seen.ignored_params)
        except ValueError:
            return url

    # Trying a choice of pages

    def _best_attempt(self, chosen: set[int], raising: Reasons) -> _Attempt:
        """Try some pages. If any fails, it may need the state that others leave in the spider."""
        pages = self._coverage.pages
        without_items = [number for number, page in pages.items() if not page.has_items]
        best = self._attempt(chosen, raising)
        for may_leave_state in without_items, list(pages):
            more = chosen | self._coverage.with_ancestors(may_leave_state[:MAX_STATE_PAGES])
            if best.failed.keys() - raising.keys() and more != chosen:
                best = max(best, self._attempt(more, raising), key=self._worth)
        return best

    def _without_failures(self, attempt: _Attempt) -> tuple[_Attempt, Reasons]:
        """Bar the pages that have failed, until no other fails. To leave one out may change what another gives."""
        barred: Reasons = {}
        while attempt.failed.keys() - barred.keys():
            barred = attempt.failed | barred
            attempt = self._attempt(self._coverage.with_ancestors(attempt.passed), barred)
        return attempt, barred

    def _worth(self, attempt: _Attempt) -> tuple[int, int]:
        return len(self._added.intersection(attempt.passed)), len(self._coverage.exercised_by(attempt.passed))

    def _attempt(self, chosen: set[int], barred: Reasons) -> _Attempt:
        """Make a recording of some pages and run it. Those that fail, or are barred, expect nothing."""
        pages = self._pages(chosen)
        draft = Draft(self._recording(list(pages.values())), self._job.project, self._workers)
        scrubber = self._scrub(draft, pages)
        results, outcomes = draft.settle()

        # A callback may await a request of its own, or keep its response for later.
        awaited = set(self._awaited_pages(results.finding(Played).awaited, scrubber))
        too_thin = {number for number, page in pages.items() if page in outcomes and outcomes[page].question}
        if awaited - chosen or too_thin - self._read_later:
            self._read_later |= too_thin
            return self._attempt(chosen | awaited, barred)

        failed = {}
        for number, page in pages.items():
            fault = barred.get(number) or self._fault_of(number, page, outcomes.get(page), scrubber, draft)
            if fault:
                failed[number] = scrubber.text(fault)
                page.is_checked = False
                page.expected = Yielded([], [])
        return _Attempt(draft, pages, failed)

    def _pages(self, chosen: set[int]) -> dict[int, RecordedPage]:
        """Return the start and the chosen pages, with their secrets."""
        pages = {START: RecordedPage(callback="start", request="", parent=None)}
        for number in self._coverage.pages:
            if number not in chosen:
                continue
            captured = self._crawl.finding(Captured, number)
            ((callback, parent, place),) = self._crawl.rows(
                "SELECT callback, parent, place FROM pages WHERE number = ?", number
            )
            pages[number] = RecordedPage(
                callback=callback,
                request=captured.request,
                parent=pages.get(parent),
                response=self._response(number, captured),
                place=place,
                repeat=captured.repeat,
                time=self._crawl.value("SELECT seconds FROM times WHERE page = ?", number),
                is_added=number in self._added,
            )
        return pages

    def _response(self, number: int, captured: Captured) -> RecordedResponse:
        is_behind_login = number in self._seen.behind_login
        if number in self._read_later:
            return cut(captured, Keeping.WHOLE, is_behind_login, self._seen)
        if number not in self._responses:
            self._responses[number] = cut(captured, self._wishes.keeping, is_behind_login, self._seen)
        return self._responses[number]

    def _recording(self, pages: list[RecordedPage]) -> Recording:
        job = self._job
        assert job.clock is not None
        clock = replace(job.clock, time_zone=local_time_zone())
        reads_the_clock = self._crawl.value("SELECT count(*) FROM times")
        if self._earlier and not reads_the_clock:  # A new time would be the only change in many a recording.
            clock = replace(clock, start=self._earlier.clock.start)
        project = job.project.resolve()
        is_inside = self._folder.is_relative_to(project) and (project / "scrapy.cfg").exists()
        return Recording(
            spider=job.spider,
            spider_module=self._crawl.facts.module,
            settings_module=job.settings_module,
            project=None if is_inside else Path(os.path.relpath(project, self._folder)).as_posix(),
            clock=clock,
            pages=pages,
            keeping=self._wishes.keeping,
            pipelines=job.pipelines,
            arguments=dict(job.arguments),
            settings=dict(job.settings),
            overrules=self._wishes.overrules,
        )

    def _scrub(self, draft: Draft, pages: dict[int, RecordedPage]) -> Scrubber:
        responses = {number: page.response for number, page in pages.items() if page.response}
        page_items = [item for number in pages for item in items_of(self._crawl, number, ())]
        judge = draft.judge(self._seen, responses, page_items)
        scrubber = draft.scrubber_for(judge.secrets())
        for page in pages.values():
            if page.response:
                page.response = scrubbed(page.response, scrubber)
            if not may_read_otherwise(page.request, scrubber):
                page.place = None
            page.request = scrubber.text(page.request)
        draft.take_outside_values(judge, scrubber)

        trimmed = [page for page in pages.values() if page.response and page.response.body.thin]
        if self._wishes.keeping is Keeping.WHOLE and trimmed:
            refill(draft, self._job, Keeping.WHOLE, trimmed)
        return scrubber

    def _awaited_pages(self, lines: Collection[str], scrubber: Scrubber) -> Iterator[int]:
        for number, page in self._coverage.pages.items() if lines else ():
            if page.parent is None and scrubber.text(self._crawl.finding(Captured, number).request) in lines:
                yield number

    def _fault_of(
        self, number: int, page: RecordedPage, outcome: Outcome | None, scrubber: Scrubber, draft: Draft
    ) -> str | None:
        """Have a page expect what it gave in the whole crawl, and return how its outcome differs from that."""
        if outcome is None:
            return "the spider doesn't come to it from the recorded pages alone"
        crawled_items = scrubber.data(items_of(self._crawl, number, draft.recording.redacted))
        # The requests are those that the spider makes with the stand-ins, so only their number is known beforehand.
        page.expected = Yielded(crawled_items, outcome.yielded.requests)
        if faults := faults_of(page, outcome):
            return faults[0]
        crawled = link_names_of(self._crawl, number)
        # A stand-in changes the name of each request that has it.
        are_same = len(crawled) == len(outcome.link_names) if scrubber.secrets else crawled == outcome.link_names
        if not are_same:
            return "it makes other requests than in the whole crawl"
        return None
