"""`scrapy bcache replay` from end to end: the shares crawl, and then this process delivers their items."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from ...errors import ConfigError
from ...store.cache import Cache
from ...upstream import LIMIT_PREFIX
from ..replay.crawling import settings_for, spider_of, without_spider_loader
from ..replay.job import CannotStart, Job
from ..replay.planning import importing, location_of
from ..replay.results import Error, Results
from ..replay.worker import WithReactor
from ..replay.workers import ProcessDied, Workers
from .delivery import Delivery
from .rounds import Part, leads_on_options, run_rounds, seen_by
from .shares import FINISHED, Plan, Share
from .spool import read_spool, spool_beside

WORKER = f"{__package__}.worker"
CHECKSUM_DIGITS = 12


@dataclass
class Death:
    """A process that has died."""

    cause: str
    options: str  # with which the command runs just its share


@dataclass
class Report:
    """How a replay went. `--json` prints this."""

    processes: int
    pages: int
    leaves: int
    checksum: str
    exceptions: int
    spider_changes: list[str]
    deaths: list[Death] = field(default_factory=list)
    close_reason: str = FINISHED
    items: int = 0  # that entered the pipelines
    missing: int = 0
    missing_example: str | None = None
    lost_items: int = 0
    lost_example: str | None = None
    undelivered_items: int = 0  # as the pipelines were closed early, and not by a limit of the project's
    refused_requests: int = 0  # of pipelines
    export_errors: int = 0  # of feeds, and of other handlers of signals

    @property
    def is_complete(self) -> bool:
        lacks_items = self.deaths or self.lost_items or self.undelivered_items or self.export_errors
        return not (lacks_items or self.missing or self.refused_requests)


class Export:
    """One run of the command. It starts a reactor, so a process can have only one."""

    def __init__(self, job: Job, feeds: dict[str, Any] | None) -> None:
        """`feeds` take the place of the project's. Raise ConfigError if there is no such spider, or it has no cache."""
        self._settings = settings_for(job)
        if feeds is not None:
            self._settings.set("FEEDS", feeds, "cmdline")
        self._launcher = WithReactor(has_log=True)
        with importing(job.spider):
            self._launcher.prepare(without_spider_loader(self._settings))
            self._spider = spider_of(job, self._settings)
            location = location_of(self._spider, job, self._settings)
        Cache.at(location, read_only=True).close()  # Without one, -O would just empty the feed.
        self._job = replace(job, spider_module=self._spider.__module__)
        self._parts: list[Part] = []

    def crawl(
        self,
        workers: Workers,
        shard: Share,
        processes: int,
        leads_on: Iterable[str],
        on_restart: Callable[[str], object],
    ) -> None:
        """Run the processes. Raise ConfigError if the spider can't be run, or can't be run as this shard."""

        def run(plans: list[Plan]) -> list[Results | ConfigError]:
            jobs = [replace(self._job, attachments=[plan]) for plan in plans]
            outcomes = workers.run_side_by_side(*jobs, module=WORKER, are_shares=True)
            for outcome in outcomes:
                if isinstance(outcome, ConfigError) and not isinstance(outcome, ProcessDied):
                    raise outcome
            return outcomes

        self._parts = run_rounds(run, workers.folder, shard, processes, leads_on, on_restart)

    def deliver(self, progress: Callable[[int, int], None] | None) -> Report:
        """Take the items through the pipelines and feeds. If no process has got to its end, those aren't opened."""
        report = self._report_of_crawl()
        spools = [spool_beside(part.outcome.path) for part in self._parts if isinstance(part.outcome, Results)]
        if not spools:
            return report
        records = chain.from_iterable(map(read_spool, spools))
        delivery = Delivery(self._job, records, on_item=lambda done: progress and progress(done, 0))
        self._run(delivery)

        report.items = delivery.items
        items_left = delivery.count_rest()
        if not delivery.close_reason.startswith(LIMIT_PREFIX):
            report.undelivered_items = items_left
        report.refused_requests = delivery.refused_requests
        report.missing, report.missing_example = delivery.take_missing()
        report.lost_items, report.lost_example = delivery.lost_items, delivery.lost_example
        report.exceptions += delivery.exceptions
        report.export_errors = delivery.export_errors
        if delivery.close_reason != FINISHED:
            report.close_reason = delivery.close_reason
        return report

    def _run(self, delivery: Delivery) -> None:
        """Run the crawl that delivers."""
        try:
            crawler = self._launcher.create_crawler(self._spider)
            delivery.attach(crawler)
            with delivery.closing_on_signals():
                self._launcher.crawl(crawler, self._job.arguments)
        except Exception as error:
            raise CannotStart(f"the pipelines or feeds can't start: {Error.of(error)}") from error
        if delivery.ending_signal is not None:
            raise SystemExit(128 + delivery.ending_signal)
        if delivery.failure is not None:
            raise delivery.failure

    def _report_of_crawl(self) -> Report:
        all_seen = seen_by(self._parts)
        checksum = all_seen[0].checksum if all_seen else 0
        return Report(
            processes=len(self._parts),
            pages=sum(seen.pages for seen in all_seen),
            leaves=sum(seen.leaves for seen in all_seen),
            checksum=f"{checksum % 16**CHECKSUM_DIGITS:0{CHECKSUM_DIGITS}x}",
            exceptions=sum(seen.exceptions for seen in all_seen),
            spider_changes=sorted({name for seen in all_seen for name in seen.unsafe_attributes}),
            deaths=[_death(part) for part in self._parts if not isinstance(part.outcome, Results)],
            close_reason=all_seen[0].close_reason if all_seen else FINISHED,
        )


def _death(part: Part) -> Death:
    options = f"--shard {part.plan.share} {leads_on_options(part.plan.linking_callbacks)}"
    return Death(str(part.outcome), options.strip())
