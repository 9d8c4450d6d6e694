"""When a query counts as broken."""

import random

import pytest

from scrapy_bcache.monitoring.health.checks import Check, Score, State
from scrapy_bcache.monitoring.health.judging import Observation, judge

BROKEN, SOUND = State.BROKEN, State.SOUND


def score(matched, pages):
    return Score(pages, pages - matched, pages - matched)


def states(*crawls):
    """Each crawl is (matched, pages), followed by the same for the new pages among them if there are any."""
    check, found = Check("shop", "parse", ("css b",)), []
    for when, (matched, pages, *new) in enumerate(crawls):
        seen = Observation(check, now=score(matched, pages), on_new_pages=score(*new or (0, 0)))
        check = judge(check, seen, when)
        found.append(check.state)
    return found


@pytest.mark.parametrize(
    "crawls",
    [
        [(59, 59), (20, 59)],
        [(57, 59), (0, 59)],
        [(1, 1), (1, 1), (0, 1)],
        [(200, 200), (200, 205, 0, 5)],  # only the new pages have the new template
        [(200, 200), (0, 1, 0, 1), (0, 1, 0, 1), (0, 1, 0, 1)],  # and they come one at a time
        [(100, 100), (88, 100), (80, 100), (70, 100)],
    ],
)
def test_these_break_in_the_last_crawl(crawls):
    assert states(*crawls) == [SOUND] * (len(crawls) - 1) + [BROKEN]


@pytest.mark.parametrize(
    "crawls",
    [
        [(30, 59), (0, 59)],
        [(1, 1), (0, 1)],  # one success is no standard
        [(59, 59), (56, 59)],
        [(19, 20), (0, 1), (0, 1), (0, 1)],  # the last page has no link to a next one
        [(20, 59), (20, 59), (59, 59), (20, 59)],  # a week in which everything was on sale
        [(0, 59), (0, 59)],
    ],
)
def test_these_are_no_alarm(crawls):
    assert BROKEN not in states(*crawls)


def test_a_query_stays_broken_until_it_does_as_usual():
    found = states((200, 200), (200, 210, 0, 10), (200, 210), (4, 4), (209, 210))
    assert found == [SOUND, BROKEN, BROKEN, BROKEN, SOUND]


def test_a_field_that_is_absent_at_random_seldom_raises_an_alarm():
    rng, alarms = random.Random(1), 0
    for _ in range(300):
        rate, pages = rng.choice([0.3, 0.6, 0.8, 0.9, 0.97]), rng.choice([20, 60, 200])
        alarms += BROKEN in states(*((sum(rng.random() < rate for _ in range(pages)), pages) for _ in range(10)))
    assert alarms <= 9
