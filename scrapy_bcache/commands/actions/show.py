"""Print one page's HTML, or its records."""

import argparse
import sys
from dataclasses import asdict

from ...errors import ConfigError
from ...management.pages import Read, StoredPage
from ...model.secrets import redact_bytes
from ...runtime.options import Options
from ..printing import add_json_option, local_time, print_json, print_json_list, print_table, printable_lines
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the page")
    parser.add_argument("--reads", action="store_true", help="list the page's records instead")
    parser.add_argument("--entry", metavar="N", help="which of the URL's entries, as numbered by list")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        entry = _entry_number(args.entry)
        if args.reads:
            _print_reads(policy.reads(args.url, entry=entry), args.json)
            return 0
        page = policy.show(args.url, entry=entry)
    if args.json:
        print_json({**asdict(page.info), "entries": page.entries, "text": page.text})
    else:
        _print_page(page, options)
    return 0


def _entry_number(typed: str | None) -> int | None:
    if typed is None:
        return None
    if not typed.isdecimal():
        raise ConfigError("--entry takes a number from the first column of `scrapy bcache list`")
    return int(typed)


def _print_reads(reads: list[Read], as_json: bool) -> None:
    if as_json:
        print_json_list(reads)
    else:
        rows = ([read.entry, read.id or '""', local_time(read.ts)] for read in reads)
        print_table(["Entry", "Id", "Time"], rows)


def _print_page(page: StoredPage, options: Options) -> None:
    """Give a pipe the bytes as they are stored, and a terminal only text that can't steer it."""
    if len(page.entries) > 1:
        numbers = ", ".join(map(str, page.entries))
        print(f"This is entry {page.info.entry}; choose one of {numbers} with --entry.", file=sys.stderr)
    if page.info.trimmed:
        print("This page is trimmed to what was read. Try selectors with `scrapy bcache select`.", file=sys.stderr)
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(redact_bytes(page.body, options.ignored_params))
        sys.stdout.buffer.flush()
    elif page.text is None and page.body:
        raise ConfigError(f"{page.info.url} is not text; send it to a file with >")
    else:
        print(printable_lines(page.text or "").removesuffix("\n"))
