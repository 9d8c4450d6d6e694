"""Random stateful sites and spiders with varying choices, at full concurrency: the first three promises hold."""

import os
import random
import time

import pytest
import scrapy

from tests.support.stateful import Shop, Walker

SEEDS = int(os.environ.get("BCACHE_TEST_SEEDS", 8))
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
            reply.body += "".join(f"<a href='{prefix}={other}'></a>" for other in links[int(page)])
        if tracks and "Set-Cookie" in reply.headers:
            reply.headers["Set-Cookie"] = [*reply.headers["Set-Cookie"], "t=" + tracks.format(random.getrandbits(24))]
        return reply

    site.pages = dict.fromkeys(site.pages, answer)
    site["/api"] = lambda seen: time.sleep(random.random() / 200) or f"<h1>{seen.body.decode().partition('&')[0]}</h1>"
    return shop


def make_path(shape, rng):
    """The same shape gives paths that differ only in their choices."""
    moves = {
        "login": lambda: [f"/entrar usuario={rng.choice(['ann', 'bob'])}&senha=x"],
        "search": lambda: [f"/buscar q={rng.choice('ab')}"],
        "currency": lambda: [f"/moneda?c={rng.choice(['EUR', 'USD'])}"],
        "paging": lambda: ["/siguiente action=next"] * rng.randint(1, 3),
        "stores": lambda: [step for n in rng.sample(range(3), 2) for step in (f"/tienda?n={n}", "/ver?offers")],
    }
    return ["/", *(step for move in shape if rng.random() < 0.85 for step in moves[move]())]


class Lanes(Walker):
    """Walks several paths at once, each with a jar of its own, and then crawls the site's pages from each."""

    async def start(self):
        for lane, path in enumerate(self.paths):
            yield self.request([*path, f"/ver?lane={lane}&p=0"]).replace(meta={"cookiejar": lane})

    def parse(self, response, path):
        lane = response.meta["cookiejar"]
        for output in super().parse(response, path):
            is_request = isinstance(output, scrapy.Request)
            yield output.replace(meta={"cookiejar": lane}) if is_request else {**output, "lane": lane}
        if not path[1:]:
            yield from self.links(response)

    def links(self, response):
        meta = {"cookiejar": response.meta["cookiejar"]}
        yield {"url": response.url, "shown": response.css("h1::text").get()}
        yield from response.follow_all(css="a", callback=self.links, meta=meta)
        if response.url.endswith(("3", "6")):
            yield response.follow("/api", self.answered, method="POST", body=f"at={meta}{response.url[-1]}", meta=meta)

    def answered(self, response):
        yield {"api": response.css("h1::text").get()}


def check_one_site(seed, site, crawl, compact):
    rng = random.Random(seed)
    shop = make_site(site, rng)
    shapes = [rng.sample(["login", "search", "currency", "paging", "stores"], rng.randint(1, 3)) for _ in range(2)]
    choices = [[make_path(shape, rng) for shape in shapes] for _ in range(3)]

    def run(paths, **options):
        site.take()
        done = crawl(Lanes, origin=site.origin, paths=paths, CONCURRENT_REQUESTS_PER_DOMAIN=16, **options)
        assert done.errors == [], seed
        return done.items, site.take()

    expected = [run(paths, cache=False) for paths in choices]
    assert run(choices[0]) == expected[0], seed
    assert run(choices[0]) == (expected[0][0], []), seed
    for paths, (items, _) in zip(choices[1:], expected[1:], strict=True):
        if rng.random() < 0.5:
            shop.sessions.clear()
        assert run(paths)[0] == items, seed
    compact()
    for paths, (items, _) in zip(choices, expected, strict=True):
        assert run(paths) == (items, []), seed


@pytest.mark.parametrize("seed", range(SEEDS))
def test_first_crawls_reruns_and_other_choices(site, crawl, compact, seed):
    check_one_site(seed, site, crawl, compact)
