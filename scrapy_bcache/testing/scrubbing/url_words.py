"""Find the random words of URLs that the site hasn't given.

A product's id and an API's key look alike, as in `/api/Zx81kQp2Lm93VbT7/latest`. But a spider has the id from an
earlier response, or scrapes it. The key comes from nowhere that a replay can see, such as a file that isn't in git.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from scrapy.http import Response

from ...model import items
from ...model.fields import fields_in
from ...model.secrets import MIN_RANDOM_LENGTH, PAGING_NAME, Naming, naming_of
from ...runtime.response import BCacheResponse
from . import looks

URL_PATH = "url-path"  # what `--public` calls the words that are in no parameter
LONG_WORD = re.compile(rb"[A-Za-z0-9_-]{%d,}" % MIN_RANDOM_LENGTH)


@dataclass
class Unexplained:
    """Where a word has been sent that no response had given."""

    name: str  # of its parameter, or URL_PATH
    pages: set[int] = field(default_factory=set)  # that have yielded a request with it


class UrlWords:
    """Follows one replay."""

    def __init__(self) -> None:
        self.unexplained: dict[str, Unexplained] = {}
        self._given: set[bytes] = set()  # the long words of all responses so far
        self._running: dict[int, bytes] = {}  # the responses whose callbacks haven't ended, by the page's number

    def note_response(self, response: Response, page: int) -> None:
        # To ask our own response for its body would count as a read of all of it.
        body = response.page.document.body if isinstance(response, BCacheResponse) else response.body
        content = response.headers.to_string() + b"\n" + body
        self._given.update(LONG_WORD.findall(content))
        self._running[page] = content

    def note_redirect(self, response: Response) -> None:
        self._given.update(LONG_WORD.findall(response.headers.to_string()))

    def note_end(self, page: int) -> None:
        self._running.pop(page, None)

    def note_request(self, url: str, parent: int) -> None:
        for name, word in _random_words(url):
            if word not in self.unexplained and not self._is_given(word, parent):
                self.unexplained[word] = Unexplained(name)
            if word in self.unexplained:
                self.unexplained[word].pages.add(parent)

    def _is_given(self, word: str, parent: int) -> bool:
        """The spider may have cut an id out of a longer word, as from `row-ID`, or have made `p-ID` of it."""
        cores = [run for run in re.split("[_-]", word) if looks.random_parts(run)] or [word]
        content = self._running.get(parent, b"")
        return word.encode() in self._given or all(
            core.encode() in self._given or core.encode() in content for core in cores
        )

    def note_item(self, item: Any) -> None:
        if self.unexplained:
            for word in self.unexplained.keys() & set(_public_texts(items.plain(items.encode(item)))):
                del self.unexplained[word]
                self._given.add(word.encode())


def _random_words(url: str) -> Iterator[tuple[str, str]]:
    """Yield each with the name of its place. A cursor doesn't count, nor does a plain text in base64."""
    parts = urlsplit(url)
    places = [(found.name, found.value) for found in fields_in(parts.query)]
    bare_parameters = [piece for piece in parts.query.split("&") if "=" not in piece]
    unnamed = [parts.netloc.rpartition("@")[2], *parts.path.split("/"), *bare_parameters]
    places += [(URL_PATH, unquote(piece)) for piece in unnamed]
    for name, value in places:
        if not PAGING_NAME.search(name):
            yield from ((name, word) for word in looks.random_parts(value) if not _is_encoded_text(word))


def _is_encoded_text(word: str) -> bool:
    text = looks.text_in_base64(word)
    return text is not None and not looks.random_parts(text)


def _public_texts(data: Any) -> Iterator[str]:
    """Yield an item's values, but not that of a field such as `api_key`, in which an API may repeat the key."""
    if isinstance(data, dict):
        yield from _public_texts([value for name, value in data.items() if naming_of(name) < Naming.DOUBTFUL])
    elif isinstance(data, list):
        for member in data:
            yield from _public_texts(member)
    elif isinstance(data, str):
        yield data
