"""Find and repair damage."""

import argparse

from humanfriendly.text import pluralize

from ...runtime.options import Options
from ...store.checking import Check
from ..printing import add_json_option, print_json, print_table, printable
from . import opened, opened_to_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fix", action="store_true", help="repair what is found")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    open_policy = opened_to_change if args.fix else opened
    with open_policy(options, args.policy) as policy:
        done = policy.check(fix=args.fix)
    if args.json:
        print_json(done)
    else:
        rows = ([problem.kind, problem.file or "", problem.url or problem.detail] for problem in done.problems)
        print_table(["Problem", "File", "About"], rows)
        print(f"{printable(done.policy)}: {pluralize(done.pages, 'page')}, {_verdict(done)}")
    if done.problems and not done.fixed:
        return 1
    return 0


def _verdict(done: Check) -> str:
    if not done.problems:
        return "no problems"
    problems = pluralize(len(done.problems), "problem")
    return f"{problems} fixed" if done.fixed else f"{problems}; repair with --fix"
