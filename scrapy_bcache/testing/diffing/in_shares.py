"""`diff -j`: run one side in several processes, and merge their results into those of one replay."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...crawl.turns import is_one_at_a_time
from ...errors import ConfigError
from ..replay.job import Attachment, Fate, Job, Visit
from ..replay.not_run import NotRun
from ..replay.results import START, Facts, Log, Results
from ..replay.workers import Workers
from ..sharing.rounds import run_rounds, seen_by
from ..sharing.shares import Claim, Plan, Share, Sharer, claim_of
from .old_code import NewCodeRun

# Each share numbers its pages from 0, so the numbers are interleaved: of 3 shares, page 5 of share 2 becomes 5 * 3 + 2.
# The remainder by `:shares` then says whose a page is. The first share's START stays 0, which the merged results have.
MERGE = """
INSERT INTO pages SELECT number * :shares + :share, parent * :shares + :share, place, name, request, callback
    FROM share.pages WHERE number * :shares + :share != 0;
INSERT INTO links SELECT page * :shares + :share, name, request FROM share.links;
INSERT INTO items SELECT page * :shares + :share, data FROM share.items WHERE page NOT IN share.aside;
INSERT INTO errors SELECT page * :shares + :share, kind, message, line, raised_in_crawl FROM share.errors;
INSERT INTO unanswered SELECT page * :shares + :share, question FROM share.unanswered;
INSERT INTO aside SELECT page * :shares + :share FROM share.aside
"""
# Two shares may claim one page: an awaited download, or a redirect and its target. It must count only once. So a copy
# with no items is set aside if another share has a copy that counts, and that has items or else comes first.
CLAIMED_TWICE = """
INSERT INTO aside SELECT number FROM pages AS one
WHERE number NOT IN aside AND NOT EXISTS (SELECT * FROM items WHERE page = number) AND EXISTS (
    SELECT * FROM pages AS other
    WHERE other.name = one.name
    AND other.number % :shares != one.number % :shares
    AND other.number NOT IN aside
    AND (other.number < one.number OR EXISTS (SELECT * FROM items WHERE page = other.number))
)
"""


class OneShare(Attachment):
    """Skips the leaves of other shares, and sets their other pages aside."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._running: dict[int, Claim | None] = {}  # by the page's number

    def open(self, crawler: Crawler, log: Log) -> None:
        self._log = log
        self._sharer = Sharer(self._plan, crawler, has_own_order=is_one_at_a_time(crawler.settings))
        if not self._sharer.owns(None):
            log.set_aside(START)

    def steer(self, request: Request, visit: Visit) -> Fate:
        if visit.parent is None:  # If it is scheduled, the sharer will hear of it then.
            return Fate.FOLLOW
        return Fate.FOLLOW if self._sharer.admits(request, self._running.get(visit.parent)) else Fate.DROP

    def request_taken(self, request: Request, visit: Visit) -> None:
        """After a redirect, a page is the share's that owns its target."""
        claim = claim_of(request)
        if claim is None or claim.is_own:
            self._log.take_back_from_aside(visit.number)
        else:
            self._log.set_aside(visit.number)

    def response_arrived(self, request: Request, response: Response, visit: Visit) -> None:
        if claim := claim_of(request):
            self._running[visit.number] = claim
            self._sharer.callback_began(response, claim)

    def item_yielded(self, visit: Visit) -> None:
        self._sharer.note_item(self._running.get(visit.number))

    def callback_ended(self, response: Response, visit: Visit) -> None:
        self._sharer.callback_ended(response)
        self._running.pop(visit.number, None)

    def close(self) -> None:
        self._sharer.close()
        self._log.keep(self._sharer.seen)


def run_in_shares(workers: Workers, job: Job, processes: int) -> Results | ConfigError:
    """Return a job's results as one process would have written them, or why there are none."""

    def run(plans: list[Plan]) -> list[Results | ConfigError]:
        jobs = [replace(job, attachments=[*job.attachments, OneShare(plan)]) for plan in plans]
        return workers.run_side_by_side(*jobs, are_shares=True)

    parts = run_rounds(run, workers.folder, Share(0, 1), processes)
    shares = []
    for part in parts:
        if isinstance(part.outcome, ConfigError):
            return part.outcome
        shares.append(part.outcome)
    if any(seen.unsafe_attributes for seen in seen_by(parts)):  # A warning wouldn't do where we say "the same".
        return workers.run_side_by_side(job)[0]
    return workers.adopt(_merged(shares, Path(mkdtemp(dir=workers.folder)) / "merged.db"))


def _merged_facts(all_facts: Sequence[Facts]) -> Facts:
    return replace(
        all_facts[0],
        timestamp_parameters=sorted({name for facts in all_facts for name in facts.timestamp_parameters}),
        has_met_a_page=any(facts.has_met_a_page for facts in all_facts),
        is_cut_short=any(facts.is_cut_short for facts in all_facts),
    )


def _merged(shares: Sequence[Results], file: Path) -> Results:
    log = Log(file)
    log.keep(_merged_facts([share.facts for share in shares]))
    log.keep(shares[0].finding(NotRun))
    new_code = [found for share in shares if (found := share.finding_if_any(NewCodeRun, START))]
    log.keep(NewCodeRun(sorted({path for found in new_code for path in found.files})))
    log.finish().close()

    with closing(sqlite3.connect(file)) as database:
        for place, share in enumerate(shares):
            database.execute("ATTACH ? AS share", [share.path])
            for statement in MERGE.split(";"):
                database.execute(statement, {"shares": len(shares), "share": place})
            database.commit()
            database.execute("DETACH share")
        database.execute(CLAIMED_TWICE, {"shares": len(shares)})
        database.commit()
    return Results.read(file)
