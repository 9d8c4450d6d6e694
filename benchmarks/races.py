"""Short measures of time on unusual inputs. Each takes turns with its peer, and gives the ratio."""

import sys
from statistics import median

from benchmarks.running import ROOT, Bench, Measured, bcache, scrapy, table

LARGE_PAGES = {"table-css": ("table", 60), "link-css": ("links", 8), "link-loop-css": ("links", 8)}
SCRIPT_PAGES = 1000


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


MEASURES = [large_pages, script]
