"""Print one page's HTML, or its records."""

import argparse
import sys
from dataclasses import asdict

from ...errors import ConfigError
from ...model.secrets import redact_bytes
from ...runtime.options import Options
from ..pages import StoredPage
from ..printing import add_json_option, local_time, print_json, print_json_list, print_table, printable_lines
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the page")
    parser.add_argument("--reads", action="store_true", help="list the page's records instead")
    parser.add_argument("--entry", metavar="N", help="which of the URL's entries, as numbered by list")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        if args.entry is not None and not args.entry.isdecimal():
            raise ConfigError("--entry takes a number from the first column of `scrapy bcache list`")
        entry = None if args.entry is None else int(args.entry)
        if args.reads and args.json:
            print_json_list(policy.reads(args.url, entry=entry))
        elif args.reads:
            rows = ([read.entry, read.id or '""', local_time(read.ts)] for read in policy.reads(args.url, entry=entry))
            print_table(["Entry", "Id", "Time"], rows)
        elif args.json:
            page = policy.show(args.url, entry=entry)
            print_json({**asdict(page.info), "entries": page.entries, "text": page.text})
        else:
            _print_page(policy.show(args.url, entry=entry), options)
        return 0


def _print_page(page: StoredPage, options: Options) -> None:
    if page.entries[1:]:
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
