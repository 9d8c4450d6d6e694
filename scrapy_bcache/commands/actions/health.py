"""Name the selectors that have broken, and suggest others. With no POLICY, check them all."""

import argparse
from pathlib import Path

from humanfriendly.text import pluralize

from ...crawl.options import Options
from ...errors import ConfigError
from ...monitoring.health import BrokenSelector, accept, broken_selectors
from ..printing import print_json_list, printable
from . import every_policy, opened

POLICY = "optional"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", action="store_true", help="take what the broken selectors find now as usual")
    choice.add_argument("--json", action="store_true", help="print JSON")


def run(options: Options, args: argparse.Namespace) -> int:
    if args.accept:
        if args.policy is None:
            raise ConfigError("name the policy whose selectors to accept")
        with opened(options, args.policy) as policy:
            print(f"Accepted {pluralize(accept(policy), 'selector')}.")
        return 0
    broken = []
    for name in every_policy(options) if args.policy is None else [args.policy]:
        with opened(options, name) as policy:
            broken += broken_selectors(policy)
    if args.json:
        print_json_list(broken)
    else:
        print("\n\n".join(map(_paragraph, broken)) or "No selector is broken.")
    return 1 if broken else 0


def _paragraph(broken: BrokenSelector) -> str:
    example = f" For example {broken.examples[0]}" if broken.examples else ""
    advice = f"Try: {broken.suggestion}  ({broken.evidence()})" if broken.suggestion else broken.evidence()
    lines = [f"{_place(broken)}  {broken.query}", f"  {broken.decline()}.{example}", f"  {advice}"]
    return "\n".join(map(printable, lines))


def _place(broken: BrokenSelector) -> str:
    if not broken.file:
        return f"{broken.spider}.{broken.callback}"
    file, here = Path(broken.file), Path.cwd()
    return f"{file.relative_to(here) if file.is_relative_to(here) else file}:{broken.line}"
