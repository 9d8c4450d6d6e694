"""Turn a spider's cached crawl into tests for pytest."""

import argparse

from ...runtime.options import Options
from ..printing import add_json_option
from . import PolicyArgument, add_replay_options

POLICY = PolicyArgument.NONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spider", metavar="SPIDER", help="its name")
    # It can't be left out, but in `record --pipelines books tests` argparse takes one word for the option's value.
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="where to write it, such as tests/SPIDER")
    parser.add_argument("--add", metavar="URL", action="append", default=[], help="record this page too")
    keeping = parser.add_mutually_exclusive_group()
    keeping.add_argument("--thin", action="store_true", help="keep only what the spider reads of each page")
    keeping.add_argument("--whole", action="store_true", help="keep whole pages, with their scripts")
    parser.add_argument("--secret", metavar="NAME", action="append", default=[], help="replace this value")
    parser.add_argument("--public", metavar="NAME", action="append", default=[], help="don't replace this value")
    add_replay_options(parser)
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from .. import recording

    return recording.run(options, args)
