"""Run the two sides of a diff: the working tree's spider, and a commit's or a feed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from scrapy.settings import Settings

from ...errors import ConfigError
from ...upstream import LIMIT_PREFIX
from ..replay.isolation import check_names
from ..replay.job import Job, NoSuchSpider, Pipelines, Source
from ..replay.not_run import NotRun, differing
from ..replay.planning import planned
from ..replay.results import Facts, Results
from ..replay.workers import Workers
from . import feeds
from .checkout import USE_A_FEED, Checkout
from .comparison import compare_feeds, compare_replays
from .findings import Diff
from .in_shares import run_in_shares
from .old_code import NewCodeRun
from .selection import Chooser, Selected, Selection


class Sides(NamedTuple):
    old: Results
    new: Results


@dataclass
class Differ:
    """Compares spiders of one project with one revision or feed."""

    workers: Workers
    settings: Settings  # the project's
    project: Path
    against: str
    selection: Selection
    fetches: bool  # whether to download and store what the cache can't answer
    processes: int = 1  # for each side
    _checkout: Checkout | None = None

    def diff(self, job: Job) -> Diff:
        """Compare a job's spider. Raise ConfigError if either side can't be run."""
        if feeds.is_feed(self.against):
            return self._against_feed(job, Path(self.against).expanduser())
        return self._against_commit(job)

    def commit_has(self, job: Job) -> bool:
        """Return whether the old side has a spider, which the working tree needn't have."""
        nothing = Chooser(Selection(limit=0))
        old_job = self.check_out().job_for(replace(job, attachments=[nothing]))
        (results,) = self.workers.run_side_by_side(old_job)
        return not isinstance(results, NoSuchSpider)

    def has_pages_of(self, job: Job) -> bool:
        """Return whether the cache has any page that the spider asks for, on either side."""
        sides = self._run_both(planned(job, self.settings))
        return any(side.facts.has_met_a_page for side in sides)

    # Against a commit

    def check_out(self) -> Checkout:
        """Return the commit's files, which are written at the first call."""
        if self._checkout is None:
            self._checkout = Checkout.make(self.project, self.against, self.workers.folder / "old")
        return self._checkout

    def _against_commit(self, job: Job) -> Diff:
        self.check_out()
        sides = self._run_both(planned(job, self.settings))
        if self.fetches and (sides.old.has_unanswered or sides.new.has_unanswered):
            # In turn, so that no page is downloaded twice.
            if sides.new.has_unanswered:
                self.workers.run(self._selecting(_as_crawl(job), self.selection))
            if sides.old.has_unanswered:
                self.workers.run(self.check_out().job_for(self._selecting(_as_crawl(job), self.selection)))
            # A download may have replaced a page that one side had answered, and the last crawl is now this one.
            sides = self._run_both(planned(job, self.settings))

        old, new = sides.old.facts, sides.new.facts
        if old.file == new.file:
            raise ConfigError(f"{self.against} doesn't have {new.file}; commit it, or {USE_A_FEED}")
        diff = compare_replays(sides.old, sides.new, is_selection=not self.selection.is_everything)
        diff.not_compared += self._new_code_on_old_side(sides.old)
        diff.not_compared += _edits_not_run(sides.old.finding(NotRun), sides.new.finding(NotRun))
        diff.not_compared += _left_by_both(old, new)
        self._conclude(diff, job.pipelines, old, new)
        return diff

    def _run_both(self, job: Job) -> Sides:
        """Run both sides, and again for as long as they show that the selection has left out what is needed."""
        selection = self.selection
        while True:
            new_job = self._selecting(job, selection)
            new, old = self._run_jobs(new_job, self.check_out().job_for(new_job))
            if isinstance(new, ConfigError):
                raise new
            if isinstance(old, ConfigError):
                raise ConfigError(f"in {self.against}, {old}")
            if selection.is_everything:
                return Sides(old, new)
            needed = selection.after(old.finding(Selected), new.finding(Selected))
            if needed == selection:
                return Sides(old, new)
            selection = needed

    def _run_jobs(self, *jobs: Job) -> list[Results | ConfigError]:
        if self.processes == 1:
            return self.workers.run_side_by_side(*jobs)
        return [run_in_shares(self.workers, job, self.processes) for job in jobs]

    def _selecting(self, job: Job, selection: Selection) -> Job:
        return job if selection.is_everything else replace(job, attachments=[Chooser(selection)])

    def _new_code_on_old_side(self, old: Results) -> Iterator[str]:
        for file in old.finding(NewCodeRun).files:
            if not self.check_out().is_ignored(file):
                name = file.relative_to(self.check_out().root).as_posix()
                yield f"{name}, which both sides have run as it is now; commit it, or have git ignore it"

    # Against a feed

    def _against_feed(self, job: Job, feed: Path) -> Diff:
        if not self.selection.is_everything:
            raise ConfigError(
                "a feed doesn't say which page an item is from, so --url, --callback and --limit need git"
            )
        folder = Path(mkdtemp(dir=self.workers.folder))
        exported = folder / feeds.export_name(feed)
        old_feed = feeds.results_of(feed, folder / "old.db")

        new = self.workers.run(replace(planned(job, self.settings), feed=exported))
        if self.fetches and new.has_unanswered:
            self.workers.run(_as_crawl(job))
            exported.unlink(missing_ok=True)
            new = self.workers.run(replace(planned(job, self.settings), feed=exported))
        exported.touch()  # FEED_STORE_EMPTY may be off.
        new_feed = feeds.results_of(exported, folder / "new.db")

        diff = compare_feeds(old_feed, new_feed, new)
        old_feed.close()
        new_feed.close()
        self._conclude(diff, job.pipelines, new.facts)
        return diff

    # Both

    def _conclude(self, diff: Diff, pipelines: Pipelines, *all_facts: Facts) -> None:
        """Add to a diff what else hasn't been compared."""
        check_names(pipelines, [path for facts in all_facts for path in facts.pipelines])
        diff.timestamp_parameters = sorted({name for facts in all_facts for name in facts.timestamp_parameters})
        diff.not_compared += _limits_reached(all_facts)

        if diff.items or diff.differs or diff.unanswered:
            return
        # No item is a fair result only for chosen pages that ran well, such as listings that give only requests.
        if self.selection.is_filter and not diff.pages:
            diff.not_compared.append("anything, since no page matches; `scrapy bcache list` shows the pages")
        elif diff.errors_on_both_sides or not self.selection.is_filter:
            diff.not_compared.append("any item, since neither side has yielded one")


def _limits_reached(all_facts: Iterable[Facts]) -> Iterator[str]:
    """The extension stops a crawl wherever it happens to be, with requests under way."""
    for reason in sorted({facts.close_reason for facts in all_facts}):
        if reason.startswith(LIMIT_PREFIX):
            yield f"the pages after {reason.upper()} was reached; add -s {reason.upper()}=0"


def _left_by_both(old: Facts, new: Facts) -> Iterator[str]:
    """What only one side leaves out shows as new or gone. What both leave out would show nowhere."""
    has_reached_limit = any(facts.close_reason.startswith(LIMIT_PREFIX) for facts in (old, new))
    if old.is_cut_short and new.is_cut_short and not has_reached_limit:
        yield (
            f"the rest of the crawl, since both sides close the spider early ({new.close_reason}); "
            "is an -a or an -s missing?"
        )


def _edits_not_run(old: NotRun, new: NotRun) -> Iterator[str]:
    for path in differing(old.pipelines, new.pipelines):
        name = path.rpartition(".")[2]
        yield f"the pipeline {path}, which differs between the sides and hasn't run; add --pipelines {name}"
    for path in differing(old.extensions, new.extensions):
        yield f"the extension {path}, which differs between the sides and hasn't run; add --pipelines"
    if names := differing(old.feed_settings, new.feed_settings):
        yield f"the feeds, though the sides differ in {', '.join(names)}; give an earlier feed with --against"


def _as_crawl(job: Job) -> Job:
    """Return a job that downloads and stores what the cache lacks, by the real clock."""
    return replace(job, source=Source.CRAWL, clock=None, pipelines=Pipelines())
