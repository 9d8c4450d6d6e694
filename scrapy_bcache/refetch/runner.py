"""Run the user's code so that it can wait for a download in the middle of an ordinary function call.

The code runs in a greenlet, one turn at a time. A turn is what Python runs without a break anyway: a plain call, or a
coroutine from one `await` to the next. While a turn is waiting no other begins, so nobody sees it half done.
"""

import asyncio
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from greenlet import GreenletExit, getcurrent, greenlet
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ..runtime.waiting import Event

T = TypeVar("T")


class Stalled(TimeoutError):
    """What a turn waits for hasn't come in time. It may depend on code that is held back until that turn ends."""


class _Halt(Enum):
    RETURNED = auto()
    RAISED = auto()
    WAITS = auto()


class _Report:
    """How a turn has halted, with its result, its exception or what it waits for. The end of a wait is told so too.

    That value is given away once. An idle greenlet still has its last report, and a traceback has the frames that
    passed it on, so keeping the value would keep a response alive. Scrapy pauses a crawl that holds too many.
    """

    __slots__ = ("_value", "halt")

    def __init__(self, halt: _Halt, value: Any) -> None:
        self.halt = halt
        self._value = value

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


class Runner:
    """The turns of one crawl's callbacks, spider middlewares and pipelines.

    `call` and `drive` run the user's code in turns. Somewhere below that code, `wait` suspends the turn for a download.

    To the user's code, such a wait must look like a slow call that has blocked the reactor. So if a task is cancelled
    meanwhile, as by `asyncio.timeout`, its code goes on as it would have, and is cancelled at its next `await`.
    """

    def __init__(self) -> None:
        self._running: greenlet | None = None
        self._idle: list[greenlet] = []
        self._waiting = 0  # the turns that are suspended; while there is one, no other may begin
        self._changed = Event()  # fires when what a turn waits for has come, and when that turn goes on

    @property
    def can_wait(self) -> bool:
        """Whether the calling code is in a turn, and not in a signal handler or in a task or thread of its own."""
        return getcurrent() is self._running

    @property
    def is_holding(self) -> bool:
        """Whether a turn is waiting for a download, so that none of the user's code runs."""
        return self._waiting > 0

    def wait(self, coroutine: Coroutine[Any, Any, T], seconds: float) -> T:
        """Suspend the running turn for the result of a coroutine. Raise Stalled if that takes over some seconds."""
        return _switch_out(_Report(_Halt.WAITS, (coroutine, seconds))).result()  # type: ignore[no-any-return]

    def call(self, function: Callable[[], Any]) -> Any:
        """Call a callback. Return its result if that is there at once, and otherwise a coroutine that gives it."""
        if self._waiting:
            return self._call_later(function)
        worker, report = self._begin(function)
        if report.halt is _Halt.WAITS or report.has(types.CoroutineType):
            return self._complete(worker, report)
        return report.result()

    @types.coroutine
    def drive(self, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
        """Await something, running each stretch of it as a turn.

        This does by hand what `await` does: it passes out whatever the awaitable yields, and sends or throws in the
        answer. So it is a generator, in which `yield from x.__await__()` stands for `await x`.
        """
        stretches = awaitable.__await__()
        stretch: Callable[[], Any] = partial(stretches.send, None)
        while True:
            is_cancelled = False
            if self._waiting:
                is_cancelled = yield from self._wait_while(lambda: self._waiting).__await__()
            worker, report = self._begin(stretch)
            del stretch  # it may hold the exception that is about to come back
            if report.halt is _Halt.WAITS:
                report = yield from self._serve(worker, report).__await__()
            if is_cancelled:
                _cancel_again()
            if report.halt is _Halt.RAISED and report.has(StopIteration):
                return report.take().value  # type: ignore[no-any-return]
            value = report.result()
            if isinstance(value, Deferred):
                # A Deferred shows its result only while it calls back, so the waiting has to happen before that.
                value.addBoth(self._hold_back)
            try:
                stretch = partial(stretches.send, (yield value))
            except BaseException as error:
                stretch = partial(stretches.throw, error)

    async def _call_later(self, function: Callable[[], Any]) -> Any:
        while self._waiting:
            await self._changed.wait()
        return await self._complete(*self._begin(function))

    async def _complete(self, worker: greenlet, report: _Report) -> Any:
        value = (await self._serve(worker, report)).result()
        if isinstance(value, Deferred):
            return await maybe_deferred_to_future(value)
        return await self.drive(value) if inspect.iscoroutine(value) else value

    async def _serve(self, worker: greenlet, report: _Report) -> _Report:
        """Await whatever a turn waits for, until it has ended."""
        is_cancelled = False
        while report.halt is _Halt.WAITS:
            replies: list[_Report] = []  # from the coroutine and from the timer; the first counts
            coroutine, seconds = report.take()
            timer = call_later(seconds, self._reply, Stalled(f"no answer within {seconds:g} seconds"), replies)
            deferred_from_coro(coroutine).addBoth(self._reply, replies)
            is_cancelled |= await self._wait_while(partial(_is_empty, replies))
            if not replies[0].has(Stalled):
                timer.cancel()
            self._waiting -= 1
            self._changed.fire()
            report = self._switch_in(worker, replies[0])
        if is_cancelled:
            _cancel_again()
        return report

    def _reply(self, result: Any, replies: list[_Report]) -> None:
        value = result.value if isinstance(result, Failure) else result
        halt = _Halt.RAISED if isinstance(value, BaseException) else _Halt.RETURNED
        replies.append(_Report(halt, value))
        self._changed.fire()

    async def _wait_while(self, is_busy: Callable[[], object]) -> bool:
        """Wait, even if the task is cancelled meanwhile. Return whether it was."""
        is_cancelled = False
        while is_busy():
            try:
                await self._changed.wait()
            except asyncio.CancelledError:
                is_cancelled = True
        return is_cancelled

    def _hold_back(self, result: Any) -> Any:
        """Keep a Deferred from going on with its result for as long as a turn is suspended."""
        if not self._waiting:
            return result
        return self._changed.next().addCallback(lambda _: self._hold_back(result))

    def _begin(self, function: Callable[[], Any]) -> tuple[greenlet, _Report]:
        # Greenlets are reused, because a new one costs as much as a short callback.
        worker = self._idle.pop() if self._idle else greenlet(_work)
        return worker, self._switch_in(worker, [function])

    def _switch_in(self, worker: greenlet, message: object) -> _Report:
        outer = self._running
        worker.parent = here = getcurrent()
        worker.gr_context = here.gr_context
        self._running = worker
        try:
            report: _Report = worker.switch(message)
        finally:
            self._running = outer
        if report.halt is _Halt.WAITS:
            self._waiting += 1
        else:
            worker.gr_context = None  # it may have the sender, and so the crawl
            self._idle.append(worker)
        return report

    def close(self) -> None:
        """End the greenlets that wait for work."""
        self._idle.clear()


def _is_empty(replies: list[_Report]) -> bool:
    return not replies


def _cancel_again() -> None:
    """Cancel the running task at its next `await`, unless its code has taken the cancellation back by now."""
    task: Any = asyncio.current_task()
    if not hasattr(task, "cancelling"):  # Python 3.10, where none is taken back
        task.cancel()
    elif task.cancelling():
        task.uncancel()
        task.cancel()


def _work(box: list[Callable[[], Any]]) -> None:
    """Run one turn after another. Each comes in a list and is taken out, so that an idle greenlet doesn't hold it."""
    while True:
        box = _switch_out(_attempt(box.pop()))


def _attempt(function: Callable[[], Any]) -> _Report:
    try:
        return _Report(_Halt.RETURNED, function())
    except GreenletExit:
        raise
    except BaseException as error:
        return _Report(_Halt.RAISED, error)


def _switch_out(report: _Report) -> Any:
    parent = getcurrent().parent
    assert parent is not None
    return parent.switch(report)
