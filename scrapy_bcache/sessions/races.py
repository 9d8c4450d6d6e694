"""Keep chance out of which link to a page gets past the dupe filter.

Of several links to one page, the filter lets the first through, and which that is differs from run to run. In a session
only that link has a page. So each page notes which of its links lost, and in the next crawl those wait. When the link
that won last time turns up, they are let go, and are dropped as they were then.

Say that `/new` and `/sale` both link to `/tea`, and `/new` came first. Then `/sale` notes that link as lost. If `/sale`
comes first in a replay, its link is held until that of `/new` has passed the filter.

A new link takes the turn that it would have with no cache: it never waits for an old one that comes later, and never
overtakes one that is waiting.
"""

from dataclasses import dataclass, field
from functools import partial

from scrapy import Request, signals

from ..model.notes import Notes, Races
from ..model.route import Route
from ..runtime.context import Crawl
from ..runtime.writer import CrawlCache
from .queue import Queue, Reason, Wait

HASH_LENGTH = 8  # of a link, in hexadecimal
SEEN = b"seen "  # starts the crawl's note that a link to a page has gone to the dupe filter
IN_SESSION, OUTSIDE_SESSION = "s", "-"  # what that note says of the link, before its hash
# Beyond so many held requests, a page keeps only one waiting link. The others would be dropped whatever happens.
MAX_HELD = 10_000


@dataclass(eq=False)
class Runners:
    """The links of one page, or of the spider's `start()`, as they fare in this crawl."""

    before: Races
    won: set[str] = field(default_factory=set)
    lost: set[str] = field(default_factory=set)
    store: CrawlCache | None = None  # where the page is, once it has been saved
    key: bytes = b""

    def __post_init__(self) -> None:
        self.won_before = _split(self.before.won)
        self.lost_before = _split(self.before.lost)

    def result(self, is_complete: bool) -> Races | None:
        """Return what the page is to note.

        A link that has ever won keeps its page, so that is noted for as long as the link is there. Only the last loss
        says anything about the next crawl.
        """
        if is_complete:
            links_on_page = self.won | self.lost
            won = self.won | (self.won_before & links_on_page)
            lost = self.lost
        else:  # the links that haven't come may still be there
            won = self.won | self.won_before
            lost = self.lost | self.lost_before
        races = Races(_joined(won), _joined(lost - self.won))
        return races if any(races) else None


class Referee:
    """Sees each of a crawl's links on its way to the dupe filter."""

    def __init__(self, crawl: Crawl, queue: Queue) -> None:
        self._crawl = crawl
        self._queue = queue

    def enter(self, runners: Runners, request: Request, route: Route, has_lost: bool) -> Wait | None:
        """Note a link, and return what it is to wait for, if anything.

        `has_lost` says that an earlier release, which made no such notes, has stored its page for another link.
        """
        fingerprint = self._crawl.key_rules.fingerprint(request)
        is_in_session = bool(route.link)
        winner = self._crawl.scratch.get(SEEN + fingerprint)
        if winner is not None:
            where, link = winner[0], winner[1:]
            if not is_in_session and where == OUTSIDE_SESSION:  # there, any link gets the same page
                return None
            return self._lose(runners, fingerprint, link)

        cache = self._crawl.cache(None).cache
        link = (cache.key(fingerprint) if cache else fingerprint).hex()[:HASH_LENGTH]
        win = partial(self._win, runners, fingerprint, link, is_in_session)
        has_won_before = link in runners.won_before
        if has_lost or link in runners.lost_before:
            runners.lost.add(link)
            return Wait(fingerprint, Reason.LINK_WITH_PAGE if has_won_before else Reason.LINK, win)

        is_new = is_in_session and not has_won_before and not route.older
        if is_new and self._queue.give_up_first(fingerprint):
            runners.lost.add(link)
            return Wait(fingerprint, Reason.LINK)
        win(request)
        return None

    def _lose(self, runners: Runners, fingerprint: bytes, link: str) -> Wait | None:
        """Note that another link to the same page has won, and return a wait if this one could still overtake it.

        Scrapy takes CONCURRENT_ITEMS of a callback's outputs at a time. If the winner is the next one, it stands before
        the scheduler while other callbacks run. One callback's own links keep their order.
        """
        runners.lost.add(link)
        is_winner_on_its_way = self._queue.has(fingerprint)
        is_winner_from_same_page = link in runners.won
        if is_winner_on_its_way and not is_winner_from_same_page:
            return Wait(fingerprint, Reason.LINK)
        return None

    def _win(self, runners: Runners, fingerprint: bytes, link: str, is_in_session: bool, request: Request) -> None:
        """Note that a link goes to the dupe filter, unless another to the same page has just done so."""
        scratch = self._crawl.scratch
        if scratch.get(SEEN + fingerprint) is not None:
            return
        scratch.put(SEEN + fingerprint, (IN_SESSION if is_in_session else OUTSIDE_SESSION) + link)
        self._queue.wake_after(request, fingerprint)
        if is_in_session or link in runners.lost:
            runners.won.add(link)
        if runners.store is not None:  # it has waited in vain, and its page has been saved meanwhile
            runners.store.amend(runners.key, partial(with_races, races=runners.result(is_complete=False)))

    def hold(self, request: Request, wait: Wait) -> None:
        """Keep a link back. If too many are, drop it as the dupe filter would, as long as another link stands in."""
        is_needless = wait.reason is Reason.LINK and self._queue.has(wait.awaited)
        if self._queue.length < MAX_HELD or not is_needless:
            self._queue.hold(request, wait)
            return
        crawler = self._crawl.crawler
        assert crawler.stats is not None
        crawler.stats.inc_value("dupefilter/filtered")
        crawler.signals.send_catch_log(signals.request_dropped, request=request, spider=crawler.spider)


def with_races(notes: Notes, races: Races | None) -> Notes:
    """Return a page's notes with how its links have fared."""
    return notes._replace(races=races)


def _split(joined: str) -> set[str]:
    return {joined[start : start + HASH_LENGTH] for start in range(0, len(joined), HASH_LENGTH)}


def _joined(links: set[str]) -> str:
    return "".join(sorted(links))
