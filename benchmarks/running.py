"""Run whole `scrapy` processes and measure them."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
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
    "dbm": {"HTTPCACHE_STORAGE": "scrapy.extensions.httpcache.DbmCacheStorage"},
}
FLOOR = {"DOWNLOADER_MIDDLEWARES": {"benchmarks.spiders.Floor": 900}}


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    output: str
    stats: dict = field(default_factory=dict)

    @property
    def downloads(self) -> int:
        hits = self.stats.get("bcache/hit", 0) + self.stats.get("httpcache/hit", 0)
        return self.stats["downloader/request_count"] - hits


def httpcache(kind: str, folder: Path) -> dict:
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": folder, **HTTPCACHES[kind]}


def bcache(folder: Path, **more: object) -> dict:
    return {"ADDONS": {"scrapy_bcache.Addon": 100}, "BCACHE_DIR": folder, **more}


def scrapy(*arguments: object, settings: dict | None = None, python: list[str] | None = None) -> Measured:
    command = [sys.executable, *(python or ["-m", "scrapy"]), *map(str, arguments)]
    for name, value in (settings or {}).items():
        command += ["-s", f"{name}={json.dumps(value) if isinstance(value, dict) else value}"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return Measured(time.perf_counter() - start, usage.ru_maxrss / 1024, output)


@dataclass
class Job:
    """One spider on one set of pages. Every run but the floor's must give the same items."""

    work: Path
    reader: str
    base: str
    count: int
    first: int = 0
    digest: int | None = None

    def crawl(self, settings: dict, downloads: int | None) -> Measured:
        report = self.work / "report.json"
        given = {
            "reader": self.reader,
            "base": self.base,
            "count": self.count,
            "first": self.first,
            "report": report,
        }
        arguments = [part for name, value in given.items() for part in ("-a", f"{name}={value}")]
        done = scrapy("runspider", ROOT / "benchmarks/spiders.py", *arguments, settings={**COMMON, **settings})
        done.stats = json.loads(report.read_text())
        if done.stats.get("item_scraped_count") != self.count:
            sys.exit(f"{self.reader} lost items with {settings}")
        if settings is not FLOOR:
            self.digest = done.stats["digest"] if self.digest is None else self.digest
            if done.stats["digest"] != self.digest:
                sys.exit(f"{self.reader} gave other items with {settings}")
            if done.downloads != downloads:
                sys.exit(f"{self.reader} made {done.downloads} requests with {settings}")
        return done

    def fill(self, settings: dict) -> Measured:
        return self.crawl(settings, self.count)

    def replay(self, settings: dict) -> Measured:
        return self.crawl(settings, 0)


def compact(settings: dict, *options: str) -> tuple[Measured, dict]:
    done = scrapy("bcache-compact", "bench", "--json", *options, settings=settings)
    return done, json.loads(done.output)[0]


def disk_mb(path: Path) -> float:
    """What `du` says."""
    return sum(part.stat().st_blocks for part in [path, *path.rglob("*")]) * 512 / 1e6
