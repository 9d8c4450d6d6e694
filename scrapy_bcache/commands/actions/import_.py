"""Take over Scrapy's own cache."""

import argparse
import sys

from humanfriendly.text import pluralize

from ...crawl.options import Options
from ...policy import Policy
from ...store.checking import advice_on_damage
from ..opening import locate
from ..printing import add_json_option, print_json, printable

SKIPS = {
    "already_there": "the policy's copy is as new, or newer",
    "error_status": "an error, or another answer that isn't stored",
    "broken": "broken or incomplete",
    "unknown_user": "perhaps from after a login or search that the cache doesn't show",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="HTTPCACHE_FOLDER", help="the folder of a FilesystemCacheStorage")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ...importing import import_httpcache, spider_folder

    place = locate(options, args.policy)
    folder = spider_folder(args.folder, place.name)  # first, so that a wrong folder makes no policy
    with (
        advice_on_damage(),
        Policy.create(place.folder, database_url=place.database_url, data_url=place.data_url) as policy,
        tqdm(unit=" entries", disable=not sys.stderr.isatty()) as bar,
    ):

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        ignored = [name.decode() for name in options.ignored_headers]
        done = import_httpcache(policy, folder, ignored, options.ignored_params, advance)
    if args.json:
        print_json(done)
        return 0
    print(f"{printable(done.policy)}: {pluralize(done.imported, 'page')} imported")
    for field, reason in SKIPS.items():
        if count := getattr(done, field):
            print(f"  {count} skipped: {reason}")
    return 0
