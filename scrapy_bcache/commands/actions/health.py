"""Name the selectors, fields and callbacks that have broken, and suggest fixes. With no POLICY, check them all."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import ConfigError
from ...runtime.options import Options
from ..printing import print_json_list, printable
from . import every_policy, opened

if TYPE_CHECKING:
    from ...monitoring.health import Alarm

POLICY = "optional"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spider", metavar="NAME", help="only this spider")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", action="store_true", help="take what is broken now as usual")
    choice.add_argument("--json", action="store_true", help="print JSON")


def run(options: Options, args: argparse.Namespace) -> int:
    from ...monitoring.health import accept, alarms, counted

    if args.accept:
        if args.policy is None:
            raise ConfigError("name the policy whose alarms to accept")
        with opened(options, args.policy) as policy:
            print(f"Accepted {counted([alarm.kind for alarm in accept(policy, args.spider)]) or 'nothing'}.")
        return 0
    broken = []
    for name in every_policy(options) if args.policy is None else [args.policy]:
        with opened(options, name) as policy:
            broken += alarms(policy, args.spider)
    if args.json:
        print_json_list(broken)
    else:
        print("\n\n".join(map(_paragraph, broken)) or "Nothing is broken.")
    return 1 if broken else 0


def _paragraph(alarm: "Alarm") -> str:
    example = f". For example {alarm.examples[0]}" if alarm.examples and not alarm.old_path else ""
    lines = [f"{_place(alarm)}  {alarm.subject}", f"  {alarm.problem}{example}", f"  {alarm.advice}"]
    return "\n".join(printable(line) for line in lines if line.strip())


def _place(alarm: "Alarm") -> str:
    file, here = Path(alarm.file), Path.cwd()
    shown = file.relative_to(here) if file.is_relative_to(here) else file
    return f"{shown}{f':{alarm.line}' * bool(alarm.query)}" if alarm.file else alarm.spider
