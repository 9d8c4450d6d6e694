"""Mend a miss on a trimmed page: fetch it in place if the code that missed can wait, or send the request again."""

import logging
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.exceptions import StopDownload
from scrapy.http import Response

from ...browser.errors import NoDriver
from ...entry import without_userinfo
from ...errors import BCacheError, PageChanged, RefetchFailed, TrimmedPageMiss
from ...keys.trail import kept_value, parse_cookie_header
from ..users.lineage import ticket_for_retry
from ..users.ticket import TICKET, Aside
from ..visit import Phase, Source, Visit, visit_of_request

logger = logging.getLogger("scrapy_bcache")


class Resend:
    """Stands in for the errback of a request whose page has missed before its callback, and sends it again."""

    def __init__(self, visit: Visit, original: Any) -> None:
        self.visit, self.original = visit, original

    def __call__(self, failure: object = None) -> None:
        resend(self.visit)


class _QuietMiss(TrimmedPageMiss, StopDownload):
    """A miss in a signal handler, which will be mended. Scrapy logs any exception there but this kind."""

    def __init__(self, miss: TrimmedPageMiss) -> None:
        Exception.__init__(self, *miss.args)
        vars(self).update(vars(miss), fail=False)


def watch(visit: Visit) -> None:
    """Be ready for a miss on a visit's page, for as long as anybody holds on to that page."""
    page = visit.page
    if page is not None and page.is_trimmed:
        page.on_miss = partial(_missed, visit, visit.request)


def resend(visit: Visit) -> None:
    """Put a request whose page has missed back in the scheduler. Nothing of this visit is recorded."""
    if visit.is_over or visit.miss is None:
        return
    request = visit.request
    if isinstance(request.errback, Resend):
        request.errback = request.errback.original
    again = request.replace(dont_filter=True)
    again.meta[TICKET] = {
        **ticket_for_retry(visit),
        "question": visit.miss.question,
        "dont_filter": request.dont_filter,
    }
    visit.finish()
    with suppress(RuntimeError):  # the spider is closing, and takes no more requests
        visit.crawl.engine.crawl(again)


def report_failure(visit: Visit, question: str, cause: str) -> RefetchFailed:
    """Log that a page couldn't be fetched again, and return the error for the spider."""
    url = without_userinfo(visit.request.url)
    error = RefetchFailed(f"The trimmed copy of {url} can't answer {question}, and fetching it again failed ({cause})")
    visit.crawl.summary.count("refetch_failed")
    logger.error("%s", error)
    return error


def send_cookies_as_before(visit: Visit, original: Visit) -> None:
    """Leave the choices that other branches of the crawl have made since out of a refetch. Tokens stay the jar's."""
    assert original.asker is not None
    headers, jar = visit.request.headers, original.asker.session.jar
    now = dict(parse_cookie_header(headers.getlist("Cookie")))
    if now == dict(original.asker.sent):
        return
    pairs = []
    for name, value in original.asker.sent:
        history = jar.find(name, value)
        is_token = kept_value(value) != value or bool(history and history.owner)
        pairs.append(f"{name}={now.get(name, value) if is_token else value}".encode("latin-1"))
    headers["Cookie"] = [b"; ".join(pairs)] if pairs else []


def open_session_for_driver(request: Request) -> None:
    """Open a replayed session again before a driver loads a hit's page, which would otherwise show a dead one."""
    visit = visit_of_request(request)
    if visit is None or visit.asker is None or not visit.asker.session.needs_reviving(request, visit.trail):
        return
    if not visit.crawl.turns.can_wait:
        raise NoDriver('meta["driver"] needs a session that was replayed, which only a callback can open again')
    visit.crawl.turns.wait(visit.revive_session())


def _missed(visit: Visit, request: Request, miss: TrimmedPageMiss) -> None:
    turns = visit.crawl.turns
    if visit.trust is not None:
        visit.trust.doubt()
    if not turns.can_wait and visit.phase < Phase.CALLED:
        visit.miss = visit.miss or miss
        if not isinstance(request.errback, Resend):
            request.errback = Resend(visit, request.errback)
        raise _QuietMiss(miss) if _in_signal_handler() else miss
    owner = turns.owner if turns.can_wait else visit
    if visit.failure is None:
        visit.failure = _fetch_in_place(visit, request, miss) if turns.can_wait else _give_up(visit, miss)
    if visit.failure is not None:
        owner.failure = owner.failure or visit.failure
        raise visit.failure


def _fetch_in_place(visit: Visit, request: Request, miss: TrimmedPageMiss) -> BCacheError | None:
    """Download the page while the calling code waits, and switch to it. Return the error if that can't be done."""
    if visit.source is Source.STALE:  # the download has just been tried
        return report_failure(visit, miss.question, visit.problem or "")
    crawl, aside, copy = visit.crawl, Aside(visit), request.replace()
    copy.meta[TICKET] = {**ticket_for_retry(visit), "question": miss.question}
    try:
        result = crawl.turns.wait(crawl.download_aside(copy, aside))
    except Exception as error:
        error.__traceback__ = None  # Twisted keeps the error in a cycle, which would keep the callback's response alive
        return report_failure(visit, miss.question, f"{type(error).__name__}: {error}")
    fresh: Visit = aside.visit
    failure = _switch(visit, fresh, result, miss)
    if failure is None:
        visit.refetched = fresh
    if failure is not None or visit.is_over:
        fresh.finish()
    return failure


def _switch(visit: Visit, fresh: Visit, result: Response | Request, miss: TrimmedPageMiss) -> BCacheError | None:
    assert visit.page is not None and visit.entry is not None
    if fresh.entry is None:
        return report_failure(visit, miss.question, fresh.problem or "the cache couldn't take the page")
    whole = fresh.page if isinstance(result, Response) and result.status == visit.entry.head.status else None
    visit.crawl.summary.refetched(fresh.entry.url, miss, had_changed=fresh.status == "changed")
    try:
        if whole is not None:
            visit.page.switch_to(whole)
            return None
    except PageChanged:
        pass
    if isinstance(result, Request):
        # Where the redirect leads is unknown, so the next crawl has to follow it before anything is replaced.
        fresh.entry = None
        visit.save_traces([], must_refetch=True)
    _note_loss(visit)
    error = PageChanged(
        f"The trimmed copy of {visit.entry.url} can't answer {miss.question}, and the page has changed in what was "
        "read of it before. The rest of that callback's output is dropped, and the next crawl will get the new page."
    )
    visit.crawl.summary.count("page_changed")
    logger.error("%s", error)
    return error


def _give_up(visit: Visit, miss: TrimmedPageMiss) -> TrimmedPageMiss:
    _note_loss(visit)
    visit.crawl.summary.count("refetch_failed")
    logger.error(
        "In code that can't wait for a download, such as a signal handler or a task or thread of its own, %s. "
        "The next crawl will fetch that callback's pages first.",
        miss,
    )
    return miss


def _note_loss(visit: Visit) -> None:
    assert visit.trust is not None and visit.cache is not None
    visit.crawl.note_loss(visit.trust, visit.cache)


def _in_signal_handler() -> bool:
    frame: Any = sys._getframe(1)
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("pydispatch"):
        frame = frame.f_back
    return frame is not None
