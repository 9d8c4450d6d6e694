"""Find the JSON inside other text, such as the data that a page's script assigns to a variable."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

# A longer text would hold up a crawl, and take several times its size in memory.
MAX_LENGTH = 4 * 2**20
MAX_FALSE_STARTS = 50  # JavaScript's own objects start as JSON's do

SCRIPT = re.compile(r"(?is)<script\b[^<>]*>(.*?)(?:</script|\Z)")
_START = re.compile(r'(\[\s*){0,3}\{\s*"')
_decode = json.JSONDecoder(strict=False).raw_decode


class Split(NamedTuple):
    documents: list[Any]
    rest: str  # the text around them


def split(text: str, max_length: int = MAX_LENGTH) -> Split:
    """Take the JSON documents out of a text such as `var data = {"a": 1};`. A text that is too long has none."""
    if len(text) > max_length:
        return Split([], text)
    if text.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return Split([json.loads(text)], "")

    documents = []
    rest = []
    end_of_last = position = false_starts = 0
    while false_starts < MAX_FALSE_STARTS and (start := _START.search(text, position)):
        try:
            document, position = _decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
            false_starts += 1
        else:
            documents.append(document)
            rest.append(text[end_of_last : start.start()])
            end_of_last = position
    return Split(documents, "".join(rest) + text[end_of_last:])
