"""Compact policies down to what was read."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ..compaction.compact import Compaction
from ..compaction.settings import KEYS, check_value, load_settings
from ..policy import Policy
from ..runtime.options import Options
from .actions import every_policy
from .printing import add_json_option, printable, progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", metavar="POLICY", nargs="*", default=[], help="names or paths (default: all)")
    parser.add_argument("--max-bytes", metavar="SIZE", help="the budget, such as 500MB, 2GiB or 1e9")
    parser.add_argument("--strategy", help="what to keep of a page: all, fat or thin")
    parser.add_argument("--priority", help="what to give up first: fifo, root-first or root-only")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    overrides = options.overrides | _settings_in(args)
    locations = [options.locate(name) for name in args.policies or every_policy(options)]
    read_only = args.dry_run  # which is to change nothing, not even the format

    # Everything is checked first, so that a mistake changes nothing. A project may have more policies than a
    # process may have open files, so only one is open at a time.
    budgets = []
    for location in locations:
        with Policy.at(location, read_only=read_only):
            budgets.append(load_settings(location.folder, overrides).max_bytes)

    results = []
    for location, budget in zip(locations, budgets, strict=True):
        unit = " pages" if budget is None else "B"
        with Policy.at(location, read_only=read_only) as policy, progress_bar(location.name, unit) as bar:
            done = policy.compact(overrides, dry_run=args.dry_run, progress=bar)
        results.append(done)
        if not args.json:
            print(describe(done))
    if args.json:
        print(json.dumps([asdict(result) for result in results], indent=2))
    return 0


def _settings_in(args: argparse.Namespace) -> dict[str, Any]:
    """Return the clean values of those of --max-bytes, --strategy and --priority that were given."""
    settings = {}
    for key in KEYS:
        value = getattr(args, key)
        if value is not None:
            option = "--" + key.replace("_", "-")
            settings[key] = check_value(key, value, option)
    return settings


def _size(size: int) -> str:
    if size < 1000:
        return f"{size} bytes"
    return f"{size} bytes ({format_size(size)})"


def describe(done: Compaction) -> str:
    """Return what a compaction did as lines for people."""
    name = printable(done.policy)
    if done.dry_run:
        name += " (dry run, nothing changed)"
    lines = [
        f"{name}: {pluralize(done.pages_trimmed, 'page')} trimmed, {pluralize(done.pages_deleted, 'page')} deleted, "
        f"{_size(done.bytes_before)} before, {_size(done.bytes_after)} after"
    ]
    if done.checks_failed:
        lines.append(
            f"{pluralize(done.checks_failed, 'page')} not trimmed, as the trimmed copy didn't read back the same."
        )
    if done.disk_before is not None and done.disk_after is not None and done.disk_before != done.disk_after:
        lines.append(f"On disk it took {format_size(done.disk_before)}, and takes {format_size(done.disk_after)}.")
    if done.max_bytes is not None and done.kept_over_by:
        lines.append(f"It is still over its budget of {format_size(done.max_bytes)}, because of {done.kept_over_by}.")
    if done.root_first_keeps_more:
        lines.append("Priority fifo deleted pages that root-first would have kept by trimming the others first.")
    return "\n  ".join(lines)
