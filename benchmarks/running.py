"""Run whole `scrapy` processes and measure them."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.site import MANUAL, Sources

os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # or the first cookie has that list downloaded

ROOT = Path(__file__).parent.parent
SPIDER = ROOT / "benchmarks/spiders.py"
COMMON = {
    "LOG_LEVEL": "WARNING",
    "CONCURRENT_REQUESTS_PER_DOMAIN": 16,
    "METAREFRESH_MAXDELAY": 0,  # real pages point at real hosts
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
}
HTTPCACHES = {
    "plain": {},
    "gzip": {"HTTPCACHE_GZIP": True},
}
FLOOR = {"DOWNLOADER_MIDDLEWARES": {"benchmarks.spiders.Floor": 900}}
SMALL_PAGES = {"DOWNLOAD_HANDLERS": {"http": "benchmarks.spiders.SmallPages"}}

# A child's peak memory starts at its parent's, so each is started by a small process that then prints its usage.
STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss / 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Measured:
    """One process, from start to exit."""

    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str
    stats: dict = field(default_factory=dict)

    @property
    def downloads(self) -> int:
        hits = self.stats.get("bcache/hit", 0) + self.stats.get("httpcache/hit", 0)
        return self.stats.get("downloader/request_count", 0) - hits


def httpcache(kind: str, folder: Path) -> dict:
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": folder, **HTTPCACHES[kind]}


def bcache(folder: Path, **more: object) -> dict:
    return {"ADDONS": {"scrapy_bcache.Addon": 100}, "BCACHE_DIR": folder, **more}


def scrapy(*arguments: object, settings: dict | None = None, python: list[str] | None = None) -> Measured:
    """Run a command of Scrapy's. `python` is what Python is given in the place of `-m scrapy`."""
    command = [*(python or ["-m", "scrapy"]), *map(str, arguments)]
    for name, value in (settings or {}).items():
        command += ["-s", f"{name}={json.dumps(value) if isinstance(value, dict) else value}"]
    return run_python(command)


def run_python(arguments: list[str]) -> Measured:
    """Run Python as a process of its own. A failure ends the benchmark."""
    command = [sys.executable, "-S", "-c", STOPWATCH, sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"failed: python {' '.join(arguments)}")
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    return Measured(*map(float, usage.split()), output)


@dataclass
class Job:
    """One spider on one set of pages. Every run but the floor's must give the same items."""

    server: str
    reader: str
    urls: list[str]
    digest: int | None = None
    session: str = ""  # the URL of a page that sets a cookie and leads to the others
    spider: Path = SPIDER
    page_count: int | None = None  # if the spider finds more pages than it is given
    item_count: int | None = None  # if that isn't one for each page

    @property
    def count(self) -> int:
        return self.page_count or len(self.urls)

    def crawl(
        self, settings: dict, downloads: int | None, python: list[str] | None = None, processes: int | None = None
    ) -> Measured:
        """Run the spider. Unless `downloads` is None, it must make just so many requests.

        With `processes`, it is run by `scrapy bcache replay`.
        """
        with tempfile.TemporaryDirectory() as work:
            urls, report = Path(work, "urls"), Path(work, "report")
            urls.write_text("\n".join(self.urls))
            given = {
                "reader": self.reader,
                "server": self.server,
                "urls": urls,
                "report": report,
                "session": self.session,
            }
            arguments = [part for name, value in given.items() for part in ("-a", f"{name}={value}")]
            command = ["runspider", self.spider]
            if processes is not None:
                module = ".".join(self.spider.relative_to(ROOT).with_suffix("").parts)
                command = ["bcache", "replay", "bench", "-j", processes, "--json", "-s", f"SPIDER_MODULES={module}"]
            done = scrapy(*command, *arguments, settings={**COMMON, **settings}, python=python)
            done.stats = json.loads(report.read_text())
        if done.stats.get("item_scraped_count") != (self.item_count or self.count):
            sys.exit(f"{self.reader} lost items with {settings}")
        if settings is not FLOOR:
            self.digest = done.stats["digest"] if self.digest is None else self.digest
            if done.stats["digest"] != self.digest:
                sys.exit(f"{self.reader} gave other items with {settings}")
            if downloads is not None and done.downloads != downloads:
                sys.exit(f"{self.reader} made {done.downloads} requests with {settings}")
        return done

    def fill(self, settings: dict) -> Measured:
        return self.crawl(settings, self.count + 1 if self.session else self.count)

    def replay(self, settings: dict) -> Measured:
        return self.crawl(settings, 0)


def compact(settings: dict, *options: str) -> tuple[Measured, dict]:
    done = scrapy("bcache-compact", "bench", "--json", *options, settings=settings)
    return done, json.loads(done.output)[0]


def du(path: Path) -> int:
    """Return the bytes that `du` counts."""
    return sum(part.stat().st_blocks for part in [path, *path.rglob("*")]) * 512


@dataclass
class Bench:
    """What every measure is given."""

    work: Path
    server: str
    sources: Sources
    count: int
    rounds: int
    by_cpu: bool

    def job(self, reader: str, kind: str = "real", count: int | None = None, first: int = 0) -> Job:
        numbers = range(first, first + (count or self.count))
        return Job(self.server, reader, [f"{self.server}/{kind}/{number}" for number in numbers])

    def folder(self) -> Path:
        """Return a new, empty folder."""
        return Path(tempfile.mkdtemp(dir=self.work))

    def seconds(self, run: Measured) -> float:
        return run.cpu_seconds if self.by_cpu else run.seconds

    def race(self, job: Job, caches: dict[str, dict], rounds: int | None = None) -> dict[str, float]:
        """Return the median seconds of a replay from each cache. They take turns, so that drift hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in caches}
        for _ in range(rounds or self.rounds):
            for name, settings in caches.items():
                times[name].append(self.seconds(job.crawl(settings, None if settings is FLOOR else 0)))
        return {name: median(seconds) for name, seconds in times.items()}


@contextmanager
def open_bench(sources: Sources, count: int, rounds: int, by_cpu: bool) -> Iterator[Bench]:
    """Serve the pages from a process of their own, and give a folder to work in."""
    folders = [sources.pages_folder, sources.sites_folder, sources.manual_folder]
    command = [sys.executable, "-m", "benchmarks.server", *(folder.absolute() if folder else "" for folder in folders)]
    with tempfile.TemporaryDirectory() as work, subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
            yield Bench(Path(work), origin, sources, count, rounds, by_cpu)
        finally:
            server.terminate()


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how much is measured, and how."""
    parser.add_argument("--manual", type=Path, default=MANUAL, help=f"a manual in HTML (default: {MANUAL})")
    parser.add_argument("--count", type=int, default=3000, help="how many pages a timed crawl has (default: 3000)")
    parser.add_argument("--rounds", type=int, default=5, help="runs to take the median of (default: 5)")
    parser.add_argument("--cpu", action="store_true", help="give CPU time, for a machine that isn't idle")


def compile_package() -> None:
    """Compile our modules beforehand, as those of an installed package are, and as those of the peers are."""
    compileall.compile_dir(ROOT / "scrapy_bcache", quiet=1)


def table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    """Return a table in Markdown."""
    lines = [headings, ["---"] * len(headings), *([_cell(value) for value in row] for row in rows)]
    return "\n".join("|" + "|".join(cell if cell == "---" else f" {cell} " for cell in line) + "|" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if value >= 10 else f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
