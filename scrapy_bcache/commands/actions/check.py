"""Find and repair damage."""

import argparse

from humanfriendly.text import pluralize

from ...runtime.options import Options
from ..printing import add_json_option, print_json, print_table, printable
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fix", action="store_true", help="repair what is found")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        done = policy.check(fix=args.fix)
    if args.json:
        print_json(done)
    else:
        rows = ([problem.kind, problem.file or "", problem.url or problem.detail] for problem in done.problems)
        print_table(["Problem", "File", "About"], rows)
        found = pluralize(len(done.problems), "problem") + (" fixed" if done.fixed else "; repair with --fix")
        verdict = found if done.problems else "no problems"
        print(f"{printable(done.policy)}: {pluralize(done.pages, 'page')}, {verdict}")
    return int(bool(done.problems) and not done.fixed)
