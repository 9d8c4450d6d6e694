"""Each function measures one thing and returns its figures by name."""

import gzip
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.running import FLOOR, HTTPCACHES, Job, bcache, compact, disk_mb, httpcache, scrapy

TABLE_PAGES = 100
SCALES = (10_000, 100_000)
BACKEND_PAGES = 1000

# Scrapy as it starts when this package's entry points aren't there.
WITHOUT_US = """
import scrapy.cmdline as c
found = c.entry_points
c.entry_points = lambda group: [e for e in found(group=group) if "bcache" not in e.name]
c.execute()
"""


@dataclass
class Bench:
    work: Path
    origin: str
    pages: list[bytes]
    count: int
    repeats: int

    def job(self, reader: str, kind: str = "real", count: int | None = None, first: int = 0) -> Job:
        return Job(self.work, reader, f"{self.origin}/{kind}", count or self.count, first)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name


def _medians(rounds: list[dict]) -> dict:
    return {name: median(figures[name] for figures in rounds) for name in rounds[0]}


def _ours(bench: Bench, job: Job, replay_whole: bool = True) -> dict:
    folder = bench.fresh("ours")
    settings = bcache(folder)
    figures = {"first_s": job.fill(settings).seconds, "whole_mb": disk_mb(folder)}
    if replay_whole:
        figures["whole_s"] = job.replay(settings).seconds
    done, result = compact(settings)
    figures |= {
        "compact_s": done.seconds,
        "checks_failed": result["checks_failed"],
        "thin_mb": disk_mb(folder),
    }
    figures["database_mb"] = disk_mb(folder / "bench/requests.db")
    return figures | {"thin_s": job.replay(settings).seconds}


def field(bench: Bench) -> dict:
    """The field spider with CSS, beside each of Scrapy's caches. They take turns, so that drift hits all alike."""
    job, rounds = bench.job("field-css"), []
    for _ in range(bench.repeats):
        figures = {"floor_s": job.crawl(FLOOR, None).seconds, **_ours(bench, job)}
        for kind in HTTPCACHES:
            settings = httpcache(kind, bench.fresh(kind))
            figures[f"{kind}_first_s"] = job.fill(settings).seconds
            figures |= {f"{kind}_s": job.replay(settings).seconds, f"{kind}_mb": disk_mb(bench.work / kind)}
        rounds.append(figures)
    compressed = sum(len(gzip.compress(page)) for page in bench.pages) / len(bench.pages) * bench.count / 1e6
    return _medians(rounds) | {"compressed_mb": compressed}


def spiders(bench: Bench) -> dict:
    """The other spiders on the real pages, beside the plain cache."""
    plain = httpcache("plain", bench.fresh("plain"))
    bench.job("field-css").fill(plain)
    figures = {}
    for reader in ("article-css", "link-css", "field-find", "article-find", "link-find"):
        job = bench.job(reader)
        figures[reader] = {"plain_s": job.replay(plain).seconds, **_ours(bench, job, replay_whole=False)}
    figures["field-find"]["floor_s"] = bench.job("field-find").crawl(FLOOR, None).seconds
    return figures


def table(bench: Bench) -> dict:
    """Pages with 5,000 cells read, and one long table against one ten times longer."""
    figures = {}
    for reader in ("table-css", "table-find"):
        job, rounds = bench.job(reader, "table", TABLE_PAGES), []
        plain = httpcache("plain", bench.fresh("plain"))
        job.fill(plain)
        for _ in range(bench.repeats):
            settings = bcache(bench.fresh("ours"))
            database = bench.work / "ours/bench/requests.db"
            job.fill(settings)
            before = database.stat().st_size
            one = {"plain_s": job.replay(plain).seconds, "whole_s": job.replay(settings).seconds}
            rounds.append(one | {"database_growth": database.stat().st_size - before, "database_mb": before / 1e6})
        figures[reader] = _medians(rounds)
    for rows in SCALES:
        figures[f"{rows} rows"] = _ours(bench, bench.job("table-css", "rows", 1, rows))
    return figures


def scale(bench: Bench) -> dict:
    """Small pages, and ten times as many."""
    figures = {}
    for count in SCALES:
        job, settings = bench.job("field-css", "small", count), bcache(bench.fresh("ours"))
        runs = {"first": job.fill(settings), "compact": compact(settings)[0], "replay": job.replay(settings)}
        figures[f"{count} pages"] = {
            **{f"{name}_ms_per_page": run.seconds / count * 1000 for name, run in runs.items()},
            **{f"{name}_peak_mb": run.peak_mb for name, run in runs.items()},
        }
    small = bcache(bench.fresh("small"))
    bench.job("field-css", "small", 1).fill(small)
    compact(small)
    runs = {
        "one_page_s": lambda: compact(small)[0],
        "no_budget_s": lambda: compact(settings)[0],
        "under_budget_s": lambda: compact(settings, "--max-bytes", "1TB")[0],
    }
    figures["nothing to do"] = _medians([{name: run().seconds for name, run in runs.items()} for _ in range(9)])
    return figures


def startup(bench: Bench) -> dict:
    """`scrapy version`, with our commands and without."""
    ways = {"with_s": ["-c", "import scrapy.cmdline as c; c.execute()"], "without_s": ["-c", WITHOUT_US]}
    return _medians([{name: scrapy("version", python=way).seconds for name, way in ways.items()} for _ in range(21)])


def exactness(bench: Bench) -> dict:
    """Every spider on each given page once: the items must equal the uncached ones, with no request."""
    figures = {}
    for reader in (f"{kind}-{api}" for kind in ("field", "article", "link", "positional") for api in ("css", "find")):
        job, settings = bench.job(reader, count=len(bench.pages)), bcache(bench.fresh("ours"))
        job.fill({})
        job.fill(settings)
        figures[reader] = {}
        for strategy in ("fat", "thin"):
            result = compact(settings, "--strategy", strategy)[1]
            job.replay(settings)
            figures[reader] |= {f"{strategy}_{name}": result[name] for name in ("pages_trimmed", "checks_failed")}
    return figures


def backends(bench: Bench) -> dict:
    """The field spider on each kind of storage, with the servers of the test suite."""
    from tests.support.servers import S3, MariaDB, PostgreSQL

    figures = {}
    with ExitStack() as stack:
        mariadb, postgresql, s3 = (stack.enter_context(cls()) for cls in (MariaDB, PostgreSQL, S3))
        stores = {
            "sqlite": {},
            "mariadb": {"BCACHE_DATABASE_URL": mariadb.new_url()},
            "postgresql": {"BCACHE_DATABASE_URL": postgresql.new_url()},
            "postgresql+s3": {"BCACHE_DATABASE_URL": postgresql.new_url(), "BCACHE_DATA_URL": s3.new_url()},
        }
        job = bench.job("field-css", count=BACKEND_PAGES)
        for name, urls in stores.items():
            settings = bcache(bench.fresh("ours"), **urls)
            runs = {
                "first": job.fill(settings),
                "compact": compact(settings)[0],
                "replay": job.replay(settings),
            }
            figures[name] = {f"{what}_ms_per_page": run.seconds / job.count * 1000 for what, run in runs.items()}
    return figures


MEASURES = {measure.__name__: measure for measure in (field, spiders, table, scale, startup, exactness, backends)}
