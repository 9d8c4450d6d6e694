"""Find the named values in a text: a URL's parameters, a form's fields, the members of JSON, and the like."""

import json
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

# What stands between `//` and `@`, also in a URL that is inside JSON or inside another URL.
USERINFO = re.compile(r"""(?i)(?P<slashes>//|\\/\\/|%2F%2F)(?P<userinfo>[^\s/?#"<>]{1,4096})(?P<at>@|%40)""")
# The two parts of a URL's userinfo have no names of their own.
URL_USER = "the URL's user"
URL_PASSWORD = "the URL's password"

# In a URL or a form, in a Cookie header, or in a connection string such as `host=db password=x`.
_PAIR = re.compile(r"""(?:^|(?<=[?&;# ])|(?<=\\u0026))(?P<name>[\w.%\[\]$-]{1,80})=(?P<value>(?!=)[^&;#\s"'<>\\]+)""")
_JSON_TEXT = re.compile(r'"(?P<name>[^"\\]{1,80})"\s{0,8}:\s{0,8}"(?P<value>(?:[^"\\]|\\.){1,8192})"')
_JSON_NUMBER = re.compile(r'"(?P<name>[^"\\]{1,80})"\s{0,8}:\s{0,8}(?P<value>\d{1,40})(?![\d.])')
# Such as `token = 'x'` in a script, or `data-token="x"` in a tag.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{1,80})'?\s{0,3}[:=]\s{0,3}(?P<quote>["'])(?P<value>[^"'\n]{1,8192})(?P=quote)"""
)
_MULTIPART = re.compile(r'; name="(?P<name>[^"]{1,80})"\r\n\r\n(?P<value>[^\r]{1,8192})')
# An <input> or a <meta>.
_TAG = re.compile(
    r"""name=["']?(?P<name>[^"'\s>]{1,80})["'\s][^<>]{0,200}?(?:value|content)=["']?(?P<value>[^"'\s>]{1,8192})"""
)
_TAG_WITH_NAME_LAST = re.compile(
    r"""\s(?:value|content)=["']?(?P<value>[^"'\s<>]{1,8192})["'\s][^<>]{0,200}?name=["']?(?P<name>[^"'\s>]{1,80})"""
)


class Notation(Enum):
    """How a field's value is written."""

    PERCENT_ENCODED = auto()
    JSON_TEXT = auto()
    JSON_NUMBER = auto()
    LITERAL = auto()


class Field(NamedTuple):
    """A name and its value, both decoded, with the place in the text at which the value stands."""

    name: str
    value: str
    start: int
    end: int
    notation: Notation


def fields_in(text: str) -> Iterator[Field]:
    """Yield every field of a text. One may lie inside another, as a URL's parameter does in a member of JSON."""
    if "@" in text or "%40" in text:
        yield from _userinfo_fields(text)
    if "=" in text:
        for found in _PAIR.finditer(text):
            name, value = unquote_plus(found["name"]), unquote_plus(found["value"])
            yield Field(name, value, *found.span("value"), Notation.PERCENT_ENCODED)
    if '"' in text:
        for found in _JSON_TEXT.finditer(text):
            yield Field(found["name"], _from_json(found["value"]), *found.span("value"), Notation.JSON_TEXT)
        for found in _JSON_NUMBER.finditer(text):
            yield Field(found["name"], found["value"], *found.span("value"), Notation.JSON_NUMBER)
    if '"' in text or "'" in text or "<" in text:
        for pattern in _ASSIGNMENT, _MULTIPART, _TAG, _TAG_WITH_NAME_LAST:
            for found in pattern.finditer(text):
                yield Field(found["name"], found["value"], *found.span("value"), Notation.LITERAL)


def replace_fields(text: str, replacement: Callable[[Field], str | None]) -> str:
    """Return a text in which each field has the value that `replacement` gives. For None it stays as it is."""
    parts = []
    done = 0
    for field in sorted(fields_in(text), key=lambda field: field.start):
        if field.start >= done and (value := replacement(field)) is not None:
            parts += [text[done : field.start], _written(value, field.notation)]
            done = field.end
    return "".join(parts) + text[done:]


def drop_userinfo(text: str) -> str:
    """Return a text without the user and the password of any URL in it."""
    return USERINFO.sub(r"\g<slashes>", text)


def _userinfo_fields(text: str) -> Iterator[Field]:
    for found in USERINFO.finditer(text):
        user, _, password = found["userinfo"].partition(":")
        start, end = found.span("userinfo")
        if user:
            yield Field(URL_USER, unquote(user), start, start + len(user), Notation.PERCENT_ENCODED)
        if password:
            yield Field(URL_PASSWORD, unquote(password), end - len(password), end, Notation.PERCENT_ENCODED)


def _from_json(escaped: str) -> str:
    try:
        return str(json.loads(f'"{escaped}"', strict=False))
    except ValueError:
        return escaped


def _written(value: str, notation: Notation) -> str:
    if notation is Notation.PERCENT_ENCODED:
        return quote(value, safe="")
    if notation is Notation.JSON_TEXT:
        return json.dumps(value)[1:-1]
    if notation is Notation.JSON_NUMBER and not value.isdigit():
        return json.dumps(value)
    return value
