"""Copy a policy to other storage, or to another name."""

import argparse
from dataclasses import replace

from humanfriendly.text import pluralize

from ...runtime.options import Options
from ..printing import add_json_option, print_json, printable
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", nargs="?", help="the copy's name or path (default: POLICY)")
    parser.add_argument("--to-database-url", metavar="URL", help="the target's database (default: local)")
    parser.add_argument("--to-data-url", metavar="URL", help="the target's folder or bucket (default: local)")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    place = options.locate(args.policy if args.target is None else args.target)
    target = replace(place, database_url=args.to_database_url, data_url=args.to_data_url)
    with opened(options, args.policy) as policy:
        count = policy.copy_to_location(target)
    if args.json:
        print_json({"policy": target.name, "pages_copied": count})
    else:
        print(f"{printable(target.name)}: {pluralize(count, 'page')} copied")
    return 0
