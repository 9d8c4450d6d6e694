"""Take over Scrapy's own cache."""

import argparse

from humanfriendly.text import pluralize

from ...runtime.options import Options
from ..printing import add_json_option, print_json, printable, progress_bar
from . import opened

SKIPS = {
    "already_there": "the policy's copy is as new, or newer",
    "error_status": "an error, or another answer that isn't stored",
    "broken": "broken or incomplete",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="HTTPCACHE_FOLDER", help="the folder of a FilesystemCacheStorage")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from ...importer import import_httpcache, spider_folder

    name = options.locate(args.policy).name
    folder = spider_folder(args.folder, name)  # first, so that a wrong folder makes no policy
    ignored = [header.decode() for header in options.ignored_headers]
    with opened(options, args.policy, create=True) as policy, progress_bar(name, " entries") as progress:
        done = import_httpcache(policy, folder, ignored, options.ignored_params, progress)
    if args.json:
        print_json(done)
        return 0
    print(f"{printable(done.policy)}: {pluralize(done.imported, 'page')} imported")
    for field, reason in SKIPS.items():
        if count := getattr(done, field):
            print(f"  {count} skipped: {reason}")
    return 0
