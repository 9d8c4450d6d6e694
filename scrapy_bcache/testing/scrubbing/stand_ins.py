"""Make a value that a spider can use as it used a secret, and that says nothing of it but its form.

| Secret | Stand-in |
|---|---|
| `9f8e7d6c5b4a3210` | `1000000000000001` |
| `sk_live_Zx81kQp2Lm93VbT7` | `sk_live_1000000000000001` |
| `YW5uOmh1bnRlcjI=`, which is `ann:hunter2` | `MTAwOjAwMDAwMDE=`, which is `100:0000001` |
| a password that somebody has thought up | `secret1`, since even its length would help to guess it |
"""

import base64
import json
import re
from contextlib import suppress
from typing import Any

from . import looks

PREFIX = re.compile(r"(?:[a-z]{2,6}[_-]){1,2}(?=[^_-]{16})")  # which says what kind of key it is
TIMES_OF_JWT = ("exp", "iat", "nbf")  # a spider may look at these to see whether it must log in again
AS_LETTERS = str.maketrans("0123456789", "abcdefghij")


def stand_in_for(value: str, number: int, is_password: bool = False) -> str:
    """Return a stand-in. Different numbers give different ones."""
    if looks.JWT.fullmatch(value):
        header, claims, signature = value.split(".")
        return ".".join([header, stand_in_for(claims, number), signature and _filled(signature, number)])
    if text := looks.text_in_base64(value):
        return base64_like(value, _for_text(text, number).encode())
    if is_password and not value.isdigit() and not looks.random_parts(value):
        return f"secret{number}"
    return _for_text(value, number)


def base64_like(model: str, content: bytes) -> str:
    """Return some bytes in base64, with the alphabet and the padding of a model."""
    is_url_safe = "-" in model or "_" in model or len(model) % 4 != 0
    encoded = (base64.urlsafe_b64encode if is_url_safe else base64.b64encode)(content).decode()
    return encoded if len(model) % 4 == 0 else encoded.rstrip("=")


def _for_text(text: str, number: int) -> str:
    if text.startswith("{"):
        with suppress(ValueError):
            return json.dumps(_for_json(json.loads(text), number), separators=(",", ":"))
    prefix = PREFIX.match(text)
    kept = prefix[0] if prefix else ""
    return kept + _filled(text.removeprefix(kept), number)


def _for_json(data: Any, number: int) -> Any:
    if isinstance(data, dict):
        return {name: value if name in TIMES_OF_JWT else _for_json(value, number) for name, value in data.items()}
    if isinstance(data, list):
        return [_for_json(member, number) for member in data]
    if isinstance(data, str):
        return _filled(data, number)
    if type(data) is int:
        return int(_filled(str(data), number))
    return data


def _filled(text: str, number: int) -> str:
    """Return a text with its punctuation, and with a number in the place of its letters and digits.

    Digits suit hexadecimal, base64 and nearly any pattern by which a spider finds a token.
    """
    places = sum(map(str.isalnum, text))
    filling = "1" + str(number).zfill(places - 1)
    if not any(map(str.isdigit, text)):
        filling = filling.translate(AS_LETTERS)
        filling = filling.upper() if text.isupper() else filling
    characters = iter(filling)
    filled = "".join(next(characters) if character.isalnum() else character for character in text)
    return filled + "".join(characters)
