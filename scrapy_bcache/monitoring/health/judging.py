"""Judge whether a check is broken: it nearly always passed, and now often doesn't.

All of this is pure. It takes a `Check` and what one crawl has observed, and returns the check as it is afterwards. The
first row that applies counts:

    It was             The crawl shows                                     It is
    broken by a link   a mended page                                       sound
    broken or dormant  the usual rate, on many pages or on a mended one    sound
    broken or dormant  anything else                                       broken
    sound              a lost link that is still there, and fewer pages    broken
    sound              failures on the unchanged pages that used to pass   sound, and that is the usual now
    sound              many failures on changed or new pages               broken
    sound              many exceptions, even if it has never done better   broken
    sound              a decline that is too small for an alarm            sound, and the usual stays as it was
    sound              anything else                                       sound, and the crawl joins the usual
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from math import sqrt

from .. import json_data
from .checks import FEW, FIELD_KINDS, NO_SCORE, OFTEN, ROUNDING, Check, Kind, Origin, Score, State

FAR_FEWER = 0.5
REMEMBERED_CRAWLS = 5  # what is usual is judged by about this many crawls
MIN_REMEMBERED_PAGES = 50  # or by more, if they are small
DEVIATIONS_TO_BREAK = 4  # standard deviations from what chance would give
DEVIATIONS_TO_RECOVER = 2


@dataclass
class Observation:
    """What one crawl saw of a check."""

    check: Check  # as it was when the crawl began, but described as the crawl found it, such as by its new line
    now: Score = NO_SCORE
    on_new_pages: Score = NO_SCORE
    on_same_pages: Score = NO_SCORE  # those that haven't changed
    on_gone_pages: Score = NO_SCORE  # those that seem to say "no longer available"; they are no part of `now`
    before: Score = NO_SCORE  # on the copies that this crawl replaced, if the check has no past of its own
    before_until: float = 0  # when the latest of those was fetched
    sources: Counter[str] = field(default_factory=Counter)  # on how many pages a field's values were at each path
    is_lost_on_a_listing: bool = False  # a selector has stopped matching on a page that had links
    unfollowed_link: str = ""  # one that it gave on such a page, and that is still there
    has_mended_pages: bool = False  # it has passed on a page where it didn't


def judge(
    check: Check, seen: Observation, when: float, is_total_broken: bool = False, has_lost_pages: bool = False
) -> Check:
    """Return a check after a crawl.

    `is_total_broken` says that the whole crawl gave far fewer items than usual, and `has_lost_pages` that it may have
    reached fewer pages than the one before.
    """
    check = _described_as(check, seen.check)
    if not check.usual.pages and seen.before.pages:
        check = replace(check, usual=seen.before, last_good=seen.before, until=seen.before_until)

    if check.state is not State.SOUND:
        return _after_a_fault(check, seen, when)
    if seen.unfollowed_link and has_lost_pages:
        return replace(_broken(check, seen.now), instead=seen.unfollowed_link)
    if _has_the_spider_changed(check, seen):
        return accepted(replace(check, now=seen.now, until=when))

    fails_on_changed_pages = seen.now.lacking > seen.on_same_pages.lacking
    if fails_on_changed_pages and _has_broken(check, seen.now):
        return _broken(check, seen.now)
    if _raises_without_a_standard(check, seen.now):
        return _broken(replace(check, until=check.until or when), seen.now)
    if is_total_broken and _has_cut_the_crawl_short(check, seen):
        return _broken(check, seen.now)
    doubtful = check.doubtful.plus(seen.on_new_pages)
    if _has_broken(check, doubtful):
        return _broken(check, seen.now.plus(check.doubtful))

    check = replace(check, doubtful=doubtful if is_in_doubt(check, doubtful) else NO_SCORE)
    if check.usual.is_reliable and not seen.now.is_nearly_perfect:
        # A decline must not become the usual, or a redesign that is rolled out slowly would never be noticed.
        return replace(check, now=seen.now)
    return _after_a_good_crawl(check, seen, when)


def judge_total(total: Check, items: int, has_cause: bool, when: float) -> Check:
    """Return the check of a spider's number of items after a finished crawl.

    `has_cause` says that a page has changed or something has failed. If the same pages give far fewer items without a
    fault, the spider is taken to have been edited to do so, and the new number is the usual one. But nobody means a
    spider to give none.
    """
    is_far_fewer = _is_far_fewer(items, total)
    if is_far_fewer and (has_cause or total.is_broken or not items):
        return replace(total, state=State.BROKEN, now=Score(found=items))
    totals = [items] if is_far_fewer else [*total.totals, items][-REMEMBERED_CRAWLS:]
    return replace(total, state=State.SOUND, totals=totals, last_good=Score(found=items), until=when)


def accepted(check: Check) -> Check:
    """Return a check with what it does now taken as the usual."""
    now = check.now
    if check.kind is Kind.TOTAL:
        check = replace(check, totals=[round(now.found)])
    if check.kind is Kind.TYPE and now.miss_rate > 0.5:
        check = replace(check, usual_type=check.instead)
        now = now.inverted()
    return replace(
        _without_link(check), state=State.SOUND, usual=now, last_good=now, now=NO_SCORE, origin=Origin.UNKNOWN
    )


def has_been_lowered(old: Check, new: Check) -> bool:
    """Return whether a crawl has taken a check's failure for an edit of the spider, and made it the usual."""
    if old.state is not State.SOUND or new.state is not State.SOUND:
        return False
    if old.kind is Kind.TOTAL:
        return _is_far_fewer(round(new.last_good.found), old)
    return old.usual.is_reliable and new.usual.miss_rate >= OFTEN


def _is_far_fewer(items: int, total: Check) -> bool:
    least = min(total.totals, default=0)
    return items <= FAR_FEWER * least and items <= least - FEW


def is_in_doubt(check: Check, score: Score) -> bool:
    """Return whether a check would count as broken if more pages were like these."""
    return check.usual.is_reliable and score.miss_rate >= OFTEN


def _described_as(check: Check, found: Check) -> Check:
    """Return a check with its scores, which another worker may have added to, and this crawl's description."""
    return replace(
        check,
        file=found.file,
        line=found.line,
        holder=found.holder,
        is_named=found.is_named,
        usual_type=found.usual_type,
        instead=found.instead,
        origin=found.origin,
    )


def _broken(check: Check, now: Score) -> Check:
    return replace(check, state=State.BROKEN, now=now, doubtful=NO_SCORE)


def _without_link(check: Check) -> Check:
    return replace(check, instead="") if check.unfollowed_link else check


def _has_the_spider_changed(check: Check, seen: Observation) -> bool:
    """Return whether the very pages that set the standard fail now.

    A trial run over a table's first three rows finds a link in each. The full run then doesn't, on the same page.
    """
    if not check.usual.is_reliable or check.now.pages:
        return False
    return seen.on_same_pages.missed >= OFTEN * check.last_good.pages


def _has_broken(check: Check, score: Score) -> bool:
    if not is_in_doubt(check, score):
        return False
    if score.lacking < min(FEW, check.last_good.pages):
        return False
    if check.kind in FIELD_KINDS and score.empty < min(FEW, check.last_good.found):
        return False
    if score.lacking == score.pages:
        return True
    # Half a miss is added, since a check that has passed on 20 pages of 20 may yet fail on one in 40.
    chance = (check.usual.missed + 0.5) / (check.usual.pages + 1)
    deviation = sqrt(score.pages * chance * (1 - chance))
    return score.missed > score.pages * chance + DEVIATIONS_TO_BREAK * deviation


def _raises_without_a_standard(check: Check, score: Score) -> bool:
    """Return whether a callback that has no good record raises too often. Nobody needs a past to know that it mustn't.

    What it has raised so far is allowed for, since that was too little for an alarm, or has been accepted.
    """
    if check.kind is not Kind.RAISES or check.usual.is_reliable:
        return False
    has_enough_pages = score.lacking >= min(FEW, max(score.pages, check.last_good.pages))
    return has_enough_pages and score.miss_rate >= check.usual.miss_rate + OFTEN


def _has_cut_the_crawl_short(check: Check, seen: Observation) -> bool:
    """Return whether a selector is the likely reason for a loss of items.

    When the link to the next page is renamed, the crawl ends on the first. That is too few pages for the other rules.
    """
    fails_everywhere = seen.now.lacking == seen.now.pages
    return seen.is_lost_on_a_listing and (fails_everywhere or is_in_doubt(check, seen.now))


def _after_a_fault(check: Check, seen: Observation, when: float) -> Check:
    """Judge a check that was broken or dormant. A crawl of a few other pages neither mends it nor describes it."""
    is_large_crawl = 2 * seen.now.pages >= check.now.pages
    if check.unfollowed_link:  # Its rate says nothing, since one listing has always lacked a link to the next.
        has_recovered = seen.has_mended_pages
    else:
        has_recovered = _has_recovered(check, seen.now) and (is_large_crawl or seen.has_mended_pages)
    if has_recovered:
        return _after_a_good_crawl(_without_link(check), seen, when)
    return replace(check, state=State.BROKEN, now=seen.now if is_large_crawl else check.now)


def _has_recovered(check: Check, score: Score) -> bool:
    # A link that only one page in three ever had is back when it is more than halfway there.
    tolerable_rate = OFTEN if check.usual.is_nearly_perfect else (1 + check.usual.miss_rate) / 2
    if score.miss_rate >= tolerable_rate:
        return False
    if score.lacking < min(FEW, check.now.lacking):
        return True
    expected = score.pages * check.usual.miss_rate
    return score.missed <= expected + DEVIATIONS_TO_RECOVER * sqrt(expected) + ROUNDING


def _after_a_good_crawl(check: Check, seen: Observation, when: float) -> Check:
    is_large_crawl = 2 * seen.now.pages >= check.last_good.pages
    last_good = seen.now if is_large_crawl else check.last_good

    usual = check.usual.plus(seen.now)
    remembered_pages = max(REMEMBERED_CRAWLS * last_good.pages, MIN_REMEMBERED_PAGES)
    if usual.pages > remembered_pages:
        usual = usual.times(remembered_pages / usual.pages)

    return replace(
        check,
        state=State.SOUND,
        usual=usual,
        last_good=last_good,
        until=when,
        now=NO_SCORE,
        origin=Origin.UNKNOWN,
        sources=json_data.likeliest(seen.sources) or check.sources,
    )
