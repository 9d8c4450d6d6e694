"""Show sizes, and why pages stay whole."""

import argparse

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ...crawl.options import Options
from ..printing import add_json_option, print_json, print_table, printable
from ..stats import Reason, Stats, stats
from . import opened

TOP_REASONS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        found = stats(policy.store, args.policy)
    if args.json:
        print_json(found)
        return 0
    print_table([printable(found.policy), ""], _totals(found))
    if found.reasons:
        print("\nWhy pages stay whole:")
        print(*map(_reason, found.reasons[:TOP_REASONS]), sep="\n")
    if found.reasons[TOP_REASONS:]:
        print(f"  and {len(found.reasons) - TOP_REASONS} more, which --json lists")
    return 0


def _totals(found: Stats) -> list[tuple[str, str]]:
    share = found.saved_bytes / (found.original_bytes or 1)
    return [
        ("Pages", f"{found.pages} ({found.whole} whole, {found.trimmed} trimmed)"),
        ("As downloaded", format_size(found.original_bytes)),
        ("Against the budget", format_size(found.counted_bytes)),
        ("Saved", f"{format_size(found.saved_bytes)} ({share:.1%})"),
        ("In data/", format_size(found.data_bytes)),
        ("In the database", "unknown" if found.database_bytes is None else format_size(found.database_bytes)),
    ]


def _reason(reason: Reason) -> str:
    place = f" at {reason.file}:{reason.line}" if reason.file else ""
    heading = f"{pluralize(reason.pages, 'page')}: {reason.cause}{place}"
    return f"  {printable(heading)}\n    Cure: {printable(reason.cure)}"
