"""Take some pages of a recording anew: from the cache, or else from the site."""

from collections.abc import Collection
from dataclasses import replace

from ...errors import ConfigError
from ..replay.job import Job, Source
from ..replay.results import Results
from ..scrubbing.watching import Seen, Watcher
from .capture import Capture, Captured
from .cutting import cut
from .draft import Draft, scrubbed
from .outcomes import items_of, outcomes_of
from .player import Played, Route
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
        attachments = [Route(part, by_place=True), capture, Watcher(recording.overrules.secret)]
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
    outcomes = outcomes_of(results, part)
    for one in page, *page.ancestors():
        if one in outcomes and outcomes[one].errors:
            return ConfigError(f"{page.title} can't be refilled: {outcomes[one].errors[0]}")
    return ConfigError(f"{page.title} is neither in the cache nor to be had from the site; record again")
