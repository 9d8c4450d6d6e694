"""Crawl the cached pages again in several processes, and export the items."""

import argparse
import os

from ...runtime.options import Options
from ..printing import add_json_option
from . import PolicyArgument, add_processes_option, add_spider_arguments

POLICY = PolicyArgument.NONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spider", metavar="SPIDER", help="its name")
    add_processes_option(parser, os.cpu_count() or 1, "how many processes crawl (default: one for each core)")
    parser.add_argument("-o", dest="appended", metavar="FILE", action="append", default=[], help="add items to a feed")
    parser.add_argument("-O", dest="overwritten", metavar="FILE", action="append", help="write a feed anew")
    add_spider_arguments(parser)
    parser.add_argument("--shard", metavar="K/N", default="1/1", help="run only share K of N, from 1/N to N/N")
    parser.add_argument(
        "--leads-on",
        metavar="CALLBACK",
        action="append",
        default=[],
        help="take none of this callback's pages for a leaf, as it has been edited to yield requests",
    )
    add_json_option(parser)
    parser.set_defaults(pipelines=[None])  # all of them


def run(options: Options, args: argparse.Namespace) -> int:
    from .. import replaying

    return replaying.run(options, args)
