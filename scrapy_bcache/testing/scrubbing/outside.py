"""Take apart what a spider is given: its arguments, its settings and the environment.

A secret is often only a part of such a value, as the password is in `DATABASE=postgres://shop:PASSWORD@db/shop`.
"""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from ...model.fields import URL_PASSWORD, fields_in
from ...model.secrets import Naming, naming_of
from . import looks

MIN_KEY_DIGITS = 8
SEPARATORS = re.compile(r"[\s:,;|]+")
# A database's URL is often written with its password as it is, even if that has a slash, and a proxy's with no scheme.
UNESCAPED_PASSWORD = re.compile(r"(?:://|^)[^\s:/@]*:(?!\d+/|//)(?P<password>\S+)@")


class Kind(Enum):
    """The value is the key under which a recording has them."""

    ARGUMENT = "arguments"
    SETTING = "settings"
    VARIABLE = "environment"


class Holder(NamedTuple):
    """One argument, setting or environment variable."""

    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind.value}: {self.name}"


class Part(NamedTuple):
    """A value from outside, or a piece of one."""

    holder: Holder
    name: str  # the holder's, or that of the field inside it
    value: str
    naming: Naming


def parts_of(holder: Holder, value: Any) -> Iterator[Part]:
    """Yield the pieces of a holder's value that may be secrets by themselves, the larger ones first."""
    return _parts(Part(holder, holder.name, "", naming_of(holder.name)), value)


def _parts(whole: Part, value: Any) -> Iterator[Part]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _parts(_inside(whole, str(name)), member)
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _parts(whole, member)
    elif isinstance(value, str):
        yield from _parts_of_text(whole._replace(value=looks.without_scheme(value)))
    elif type(value) is int:
        # `PIN = 1234` and `API_KEY = 12345678` are what their names say. `MAX_TOKENS = 4096` is a quantity.
        digits = str(value)
        may_be_quantity = whole.naming is not Naming.PASSWORD and len(digits) < MIN_KEY_DIGITS
        yield whole._replace(value=digits, naming=Naming.PLAIN if may_be_quantity else whole.naming)


def _parts_of_text(whole: Part) -> Iterator[Part]:
    text = whole.value
    fields = list(fields_in(text))
    is_url = "://" in text
    if (whole.naming is Naming.PASSWORD and not is_url) or not (fields or is_url):
        yield whole
    else:
        yield whole._replace(naming=Naming.PLAIN)
        for field in fields:
            yield _inside(whole, field.name)._replace(value=looks.without_scheme(field.value))

    has_password = any(field.name == URL_PASSWORD for field in fields)
    if not has_password and (found := UNESCAPED_PASSWORD.search(text)):
        yield Part(whole.holder, URL_PASSWORD, found["password"], Naming.PASSWORD)
    # The spider may send one of these as a password, as with `-a login=ann:PASSWORD`.
    for piece in SEPARATORS.split(text):
        if piece and piece != text:
            yield whole._replace(value=piece, naming=Naming.PLAIN)


def _inside(whole: Part, name: str) -> Part:
    """Return a field of a value. Those of `CREDENTIALS` are in doubt, though one may be just the user's name."""
    inherited = min(whole.naming, Naming.DOUBTFUL)
    return whole._replace(name=name, naming=max(naming_of(name), inherited))
