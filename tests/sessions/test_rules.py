"""The rules of sessions that need no crawl, as tables."""

import json

import pytest
from scrapy import Request

from scrapy_bcache.model.notes import Step, StepKind
from scrapy_bcache.model.patterns import matches
from scrapy_bcache.sessions import steps
from scrapy_bcache.sessions.cookies import is_infrastructure
from scrapy_bcache.sessions.habits import Habits
from scrapy_bcache.sessions.order import Comparison, Made, StepLog
from scrapy_bcache.sessions.steps import Evidence

POST = {"method": "POST", "may_change_state": True}
SID = {"cookies": ["sid"]}
RANDOM_A, RANDOM_B, RANDOM_C = (letter * 16 + b"1" for letter in (b"a", b"b", b"c"))

# What is known of a request; the kind of step that it is; whether BCACHE_IGNORE_COOKIES = ["*"] excuses it.
STEPS = {
    "a plain GET": ({}, None, None),
    "a GET in a session": (SID, None, None),
    "a PUT with no cookie": ({"method": "PUT", "may_change_state": True}, StepKind.WRITE, False),
    "a pipeline's PUT": ({"method": "PUT", "may_change_state": True, "is_from_pipeline": True}, None, None),
    "an anonymous POST": (POST, None, None),
    "a POST with a cookie": (POST | SID, StepKind.POST, True),
    "a safe POST with a cookie": ({"method": "POST"} | SID, None, None),
    "a POST with an API key": (POST | {"has_credentials": True}, StepKind.POST, False),
    "a POST that redirects": (POST | {"is_redirect": True}, StepKind.POST, False),
    "a login": (POST | SID | {"has_password": True}, StepKind.LOGIN, False),
    "a login by GET": (SID | {"has_password": True, "changed_cookies": {"sid": RANDOM_A}}, StepKind.LOGIN, False),
    "a chosen currency": ({"cookies": ["cur"], "changed_cookies": {"cur": b"EUR"}}, StepKind.COOKIE, True),
    "a link from an e-mail": (
        SID | {"changed_cookies": {"sid": RANDOM_A}, "leads_elsewhere": True},
        StepKind.REDIRECT,
        False,
    ),
    "a logout that keeps the cookie": (
        SID | {"leads_elsewhere": True, "is_after_login": True},
        StepKind.REDIRECT,
        True,
    ),
    "a choice that leads back": (SID | {"leads_elsewhere": True, "leads_back": True}, StepKind.REDIRECT, True),
    "a moved product": (SID | {"leads_elsewhere": True}, None, None),
    "a click in a browser": ({"acts_in_browser": True}, StepKind.ACTION, False),
}


@pytest.mark.parametrize(("evidence", "kind", "is_excused"), STEPS.values(), ids=STEPS)
def test_which_requests_are_steps(evidence, kind, is_excused):
    step = steps.step_of("abc", Evidence(**evidence))
    assert (step and step.kind, step and steps.is_excused(step, ["*"])) == (kind, is_excused)


def test_a_choice_is_part_of_its_step_and_a_random_value_is_not():
    def step_id(value):
        return steps.step_of("abc", Evidence(cookies=["c"], changed_cookies={"c": value})).id

    assert step_id(b"EUR") != step_id(b"USD")
    assert step_id(RANDOM_A) == step_id(RANDOM_B)


@pytest.mark.parametrize(
    ("url", "target", "leads_elsewhere"),
    [
        ("http://shop.example/logout", "http://shop.example/", True),
        ("http://shop.example/tea", "https://www.shop.example/tea/", False),
        ("http://shop.example/p/12", "http://shop.example/p/12-green-tea", False),
        ("http://shop.example/?lang=de", "http://shop.example/", True),
    ],
)
def test_where_a_redirect_leads(url, target, leads_elsewhere):
    assert steps.leads_elsewhere(url, target) is leads_elsewhere


@pytest.mark.parametrize(
    ("query", "only_reads"),
    [
        ("{ shoes { id } }", True),
        ("# all of them\nquery Shoes { shoes { id } }", True),
        ("mutation { buy { id } }", False),
        ("green tea", False),
        (" ".join(f"#tag{n}" for n in range(5000)), False),
    ],
    ids=["bare", "comment", "mutation", "a search", "hash tags"],
)
def test_a_graphql_query_only_reads(query, only_reads):
    request = Request("http://shop.example/api", method="POST", body=json.dumps({"query": query}))
    assert steps.may_change_state(request, safe_posts=()) is not only_reads
    assert not steps.may_change_state(request, safe_posts=["*/api"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("__cf_bm", True), ("AWSALBCORS", True), ("_ga_X1", True), ("PHPSESSID", False), ("_gallery", False)],
)
def test_which_cookies_are_not_the_applications(name, expected):
    assert is_infrastructure(name) is expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("*", "", True),
        ("sid", "sid2", False),
        ("*/search?*", "http://h/search?q=[1]", True),
        ("*/search?*", "http://h/searchXq", False),
        ("a*a", "a", False),
        ("*a" * 30 + "b", "a" * 10_000, False),
    ],
    ids=range(6),
)
def test_a_star_is_all_that_is_special_in_a_pattern(pattern, text, expected):
    assert matches(pattern, text) is expected


# Each response as the cookie's value that it was sent with and the one that it sets; and which of them are changes.
HABITS = {
    "a first cookie": ([(None, RANDOM_A), (RANDOM_A, RANDOM_A)], [True, False]),
    "requests that race for it": ([(None, RANDOM_A), (None, RANDOM_B)], [True, False]),
    "a rolling session": ([(None, RANDOM_A), (RANDOM_A, RANDOM_B), (RANDOM_B, RANDOM_C)], [True, True, False]),
    "two currencies in a row": ([(None, b"USD"), (b"USD", b"EUR"), (b"EUR", b"GBP")], [True, True, True]),
    "a counter": ([(None, b"1"), (b"1", b"2"), (b"2", b"3"), (b"3", b"4")], [True, True, True, False]),
}


@pytest.mark.parametrize(("responses", "expected"), HABITS.values(), ids=HABITS)
def test_a_cookie_that_is_renewed_all_the_time_is_no_change(responses, expected):
    habits = Habits()
    changes = [habits.changes({"c": sent} if sent else {}, {"c": given}) for sent, given in responses]
    assert list(map(bool, changes)) == expected


# A page came after the steps "a" and "b", and before "c". The steps made now; what it waits for; whether it is lost.
@pytest.mark.parametrize(
    ("made", "awaited", "has_strayed"),
    [
        ("", "b", False),
        ("b", "a", False),
        ("ab", None, False),
        ("ba", None, False),
        ("cab", None, False),
        ("abx", None, True),
    ],
)
def test_a_page_comes_after_the_same_steps_in_any_order_and_after_no_new_one(made, awaited, has_strayed):
    earlier = [Made(Step(page, StepKind.POST), moment) for page, moment in {"a": 1, "b": 2, "c": 4}.items()]
    log = StepLog()
    comparison = Comparison(earlier, log)
    for page in made:
        log.add(Step(page, StepKind.POST), log.tick())
    assert (comparison.awaited(moment=3), comparison.has_strayed()) == (awaited, has_strayed)
