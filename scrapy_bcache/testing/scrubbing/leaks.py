"""Search the finished files for the secrets that the judge has found.

The scrubber encodes each secret and replaces those spellings. This goes the other way and decodes the files, so it
finds a spelling that the scrubber doesn't know.
"""

import base64
import html
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from ...errors import ConfigError
from ...model.fields import fields_in
from .judging import Secret
from .spellings import DIGESTS, base64_cores

MAX_UNPACKED_BYTES = 256 * 2**20
ROUNDS_OF_DECODING = 3  # as for a URL inside a URL inside JSON
BACKSLASH_ESCAPE = re.compile(r"\\(?:u(?P<wide>[0-9a-fA-F]{4})|x(?P<narrow>[0-9a-fA-F]{2})|(?P<sign>[^0-9A-Za-z]))")


class Leak(ConfigError):
    """A secret would have been written."""


def check_files(files: Mapping[str, bytes], secrets: Sequence[Secret]) -> None:
    """Raise Leak if a secret is in any of these files, or in its name."""
    if not secrets:
        return
    for name, content in files.items():
        for secret in secrets:
            if secret.is_everywhere and _letters_and_digits(secret.value) in _letters_and_digits(name):
                raise _leak(secret, "in the name of a page's file")
        for reading in _readings(content):
            for secret, position in _occurrences(reading, secrets):
                line = reading.count("\n", 0, position) + 1
                raise _leak(secret, f"in {name}, near line {line}")


def _leak(secret: Secret, place: str) -> Leak:
    return Leak(
        f'nothing is written, since the secret "{secret.label}" would still be {place}; '
        f"if it is no secret, record with --public {secret.name}"
    )


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower() or text


def _readings(content: bytes) -> list[str]:
    """Return a file as it is, and as it reads once its escapes are undone."""
    with suppress(zlib.error):
        content = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(content, MAX_UNPACKED_BYTES) or content
    text = content.replace(b"\0", b"").decode(errors="replace")  # Without its zeros, UTF-16 is mostly ASCII.
    readings = [text, unquote_plus(text)]
    for _ in range(ROUNDS_OF_DECODING):
        for decode in _without_backslashes, html.unescape, unquote:
            text = decode(text)
            readings.append(text)
    readings.append(text.replace("+", " "))
    return list(dict.fromkeys(readings))


def _without_backslashes(text: str) -> str:
    return BACKSLASH_ESCAPE.sub(lambda found: found["sign"] or chr(int(found["wide"] or found["narrow"], 16)), text)


def _occurrences(text: str, secrets: Sequence[Secret]) -> Iterator[tuple[Secret, int]]:
    lower_case = text.lower()
    for secret in secrets:
        for needle in _needles(secret):
            if (position := lower_case.find(needle.lower())) >= 0:
                yield secret, position

    short = {secret.value: secret for secret in secrets if secret.fields and not secret.is_everywhere}
    for field in fields_in(text) if short else ():
        if field.value in short and field.name in short[field.value].fields:
            yield short[field.value], field.start


def _needles(secret: Secret) -> Iterator[str]:
    if secret.is_password or secret.holders:
        yield from (digest(secret.value) for digest in DIGESTS)
    if secret.is_everywhere:
        yield secret.value
        yield base64.b16encode(secret.value.encode(errors="replace")).decode()
        yield from base64_cores(secret.value)
