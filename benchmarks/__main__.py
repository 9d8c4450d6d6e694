"""Measure scrapy-bcache beside Scrapy's own caches, on pages served on loopback, and print Markdown."""

import argparse
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import chart, races, space, speed, targets
from benchmarks.running import Bench, add_common_options, compile_package, open_bench
from benchmarks.site import Sources

TIMED = [*targets.MEASURES, *races.MEASURES, *speed.MEASURES]
NAMES = [measure.__name__ for measure in (*TIMED, *space.MEASURES)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pages", type=Path, help="a folder of distinct .html or .html.gz pages in UTF-8")
    parser.add_argument("sites", type=Path, help="a folder of SET/HOST/*.html, with several pages to a host")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    add_common_options(parser)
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

    for measure in TIMED:
        if measure.__name__ in only:
            report(measure)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(report, [measure for measure in space.MEASURES if measure.__name__ in only]))
    return figures


def main() -> None:
    options = parse_arguments()
    if options.chart and not {"field", "thin_pages"} <= set(options.only):
        sys.exit("the chart needs the measures field and thin_pages")
    compile_package()
    sources = Sources(options.pages, options.sites, options.manual)
    with open_bench(sources, options.count, options.rounds, options.cpu) as bench:
        figures = run(bench, options.only)
    if options.chart:
        options.chart.write_text(chart.draw(figures))


main()
