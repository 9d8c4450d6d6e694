"""Show what an edit to a spider changes, on the cached pages."""

import argparse

from ...runtime.options import Options
from ..printing import add_json_option
from . import PolicyArgument, add_processes_option, add_replay_options

POLICY = PolicyArgument.NONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spider", metavar="SPIDER", nargs="?", help="its name (default: every spider that has a cache)")
    against = "a git revision (default: HEAD), or the feed of an earlier crawl"
    parser.add_argument("--against", metavar="REV|FILE", default="HEAD", help=against)
    parser.add_argument("--url", metavar="PATTERN", help="compare only these pages; * stands for any text")
    parser.add_argument("--callback", metavar="NAME", help="compare only this callback's pages")
    parser.add_argument("--limit", metavar="N", type=int, help="compare only the first N pages that give items")
    add_processes_option(parser, 1, "run each side in N processes")
    add_replay_options(parser)
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from .. import diffing

    return diffing.run(options, args)
