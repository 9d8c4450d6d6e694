"""What a page looks like: the text that a person would see, and the template that it is made from.

Each pattern here runs on text that a site has chosen, so none may take more than a few steps for each character.
"""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from email.utils import parsedate_to_datetime
from functools import cached_property
from html import unescape
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

from ..model.head import HTML, Head
from ..model.http import redirect_target
from ..store.entry import Entry

MAX_BYTES = 2**20  # of a body that are looked at
MAX_WORDS = 300  # that a block page shows
MAX_ACKNOWLEDGEMENT_WORDS = 12  # of an answer such as "OK" or "Your store has been changed"
TEMPLATE_MARKS = 64  # that stand for a template
ENOUGH_MARKS = 8  # a page that has more than so many of those is made from it

UNSEEN = re.compile(r"(?is)<(script|style)\b.*?(?:</\1|\Z)|<!--.*?(?:-->|\Z)|<[^<>]*>")
# Ids, addresses and times, which a block page has anew each time.
RANDOM = re.compile(r"(?<![\w.:+/-])(?=[\w.:+/-]{0,80}\d)[\w.:+/-]{5,}|\b[a-f]{8,}\b")
WORD = re.compile(r"\w+")
CLASSES = re.compile(rb"""\bclass=(?:"([^"<>]*)|'([^'<>]*)|([^\s<>]*))""")
TAGS = re.compile(rb"(?i)<(?!(?:html|head|body|title|meta)\b)[a-z][\w:-]*")
CAPTCHA_WIDGET = re.compile(rb"""(?:g-recaptcha|h-captcha|cf-turnstile|px-captcha)["' >]""")
BLOCK_PHRASES = (
    "captcha",
    "access denied",
    "are you a robot",
    "not a robot",
    "you are human",
    "you are a human",
    "checking your browser",
    "just a moment",
    "rate limit",
    "too many requests",
    "unusual traffic",
    "been blocked",
)
ERROR_KEYS = ("error", "errors")

Template = Sequence[int]  # a sample of the marks of a page that is made from it


class Look:
    """One page as it is compared with others. Each part is worked out only if somebody asks for it."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @cached_property
    def _body(self) -> bytes:
        return b"" if self.entry.head.kind == "binary" else self.entry.body[:MAX_BYTES]

    @cached_property
    def _source(self) -> str:
        encoding = "utf-8" if self.entry.is_trimmed else self.entry.head.encoding or "latin-1"
        return self._body.decode(encoding, "replace").replace("\\/", "/")

    @cached_property
    def json(self) -> Any:
        """Its data, or None if it isn't JSON."""
        if self.entry.head.kind == HTML:
            return None
        try:
            return json.loads(self.entry.body)
        except (ValueError, RecursionError):
            return None

    # Its text

    @cached_property
    def _text(self) -> str:
        """What it shows, in lower case, and without one mention of its own address."""
        text = UNSEEN.sub(" ", self._source) if self.entry.head.kind == HTML else self._source
        return _without_address(unescape(text), self.entry.url, times=1).lower()

    @cached_property
    def words(self) -> list[str]:
        """Those that it shows, without the random ones."""
        return WORD.findall(RANDOM.sub(" ", self._text))

    def text_id(self, found: Sequence[str]) -> str:
        """Return a hash that is equal for pages that show the same text, and in which the spider has `found` the same.

        Every page of a shop may say only "Loading", and have its product in a script.
        """
        source = _without_address(self._source, self.entry.url) if found else ""
        from_page = " ".join(value for value in found if value in source)
        words = [*self.words, *WORD.findall(RANDOM.sub(" ", from_page.lower()))]
        return hashlib.blake2b(" ".join(words).encode(errors="replace"), digest_size=6).hexdigest()

    @cached_property
    def shown_words(self) -> list[str]:
        """Unlike `words`, these include the ones that look random, as a price does."""
        return WORD.findall(self._text)

    @cached_property
    def source_words(self) -> list[str]:
        """Those of its tags and scripts too."""
        source = _without_address(unescape(self._source), self.entry.url)
        return WORD.findall(source.lower())

    @property
    def is_long(self) -> bool:
        """Whether it says more than a block page does."""
        return len(self.words) > MAX_WORDS

    @property
    def is_acknowledgement(self) -> bool:
        """Whether it says no more than an answer to a request that is made for its effect."""
        return len(self.words) <= MAX_ACKNOWLEDGEMENT_WORDS

    @property
    def is_empty_list(self) -> bool:
        """Whether it is JSON that says that there are no results, as `[]` and `{"hits": [], "total": 0}` do."""
        values = self.json.values() if isinstance(self.json, dict) else [self.json]
        return any(value == [] for value in values)

    # The signs of a block page

    @cached_property
    def has_captcha_widget(self) -> bool:
        return CAPTCHA_WIDGET.search(self._body) is not None

    @cached_property
    def says_it_is_blocked(self) -> bool:
        """Whether it is JSON with an error, or a short page in the usual words of a block page."""
        if isinstance(self.json, dict) and any(self.json.get(key) for key in ERROR_KEYS):
            return True
        text = "" if self.is_long else " ".join(self.words)
        return any(phrase in text for phrase in BLOCK_PHRASES)

    @property
    def is_bare_block_page(self) -> bool:
        """Whether it is short, has a sign of a block, and isn't an API's answer with data beside its errors."""
        if isinstance(self.json, dict):
            return self.says_it_is_blocked and not self.json.get("data")
        return self.json is None and self.says_it_is_blocked

    # Its template

    @cached_property
    def _class_marks(self) -> set[int]:
        if self.json is not None:
            return set()
        attributes = (b"".join(groups) for groups in CLASSES.findall(self._body))
        return {crc32(name) for attribute in attributes for name in attribute.split()}

    @cached_property
    def _other_marks(self) -> set[int]:
        """Hashes of its tags, or of the outermost keys of JSON with their types."""
        if self.json is None:
            return set(map(crc32, TAGS.findall(self._body) or [self.entry.head.kind.encode()]))
        members = self.json.items() if isinstance(self.json, dict) and self.json else [("", self.json)]
        return {crc32(ascii((name, type(value).__name__)).encode()) for name, value in members}

    @cached_property
    def marks(self) -> set[int]:
        """All that it may share with a template."""
        return self._class_marks | self._other_marks

    @property
    def template(self) -> Template:
        """A sample of its marks. Tags count only where classes are few, as any page has the same ones."""
        has_enough_classes = len(self._class_marks) >= ENOUGH_MARKS
        return sorted(self._class_marks if has_enough_classes else self.marks)[:TEMPLATE_MARKS]


def is_made_from(marks: Collection[int], template: Template) -> bool:
    """Return whether a page with these marks is made from a template."""
    shared = [mark for mark in template if mark in marks]
    return len(shared) > min(len(template) / 2, ENOUGH_MARKS)


def asks_to_wait(head: Head, now: float) -> bool:
    """Return whether a response has a Retry-After that is above 0, or that is a date to come."""
    value = (head.header("retry-after") or "").strip()
    if not value:
        return False
    try:
        return float(value) > 0
    except ValueError:
        pass
    try:
        return parsedate_to_datetime(value).timestamp() > now
    except (ValueError, OverflowError):
        return False


def place_of_target(entry: Entry) -> str:
    """Return where a redirect leads, without the query, in which there is often a signature or the way back."""
    target = redirect_target(entry.url, entry.head)
    try:
        parts = urlsplit(target)
    except ValueError:
        return target
    return parts.netloc.rpartition("@")[2] + parts.path.partition(";")[0]


def _without_address(text: str, url: str, times: int = -1) -> str:
    """Take a page's own address out of its text. A block page may name the URL that it has blocked.

    A bare path such as "/1" may also be a part of the real text, so `times` says how many of those go; -1 means all.
    """
    *_scheme_and_host, after_host = url.split("/", 3)
    path = "/" + after_host
    if url in text or path == "/":
        return text.replace(url, " ")
    return text.replace(path, " ", times)
