"""The key rules, with no crawl and no storage."""

from urllib.parse import urlparse

import pytest
from scrapy import Request
from scrapy.http import JsonRequest

from scrapy_bcache.keys import conditions as rules
from scrapy_bcache.keys.conditions import Conditions
from scrapy_bcache.keys.request import Identity, KeyRules
from scrapy_bcache.keys.trail import Jar, Reply, Trail, follow, is_step, parse_set_cookie
from scrapy_bcache.policy import Head

URL = "http://shop.test/"
TOKEN, OTHER_TOKEN = "a" * 32, "b" * 32


def key(request, **key_rules):
    return Identity(request, KeyRules(**key_rules)).chosen


def multipart(boundary, **fields):
    parts = (f'--{boundary}\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in fields.items())
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    return Request(URL, method="POST", body="".join(parts) + f"--{boundary}--", headers=headers)


@pytest.mark.parametrize(
    "other",
    [
        Request(URL + "?q=1"),
        Request(URL, method="POST"),
        Request(URL, headers={"Authorization": "x"}),
        Request(URL, headers={"Accept": "application/json"}),
        Request(URL, cookies={"a": "1"}),
        Request(URL, meta={"cookiejar": 1}),
        Request(URL, meta={"bcache_user": "ann"}),
        Request(URL, meta={"country": "fr"}),
        Request(URL.replace("//", "//ann:x@")),
    ],
    ids=["query", "method", "credential", "accept", "cookie", "jar", "user", "meta", "userinfo"],
)
def test_what_a_request_asks_for_and_who_asks_count(other):
    assert key(other, key_meta=("country",)) != key(Request(URL), key_meta=("country",))


def test_how_a_request_travels_does_not_count():
    headers = {"Referer": URL, "User-Agent": "x", "Sec-Fetch-Mode": "x", "Accept-Language": "en"}
    assert key(Request(URL + "#part", headers=headers, meta={"proxy": "x"})) == key(Request(URL))


def test_a_multipart_boundary_does_not_count():
    assert key(multipart("one", q="a")) == key(multipart("two", q="a")) != key(multipart("two", q="b"))


@pytest.mark.parametrize(
    "make",
    [
        lambda ts, q: Request(f"{URL}?t%73={ts}&q={q}"),
        lambda ts, q: Request(URL, method="POST", body=f"q={q}&ts={ts}"),
        lambda ts, q: JsonRequest(URL, data={"ts": ts, "inner": {"ts": q}}),
        lambda ts, q: multipart(f"b{ts}", ts=ts, q=q),
    ],
    ids=["query", "form", "json", "multipart"],
)
def test_an_ignored_parameter_does_not_count_and_the_others_do(make):
    first, later, other = (key(make(*given), ignored_params=frozenset(["ts"])) for given in ("1a", "2a", "1b"))
    assert first == later != other


def test_only_headers_that_browsers_do_not_send_are_credentials():
    assert not Identity(Request(URL, headers={"X-Requested-With": "x", "Accept": "x"})).credentials
    assert Identity(Request(URL, headers={"X-Clave": "x"})).credentials


def test_which_requests_are_steps():
    assert is_step("POST", "", has_cookies=True, is_redirect=False)
    assert is_step("PUT", "", has_cookies=False, is_redirect=True)
    assert is_step("GET", "user=a&password=b", has_cookies=True, is_redirect=False)
    assert not is_step("POST", "", has_cookies=False, is_redirect=False)
    assert not is_step("GET", "compass=1", has_cookies=True, is_redirect=True)


def reply(*cookies, place="p", mark="A", step=False, redirect=False, url=URL):
    given = [parse_set_cookie(cookie, urlparse(url)) for cookie in cookies]
    return Reply(urlparse(url), place, place, mark, redirect, step, True, given)


def trail_of(*replies):
    trail = Trail("A")
    for one in replies:
        trail = Trail.unpack(follow(trail, one).pack())
    return trail


def test_descendants_have_their_steps_in_order_and_nothing_of_other_ancestors():
    ann, bob, page = reply(place="ann", step=True), reply(place="bob", step=True), reply(place="page")
    assert trail_of(ann, page).steps == trail_of(page, ann).steps != ""
    assert len({trail_of(*path).steps for path in ([], [ann], [bob], [ann, bob], [bob, ann], [ann, ann])}) == 6


def test_a_trail_holds_no_token_and_drops_removed_cookies():
    assert TOKEN not in repr(trail_of(reply(f"sid={TOKEN}")))
    assert trail_of(reply("a=1"), reply("a=; Expires=Thu, 01 Jan 1970 00:00:00 GMT")).cookies == ()


def conditions_of(*replies, url=URL):
    trail = trail_of(*replies)
    cookies = rules.cookies_of(trail, Jar(), urlparse(url), [])
    return Conditions(rules.carried(cookies, cookies, "", str))


def fits(stored, asked, **headers):
    head = Head(200, [(name.replace("_", "-"), value) for name, value in headers.items()], "html")
    head.notes.update(crawl="A", **rules.record(stored, head, urlparse(URL), str))
    assert not rules.differences(stored, head, urlparse(URL))
    return not rules.differences(asked, head, urlparse(URL))


def test_a_short_value_counts_by_value_where_it_is_sent():
    euros = conditions_of(reply("c=EUR"))
    assert fits(euros, conditions_of(reply("c=EUR", mark="B")))
    assert not fits(euros, conditions_of(reply("c=USD")))
    assert not fits(euros, conditions_of()) and not fits(conditions_of(), euros)
    assert not fits(euros, conditions_of(reply("c=USD")), set_cookie="c=EUR")
    assert fits(conditions_of(), conditions_of(reply("c=USD; Path=/other"), reply("d=1", url="http://other.test/")))


@pytest.mark.parametrize("header", [{"vary": "Cookie"}, {"cache_control": "private"}, {"cache_control": "no-store"}])
def test_a_token_counts_only_where_the_response_says_so_and_then_by_its_crawl(header):
    stored, by_chance = conditions_of(reply(f"t={TOKEN}")), conditions_of(reply(f"t={OTHER_TOKEN}", place="q"))
    other_crawl = conditions_of(reply(f"t={TOKEN}"), reply(f"t={OTHER_TOKEN}", mark="B", redirect=True))
    assert fits(stored, other_crawl) and fits(stored, conditions_of())
    assert fits(stored, by_chance, **header)
    assert not fits(stored, other_crawl, **header) and not fits(stored, conditions_of(), **header)


def test_a_short_value_that_the_page_itself_replaces_counts_like_a_token():
    stored = conditions_of(reply("n=1"))
    assert fits(stored, conditions_of(reply("n=2", place="q")), set_cookie="n=3")
    assert not fits(stored, conditions_of(reply("n=2", mark="B")), set_cookie="n=3")


def test_the_jars_steps_are_the_same_in_any_order():
    jars = Jar(), Jar()
    for jar, order in zip(jars, ("ab", "ba"), strict=True):
        for steps in order:
            jar.receive(reply(step=True), steps)
    assert jars[0].steps == jars[1].steps != Jar().steps
