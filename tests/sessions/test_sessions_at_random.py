"""Random stateful sites and spiders with varying choices, at full concurrency: the cache changes no answer.

The crawls have several start requests, logins, searches, GETs that change the session with no sign, steps on sibling
branches, and tokens in forms and headers. They are interrupted, and edited to follow more links.
"""

import asyncio
import os
import random
import time
from contextlib import suppress

import pytest
import scrapy

from tests.support.stateful import Shop, Walker

SEEDS = int(os.environ.get("BCACHE_TEST_SEEDS", 3))
PAGES = 10
HEADERS = [{}, {"Vary": "Cookie"}, {"Cache-Control": "private"}, {"Cache-Control": "no-store"}]


def make_site(site, rng):
    """A shop whose `/ver?p=N` pages link to each other, and which takes a random time over everything."""
    shop = Shop(
        site,
        login=rng.choice(["keeps the cookie", "new cookie"]),
        login_redirects=rng.random() < 0.5,
        rolls=rng.random() < 0.5,
        csrf=rng.random() < 0.3,
        headers=rng.choice(HEADERS),
    )
    links = {page: [(page + 1) % PAGES, *rng.sample(range(PAGES), 2)] for page in range(PAGES)}
    tracks = rng.choice([None, "{:08}", "{:032}"])

    def answer(seen):
        time.sleep(random.random() / 200)
        reply = shop.answer(seen)
        if "p=" in seen.path:
            prefix, _, page = seen.path.rpartition("=")
            reply.body += "".join(f"<a href='{prefix}={other}'></a>" for other in links.get(int(page), ()))
            reply.body += f"<link href='{prefix}={100 + int(page) % 3}'>"
        if tracks and "Set-Cookie" in reply.headers:
            reply.headers["Set-Cookie"] = [*reply.headers["Set-Cookie"], "t=" + tracks.format(random.getrandbits(24))]
        return reply

    def api(seen):
        time.sleep(random.random() / 200)
        token = shop.sessions.get(seen.cookies.get("sid"), {}).get("token")
        return f"<h1>{seen.body.decode() if not shop.csrf or seen.headers['X-Ficha'] == token else 'bad token'}</h1>"

    site.pages = dict.fromkeys(site.pages, answer)
    site["/api"] = api
    return shop


def make_path(shape, rng):
    """The same shape gives paths that differ only in their choices."""
    moves = {
        "login": lambda: [f"/entrar usuario={rng.choice(['ann', 'bob'])}&senha=x"],
        "search": lambda: [f"/buscar q={rng.choice('ab')}"],
        "currency": lambda: [f"/moneda?c={rng.choice(['EUR', 'USD'])}"],
        "paging": lambda: ["/siguiente action=next"] * rng.randint(1, 3),
        "siblings": lambda: [f"/siguiente action=next | /buscar q={rng.choice('cd')}"],
        "stores": lambda: [step for n in rng.sample(range(3), 2) for step in (f"/tienda?n={n}", "/ver?offers")],
    }
    return ["/", *(step for move in shape if rng.random() < 0.85 for step in moves[move]())]


class Lanes(Walker):
    """Walks several paths at once, each with a jar of its own, and then crawls the site's pages from each."""

    followed = "a"

    async def start(self):
        for lane, path in enumerate(self.paths):
            yield self.request([*path, f"/ver?lane={lane}&p=0"]).replace(meta={"cookiejar": lane})
        for page in self.open_pages:  # these share a jar, and race for its first cookie
            url, meta = f"{self.origin}/ver?lane=open&p={page}", {"cookiejar": "open"}
            yield scrapy.Request(url, self.links, meta=meta, dont_filter=True)

    async def parse(self, response, path, sibling=None):
        meta, token = {"cookiejar": response.meta["cookiejar"]}, response.css("[name=ficha]::attr(value)").get()
        if sibling is not None:
            with suppress(asyncio.TimeoutError):  # an interrupted crawl never makes the other
                await asyncio.wait_for(sibling.wait(), 0.2 if self.settings["CLOSESPIDER_PAGECOUNT"] else 60)
        else:
            yield {"left": len(path), "shown": response.css("h1::text").get(), **meta}
        if not path[1:]:
            for output in self.links(response):
                yield output
        elif " | " in path[1]:  # two steps side by side, of which the first leads on once both are made
            (first, second), made = path[1].split(" | "), asyncio.Event()
            request = self.request([first, *path[2:]], token)
            yield request.replace(meta=meta, cb_kwargs={**request.cb_kwargs, "sibling": made})
            yield self.request([second], token).replace(meta=meta, callback=lambda _, path: made.set())
        else:
            yield self.request(path[1:], token).replace(meta=meta)

    def links(self, response):
        meta, token = {"cookiejar": response.meta["cookiejar"]}, response.css("[name=ficha]::attr(value)").get()
        yield {"url": response.url, "shown": response.css("h1::text").get()}
        for link in response.css(self.followed).xpath("@href").getall():
            yield response.follow(link, self.links, meta=meta)
        if response.url.endswith(("3", "6")) and meta["cookiejar"] != "open":
            options = {"body": f"at={meta}{response.url[-1]}", "headers": {"X-Ficha": token or ""}, "meta": meta}
            yield response.follow("/api", self.answered, method="POST", **options)

    def answered(self, response):
        yield {"api": response.css("h1::text").get()}


def check_one_site(seed, site, crawl, compact):
    rng = random.Random(seed)
    shop = make_site(site, rng)
    shapes = [
        rng.sample(["login", "search", "currency", "paging", "stores", "siblings"], rng.randint(1, 3)) for _ in range(2)
    ]
    choices = [[make_path(shape, rng) for shape in shapes] for _ in range(3)]

    options = {"origin": site.origin, "open_pages": rng.sample(range(PAGES), 3), "CONCURRENT_REQUESTS_PER_DOMAIN": 16}

    def run(paths, **more):
        site.take()
        done = crawl(Lanes, paths=paths, **options, **more)
        assert done.errors == [], seed
        return done.items, site.take()

    expected = [run(paths, cache=False) for paths in choices]
    assert run(choices[0]) == expected[0], seed
    assert run(choices[0]) == (expected[0][0], []), seed
    for paths, (items, _) in zip(choices[1:], expected[1:], strict=True):
        if rng.random() < 0.5:
            run(paths, CLOSESPIDER_PAGECOUNT=rng.randint(1, 20))
        if rng.random() < 0.5:
            shop.sessions.clear()
        assert run(paths)[0] == items, seed

    shop.sessions.clear()
    with_more_links, _ = run(choices[0], followed="a, link", cache=False)
    assert run(choices[0], followed="a, link")[0] == with_more_links, seed
    compact()
    assert run(choices[0], followed="a, link") == (with_more_links, []), seed
    for paths, (items, _) in zip(choices, expected, strict=True):
        assert run(paths) == (items, []), seed


@pytest.mark.parametrize("seed", range(SEEDS))
def test_first_crawls_reruns_and_other_choices(site, crawl, compact, seed):
    check_one_site(seed, site, crawl, compact)
