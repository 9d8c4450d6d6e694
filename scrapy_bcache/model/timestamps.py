"""Recognise a URL that has the time in it, and so can never be found in the cache again."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone
from urllib.parse import parse_qsl

# Seconds since 1970, perhaps followed by the digits of a fraction: JavaScript's `Date.now()` gives three.
EPOCH_TIME = re.compile(r"(?P<seconds>\d{10})(?:\.\d+|\d{3}|\d{6}|\d{9})?")
# A date alone doesn't count. It usually chooses the page, as in `/agenda?day=2024-05-01`.
CALENDAR_TIME = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)[T _]?(\d\d):?(\d\d):?(\d\d)")
# A product's number may have ten digits too, but it is unlikely to be this near to the present.
NEAR_SECONDS = 2 * 86_400


def timestamp_parameters(url: str, now: float) -> list[str]:
    """Return the names of a URL's parameters that hold about the present time, such as `_` in `?_=1700000000123`."""
    query = url.partition("#")[0].partition("?")[2]
    return [name for name, value in parse_qsl(query) if _is_near(_seconds_in(value), now)]


def advice(names: Sequence[str]) -> str:
    """Say what to do about the parameters that `timestamp_parameters` has found."""
    return (
        f"The URLs have the time in {', '.join(names)}, so no two crawls ask for the same ones. "
        f"If the pages don't depend on it, set BCACHE_IGNORE_PARAMS = {list(names)!r} and crawl again."
    )


def _seconds_in(value: str) -> float | None:
    if epoch_time := EPOCH_TIME.fullmatch(value):
        return float(epoch_time["seconds"])
    if calendar_time := CALENDAR_TIME.match(value):
        year, month, day, hour, minute, second = map(int, calendar_time.groups())
        try:
            return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
        except ValueError:
            return None
    return None


def _is_near(seconds: float | None, now: float) -> bool:
    return seconds is not None and abs(seconds - now) < NEAR_SECONDS
