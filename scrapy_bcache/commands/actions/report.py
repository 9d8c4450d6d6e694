"""Write an HTML report to share."""

import argparse

from ...runtime.options import Options
from ..printing import printable
from . import opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="the file (default: POLICY-report.html)")


def run(options: Options, args: argparse.Namespace) -> int:
    with opened(options, args.policy) as policy:
        path = policy.report(args.output or f"{policy.name}-report.html", ignore_params=options.ignored_params)
        print(f"Wrote {printable(str(path))}")
        return 0
