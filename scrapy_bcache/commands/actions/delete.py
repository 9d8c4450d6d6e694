"""Forget pages, or their raw reads."""

import argparse

from humanfriendly.text import pluralize

from ...crawl.options import Options
from ...errors import ConfigError
from ..printing import add_json_option, print_json, printable
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", help="a URL, in which * stands for any text")
    parser.add_argument("--raw-reads", action="store_true", help="forget only the reads of whole pages")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        if args.raw_reads:
            count = policy.forget_raw_reads(args.pattern)
            key, message = "pages_freed", f"raw reads forgotten on {pluralize(count, 'page')}"
            message += "" if count else "; only pages that a crawl has also read in another way lose theirs"
        elif args.pattern is not None:
            count = policy.delete(args.pattern)
            key, message = "pages_deleted", f"{pluralize(count, 'page')} deleted"
        else:
            raise ConfigError("say what to delete: a URL, a pattern ('*' for every page), or --raw-reads")
        name = policy.name
        if args.json:
            print_json({"policy": name, key: count})
        else:
            print(f"{printable(name)}: {message}")
        return 0
