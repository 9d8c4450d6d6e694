"""List the pages."""

import argparse

from humanfriendly import format_size

from ...management.pages import PageInfo
from ...runtime.options import Options
from ..printing import add_json_option, local_time, print_json_list, print_table
from . import opened

HEADINGS = ["Entry", "Status", "Kept", "Stored", "Fetched", "Callback", "Method", "URL"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", help="a URL, in which * stands for any text")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        found = policy.pages(args.pattern)
        if args.json:
            print_json_list(found)
        else:
            nothing = "No page matches; write * for any text." if args.pattern else "There are no pages."
            print_table(HEADINGS, map(_page_row, found), nothing)
        return 0


def _page_row(page: PageInfo) -> list[object]:
    kept = "trimmed" if page.trimmed else "whole"
    size = format_size(page.stored_bytes)
    fetched = local_time(page.fetched)
    return [page.entry, page.status, kept, size, fetched, ", ".join(page.callbacks), page.method, page.url]
