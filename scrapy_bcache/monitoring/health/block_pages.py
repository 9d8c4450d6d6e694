"""Signs that a download is a captcha or the like, although the cache has taken it for the page.

A block page inside the site's own frame may pass for a page, and on a first crawl there is nothing to compare it with.
These signs are weak, so they change nothing about one page. They only tell "blocked" from "broken" for a whole crawl.
"""

import re

from ...model.head import HTML
from ...store.entry import Entry
from .. import notes
from ..output import THE_ITEM, Output
from .survey import ParsedPage

MAX_BYTES = 1_000_000
CHALLENGE = re.compile(
    r"""(?x)
    you(\ are|'re)\ (a\ )?human | are\ you\ (a\ )?(human|robot) | not\ a\ (ro)?bot | checking\ your\ browser
    | unusual\ traffic | access\ denied | just\ a\ moment | security\ check | (the|this)\ captcha
    | characters\ you\ see | too\ many\ requests | please\ slow\ down
    | (request|you)\ (has\ been|have\ been|was|were)\ blocked
    """
)
# Each challenge has one of these, and to look for them is far quicker than to take the tags out of a page.
CHALLENGE_WORDS = (
    b"human",
    b"a robot",
    b"a bot",
    b"your browser",
    b"unusual traffic",
    b"access denied",
    b"a moment",
    b"security check",
    b"captcha",
    b"characters",
    b"many requests",
    b"slow down",
    b"blocked",
)
# Tags, and the elements whose content isn't shown. One that is never closed runs to the end, so that no page is slow.
_UNSEEN = re.compile(r"(?s)<(script|style|noscript)\b.*?(</\1>|\Z)|<[^<>]*>")


def is_barren(page: ParsedPage, good_copy: Entry | None) -> bool:
    """Return whether a page gave its callback next to nothing, and looks like a block page."""
    if not _gave_little(page):
        return False
    if notes.is_foreign(page.entry):
        return True
    if page.entry.head.kind != HTML:
        return False
    has_shrunk = good_copy is not None and 2 * page.entry.size < good_copy.size
    return has_shrunk or reads_like_a_challenge(page.entry.body)


def reads_like_a_challenge(body: bytes) -> bool:
    """Return whether a page's visible text says what block pages say, such as "Checking your browser"."""
    lowered = body[:MAX_BYTES].lower()
    if not any(word in lowered for word in CHALLENGE_WORDS):
        return False
    visible_text = _UNSEEN.sub(" ", lowered.decode("latin-1"))
    return CHALLENGE.search(" ".join(visible_text.split())) is not None


def _gave_little(page: ParsedPage) -> bool:
    """A captcha may still give an item, with its URL and perhaps its `h1`. So what counts is how much is missing."""
    output = page.output
    if output is None or output.requests or (page.comparison and page.comparison.was_skipped):
        return False
    if page.error is not None or not output.items:
        return True
    shares = page.readings.trace.found().values() if page.readings else ()
    failed_queries = [share for share in shares if share == 0]
    if failed_queries and 2 * len(failed_queries) >= len(shares):
        return True
    return _is_half_empty(output)


def _is_half_empty(output: Output) -> bool:
    own_fields = [values for values in output.fields.values() if values.holder == THE_ITEM]
    filled = sum(values.filled for values in own_fields)
    return 2 * filled <= len(own_fields) * output.items
