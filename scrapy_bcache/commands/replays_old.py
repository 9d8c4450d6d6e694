"""What the actions `diff` and `record` have in common: a spider, its arguments, and a count of the pages done."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..runtime.options import Options
from ..testing.runner import Job, Progress
from .printing import progress_bar

# Both sides of a diff must look for their pages in one place and under the same keys, whatever a commit's settings say.
SHARED_SETTINGS = ("BCACHE_POLICY", "BCACHE_IGNORE_HEADERS", "BCACHE_IGNORE_PARAMS", "BCACHE_KEY_META")


def add_spider_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spider", metavar="SPIDER", help="the spider's name")
    parser.add_argument(
        "-a", dest="arguments", metavar="NAME=VALUE", action="append", default=[], help="a spider argument"
    )
    parser.add_argument("--fetch", action="store_true", help="download the pages that the cache can't answer")
    parser.add_argument("--pipelines", action="store_true", help="run the project's item pipelines and extensions too")


def job_of(options: Options, args: argparse.Namespace) -> Job:
    """Return the replay that a command line asks for."""
    defaults = {
        **{name: args.settings[name] for name in SHARED_SETTINGS},
        "BCACHE_DIR": str(options.folder),
        "BCACHE_DATABASE_URL": options.database_url,
        "BCACHE_DATA_URL": options.data_url,
    }
    return replace(Job.in_project(args.settings, args.spider, args.arguments, args.pipelines), defaults=defaults)


@contextmanager
def page_counter(spider: str) -> Iterator[Progress]:
    """Show how many pages a replay has done, if standard error is a terminal."""
    with progress_bar(spider, " pages") as bar:
        yield None if bar is None else lambda done: bar(done, 0)
