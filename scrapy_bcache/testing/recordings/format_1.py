"""How release 0.3.0 wrote items and requests. Its recordings are compared in those terms until they are updated.

Nothing here may change, as those files can't: this is why it has names of secrets of its own.
"""

import hashlib
import json
import re
from collections.abc import Collection
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from itemadapter import ItemAdapter, is_item
from parsel import Selector
from scrapy import Request

from ...model.secrets import REDACTED, redact
from ..changes import Item

MAX_BODY_LENGTH = 300
KINDS = {"txt": "text", "bin": "binary"}

HIDDEN_NAME = re.compile(
    r"(?i)passw|passphrase|passcode|(?<![a-z])(pass|pwd?|pin)(?![a-z])"
    r"|^(?!.*(page|next|continuation)).*token|secret|credential|cookie(?!s_)|[cx]srf|nonce|jwt"
    r"|auth(?!or(?!iz))|signature|sess(ion)?(?![a-z])|sess(ion)?.?(id|key)|(api|access|app|private|license).?key"
    r"|^(key|sid|sig)$"
)
STAND_IN = re.compile(r"secret\d+|[\W_]*1[\W_]*(0[\W_]*){3}[\d\W_]*")
FIELDS = (
    re.compile(r"(?:^|[?&;])(?P<name>[\w.%\[\]-]{1,80})=(?P<value>[^&#\s\"'<>]+)"),
    re.compile(r'"(?P<name>[^"\\]{1,80})"\s*:\s*"?(?P<value>(?<=")(?:[^"\\]|\\.)*|(?<!")-?\d[\d.]*)'),
    re.compile(r'; name="(?P<name>[^"]{1,80})"\r\n\r\n(?P<value>[^\r]+)'),
)


def as_format_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest with the keys that format 2 has for what format 1 took for granted."""
    offset = f"{datetime.fromisoformat(manifest['time']):%z}"
    westwards = "-" if offset.startswith("+") else "+"  # as TZ counts the hours
    given = {f"{kind}: {name}": value for kind in ("arguments", "settings") for name, value in manifest[kind].items()}
    stand_ins = {label: given[label] for label in manifest["stand_ins"] if label in given}
    for name, value in manifest["environment"].items():
        if re.fullmatch(r"secret\d+|http://secret\d+\.invalid", value):
            stand_ins[f"environment: {name}"] = value
    return {
        **manifest,
        "time_zone": f"LOC{westwards}{offset[1:3]}:{offset[3:5]}",
        "clock_stands_still": True,
        "addons": False,
        "stand_ins": stand_ins,
    }


def line_of(request: Request, ignored_params: Collection[str]) -> str:
    url = _with_values_hidden(request.url, ignored_params)
    if request.method == "GET" and not request.body:
        return url
    body = _with_values_hidden(request.body.decode(errors="replace"), ignored_params)
    if boundary := re.match(r"--(\S+)\r\n", body):
        body = body.replace(boundary[1], "")
    if len(body) > MAX_BODY_LENGTH:
        body = f"{body[:MAX_BODY_LENGTH]}... {hashlib.sha256(body.encode()).hexdigest()[:8]}"
    return f"{request.method} {url} {' '.join(body.split())}".strip()


def item_of(item: Any, ignored_params: Collection[str]) -> Item:
    """Return an item as plain JSON, in which any other value is its text."""
    fields = dict(ItemAdapter(item))
    try:
        text = json.dumps(fields, default=_plain)
    except (TypeError, ValueError):  # a key that JSON can't have, or a cycle
        texts = {str(name): value if type(value) is str else _plain(repr(value)) for name, value in fields.items()}
        text = json.dumps(texts)
    return dict(_redacted(json.loads(text), ignored_params))


def _with_values_hidden(text: str, ignored_params: Collection[str]) -> str:
    def hidden(found: "re.Match[str]") -> str:
        name = unquote(found["name"])
        is_secret = HIDDEN_NAME.search(name) and not STAND_IN.fullmatch(unquote(found["value"]))
        return found[0].removesuffix(found["value"]) + REDACTED if is_secret or name in ignored_params else found[0]

    text = re.sub(r"(?<=://)[^/?#\s]*@", "", text)
    for pattern in FIELDS:
        text = pattern.sub(hidden, text)
    return text


def _plain(value: Any) -> Any:
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if is_item(value):
        return dict(ItemAdapter(value))
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _redacted(data: Any, names: Collection[str]) -> Any:
    if isinstance(data, dict):
        return {redact(name, names): _redacted(value, names) for name, value in data.items()}
    if isinstance(data, list):
        return [_redacted(member, names) for member in data]
    return redact(data, names) if isinstance(data, str) else data
