"""List the pages or items that a crawl found changed."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from humanfriendly.text import pluralize

from ...errors import ConfigError
from ...model.excerpts import around_difference
from ...monitoring.words import Status, Verdict
from ...policy import Policy
from ...runtime.options import Options
from ..printing import add_json_option, local_time, print_json_list, print_table, printable
from . import opened

if TYPE_CHECKING:
    from ...monitoring.history import ItemChange, PageChange, PastCrawl

VALUE_WIDTH = 40
PAGE_HEADINGS = ["Status", "URL", "Query", "Old", "New"]
ITEM_HEADINGS = ["Status", "Item", "Field", "Old", "New"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--crawl", type=int, metavar="N", help="a number from `scrapy bcache history` (default: the last)"
    )
    parser.add_argument("--items", action="store_true", help="list items, by BCACHE_ITEM_KEY, instead of pages")
    parser.add_argument("--spider", metavar="NAME", help="the last crawl of this spider")
    parser.add_argument(
        "--all", action="store_true", help="also list unused parts, and values that change on every page"
    )
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    from ...monitoring.history import one_crawl

    with opened(options, args.policy) as policy:
        crawl = one_crawl(policy.store, args.crawl, args.spider)
        if crawl is None:
            print("[]" if args.json else "No crawl has asked the server about pages yet.")
            return 0
        if args.items:
            _print_items(policy, crawl, args.json)
        else:
            _print_pages(policy, crawl, args.json, args.all)

    if not args.json:
        print(f"Crawl {crawl.number} of {local_time(crawl.started)} {crawl.findings(args.items)}.")
    remarks = crawl.caveats(args.items)
    if crawl.noisy_paths and crawl.changed and not args.items and not args.all:
        remarks.append(_on_noise(crawl.noisy_paths))
    for remark in remarks:
        print(printable(remark), file=sys.stderr if args.json else sys.stdout)
    return 1 if crawl.failed or crawl.verdict == Verdict.BLOCKED else 0


def _print_pages(policy: Policy, crawl: "PastCrawl", as_json: bool, with_unused: bool) -> None:
    changes = policy.changes(crawl.number, unused=with_unused)
    if as_json:
        print_json_list(changes)
    else:
        print_table(PAGE_HEADINGS, (row for change in changes for row in _page_rows(change)))


def _print_items(policy: Policy, crawl: "PastCrawl", as_json: bool) -> None:
    if crawl.items is None and crawl.ended:
        raise ConfigError(f"crawl {crawl.number} had no BCACHE_ITEM_KEY, which names the fields that identify an item")
    changes = policy.item_changes(crawl.number)
    if as_json:
        print_json_list(changes)
    else:
        print_table(ITEM_HEADINGS, (row for change in changes for row in _item_rows(change)))


def _on_noise(paths: list[str]) -> str:
    return f"{pluralize(len(paths), 'value changes', 'values change')} on every page, which --all lists."


def _page_rows(change: "PageChange") -> Iterator[list[str]]:
    if not change.details:
        yield [change.status, change.url, "", "", ""]
    for detail in change.details:
        values = around_difference(_shown(detail["old"]), _shown(detail["new"]), VALUE_WIDTH)
        yield [change.status, change.url, detail["query"] or detail["id"], *values]


def _item_rows(change: "ItemChange") -> Iterator[list[str]]:
    key = ", ".join(f"{name}={_shown(value)}" for name, value in change.key.items())
    if change.status != Status.CHANGED:  # Every field of a new or a gone item differs, so the key says enough.
        yield [change.status, key, "", "", ""]
        return
    for name, values in change.fields.items():
        old, new = around_difference(_shown(values["old"]), _shown(values["new"]), VALUE_WIDTH)
        yield [change.status, key, name, old, new]


def _shown(value: Any) -> str | None:
    # Ignored parameters are hidden before a value is cut, as a cut could part one from its name.
    if value is None:
        return None
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
