"""Show what an edit to a spider changes, on the cached pages."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from humanfriendly.text import pluralize

from ...model.excerpts import around_difference
from ...runtime.options import Options
from ...testing.comparison import Diff, Field
from ...testing.diff import diff
from ..printing import add_json_option, print_json, printable
from ..replays import add_spider_arguments, job_of, page_counter

POLICY = None
SAME, DIFFERENT, UNANSWERED = 0, 1, 3
MAX_FIELDS, VALUE_WIDTH, ITEM_WIDTH, JSON_WIDTH = 30, 40, 120, 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spider_arguments(parser)
    against = "a git revision (default: HEAD), or the feed of an earlier crawl"
    parser.add_argument("--against", metavar="REV|FILE", default="HEAD", help=against)
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    with page_counter(args.spider) as progress:
        found = diff(job_of(options, args), args.against, args.fetch, progress)
    if args.json:
        print_json(_bounded(found))
    else:
        print(*map(printable, _lines(found, args.fetch)), sep="\n")
    return UNANSWERED if found.unanswered else DIFFERENT if found.differs else SAME


def _bounded(found: Diff) -> Diff:
    """Cut the values in examples that are very long, such as whole articles, down to where they differ."""
    for change in found.fields.values():
        for example in change.examples:
            old, new = _text(example["old"]), _text(example["new"])
            if max(len(old), len(new)) > JSON_WIDTH:
                example["old"], example["new"] = around_difference(old, new, JSON_WIDTH)
    for example in found.examples["new"] + found.examples["gone"]:
        example["item"] = {
            name: _cut(_text(value), JSON_WIDTH) if len(_text(value)) > JSON_WIDTH else value
            for name, value in example["item"].items()
        }
    return found


def _lines(found: Diff, has_fetched: bool) -> Iterator[str]:
    yield f"{pluralize(found.items, 'item')}: {found.changed} changed, {found.new} new, {found.gone} gone"
    fields = sorted(found.fields.items(), key=lambda named: -named[1].changed)[:MAX_FIELDS]
    rows = [(name, _extent(change), change.examples[0]) for name, change in fields]
    name_width, extent_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, extent, example in rows:
        values = " -> ".join(around_difference(_text(example["old"]), _text(example["new"]), VALUE_WIDTH))
        yield f"  {name:{name_width}}  {extent:{extent_width}}  {_spaced(example['url'])}{values}"
    if len(found.fields) > MAX_FIELDS:
        yield f"  and {len(found.fields) - MAX_FIELDS} more fields, which --json lists"
    for kind in "new", "gone":
        for example in found.examples[kind]:
            yield f"{kind.capitalize()}: {_spaced(example['url'])}{_cut(_text(example['item']), ITEM_WIDTH)}"
    for kind, words in ("new", "new"), ("gone", "no longer made"):
        if count := found.requests[kind]:
            yield f"Requests: {count} {words}, such as {found.examples[f'requests_{kind}'][0]}"
    for error in found.errors:
        yield f"New exception on {pluralize(error['pages'], 'page')}, such as {error['url'] or 'start()'}"
        yield f"  {_spaced(error['line'])}{error['error']}"
    if found.unanswered:
        cure = "the cache couldn't get or doesn't store them" if has_fetched else "--fetch downloads them"
        yield f"Unanswered: {pluralize(found.unanswered, 'page')}, whose items aren't compared; {cure}"
        for example in found.examples["unanswered"]:
            why = f"is trimmed too far for {example['question']}" if example["question"] else "isn't in the cache"
            yield f"  {example['url']} {why}"


def _extent(change: Field) -> str:
    if change.status != "changed":
        return (
            f"new, filled {change.filled_after}"
            if change.status == "new"
            else f"gone, was filled {change.filled_before}"
        )
    filled = f"filled {change.filled_before} -> {change.filled_after}"
    lost = abs(change.filled_before - change.filled_after)
    return filled if lost == change.changed else f"changed on {change.changed}" + f", {filled}" * bool(lost)


def _text(value: Any) -> str:
    # Ignored parameters are hidden before a value is cut, as a cut could part one from its name.
    return printable(json.dumps(value, ensure_ascii=False))


def _cut(text: str, width: int) -> str:
    return text[:width] + "..." * (len(text) > width)


def _spaced(text: str) -> str:
    return text and f"{text}  "
