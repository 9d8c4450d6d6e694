"""Make a recording from a whole crawl, check a spider against it, and bring it up to date."""

import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ..errors import ConfigError
from . import MANIFEST
from .comparison import Item, differing_fields, pair, text_of, without
from .coverage import Coverage
from .recording import RecordedPage, Recording
from .runner import START, Job, Progress, Results, Runner
from .secrets import Scrubber, hide_parameters

MAX_STATE_PAGES = 30  # how many pages are added, at most, for the state that they leave in the spider
MAX_LINES, VALUE_WIDTH = 20, 200
# These say where one machine keeps its cache or its log, which is nothing to a test.
LOCAL_SETTINGS = re.compile(r"BCACHE_(?!IGNORE_|ITEM_KEY)|LOG_|FEED|JOBDIR")


@dataclass
class Outcome:
    """What one page yielded in a replay."""

    callback: str
    request: str
    items: list[Item] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    question: str | None = None  # the first that a thin page couldn't answer

    def differences(self, page: RecordedPage) -> list[str]:
        """Return a line for each way in which it isn't what a recording expects."""
        lines = list(self.errors)
        for before, after in pair(page.items, self.items):
            if before is not None and after is not None:
                both = page.items[before], self.items[after]
                for name in differing_fields(*both):
                    values = " -> ".join(_shown(item[name]) if name in item else "(no such field)" for item in both)
                    lines.append(f"item {after + 1}, {name}: {values}")
            elif before is not None:
                lines.append(f"item gone: {_shown(page.items[before])}")
            elif after is not None:
                lines.append(f"new item: {_shown(self.items[after])}")
        lines += [f"request no longer made: {request}" for request in sorted({*page.requests} - {*self.requests})]
        lines += [f"new request: {request}" for request in sorted({*self.requests} - {*page.requests})]
        return lines[:MAX_LINES] + [f"and {len(lines) - MAX_LINES} more"] * (len(lines) > MAX_LINES)


def _shown(value: Any) -> str:
    text = text_of(value)
    return text if len(text) <= VALUE_WIDTH else f"{text[: VALUE_WIDTH // 2]} ... {text[-VALUE_WIDTH // 2 :]}"


def outcomes_of(results: Results, numbers: Collection[int] | None = None) -> dict[int, Outcome]:
    """Return the outcome of each page that a replay reached, or of some of them, by its number."""
    only = "" if numbers is None else f"WHERE {{}} IN ({','.join(map(str, numbers))})"
    pages = results.rows(f"SELECT number, callback, request FROM pages {only.format('number')} ORDER BY rowid")
    found = {number: Outcome(callback, request) for number, callback, request in pages}

    def rows(columns: str, table: str, order: str = "rowid") -> Iterator[Any]:
        selected = results.rows(f"SELECT {columns} FROM {table} {only.format('page')} ORDER BY {order}")
        return ((found[page], *values) for page, *values in selected if page in found)

    ignored = Scrubber(results.facts["ignored_params"])
    for outcome, fields in rows("page, fields", "items"):
        outcome.items.append(ignored.scrub(without(json.loads(fields), results.facts["ignored_fields"])))
    for outcome, request in rows("DISTINCT page, request", "links", "request"):
        outcome.requests.append(request)
    for outcome, kind, message, line in rows("*", "errors"):
        outcome.errors.append(ignored.scrub(f"{kind}: {message}{f' at {line}' * bool(line)}"))
    for outcome, question in rows("*", "unanswered"):
        outcome.question = outcome.question or question
    return found


def play(
    runner: Runner, recording: Recording, folder: Path, project: Path, by_place: bool = False
) -> dict[int, Outcome]:
    """Run the spider on the recording in `folder`. The outcomes are by each page's index in it."""
    results = runner.play(replace(recording.job(folder, project), by_place=by_place))
    for page in recording.pages:
        page.items = [without(item, results.facts["ignored_fields"]) for item in page.items]
    return outcomes_of(results)


def _try_out(runner: Runner, recording: Recording, project: Path, by_place: bool = False) -> dict[int, Outcome]:
    """Like `play`, for a recording that is not to be kept yet."""
    recording.write(runner.folder / "draft")
    return play(runner, recording, runner.folder / "draft", project, by_place)


@dataclass(frozen=True)
class Recorded:
    """What `record` has written."""

    pages: int
    crawled_pages: int
    size: int
    covered: dict[str, tuple[int, int]]  # for callbacks, selectors, fields and branches: how many, of how many
    left_out: dict[str, str]  # the reason, by request
    unanswered: int


def record(job: Job, folder: Path, added: Collection[str], progress: Progress = None) -> Recorded:
    """Replay a whole crawl, and write some of its pages to a folder. `added` are URLs that must be among them."""
    if (folder / "pages").exists() and not (folder / MANIFEST).exists():
        raise ConfigError(f"{folder} has a folder named pages that is no recording's; choose another")
    with Runner() as runner:
        (crawl,) = runner.run(job, progress=progress)
        return _Recorder(runner, job, crawl, folder).record(added)


class _Attempt(NamedTuple):
    """A recording that has been run once."""

    recording: Recording
    numbers: list[int]  # of its pages in the whole crawl
    failed: dict[int, str]  # those that didn't give what they gave there, each with the reason

    @property
    def passed(self) -> list[int]:
        return [number for number in self.numbers[1:] if number not in self.failed]


class _Recorder:
    def __init__(self, runner: Runner, job: Job, crawl: Results, folder: Path) -> None:
        self._runner, self._job, self._crawl, self._folder = runner, job, crawl, folder.resolve()
        self._coverage = Coverage(crawl)
        self._kept_whole: set[int] = set()  # pages that turned out to be read after their callback had ended

    def record(self, added: Collection[str]) -> Recorded:
        coverage, crawl = self._coverage, self._crawl
        ((unanswered,),) = crawl.rows("SELECT count(DISTINCT page) FROM unanswered")
        errors = crawl.rows("SELECT page, kind, line FROM errors")
        raising = {page: f"it raises {kind} at {line}" for page, kind, line in errors}
        wanted = {self._number_of(url) for url in added}
        chosen = coverage.choose(wanted, raising)
        if not chosen:
            otherwise = "crawl first, or add --fetch" if unanswered else "the spider asks for none"
            raise ConfigError(f"there is no page to record: {next(iter(raising.values()), otherwise)}")

        best = self._attempt(chosen, raising)
        # A page may need the state that others leave in the spider. Those are likely to yield no items, or come first.
        for helpers in [number for number, page in coverage.pages.items() if not page.has_items], [*coverage.pages]:
            if best.failed.keys() - raising.keys():
                other = self._attempt(chosen | coverage.with_ancestors(helpers[:MAX_STATE_PAGES]), raising)
                best = max(
                    best, other, key=lambda tried: (len(wanted & {*tried.passed}), len(coverage.of(tried.passed)))
                )
        left_out: dict[int, str] = {}
        while best.failed.keys() - left_out.keys():  # leaving a page out may change what another one gives
            left_out = best.failed | left_out
            best = self._attempt(coverage.with_ancestors(best.passed), left_out)
        if not best.passed:
            raise ConfigError(f"no page gives alone what it gave in the whole crawl: {[*left_out.values()][-1]}")

        size = best.recording.write(self._folder)
        left_out |= dict(islice(raising.items(), MAX_LINES))
        outcomes = outcomes_of(crawl, left_out)
        reasons = {outcomes[number].request or "start()": reason for number, reason in left_out.items()}
        covered = coverage.summary(best.passed)
        return Recorded(len(best.numbers) - 1, len(coverage.pages), size, covered, reasons, unanswered)

    def _number_of(self, url: str) -> int:
        typed = unquote(hide_parameters(url, self._crawl.facts["ignored_params"]))
        for number, request in self._crawl.rows("SELECT number, request FROM pages"):
            if number in self._coverage.pages and typed in map(unquote, request.split(" ")[:2]):
                return int(number)
        raise ConfigError(f"the replay has no page {typed}; give the URL as the spider asks for it")

    def _attempt(self, chosen: set[int], unchecked: dict[int, str]) -> _Attempt:
        """Make a recording of some pages and run it. Those that fail, or are `unchecked`, expect nothing."""
        numbers = [START, *(number for number in self._coverage.pages if number in chosen)]
        originals = outcomes_of(self._crawl, numbers)
        scrubber, project = _scrubber_for(self._crawl, originals), Path(self._job.project)
        recording = self._build(originals, scrubber)
        outcomes = _try_out(self._runner, recording, project, by_place=True)

        # A callback may await a request of its own, or keep its response for later.
        asked = {outcome.request for index, outcome in outcomes.items() if index >= len(numbers)}
        orphans = self._crawl.rows("SELECT number, request FROM pages WHERE parent IS NULL")
        awaited = {n for n, request in orphans if n in self._coverage.pages and scrubber.scrub(request) in asked}
        too_thin = {number for index, number in enumerate(numbers) if index in outcomes and outcomes[index].question}
        if awaited - chosen or too_thin - self._kept_whole:
            self._kept_whole |= too_thin
            return self._attempt(chosen | awaited, unchecked)

        if scrubber:  # expect the requests that the spider makes with the stand-ins
            for index, page in enumerate(recording.pages):
                if outcome := outcomes.get(index):
                    page.request = scrubber.scrub(outcome.request)
                    if len(outcome.requests) == len(page.requests):
                        page.requests = scrubber.scrub(outcome.requests)
                if page.request == originals[numbers[index]].request:
                    page.place = None
            outcomes = _try_out(self._runner, recording, project)
        failed = {}
        for index, (number, page) in enumerate(zip(numbers, recording.pages, strict=True)):
            faults = [unchecked[number]] if number in unchecked else faults_of(page, outcomes.get(index))
            if faults:
                failed[number] = scrubber.scrub(faults[0])
                page.checked, page.items, page.requests = False, [], []
        return _Attempt(recording, numbers, failed)

    def _build(self, originals: dict[int, Outcome], scrubber: Scrubber) -> Recording:
        job = self._job
        pages: dict[int, RecordedPage] = {}
        names: Counter[str] = Counter()
        kept_whole = originals if job.capture == "whole" else self._kept_whole
        responses = _responses(self._crawl, originals, scrubber, kept_whole)
        for number, outcome in originals.items():
            request, items, requests = scrubber.scrub([outcome.request, outcome.items, outcome.requests])
            path = urlsplit(next((word for word in request.split(" ") if "://" in word), "")).path
            name = "-".join(re.findall("[a-z0-9_]+", f"{outcome.callback} {path[-40:]}".lower()))
            names[name] += 1
            ((parent, place),) = self._crawl.rows("SELECT parent, place FROM pages WHERE number = ?", number)
            page = pages[number] = RecordedPage(
                name=f"{name}.{names[name]}" if names[name] > 1 else name,
                callback=outcome.callback,
                request=request,
                parent=None if parent is None else pages[parent].name,
                place=place if scrubber and parent is not None else None,
                items=items,
                requests=requests,
            )
            page.response, page.text = responses.get(number, ({}, ""))

        settings = {name: value for name, value in job.settings.items() if not LOCAL_SETTINGS.match(name)}
        credentials = self._crawl.facts["credentials"]
        is_inside = (
            self._folder.is_relative_to(Path(job.project).resolve()) and Path(job.project, "scrapy.cfg").exists()
        )
        recording = Recording(
            spider=job.spider,
            spider_module=self._crawl.facts["module"],
            settings_module=job.settings_module,
            project=None if is_inside else Path(os.path.relpath(job.project, self._folder)).as_posix(),
            time=str(job.time),
            pipelines=job.pipelines,
            arguments=scrubber.scrub(job.arguments),
            settings=scrubber.scrub(settings | credentials["settings"]),
            environment=scrubber.scrub(credentials["users"] | credentials["environment"]),
            stand_ins=[f"{kind}: {name}" for kind in ("arguments", "settings") for name in credentials[kind]],
            pages=list(pages.values()),
        )
        if job.capture == "whole" and (trimmed := [page for page in recording.pages if "thin" in page.response]):
            _refill(self._runner, recording, trimmed, job)
        return recording


def faults_of(page: RecordedPage, outcome: Outcome | None) -> list[str]:
    """Return why a page's test fails, or nothing if it passes."""
    if outcome is None:
        return ["the spider no longer reaches this page; see the test of the page that led to it"]
    if outcome.question:
        return [f"this thin page can't answer {outcome.question}; run pytest --bcache-update to refill it"]
    return outcome.differences(page)


def _captures(results: Results, numbers: Collection[int]) -> dict[int, dict[str, Any]]:
    rows = (row for number in numbers for row in results.rows("SELECT page, data FROM captures WHERE page = ?", number))
    return {number: json.loads(zlib.decompress(data)) for number, data in rows}


def _scrubber_for(results: Results, outcomes: dict[int, Outcome]) -> Scrubber:
    """Return a scrubber that knows the spider's credentials, and the tokens that occur in some pages."""
    hosts = " ".join(host for outcome in outcomes.values() for host in re.findall("://([^/ ]+)", outcome.request)[:1])
    scrubber = Scrubber(results.facts["ignored_params"], hosts)
    for kind in "arguments", "settings", "environment":
        for value in results.facts["credentials"][kind].values():
            scrubber.add_password(value)
    captures = _captures(results, outcomes)
    text = text_of([*captures.values(), *map(vars, outcomes.values())])
    for value, is_password in results.rows("SELECT * FROM tokens ORDER BY is_password DESC, rowid"):
        scrubber.add_password(value) if is_password else scrubber.add_token(value, text)
    for capture in captures.values():
        scrubber.add_handed_out((capture["whole"] or capture["thin"] or {}).get("text", ""))
    return scrubber


def _responses(
    results: Results, numbers: Collection[int], scrubber: Scrubber, kept_whole: Collection[int]
) -> dict[int, tuple[dict[str, Any], str]]:
    """Return the `response` and the `text` of some pages, without their secrets."""
    found = {}
    for number, capture in _captures(results, numbers).items():
        whole, thin, head = capture["whole"], capture["thin"], capture["head"]
        if body := (whole or thin) if number in kept_whole else (thin or whole):
            head["headers"] = {
                name: [scrubber.scrub_header(name, value) for value in values]
                for name, values in head["headers"].items()
            }
            response = scrubber.scrub({**head, **body})
            found[number] = response, response.pop("text")
    return found


def _refill(runner: Runner, recording: Recording, pages: list[RecordedPage], job: Job) -> None:
    """Take some pages anew from the cache, or else from the site, by following only the requests that lead to them."""
    needed = {page.name for page in pages}
    for page in reversed(recording.pages):
        if page.name in needed and page.parent:
            needed.add(page.parent)
    route = [page for page in recording.pages if page.name in needed or page.parent is None]
    replace(recording, pages=route).write(runner.folder / "route")
    (results,) = runner.run(replace(job, source="online", recording=str(runner.folder / "route"), by_place=True))
    outcomes = outcomes_of(results)
    kept_whole = outcomes if job.capture == "whole" else ()
    responses = _responses(results, outcomes, _scrubber_for(results, outcomes), kept_whole)
    for index, page in enumerate(route):
        if page in pages:
            outcome = outcomes.get(index)
            if outcome and outcome.errors:
                raise ConfigError(f"{page.request} can't be refilled: {outcome.errors[0]}")
            if (
                index not in responses
                or not outcome
                or outcome.question
                or responses[index][0]["status"] != page.response["status"]
            ):
                raise ConfigError(f"{page.request} is neither in the cache nor to be had from the site; record again")
            page.response, page.text = responses[index]


def update(runner: Runner, recording: Recording, folder: Path) -> list[str]:
    """Take what the spider yields now as right, unless it raises. Return lines that say what has changed."""
    project = recording.project_of(folder)
    outcomes = play(runner, recording, folder, project, by_place=True)
    refilled: list[RecordedPage] = []
    # A page that has been refilled may lead to one that wasn't reached before.
    while thin := [
        page
        for index, page in enumerate(recording.pages)
        if index in outcomes and outcomes[index].question and page not in refilled
    ]:
        if secret := [name for name in recording.stand_ins if name.startswith("arguments")]:
            raise ConfigError(f"refilling needs one of the spider's {secret[0]}; run `scrapy bcache record` again")
        settings = {
            name: value for name, value in recording.settings.items() if f"settings: {name}" not in recording.stand_ins
        }
        _refill(
            runner,
            recording,
            thin,
            replace(recording.job(folder, project), settings=settings, environment={}, capture="thin"),
        )
        refilled += thin
        outcomes = _try_out(runner, recording, project, by_place=True)

    lines, reached = [], []
    for index, page in enumerate(recording.pages):
        if (outcome := outcomes.get(index)) is None:
            lines.append(f"{page.title}: removed, as the spider no longer reaches it")
            continue
        if page.checked and (outcome.errors or outcome.question):
            raise ConfigError(f"{page.title}: {faults_of(page, outcome)[0]}")
        changes = ["refilled"] * (page in refilled) + (outcome.differences(page) if page.checked else [])
        lines += [f"{page.title}:", *(f"  {change}" for change in changes)] if changes else []
        page.request, page.callback = outcome.request, outcome.callback
        if page.checked:
            page.items, page.requests = outcome.items, outcome.requests
        reached.append(page)
    if not reached[1:]:
        raise ConfigError("the spider reaches none of the recorded pages; crawl, and run `scrapy bcache record` again")
    recording.pages = reached
    recording.write(folder)
    return lines
