"""Run `scrapy bcache record`, and print what it has done. Only that action loads this, as it needs `testing/`."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ..errors import ConfigError
from ..model import timestamps
from ..runtime.options import Options
from ..testing.recordings.recorder import Recorded, Wishes, record
from ..testing.recordings.recording import Keeping
from ..testing.replay.job import Source
from ..testing.replay.planning import planned
from ..testing.scrubbing.judging import Overrules
from .jobs import command_workers, is_a_spider, job_of, take_word_after_pipelines
from .printing import print_json, printable

COVERED = {"callback": "callbacks", "selector": "selector outcomes", "field": "field outcomes", "branch": "branches"}


def run(options: Options, args: argparse.Namespace) -> int:
    _find_folder(args)
    job = replace(job_of(options, args), source=Source.CACHE_OR_SITE if args.fetch else Source.CACHE)
    wishes = Wishes(args.add, _keeping(args), Overrules(tuple(args.secret), tuple(args.public)))
    with command_workers(args.spider) as workers:
        recorded = record(workers, planned(job, args.settings), Path(args.folder).expanduser(), wishes)

    if args.json:
        print_json(recorded)
    else:
        pages = f"{recorded.pages} of {pluralize(recorded.crawled_pages, 'page')}"
        heading = f"{args.spider}: {pages} recorded in {args.folder}, {format_size(recorded.size)}"
        print(*map(printable, [heading, *_details(recorded)]), sep="\n  ")
    return 0


def _find_folder(args: argparse.Namespace) -> None:
    """Take back the word that `--pipelines` has swallowed.

    In `record books --pipelines tests` that is the folder. In `record --pipelines books tests` it is the spider, and
    the folder has slipped into the spider's place.
    """
    if args.folder is not None:
        return
    if not args.pipelines or args.pipelines[-1] is None:
        raise ConfigError("name the folder too; write it as: scrapy bcache record SPIDER FOLDER [options]")
    word = take_word_after_pipelines(args)
    if is_a_spider(args.spider, args.settings):
        args.folder = word
    else:
        args.spider, args.folder = word, args.spider


def _keeping(args: argparse.Namespace) -> Keeping:
    if args.whole:
        return Keeping.WHOLE
    return Keeping.THIN if args.thin else Keeping.ELEMENTS


def _details(recorded: Recorded) -> Iterator[str]:
    shares = (f"{some} of {every} {COVERED[kind]}" for kind, (some, every) in recorded.covered.items() if every)
    yield f"They cover {', '.join(shares)}."
    for request, reason in recorded.left_out.items():
        yield f"Left out {request}: {reason}"
    for request in recorded.not_thin:
        yield f"Kept more than what is read of {request}, since the spider takes all of it or reads it later."
    if recorded.unanswered:
        yield f"The cache couldn't answer {pluralize(recorded.unanswered, 'page')}; --fetch downloads them."
    if recorded.timestamp_parameters:
        yield timestamps.advice(recorded.timestamp_parameters)
    yield from recorded.secrets.lines()
    for name in recorded.unmatched_secrets:
        yield f"--secret {name} hides nothing: no argument, setting, variable, field, header or cookie is called so."
    yield "The pages' own text is kept, so read them before you commit them. Run `pytest`."
