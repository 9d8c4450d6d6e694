"""Parse a command line and run it, with one line and an exit code for whatever is the user's to mend."""

import argparse
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from scrapy.settings import Settings

from ..errors import BCacheError, ConfigError
from ..runtime.options import Options
from . import actions, compact
from .actions import PolicyArgument
from .printing import prepare_output, printable

EPILOG = "Scrapy's global options, such as -s NAME=VALUE, work too."

# Exit codes. The last two are those that a shell gives for SIGINT and SIGPIPE.
FAILED = 1
WRONG_USE = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class Parser(argparse.ArgumentParser):
    """A parser that raises ConfigError where argparse would print several lines and exit."""

    def error(self, message: str) -> NoReturn:
        usage = " ".join(self.format_usage().removeprefix("usage:").split())  # on one line
        without_options = re.sub(r" \[-.*?\]", "", usage)
        raise ConfigError(f"{message}; write it as: {without_options} [options]")

    def describe(self, module: ModuleType) -> None:
        """Take the options of a command's module, and those that every command has."""
        module.add_arguments(self)
        self.add_argument("--database-url", metavar="URL", help="a shared database (default: BCACHE_DATABASE_URL)")
        self.add_argument("--data-url", metavar="URL", help="a shared folder or bucket (default: BCACHE_DATA_URL)")
        self.set_defaults(run=module.run)

    def parse(self, words: list[str]) -> argparse.Namespace:
        """Parse a command line on which options may stand anywhere among the arguments."""
        args, extra = self.parse_known_intermixed_args(_with_feeds_attached(words))
        for word in extra:
            if word.startswith("-"):
                command = self.prog.split()[-1]
                option = word.partition("=")[0]  # its value may be a password
                raise ConfigError(f"{command} has no option {option}")
        if extra:
            self.error("there are too many arguments")
        return args


def _with_feeds_attached(words: list[str]) -> list[str]:
    """Write `-O -:csv` as one word. That is Scrapy's name for standard output, and argparse takes it for an option."""
    attached: list[str] = []
    for word in words:
        if word.startswith("-:") and attached[-1:] in (["-o"], ["-O"]):
            attached[-1] += word
        else:
            attached.append(word)
    return attached


def parse_compact(words: list[str]) -> argparse.Namespace:
    """Parse what follows `scrapy bcache-compact`."""
    parser = Parser(prog="scrapy bcache-compact", description=compact.__doc__, epilog=EPILOG)
    parser.describe(compact)
    return parser.parse(words)


def parse_action(words: list[str]) -> argparse.Namespace:
    """Parse what follows `scrapy bcache`."""
    parser = Parser(prog="scrapy bcache", usage="%(prog)s ACTION POLICY [options]", epilog=EPILOG)
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION", prog=parser.prog)
    for found in pkgutil.iter_modules(actions.__path__):
        module = import_module(f"{actions.__name__}.{found.name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        action = subparsers.add_parser(found.name.rstrip("_"), help=summary, description=summary, epilog=EPILOG)
        policy = getattr(module, "POLICY", PolicyArgument.REQUIRED)
        if policy is not PolicyArgument.NONE:
            nargs = "?" if policy is PolicyArgument.OPTIONAL else None
            action.add_argument("policy", metavar="POLICY", nargs=nargs, help="a name under BCACHE_DIR, or a path")
        action.describe(module)

    names = subparsers.choices
    if words and not words[0].startswith("-") and words[0] not in names:
        raise ConfigError(f'there is no action "{words[0]}"; use {", ".join(names)}')
    # Left to argparse, options could come neither before the action nor before an optional argument.
    for index, word in enumerate(words):
        if word in names:
            return names[word].parse(words[:index] + words[index + 1 :])
    if "--help" in words:
        parser.parse_args(["--help"])
    raise ConfigError(f"name an action; use {', '.join(names)}")


def run(parse: Callable[[list[str]], argparse.Namespace], words: list[str], settings: Settings) -> int:
    """Run the command that `parse` finds in the words, and return its exit code."""
    try:
        args = parse(words)
        options = Options.from_settings(settings)
        prepare_output(options.ignored_params)
        args.settings = settings
        # An empty option means local storage, whatever the settings say.
        if args.database_url is not None:
            options = replace(options, database_url=args.database_url or None)
        if args.data_url is not None:
            options = replace(options, data_url=args.data_url or None)
        code: int = args.run(options, args)
        return code
    except BCacheError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return WRONG_USE if isinstance(error, ConfigError) else FAILED
    except KeyboardInterrupt:
        print("Interrupted. What was done is kept.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
