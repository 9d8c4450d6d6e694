"""Read the folder of a Scrapy filesystem cache. Nothing in it is unpickled or changed."""

import ast
import asyncio
import gzip
import hashlib
import math
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes
from scrapy.settings import Settings
from scrapy.settings.default_settings import DOWNLOAD_MAXSIZE
from scrapy.signalmanager import SignalManager
from scrapy.utils.request import fingerprint
from w3lib.http import headers_raw_to_dict
from w3lib.url import canonicalize_url

from .. import upstream
from ..errors import ConfigError
from ..model.http import INCOMPLETE_FLAGS, VALIDATORS
from ..store.location import folder_name

MAX_META_BYTES = 2**20
GZIP_MAGIC = b"\x1f\x8b"
DBM_FILE = re.compile(r"\.db(\.(db|dat|dir|pag|bak))?$")
ENTRIES = "[0-9a-f][0-9a-f]/*"


class BrokenEntry(Exception):
    """An entry is incomplete, or not in Scrapy's format."""


class Cached(NamedTuple):
    """One entry. Its headers and bodies stay on disk until they are asked for."""

    timestamp: float
    path: str
    is_gzipped: bool
    method: str
    url: str
    status: int
    response_url: str

    def read(self, name: str) -> bytes:
        """Return the content of one of the entry's files."""
        with _or_broken():
            return _read(os.path.join(self.path, name), self.is_gzipped, DOWNLOAD_MAXSIZE)

    def request(self) -> Request:
        """Return the request as the spider and the middlewares made it."""
        with _or_broken():
            headers = self.headers("request_headers")
            if self.status != 304:  # Scrapy's RFC2616Policy adds these; the spider didn't
                for name in VALIDATORS.values():
                    headers.pop(name, None)
            return Request(self.url, method=self.method, headers=headers, body=self.read("request_body"))

    def response(self) -> Response:
        """Return the response as the server sent it, which may be compressed."""
        with _or_broken():
            headers = self.headers("response_headers")
            body = self.read("response_body")
            cls = responsetypes.from_args(headers=headers, url=self.response_url, body=body)
            return cls(self.response_url, status=self.status, headers=headers, body=body)

    def headers(self, name: str) -> Headers:
        """Return the headers in one of the entry's files."""
        with _or_broken():
            return Headers(headers_raw_to_dict(self.read(name)))

    def fingerprint(self, request: Request) -> bytes:
        """Return the folder's name, which is right for a custom fingerprinter too, unless Scrapy 2.6 chose it."""
        with _or_broken():
            name = bytes.fromhex(os.path.basename(self.path))
            old_input = request.method.encode() + canonicalize_url(request.url).encode() + request.body
        is_of_old_kind = name == hashlib.sha1(old_input).digest()
        return fingerprint(request) if is_of_old_kind else name


class Index(NamedTuple):
    """What a spider's cache holds."""

    entries: list[Cached]  # oldest first
    broken: int  # how many more there are whose `meta` can't be read


def spider_folder(given: str | os.PathLike[str], policy: str) -> Path:
    """Return the given folder if it is one spider's cache, and otherwise the one in it that is meant."""
    folder = Path(given).expanduser()
    try:
        if _has_entries(folder):
            return folder
        inside = sorted(folder.iterdir()) if folder.is_dir() else []
        spiders = [path for path in inside if _has_entries(path)]
    except OSError as error:
        raise ConfigError(f"{folder}: {error.strerror}") from None
    named = [path for path in spiders if folder_name(path.name) == policy]
    candidates = named or spiders
    if len(candidates) == 1:
        return candidates[0]
    raise ConfigError(_refusal(folder, inside, spiders))


def _refusal(folder: Path, inside: list[Path], spiders: list[Path]) -> str:
    if spiders:
        names = ", ".join(path.name for path in spiders)
        return f"{folder} has the caches of several spiders ({names}); give the folder of one"
    if any(DBM_FILE.search(path.name) and path.is_file() for path in [folder, *inside]):
        return f"{folder} is a DBM cache, which can't be read without unpickling; only filesystem caches import"
    if not folder.is_dir():
        return f"there is no folder {folder}"
    return f"{folder} holds no Scrapy filesystem cache; give a folder such as .scrapy/httpcache"


def _has_entries(folder: Path) -> bool:
    return any(folder.glob(f"{ENTRIES}/meta"))


def read_index(folder: Path) -> Index:
    """Read the `meta` file of every entry."""
    entries = []
    broken = 0
    for path in filter(Path.is_dir, folder.glob(ENTRIES)):
        try:
            entries.append(_from_meta(path))
        except BrokenEntry:
            broken += 1
    return Index(sorted(entries), broken)


def _from_meta(path: Path) -> Cached:
    with _or_broken():
        file = str(path / "meta")
        text = _read(file, is_gzipped=False, limit=MAX_META_BYTES)
        is_gzipped = text.startswith(GZIP_MAGIC)  # only this file can tell, since a body may be gzipped by the server
        if is_gzipped:
            text = _read(file, is_gzipped=True, limit=MAX_META_BYTES)
        meta = ast.literal_eval(text.decode())
        url = meta["url"]
        timestamp = float(meta["timestamp"])
        if not url.startswith(("http://", "https://")) or not 0 <= timestamp < math.inf:
            raise BrokenEntry

        # The whole index is in memory, so equal texts share one string.
        method = sys.intern(meta["method"])
        response_url = meta.get("response_url", url)
        if response_url == url:
            response_url = url  # which frees the second string
        return Cached(timestamp, str(path), is_gzipped, method, url, int(meta["status"]), response_url)


def _read(path: str, is_gzipped: bool, limit: int) -> bytes:
    if not os.path.isfile(path):  # opening a pipe would hang
        raise BrokenEntry
    data = bytearray()
    with gzip.open(path) if is_gzipped else open(path, "rb") as file:
        while chunk := file.read(2**16):
            data += chunk
            if len(data) > limit:
                raise BrokenEntry
    return bytes(data)


def decoded(cached: Cached, request: Request, response: Response) -> Response | None:
    """Return the response as a crawl would have kept it, or None if it is incomplete or doesn't decode."""
    with suppress(Exception):  # every decompressor has its own
        if _is_partial(cached, response):
            return None
        is_redirect = b"Location" in response.headers  # Scrapy follows one before its body would be decompressed
        if is_redirect or b"Content-Encoding" not in response.headers:
            return response
        # Since Scrapy 2.20, decoding needs an event loop, and the caller's thread may be running one already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, upstream.decompress(_decoder(), request, response)).result()
    return None


def _is_partial(cached: Cached, response: Response) -> bool:
    has_body = cached.method != "HEAD" and cached.status not in (204, 304)
    length = response.headers.get("Content-Length") or b""
    if has_body and length.isdigit() and len(response.body) < int(length):
        return True
    if not os.path.exists(os.path.join(cached.path, "response_data")):  # older versions of Scrapy write none
        return False
    pickled = cached.read("response_data")  # which has the flags, and is only searched
    return any(flag.encode() in pickled for flag in INCOMPLETE_FLAGS)


@cache
def _decoder() -> HttpCompressionMiddleware:
    crawler: Any = SimpleNamespace(stats=None, settings=Settings(), signals=SignalManager())
    return HttpCompressionMiddleware.from_crawler(crawler)


@contextmanager
def _or_broken() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # every parser and decompressor has its own
        raise BrokenEntry from error
