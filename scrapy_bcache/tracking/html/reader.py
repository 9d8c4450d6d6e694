"""A page's text and links, as a person reading it would see them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urldefrag, urljoin, urlsplit

from w3lib.html import strip_html5_whitespace
from w3lib.url import safe_url_string

from ..document import Document


class Reader(ABC):
    """Helpers that responses and tags share. They are tracked like any other read."""

    __slots__ = ()

    @abstractmethod
    def plain_text(self) -> str:
        """Return the text, with line breaks for <br>, headings, lists and tables, and without scripts."""

    @abstractmethod
    def _hrefs(self) -> tuple[Document, Iterable[str]]: ...

    @abstractmethod
    def _abbreviations(self) -> Iterable[tuple[str, str]]: ...

    def lines(self) -> list[str]:
        """Return the lines of `plain_text()` that aren't blank, stripped."""
        return [stripped for line in self.plain_text().splitlines() if (stripped := line.strip())]

    def links(self) -> list[str]:
        """Return the http and https links in page order: absolute, without fragments, each once."""
        document, hrefs = self._hrefs()
        base = document.base_url
        links: dict[str, None] = {}
        for href in hrefs:
            with suppress(ValueError):  # such as for `http://[broken`
                url = urldefrag(urljoin(base, strip_html5_whitespace(href))).url
                parts = urlsplit(url)
                if parts.scheme in ("http", "https") and parts.hostname:
                    links[safe_url_string(url, document.encoding)] = None
        return list(links)

    def abbreviations(self) -> dict[str, str]:
        """Return the title of each <abbr> or <acronym>, by its text. The first title for a text wins."""
        found: dict[str, str] = {}
        for text, title in self._abbreviations():
            if text.strip():
                found.setdefault(" ".join(text.split()), " ".join(title.split()))
        return found
