"""List what the last crawl found changed."""

import argparse
from collections.abc import Iterator

from ...crawl.options import Options
from ...insight.excerpts import around_difference
from ...insight.listing import PageChange
from ..opening import opened
from ..printing import add_json_option, print_json_list, print_table

VALUE_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        if args.json:
            print_json_list(policy.changes())
        else:
            rows = (row for change in policy.changes() for row in _change_rows(change))
            print_table(["Status", "URL", "Query", "Old", "New"], rows, "The last crawl found no changes.")
        return 0


def _change_rows(change: PageChange) -> Iterator[list[str]]:
    if not change.details:
        yield [change.status, change.url, "", "", ""]
    for detail in change.details:
        values = around_difference(detail["old"], detail["new"], VALUE_WIDTH)
        yield [change.status, change.url, detail["query"] or detail["id"], *values]
