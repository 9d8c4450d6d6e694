"""What the actions `diff`, `record` and `replay` share: a spider, its arguments, and the processes that run it."""

import argparse
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, Settings
from scrapy.utils.conf import closest_scrapy_cfg

from ..errors import ConfigError
from ..runtime.options import Options
from ..testing.replay.job import Job, NoSuchSpider, Pipelines
from ..testing.replay.planning import importing
from ..testing.replay.spiders import find_spider
from ..testing.replay.workers import Workers
from .printing import progress_bar

# Both sides of a diff must look for their pages in one place and under the same keys, whatever a commit's settings say.
SHARED_SETTINGS = ("BCACHE_POLICY", "BCACHE_IGNORE_HEADERS", "BCACHE_IGNORE_PARAMS", "BCACHE_KEY_META")


def take_word_after_pipelines(args: argparse.Namespace) -> str:
    """Return the word that argparse has taken for the value of `--pipelines`, which is then left without one.

    In `diff --pipelines books` that word is the spider.
    """
    word: str = args.pipelines[-1]
    args.pipelines[-1] = None
    return word


def is_a_spider(name: str | None, settings: Settings) -> bool:
    with importing("the project"), suppress(NoSuchSpider):
        return name is not None and bool(find_spider(settings, name))
    return False


def job_of(options: Options, args: argparse.Namespace) -> Job:
    """Return the replay that a command line asks for."""
    if not all("=" in argument for argument in args.arguments):
        raise ConfigError("write -a as -a NAME=VALUE")
    config = closest_scrapy_cfg()
    # Each `--pipelines` has added its value to this list, or None if it had no value.
    pipeline_names = [name.strip() for names in args.pipelines if names for name in names.split(",")]
    return Job(
        project=Path(config).parent if config else Path.cwd(),
        settings_module=os.environ.get("SCRAPY_SETTINGS_MODULE"),
        spider=args.spider or "",
        arguments=dict(argument.split("=", 1) for argument in args.arguments),
        settings=_given_with_s(args.settings),
        defaults={
            **{name: args.settings[name] for name in SHARED_SETTINGS},
            "BCACHE_DIR": str(options.folder),
            "BCACHE_DATABASE_URL": options.database_url,
            "BCACHE_DATA_URL": options.data_url,
        },
        pipelines=Pipelines(all_of_them=None in args.pipelines, names=tuple(filter(None, pipeline_names))),
    )


def _given_with_s(settings: Settings) -> dict[str, Any]:
    given = {}
    for name in settings:
        if settings.getpriority(name) == SETTINGS_PRIORITIES["cmdline"]:
            value = settings[name]
            # Scrapy has parsed the JSON of a setting such as ITEM_PIPELINES.
            given[str(name)] = value.copy_to_dict() if isinstance(value, BaseSettings) else value
    return given


@contextmanager
def command_workers(title: str) -> Iterator[Workers]:
    """Yield the workers for a command. If standard error is a terminal, it shows how many pages they have done."""
    # The project's settings have been imported here, and may have set variables that the old side must not get.
    environment_at_start = psutil.Process().environ()
    with progress_bar(title, " pages") as bar:
        progress = None if bar is None else lambda done: bar(done, 0)
        try:
            with Workers(progress, environment_at_start) as workers:
                yield workers
        except BrokenPipeError:
            raise
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"a file can't be read or written, as on a full disk: {error}") from None
