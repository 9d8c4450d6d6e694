"""Compression and checksums.

A compressed blob ends in a seal, which is a CRC-32 of its bytes and of its names. An unbroken seal shows that the blob
will decompress to the right content, so the decompressing can wait until somebody wants that content.
"""

import hashlib
import sys
import threading
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZstdError = zstd.ZstdError
# What decoding a damaged row or file can raise.
DAMAGE = (ZstdError, ValueError, TypeError, LookupError, MemoryError, OverflowError)

MAGIC = b"\x28\xb5\x2f\xfd"  # how a zstd frame starts
QUICK_LEVEL, PAGE_LEVEL = 3, 7
MAX_WINDOW_LOG = 25
SEAL_BYTES = 4

# Text that heads, layouts and traces have in common. It is part of the format, and must never change.
COMMON = (
    b'["Cache-Control","no-cache, max-age=0, must-revalidate, private, public"],["Vary","Accept-Encoding"],'
    b'["Set-Cookie","; Path=/; HttpOnly; Secure; SameSite=Lax"],["Strict-Transport-Security","max-age=31536000; '
    b'includeSubDomains"],["X-Content-Type-Options","nosniff"],["X-Frame-Options","SAMEORIGIN"],["Expires",""],'
    b'["Last-Modified",""],["Etag","W/\\""],["Server","nginx"],["Content-Type","application/json"]],"json",'
    b'[200,[["Content-Length","0"],["Date","Mon, 01 Jan 2000 00:00:00 GMT"],["Content-Type","text/html; '
    b'charset=utf-8"]],"html","utf-8",null,"",[],"HTTP/1.1","127.0.0.1",false,{}]'
    b'[{"html:0":{"head:0":{"meta:1":{"@content":1},"title:0":{"#text:0":1}},"body:0":{"main:0":{"article:0":'
    b'{"div:0":{"div:1":{"h1:0":{"#text:0":1},"p:0":{"span:0":{"a:0":{"@href":1}}}}}}}}}},["lxml","soup"],"",null,"2.'
    b'"html:0","head:0","title:0","#text:0","body:0","div:0","div:1","h1:0","ul:0","li:0","a:0","@href","@content"]'
)
_COMMON = zstd.ZstdDict(COMMON, is_raw=True)
_Option = zstd.CompressionParameter


class _Compressors(threading.local):
    def __init__(self) -> None:
        options: dict[int, int] = {_Option.checksum_flag: 1}
        self.for_rows = zstd.ZstdCompressor(options=options, zstd_dict=_COMMON.as_digested_dict)


_compressors = _Compressors()


def compress(data: bytes, like: bytes = b"") -> bytes:
    """Compress a value for a row. `like` is text that it quotes from, which `decompress` then needs too."""
    if like:
        return _frame(data, like + COMMON, QUICK_LEVEL)
    return _compressors.for_rows.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def decompress(data: bytes, like: bytes = b"") -> bytes:
    """Undo `compress`. It does no harm to give `like` for a value that was compressed without."""
    return _unframe(data, zstd.ZstdDict(like + COMMON, is_raw=True).as_prefix if like else _COMMON)


def checksum(body: bytes) -> bytes:
    """Return the SHA-256 of a body, which is also the name of its blob."""
    return hashlib.sha256(body).digest()


class Base(NamedTuple):
    """The blob against which another is compressed."""

    name: bytes
    content: bytes


NO_BASE = Base(b"", b"")


class Sealed:
    """A blob that is known to be sound, and is still compressed. `len` and `bytes` work as on its content."""

    __slots__ = ("_base", "_content", "_frame", "_length")

    def __init__(self, frame: bytes, base: bytes) -> None:
        self._frame, self._base = frame, base
        self._length = zstd.get_frame_info(frame).decompressed_size or 0
        self._content: bytes | None = None

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        if self._content is None:
            self._content = _unframe(self._frame, _prefix(self._base))
        return self._content


def pack(name: bytes, content: bytes, base: Base = NO_BASE, level: int = PAGE_LEVEL) -> bytes:
    """Compress and seal a blob's content. Content that wouldn't get smaller stays as it is."""
    frame = _frame(content, base.content, level)
    is_worth_it = len(frame) + SEAL_BYTES < len(content) or content.startswith(MAGIC)
    return frame + _seal(name, frame, base) if is_worth_it else content


def unpack(name: bytes, data: bytes, base: Base = NO_BASE) -> bytes | Sealed | None:
    """Undo `pack`. Return None if the data is damaged, or isn't that of the blob with this name."""
    frame = data[:-SEAL_BYTES]
    if frame.startswith(MAGIC) and data.endswith(_seal(name, frame, base)):
        return Sealed(frame, base.content)
    # Format 1 sealed nothing, and left small bodies as they were, even those that look compressed.
    try:
        # Unlike `_unframe`, this refuses bytes after the frame, such as a broken seal.
        content = zstd.decompress(data, _prefix(base.content)) if data.startswith(MAGIC) else data
    except DAMAGE:
        content = data
    return next((each for each in (content, data) if checksum(each).startswith(name)), None)


def _seal(name: bytes, frame: bytes, base: Base) -> bytes:
    return zlib.crc32(frame, zlib.crc32(name + base.name)).to_bytes(SEAL_BYTES, "big")


def _frame(data: bytes, base: bytes, level: int) -> bytes:
    # The window has to reach from the end of the data back to the start of the base.
    window_log = min(max((len(data) + len(base)).bit_length(), 10), MAX_WINDOW_LOG)
    options: dict[int, int] = {
        _Option.compression_level: level,
        _Option.window_log: window_log,
        _Option.checksum_flag: 1,
    }
    return zstd.compress(data, options=options, zstd_dict=_prefix(base))


def _unframe(frame: bytes, dictionary: Any) -> bytes:
    # For a small frame, `zstd.decompress` spends more time looking for further frames than on this one.
    decompressor = zstd.ZstdDecompressor(dictionary)
    content = decompressor.decompress(frame)
    if not decompressor.eof:
        raise ZstdError("the frame has lost its end")
    return content


@lru_cache(maxsize=2)  # making one copies the base, and pages in a row tend to share theirs
def _prefix(base: bytes) -> "tuple[zstd.ZstdDict, int] | None":
    return zstd.ZstdDict(base, is_raw=True).as_prefix if base else None
