"""Turn a spider's cached crawl into tests for pytest."""

import argparse
import math
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from humanfriendly import format_size
from humanfriendly.text import pluralize
from scrapy.spiderloader import get_spider_loader

from ...errors import ConfigError, NoSuchPolicy
from ...policy import Policy
from ...runtime.options import Options
from ...testing.recorder import record
from ..printing import add_json_option, print_json, printable
from ..replays_old import add_spider_arguments, job_of, page_counter

POLICY = None
COVERED = {"callback": "callbacks", "selector": "selector outcomes", "field": "field outcomes", "branch": "branches"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spider_arguments(parser)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where to write it, such as tests/SPIDER")
    parser.add_argument("--add", metavar="URL", action="append", default=[], help="record this page too")
    parser.add_argument("--whole", action="store_true", help="keep whole pages, so that any new selector works")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    job = replace(
        job_of(options, args), capture="whole" if args.whole else "thin", source="online" if args.fetch else "cache"
    )
    job = replace(job, time=_time_of_crawl(options, args).isoformat(timespec="seconds"))
    with page_counter(args.spider) as progress:
        done = record(job, args.folder.expanduser(), args.add, progress)
    if args.json:
        print_json(done)
        return 0
    covered = (f"{some} of {every} {COVERED[kind]}" for kind, (some, every) in done.covered.items() if every)
    pages = f"{done.pages} of {pluralize(done.crawled_pages, 'page')}"
    lines = [
        f"{args.spider}: {pages} recorded in {args.folder}, {format_size(done.size)}",
        f"  They cover {', '.join(covered)}.",
        *(f"  Left out {request}: {reason}" for request, reason in done.left_out.items()),
    ]
    if done.unanswered:
        lines.append(f"  The cache couldn't answer {pluralize(done.unanswered, 'page')}; --fetch downloads them.")
    lines.append("  Cookies, tokens and passwords are replaced, but a private page's own text is kept. Run `pytest`.")
    print(*map(printable, lines), sep="\n")
    return 0


def _time_of_crawl(options: Options, args: argparse.Namespace) -> datetime:
    """Return when the spider's newest page was fetched.

    A spider that has the date in its URLs then finds its pages, and recording again gives the same files.
    """
    settings = args.settings.copy()
    try:
        loader = get_spider_loader(settings)
    except Exception as error:
        raise ConfigError(f"the project's spiders can't be loaded: {type(error).__name__}: {error}") from None
    if args.spider not in loader.list():
        raise ConfigError(f'there is no spider "{args.spider}"')
    loader.load(args.spider).update_settings(settings)
    own = replace(Options.from_settings(settings), database_url=options.database_url, data_url=options.data_url)
    with suppress(NoSuchPolicy), Policy.at(own.location(own.policy or args.spider)) as policy:
        if newest := max((page.fetched for page in policy.pages()), default=None):
            return datetime.fromtimestamp(math.ceil(newest)).astimezone()
    return datetime.now().astimezone()
