"""Measure scrapy-bcache beside Scrapy's own caches, on pages served on loopback, and print Markdown."""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import chart, races, site, space, speed
from benchmarks.running import ROOT, Bench

NAMES = [measure.__name__ for measure in (*races.MEASURES, *speed.MEASURES, *space.MEASURES)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pages", type=Path, help="a folder of distinct .html or .html.gz pages in UTF-8")
    parser.add_argument("sites", type=Path, help="a folder of SET/HOST/*.html, with several pages to a host")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--count", type=int, default=3000, help="how many pages a timed crawl has (default: 3000)")
    parser.add_argument("--rounds", type=int, default=5, help="replays to take the median of (default: 5)")
    parser.add_argument("--cpu", action="store_true", help="give CPU time, for a machine that isn't idle")
    parser.add_argument("--chart", type=Path, help="write an SVG of the `field` and `thin_pages` figures here")
    return parser.parse_args()


def run(bench: Bench, only: list[str]) -> dict:
    """Print each measure's section, and return the figures that they leave for the chart."""
    figures: dict = {}

    def report(measure: Callable[[Bench, dict], str]) -> None:
        start = time.monotonic()
        text = measure(bench, figures)
        took = time.monotonic() - start
        print(f"## {measure.__name__} ({took:.0f} s)\n\n{measure.__doc__}\n\n{text}\n", flush=True)

    for measure in (*races.MEASURES, *speed.MEASURES):
        if measure.__name__ in only:
            report(measure)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(report, [measure for measure in space.MEASURES if measure.__name__ in only]))
    return figures


def main() -> None:
    options = parse_arguments()
    if options.chart and not {"field", "thin_pages"} <= set(options.only):
        sys.exit("the chart needs the measures field and thin_pages")
    compileall.compile_dir(ROOT / "scrapy_bcache", quiet=1)  # as an installed package is, and as the peers are
    pages, sites = site.load(options.pages), site.site_files(options.sites)
    command = [sys.executable, "-m", "benchmarks.site", options.pages.absolute(), options.sites.absolute()]
    with tempfile.TemporaryDirectory() as work, subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
            bench = Bench(Path(work), origin, pages, sites, options.count, options.rounds, options.cpu)
            figures = run(bench, options.only)
        finally:
            server.terminate()
    if options.chart:
        options.chart.write_text(chart.draw(figures))


main()
