"""The state of a session, and of one request in it. The driver holds a request's, without looking inside."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.notes import Step, Use
from ..runtime.writer import CrawlCache
from .cookies import CookieValues
from .habits import Habits
from .links import Link
from .order import Comparison, StepLog
from .reopening import Ancestor, Unsent
from .steps import Evidence

MAX_SERVED = 5000


class Served(NamedTuple):
    """A page that this crawl has served, on the strength of an earlier session's list of steps."""

    store: CrawlCache
    key: bytes
    comparison: Comparison
    use: Use  # how far this crawl's session had got


@dataclass(eq=False)
class Session:
    """What one cookie jar has done on one site in this crawl."""

    id: str
    log: StepLog = field(default_factory=StepLog)
    habits: Habits = field(default_factory=Habits)
    unsent: Unsent = field(default_factory=Unsent)
    comparisons: dict[tuple[CrawlCache, str, bool], Comparison] = field(default_factory=dict)
    served: deque[Served] = field(default_factory=lambda: deque(maxlen=MAX_SERVED))

    steps_sum: int = 0  # stands for its steps in whatever order, but for those that only changed a cookie
    steps_in_sum: int = 0
    since: float = 0  # the latest of its steps'; see `InSession`
    has_login: bool = False  # or another step that no cookie excuses
    has_steps_of_today: bool = False  # a step whose page no earlier release has stored
    overdue_steps: set[str] = field(default_factory=set)  # that awaited requests have stopped waiting for

    new_downloads: int = 0
    # By number: those that may yet prove to be steps, for which later hits wait. A POST is one from `join` until it is
    # served or sent. One of the first new downloads is one until its answer or, if it is early, its callback shows it.
    undecided: "dict[int, Member]" = field(default_factory=dict)


@dataclass(eq=False)
class Member:
    """One request as a member of its session, from its lookup to its end."""

    session: Session
    link: Link | None  # None unless a page in a session has led to it
    ancestor: Ancestor  # itself, as the downloads below it will see it
    evidence: Evidence
    jar: str
    sent_cookies: CookieValues
    lacks_cookies: bool  # that its ancestors were given, as after a pause or on another worker
    ancestor_steps: int  # how many of the session's steps are its ancestors

    # Known after the lookup.
    id: str = ""
    since: float = 0  # see `InSession`
    is_from_older_release: bool = False  # its stored page is

    # Known once it is served or answered.
    sent_at: int = 0  # by the session's clock
    answered_at: int = 0
    cookies: list[str] = field(default_factory=list)  # the names of the application's that it was sent with or given
    has_cookies: bool = False  # that the pages below it will be sent with, and that aren't ignored
    step: Step | None = None
    is_on_trial: bool = False  # it is tried without reopening its session, since it has failed before
    may_be_for_effect: bool = False  # which only its callback will show
    callback_deadline: float | None = None  # until when other requests wait for that

    @property
    def number(self) -> int:
        """Its place among the crawl's requests, in the order of their lookups."""
        return self.ancestor.number

    @property
    def is_known(self) -> bool:
        """Whether the server can tell who is asking, so that other branches' steps may have changed its answer."""
        return bool(self.sent_cookies) or self.evidence.has_credentials

    @property
    def has_other_steps(self) -> bool:
        """Whether its session has made steps that are neither its ancestors nor itself."""
        is_step_itself = self.step is not None and self.ancestor.is_step
        return len(self.session.log.steps) > self.ancestor_steps + (1 if is_step_itself else 0)

    def stop_deciding(self) -> None:
        """Let the requests go on that wait to see whether this one is a step."""
        self.session.undecided.pop(self.number, None)
