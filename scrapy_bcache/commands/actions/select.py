"""Try a selector on every stored page."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

from cssselect import SelectorError
from humanfriendly.text import pluralize
from parsel import Selector
from scrapy.http import HtmlResponse

from ...errors import ConfigError, TrimmedPageMiss
from ...model import embedded
from ...policy import response_of
from ...runtime.options import Options
from ...store.entry import Entry
from ..printing import add_json_option, print_json_list, printable
from . import opened

EXAMPLES = 3
COMMONEST = 10
MAX_COUNTED_VALUES = 100_000
VALUE_WIDTH = 100  # so much of a value is shown
MAX_VALUE_LENGTH = 1000  # and so much is compared
# The kinds of page that each language is for. APIs often send their JSON under another content type.
KINDS = {"css": ("html", "xml"), "xpath": ("html", "xml"), "jmespath": ("json", "text", "html")}


class Answer(Enum):
    """Whether a page matches. The value is how that is said of several."""

    YES = "match"
    NO = "don't"
    UNKNOWN = "can't tell"


@dataclass(frozen=True)
class Selected:
    """What the query gave on one page."""

    url: str
    values: list[Any] | None  # None if the page is trimmed too far to tell

    @property
    def answer(self) -> Answer:
        if self.values is None:
            return Answer.UNKNOWN
        return Answer.YES if self.values else Answer.NO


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
        try:
            subjects = _json_in(entry) if language == "jmespath" else [_response_of(entry)]
            values = [value for subject in subjects for value in _select(subject, language, query)]
        except TrimmedPageMiss:
            yield Selected(entry.url, values=None)
            continue
        if subjects:  # a page with no JSON is none for JMESPath to match or miss
            yield Selected(entry.url, values)


def _response_of(entry: Entry) -> Any:
    if entry.head.kind == "html" and not entry.is_trimmed:  # Nothing need be tracked.
        return HtmlResponse(entry.url, body=entry.body, encoding=entry.head.encoding)
    return response_of(entry)


def _json_in(entry: Entry) -> list[Selector]:
    """Return the JSON that a page is, or else each piece of JSON in its scripts, such as `var data = {...};`."""
    if not entry.is_trimmed:
        with suppress(ValueError, RecursionError):
            return [Selector(root=json.loads(entry.document().text), type="json")]
    if entry.head.kind != "html":
        return []
    scripts = _response_of(entry).css("script::text").getall()
    documents = (document for script in scripts for document in embedded.split(script, sys.maxsize).documents)
    return [Selector(root=document, type="json") for document in documents]


def _select(subject: Any, language: str, query: str) -> list[Any]:
    try:
        return list(getattr(subject, language)(query).getall())
    except TrimmedPageMiss:
        raise
    except (SelectorError, ValueError) as error:
        hint = "; for XPath add --xpath, and for JMESPath --jmes" if language == "css" else ""
        raise ConfigError(f"the query can't be run: {str(error).splitlines()[0]}{hint}") from None


def _print_summary(results: Iterable[Selected]) -> None:
    pages: Counter[Answer] = Counter()
    examples: dict[Answer, list[str]] = {answer: [] for answer in Answer}
    values: Counter[str] = Counter()
    for result in results:
        pages[result.answer] += 1
        if pages[result.answer] <= EXAMPLES:
            examples[result.answer].append(result.url)
        for value in result.values or ():
            values[json.dumps(value, ensure_ascii=False)[:MAX_VALUE_LENGTH]] += 1
        if len(values) > MAX_COUNTED_VALUES:  # so that memory doesn't grow with the policy, forget the rarest
            values = Counter(dict(values.most_common(MAX_COUNTED_VALUES // 2)))
    if not pages:
        raise ConfigError("there is no page to try it on; `scrapy bcache list` shows the URLs and the callbacks")

    counts = ", ".join(f"{pages[answer]} {answer.value}" for answer in Answer)
    print(f"{pluralize(pages.total(), 'page')}: {counts}")
    for answer, heading in (Answer.NO, "No match"), (Answer.UNKNOWN, "Trimmed too far to tell"):
        if examples[answer]:
            print(f"{heading}:", *map(printable, examples[answer]), sep="\n  ")
    if values:
        print("Commonest values:")
    for value, count in values.most_common(COMMONEST):
        ellipsis = "…" if len(value) > VALUE_WIDTH else ""
        print(f"{count:8}  {printable(value)[:VALUE_WIDTH]}{ellipsis}")
