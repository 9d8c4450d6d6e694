"""List the last crawls that asked the server about pages."""

import argparse
from typing import TYPE_CHECKING

from ...runtime.options import Options
from ..printing import add_json_option, local_time, print_json_list, print_table
from . import opened

if TYPE_CHECKING:
    from ...monitoring.history import PastCrawl

HEADINGS = [
    *("Crawl", "Started", "Spider", "Ended"),
    *("Checked", "Changed", "Gone", "New", "Failed", "Broken", "Items", "Verdict"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spider", metavar="NAME", help="only this spider's crawls")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        crawls = policy.history(spider=args.spider)
    if args.json:
        print_json_list(crawls)
    else:
        print_table(HEADINGS, map(_row, crawls), "No crawl has asked the server about pages yet.")
    return 0


def _row(crawl: "PastCrawl") -> list[object]:
    return [
        crawl.number,
        local_time(crawl.started),
        crawl.spider,
        crawl.reason or "(running or killed)",
        "" if crawl.checked is None else crawl.checked,
        crawl.changed,
        crawl.gone,
        crawl.new,
        crawl.failed,
        crawl.broken,
        "" if crawl.item_count is None else crawl.item_count,
        crawl.verdict,
    ]
