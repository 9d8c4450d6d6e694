"""What the commands share: finding policies, and printing."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from scrapy.settings import Settings

from ..crawl.options import Options
from ..errors import BCacheError, ConfigError
from ..policy import Policy
from ..store.location import DATABASE_FILE, Location

Runner = Callable[[Options, list[str], argparse.Namespace], int]


def add_storage_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--database-url", metavar="URL", help="a shared database (default: BCACHE_DATABASE_URL)")
    parser.add_argument("--data-url", metavar="URL", help="a shared folder or bucket (default: BCACHE_DATA_URL)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run_politely(run: Runner, settings: Settings, args: list[str], opts: argparse.Namespace) -> int:
    """Run a command, with one line and an exit code for whatever is the user's to mend."""
    try:
        if unknown := next((arg for arg in args if arg.startswith("-")), None):
            raise ConfigError(f"there is no option {unknown}")
        options = Options.from_settings(settings)
        # An empty option means local storage, whatever the settings say.
        database_url = options.database_url if opts.database_url is None else opts.database_url or None
        data_url = options.data_url if opts.data_url is None else opts.data_url or None
        return run(replace(options, database_url=database_url, data_url=data_url), args, opts)
    except BCacheError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        print("Interrupted. What was done is kept.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def locate(options: Options, policy: str) -> Location:
    """A name under BCACHE_DIR or, failing that, a path."""
    named = options.location(policy)
    path = Path(policy).expanduser()
    is_path = (path / DATABASE_FILE).exists() or os.sep in policy or policy in (".", "..")
    if (named.folder / DATABASE_FILE).exists() or not is_path:
        return named
    return replace(named, folder=Path(os.path.abspath(path)))


def open_policy(location: Location) -> Policy:
    return Policy(location.folder, database_url=location.database_url, data_url=location.data_url)


def printable(text: str) -> str:
    """Text on one line, with nothing that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)
