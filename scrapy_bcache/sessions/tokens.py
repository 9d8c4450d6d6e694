"""Tokens that a replayed page has handed out, and that a new session won't take.

When such a page has been sent for again, its fresh copy has another token in the old one's place. That is then used in
headers, in the spider's own cookies and in hidden form fields. A URL is never changed, since what it has may be an id.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from html import unescape
from urllib.parse import parse_qsl, unquote, urlencode

from cachetools import LRUCache
from parsel import Selector
from scrapy import Request

from ..model.keys import TOKEN, cookies_given, cookies_in, lowered, may_hold_token

WORD_CHARACTER = r"[\w+/.~%-]"
WORD = WORD_CHARACTER + "+=*"
# A word in the text before a token. It has to be a whole one, or a pattern would start anew all through an image.
WHOLE_WORD = rf"(?<!{WORD_CHARACTER}){WORD}(?!{WORD_CHARACTER})"
CONTEXT_LENGTHS = (60, 16)
SHORTEST_FIELD = 8
MAX_PAIRS = 16
MAX_WORDS = 1000


class TokenSource:
    """A response as a place in which tokens may stand: its headers and its body, with escapes undone."""

    def __init__(self, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        self._body = body.decode("latin-1")
        self._headers = "".join(f"\n{name.lower()}: {unquote(value, 'latin-1')}\n" for name, value in headers)

    @cached_property
    def text(self) -> str:
        return self._headers + unescape(self._body).replace("\\/", "/").replace("\\u003d", "=")

    @cached_property
    def fields(self) -> dict[str, str]:
        """The values of its inputs and meta tags, by the names that have just one."""
        values: dict[str, set[str]] = {}
        for tag in Selector(text=self._body, type="html").xpath("//input[@name][@value] | //meta[@name][@content]"):
            values.setdefault(tag.attrib["name"], set()).add(tag.attrib.get("value") or tag.attrib.get("content", ""))
        return {name: min(found) for name, found in values.items() if len(found) == 1}

    def has(self, word: bytes) -> bool:
        """Return whether a word of a request's stands in it."""
        return unquote(word.decode("latin-1"), "latin-1") in self.text or word.decode("latin-1") in self.text


def may_have_token(request: Request) -> bool:
    """Return False, and quickly, for the usual request, whose only header is the Referer that Scrapy has given it."""
    if request.cookies:
        return True
    headers = request.headers
    has_own_headers = len(headers) > 1 or (len(headers) == 1 and b"Referer" not in dict.keys(headers))
    return has_own_headers and bool(header_tokens(request))


def header_tokens(request: Request) -> list[bytes]:
    """Return the words in a request's headers and own cookies that look like tokens."""
    values = [value for name, values in lowered(request).items() for value in values if may_hold_token(name, value)]
    if request.cookies:
        values += [value for _, value in cookies_given(request)]
    elif request.meta.get("dont_merge_cookies"):
        values += [value for _, value in cookies_in(request.headers.getlist("Cookie"))]
    return [token for value in values for token in TOKEN.findall(value)]


def form_fields(request: Request) -> list[tuple[str, str]]:
    """Return the fields of a request's form, if it has one. Latin-1 gives each byte back as it was."""
    content_type = (request.headers.get("Content-Type") or b"urlencoded") if request.body else b""
    if b"urlencoded" not in content_type.lower() or request.body.startswith((b"{", b"[")):
        return []
    return parse_qsl(request.body.decode("latin-1"), keep_blank_values=True, encoding="latin-1")


class Renewals:
    """The pages that a crawl has sent for again, each as it was replayed and as it is now."""

    def __init__(self) -> None:
        self._pairs: list[tuple[TokenSource, TokenSource]] = []
        self._words: LRUCache[bytes, bytes] = LRUCache(MAX_WORDS)  # what each token has become

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def add(self, old: TokenSource, new: TokenSource) -> None:
        """Note a page. The first few, which will have opened the session, and the last few are kept."""
        self._pairs.append((old, new))
        for word in [word for word, renewed in self._words.items() if renewed == word]:
            del self._words[word]  # this page may be the one that renews it
        if len(self._pairs) > MAX_PAIRS:
            del self._pairs[MAX_PAIRS // 2]

    def header(self, value: bytes) -> bytes:
        """Return a header's value with the new tokens in the place of the old."""
        return TOKEN.sub(lambda found: self._word(found[0]), value)

    def _word(self, word: bytes) -> bytes:
        if word not in self._words:
            found = (_in_its_place(word.decode("latin-1"), old, new) for old, new in reversed(self._pairs))
            self._words[word] = next(filter(None, found), word.decode("latin-1")).encode("latin-1", "replace")
        return self._words[word]

    def body(self, request: Request) -> bytes:
        """Return a request's body with the new values of the hidden fields that it has copied."""
        body, fields = request.body, form_fields(request)
        if fields:
            renewed = [(name, self._field(name, value)) for name, value in fields]
            return body if renewed == fields else urlencode(renewed, encoding="latin-1", errors="replace").encode()
        for old, new in self._pairs if body else ():  # JSON, or a multipart form
            for name, value in old.fields.items():
                if TOKEN.fullmatch(value.encode()) and name in new.fields and value not in new.text:
                    body = body.replace(value.encode(), new.fields[name].encode())
        return body

    def _field(self, name: str, value: str) -> str:
        for old, new in reversed(self._pairs) if len(value) >= SHORTEST_FIELD else ():
            if value in old.text and value not in new.text:
                # A trimmed page may have kept the value without the name, and a form may rename a meta tag's value.
                names = [name, *(other for other, its_value in old.fields.items() if its_value == value)]
                if renewed := next((new.fields[one] for one in names if new.fields.get(one)), None):
                    return renewed
        return value


def _in_its_place(word: str, old: TokenSource, new: TokenSource) -> str | None:
    """Return the word that a fresh page has where the old one had this, if that has gone from it.

    The place is known by the text just before it, such as `"token": "`. A long stretch is tried first.
    """
    position = old.text.find(word)
    if position < 0 or word in new.text:
        return None
    for length in CONTEXT_LENGTHS:
        pattern = _pattern_after(_text_before(old.text, position, length))
        old_words, new_words = pattern.findall(old.text), pattern.findall(new.text)
        if word in old_words and len(old_words) == len(new_words):
            renewed: str = new_words[old_words.index(word)]
            if renewed not in old.text:
                return renewed
    return None


def _text_before(text: str, position: int, length: int) -> str:
    """Return up to so much of the text before a position, from the start of its line and with no half word first."""
    stretch = text[max(position - length, 0) : position]
    before = stretch.rpartition("\n")[2] or stretch
    return re.sub(rf"\A{WORD}(?=\W)", "", before) if len(before) == length else before


def _pattern_after(before: str) -> "re.Pattern[str]":
    """Return a pattern for the word that follows some text, in which numbers and other tokens may have changed too."""
    parts = re.split(rf"((?={WORD_CHARACTER}*\d){WHOLE_WORD})(?=\W)", before)
    fixed_parts = parts[::2]
    return re.compile(WHOLE_WORD.join(map(re.escape, fixed_parts)) + f"({WORD})")
