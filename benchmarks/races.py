"""Short measures of time, one for each kind of input. Each takes turns with its peer, and gives the ratio."""

import sys
from dataclasses import replace
from statistics import median

from benchmarks import site
from benchmarks.running import ROOT, Bench, Job, Measured, bcache, httpcache, scrapy, table

SMALL_BYTES = 20_000
LARGE_PAGES = {"table-css": ("table", 60), "link-css": ("links", 8), "link-loop-css": ("links", 8)}
SCRIPT_PAGES = 1000


def _replays(bench: Bench, job: Job, peer: str) -> str:
    """Race a replay against one of Scrapy's caches, on the site as it is and behind a page that sets a cookie."""
    jobs = {"no": job, "yes": replace(job, session=f"{bench.server}/session/0")}
    rows = []
    for has_session, each in jobs.items():
        caches = {peer: httpcache(peer, bench.folder()), "ours": bcache(bench.folder())}
        for settings in caches.values():
            each.fill(settings)
        theirs, ours = bench.race(each, caches).values()
        rows.append([has_session, each.count, theirs, ours, ours / theirs, theirs / ours])
    return table(["Session cookie", "Pages", f"`HTTPCACHE`, {peer}, s", "scrapy-bcache, s", "Ratio", "Speed-up"], rows)


def _manual(bench: Bench, max_bytes: float) -> Job:
    """Debian's PostgreSQL manual, repeated to make the count, each copy with a mark of its own."""
    files = site.manual_files() or sys.exit(f"install postgresql-doc-15, which has {site.MANUAL}")
    fitting = [number for number, file in enumerate(files) if file.stat().st_size < max_bytes]
    numbers = (n // len(fitting) * len(files) + fitting[n % len(fitting)] for n in range(bench.count))
    return Job(bench.server, "manual-css", [f"{bench.server}/manual/{number}" for number in numbers])


def api(bench: Bench, figures: dict) -> str:
    """Replay of a JSON API whose answers have 10 kB each."""
    return _replays(bench, bench.job("json", "api"), "gzip")


def manual(bench: Bench, figures: dict) -> str:
    """Replay of the PostgreSQL manual, reading each page's title and links with CSS."""
    return _replays(bench, _manual(bench, float("inf")), "plain")


def manual_small(bench: Bench, figures: dict) -> str:
    """The same for its pages under 20 kB."""
    return _replays(bench, _manual(bench, SMALL_BYTES), "plain")


def news(bench: Bench, figures: dict) -> str:
    """Replay of the news pages with the field spider."""
    return _replays(bench, bench.job("field-css"), "plain")


def one_page(bench: Bench, figures: dict) -> str:
    """Replay of one page, which is nearly all start-up."""
    return _replays(replace(bench, rounds=3 * bench.rounds), bench.job("field-css", count=1), "plain")


def _medians(bench: Bench, rounds: list[list[Measured]]) -> list[float]:
    return [median(map(bench.seconds, runs)) for runs in zip(*rounds, strict=True)]


def large_pages(bench: Bench, figures: dict) -> str:
    """Pages of 5,000 cells or 50,000 links that are all read, as shares of what the crawl takes with no cache."""
    rows = []
    for reader, (kind, count) in LARGE_PAGES.items():
        job, caches = bench.job(reader, kind, count), [bcache(bench.folder()) for _ in range(bench.rounds)]
        rounds = [[job.fill({}), job.fill(ours), job.replay(ours)] for ours in caches]
        uncached, first, replay = _medians(bench, rounds)
        memory = max(run.peak_mb for run in rounds[0][1:]) / rounds[0][0].peak_mb
        rows.append([reader, count, uncached, first / uncached, replay / uncached, memory])
    return table(["Spider", "Pages", "No cache, s", "First crawl", "Replay", "Peak memory"], rows)


def unchanged(bench: Bench, figures: dict) -> str:
    """A refresh of the manual in which every page answers 304, against downloading it with no cache."""
    job, ours = bench.job("manual-css", "tagged"), bcache(bench.folder())
    job.fill(ours)
    rounds = [[job.fill({}), job.crawl({**ours, "BCACHE_REFRESH": True}, None)] for _ in range(bench.rounds)]
    if rounds[0][1].stats.get("bcache/revalidate") != job.count:
        sys.exit("the refresh didn't revalidate every page")
    uncached, refresh = _medians(bench, rounds)
    return table(["Pages", "No cache, s", "Refresh, s", "Ratio"], [[job.count, uncached, refresh, refresh / uncached]])


def script(bench: Bench, figures: dict) -> str:
    """`BeautifulCache` without a browser on 1,000 small pages, against requests-cache with Beautiful Soup."""
    program, rounds = [str(ROOT / "benchmarks/scripts.py")], []
    for _ in range(bench.rounds):
        turns = [("theirs", bench.folder()), ("ours", bench.folder())] * 2
        rounds.append([scrapy(who, folder, bench.server, SCRIPT_PAGES, python=program) for who, folder in turns])
    if len({run.output for runs in rounds for run in runs}) != 1:
        sys.exit("the scripts read different values")
    seconds = _medians(bench, rounds)
    runs = {"first run": seconds[:2], "replay": seconds[2:]}
    rows = ([name, theirs, ours, ours / theirs] for name, (theirs, ours) in runs.items())
    return table(["Run", "requests-cache, s", "scrapy-bcache, s", "Ratio"], rows)


MEASURES = [api, manual, manual_small, news, one_page, large_pages, unchanged, script]
