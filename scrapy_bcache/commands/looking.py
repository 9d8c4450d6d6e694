"""The actions of `scrapy bcache` that leave the policy as it is."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import asdict

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ..errors import ConfigError
from ..insight.excerpts import around_difference
from ..insight.listing import PageChange, PageInfo, StoredPage
from ..insight.stats import Reason, Stats
from ..insight.stats import stats as gather_stats
from ..policy import Policy
from .common import printable
from .printing import local_time, print_json, print_json_list, print_table, printable_lines

TOP_REASONS = 10
VALUE_WIDTH = 40


def stats(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    found = gather_stats(policy.store, opts.policy)
    if opts.json:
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
        ("In data/", format_size(found.data_bytes)),
        ("Saved", f"{format_size(found.saved_bytes)} ({share:.1%})"),
        ("In the database", "unknown" if found.database_bytes is None else format_size(found.database_bytes)),
    ]


def _reason(reason: Reason) -> str:
    place = f" at {reason.file}:{reason.line}" if reason.file else ""
    heading = f"{pluralize(reason.pages, 'page')}: {reason.cause}{place}"
    return f"  {printable(heading)}\n    Cure: {printable(reason.cure)}"


def pages(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    found = policy.pages(*args)
    if opts.json:
        print_json_list(found)
    else:
        nothing = "No page matches; write * for any text." if args else "There are no pages."
        print_table(["Entry", "Status", "Kept", "Stored", "Fetched", "URL"], map(_page_row, found), nothing)
    return 0


def _page_row(page: PageInfo) -> list[object]:
    kept = "trimmed" if page.trimmed else "whole"
    return [page.entry, page.status, kept, format_size(page.stored_bytes), local_time(page.fetched), page.url]


def show(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    if opts.entry is not None and not opts.entry.isdecimal():
        raise ConfigError("--entry takes a number from the first column of `scrapy bcache list`")
    entry = None if opts.entry is None else int(opts.entry)
    if opts.reads and opts.json:
        print_json_list(policy.reads(args[0], entry=entry))
    elif opts.reads:
        rows = ([read.entry, read.id or '""', local_time(read.ts)] for read in policy.reads(args[0], entry=entry))
        print_table(["Entry", "Id", "Time"], rows)
    elif opts.json:
        page = policy.show(args[0], entry=entry)
        print_json({**asdict(page.info), "entries": page.entries, "text": page.text})
    else:
        _print_page(policy.show(args[0], entry=entry))
    return 0


def _print_page(page: StoredPage) -> None:
    if page.entries[1:]:
        numbers = ", ".join(map(str, page.entries))
        print(f"This is entry {page.info.entry}; choose one of {numbers} with --entry.", file=sys.stderr)
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(page.body)
        sys.stdout.buffer.flush()
    elif page.text is None and page.body:
        raise ConfigError(f"{page.info.url} is not text; send it to a file with >")
    else:
        print(printable_lines(page.text or "").removesuffix("\n"))


def changes(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    if opts.json:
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


def report(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    path = policy.report(opts.output or f"{policy.store.location.name}-report.html")
    print(f"Wrote {printable(str(path))}")
    return 0
