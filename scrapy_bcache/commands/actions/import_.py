"""Take over Scrapy's own cache."""

import argparse

from humanfriendly.text import pluralize

from ...runtime.options import Options
from ..printing import add_json_option, print_json, printable, progress_bar
from . import opened_to_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="HTTPCACHE_FOLDER", help="the folder of a FilesystemCacheStorage")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from ...importer import spider_folder

    name = options.locate(args.policy).name
    folder = spider_folder(args.folder, name)  # first, so that a wrong folder makes no policy
    ignored = [header.decode() for header in options.ignored_headers]
    with opened_to_change(options, args.policy, create=True) as policy, progress_bar(name, " entries") as progress:
        done = policy.import_httpcache(
            folder, ignore_headers=ignored, ignore_params=options.ignored_params, progress=progress
        )
    if args.json:
        print_json(done)
        return 0
    print(f"{printable(done.policy)}: {pluralize(done.imported, 'page')} imported")
    skipped = {
        "the policy's copy is as new, or newer": done.already_there,
        "an error, or another answer that isn't stored": done.error_status,
        "broken or incomplete": done.broken,
    }
    for reason, count in skipped.items():
        if count:
            print(f"  {count} skipped: {reason}")
    return 0
