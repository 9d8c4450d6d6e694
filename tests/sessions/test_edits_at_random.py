"""A spider is edited at random between its crawls, in every way that has ever made a cache give a wrong item.

Requests go one at a time, so that the crawl with no cache has one right answer. Every page shows all that the server
knows of its visitor, so any page from another crawl shows.
"""

import base64
import os
import random
import secrets
from urllib.parse import parse_qsl, urlsplit

import pytest
import scrapy

from tests.sessions.support import InTurn, heading
from tests.support.site import Reply

SEEDS = int(os.environ.get("BCACHE_TEST_SEEDS", 6))
ORIGIN = "http://shop.example"
PHONE = "Mozilla/5.0 (iPhone) Mobile Safari"

# What an edit may change, each with the values that it may have. A crawl starts with the first.
CHOICES = {
    "products": [2, 4],  # below a listing that has chosen a currency
    "currency": ["USD", "EUR", None],  # chosen by a sibling that sets a cookie and yields an item
    "follows_logout": [True, False],
    "follows_theme": [True, False],  # a link that changes a cookie
    "cookies_enabled": [False, True],
    "jar_for_each_store": [False, True],
    "has_second_link": [False, True],  # with arguments, to a page that another link leads to
    "preference": ["light", "dark"],  # set by a PUT with no cookie
    "language": ["de", "fr"],  # that a middleware picks for some paths
    "country": ["de", "fr"],  # of the proxies that a middleware rotates
    "region": ["north", "south"],  # a cookie that a middleware sets and the server echoes
    "user_agent": ["desktop", PHONE],
    "user": ["ann", "bob"],  # who asks for a URL that ends in /robots.txt
}


class Shop:
    """Answers as a proxy for ORIGIN."""

    def __init__(self, site):
        self.sessions, self.preference = {}, None
        paths = (
            "/ /about /list /product /currency /tea /login /logout /theme /account /store /offers /prefs /view /gift"
        )
        site.pages = dict.fromkeys([ORIGIN + path for path in paths.split()], self.answer)

    def answer(self, seen):
        url = urlsplit(seen.path)
        given = dict(parse_qsl(url.query) + parse_qsl(seen.body.decode()))
        if url.path == "/prefs":
            self.preference = given.get("value", self.preference)
            return heading(self.preference)

        sid, cookies = seen.cookies.get("sid"), [f"region={seen.cookies.get('region')}"]
        if sid not in self.sessions:
            self.sessions[sid := secrets.token_hex(16)] = {}
            cookies.append(f"sid={sid}")
        state = self.sessions[sid]
        if url.path == "/logout":
            state.pop("user", None)
            return Reply("", 302, {"Location": "/about?bye"})
        if url.path in ("/currency", "/theme"):
            cookies += [f"{name}={value}" for name, value in given.items()]
        elif url.path in ("/list", "/login", "/store"):
            state.update(given)

        country = base64.b64decode(seen.headers["Proxy-Authorization"].split()[1])[:2]
        own_cookies = sorted(pair for pair in seen.cookies.items() if pair[0] != "sid")
        headers = seen.headers["Accept-Language"], "Mobi" in seen.headers["User-Agent"]
        return Reply(heading(sorted(state.items()), own_cookies, country, headers), headers={"Set-Cookie": cookies})


class Choosing:
    """A middleware that chooses the language, the proxy and a cookie."""

    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_request(self, request):
        spider = self.crawler.spider
        if "/product" in request.url:
            request.headers["Accept-Language"] = spider.language
        if "/prefs" not in request.url:
            request.cookies = {"region": spider.region}
        user = f"{spider.country}{len(request.url) % 3}:x@"
        request.meta["proxy"] = spider.proxy.replace("//", "//" + user)


class Edited(scrapy.Spider):
    """Each part of the crawl has a jar of its own, so that one edit doesn't hide another's effect."""

    name = "edited"

    async def start(self):
        products = {f"/product?{n}": {} for n in range(self.products)}
        currency = {f"/currency?c={self.currency}": {}} if self.currency else {}
        logout = {"/logout": {}} if self.follows_logout else {}
        theme = {"/theme?t=dark": {}} if self.follows_theme else {}
        second_link = {"/gift#directly": {}} if self.has_second_link else {}
        parts = {
            "products": {"/about": {}, "/list?cur=EUR": products},
            "currency": {**currency, "/tea": {}},
            "logout": {"/login user=ann&password=x": {**logout, "/account": {}}},
            "theme": {**theme, "/tea?plain": {}},
            "links": {"/about?gifts": {"/gift": {}}, **second_link},
            "robots": {f"/login user={self.user}&password=y": {"/view?file=/robots.txt": {}}},
        }
        for part in self.parts:
            if part in parts:
                yield self.request(f"/?{part}", parts[part], jar=part)
        if "stores" in self.parts:
            for n in 1, 2:
                jar = f"store {n}" if self.jar_for_each_store else "stores"
                yield self.request(f"/store?n={n}", {f"/offers?{n}": {}}, jar=jar)
        if "prefs" in self.parts:
            yield self.request(f"/prefs value={self.preference}", {}, jar="prefs").replace(method="PUT")
            yield self.request("/prefs", {}, jar="prefs")

    def request(self, text, below, jar):
        path, _, body = text.partition(" ")
        arguments = {"text": text, "below": below}
        method = "POST" if body else "GET"
        return scrapy.Request(ORIGIN + path, method=method, body=body, cb_kwargs=arguments, meta={"cookiejar": jar})

    def parse(self, response, text, below):
        yield {"asked": text, "shown": response.css("h1::text").get()}
        for child, grandchildren in below.items():
            yield self.request(child, grandchildren, response.meta["cookiejar"])


# The parts of the crawl that each choice shows in.
PARTS = {
    "products": "products",
    "currency": "currency",
    "follows_logout": "logout",
    "follows_theme": "theme",
    "cookies_enabled": "products",
    "jar_for_each_store": "stores",
    "has_second_link": "links",
    "preference": "prefs",
    "language": "products",
    "country": "theme",
    "region": "theme",
    "user_agent": "theme",
    "user": "robots",
}
USUAL = {name: values[0] for name, values in CHOICES.items()} | {"cookies_enabled": True}


@pytest.fixture
def run(site, crawl):
    """Crawl with some choices, on a server that has forgotten every session. Return the items and the requests."""
    shop = Shop(site)

    def run(choices, parts, cache=True):
        shop.sessions.clear()
        site.take()
        done = crawl(
            Edited,
            cache=cache,
            parts=parts,
            proxy=site.origin,
            COOKIES_ENABLED=choices["cookies_enabled"],
            USER_AGENT=choices["user_agent"],
            DOWNLOADER_MIDDLEWARES={Choosing: 450},
            SCHEDULER=InTurn,
            SCHEDULER_MEMORY_QUEUE="scrapy.squeues.FifoMemoryQueue",
            SCHEDULER_PRIORITY_QUEUE="scrapy.pqueues.ScrapyPriorityQueue",
            SCHEDULER_START_MEMORY_QUEUE=None,
            CONCURRENT_REQUESTS=1,
            **{name: value for name, value in choices.items() if name != "user_agent"},
        )
        assert done.errors == []
        return done.items, [seen.path for seen in site.seen if seen.method != "PUT"]

    return run


@pytest.mark.parametrize("name", CHOICES)
def test_each_edit_has_the_effect_that_it_has_with_no_cache(run, name):
    before, after = (USUAL | {name: value} for value in CHOICES[name][:2])
    parts = [PARTS[name]]
    expected, _ = run(after, parts, cache=False)
    assert run(before, parts)[0] != expected
    assert run(after, parts)[0] == expected
    assert run(after, parts) == (expected, [])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_run_of_random_edits(run, seed):
    rng = random.Random(seed)
    choices, parts = dict(USUAL), sorted(set(PARTS.values()))
    run(choices, parts)
    for _ in range(3):
        choices |= {name: rng.choice(CHOICES[name]) for name in rng.sample(list(CHOICES), 4)}
        expected, _ = run(choices, parts, cache=False)
        assert run(choices, parts)[0] == expected, choices
    assert run(choices, parts) == (expected, []), choices
