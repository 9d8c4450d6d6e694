"""List the pages or items that a crawl found changed."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...errors import ConfigError
from ...model.excerpts import around_difference
from ...runtime.options import Options
from ..printing import add_json_option, local_time, print_json_list, print_table, printable
from . import opened

if TYPE_CHECKING:
    from ...monitoring.history import ItemChange, PageChange, PastCrawl

VALUE_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--crawl", type=int, metavar="N", help="a number from `scrapy bcache history` (default: the last)"
    )
    parser.add_argument("--items", action="store_true", help="list items, by BCACHE_ITEM_KEY, instead of pages")
    parser.add_argument("--spider", metavar="NAME", help="the last crawl of this spider")
    parser.add_argument("--all", action="store_true", help="also list the pages that differ only in unused parts")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from ...monitoring.history import item_changes, one_crawl, page_changes

    with opened(options, args.policy) as policy:
        crawl = one_crawl(policy.store, args.crawl, args.spider)
        number = crawl.number if crawl else None
        if args.items and crawl and crawl.items is None and crawl.ended:
            raise ConfigError(f"crawl {number} had no BCACHE_ITEM_KEY, which names the fields that identify an item")
        pages, items = page_changes(policy.store, number, unused=args.all), item_changes(policy.store, number)
        if args.json:
            print_json_list(items if args.items else pages)
        elif args.items:
            rows = (row for change in items for row in _item_rows(change))
            print_table(["Status", "Item", "Field", "Old", "New"], rows)
        else:
            rows = (row for change in pages for row in _page_rows(change))
            print_table(["Status", "URL", "Query", "Old", "New"], rows)
    if not args.json:
        print(_summary(crawl, args.items) if crawl else "No crawl has asked the server about pages yet.")
    for caveat in crawl.caveats(args.items) if crawl else ():
        print(printable(caveat), file=sys.stderr if args.json else sys.stdout)
    return 1 if crawl and crawl.failed else 0


def _summary(crawl: "PastCrawl", of_items: bool) -> str:
    return f"Crawl {crawl.number} of {local_time(crawl.started)} {crawl.findings(of_items)}."


def _page_rows(change: "PageChange") -> Iterator[list[str]]:
    if not change.details:
        yield [change.status, change.url, "", "", ""]
    for detail in change.details:
        values = around_difference(_shown(detail["old"]), _shown(detail["new"]), VALUE_WIDTH)
        yield [change.status, change.url, detail["query"] or detail["id"], *values]


def _item_rows(change: "ItemChange") -> Iterator[list[str]]:
    key = ", ".join(f"{name}={_shown(value)}" for name, value in change.key.items())
    if change.status != "changed":
        yield [change.status, key, "", "", ""]
    else:
        for name, values in change.fields.items():
            old, new = around_difference(_shown(values["old"]), _shown(values["new"]), VALUE_WIDTH)
            yield [change.status, key, name, old, new]


def _shown(value: Any) -> str | None:
    # Ignored parameters are hidden before a value is cut, as a cut could part one from its name.
    if value is None:
        return None
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
