"""Compression and checksums."""

import hashlib
import threading

import zstandard

PLAIN_LIMIT = 4096


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def compress(data: bytes) -> bytes:
    return _codecs.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    return _codecs.decompressor.decompress(data)


def checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def pack(body: bytes) -> bytes:
    """A body as it is written to `data/`."""
    return compress(body) if len(body) > PLAIN_LIMIT else body


def unpack(data: bytes, name: bytes) -> bytes | None:
    """The body in a file, or None if it isn't the one that the name promises."""
    if len(data) <= PLAIN_LIMIT and checksum(data) == name:
        return data
    try:
        body = decompress(data)
    except (zstandard.ZstdError, MemoryError, OverflowError):
        return None
    return body if checksum(body) == name else None
