"""Take what a spider yields now as right: `pytest --bcache-update`."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...errors import ConfigError
from ...model.fields import fields_in
from ..replay.job import Job
from ..replay.results import Results
from ..replay.workers import Workers
from ..scrubbing.judging import Secret
from ..scrubbing.outside import Holder, Kind
from ..scrubbing.scrubber import Scrubber
from ..scrubbing.watching import Seen
from . import files
from .draft import Draft
from .outcomes import MAX_LINES, Outcomes, differences, faults_of, obstacles_in, outcomes_of
from .player import Played
from .recording import FORMAT, Keeping, RecordedPage, Recording
from .refill import refill


def update(recording: Recording, folder: Path, selected: Collection[RecordedPage]) -> list[str]:
    """Accept what the `selected` pages yield, unless one raises, and write the recording. Return what has changed."""
    with Workers() as workers:
        draft = Draft(recording, recording.project_of(folder), workers)
        lines = _Update(draft, selected).run()
        draft.write(folder)
    scrubber = Scrubber(draft.secrets, recording.stand_ins)
    return [scrubber.text(line) for line in lines]


class _Update:
    def __init__(self, draft: Draft, selected: Collection[RecordedPage]) -> None:
        self._draft = draft
        self._recording = draft.recording
        self._selected = set(selected)
        self._is_of_all = all(page in self._selected for page in self._recording.pages if page.is_checked)
        self._refilled: list[RecordedPage] = []

    def run(self) -> list[str]:
        report_before = list(self._draft.report().lines())
        results, outcomes = self._play_and_refill()
        self._check(outcomes)
        written = [content.decode(errors="replace") for content in files.files_of(self._recording).values()]
        changes = {page: list(differences(page, outcomes[page])) for page in self._selected if page in outcomes}
        # Format 1 wrote every item and request in another way, so all of its pages have to be written anew.
        accepted = self._recording.pages if self._recording.format < FORMAT else self._selected
        accepted = [page for page in accepted if page in outcomes]
        self._recording.format = FORMAT
        for page, outcome in outcomes.items():
            page.request = outcome.request
        if new_outcomes := self._without_new_secrets(results, outcomes, written):
            outcomes = new_outcomes
            self._check(outcomes)

        for page in accepted:
            if page in outcomes:
                page.callback = outcomes[page].callback
                if page.is_checked:
                    page.expected = outcomes[page].yielded
        lines = list(self._describe(changes, self._remove_unreached(outcomes)))
        return lines + [line for line in self._draft.report().lines() if line not in report_before]

    def _check(self, outcomes: Outcomes) -> None:
        """Raise ConfigError for what can't be accepted."""
        if self._is_of_all and len(outcomes) == 1:
            raise ConfigError(
                "the spider reaches none of the recorded pages; crawl, and run `scrapy bcache record` again"
            )
        for page in self._recording.pages:
            outcome = outcomes.get(page)
            if page in self._selected and outcome and (outcome.question or obstacles_in(outcome)):
                raise ConfigError(f"{page.title}: {faults_of(page, outcome)[0]}")
            is_left_failing = page.is_checked and page not in self._selected and faults_of(page, outcome)
            if is_left_failing and self._recording.format < FORMAT:
                raise ConfigError(
                    "a recording of release 0.3.0 has to be updated as a whole once; select all its tests"
                )

    # Pages that can't answer

    def _play_and_refill(self) -> tuple[Results, Outcomes]:
        in_question = self._selected.union(*(page.ancestors() for page in self._selected))
        made_whole: list[RecordedPage] = []
        while True:
            results = self._draft.play(by_place=bool(self._refilled))
            outcomes = outcomes_of(results, self._recording)
            missing = [page for page, outcome in outcomes.items() if outcome.question and page in in_question]
            if untried := [page for page in missing if page not in self._refilled]:
                likely = _likely_to_miss_too(untried, in_question.difference(outcomes))
                self._refilled += refill(self._draft, self._real_job(), self._recording.keeping, untried, likely)
            elif read_later := [page for page in missing if page not in made_whole]:  # after their callbacks' end
                made_whole += refill(self._draft, self._real_job(), Keeping.WHOLE, read_later)
            else:
                return results, outcomes

    def _real_job(self) -> Job:
        """Return the job that runs the spider with this machine's secrets in the place of the stand-ins."""
        recording = self._recording
        for name in recording.arguments:
            if recording.has_stand_in(Kind.ARGUMENT, name):
                raise ConfigError(f"refilling needs the spider's argument {name}; run `scrapy bcache record` again")
        settings, environment = (
            {name: value for name, value in recording.given(kind).items() if not recording.has_stand_in(kind, name)}
            for kind in (Kind.SETTING, Kind.VARIABLE)
        )
        job = recording.job(self._draft.project)
        return replace(job, settings=settings, environment=environment, runs_addons=True)

    # Secrets that the edit has brought

    def _without_new_secrets(self, results: Results, outcomes: Outcomes, written: list[str]) -> Outcomes | None:
        """Give stand-ins for what the spider has begun to use. Return the outcomes with those, if there are any."""
        draft = self._draft
        page_items = [item for outcome in outcomes.values() for item in outcome.yielded.items]
        judge = draft.judge(results.finding(Seen), {}, page_items, other_pages=results.finding(Played).reached)
        secrets = list(self._new_secrets(judge.secrets(), written))
        if self._is_of_all:
            self._drop_unused_variables(judge.outside, outcomes)
        draft.take_outside_values(judge, draft.scrubber_for(secrets))
        if not secrets:
            return None

        places = {page: page.place for page in outcomes}
        for page, outcome in outcomes.items():
            page.place = outcome.place if page.parent else None
        _, new_outcomes = draft.settle()
        for page, outcome in outcomes.items():
            if page.request == outcome.request:
                page.place = places[page]
        return new_outcomes

    def _new_secrets(self, secrets: list[Secret], written: list[str]) -> Iterator[Secret]:
        """Yield the secrets that aren't in the recording's files, as its stand-ins and what is made of them are."""
        values = {found.value for text in written for found in fields_in(text)}
        for secret in secrets:
            is_given = any(holder.name in self._recording.given(holder.kind) for holder in secret.holders)
            # A short one from outside may be in the files by chance, as the password `admin` is.
            is_in_a_field = secret.value in values and (secret.is_everywhere or not secret.holders)
            is_written = is_in_a_field or (secret.is_everywhere and any(secret.value in text for text in written))
            if not (is_given or is_written):
                yield secret

    def _drop_unused_variables(self, used: Collection[Holder], outcomes: Outcomes) -> None:
        recording = self._recording
        output = json.dumps([outcome.yielded for outcome in outcomes.values()])
        for name, value in list(recording.environment.items()):
            holder = Holder(Kind.VARIABLE, name)
            if holder not in used and not (value and value in output):
                del recording.environment[name]
                recording.stand_ins.pop(str(holder), None)

    # The result

    def _remove_unreached(self, outcomes: Outcomes) -> list[RecordedPage]:
        """Remove the pages that the spider no longer reaches, unless a test that isn't selected needs them."""
        pages = self._recording.pages
        staying = {page for page in pages if page in outcomes or (page.is_checked and page not in self._selected)}
        staying = staying.union(*(page.ancestors() for page in staying))
        self._recording.pages = [page for page in pages if page in staying]
        return [page for page in pages if page not in staying]

    def _describe(self, changes: dict[RecordedPage, list[str]], removed: list[RecordedPage]) -> Iterator[str]:
        for page in self._recording.pages:
            lines = changes.get(page, [])
            if page in self._refilled or lines:
                yield f"{page.title}:"
            if page in self._refilled:
                yield "  refilled"
            yield from (f"  {line}" for line in islice(lines, MAX_LINES))
            if len(lines) > MAX_LINES:
                yield f"  and {len(lines) - MAX_LINES} more"
        for page in removed:
            yield f"{page.title}: removed, as the spider no longer reaches it"


def _likely_to_miss_too(missing: list[RecordedPage], unreached: set[RecordedPage]) -> list[RecordedPage]:
    """Return the pages that are going to be asked the same once they are reached, such as the rest of a listing."""
    callbacks = {page.callback for page in missing}
    is_cut = {page: page.response is not None and not page.response.body.is_whole for page in unreached}
    return [page for page in unreached if is_cut[page] and page.callback in callbacks]
