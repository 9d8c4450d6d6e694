"""Try a selector on every stored page."""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cssselect import SelectorError
from humanfriendly.text import pluralize
from parsel import Selector
from scrapy.http import HtmlResponse

from ...errors import ConfigError, TrimmedPageMiss
from ...policy import response_of
from ...runtime.options import Options
from ...store.entry import Entry
from ..printing import add_json_option, print_json_list, printable
from . import opened

EXAMPLES, COMMONEST = 3, 10
MAX_COUNTED_VALUES, VALUE_WIDTH = 100_000, 100
# The kinds of page that each language is for. APIs often send their JSON under another content type.
KINDS = {"css": ("html", "xml"), "xpath": ("html", "xml"), "jmespath": ("json", "text", "html")}


@dataclass(frozen=True)
class Selected:
    """What the query gave on one page."""

    url: str
    values: list[Any] | None  # None if the page is trimmed too far to tell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help="a CSS selector, such as 'p.price::text'")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--xpath", dest="language", action="store_const", const="xpath", help="QUERY is XPath")
    choice.add_argument("--jmes", dest="language", action="store_const", const="jmespath", help="QUERY is JMESPath")
    parser.add_argument("--url", metavar="PATTERN", help="only these pages; * stands for any text")
    parser.add_argument("--callback", metavar="NAME", help="only the pages that this callback has read")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    language = args.language or "css"
    _select(Selector(text="{}" if language == "jmespath" else "<p>"), language, args.query)  # fails if malformed
    with opened(options, args.policy) as policy:
        entries = (entry for entry in policy.entries(args.url) if _is_wanted(entry, language, args.callback))
        results = _results(entries, language, args.query)
        if args.json:
            print_json_list(results)
        else:
            _print_summary(results)
    return 0


def _is_wanted(entry: Entry, language: str, callback: str | None) -> bool:
    if entry.head.kind not in KINDS[language] or entry.head.status // 100 != 2:
        return False
    return callback is None or any(reader.name == callback for reader in entry.callbacks)


def _results(entries: Iterable[Entry], language: str, query: str) -> Iterator[Selected]:
    for entry in entries:
        page: Any
        if language == "jmespath":
            try:
                page = Selector(root=json.loads(entry.document().text), type="json")
            except ValueError:
                continue
        elif entry.head.kind == "html" and not entry.is_trimmed:  # nothing need be tracked
            page = HtmlResponse(entry.url, body=entry.body, encoding=entry.head.encoding)
        else:
            page = response_of(entry)
        yield Selected(entry.url, _select(page, language, query))


def _select(page: Any, language: str, query: str) -> list[Any] | None:
    try:
        return list(getattr(page, language)(query).getall())
    except TrimmedPageMiss:
        return None
    except (SelectorError, ValueError) as error:
        hint = "; for XPath add --xpath, and for JMESPath --jmes" * (language == "css")
        raise ConfigError(f"the query can't be run: {str(error).splitlines()[0]}{hint}") from None


def _print_summary(results: Iterable[Selected]) -> None:
    pages: Counter[str] = Counter()
    examples: dict[str, list[str]] = {"match": [], "don't": [], "can't tell": []}
    values: Counter[str] = Counter()
    for result in results:
        outcome = "can't tell" if result.values is None else "match" if result.values else "don't"
        pages[outcome] += 1
        if pages[outcome] <= EXAMPLES:
            examples[outcome].append(result.url)
        values.update(json.dumps(value, ensure_ascii=False)[: 10 * VALUE_WIDTH] for value in result.values or ())
        if len(values) > MAX_COUNTED_VALUES:
            values = Counter(dict(values.most_common(MAX_COUNTED_VALUES // 2)))
    if not pages:
        raise ConfigError("there is no page to try it on; `scrapy bcache list` shows the URLs and the callbacks")
    print(f"{pluralize(pages.total(), 'page')}: " + ", ".join(f"{pages[outcome]} {outcome}" for outcome in examples))
    for outcome, heading in ("don't", "No match"), ("can't tell", "Trimmed too far to tell"):
        if examples[outcome]:
            print(f"{heading}:", *map(printable, examples[outcome]), sep="\n  ")
    if values:
        print("Commonest values:")
    for value, count in values.most_common(COMMONEST):
        print(f"{count:8}  {printable(value)[:VALUE_WIDTH]}{'…' * (len(value) > VALUE_WIDTH)}")
