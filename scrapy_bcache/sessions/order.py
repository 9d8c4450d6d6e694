"""Whether a stored page's turn has come, given the steps that its session has made so far.

Each session lists its steps, with the moment at which each was sent, and the policy keeps that list. A page notes its
session and the moment at which it was answered. It is served once every step from before that moment has been made
again, in any order, and only while no step has been made that isn't on the list.

A step that came after the page last time may come before it now. With several requests in flight that is chance, and
is allowed. With one at a time it is an edit, and isn't.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ..model.notes import Step, StepKind, Use
from ..runtime.writer import CrawlCache
from ..store.cache import Cache
from .steps import is_excused

KEPT_CRAWLS = 100  # whose lists a policy keeps, by when they were last used
INDEX_MEMO = "crawls with lists of steps"
SHORT_LIST = 64  # up to this length a list is written at each new step, and later whenever it has doubled
# A spider may make one of these for each of its pages. The other kinds are rare, and each of them matters.
NUMEROUS_KINDS = (StepKind.POST, StepKind.WRITE, StepKind.ACTION)


class Made(NamedTuple):
    """A step, and the moment at which it was sent."""

    step: Step
    moment: int


class StepLog:
    """The steps that one session has made in this crawl."""

    def __init__(self) -> None:
        self.steps: list[Made] = []
        self.moments: dict[str, int] = {}  # by id; it also has those that used to be steps, which pages may wait for
        self.kinds: set[StepKind] = set()
        self._clock = 0

    def tick(self) -> int:
        """Return a moment that is later than all before it."""
        self._clock += 1
        return self._clock

    def add(self, step: Step, moment: int) -> bool:
        """Note a step. Return False if it is known already, as when it is retried."""
        if step.id in self.moments:
            return False
        self.moments[step.id] = moment
        self.steps.append(Made(step, moment))
        self.kinds.add(step.kind)
        return True

    def refine(self, step: Step) -> None:
        """Note what a step's answer has shown of it, such as that no ignored cookie can excuse it."""
        for position in reversed(range(len(self.steps))):
            if self.steps[position].step.id == step.id:
                self.steps[position] = self.steps[position]._replace(step=step)
                return

    def add_harmless(self, step_id: str, moment: int) -> None:
        """Note a request that was a step when it was stored, but is none now. Pages needn't wait for it any longer."""
        self.moments.setdefault(step_id, moment)


class Comparison:
    """The steps of an earlier session, set against those that a session of this crawl makes.

    A crawl may have as many steps as pages. So this remembers how far it has got, and looks at each step once.
    """

    def __init__(self, earlier: Iterable[Made], log: StepLog, only_writes: bool = False) -> None:
        """With `only_writes` it is for pages that anybody gets, which nothing but a PUT or the like can change."""
        self._log = log
        self._only_writes = only_writes
        self._earlier = sorted(filter(self._matters, earlier), key=lambda made: made.moment)
        self._moments = [made.moment for made in self._earlier]
        self._positions = {made.step.id: position for position, made in enumerate(self._earlier)}
        self._checked = 0  # how many of this crawl's steps have been looked for among the earlier ones
        self._repeated = 0  # how many of the first earlier steps have all been made again
        self._has_strayed = False
        self._latest_made = 0  # the last earlier moment of any step that has been made again

    def _matters(self, made: Made) -> bool:
        return made.step.kind is StepKind.WRITE or not self._only_writes

    def has_strayed(self) -> bool:
        """Return whether this crawl's session has made a step that the earlier one didn't."""
        for made in self._log.steps[self._checked :]:
            position = self._positions.get(made.step.id)
            if position is not None:
                self._latest_made = max(self._latest_made, self._moments[position])
            elif self._matters(made):
                self._has_strayed = True
        self._checked = len(self._log.steps)
        return self._has_strayed

    def has_made_later_step(self, moment: int) -> bool:
        """Return whether this crawl's session has made a step that the earlier one made only after some moment."""
        self.has_strayed()  # which looks at the new steps
        return self._latest_made > moment

    def count_before(self, moment: int) -> int:
        """Return how many of the earlier steps were sent before a moment."""
        return bisect_left(self._moments, moment)

    def awaited(self, moment: int, made_elsewhere: str = "", makes_do: bool = False) -> str | None:
        """Return the id of the last step from before a moment that hasn't been made again, or None if all have.

        `made_elsewhere` is a step that another process has made, before a pause or on another worker. It counts as
        made, and so do all before it. With `makes_do`, one step of a numerous kind stands for all of that kind.
        """
        while self._repeated < len(self._earlier) and self._earlier[self._repeated].step.id in self._log.moments:
            self._repeated += 1
        start = max(self._repeated, self._positions.get(made_elsewhere, -1) + 1)
        for position in reversed(range(start, self.count_before(moment))):
            step = self._earlier[position].step
            has_stand_in = makes_do and step.kind in NUMEROUS_KINDS and step.kind in self._log.kinds
            if step.id not in self._log.moments and not has_stand_in:
                return step.id
        return None


class EarlierSteps(NamedTuple):
    """The list that a policy has of an earlier session's steps."""

    steps: Sequence[Made]  # without those that BCACHE_IGNORE_COOKIES now excuses
    stored_length: int

    def is_complete_for(self, use: Use) -> bool:
        """Return False if it lacks steps that a page knew of, as it has been evicted or its crawl was killed."""
        return self.stored_length >= use.steps


class StepLists:
    """The lists of steps that policies keep, of this crawl's sessions and of earlier ones."""

    def __init__(self, crawl_id: str, ignored_cookies: Collection[str]) -> None:
        self._crawl_id = crawl_id
        self._ignored_cookies = ignored_cookies
        self._logs: dict[str, StepLog] = {}  # this crawl's, by the ids of their sessions
        self._step_count = 0
        self._written: dict[CrawlCache, int] = {}  # how many steps there were when each policy was last given them
        self._earlier: dict[tuple[CrawlCache, str], dict[str, list[list[object]]]] = {}
        self._parsed: dict[tuple[CrawlCache, str], EarlierSteps] = {}

    async def earlier(self, store: CrawlCache, session_id: str) -> EarlierSteps:
        """Return the steps of an earlier session. A crawl's id stands for all of its sessions."""
        if (store, session_id) not in self._parsed:
            crawl_id = session_id.partition(".")[0]
            if (store, crawl_id) not in self._earlier:
                self._earlier[store, crawl_id] = await store.recall(_memo(crawl_id)) or {}
            lists = self._earlier[store, crawl_id]
            rows = [row for name, listed in lists.items() if session_id in (name, crawl_id) for row in listed]
            steps = [_made_of(row) for row in rows]
            kept = [made for made in steps if not is_excused(made.step, self._ignored_cookies)]
            self._parsed[store, session_id] = EarlierSteps(kept, len(steps))
        return self._parsed[store, session_id]

    def note_step(self, session_id: str, log: StepLog) -> None:
        """Note that a session of this crawl has made one more step."""
        self._logs[session_id] = log
        self._step_count += 1

    def keep_up(self, store: CrawlCache) -> None:
        """See to it that a policy, which is about to get a page, has this crawl's lists in case the crawl is killed."""
        written = self._written.setdefault(store, 0)
        if written < self._step_count <= SHORT_LIST or self._step_count > 2 * written:
            self._write(store)

    def close(self) -> None:
        """Give the complete lists to each policy that has got a page."""
        for store, written in self._written.items():
            if written < self._step_count:
                self._write(store)

    def _write(self, store: CrawlCache) -> None:
        self._written[store] = self._step_count
        lists = {name: [[made.step, made.moment] for made in log.steps] for name, log in self._logs.items()}
        in_use = [crawl_id for (other, crawl_id), theirs in self._earlier.items() if other is store and theirs]
        store.submit(partial(self._keep, lists=lists, in_use=in_use))

    def _keep(self, cache: Cache, lists: object, in_use: Sequence[str]) -> None:
        cache.remember(_memo(self._crawl_id), lists)
        crawl_ids = list(dict.fromkeys([self._crawl_id, *in_use, *(cache.recall(INDEX_MEMO) or ())]))
        cache.remember(INDEX_MEMO, crawl_ids[:KEPT_CRAWLS])
        for crawl_id in crawl_ids[KEPT_CRAWLS:]:
            cache.remember(_memo(crawl_id), None)


def _made_of(row: Sequence[object]) -> Made:
    step, moment = row
    assert isinstance(step, list) and isinstance(moment, int)
    return Made(Step.from_list(step), moment)


def _memo(crawl_id: str) -> str:
    return f"lists of steps of {crawl_id}"
