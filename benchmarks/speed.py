"""The measures of time. Each returns its figures as Markdown, and needs the machine to itself."""

import math
import shutil
from contextlib import ExitStack
from statistics import median

from benchmarks.running import FLOOR, HTTPCACHES, Bench, Job, bcache, compact, httpcache, scrapy, table

BACKEND_PAGES, STARTS = 300, 7
# The share of the pages that each spider gets, so that the whole benchmark stays short.
SPIDERS = {"article-css": 1 / 3, "link-css": 1 / 2, "field-find": 2 / 3, "link-find": 1 / 6}

# Scrapy as it starts when this package's entry points aren't there.
WITHOUT_US = """
import scrapy.cmdline as c
found = c.entry_points
c.entry_points = lambda group: [e for e in found(group=group) if "bcache" not in e.name]
c.execute()
"""


def _whole_and_thin(bench: Bench, job: Job) -> tuple[dict[str, dict], float, float]:
    """Fill a policy, and compact a copy. Return the settings of both, and the seconds of the two steps."""
    whole, thin = bench.folder(), bench.folder()
    first = job.fill(bcache(whole))
    shutil.copytree(whole, thin, dirs_exist_ok=True)
    compaction = compact(bcache(thin))[0]
    return {"whole": bcache(whole), "thin": bcache(thin)}, bench.seconds(first), bench.seconds(compaction)


def field(bench: Bench, figures: dict) -> str:
    """The field spider with CSS and a reader of `response.text`, beside Scrapy's caches."""
    job = bench.job("field-css")
    theirs = {kind: httpcache(kind, bench.folder()) for kind in HTTPCACHES}
    first = {kind: bench.seconds(job.fill(settings)) for kind, settings in theirs.items()}
    ours, first["whole"], compaction = _whole_and_thin(bench, job)
    replay = bench.race(job, {**theirs, **ours}) | bench.race(job, {"floor": FLOOR}, 1)
    reader = bench.job("text")
    reader.replay(ours["whole"])  # a spider's first run on these pages records its reads, and is no rerun
    raw = bench.race(reader, {"gzip": theirs["gzip"], "whole": ours["whole"]})
    figures.update({f"{name}_s": seconds for name, seconds in replay.items()}, plain=theirs["plain"])
    names = {
        "plain": "`HTTPCACHE`, plain",
        "gzip": "`HTTPCACHE`, gzip",
        "whole": "scrapy-bcache, whole",
        "thin": "scrapy-bcache, `thin`",
        "floor": "the floor: a tiny page from memory",
    }
    rows = (
        [name, first.get(kind, ""), replay[kind], replay["plain"] / replay[kind], raw.get(kind, "")]
        for kind, name in names.items()
    )
    return (
        table(["Cache", "First crawl, s", "Replay, s", "Speed-up", "Replay of `response.text`, s"], rows)
        + f"\n\nThe first crawl took {first['whole'] / first['gzip']:.2f} of the gzip cache's time, "
        f"and compaction took {compaction:.1f} s."
    )


def spiders(bench: Bench, figures: dict) -> str:
    """Other spiders on the same pages, beside the plain cache."""
    plain = figures.get("plain")
    if plain is None:
        bench.job("field-css").fill(plain := httpcache("plain", bench.folder()))
    rows = []
    for reader, share in SPIDERS.items():
        job = bench.job(reader, count=math.ceil(bench.count * share))
        ours, first, compaction = _whole_and_thin(bench, job)
        replay = bench.race(job, {"plain": plain, **ours}, 1 if reader.endswith("find") else None)
        speed_ups = (replay["plain"] / replay[kind] for kind in ours)
        rows.append([reader, job.count, replay["plain"], *speed_ups, first, compaction / replay["plain"]])
    headings = ["Plain replay, s", "Speed-up, whole", "Speed-up, `thin`", "First crawl, s"]
    return table(["Spider", "Pages", *headings, "Compaction, in plain replays"], rows)


def startup(bench: Bench, figures: dict) -> str:
    """`scrapy version`, with this package's commands and without."""
    ways = [["-c", "import scrapy.cmdline as c; c.execute()"], ["-c", WITHOUT_US]]
    runs = [[bench.seconds(scrapy("version", python=way)) for way in ways] for _ in range(STARTS)]
    with_us, without = map(median, zip(*runs, strict=True))
    return f"`scrapy version` takes {with_us:.3f} s with this package's commands and {without:.3f} s without them."


def backends(bench: Bench, figures: dict) -> str:
    """The field spider on each kind of storage, with the servers of the test suite. Milliseconds a page."""
    from tests.support.servers import S3, MariaDB, PostgreSQL

    rows = []
    with ExitStack() as stack:
        mariadb, postgresql, s3 = (stack.enter_context(cls()) for cls in (MariaDB, PostgreSQL, S3))
        stores = {
            "SQLite": {},
            "MariaDB": {"BCACHE_DATABASE_URL": mariadb.new_url()},
            "PostgreSQL": {"BCACHE_DATABASE_URL": postgresql.new_url()},
            "PostgreSQL and S3": {"BCACHE_DATABASE_URL": postgresql.new_url(), "BCACHE_DATA_URL": s3.new_url()},
        }
        job = bench.job("field-css", count=BACKEND_PAGES)
        for name, urls in stores.items():
            settings = bcache(bench.folder(), **urls)
            runs = job.fill(settings), compact(settings)[0], job.replay(settings)
            rows.append([name, *(bench.seconds(run) / job.count * 1000 for run in runs)])
    return table(["Storage", "First crawl", "Compaction", "Replay"], rows)


MEASURES = [field, spiders, startup, backends]
