"""`scrapy bcache copy`."""

import argparse
import json
from dataclasses import replace

from humanfriendly.text import pluralize

from ..crawl.options import Options
from ..errors import ConfigError
from ..store.copying import copy_policy
from .common import locate, open_policy, printable


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to-database-url", metavar="URL", help="copy: the target's database (default: local)")
    parser.add_argument("--to-data-url", metavar="URL", help="copy: the target's folder or bucket (default: local)")


def run(options: Options, args: list[str], opts: argparse.Namespace) -> int:
    if len(args) not in (1, 2):
        raise ConfigError("write it as: scrapy bcache copy POLICY [TARGET] [--to-database-url URL] [--to-data-url URL]")
    source = locate(options, args[0])
    target = replace(locate(options, args[-1]), database_url=opts.to_database_url, data_url=opts.to_data_url)
    with open_policy(source) as policy:
        count = copy_policy(policy.store, target)
    if opts.json:
        print(json.dumps({"policy": target.name, "pages_copied": count}))
        return 0
    print(f"{printable(target.name)}: {pluralize(count, 'page')} copied")
    return 0
