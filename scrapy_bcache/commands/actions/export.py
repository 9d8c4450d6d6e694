"""Write the whole pages to a WARC file."""

import argparse

from humanfriendly.text import pluralize

from ...runtime.options import Options
from ..printing import add_json_option, print_json, printable
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.warc.gz", help="the archive to write")
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", help="a URL, in which * stands for any text")
    parser.add_argument("--private", action="store_true", help="include pages that belong to a user or a session")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        done = policy.export(args.file, args.pattern, private=args.private, ignore_params=options.ignored_params)
    if args.json:
        print_json(done)
        return 0

    print(f"{printable(done.policy)}: {pluralize(done.exported, 'page')} exported to {printable(args.file)}")
    left_out = {
        "trimmed": done.trimmed,
        "a part of a file, with status 206": done.partial,
        "the answer to a POST or the like, which an archive would replay for a GET": done.not_get,
        "one user's; include them with --private": done.private,
        "perhaps a block page, and stored beside a good copy": done.suspect,
    }
    for reason, count in left_out.items():
        if count:
            print(f"  {count} left out: {reason}")
    return 0
