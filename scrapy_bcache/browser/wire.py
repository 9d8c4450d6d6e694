"""Header and cookie values in WebDriver BiDi's form. Ours have one character per byte."""

import base64
from typing import Any


def to_wire(value: str) -> dict[str, str]:
    try:
        text = value.encode("latin-1").decode()
    except UnicodeError:
        text = value
    return {"type": "string", "value": text}


def from_wire(value: dict[str, Any]) -> str:
    text: str = value["value"]
    raw = base64.b64decode(text) if value["type"] == "base64" else text.encode(errors="replace")
    return raw.decode("latin-1")
