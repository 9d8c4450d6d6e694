"""Compression and checksums. `compress` is for a small value in a row, and `pack` for a blob.

A compressed blob ends in a seal, which is a CRC-32 of its bytes and of its names. An unbroken seal shows that the blob
will decompress to the right content, so the decompressing can wait until somebody wants that content.
"""

import hashlib
import sys
import zlib
from contextlib import suppress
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
QUICK_LEVEL = 3  # for rows, and for bodies that get no base
PAGE_LEVEL = 7
MIN_WINDOW_LOG = 10
MAX_WINDOW_LOG = 25
SEAL_BYTES = 4
DICTIONARY_NAME_BYTES = 12  # no other blob has a name of this length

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
# Likewise, since format 3. Frames count back from the end of such text, so more at its start leaves old ones valid.
MORE_COMMON = (
    b'<html><head><meta content=""><title> | </title></head><body><div><div><div><main><section><article><header><h1>'
    b'</h1></header><p><span></span></p><ul><li><a href="https://www."></a></li></ul></article></section></main></div>'
    b'</div></div></body></html>{"#text:0":1}}}}}}}}},["lxml"],"",null,"2.14.6 1.12.1 4.15.0",""]'
    b'[[[1,1,1,1,3,1,1,1,1,1,1,1,1],"html:0/head:0/meta:1/@content/title:0/#text:0/body:0/div:0",[[[1],[[4]]],[[1],[[]]]'
    b',[[1],[[6]]]],{"lxml":[4,2,2]}],[["'
)
_Option = zstd.CompressionParameter


def compress(data: bytes, like: bytes = b"") -> bytes:
    """Compress a value for a row. `like` is text that it quotes from, which `decompress` then needs too."""
    frame = _frame(data, Base(b"", like + NO_BASE.content), QUICK_LEVEL, with_checksum=True)
    return frame.removeprefix(MAGIC)  # which would be four bytes more in every row


def decompress(data: bytes, like: bytes = b"") -> bytes:
    """Undo `compress`. It does no harm to give a `like` that has more at its start than `compress` was given."""
    if data.startswith(MAGIC):  # it is from before format 3
        return _unframe(data, zstd.ZstdDict(like + COMMON, is_raw=True).as_prefix)
    return _unframe(MAGIC + data, zstd.ZstdDict(like + NO_BASE.content, is_raw=True).as_prefix)


def checksum(body: bytes) -> bytes:
    """Return the SHA-256 of a body, which is also the name of its blob."""
    return hashlib.sha256(body).digest()


class Base(NamedTuple):
    """The blob against which another is compressed: an earlier page, or a dictionary that was trained on many."""

    name: bytes
    content: bytes


def is_dictionary(name: bytes) -> bool:
    """Return whether the blob with this name is a trained dictionary."""
    return len(name) == DICTIONARY_NAME_BYTES


def train(samples: list[bytes], size: int) -> Base | None:
    """Return a dictionary of at most this size for pages like these, or None if zstd can make nothing of them."""
    try:
        content = zstd.train_dict(samples, size).dict_content
    except ZstdError:
        return None
    return Base(checksum(content)[:DICTIONARY_NAME_BYTES], content)


NO_BASE = Base(b"", MORE_COMMON + COMMON)


class Sealed:
    """A blob that is known to be sound, and is still compressed. `len` and `bytes` work as on its content."""

    __slots__ = ("_base", "_content", "_frame", "_length")

    def __init__(self, frame: bytes, base: Base) -> None:
        self._frame = frame
        self._base = base
        self._length = zstd.get_frame_info(frame).decompressed_size or 0
        self._content: bytes | None = None

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        if self._content is None:
            self._content = _unframe(self._frame, _remembered_dictionary(self._base))
        return self._content


def pack(name: bytes, content: bytes, base: Base = NO_BASE, level: int = PAGE_LEVEL) -> bytes:
    """Compress and seal a blob's content. Content that wouldn't get smaller stays as it is."""
    frame = _frame(content, base, level)
    gets_smaller = len(frame) + SEAL_BYTES < len(content)
    would_look_packed = content.startswith(MAGIC)
    if gets_smaller or would_look_packed:
        return frame + _seal(name, frame, base)
    return content


def unpack(name: bytes, data: bytes, base: Base = NO_BASE) -> bytes | Sealed | None:
    """Undo `pack`. Return None if the data is damaged, or isn't that of the blob with this name."""
    frame = data[:-SEAL_BYTES]
    if frame.startswith(MAGIC) and data.endswith(_seal(name, frame, base)):
        return Sealed(frame, base)
    # With no seal, the name decides. Format 1 sealed nothing, and left small bodies as they were, even those that
    # look compressed.
    if data.startswith(MAGIC):
        with suppress(*DAMAGE):
            # Unlike `_unframe`, this refuses bytes after the frame, such as a broken seal.
            content = zstd.decompress(data, _remembered_dictionary(base))
            if checksum(content).startswith(name):
                return content
    return data if checksum(data).startswith(name) else None


def _seal(name: bytes, frame: bytes, base: Base) -> bytes:
    return zlib.crc32(frame, zlib.crc32(name + base.name)).to_bytes(SEAL_BYTES, "big")


def _frame(data: bytes, base: Base, level: int, with_checksum: bool = False) -> bytes:
    # The window has to reach from the end of the data back to the start of the base.
    reach = len(data) + len(base.content)
    window_log = min(max(reach.bit_length(), MIN_WINDOW_LOG), MAX_WINDOW_LOG)
    options: dict[int, int] = {
        _Option.compression_level: level,
        _Option.window_log: window_log,
        _Option.checksum_flag: with_checksum,
        _Option.dict_id_flag: False,
    }
    is_used_again = bool(base.name) or base is NO_BASE  # unlike the text that one row quotes from
    dictionary = _remembered_dictionary(base) if is_used_again else _dictionary(base)
    return zstd.compress(data, options=options, zstd_dict=dictionary)


def _unframe(frame: bytes, dictionary: Any) -> bytes:
    # For a small frame, `zstd.decompress` spends more time looking for further frames than on this one.
    decompressor = zstd.ZstdDecompressor(dictionary)
    content = decompressor.decompress(frame)
    if not decompressor.eof:
        raise ZstdError("the frame has lost its end")
    return content


def _dictionary(base: Base) -> "tuple[zstd.ZstdDict, int]":
    if is_dictionary(base.name):
        return zstd.ZstdDict(base.content).as_digested_dict
    return zstd.ZstdDict(base.content, is_raw=True).as_prefix


# Making a dictionary copies its base, and pages in a row tend to share theirs.
_remembered_dictionary = lru_cache(maxsize=8)(_dictionary)
