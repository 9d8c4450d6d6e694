"""Run `scrapy bcache diff`, and print what it finds. This needs `testing/`, so it is loaded only for that action."""

import argparse
import sys
import traceback
from dataclasses import asdict

from ..errors import BCacheError, ConfigError
from ..runtime.options import Options
from ..testing.diffing import feeds, wording
from ..testing.diffing.every_spider import diff_every_spider
from ..testing.diffing.findings import Verdict
from ..testing.diffing.selection import Selection
from ..testing.diffing.sides import Differ
from ..testing.replay.job import Job
from .jobs import command_workers, is_a_spider, job_of, take_word_after_pipelines
from .printing import print_json, printable


def run(options: Options, args: argparse.Namespace) -> int:
    """Return the verdict as the exit code. Any failure is a ConfigError, since an exit code of 1 means differences."""
    try:
        verdict = _compare(options, args)
        sys.stdout.flush()
    except (ConfigError, BrokenPipeError):
        raise
    except (BCacheError, OSError) as error:
        raise ConfigError(str(error)) from None
    except Exception as error:
        traceback.print_exc()
        raise ConfigError(f"diff itself has failed, with {type(error).__name__}") from None
    return verdict.value


def _compare(options: Options, args: argparse.Namespace) -> Verdict:
    if args.limit is not None and args.limit < 1:
        raise ConfigError("--limit takes a number of pages, from 1 on")
    if args.spider is None and args.pipelines and is_a_spider(args.pipelines[-1], args.settings):
        args.spider = take_word_after_pipelines(args)
    job = job_of(options, args)
    selection = Selection(args.url, args.callback, args.limit)
    needs_one_process = not selection.is_everything or args.pipelines or feeds.is_feed(args.against)
    if args.processes > 1 and needs_one_process:
        raise ConfigError(
            "-j compares a whole crawl with a commit; leave it out with a feed, --pipelines or a selection"
        )

    with command_workers(args.spider or "diff") as workers:
        differ = Differ(workers, args.settings, job.project, args.against, selection, args.fetch, args.processes)
        if args.spider is None:
            return _compare_every_spider(differ, job, options, args)
        diff = differ.diff(job)
    if args.json:
        print_json(wording.bounded(diff, printable))
    else:
        _print(wording.Wording(printable, args.fetch, selection).lines(diff))
    return diff.verdict


def _compare_every_spider(differ: Differ, job: Job, options: Options, args: argparse.Namespace) -> Verdict:
    diffs = dict(diff_every_spider(differ, job, options))
    if not diffs:
        raise ConfigError("no spider of the project has a cache; crawl first")
    if args.json:
        print_json({spider: asdict(wording.bounded(diff, printable)) for spider, diff in diffs.items()})
    else:
        _print(wording.Wording(printable, args.fetch, differ.selection).rows(diffs))
    return max((diff.verdict for diff in diffs.values()), key=lambda verdict: verdict.value)


def _print(lines: list[str]) -> None:
    print(*map(printable, lines), sep="\n")
