"""Run the user's code so that it can wait for a download in the middle of an ordinary function call.

The code runs in a greenlet, one turn at a time. A turn is what Python runs without a break anyway: a plain call, or a
coroutine from one `await` to the next. While a turn is waiting no other begins, so nobody sees it half done.
"""

import inspect
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from greenlet import GreenletExit, getcurrent, greenlet
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...waiting import Bell

T = TypeVar("T")

# The owner of the turn that this task is running, or that started this task.
INHERITED_OWNER: ContextVar[Any] = ContextVar("bcache_owner", default=None)


class _Halt(Enum):
    RETURNED = auto()
    RAISED = auto()
    WAITS = auto()


class _Outcome:
    """How a turn has halted, with its result, its exception or what it waits for.

    That value is given away once. An idle greenlet still has its last outcome, and a traceback has the frames that
    passed it on, so keeping the value would keep a response alive. Scrapy pauses a crawl that holds too many.
    """

    __slots__ = ("_value", "halt")

    def __init__(self, halt: _Halt, value: Any) -> None:
        self.halt, self._value = halt, value

    def has(self, kind: type) -> bool:
        """Return whether the value is of this class."""
        return isinstance(self._value, kind)

    def take(self) -> Any:
        """Give the value away."""
        value, self._value = self._value, None
        return value

    def result(self) -> Any:
        """Give the value away as the turn did: return it, or raise it."""
        if self.halt is _Halt.RAISED:
            raise self.take()
        return self.take()


class Turns:
    """The turns of one crawl's callbacks, spider middlewares and pipelines.

    `call` and `drive` run the user's code in turns. Somewhere below that code, `wait` suspends the turn for a download.
    """

    def __init__(self) -> None:
        self.owner: Any = None  # on whose behalf the turn that is running now was begun
        self.begun = 0
        self._running: greenlet | None = None
        self._idle: list[greenlet] = []
        self._waiting = 0
        self._bell = Bell()

    @property
    def can_wait(self) -> bool:
        """Whether the calling code is in a turn, and not in a signal handler or in a task or thread of its own."""
        return getcurrent() is self._running

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Suspend the running turn until `awaitable` is done, and return its result."""
        return _switch_out(_Outcome(_Halt.WAITS, awaitable)).result()  # type: ignore[no-any-return]

    def call(self, owner: object, function: Callable[[], Any]) -> Any:
        """Call a callback. Return its result if that is there at once, and otherwise a coroutine that gives it."""
        if self._waiting:
            return self._call_later(owner, function)
        worker, outcome = self._begin(owner, function)
        if outcome.halt is _Halt.WAITS or outcome.has(types.CoroutineType):
            return self._complete(owner, worker, outcome)
        return outcome.result()

    @types.coroutine
    def drive(self, owner: object, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
        """Await something, running each stretch of it as a turn."""
        stretches = awaitable.__await__()
        stretch: Callable[[], Any] = partial(stretches.send, None)
        while True:
            if self._waiting:
                yield from self._await_turn().__await__()
            worker, outcome = self._begin(owner, stretch)
            del stretch  # it may hold the exception that is about to come back
            if outcome.halt is _Halt.WAITS:
                outcome = yield from self._serve(owner, worker, outcome).__await__()
            if outcome.halt is _Halt.RAISED and outcome.has(StopIteration):
                return outcome.take().value  # type: ignore[no-any-return]
            value = outcome.result()
            if isinstance(value, Deferred):
                # A Deferred shows its result only while it calls back, so the waiting has to happen before that.
                value.addBoth(self._hold_back)
            try:
                stretch = partial(stretches.send, (yield value))
            except BaseException as error:
                stretch = partial(stretches.throw, error)

    async def _call_later(self, owner: object, function: Callable[[], Any]) -> Any:
        await self._await_turn()
        return await self._complete(owner, *self._begin(owner, function))

    async def _complete(self, owner: object, worker: greenlet, outcome: _Outcome) -> Any:
        value = (await self._serve(owner, worker, outcome)).result()
        if isinstance(value, Deferred):
            return await maybe_deferred_to_future(value)
        return await self.drive(owner, value) if inspect.iscoroutine(value) else value

    async def _serve(self, owner: object, worker: greenlet, outcome: _Outcome) -> _Outcome:
        """Await whatever a turn waits for, until it has ended."""
        while outcome.halt is _Halt.WAITS:
            try:
                reply = _Outcome(_Halt.RETURNED, await outcome.take())
            except BaseException as error:
                reply = _Outcome(_Halt.RAISED, error)
            self._waiting -= 1
            self._bell.ring()
            outcome = self._switch_in(owner, worker, reply)
        return outcome

    async def _await_turn(self) -> None:
        while self._waiting:
            await self._bell.wait()

    def _hold_back(self, result: Any) -> Any:
        return self._bell.listen().addCallback(lambda _: self._hold_back(result)) if self._waiting else result

    def _begin(self, owner: object, function: Callable[[], Any]) -> tuple[greenlet, _Outcome]:
        # Greenlets are reused, because a new one costs as much as a short callback.
        worker = self._idle.pop() if self._idle else greenlet(_work)
        self.begun += 1
        INHERITED_OWNER.set(owner)
        return worker, self._switch_in(owner, worker, [function])

    def _switch_in(self, owner: object, worker: greenlet, message: object) -> _Outcome:
        outer = self._running, self.owner
        worker.parent = here = getcurrent()
        worker.gr_context = here.gr_context
        self._running, self.owner = worker, owner
        try:
            outcome: _Outcome = worker.switch(message)
        finally:
            self._running, self.owner = outer
        if outcome.halt is _Halt.WAITS:
            self._waiting += 1
        else:
            self._idle.append(worker)
        return outcome

    def close(self) -> None:
        """End the greenlets that wait for work."""
        self._idle.clear()


def _work(box: list[Callable[[], Any]]) -> None:
    while True:
        box = _switch_out(_attempt(box.pop()))


def _attempt(function: Callable[[], Any]) -> _Outcome:
    try:
        return _Outcome(_Halt.RETURNED, function())
    except GreenletExit:
        raise
    except BaseException as error:
        return _Outcome(_Halt.RAISED, error)


def _switch_out(outcome: _Outcome) -> Any:
    parent = getcurrent().parent
    assert parent is not None
    return parent.switch(outcome)
