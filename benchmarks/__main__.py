"""Measure scrapy-bcache beside Scrapy's own caches, on a folder of pages served on loopback."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, site
from benchmarks.measures import MEASURES, Bench
from benchmarks.running import ROOT


def show(figures: dict, indent: str = "  ") -> None:
    for name, value in figures.items():
        if isinstance(value, dict):
            print(indent + name)
            show(value, indent + "  ")
        else:
            print(f"{indent}{name:<24}{round(value, 3):>10}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .html or .html.gz pages in UTF-8")
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    parser.add_argument("--pages", type=int, default=3000, help="how many to make of them (default: 3000)")
    parser.add_argument("--repeats", type=int, default=3, help="rounds to take the median of (default: 3)")
    parser.add_argument("--chart", type=Path, help="write an SVG of the `field` figures here")
    options = parser.parse_args()
    pages = site.load(options.folder)
    command = [sys.executable, "-m", "benchmarks.site", options.folder.absolute()]
    with (
        tempfile.TemporaryDirectory() as work,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server,
    ):
        try:
            bench = Bench(
                Path(work),
                f"http://127.0.0.1:{int(server.stdout.readline())}",
                pages,
                options.pages,
                options.repeats,
            )
            for name in options.only:
                print(name, flush=True)
                figures = MEASURES[name](bench)
                show(figures)
                if name == "field" and options.chart:
                    options.chart.write_text(chart.draw(figures))
        finally:
            server.terminate()


main()
