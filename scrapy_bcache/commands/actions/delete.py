"""Forget pages, their raw reads, or the whole policy."""

import argparse
import re

from humanfriendly import parse_timespan
from humanfriendly.text import pluralize

from ...errors import ConfigError
from ...runtime.options import Options
from ..pages import delete_policy
from ..printing import add_json_option, print_json, printable
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", help="a URL, in which * stands for any text")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--raw-reads", action="store_true", help="forget only the reads of whole pages")
    choice.add_argument("--unused-for", metavar="TIME", help="only pages that nothing has used for, say, 30d")
    choice.add_argument("--all", action="store_true", help="remove the policy, with its history and settings")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    result, message = _remove_policy(options, args) if args.all else _delete_pages(options, args)
    name = options.locate(args.policy).name
    if args.json:
        print_json({"policy": name, **result})
    else:
        print(f"{printable(name)}: {message}")
    return 0


def _remove_policy(options: Options, args: argparse.Namespace) -> tuple[dict[str, int], str]:
    if args.pattern is not None:
        raise ConfigError("--all removes the whole policy, and takes no pattern")
    delete_policy(options.locate(args.policy))
    return {"removed": True}, "removed"


def _delete_pages(options: Options, args: argparse.Namespace) -> tuple[dict[str, int], str]:
    with opened(options, args.policy) as policy:
        if args.raw_reads:
            count = policy.forget_raw_reads(args.pattern)
            hint = "" if count else "; only pages that a crawl has also read in another way lose theirs"
            return {"pages_freed": count}, f"raw reads forgotten on {pluralize(count, 'page')}{hint}"
        if args.unused_for is not None:
            count = policy.delete_unused(_seconds(args.unused_for), args.pattern)
        elif args.pattern is not None:
            count = policy.delete(args.pattern)
        else:
            raise ConfigError(
                "say what to delete: a URL, a pattern ('*' for every page), --unused-for, --raw-reads or --all"
            )
        return {"pages_deleted": count}, f"{pluralize(count, 'page')} deleted"


def _seconds(typed: str) -> float:
    # Someone who types "30" or "6m" may well mean days or months, and seconds or minutes would cost them every page.
    if not re.fullmatch(r"(?i)\d+(\.\d+)? ?([shdwy]|(sec|second|min|minute|hour|day|week|year)s?)", typed.strip()):
        raise ConfigError(f'--unused-for is "{typed}"; use a number and s, min, h, d, w or y, such as 30d')
    return parse_timespan(typed)
