"""Say whether a download is a suspect. This is a pure function: it reads no clock, no page and no storage."""

from typing import NamedTuple

from ..model.notes import Suspicion
from .output import Output

MANY = 3  # texts in one template, or URLs with one text
EMPTY_PAGE = "the spider found less on it than on its good copy"

ASKED_TO_WAIT = Suspicion("", "it came with Retry-After", is_unchecked=True)
UNLIKE_GOOD_COPY = Suspicion("", "it is nothing like the page", is_unchecked=True, is_foreign=True)
BLOCK_PAGE = Suspicion("", "it looks like a block page or an error", is_unchecked=True, is_foreign=True)
FOREIGN_PAGE = Suspicion("", "the spider found little on it", is_foreign=True)
BAD_END = Suspicion("", "it redirects to a page that is in doubt", is_unchecked=True)


class Facts(NamedTuple):
    """All that bears on a download. The defaults are those of an ordinary page."""

    # What the server has said.
    asks_to_wait: bool = False  # by a Retry-After above 0
    absence: str = ""  # how it says that the page isn't here: "it gives status 404", or "it redirects to ..."
    ends_badly: bool = False  # it redirects to a suspect

    # What the spider has made of it.
    output: Output = Output.FULL

    # What it looks like.
    has_block_sign: bool = False  # such as a captcha's widget, or GraphQL's list of errors
    is_sign_usual: bool = False  # good pages have such a sign too, as that of a book about captchas does
    is_long: bool = False  # it says more than a block page does
    is_own: bool = False  # it is in a template on which the spider has succeeded
    is_acknowledgement: bool = False  # it is the few words with which a step is answered, and the crawl has gone on
    texts_in_template: int = 1  # how many different ones this crawl has met in its template
    urls_with_text: int = 1  # how many have shown its text

    # What is at stake.
    has_good_copy: bool = False
    was_better: bool = False  # the spider found on that copy something that it misses now
    shows_old_values: bool = False  # it still has what was read of that copy

    # What may confirm that the page is gone.
    last_absence: str = ""  # how the last crawl was told so
    is_exception: bool = False  # the crawl has finished, and most of that callback's pages weren't like it


def judge(facts: Facts) -> Suspicion | None:
    """Return what speaks against a download, or None if it is to be the good copy."""
    if facts.asks_to_wait:
        return ASKED_TO_WAIT
    if facts.absence:
        return _judge_absence(facts, facts.absence)
    if facts.output is Output.FULL:
        return None
    if facts.has_block_sign and not _is_sign_harmless(facts):
        return BLOCK_PAGE
    if facts.shows_old_values:  # a redesign, or a bug in the callback; the mended spider will need this page
        return None
    if facts.is_own or facts.is_long:  # "no longer available", "no results", or "slow down" inside the site's own frame
        return _judge_absence(facts, EMPTY_PAGE) if facts.was_better else None
    return _judge_foreign_page(facts)


def depends_on_other_pages(facts: Facts) -> bool:
    """Return whether the rest of the crawl may change the judgement of a page on which its callback has failed."""
    is_foreign = not (facts.is_own or facts.is_long or facts.shows_old_values)
    return is_foreign or (facts.has_block_sign and _has_content(facts))


def has_given_nothing(facts: Facts) -> bool:
    """Return whether the callback has found nothing, or only what any page has, such as the title of a foreign one."""
    if facts.output is Output.THIN:
        return not (facts.is_own or facts.is_long)
    return facts.output is Output.NONE


def _has_content(facts: Facts) -> bool:
    return facts.is_long or not has_given_nothing(facts)


def _is_sign_harmless(facts: Facts) -> bool:
    """Return whether a sign of a block belongs to a real page, as the captcha of a newsletter's form does.

    It does if the page has more to it, and good pages or many different ones have the sign too. That it shows its old
    values says nothing here, since the frame round a captcha may have those.
    """
    return _has_content(facts) and (facts.is_sign_usual or facts.texts_in_template >= MANY)


def _judge_absence(facts: Facts, absence: str) -> Suspicion | None:
    """Believe that a page is gone when we are told so a second time, unless we are told so of most pages.

    Three products that are "no longer available" for two nights are gone. But no test of a template can see a block
    page inside the site's own frame, and only its being everywhere gives it away.
    """
    if not facts.has_good_copy:
        return BAD_END if facts.ends_badly else None
    is_confirmed = facts.last_absence == absence and facts.is_exception and not facts.ends_badly
    if is_confirmed:
        return None
    return Suspicion(absence, absence, is_unchecked=facts.ends_badly)


def _judge_foreign_page(facts: Facts) -> Suspicion | None:
    """Judge a short page on which the spider has failed, and that is in no template on which it has succeeded."""
    if facts.has_good_copy:
        return UNLIKE_GOOD_COPY
    if facts.is_acknowledgement:
        return None
    # A block page says the same everywhere. A thousand products on which a callback has a bug don't.
    if facts.texts_in_template >= MANY:
        return None
    # An item with one empty field may be all that there is.
    if facts.output is Output.PARTIAL and facts.urls_with_text < MANY:
        return None
    return FOREIGN_PAGE
