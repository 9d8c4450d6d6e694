"""`scrapy bcache`: check the command line, and hand it to an action."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

from ..crawl.options import Options
from ..errors import ConfigError
from ..policy import Policy
from ..store.checking import advice_on_damage
from . import changing, copy, looking
from .common import Runner, add_storage_options, locate, open_policy


@dataclass(frozen=True)
class Action:
    run: Runner
    usage: str
    arguments: tuple[int, ...]  # how many it may have
    options: tuple[str, ...]


def _on_policy(run: Callable[[Policy, list[str], argparse.Namespace], int]) -> Runner:
    def run_opened(options: Options, args: list[str], opts: argparse.Namespace) -> int:
        opts.policy = args[0]  # as typed
        with open_policy(locate(options, args[0])) as policy:
            return run(policy, args[1:], opts)

    return run_opened


ACTIONS = {
    "stats": Action(_on_policy(looking.stats), "POLICY", (1,), ("json",)),
    "list": Action(_on_policy(looking.pages), "POLICY [PATTERN]", (1, 2), ("json",)),
    "show": Action(_on_policy(looking.show), "POLICY URL [--reads] [--entry N]", (2,), ("json", "reads", "entry")),
    "changes": Action(_on_policy(looking.changes), "POLICY", (1,), ("json",)),
    "report": Action(_on_policy(looking.report), "POLICY [-o FILE]", (1,), ("output",)),
    "delete": Action(_on_policy(changing.delete), changing.DELETE_USAGE, (1, 2), ("json", "raw_reads")),
    "check": Action(_on_policy(changing.check), "POLICY [--fix]", (1,), ("json", "fix")),
    "import": Action(changing.import_httpcache, "POLICY HTTPCACHE_FOLDER", (2,), ("json",)),
    "copy": Action(
        copy.run,
        "POLICY [TARGET] [--to-database-url URL] [--to-data-url URL]",
        (1, 2),
        ("json", "to_database_url", "to_data_url"),
    ),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "\n  ".join(f"scrapy bcache {name} {action.usage}" for name, action in ACTIONS.items())
    parser.add_argument("--reads", action="store_true", help="show: list the page's records instead")
    parser.add_argument("--entry", metavar="N", help="show: which of the URL's entries, as numbered by list")
    parser.add_argument("--raw-reads", action="store_true", help="delete: only the reads of whole pages")
    parser.add_argument("--fix", action="store_true", help="check: repair what is found")
    parser.add_argument("-o", "--output", metavar="FILE", help="report: the file (default: POLICY-report.html)")
    copy.add_options(parser)
    add_storage_options(parser)


def run(options: Options, args: list[str], opts: argparse.Namespace) -> int:
    if not args or args[0] not in ACTIONS:
        problem = f'there is no action "{args[0]}"' if args else "name an action"
        raise ConfigError(f"{problem}; use {', '.join(ACTIONS)}")
    name, *rest = args
    action = ACTIONS[name]
    for option in sorted({option for other in ACTIONS.values() for option in other.options}):
        if option not in action.options and getattr(opts, option) not in (None, False):
            raise ConfigError(f"{name} has no option --{option.replace('_', '-')}")
    if len(rest) not in action.arguments:
        raise ConfigError(f"write it as: scrapy bcache {name} {action.usage}")
    with advice_on_damage():
        return action.run(options, rest, opts)
