"""Race everyday crawls against Scrapy's own cache, and print our time as a share of its time.

    python -m benchmarks.targets follow_all link_extractor --count 500 --rounds 3

Both sides are whole processes, and they take turns. The share is the median of the pairs' shares.
"""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import site
from benchmarks.running import (
    ROOT,
    Bench,
    Job,
    Measured,
    add_common_options,
    bcache,
    compile_package,
    httpcache,
    open_bench,
    table,
)

STYLES = ROOT / "benchmarks/styles"
PROCESSES = 2  # of `scrapy bcache replay`
HEADINGS = ["Row", "What", "Pages", "Peer", "Peer, s", "Ours, s", "Share", "Lowest", "Highest", "Target"]


# What is crawled


def api(bench: Bench) -> Job:
    return bench.job("json", "api")


def small_pages(bench: Bench) -> Job:
    return bench.job("manual-css", "short")


def manual(bench: Bench) -> Job:
    return bench.job("manual-css", "manual")


def manual_with_etags(bench: Bench) -> Job:
    return bench.job("manual-css", "tagged")


def news(bench: Bench) -> Job:
    if bench.sources.pages_folder is None:
        sys.exit("the rows of news need --pages")
    return bench.job("field-css")


def one_page(bench: Bench) -> Job:
    return bench.job("field-css", "short", count=1)


def catalogue(bench: Bench, kind: str = "catalogue") -> Job:
    count = math.ceil(bench.count / 3)  # as each page makes 100 requests
    home = f"{bench.server}/{kind}/{count}/0"
    return Job(bench.server, "follow_all", [home], spider=STYLES / "following.py", page_count=count)


def catalogue_with_cookie(bench: Bench) -> Job:
    return catalogue(bench, "club")


def hub_with_cookie(bench: Bench) -> Job:
    links = bench.count * 50 // 3  # 50,000 for 3,000
    hub = f"{bench.server}/hub/{links}"
    return Job(bench.server, "follow_all", [hub], spider=STYLES / "following.py", page_count=1 + site.HUB_TARGETS)


def linked_manual(bench: Bench) -> Job:
    """The manual from its index on, with its own links. A count below its size takes the pages nearest the index."""
    from scrapy.http import HtmlResponse
    from scrapy.linkextractors import LinkExtractor

    pages = {f"{bench.server}/book/{path}": body for path, body in bench.sources.manual.items()}
    extractor = LinkExtractor()
    reached = [f"{bench.server}/book/index.html"]
    for url in reached:
        if len(reached) >= bench.count:
            break
        links = extractor.extract_links(HtmlResponse(url, body=pages[url], encoding="utf-8"))
        linked = dict.fromkeys(link.url.partition("#")[0] for link in links)
        reached += [other for other in linked if other in pages and other not in reached]
    return Job(bench.server, "LinkExtractor", reached[: bench.count], spider=STYLES / "extracting.py")


def loaded_items(bench: Bench) -> Job:
    return replace(small_pages(bench), reader="ItemLoader", spider=STYLES / "loading.py")


def feeds(bench: Bench) -> Job:
    job = bench.job("XMLFeedSpider", "feed")
    return replace(job, spider=STYLES / "feeds.py", item_count=job.count * site.ENTRIES_PER_FEED)


def sitemap(bench: Bench) -> Job:
    job = Job(bench.server, "field-css", [f"{bench.server}/sitemap/{bench.count}"], spider=STYLES / "sitemaps.py")
    return replace(job, page_count=bench.count + 1, item_count=bench.count)


def behind_cookie(make_job: Callable[[Bench], Job]) -> Callable[[Bench], Job]:
    """The same pages, as the links of one that sets a session cookie."""
    return lambda bench: replace(make_job(bench), session=f"{bench.server}/session/0")


def enlarged(make_job: Callable[[Bench], Job]) -> Callable[[Bench], Job]:
    """The same with 10,000 pages in the place of 3,000, since each process takes as long to start as Scrapy does."""
    return lambda bench: make_job(replace(bench, count=bench.count * 10 // 3))


# How it is raced


class Race(NamedTuple):
    """The two runs of a pair. Ours takes what to give Python in the place of `-m scrapy`, for a profile."""

    peer: str
    theirs: Callable[[], Measured]
    ours: Callable[[list[str] | None], Measured]


def replay(bench: Bench, job: Job, peer: str = "plain", **settings: object) -> Race:
    theirs = {**httpcache(peer, bench.folder()), **settings}
    ours = bcache(bench.folder(), **settings)
    job.fill(theirs)
    job.fill(ours)
    return Race(f"`HTTPCACHE`, {peer}", lambda: job.replay(theirs), lambda python: job.crawl(ours, 0, python))


def replay_against_gzip(bench: Bench, job: Job) -> Race:
    return replay(bench, job, "gzip")


def replay_against_no_cache(bench: Bench, job: Job) -> Race:
    ours = bcache(bench.folder())
    job.fill(ours)
    return Race("no cache", lambda: job.fill({}), lambda python: job.crawl(ours, 0, python))


def replay_one_at_a_time(bench: Bench, job: Job) -> Race:
    return replay(bench, job, CONCURRENT_REQUESTS_PER_DOMAIN=1)


def replay_with_debug_log(bench: Bench, job: Job) -> Race:
    return replay(bench, job, LOG_LEVEL="DEBUG", LOG_FILE=bench.folder() / "log", LOG_FILE_APPEND=False)


def replay_in_processes(bench: Bench, job: Job, peer: str = "plain") -> Race:
    """Both sides write a feed. With --cpu, the time is that of all our processes together."""
    feed = {"FEEDS": {str(bench.folder() / "items.jl"): {"format": "jsonlines", "mode": "overwrite"}}}
    theirs = {**httpcache(peer, bench.folder()), **feed}
    ours = bcache(bench.folder(), **feed)
    job.fill(theirs)
    job.fill(ours)
    return Race(
        f"`HTTPCACHE`, {peer}", lambda: job.replay(theirs), lambda python: job.crawl(ours, 0, python, PROCESSES)
    )


def processes_against_gzip(bench: Bench, job: Job) -> Race:
    return replay_in_processes(bench, job, "gzip")


def first_crawl(bench: Bench, job: Job) -> Race:
    job.fill({})  # the server reads its pages
    return Race(
        "`HTTPCACHE`, plain",
        lambda: job.fill(httpcache("plain", bench.folder())),
        lambda python: job.crawl(bcache(bench.folder()), job.count, python),
    )


def refresh(bench: Bench, job: Job) -> Race:
    settings = bcache(bench.folder())
    job.fill(settings)

    def revalidate(python: list[str] | None) -> Measured:
        run = job.crawl({**settings, "BCACHE_REFRESH": True}, None, python)
        if run.stats.get("bcache/revalidate") != job.count:
            sys.exit("the refresh didn't revalidate every page")
        return run

    return Race("no cache", lambda: job.fill({}), revalidate)


@dataclass(frozen=True)
class Row:
    what: str
    job: Callable[[Bench], Job]
    race: Callable[[Bench, Job], Race] = replay
    target: float | None = None  # the share that we aim not to exceed


ROWS = {
    "api": Row("Replay of a JSON API", api, replay_against_gzip, target=0.95),
    "small": Row("Replay of the manual's pages under 20 kB", small_pages, target=0.8),
    "news": Row("Replay of news pages", news, target=0.45),
    "follow_all": Row("`follow_all` on 100 links a page, most already seen", catalogue, target=0.8),
    "follow_all_cookie": Row("The same with a session cookie", catalogue_with_cookie, target=0.9),
    "link_extractor": Row("A `LinkExtractor` over the manual", linked_manual, target=0.8),
    "item_loader": Row("An `ItemLoader` on small pages", loaded_items, target=1.0),
    "xml_feed": Row("An `XMLFeedSpider`", feeds, target=1.0),
    "sitemap": Row("A sitemap of small pages", sitemap, target=1.0),
    "debug": Row("Small pages with `LOG_LEVEL=DEBUG`", small_pages, replay_with_debug_log, target=1.0),
    "first_crawl": Row("A first crawl of small pages", small_pages, first_crawl, target=1.15),
    "refresh": Row("A refresh that gets only 304s", manual_with_etags, refresh, target=1.3),
    "api_j2": Row("`replay -j 2` of the JSON API", enlarged(api), processes_against_gzip, target=0.6),
    "small_j2": Row("`replay -j 2` of small pages", enlarged(small_pages), replay_in_processes, target=0.5),
    "news_j2": Row("`replay -j 2` of news pages", enlarged(news), replay_in_processes, target=0.3),
    "manual": Row("Replay of all the manual's pages", manual),
    "one_at_a_time": Row("Small pages, one request at a time", small_pages, replay_one_at_a_time),
    "api_cookie": Row("The API with a session cookie", behind_cookie(api), replay_against_gzip),
    "small_cookie": Row("Small pages with a session cookie", behind_cookie(small_pages)),
    "news_cookie": Row("News pages with a session cookie", behind_cookie(news)),
    "hub_cookie": Row("One page of 50,000 links with a session cookie", hub_with_cookie, replay_against_no_cache),
    "one_page": Row("One page, which is nearly all start-up", one_page),
}


def measure_row(bench: Bench, name: str, profiles: Path | None = None) -> list[object]:
    """Return a row's cells. With `profiles`, run our side once more, and leave its profile in that folder."""
    row = ROWS[name]
    job = row.job(bench)
    race = row.race(bench, job)
    theirs = []
    ours = []
    for _ in range(bench.rounds):
        theirs.append(bench.seconds(race.theirs()))
        ours.append(bench.seconds(race.ours(None)))
    if profiles is not None:
        race.ours(["-m", "cProfile", "-o", str(profiles.absolute() / f"{name}.prof"), "-m", "scrapy"])

    shares = [our_time / their_time for our_time, their_time in zip(ours, theirs, strict=True)]
    figures = [median(theirs), median(ours), median(shares), min(shares), max(shares)]
    return [f"`{name}`", row.what, job.count, race.peer, *figures, row.target or ""]


def targets(bench: Bench, figures: dict) -> str:
    """Everyday crawls, as shares of their peers' time."""
    return table(HEADINGS, [measure_row(bench, name) for name in ROWS])


MEASURES = [targets]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.targets", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--pages", type=Path, help="a folder of .html or .html.gz pages, for the rows of news")
    add_common_options(parser)
    parser.add_argument("--profile", type=Path, metavar="FOLDER", help="write a cProfile file of each row here")
    options = parser.parse_args()
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row {name}; use {', '.join(ROWS)}")
    names = options.rows or [name for name in ROWS if options.pages or not name.startswith("news")]
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)

    compile_package()
    sources = site.Sources(options.pages, None, options.manual)
    with open_bench(sources, options.count, options.rounds, options.cpu) as bench:
        print(table(HEADINGS, []), flush=True)
        for name in names:
            cells = measure_row(bench, name, options.profile)
            print(table(HEADINGS, [cells]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
