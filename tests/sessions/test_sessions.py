"""Never another session's page: logins, searches, choices and repeats, and sessions that have died."""

import asyncio
import itertools
import logging
import random
import time
from collections import Counter
from dataclasses import replace
from email.utils import formatdate

import pytest
import scrapy
from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from scrapy_bcache import SessionExpired
from tests.store.conftest import redis as redis
from tests.support import peek
from tests.support.pages import Names, product, spider, starting_with
from tests.support.site import Reply
from tests.support.stateful import Shop, Walker, shown


def login(user):
    return f"/entrar usuario={user}&senha=x"


STORES = ["/", "/tienda?n=0", "/ver?offers", "/tienda?n=1", "/ver?offers"]
# Each case is some crawls, one after the other, that must not get each other's pages.
CASES = {
    "login": [["/", login("ann"), "/ver?account"], ["/", login("bob"), "/ver?account"], ["/", "/ver?account"]],
    "search": [["/", "/buscar q=a", "/ver?page2"], ["/", "/buscar q=b", "/ver?page2"]],
    "currency": [["/moneda?c=EUR", "/ver"], ["/moneda?c=USD", "/ver"], ["/", "/ver"]],
    "stores": [STORES, ["/", "/tienda?n=1", "/ver?offers"], ["/", "/tienda?n=2", "/ver?offers"]],
    "paging": [["/", *["/siguiente action=next"] * 4], ["/", *["/siguiente action=next"] * 5]],
    "logout": [["/", login("ann"), "/ver?account"], ["/", login("ann"), "/salir", "/ver?account"]],
}
SITES = {
    "plain": {},
    "rolling and private": {"rolls": True, "headers": {"Cache-Control": "private"}, "login": "new cookie"},
    "with tokens in forms": {"csrf": True, "login_redirects": True, "headers": {"Vary": "Cookie"}},
}


@pytest.fixture
def walk(site, crawl):
    def walk(*path, **options):
        site.take()
        return crawl(Walker, origin=site.origin, path=path, **options)

    return walk


@pytest.mark.parametrize("style", SITES)
@pytest.mark.parametrize("case", CASES)
def test_each_crawl_gets_its_own_pages_and_then_replays_them(site, walk, compact, case, style):
    Shop(site, **SITES[style])
    expected = [shown(walk(*path, cache=False)) for path in CASES[case]]
    for path, pages in zip(CASES[case], expected, strict=True):
        done = walk(*path)
        assert (shown(done), done.errors) == (pages, [])
    compact()
    for path, pages in zip(CASES[case], expected, strict=True):
        assert (shown(walk(*path)), site.take()) == (pages, [])


class Pausing(Walker):
    async def start(self):
        if self.pauses:
            yield self.request(list(self.path))

    def parse(self, response, path):
        if self.pauses and len(path) == self.pauses:
            self.closing = asyncio.ensure_future(self.crawler.engine.close_spider_async(reason="shutdown"))
            self.crawler.engine.pause()
        yield from super().parse(response, path)


def on_redis(redis):
    return {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": redis.new_url(),
    }


@pytest.mark.parametrize("case", CASES)
def test_the_route_survives_a_queue_in_redis(site, walk, compact, redis, case):
    Shop(site, **SITES["rolling and private"])
    expected = [shown(walk(*path, cache=False)) for path in CASES[case]]
    assert [shown(walk(*path, **on_redis(redis))) for path in CASES[case]] == expected
    compact()
    for path, pages in zip(CASES[case], expected, strict=True):
        assert (shown(walk(*path, **on_redis(redis))), site.take()) == (pages, [])


@pytest.mark.parametrize("queue", ["JOBDIR", "another worker"])
@pytest.mark.parametrize("case", CASES)
def test_the_route_survives_a_pause(request, site, crawl, walk, tmp_path, case, queue):
    Shop(site)
    jobs = ({"JOBDIR": str(tmp_path / str(number)), "SCHEDULER_DEBUG": True} for number in itertools.count())

    def with_a_pause(path, **options):
        job = next(jobs) if queue == "JOBDIR" else on_redis(request.getfixturevalue("redis"))
        options = {"origin": site.origin, "path": path, **job, **options}
        before, after = crawl(Pausing, pauses=2, **options), crawl(Pausing, pauses=0, **options)
        assert (len(after.items), [line for line in before.warnings if "serialize" in line]) == (1, [])
        return shown(before) + shown(after)

    first, *others = CASES[case]
    # Scrapy drops its cookies at a pause. A page that was fetched without them is no page of their session.
    assert with_a_pause(first) == with_a_pause(first, cache=False)
    for path in (first, *others):
        expected = shown(walk(*path, cache=False))
        assert shown(walk(*path)) == expected
    site.take()
    assert (with_a_pause(path), site.take()) == (expected, [])


def in_turn(*replies):
    left = list(replies)
    return lambda seen: left.pop(0) if left[1:] else left[0]


def test_polling_goes_on_until_the_page_is_ready(site, crawl):
    def parse(self, response, count=0):
        text = response.css("h1::text").get()
        if text == "wait" and count < 5:
            return response.request.replace(dont_filter=True, cb_kwargs={"count": count + 1})
        return {"text": text}

    site["/"] = in_turn("<h1>wait</h1>", "<h1>wait</h1>", "<h1>done</h1>")
    for requests in (3, 0):
        assert (crawl(spider(parse), start_urls=[site.url()]).items, len(site.take())) == ([{"text": "done"}], requests)


def test_a_repeat_from_a_callback_that_has_not_looked_is_no_retry(site, crawl):
    def parse(self, response, count=0):
        again = response.request.replace(dont_filter=True, cb_kwargs={"count": count + 1})
        return again if count < 2 else {"text": response.css("h1::text").get()}

    site["/"] = in_turn("<h1>1</h1>", "<h1>2</h1>", "<h1>3</h1>", "<h1>4</h1>")
    for requests in (3, 0):
        assert (crawl(spider(parse), start_urls=[site.url()]).items, len(site.take())) == ([{"text": "3"}], requests)


@pytest.mark.parametrize("notes_in_memory", [1, 3, 1000])
def test_the_same_post_pages_through_results_with_no_cookie(site, walk, monkeypatch, notes_in_memory):
    monkeypatch.setattr("scrapy_bcache.runtime.scratch.NOTES_IN_MEMORY", notes_in_memory)
    site["/more"] = in_turn(*(f"<h1>{number}</h1>" for number in range(9)))
    for requests in (4, 0):
        assert (shown(walk(*["/more action=next"] * 4)), len(site.take())) == (list("0123"), requests)


@pytest.mark.parametrize("value", [lambda n: n, lambda n: f"{n:032}"], ids=["short", "long"])
@pytest.mark.parametrize("as_start_urls", [False, True])
def test_a_new_cookie_on_every_private_page_costs_no_request(site, crawl, value, as_start_urls):
    numbers, rng = itertools.count(), random.Random(0)
    links = {n: "".join(f"<a href=/?{m}></a>" for m in [(n + 1) % 100, *rng.sample(range(100), 3)]) for n in range(100)}

    def page(seen):
        time.sleep(rng.random() / 200)
        headers = {"Set-Cookie": f"t={value(next(numbers))}", "Cache-Control": "private"}
        return Reply(f"<p>Page {seen.path[2:]}" + links[int(seen.path[2:])] * (not as_start_urls), headers=headers)

    site["/"] = page
    urls = [site.url(f"/?{number}") for number in range(100 if as_start_urls else 1)]
    Following = spider(lambda self, r: [{"url": r.url}, *r.follow_all(css="a")], start_urls=urls)
    first = crawl(Following).items
    site.take()
    assert (crawl(Following).items, site.take()) == (first, [])


def test_a_replayed_cookie_keeps_the_lifetime_that_it_had(site, crawl):
    expires = formatdate(time.time() + 2, usegmt=True)
    Shop(site, login="new cookie", attributes=f"; Expires={expires}")

    class Noting(Walker):
        def parse(self, response, path):
            self.cookies = [*getattr(self, "cookies", ()), *response.headers.getlist("Set-Cookie")]
            self.sent = response.request.headers.get("Cookie")
            yield from super().parse(response, path)

    options = {"origin": site.origin, "path": ["/", login("ann"), "/ver"]}
    first = crawl(Noting, **options)
    time.sleep(2.1)
    site.take()
    second = crawl(Noting, **options)
    assert (shown(second), site.take()) == ([None, "ann", "ann"], [])
    assert (second.spider.cookies, second.spider.sent) == (first.spider.cookies, first.spider.sent)


@pytest.mark.parametrize("style", SITES)
def test_a_session_that_the_server_has_dropped_is_opened_again_for_a_new_page(site, walk, style):
    shop = Shop(site, **SITES[style])
    walk("/", login("ann"), "/moneda?c=USD", "/ver?old")
    shop.sessions.clear()
    done = walk("/", login("ann"), "/moneda?c=USD", "/ver?old", "/ver?new", "/ver?newer")
    assert (shown(done)[-3:], done.errors) == (["ann USD"] * 3, [])
    assert [path for path in site.take() if "home" not in path] == [
        "/",
        "/entrar",
        "/moneda?c=USD",
        "/ver?new",
        "/ver?newer",
        "/ver?old",  # each page of a single chain may have set the session up
    ]


def test_a_session_that_the_server_has_dropped_is_opened_again_for_a_refetch(site, walk, compact, policy):
    shop = Shop(site)
    walk("/", "/ver?here")
    assert compact().pages_trimmed == 2
    shop.sessions.clear()
    done = walk("/", "/ver?here", query="footer::text")
    assert (shown(done), done.errors) == ([None, "here"], [])
    assert not any(b"expired" in body for body in peek.bodies(policy))


def test_a_login_that_fails_when_it_is_sent_again_is_loud_and_the_next_run_is_live(site, crawl, walk):
    class Failing(Walker):
        def request(self, path, token=None):
            return super().request(path, token).replace(errback=self.failed)

        def failed(self, failure):
            self.failure = failure.type

    shop = Shop(site)
    walk("/", login("ann"), "/ver?old")
    shop.password = "another"
    done = crawl(Failing, origin=site.origin, path=["/", login("ann"), "/ver?old", "/ver?new"])
    (error,) = done.errors
    assert (len(done.items), done.spider.failure, "/entrar" in error, "senha" in error) == (3, SessionExpired, 1, 0)
    shop.password = "x"
    assert shown(walk("/", login("ann"), "/ver?old", "/ver?new"))[1:] == ["ann"] * 3
    assert site.take() == ["/", "/entrar", "/ver?new", "/ver?old"]


@pytest.mark.parametrize("vary", [{"Vary": "Cookie"}, {}], ids=str)
@pytest.mark.parametrize("sequential", [False, True], ids=["below", "beside"])
def test_a_choice_hidden_in_a_token_counts(site, crawl, vary, sequential):
    tokens = {}

    def choose(seen):
        tokens[token := f"{random.getrandbits(128):032x}"] = seen.path[5:]
        return Reply("", 302, {"Set-Cookie": f"t={token}", "Location": "/done" if sequential else "/"})

    site["/set"], site["/done"] = choose, "<p>done</p>"
    site["/"] = lambda seen: Reply(f"<h1>{tokens.get(seen.cookies.get('t'), 'none')}</h1>", headers=vary)
    for choice in ("EUR", "USD", None, "EUR"):
        urls = [site.url(f"/set?{choice}")] * bool(choice) + [site.url()] * (sequential or not choice)
        assert {"name": choice or "none"} in crawl(Names, start_urls=urls, CONCURRENT_REQUESTS=1).items


class OnIdle(Walker):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def idle(self):
        if self.path:
            self.path = None
            self.crawler.engine.crawl(self.request(["/ver"]).replace(cb_kwargs={"path": ["/ver"]}))
            raise DontCloseSpider

    def parse(self, response, path):
        yield from (output for output in super().parse(response, path) if path == ["/ver"] or path[1:])


class InStart(Walker):
    async def start(self):
        for step in self.path:
            await self.crawler.engine.download_async(self.request([step]))
        yield self.request(["/ver"])


class AfterEvent(Walker):
    async def start(self):
        self.ready = asyncio.Event()
        yield self.request(list(self.path))
        await self.ready.wait()
        yield self.request(["/ver"])

    def parse(self, response, path):
        if not path[1:]:
            self.ready.set()
        yield from (output for output in super().parse(response, path) if path == ["/ver"] or path[1:])


class InCallback(Walker):
    async def start(self):
        yield self.request(["/"]).replace(callback=self.log_in)

    async def log_in(self, response, path):
        for step in self.path[1:]:
            await self.crawler.engine.download_async(self.request([step]))
        yield self.request(["/ver"])


@pytest.mark.parametrize("way", [OnIdle, InStart, AfterEvent, InCallback])
def test_a_request_with_no_parent_comes_after_the_steps_before_it(site, crawl, way):
    Shop(site)

    def last_page(user, *more):
        site.take()
        done = crawl(way, origin=site.origin, path=["/", *([login(user)] if user else []), *more])
        return done.scraped[-1]["shown"]

    assert [last_page(user) for user in ("ann", "bob", None)] == ["ann", "bob", None]
    assert [(last_page(user), site.take()) for user in ("ann", "bob")] == [("ann", []), ("bob", [])]
    assert [last_page(None, f"/moneda?c={choice}") for choice in ("EUR", "USD")] == ["EUR", "USD"]


def test_a_cookie_that_a_login_set_stays_that_users_on_other_branches(site, crawl):
    class Beside(Walker):
        async def start(self):
            yield self.request(["/ver?wait"]).replace(callback=self.waiting)
            if self.user:
                yield self.request([login(self.user)]).replace(callback=self.logged_in)

        def logged_in(self, response, path):
            self.user = None

        async def waiting(self, response, path):
            while self.user:
                await asyncio.sleep(0.001)
            yield self.request(["/ver"])

    Shop(site)
    site["/ver?wait"] = "<p>no cookie</p>"
    for user in ("ann", "bob", None, "ann"):
        assert shown(crawl(Beside, origin=site.origin, user=user)) == [user]


def test_a_miss_on_a_known_url_is_explained_by_name_and_never_by_value(site, crawl, walk):
    def summary(done):
        return next(line for line in done.logged(logging.INFO) if line.startswith("The cache gave"))

    Shop(site)
    walk("/", "/moneda?c=EUR", "/ver")
    by_cookie = summary(walk("/", "/moneda?c=USD", "/ver"))
    assert "1 missed although the policy has the URL; the key differed in the requests that came before it" in by_cookie
    site["/plain"] = "<h1>the same</h1>"
    for secret in ("sesame", "barley"):
        request = scrapy.Request(site.url("/plain"), headers={"X-Nonce": secret})
        by_header = summary(crawl(spider(Names.parse, start=starting_with(request))))
    assert "the key differed in the header x-nonce\n" in by_header
    assert by_header.endswith('set BCACHE_IGNORE_HEADERS = ["x-nonce"]')
    assert not any(value in by_cookie + by_header for value in ("EUR", "USD", "sesame", "barley"))

    once_ignored = summary(crawl(spider(Names.parse, start=starting_with(request)), BCACHE_IGNORE_HEADERS=["X-Nonce"]))
    assert once_ignored.endswith("the key differed in the header x-nonce")


def test_the_summary_doesnt_blame_damage_on_a_session(site, crawl, policy):
    site["/"] = f"<h1>{random.Random(0).randbytes(10_000).hex()}</h1>"
    crawl(Names, start_urls=[site.url()])
    for file in (policy / "data").iterdir():
        file.write_bytes(b"")
    lines = "\n".join(crawl(Names, start_urls=[site.url()]).logged(logging.INFO))
    assert "1 missed as the stored copy is damaged" in lines
    assert "the key differed" not in lines


def agents(site, vary):
    site["/"] = lambda seen: Reply(
        f"<h1>{seen.headers['User-Agent']} {seen.headers['Accept-Language']}</h1>", headers={"Vary": vary}
    )


def test_the_agent_that_the_spider_chose_counts_where_the_page_varies_by_it(site, crawl):
    agents(site, "User-Agent")
    own = spider(Names.parse, start=starting_with(scrapy.Request(site.url(), headers={"User-Agent": "tablet"})))
    for requests in (3, 0):
        found = [crawl(Names, start_urls=[site.url()], USER_AGENT=agent).items for agent in ("phone", "desktop")]
        assert [*found, crawl(own).items] == [[{"name": f"{agent} en"}] for agent in ("phone", "desktop", "tablet")]
        assert len(site.take()) == requests


class Rotating:
    numbers = itertools.count()

    def process_request(self, request):
        number = next(self.numbers)
        request.headers.update({"User-Agent": f"agent {number}", "Accept-Language": f"l{number}"})


class Fixed:
    @classmethod
    def from_crawler(cls, crawler):
        cls.headers = crawler.settings.getdict("FIXED")
        return cls()

    def process_request(self, request):
        request.headers.update(self.headers)


def test_headers_that_a_middleware_rotates_cost_no_hits_once_they_are_ignored(site, crawl):
    agents(site, "User-Agent, Accept-Language")
    site["/moved"] = Reply("", 302, {"Location": "/?moved"})
    urls = [site.url("/moved"), *(site.url(f"/?{number}") for number in range(20))]
    ignored = ["accept-language", "user-agent"]
    for names, requests in ([], 22), ([], 22), (ignored, 22), (ignored, 0):
        done = crawl(Names, start_urls=urls, DOWNLOADER_MIDDLEWARES={Rotating: 450}, BCACHE_IGNORE_HEADERS=names)
        assert (len(done.items), len(site.take())) == (21, requests)


@pytest.mark.parametrize("header", ["Accept-Language", "User-Agent", "X-Api-Key"])
def test_a_header_that_a_middleware_sets_and_does_not_rotate_counts(site, crawl, header):
    site["/"] = lambda seen: Reply(f"<h1>{seen.headers[header]}</h1>", headers={"Vary": "User-Agent"})
    for value, requests in ("de", 1), ("fr", 1), ("de", 0):
        done = crawl(Names, start_urls=[site.url()], DOWNLOADER_MIDDLEWARES={Fixed: 450}, FIXED={header: value})
        assert (done.items, len(site.take())) == ([{"name": value}], requests)


def test_ignored_parameters_cost_no_request_and_are_still_sent(site, crawl):
    site["/"] = product(0)
    for moment, requests in (1, ["/", "/", "/?q=a&ts=1"]), (2, []):
        made = [
            scrapy.Request(site.url(f"/?q=a&ts={moment}")),
            scrapy.Request(site.url(), method="POST", body=f"ts={moment}&q=a"),
            scrapy.http.JsonRequest(site.url(), data={"q": "a", "ts": moment}),
        ]
        done = crawl(spider(Names.parse, start=starting_with(*made)), BCACHE_IGNORE_PARAMS="ts")
        assert (len(done.items), site.take()) == (3, requests)


def test_a_request_that_one_crawl_made_first_and_another_repeated_gives_each_its_own_page(site, walk):
    Shop(site)
    visits = Counter()

    def count(seen):
        visits[seen.cookies["sid"]] += 1
        return f"<h1>visit {visits[seen.cookies['sid']]}</h1>"

    site["/count"] = count
    paths = ["/", "/ver", "/count"], ["/", "/count", "/ver", "/count"]
    expected = [shown(walk(*path, cache=False)) for path in paths]
    assert [pages[-1] for pages in expected] == ["visit 1", "visit 2"]
    # The second crawl shows that the first's page was tied to its parent, so its rerun fetches one of its own.
    assert [shown(walk(*path)) for path in paths * 2] == expected * 2
    for path, pages in zip(paths, expected, strict=True):
        assert (shown(walk(*path)), site.take()) == (pages, [])


@pytest.mark.parametrize("start", [["/"], []], ids=["in a session", "opening the session"])
@pytest.mark.parametrize("stored", [1, 3])
@pytest.mark.parametrize("then", [["/siguiente", "/siguiente"], ["/siguiente", "/ver?details"]], ids=" ".join)
def test_a_get_that_pages_through_a_session_goes_on_from_its_replayed_pages(site, walk, start, stored, then):
    Shop(site)
    path = [*start, *["/siguiente"] * stored]
    walk(*path)
    assert shown(walk(*path, *then)) == shown(walk(*path, *then, cache=False))


@pytest.mark.parametrize("change", ["a miss in place", "304"])
def test_a_paging_get_that_has_reached_the_server_is_not_sent_once_more(site, crawl, walk, compact, change):
    shop = Shop(site, headers={"ETag": '"same"'})

    def answer(seen):
        reply = shop.answer(seen)
        return Reply("", 304) if seen.headers.get("If-None-Match") else reply

    class Edited(Walker):
        def request(self, path, token=None):
            is_last_stored = len(path) == 2 and change == "304"
            return super().request(path).replace(meta={"bcache_expiration_secs": is_last_stored / 1e6})

        def parse(self, response, path):
            if len(path) == 2 and change != "304":
                response.css(self.more).get()
            yield from super().parse(response, path)

    site["/siguiente"], path = answer, ["/", *["/siguiente"] * 3]
    crawl(Edited, origin=site.origin, path=[*path, "/"], more="h1::text")
    compact()
    done = crawl(Edited, origin=site.origin, path=[*path, "/ver?details"], more="footer")
    assert (shown(done), done.errors) == ([None, "1", "2", "3", "3"], [])
    assert done.stats["bcache/not_modified" if change == "304" else "bcache/refetch"] == 1


def test_the_page_before_a_repeated_one_is_sent_again_for_a_download_below_both(site, walk):
    Shop(site)
    site["/more"] = lambda seen: site.pages["/ver"](replace(seen, path="/ver?offers"))
    walk(*STORES)
    assert shown(walk(*STORES, "/more")) == shown(walk(*STORES, "/more", cache=False))
