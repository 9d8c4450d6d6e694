"""Run `scrapy bcache replay`, and say how it went. This needs `testing/`, so it is loaded only for that action."""

import argparse
import signal
import sys
from collections.abc import Iterator
from typing import Any

from humanfriendly.text import pluralize
from scrapy.exceptions import UsageError
from scrapy.utils.conf import feed_process_params_from_cli

from ..errors import ConfigError
from ..runtime.options import Options
from ..testing.sharing.exporting import Export, Report
from ..testing.sharing.shares import Share
from .jobs import command_workers, job_of
from .printing import print_json, printable, progress_bar


def run(options: Options, args: argparse.Namespace) -> int:
    """Return 1 if any item may be lacking, or else 0."""
    export = Export(job_of(options, args), _feeds(args))
    shard = Share.parse(args.shard)
    with command_workers(args.spider) as workers:
        try:
            export.crawl(workers, shard, args.processes, args.leads_on, on_restart=_say)
        except KeyboardInterrupt:
            _say("Interrupted. No item has been exported.")
            return 128 + signal.SIGINT
        with progress_bar("pipelines", " items") as bar:
            report = export.deliver(bar)

    if args.json:
        print_json(report)
    else:
        for line in _lines(report, shard):
            _say(line)
    return 0 if report.is_complete else 1


def _feeds(args: argparse.Namespace) -> dict[str, Any] | None:
    if not args.appended and not args.overwritten:
        return None
    try:
        return feed_process_params_from_cli(args.settings, args.appended, overwrite_output=args.overwritten)
    except UsageError as error:
        raise ConfigError(str(error)) from None


def _say(line: str) -> None:
    """Print to standard error, as the feed may go to standard output."""
    print(printable(line), file=sys.stderr)


def _lines(report: Report, shard: Share) -> Iterator[str]:
    processes = pluralize(report.processes, "process", "processes")
    yield f"{pluralize(report.items, 'item')} from {pluralize(report.pages, 'page')}, in {processes}"
    if shard.count > 1:
        yield f"Shard {shard} has the checksum {report.checksum}. The shards fit together only if all have the same."
    elif report.processes > 1 and report.leaves * 2 < report.pages:
        shared = report.pages - report.leaves
        yield f"Every process ran {shared} of the pages, as they may lead on. -j can't help there."
    if report.spider_changes:
        yield (
            f"warning: a callback changes the spider ({', '.join(report.spider_changes)}). Each process has a "
            "spider of its own, so items that depend on this may be wrong, lacking or doubled; use -j 1 if any do."
        )
    if report.exceptions:
        yield f"warning: the spider or a pipeline raised {pluralize(report.exceptions, 'exception')}; see the log"
    if report.close_reason != "finished":
        yield f"warning: the crawl was closed early: {report.close_reason}"
    yield from (f"error: {problem}" for problem in _problems(report))


def _problems(report: Report) -> Iterator[str]:
    if report.missing:
        yield f"the cache couldn't answer for {pluralize(report.missing, 'page')}, such as {report.missing_example}"
    if report.deaths:
        yield f"{len(report.deaths)} of {report.processes} processes died, and their items are lacking"
    for death in report.deaths:
        yield f"{death.cause}; to run its share again, use {death.options}"
    if report.lost_items:
        yield (
            f"{pluralize(report.lost_items, 'item')} couldn't be pickled, such as {report.lost_example}; "
            "give items plain values, or use `scrapy crawl -s BCACHE_OFFLINE=1`"
        )
    if report.undelivered_items:
        yield f"the pipelines were closed with {pluralize(report.undelivered_items, 'item')} still to come; see the log"
    if report.refused_requests:
        yield (
            f"pipelines or handlers of items scheduled {pluralize(report.refused_requests, 'request')}, which a "
            "replay can't follow; use `scrapy crawl -s BCACHE_OFFLINE=1`"
        )
    if report.export_errors:
        errors = pluralize(report.export_errors, "error")
        yield f"feeds or handlers of signals had {errors}, so items may be lacking; see the log"
