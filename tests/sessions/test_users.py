"""Nobody gets another's page, and credentials stay off the disk."""

import base64
import hashlib
import itertools
import stat
from urllib.parse import parse_qs

import pytest
import scrapy
from scrapy.utils.request import fingerprint

from tests.support import peek
from tests.support.pages import Names, filler, product, spider, starting_with
from tests.support.site import Reply


def whoami(seen):
    basic = seen.headers.get("Authorization", "").removeprefix("Basic ")
    name = (
        seen.cookies.get("user") or seen.headers.get("X-Api-Key") or base64.b64decode(basic).decode().partition(":")[0]
    )
    return f"<h1>{name or 'nobody'}</h1>"


def names(done):
    return [item["name"] for item in done.items]


def asking(*requests):
    return type("Asking", (Names,), {"start": starting_with(*requests)})


ASK_AS = {
    "authorization": lambda url, who: scrapy.Request(
        url, headers={"Authorization": b"Basic " + base64.b64encode(f"{who}:x".encode())}
    ),
    "http_user": lambda url, who: scrapy.Request(url, meta={"http_user": who, "http_pass": "x"}),
    "header": lambda url, who: scrapy.Request(url, headers={"X-Api-Key": who}),
    "cookies": lambda url, who: scrapy.Request(url, cookies={"user": who}),
    "cookie header": lambda url, who: scrapy.Request(
        url, headers={"Cookie": f"user={who}"}, meta={"dont_merge_cookies": True}
    ),
    "bcache_user": lambda url, who: scrapy.Request(url, cookies={"user": who}, meta={"bcache_user": who}),
}


@pytest.mark.parametrize("way", ASK_AS)
def test_users_are_kept_apart_in_one_crawl_and_in_two(site, crawl, way):
    site["/"] = whoami
    ann, bob, cy = (ASK_AS[way](site.url(), who) for who in ("ann", "bob", "cy"))
    assert names(crawl(asking(ann, bob), CONCURRENT_REQUESTS=1)) == ["ann", "bob"]
    assert names(crawl(asking(cy))) == ["cy"]
    assert names(crawl(Names, start_urls=[site.url()])) == ["nobody"]
    site.take()
    assert (names(crawl(asking(bob))), site.take()) == (["bob"], [])


class Sessions:
    """A site with a login form. `style` is when it gives out its session cookie."""

    def __init__(self, site, style="on login"):
        self.style, self.users, self.numbers = style, {}, itertools.count()
        site["/form"] = lambda seen: self.reply(f"<form>{next(self.numbers)}</form>", None, style == "with the form")
        site["/login"] = self.login
        site["/welcome"] = lambda seen: self.reply("welcome", seen.path[9:], style == "after a redirect")
        site["/me"] = site["/more"] = self.me
        site["/logout"] = Reply("bye", headers={"Set-Cookie": "sid=; Max-Age=0"})

    def reply(self, body, user, sets_cookie, status=200, **headers):
        cookies = [f"track={next(self.numbers)}"]
        if sets_cookie:
            sid = f"s{next(self.numbers)}"
            self.users[sid] = user
            cookies.append(f"sid={sid}")
        return Reply(body, status, {"Set-Cookie": cookies, **headers})

    def login(self, seen):
        user = parse_qs(seen.body.decode())["user"][0]
        if self.style == "with the form":
            self.users[seen.cookies["sid"]] = user
            return Reply("", 302, {"Location": "/welcome"})
        if self.style == "after a redirect":
            return Reply("", 302, {"Location": f"/welcome?{user}"})
        return self.reply("", user, True, 302, Location="/welcome")

    def me(self, seen):
        user = self.users.get(seen.cookies.get("sid"))
        return self.reply(f"<h1>{user or 'nobody'}</h1>{filler(1)}", user, self.style == "rotating")


class LoggingIn(scrapy.Spider):
    name = "login"
    paths = ["/me", "/more"]
    live = False

    async def start(self):
        for user in self.users:
            meta = {"cookiejar": user} if self.users[1:] else {}
            meta |= {"bcache_user": user} if self.live else {}
            request = scrapy.Request(self.origin + "/form", self.log_in, meta=meta, dont_filter=True)
            yield request.replace(meta={**meta, "dont_cache": self.live}, cb_kwargs={"user": user, "meta": meta})

    def log_in(self, response, user, meta):
        body = f"user={user}&password=hunter2&csrf={response.css('form::text').get()}"
        options = {
            "meta": {**meta, "dont_cache": self.live},
            "cb_kwargs": {"paths": self.paths, "meta": meta},
        }
        yield response.follow("/login", self.walk, method="POST", body=body, dont_filter=True, **options)

    def walk(self, response, paths, meta):
        if name := response.css("h1::text").get():
            yield {"name": name}
        if paths:
            rest = {"paths": paths[1:], "meta": meta}
            yield response.follow(paths[0], self.walk, meta=meta, cb_kwargs=rest, dont_filter=True)


@pytest.mark.parametrize("style", ["on login", "rotating", "after a redirect", "with the form"])
def test_form_logins_are_kept_apart_and_replay(site, crawl, compact, style):
    Sessions(site, style)
    for user in ("ann", "bob"):
        assert names(crawl(LoggingIn, origin=site.origin, users=[user])) == [user] * 2
    assert names(crawl(LoggingIn, origin=site.origin, users=["cy", "di"])) == ["cy", "cy", "di", "di"]
    assert compact().pages_trimmed == 0
    assert names(crawl(Names, start_urls=[site.url("/me")])) == ["nobody"]
    site.take()
    assert (names(crawl(LoggingIn, origin=site.origin, users=["ann"])), site.take()) == (["ann"] * 2, [])


def test_a_login_by_query_string_is_a_login(site, crawl):
    site["/enter"] = Reply("", 302, {"Set-Cookie": "user=ann", "Location": "/"})
    site["/"] = whoami
    assert names(crawl(Names, start_urls=[site.url("/enter?name=ann&password=x")])) == ["ann"]
    assert names(crawl(Names, start_urls=[site.url()])) == ["nobody"]


def test_a_logout_ends_the_user(site, crawl):
    Sessions(site)
    done = crawl(LoggingIn, origin=site.origin, users=["ann"], paths=["/me", "/logout", "/me"])
    assert [item["name"] for item in done.scraped] == ["ann", "nobody"]


def test_a_live_login_gets_hits_and_old_cookies_do_not_end_its_session(site, crawl, compact):
    sessions = Sessions(site, "rotating")
    options = {"origin": site.origin, "users": ["ann"], "live": True}
    crawl(LoggingIn, paths=["/me"], **options)
    assert compact().pages_trimmed == 1
    sessions.users.clear()
    site.take()
    assert names(crawl(LoggingIn, **options)) == ["ann", "ann"]
    assert site.take() == ["/form", "/login", "/me", "/more", "/welcome"]  # /me may have set up the session for /more


def test_a_tracking_cookie_on_every_response_costs_no_request(site, crawl, compact):
    numbers = itertools.count()
    links = "".join(f"<a href=/{n % 3}/{n}></a>" for n in range(30))
    for path in ["/", *(f"/{n % 3}/{n}" for n in range(30))]:
        site[path] = lambda seen: Reply(product(0, extra=links), headers={"Set-Cookie": f"t={next(numbers)}"})
    Following = spider(lambda self, r: [{"url": r.url}, *r.follow_all(css="a")], start_urls=[site.url()])
    first = crawl(Following).items
    assert (len(site.take()), compact().pages_trimmed) == (31, 31)
    assert (crawl(Following).items, site.take()) == (first, [])


@pytest.mark.parametrize("header", [{"Vary": "Accept, Cookie"}, {"Cache-Control": "private"}])
def test_a_page_that_varies_by_cookie_counts_the_request_that_set_it(site, crawl, header):
    site["/set"] = lambda seen: Reply("", 302, {"Set-Cookie": f"user={seen.path[5:]}", "Location": "/"})
    site["/"] = lambda seen: Reply(whoami(seen), headers=header)
    for who, requests in ("ann", 2), ("bob", 2), ("ann", 0):
        assert (names(crawl(Names, start_urls=[site.url(f"/set?{who}")])), len(site.take())) == (
            [who],
            requests,
        )


def test_headers_can_be_left_out_of_the_key(site, crawl):
    site["/"] = product(0)
    for nonce in "12":
        crawl(asking(scrapy.Request(site.url(), headers={"X-Nonce": nonce})), BCACHE_IGNORE_HEADERS=["x-nonce"])
    assert site.take() == ["/"]


def test_credentials_never_reach_the_disk(site, crawl, compact, policy):
    site["/"] = "<base href=/b/>" + product(0)
    requests = [
        scrapy.Request(site.url().replace("//", "//ann:sesame@")),
        scrapy.Request(site.url(), headers={"Authorization": "Bearer sesame"}, cookies={"c": "sesame"}),
        scrapy.Request(site.url(), method="POST", body="password=sesame"),
    ]
    # Scrapy's default handler can't connect to a URL with userinfo unless it goes through a proxy.
    site[requests[0].url] = site[site.url()] = site.pages["/"]
    requests[0].meta["proxy"] = site.origin
    assert len(crawl(asking(*requests), password="sesame").items) == 3
    compact()
    disk = peek.everything(policy)
    assert site.url().encode() in disk
    digests = [*map(fingerprint, requests), hashlib.sha256(b"password=sesame").digest()]
    assert not any(
        secret in disk for secret in [b"sesame", *(d[:12] for d in digests), *(d.hex().encode() for d in digests)]
    )


def test_a_policy_is_private_to_its_owner(site, crawl, policy):
    site["/"] = product(0)
    policy.mkdir(parents=True, mode=0o755)
    crawl(Names, start_urls=[site.url()])
    paths = [policy, *policy.rglob("*")]
    assert len(paths) >= 4
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_no_policy_name_or_url_leaves_the_folder(site, crawl, policy, tmp_path):
    site["/"] = product(0)
    hostile = ["../out", "..", ".", str(tmp_path / "absolute"), "a/../../b", "a\\b\0", "é" * 300]
    requests = [scrapy.Request(site.url("/?../../x"), meta={"bcache_policy": name}) for name in hostile]
    assert len(crawl(asking(*requests)).items) == len(hostile)
    assert list(tmp_path.iterdir()) == [policy.parent]
    assert len(list(policy.parent.glob("*/requests.db"))) == len(hostile)
