"""Show sizes, and why pages stay whole. With no POLICY, show a row for each."""

import argparse
import sys
from pathlib import Path

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ...errors import BCacheError
from ...management.stats import Overview, Reason, Stats
from ...runtime.options import Options
from ..printing import add_json_option, local_time, print_json, print_json_list, print_table, printable
from . import PolicyArgument, every_policy, opened

POLICY = PolicyArgument.OPTIONAL
TOP_REASONS = 10
# "Broken" counts the checks that `health` would report.
HEADINGS = ["Policy", "Pages", "Disk", "Last crawl", "Items", "Broken", "Verdict"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    if args.policy is not None:
        _show_policy(options, args.policy, args.json)
        return 0

    # One policy that is damaged must not hide how the others stand.
    rows = []
    problems = []
    for name in every_policy(options):
        try:
            with opened(options, name) as policy:
                rows.append(policy.overview())
        except BCacheError as error:
            problems.append(f"{Path(name).name} is left out: {error}")
    _show_project(rows, args.json)
    for problem in problems:
        print(f"error: {printable(problem)}", file=sys.stderr)
    return 1 if problems else 0


def _show_policy(options: Options, name: str, as_json: bool) -> None:
    with opened(options, name) as policy:
        found = policy.stats(called=name)
    if as_json:
        print_json(found)
        return
    print_table([printable(found.policy), ""], _totals(found))
    if found.reasons:
        print("\nWhy pages stay whole:")
        print(*map(_reason, found.reasons[:TOP_REASONS]), sep="\n")
    if len(found.reasons) > TOP_REASONS:
        print(f"  and {len(found.reasons) - TOP_REASONS} more, which --json lists")


def _show_project(rows: list[Overview], as_json: bool) -> None:
    if as_json:
        print_json_list(rows)
        return
    total = Overview(
        policy="Total",
        pages=sum(row.pages for row in rows),
        disk_bytes=sum(row.disk_bytes for row in rows),
        last_crawl=None,
        items=sum(row.items or 0 for row in rows),
        broken=sum(row.broken for row in rows),
        verdict=None,
    )
    print_table(HEADINGS, map(_overview_row, [*rows, total]))


def _overview_row(row: Overview) -> list[object]:
    last_crawl = local_time(row.last_crawl) if row.last_crawl else ""
    items = "" if row.items is None else row.items
    return [row.policy, row.pages, format_size(row.disk_bytes), last_crawl, items, row.broken, row.verdict or ""]


def _saving(found: Stats) -> str:
    if found.saved_bytes <= 0:  # as with no pages, or a few tiny ones beside their rows
        return "nothing"
    return f"{format_size(found.saved_bytes)} ({found.saved_bytes / found.original_bytes:.1%})"


def _totals(found: Stats) -> list[tuple[str, str]]:
    return [
        ("Pages", f"{found.pages} ({found.whole} whole, {found.trimmed} trimmed)"),
        ("As downloaded", format_size(found.original_bytes)),
        ("Against the budget", format_size(found.counted_bytes)),
        ("Saved", _saving(found)),
        ("In data/", format_size(found.data_bytes)),
        ("In the database", "unknown" if found.database_bytes is None else format_size(found.database_bytes)),
    ]


def _reason(reason: Reason) -> str:
    place = f" at {reason.file}:{reason.line}" if reason.file else ""
    heading = f"{pluralize(reason.pages, 'page')}: {reason.cause}{place}"
    return f"  {printable(heading)}\n    Cure: {printable(reason.cure)}"
