"""Forget pages, their raw reads, or the whole policy."""

import argparse
import re
from typing import NamedTuple

from humanfriendly import parse_timespan
from humanfriendly.text import pluralize

from ...errors import ConfigError
from ...policy import Policy
from ...runtime.options import Options
from ..printing import add_json_option, print_json, printable
from . import opened_to_change

# Someone who types "30" or "6m" may well mean days or months, and seconds or minutes would cost them every page.
CLEAR_TIMESPAN = re.compile(r"(?i)\d+(\.\d+)? ?([shdwy]|(sec|second|min|minute|hour|day|week|year)s?)")


class Summary(NamedTuple):
    """What was deleted, for `--json` and for people."""

    fields: dict[str, int]
    words: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", help="a URL, in which * stands for any text")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--raw-reads", action="store_true", help="forget only the reads of whole pages")
    choice.add_argument("--unused-for", metavar="TIME", help="only pages that nothing has used for, say, 30d")
    choice.add_argument("--all", action="store_true", help="remove the policy, with its history and settings")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    if args.all:
        summary = _remove_policy(options, args)
    else:
        with opened_to_change(options, args.policy) as policy:
            summary = _forget_raw_reads(policy, args) if args.raw_reads else _delete_pages(policy, args)

    name = options.locate(args.policy).name
    if args.json:
        print_json({"policy": name, **summary.fields})
    else:
        print(f"{printable(name)}: {summary.words}")
    return 0


def _remove_policy(options: Options, args: argparse.Namespace) -> Summary:
    if args.pattern is not None:
        raise ConfigError("--all removes the whole policy, and takes no pattern")
    Policy.remove_at(options.locate(args.policy))
    return Summary({"removed": True}, "removed")


def _forget_raw_reads(policy: Policy, args: argparse.Namespace) -> Summary:
    count = policy.forget_raw_reads(args.pattern)
    words = f"raw reads forgotten on {pluralize(count, 'page')}"
    if count == 0:
        words += "; only pages that a crawl has also read in another way lose theirs"
    return Summary({"pages_freed": count}, words)


def _delete_pages(policy: Policy, args: argparse.Namespace) -> Summary:
    if args.unused_for is not None:
        count = policy.delete_unused(_seconds(args.unused_for), args.pattern)
    elif args.pattern is not None:
        count = policy.delete(args.pattern)
    else:
        raise ConfigError(
            "say what to delete: a URL, a pattern ('*' for every page), --unused-for, --raw-reads or --all"
        )
    return Summary({"pages_deleted": count}, f"{pluralize(count, 'page')} deleted")


def _seconds(typed: str) -> float:
    if not CLEAR_TIMESPAN.fullmatch(typed.strip()):
        raise ConfigError(f'--unused-for is "{typed}"; use a number and s, min, h, d, w or y, such as 30d')
    return parse_timespan(typed)
