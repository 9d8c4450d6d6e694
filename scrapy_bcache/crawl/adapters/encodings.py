"""Notice the pages whose encoding Scrapy had to guess, since another version of it may guess otherwise."""

import scrapy
import w3lib
from scrapy import Request
from scrapy.http import Response, TextResponse
from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom

from ...heads import headers_of
from ...policy import Callback, Entry
from ..cache import Cache
from .base import Adapter

GUESSER = f"{scrapy.__version__} {w3lib.__version__}"


class GuessedEncodings(Adapter):
    """Has such a page downloaded again after an upgrade. All versions agree on the text of ASCII and of UTF-8."""

    def keep(self, request: Request, response: Response, entry: Entry) -> None:
        if _is_guessed(entry):
            entry.head.notes["guesser"] = GUESSER

    async def suits(self, request: Request, entry: Entry | None, callback: Callback | None, cache: Cache) -> bool:
        if entry is None:
            return True
        head = entry.head
        if "crawl" in head.notes:
            return bool(head.notes.get("guesser", GUESSER) == GUESSER)
        # Storage format 1, scripts and imports made no note, so the guess is made once more.
        if entry.is_trimmed or not _is_guessed(entry):
            return True
        return TextResponse(request.url, headers=headers_of(head.headers), body=entry.body).encoding == head.encoding


def _is_guessed(entry: Entry) -> bool:
    head = entry.head
    if head.encoding in (None, "utf-8") or http_content_type_encoding(head.header("content-type")):
        return False
    body = entry.body
    return not (body.isascii() or read_bom(body)[0] or html_body_declared_encoding(body))
