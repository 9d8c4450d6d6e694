"""The actions of `scrapy bcache`. To add one, add a module here; nothing else lists them.

The module's name is the action's, less a final underscore, and the first line of its docstring is its help. It has:

- `add_arguments(parser)`, for what it takes besides POLICY, `--database-url` and `--data-url`;
- `run(options, args)`, which returns the exit code, and raises ConfigError for a mistake of the user's.
  `args.settings` are the project's;
- `POLICY`, a `PolicyArgument`, unless it needs one as most do.

Every `scrapy bcache` imports all of them, so import an optional package inside `run`.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

from ...errors import ConfigError
from ...policy import Policy
from ...runtime.options import Options
from ...store.checking import advice_on_damage
from ...store.location import DATABASE_FILE

MAX_PROCESSES = 256


class PolicyArgument(Enum):
    """Whether an action's first argument is a policy."""

    REQUIRED = auto()
    OPTIONAL = auto()  # without one, it takes all of the project's
    NONE = auto()  # it takes a spider, say


@contextmanager
def opened(options: Options, name: str) -> Iterator[Policy]:
    """Open the policy that the user named, to look at it. If it turns out damaged, the error says what to do.

    With BCACHE_READ_ONLY, not even a policy of an earlier format is changed.
    """
    with advice_on_damage(), Policy.at(options.locate(name), read_only=options.read_only) as policy:
        yield policy


@contextmanager
def opened_to_change(options: Options, name: str, create: bool = False) -> Iterator[Policy]:
    """Like `opened`, for an action such as `delete`. Whoever types that means it, whatever the project's settings."""
    with advice_on_damage(), Policy.at(options.locate(name), create) as policy:
        yield policy


def every_policy(options: Options) -> list[str]:
    """Return the paths of the project's policies, for a command that was given none."""
    if options.database_url:
        raise ConfigError("name the policies, as a shared database may hold other projects' too")
    found = sorted(str(database.parent) for database in options.folder.glob(f"*/{DATABASE_FILE}"))
    if not found:
        raise ConfigError(f"there is no policy in {options.folder}; crawl first, or give a policy's path")
    return found


def add_processes_option(parser: argparse.ArgumentParser, default: int, meaning: str) -> None:
    """Add `-j N`."""
    parser.add_argument("-j", dest="processes", metavar="N", type=_process_count, default=default, help=meaning)


def _process_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_PROCESSES:
        raise argparse.ArgumentTypeError(f"give a number of processes from 1 to {MAX_PROCESSES}")
    return int(text)


def add_spider_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `-a NAME=VALUE`."""
    parser.add_argument(
        "-a", dest="arguments", metavar="NAME=VALUE", action="append", default=[], help="a spider argument"
    )


def add_replay_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of an action that tests a spider."""
    add_spider_arguments(parser)
    parser.add_argument("--fetch", action="store_true", help="download the pages that the cache can't answer")
    parser.add_argument(
        "--pipelines",
        metavar="NAME,NAME",
        nargs="?",
        action="append",
        default=[],
        help="run these item pipelines too or, with no name, all of the project's and its extensions",
    )
