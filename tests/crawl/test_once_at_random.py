"""Random spiders with outside state, random edits, compactions and site changes: the cache changes nothing."""

import asyncio
import os
import random
from collections import Counter

from tests.support.pages import filler, spider

SEEDS = int(os.environ.get("BCACHE_TEST_SEEDS", 8))
PAGES = 8
READS = [
    'r.css("h1::text").get()',
    'r.css("p.price::text").get()',
    'r.xpath("count(//li)").get()',
    '[li.css("::text").get() for li in r.css("ul li")]',
    'r.css("h1").xpath("following-sibling::p/@data-id").get()',
    'r.find("footer").text',
    '[str(tag) for tag in r.select("li")[:2]]',
    'r.css("title").get()',
]
KINDS = {
    "plain": ("def", "", "out.append({})", "return out"),
    "generator": ("def", "", "yield {}", ""),
    "coroutine": ("async def", "await asyncio.sleep(0)", "out.append({})", "return out"),
    "async generator": ("async def", "await asyncio.sleep(0.001)", "yield {}", ""),
}


def page(number, version, advert):
    rng = random.Random(f"{number} {version}")
    rows = "".join(f"<li>row {rng.randrange(9)}</li>" for _ in range(rng.randint(1, 3)))
    links = "".join(f'<a href="/{child}">more</a>' for child in (2 * number + 1, 2 * number + 2) if child < PAGES)
    return (
        f"<html><head><title>{number}</title></head><body>{'<div>advert</div>' * advert}<div>"
        f"<h1>Name {number}.{version}</h1><p class=price data-id={version}>{rng.randrange(99)}</p><ul>{rows}</ul>"
        f"</div>{filler(number)}{links}<footer>Footer {version}</footer></body></html>"
    )


def make_spider(kind, reads):
    """Each read is (expression, whether the code shows it, on which pages). Effects go to `self.effects`."""
    keyword, pause, emit, end = KINDS[kind]
    lines = [
        f"{keyword} parse(self, r):",
        "out, number = [], int(r.url.rpartition('/')[2])",
        "if r.url in self.seen: return",
        "self.seen.add(r.url)",
        "for link in r.css('a'): " + emit.format("r.follow(link)"),
    ]
    for index, (expression, is_shown, every) in enumerate(reads):
        value = expression if is_shown else f"self.hidden[{index}](r)"
        lines += [f"self.effects.append((number, {index}))", pause]
        lines.append(f"if number % {every} == 0: " + emit.format(f"{{'at': [number, {index}], 'value': {value}}}"))
    names = {"asyncio": asyncio}
    exec("\n    ".join([*lines, end]), names)
    return spider(names["parse"]), [eval("lambda r: " + expression) for expression, _, _ in reads]


def check_one_history(seed, site, crawl, compact, tally):
    rng = random.Random(seed)
    kind, versions, adverts = rng.choice(list(KINDS)), [0] * PAGES, [0] * PAGES
    reads = [(rng.choice(READS), True, 1)]
    stored = {}  # the version of each page that the server has last given to the cache

    def run(shown=None, **settings):
        for number in range(PAGES):
            site[f"/{number}"] = page(number, (shown or versions)[number], adverts[number])
        cls, hidden = make_spider(kind, reads)
        site.take()
        done = crawl(cls, start_urls=[site.url("/0")], seen=set(), effects=[], hidden=hidden, **settings)
        if not settings:
            stored.update((int(path[1:]), versions[int(path[1:])]) for path in site.take())
        return done

    def assert_as_uncached(done):
        # A hit is the page as it was when it was last downloaded.
        expected = run([stored[number] for number in range(PAGES)], BCACHE_ENABLED=False)
        assert (done.items, sorted(done.spider.effects)) == (expected.items, sorted(expected.spider.effects)), seed

    run()
    for _ in range(3):
        compact(strategy=rng.choice(["thin", "thin", "fat"]))
        reads.insert(rng.randint(0, len(reads)), (rng.choice(READS), rng.random() < 0.5, rng.choice([1, 1, 3])))
        for number in rng.sample(range(PAGES), rng.choice([0, 2, PAGES])):
            (versions if rng.random() < 0.5 else adverts)[number] += 1
        done = run()
        tally["refetches"] += done.stats.get("bcache/refetch", 0)
        assert max(Counter(done.spider.effects).values()) == 1, seed
        if done.errors:
            assert all("the page has changed" in error for error in done.errors), (seed, done.errors)
            assert any(not is_shown or every > 1 for _, is_shown, every in reads), seed
            tally["errors"] += 1
            done = run()
        assert done.errors == [], seed
        assert_as_uncached(done)
        tally["right"] += 1


def test_items_and_effects_are_right_or_the_error_is_loud_and_the_next_run_is_right(site, crawl, compact, policy):
    tally = Counter()
    for seed in range(SEEDS):
        check_one_history(seed, site, crawl, compact, tally)
        policy.rename(policy.with_name(str(seed)))
    assert tally["refetches"] > tally["right"] > tally["errors"] > 0
