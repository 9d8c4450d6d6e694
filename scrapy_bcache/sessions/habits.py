"""Tell a cookie that a page has changed from one that the site is in the habit of setting. This reads no storage."""

import re
from collections import Counter

from ..model.keys import TOKEN
from .cookies import CookieValues

DIGITS = re.compile(r"\d+")
TIMESTAMP = re.compile(rb"\d{9}")
MAX_NAMES = 1000
# After so many replacements a cookie may count as one that is renewed all the time. A plain value needs more, since
# two currencies may well be chosen in a row.
RENEWALS_OF_RANDOM_VALUE = 1
RENEWALS_OF_PLAIN_VALUE = 2


def looks_random(value: bytes) -> bool:
    """Return whether a cookie's value would be another if the same page were fetched again."""
    return bool(TOKEN.search(value) or TIMESTAMP.search(value))


class Habits:
    """What one site has done with the cookies of one jar so far."""

    def __init__(self) -> None:
        self._last_set: dict[str, bytes] = {}
        self._responses = 0
        self._first_set_at: dict[str, int] = {}  # by the count of responses
        self._replacements: Counter[str] = Counter()

    def changes(self, sent: CookieValues, given: CookieValues) -> CookieValues:
        """Take in one response, and return those of the cookies that it has set which may have changed the session.

        `/currency?c=EUR` changes `currency`. The first page of a visit changes `sid`, since it may be a login too. But
        a `sid` that every page renews is no change, and nor is the one that each of several first requests is given.
        """
        changed = {}
        for name, value in given.items():
            if sent.get(name) == value:
                continue
            family = DIGITS.sub("", name)  # `seen12` and `seen13` are one habit
            if not self._is_routine(family, value, was_sent=name in sent, name=name):
                changed[name] = value
            self._note(family, name, value)
        self._responses += 1
        return changed

    def _is_routine(self, family: str, value: bytes, was_sent: bool, name: str) -> bool:
        if family not in self._first_set_at:
            return False
        has_raced_another = not was_sent and name in self._last_set
        if has_raced_another and (looks_random(value) or value == self._last_set[name]):
            return True
        needed = RENEWALS_OF_RANDOM_VALUE if looks_random(value) else RENEWALS_OF_PLAIN_VALUE
        # It is routine if most responses since have replaced it: 6 of 10, say, but not 2 of 10.
        replacements = self._replacements[family]
        responses_since = self._responses - self._first_set_at[family] - 1
        return replacements >= needed and 2 * replacements > responses_since

    def _note(self, family: str, name: str, value: bytes) -> None:
        if family in self._first_set_at:
            self._replacements[family] += 1
        elif len(self._first_set_at) < MAX_NAMES:
            self._first_set_at[family] = self._responses
        if name in self._last_set or len(self._last_set) < MAX_NAMES:
            self._last_set[name] = value
