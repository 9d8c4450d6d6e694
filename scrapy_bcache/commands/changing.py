"""The actions of `scrapy bcache` that can change the policy."""

import argparse
import sys

from humanfriendly.text import pluralize

from ..crawl.options import Options
from ..errors import ConfigError
from ..policy import Policy
from .common import locate, printable
from .printing import print_json, print_table

DELETE_USAGE = "POLICY [PATTERN] [--raw-reads]"
SKIPS = {
    "already_there": "the policy's copy is as new, or newer",
    "error_status": "an error status",
    "broken": "broken or incomplete",
    "unknown_user": "perhaps from behind a login that the cache doesn't show",
}


def delete(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    if opts.raw_reads:
        count = policy.forget_raw_reads(*args)
        key, message = "pages_freed", f"raw reads forgotten on {pluralize(count, 'page')}"
        message += "" if count else "; only pages that a crawl has also read in another way lose theirs"
    elif args:
        count = policy.delete(args[0])
        key, message = "pages_deleted", f"{pluralize(count, 'page')} deleted"
    else:
        raise ConfigError("say what to delete: a URL, a pattern ('*' for every page), or --raw-reads")
    name = policy.store.location.name
    if opts.json:
        print_json({"policy": name, key: count})
    else:
        print(f"{printable(name)}: {message}")
    return 0


def check(policy: Policy, args: list[str], opts: argparse.Namespace) -> int:
    done = policy.check(fix=opts.fix)
    if opts.json:
        print_json(done)
    else:
        rows = ([problem.kind, problem.file or "", problem.url or problem.detail] for problem in done.problems)
        print_table(["Problem", "File", "About"], rows)
        found = pluralize(len(done.problems), "problem") + (" fixed" if done.fixed else "; repair with --fix")
        verdict = found if done.problems else "no problems"
        print(f"{printable(done.policy)}: {pluralize(done.pages, 'page')}, {verdict}")
    return int(bool(done.problems) and not done.fixed)


def import_httpcache(options: Options, args: list[str], opts: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..crawl.importing import spider_folder

    place = locate(options, args[0])
    folder = spider_folder(args[1], place.name)  # first, so that a wrong folder makes no policy
    with (
        Policy.create(place.folder, database_url=place.database_url, data_url=place.data_url) as policy,
        tqdm(unit=" entries", disable=not sys.stderr.isatty()) as bar,
    ):

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        ignored = [name.decode() for name in options.ignored_headers]
        done = policy.import_httpcache(folder, ignore_headers=ignored, progress=advance)
    if opts.json:
        print_json(done)
        return 0
    print(f"{printable(done.policy)}: {pluralize(done.imported, 'page')} imported")
    for field, reason in SKIPS.items():
        if count := getattr(done, field):
            print(f"  {count} skipped: {reason}")
    return 0
