"""Take some pages of a recording anew: from the cache, or else from the site."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from ...errors import ConfigError
from ..replay.job import Job, Source
from ..replay.results import DownloadFailure, Results
from ..scrubbing.outside import Kind
from ..scrubbing.watching import Seen, Watcher
from .capture import Capture, Captured
from .cutting import cut
from .draft import Draft, scrubbed
from .outcomes import items_of, outcomes_of
from .player import Follower, Played
from .recording import Keeping, RecordedPage, Recording


def refill(
    draft: Draft, job: Job, keeping: Keeping, needed: Collection[RecordedPage], likely: Collection[RecordedPage] = ()
) -> list[RecordedPage]:
    """Replace the responses of the `needed` pages, and of those `likely` ones that are reached. Return all of them.

    `job` runs the spider with its real secrets. It follows only the requests that lead to these pages.
    """
    recording = draft.recording
    wanted = [page for page in recording.pages if page in needed or page in likely]
    on_the_way = {ancestor for page in wanted for ancestor in page.ancestors()}
    route = [page for page in recording.pages if page in wanted or page in on_the_way or page.parent is None]
    part = replace(recording, pages=route)

    for source in Source.CACHE, Source.CACHE_OR_SITE:
        capture = Capture(recording.redacted, wants_whole=keeping is Keeping.WHOLE)
        attachments = [Follower(part, by_place=True), capture, Watcher(recording.overrules.secret)]
        results = draft.workers.run(replace(job, source=source, attachments=attachments))
        if not results.has_unanswered:
            break

    numbers = _usable_pages(results, part, wanted)
    for page in needed:
        if page not in numbers:
            raise _why_not(page, results, part)

    seen = results.finding(Seen)
    responses = {
        number: cut(results.finding(Captured, number), keeping, number in seen.behind_login, seen)
        for number in numbers.values()
    }
    page_items = [item for number in responses for item in items_of(results, number, ())]
    judge = replace(draft.judge(seen, responses, page_items), arguments=job.arguments, given_settings=job.settings)
    scrubber = draft.scrubber_for(judge.secrets())
    for page, number in numbers.items():
        page.response = scrubbed(responses[number], scrubber)
    draft.note_stand_ins(scrubber)
    return list(numbers)


def _usable_pages(results: Results, part: Recording, wanted: Collection[RecordedPage]) -> dict[RecordedPage, int]:
    """Return the wanted pages that have come with their old status, each with its number in the replay."""
    outcomes = outcomes_of(results, part)
    unanswered = {number for (number,) in results.rows("SELECT page FROM unanswered")}
    usable = {}
    for number, reached in results.finding(Played).reached.items():
        page = part.pages[reached.position]
        captured = results.finding_if_any(Captured, number)
        if page not in wanted or page.response is None or captured is None or number in unanswered:
            continue
        if captured.head.status == page.response.head.status and not outcomes[page].errors:
            usable[page] = number
    return usable


def _why_not(page: RecordedPage, results: Results, part: Recording) -> ConfigError:
    cause = next(_causes(page, results, part), "the spider doesn't come to it on today's pages; record again")
    secret_variables = [name for name in part.environment if part.has_stand_in(Kind.VARIABLE, name)]
    unset = [name for name in secret_variables if name not in os.environ]
    hint = f" (not set in the environment: {', '.join(unset)})" if unset else ""
    return ConfigError(f"{page.title} can't be refilled: {cause}{hint}")


def _causes(page: RecordedPage, results: Results, part: Recording) -> Iterator[str]:
    """Yield what has gone wrong with a page, and then with those that lead to it."""
    outcomes = outcomes_of(results, part)
    numbers = {part.pages[reached.position]: number for number, reached in results.finding(Played).reached.items()}
    for one in page, *page.ancestors():
        if one not in outcomes:
            continue
        subject = "it" if one is page else one.title
        yield from outcomes[one].errors
        if failure := results.finding_if_any(DownloadFailure, numbers[one]):
            yield f"{subject} couldn't be downloaded: {failure.error}"
        captured = results.finding_if_any(Captured, numbers[one])
        if captured and one.response and captured.head.status != one.response.head.status:
            yield f"{subject} now has the status {captured.head.status}"
