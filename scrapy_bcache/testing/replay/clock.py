"""Give the spider the time of the crawl.

A spider that asks for `/agenda/TODAY` must find that page tomorrow too. So while it is imported and started, the clock
shows when the crawl began. In a callback it shows when that page was fetched, which may be after midnight. Each of
these is a `Moment`.

A timestamp in an item must be the same in every replay, but a clock that stands still would hang a spider that waits
for it, and make one that measures its speed divide by zero. So a moment goes on by one microsecond each time that it
is read, by the length of each sleep, and by whole seconds for code that does nothing but read it.

Only the project's code and the libraries that it calls get this clock. Scrapy and the cache keep the real one.
"""

import asyncio
import os
import re
import sys
import time
import zlib
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ... import upstream
from .variables import environment

MICROSECONDS = 1_000_000  # in a second
# Code is waiting for the clock if it has yielded nothing for so many readings, or for a few over so many real seconds.
WAITING_READINGS = 20_000
WAITING_SECONDS = 3
MAX_SLEEP_SECONDS = 1  # of real time, where no site is there to be polite to
MAX_LAG_SECONDS = 30  # behind the real time, where a site may check the time in a request
# A page that the crawl got from the cache has a moment just after the start. These are in microseconds.
START_TICKS = 1000  # are left for the readings of the start's own moment
SPREAD_OF_HITS = 400_000

# The packages that need the real time for their delays, expiries and logs.
PLUMBING = frozenset({"scrapy", "scrapy_bcache", "twisted", "asyncio", "logging", "pdb", "pluggy", "_pytest"})

# A time as `isoformat` writes it, from the seconds on, and a count of seconds or of their fractions since 1970.
CALENDAR_SECONDS = re.compile(r"(?<=\d:)(?P<seconds>\d\d)\.(?P<fraction>\d{6}|\d{3})(?!\d)")
EPOCH_COUNT = re.compile(r"(?<![\d.])(?P<whole>\d{10}(?:\d{3}){0,3})(?P<fraction>\.\d+)?(?!\d)")


@dataclass(frozen=True)
class ClockSetting:
    """What the spider's clock shows."""

    start: float  # when the crawl began, in seconds since 1970
    time_zone: str | None = None  # as a value of TZ; None for this machine's
    stands_still: bool = False  # at `start`, as it did for recordings of format 1


class Moment:
    """The clock of one page, or of the spider's start."""

    def __init__(self, seconds: float) -> None:
        self._base = round(seconds * MICROSECONDS)
        # A recording keeps this to the microsecond. Any finer part could be rounded the other way there.
        self.seconds = self._base / MICROSECONDS
        self.was_read = False
        self._ticks = 0  # microseconds since the base
        self._idle_readings = 0
        self._idle_since = 0.0

    def read(self) -> int:
        """Return the time in microseconds since 1970."""
        if self._is_waited_for():
            self.skip(1)
        self.was_read = True
        self._ticks += 1
        return self._base + self._ticks - 1

    def skip(self, seconds: float) -> None:
        """Let some time pass."""
        self._base += self._ticks + round(seconds * MICROSECONDS)
        self._ticks = 0

    def note_progress(self) -> None:
        """Note that the spider has yielded something, and so isn't waiting for the clock."""
        self._idle_readings = 0

    def _is_waited_for(self) -> bool:
        self._idle_readings += 1
        if self._idle_readings == 1:
            self._idle_since = time.monotonic()
        if self._idle_readings > WAITING_READINGS:
            return True
        return self._idle_readings > 2 and time.monotonic() - self._idle_since > WAITING_SECONDS

    def without_ticks(self, text: str) -> str:
        """Return an item's text in which each time that this moment has given is the first of them.

        An edit that reads the clock once more would otherwise move every later timestamp by a microsecond.
        """
        if not self.was_read:
            return text
        text = CALENDAR_SECONDS.sub(self._first_calendar_time, text)
        return EPOCH_COUNT.sub(self._first_epoch_count, text)

    def _first_calendar_time(self, found: "re.Match[str]") -> str:
        digits = len(found["fraction"])
        unit = 10 ** (6 - digits)  # in microseconds
        minute, within_minute = divmod(self._base, 60 * MICROSECONDS)
        written = minute * 60 * MICROSECONDS + int(found["seconds"] + found["fraction"]) * unit
        if not self._has_given(written, unit):
            return found[0]
        seconds, microseconds = divmod(within_minute, MICROSECONDS)
        return f"{seconds:02}.{microseconds // unit:0{digits}}"

    def _first_epoch_count(self, found: "re.Match[str]") -> str:
        per_second = 10 ** (len(found["whole"]) - 10)
        written = round(float(found[0]) / per_second * MICROSECONDS)
        unit = 1 if found["fraction"] else max(MICROSECONDS // per_second, 1)
        if not self._has_given(written, unit):
            return found[0]
        if found["fraction"]:
            return repr(self._base * per_second / MICROSECONDS)
        return str(self._base * per_second // MICROSECONDS)

    def _has_given(self, microseconds: int, unit: int) -> bool:
        """Return whether a time, which has been rounded down to a unit, is one of this moment's readings."""
        return self._base - unit <= microseconds <= self._base + self._ticks


class Clock:
    """The spider's clock in one replay."""

    def __init__(self, setting: ClockSetting, is_online: bool) -> None:
        self._setting = setting
        self._is_online = is_online
        self.start = Moment(setting.start)
        # Each page's code runs in tasks of its own, and a task inherits the moment of the one that has started it.
        self._current = ContextVar("moment", default=self.start)

    def moment_for(self, request: str, fetched: float | None) -> Moment:
        """Return the moment of a page, given its request as text and the time at which it was fetched, if known."""
        if fetched is not None and fetched > self._setting.start:
            return Moment(fetched)
        if self._is_online:
            return Moment(time.time())
        # The crawl has got this page from the cache at once. Its moment differs from the start's and the other pages'.
        microseconds = START_TICKS + zlib.crc32(request.encode(errors="replace")) % SPREAD_OF_HITS
        return Moment(self._setting.start + microseconds / MICROSECONDS)

    def enter(self, moment: Moment) -> None:
        """Show this moment to the code that the present task runs from now on."""
        self._current.set(moment)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Put this clock in the place of the real one."""
        self._real_sleep = time.sleep
        self._real_async_sleep = asyncio.sleep
        with ExitStack() as stack:
            stack.enter_context(_time_zone(self._setting.time_zone))
            stack.enter_context(upstream.clock_read_from(self._nanoseconds))
            stack.enter_context(upstream.replaced(time, "sleep", self._sleep))
            stack.enter_context(upstream.replaced(asyncio, "sleep", self._async_sleep))
            yield

    def _nanoseconds(self, real: int, caller: FrameType) -> int:
        if not _works_for_project(caller):
            return real
        if self._setting.stands_still:
            return round(self._setting.start * MICROSECONDS) * 1000
        shown = self._current.get().read() * 1000
        if self._is_online and real - shown > MAX_LAG_SECONDS * 10**9:
            return real
        return shown

    def _sleep(self, seconds: float) -> None:
        self._real_sleep(self._pass(seconds, sys._getframe(1)))

    def _async_sleep(self, delay: float, result: Any = None) -> Coroutine[Any, Any, Any]:
        return self._real_async_sleep(self._pass(delay, sys._getframe(1)), result)

    def _pass(self, seconds: float, caller: FrameType) -> float:
        """Let the time of a sleep pass on the spider's clock. Return how long it is really to last."""
        if not 0 < seconds < float("inf") or not _works_for_project(caller):
            return seconds
        self._current.get().skip(seconds)
        return seconds if self._is_online else min(seconds, MAX_SLEEP_SECONDS)


def _works_for_project(frame: FrameType | None) -> bool:
    """Return whether a frame is the project's or a library's, or is Python's own and was called from such a one."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in PLUMBING:
            return False
        if package not in sys.stdlib_module_names and package != "time_machine":
            return True
        frame = frame.f_back
    return False


def local_time_zone() -> str | None:
    """Return this machine's time zone as a value of TZ. Unlike an offset from UTC, that knows about summer time."""
    if zone := os.environ.get("TZ", "").removeprefix(":"):
        return zone.rpartition("zoneinfo/")[2]
    file = os.path.realpath("/etc/localtime")
    if "zoneinfo/" in file:
        return file.rpartition("zoneinfo/")[2]
    try:
        with open(file, "rb") as rules:  # The last line of such a file is its present rule, in the form of TZ.
            return rules.read().splitlines()[-1].decode("ascii") or None
    except (OSError, IndexError, UnicodeError):
        return None


@contextmanager
def _time_zone(zone: str | None) -> Iterator[None]:
    if zone is None or not hasattr(time, "tzset"):  # Windows can't change it
        yield
        return
    try:
        with environment({"TZ": zone}):
            time.tzset()
            yield
    finally:
        time.tzset()
